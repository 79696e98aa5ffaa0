"""Stepwise selection of one node's parents among its predecessors."""

from typing import NamedTuple

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.base.compiling import compiled
from gti_framework.base.linear_algebra import eliminate_pivot
from gti_framework.selection.likelihood import EPSILON

# The penalty of a forbidden edge, and minus that of a required one, where sums must stay finite.
INFINITE_PENALTY = 1e200
# The smallest variance to divide by, and the smallest cost reduction that is not a rounding error.
MIN_VARIANCE, MIN_COST_REDUCTION = 1e-30, 1e-6


class NodeScore(NamedTuple):
    """A decomposable score: a node costs weight·v/noise plus its edges' penalties, for residual variance v.

    Attributes
    ----------
    correlations : array, shape (K, D, D)
        Columns beyond the N nodes are regressors, which precede all nodes.
    matrix_indices : int array, shape (N,)
        The matrix in which each node is regressed. An intervention on a node excludes its rows.
    penalties : array, shape (N, D)
    noise : array, shape (N,)
    has_free_variance : bool
        Whether log v replaces v.
    weight : float
    nonnegative : bool
    """

    correlations: Matrix
    matrix_indices: Indices
    penalties: Matrix
    noise: Vector
    has_free_variance: bool
    weight: float
    nonnegative: bool


@compiled(inline="always")
def _compute_deviance(node_score: NodeScore, node: int, variance: float) -> float:
    variance = max(variance, MIN_VARIANCE)
    return (
        node_score.weight
        * (np.log(variance) if node_score.has_free_variance else variance)
        / node_score.noise[node]
    )


@compiled(fastmath={"contract", "reassoc"})
def select_parents(
    node_score: NodeScore,
    node: int,
    position: Vector,
    max_position: float,
    parents: Mask,
    candidate_parents: Mask,
    workspace: Matrix,
) -> tuple[float, float]:
    """Add and remove `parents` in place, among the columns whose `position` is below `max_position`.

    `candidate_parents` is set to the other columns that would lower the cost. `workspace` has shape
    (maximum parent count + 2, D). Returns the cost and the residual variance.
    """
    R, penalties, n = (
        node_score.correlations[node_score.matrix_indices[node]],
        node_score.penalties[node],
        len(position),
    )
    max_parents = len(workspace) - 2
    variances, covariances = workspace[max_parents], workspace[max_parents + 1]
    parent_indices, parent_count = np.empty(max_parents + 1, np.int64), 0
    for j in range(n):
        parents[j] = (
            (parents[j] or penalties[j] <= -INFINITE_PENALTY)
            and position[j] < max_position
            and parent_count < max_parents
        )
        if parents[j]:
            parent_indices[parent_count] = j
            parent_count += 1
    inverse, coefficients = np.empty((max_parents, max_parents)), np.empty(max_parents)

    factored_count, max_steps = 0, 4 * max_parents
    for step in range(max_steps + 1):
        if factored_count == 0:
            for j in range(n):
                variances[j], covariances[j] = 1.0, R[node, j]
        # Row k of `workspace` is the k-th column of a Cholesky factor that pivots on the parents.
        for k in range(factored_count, parent_count):
            pivot, row = parent_indices[k], workspace[k]
            scale = 1 / np.sqrt(max(variances[pivot], MIN_VARIANCE))
            for j in range(n):
                row[j] = R[pivot, j] * scale
            for m in range(k):
                overlap, earlier = workspace[m, pivot] * scale, workspace[m]
                for j in range(n):
                    row[j] -= overlap * earlier[j]
            overlap = row[node]
            for j in range(n):
                variances[j] -= row[j] * row[j]
                covariances[j] -= overlap * row[j]
            for m in range(k):
                total = 0.0
                for t in range(m, k):
                    total += workspace[t, pivot] * inverse[t, m]
                inverse[k, m] = -total * scale
            inverse[k, k] = scale
        factored_count = parent_count
        variance = max(variances[node], MIN_VARIANCE)
        deviance = _compute_deviance(node_score, node, variance)
        slope = (
            node_score.weight / node_score.noise[node] / (variance if node_score.has_free_variance else 1.0)
        )

        worst, best_reduction = -1, MIN_COST_REDUCTION
        for k in range(parent_count):
            precision, coefficients[k] = 0.0, 0.0
            for t in range(k, parent_count):
                precision += inverse[t, k] ** 2
                coefficients[k] += inverse[t, k] * workspace[t, node]
            penalty, explained = penalties[parent_indices[k]], coefficients[k] ** 2 / precision
            violates_sign = node_score.nonnegative and coefficients[k] < 0
            # As log(1 + x) ≥ x/(1 + x), a strong parent needs no logarithm.
            if penalty > -INFINITE_PENALTY and (
                violates_sign or slope * explained < penalty * (1 + explained / variance)
            ):
                deviance_increase = _compute_deviance(node_score, node, variance + explained) - deviance
                reduction = INFINITE_PENALTY if violates_sign else penalty - deviance_increase
                if reduction > best_reduction:
                    worst, best_reduction = k, reduction
        if worst >= 0 and step < max_steps:
            parents[parent_indices[worst]] = False
            parent_count, factored_count = parent_count - 1, 0
            parent_indices[worst] = parent_indices[parent_count]
            continue

        best, best_reduction = -1, MIN_COST_REDUCTION
        for j in range(n):
            # The factor 2 makes this a safe screen for the logarithm too.
            candidate_parents[j] = 2 * slope * covariances[j] ** 2 > penalties[j] * variances[j]
        for j in range(n):
            if candidate_parents[j]:
                is_eligible = variances[j] > EPSILON and not parents[j]
                is_eligible &= covariances[j] > 0 or not node_score.nonnegative
                explained = covariances[j] ** 2 / variances[j]
                reduction = (
                    deviance - _compute_deviance(node_score, node, variance - explained) - penalties[j]
                    if is_eligible
                    else 0.0
                )
                candidate_parents[j] = reduction > MIN_COST_REDUCTION
                if reduction > best_reduction and position[j] < max_position:
                    best, best_reduction = j, reduction
        if best < 0 or parent_count == max_parents or step == max_steps:
            break
        parents[best], parent_indices[parent_count] = True, best
        parent_count += 1

    for k in range(parent_count):
        if penalties[parent_indices[k]] > -INFINITE_PENALTY:
            deviance += penalties[parent_indices[k]]
    return deviance, variance


def compute_regression_weights(correlations: Matrix, matrix_indices: Indices, parents: Mask) -> Matrix:
    """Return each node's least-squares weights on its `parents`. A small ridge handles collinear ones."""
    weights = np.zeros(parents.shape)
    _write_regression_weights(correlations, matrix_indices, parents, weights)
    return weights


@compiled()
def _write_regression_weights(
    correlations: Matrix, matrix_indices: Indices, parents: Mask, weights: Matrix
) -> None:
    indices = np.empty(parents.shape[1] + 1, np.int64)
    for node in range(len(parents)):
        count = 0
        for j in range(parents.shape[1]):
            indices[count] = j
            count += parents[node, j]
        indices[count], K = node, np.empty((count + 1, count + 1))
        for a in range(count + 1):
            for b in range(count + 1):
                K[a, b] = correlations[matrix_indices[node], indices[a], indices[b]] + EPSILON * (a == b)
        for a in range(count):
            eliminate_pivot(K, a)
        for a in range(count):
            weights[node, indices[a]] = K[a, count]
