"""Sufficient statistics of a table, accumulated in one pass with memory independent of the row count."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.base.threads import limit_blas_threads
from gti_framework.io.tables.subsample import RowSubsample

# A column whose half range is below this fraction of its magnitude is constant up to rounding.
CONSTANT_TOLERANCE = 16 * np.finfo(float).eps
# From this many columns, a table with fewer rows than columns gets a low-rank covariance.
WIDE_MIN_COLUMNS = 200


def find_complete_rows(block: Matrix) -> Mask:
    """Return the mask of the rows without a missing value."""
    return np.asarray(~np.isnan(block).any(axis=1))


def find_nonempty_rows(block: Matrix) -> Mask:
    """Return the mask of the rows with at least one observed value."""
    return np.asarray(~np.isnan(block).all(axis=1))


class _GramAccumulator:
    """Σ rrᵀ over the added rows r. Rows are buffered until they need more memory than the sum."""

    def __init__(self, column_count: int) -> None:
        self._buffer: list[Matrix] = [np.empty((0, column_count))]
        self._total: Matrix = np.zeros((1, 1))

    def add_rows(self, rows: Matrix) -> None:
        self._buffer.append(rows)
        if sum(map(len, self._buffer)) > rows.shape[1]:
            self.compute_total()

    def compute_total(self) -> Matrix:
        rows = self._buffer[1] if len(self._buffer) == 2 else np.concatenate(self._buffer)
        self._total, self._buffer = self._total + rows.T @ rows, self._buffer[:1]
        return self._total


class SufficientStatistics:
    """Counts, ranges, the moments of the complete rows and a row subsample, from one pass over `blocks`.

    Attributes
    ----------
    complete_row_count, nonempty_row_count : int
        The numbers of rows with no missing value, and with at least one observed value.
    minimum, maximum : ndarray, shape (N,)
        The extremes of each column's observed values.
    subsample : RowSubsample
    """

    def __init__(self, blocks: Iterable[Matrix], column_count: int) -> None:
        self.complete_row_count = self.nonempty_row_count = 0
        self.minimum, self.maximum = np.full(column_count, np.inf), np.full(column_count, -np.inf)
        self.subsample = RowSubsample(column_count)
        self._scatter = _GramAccumulator(column_count)
        self._incomplete_pair_counts = _GramAccumulator(column_count)
        self._incomplete_value_counts = np.zeros(column_count)
        # Sums are taken about the first row, so that a large offset causes no cancellation.
        self._origin, self._mean = np.zeros(column_count), np.zeros(column_count)
        # The caller detects overflow from the range. Idle BLAS threads would spin between blocks, on the
        # cores that parse the next ones.
        with np.errstate(over="ignore", invalid="ignore"), limit_blas_threads(column_count):
            for block in filter(len, blocks):
                self.subsample.add_block(block)
                self.minimum = np.fmin(self.minimum, np.fmin.reduce(block))
                self.maximum = np.fmax(self.maximum, np.fmax.reduce(block))
                if (is_complete := find_complete_rows(block)).all():
                    self._add_complete_rows(block)
                else:
                    self._add_complete_rows(block[is_complete])
                    self._add_incomplete_rows(block[~is_complete])

    def _add_complete_rows(self, rows: Matrix) -> None:
        if not len(rows):
            return
        if not (previous_count := self.complete_row_count):
            self._origin = rows[0].copy()
        centred = rows - self._origin
        mean = centred.mean(axis=0)
        centred -= mean
        self._scatter.add_rows(centred)
        shift, fraction = mean - self._mean, len(rows) / (previous_count + len(rows))
        if previous_count:
            self._scatter.add_rows(shift[None] * np.sqrt(previous_count * fraction))
        self._mean += shift * fraction
        self.complete_row_count += len(rows)
        self.nonempty_row_count += len(rows)

    def _add_incomplete_rows(self, rows: Matrix) -> None:
        observed = (~np.isnan(rows[find_nonempty_rows(rows)])).astype(float)
        self._incomplete_pair_counts.add_rows(observed)
        self._incomplete_value_counts += observed.sum(axis=0)
        self.nonempty_row_count += len(observed)

    @cached_property
    def scatter(self) -> Matrix:
        """Σ (x − mean)(x − mean)ᵀ over the complete rows, shape (N, N)."""
        with np.errstate(over="ignore", invalid="ignore"):
            return self._scatter.compute_total()

    @cached_property
    def pair_counts(self) -> Matrix:
        """The number of rows in which both columns of a pair are observed, shape (N, N)."""
        return self._incomplete_pair_counts.compute_total() + self.complete_row_count

    @cached_property
    def value_counts(self) -> Vector:
        """The number of observed values in each column, shape (N,)."""
        return self._incomplete_value_counts + self.complete_row_count

    @property
    def is_wide(self) -> bool:
        """Whether the rows are all in the subsample and need less memory than the scatter matrix."""
        has_few_rows = max(self.nonempty_row_count, WIDE_MIN_COLUMNS - 1) < int(self.varying.sum())
        return has_few_rows and self.subsample.stride == 1

    @property
    def has_missing_values(self) -> bool:
        """Whether some row has both observed and missing values."""
        return self.complete_row_count < self.nonempty_row_count

    @property
    def mean(self) -> Vector:
        """The mean of the complete rows, shape (N,)."""
        return self._origin + self._mean

    @cached_property
    def half_range(self) -> Vector:
        return self.maximum / 2 - self.minimum / 2

    @cached_property
    def varying(self) -> Mask:
        """The mask of the columns that vary by more than rounding error."""
        return self.half_range > CONSTANT_TOLERANCE * np.maximum(np.abs(self.minimum), np.abs(self.maximum))

    @property
    def covariance(self) -> Matrix:
        """The covariance of the complete rows, with divisor T − 1 and exact zeros for constant columns."""
        return np.where(
            np.outer(self.varying, self.varying), self.scatter / (self.complete_row_count - 1), 0.0
        )
