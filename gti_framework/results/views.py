"""Conversion of a weight matrix to edge indices, labelled tables and networkx graphs."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix, find_nonzero
from gti_framework.base.text import UNPRINTABLE_PATTERN
from gti_framework.core.estimate import Estimate

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd


def get_lag_matrix(estimate: Estimate, lag: int) -> Matrix:
    """Return the weights at `lag`, shape (N, N). Lag 0 is `shift`."""
    return estimate.lagged[lag - 1] if lag and estimate.lagged is not None else estimate.shift


def sort_edge_indices(present: Mask | Matrix, directed: bool, *sort_keys: Matrix) -> tuple[Indices, Indices]:
    """Return the (row, column) indices where `present` is nonzero, by decreasing absolute `sort_keys`.

    Unless `directed`, only the lower triangle is returned.
    """
    targets, sources = find_nonzero(present)
    if not directed:
        targets, sources = targets[targets >= sources], sources[targets >= sources]
    order = np.lexsort([sources, *(-np.abs(sort_key[targets, sources]) for sort_key in reversed(sort_keys))])
    return targets[order], sources[order]


def build_edge_table(
    nodes: Sequence[Hashable], indices: tuple[Indices, Indices], **columns: Any
) -> pd.DataFrame:
    """Build a table with the source and target names of the (row, column) `indices`, then `columns`."""
    import pandas as pd

    names = build_flat_index(nodes)
    return pd.DataFrame({"source": names[indices[1]], "target": names[indices[0]], **columns})


def build_labelled_matrix(nodes: Sequence[Hashable], values: Matrix) -> pd.DataFrame:
    import pandas as pd

    names = build_flat_index(nodes)
    return pd.DataFrame(values, index=names.rename("target"), columns=names.rename("source"), copy=True)


def populate_graph[G: nx.Graph](graph: G, nodes: Sequence[Hashable], edges: pd.DataFrame) -> G:
    """Add `nodes` and `edges` to `graph`. NaN attributes are omitted, because few tools read them.

    In a multigraph over lags, the lag is the edge key. If the graph attribute `simultaneous` is
    "undirected", an edge at lag 0 is added in both directions, because networkx has no mixed graph.
    """
    graph.add_nodes_from(nodes)
    is_keyed_by_lag, is_bidirectional = (
        "lag" in edges and "window" not in edges,
        graph.graph.get("simultaneous") == "undirected",
    )
    for row in edges.to_dict("records"):
        endpoints = row.pop("source"), row.pop("target")
        columns = {name: value for name, value in row.items() if value == value}
        for source, target in (
            [endpoints, endpoints[::-1]] if is_bidirectional and not row["lag"] else [endpoints]
        ):
            graph.add_edge(source, target, *[row["lag"]] if is_keyed_by_lag else [], **columns)
    return graph


def create_empty_graph(directed: bool, lagged: bool, parallel: bool = False, **attributes: Any) -> nx.Graph:
    """Create the simplest networkx graph class that supports directed, lagged or parallel edges as given."""
    import networkx as nx

    if lagged:
        return nx.MultiDiGraph(simultaneous="directed" if directed else "undirected", **attributes)
    kinds = (nx.MultiGraph, nx.MultiDiGraph) if parallel else (nx.Graph, nx.DiGraph)
    return kinds[directed](**attributes)


def build_flat_index(nodes: Sequence[Hashable]) -> pd.Index:
    """Build a single-level index of `nodes` that preserves the type of every name."""
    import pandas as pd

    # The string dtype of pandas cannot hold a lone surrogate.
    needs_object_dtype = len(set(map(type, nodes))) > 1 or any(
        UNPRINTABLE_PATTERN.search(str(node)) for node in nodes
    )
    return pd.Index(nodes, dtype=object if needs_object_dtype else None, tupleize_cols=False)
