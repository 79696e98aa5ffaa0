"""Polychoric and polyserial correlations: binary and ordinal columns as thresholded Gaussian variables.

By Mehler's formula, step functions of two standard normals with correlation ρ have the correlation
Σₖ aₖ bₖ ρᵏ, where a and b are their Hermite coefficients. Solving this for ρ needs only the covariance and
the margins, so it applies equally after EM and to lagged columns.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from gti_framework.base.arrays import SAVED_MATRIX_TOLERANCE, Indices, Mask, Matrix, Vector
from gti_framework.base.errors import InputError
from gti_framework.base.names import find_column_indices, format_names
from gti_framework.data.covariance import is_positive_definite, to_correlation
from gti_framework.data.estimation.gaussian import Gaussian
from gti_framework.data.estimation.moment_estimate import MomentEstimate
from gti_framework.data.estimation.pair_coverage import complete_covariance, is_significant, pool_inflations
from gti_framework.io.tables.statistics import SufficientStatistics
from gti_framework.io.tables.table import Table

MAX_LEVEL_COUNT, MIN_VALUES_PER_LEVEL = 10, 5
# The truncation error of the series is below 1e-3 for correlations up to 0.95.
HERMITE_TERM_COUNT, MAX_CORRELATION = 64, 0.99
# By default, a column is latent only if it explains this fraction of its latent variance, as a binary column
# with 9% ones does. Rarer values give a correlation whose error is far from Gaussian.
MIN_RELIABILITY = 0.3
# Removing the attenuation trades bias for variance. The first of these fractions of the thresholding noise is
# removed that leaves `MIN_SAMPLES_PER_NODE` effective samples. With fewer rows, none is latent by default.
CORRECTION_FRACTIONS, MIN_SAMPLES_PER_NODE = (1, 0.75, 0.5, 0.25), 10
# Each of up to this many ordinal columns among continuous ones is tested for being an observed cause.
MAX_TESTED_COLUMNS = 20
# A pair whose variance inflation exceeds the pooled one by this factor is shrunk unless it is significant.
MAX_RELATIVE_INFLATION = 1.25

type OrdinalSetting = Literal["auto"] | bool | Sequence[Hashable]


def resolve_latent_columns(estimate: MomentEstimate, setting: OrdinalSetting) -> Mask:
    """Return the mask of the columns that `setting` treats as thresholded Gaussian variables."""
    table, statistics = estimate.table, estimate.table.statistics
    is_latent = np.zeros_like(statistics.varying)
    if setting is False:
        return is_latent
    if table.group_slices or table.regressor_count:
        if setting == "auto":
            return is_latent
        raise InputError(
            "--ordinal needs the observed levels, which groups, covariates, seasons and --prewhiten remove"
        )
    if setting == "auto":
        return select_latent_columns(estimate)
    is_discrete = find_discrete_columns(statistics, min_values_per_level=1 + (setting is True))
    if setting is True:
        return is_discrete
    is_latent[find_column_indices(setting, table.nodes)] = True
    if names := format_names(
        table.nodes[k] for k in np.flatnonzero(is_latent & statistics.varying & ~is_discrete)
    ):
        raise InputError(f"--ordinal takes columns with at most {MAX_LEVEL_COUNT} levels, unlike {names}")
    return is_latent & is_discrete


def count_levels(statistics: SufficientStatistics) -> Indices:
    """Return the number of distinct values in each column of the subsample."""
    columns = statistics.subsample.sorted_columns
    return np.asarray(1 + np.count_nonzero(columns[:, 1:] > columns[:, :-1], axis=1))


def has_binary_columns(table: Table) -> bool:
    """Return whether some column takes exactly two values in `table`, or in its first group."""
    statistics = table.statistics
    for span in list(table.group_slices.values())[:1]:
        statistics = Table.from_rows(table.nodes, statistics.subsample.head_rows[span]).statistics
    return bool((find_discrete_columns(statistics) & (count_levels(statistics) == 2)).any())


def find_discrete_columns(
    statistics: SufficientStatistics, min_values_per_level: int = MIN_VALUES_PER_LEVEL
) -> Mask:
    """Return the mask of the columns with 2 to `MAX_LEVEL_COUNT` distinct values, each well repeated."""
    level_counts = count_levels(statistics)
    max_counts = np.minimum(MAX_LEVEL_COUNT, statistics.subsample.value_counts // min_values_per_level)
    return statistics.varying & (level_counts > 1) & (level_counts <= max_counts)


def select_latent_columns(estimate: MomentEstimate) -> Mask:
    """Return the mask of the discrete columns whose latent correlations are the more accurate."""
    statistics, sample_size = estimate.table.statistics, estimate.complete_row_equivalent
    n, none = len(statistics.varying), np.zeros_like(statistics.varying)
    if sample_size < MIN_SAMPLES_PER_NODE * n or not (is_discrete := find_discrete_columns(statistics)).any():
        return none
    coefficients = compute_hermite_coefficients(statistics, is_discrete)
    slopes = coefficients[:, 0]
    observed = to_correlation(estimate.gaussian.covariance)
    # Dummy variables and sum scores are collinear, which only the observed values show.
    if not is_positive_definite(observed - SAVED_MATRIX_TOLERANCE * np.eye(n)):
        return none
    is_latent = is_discrete & (slopes**2 >= MIN_RELIABILITY)
    if not 0 < is_latent.sum() <= MAX_TESTED_COLUMNS or (is_discrete == statistics.varying).all():
        return is_latent
    polychoric = invert_mehler_series(observed, coefficients)
    penalty = np.log(sample_size) + 2 * np.log(n)

    def compute_score(mask: Mask) -> float:
        """Return an approximate extended BIC of the partial correlations, if `mask` is latent."""
        attenuation = np.where(mask, slopes, 1)
        correlation = np.where(
            np.outer(mask, mask), polychoric, observed / np.outer(attenuation, attenuation)
        )
        np.fill_diagonal(correlation, 1)
        if not is_positive_definite(correlation):
            return np.inf
        precision = np.linalg.inv(correlation)
        squared_scores = (
            sample_size * to_correlation(precision) ** 2 / _compute_pair_inflations(precision, attenuation)
        )
        return float(np.minimum(squared_scores[np.triu_indices(n, 1)], penalty).sum())

    # A treatment acts through its observed value, and a latent reading of it would join its effects.
    score = compute_score(is_latent)
    for column in np.flatnonzero(is_latent):
        if (trial := compute_score(mask := is_latent & (np.arange(n) != column))) < score - penalty / 2:
            score, is_latent = trial, mask
    return is_latent


def estimate_latent_moments(estimate: MomentEstimate, is_latent: Mask) -> MomentEstimate:
    """Return `estimate` with latent correlations for the `is_latent` columns, and a smaller sample size.

    The means, and the variances of all but binary columns, stay those of the observed values.
    """
    gaussian, sample_size = estimate.gaussian, estimate.complete_row_equivalent
    covariance = np.asarray(gaussian.covariance)
    coefficients = compute_hermite_coefficients(estimate.table.statistics, is_latent)
    observed, slopes, n = to_correlation(covariance), coefficients[:, 0], len(covariance)
    polychoric = invert_mehler_series(observed, coefficients)

    def remove_noise(fraction: float) -> tuple[Matrix, Vector]:
        """Return the correlation less this `fraction` of the thresholding noise, and its attenuation."""
        attenuation = np.sqrt(1 - fraction * (1 - slopes**2))
        result = polychoric * np.outer(slopes / attenuation, slopes / attenuation)
        np.fill_diagonal(result, 1)
        return _raise_eigenvalues(result, observed), attenuation

    for fraction in CORRECTION_FRACTIONS:
        correlation, attenuation = remove_noise(fraction)
        # Sampling error inflates the inverse of the corrected matrix, so the inflations use the midpoint.
        inflations = _compute_pair_inflations(
            np.linalg.pinv((correlation + observed) / 2, hermitian=True), attenuation
        )
        if (
            sample_size / (pooled := pool_inflations(inflations[np.triu_indices(n, 1)]))
            >= MIN_SAMPLES_PER_NODE * n
        ):
            break
    precision = np.linalg.pinv(correlation, hermitian=True)
    is_shrunk = inflations > MAX_RELATIVE_INFLATION * pooled
    is_shrunk &= ~is_significant(to_correlation(precision), sample_size / inflations) & ~np.eye(
        len(precision), dtype=bool
    )
    if is_shrunk.any() and sample_size > len(precision):
        correlation = complete_covariance(correlation, is_shrunk, precision * np.sqrt(pooled / inflations))
    variances, statistics = covariance.diagonal().copy(), estimate.table.statistics
    # A binary column's variance only restates its mean, so such columns share one, relative to their range.
    if (is_binary := is_latent & (count_levels(statistics) == 2)).any():
        squared_ranges = statistics.half_range[is_binary] ** 2
        variances[is_binary] = squared_ranges * np.mean(variances[is_binary] / squared_ranges)
    std = np.sqrt(variances)
    return replace(
        estimate,
        gaussian=Gaussian(gaussian.mean, correlation * np.outer(std, std), gaussian.shrinkage),
        complete_row_equivalent=sample_size / pooled,
    )


def _raise_eigenvalues(correlation: Matrix, observed: Matrix) -> Matrix:
    """Make pairwise estimates jointly definite. The most negative eigenvalue measures their inconsistency."""
    if is_positive_definite(correlation):
        return correlation
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    # A copy of a column must stay singular, so that it is reported.
    floor = min(-eigenvalues[0], np.linalg.eigvalsh(observed)[0])
    return to_correlation(eigenvectors * np.maximum(eigenvalues, floor) @ eigenvectors.T)


def compute_hermite_coefficients(statistics: SufficientStatistics, is_latent: Mask) -> Matrix:
    """Return each standardized column's coefficients on the orthonormal Hermite polynomials 1 to K; (N, K).

    A column that is not latent is its own Gaussian variable, with the coefficients (1, 0, 0, …).
    """
    from scipy.special import ndtri

    coefficients = np.zeros((len(is_latent), HERMITE_TERM_COUNT))
    coefficients[:, 0] = 1
    columns = np.flatnonzero(is_latent)
    thresholds, jumps = np.zeros((2, len(columns), MAX_LEVEL_COUNT))
    for row, values in enumerate(statistics.subsample.sorted_columns[columns]):
        levels, counts = np.unique(values := values[values == values], return_counts=True)
        thresholds[row, : len(levels) - 1] = ndtri(counts.cumsum()[:-1] / len(values))
        jumps[row, : len(levels) - 1] = np.diff(levels) / values.std()
    # The three-term recurrence, applied to the polynomials times the normal density.
    previous, current = 0 * thresholds, np.exp(-(thresholds**2) / 2) / np.sqrt(2 * np.pi)
    for k in range(1, HERMITE_TERM_COUNT + 1):
        coefficients[columns, k - 1] = np.sum(jumps * current, axis=1) / np.sqrt(k)
        previous, current = current, (thresholds * current - np.sqrt(k - 1) * previous) / np.sqrt(k)
    return coefficients


def invert_mehler_series(observed: Matrix, coefficients: Matrix) -> Matrix:
    """Solve Σₖ aᵢₖ aⱼₖ ρᵏ = `observed`[i, j] for each pair, by Newton's method within a bisection bracket."""
    i, j = np.triu_indices(len(observed), 1)
    is_continuous = ~coefficients[:, 1:].any(axis=1)
    needs_solution = ~(is_continuous[i] & is_continuous[j])
    i, j, latent = i[needs_solution], j[needs_solution], observed.copy()
    lower, upper = np.full(len(i), -MAX_CORRELATION), np.full(len(i), MAX_CORRELATION)
    rho = (observed[i, j] / (coefficients[i, 0] * coefficients[j, 0])).clip(lower, upper)
    for _ in range(40):
        value, slope = np.zeros((2, len(i)))
        for terms in coefficients.T[::-1]:
            value += terms[i] * terms[j]
            value, slope = value * rho, slope * rho + value
        residual = value - observed[i, j]
        lower, upper = np.where(residual < 0, rho, lower), np.where(residual > 0, rho, upper)
        proposal = rho - residual / np.maximum(slope, 1e-12)
        proposal = np.where((lower <= proposal) & (proposal <= upper), proposal, (lower + upper) / 2)
        latent[i, j] = latent[j, i] = proposal
        if not (is_active := np.abs(proposal - rho) > 1e-6).any():
            break
        i, j, lower, upper, rho = (array[is_active] for array in (i, j, lower, upper, proposal))
    return latent


def _compute_pair_inflations(precision: Matrix, attenuation: Vector) -> Matrix:
    """Return the factor by which thresholding inflates the variance of each partial correlation, (N, N).

    A column with the correlation a to its latent variable acts as that variable plus noise of variance
    1/a² − 1, which enters the residual of each node through `precision`.
    """
    node_inflations = 1 + precision**2 @ (attenuation**-2.0 - 1) / precision.diagonal()
    return np.outer(node_inflations, node_inflations)
