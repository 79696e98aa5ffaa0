"""State shared by the panels of one figure."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from gti_framework.base.arrays import Indices, Mask, Vector
from gti_framework.plot.edges import EdgeDifferences, EdgeList
from gti_framework.plot.geometry import Points
from gti_framework.plot.layout import compute_affinities, compute_layout, detect_communities
from gti_framework.plot.node_values import parse_node_groups, parse_positions
from gti_framework.plot.options import PlotOptions
from gti_framework.plot.palette import Palette
from gti_framework.plot.protocols import FittedGraph, ResampledGraph
from gti_framework.plot.style import format_label

# A network panel draws at most EDGES_PER_NODE · N edges, clipped to the limits. The matrix panel shows all.
EDGES_PER_NODE, MIN_EDGE_LIMIT, MAX_EDGE_LIMIT = 5, 60, 30_000


class FigureContext:
    """A result with its validated plot options, and the cached layout and node order."""

    def __init__(self, plotted: FittedGraph | ResampledGraph, options: PlotOptions) -> None:
        self.bootstrap = plotted if isinstance(plotted, ResampledGraph) else None
        self.result = result = plotted.result if isinstance(plotted, ResampledGraph) else plotted
        self.names = [format_label(node) for node in result.nodes]
        self.edges = EdgeList.from_result(result)
        self.max_drawn_edges = int(np.clip(EDGES_PER_NODE * len(self.names), MIN_EDGE_LIMIT, MAX_EDGE_LIMIT))
        self.has_fixed_positions = options.positions is not None
        self._positions = (
            parse_positions(options.positions, result.nodes) if self.has_fixed_positions else None
        )
        self.groups, self.group_names = np.full(len(self.names), -1), list[str]()
        if options.node_groups is not None:
            self.groups, self.group_names = parse_node_groups(options.node_groups, result.nodes)
        self.palette = Palette(options.colours, self.group_names)
        self.differences = (
            None if options.differences is None else EdgeDifferences.from_table(options.differences, result)
        )
        self.n_lags = len(result.lagged)

    @cached_property
    def affinities(self) -> csr_array:
        return compute_affinities(self.edges[: self.max_drawn_edges], len(self.names))

    @cached_property
    def communities(self) -> Indices:
        return detect_communities(self.affinities)

    @property
    def blocks(self) -> Indices:
        """The matrix block of each node: its node group if any are given, else its community; -1 for none."""
        return self.groups if self.group_names else self.communities

    @cached_property
    def order(self) -> Indices:
        """Node indices sorted by block, then by community, with unassigned nodes last."""
        return np.lexsort([self.communities, self.communities < 0, self.blocks, self.blocks < 0])

    def get_positions(self, aspect: float) -> Points:
        """Return the node positions, computed for the first `aspect` requested and then reused."""
        if self._positions is None:
            self._positions = compute_layout(self.affinities, self.communities, aspect)
        return self._positions

    def get_selection_frequencies(self, edges: EdgeList) -> Vector | None:
        """Return the fraction of resamples that selected each of `edges`, or None without a bootstrap."""
        if self.bootstrap is None:
            return None
        by_position = dict(
            zip(self.bootstrap.positions, (self.bootstrap.weights != 0).mean(axis=0), strict=True)
        )
        flat = (edges.lags * len(self.names) + edges.targets) * len(self.names) + edges.sources
        return np.array([by_position.get(position, 0) for position in flat], float)

    def get_probabilities(self, edges: EdgeList) -> Vector | None:
        """Return the posterior probability of each of `edges`, or None if the result has none."""
        probabilities = self.result.edges().get("probability")
        if probabilities is None or probabilities.isna().any():
            return None
        lags = range(self.n_lags + 1)
        keys = [(lag, *pair) for lag in lags for pair in zip(*self.result.edge_positions(lag), strict=True)]
        by_key = dict(zip(keys, probabilities, strict=True))
        return np.array([by_key[key] for key in edges.list_keys()], float)

    def get_undetermined_mask(self, edges: EdgeList) -> Mask:
        """Return which of `edges` are contemporaneous directed edges with an undetermined orientation."""
        if self.result.determined is None or not self.result.directed:
            return np.zeros(len(edges), bool)
        return (edges.lags == 0) & np.logical_not(self.result.determined[edges.targets, edges.sources])
