"""MOSEK tests that need no license. With one, test_agreement.py and test_conic.py also run its solves."""

import contextlib
import sys

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.optimization.binary_form import BinaryForm
from gti_plugins.backends.mosek import Mosek

mosek = pytest.importorskip("mosek")
requires_no_license = pytest.mark.skipif(bool(Mosek.availability()), reason="MOSEK has a licence here")


@pytest.fixture
def three_way_problem():
    rng = np.random.default_rng(0)
    return gti.DiscreteLeastSquares(rng.normal(size=(5, 3)), rng.normal(size=5), [[0, 1, 3], [2], [-1, 1]])


@pytest.fixture
def capture_task(tmp_path, monkeypatch):
    """The task that the backend hands to MOSEK, saved just before the solve and read back."""
    path, settings = str(tmp_path / "saved.task"), Mosek.make_solver_options
    monkeypatch.setattr(Mosek, "make_solver_options", lambda *given: settings(*given) | {"save_file": path})

    def read_task(backend, problem, budget):
        with contextlib.suppress(gti.BackendUnavailable):
            backend.solve(problem, budget)
        task = mosek.Task()
        task.readdata(path)
        return task

    return read_task


def test_limits_and_params_reach_the_integer_task(capture_task, three_way_problem):
    backend = Mosek(params={"MSK_IPAR_NUM_THREADS": 3})
    task = capture_task(backend, three_way_problem, gti.Budget.of(1000, "start"))
    assert task.getnumintvar() == 3
    assert task.getintparam(mosek.iparam.num_threads) == 3
    assert task.getdouparam(mosek.dparam.mio_tol_rel_gap) < 1e-9
    assert 0 < task.getdouparam(mosek.dparam.optimizer_max_time) <= 1000


def make_dag_problem():
    samples = np.random.default_rng(0).normal(size=(50, 4)).cumsum(axis=1)
    return gti.BestDAG(np.corrcoef(samples.T), 50, 4.0)


def test_omp_num_threads_reaches_the_linear_task_of_a_dag(capture_task, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert capture_task(Mosek(), make_dag_problem(), gti.Budget()).getintparam(mosek.iparam.num_threads) == 2


def test_a_relaxation_becomes_one_semidefinite_cone(capture_task, three_way_problem):
    task = capture_task(Mosek(), gti.UnitForm(three_way_problem).lifted(), gti.Budget())
    assert (task.getnumbarvar(), task.getdimbarvarj(0), task.getnumintvar()) == (1, 3, 0)


def test_the_binary_form_has_the_objective_of_the_problem(three_way_problem):
    form = BinaryForm(three_way_problem)
    assert list(form.successors) == [1]
    for u, x in {(0, 0, 0): (0, 2, -1), (1, 0, 1): (1, 2, 1), (1, 1, 0): (3, 2, -1)}.items():
        objective = form.scale * np.sum((form.matrix @ u - form.target) ** 2)
        assert objective == pytest.approx(three_way_problem.objective(np.array(x)))


@pytest.mark.parametrize(
    "params", [{"MSK_IPAR_NUM_THRAEDS": 1}, {"threads": 1}, {"MSK_IPAR_LOG": "x"}, {"MSK_IPAR_LOG": 10**30}]
)
def test_a_bad_option_is_a_config_error(params, three_way_problem):
    with pytest.raises(gti.ConfigError, match="refused its params"):
        Mosek(params=params).solve(three_way_problem, gti.Budget())


@requires_no_license
def test_without_a_licence_it_says_so_and_names_others(three_way_problem, capfd):
    with pytest.raises(gti.BackendUnavailable, match=r"installed but has no usable licence.*native"):
        gti.solve(three_way_problem, backend="mosek")
    with pytest.raises(gti.BackendUnavailable, match="no licence"):
        Mosek().solve(three_way_problem, gti.Budget())
    assert capfd.readouterr() == ("", "")


def test_absent_differs_from_unlicensed(monkeypatch):
    monkeypatch.setitem(sys.modules, "mosek", None)
    assert Mosek.availability().reason == "mosek is not installed"


def patch_solver_error(monkeypatch, code):
    def raise_error(*_):
        raise mosek.Error(code, "as MOSEK words it")

    monkeypatch.setattr("cvxpy.reductions.solvers.solving_chain.SolvingChain.solve_via_data", raise_error)


@pytest.mark.parametrize("relaxation", ["none", "convex-hull"])
def test_out_of_memory_is_an_error(relaxation, monkeypatch, three_way_problem):
    patch_solver_error(monkeypatch, mosek.rescode.err_space)
    monkeypatch.setattr(Mosek, "availability", classmethod(lambda cls: gti.Availability()))
    for problem in (three_way_problem, make_dag_problem())[: 2 if relaxation == "none" else 1]:
        with pytest.raises(gti.SolverError, match=r"mosek failed.*err_space"):
            gti.solve(problem, relaxation, "mosek")


def test_stopping_before_any_point_still_gives_one(monkeypatch, three_way_problem):
    patch_solver_error(monkeypatch, mosek.rescode.err_undef_solution)
    solution = Mosek().solve(three_way_problem, gti.Budget(effort="start"))
    assert (solution.status, solution.objective) == ("feasible", three_way_problem.objective(solution.x))


@pytest.mark.parametrize("code", ["err_flexlm", "err_platform_not_licensed", "err_license_feature"])
def test_every_licence_error_is_called_one(code, monkeypatch, three_way_problem):
    patch_solver_error(monkeypatch, getattr(mosek.rescode, code))
    with pytest.raises(gti.BackendUnavailable, match="no licence"):
        Mosek().solve(three_way_problem, gti.Budget())
