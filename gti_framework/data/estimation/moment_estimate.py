"""The mean, covariance and effective sample size of a table."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gti_framework.base.arrays import Mask, Matrix
from gti_framework.base.errors import InputError
from gti_framework.data.covariance import check_magnitudes, compute_standard_deviations
from gti_framework.data.estimation.cumulants import estimate_cumulants
from gti_framework.data.estimation.gaussian import Gaussian
from gti_framework.data.estimation.low_rank import count_shared_rows
from gti_framework.data.estimation.missing_values import WeightFunction, fit_gaussian
from gti_framework.data.estimation.outliers import exclude_outlier_rows, mask_outlier_cells
from gti_framework.data.estimation.pair_coverage import adjust_for_coverage
from gti_framework.data.estimation.serial_dependence import estimate_serial_inflation
from gti_framework.io.tables.table import Table

# Autocorrelations about the sample mean miss the lowest frequencies, which overstates the size by this much.
LOW_FREQUENCY_SAMPLE_BIAS = 3


@dataclass(frozen=True, eq=False)
class MomentEstimate:
    """The estimated moments of a table.

    Attributes
    ----------
    table : Table
        The table with its outlier cells and rows masked.
    gaussian : Gaussian
        The mean and the covariance.
    complete_row_equivalent : float
        The number of complete Gaussian rows with the same information, ignoring serial dependence.
    unobserved_pairs : bool array, shape (N, N), optional
        The pairs whose covariance the rows do not identify.
    compute_weights : callable, optional
        Returns the weights of rows, if the estimate is weighted.
    """

    table: Table
    gaussian: Gaussian
    complete_row_equivalent: float
    unobserved_pairs: Mask | None = None
    compute_weights: WeightFunction | None = None

    @cached_property
    def serial_inflation(self) -> float:
        """The number of rows per independent sample."""
        statistics = self.table.statistics
        mean_square = self.gaussian.sum_squared_correlations() / max(int(statistics.varying.sum()), 1) ** 2
        slices = self.table.group_slices.values()
        return estimate_serial_inflation(statistics.subsample, self._standardize_rows, mean_square, slices)

    @property
    def n_samples(self) -> float:
        """The effective sample size, after serial dependence and the removed regressors."""
        deduction = self.table.regressor_count + (
            LOW_FREQUENCY_SAMPLE_BIAS if self.serial_inflation > 1 else 0
        )
        return float(max(round(self.complete_row_equivalent / self.serial_inflation) - deduction, 2))

    @property
    def cumulants(self) -> Matrix | None:
        """The `estimate_cumulants` of the weighted rows."""
        return estimate_cumulants(self._standardize_rows(self.table.statistics.subsample.strided_rows))

    def _standardize_rows(self, rows: Matrix) -> Matrix:
        scale = self.table.statistics.varying / compute_standard_deviations(self.gaussian.covariance)
        scores = (rows - self.gaussian.mean) * scale
        return (
            scores if self.compute_weights is None else scores * np.sqrt(self.compute_weights(rows))[:, None]
        )


def estimate_moments(table: Table, robust: bool) -> MomentEstimate:
    """Estimate the moments from every observed cell of `table`, excluding outliers if `robust`."""
    if (row_count := table.statistics.nonempty_row_count) < (min_count := 2 + table.regressor_count):
        raise InputError(
            f"too few rows: row_count={row_count} after preprocessing; at least {min_count} are required"
        )
    table = mask_outlier_cells(table) if robust else table
    check_magnitudes(np.where(table.statistics.varying, table.statistics.half_range, 0), table.nodes)
    if not robust:
        return _build_estimate(table, fit_gaussian(table))
    distances = exclude_outlier_rows(table)
    if not (distances.is_defined and distances.has_heavy_tails()):
        return _build_estimate(distances.table, distances.gaussian)
    weighted = _build_estimate(distances.table, distances.fit_weighted_gaussian())
    return replace(
        weighted,
        complete_row_equivalent=weighted.complete_row_equivalent * distances.efficiency,
        compute_weights=distances.compute_weights,
    )


def _build_estimate(table: Table, gaussian: Gaussian) -> MomentEstimate:
    statistics = table.statistics
    if not statistics.has_missing_values:
        return MomentEstimate(table, gaussian, statistics.complete_row_count)
    if statistics.is_wide:
        return MomentEstimate(table, gaussian, count_shared_rows(statistics))
    return MomentEstimate(table, *adjust_for_coverage(gaussian, statistics))
