"""Assembly of grouped rows, such as subjects or conditions, into one table with empty separator rows."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix
from gti_framework.base.errors import InputError
from gti_framework.base.names import find_column_indices, format_names, resolve_column_names
from gti_framework.base.notes import Note, get_note_code
from gti_framework.data.base import Data
from gti_framework.data.time_order import apply_time_order, find_time_columns, find_time_order
from gti_framework.io.tables.cells import MISSING_LABELS
from gti_framework.io.tables.cleaning import clean_table
from gti_framework.io.tables.raw_table import RawTable, to_raw_table
from gti_framework.io.tables.statistics import find_nonempty_rows
from gti_framework.io.tables.table import Table

# From this many groups, the between-group variance estimates uncertainty better than the rows do.
MIN_GROUPS_FOR_INFERENCE = 8
NUMERAL_PATTERN = re.compile(r"-?\d{1,30}(\.\d+)?")


class ColumnSelection(NamedTuple):
    """The arguments of `clean_table`."""

    raw_table: RawTable
    selected: list[int]
    required: list[int]


type ColumnSelector = Callable[[RawTable], ColumnSelection]


def find_group_tables(data: Any) -> dict[Hashable, Any] | None:
    """Return the tables or paths in a list, a dict, a 3-D array or a groupby, by label; otherwise None."""
    if isinstance(data, Mapping):
        return dict(data) if data and all(map(_is_table, data.values())) else None
    if hasattr(type(data), "ngroups"):
        return _split_groupby(data) or None
    if isinstance(data, list | tuple) or getattr(data, "ndim", 0) == 3:
        return dict(enumerate(data)) if len(data) and _is_table(data[0]) else None
    return None


def _split_groupby(groupby: Any) -> dict[Hashable, Any]:
    """Return the tables of a pandas groupby, without its key columns."""
    tables = {}
    for key, frame in groupby:
        label = key[0] if isinstance(key, tuple) and len(key) == 1 else key
        if len(frame):
            tables[label] = frame.drop(columns=list(groupby.exclusions), errors="ignore")
    return tables


def _is_table(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return bool(item) and isinstance(item[0], list | tuple | np.ndarray)
    return (
        isinstance(item, Data | RawTable | Mapping | str | PathLike) or len(getattr(item, "shape", ())) == 2
    )


def build_table(
    data: Any, groups: Any, select_columns: ColumnSelector, time: Sequence[Hashable] = ()
) -> Table:
    """Return the cleaned table of `data`, in time order: several tables, or one with optional `groups`."""

    def select_without_time(raw_table: RawTable) -> ColumnSelection:
        raw_table, selected, required = select_columns(raw_table)
        excluded = set(find_time_columns(raw_table, time).values()) - set(required)
        return ColumnSelection(raw_table, [column for column in selected if column not in excluded], required)

    if (tables := find_group_tables(data)) is not None:
        if groups is not None:
            raise InputError("each of several tables is a group already, so omit --groups")
        return _stack_tables(_clean_with_shared_columns(tables, select_without_time, time))
    raw_table = to_raw_table(data)
    labels, label_column = (None, None) if groups is None else resolve_group_labels(data, raw_table, groups)
    raw_table, selected, required = select_without_time(raw_table)
    table = clean_table(raw_table, [column for column in selected if column != label_column], required)
    table = table if labels is None else _split_by_label(table, labels)
    group_name = groups if isinstance(groups, str | int) else None
    return apply_time_order(table, find_time_order(table, raw_table, time, group_name))


def join_groups(table: Table, groups: Mapping[Hashable, tuple[Matrix, Indices]]) -> Table:
    """Return `table` with its rows replaced by `groups`, which maps labels to rows and row numbers."""
    separator = np.full((1, len(table.nodes)), np.nan)
    rows = np.concatenate([chunk for rows, _ in groups.values() for chunk in (separator, rows)][1:])
    numbers = np.concatenate([np.append(0, numbers) for _, numbers in groups.values()])[1:]
    lengths = [len(numbers) for _, numbers in groups.values()]
    starts = accumulate((length + 1 for length in lengths), initial=0)
    slices = {
        label: slice(start, start + n) for label, start, n in zip(groups, starts, lengths, strict=False)
    }
    return replace(table, iterate_row_numbers=partial(iter, [numbers]), group_slices=slices).with_rows(rows)


def insert_separator_rows(rows: Matrix, row_numbers: Indices, is_break: Mask) -> tuple[Matrix, Indices]:
    """Insert an empty row, numbered 0, after each row t where `is_break[t]` is true; shape (T − 1,)."""
    indices = np.flatnonzero(is_break) + 1
    return np.insert(rows, indices, np.nan, axis=0), np.insert(row_numbers, indices, 0)


def resolve_group_labels(data: Any, raw_table: RawTable, groups: Any) -> tuple[Any, int | None]:
    """Return a Series of the group labels by row number, and the index of their column, if any."""
    import pandas as pd

    column, is_frame = None, isinstance(data, pd.DataFrame)
    numbers = np.fromiter(chain.from_iterable(block.row_numbers for block in raw_table.iterate_blocks()), int)
    if not pd.api.types.is_list_like(groups):
        index = raw_table.index
        if isinstance(index, pd.Index) and groups in index.names and groups not in raw_table.names:
            groups = index.get_level_values(groups)
        else:
            column, *others = find_column_indices([groups], resolve_column_names(raw_table.names)[0])
            if others:
                raise InputError(f"--groups takes one column, not {groups}")
            groups = data.iloc[:, column] if is_frame else _read_labels(raw_table, column, numbers)
    elif is_frame and isinstance(groups, pd.Series) and groups.index.is_unique:
        groups = groups.loc[data.index] if data.index.isin(groups.index).all() else groups
    if getattr(groups, "ndim", 1) != 1 or isinstance(groups, Mapping | set):
        raise InputError("groups must name a column, or be a sequence with a label for each row")
    labels = groups.tolist() if hasattr(groups, "tolist") else list(groups)
    if len(labels) != len(numbers):
        raise InputError(f"there are {len(labels)} group labels for {len(numbers)} rows")
    if not all(map(pd.api.types.is_hashable, labels)):
        raise InputError("a group label must be a string, a number or a tuple of those")
    return pd.Series(labels, numbers, dtype=object), column


def _read_labels(raw_table: RawTable, column: int, row_numbers: Indices) -> list[Hashable]:
    """Return the labels in `column`. They are parsed as numbers only if they all stay distinct."""
    if raw_table.read_column_text:
        texts = np.array(raw_table.read_column_text(column), object)[row_numbers - 1].tolist()
    else:
        texts = [str(cell) for block in raw_table.iterate_blocks() for cell in block.get_cells(column)]
    labels: dict[str, Hashable] = {text: text for text in set(texts) if text.lower() not in MISSING_LABELS}
    if all(map(NUMERAL_PATTERN.fullmatch, labels)):
        values: dict[str, Hashable] = {text: _parse_numeral(text) for text in labels}
        labels = values if len(set(values.values())) == len(labels) else labels
    return [labels.get(text) for text in texts]


def _parse_numeral(numeral: str) -> float:
    integer, _, fraction = numeral.partition(".")
    return float(numeral) if fraction.strip("0") else int(integer)


def _split_by_label(table: Table, labels: Any) -> Table:
    rows = table.to_array()
    numbers, is_nonempty = table.get_row_numbers(np.arange(len(rows))), find_nonempty_rows(rows)
    codes, names = labels.loc[numbers].factorize()
    if (unlabelled := numbers[(codes < 0) & is_nonempty]).size:
        raise InputError(f"there is no group label in row {format_names(unlabelled)}")
    order = np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]
    # If the groups are interleaved row by row, each is one series. Otherwise each run is a separate series.
    has_runs = np.mean(codes[1:] == codes[:-1]) > 0.5
    groups = {}
    for label, indices in zip(names, np.split(order, np.flatnonzero(np.diff(codes[order])) + 1), strict=True):
        groups[label] = insert_separator_rows(
            rows[indices], numbers[indices], (np.diff(indices) > 1) & has_runs
        )
    return join_groups(replace(table, notes=_drop_group_suggestion(table.notes)), groups)


def _stack_tables(cleaned: Mapping[Hashable, Table]) -> Table:
    groups, labels_by_note = {}, dict[str, list[Hashable]]()
    for label, table in cleaned.items():
        groups[label] = (rows := table.to_array()), table.get_row_numbers(np.arange(len(rows)))
        for note in _drop_group_suggestion(table.notes):
            labels_by_note.setdefault(note, []).append(label)
    notes = tuple(
        note
        if len(labels) == len(cleaned)
        else Note(
            get_note_code(note) or "group", f"In group {format_names(labels)}: {note[0].lower()}{note[1:]}"
        )
        for note, labels in labels_by_note.items()
    )
    times = {label: table.times[None] for label, table in cleaned.items() if table.times}
    return join_groups(replace(next(iter(cleaned.values())), notes=notes, times=times), groups)


def _clean_with_shared_columns(
    tables: Mapping[Hashable, Any], select_columns: ColumnSelector, time: Sequence[Hashable]
) -> dict[Hashable, Table]:
    """Clean each of `tables`. A column that is a node in at least half of them is a node in all."""
    raw_tables, cleaned = {}, {}
    for label, data in tables.items():
        with prefix_errors_with_group(label):
            is_data = isinstance(data, Data)
            raw_tables[label], selected, required = select_columns(
                data.as_sheet() if is_data else to_raw_table(data)
            )
            # The columns of `Samples` have been classified already.
            cleaned[label] = clean_table(raw_tables[label], selected, selected if is_data else required)
    names, counts = np.unique([str(n) for table in cleaned.values() for n in table.nodes], return_counts=True)
    headers = {label: [*map(str, resolve_column_names(raw.names)[0])] for label, raw in raw_tables.items()}
    for label, header in headers.items():
        if absent := [name for name in names if name not in header]:
            other = next(other for other in headers if absent[0] in headers[other])
            raise InputError(
                f"the columns differ: group {format_names([label])} lacks {format_names(absent)}, "
                f"unlike group {format_names([other])}"
            )
    first, shared = next(iter(cleaned)), set(names[2 * counts >= len(tables)])
    nodes = [
        name for name in dict.fromkeys([*map(str, cleaned[first].nodes), *headers[first]]) if name in shared
    ]
    for label, header in headers.items():
        if (previous_nodes := [*map(str, cleaned[label].nodes)]) != nodes:
            with prefix_errors_with_group(label):
                columns = list(map(header.index, nodes))
                table = clean_table(raw_tables[label], columns, columns)
            # The first notes still apply, unless they exclude a column that is now a node.
            cleaned[label] = (
                replace(table, notes=cleaned[label].notes) if shared <= set(previous_nodes) else table
            )
    for label, table in cleaned.items():
        with prefix_errors_with_group(label):
            cleaned[label] = apply_time_order(table, find_time_order(table, raw_tables[label], time))
    return cleaned


def _drop_group_suggestion(notes: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(note for note in notes if get_note_code(note) != "group_suggestion")


@contextmanager
def prefix_errors_with_group(label: Hashable) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"in group {format_names([label])}, {error}") from None
