"""Verification detects and removes false claims of solvers."""

import math
from dataclasses import replace

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.study import generators
from gti_plugins.backends.native import Native
from gti_plugins.backends.scs import SCS

RNG = np.random.default_rng(0)
X = generators.sem_samples(RNG, generators.dag(RNG, 6, 7), 500)
SIGNS = gti.DiscreteLeastSquares(np.diag([1, 2, 3]), [0.9, -2.2, 2.5])
DAG = gti.BestDAG(np.corrcoef(X.T), 500, 10.0)
FACTOR = gti.SparseOrthogonalFactor(np.linalg.inv(np.linalg.cholesky(np.cov(X.T))), np.eye(6))


def make_faulty_backend(change, base=Native):
    class FaultyBackend(base):
        name = "liar"

        def solve(self, problem, budget):
            return change(super().solve(problem, budget), problem)

    return FaultyBackend()


def make_claim(x, **claims):
    return lambda _, problem: gti.Solution(x, problem.objective(x), **claims)


@pytest.mark.parametrize(
    ("problem", "change", "exposure"),
    [
        (SIGNS, lambda s, _: replace(s, objective=0.0), "gave the objective 0"),
        (SIGNS, lambda s, _: replace(s, objective=math.nan), "gave the objective nan"),
        (SIGNS, lambda s, _: replace(s, x=s.x / 2), "not among the candidates"),
        (SIGNS, lambda s, _: replace(s, lower_bound=s.objective + 1), "gave the lower bound"),
        (SIGNS, make_claim(np.ones(3), lower_bound=SIGNS.objective(np.ones(3))), "gave the lower bound"),
        (SIGNS, make_claim(np.ones(3), status="optimal"), "optimal, but a point"),
        (DAG, lambda s, _: replace(s, x=s.x + s.x.T), "has a cycle"),
        (DAG, make_claim(np.zeros((6, 6)), status="optimal"), "optimal, but a point"),
        (DAG, make_claim(np.tri(6, k=-1), status="optimal"), "optimal, but a point"),
        (FACTOR, lambda s, _: replace(s, x=2 * s.x), "not orthogonal"),
    ],
)
def test_a_false_claim_is_withdrawn_and_recorded(problem, change, exposure):
    solution = gti.solve(problem, backend=make_faulty_backend(change))
    assert exposure in solution.refuted[0]
    assert (solution.status, solution.lower_bound, solution.proved) == ("feasible", -math.inf, False)
    assert solution.objective == problem.objective(solution.x)


def test_optimal_needs_a_bound_that_meets_the_objective():
    short = gti.solve(SIGNS, backend=make_faulty_backend(lambda s, _: replace(s, lower_bound=0.0)))
    implied = gti.solve(SIGNS, backend=make_faulty_backend(lambda s, _: replace(s, lower_bound=-math.inf)))
    assert (short.status, implied.status, implied.gap) == ("feasible", "optimal", 0)


def test_refuted_claim_propagates_through_a_relaxation():
    solution = gti.solve(SIGNS, "sdr", make_faulty_backend(lambda s, _: replace(s, x=2 * s.x)))
    assert "breaks the constraints" in solution.refuted[0]


def test_a_convex_program_is_checked_against_its_constraints():
    import cvxpy as cp

    def set_infeasible_point(solution, problem):
        problem.variable.value = np.zeros(2)
        return replace(solution, x=np.zeros(2), objective=0.0)

    x = cp.Variable(2)
    problem = gti.ConicProgram(cp.Problem(cp.Minimize(cp.sum(x)), [x >= 1]), x)
    assert gti.solve(problem, backend="scs").refuted == ()
    assert (
        "breaks the constraints"
        in gti.solve(problem, backend=make_faulty_backend(set_infeasible_point, SCS)).refuted[0]
    )


@pytest.mark.parametrize("x", [None, np.ones(2), np.full(3, np.nan), ["a", "b", "c"]])
def test_an_answer_of_the_wrong_form_is_an_error(x):
    with pytest.raises(gti.SolverError, match="'liar' answered the best 3 signs with something other"):
        gti.solve(SIGNS, backend=make_faulty_backend(lambda s, _: replace(s, x=x)))


def test_a_relaxation_may_restate_the_objective():
    options = {"schur": {"alpha": 0.03, "max_iterations": 0}}
    solution = gti.solve(FACTOR, "schur", options=options)
    assert (solution.refuted, solution.objective) == ((), FACTOR.objective(solution.x, 0.03))


def test_what_was_refuted_is_saved_with_the_result(tmp_path):
    result = gti.fit(X, backend=make_faulty_backend(lambda s, _: replace(s, objective=-1.0)), refine=False)
    result.save(tmp_path / "result.json")
    (before,), (after,) = result.solutions, gti.load(tmp_path / "result.json").solutions
    assert before.refuted
    assert (after.problem, after.refuted) == ("the best 6 signs", before.refuted)
