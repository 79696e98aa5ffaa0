"""Conversion between the user's container of rows and the output of a `MatchedTable`."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from gti_framework.io.read import open_table
from gti_framework.io.tables.raw_table import RawTable, to_raw_table
from gti_framework.io.tables.read_options import ReadOptions
from gti_framework.prediction.tables import CellTask, MatchedTable

type Matcher = Callable[[RawTable], MatchedTable]


def apply_to_cells(task: CellTask, X: Any, match_table: Matcher) -> Any:
    """Return the output of `task` in the container of `X`. A path or an Arrow table gives a DataFrame."""
    if isinstance(X, str | os.PathLike):
        matched = match_table(open_table(X, ReadOptions()))
        frame = pd.concat(iterate_frames(task, matched), ignore_index=True)
        return frame if task == "impute_missing" else frame.iloc[:, sorted(matched.node_columns)]
    X = X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X) if isinstance(X, dict) else X
    if isinstance(X, pd.Series):
        return apply_to_cells(task, X.to_frame().T, match_table).iloc[0]
    if not isinstance(X, pd.DataFrame | np.ma.MaskedArray) and np.ndim(X) == 1:
        return apply_to_cells(task, np.asarray(X)[None], match_table)[0]

    matched = match_table(to_raw_table(X))
    columns = (
        matched.node_columns if task == "impute_missing" else np.argsort(np.argsort(matched.node_columns))
    )
    if isinstance(X, pd.DataFrame):
        cells = np.vstack(list(matched.iterate_cells(task)))
        frame = X.copy() if task == "impute_missing" else X.iloc[:, sorted(matched.node_columns)].copy()
        for column, values in zip(columns, cells.T, strict=True):
            frame.isetitem(column, values)
        return frame
    width = len(matched.raw_table.names if task == "impute_missing" else columns)
    output, start = np.empty((np.shape(X)[0], width)), 0
    for block, cells in zip(matched.raw_table.iterate_blocks(), matched.iterate_cells(task), strict=True):
        output[start : start + len(block)] = block.values[:, :width]
        output[start : start + len(block), columns] = cells
        start += len(block)
    return output


def iterate_frames(task: CellTask, matched: MatchedTable) -> Iterator[pd.DataFrame]:
    """Yield the table block by block, with the output of `task` in the columns of the nodes."""
    raw_table, index = matched.raw_table, matched.raw_table.index
    others = sorted(set(range(len(raw_table.names))) - set(matched.node_columns))
    # The source text preserves labels such as "007".
    text_rows = (
        enumerate(raw_table.iterate_text_rows(), 1) if others and raw_table.iterate_text_rows else None
    )
    for block, cells in zip(raw_table.iterate_blocks(), matched.iterate_cells(task), strict=True):
        columns: dict[int, Any] = dict(zip(matched.node_columns, cells.T, strict=True))
        if text_rows is None:
            columns |= {column: block.get_cells(column) for column in others}
        else:
            rows = (
                next(row for number, row in text_rows if number == expected) for expected in block.row_numbers
            )
            texts = [["".join(row[column : column + 1]) for column in others] for row in rows]
            columns |= {column: [row[position] for row in texts] for position, column in enumerate(others)}
        frame = pd.DataFrame(dict(sorted(columns.items()))).set_axis(list(raw_table.names), axis=1)
        if isinstance(index, pd.Index) and not isinstance(index, pd.RangeIndex):
            frame = frame.set_axis(index[block.row_numbers - 1])
        yield frame


def forecast_table(X: Any, step_count: int, match_table: Matcher) -> Any:
    """Return the forecast as an array if `X` is one, and otherwise as a DataFrame."""
    is_path = isinstance(X, str | os.PathLike)
    matched = match_table(open_table(X, ReadOptions()) if is_path else to_raw_table(X))
    frame = build_forecast_frame(matched, step_count)
    return frame.to_numpy() if isinstance(X, np.ndarray | list) else frame


def build_forecast_frame(matched: MatchedTable, step_count: int) -> pd.DataFrame:
    """Return the forecast, indexed by the next dates if the table has regular ones, or else by the step."""
    index, past = pd.RangeIndex(1, step_count + 1, name="step"), matched.raw_table.index
    if isinstance(past, pd.DatetimeIndex):
        with suppress(ValueError), pd.option_context("future.infer_freq_returns_offset", True):
            frequency = (past.is_monotonic_increasing and past.freq) or pd.infer_freq(past.sort_values())
            if frequency:
                index = pd.date_range(past.max(), periods=step_count + 1, freq=frequency, name=past.name)[1:]
    order = np.argsort(matched.node_columns)
    names = [matched.raw_table.names[column] for column in sorted(matched.node_columns)]
    return pd.DataFrame(matched.forecast_rows(step_count)[:, order], index, names)
