"""Maximum-likelihood moments of incomplete rows, by expectation-maximisation (EM)."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.data.covariance import compute_standard_deviations, to_correlation
from gti_framework.data.estimation.gaussian import MIN_SHRINKAGE, Gaussian, compute_shrinkage
from gti_framework.data.estimation.low_rank import fit_low_rank_gaussian
from gti_framework.data.estimation.pair_coverage import compute_median_pair_count
from gti_framework.io.tables.statistics import SufficientStatistics, find_complete_rows, find_nonempty_rows
from gti_framework.io.tables.table import Table

# EM stops when a step's χ², relative to the sampling error, is below `EM_TOLERANCE`.
EM_TOLERANCE, MAX_EM_ITERATIONS = 0.01, 500
# Incomplete rows are cached between iterations up to this size, and otherwise read again in each.
MAX_CACHED_CELLS = 2**22

type WeightFunction = Callable[[Matrix], Vector]
type WeightedRows = tuple[Matrix, Vector]


def fit_gaussian(table: Table, compute_weights: WeightFunction | None = None) -> Gaussian:
    """Return the maximum-likelihood moments of `table`, with row precisions `compute_weights(rows)` or 1."""
    if (statistics := table.statistics).is_wide:
        return fit_low_rank_gaussian(statistics, compute_weights)
    row_count, varying = statistics.nonempty_row_count, statistics.varying
    min_value_count = statistics.value_counts[varying].min(initial=row_count)
    observed_count = min(float(min_value_count), compute_median_pair_count(statistics))
    shrinkage = compute_shrinkage(row_count, int(varying.sum()), observed_count)
    if not statistics.has_missing_values and compute_weights is None:
        return Gaussian(statistics.mean, statistics.covariance, shrinkage)
    initial = _fit_diagonal_gaussian(statistics)
    if statistics.subsample.stride > 1 and statistics.has_missing_values:
        # A warm start from the subsample saves passes over the file.
        subsample = Table.from_rows(table.nodes, statistics.subsample.strided_rows)
        if (subsample.statistics.varying == varying).all():
            initial = fit_gaussian(subsample, compute_weights)
    return _remove_ridge(_run_em(table, compute_weights, replace(initial, shrinkage=shrinkage)))


def _fit_diagonal_gaussian(statistics: SufficientStatistics) -> Gaussian:
    """Return uncorrelated columns with approximately the marginal means and variances."""
    rows, varying = (
        np.vstack([statistics.subsample.strided_rows, statistics.minimum, statistics.maximum]),
        statistics.varying,
    )
    rows[:, ~varying] = np.where(statistics.value_counts > 0, statistics.minimum, 0)[~varying]
    return Gaussian(np.nanmean(rows, axis=0), np.diag(np.nanvar(rows, axis=0) * varying))


def _run_em(table: Table, compute_weights: WeightFunction | None, initial: Gaussian) -> Gaussian:
    statistics = table.statistics
    row_count, complete_count = statistics.nonempty_row_count, statistics.complete_row_count

    def iterate_rows(select_rows: Callable[[Matrix], Mask]) -> Iterator[WeightedRows]:
        for block in table.iterate_blocks():
            if len(rows := block[select_rows(block)]):
                yield rows, np.ones(len(rows)) if compute_weights is None else compute_weights(rows)

    def iterate_incomplete_rows() -> Iterator[WeightedRows]:
        return iterate_rows(lambda block: find_nonempty_rows(block) & ~find_complete_rows(block))

    can_cache = (row_count - complete_count) * len(table.nodes) <= MAX_CACHED_CELLS
    cached = list(iterate_incomplete_rows()) if can_cache and statistics.has_missing_values else []
    if compute_weights is None:
        offset = np.append(statistics.mean - initial.mean, 1)
        complete_products = complete_count * np.outer(offset, offset) + np.pad(statistics.scatter, (0, 1))
    else:
        complete_products = _sum_expected_products(iterate_rows(find_complete_rows), initial, initial.mean)

    current, is_varying = initial, np.outer(statistics.varying, statistics.varying)
    for _ in range(MAX_EM_ITERATIONS if statistics.has_missing_values else 1):
        incomplete_rows = cached if can_cache else iterate_incomplete_rows()
        products = complete_products + _sum_expected_products(incomplete_rows, current, initial.mean)
        shift = products[-1, :-1] / products[-1, -1]
        # The divisor is the row count, not the total weight, because the imputation errors are unweighted.
        covariance = (products[:-1, :-1] - products[-1, -1] * np.outer(shift, shift)) * is_varying / row_count
        std = compute_standard_deviations(current.covariance)
        step = current.precision @ ((covariance - current.covariance) / np.outer(std, std))
        current = Gaussian(initial.mean + shift, covariance, initial.shrinkage)
        if row_count * np.sum(step * step.T) / 2 < EM_TOLERANCE:
            break
    return replace(current, covariance=current.covariance * row_count / (row_count - 1))


def _sum_expected_products(batches: Iterable[WeightedRows], gaussian: Gaussian, origin: Vector) -> Matrix:
    """Return E[Σ weight · yyᵀ] under `gaussian`, with y = (row − `origin`, 1); shape (N + 1, N + 1)."""
    std = compute_standard_deviations(gaussian.covariance)
    products, error_covariance = np.zeros((len(std) + 1,) * 2), np.zeros((len(std),) * 2)
    for rows, weights in batches:
        imputed = gaussian.standardize_rows(rows, error_covariance) * std + (gaussian.mean - origin)
        weighted = np.column_stack([imputed, np.ones(len(rows))]) * np.sqrt(weights)[:, None]
        products += weighted.T @ weighted
    products[:-1, :-1] += (error_covariance + error_covariance.T) / 2 * np.outer(std, std)
    return products


def _remove_ridge(gaussian: Gaussian) -> Gaussian:
    """Set to zero the eigenvalues that are due only to `MIN_SHRINKAGE`, so that collinearity is detected."""
    eigenvalues, eigenvectors = np.linalg.eigh(to_correlation(gaussian.covariance))
    is_null = eigenvalues < len(eigenvalues) * MIN_SHRINKAGE
    directions = np.sqrt(gaussian.covariance.diagonal())[:, None] * eigenvectors[:, is_null]
    return replace(
        gaussian, covariance=gaussian.covariance - directions * eigenvalues[is_null] @ directions.T
    )
