"""The result of `gti.fit_windows`."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from gti_framework.base.names import format_names
from gti_framework.base.text import escape_unprintable, format_count
from gti_framework.base.thresholds import SIGNIFICANCE_LEVEL
from gti_framework.io.tagged_json import encode_tagged
from gti_framework.results.base import BaseResult
from gti_framework.results.formatting import format_edge_count, format_notes, format_recovery_warning
from gti_framework.results.result import Result
from gti_framework.results.views import (
    build_edge_table,
    build_flat_index,
    create_empty_graph,
    populate_graph,
    sort_edge_indices,
)

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Windows(BaseResult, Sequence[Result]):
    """A sequence of results, one for each window of rows.

    Attributes
    ----------
    results : list of Result
        The fit of each window.
    spans : list of (start, stop)
        The zero-based, half-open row range of each window within the table or its group.
    window : int
        The number of non-empty rows in each window.
    notes : list of str
        Notes on the whole table. Each result also has its own.
    groups : list
        The group of each window; empty if the rows are not grouped.
    times : list of (str, str)
        The times of each window's first and last rows; empty if the table has no time column.
    """

    results: list[Result]
    spans: list[tuple[int, int]]
    window: int
    notes: list[str]
    groups: list[Hashable] = field(default_factory=list)
    times: list[tuple[str, str]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.results)

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> list[Result]: ...
    def __getitem__(self, index: int | slice) -> Result | list[Result]:
        return self.results[index]

    def __repr__(self) -> str:
        return f"<Windows: {self._format_extent()}; {format_count(len(self[0].nodes), 'node')}>"

    def edges(self) -> pd.DataFrame:
        """The edges of every window: `window`, any `group`, `start`, `stop`, then as `Result.edges`.

        With `times`, the columns `start_time` and `end_time` follow `stop`.
        """
        tables = [result.edges() for result in self]
        # With lags="auto", a window may have selected order 0.
        for table in tables:
            if self._lag_count and "lag" not in table:
                table.insert(2, "lag", 0)
        return self._concatenate_tables(tables)

    def changes(self) -> pd.DataFrame:
        """The edges that each window has "added" or "removed", with their weights `before` and `after`."""
        tables = []
        for index, new in enumerate(self):
            # The first window of a group is compared with itself, which gives an empty table.
            has_predecessor = index > 0 and self.groups[index - 1 : index] == self.groups[index : index + 1]
            tables.append(self._compare_results(self[index - 1] if has_predecessor else new, new))
        return self._concatenate_tables(tables)

    def to_frame(self) -> pd.DataFrame:
        """The labelled shifts, stacked vertically and indexed by window, lag (if any) and target."""
        import pandas as pd

        frames = [result.to_frame() for result in self]
        if self._lag_count:
            frames = [pd.concat({0: one}, names=["lag"]) if one.index.nlevels == 1 else one for one in frames]
        return pd.concat(frames, keys=range(len(self)), names=["window"])

    def to_networkx(self) -> nx.Graph:
        """A multigraph with one parallel edge for each window in which an edge is present."""
        graph = create_empty_graph(self[0].directed, self._lag_count > 0, parallel=True)
        return populate_graph(graph, self[0].nodes, self.edges())

    def summary(self) -> str:
        min_edge_count, max_edge_count = (
            extreme(result.n_edges for result in self) for extreme in (min, max)
        )
        edges = format_edge_count(max_edge_count, self[0].directed)
        lagged = sorted(result.n_lagged_edges for result in self)
        lines = [
            f"Model: {' / '.join(dict.fromkeys(result.description for result in self))}",
            f"Graphs: {self._format_extent()}, {format_count(len(self[0].nodes), 'node')}, "
            + (edges if min_edge_count == max_edge_count else f"{min_edge_count} to {edges}")
            + (f", {lagged[0]} to {format_count(lagged[-1], 'lagged edge')}" if self._lag_count else ""),
            *format_recovery_warning(self[0].recovers),
            f"Changes: {self._describe_changes()}",
        ]
        p_values = [r.fit_test.p_value for r in self if r.fit_test and r.fit_test.p_value is not None]
        if p_values:
            rejected = sum(p < SIGNIFICANCE_LEVEL for p in p_values)
            rejections = f"{rejected} of {format_count(len(p_values), 'window')}"
            lines.append(
                f"Fit: the test rejects the model in {rejections}; "
                f"expected under the model: {SIGNIFICANCE_LEVEL:.0%}"
            )
        return "\n".join(lines + format_notes([*self.notes, *self._merge_window_notes()]))

    def _encode_document(self) -> dict[str, Any]:
        results = [result._encode_document() for result in self]
        return vars(self) | {"results": results, "groups": encode_tagged(self.groups)}

    @property
    def _lag_count(self) -> int:
        return max(len(result.lagged) for result in self)

    def _compare_results(self, old: Result, new: Result) -> pd.DataFrame:
        import pandas as pd

        tables, zero_matrices = [], [np.zeros(new.shift.shape)] * self._lag_count
        for lag in range(self._lag_count + 1):
            before, after = ([result.shift, *result.lagged, *zero_matrices][lag] for result in (old, new))
            indices = sort_edge_indices(
                (before != 0) != (after != 0), new.directed or lag > 0, after - before
            )
            change = np.where(before[indices] == 0, "added", "removed")
            tables.append(
                build_edge_table(
                    new.nodes, indices, lag=lag, change=change, before=before[indices], after=after[indices]
                )
            )
        return pd.concat(tables).drop(columns=[] if self._lag_count else "lag")

    def _format_extent(self) -> str:
        groups = f" in {format_count(len(set(self.groups)), 'group')}" if self.groups else ""
        return f"{format_count(len(self), 'window')} of {self.window:,} rows{groups}"

    def _describe_changes(self) -> str:
        changes = self.changes()
        if changes.empty:
            return "none; every window has the same edges" + " as the others of its group" * bool(self.groups)
        added = int((changes["change"] == "added").sum())
        counts = changes["window"].value_counts()
        most_changed_window = int(counts.idxmax())
        start = f"row {self.spans[most_changed_window][0]:,}"
        if self.times:
            start = escape_unprintable(self.times[most_changed_window][0])
        return (
            f"{format_count(added, 'edge')} added and {len(changes) - added:,} removed; "
            f"most ({counts.max()}) in window {most_changed_window}, "
            f"from {start}"
        ) + (f" of group {format_names([self.groups[most_changed_window]])}" if self.groups else "")

    def _merge_window_notes(self) -> Iterator[str]:
        """Yield the windows' notes, merging those whose messages differ only in their digits."""
        kinds: dict[str, list[tuple[int, str]]] = {}
        for window, result in enumerate(self):
            for note in result.notes:
                kinds.setdefault(re.sub(r"\d+", "", note), []).append((window, note))
        for (window, note), *others in kinds.values():
            if len(others) == len(self) - 1 and all(text == note for _, text in others):
                yield note
            else:
                others_suffix = f", and likewise {format_count(len(others), 'other')}" if others else ""
                yield f"(window {window}{others_suffix}) {note}"

    def _concatenate_tables(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        import pandas as pd

        keys = [(window, *span) for window, span in enumerate(self.spans)]
        stacked = pd.concat(tables, keys=keys, names=["window", "start", "stop", None])
        stacked = stacked.droplevel(-1).reset_index()
        for index, name in enumerate(("start_time", "end_time") if self.times else ()):
            stacked.insert(3 + index, name, [self.times[window][index] for window in stacked["window"]])
        if self.groups:
            stacked.insert(1, "group", build_flat_index(self.groups)[stacked["window"].to_numpy(int)])
        return stacked
