"""Edge lists for plotting, whose memory use is linear in the number of edges."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from gti_framework.base.arrays import Indices, Mask, Vector
from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names
from gti_framework.plot.protocols import FittedGraph

# (lag, target, source)
type EdgeKey = tuple[int, int, int]
DIFFERENCE_COLUMNS = ("source", "target", "difference", "p_adjusted")


@dataclass(frozen=True, eq=False)
class EdgeList:
    """Parallel arrays of shape (E,). Contemporaneous edges have lag 0; undirected edges appear once."""

    lags: Indices
    targets: Indices
    sources: Indices
    weights: Vector

    @classmethod
    def from_result(cls, result: FittedGraph) -> Self:
        """Return every edge of `result`, by descending absolute weight."""
        parts = []
        for lag, matrix in enumerate([result.shift, *result.lagged]):
            indices = result.edge_positions(lag)
            parts.append((np.full(len(indices[0]), lag), *indices, matrix[indices]))
        edges = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return edges[np.argsort(-np.abs(edges.weights), kind="stable")]

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, selector: Indices | Mask | slice) -> Self:
        return type(self)(
            self.lags[selector], self.targets[selector], self.sources[selector], self.weights[selector]
        )

    def list_keys(self) -> list[EdgeKey]:
        return list(zip(self.lags.tolist(), self.targets.tolist(), self.sources.tolist(), strict=True))

    def get_directed_mask(self, directed: bool) -> Mask:
        """Return which edges are directed: all if `directed`, otherwise the lagged ones."""
        return (self.lags > 0) | directed

    @property
    def strengths(self) -> Vector:
        """Absolute weights scaled to [0, 1], clipped at the 97% quantile or five times the median."""
        sizes = np.abs(self.weights)
        if not sizes.any():
            return sizes
        median, upper_quantile = np.quantile(sizes[sizes > 0], [0.5, 0.97], method="higher")
        return np.minimum(sizes / min(upper_quantile, 5 * median), 1)


@dataclass(frozen=True, eq=False)
class EdgeDifferences:
    """A table of `gti.compare` as an edge list whose weights are the differences, by ascending `p_values`.

    `sets` maps the two set labels to their groups, reference set first. It is empty if the table has none.
    """

    edges: EdgeList
    p_values: Vector
    sets: Mapping[Hashable, list[Hashable]]

    @classmethod
    def from_table(cls, table: Any, result: FittedGraph) -> Self:
        if not isinstance(table, pd.DataFrame) or not set(DIFFERENCE_COLUMNS) <= set(table.columns):
            columns = format_names(DIFFERENCE_COLUMNS)
            raise InputError(f"differences must be a table of gti.compare, with the columns {columns}")
        node_indices = {str(node): index for index, node in enumerate(result.nodes)}
        if unknown_nodes := sorted(
            {str(name) for name in (*table["source"], *table["target"])} - node_indices.keys()
        ):
            raise InputError(
                f"differences has nodes that are not in the graph: {format_names(unknown_nodes)}"
            )
        tests = table.dropna(subset=["difference", "p_adjusted"]).sort_values("p_adjusted", kind="stable")
        ends = np.array(
            [[node_indices[str(name)] for name in tests[end]] for end in ("target", "source")], int
        )
        lags = tests["lag"].to_numpy(int) if "lag" in tests else np.zeros(len(tests), int)
        targets, sources = np.where((lags > 0) | result.directed, ends, np.sort(ends, axis=0)[::-1])
        edges = EdgeList(lags, targets, sources, tests["difference"].to_numpy(float))
        return cls(edges, tests["p_adjusted"].to_numpy(float), table.attrs.get("sets", {}))
