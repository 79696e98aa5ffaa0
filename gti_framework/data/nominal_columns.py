"""Detection of integer columns that are unordered category codes, such as regions."""

import numpy as np

from gti_framework.base.arrays import Indices, Matrix
from gti_framework.base.names import format_names
from gti_framework.base.notes import Note
from gti_framework.io.tables.categories import MAX_INTEGER_LEVELS
from gti_framework.io.tables.table import Table

MIN_ROWS_PER_LEVEL = 10
# A table with more such columns is a questionnaire or a table of counts, and is not tested.
MAX_CANDIDATE_COUNT = 50
# A code is nominal if at least this fraction of its effect on the other columns is not monotone.
MIN_NON_MONOTONE_FRACTION = 0.25
# Standardized values are clipped here, so that an outlier cannot shift the mean of a level.
MAX_SCORE = 4


def move_nominal_columns(table: Table, node_count: int) -> tuple[Table, int]:
    """Move the nominal codes among the first `node_count` columns to the end, and return their number."""
    statistics, subsample = table.statistics, table.statistics.subsample
    is_integer = statistics.varying & (statistics.minimum % 1 == 0) & (statistics.maximum % 1 == 0)
    candidates = []
    for column in np.flatnonzero(is_integer[:node_count]).tolist():
        levels = np.unique(subsample.sorted_columns[column, : subsample.value_counts[column]])
        max_levels = min(MAX_INTEGER_LEVELS, subsample.value_counts[column] // MIN_ROWS_PER_LEVEL)
        if 3 <= len(levels) <= max_levels and not (levels % 1).any():
            candidates.append(column)
        if len(candidates) > MAX_CANDIDATE_COUNT:
            return table, 0
    if not candidates:
        return table, 0
    rows = subsample.head_rows if table.group_slices else subsample.strided_rows
    scores = _standardize_within_groups(rows[:, :node_count], list(table.group_slices.values()))
    nominal = [
        column for column in candidates if _is_nominal(rows[:, column], np.delete(scores, column, axis=1))
    ]
    if not 0 < len(nominal) <= node_count - max(2, len(nominal)):
        return table, 0
    message = (
        "Treated as unordered categories, because other columns depend on the codes in no order: "
        f"{format_names(table.nodes[column] for column in nominal)}. --columns keeps such a column as a node."
    )
    order = [column for column in range(len(table.nodes)) if column not in nominal] + nominal
    return table.select_columns(order).add_notes(Note("nominal_columns", message)), len(nominal)


@np.errstate(over="ignore", invalid="ignore")
def _standardize_within_groups(rows: Matrix, spans: list[slice]) -> Matrix:
    """Return clipped z-scores about each group's mean, with zeros for missing values."""
    scores = np.zeros_like(rows)
    for span in spans or [slice(None)]:
        counts = np.maximum(np.count_nonzero(rows[span] == rows[span], axis=0), 1)
        scores[span] = np.nan_to_num(rows[span] - np.nansum(rows[span], axis=0) / counts)
    scale = np.mean(np.abs(scores), axis=0) * np.sqrt(np.pi / 2)
    return np.nan_to_num(scores / scale).clip(-MAX_SCORE, MAX_SCORE)


def _is_nominal(codes: np.ndarray, scores: Matrix) -> bool:
    """Return whether the level means of two columns of `scores` deviate from every monotone fit, by BIC."""
    scores = scores[codes == codes]
    levels, inverse, counts = np.unique(codes[codes == codes], return_inverse=True, return_counts=True)
    scores = scores - scores.mean(axis=0)
    means = (inverse == np.arange(len(levels))[:, None]) @ scores / counts[:, None]
    residuals = scores - means[inverse]
    variances = np.maximum(np.mean(residuals**2, axis=0), 1e-12)
    variances *= _compute_serial_inflations(inverse, counts, residuals, variances)
    between = counts @ means**2 / variances
    centred = levels - np.average(levels, weights=counts)
    linear = (counts * centred @ means) ** 2 / (counts @ centred**2) / variances
    penalty = (len(levels) - 2) * np.log(len(scores)) + 2 * np.log(scores.shape[1] + 1)
    # The linear fit is monotone, so this cheap test is necessary.
    if (columns := np.flatnonzero(between - linear > penalty)).size < 2:
        return False
    from scipy.optimize import isotonic_regression

    deviances = (
        np.array(
            [
                min(
                    counts @ (y - isotonic_regression(y, weights=counts, increasing=up).x) ** 2
                    for up in (True, False)
                )
                for y in means.T[columns]
            ]
        )
        / variances[columns]
    )
    total_effect = np.sum(between[between > penalty])
    return bool(
        np.sum(deviances > penalty) >= 2 and deviances.sum() > MIN_NON_MONOTONE_FRACTION * total_effect
    )


def _compute_serial_inflations(
    inverse: Indices, counts: Indices, residuals: Matrix, variances: np.ndarray
) -> np.ndarray:
    """Return Bartlett's factor for the level means, taking the codes and the residuals as AR(1) series."""
    chance = np.sum((counts / counts.sum()) ** 2)
    persistence = (np.mean(inverse[1:] == inverse[:-1]) - chance) / (1 - chance)
    products = (persistence * np.mean(residuals[1:] * residuals[:-1], axis=0) / variances).clip(0, 0.999)
    return np.asarray((1 + products) / (1 - products))
