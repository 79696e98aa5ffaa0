"""Convex programs solved through cvxpy."""

import cvxpy as cp
import numpy as np
import pytest

import gti_framework as gti
from gti_plugins.backends.clarabel import Clarabel
from gti_plugins.backends.mosek import Mosek
from gti_plugins.backends.scs import SCS


@pytest.fixture(params=[SCS, Clarabel, Mosek])
def backend(request):
    if not (availability := request.param.availability()):
        pytest.skip(availability.reason)
    return request.param


def make_projection_problem():
    """The nearest semidefinite matrix to a parameter."""
    X, target = cp.Variable((6, 6), PSD=True), cp.Parameter((6, 6))
    target.value = np.diag(np.arange(6.0) - 2)
    return gti.ConicProgram(cp.Problem(cp.Minimize(cp.norm(X - target, "fro"))), X), target


def test_new_parameters_are_solved_without_compiling_again(backend, monkeypatch):
    problem, target = make_projection_problem()
    gti.solve(problem, backend=backend())
    monkeypatch.setattr(cp.reductions.chain.Chain, "apply", None)
    target.value = -target.value
    solution = gti.solve(problem, backend=backend())
    assert solution.status == "optimal"
    np.testing.assert_allclose(solution.x, np.maximum(target.value, 0), atol=1e-3)
    assert solution.objective == pytest.approx(np.sqrt(14), abs=1e-3)


def test_scs_warm_starts(monkeypatch):
    iterations = []
    monkeypatch.setattr(SCS, "check_output", lambda self, output: iterations.append(output["info"]["iter"]))
    problem, _ = make_projection_problem()
    gti.solve(problem, backend="scs")
    gti.solve(problem, backend="scs")
    assert iterations[1] < iterations[0]


def test_a_program_without_an_answer_is_an_error(backend):
    x = cp.Variable()
    for word, constraints in {"infeasible": [x >= 1, x <= 0], "unbounded": [x <= 0]}.items():
        with pytest.raises(gti.SolverError, match=word):
            gti.solve(gti.ConicProgram(cp.Problem(cp.Minimize(x), constraints), x), backend=backend())


def test_a_program_that_is_not_convex_is_an_error(backend):
    x = cp.Variable()
    with pytest.raises(gti.SolverError, match="cannot take this program"):
        gti.solve(gti.ConicProgram(cp.Problem(cp.Maximize(x**2)), x), backend=backend())


@pytest.mark.parametrize("stunted", [SCS(params={"max_iters": 15}), Clarabel(params={"max_iter": 2})])
def test_a_stopped_solve_is_not_optimal(stunted):
    assert gti.solve(make_projection_problem()[0], backend=stunted).status == "feasible"


def test_expired_budget_keeps_the_previous_point(backend):
    problem, target = make_projection_problem()
    backend().solve(problem, gti.Budget())
    target.value = np.random.default_rng(0).normal(size=(6, 6))
    solution = backend().solve(problem, gti.Budget.of(0))
    assert solution.status == "time_limit"
    assert np.isfinite(solution.x).all()


@pytest.mark.parametrize("iterations", [1, 3, 10, 40])
def test_an_inexact_solve_leaves_the_bound_valid(iterations, make_sign_problem, assert_valid, capfd):
    problem = make_sign_problem(16, 100)
    optimum = gti.solve(problem, backend="exhaustive").objective
    for limited_backend in (SCS(params={"max_iters": iterations}), Clarabel(params={"max_iter": iterations})):
        assert_valid(problem, gti.solve(problem, "sdr", limited_backend), optimum)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "part",
    [
        SCS(params={"max_itres": 5}),
        SCS(params={"max_iters": -1}),
        SCS(params={"time_limit_secs": "soon"}),
        Clarabel(params={"max_itre": 5}),
        Clarabel(params={"direct_solve_method": "guess"}),
    ],
    ids=repr,
)
def test_a_bad_vendor_option_is_a_config_error(part, make_sign_problem):
    with pytest.raises(gti.ConfigError, match="refused its params"):
        gti.solve(make_sign_problem(6, 100), backend=part)


def test_verbose_param_prints_the_solver_log(capfd):
    assert gti.solve(make_projection_problem()[0], backend=SCS(params={"verbose": True})).status == "optimal"
    assert "Splitting Conic Solver" in capfd.readouterr().out


def test_ctrl_c_inside_scs_is_passed_on():
    with pytest.raises(KeyboardInterrupt):
        SCS().check_output({"info": {"status_val": -5}})


def test_clarabel_refuses_a_cone_that_would_exhaust_memory():
    with pytest.raises(gti.ConfigError, match="memory"):
        gti.solve(gti.DiscreteLeastSquares(np.eye(200), np.ones(200)), backend="clarabel")
