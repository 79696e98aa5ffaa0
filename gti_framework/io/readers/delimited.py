"""The reader of delimited text. It parses one chunk at a time, in memory independent of the row count."""

import csv
import io
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gti_framework.base.errors import InputError
from gti_framework.base.notes import Note
from gti_framework.io.readers.flags import strip_value_flags
from gti_framework.io.readers.layout import (
    COMMENT_PATTERN,
    HEAD_COLUMNS,
    HEAD_ROWS,
    MIN_ANSWER_ROW_COUNT,
    Row,
    TableLayout,
    get_trimmed_length,
)
from gti_framework.io.readers.streams import make_opener
from gti_framework.io.tables.cells import detect_decimal_mark, is_number, parse_number
from gti_framework.io.tables.raw_table import RawBlock, RawTable, parse_columns
from gti_framework.io.tables.read_options import ReadOptions

# In order of preference; " " matches any run of whitespace.
DELIMITERS = ("\t", ";", ",", "|", " ")
MAX_LINE_LENGTH = 10_000_000
CHUNK_CHARACTERS = 2**22
MAX_THREADS = 4
HEAD_CHARACTERS = 2**18
# A quote that is still open after this many lines is treated as unmatched.
MAX_QUOTED_LINE_COUNT = 100


def open_delimited(path: str, read_options: ReadOptions) -> RawTable:
    """Open a text file. Options that are None in `read_options` are inferred from its first lines."""
    open_binary = make_opener(path)

    def open_text() -> TextIO:
        return io.TextIOWrapper(open_binary(), read_options.encoding)

    with open_text() as file:
        lines = _read_head(islice(_iterate_lines(file), read_options.skip_rows, read_options.max_rows))
    if any("\0" in line for line in lines):
        raise InputError("this is not text in the given encoding; try --encoding utf-16-le or utf-16-be")
    uncommented_lines = [line for line in lines if not COMMENT_PATTERN.match(line)] or lines
    separator = read_options.delimiter or _find_delimiter(uncommented_lines)
    decimal, notes = (
        (read_options.decimal, ()) if read_options.decimal else _find_decimal(uncommented_lines, separator)
    )
    splits_sentences = separator == " " and not any(line.startswith('"') for line in uncommented_lines)
    layout = TableLayout(_parse_rows(lines, separator), read_options, decimal, splits_sentences)

    def iterate_rows(file: TextIO) -> Iterator[Row]:
        skipped = ([""] for _ in islice(_iterate_lines(file), read_options.skip_rows))
        return chain(skipped, _parse_rows(_iterate_lines(file), separator))

    def iterate_blocks() -> Iterator[RawBlock]:
        with open_text() as file:
            first_row = 1 + sum(1 for _ in islice(iterate_rows(file), read_options.skip_rows + layout.start))
            end_row = (read_options.max_rows or sys.maxsize - 1) + 1
            for text, block in _parse_chunks(file, separator, layout):
                if block is None:
                    rows = list(
                        islice(_parse_rows(io.StringIO(text), separator), max(end_row - first_row, 0))
                    )
                    yield layout.parse_block(rows, first_row)
                else:
                    block = replace(block, row_numbers=block.row_numbers + first_row)
                    yield block.select_rows_between(0, end_row) if read_options.max_rows else block
                first_row += len(rows if block is None else block)
                if first_row >= end_row:
                    return

    def read_column_text(column: int) -> list[str]:
        return ["".join(row[column : column + 1]).strip() for row in iterate_text_rows()]

    def iterate_text_rows() -> Iterator[Row]:
        with open_text() as file:
            yield from iterate_rows(file)

    raw_table = RawTable(
        layout.names,
        iterate_blocks,
        (*layout.notes, *notes),
        read_column_text=read_column_text,
        iterate_text_rows=iterate_text_rows,
    )
    return strip_value_flags(raw_table, decimal)


def _iterate_lines(file: TextIO, consumed_length: int = 0) -> Iterator[str]:
    """Yield the remaining lines. `consumed_length` characters of the first have already been read."""
    while line := file.readline(MAX_LINE_LENGTH + 2 - consumed_length):
        if consumed_length + len(line.removesuffix("\n")) > MAX_LINE_LENGTH:
            raise InputError(f"a line is longer than the limit of {MAX_LINE_LENGTH:,} characters")
        yield line
        consumed_length = 0


def _read_head(lines: Iterator[str]) -> list[str]:
    """Read the lines from which the layout is inferred: `HEAD_ROWS` data rows, or 8 of a wide table."""
    head, n_rows, size = [], 0.0, 0.0
    for line in lines:
        head.append(line)
        weight = 0.02 if line.isspace() or COMMENT_PATTERN.match(line) else 1
        n_rows, size = n_rows + weight, size + weight * len(line)
        is_head_complete = n_rows >= HEAD_ROWS or (n_rows >= 8 and size > HEAD_CHARACTERS)
        # Continue while lines grow: only the last row of a lower triangular matrix has the full width.
        if (is_head_complete and len(line) < 1.5 * len(head[len(head) // 2])) or size > 4 * MAX_LINE_LENGTH:
            break
    return head


def _parse_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    # An unmatched quote in a comment would otherwise open a multi-line cell.
    lines = (
        line.replace('"', "") if line.count('"') % 2 and COMMENT_PATTERN.match(line) else line
        for line in lines
    )
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    try:
        yield from csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    except csv.Error as error:
        raise InputError(f"the text is not a table, or a quote is left open: {error}") from None


def read_text_rows(path: str) -> list[Row]:
    """Return the non-empty rows as text, split at the delimiter that occurs in the most lines."""
    with open(path, encoding="utf-8-sig") as file:
        lines = [line for line in _iterate_lines(file) if line.strip() and not line.startswith("# ")]
    first = "".join(lines[:1])
    counts = {mark: sum(mark in line for line in lines) for mark in ",\t;"}
    best = max(counts, key=lambda mark: (counts[mark], first.count(mark)))
    delimiter = best if best in first or 2 * counts[best] > len(lines) else " "
    return [
        [cell.strip() for cell in row] for row in _parse_rows(lines, delimiter) if get_trimmed_length(row)
    ]


def _find_delimiter(lines: list[str]) -> str:
    """Return the delimiter that yields the most numeric cells in a strided sample of `lines`."""
    all_lines = [line for line in lines if line.strip()]
    lines = [line for line in lines if any(map(str.isdigit, line[:HEAD_CHARACTERS]))] or lines
    lines = [line[: 10 * HEAD_COLUMNS] for line in lines[:: -(len(lines) // 10 + 1)]]
    counts, numeric_fractions = {}, {}
    for mark in DELIMITERS:
        cells = [cell for line in lines for row in _parse_rows([line], mark) for cell in row if cell.strip()]
        counts[mark] = sum(
            is_number(parse_number(cell)) or is_number(parse_number(cell, ",")) for cell in cells
        )
        numeric_fractions[mark] = counts[mark] / max(len(cells), 1)
    best = max(DELIMITERS[:-1], key=lambda mark: counts[mark] * numeric_fractions[mark])
    if not counts[best]:
        # A table of text answers has no numbers, but repeated cells and rows of equal length.
        for mark in DELIMITERS[:-1]:
            rows = list(_parse_rows(all_lines[len(all_lines) // 2 :], mark))
            cells, lengths = list(chain(*rows)), set(map(len, rows))
            has_repeats = 2 * len(set(cells)) <= len(cells) and len(all_lines) >= MIN_ANSWER_ROW_COUNT
            if len(lengths) == 1 and lengths != {1} and has_repeats:
                return mark
    # Spaces also occur as thousands separators and in labels, so they must lead in both count and fraction.
    prefers_whitespace = (
        counts[" "] >= counts[best]
        and numeric_fractions[" "] > numeric_fractions[best]
        and numeric_fractions["\t"] < 0.5
    )
    return " " if prefers_whitespace else best


def _find_decimal(lines: list[str], delimiter: str) -> tuple[str, tuple[str, ...]]:
    """Return the decimal mark, with a note if the numbers parse under either mark."""
    rows = [row[:HEAD_COLUMNS] for row in _parse_rows(lines, delimiter)]
    mark, ambiguous = detect_decimal_mark(chain(*rows[len(rows) // 2 :][:20]))
    if mark is None:
        mark, ambiguous = detect_decimal_mark(chain(*rows))
    if mark or not ambiguous:
        return mark or ".", ()
    if "," in ambiguous and delimiter not in ",;":
        raise InputError(f"the comma in {ambiguous!r} may mark decimals or thousands; --decimal says which")
    mark = "," if "," in ambiguous and delimiter == ";" else "."
    if "." in ambiguous and delimiter != ";":
        return mark, ()
    message = f"{ambiguous!r} was read as {parse_number(ambiguous, mark):g}; --decimal overrides that."
    return mark, (Note("ambiguous_decimal_mark", message),)


def _read_chunk(file: TextIO) -> str:
    """Read about `CHUNK_CHARACTERS` characters, ending at a row boundary."""
    text = file.read(CHUNK_CHARACTERS)
    text += next(_iterate_lines(file, len(text) - text.rfind("\n") - 1), "")
    for line in islice(
        _iterate_lines(file), MAX_QUOTED_LINE_COUNT if '"' in text and text.count('"') % 2 else 0
    ):
        text += line
        if line.count('"') % 2:
            break
    return text


def _parse_chunks(file: TextIO, delimiter: str, layout: TableLayout) -> Iterator[tuple[str, RawBlock | None]]:
    """Yield each chunk with its `_parse_with_arrow` result, in order, parsing ahead in a thread pool."""
    prefetch_count = min(os.cpu_count() or 1, MAX_THREADS)
    pending: deque[tuple[str, Future[RawBlock | None]]] = deque()
    with ThreadPoolExecutor(prefetch_count) as pool:
        while (text := _read_chunk(file)) or pending:
            if text:
                pending.append((text, pool.submit(_parse_with_arrow, text, delimiter, layout)))
            if len(pending) > prefetch_count or not text:
                oldest_text, block = pending.popleft()
                yield oldest_text, block.result()


def _parse_with_arrow(text: str, delimiter: str, layout: TableLayout) -> RawBlock | None:
    """Parse `text` with Arrow, numbering rows from 0. Return None if any row needs the general parser."""
    numeric = set(layout.numeric)
    types = {
        str(index): pa.float64() if index in numeric else pa.string() for index in range(len(layout.names))
    }
    has_quotes = '"' in text
    is_space_aligned = (has_quotes and ' "' in text) or (delimiter == " " and ("  " in text or "\t" in text))
    if is_space_aligned or ("#" in text and "\n#" in "\n" + text) or not delimiter.isascii():
        return None
    encoded, null_values = text.encode(), ["", "NA", *layout.sentinel_values]
    try:
        table = pa.csv.read_csv(
            pa.py_buffer(encoded),
            pa.csv.ReadOptions(column_names=list(types), block_size=len(encoded) + 1, use_threads=False),
            pa.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False, newlines_in_values=has_quotes),
            pa.csv.ConvertOptions(column_types=types, null_values=null_values, decimal_point=layout.decimal),
        )
    except pa.ArrowInvalid:
        return None
    columns = [
        column.to_numpy() if index in numeric else column.to_pylist() for index, column in enumerate(table)
    ]
    block = parse_columns(columns, np.arange(len(table)), layout.decimal)
    # Arrow does not distinguish a blank line from a row of missing values.
    empty = np.flatnonzero(np.isnan(block.values[:, layout.numeric[0]]))
    empty = empty[np.isnan(block.values[empty]).all(axis=1)]
    return block if all(any(texts[index] for texts in block.text_cells.values()) for index in empty) else None
