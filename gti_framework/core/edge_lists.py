"""Converts the formats in which a user may list edges to pairs of nodes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from gti_framework.base.errors import ConfigError

# The names of the two columns of an edge list.
ENDPOINT_COLUMNS = (("source", "target"), ("from", "to"))
type Edge = Annotated[tuple[Any, ...], Field(min_length=2, max_length=3)]


@dataclass(frozen=True)
class NodeIndex:
    """A row or column `index` of an unlabeled adjacency matrix with `size` rows."""

    index: int
    size: int

    def __str__(self) -> str:
        return str(self.index)


def resolve_node_name(endpoint: Any, nodes: Sequence[Hashable]) -> str:
    """Return the name, as text, of the node `endpoint` among all `nodes`."""
    if isinstance(endpoint, NodeIndex) and endpoint.size != len(nodes):
        raise ConfigError(f"the matrix of edges has {endpoint.size} rows, but there are {len(nodes)} nodes")
    return str(nodes[endpoint.index] if isinstance(endpoint, NodeIndex) else endpoint)


def parse_edges(edges: Any) -> Any:
    """Return `edges` as (source, target) pairs, given a DataFrame, a networkx graph or a 0/1 matrix."""
    if hasattr(edges, "to_directed"):
        edges = edges.to_directed().edges
    if type(edges).__module__.startswith("networkx"):
        return [edge[:2] for edge in edges]
    if isinstance(edges, list | tuple) and all(isinstance(edge, tuple) and len(edge) < 4 for edge in edges):
        # Triples such as (1, 0, 1) name a lag, though they look like the rows of a mask.
        return edges
    if not (hasattr(edges, "iloc") and edges.ndim == 2):
        try:
            values = np.array(edges, dtype=float)
        except TypeError, ValueError:
            return edges
        return (
            _list_matrix_edges(values, range(len(values)), range(values.shape[1]))
            if _is_adjacency_mask(values)
            else edges
        )
    columns = [str(name).lower() for name in edges.columns]
    for endpoints in ENDPOINT_COLUMNS:
        if set(endpoints) <= set(columns):
            names = [*endpoints, *{"lag"} & set(columns)]
            return list(edges.iloc[:, list(map(columns.index, names))].itertuples(index=False, name=None))
    if all(dtype.kind in "biuf" for dtype in edges.dtypes):
        values, has_default_index = (
            edges.to_numpy(float, na_value=0),
            list(edges.index) == list(range(len(edges))),
        )
        if _is_adjacency_mask(values) or (
            not has_default_index and set(map(str, edges.index)) == set(map(str, edges.columns))
        ):
            return _list_matrix_edges(
                values, edges.columns if has_default_index else edges.index, edges.columns
            )
    return list(edges.iloc[:, :2].itertuples(index=False, name=None))


def _is_adjacency_mask(values: np.ndarray) -> bool:
    return (
        values.ndim == 2 and values.shape[1] > 2 + (len(values) != 3) and bool(np.isin(values, (0, 1)).all())
    )


def _list_matrix_edges(matrix: np.ndarray, targets: Any, sources: Any) -> list[tuple[Any, Any]]:
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"a matrix of edges must be square, not of shape {matrix.shape}")
    if list(sources) == list(targets) == list(range(len(matrix))):
        sources = targets = [NodeIndex(index, len(matrix)) for index in sources]
    return [(sources[j], targets[i]) for i, j in np.argwhere(matrix).tolist()]
