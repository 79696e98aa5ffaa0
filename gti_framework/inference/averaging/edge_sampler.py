"""A collapsed Gibbs sampler over edge subsets, on the quadratic expansion of a log-likelihood."""

import math

import numpy as np

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.base.compiling import compiled

# An edge whose information the included edges reduce to this fraction is collinear with them.
COLLINEAR_FRACTION = 1e-8


@compiled(allocates=False, fastmath={"contract"})
def _apply_sweep(tableau: Matrix, pivot: int, sign: float, row: Vector) -> None:
    """Apply the sweep operator (`sign` 1) or its inverse (−1) to the upper triangle of `tableau`."""
    size, inverse = len(tableau), 1 / tableau[pivot, pivot]
    for k in range(size):
        row[k] = tableau[min(k, pivot), max(k, pivot)]
    for i in range(size):
        factor, updated, source = row[i] * inverse, tableau[i, i:], row[i:]
        for k in range(size - i):
            updated[k] -= factor * source[k]
    for k in range(size):
        tableau[min(k, pivot), max(k, pivot)] = sign * row[k] * inverse
    tableau[pivot, pivot] = -inverse


@compiled()
def sample_edges(
    tableau: Matrix,
    included: Mask,
    scales: Vector,
    penalty: float,
    is_nonnegative: bool,
    uniforms: Matrix,
    max_flip_count: int,
) -> Vector:
    """Return the inclusion probabilities of K edges, as the mean of their conditional probabilities.

    Parameters
    ----------
    tableau : array, shape (K + 1, K + 1)
        [[I, b], [bᵀ, 0]] for the log-likelihood bᵀw − ½wᵀIw with unit diagonal, swept on `included`.
    included : bool array, shape (K,)
        The initial subset. It is overwritten, as is `tableau`.
    scales : array, shape (K,)
        The factor on each edge's z-score.
    penalty : float
        The squared z-score at which an edge has conditional probability ½.
    is_nonnegative : bool
        Whether the slab is truncated to positive weights.
    uniforms : array, shape (S, K)
        Uniform random numbers for at most S sweeps.
    max_flip_count : int
        No further sweep starts after this many changes of the subset.
    """
    edge_count = len(included)
    totals, row, flip_count, total_weight = np.empty(edge_count), np.empty(edge_count + 1), 0, 0.0
    for k in range(edge_count):
        totals[k] = 0.0
    for sweep in range(len(uniforms)):
        # The first sweeps still depend on the initial subset, and get less weight.
        weight = min(sweep + 1, 5) ** 2
        for k in range(edge_count):
            variance = -tableau[k, k] if included[k] else tableau[k, k]
            if not variance > COLLINEAR_FRACTION:
                totals[k] += weight * included[k]
                continue
            z = scales[k] * tableau[k, edge_count] / math.sqrt(variance)
            log_odds = (z * z - penalty) / 2
            if is_nonnegative:
                log_odds += math.log(math.erfc(-z / math.sqrt(2))) if z > -30 else -z * z
            probability = 1 / (1 + math.exp(-log_odds))
            totals[k] += weight * probability
            if (uniforms[sweep, k] < probability) != included[k]:
                _apply_sweep(tableau, k, -1.0 if included[k] else 1.0, row)
                included[k] = not included[k]
                flip_count += 1
        total_weight += weight
        if flip_count >= max_flip_count:
            break
    for k in range(edge_count):
        totals[k] /= total_weight
    return totals
