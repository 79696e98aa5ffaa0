"""Small test problems of every built-in type, with known optima."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.core.problem import Problem
from gti_framework.optimization.best_dag import BestDAG
from gti_framework.optimization.problems import (
    ConicProgram,
    DiscreteLeastSquares,
    LiftedProgram,
    SparseOrthogonalFactor,
)

# The accuracy of a first-order method on a convex problem of unit scale.
CONVEX_TOLERANCE = 1e-3


@dataclass(frozen=True)
class SolverCase:
    """A problem and its optimal objective, if known. If `is_easy`, heuristics must also reach the optimum."""

    title: str
    problem: Problem
    optimum: float | None = None
    tolerance: float = CONVEX_TOLERANCE
    is_easy: bool = False


def _generate_discrete_cases() -> Iterator[SolverCase]:
    rng = np.random.default_rng(0)
    W, b = rng.standard_normal((9, 7)), 2 * rng.standard_normal(9)
    sets = [rng.uniform(-2, 2, count) for count in (3, 1, 2, 4, 2, 3, 2)]
    problems = {
        "separable signs": DiscreteLeastSquares(np.diag([1, 2, 3]), [0.9, -2.2, 2.5]),
        "one variable": DiscreteLeastSquares([[2]], [-1]),
        "random signs": DiscreteLeastSquares(W, b),
        "signs scaled by 1e-6": DiscreteLeastSquares(1e-6 * W, 1e-6 * b),
        "signs scaled by 1e6": DiscreteLeastSquares(1e6 * W, 1e6 * b),
        "a rank-deficient matrix": DiscreteLeastSquares(W[:3] * (np.arange(7) != 2), b[:3]),
        "uneven candidate sets": DiscreteLeastSquares(W, b, sets),
    }
    for title, problem in problems.items():
        optimum = min(problem.objective(np.array(x)) for x in itertools.product(*problem.candidates))
        tolerance = 1e-8 * float(np.sum(problem.matrix**2) + np.sum(problem.target**2))
        yield SolverCase(title, problem, optimum, tolerance, is_easy=title == "separable signs")


def _generate_dag_cases() -> Iterator[SolverCase]:
    rng = np.random.default_rng(0)
    shift = np.array([[0, 0, 0, 0], [0, 0, 0, 0], [0.9, -0.8, 0, 0], [0.3, 0, 0.7, 0]])
    R = np.corrcoef(np.linalg.solve(np.eye(4) - shift, rng.standard_normal((4, 200))))
    penalties = np.full((4, 4), 6.0)
    penalties[2, 0], penalties[1, 3], penalties[0, 1] = np.inf, -np.inf, 0.0
    problems = {
        "a DAG of two nodes": BestDAG(R[2:, 2:], 200, 6.0),
        "a DAG with a collider": BestDAG(R, 200, 6.0),
        "a DAG with forbidden and required edges": BestDAG(R, 200, penalties),
        "a non-negative DAG": BestDAG(R, 200, 6.0, nonnegative=True),
        "a DAG with one parent for each node": BestDAG(R, 200, 6.0, max_parents=1),
    }
    for title, problem in problems.items():
        optimum = min(
            problem.objective(x) for x in _enumerate_orientations(problem.n_nodes) if not problem.flaw(x)
        )
        yield SolverCase(title, problem, optimum, 1e-5, is_easy=problem.n_nodes == 2)


def _enumerate_orientations(n: int) -> Iterator[Matrix]:
    """Yield every directed graph on `n` nodes that has no 2-cycle."""
    for marks in itertools.product((0, 1, -1), repeat=math.comb(n, 2)):
        upper = np.zeros((n, n))
        upper[np.triu_indices(n, 1)] = marks
        yield (upper - upper.T).clip(0)


def _generate_lifted_cases() -> Iterator[SolverCase]:
    # Three unit vectors have inner products that sum to no less than −3/2.
    triangle = LiftedProgram(1 - np.eye(3), np.arange(3), np.ones(3), np.zeros(3), np.ones(3), 3)
    yield SolverCase("a lifted program with a unit diagonal", triangle, -3, is_easy=True)
    # The lifting of (x − ½)², under x² ≥ x and x² ≤ 4.
    square, linear, bound = np.array([[1, 1, -1], [0, -1, 0], [1, 0, -4]], dtype=float)
    hull = LiftedProgram(np.outer([-0.5, 1], [-0.5, 1]), np.array([0, 1, 1]), square, linear, bound, 1)
    yield SolverCase("a lifted program with inequalities", hull, 0.25, is_easy=True)


def _generate_conic_cases() -> Iterator[SolverCase]:
    import cvxpy as cp

    z = cp.Variable(2)
    constraints = [z >= 0, z[0] + 2 * z[1] <= 4, z[0] - z[1] == 1]
    linear = ConicProgram(cp.Problem(cp.Minimize(3 - z[0] - z[1]), constraints), z)
    yield SolverCase("a linear program", linear, 0, is_easy=True)
    center = cp.Parameter(2, value=np.array([4.0, 2.0]))
    quadratic = ConicProgram(cp.Problem(cp.Minimize(cp.sum_squares(z - center)), constraints), z)
    yield SolverCase("a quadratic program", quadratic, 5, is_easy=True)
    center.value = np.array([2.0, 0.0])
    yield SolverCase("the same quadratic program with new parameters", quadratic, 0.5, is_easy=True)
    maximum = ConicProgram(cp.Problem(cp.Minimize(cp.max(cp.abs(z))), constraints), z)
    yield SolverCase("a linear program with auxiliary variables", maximum, 1, is_easy=True)

    x, target = cp.Variable(3), cp.Parameter(3)
    problem = ConicProgram(cp.Problem(cp.Minimize(cp.norm(x - target)), [x >= 0]), x)
    target.value = np.array([1.0, -3.0, -4.0])
    yield SolverCase("a conic program", problem, 5, is_easy=True)
    target.value = np.array([-1.0, 2.0, -1.0])
    yield SolverCase("the same conic program with new parameters", problem, math.sqrt(2), is_easy=True)


def _generate_orthogonal_cases() -> Iterator[SolverCase]:
    chain = np.diag([0.5, -0.7, 0.6], -1)
    for symmetric, shift in ((False, chain), (True, chain + chain.T)):
        A = np.eye(4) - shift
        problem = SparseOrthogonalFactor(np.linalg.cholesky(A.T @ A).T, np.eye(4), symmetric)
        yield SolverCase(f"an orthogonal factor with symmetric={symmetric}", problem)


CASES: dict[type[Problem], Callable[[], Iterable[SolverCase]]] = {
    DiscreteLeastSquares: _generate_discrete_cases,
    BestDAG: cache(lambda: tuple(_generate_dag_cases())),
    LiftedProgram: _generate_lifted_cases,
    ConicProgram: _generate_conic_cases,
    SparseOrthogonalFactor: _generate_orthogonal_cases,
}
