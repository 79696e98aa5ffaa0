"""Extraction of the numeric `Table` from a `RawTable`, with a note for each excluded row and column."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np

from gti_framework.base.arrays import SAVED_MATRIX_TOLERANCE, Indices
from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names, resolve_column_names
from gti_framework.base.notes import Note
from gti_framework.io.tables.column_profile import ColumnProfile, ExclusionReason, ParseError
from gti_framework.io.tables.raw_table import (
    BLOCK_CELLS,
    MAX_LABEL_COLUMNS,
    RawBlock,
    RawTable,
    check_node_count,
    check_row_count,
)
from gti_framework.io.tables.table import Table

MIN_ROW_COUNT = 3
VALUE_NAME_PATTERN = re.compile(r"(?i)\w*value|val|reading|measurement")
UNCERTAINTY_NAME_PATTERN = re.compile(
    r"(?i)(\w+[ _.])?(se|sd|sem|std\w*|err(or)?|uncertainty|moe|lower|upper)"
)
# A year, alone or as the start of a date, a month or a quarter.
TIME_LABEL_PATTERN = re.compile(r"(18|19|20)\d\d([-/ ]?[MQ]\d\d?|-\d\d(-\d\d.*)?)?")
GROUP_NAME_PATTERN = re.compile(
    r"(?i)(sub|subj|subject|participant|patient|session|run|site|group|condition|batch)[ _.]?(id)?"
)


def clean_table(
    raw_table: RawTable, selected: Sequence[int] | None = None, required: Sequence[int] = ()
) -> Table:
    """Return the table of the `selected` columns, by default all, that hold measurements.

    The `required` columns are never excluded. The columns are classified from the first block, and one pass
    both verifies that and accumulates the statistics. A second pass is needed only if it was wrong.
    """
    if not raw_table.names:
        raise InputError("a graph needs at least 2 columns of numbers, but the table is empty")
    selected = range(len(raw_table.names)) if selected is None else selected
    check_node_count(len(selected), MAX_LABEL_COLUMNS)
    profile, table, provisional = _profile_table(raw_table, selected, required)
    leading, trailing = profile.find_metadata_rows(provisional)
    notes = []
    if (leading or trailing) and not _is_symmetric(table, profile):
        numbers = format_names(leading + trailing)
        notes = [Note("excluded_rows", f"Excluded rows (codes, comments, totals or means): row {numbers}.")]
        bounds = max(leading, default=0), min(trailing, default=np.inf)
        raw_table = raw_table.map_blocks(lambda block: block.select_rows_between(*bounds))
        profile, table, provisional = _profile_table(raw_table, selected, required)

    optional = set(selected) - set(required)
    reasons = {column: why for column, why in sorted(profile.exclusion_reasons.items()) if column in optional}
    if (kept := [column for column in selected if column not in reasons]) != provisional:
        table = _select_columns(raw_table, kept)
    notes += (exclusions := _describe_exclusions(profile, reasons))
    if suggestion := _suggest_levels(profile, reasons):
        if len(kept) < 2:
            raise InputError(f"a graph needs at least 2 columns of numbers, and {suggestion}")
        notes.append(Note("levels_suggestion", f"{suggestion[0].upper()}{suggestion[1:]}."))
    _check_wide_format(profile, reasons, kept)
    if len(kept) < 2:
        details = " ".join([f"but the table has {len(kept)}.", *exclusions]).rstrip(".")
        raise InputError(f"a graph needs at least 2 columns of numbers, {details}")
    notes += _suggest_groups(profile, reasons, [column for column in kept if column in optional])
    check_node_count(len(kept))
    if errors := [
        (profile.parse_errors[column], column) for column in kept if column in profile.parse_errors
    ]:
        raise InputError(_describe_parse_error(raw_table, *min(errors)))
    if _is_symmetric(table, profile):
        raise InputError(
            "the table is square and symmetric, so its rows are not samples; for a covariance use "
            "--covariance with --n-samples (gti.Moments), and for a matrix to deconvolve --filter-matrix"
        )
    if (row_count := table.statistics.nonempty_row_count) < MIN_ROW_COUNT:
        raise InputError(
            f"a fit needs at least {MIN_ROW_COUNT} rows of samples, but the table has {row_count}; "
            "use --transpose if the nodes are in rows"
        )
    if row_count < len(kept) and not required and _are_time_labels(table.nodes):
        raise InputError(
            f"the {len(kept)} columns are named by times ({table.nodes[0]} to {table.nodes[-1]}), "
            f"and there are only {row_count} rows; use --transpose if the nodes are in rows, "
            "or name the nodes with --columns"
        )
    if row_count < profile.row_count:
        notes.append(Note("empty_rows", f"Used the {row_count} non-empty rows of {profile.row_count}."))
    first, last = profile.end_row_numbers[[0, -1]].tolist()
    return replace(
        table,
        notes=(*raw_table.notes, *table.notes, *notes),
        iterate_row_numbers=partial(_iterate_row_numbers, raw_table, first, last, profile.row_count),
    ).with_statistics(table.statistics)


def _iterate_row_numbers(raw_table: RawTable, first: int, last: int, count: int) -> Iterator[Indices]:
    """Return the source row numbers in chunks. `raw_table` is read only if they are not consecutive."""
    if last - first >= count:
        return (block.row_numbers for block in raw_table.iterate_blocks())
    return (
        first + np.arange(start, min(start + BLOCK_CELLS, count)) for start in range(0, count, BLOCK_CELLS)
    )


def _profile_table(
    raw_table: RawTable, selected: Sequence[int], required: Sequence[int]
) -> tuple[ColumnProfile, Table, list[int]]:
    """Return the profile, and the table and indices of the columns that the first block does not exclude."""
    profile, kept = ColumnProfile(raw_table), list[int]()

    def iterate_profiled_blocks() -> Iterator[RawBlock]:
        for block in filter(len, raw_table.iterate_blocks()):
            profile.add_block(block)
            check_row_count(profile.row_count, len(kept))
            yield block

    if (first := next(blocks := iterate_profiled_blocks(), None)) is None:
        raise InputError("the table has no rows of data")
    excluded = profile.exclusion_reasons.keys() - required
    kept = [column for column in selected if column not in excluded]
    single_pass = _select_columns(replace(raw_table, iterate_blocks=lambda: chain([first], blocks)), kept)
    return profile, _select_columns(raw_table, kept).with_statistics(single_pass.statistics), kept


def _select_columns(raw_table: RawTable, columns: list[int]) -> Table:
    names, notes = resolve_column_names(raw_table.names)
    if unnamed := format_names(names[column] for column in columns if raw_table.names[column] == ""):
        notes += (Note("unnamed_columns", f"Columns without a header were named by position: {unnamed}."),)
    selection = slice(None) if columns == list(range(len(names))) else columns
    return Table(
        tuple(names[column] for column in columns),
        lambda: (block.values[:, selection] for block in filter(len, raw_table.iterate_blocks())),
        notes,
    )


def _describe_exclusions(profile: ColumnProfile, reasons: dict[int, ExclusionReason]) -> list[Note]:
    """Return one note per reason. Columns that are both unnamed and empty are not reported."""
    names, notes = resolve_column_names(profile.names)[0], []
    for reason in ExclusionReason:
        columns = [column for column in reasons if reasons[column] == reason]
        if reason == ExclusionReason.EMPTY:
            columns = [column for column in columns if profile.names[column] != ""]
        if listing := format_names(names[column] for column in columns):
            notes.append(Note("excluded_columns", f"Excluded columns ({reason}): {listing}."))
    return notes


def _suggest_levels(profile: ColumnProfile, reasons: dict[int, ExclusionReason]) -> str | None:
    """Return advice on `levels` if several excluded columns share their text answers."""
    names = resolve_column_names(profile.names)[0]
    answers = {column: texts for column, texts in profile.find_answer_columns().items() if column in reasons}
    if len(answers) < 2:
        return None
    return (
        f"the columns {format_names(names[column] for column in answers)} hold text answers "
        f"({format_names(next(iter(answers.values())))}); list those in ascending order with --levels"
    )


def _check_wide_format(profile: ColumnProfile, reasons: dict[int, ExclusionReason], kept: list[int]) -> None:
    """Raise if the `kept` columns hold a single quantity beside repeated keys."""
    names, labels = resolve_column_names(profile.names)[0], profile.row_labels
    keys = [column for column in reasons if reasons[column] != ExclusionReason.EMPTY]
    has_repeated_keys = len(keys) > 1 or 0 < 2 * len(set(labels.values())) <= len(labels)
    # Repeated values, such as a sensor's coordinates, are attributes of the key and not measurements.
    measured = (str(names[column]) for column in kept if not profile.has_repeated_values(column))
    if keys and has_repeated_keys and (len(kept) == 1 or _is_one_quantity(list(islice(measured, 4)))):
        raise InputError(
            "the table seems to be in long format, with one column of values beside "
            f"{format_names(names[column] for column in keys)}; a graph needs at least 2 columns, one for "
            "each node, so pivot it (DataFrame.pivot, or pivot_wider in R)"
        )


def _is_one_quantity(names: list[str]) -> bool:
    """Return whether `names` are one generic value column, or one column with its error or bounds."""
    values = [name for name in names if not UNCERTAINTY_NAME_PATTERN.fullmatch(name)]
    return len(values) == 1 and (1 < len(names) < 4 or bool(VALUE_NAME_PATTERN.fullmatch(values[0])))


def _suggest_groups(
    profile: ColumnProfile, reasons: dict[int, ExclusionReason], nodes: list[int]
) -> list[Note]:
    """Return notes on the columns that may be group labels."""
    names, notes = resolve_column_names(profile.names)[0], []
    candidates = [
        column
        for reason, is_candidate in (
            (ExclusionReason.LABEL, profile.has_repeated_values),
            (ExclusionReason.TEXT, profile.has_group_names),
        )
        for column in reasons
        if reasons[column] == reason and is_candidate(column)
    ]
    # A node's name and values are not sufficient evidence to exclude it.
    for column in nodes:
        has_group_name = GROUP_NAME_PATTERN.fullmatch(str(names[column]))
        if (has_group_name and profile.has_repeated_values(column)) or profile.is_sort_key(column):
            notes.append(Note("label_node", f"The column {names[column]} is a node, but resembles a label."))
            candidates.append(column)
    for column in candidates[:1]:
        message = (
            f"If the rows are grouped, --groups {names[column]} gives each group its own mean and scale."
        )
        notes.append(Note("group_suggestion", message))
    return notes


def _describe_parse_error(raw_table: RawTable, error: ParseError, column: int) -> str:
    row, text = error.row_number, error.text[:40]
    if error.is_text_row:
        return (
            f"a second table seems to start at row {row}, where {text!r} separates rows of numbers; keep one "
            f"table (--max-rows {row - 1} reads the first, --skip-rows {row - 1} the second), "
            "or pass the text to --missing if it denotes a missing value"
        )
    index = "" if raw_table.index is None else f" (index {raw_table.index[row - 1]})"
    return (
        f"row {row}{index}, column {str(raw_table.names[column])!r}: {text!r} is not a finite number; "
        "exclude the column with --drop, or pass the text to --missing if it denotes a missing value"
    )


def _are_time_labels(names: Sequence[Hashable]) -> bool:
    return all(TIME_LABEL_PATTERN.fullmatch(str(name)) for name in names)


def _is_symmetric(table: Table, profile: ColumnProfile) -> bool:
    """Return whether `table` is a symmetric matrix or one triangle of it."""
    if profile.row_count != len(table.nodes):
        return False
    values = table.to_array()
    with np.errstate(over="ignore", invalid="ignore"):
        # The tolerance is bounded by the range, so samples with a large common offset do not pass.
        is_asymmetric = np.abs(values - values.T) > SAVED_MATRIX_TOLERANCE * np.minimum(
            np.abs(values), np.ptp(values)
        )
    return bool(np.isfinite(np.fmax(values, values.T)).all() and not is_asymmetric.any())
