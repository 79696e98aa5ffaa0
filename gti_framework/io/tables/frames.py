"""Conversion of a `RawTable` to a DataFrame with row labels, for matrices, vectors and transposition."""

import re
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from gti_framework.base.arrays import Mask
from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names
from gti_framework.base.notes import Note
from gti_framework.io.tables.column_profile import TOTAL_PATTERN
from gti_framework.io.tables.raw_table import MAX_LABEL_COLUMNS, RawTable, check_node_count, to_raw_table

if TYPE_CHECKING:
    import pandas as pd


def to_data_frame(raw_table: RawTable, limit_rows: bool = False) -> pd.DataFrame:
    """Load `raw_table`. A first column of labels becomes the index; other text cells stay in their columns.

    With `limit_rows`, the rows are nodes, and reading stops with an error at the node limit.
    """
    import pandas as pd

    parts = []
    for block in raw_table.iterate_blocks():
        parts.append(pd.DataFrame(block.values, block.row_numbers - 1, copy=True))
        for column in block.text_cells:
            parts[-1][column] = block.get_cells(column)
        check_node_count(limit_rows * sum(map(len, parts)), MAX_LABEL_COLUMNS)
    if not any(map(len, parts)):
        raise InputError("the table has no rows of data")
    frame = pd.concat(parts).set_axis(list(raw_table.names), axis=1)
    source_rows, index, read_text = frame.index, raw_table.index, raw_table.read_column_text
    frame = frame.set_axis(range(len(frame)) if index is None else index)
    if frame.shape[1] > 1 and isinstance(index, range | pd.RangeIndex | None):
        labels = list(np.array(read_text(0), object)[source_rows] if read_text else frame.iloc[:, 0])
        corner, *names = raw_table.names
        if (
            corner == ""
            or _find_text_columns(frame)[0]
            or sorted(map(str, labels)) == sorted(map(str, names))
        ):
            frame = frame.iloc[:, 1:].set_axis(labels)
    # A trailing delimiter on each line produces an unnamed, empty column.
    is_unnamed = isinstance(raw_table.names, range) and index is None
    while frame.shape[1] > 1 and (is_unnamed or frame.columns[-1] == "") and not frame.iloc[:, -1].count():
        frame = frame.iloc[:, :-1]
    return frame.set_axis(range(frame.shape[1]), axis=1) if isinstance(raw_table.names, range) else frame


def extract_node_rows(raw_table: RawTable, limit_rows: bool = True) -> tuple[pd.DataFrame, list[Note]]:
    """Return the numeric part of a table with one labelled row per node, and notes on what was excluded."""
    import pandas as pd

    frame, notes = to_data_frame(raw_table, limit_rows), []
    if (is_text := _find_text_columns(frame)).any():
        if isinstance(frame.index, pd.RangeIndex):
            frame = frame.set_axis(frame.iloc[:, is_text.argmax()].tolist())
        else:
            names = format_names(frame.columns[is_text])
            notes.append(Note("excluded_columns", f"Excluded columns (dates or text): {names}."))
        frame = frame.loc[:, ~is_text]
    last_label = frame.index[-1]
    if TOTAL_PATTERN.fullmatch(str(last_label)) and last_label not in frame.columns and frame.shape[1] > 1:
        notes.append(Note("excluded_rows", f"Excluded rows (totals): {last_label}."))
        frame = frame.iloc[:-1]
    return frame, notes


def transpose_table(raw_table: RawTable, limit_rows: bool = True) -> RawTable:
    """Return the table whose columns are the rows of `raw_table`, named by their labels."""
    # Distinct integers in the first column are labels if the other cells have fractions, or by their header.
    names = raw_table.names
    digit_free = [column for column, name in enumerate(names) if not re.search(r"\d", str(name))]
    has_label_header = digit_free == [0] or re.search(
        r"(?i)id(\b|_)|gene|probe|node", format_names(names[:1])
    )
    for block in islice(raw_table.iterate_blocks(), bool(raw_table.read_column_text)):
        fractions, first_column = np.abs(np.modf(block.values)[0]), block.values[:, 0]
        has_keys = not fractions[:, 0].any() and len(set(first_column)) == len(first_column) > 2
        if has_keys and (has_label_header or (fractions > 0).mean() > 0.5):
            raw_table = replace(raw_table, names=["", *names[1:]])
    frame, notes = extract_node_rows(raw_table, limit_rows)
    return replace(to_raw_table(frame.T), notes=(*raw_table.notes, *notes))


def complete_triangle(matrix: Any) -> Any:
    """Return the symmetric completion of `matrix` if only one triangle is given, and otherwise `matrix`."""
    try:
        values = np.array(matrix, dtype=float) if np.isrealobj(matrix) else np.empty(0)
    except TypeError, ValueError:
        return matrix
    if values.shape != values.shape[:1] * 2 or values.size < 4 or not (missing := np.isnan(values)).any():
        return matrix
    if missing.diagonal().all():
        raise InputError("the diagonal of the matrix is empty; it holds the variances, or 1 for correlations")
    upper = ~np.tri(len(values), dtype=bool)
    # An upper triangle saved without leading blanks has each row shifted left to the first column.
    if np.array_equal(missing, upper[::-1]):
        values = np.array([np.roll(row, offset) for offset, row in enumerate(values)])
    if not any(np.array_equal(np.isnan(values), triangle) for triangle in (upper, upper.T)):
        return matrix
    values = np.fmax(values, values.T)
    return type(matrix)(values, *matrix.axes) if hasattr(matrix, "iloc") else values


def find_text_cells(frame: pd.DataFrame) -> Mask:
    """Return the mask of the cells of `frame` that hold strings."""
    is_text, is_object = np.zeros(frame.shape, dtype=bool), [dtype.kind == "O" for dtype in frame.dtypes]
    is_text[:, is_object] = frame.iloc[:, is_object].map(lambda cell: isinstance(cell, str))
    return is_text


def _find_text_columns(frame: pd.DataFrame) -> Mask:
    """Return the mask of the columns with more text cells than numbers."""
    return np.asarray(2 * find_text_cells(frame).sum(axis=0) > frame.count())
