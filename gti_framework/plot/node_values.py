"""Parsing of the `positions` and `node_groups` arguments of `plot`."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from gti_framework.base.arrays import Indices
from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names
from gti_framework.io.read import is_path, is_text, read, read_rows
from gti_framework.io.tables.cells import MISSING_LABELS, parse_number
from gti_framework.plot.geometry import Points

type Row = list[Any]
# Recognized (x, y) column names.
COORDINATE_NAMES = (("x", "y"), ("lon", "lat"), ("long", "lat"), ("lng", "lat"), ("longitude", "latitude"))


def _read_header_and_rows(source: Any, parameter: str) -> tuple[Row, list[Row]]:
    """Return the column names (empty if unknown) and the rows of `source`. Rows may start with a name."""
    import pandas as pd

    if is_path(source) and is_text(source):
        rows = read_rows(source)
        # Any other header row is ignored later, because it matches no node.
        return (rows[0], rows[1:]) if rows and _find_coordinate_columns(rows[0]) else ([], rows)
    if is_path(source):
        source = read(source)
    if isinstance(source, pd.DataFrame):
        table = (
            source if isinstance(source.index, pd.RangeIndex) else source.reset_index(allow_duplicates=True)
        )
        return list(table.columns), table.to_numpy(object).tolist()
    if isinstance(source, pd.Series) and source.index.equals(pd.RangeIndex(len(source))):
        source = source.tolist()
    if isinstance(source, Mapping | pd.Series):
        return [], [[node, *_flatten_cells(value)] for node, value in source.items()]
    if isinstance(source, Sequence) or np.ndim(source) > 0:
        return [], [_flatten_cells(value) for value in source]
    raise InputError(
        f"{parameter} must be a mapping, a table, an array or a file, not {type(source).__name__}"
    )


def parse_positions(source: Any, nodes: Sequence[Hashable]) -> Points:
    """Return the complex position of each of `nodes`, shape (N,), from a mapping, table, array or file."""
    header, rows = _read_header_and_rows(source, "positions")
    if axes := _find_coordinate_columns(header):
        rows, names = [row + [""] * len(header) for row in rows], set(map(_format_name, nodes))
        others = [index for index in range(len(header)) if index not in axes]
        others.sort(key=lambda index: -sum(_format_name(row[index]) in names for row in rows))
        rows = [[row[index] for index in (*others[:1], *axes)] for row in rows]
    node_cells = _align_rows_to_nodes(rows, nodes, "positions", ("x", "y"))
    if missing_nodes := [node for node, cells in zip(nodes, node_cells, strict=True) if cells is None]:
        raise InputError(f"positions lacks the nodes {format_names(missing_nodes)}")
    points = np.array([[parse_number(str(cell)) for cell in cells] for cells in node_cells], float)
    for index in np.flatnonzero(~np.isfinite(points).all(axis=1))[:1]:
        name, cells = format_names([nodes[index]]), format_names(node_cells[index])
        raise InputError(f"positions needs two numbers for {name}, not {cells!r}")
    return points[:, 0] + 1j * points[:, 1]


def parse_node_groups(source: Any, nodes: Sequence[Hashable]) -> tuple[Indices, list[str]]:
    """Return the group index of each of `nodes` (-1 for none), shape (N,), and the group names."""
    node_cells = _align_rows_to_nodes(
        _read_header_and_rows(source, "node_groups")[1], nodes, "node_groups", ("group",)
    )
    cells = (cells[0] if cells else None for cells in node_cells)
    texts = [
        "" if cell is None or _format_name(cell).lower() in MISSING_LABELS else _format_name(cell)
        for cell in cells
    ]
    numbers = {name: index for index, name in enumerate(dict.fromkeys(filter(None, texts)))}
    return np.array([numbers.get(text, -1) for text in texts]), list(numbers)


def _align_rows_to_nodes(
    rows: list[Row], nodes: Sequence[Hashable], parameter: str, columns: tuple[str, ...]
) -> list[Any]:
    """Return each node's cells, or None if it has no row. Unnamed rows are taken in the order of `nodes`."""
    width = len(columns)
    if all(len(row) == width for row in rows):
        if len(rows) != len(nodes):
            raise InputError(
                f"{parameter} has {len(rows)} rows without names, but there are {len(nodes)} nodes"
            )
        return rows
    names, rows_by_name = set(map(_format_name, nodes)), dict[str, Row]()
    for name, *cells in (row for row in rows if row and _format_name(row[0]) in names):
        cells += [""] * (width - len(cells))
        if len(cells) > width:
            expected = " and ".join(columns)
            raise InputError(
                f"{parameter} takes a node's name, then its {expected}, not {format_names([name, *cells])!r}"
            )
        if rows_by_name.setdefault(_format_name(name), cells) != cells:
            raise InputError(f"{parameter} has two different rows for {format_names([name])}")
    if not rows_by_name:
        raise InputError(f"{parameter} names none of the nodes, which are {format_names(nodes)}")
    return [rows_by_name.get(_format_name(node)) for node in nodes]


def _find_coordinate_columns(header: Row) -> list[int]:
    """Return the indices of the x and y columns in `header`, or an empty list."""
    names = [str(cell).lower() for cell in header]
    return next((list(map(names.index, pair)) for pair in COORDINATE_NAMES if set(pair) <= set(names)), [])


def _flatten_cells(value: Any) -> Row:
    return np.ravel(np.array(value, object)).tolist()


def _format_name(name: Any) -> str:
    """Format `name` for matching. Integral floats become ints, as numeric tables store 3 as 3.0."""
    return str(int(name) if isinstance(name, float) and name.is_integer() else name).strip()
