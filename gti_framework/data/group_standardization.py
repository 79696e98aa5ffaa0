"""Centring of each group, and rescaling of groups that are in different units."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from itertools import compress

import numpy as np

from gti_framework.base.arrays import Mask, Matrix
from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names
from gti_framework.base.notes import Note
from gti_framework.base.threads import limit_blas_threads
from gti_framework.data.covariance import check_magnitudes, compute_standard_deviations, to_correlation
from gti_framework.data.estimation.outliers import mask_outlier_cells
from gti_framework.data.groups import join_groups
from gti_framework.io.tables.cleaning import MIN_ROW_COUNT
from gti_framework.io.tables.table import GroupMeans, Table

# In a wider table, the description length covers only the columns whose scales differ most.
MAX_COMPARED_COLUMNS = 300
# A column with a larger fraction of zeros is a count or a rating, whose all-zero groups are measurements.
MAX_ZERO_FRACTION = 0.01
SMALLEST_NORMAL = np.finfo(float).tiny


def standardize_groups(table: Table, robust: bool) -> Table:
    """Centre each group of `table` and divide it by its scales. An ungrouped table is returned unchanged."""
    if not table.group_slices or table.group_scales:
        return table
    table = _record_group_means(table, robust)
    if not table.group_slices:
        return table
    table = _mask_absent_signals(table)
    rows, inliers = table.to_array().copy(), []
    for indices in table.group_slices.values():
        group = Table.from_rows(table.nodes, rows[indices])
        group = mask_outlier_cells(group) if robust else group
        statistics, values = group.statistics, group.to_array()
        check_magnitudes(np.where(statistics.varying, statistics.half_range, 0), table.nodes)
        mean = np.nansum(values, axis=0) / np.maximum(statistics.value_counts, 1)
        # A constant column becomes exactly 0, not rounding noise.
        inliers.append((values - mean) * statistics.varying)
        rows[indices] = np.where(statistics.varying | np.isnan(values), rows[indices] - mean, 0)
    with limit_blas_threads(len(table.nodes)):
        scales = estimate_group_scales(list(inliers))
    for indices, divisors in zip(table.group_slices.values(), scales, strict=True):
        rows[indices] /= divisors
    notes = [Note("groups", _describe_scales(scales))]
    varies_within = np.any([np.nan_to_num(values).any(axis=0) for values in inliers], axis=0)
    if names := format_names(dict.fromkeys(compress(table.nodes, table.statistics.varying & ~varies_within))):
        notes.append(
            Note("constant_within_groups", f"Constant within every group, so removed by centring: {names}.")
        )
    return replace(
        _record_step(table, inliers, scales).add_notes(*notes),
        group_scales=dict(zip(table.nodes, scales.T, strict=True)),
        regressor_count=table.regressor_count + len(inliers) - 1,
    ).with_rows(rows)


def _record_step(table: Table, centred: Iterable[Matrix], scales: Matrix) -> Table:
    """Record the typical group's mean and divisors and, if the divisors differ, the pooled deviations."""
    statistics, pooled_std = table.statistics, None
    if np.ptp(scales, axis=0).any():
        squares = sum(
            np.nansum((rows / divisors) ** 2, axis=0) for rows, divisors in zip(centred, scales, strict=True)
        )
        pooled_std = np.sqrt(np.where(squares > 0, squares / np.maximum(statistics.value_counts, 1), 1))
    return table.add_step(
        "groups",
        mean=statistics.mean,
        std=np.median(scales, axis=0),
        pooled_std=pooled_std,
        has_column_scales=bool(np.ptp(scales, axis=1).any()),
    )


def _record_group_means(table: Table, robust: bool) -> Table:
    """Return `table` with its `group_means`, and without the groups that are too short to be centred.

    If all groups are that short, the rows are kept, ungrouped.
    """
    rows, means, counts = table.to_array(), [], []
    for indices in table.group_slices.values():
        group = Table.from_rows(table.nodes, rows[indices])
        counts.append(group.statistics.nonempty_row_count)
        group = mask_outlier_cells(group) if robust and counts[-1] >= MIN_ROW_COUNT else group
        with np.errstate(invalid="ignore", over="ignore"):
            means.append(np.nansum(group.to_array(), axis=0) / group.statistics.value_counts)
    group_means = GroupMeans(tuple(table.group_slices), np.array(counts), {})
    table = replace(table, group_means=group_means.with_array(table.nodes, np.array(means)))
    if min(counts) >= MIN_ROW_COUNT:
        return table
    if max(counts) < MIN_ROW_COUNT:
        return replace(table, group_slices={})
    numbers = table.get_row_numbers(np.arange(len(rows)))
    kept = {
        label: (rows[indices], numbers[indices])
        for (label, indices), count in zip(table.group_slices.items(), counts, strict=True)
        if count >= MIN_ROW_COUNT
    }
    message = (
        f"Excluded the groups with fewer than {MIN_ROW_COUNT} rows: {_format_short_groups(group_means)}."
    )
    return join_groups(table.add_notes(Note("short_groups", message)), kept)


def check_group_sizes(table: Table) -> None:
    """Raise `InputError` if half of the rows of `table` are in groups that are too short to be centred."""
    if (means := table.group_means) is None:
        return
    if 2 * means.row_counts[means.row_counts < MIN_ROW_COUNT].sum() >= means.row_counts.sum():
        names = _format_short_groups(means)
        raise InputError(f"each group needs at least {MIN_ROW_COUNT} rows, but there are fewer in {names}")


def _format_short_groups(means: GroupMeans) -> str:
    counts = zip(means.labels, means.row_counts, strict=True)
    return format_names(f"{label} ({count})" for label, count in counts if count < MIN_ROW_COUNT)


def _mask_absent_signals(table: Table) -> Table:
    """Treat a column as missing in the groups where it is all zero, if it is rarely zero in the others."""
    rows, spans = table.to_array(), list(table.group_slices.values())
    zero_counts = np.array([np.count_nonzero(rows[span] == 0, axis=0) for span in spans])
    value_counts = np.array([np.count_nonzero(rows[span] == rows[span], axis=0) for span in spans])
    is_absent = (zero_counts == value_counts) & (value_counts >= MIN_ROW_COUNT)
    is_absent &= np.sum(zero_counts * ~is_absent, axis=0) < MAX_ZERO_FRACTION * np.sum(
        value_counts * ~is_absent, axis=0
    )
    # An indicator that is constant in every group is no signal.
    is_absent &= np.any([np.fmax.reduce(rows[span]) > np.fmin.reduce(rows[span]) for span in spans], axis=0)
    if not is_absent.any():
        return table
    rows = rows.copy()
    for span, columns in zip(spans, is_absent, strict=True):
        rows[span, columns] = np.nan
    names = format_names(
        f"{node} ({count})" for node, count in zip(table.nodes, is_absent.sum(axis=0), strict=True) if count
    )
    message = f"All zero in some groups, and treated as missing there (number of groups): {names}."
    return table.add_notes(Note("absent_signals", message)).with_rows(rows)


def estimate_group_scales(groups: list[Matrix]) -> Matrix:
    """Return the divisors, shape (G, N), of centred `groups`: all 1, per group, or per group and column.

    One factor per group changes no edge weight, so it only has to pass a BIC test. Per-column scales do
    change weights, and a changed edge or an intervention also changes standard deviations. Those scales must
    therefore shorten the description of the differences between groups, including their own code length.
    """
    variances, counts = _compute_variances(groups)
    weights = _estimate_log_scale_precisions(groups, counts) * (variances > 0)
    log_scales = _compute_log_scales(variances, weights)
    log_factors = _compute_weighted_mean(log_scales, weights, axis=1)

    factor_degrees = max(int(weights.any(axis=1).sum()) - 1, 1)
    residual_degrees = max(int((weights > 0).sum() - weights.any(axis=0).sum()) - factor_degrees, 1)
    penalty = np.log(sum(map(len, groups)))
    residual_variance = np.sum(weights * (log_scales - log_factors) ** 2) / residual_degrees
    # The F test keeps changes in a few columns from being taken for a factor of the whole group.
    has_factors = np.sum(weights * log_factors**2) / factor_degrees > penalty * max(residual_variance, 1)
    per_group = np.exp(has_factors * log_factors + 0 * log_scales)
    per_column = np.exp(np.where(weights > 0, log_scales, log_factors))
    # Some variance must differ significantly. The likelihood ratio keeps its level for short groups too.
    ratios = variances / per_group**2
    mean_ratios = np.maximum(_compute_weighted_mean(ratios, weights, axis=0), SMALLEST_NORMAL)
    ratios = np.where(weights > 0, ratios / mean_ratios, 1)
    deviances = weights / 2 * (ratios - 1 - np.log(np.maximum(ratios, SMALLEST_NORMAL)))
    if np.max(deviances) < penalty + 2 * np.log(residual_degrees):
        return per_group
    is_rescaled = _select_rescaled_columns(groups, per_group, per_column, log_scales, weights, penalty)
    return np.where(is_rescaled, per_column, per_group)


def _select_rescaled_columns(
    groups: list[Matrix],
    per_group: Matrix,
    per_column: Matrix,
    log_scales: Matrix,
    weights: Matrix,
    penalty: float,
) -> Mask:
    """Return the mask with the shortest description: no columns, the outlying columns, or all."""
    scores = _compute_squared_scores(log_scales, weights)
    mean_scores, code_lengths = scores.mean(axis=0), np.log1p(scores).sum(axis=0)
    compared = np.argsort(-mean_scores)[:MAX_COMPARED_COLUMNS]

    def compute_total_length(is_rescaled: Mask) -> float:
        scales = np.where(is_rescaled, per_column, per_group)
        scaled = [
            np.nan_to_num(group / scale)[:, compared] for group, scale in zip(groups, scales, strict=True)
        ]
        scale_length = float(code_lengths[compared] @ is_rescaled[compared])
        return _compute_difference_length(scaled, weights[:, compared]) + scale_length

    is_outlying = mean_scores > penalty * max(float(np.median(mean_scores)), 1)
    return min((mean_scores < 0, is_outlying, mean_scores >= 0), key=compute_total_length)


def _compute_variances(groups: list[Matrix]) -> tuple[Matrix, Matrix]:
    """Return the variances and the value counts of the centred `groups`, each of shape (G, N)."""
    counts = np.array([np.count_nonzero(group == group, axis=0) for group in groups])
    return np.array([np.nansum(group**2, axis=0) for group in groups]) / np.maximum(counts - 1, 1), counts


def _estimate_log_scale_precisions(groups: list[Matrix], counts: Matrix) -> Matrix:
    """Return the inverse variance of each log standard deviation, shape (G, N).

    It is about 2(n − 2) for n Gaussian values. The differences between the two halves of each group measure
    its reduction by heavy tails and serial dependence.
    """
    halves = zip(*(np.array_split(group, 2) for group in groups), strict=True)
    (first, _), (second, _) = (_compute_variances(list(half)) for half in halves)
    nominal, is_valid = 2.0 * np.maximum(counts - 2, 0), (first > 0) & (second > 0)
    errors = (np.log(np.where(is_valid, first, 1)) - np.log(np.where(is_valid, second, 1))) / 4
    return nominal / max(np.sum(nominal * errors**2) / max(is_valid.sum(), 1), 1)


def _compute_weighted_mean(values: Matrix, weights: Matrix, axis: int) -> Matrix:
    total = np.maximum(weights.sum(axis, keepdims=True), 1)
    return np.asarray(np.sum(values * weights, axis, keepdims=True) / total)


def _compute_log_scales(variances: Matrix, weights: Matrix) -> Matrix:
    """Return each log standard deviation less its column's weighted mean, or 0 where its weight is 0."""
    logarithms = np.log(np.where(variances > 0, variances, 1)) / 2
    return np.where(weights > 0, logarithms - _compute_weighted_mean(logarithms, weights, axis=0), 0)


def _compute_squared_scores(log_scales: Matrix, weights: Matrix) -> Matrix:
    """Return z² of each log scale about its group's median, which is robust to one column in other units."""
    return np.asarray(weights * (log_scales - np.median(log_scales, axis=1, keepdims=True)) ** 2)


def _compute_difference_length(groups: list[Matrix], weights: Matrix) -> float:
    """Return the code length of the differences between the scaled `groups`.

    Each column is regressed on the others with the pooled coefficients. A residual scale or correlation that
    differs from the pooled one by z standard errors costs log(1 + z²). The few large differences due to one
    edge therefore cost less than the many that are due to wrong units.
    """
    scatter, row_count = reduce(np.add, (group.T @ group for group in groups)), sum(map(len, groups))
    # The ridge matches the sampling error of the correlations, and keeps wide tables invertible.
    ridge = len(scatter) / row_count * np.eye(len(scatter))
    precision = np.linalg.inv(to_correlation(scatter) + ridge) / compute_standard_deviations(scatter)[:, None]
    pooled, length, variances = to_correlation(precision.T @ scatter @ precision), 0.0, []
    for group, sample_size in zip(groups, weights.max(axis=1) / 2, strict=True):
        residuals = group @ precision
        covariance = residuals.T @ residuals / len(group)
        length += np.log1p(sample_size * (to_correlation(covariance) - pooled) ** 2).sum() / 2
        variances.append(covariance.diagonal().copy())
    log_scales = _compute_log_scales(np.array(variances), weights)
    return float(length + np.log1p(_compute_squared_scores(log_scales, weights)).sum())


def _describe_scales(scales: Matrix) -> str:
    if len(scales) == 1:
        return "All rows are in one group."
    prefix = f"The rows are in {len(scales):,} groups, each with its own mean"
    if (scales == 1).all():
        return f"{prefix}."
    kind = "column scales" if np.ptp(scales, axis=1).any() else "scale"
    ratio = np.max(scales.max(axis=0) / scales.min(axis=0))
    return f"{prefix} and its own {kind}; the largest ratio between groups is {ratio:.3g}."
