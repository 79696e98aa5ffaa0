"""Notes on how a table's moments were estimated, and suggested transforms."""

from collections.abc import Hashable, Iterable

import numpy as np

from gti_framework.base.arrays import Mask, Matrix
from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names
from gti_framework.base.notes import Note
from gti_framework.data.estimation.moment_estimate import MomentEstimate
from gti_framework.data.estimation.pair_coverage import find_low_coverage_pairs
from gti_framework.io.tables.statistics import SufficientStatistics, find_nonempty_rows
from gti_framework.io.tables.table import Table

# The codes of the notes that a model can make obsolete.
SERIAL_DEPENDENCE, SKEWED_COLUMNS = "serial_dependence", "skewed_columns"
MIN_VALUE_COUNT = 3
MAX_REPORTED_OUTLIERS = 5
# A column is skewed if one tail is this many times as long as the other.
SKEW_TAIL_RATIO = 2.0
# A transform is suggested if at least this fraction of the columns needs it.
MIN_AFFECTED_FRACTION = 1 / 3
# A column with a higher lag-1 autocorrelation is treated as a random walk.
UNIT_ROOT_AUTOCORRELATION = 0.98


def find_underobserved_columns(statistics: SufficientStatistics) -> Mask:
    """Return the mask of the columns with so few values that the other columns would fit them exactly."""
    counts, row_count = statistics.value_counts, statistics.nonempty_row_count
    has_too_few = (counts < MIN_VALUE_COUNT) | ((counts <= len(counts)) & (2 * counts < row_count))
    return has_too_few & (counts < row_count)


def check_value_counts(table: Table) -> None:
    statistics = table.statistics
    if (columns := np.flatnonzero(find_underobserved_columns(statistics))).size:
        names = format_names(f"{table.nodes[k]} ({statistics.value_counts[k]:.0f})" for k in columns)
        raise InputError(
            f"too few of the {statistics.nonempty_row_count} rows have a value in {names}, for "
            f"{len(table.nodes)} nodes; exclude such columns with --drop"
        )


def describe_missing_values(table: Table, estimate: MomentEstimate) -> list[Note]:
    statistics = table.statistics
    if not statistics.has_missing_values:
        return []
    row_count = statistics.nonempty_row_count
    counts = row_count - statistics.value_counts
    worst = format_names(
        f"{table.nodes[k]} ({counts[k]:.0f})" for k in np.argsort(-counts, kind="stable")[:3] if counts[k]
    )
    message = (
        f"Missing cells: {counts.sum():.0f} of {row_count * len(counts)}, most in {worst}. All observed "
        f"cells are used: the {row_count} rows, {statistics.complete_row_count} of them complete, are "
        f"equivalent to {estimate.complete_row_equivalent:.0f} complete rows."
    )
    notes = [Note("missing_values", message)]
    if not statistics.is_wide:
        disjoint = np.argwhere(np.triu(find_low_coverage_pairs(statistics) & (statistics.pair_counts == 0)))
        if pairs := format_names(f"{table.nodes[i]} with {table.nodes[j]}" for i, j in disjoint):
            message = (
                f"Never observed in the same row, so their covariance is inferred from other pairs: {pairs}."
            )
            notes.append(Note("unobserved_pairs", message))
    return notes


def describe_outliers(table: Table, estimate: MomentEstimate) -> list[Note]:
    """Return notes that name the most extreme rows and cells of `table` that `estimate` masks or weights."""
    if estimate.table is table and estimate.compute_weights is None:
        return []
    rows, cells, downweighted = _ExtremeCells(), _ExtremeCells(), _ExtremeCells()
    gaussian, offset = estimate.gaussian, 0
    std = np.sqrt(np.where(estimate.table.statistics.varying, gaussian.covariance.diagonal(), np.inf))
    for original, masked in zip(table.iterate_blocks(), estimate.table.iterate_blocks(), strict=True):
        with np.errstate(over="ignore", invalid="ignore"):
            masked_scores = np.where(np.isnan(masked), np.abs(original - gaussian.mean) / std, np.nan)
        is_kept = find_nonempty_rows(masked)[:, None]
        rows.add_block(
            np.where(is_kept, np.nan, np.fmax.reduce(masked_scores, axis=1, keepdims=True)), offset
        )
        cells.add_block(np.where(is_kept, masked_scores, np.nan), offset)
        if estimate.compute_weights:
            downweighted.add_block(
                np.where(is_kept, -estimate.compute_weights(masked)[:, None], np.nan), offset
            )
        offset += len(original)

    messages = {}
    if rows.count:
        messages["outlier_rows"] = f"Excluded outlier rows: {rows.format_locations(table)}."
    if cells.count:
        messages["outlier_cells"] = (
            f"Excluded outlier cells: {cells.format_locations(table, with_columns=True)}."
        )
    if downweighted.count:
        downweighted.count = len(downweighted.largest)
        messages["heavy_tails"] = (
            "The tails are heavy, so rows have multivariate t weights; the lowest are in "
            f"{downweighted.format_locations(table)}."
        )
    if messages:
        messages[next(reversed(messages))] += " --no-robust uses the data unchanged."
    return [Note(code, message) for code, message in messages.items()]


class _ExtremeCells:
    """Counts the non-NaN scores in blocks, and keeps the (score, row, column) of the largest."""

    def __init__(self) -> None:
        self.count, self.largest = 0, np.empty((0, 3))

    def add_block(self, scores: Matrix, row_offset: int) -> None:
        rows, columns = np.nonzero(scores == scores)
        entries = np.vstack(
            [self.largest, np.column_stack([scores[rows, columns], row_offset + rows, columns])]
        )
        self.count += len(rows)
        self.largest = entries[np.argsort(-entries[:, 0], kind="stable")[:MAX_REPORTED_OUTLIERS]]

    def format_locations(self, table: Table, with_columns: bool = False) -> str:
        rows, columns = self.largest[:, 1:].T.astype(int)
        locations = (
            f"row {number}{_format_group(table, row)}" + (f" ({table.nodes[column]})" if with_columns else "")
            for row, number, column in zip(rows, table.get_row_numbers(rows), columns, strict=True)
        )
        return format_names(locations) + (
            f" and {self.count - len(rows)} more" if self.count > len(rows) else ""
        )


def _format_group(table: Table, row: int) -> str:
    return next((f" in group {label}" for label, rows in table.group_slices.items() if row < rows.stop), "")


def describe_serial_dependence(n_samples: float, row_count: int, is_grouped: bool) -> Note:
    group_advice = "" if is_grouped else "If the table is sorted by a group, pass its column to --groups. "
    return Note(
        SERIAL_DEPENDENCE,
        f"The rows are serially dependent: the effective sample size is {n_samples:.0f} of {row_count} rows. "
        f"In a time series, --diff or --prewhiten reduces the dependence. {group_advice}"
        "--n-samples overrides the size.",
    )


def describe_dependent_innovations(n_samples: float, row_count: int) -> Note:
    return Note(
        SERIAL_DEPENDENCE,
        "The rows are serially dependent given the regressors: the effective sample size is "
        f"{n_samples:.0f} of {row_count} rows. --n-samples overrides the size.",
    )


def describe_latent_columns(nodes: Iterable[Hashable], n_samples: float) -> Note:
    return Note(
        "ordinal_columns",
        f"Treated as thresholded Gaussian variables, with polychoric correlations: {format_names(nodes)}. "
        f"The effective sample size is {n_samples:.0f}. --ordinal false uses the observed values.",
    )


def suggest_differencing(estimate: MomentEstimate) -> Note | None:
    """Return advice to use `diff` if many columns are close to random walks."""
    statistics = estimate.table.statistics
    squared_steps = np.diff(statistics.subsample.head_rows[:, statistics.varying], axis=0) ** 2
    step_counts = np.sum(squared_steps == squared_steps, axis=0)
    sums_of_squares = estimate.gaussian.covariance.diagonal()[statistics.varying] * step_counts
    has_unit_root = np.nansum(squared_steps, axis=0) < 2 * (1 - UNIT_ROOT_AUTOCORRELATION) * sums_of_squares
    if has_unit_root.mean() < MIN_AFFECTED_FRACTION:
        return None
    is_right_skewed = _find_skewed_columns(statistics)[0]
    is_multiplicative = (statistics.minimum > 0).all() and is_right_skewed.mean() >= MIN_AFFECTED_FRACTION
    flags = "--log --diff" if is_multiplicative else "--diff"
    return Note(
        "unit_root", f"The columns are close to random walks, so try {flags}, which fits their changes."
    )


def suggest_marginal_transform(table: Table, is_eligible: Mask) -> Note | None:
    """Return advice to use `ranks` or `log` if many columns are skewed and `is_eligible`."""
    right, left = _find_skewed_columns(table.statistics)
    if (is_skewed := (right | left) & is_eligible).mean() < MIN_AFFECTED_FRACTION:
        return None
    names = format_names(table.nodes[column] for column in np.flatnonzero(is_skewed))
    allows_log = (
        (table.statistics.minimum > 0).all() and right.mean() >= MIN_AFFECTED_FRACTION and not left.any()
    )
    flags = "--ranks or --log" if allows_log else "--ranks"
    return Note(SKEWED_COLUMNS, f"Skewed columns ({names}) can give false edges, so try {flags}.")


def _find_skewed_columns(statistics: SufficientStatistics) -> tuple[Mask, Mask]:
    """Return the masks of the right-skewed and the left-skewed columns. A binary column is neither."""
    low, median, high = (statistics.subsample.get_quantiles(p) for p in (0.05, 0.5, 0.95))
    # The log ratio of the tails has a standard error of about 2/√T, and must exceed three of those.
    ratio = np.maximum(SKEW_TAIL_RATIO, np.exp(6 / np.sqrt(np.maximum(statistics.value_counts, 1))))
    right, left = high - median > ratio * (median - low), median - low > ratio * (high - median)
    is_skewed = right | left
    is_skewed[is_skewed] = (
        np.count_nonzero(np.diff(statistics.subsample.sorted_columns[is_skewed]) > 0, axis=1) > 1
    )
    return right & is_skewed, left & is_skewed
