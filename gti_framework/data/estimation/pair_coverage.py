"""One effective sample size for a table whose column pairs are observed in different numbers of rows."""

from dataclasses import replace

import numpy as np

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.data.covariance import to_correlation
from gti_framework.data.estimation.gaussian import Gaussian
from gti_framework.io.tables.statistics import SufficientStatistics, find_nonempty_rows

# The z² threshold at which the false-positive rate over all pairs is matched to that of independent rows.
REFERENCE_CHI_SQUARE = 6.0
# A pair has low coverage if its pair count is at most this fraction of the median.
LOW_COVERAGE_FRACTION = 0.5
MAX_COMPLETION_SWEEPS = 100


def pool_inflations(inflations: Vector) -> float:
    """Return the variance inflation τ that solves mean exp(−z²τ/2τᵢⱼ) = exp(−z²/2), for τᵢⱼ in `inflations`.

    Unlike the mean of τᵢⱼ, it follows large inflations if they are common and ignores them if they are rare.
    """
    rates = REFERENCE_CHI_SQUARE / 2 / inflations
    # The logarithm of the mean is convex in τ, so Newton's method converges monotonically from the left.
    pooled = 0.0
    for _ in range(50):
        tails = np.exp(-pooled * rates)
        step = (np.log(tails.mean()) + REFERENCE_CHI_SQUARE / 2) * tails.sum() / (tails @ rates)
        pooled += float(step)
        if step < 1e-9 * pooled:
            break
    return pooled


def compute_median_pair_count(statistics: SufficientStatistics) -> float:
    """Return the median number of shared rows, over the column pairs that share any."""
    if not statistics.has_missing_values:
        return statistics.complete_row_count
    counts = statistics.pair_counts[_find_varying_pairs(statistics) & (statistics.pair_counts > 0)]
    return float(np.median(counts)) if len(counts) else 0.0


def find_low_coverage_pairs(statistics: SufficientStatistics) -> Mask:
    threshold = LOW_COVERAGE_FRACTION * compute_median_pair_count(statistics)
    return _find_varying_pairs(statistics) & (statistics.pair_counts <= threshold)


def adjust_for_coverage(
    gaussian: Gaussian, statistics: SufficientStatistics
) -> tuple[Gaussian, float, Mask | None]:
    """Return the adjusted moments of an incomplete table, their complete-row equivalent and unobserved pairs.

    The pooled sample size overstates the evidence on a low-coverage pair. Unless that pair's partial
    correlation is significant on its own rows, it is shrunk to the z-score that those rows support, which is
    zero if there are none. If its marginal correlation is not significant either, it counts as unobserved.
    """
    has_low_coverage = find_low_coverage_pairs(statistics)
    if not (is_covered := _find_varying_pairs(statistics) & ~has_low_coverage).any():
        return replace(gaussian, covariance=np.diag(gaussian.covariance.diagonal())), 2.0, None
    pair_sizes = _compute_pair_sample_sizes(gaussian, statistics)
    sample_size = 1 / pool_inflations(1 / pair_sizes[is_covered])
    # With no more rows than columns, partial correlations are undefined, and the shrunk imputation stands.
    if not has_low_coverage.any() or statistics.nonempty_row_count <= len(pair_sizes):
        return gaussian, sample_size, None
    precision = Gaussian(gaussian.mean, gaussian.covariance).precision
    is_shrunk = has_low_coverage & ~is_significant(to_correlation(precision), pair_sizes)
    unobserved = is_shrunk & ~is_significant(to_correlation(gaussian.covariance), statistics.pair_counts)
    targets = precision * np.sqrt(np.minimum(pair_sizes / sample_size, 1))
    gaussian = replace(gaussian, covariance=complete_covariance(gaussian.covariance, is_shrunk, targets))
    pair_sizes = _compute_pair_sample_sizes(gaussian, statistics)
    return gaussian, 1 / pool_inflations(1 / pair_sizes[is_covered]), unobserved


def is_significant(correlations: Matrix, sample_sizes: Matrix) -> Mask:
    """Return where Fisher's z² of `correlations`, shape (N, N), exceeds an edge's extended BIC penalty."""
    squared_scores = np.maximum(sample_sizes - 3, 0) * np.arctanh(correlations.clip(-0.999, 0.999)) ** 2
    return squared_scores > np.log(np.maximum(sample_sizes, 1)) + 2 * np.log(len(correlations))


def _find_varying_pairs(statistics: SufficientStatistics) -> Mask:
    return np.outer(statistics.varying, statistics.varying) & ~np.eye(len(statistics.varying), dtype=bool)


def _compute_pair_sample_sizes(gaussian: Gaussian, statistics: SufficientStatistics) -> Matrix:
    """Return the complete-row equivalent of each partial correlation, shape (N, N).

    A row counts if both values are observed, and counts less if columns that predict them are missing.
    """
    rows, precision = statistics.subsample.strided_rows, gaussian.precision
    rows, error_covariance = rows[find_nonempty_rows(rows)], np.zeros_like(precision)
    gaussian.standardize_rows(rows, error_covariance)
    lost_information = np.sum(precision @ error_covariance * precision, axis=1) / precision.diagonal()
    observed_counts = np.count_nonzero(rows == rows, axis=0)
    efficiency = np.clip((len(rows) - lost_information) / np.maximum(observed_counts, 1), 1 / len(rows), 1)
    return statistics.pair_counts * np.sqrt(np.outer(efficiency, efficiency))


def complete_covariance(covariance: Matrix, free: Mask, targets: Matrix) -> Matrix:
    """Change the `free` entries of `covariance` so that its inverse correlation equals `targets` there.

    All arguments have shape (N, N). Block coordinate ascent maximises the concave log det R − Σ targetᵢⱼ Rᵢⱼ.
    """
    correlation, std = to_correlation(covariance), np.sqrt(covariance.diagonal())
    for _ in range(MAX_COMPLETION_SWEEPS):
        previous, precision = correlation.copy(), Gaussian(std, correlation).precision
        for j in np.flatnonzero(free.any(axis=0)):
            F = np.flatnonzero(free[j])
            without_j = precision - np.outer(precision[j], precision[j]) / precision[j, j]
            conditional = np.linalg.inv(without_j[np.ix_(F, F)])
            slopes, target = -precision[j, F] / precision[j, j], targets[j, F]
            # The residual variance of j given only its fixed entries, and then given the free ones too.
            max_variance = 1 / precision[j, j] + slopes @ conditional @ slopes
            variance = (
                2 * max_variance / (1 + np.sqrt(1 + 4 * max_variance * (target @ conditional @ target)))
            )
            correlation[j, F] = correlation[F, j] = correlation[j, F] - conditional @ (
                target * variance + slopes
            )
            residual = -without_j @ correlation[j]
            residual[j] = 1
            precision = without_j + np.outer(residual, residual) / variance
        if np.abs(correlation - previous).max() < 1e-7:
            break
    return correlation * np.outer(std, std)
