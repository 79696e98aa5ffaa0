"""Removal of the status flags that statistical offices append to values, as in "5.1 p"."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gti_framework.base.notes import Note
from gti_framework.io.tables.cells import parse_number
from gti_framework.io.tables.raw_table import RawBlock, RawTable

# Eurostat's letters after a space, letters in brackets, or footnote marks. "m" and "k" would be multipliers.
FLAGGED_VALUE_PATTERN = re.compile(
    r"(?P<value>[-+−]?\d[\d.,]*|:)(?:\s+[bcdefinprsuz]{1,3}|\s*[(\[][A-Za-z]{1,2}[)\]]|\s*[*†‡]{1,3})"
)


def strip_value_flags(raw_table: RawTable, decimal: str) -> RawTable:
    """Return `raw_table` with flagged values read as numbers. Its notes gain one when the first is read."""
    notes = list(raw_table.notes)
    initial_note_count = len(notes)

    def iterate_blocks() -> Iterator[RawBlock]:
        for block in raw_table.iterate_blocks():
            block, example = _strip_block(block, decimal)
            if example and len(notes) == initial_note_count:
                notes.append(Note("value_flags", f"Removed the flags from values such as {example!r}."))
            yield block

    return replace(raw_table, iterate_blocks=iterate_blocks, notes=notes)


def _strip_block(block: RawBlock, decimal: str) -> tuple[RawBlock, str | None]:
    """Return `block` without flags, and one of the flagged cells, if any."""
    example = None
    for column, texts in list(block.text_cells.items()):
        flagged = {}
        for text in dict.fromkeys(texts.tolist()):
            match = FLAGGED_VALUE_PATTERN.fullmatch(text)
            if match and (value := parse_number(match["value"], decimal)) is not None:
                flagged[text] = value
        # A column of nothing but integers with letters, such as the classes "1 b" and "2 c", holds labels.
        if not flagged or (
            np.isnan(block.values[:, column]).all() and not any(decimal in text for text in flagged)
        ):
            continue
        if example is None:
            example = next(iter(flagged))
            block = replace(block, values=block.values.copy(), text_cells=dict(block.text_cells))
        is_flagged = np.array([text in flagged for text in texts])
        block.values[is_flagged, column] = [flagged[text] for text in texts[is_flagged]]
        block.text_cells[column] = np.where(is_flagged, "", texts)
        if not any(block.text_cells[column]):
            del block.text_cells[column]
    return block, example
