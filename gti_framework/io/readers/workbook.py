"""The reader of Excel workbooks."""

import warnings
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import openpyxl

from gti_framework.base.errors import InputError, make_unknown_name_error
from gti_framework.base.notes import Note
from gti_framework.io.readers.flags import strip_value_flags
from gti_framework.io.readers.layout import HEAD_ROWS, TableLayout, get_trimmed_length
from gti_framework.io.tables.cells import detect_decimal_mark
from gti_framework.io.tables.raw_table import RawTable
from gti_framework.io.tables.read_options import ReadOptions


def open_workbook(path: str, read_options: ReadOptions) -> RawTable:
    """Open the worksheet `read_options.sheet`, or else the first visible one with a numeric table."""
    # The warnings are about styles and extensions, which hold no data.
    with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        worksheets = {worksheet.title: worksheet for worksheet in book.worksheets}
        if read_options.sheet is not None and read_options.sheet not in worksheets:
            raise make_unknown_name_error("worksheet", read_options.sheet, worksheets)
        visible = [name for name in worksheets if worksheets[name].sheet_state == "visible"]
        for title in (titles := [read_options.sheet] if read_options.sheet else visible):
            # Some writers store wrong worksheet dimensions.
            worksheets[title].reset_dimensions()
            cells = list(islice(worksheets[title].iter_rows(), read_options.skip_rows, read_options.max_rows))
            _check_formulas(file, title, cells)
            try:
                raw_table = _build_table(
                    [[cell.value for cell in row] for row in cells], read_options, min(len(titles), 2)
                )
            except InputError:
                if len(titles) == 1:
                    raise
                continue
            note = Note(
                "worksheet",
                f"Read the worksheet {title!r}, one of {len(worksheets)}; --sheet selects another.",
            )
            return (
                raw_table
                if read_options.sheet or len(worksheets) == 1
                else replace(raw_table, notes=(*raw_table.notes, note))
            )
    raise InputError("no visible worksheet holds a table of numbers; name one with --sheet")


def _check_formulas(file: Any, title: str, cells: list[Any]) -> None:
    """Raise if a formula has no cached value, because openpyxl would read it as an empty cell."""
    stored = (cell for cell in chain(*cells) if hasattr(cell, "coordinate"))
    if blanks := {cell.coordinate for cell in stored if cell.value is None and cell.data_type == "n"}:
        worksheet = openpyxl.load_workbook(file, read_only=True)[title]
        worksheet.reset_dimensions()
        for cell in chain.from_iterable(worksheet.rows):
            if cell.data_type == "f" and cell.coordinate in blanks:
                location = f"{title}!{cell.coordinate}"
                raise InputError(f"the formula in {location} has no saved value; save it from a spreadsheet")


def _build_table(cells: list[list[Any]], read_options: ReadOptions, min_column_count: int) -> RawTable:
    # Numbers stored as text use the author's decimal mark, so numeric cells are formatted with it too.
    decimal = (
        detect_decimal_mark(cell for cell in chain(*cells[:HEAD_ROWS]) if isinstance(cell, str))[0] or "."
    )
    rows = [[_format_cell(cell, decimal) for cell in row] for row in cells]
    width = max(map(get_trimmed_length, rows), default=0)
    rows = [row[:width] + [""] * (width - len(row)) for row in rows]
    layout = TableLayout(rows[:HEAD_ROWS], read_options, decimal)
    if len(layout.numeric) < min_column_count:
        raise InputError(f"the worksheet has fewer than {min_column_count} numeric columns")
    block = layout.parse_block(rows[layout.start :], read_options.skip_rows + layout.start + 1)

    def read_column_text(column: int) -> list[str]:
        return [""] * read_options.skip_rows + [row[column].strip() for row in rows]

    stripped = strip_value_flags(RawTable(layout.names, lambda: [block], layout.notes), decimal)
    blocks = list(stripped.iterate_blocks())
    return RawTable(layout.names, lambda: blocks, stripped.notes, read_column_text=read_column_text)


def _format_cell(cell: Any, decimal: str) -> str:
    return "" if cell is None else str(cell).replace(".", decimal) if isinstance(cell, float) else str(cell)
