"""A numeric table that is iterated in blocks, and so need not fit in memory."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.io.tables.raw_table import check_row_count
from gti_framework.io.tables.row_times import RowTimes
from gti_framework.io.tables.sparse_rows import SparseBlocks
from gti_framework.io.tables.statistics import SufficientStatistics

# In-memory rows are split into views of this many cells, which bounds each transform's temporary arrays.
VIEW_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class GroupMeans:
    """The means that centring removed from G groups. `columns` maps a column's name to a vector, shape (G,).

    A mean is NaN if the group has no value in that column.
    """

    labels: tuple[Hashable, ...]
    row_counts: Indices
    columns: Mapping[Hashable, Vector]

    def to_array(self, nodes: Iterable[Hashable]) -> Matrix:
        """Return the means of `nodes`, shape (G, N)."""
        return np.column_stack([self.columns[node] for node in nodes])

    def with_array(self, nodes: Iterable[Hashable], means: Matrix) -> Self:
        """Return a copy with `means`, shape (G, N), as the means of `nodes`."""
        return replace(self, columns=dict(zip(nodes, means.T, strict=True)))


@dataclass(frozen=True)
class Table:
    """One column per node, with NaN for a missing value. Empty rows are kept, to separate their neighbours.

    Attributes
    ----------
    iterate_blocks : callable
        Returns the rows from the start, as arrays of shape (rows, N) that must not be modified.
    regressor_count : int
        The number of regressors already removed. Each reduces the covariance's degrees of freedom by one.
    iterate_row_numbers : callable, optional
        Returns each row's number in its source, in chunks. By default the rows are numbered from 1.
    group_slices : mapping
        Maps each group's label to its rows. An empty row separates consecutive groups.
    group_scales : mapping
        After group standardization, maps each column's name to its divisor in each group, shape (G,).
    group_means : GroupMeans, optional
        After group standardization, the means of all groups, including those too short to be centred.
    times : mapping
        The rows' times, if known: by group for groups with their own sources, and otherwise under None.
    steps : tuple of dict
        The `kind` and the fitted parameters of each transform so far, from which `prediction.steps` repeats
        it on new rows. Records of the kind "columns" describe the columns before the first transform.
    """

    nodes: tuple[Hashable, ...]
    iterate_blocks: Callable[[], Iterable[Matrix]]
    notes: tuple[str, ...] = ()
    regressor_count: int = 0
    iterate_row_numbers: Callable[[], Iterable[Indices]] | None = None
    group_slices: Mapping[Hashable, slice] = field(default_factory=dict)
    group_scales: Mapping[Hashable, Vector] = field(default_factory=dict)
    group_means: GroupMeans | None = None
    steps: tuple[dict[str, Any], ...] = ()
    times: Mapping[Hashable, RowTimes] = field(default_factory=dict)
    # Holds at most one item. `replace` resets it, because the rows may have changed.
    _statistics_cache: list[SufficientStatistics] = field(
        default_factory=list, init=False, repr=False, compare=False
    )

    @classmethod
    def from_rows(cls, nodes: tuple[Hashable, ...], rows: Matrix) -> Self:
        return cls(nodes, partial(iter, [rows]))

    @property
    def sparse_rows(self) -> Any:
        """The rows as a SciPy CSR array, if they are stored as one; otherwise None."""
        return self.iterate_blocks.matrix if isinstance(self.iterate_blocks, SparseBlocks) else None

    @property
    def statistics(self) -> SufficientStatistics:
        """The sufficient statistics, computed in one pass on first access."""
        if not self._statistics_cache:
            self.check_dense_size()
            self._statistics_cache.append(SufficientStatistics(self.iterate_blocks(), len(self.nodes)))
        return self._statistics_cache[0]

    def check_dense_size(self) -> None:
        """Raise `InputError` if the rows are stored sparsely, and too many to be processed densely."""
        if self.sparse_rows is not None:
            check_row_count(*self.sparse_rows.shape)

    def map_blocks(self, function: Callable[[Matrix], Matrix], **changes: Any) -> Self:
        """Return the table that lazily applies `function` to each block, with `changes` to other fields."""
        self.check_dense_size()
        return replace(self, iterate_blocks=lambda: map(function, self.iterate_blocks()), **changes)

    def select_columns(self, columns: Iterable[int]) -> Self:
        """Return the table of the columns with these indices, in that order."""
        indices = list(columns)
        is_stale = self._has_transforms and indices != list(range(len(self.nodes)))
        table = self.add_step("a selection of preprocessed columns") if is_stale else self
        nodes = tuple(self.nodes[k] for k in indices)
        if self.sparse_rows is not None:
            return replace(table, nodes=nodes, iterate_blocks=SparseBlocks(self.sparse_rows[:, indices]))
        return table.map_blocks(lambda block: block[:, indices], nodes=nodes)

    def add_step(self, kind: str, **parameters: Any) -> Self:
        """Return the table with a record of the transform `kind`, which is about to be applied to it."""
        is_first = kind != "columns" and not self._has_transforms
        columns = [{"kind": "columns", "inputs": list(self.nodes)}] if is_first else []
        return self._replace_metadata(steps=(*self.steps, *columns, {"kind": kind, **parameters}))

    @property
    def _has_transforms(self) -> bool:
        return any(step["kind"] != "columns" for step in self.steps)

    def with_rows(self, rows: Matrix) -> Self:
        """Return the table with its rows replaced by `rows`, shape (T, N)."""
        return replace(self, iterate_blocks=_split_rows(rows))

    def with_statistics(self, statistics: SufficientStatistics) -> Self:
        """Return a copy whose `statistics` are already computed."""
        table = replace(self)
        table._statistics_cache.append(statistics)
        return table

    def with_times(self, times: Mapping[Hashable, RowTimes]) -> Self:
        """Return the table with these `times`."""
        return self._replace_metadata(times=times)

    def add_notes(self, *notes: str) -> Self:
        """Return the table with `notes` appended."""
        return self._replace_metadata(notes=(*self.notes, *notes))

    def get_row_numbers(self, indices: Indices) -> Indices:
        """Return the source row numbers of the rows at the zero-based `indices`."""
        result, start = indices + 1, 0
        for numbers in self.iterate_row_numbers() if self.iterate_row_numbers else ():
            in_chunk = (start <= indices) & (indices < start + len(numbers))
            result[in_chunk] = numbers[indices[in_chunk] - start]
            if (start := start + len(numbers)) > indices.max(initial=0):
                break
        return result

    def to_array(self) -> Matrix:
        """Return a read-only copy of all rows, including empty ones, shape (T, N)."""
        self.check_dense_size()
        blocks = list(self.iterate_blocks())
        array = np.concatenate(blocks, out=np.empty((sum(map(len, blocks)), len(self.nodes))))
        array.flags.writeable = False
        return array

    def load_rows(self) -> Self:
        """Return an in-memory copy that no longer refers to the source."""
        if self.sparse_rows is not None:
            return self
        numbers = self.iterate_row_numbers and partial(iter, list(self.iterate_row_numbers()))
        return self._replace_metadata(
            iterate_blocks=_split_rows(self.to_array()), iterate_row_numbers=numbers
        )

    def _replace_metadata(self, **changes: Any) -> Self:
        """Like `replace`, for `changes` that keep the rows' values and therefore the statistics."""
        table = replace(self, **changes)
        table._statistics_cache.extend(self._statistics_cache)
        return table

    def __getstate__(self) -> dict[str, Any]:
        # Lazy blocks are closures, which cannot be pickled.
        loaded = self.load_rows()
        return {entry.name: getattr(loaded, entry.name) for entry in fields(self)}


def _split_rows(rows: Matrix) -> Callable[[], Iterable[Matrix]]:
    return partial(iter, np.array_split(rows, min(1 + rows.size // VIEW_CELLS, len(rows))))
