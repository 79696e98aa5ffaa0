"""Single-pass profile of a `RawTable`: which columns hold measurements, and which rows are samples."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from gti_framework.base.arrays import Mask, Vector
from gti_framework.io.tables.raw_table import RawBlock, RawTable

# Integer columns with these names are identifiers or dates, in any row order.
IDENTIFIER_PATTERN = re.compile(
    r"(?i)(.*[ _.-]|[eprsu])?id|.*(?-i:[a-z]I)d|id[ _.]\D+|.*[ _.]n[or]\.?|seqn|mrn|date|datetime|timestamp"
    r"|year|yr|quarter|month|week|day|hour|minute|(sub|subj|subject|participant|respondent|patient|trial"
    r"|beep|prompt|wave|occasion|session|record"
    r"|(study|site|person|user|case|sample)(?=.))[ _.]?(id|no|nr|num|number|code|key|index|#)?"
)
# Nearly monotone columns with these names, with or without a unit, are time axes.
TIME_NAME_PATTERN = re.compile(
    r"(?i)(ts?|time|date|datetime|timestamp|elapsed|sec(ond)?s?|year|month|week|day|index|row|sample|frame"
    r"|step|obs|no|nr|#)(\W.*|_(\w{1,5}|seconds|elapsed|decimal))?"
)
MONTH_NAMES = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
DATE_PATTERN = re.compile(rf"(?i)\d+($|[-/:.]\w| ?[qmw]\d| ?{MONTH_NAMES})|({MONTH_NAMES}|q\d)\w*\W+\d")
TOTAL_PATTERN = re.compile(r"(?i:((grand|sub) ?)?totals?\W*)")
SUMMARY_PATTERN = re.compile(rf"(?i){TOTAL_PATTERN.pattern}|(sum|mean|average)\W*")
# These are also proper names ("Max", "SE"), so they count only near a row that matches `SUMMARY_PATTERN`.
STATISTIC_PATTERN = re.compile(r"(?i)(n|count|median|min|max)(imum)?|s[de]m?|st(an)?d.*|var(iance)?")
# With fewer rows, measurements can be evenly spaced by chance.
MIN_COUNTER_ROWS = 6
# Relative tolerance for equal steps, because saved time axes are rounded.
STEP_TOLERANCE = 0.01
# An all-integer first row is metadata if its probability as a sample is below this level.
METADATA_ROW_LEVEL = 1e-4
# Rows kept at each end of the table to classify its columns.
END_ROW_COUNT = 200
# A text column with more distinct values is not a rating scale.
MAX_ANSWER_COUNT = 12


class ExclusionReason(StrEnum):
    """Why a column is not a node. The value is the wording in the note."""

    TEXT = "dates or text"
    EMPTY = "empty"
    LABEL = "row counter, time or identifier"


class ParseError(NamedTuple):
    """The first cell of a column that is text or infinite."""

    row_number: int
    text: str
    is_text_row: bool


class ColumnProfile:
    """Per-column counts over the blocks passed to `add_block`, and the rows at both ends of the table.

    Attributes
    ----------
    parse_errors : dict
        Maps the index of each column with a text or infinite cell to its first `ParseError`.
    end_row_numbers, end_values : ndarray
        The numbers and the values of the first and last `END_ROW_COUNT` rows.
    row_labels : dict
        Maps the number of each row at either end of a block to its first text cell.
    """

    def __init__(self, raw_table: RawTable) -> None:
        column_count = len(raw_table.names)
        self.names, self.row_count, self._index = raw_table.names, 0, raw_table.index
        self.number_counts, self.text_counts = np.zeros((2, column_count), dtype=int)
        self.parse_errors: dict[int, ParseError] = {}
        self.end_row_numbers, self.end_values = np.empty(0, int), np.empty((0, column_count))
        self.row_labels: dict[int, str] = {}
        self._column_sums = np.zeros(column_count)
        self._end_texts: dict[int, np.ndarray] = {}
        self._exclusion_reasons: dict[int, ExclusionReason] | None = None

    @np.errstate(over="ignore", invalid="ignore")
    def add_block(self, block: RawBlock) -> None:
        self.row_count, self.number_counts = self.row_count + len(block), self.number_counts + len(block)
        ends = _select_ends(np.arange(len(block)))
        self.end_row_numbers = _select_ends(np.concatenate([self.end_row_numbers, block.row_numbers[ends]]))
        self.end_values = _select_ends(np.concatenate([self.end_values, block.values[ends]]))
        for column, texts in reversed(block.text_cells.items()):
            self._end_texts[column] = _select_ends(
                np.append(self._end_texts.get(column, texts[:0]), texts[ends])
            )
            self.row_labels |= {int(block.row_numbers[row]): texts[row] for row in ends if texts[row]}
        # Only a column whose sum is not finite can have missing, text or infinite cells.
        for column in np.flatnonzero(~np.isfinite(sums := block.values.sum(axis=0))).tolist():
            sums[column] = np.nansum(block.values[:, column])
            self._inspect_column(block, column)
        self._column_sums, self._exclusion_reasons = self._column_sums + sums, None

    def _inspect_column(self, block: RawBlock, column: int) -> None:
        values, is_text = block.values[:, column], block.text_cells.get(column, np.array("")) != ""
        self.number_counts[column] -= np.isnan(values).sum()
        self.text_counts[column] += is_text.sum()
        for row in np.flatnonzero(np.isinf(values) | is_text)[: column not in self.parse_errors]:
            self.parse_errors[column] = ParseError(
                int(block.row_numbers[row]),
                str(block.get_cells(column)[row]),
                bool(np.isnan(block.values[row]).all()),
            )

    @np.errstate(over="ignore", invalid="ignore")
    def find_metadata_rows(self, columns: Sequence[int]) -> tuple[list[int], list[int]]:
        """Return the numbers of the leading and trailing rows that are not samples of `columns`.

        These are rows of codes, totals, footers, and rows with a text label in a column of dates.
        """
        numbers, index, values = self.end_row_numbers.tolist(), self._index, self.end_values
        texts = np.asarray(index) if index is not None and isinstance(index[0], str) else None
        labels = [self.row_labels.get(row, "") if texts is None else str(texts[row - 1]) for row in numbers]
        first_reason = self.exclusion_reasons.get(0)
        date_count = sum(map(bool, map(DATE_PATTERN.match, labels)))
        has_dates = 2 * date_count > len(numbers) or first_reason == ExclusionReason.LABEL
        has_summary = any(map(SUMMARY_PATTERN.fullmatch, labels[-10:]))

        def has_metadata_label(row: int) -> bool:
            label = labels[row] if texts is not None or np.isnan(values[row, 0]) else ""
            return label.endswith(":") or (has_dates and bool(label) and not re.search(r"\d", label))

        def is_footer(row: int) -> bool:
            label = labels[row]
            is_comment = label and not DATE_PATTERN.match(label) and np.isnan(values[row]).all()
            # A label that occurs in many rows, such as the rating "average", is a value.
            is_summary = SUMMARY_PATTERN.fullmatch(label) or STATISTIC_PATTERN.fullmatch(label)
            is_summary = is_summary if labels.count(label) < 3 else None
            # In a text column, a quantile label such as "25%" has been parsed as a number.
            is_quantile = not label and first_reason == ExclusionReason.TEXT and 0 < values[row, 0] < 1
            return bool(
                is_comment or has_metadata_label(row) or (has_summary and (is_summary or is_quantile))
            )

        leading = [numbers[row] for row in takewhile(has_metadata_label, range(len(numbers)))]
        trailing = [numbers[row] for row in takewhile(is_footer, reversed(range(len(numbers))))][::-1]
        leading = leading or numbers[: self._has_leading_code_row(columns)]
        trailing = trailing or numbers[-1:] * self._has_trailing_total(columns)
        return (leading, trailing) if len(leading + trailing) < len(numbers) else ([], [])

    def _has_leading_code_row(self, columns: Sequence[int]) -> bool:
        """Return whether only the first row is all integers, and is out of range or improbable."""
        values = self.end_values[:, columns]
        if len(columns) < 2 or self.row_count < 2 * MIN_COUNTER_ROWS or np.modf(values[0])[0].any():
            return False
        first, rest, is_integer = values[0], values[1:], np.modf(values)[0] == 0
        is_out_of_range = np.abs(first - rest[0]) > np.fmax.reduce(rest) - np.fmin.reduce(rest)
        # Price indices all start from one base, such as 100, and that row is a sample.
        is_improbable = np.ptp(first) > 0 and is_integer.mean(axis=0).prod() < METADATA_ROW_LEVEL
        return bool((is_out_of_range.any() or is_improbable) and not is_integer[1:].all(axis=1).any())

    def _has_trailing_total(self, columns: Sequence[int]) -> bool:
        """Return whether the last row equals the sum of the other rows in all `columns`."""
        last = self.end_values[-1, columns]
        is_testable = self.row_count >= MIN_COUNTER_ROWS and np.count_nonzero(last) >= 2
        return bool(
            is_testable and (np.abs(self._column_sums[columns] - 2 * last) <= 1e-3 * np.abs(last)).all()
        )

    def has_repeated_values(self, column: int) -> bool:
        """Return whether the distinct values of `column` occur at least twice on average."""
        return 2 * len(np.unique(self.end_values[:, column])) <= len(self.end_values)

    def has_group_names(self, column: int) -> bool:
        """Return whether `column` holds a few distinct texts, other than dates, that each fill many rows."""
        texts = [text for text in self._end_texts.get(column, ()) if text]
        return 1 < len(set(texts)) <= len(texts) / MIN_COUNTER_ROWS and not DATE_PATTERN.match(texts[0])

    def find_answer_columns(self) -> dict[int, list[str]]:
        """Return the distinct texts of each column that shares a few repeated answers with another column."""
        answers = {
            column: set(texts) - {""}
            for column, texts in self._end_texts.items()
            if self.has_group_names(column) and len(set(texts)) <= MAX_ANSWER_COUNT
        }
        counts = Counter(text for texts in answers.values() for text in texts)
        return {
            column: sorted(texts)
            for column, texts in sorted(answers.items())
            if 2 * sum(counts[text] > 1 for text in texts) > len(texts)
        }

    def is_sort_key(self, column: int) -> bool:
        """Return whether `column` holds a few integers, each in one long run."""
        values = self.end_values[:, column]
        run_count = 1 + np.count_nonzero(values[1:] != values[:-1])
        has_long_runs = 1 < run_count <= len(values) / (2 * MIN_COUNTER_ROWS)
        return bool(has_long_runs and run_count == len(np.unique(values)) and not np.modf(values)[0].any())

    @property
    def exclusion_reasons(self) -> dict[int, ExclusionReason]:
        """The columns that hold no measurements in the blocks added so far, by index."""
        if self._exclusion_reasons is None:
            self._exclusion_reasons = self._classify_columns()
        return self._exclusion_reasons

    @np.errstate(over="ignore", invalid="ignore")
    def _classify_columns(self) -> dict[int, ExclusionReason]:
        values = self.end_values
        later, earlier = values[1:], values[:-1]
        rises, falls = np.add.reduce([later > earlier, later < earlier], axis=1, dtype=np.int16)
        # A counter or a time axis restarts with each subject, but otherwise moves in one direction.
        forward, backward = np.maximum(rises, falls).tolist(), np.minimum(rises, falls).tolist()
        is_integer = np.logical_not((np.abs(values - np.rint(values)) > 0).any(axis=0))
        is_measured = (np.minimum(rises, falls) > len(later) / 6) & self._find_typical_columns(is_integer)
        reasons: dict[int, ExclusionReason] = {}
        key_count = 0
        for column, name in enumerate(map(str, self.names)):
            # Keys are leading integer columns, where the measurements have fractions or few distinct values.
            may_be_key = is_integer[column] and key_count == column and not self.text_counts[column]
            may_be_key = may_be_key and (
                is_integer[column:].mean() < 0.5
                or (not self.has_repeated_values(column) and self.has_repeated_values(-1))
            )
            if name in ("", "Unnamed: 0"):
                has_key_name = column == 0
            else:
                has_key_name = bool(is_integer[column] and IDENTIFIER_PATTERN.fullmatch(name))
            if self.text_counts[column] > self.number_counts[column]:
                reasons[column] = ExclusionReason.TEXT
            elif not self.number_counts[column]:
                reasons[column] = ExclusionReason.EMPTY
            elif (
                (has_key_name and not is_measured[column])
                or (
                    forward[column] > 9 * backward[column]
                    and TIME_NAME_PATTERN.fullmatch(name)
                    and self.row_count >= 2 * MIN_COUNTER_ROWS
                )
                or (may_be_key and _is_nested_counter(values[:, :column], values[:, column]))
                or (
                    (may_be_key or forward[column] > 2 * backward[column])
                    and _is_counter(values[:, column], is_integer[column], bool(may_be_key))
                )
            ):
                # Slowly changing columns before a counter are its outer keys: animals, blocks or months.
                labels = range(column + 1) if key_count == column else [column]
                reasons = dict.fromkeys(labels, ExclusionReason.LABEL) | reasons
            # A 0/1 flag can also change slowly, but is not a key.
            is_slow = may_be_key and forward[column] + backward[column] < len(later) / 4
            is_outer_key = is_slow and (values[:, column] > 1).any()
            key_count += bool(key_count == column and (column in reasons or is_outer_key))
        return reasons

    def _find_typical_columns(self, is_integer: Mask) -> Mask:
        """Return the mask of the columns with the majority's type and range, or with values no key has."""
        ordered = np.sort(self.end_values, axis=0)
        bounds = np.nan_to_num([ordered[0], np.fmax.reduce(ordered)])
        is_filled = self.number_counts >= self.number_counts.max(initial=0) / 2
        median_bounds = np.median(bounds[:, is_filled], axis=1)[:, None]
        is_typical = (np.abs(bounds - median_bounds) <= np.ptp(median_bounds) / 3).all(axis=0)
        is_typical &= is_integer == (is_integer.mean() > 0.5)
        tie_fractions = (ordered[1:] == ordered[:-1]).sum(axis=0) / len(ordered)
        return np.where(
            is_integer, is_typical & (tie_fractions > 0), is_typical | (bounds[0] < 0) | (tie_fractions > 0.2)
        )


def _select_ends(rows: np.ndarray) -> np.ndarray:
    if len(rows) <= 2 * END_ROW_COUNT:
        return rows
    return np.concatenate([rows[:END_ROW_COUNT], rows[-END_ROW_COUNT:]])


def _is_counter(values: Vector, is_integer: bool, may_be_key: bool) -> bool:
    """Return whether `values` are too regular to be measurements, regardless of the column's name."""
    steps = np.diff(values := values[np.isfinite(values)])
    if len(values) < MIN_COUNTER_ROWS or not steps.any():
        return False
    if not is_integer or len(values) < 2 * MIN_COUNTER_ROWS:
        # The rounding error of a monthly decimal year cancels over twelve steps.
        is_decimal_year = (
            len(values) > 48 and steps.min() >= 0 and _compute_regularity(values[12:] - values[:-12]) > 0.95
        )
        return bool(is_decimal_year or _compute_regularity(steps) > 1 - STEP_TOLERANCE)
    # A table sorted by a rating or a count has few runs, of unequal lengths.
    run_lengths = np.unique(values, return_counts=True)[1]
    is_grouped = len(run_lengths) > 20 or _compute_regularity(run_lengths) > 0.5 or values[0] > 100
    is_serial = steps.min() >= 0 and np.mean(steps > 1) < 0.5 and (values[0] % 100 <= 1 or values[0] > 1000)
    # Random integers in this range would have at least ten expected collisions.
    is_unique_key = len(run_lengths) == len(values) and len(values) ** 2 > 20 * np.ptp(values)
    return bool(
        _compute_regularity(steps) > 0.7 or (may_be_key and ((is_serial and is_grouped) or is_unique_key))
    )


def _is_nested_counter(outer_keys: np.ndarray, values: Vector) -> bool:
    """Return whether `values` increase, possibly with skips, wherever the `outer_keys` stay the same."""
    is_same_run = (outer_keys[1:] == outer_keys[:-1]).all(axis=1) & outer_keys.any()
    steps = np.diff(values)[is_same_run]
    return bool(
        len(steps) >= 4 * MIN_COUNTER_ROWS
        and np.mean(steps > 0) > 1 - STEP_TOLERANCE
        and np.median(steps) == 1
    )


def _compute_regularity(steps: np.ndarray) -> float:
    """Return the fraction of `steps` within `STEP_TOLERANCE` of their median."""
    median = np.sort(steps)[len(steps) // 2]
    return float(np.mean(np.abs(steps - median) < STEP_TOLERANCE * abs(median)))
