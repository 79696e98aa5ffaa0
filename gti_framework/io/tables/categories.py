"""Indicator encoding of categorical covariates, such as sites, for `regress_out`."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from gti_framework.base.errors import InputError
from gti_framework.base.notes import Note
from gti_framework.io.tables.column_profile import IDENTIFIER_PATTERN
from gti_framework.io.tables.raw_table import RawBlock, RawTable
from gti_framework.io.tables.table import Table

# An integer covariate with at most this many levels is categorical. Indicators also span a linear effect.
MAX_INTEGER_LEVELS = 20
MAX_CATEGORIES = 1000


def encode_text_categories(
    raw_table: RawTable, covariates: Sequence[int], codes: dict[object, int]
) -> tuple[RawTable, list[bool]]:
    """Replace the texts in the `covariates` columns by integer codes, and return which columns held text.

    New codes are added to `codes`, so that several tables can share one encoding.
    """
    if not covariates or (first := next(iter(raw_table.iterate_blocks()), None)) is None:
        return raw_table, []
    is_text = [
        sum(map(bool, first.text_cells.get(column, ()))) > np.isfinite(first.values[:, column]).sum()
        for column in covariates
    ]

    def encode_block(block: RawBlock) -> RawBlock:
        values, text_cells = block.values.copy(), dict(block.text_cells)
        for column in compress(covariates, is_text):
            cells = block.get_cells(column)
            values[:, column] = [codes.setdefault(x, len(codes) + 1) if x == x else x for x in cells]
            text_cells.pop(column, None)
        return RawBlock(values, block.row_numbers, text_cells)

    return raw_table.map_blocks(encode_block), is_text


def expand_categories(table: Table, is_text: Sequence[bool]) -> Table:
    """Replace each categorical column among the last `len(is_text)` of `table` by indicator columns."""
    for column, held_text in reversed(list(enumerate(is_text, len(table.nodes) - len(is_text)))):
        name, levels, row_count = table.nodes[column], np.empty(0), 0
        for block in table.iterate_blocks():
            values, row_count = block[:, column], row_count + len(block)
            if len(levels := np.union1d(levels, values[~np.isnan(values)])) > MAX_CATEGORIES:
                break
        if held_text or IDENTIFIER_PATTERN.fullmatch(str(name)):
            max_levels = min(MAX_CATEGORIES, row_count // 2)
        else:
            max_levels = min(MAX_INTEGER_LEVELS, row_count // 5)
        if held_text and len(levels) > max_levels:
            raise InputError(
                f"--regress-out treats the text in {name} as categories, but there are over {max_levels:,}"
            )
        if 1 < len(levels) <= max_levels and not (levels % 1).any():
            table = _expand_column(table, column, levels)
    return table


def expand_indicators(block: np.ndarray, column: int, levels: np.ndarray) -> np.ndarray:
    """Replace `column` of `block` by trailing indicators of all `levels` but the first."""
    values = block[:, [column]]
    # The indicators are 1 and 2, so that a logarithm is defined. Adding 0 * values propagates NaN.
    return np.hstack([np.delete(block, column, axis=1), (values == levels[1:]) + 1 + 0 * values])


def _expand_column(table: Table, column: int, levels: np.ndarray) -> Table:
    name, others = table.nodes[column], table.nodes[:column] + table.nodes[column + 1 :]
    message = f"The column {name} was treated as {len(levels)} categories, each with its own mean."
    expanded = table.add_step("indicators", column=column, levels=levels).map_blocks(
        lambda block: expand_indicators(block, column, levels), nodes=others + (name,) * len(levels[1:])
    )
    return expanded.add_notes(Note("categorical_covariate", message))
