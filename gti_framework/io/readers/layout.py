"""Detection of the preamble, the header and the first data row in a text file or a worksheet."""

import re
from collections.abc import Iterable
from itertools import accumulate, compress, takewhile, zip_longest

import numpy as np

from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names
from gti_framework.base.notes import Note
from gti_framework.io.tables.cells import DATE_PREFIX_PATTERN, is_number, parse_number
from gti_framework.io.tables.raw_table import RawBlock, parse_columns
from gti_framework.io.tables.read_options import ReadOptions

type Row = list[str]
# The size of the top-left block from which the layout is inferred. Comment lines do not count.
HEAD_ROWS, HEAD_COLUMNS = 200, 1000
# "#N/A", "#DIV/0!" and "#12" are cell values, not comments.
COMMENT_PATTERN = re.compile(r'\s*"?(?!#(N/A|[A-Z/0]+[!?]|\d+($|[,;|"\s])))([#!%@]|//)')
# Tokens that occur in sentences but not in headers.
SENTENCE_TOKEN_PATTERN = re.compile(r"[=>@]+|.*[:,]|\w{5,}\.|the|of|on|for|from|by|with|and")
# This many numeric rows in the preamble count as a separate table.
MIN_TABLE_ROW_COUNT = 5
# A table without numbers needs this many rows to count as one of text answers.
MIN_ANSWER_ROW_COUNT = 12


class TableLayout:
    """The layout of the table whose first rows are `head`.

    `splits_sentences` means that the delimiter is whitespace, which also splits free text into cells.

    Attributes
    ----------
    names, notes : sequence
        The column names, and notes on the inferred layout.
    start : int
        The index in `head` of the first data row.
    numeric : list of int
        The indices of the columns that hold more numbers than text.
    """

    def __init__(
        self, head: Iterable[Row], read_options: ReadOptions, decimal: str, splits_sentences: bool = False
    ) -> None:
        self.decimal, self.sentinel_values, self._splits_sentences = (
            decimal,
            read_options.sentinel_values,
            splits_sentences,
        )
        self._rows = [[cell.strip() for cell in row] for row in head]
        top, first_row = self._profile_rows(), read_options.skip_rows + 1
        self.notes: list[str] = []
        if self._is_header(top) if read_options.header is None else read_options.header:
            self.start, header_indices = self._find_header_rows(top)
            names = _join_header_rows([self._rows[index] for index in header_indices])
        else:
            self.start = self._find_first_data_row(top)
            header_indices, names = self._find_commented_header() if read_options.header is None else ([], [])
            if header_indices:
                self.notes.append(
                    Note(
                        "commented_header",
                        "The names come from the comment above the data; --no-header skips it.",
                    )
                )
            elif read_options.header is None:
                self.notes.append(
                    Note(
                        "no_header",
                        "The first row is numeric and was read as data; --header reads it as names.",
                    )
                )
        if np.count_nonzero(self._number_counts[: min(top, self.start)] > 1) >= MIN_TABLE_ROW_COUNT:
            row = first_row + top
            raise InputError(_describe_second_table(row))
        if rows := format_names(
            first_row + index
            for index in range(self.start)
            if any(self._rows[index]) and index not in header_indices
        ):
            self.notes.append(
                Note("skipped_preamble", f"Skipped above the data: row {rows}; --skip-rows overrides that.")
            )
        # R's write.table omits the header cell of the row names.
        lacks_corner = 0 < len(names) == max(map(get_trimmed_length, self._body)) - 1 < self._width
        has_unique_labels = len({row[0] for row in self._body}) == len(self._body)
        corner = [""] * (
            lacks_corner and has_unique_labels and (not splits_sentences or self._has_row_labels(self.start))
        )
        self.names = corner + names or range(self._width)
        self.numeric += range(HEAD_COLUMNS, self._width)

    def _is_data_row(self, row: Row) -> bool:
        """Whether `row` is neither blank nor a comment. A full-width row labelled "% change" is data."""
        if not get_trimmed_length(row) or not COMMENT_PATTERN.match(row[0]):
            return bool(get_trimmed_length(row))
        has_row_label = (
            self.numeric[0] > 0 and len(row) == len(self.names) and not re.match(r"#\s*\d", row[0])
        )
        return has_row_label and any(is_number(parse_number(cell, self.decimal)) for cell in row)

    def parse_block(self, rows: Iterable[Row], first_row: int) -> RawBlock:
        """Parse the data rows among `rows`, which are numbered from `first_row`."""
        width, data_rows, cause, follows_separator = len(self.names), {}, "", False
        for index, row in enumerate(rows, first_row):
            if not self._is_data_row(row):
                follows_separator = True
                continue
            # A title or a source line after a blank line is text in every column, not a row label.
            is_title = follows_separator and len(row) < width and (len(row) == 1 or ": " in row[0])
            if is_title and self._is_text_cell(row[0]) and not DATE_PREFIX_PATTERN.match(row[0]):
                row = row[:1] * width
            # Discard the numbers in an annotation: a text row after a separator, or of another width.
            if follows_separator := (follows_separator or len(row) != width) and self._is_annotation_row(row):
                row = [cell * self._is_text_cell(cell) for cell in row[:width]]
                cause = cause or f"{_describe_second_table(index)}: "
            if (length := get_trimmed_length(row)) > width:
                raise InputError(f"{cause}row {index} has {length} cells, but the table has {width} columns")
            data_rows[index] = row[:width] + [""] * (width - len(row))
        columns = list(zip(*data_rows.values(), strict=True)) or [()] * width
        return parse_columns(columns, np.array(list(data_rows), dtype=int), self.decimal)

    def _is_text_cell(self, cell: str) -> bool:
        return parse_number(cell, self.decimal) is None and cell.strip() not in self.sentinel_values

    def _is_annotation_row(self, row: Row) -> bool:
        cells = [row[column] for column in self.numeric if column < len(row)]
        has_few_numbers = 2 * sum(is_number(parse_number(cell, self.decimal)) for cell in cells) < len(
            self.numeric
        )
        return has_few_numbers and any(map(self._is_text_cell, cells))

    def _profile_rows(self) -> int:
        """Count each row's numeric and text cells in the numeric columns; return the table's first row."""
        lengths, filled = np.array([[len(row), sum(map(bool, row))] for row in self._rows] or [[0, 0]]).T
        if not filled.any():
            raise InputError("the file is empty")
        columns = list(zip_longest(*(row[:HEAD_COLUMNS] for row in self._rows), fillvalue=""))
        head_block = parse_columns(columns, lengths, self.decimal)
        self._values, present = head_block.values, ~np.isnan(head_block.values)
        self._is_text = np.zeros_like(present)
        for column, texts in head_block.text_cells.items():
            self._is_text[:, column] = ~np.isin(texts, ["", *self.sentinel_values])
        if not present[len(present) // 2 :].any() and len(present) >= MIN_ANSWER_ROW_COUNT:
            # In a table without numbers, the values are the answers that repeat within a column.
            for column, texts in head_block.text_cells.items():
                _, inverse, counts = np.unique(texts, return_inverse=True, return_counts=True)
                present[:, column] |= self._is_text[:, column] & (counts[inverse] > 1)
            self._is_text &= ~present
        sizes = present.sum(axis=1)
        self._is_uncommented = np.array(
            [any(row) and not COMMENT_PATTERN.match(row[0]) for row in self._rows]
        )
        # If every numeric row starts with a comment character, that character belongs to the row labels.
        self._is_uncommented |= (sizes > 0) & ~sizes[self._is_uncommented].any()
        self._width = width = int(np.bincount(lengths, sizes * self._is_uncommented).argmax())
        # The body is a sample of rows that are data regardless of the preamble and the footer.
        body = np.flatnonzero(self._is_uncommented & (2 * sizes >= sizes[lengths == width].max(initial=1)))
        body = body[len(body) // 2 :][-20:]
        self._body, self._body_has_fractions = (
            [self._rows[index] for index in body],
            _has_fractions(head_block.values[body, 1:]),
        )
        self._occupied = ((present | self._is_text)[body].sum(0) > 0).tolist()
        self.numeric = np.flatnonzero((present[body].sum(0) > self._is_text[body].sum(0))[:width]).tolist()
        if not (numeric_column_count := len(self.numeric)):
            raise InputError("found no column of numbers; a table may need --delimiter or --skip-rows")
        number_counts, text_counts = (
            cells[:, self.numeric].sum(1) * self._is_uncommented for cells in (present, self._is_text)
        )
        self._number_counts, self._text_counts = number_counts, text_counts
        # Titles and export metadata fill too few columns, or have another width.
        is_name_row = self._is_uncommented & (number_counts == 0) & (filled >= max(width - 1, 2))
        fills_columns = is_name_row | (
            number_counts + text_counts >= max(numeric_column_count / 2, min(numeric_column_count, 2))
        )
        has_table_width = np.where(
            text_counts > 0,
            (abs(lengths - width + 0.5) < 1) | (not self._splits_sentences),
            lengths >= width - 1,
        )
        return int(
            np.argmax(
                fills_columns & has_table_width
                if (fills_columns & has_table_width).any()
                else self._is_uncommented
            )
        )

    def _has_row_labels(self, start: int) -> bool:
        """Whether, from row `start` on, column 0 holds text, or distinct integer or increasing numbers."""
        cells = self._values[start:, 0][self._number_counts[start:] > 0]
        is_index_like = not _has_fractions(cells) or (len(cells) > 5 and all(cells[1:] > cells[:-1]))
        return self.numeric[0] > 0 or (len(np.unique(cells)) == len(cells) > 1 and is_index_like)

    def _is_header(self, index: int) -> bool:
        """Whether the row at `index` holds column names, as opposed to data with an invalid cell."""
        row, number_counts, text_counts = (
            self._rows[index],
            self._number_counts[index],
            self._text_counts[index],
        )
        if (not row[0] or {len(row) + 1} == set(map(len, self._body))) and self._has_row_labels(index + 1):
            return True
        finite_values = self._values[index, self.numeric][np.isfinite(self._values[index, self.numeric])]
        # Numeric names are integers, or increasing like wavelengths and times.
        are_integers, are_increasing = (
            not _has_fractions(finite_values),
            number_counts > 2 and all(finite_values[1:] > finite_values[:-1]),
        )
        if text_counts:
            return bool(text_counts > number_counts or are_integers or are_increasing)
        # For example "gene, 1, 2, 3": a first cell without digits, then distinct numbers. Increasing
        # numbers may be accompanied by several text cells, as in "country, code, 1960, 1961, 1962".
        label_count = max(self._is_text[index].sum(), 1) if are_increasing else 1
        name_count = min(get_trimmed_length(row), HEAD_COLUMNS) - label_count
        if re.search(r"\d", row[0]) or not len(set(finite_values)) == name_count > 1:
            return False
        is_arithmetic_sequence = are_increasing and len(set(np.diff(finite_values))) == 1
        return bool(
            (are_integers and (is_arithmetic_sequence or self._body_has_fractions))
            or ((are_integers or are_increasing) and self._is_label_column_header(index))
        )

    def _is_label_column_header(self, index: int) -> bool:
        """Whether the row starts with an alphabetic cell, while every body row's label contains a digit."""
        return all(re.search(r"\d", row[0]) for row in self._body) and self._rows[index][0].isalpha()

    def _find_header_rows(self, top: int) -> tuple[int, list[int]]:
        """Return the index of the first data row, and the indices of the rows that form the column names."""
        # Rows of groups, names and units may be consecutive. In export metadata, numbers accompany text.
        number_counts, text_counts, last = self._number_counts, self._text_counts, top
        for index in takewhile(
            lambda index: text_counts[index] or not number_counts[index], range(top + 1, len(text_counts))
        ):
            if text_counts[index] == len(self.numeric) or (
                text_counts[index] > number_counts[index] == 0 == number_counts[last + 1 : index].sum()
            ):
                last = index
        # A numeric row, such as depths, may disambiguate repeated names.
        if 2 * len(set(self._rows[last])) <= self._width + 1 and last + 1 < len(text_counts):
            last += self._is_label_column_header(last + 1)
        run = [*takewhile(self._is_uncommented.__getitem__, range(last, top - 1, -1))][::-1]
        run = [index for index in run if get_trimmed_length(self._rows[index]) <= self._width] or run
        # Ties in the number of distinct names go to the first row, since units follow the header; but
        # to the last row below export metadata, which mix numbers and text.
        if any(number_counts[index] and text_counts[index] for index in run[:-1]):
            run.reverse()
        # Survey tools export a row of JSON objects, which are distinct but are not names.
        run = [
            index for index in run if not all(cell[:2] == '{"' for cell in self._rows[index] if cell)
        ] or run
        run.sort(
            key=lambda index: -len(set(compress(self._rows[index], self._is_text[index] & self._occupied)))
        )
        header_indices = run[:1]
        for index in run[1:]:
            # Join a row if it adds 40% more distinct names, or lies above and makes all names distinct.
            before, after = (
                self._count_distinct_names(header_indices),
                self._count_distinct_names([*header_indices, index]),
            )
            header_indices += [index] * (
                after >= 1.4 * before or (index < header_indices[0] and before < after == sum(self._occupied))
            )
        return last + 1, sorted(header_indices)

    def _count_distinct_names(self, rows: list[int]) -> int:
        return len(set(compress(_join_header_rows([self._rows[index] for index in rows]), self._occupied)))

    def _find_first_data_row(self, index: int) -> int:
        """Extend a headerless table upwards over mostly empty rows, as in a lower triangular matrix."""
        while index and self._number_counts[index - 1] > self._text_counts[index - 1] == 0:
            if len(self._rows[index - 1]) not in (self._width, len(self._rows[index]) - 1):
                break
            index -= 1
        return index

    def _find_commented_header(self) -> tuple[list[int], Row]:
        """Find a comment directly above the data with one name per column, as numpy.savetxt writes."""
        candidates: list[tuple[list[int], Row]] = [([], [])]
        for index in (
            index for index in (self.start - 1, self.start - 2) if index >= 0 and any(self._rows[index])
        ):
            first, *rest = self._rows[index]
            names = (
                rest
                if self._splits_sentences and not first.strip("#%/")
                else [first.lstrip("#/ ") or first, *rest]
            )
            has_table_width = self._width - self._has_row_labels(self.start) <= len(names) <= self._width
            is_mostly_text = (
                2 * self._is_text[index].sum() > min(len(names), HEAD_COLUMNS)
                and not self._is_uncommented[index]
            )
            is_sentence = any(map(SENTENCE_TOKEN_PATTERN.fullmatch, " ".join(names).split())) and (
                self._splits_sentences or first != "#"
            )
            if has_table_width and is_mostly_text and not is_sentence:
                candidates.append(([index], names))
        return max(candidates, key=lambda option: len(set(option[1])))


def _describe_second_table(row: int) -> str:
    return (
        f"a second table seems to start at row {row} (--max-rows {row - 1} reads the first, "
        f"--skip-rows {row - 1} the second)"
    )


def get_trimmed_length(row: Row) -> int:
    """Return the length of `row` without its trailing empty cells."""
    length = len(row)
    while length and not row[length - 1].strip():
        length -= 1
    return length


def _has_fractions(values: np.ndarray) -> bool:
    return bool(((values != np.rint(values)) & ~np.isnan(values)).any())


def _join_header_rows(rows: list[Row]) -> Row:
    """Join `rows` into one name per column. Empty cells are forward-filled, to expand merged cells."""
    filled_rows: list[Iterable[str]] = [accumulate(row, lambda left, cell: cell or left) for row in rows]
    return (
        [" ".join(parts).strip() for parts in zip_longest(*filled_rows, fillvalue="")]
        if rows[1:]
        else rows[0]
    )
