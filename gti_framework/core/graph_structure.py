"""Properties of a graph's support: cycles, stability, topological orders and compelled edges."""

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.base.compiling import compiled


def find_feedback_core(adjacency: Mask) -> Mask:
    """Return the nodes that remain after repeatedly removing those without a parent or without a child."""
    is_remaining, degrees = np.empty(len(adjacency), bool), np.zeros((2, len(adjacency)), np.int64)
    _remove_sources_and_sinks(adjacency, is_remaining, degrees)
    return is_remaining


@compiled(allocates=False)
def _remove_sources_and_sinks(adjacency: Mask, is_remaining: Mask, degrees: Indices) -> None:
    n, in_degrees, out_degrees = len(adjacency), degrees[0], degrees[1]
    for i in range(n):
        is_remaining[i] = True
        for j in range(n):
            in_degrees[i] += adjacency[i, j]
            out_degrees[j] += adjacency[i, j]
    has_changed = True
    while has_changed:
        has_changed = False
        for i in range(n):
            if is_remaining[i] and not (in_degrees[i] and out_degrees[i]):
                is_remaining[i], has_changed = False, True
                for j in range(n):
                    in_degrees[j] -= adjacency[j, i]
                    out_degrees[j] -= adjacency[i, j]


def _label_strong_components(shift: Matrix | Mask) -> Indices:
    return connected_components(csr_array(shift != 0), connection="strong")[1]


def find_cycle_nodes(shift: Matrix | Mask) -> Mask:
    """Return the mask, shape (N,), of the nodes that lie on a directed cycle."""
    if not (core := find_feedback_core(shift != 0)).any():
        return core
    component = _label_strong_components(shift)
    return np.bincount(component)[component] > 1


def is_stable(shift: Matrix, symmetric: bool) -> bool:
    """Return whether I − S is positive definite or, if S is directed, its spectral radius is below 1."""
    if symmetric:
        return not lapack.dpotrf(np.eye(len(shift)) - shift)[1]
    core = np.flatnonzero(find_feedback_core(shift != 0))
    return not len(core) or bool(np.abs(np.linalg.eigvals(shift[core][:, core])).max() < 1)


def invert_edge_weight(shift: Matrix, pair: list[int]) -> Matrix:
    """Return `shift` with the reciprocal weight on the undirected edge between `pair`, if it exists."""
    inverted_shift = shift.copy()
    inverted_shift[pair, pair[::-1]] = 1 / (shift[pair[0], pair[1]] or np.inf)
    return inverted_shift


def compute_greedy_order(shift: Matrix) -> Indices:
    """Order the nodes greedily by their squared incoming weight from the remaining nodes.

    For a DAG the result is a topological order.
    """
    n = len(shift)
    order = np.empty(n, np.int64)
    _write_greedy_order(shift, np.zeros(n), np.zeros(n, np.int64), order)
    return order


@compiled(allocates=False)
def _write_greedy_order(shift: Matrix, incoming_weights: Vector, in_degrees: Indices, order: Indices) -> None:
    n = len(shift)
    for i in range(n):
        for j in range(n):
            incoming_weights[i] += shift[i, j] ** 2
            in_degrees[i] += shift[i, j] != 0
    for k in range(n):
        node, min_key = -1, np.inf
        for i in range(n):
            key = incoming_weights[i] if in_degrees[i] else -np.inf
            if in_degrees[i] >= 0 and (key < min_key or node < 0):
                node, min_key = i, key
        for i in range(n):
            incoming_weights[i] -= shift[i, node] ** 2
            in_degrees[i] -= shift[i, node] != 0
        order[k], in_degrees[node] = node, -1


def build_order_mask(order: Indices) -> Mask:
    """Return the mask of the entries of a shift whose source precedes their target in `order`."""
    position = np.argsort(order)
    return position[:, None] > position


def find_compelled_edges(shift: Matrix, known: Mask) -> Mask:
    """Return the directed edges that all equivalent graphs share under free noise variances.

    For a DAG these are the edges of unshielded colliders, the `known` ones, and their closure under Meek's
    four rules. An equivalent graph can reverse a cycle and redirect the edges that enter it, so no edge into
    a cycle is compelled, and the nodes of a cycle and their parents count as mutually adjacent.
    """
    edges = shift != 0
    is_on_cycle, adjacent = find_cycle_nodes(edges), edges.copy()
    component = _label_strong_components(edges) if is_on_cycle.any() else np.arange(len(edges))
    for label in np.unique(component[is_on_cycle]):
        members = component == label
        adjacent[members] |= members | edges[members].any(axis=0)
    adjacent |= adjacent.T
    np.fill_diagonal(adjacent, True)

    neighbors = [set(np.flatnonzero(row).tolist()) for row in adjacent]
    parents = [set(np.flatnonzero(row).tolist()) for row in edges]
    compelled_parents: list[set[int]] = [set() for _ in parents]

    def is_compelled(source: int, target: int) -> bool:
        shared_neighbors = compelled_parents[target] & neighbors[source]
        return bool(
            known[target, source]
            or parents[target] - neighbors[source]
            or compelled_parents[source] - neighbors[target]
            or any(source in compelled_parents[middle] for middle in shared_neighbors)
            or any(shared_neighbors - neighbors[parent] for parent in shared_neighbors - parents[source])
            or any(
                (compelled_parents[middle] & neighbors[source]) - neighbors[target]
                for middle in shared_neighbors
            )
        )

    undecided_edges = [
        (source, target) for target in np.flatnonzero(~is_on_cycle).tolist() for source in parents[target]
    ]
    while compelled_edges := [edge for edge in undecided_edges if is_compelled(*edge)]:
        for source, target in compelled_edges:
            compelled_parents[target].add(source)
        undecided_edges = [
            (source, target) for source, target in undecided_edges if source not in compelled_parents[target]
        ]

    determined = edges & known
    for target, sources in enumerate(compelled_parents):
        determined[target, list(sources)] = True
    return determined
