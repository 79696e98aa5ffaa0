"""Construction of a `Table` from a matrix that is mostly zeros, without a pass over its zeros."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gti_framework.base.names import resolve_column_names
from gti_framework.io.tables.cleaning import MIN_ROW_COUNT
from gti_framework.io.tables.raw_table import RawTable, check_node_count, to_raw_table
from gti_framework.io.tables.sparse_rows import SPARSE_MIN_COLUMNS, SparseBlocks, convert_if_sparse
from gti_framework.io.tables.table import Table


def find_matrix_table(data: object, transpose: bool = False) -> RawTable | None:
    """Return the table of `data` if its cells are one matrix in memory; otherwise None."""
    is_matrix = isinstance(data, np.ndarray) or hasattr(data, "tocsr") or hasattr(data, "var_names")
    raw_table = to_raw_table(data) if is_matrix and len(data.shape) == 2 else data  # type: ignore[attr-defined]
    if not isinstance(raw_table, RawTable) or raw_table.matrix is None:
        return None
    if not transpose:
        return raw_table
    return replace(to_raw_table(raw_table.matrix.T), names=list(raw_table.index), notes=raw_table.notes)  # type: ignore[arg-type]


def build_sparse_table(raw_table: RawTable, columns: Sequence[int] | None = None) -> Table | None:
    """Return the sparse table of the `columns` of `raw_table.matrix`; None if it does not qualify."""
    if len(raw_table.names if columns is None else columns) < SPARSE_MIN_COLUMNS:
        return None
    matrix, (names, notes) = raw_table.matrix, resolve_column_names(raw_table.names)
    if columns is not None:
        matrix, names = matrix[:, columns], tuple(names[column] for column in columns)
    if (rows := convert_if_sparse(matrix)) is None or rows.shape[0] < MIN_ROW_COUNT:
        return None
    # A symmetric matrix is no table of samples, which `clean_table` reports.
    if rows.shape[0] == rows.shape[1] and not (rows != rows.T).nnz:
        return None
    check_node_count(len(names))
    return Table(names, SparseBlocks(rows), (*raw_table.notes, *notes))
