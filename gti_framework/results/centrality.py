"""Node centrality indices of a weighted graph, as network psychometrics defines them."""

from typing import TYPE_CHECKING

import numpy as np

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.base.compiling import compiled
from gti_framework.base.errors import ConfigError
from gti_framework.results.standardization import standardize_weights
from gti_framework.results.views import build_flat_index, get_lag_matrix

if TYPE_CHECKING:
    import pandas as pd

    from gti_framework.results.result import Result

GRAPH_INDICES = ("strength", "expected_influence", "closeness", "betweenness")
CENTRALITY_INDICES = (*GRAPH_INDICES, "predictability")
# Shortest paths are computed from this many sources at a time, which bounds the memory on large graphs.
SOURCE_BATCH_SIZE = 256
# Path lengths within this relative tolerance are equal.
LENGTH_TOLERANCE = 1e-12


def build_centrality_table(result: Result, lag: int) -> pd.DataFrame:
    """Build the table of `Result.compute_centrality`."""
    import pandas as pd

    indices, covariance = result.edge_positions(lag), result.covariance
    values = compute_indices_for_weights(result, indices, get_lag_matrix(result.estimate, lag)[indices], lag)
    table = pd.DataFrame(values, build_flat_index(result.nodes).rename("node"), list(GRAPH_INDICES))
    return table.assign(predictability=np.nan if covariance is None else compute_predictability(covariance))


def compute_indices_for_weights(
    result: Result, indices: tuple[Indices, Indices], weights: Vector, lag: int
) -> Matrix:
    """Return the GRAPH_INDICES, shape (N, 4), of `weights` at `indices`, in the units of `result`."""
    directed = result.directed or lag > 0
    if directed and result.recovers != "support":
        if result.node_scales is None:
            raise ConfigError("centrality needs node_scales, which this result lacks; repeat the fit")
        weights = standardize_weights(result.estimate, indices, lag, weights)
    return compute_graph_indices(len(result.nodes), *indices, weights, directed)


def compute_graph_indices(
    node_count: int, targets: Indices, sources: Indices, weights: Vector, directed: bool
) -> Matrix:
    """Return the GRAPH_INDICES of each node, shape (N, 4), for an edge list with standardized `weights`.

    An undirected edge is listed once, and self-loops are ignored. An edge has the length 1 / |weight|.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    is_edge = (weights != 0) & (targets != sources)
    graph = csr_array((weights[is_edge], (sources[is_edge], targets[is_edge])), (node_count, node_count))
    strength, influence = (matrix.sum(axis=0) + matrix.sum(axis=1) for matrix in (abs(graph), graph))
    lengths = abs(graph if directed else graph + graph.T)
    lengths.data = 1 / lengths.data
    closeness, betweenness = np.zeros(node_count), np.zeros(node_count)
    for batch in np.split(np.arange(node_count), range(SOURCE_BATCH_SIZE, node_count, SOURCE_BATCH_SIZE)):
        distances = dijkstra(lengths, indices=batch)
        closeness[batch] = np.sum(1 / np.where(distances > 0, distances, np.inf), axis=1) / (node_count - 1)
        pointers, neighbors = lengths.indptr.astype(int), lengths.indices.astype(int)
        _add_dependencies(betweenness, distances, np.argsort(distances), pointers, neighbors, lengths.data)
    return np.column_stack([strength, influence, closeness, betweenness / (1 if directed else 2)])


def compute_predictability(covariance: Matrix) -> Vector:
    """Return each node's R² given all the others under `covariance`, shape (N,); NaN for a constant node."""
    deviations, predictability = np.sqrt(covariance.diagonal()), np.full(len(covariance), np.nan)
    varies = deviations > 0
    correlation = covariance[np.ix_(varies, varies)] / np.outer(deviations[varies], deviations[varies])
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    # A node in an exact linear dependence gets an R² of 1.
    predictability[varies] = 1 - 1 / (eigenvectors**2 @ (1 / eigenvalues.clip(np.finfo(float).eps)))
    # Rounding error must not order isolated nodes.
    return predictability.round(12).clip(0, 1)


@compiled()
def _add_dependencies(
    betweenness: Vector,
    distances: Matrix,
    orders: Indices,
    pointers: Indices,
    neighbors: Indices,
    lengths: Vector,
) -> None:
    """Add Brandes's dependencies to `betweenness` for each row of `distances`, whose argsort is `orders`.

    `pointers`, `neighbors` and `lengths` are the CSR arrays of the edge lengths.
    """
    for row in range(len(distances)):
        distance, limit = distances[row], distances[row] * (1 + LENGTH_TOLERANCE)
        order = orders[row, : np.isfinite(distance).sum()]
        path_counts, dependencies = np.zeros(len(distance)), np.zeros(len(distance))
        path_counts[order[0]] = 1
        for node in order:
            for edge in range(pointers[node], pointers[node + 1]):
                if distance[node] + lengths[edge] <= limit[neighbors[edge]]:
                    path_counts[neighbors[edge]] += path_counts[node]
        for node in order[:0:-1]:
            for edge in range(pointers[node], pointers[node + 1]):
                successor = neighbors[edge]
                if distance[node] + lengths[edge] <= limit[successor]:
                    dependencies[node] += (
                        path_counts[node] / path_counts[successor] * (1 + dependencies[successor])
                    )
            betweenness[node] += dependencies[node]
