"""Detection of undeclared sentinel values, such as −999, that denote a missing value."""

import numpy as np

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.base.names import format_names
from gti_framework.base.notes import Note
from gti_framework.io.tables.table import Table

# More distinct repeated values outside a column's range indicate a second population.
MAX_SENTINELS = 3
# The range of k distinct values is unreliable for small k, so a sentinel must lie 1 + this/k ranges away.
RANGE_MARGIN_LEVELS = 10
# Surveys code non-response by a few negative integers, some of them −7 or lower, beside a short scale.
MAX_NEGATIVE_SENTINELS, MIN_DISTANT_SENTINEL, MAX_SCALE_LEVELS = 5, 7, 11


def mask_detected_sentinels(table: Table, keeps_constant_groups: bool = False) -> Table:
    """Return `table` with NaN for each value that is repeated far outside its column's range, and a note.

    With `keeps_constant_groups`, a value that fills a column of a group is no sentinel, as under a knockout.
    """
    if keeps_constant_groups and table.group_slices:
        rows = table.to_array()
        is_constant = np.zeros(rows.shape, bool)
        for indices in table.group_slices.values():
            is_constant[indices] = (len(group := rows[indices]) > 1) & (group == group[0]).all(axis=0)
        masked = mask_detected_sentinels(table.with_rows(np.where(is_constant, np.nan, rows)))
        return masked.with_rows(np.where(is_constant, rows, masked.to_array()))
    columns = table.statistics.subsample.sorted_columns
    with np.errstate(over="ignore", invalid="ignore"):
        largest_steps = np.fmax.reduce(np.diff(columns), axis=1, initial=0)
        candidates = np.flatnonzero(largest_steps > table.statistics.half_range / 2)
        detected = {value for column in candidates for value in _find_sentinels(columns[column])}
    scale_codes = _find_negative_scale_codes(table)
    if not (detected or scale_codes):
        return table
    sentinels = np.array(sorted(detected.union(*scale_codes.values()), key=abs)[::-1])
    # A sentinel detected in one column applies to every column whose range excludes it. Shape (N, K).
    applies = np.array([_find_out_of_range(values, sentinels) for values in columns])
    applies &= np.isin(sentinels, list(detected))
    for column, codes in scale_codes.items():
        applies[column] |= np.isin(sentinels, codes)

    def mask_block(block: Matrix) -> Matrix:
        for sentinel, in_columns in zip(sentinels, applies.T, strict=True):
            block = np.where(in_columns & (block == sentinel), np.nan, block)
        return block

    affected = format_names(
        node
        for node, values, selection in zip(table.nodes, columns, applies, strict=True)
        if np.isin(sentinels[selection], values).any()
    )
    message = (
        "Sentinel values, repeated far outside the column's range, were treated as missing: "
        f"{format_names(f'{value:g}' for value in sentinels)} in {affected}. --no-robust keeps such values."
    )
    by_column = {
        node: sentinels[selection]
        for node, selection in zip(table.nodes, applies, strict=True)
        if selection.any()
    }
    return (
        table.add_step("columns", sentinels=by_column)
        .map_blocks(mask_block)
        .add_notes(Note("sentinel_values", message))
    )


def _find_sentinels(values: Vector) -> list[float]:
    """Grow a range from the central distinct `values`, and return the repeated values outside it."""
    levels, counts = np.unique(values[values == values], return_counts=True)
    if len(levels) < 4:
        return []
    # The middle half of the distinct values contains no sentinel, however many cells the sentinels fill.
    low = len(levels) // 4 + (len(levels) > 6)
    high, steps = len(levels) - 1 - low, np.diff(levels)
    while True:
        span = levels[high] - levels[low]
        margin = span * (1 + RANGE_MARGIN_LEVELS / (high - low + 1))
        # Beside positive values, a negative sentinel may be closer: half their range below 0, as −9 is
        # beside ratings, or that far and many steps below their minimum, as −1 is beside 50 to 110.
        negative_margin = span * max(1 / 2, RANGE_MARGIN_LEVELS / (high - low + 1))
        floor = np.clip(levels[low] - negative_margin, -span / 2, 0) if levels[low] > 0 else -np.inf
        first = np.searchsorted(levels, max(levels[low] - margin, floor))
        last = np.searchsorted(levels, levels[high] + margin, side="right") - 1
        if (first, last) == (low, high):
            break
        low, high = int(first), int(last)
    # Geometric levels, such as 0, 1, 10, 100, are expected to continue with larger steps.
    if high == low or steps[low:high].max() > 0.6 * (levels[high] - levels[low]):
        return []
    outside = np.r_[:low, high + 1 : len(levels)]
    # Zero is always a valid measurement, as in zero-inflated amounts.
    repeated = outside[(counts[outside] > 1) & (levels[outside] != 0)]
    is_plausible = len(repeated) <= MAX_SENTINELS and 2 * counts[repeated].sum() > counts[outside].sum()
    return levels[repeated].tolist() if is_plausible else []


def _find_negative_scale_codes(table: Table) -> dict[int, list[float]]:
    """Return, by column, the negative codes beside a rating scale, such as −9, −8 and −1 beside 1 to 5."""
    statistics, codes = table.statistics, {}
    for column in np.flatnonzero((statistics.minimum < 0) & (statistics.minimum % 1 == 0)).tolist():
        values = statistics.subsample.sorted_columns[column]
        levels, counts = np.unique(values[values == values], return_counts=True)
        negative, scale = levels[levels < 0], levels[levels >= 0]
        is_scale = 2 <= len(scale) <= MAX_SCALE_LEVELS and scale[0] <= 1 and (np.diff(scale) == 1).all()
        if not is_scale or (levels % 1).any() or not 0 < len(negative) <= MAX_NEGATIVE_SENTINELS:
            continue
        # Consecutive values below a scale can continue it: through 0, or symmetrically around 0.
        is_contiguous = (np.diff(negative) == 1).all() and negative[-1] >= -2
        continues_scale = is_contiguous and (
            scale[0] == 0 or abs(len(scale) - len(negative)) <= 1 < len(negative)
        )
        # The sparse tail of a count, such as −6 and −4 beside −2 to 9, is no set of sentinels.
        is_tail = scale[0] == 0 and -1 in negative and negative[0] > -MIN_DISTANT_SENTINEL
        has_minority = (scale[0] == 0) < counts[levels < 0].sum() < counts.sum() / 2
        if has_minority and not (continues_scale or is_tail):
            codes[column] = negative.tolist()
    return codes


def _find_out_of_range(values: Vector, sentinels: Vector) -> Mask:
    """Return which `sentinels` lie beyond the other `values` by more than the width of the nearest decile.

    A negative sentinel is also out of range if the other values are all positive.
    """
    others = np.unique(values[(values == values) & ~np.isin(values, sentinels)])
    if not len(others):
        return np.ones(len(sentinels), dtype=bool)
    decile = min(len(others) // 10 + 1, len(others) - 1)
    is_below = (sentinels < 2 * others[0] - others[decile]) | ((sentinels < 0) & (others[0] > 0))
    return is_below | (sentinels > 2 * others[-1] - others[-1 - decile])
