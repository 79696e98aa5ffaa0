"""Variance inflation of sample correlations due to serially dependent rows.

For two independent series with autocorrelations a and b, the variance of the sample correlation is
Σₖ a(k)·b(k) times that for independent rows (Bartlett's formula). Edges are partial correlations, so the
formula is also applied to each column's residual given the other columns.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from gti_framework.base.arrays import Mask, Matrix
from gti_framework.data.covariance import compute_standard_deviations
from gti_framework.data.estimation.gaussian import UNSHRUNK_ROWS_PER_COLUMN, Gaussian
from gti_framework.data.estimation.pair_coverage import pool_inflations
from gti_framework.io.tables.subsample import RowSubsample

# Independent rows exceed this z-score at a given lag with probability below 1e-6.
AUTOCORRELATION_Z_THRESHOLD = 5.0
# A smaller inflation is reported as 1.
MIN_INFLATION = 1.05
# Wider tables are represented by the pairs among this many evenly spaced columns.
MAX_SAMPLED_COLUMNS = 500


def estimate_serial_inflation(
    subsample: RowSubsample,
    standardize: Callable[[Matrix], Matrix],
    mean_squared_correlation: float,
    group_slices: Iterable[slice] = (),
) -> float:
    """Return the number of rows per independent sample.

    `standardize` maps rows to z-scores and keeps NaN. `mean_squared_correlation` is over all column pairs,
    including the diagonal. No lag crosses a boundary of `group_slices`.
    """
    head = standardize(subsample.head_rows)
    if len(slices := [rows for rows in group_slices if rows.start < len(head)]) > 1:
        return _estimate_grouped_inflation([head[rows] for rows in slices], mean_squared_correlation)
    if subsample.stride == 1:
        return _estimate_inflation(head, mean_squared_correlation)
    # The head gives the lags below the stride. Each lag of the strided rows represents `stride` longer lags.
    short_range = _estimate_inflation(head, mean_squared_correlation, subsample.stride)
    long_range = _estimate_inflation(standardize(subsample.strided_rows), mean_squared_correlation)
    return short_range + subsample.stride * (long_range - 1)


def _estimate_grouped_inflation(groups: list[Matrix], mean_squared_correlation: float) -> float:
    lag_count = int(np.median([len(group) for group in groups]))
    padding = np.full((lag_count, groups[0].shape[1]), np.nan)
    series = np.vstack([rows for group in groups for rows in (group, padding)])
    inflation = _estimate_inflation(series, mean_squared_correlation, lag_count)
    # Centring correlates a group's rows, but `regressor_count` already accounts for the group means.
    inflation *= 1 - len(groups) / sum(map(len, groups))
    return inflation if inflation >= MIN_INFLATION else 1.0


def _estimate_inflation(
    series: Matrix, mean_squared_correlation: float, lag_count: int | None = None
) -> float:
    """Return the inflation of the z-scores `series`, shape (T, N), which are overwritten."""
    series[missing := np.isnan(series)] = 0
    if not _is_autocorrelated(series, mean_squared_correlation, lag_count):
        return 1.0
    if (is_nonzero := series.any(axis=0)).sum() < 2:
        return 1.0
    series, missing = series[:, is_nonzero], missing[:, is_nonzero]
    inflation = _apply_bartlett_formula(series, lag_count)
    if len(series) > UNSHRUNK_ROWS_PER_COLUMN * series.shape[1]:
        residuals = _iterate_residuals(series, missing)
        inflation = min(inflation, max(_apply_bartlett_formula(rows, lag_count) for rows in residuals))
    return inflation if inflation >= MIN_INFLATION else 1.0


def _is_autocorrelated(series: Matrix, mean_squared_correlation: float, lag_count: int | None) -> bool:
    """Return whether the mean autocorrelation of the columns is significant at some lag."""
    squared_norms = np.einsum("ti,ti->t", series, series)
    # The null variance is conditional on the rows' norms, so missing cells and heavy tails keep the level.
    variances = sum_lagged_products(squared_norms[:, None], lag_count)[1:, 0] * mean_squared_correlation
    totals = sum_lagged_products(series.astype(np.float32), lag_count, pooled=True)[1:, 0]
    rounding = (1e-5 * squared_norms.sum()) ** 2
    return bool((totals**2 > AUTOCORRELATION_Z_THRESHOLD**2 * np.abs(variances) + rounding).any())


def sum_lagged_products(series: Matrix, lag_count: int | None = None, pooled: bool = False) -> Matrix:
    """Return Σₜ x(t)·x(t + k) for k < `lag_count`, shape (lags, N), or (lags, 1) summed over columns."""
    from scipy import fft

    lag_count = min(lag_count or len(series), len(series))
    length = fft.next_fast_len(len(series) + lag_count - 1, real=True)
    spectra = fft.rfft(np.ascontiguousarray(series.T), length)
    power = spectra.real**2 + spectra.imag**2
    return fft.irfft(power.sum(axis=0, keepdims=True) if pooled else power, length).T[:lag_count]


def _iterate_residuals(series: Matrix, missing: Mask) -> Iterator[Matrix]:
    """Yield in-sample and cross-fitted residuals of each column given the others.

    The regressions are fitted to first differences, to avoid spurious regression. In-sample residuals still
    understate the dependence of smooth series, and cross-fitting two halves understates that of the most
    persistent ones, so the caller takes the larger inflation.
    """
    origin = np.zeros(series.shape[1])
    # Empty rows stay zero.
    if (to_impute := missing & ~missing.all(axis=1, keepdims=True)).any():
        gaussian = Gaussian(origin, series.T @ series / len(series))
        series = gaussian.standardize_rows(np.where(to_impute, np.nan, series))

    def compute_residuals(rows: Matrix, training_rows: Matrix) -> Matrix:
        differences = np.diff(training_rows, axis=0)
        gaussian = Gaussian(origin, differences.T @ differences)
        std = compute_standard_deviations(gaussian.covariance)
        return rows / std @ gaussian.precision * (std / gaussian.precision.diagonal())

    first, second = np.array_split(series, 2)
    yield np.where(missing, 0, compute_residuals(series, series))
    yield np.where(
        missing, 0, np.vstack([compute_residuals(first, second), compute_residuals(second, first)])
    )


def _apply_bartlett_formula(series: Matrix, lag_count: int | None) -> float:
    series = series[:, :: -(-series.shape[1] // MAX_SAMPLED_COLUMNS)]
    norms = np.sqrt(np.einsum("ti,ti->i", series, series))
    series = (series if norms.all() else series[:, norms > 0]) / norms[norms > 0]
    # Single precision is sufficient for a sum over lags, and halves the time.
    products = sum_lagged_products(series.astype(np.float32), lag_count).astype(float)
    autocorrelations = products[1:] / products[0]
    inflations = 1 + 2 * autocorrelations.T @ autocorrelations
    # Correlated columns have correlated autocorrelation errors, which bias the sum upward.
    lag_fraction = 1 - (1 - len(autocorrelations) / len(series)) ** 2
    inflations /= 1 + lag_fraction * (series.T @ series) ** 2
    return pool_inflations(np.maximum(inflations[np.triu_indices(len(inflations), 1)], 1 / len(series)))
