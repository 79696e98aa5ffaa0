"""The order of a table's rows in time, and the missing time steps between them."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Vector
from gti_framework.base.errors import InputError
from gti_framework.base.names import find_column_indices, format_names, resolve_column_names
from gti_framework.base.notes import Note
from gti_framework.io.tables.column_profile import DATE_PATTERN
from gti_framework.io.tables.raw_table import RawTable
from gti_framework.io.tables.row_times import RowTimes
from gti_framework.io.tables.statistics import find_nonempty_rows
from gti_framework.io.tables.table import Table
from gti_framework.io.tables.times import DURATION_PATTERN, TimeAxis, parse_times

# Numeric columns with these names, if they are not nodes, give the time by default.
TIME_KEY_PATTERN = re.compile(
    r"(?i)(ts?|time|date|datetime|timestamp|elapsed|sec(ond)?s?|year|yr|quarter|month|week|day|hour|minute"
    r"|beep|prompt|ping|wave|visit|occasion|period|step|frame)(no|nr|num|number|[\W_].*)?"
)
# The rows are in time order if at least this fraction of the steps ascends, or descends.
MIN_MONOTONE_FRACTION = 0.8
# Detected time columns are ignored if more rows share a time, or if fewer rows directly follow another.
MAX_TIE_FRACTION, MIN_CONSECUTIVE_FRACTION = 0.1, 0.4
# A step within this tolerance of a multiple of the base step is on the grid.
GRID_TOLERANCE = 0.2
# Between irregular times, an interval of more than this many median intervals ends a series.
MAX_IRREGULAR_INTERVAL = 4


class TimeOrder(NamedTuple):
    """The rows' `indices` in time order, and the number of empty rows to insert before each.

    `note` is None if detected times are in order already, and have no holes.
    """

    indices: Indices
    hole_lengths: Indices
    note: Note | None
    times: RowTimes


def get_index_levels(raw_table: RawTable) -> dict[str, Any]:
    """Return the levels of the table's pandas index by name. An unnamed level is called "the index"."""
    index: Any = raw_table.index
    names = () if hasattr(index, "step") else getattr(index, "names", ())
    return {
        "the index" if name is None else str(name): index.get_level_values(k) for k, name in enumerate(names)
    }


def is_time_disabled(time: Sequence[Hashable]) -> bool:
    """Return whether `time` is False, which keeps the rows in their given order."""
    return [str(name).lower() for name in time] == ["false"]


def find_time_columns(raw_table: RawTable, time: Sequence[Hashable]) -> dict[str, int | None]:
    """Map the names in `time` to column indices, or to None for index levels."""
    if not time or is_time_disabled(time):
        return {}
    columns = resolve_column_names(raw_table.names)[0]
    names = [*get_index_levels(raw_table), *columns]
    offset = len(names) - len(columns)
    return {str(names[k]): k - offset if k >= offset else None for k in find_column_indices(time, names)}


def apply_time_order(table: Table, order: TimeOrder | None) -> Table:
    """Return `table` with its rows in `order`, and with empty rows, numbered 0, in the holes."""
    if order is None:
        return table
    table = table.with_times({None: order.times})
    if order.note is None:
        return table
    old_stops = [span.stop for span in table.group_slices.values()]
    groups = np.searchsorted(old_stops, order.indices, side="right")
    # One more empty row separates each group from the one before.
    positions = np.arange(len(groups)) + order.hole_lengths.cumsum() + groups
    counts = np.bincount(groups, 1 + order.hole_lengths, len(old_stops)).astype(int)
    stops = counts.cumsum() + np.arange(len(counts))
    rows, numbers = np.full((stops[-1], len(table.nodes)), np.nan), np.zeros(stops[-1], int)
    rows[positions], numbers[positions] = (
        table.to_array()[order.indices],
        table.get_row_numbers(order.indices),
    )
    slices = {
        label: slice(int(stops[k] - counts[k]), int(stops[k])) for k, label in enumerate(table.group_slices)
    }
    ordered = replace(table, iterate_row_numbers=partial(iter, [numbers]), group_slices=slices)
    return ordered.with_rows(rows).add_notes(order.note)


def find_time_order(
    table: Table, raw_table: RawTable, time: Sequence[Hashable], group_name: Hashable = None
) -> TimeOrder | None:
    """Return the time order of the non-empty rows of `table`, or None if it is unknown or was not read.

    The last of the `time` columns counts steps, and a change in another one ends a series. If `time` is
    empty, the columns are detected among those of `raw_table` that are not nodes.
    """
    if is_time_disabled(time):
        return None
    keys = find_time_columns(raw_table, time) if time else _list_candidates(table, raw_table, group_name)
    if not keys:
        return None
    if not time and table.statistics.subsample.stride > 1 and not table.group_slices:
        # A long file in ascending order stays on disk.
        axes = [
            parse_times(_fill_missing_times(cells))
            for cells in _read_cells(raw_table, keys, None, False).values()
        ]
        steps = [np.diff(axis.positions) for axis in axes if axis]
        if not steps or np.mean(steps[0] >= 0) >= MIN_MONOTONE_FRACTION:
            return None
    rows = np.flatnonzero(np.concatenate([find_nonempty_rows(block) for block in table.iterate_blocks()]))
    row_numbers = table.get_row_numbers(rows)
    groups = np.searchsorted([span.stop for span in table.group_slices.values()], rows, side="right")
    cells = _read_cells(raw_table, keys, row_numbers, bool(time))
    if time:
        axes_by_name = _parse_requested_axes(cells, row_numbers)
        order, holes = _order_requested_rows(groups, axes_by_name, row_numbers)
        note = _describe_order(order, holes, list(axes_by_name))
        return TimeOrder(rows[order], holes, note, RowTimes(row_numbers, list(cells.values())))
    for names, candidate in _iterate_candidate_axes(cells):
        if found := _order_detected_rows(groups, candidate):
            order, holes = found
            is_unchanged = (np.diff(order) == 1).all() and not holes.any()
            times = RowTimes(row_numbers, [cells[name] for name in names])
            return TimeOrder(
                rows[order], holes, None if is_unchanged else _describe_order(order, holes, names), times
            )
    return None


def _list_candidates(table: Table, raw_table: RawTable, group_name: Hashable) -> dict[str, int | None]:
    """Return the index levels and the columns that are neither nodes nor group labels."""
    candidates: dict[str, int | None] = dict.fromkeys(get_index_levels(raw_table))
    if len(table.nodes) < len(raw_table.names):
        nodes = set(map(str, table.nodes))
        names = map(str, resolve_column_names(raw_table.names)[0])
        candidates |= {name: column for column, name in enumerate(names) if name not in nodes}
    return {name: column for name, column in candidates.items() if name != str(group_name)}


def _read_cells(
    raw_table: RawTable, keys: dict[str, int | None], row_numbers: Indices | None, is_requested: bool
) -> dict[str, np.ndarray]:
    """Return the cells of `keys` at `row_numbers`, or in the first block.

    Unless `is_requested`, only dates and columns with the name of a time are returned.
    """
    levels, chunks, numbers = get_index_levels(raw_table), {name: [] for name in keys}, []  # type: ignore[var-annotated]
    for block in islice(filter(len, raw_table.iterate_blocks()), 1 if row_numbers is None else None):
        numbers.append(block.row_numbers)
        for name in list(chunks):
            if (column := keys[name]) is None:
                cells = np.asarray(levels[name][block.row_numbers - 1], object)
            else:
                cells = block.get_cells(column) if column in block.text_cells else block.values[:, column]
            chunks[name].append(cells)
            if len(numbers) == 1 and not (
                is_requested or TIME_KEY_PATTERN.fullmatch(name) or _is_date(cells[len(cells) // 2])
            ):
                del chunks[name]
        if not chunks:
            break
    selection = (
        slice(None)
        if row_numbers is None or not chunks
        else np.searchsorted(np.concatenate(numbers), row_numbers)
    )
    return {name: np.concatenate(parts)[selection] for name, parts in chunks.items()}


def _is_date(cell: Any) -> bool:
    return (
        not isinstance(cell, int | float | np.number)
        and bool(DATE_PATTERN.match(str(cell)) or DURATION_PATTERN.match(str(cell)))
        and not str(cell).isdigit()
    )


def _fill_missing_times(cells: np.ndarray) -> np.ndarray:
    """Give a row without a time that of the nearest earlier row, if such rows are rare."""
    is_present = cells == cells
    if is_present.mean() < 1 - MAX_TIE_FRACTION:
        return cells
    return cells[np.maximum.accumulate(np.where(is_present, np.arange(len(cells)), is_present.argmax()))]


def _parse_requested_axes(cells: dict[str, np.ndarray], row_numbers: Indices) -> dict[str, TimeAxis]:
    axes: dict[str, TimeAxis] = {}
    for name, values in cells.items():
        if (missing := row_numbers[values != values]).size:
            raise InputError(f"the time column {name} is missing in row {format_names(missing)}")
        # Text that is no date can still label series, such as sessions.
        labels = np.unique(values.astype(str), return_inverse=True)[1].astype(float)
        axis = parse_times(values) or (TimeAxis(labels, False) if len(axes) + 1 < len(cells) else None)
        if axis is None:
            raise InputError(
                f"the time column {name} must hold numbers or dates in one format, but has "
                f"{format_names(dict.fromkeys(values[:3]))}"
            )
        axes[name] = axis
    return axes


def _order_requested_rows(
    groups: Indices, axes: dict[str, TimeAxis], row_numbers: Indices
) -> tuple[Indices, Indices]:
    keys = np.array([groups, *(axis.positions for axis in axes.values())])
    order = np.lexsort(keys[::-1])
    if (ties := np.flatnonzero((np.diff(keys[:, order]) == 0).all(axis=0))).size:
        first, second = row_numbers[order[ties[0] : ties[0] + 2]]
        raise InputError(
            f"rows {first} and {second} have the same {format_names(axes)}; name the subjects with --groups, "
            "or add a column to --time"
        )
    return order, _count_holes(keys[:, order])


def _iterate_candidate_axes(cells: dict[str, np.ndarray]) -> Iterator[tuple[list[str], list[TimeAxis]]]:
    """Yield the candidate keys: a lone date, a date in parts, all columns together, then each alone."""
    axes = {
        name: axis for name, values in cells.items() if (axis := parse_times(_fill_missing_times(values)))
    }
    if len(dates := [name for name, axis in axes.items() if axis.is_absolute]) == 1:
        yield dates, [axes[dates[0]]]
    parts = {name.lower(): name for name in axes if not axes[name].is_absolute}
    for names in (["year", "month", "day"], ["year", "month"], ["year", "quarter"]):
        if parts.keys() >= set(names):
            values = [axes[parts[name]].positions for name in names]
            values[1] = values[1] * (3 if "quarter" in names else 1)
            if (axis := parse_times(np.polyval(np.array(values), 100))) and axis.is_absolute:
                yield [parts[name] for name in names], [axis]
    if len(axes) > 1:
        yield list(axes), list(axes.values())
    yield from (([name], [axis]) for name, axis in axes.items() if [name] != dates)


def _order_detected_rows(groups: Indices, axes: list[TimeAxis]) -> tuple[Indices, Indices] | None:
    """Return the order and the holes that `axes` give, or None if they do not describe a time series."""
    keys = np.array([groups, *(axis.positions for axis in axes)])
    order = np.lexsort(keys[::-1])
    has_ties = np.mean(is_tie := (np.diff(keys[:, order]) == 0).all(axis=0)) > MAX_TIE_FRACTION
    if is_tie.any() or not axes[0].is_absolute:
        # A counter may restart or wrap around, so a nearly monotone table is not sorted, at most reversed.
        ranks = np.empty(len(order))
        ranks[order] = np.append(0, np.cumsum(~is_tie))
        directions = np.sign(np.diff(ranks))[np.diff(groups) == 0]
        if np.sum(directions > 0) >= MIN_MONOTONE_FRACTION * len(directions):
            order = np.arange(len(order))
        elif np.sum(directions < 0) >= MIN_MONOTONE_FRACTION * len(directions):
            order = np.lexsort([-np.arange(len(order)), groups])
        elif has_ties:
            return None
    holes = _count_holes(keys[:, order])
    consecutive_count = np.count_nonzero(holes == 0) - len(np.unique(groups))
    return (order, holes) if consecutive_count >= MIN_CONSECUTIVE_FRACTION * len(order) else None


def _count_holes(keys: np.ndarray) -> Indices:
    """Return the number of empty rows before each row. `keys` has the groups first and the steps last."""
    changes = np.diff(keys)
    intervals, is_new_group = changes[-1], changes[0] != 0
    in_series = ~changes[:-1].any(axis=0) & (intervals >= 0)
    holes = (~in_series).astype(int)
    if (is_step := in_series & (intervals > 0)).any():
        holes[is_step] = _count_missing_steps(intervals[is_step])
    holes = np.append(0, np.where(is_new_group, 0, holes))
    # Full-length holes keep the phase of a season, but must not multiply the size of the table.
    return holes if holes.sum() <= len(holes) else np.minimum(holes, 1)


def _count_missing_steps(intervals: Vector) -> Indices | Mask:
    lower_quartile = np.quantile(intervals, 0.25, method="lower")
    multiples = intervals / intervals[np.abs(intervals / lower_quartile - 1) < 2 * GRID_TOLERANCE].mean()
    if np.mean(np.abs(multiples - np.rint(multiples)) < GRID_TOLERANCE) >= MIN_MONOTONE_FRACTION:
        return np.rint(multiples).clip(1, 2**31).astype(int) - 1
    return intervals > MAX_IRREGULAR_INTERVAL * np.median(intervals)


def _describe_order(order: Indices, holes: Indices, names: list[str]) -> Note:
    verb = "follow" if (np.diff(order) == 1).all() else "were sorted by"
    message = f"The rows {verb} the time in {format_names(names)}"
    if holes.any():
        message += ", and no lag or difference crosses a missing time step"
    return Note("time_order", f"{message}.")
