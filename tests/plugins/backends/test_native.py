import itertools
import math

import numpy as np
import pytest

import gti_framework as gti
from gti_plugins.backends.native import Native, branch_and_bound
from gti_plugins.backends.native.branch_and_bound import BranchAndBound
from gti_plugins.backends.native.interior_point import InteriorPoint
from gti_plugins.backends.native.sphere import SphereDecoder


@pytest.fixture
def disabled_decoders(monkeypatch):
    """Limit the decoders, so that even a small problem requires branching."""
    for name, value in {
        "MAX_UNRELAXED_NODES": 0,
        "RELAXED_STEPS": 0,
        "NARROW_BEAM": 1,
        "WIDE_BEAM": 1,
    }.items():
        monkeypatch.setattr(branch_and_bound, name, value)
    monkeypatch.setattr(gti.LocalSearch, "__call__", lambda self, x: x)


@pytest.mark.usefixtures("disabled_decoders")
@pytest.mark.parametrize("far", [False, True])
def test_branching_alone_is_exact(far, make_degenerate_problem, enumerate_optimum, assert_valid):
    for seed in range(100):
        problem = make_degenerate_problem(seed, far)
        solution = Native().solve(problem, gti.Budget())
        assert solution.status == "optimal"
        assert_valid(problem, solution, enumerate_optimum(problem))


@pytest.mark.usefixtures("disabled_decoders")
def test_the_bound_is_valid_wherever_the_search_stops(make_sign_problem, assert_valid, monkeypatch):
    problem = make_sign_problem(18, 25)
    optimum, bounds = gti.solve(problem, backend="exhaustive").objective, []
    for operation_limit in np.geomspace(1e3, 1e7, 12):
        monkeypatch.setitem(branch_and_bound.OPERATION_LIMITS, "bounded", operation_limit)
        solution = Native().solve(problem, gti.Budget(effort="bounded"))
        assert_valid(problem, solution, optimum)
        bounds.append(solution.lower_bound)
    assert bounds[0] < 0.9 * optimum < bounds[-1]


def test_a_decoder_lists_exactly_the_points_below_its_limit():
    rng = np.random.default_rng(1)
    sets = [rng.normal(size=count) for count in (3, 2, 4, 1, 2, 3)]
    problem = gti.DiscreteLeastSquares(rng.normal(size=(4, 6)), 3 * rng.normal(size=4), sets)
    costs = {x: problem.objective(np.array(x)) for x in itertools.product(*problem.candidates)}
    form = gti.UnitForm(problem)
    iterate = InteriorPoint(form.lifted())
    for _ in range(5):
        iterate.take_step()
    decoder, limit, points = SphereDecoder(form, iterate.Z), np.median(list(costs.values())), []
    while not decoder.is_exhausted:
        if (x := decoder.find_next_point(limit, 7)[0]) is not None:
            points.append(tuple(x))
    assert sorted(points) == sorted(x for x, cost in costs.items() if cost < limit)
    assert costs[tuple(decoder.run_beam_search(len(costs)))] == min(costs.values())
    for i, bounds in zip(form.free, decoder.compute_candidate_bounds(), strict=True):
        for value, bound in zip(problem.candidates[i], bounds, strict=False):
            assert decoder.bound <= bound <= min(cost for x, cost in costs.items() if x[i] == value)


@pytest.mark.parametrize("equal_noise", [False, True])
@pytest.mark.parametrize("n_nodes", [20, 200])
def test_a_start_proves_exact_problems(n_nodes, equal_noise, make_sign_problem):
    solution = Native().solve(
        make_sign_problem(n_nodes, math.inf, 1, equal_noise), gti.Budget(effort="start")
    )
    assert solution.status == "optimal"
    assert solution.objective < 1e-12


@pytest.mark.parametrize(("effort", "most"), [("start", 3e5), ("bounded", 3e6)])
def test_operation_limit_is_deterministic(effort, most, make_sign_problem, monkeypatch):
    monkeypatch.setitem(branch_and_bound.OPERATION_LIMITS, "bounded", 2e6)
    problem = make_sign_problem(150, 10_000)
    searches = [BranchAndBound(problem, gti.Budget(effort=effort)) for _ in range(2)]
    first, second = (search.solve_problem() for search in searches)
    assert first.status == "feasible"
    assert (first.objective, first.lower_bound) == (second.objective, second.lower_bound)
    assert searches[0].operation_count == searches[1].operation_count < most


@pytest.mark.parametrize("equal_noise", [False, True])
def test_it_agrees_with_gurobi_beyond_enumeration(equal_noise, make_sign_problem):
    pytest.importorskip("gurobipy")
    for seed in range(4):
        problem = make_sign_problem(55, 1000, seed, equal_noise)
        native, reference = gti.solve(problem), gti.solve(problem, backend="gurobi")
        assert native.status == reference.status == "optimal"
        assert native.objective == pytest.approx(reference.objective, rel=1e-8)


def test_the_interior_point_method_agrees_with_clarabel(make_degenerate_problem):
    for seed in range(25):
        lifted = gti.UnitForm(make_degenerate_problem(seed)).lifted()
        native, reference = gti.solve(lifted), gti.solve(lifted, backend="clarabel")
        assert native.status == "optimal"
        assert np.linalg.eigvalsh(native.x)[0] > -1e-12
        assert (lifted.measure(native.x) >= lifted.bound - 1e-6).all()
        assert native.objective == pytest.approx(reference.objective, abs=1e-5)
        assert native.lower_bound == pytest.approx(reference.objective, abs=1e-5)


def test_its_semidefinite_bound_is_no_weaker_than_that_of_scs(make_sign_problem):
    problem = make_sign_problem(25, 200)
    assert gti.solve(problem, "sdr", "native").lower_bound >= gti.solve(problem, "sdr", "scs").lower_bound > 0
