"""Conversion of ordered text answers to numbers: Yes and No, labelled scale points and declared levels."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gti_framework.base.names import find_column_indices, resolve_column_names
from gti_framework.io.tables.cells import parse_number
from gti_framework.io.tables.raw_table import RawBlock, RawTable

# Maps column names to their levels in ascending order. The key `ANY_COLUMN` serves every matching column.
type Levels = Mapping[str, Sequence[str]]
ANY_COLUMN = "*"
BINARY_ANSWERS = ({"no": 0.0, "yes": 1.0}, {"n": 0.0, "y": 1.0})
# "1 - Not at all", "5 = Very much", "2 (rarely)" and "Agree (4)", but not the dates "1-Jan" and "1 Jan".
LABELLED_POINT_PATTERN = re.compile(
    r"(-?\d{1,2})(?:\s+[-–—]\s+|\s*[=:]\s*|[.)]\s+|\s*\()[^\W\d].*|[^\W\d][^()]*\((-?\d{1,2})\)"
)


def parse_levels(value: Any) -> dict[str, tuple[str, ...]]:
    """Normalize a mapping, a list of levels, or strings "a,b,c" and "column=a,b,c" to `Levels`."""
    if not isinstance(value, Mapping):
        items = [str(item) for item in value] if isinstance(value, list | tuple) else [str(value)]
        if len(items) > 1 and not all("," in item for item in items):
            value = {ANY_COLUMN: items}
        else:
            value = dict(
                item.partition("=")[::2] if re.match(r"[^,=]+=", item) else (ANY_COLUMN, item)
                for item in items
            )
    levels = {}
    for column, entries in value.items():
        entries = entries if isinstance(entries, list | tuple) else str(entries).split(",")
        texts = levels[str(column).strip()] = tuple(str(entry).strip() for entry in entries)
        if len(set(map(str.casefold, texts))) < max(len(texts), 2):
            raise ValueError(f"give at least 2 distinct levels in ascending order, not {', '.join(texts)}")
    return levels


def resolve_level_columns(raw_table: RawTable, levels: Levels) -> dict[int, Sequence[str]]:
    """Return the levels of the columns that `levels` names, by column index."""
    named = {name: texts for name, texts in levels.items() if name != ANY_COLUMN}
    names = resolve_column_names(raw_table.names)[0] if named else ()
    return {column: texts for name, texts in named.items() for column in find_column_indices([name], names)}


def decode_levels(raw_table: RawTable, levels: Levels) -> RawTable:
    """Replace ordered text answers by numbers. Declared `levels` are numbered from 1, ignoring case."""
    named, decoded_columns = resolve_level_columns(raw_table, levels), set[int]()

    def decode_block(block: RawBlock) -> RawBlock:
        values, text_cells = block.values, dict(block.text_cells)
        for column, cells in block.text_cells.items():
            keys = {text: text.casefold() for text in set(cells.tolist()) - {""}}
            numbers = block.values[:, column]
            if column in named:
                codes = _enumerate_levels(named[column])
            else:
                codes = _infer_codes(
                    set(keys.values()), numbers[numbers == numbers], levels.get(ANY_COLUMN, ())
                )
                # A constant answer may be any text, unless the column has been decoded in another block.
                codes = (
                    codes if len(keys) > 1 or (numbers == numbers).any() or column in decoded_columns else {}
                )
            if not codes:
                continue
            decoded_columns.add(column)
            # "None" is text in a text column, because it can be a level. If it is not one, it is missing.
            codes = {"none": np.nan} | codes
            decoded = {text: codes[key] for text, key in keys.items() if key in codes}
            values = values.copy() if values is block.values else values
            values[:, column] = [
                decoded.get(text, number) for text, number in zip(cells, numbers, strict=True)
            ]
            text_cells[column] = np.array(["" if text in decoded else text for text in cells], object)
        return RawBlock(values, block.row_numbers, text_cells)

    return raw_table.map_blocks(decode_block)


def _enumerate_levels(levels: Iterable[str]) -> dict[str, float]:
    """Number `levels` consecutively: from 1, or so that a numeric level, as in "never,1,2", is itself."""
    keys = [level.casefold() for level in levels]
    numeric = [
        (number - index)
        for index, key in enumerate(keys)
        if key[:1].isdigit() and (number := parse_number(key)) is not None
    ]
    return {key: (numeric or [1.0])[0] + index for index, key in enumerate(keys)}


def _infer_codes(texts: set[str], numbers: np.ndarray, shared_levels: Sequence[str]) -> dict[str, float]:
    """Return the value of each of a column's case-folded `texts`, or nothing if they have no order."""
    codes = _enumerate_levels(shared_levels)
    if 2 * len(texts & codes.keys()) > len(texts - {"none"}):
        return codes
    if not (texts := texts - {"none"}) or (numbers != np.rint(numbers)).any():
        return {}
    for answers in BINARY_ANSWERS:
        if texts <= answers.keys() and np.isin(numbers, [0, 1]).all():
            return answers
    codes = {}
    for text in texts:
        if not (match := LABELLED_POINT_PATTERN.fullmatch(text)):
            return {}
        codes[text] = float(match[1] or match[2])
    return codes if len(set(codes.values())) == len(codes) else {}
