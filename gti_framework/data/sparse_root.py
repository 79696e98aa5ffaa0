"""The root of a sparse table's covariance, whose centring is implicit so that zeros take no memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.base.compiling import compiled
from gti_framework.data.covariance import GRAM_BLOCK_ROWS, LowRankCovariance

# A sparse matrix is multiplied by this many columns at a time, so that they stay in the cache.
PANEL_COLUMNS = 32


class SparseRoot(LinearOperator):
    """R = `entries` − `offsets`·`direction`ᵀ, of shape (N, T), where `offsets` = `entries`·`direction`.

    `direction` has unit norm, and is proportional to the square roots of the row weights.
    """

    def __init__(self, entries: sparse.csr_array, direction: Vector) -> None:
        super().__init__(float, entries.shape)
        self.entries, self.direction, self.offsets = entries, direction, entries @ direction

    def _matmat(self, X: Matrix) -> Any:
        return _multiply_in_panels(self.entries, X) - np.outer(self.offsets, self.direction @ X)

    def _rmatmat(self, Y: Matrix) -> Any:
        return _multiply_in_panels(self.entries.T, Y) - np.outer(self.direction, self.offsets @ Y)

    def __getitem__(self, nodes: Indices) -> SparseRoot:
        return SparseRoot(self.entries[nodes], self.direction)


@dataclass(frozen=True, eq=False)
class SparseCovariance(LowRankCovariance):
    """A `LowRankCovariance` whose `root` is a `SparseRoot`."""

    def scale_nodes(self, scales: Vector) -> SparseCovariance:
        entries = sparse.diags_array(scales, dtype=float) @ self.root.entries
        return SparseCovariance(SparseRoot(entries, self.root.direction))

    def compute_entries(self, rows: Indices, columns: Indices) -> Vector:
        entries, offsets = self.root.entries, self.root.offsets
        products = _compute_row_products(*_get_arrays(entries), entries.shape[1], rows, columns)
        return np.asarray(products - offsets[rows] * offsets[columns])

    def iterate_upper_blocks(self, dtype: type = np.float32) -> Iterator[tuple[int, Matrix]]:
        by_node, offsets = self.root.entries.astype(dtype, copy=False), self.root.offsets.astype(dtype)
        by_sample = by_node.T.tocsr()
        cursors, arrays = by_sample.indptr[:-1].astype(np.int64), _get_arrays(by_sample)
        starts, samples, values = _get_arrays(by_node)
        for start in range(0, len(self), GRAM_BLOCK_ROWS):
            block = np.outer(-offsets[start : start + GRAM_BLOCK_ROWS], offsets)
            _accumulate_upper_rows(block, starts[start:], samples, values, cursors, *arrays)
            yield start, block[:, start:]

    def _compute_diagonal(self) -> Vector:
        return self.compute_entries(*(np.arange(len(self)),) * 2)

    def _compute_matrix(self) -> Matrix:
        upper = np.zeros((len(self),) * 2)
        for start, block in self.iterate_upper_blocks(np.float64):
            upper[start : start + len(block), start:] = np.triu(block)
        return upper + np.triu(upper, 1).T


def _multiply_in_panels(matrix: Any, X: Matrix) -> Matrix:
    starts = range(0, max(X.shape[1], 1), PANEL_COLUMNS)
    return np.hstack([matrix @ X[:, start : start + PANEL_COLUMNS] for start in starts])


def _get_arrays(matrix: sparse.csr_array) -> tuple[Indices, Any, Vector]:
    """Return the CSR arrays. Unsigned indices spare the kernels a test for negative ones."""
    return (
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int32, copy=False).view(np.uint32),
        matrix.data,
    )


@compiled(fastmath=True)
def _compute_row_products(
    starts: Indices, indices: Indices, values: Vector, width: int, rows: Indices, columns: Indices
) -> Vector:
    """Return (M @ M.T)[rows, columns] for a CSR matrix M. Consecutive equal `rows` are expanded once."""
    products, expanded = np.empty(len(rows)), np.zeros(width)
    for pair in range(len(rows)):
        i, j, total = rows[pair], columns[pair], 0.0
        if not pair or i != rows[pair - 1]:
            for p in range(starts[i], starts[i + 1]):
                expanded[indices[p]] = values[p]
        for p in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
            total += values[p] * expanded[indices[p]]
        products[pair] = total
        if pair + 1 < len(rows) and i != rows[pair + 1]:
            for p in range(starts[i], starts[i + 1]):
                expanded[indices[p]] = 0
    return products


@compiled(fastmath=True)
def _accumulate_upper_rows(
    block: Matrix,
    node_starts: Indices,
    samples: Indices,
    node_values: Vector,
    cursors: Indices,
    sample_starts: Indices,
    nodes: Indices,
    sample_values: Vector,
) -> None:
    """Add the next rows of the upper triangle of M @ M.T to `block`, given M and M.T in CSR format.

    `cursors` holds each sample's first entry in M.T whose node is not done yet, and is advanced.
    """
    for i in range(len(block)):
        row = block[i]
        for p in range(node_starts[i], node_starts[i + 1]):
            sample, value = samples[p], node_values[p]
            for q in range(np.uint64(cursors[sample]), np.uint64(sample_starts[sample + 1])):
                row[nodes[q]] += value * sample_values[q]
            cursors[sample] += 1
