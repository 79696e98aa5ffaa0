"""Screening: for each node, the other nodes with the largest absolute residual correlation."""

import numpy as np
from scipy import sparse

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.base.compiling import compiled
from gti_framework.core.budget import Budget
from gti_framework.data.covariance import LowRankCovariance
from gti_framework.search.screened.rows import RootRows
from gti_framework.selection.likelihood import Edges

BLOCK_ROWS = 256


def screen_pairs(
    left: RootRows,
    right: RootRows,
    known: Edges,
    forbidden: Mask,
    count: int,
    min_correlation: float,
    budget: Budget,
) -> Edges:
    """For each row of `left`, find up to `count` rows of `right` with |correlation| > `min_correlation`.

    Each row's pairs are sorted by decreasing magnitude, and exclude `known` and `forbidden` ones. Rows that
    are not reached within `budget` get no pairs.
    """
    compute_block, best = left.create_screen(right), np.full((len(forbidden), count), -1)
    for start in range(0, len(best), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        block, inside = compute_block(rows), known[0] // BLOCK_ROWS == start // BLOCK_ROWS
        block[known[0][inside] - start, known[1][inside]] = 0
        _find_largest_entries(block, forbidden[rows], min_correlation, best[rows])
        if budget.expired:
            break
    return np.nonzero(best >= 0)[0], best[best >= 0]


def find_strongest_correlations(
    correlations: LowRankCovariance, loadings: Matrix, count: int
) -> sparse.coo_array:
    """Return the symmetric matrix of the diagonal and of each node's `count` largest `correlations`.

    It also has each node's `count` largest partial correlations given the factors with these `loadings`.
    """
    n, loadings = len(correlations), loadings.astype(np.float32)
    scales = np.maximum(1 - np.sum(loadings**2, axis=1), np.finfo(np.float32).eps) ** -0.5
    lists = [
        (
            np.zeros((n, count), np.float32),
            np.zeros((n, count), np.float32),
            np.tile(np.arange(n)[:, None], count),
        )
        for _ in range(1 + bool(loadings.size))
    ]
    for start, block in correlations.iterate_upper_blocks():
        block, rows = np.ascontiguousarray(block), slice(start, start + len(block))
        _update_strongest(start, block, block, np.ones_like(scales), *lists[0])
        if loadings.size:
            partial = loadings[rows] @ loadings[start:].T
            partial -= block
            _update_strongest(start, block, partial, scales, *lists[1])
    values, columns = (np.hstack([arrays[k] for arrays in lists]) for k in (1, 2))
    nodes = np.arange(n)[:, None]
    keys, first = np.unique(np.minimum(nodes, columns) * n + np.maximum(nodes, columns), return_index=True)
    upper = sparse.triu(sparse.coo_array((values.ravel()[first], np.divmod(keys, n)), (n, n)), 1)
    return (upper + upper.T + sparse.eye_array(n)).tocoo()


@compiled()
def _update_strongest(
    start: int,
    block: Matrix,
    residuals: Matrix,
    scales: Vector,
    heaps: Matrix,
    values: Matrix,
    columns: Indices,
) -> None:
    """Offer each entry above the diagonal of `block`, which begins at (`start`, `start`), to both its nodes.

    An entry's priority is the magnitude of its residual times the `scales` of both nodes. Each node has a
    min-heap of the largest priorities, with their entries' `values` and `columns`.
    """
    thresholds, scales = heaps[start:, 0].copy(), scales[start:]
    for i in range(len(block)):
        row, row_scale = residuals[i], scales[i]
        for j in range(len(row)):
            priority = abs(row[j]) * row_scale * scales[j]
            if priority > thresholds[i] and j > i:
                thresholds[i] = _replace_minimum(
                    heaps, values, columns, start + i, priority, block[i, j], start + j
                )
            if priority > thresholds[j] and j > i:
                thresholds[j] = _replace_minimum(
                    heaps, values, columns, start + j, priority, block[i, j], start + i
                )


@compiled()
def _replace_minimum(
    heaps: Matrix, values: Matrix, columns: Indices, node: int, priority: float, value: float, column: int
) -> float:
    """Replace the root of the heap of `node` by the given entry, and return the new smallest priority."""
    slot, child = 0, 1
    while child < heaps.shape[1]:
        if child + 1 < heaps.shape[1] and heaps[node, child + 1] < heaps[node, child]:
            child += 1
        if heaps[node, child] >= priority:
            break
        heaps[node, slot], values[node, slot] = heaps[node, child], values[node, child]
        columns[node, slot] = columns[node, child]
        slot, child = child, 2 * child + 1
    heaps[node, slot], values[node, slot], columns[node, slot] = priority, value, column
    return float(heaps[node, 0])


@compiled()
def _find_largest_entries(block: Matrix, forbidden: Mask, min_correlation: float, best: Indices) -> None:
    count = best.shape[1]
    for i in range(len(block)):
        row, threshold = block[i], min_correlation
        for j in range(len(row)):
            if abs(row[j]) > threshold and not forbidden[i, j]:
                k = count - 1
                while k and (best[i, k - 1] < 0 or abs(row[best[i, k - 1]]) < abs(row[j])):
                    best[i, k] = best[i, k - 1]
                    k -= 1
                best[i, k] = j
                if best[i, -1] >= 0:
                    threshold = abs(row[best[i, -1]])
