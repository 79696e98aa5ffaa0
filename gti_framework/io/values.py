"""Reading of vectors, matrices and edge lists."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names
from gti_framework.core.edge_lists import ENDPOINT_COLUMNS, parse_edges
from gti_framework.io.read import is_text, open_table, read_rows
from gti_framework.io.tables.cells import parse_number
from gti_framework.io.tables.frames import extract_node_rows, find_text_cells
from gti_framework.io.tables.read_options import ReadOptions

if TYPE_CHECKING:
    import pandas as pd


def read_array(
    path: str | os.PathLike[str], read_options: ReadOptions | None = None
) -> pd.DataFrame | pd.Series:
    """Read a square matrix or a vector, with its labels."""
    read_options = read_options or ReadOptions()
    raw_table = open_table(path, read_options)
    is_text_cell = find_text_cells(frame := extract_node_rows(raw_table)[0])
    # Drop text-only rows, such as units or annotations.
    kept = (frame.notna().to_numpy(bool) & ~is_text_cell).any(axis=1) | (not 1 < frame.shape[1] < len(frame))
    rows, columns = (frame := frame[kept]).shape
    # An integer first row that makes the matrix non-square is a header of numeric names.
    is_header_inferred = (
        isinstance(raw_table.names, range) and read_options.header is None and Path(path).is_file()
    )
    has_extra_row = raw_table.index is None and rows == columns + 1 > 2
    if is_header_inferred and has_extra_row and all(str(cell).endswith(".0") for cell in frame.iloc[0]):
        return read_array(path, read_options.model_copy(update={"header": True}))
    for row, column in np.argwhere(is_text_cell[kept])[:1]:
        location = f"row {row + 1} of the data, column {str(frame.columns[column])!r}"
        raise InputError(f"{os.fspath(path)}, {location}: {frame.iat[row, column][:40]!r} is not a number")
    # If one axis is numbered from 1, as in papers and in R, take the names from the other axis.
    ordinal_labels = [str(index + 1) for index in range(rows)]
    named = [axis for axis in frame.axes if [*axis.astype(str).str.strip("(.)")] != ordinal_labels]
    if rows == columns and len(named) == 1 and named[0].dtype.kind == "O":
        frame = frame.set_axis(named[0]).set_axis(named[0], axis=1)
    return frame.iloc[:, 0] if columns == 1 else frame.iloc[0] if rows == 1 else frame


def read_edges(path: str | os.PathLike[str]) -> list[tuple[Any, ...]]:
    """Read (source, target) or (source, target, lag) tuples from an edge list or an adjacency matrix."""
    rows = read_rows(path) if is_text(path) else None
    if rows is None or (len(rows) > 2 and _is_matrix(rows)):
        table: Any = read_array(path)
    else:
        header = [cell.lower() for cell in rows[0]] if rows else []
        named = [list(map(header.index, ends)) for ends in ENDPOINT_COLUMNS if set(ends) <= set(header)]
        table = [
            [cell for index in [*named, (0, 1)][0] for cell in row[index : index + 1] if cell] for row in rows
        ]
        if invalid_rows := [row for row, pair in zip(rows, table, strict=True) if len(pair) < 2]:
            raise InputError(
                f"{path}: an edge needs a source and a target, unlike {format_names(invalid_rows[0])[:40]!r}"
            )
        if named and "lag" in header:
            index = header.index("lag")
            table = [
                [*pair, *filter(None, row[index : index + 1])] for row, pair in zip(rows, table, strict=True)
            ]
        del table[: bool(named)]
    try:
        return list(map(tuple, parse_edges(table)))
    except (TypeError, ValueError) as error:
        raise InputError(f"{os.fspath(path)}: {error}") from None


def _is_matrix(rows: list[list[str]]) -> bool:
    """Whether `rows` have equal row and column labels, or more than two columns of only 0 and 1."""
    inner = {parse_number(cell) for row in rows[1:] for cell in row[len(row) >= len(rows) :] if cell}
    return rows[0][1:] == [row[0] for row in rows[1:]] or (inner <= {0, 1} and len(rows[-1]) > 2)
