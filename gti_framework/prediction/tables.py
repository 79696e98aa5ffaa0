"""Application of a `Predictor` to a user's table: matching its columns, and splitting it into series."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from gti_framework.base.arrays import Indices, Matrix
from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names, resolve_column_names
from gti_framework.base.text import format_count
from gti_framework.data.groups import resolve_group_labels
from gti_framework.data.time_order import find_time_order, get_index_levels
from gti_framework.io.tables.categories import encode_text_categories
from gti_framework.io.tables.levels import decode_levels
from gti_framework.io.tables.raw_table import RawBlock, RawTable
from gti_framework.io.tables.read_options import ReadOptions
from gti_framework.io.tables.table import Table
from gti_framework.prediction.predictor import Predictor
from gti_framework.prediction.steps import GroupStandardization, Season, TrainingColumns

# The rows are processed in chunks of about this many window cells.
CHUNK_CELLS = 2**18
# A forecast reads this many rows beyond the predictor's memory, to fill the missing cells of the last ones.
FORECAST_EXTRA_ROWS = 50

type CellTask = Literal["impute_missing", "score_anomalies"]


class MatchedTable:
    """A new `raw_table`, with its columns matched to those of a fit with these `settings`.

    Attributes
    ----------
    node_columns : list of int
        The index in `raw_table` of each node.
    """

    def __init__(
        self,
        raw_table: RawTable,
        predictor: Predictor,
        training: TrainingColumns,
        settings: Mapping[str, Any],
    ) -> None:
        self.raw_table, self._predictor, self._settings = raw_table, predictor, settings
        self._inputs, node_count = tuple(training.inputs), predictor.gaussian.node_count
        self._sentinels = training.sentinels
        self._columns = _match_columns(raw_table, training)
        self.node_columns = self._columns[:node_count]
        decoded = raw_table.mask_sentinels(ReadOptions(missing=settings.get("missing", ())).sentinel_values)
        decoded = encode_text_categories(decoded, self._columns[node_count:], dict(training.category_codes))[
            0
        ]
        self._decoded = decode_levels(decoded, settings.get("levels") or {})

    def iterate_cells(self, task: CellTask) -> Iterator[Matrix]:
        """Yield the output of `task` for each block of `raw_table`, shape (rows, N)."""
        if (series := self._split_series()) is None:
            yield from self._process_stream(task, map(self._read_values, self._decoded.iterate_blocks()))
            return
        blocks = list(map(self._read_values, self._decoded.iterate_blocks()))
        values = np.vstack(blocks)
        output = np.full((len(values), len(self.node_columns)), np.nan)
        for indices in series:
            (cells,) = self._process_stream(task, iter([_take_rows(values, indices)]))
            output[indices[indices >= 0]] = cells[indices >= 0]
        yield from np.split(output, np.cumsum(list(map(len, blocks)))[:-1])

    def forecast_rows(self, step_count: int) -> Matrix:
        """Return the predicted nodes of the `step_count` rows after the last in time order."""
        blocks: Iterator[Matrix] = map(self._read_values, self._decoded.iterate_blocks())
        if (series := self._split_series()) is not None:
            if len(series) > 1:
                raise InputError(f"a forecast continues one series, but the rows have {len(series)} groups")
            blocks = iter([_take_rows(np.vstack(list(blocks)), series[0])])
        predictor, tail, row_count = self._predictor, np.zeros((0, len(self._columns))), 0
        for rows in filter(len, blocks):
            predictor = predictor if row_count else predictor.fit_series_parameters(rows)
            tail = np.vstack([tail, rows])[-(predictor.memory + FORECAST_EXTRA_ROWS) :]
            row_count += len(rows)
        if row_count < max(predictor.memory, 1):
            required = format_count(max(predictor.memory, 1), "past row")
            raise InputError(
                f"a forecast from this result needs at least {required}, but there are {row_count}"
            )
        return predictor.forecast_rows(tail, np.arange(row_count - len(tail), row_count), step_count)

    def _process_stream(self, task: CellTask, blocks: Iterator[Matrix]) -> Iterator[Matrix]:
        """Yield the output of `task` for each of the consecutive `blocks` of one series."""
        predictor, history, row_count = self._predictor, np.zeros((0, len(self._columns))), 0
        chunk_size, n = max(CHUNK_CELLS // len(predictor.gaussian.std), 16), len(self.node_columns)
        for block in blocks:
            predictor = predictor.fit_series_parameters(block) if len(block) and not row_count else predictor
            output = np.empty((len(block), n))
            for start in range(0, len(block), chunk_size):
                rows = np.vstack([history, chunk := block[start : start + chunk_size]])
                times = np.arange(row_count - len(history), row_count + len(chunk))
                cells = getattr(predictor, task)(rows, times)
                output[start : start + chunk_size] = cells[len(history) :]
                if task == "impute_missing" and predictor.is_sequential:
                    rows[:, :n] = cells
                history, row_count = rows[max(len(rows) - predictor.memory, 0) :], row_count + len(chunk)
            yield output

    def _read_values(self, block: RawBlock) -> Matrix:
        values = block.values[:, self._columns]
        is_invalid = np.isinf(values)
        for position, column in enumerate(self._columns):
            if (sentinels := self._sentinels.get(self._inputs[position])) is not None:
                values[np.isin(values[:, position], sentinels), position] = np.nan
            if column in block.text_cells:
                is_invalid[:, position] |= block.text_cells[column] != ""
        for row, position in np.argwhere(is_invalid)[:1]:
            cell = str(block.get_cells(self._columns[position])[row])[:40]
            raise InputError(
                f"row {block.row_numbers[row]}, column {str(self._inputs[position])!r}: {cell!r} is not a "
                "finite number"
            )
        return values

    def _split_series(self) -> list[Indices] | None:
        """Return each group's row indices in time order, with −1 for a hole; None for one series in order."""
        steps = self._predictor.steps
        is_grouped = any(isinstance(step, GroupStandardization) for step in steps)
        is_ordered = self._predictor.memory > 0 or any(isinstance(step, Season) for step in steps)
        if not (is_grouped or is_ordered):
            return None
        available = {*map(str, self.raw_table.names), *get_index_levels(self.raw_table)}
        group_name, time = self._settings.get("groups"), self._settings.get("time", ())
        time = time if available >= {name for item in time for name in str(item).split(",")} else ()
        group_name = (
            group_name if isinstance(group_name, str | int) and str(group_name) in available else None
        )
        # Every row counts as non-empty here, because an empty one still needs its output.
        table = Table(
            self._inputs,
            lambda: (np.zeros((len(block), len(self._inputs))) for block in self.raw_table.iterate_blocks()),
            iterate_row_numbers=lambda: (block.row_numbers for block in self.raw_table.iterate_blocks()),
        )
        if group_name is None:
            if not is_ordered or (order := find_time_order(table, self.raw_table, time)) is None:
                row_count = sum(map(len, self.raw_table.iterate_blocks())) if is_grouped else 0
                return [np.arange(row_count)] if is_grouped else None
            return [_insert_holes(order.indices, order.hole_lengths)]

        labels = resolve_group_labels(None, self.raw_table, group_name)[0]
        codes = labels.factorize(use_na_sentinel=False)[0]
        indices, bounds = np.argsort(codes, kind="stable"), np.append(0, np.cumsum(np.bincount(codes)))
        spans = [slice(*pair) for pair in pairwise(bounds.tolist())]
        numbers, holes = labels.index.to_numpy()[indices], np.zeros(len(indices), int)
        table = replace(table, iterate_row_numbers=lambda: [numbers], group_slices=dict(enumerate(spans)))
        if is_ordered and (order := find_time_order(table, self.raw_table, time, group_name)):
            indices, holes = indices[order.indices], order.hole_lengths
        return [_insert_holes(indices[span], holes[span]) for span in spans]


def _match_columns(raw_table: RawTable, training: TrainingColumns) -> list[int]:
    """Return the index of each of the fit's inputs: by name, or by position if the table has no names."""
    inputs, source_names = list(map(str, training.inputs)), list(map(str, training.source_names))
    names = list(map(str, resolve_column_names(raw_table.names)[0]))
    if isinstance(raw_table.names, range):
        candidates = [candidate for candidate in (inputs, source_names) if len(candidate) == len(names)]
        if not candidates:
            raise InputError(f"the rows have {len(names)} unnamed columns, but the fit has {len(inputs)}")
        names = source_names if len(source_names) == len(names) else candidates[0]
    index_by_name = {name: index for index, name in enumerate(names)}
    known = {*inputs, *source_names}
    first_block = next(iter(raw_table.iterate_blocks()), None)
    if first_block is None or not len(first_block):
        raise InputError("the table has no rows of data")
    unknown = [
        name
        for index, name in enumerate(names)
        if name not in known
        and raw_table.names[index] != ""
        and np.isfinite(first_block.values[:, index]).any()
    ]
    problems = []
    if missing := [name for name in inputs if name not in index_by_name]:
        problems.append(f"missing columns of the fit: {format_names(missing)} (an empty column is enough)")
    if unknown:
        problems.append(f"unknown columns, which the fit's table did not have: {format_names(unknown)}")
    if problems:
        raise InputError("; ".join(problems))
    return [index_by_name[name] for name in inputs]


def _insert_holes(indices: Indices, hole_lengths: Indices) -> Indices:
    return np.insert(indices, np.repeat(np.arange(len(indices)), hole_lengths), -1)


def _take_rows(values: Matrix, indices: Indices) -> Matrix:
    """Return `values[indices]`, with an empty row for the index −1."""
    return np.where(indices[:, None] >= 0, values[indices], np.nan)
