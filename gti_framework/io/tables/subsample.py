"""Bounded-memory row subsample: the first rows and a strided sample, each of about `MAX_SUBSAMPLE_CELLS`."""

from functools import cached_property

import numpy as np

from gti_framework.base.arrays import Indices, Matrix, Vector

# The capacity in cells is exceeded where needed to hold `MIN_ROWS_PER_COLUMN` rows per column.
MAX_SUBSAMPLE_CELLS, MIN_ROWS_PER_COLUMN = 2**20, 3


class RowSubsample:
    """The first rows of a table, and every `stride`-th row. For a short table, both are the whole table.

    Attributes
    ----------
    stride : int
        The step between consecutive `strided_rows`, a power of 2.
    """

    def __init__(self, column_count: int) -> None:
        self.stride, self._row_count = 1, 0
        self._capacity = max(MAX_SUBSAMPLE_CELLS // max(column_count, 1), MIN_ROWS_PER_COLUMN * column_count)
        self._head: list[Matrix] = [np.empty((0, column_count))]
        self._strided = self._head.copy()

    def add_block(self, block: Matrix) -> None:
        if self._row_count < self._capacity:
            self._head.append(block[: self._capacity - self._row_count].copy())
        offset, self._row_count = self._row_count, self._row_count + len(block)
        while self._row_count > self._capacity * self.stride:
            self._strided, self.stride = [np.concatenate(self._strided)[::2].copy()], 2 * self.stride
        stride = self.stride
        self._strided.append(self._head[-1] if stride == 1 else block[-offset % stride :: stride].copy())

    @cached_property
    def head_rows(self) -> Matrix:
        self._head = [np.concatenate(self._head)]
        return self._head[0]

    @cached_property
    def strided_rows(self) -> Matrix:
        self._strided = [self.head_rows if self.stride == 1 else np.concatenate(self._strided)]
        return self._strided[0]

    @cached_property
    def sorted_columns(self) -> Matrix:
        """The columns of `strided_rows` in ascending order with NaN last, shape (N, rows)."""
        columns = self.strided_rows.T.copy()
        columns.sort()
        return columns

    @cached_property
    def value_counts(self) -> Indices:
        """The number of observed values in each column of `strided_rows`, shape (N,)."""
        return np.asarray(np.count_nonzero(self.sorted_columns == self.sorted_columns, axis=1))

    def get_quantiles(self, probability: float) -> Vector:
        return get_quantiles(self.sorted_columns, self.value_counts, probability)


def get_quantiles(sorted_rows: Matrix, counts: Indices, probability: float) -> Vector:
    """Return the lower `probability` quantile of the first `counts[i]` values of each `sorted_rows[i]`."""
    return sorted_rows[np.arange(len(sorted_rows)), ((counts - 1) * probability).astype(int)]
