"""Transforms of a table. None pairs rows across an empty row, and all but `to_normal_scores` are streamed."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, product

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names
from gti_framework.base.notes import Note
from gti_framework.data.covariance import compute_standard_deviations, regress_covariance
from gti_framework.data.estimation.moment_estimate import estimate_moments
from gti_framework.data.group_standardization import standardize_groups
from gti_framework.data.regressors import add_lagged_columns
from gti_framework.data.seasons import Season, remove_seasons
from gti_framework.io.tables.sparse_rows import SparseBlocks
from gti_framework.io.tables.table import Table

# With fewer rows per column, prewhitening uses a univariate autoregression for each column.
MIN_ROWS_PER_REGRESSOR = 5
# New rows are mapped to normal scores by interpolation between this many of each column's values.
RANK_KNOT_COUNT = 64


def apply_logarithm(table: Table, plus_one: bool = False, flag: str = "--log") -> Table:
    """Return log x, or log(1 + x) if `plus_one`, of each cell. `flag` is the setting that an error names."""
    rows = table.sparse_rows
    minimum = table.statistics.minimum if rows is None else rows.min(axis=0).toarray()
    if invalid := format_names(compress(table.nodes, minimum <= -plus_one)):
        if plus_one:
            raise InputError(f"--log1p needs values above −1, but there are others in {invalid}")
        raise InputError(
            f"{flag} needs positive values, but there are zeros or negatives in {invalid}; "
            "--log1p takes log(1 + x), which allows zeros"
        )
    table = table.add_step("log", plus_one=plus_one)
    if rows is not None and plus_one:
        return replace(table, iterate_blocks=SparseBlocks(rows.log1p()))
    return table.map_blocks(np.log1p if plus_one else np.log)


def centre_log_ratios(table: Table, node_count: int) -> Table:
    """Subtract each row's mean from the first `node_count` columns, which are the logarithms of parts.

    A row with a missing part is emptied, because its mean is unknown.
    """

    def centre_block(block: Matrix) -> Matrix:
        means = block[:, :node_count].mean(axis=1, keepdims=True)
        return block - means * (np.arange(block.shape[1]) < node_count)

    result = table.add_step("clr").map_blocks(centre_block)
    if table.statistics.has_missing_values:
        count = table.statistics.nonempty_row_count - result.statistics.nonempty_row_count
        return result.add_notes(Note("excluded_rows", f"Excluded rows with a missing part: {count}."))
    return result


def compute_differences(table: Table) -> Table:
    """Return each row less the preceding row."""
    n = len(table.nodes)
    return add_lagged_columns(table.add_step("diff"), 1).map_blocks(
        lambda block: block[:, :n] - block[:, n:], nodes=table.nodes
    )


def to_normal_scores(table: Table) -> Table:
    """Replace each value by the mean of a standard normal over the value's quantile interval.

    Ties share one score, which for an ordinal column is the conditional mean of its latent normal. Each
    group is ranked separately.
    """
    from scipy.special import ndtri

    scores = table.to_array().copy()
    knots = np.zeros((2, len(table.nodes), RANK_KNOT_COUNT))
    knots[0] = table.statistics.minimum[:, None]
    for rows, index in product(
        table.group_slices.values() or [slice(None)], np.flatnonzero(table.statistics.varying)
    ):
        is_observed = ~np.isnan(column := scores[rows, index])
        values, levels, counts = np.unique(column[is_observed], return_inverse=True, return_counts=True)
        if len(counts) > 1:
            thresholds = ndtri(np.append(0, counts.cumsum()) / len(levels))
            means = -np.diff(np.exp(-(thresholds**2) / 2)) / counts
            means /= means[levels].std(ddof=1)
            column[is_observed] = means[levels]
            chosen = np.searchsorted(means, np.linspace(means[0], means[-1], RANK_KNOT_COUNT))
            knots[:, index] = values[chosen], means[chosen]
    kind = "ranks within groups" if table.group_slices else "ranks"
    return table.add_step(kind, values=knots[0], scores=knots[1]).with_rows(scores).load_rows()


def standardize_columns(table: Table, robust: bool) -> Table:
    """Return the z-scores under the moments of `table`."""
    gaussian = estimate_moments(table, robust).gaussian
    std = compute_standard_deviations(gaussian.covariance)
    scale, table = table.statistics.varying / std, table.add_step("standardize", mean=gaussian.mean, std=std)
    means = table.group_means and table.group_means.with_array(
        table.nodes, table.group_means.to_array(table.nodes) * scale
    )
    return table.map_blocks(lambda block: (block - gaussian.mean) * scale, group_means=means)


def regress_out_columns(table: Table, covariates: Sequence[int], robust: bool) -> Table:
    """Return the other columns less their least-squares fit on the `covariates`, with their means kept.

    A row with a missing covariate is emptied, because an imputed value would leave part of its effect.
    """
    gaussian = estimate_moments(table, robust).gaussian
    others = [column for column in range(len(table.nodes)) if column not in covariates]
    coefficients, residual_covariance = regress_covariance(gaussian.covariance, others, covariates)
    has_residual = _find_nonzero_residuals(
        residual_covariance.diagonal(), gaussian.covariance.diagonal()[others]
    )

    def compute_residuals(block: Matrix) -> Matrix:
        centred = block - gaussian.mean
        return (centred[:, others] - centred[:, covariates] @ coefficients) * has_residual + gaussian.mean[
            others
        ]

    nodes = tuple(table.nodes[column] for column in others)
    means = table.group_means and table.group_means.with_array(
        nodes, compute_residuals(table.group_means.to_array(table.nodes))
    )
    result = table.add_step(
        "regress_out", mean=gaussian.mean[list(covariates)], coefficients=coefficients
    ).map_blocks(
        compute_residuals,
        nodes=nodes,
        regressor_count=table.regressor_count + len(covariates),
        group_means=means,
    )
    if table.statistics.has_missing_values and (
        count := table.statistics.nonempty_row_count - result.statistics.nonempty_row_count
    ):
        return result.add_notes(
            Note("excluded_rows", f"Excluded rows that lack a covariate or all other values: {count}.")
        )
    return result


def remove_mean_structure(table: Table, node_count: int, season: Season, robust: bool) -> Table:
    """Remove the group means, the effects of the columns after the first `node_count`, and the season."""
    table = standardize_groups(table, robust)
    if covariates := range(node_count, len(table.nodes)):
        names = format_names(dict.fromkeys(table.nodes[node_count:]))
        table = regress_out_columns(table, covariates, robust).add_notes(describe_covariates(names))
    if season is False or (season == "auto" and not robust):
        return table
    return remove_seasons(table, None if season in ("auto", True) else float(season), robust)


def describe_covariates(names: str) -> Note:
    return Note("regressed_out", f"Regressed out as covariates, and so not nodes: {names}.")


def prewhiten_rows(table: Table, robust: bool) -> Table:
    """Return the residuals of a first-order vector autoregression, which keep the contemporaneous graph.

    With too few rows, each column is regressed on its own lag only. A cell is missing if its own lag is;
    other missing lags are imputed from the rest of the preceding row.
    """
    n, lagged = len(table.nodes), add_lagged_columns(table, 1)
    gaussian = estimate_moments(lagged, robust).gaussian
    mean, covariance = gaussian.mean, gaussian.covariance
    past = gaussian.select_columns(np.arange(2 * n) >= n)
    std = compute_standard_deviations(past.covariance)
    if is_multivariate := lagged.statistics.nonempty_row_count >= MIN_ROWS_PER_REGRESSOR * n:
        coefficients = regress_covariance(covariance, range(n), range(n, 2 * n))[0]
        explained = np.sum(coefficients * covariance[n:, :n], axis=0)
    else:
        coefficients = covariance.diagonal(n) / std**2
        explained = coefficients * covariance.diagonal(n)
    has_residual = _find_nonzero_residuals(covariance.diagonal()[:n] - explained, covariance.diagonal()[:n])

    def compute_residuals(block: Matrix) -> Matrix:
        previous = past.standardize_rows(block[:, n:]) * std
        prediction = previous @ coefficients if is_multivariate else previous * coefficients
        residuals = block[:, :n] - mean[:n] - prediction
        return np.where(np.isnan(block[:, n:]), np.nan, residuals * has_residual + mean[:n])

    regressor_count = table.regressor_count + n * is_multivariate
    steps = table.add_step("prewhiten", mean=mean[n:], coefficients=coefficients).steps
    return lagged.map_blocks(
        compute_residuals, nodes=table.nodes, regressor_count=regressor_count, steps=steps
    )


def _find_nonzero_residuals(residual_variances: Vector, variances: Vector) -> Vector:
    """Return 0 for a column that is fitted exactly, so that it becomes constant and not rounding noise."""
    return (residual_variances > 1e-13 * variances).astype(float)
