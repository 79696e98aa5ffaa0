"""Compiled local search over edge reversals under the non-Gaussian score.

A row a of A = [I − S, −B] costs likelihood_weight·(log aCaᵀ − 2·sample_fraction·J) plus its edge penalties,
and the graph adds −2·likelihood_weight·log det(I − S). Replacing row i multiplies the determinant by a·h,
where h is column i of H = (I − S)⁻¹. So a reversal reads two rows and two columns, with or without cycles.
"""

import math
from typing import NamedTuple

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.base.compiling import compiled
from gti_framework.base.linear_algebra import compute_dot_product, eliminate_pivot
from gti_framework.models.sem.non_gaussian.negentropy import compute_negentropy
from gti_framework.selection.operation_budget import OperationBudget

# An entry of (I − S)⁻¹ below this is a rounding error: there is no directed path.
PATH_TOLERANCE = 1e-11


class ReversalProblem(NamedTuple):
    """The covariance C, its standardized columns, and the edge penalties (∞: forbidden, −∞: required)."""

    covariance: Matrix
    columns: Matrix
    penalties: Matrix
    likelihood_weight: float
    sample_fraction: float
    nonnegative: bool
    acyclic: bool


class ReversalState(NamedTuple):
    """A graph, with the cost of each row and of each edge reversal.

    Attributes
    ----------
    A : ndarray of shape (N, D)
    H : ndarray of shape (N, N)
    costs : ndarray of shape (N, 2)
        The total cost of each row, and its negentropy term.
    reversal_costs : ndarray of shape (2, N, N)
        The change in total cost from reversing each edge, and in the negentropy term.
    """

    A: Matrix
    H: Matrix
    costs: Matrix
    reversal_costs: Matrix

    @property
    def shift(self) -> Matrix:
        shift = np.zeros((self.A.shape[1],) * 2)
        shift[: len(self.A)] = np.eye(*self.A.shape) - self.A
        return shift


@compiled()
def _fit_row(problem: ReversalProblem, node: int, h: Vector, row: Vector) -> None:
    """Overwrite `row` with the Gaussian ML weights, after backward elimination on its nonzero entries.

    On the retained entries the weights are a ∝ C⁻¹h, with the cost −likelihood_weight·log hᵀC⁻¹h.
    """
    penalties, support, support_size = problem.penalties[node], np.empty(len(row), np.int64), 0
    for k in range(len(row)):
        if k == node or (row[k] != 0 and penalties[k] < math.inf):
            support[support_size] = k
            support_size += 1
        row[k] = 0.0
    K, support_h, is_active = (
        np.empty((support_size, support_size)),
        np.empty(support_size),
        np.empty(support_size),
    )
    for a in range(support_size):
        support_h[a], is_active[a] = h[support[a]] if support[a] < len(h) else 0.0, 1.0
        for b in range(support_size):
            K[a, b] = problem.covariance[support[a], support[b]]
    for a in range(support_size):
        eliminate_pivot(K, a)
    while True:
        total, weakest_index, min_change = 0.0, -1, 0.0
        for a in range(support_size):
            row[support[a]] = is_active[a] * compute_dot_product(K[a], support_h)
            total += support_h[a] * row[support[a]]
        for a in range(support_size):
            k = support[a]
            if is_active[a] and k != node and penalties[k] > -math.inf:
                removal_cost = (
                    -problem.likelihood_weight * math.log1p(-(row[k] ** 2) / (K[a, a] * total)) - penalties[k]
                )
                if problem.nonnegative and row[k] > 0:
                    removal_cost = -math.inf
                if removal_cost < min_change:
                    weakest_index, min_change = a, removal_cost
        if weakest_index < 0:
            break
        eliminate_pivot(K, weakest_index)
        support_h[weakest_index] = is_active[weakest_index] = 0.0
    diagonal = row[node]
    for a in range(support_size):
        row[support[a]] /= diagonal


@compiled()
def _compute_row_cost(
    problem: ReversalProblem, node: int, row: Vector, scratch: Vector
) -> tuple[float, float]:
    """Return the total cost of `row` as the row of `node`, and its negentropy term."""
    variance = penalties = 0.0
    for k in range(len(row)):
        if row[k] != 0:
            variance += row[k] * compute_dot_product(problem.covariance[k], row)
            penalties += problem.penalties[node, k] if math.isfinite(problem.penalties[node, k]) else 0.0
    negentropy_cost = (
        -2
        * problem.likelihood_weight
        * problem.sample_fraction
        * compute_negentropy(row, problem.columns, scratch)[0]
    )
    return problem.likelihood_weight * math.log(variance) + penalties + negentropy_cost, negentropy_cost


@compiled()
def _evaluate_reversal(
    problem: ReversalProblem, state: ReversalState, i: int, j: int, rows: Matrix
) -> Matrix:
    """Write to `rows` the rows i and j after reversing j → i. Each may take the other's parents.

    Returns shape (3, 2): the costs of the two rows as in `ReversalState.costs`, then the change in the
    graph's cost, which is infinite if the reversal violates a constraint.
    """
    A, H, costs, _ = state
    trial_costs, (h, g), scratch = np.empty((3, 2)), np.empty((2, len(H))), np.empty(problem.columns.shape[1])
    trial_costs[2, 0], trial_costs[2, 1] = math.inf, 0.0
    if problem.penalties[i, j] == -math.inf or problem.penalties[j, i] == math.inf:
        return trial_costs
    for k in range(len(H)):
        h[k], g[k] = H[k, i], H[k, j]
    if problem.acyclic and abs(g[i] + A[i, j]) > PATH_TOLERANCE:
        return trial_costs
    for k in range(A.shape[1]):
        rows[0, k] = rows[1, k] = A[i, k] != 0 or A[j, k] != 0
    rows[0, j] = 0.0
    _fit_row(problem, i, h, rows[0])
    first = compute_dot_product(rows[0], h)
    step = compute_dot_product(rows[0], g) / first
    for k in range(len(H)):
        g[k] -= step * h[k]
    _fit_row(problem, j, g, rows[1])
    second = compute_dot_product(rows[1], g)
    if first > 0 and second > 0:
        trial_costs[0, 0], trial_costs[0, 1] = _compute_row_cost(problem, i, rows[0], scratch)
        trial_costs[1, 0], trial_costs[1, 1] = _compute_row_cost(problem, j, rows[1], scratch)
        for term in range(2):
            trial_costs[2, term] = (
                trial_costs[0, term] + trial_costs[1, term] - costs[i, term] - costs[j, term]
            )
        trial_costs[2, 0] -= 2 * problem.likelihood_weight * math.log(first * second)
    return trial_costs


@compiled()
def _replace_row(A: Matrix, H: Matrix, node: int, row: Vector) -> None:
    """Set row `node` of `A` to `row`, and update `H` by the Sherman-Morrison formula."""
    change = np.zeros(len(H))
    for k in range(len(H)):
        if row[k] != A[node, k]:
            for m in range(len(H)):
                change[m] += (row[k] - A[node, k]) * H[k, m]
    for k in range(len(H)):
        factor = H[k, node] / (1 + change[node])
        if factor != 0:
            for m in range(len(H)):
                H[k, m] -= factor * change[m]
    for k in range(len(row)):
        A[node, k] = row[k]


@compiled()
def _apply_best_reversals(
    problem: ReversalProblem,
    state: ReversalState,
    forced_target: int,
    forced_source: int,
    min_improvement: float,
) -> float:
    """Reverse edges in place, best first, while one saves `min_improvement`. Return the change in cost.

    The edge `forced_source` → `forced_target` is reversed first regardless of cost, and is not restored. If
    both are −1, all costs in `state` are recomputed instead.
    """
    A, H, costs, reversal_costs = state
    n, rows, scratch = len(H), np.empty((2, A.shape[1])), np.empty(problem.columns.shape[1])
    target, source, total, is_stale = forced_target, forced_source, 0.0, np.zeros(n)
    for i in range(n if target < 0 else 0):
        costs[i, 0], costs[i, 1] = _compute_row_cost(problem, i, A[i], scratch)
        is_stale[i] = 1.0
    max_change = math.inf
    while True:
        if target >= 0:
            # Evaluate again, because another reversal may have created a path between the two nodes.
            trial_costs = _evaluate_reversal(problem, state, target, source, rows)
            is_stale[target] = is_stale[source] = 1.0
            if trial_costs[2, 0] < max_change:
                total += trial_costs[2, 0]
                for k in range(2):
                    node = source if k else target
                    _replace_row(A, H, node, rows[k])
                    costs[node, 0], costs[node, 1] = trial_costs[k, 0], trial_costs[k, 1]
        target, max_change, min_change = -1, -min_improvement, -min_improvement
        for i in range(n):
            for j in range(n):
                if i != j and A[i, j] != 0:
                    if is_stale[i] or is_stale[j]:
                        trial_costs = _evaluate_reversal(problem, state, i, j, rows)
                        reversal_costs[0, i, j], reversal_costs[1, i, j] = (
                            trial_costs[2, 0],
                            trial_costs[2, 1],
                        )
                    if reversal_costs[0, i, j] < min_change and not (
                        i == forced_source and j == forced_target
                    ):
                        target, source, min_change = i, j, reversal_costs[0, i, j]
        if target < 0:
            return total
        for i in range(n):
            is_stale[i] = 0.0


def run_local_search(problem: ReversalProblem, A: Matrix, H: Matrix, min_improvement: float) -> ReversalState:
    """Return the state in which no single reversal saves `min_improvement`. `A` is overwritten."""
    state = ReversalState(A, H.copy(), np.empty((len(H), 2)), np.zeros((2, *H.shape)))
    _apply_best_reversals(problem, state, -1, -1, min_improvement)
    return state


def perturb_and_descend(
    problem: ReversalProblem,
    state: ReversalState,
    min_improvement: float,
    max_reversal_cost: float,
    budget: OperationBudget,
) -> ReversalState:
    """Force each reversal that costs less than `max_reversal_cost`, descend, and keep any improvement.

    This reverses chains of edges, which single reversals cannot.
    """
    n = len(state.H)
    for i, j in np.argwhere((state.A[:, :n] != 0) & ~np.eye(n, dtype=bool)).tolist():
        if state.A[i, j] != 0 and state.reversal_costs[0, i, j] < max_reversal_cost and not budget.expired:
            trial = ReversalState(*(array.copy() for array in state))
            if _apply_best_reversals(problem, trial, i, j, min_improvement) < -min_improvement:
                state = trial
    return state
