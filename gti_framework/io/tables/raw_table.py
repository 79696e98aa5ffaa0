"""An uncleaned table, with its text cells and missing values, independent of its source format."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gti_framework.base.arrays import Indices, Matrix
from gti_framework.base.errors import InputError
from gti_framework.io.tables.cells import is_number, parse_number

# Above `MAX_NODES`, only the screened search applies, and to at most `MAX_WIDE_ROWS` dense rows.
MAX_NODES, MAX_WIDE_NODES, MAX_WIDE_ROWS = 5000, 20_000, 5000
# Columns of dates and labels that are allowed beyond the node limit before a table is rejected unread.
MAX_LABEL_COLUMNS = 100
# An in-memory table is iterated in blocks of `BLOCK_CELLS` cells, with at least `MIN_BLOCK_ROWS` rows.
BLOCK_CELLS, MIN_BLOCK_ROWS = 2**21, 2048


@dataclass(frozen=True)
class RawBlock:
    """Consecutive rows of a `RawTable`.

    Attributes
    ----------
    values : ndarray, shape (rows, columns)
        NaN where a cell is missing or non-numeric.
    row_numbers : ndarray, shape (rows,)
        Each row's number in its source, counted from 1.
    text_cells : dict
        Maps the index of each column with non-numeric cells to their texts, with "" in the other rows.
    """

    values: Matrix
    row_numbers: Indices
    text_cells: dict[int, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def get_cells(self, column: int) -> np.ndarray:
        """Return the numbers and texts of `column` as one object array."""
        texts = self.text_cells.get(column, np.array("", object))
        return np.where(texts == "", self.values[:, column], texts)

    def select_rows_between(self, lower: float, upper: float) -> RawBlock:
        """Return the rows with `lower` < row number < `upper`."""
        keep = (lower < self.row_numbers) & (self.row_numbers < upper)
        text_cells = {column: texts[keep] for column, texts in self.text_cells.items()}
        return RawBlock(self.values[keep], self.row_numbers[keep], text_cells)


@dataclass(frozen=True)
class RawTable:
    """Named columns whose rows can be iterated repeatedly, one block at a time.

    Attributes
    ----------
    names : sequence
        The column names; `range(N)` if the source has none.
    iterate_blocks : callable
        Returns the blocks, starting from the first row.
    notes : sequence of str
        Notes on the source. They are complete only after one pass over the blocks.
    index : sequence, optional
        Row labels that the source stores separately from its columns.
    read_column_text : callable, optional
        Returns a column's unparsed text for every source row, which preserves labels such as "NA" and "007".
    iterate_text_rows : callable, optional
        Streams the same text row by row.
    matrix : ndarray or SciPy sparse array, optional
        All cells, if the source is one matrix in memory.
    """

    names: Sequence[Hashable]
    iterate_blocks: Callable[[], Iterable[RawBlock]]
    notes: Sequence[str] = ()
    index: Sequence[Hashable] | None = None
    read_column_text: Callable[[int], list[str]] | None = None
    iterate_text_rows: Callable[[], Iterable[list[str]]] | None = None
    matrix: Any = None

    def map_blocks(self, function: Callable[[RawBlock], RawBlock]) -> RawTable:
        return replace(self, iterate_blocks=lambda: map(function, self.iterate_blocks()), matrix=None)

    def mask_sentinels(self, sentinels: Sequence[str]) -> RawTable:
        """Return the table with NaN in each cell that equals one of `sentinels`, as text or as a number."""

        def mask_block(block: RawBlock) -> RawBlock:
            # A sentinel such as -99.9 has a different value after a round trip through float32.
            numbers = np.array([parse_number(sentinel) for sentinel in sentinels], dtype=float)
            is_sentinel = np.isin(block.values, [numbers, numbers.clip(-3e38, 3e38).astype(np.float32)])
            text_cells = {
                column: np.where(np.isin(texts, sentinels), "", texts)
                for column, texts in block.text_cells.items()
            }
            return RawBlock(np.where(is_sentinel, np.nan, block.values), block.row_numbers, text_cells)

        return self.map_blocks(mask_block) if sentinels else self


def check_node_count(count: int, spare: int = 0, limit: int = MAX_WIDE_NODES) -> None:
    if count > limit + spare:
        raise InputError(
            f"the data have {count:,} nodes, but the limit is {limit:,}; select a subset with --columns, "
            "or use --transpose if the nodes are in rows"
        )


def check_row_count(row_count: int, node_count: int) -> None:
    if node_count > MAX_NODES and row_count > MAX_WIDE_ROWS:
        raise InputError(
            f"the data have {node_count:,} nodes, but with more than {MAX_WIDE_ROWS:,} rows the limit is "
            f"{MAX_NODES:,}; select a subset with --columns. More rows need a matrix that is mostly zeros, "
            "without missing values, groups, lags, resampling or any transform but --log1p"
        )


def parse_columns(columns: Sequence[Any] | np.ndarray, row_numbers: Indices, decimal: str = ".") -> RawBlock:
    """Build a block from `columns`, each a numeric array or a sequence of arbitrary cells."""
    block = RawBlock(np.empty((len(row_numbers), len(columns)), order="F"), row_numbers)
    for column, cells in enumerate(columns):
        if not (isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf"):
            texts = ["" if cell is None else str(cell) for cell in cells]
            value_by_text = {text: parse_number(text, decimal) for text in set(texts)}
            # Among text, "None" is an answer, as in "None, Mild, Severe".
            if None in value_by_text.values() and not any(map(is_number, value_by_text.values())):
                value_by_text |= {text: None for text in value_by_text if text.strip().lower() == "none"}
            cells = [value_by_text[text] for text in texts]
            if None in value_by_text.values():
                block.text_cells[column] = np.array(
                    [text.strip() * (value_by_text[text] is None) for text in texts], object
                )
        block.values[:, column] = cells
    return block


def to_raw_block(table: Any, first_row: int = 1) -> RawBlock:
    """Convert a DataFrame or a 2-D array to a block whose row numbers start at `first_row`."""
    table = _convert_to_matrix(table) if hasattr(table, "toarray") else table
    row_numbers = np.arange(first_row, first_row + len(table))
    if isinstance(table, np.ndarray):
        if table.dtype.kind in "biuf":
            return RawBlock(table.astype(float, copy=False), row_numbers)
        return parse_columns(table.T, row_numbers)
    if any(getattr(dtype, "ordered", False) for dtype in table.dtypes):
        table = table.apply(_encode_ordered_categories)
    kinds = [dtype.kind for dtype in table.dtypes]
    if "c" in kinds:
        raise InputError(f"column {str(table.columns[kinds.index('c')])!r} holds complex numbers")
    if set(kinds) <= set("biuf"):
        return RawBlock(table.to_numpy(float, na_value=np.nan), row_numbers)
    columns = [
        column.to_numpy(float, na_value=np.nan) if kind in "biuf" else column.tolist()
        for kind, (_, column) in zip(kinds, table.items(), strict=True)
    ]
    return parse_columns(columns, row_numbers)


def _encode_ordered_categories(column: Any) -> Any:
    """Return the codes, from 1, of a pandas column of ordered text categories; otherwise `column`."""
    if not getattr(column.dtype, "ordered", False) or column.cat.categories.dtype.kind != "O":
        return column
    return (column.cat.codes + 1.0).where(column.notna())


def to_raw_table(table: Any) -> RawTable:
    """Wrap an array, a DataFrame or a similar container. At most one block is copied at a time."""
    if isinstance(table, RawTable):
        return table
    if hasattr(table, "var_names"):
        return wrap_anndata(table, table.X)
    if hasattr(table, "tocsr") and table.ndim == 2:
        return _wrap_matrix(table.tocsr())
    if hasattr(table, "to_pandas"):
        table = table.to_pandas()
    if isinstance(table, Mapping) or (isinstance(table, np.ndarray) and table.dtype.names):
        import pandas as pd

        try:
            table = pd.DataFrame(table)
        except ValueError as error:
            raise InputError(f"the columns do not form a table: {error}") from None
    if hasattr(table, "iloc") and table.ndim == 2:
        return _wrap_rows(table.iloc, table.shape, table.columns.tolist(), table.index)
    return _wrap_matrix(_convert_to_matrix(table))


def wrap_anndata(data: Any, matrix: Any) -> RawTable:
    """Wrap X or a layer of the AnnData `data`. The categorical annotations of the rows join the index."""
    import pandas as pd

    if matrix is None:
        raise InputError("the AnnData has no matrix X; pass one of its layers, or name it with --variable")
    annotations = data.obs.select_dtypes(exclude="floating")
    index = pd.MultiIndex.from_frame(annotations) if annotations.shape[1] else data.obs_names
    matrix = matrix.to_memory() if hasattr(matrix, "to_memory") else matrix
    return replace(to_raw_table(matrix), names=data.var_names.tolist(), index=index)


def _wrap_matrix(matrix: Any) -> RawTable:
    row_count, column_count = matrix.shape
    return replace(_wrap_rows(matrix, matrix.shape, range(column_count), range(row_count)), matrix=matrix)


def _wrap_rows(
    rows: Any, shape: tuple[int, ...], names: Sequence[Hashable], index: Sequence[Hashable]
) -> RawTable:
    step = max(BLOCK_CELLS // max(shape[1], 1), MIN_BLOCK_ROWS)
    starts = range(0, shape[0], step)
    return RawTable(
        names, lambda: (to_raw_block(rows[start : start + step], start + 1) for start in starts), index=index
    )


def _convert_to_matrix(table: Any) -> np.ndarray:
    if isinstance(table, np.ma.MaskedArray):
        table = np.where(np.ma.getmaskarray(table), np.nan, table.data)
    try:
        array = np.asarray(table.toarray() if hasattr(table, "toarray") else table)
    except ValueError:
        raise InputError("the rows of the table differ in length") from None
    if array.ndim not in (1, 2):
        actual = f"shape {array.shape}" if array.ndim else type(table).__name__
        raise InputError(f"the data must be a table with a row for each sample, not {actual}")
    if array.dtype.kind == "c":
        raise InputError("the table holds complex numbers")
    return array[:, None] if array.ndim == 1 else array
