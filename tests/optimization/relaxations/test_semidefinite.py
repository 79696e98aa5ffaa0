import itertools
import math

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.optimization.relaxations.semidefinite import ConvexHull


def make_problem_and_optimum(seed, counts=(3, 2, 4, 1, 2, 3)):
    rng = np.random.default_rng(seed)
    sets = [rng.normal(size=count) for count in counts]
    problem = gti.DiscreteLeastSquares(rng.normal(size=(7, len(sets))), 2 * rng.normal(size=7), sets)
    return problem, min(problem.objective(np.array(x)) for x in itertools.product(*sets))


def test_every_point_lifts_to_a_feasible_matrix_of_the_same_cost():
    problem, _ = make_problem_and_optimum(0)
    form = gti.UnitForm(problem)
    lifted = form.lifted()
    for z in itertools.product(*form.values):
        X = np.outer([1, *z], [1, *z])
        surplus = lifted.measure(X) - lifted.bound
        assert surplus.min() > -1e-12
        assert np.abs(surplus[: lifted.n_equalities]).max() < 1e-12
        assert form.scale * np.vdot(lifted.cost, X) == pytest.approx(
            problem.objective(form.restore(np.array(z)))
        )


def test_any_multipliers_certify_a_valid_bound():
    rng = np.random.default_rng(0)
    for seed in range(10):
        problem, _ = make_problem_and_optimum(seed)
        lifted = gti.UnitForm(problem).lifted()
        best = gti.solve(lifted)
        for size in np.geomspace(1e-6, 10, 30):
            dual = best.dual + size * rng.normal(size=len(best.dual))
            assert lifted.certified_bound(dual) <= best.objective + 1e-7


def test_a_lifted_program_needs_a_bounded_diagonal():
    with pytest.raises(gti.InputError, match="caps each diagonal entry"):
        gti.LiftedProgram(np.eye(2), np.array([0]), np.ones(1), np.zeros(1), np.ones(1), 1)


def raise_solver_error(program):
    raise gti.SolverError("stopped")


def solve_with_nan(program):
    X, dual = np.full_like(program.cost, np.nan), np.full(len(program.index), np.nan)
    return gti.Solution(X, math.nan, status="time_limit", dual=dual)


def solve_with_false_bound(program):
    return gti.Solution(-np.eye(len(program.cost)), 1e9, 1e9, "optimal", np.full(len(program.index), 1e3))


@pytest.mark.parametrize(
    ("solver", "status"),
    [(raise_solver_error, "feasible"), (solve_with_nan, "time_limit"), (solve_with_false_bound, "feasible")],
)
def test_failed_convex_solve_returns_a_point_and_a_bound(solver, status):
    problem, optimum = make_problem_and_optimum(1)
    solution = ConvexHull().solve(problem, solver)
    assert solution.status == status
    assert all(map(np.isin, solution.x, problem.candidates, strict=True))
    assert 0 <= solution.lower_bound <= optimum


def test_a_tight_relaxation_is_proved_even_by_an_inexact_solver():
    rng = np.random.default_rng(0)
    W, planted = rng.normal(size=(30, 12)), rng.choice([-1, 1], 12)
    solution = gti.solve(gti.DiscreteLeastSquares(W, W @ planted + 0.1 * rng.normal(size=30)), "sdr", "scs")
    assert solution.status == "optimal"
    np.testing.assert_array_equal(solution.x, planted)


def test_without_local_search_the_point_is_the_best_rounding():
    rng = np.random.default_rng(0)
    problems = [gti.DiscreteLeastSquares(rng.normal(size=(14, 14)), rng.normal(size=14)) for _ in range(10)]

    def compute_objectives(local_search):
        options = {"sdr": {"samples": 0, "local_search": local_search}}
        return np.array([gti.solve(problem, "sdr", options=options).objective for problem in problems])

    rounded, improved = compute_objectives(False), compute_objectives(True)
    assert (improved <= rounded).all()
    assert improved.sum() < 0.9 * rounded.sum()


def test_the_candidates_decide_the_relaxation():
    pairs, more = make_problem_and_optimum(2, (2, 1, 2))[0], make_problem_and_optimum(2)[0]
    assert gti.solve(pairs, backend="clarabel").relaxation == "sdr"
    assert gti.solve(more, backend="clarabel").relaxation == "convex-hull"
    with pytest.raises(gti.ConfigError, match="convex-hull"):
        gti.solve(more, "sdr")
