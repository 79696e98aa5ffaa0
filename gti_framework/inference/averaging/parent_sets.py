"""The posterior weight of every parent set of every node, among K candidate parents.

A set is a bit mask, in which bit k stands for a node's candidate k.
"""

import numpy as np

from gti_framework.base.arrays import Indices, Matrix
from gti_framework.inference.averaging.regressions import MIN_VARIANCE


def tabulate_log_variances(covariances: Matrix) -> Matrix:
    """Return the log residual variance, shape (N, 2^K), of each node on each set of its candidates.

    `covariances`, shape (N, K + 1, K + 1), holds the candidates and then the node. Each step doubles the list
    of Schur complements: one copy skips the next candidate, and one eliminates it.
    """
    blocks = covariances.transpose(1, 2, 0)[..., None]
    while len(blocks) > 1:
        row, rest = blocks[0, 1:] / np.sqrt(np.maximum(blocks[0, 0], MIN_VARIANCE)), blocks[1:, 1:]
        row *= blocks[0, 0] > MIN_VARIANCE
        blocks = np.concatenate([rest, rest - row[:, None] * row], axis=-1)
    return np.log(np.maximum(blocks[0, 0], MIN_VARIANCE))


def tabulate_penalties(penalties: Matrix) -> Matrix:
    """Return the sum of `penalties`, shape (N, K), over each set, shape (N, 2^K)."""
    sums = np.zeros((len(penalties), 1))
    for column in penalties.T:
        sums = np.hstack([sums, sums + column[:, None]])
    return sums


def sum_over_subsets(log_weights: Matrix) -> Matrix:
    """Return, for each set along the last axis, the logarithm of the total weight of its subsets."""
    sums = log_weights.copy()
    for bit in range(sums.shape[-1].bit_length() - 1):
        halves = sums.reshape(-1, 2, 1 << bit)
        np.logaddexp(halves[:, 0], halves[:, 1], out=halves[:, 1])
    return sums


def compute_parent_probabilities(log_sums: Matrix, allowed_sets: Indices) -> Matrix:
    """Return the probability, shape (S, N, K), that each candidate is a parent, given the allowed sets.

    `log_sums`, shape (N, 2^K), is from `sum_over_subsets`, and `allowed_sets` has shape (S, N).
    """
    nodes, sets = np.arange(len(log_sums))[:, None], allowed_sets[..., None]
    bits = 1 << np.arange(log_sums.shape[1].bit_length() - 1)
    return -np.expm1(log_sums[nodes, sets & ~bits] - log_sums[nodes, sets])
