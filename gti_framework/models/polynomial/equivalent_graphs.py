"""Graphs with the same filter matrix, which differ in the choice of roots or in sign."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse.csgraph import connected_components

from gti_framework.base.arrays import Matrix
from gti_framework.inference.ties import MAX_ALTERNATIVES, are_distinct
from gti_framework.models.polynomial.filter import PolynomialFilter
from gti_framework.models.polynomial.spectral_estimator import SpectralTemplate
from gti_framework.optimization.problems import DiscreteLeastSquares
from gti_framework.selection import tuning


def run_beam_search(problem: DiscreteLeastSquares, count: int) -> Matrix:
    """Return up to `count` points of `problem` as rows, in order of increasing objective.

    A backend returns only one point, so this is a beam search on the QR factorization.
    """
    # Back substitution fixes the last variable first, so variables with a single candidate go last.
    order = np.argsort([np.diff(values).min(initial=np.inf) for values in problem.candidates])
    Q, R = np.linalg.qr(problem.matrix[:, order])
    residuals, points = -(Q.T @ problem.target)[None], np.zeros((1, len(order)))
    for level in reversed(range(len(order))):
        values = problem.candidates[order[level]]
        costs = np.sum(residuals[:, level + 1 :] ** 2, axis=1, keepdims=True)
        costs = costs + (residuals[:, [level]] + R[level, level] * values) ** 2
        parents, value_indices = np.divmod(np.argsort(costs, axis=None)[: tuning.BEAM_WIDTH], len(values))
        residuals, points = residuals[parents] + np.outer(values[value_indices], R[:, level]), points[parents]
        points[:, order[level]] = values[value_indices]
    return points[:count]


def find_equivalent_shifts(shift: Matrix, h: PolynomialFilter, is_signed: bool) -> Iterator[Matrix]:
    """Yield shifts as sparse as `shift` that may have the same h(S), or h(S)² unless `is_signed`."""
    edge_count = int(np.count_nonzero(shift)) // 2
    if not edge_count:
        return
    power_parities = np.flatnonzero(h.coefficients) % 2
    if not power_parities.any() or (power_parities.all() and not is_signed):
        yield -shift
        labels = connected_components(shift != 0, directed=False)[1]
        for label in np.unique(labels[shift.any(axis=1)])[:MAX_ALTERNATIVES]:
            yield np.where(labels == label, -shift, shift)

    eigenvalues, vectors = np.linalg.eigh(shift)
    values = h(eigenvalues)
    template = SpectralTemplate(vectors, values, np.full_like(shift, 1e-3 * np.abs(values).max()), is_signed)
    for choice in run_beam_search(template.build_root_problem(h), 2 * tuning.MAX_ROOT_CHOICES):
        dense_shift = vectors * choice @ vectors.T
        sparse_shift = keep_largest_edges(dense_shift, edge_count)
        if not are_distinct(dense_shift, sparse_shift):
            yield sparse_shift


def keep_largest_edges(matrix: Matrix, edge_count: int | None = None, threshold: float = 0.0) -> Matrix:
    """Return the symmetric, zero-diagonal matrix of the `edge_count` largest entries above `threshold`.

    Entries are read from the upper triangle of `matrix`, and compared in absolute value.
    """
    upper = np.triu(matrix, 1)
    if edge_count is not None:
        upper.flat[np.argsort(-np.abs(upper), axis=None)[edge_count:]] = 0
    upper[np.abs(upper) <= threshold] = 0
    return upper + upper.T
