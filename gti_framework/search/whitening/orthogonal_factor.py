"""A heuristic solver of `SparseOrthogonalFactor`, based on the whitening search."""

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.core.budget import Budget
from gti_framework.core.problem import Solution
from gti_framework.optimization.problems import SparseOrthogonalFactor
from gti_framework.search.config import DEFAULT_CONFIG
from gti_framework.search.noise import KnownNoise
from gti_framework.search.orders.order_search import compute_min_variance_order
from gti_framework.search.whitening import tuning
from gti_framework.search.whitening.douglas_rachford import run_douglas_rachford
from gti_framework.search.whitening.manifold import build_whitening_manifold
from gti_framework.search.whitening.multi_start import MultiStartOptimizer
from gti_framework.search.whitening.problem import Iterate, SparseFactorizationProblem
from gti_framework.selection.operation_budget import OperationBudget
from gti_framework.selection.tuning import MIN_SCORE_IMPROVEMENT


def search_orthogonal_factor(problem: SparseOrthogonalFactor, budget: Budget) -> Solution:
    """Return the best orthogonal V for `problem` that is found within `budget`. It gives no bound.

    At the effort "start" it returns the triangular factor without a search, because refinement follows.
    """
    V = _compute_triangular_factor(problem)
    if budget.effort != "start":
        V = _optimize_factor(problem, V, budget)
    return Solution(V, problem.objective(V), status="time_limit" if budget.expired else "feasible")


def _compute_triangular_factor(problem: SparseOrthogonalFactor) -> Matrix:
    """Return the V that makes V·B triangular in the order of minimum conditional variance."""
    root = np.linalg.inv(problem.root)
    deviations = np.linalg.norm(root, axis=1)
    standardized_root = root / deviations[:, None]
    noise = (np.linalg.norm(problem.noise_root, axis=1) / deviations) ** 2
    order = compute_min_variance_order(
        standardized_root @ standardized_root.T, noise, np.zeros(root.shape, dtype=bool)
    )
    Q, R = np.linalg.qr(standardized_root[order].T)
    return (Q * np.sign(R.diagonal())).T[np.argsort(order)]


def _optimize_factor(problem: SparseOrthogonalFactor, V: Matrix, budget: Budget) -> Matrix:
    noise = problem.noise_root @ problem.noise_root.T
    manifold, inverse_noise_std, n = (
        build_whitening_manifold(problem.root, noise),
        1 / np.sqrt(noise.diagonal()),
        len(noise),
    )
    operation_budget = OperationBudget(budget)
    factorization = SparseFactorizationProblem(
        manifold,
        problem.symmetric,
        KnownNoise(noise.diagonal()),
        tuning.DEFAULT_NOISE_LEVEL,
        ~np.eye(n, dtype=bool),
    )
    optimizer = MultiStartOptimizer(
        factorization,
        factorization.project_graph(np.zeros((n, n)), inverse_noise_std),
        np.random.default_rng(0),
        operation_budget,
    )
    scales = np.outer(inverse_noise_std, manifold.column_scale)
    best = Iterate(problem.noise_root @ V @ problem.root * scales, inverse_noise_std)
    optimizer.update_incumbent(best)
    stalled_run_count = 0
    while (
        stalled_run_count < 2 * DEFAULT_CONFIG.short_phase_stalls
        and optimizer.run_count < DEFAULT_CONFIG.long_phase_stalls
        and not budget.expired
    ):
        previous_edge_count = factorization.estimate_edge_count(best)
        best = optimizer.run_next_restart() or best
        stalled_run_count = (
            0
            if factorization.estimate_edge_count(best) < previous_edge_count - MIN_SCORE_IMPROVEMENT
            else stalled_run_count + 1
        )
    best = run_douglas_rachford(factorization, best, tuning.POLISH_SCHEDULE, operation_budget)
    left, _, right = np.linalg.svd(
        np.linalg.solve(problem.noise_root, best.Z / scales) @ np.linalg.inv(problem.root)
    )
    return left @ right
