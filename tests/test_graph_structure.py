import itertools

import networkx as nx
import numpy as np
import pytest

from gti_framework.core.graph_structure import (
    build_order_mask,
    compute_greedy_order,
    find_compelled_edges,
    find_cycle_nodes,
)
from gti_framework.study import generators


def find_colliders(edges):
    adjacent = edges | edges.T
    return {
        (a, b, child)
        for child, row in enumerate(edges)
        for a, b in itertools.combinations(np.flatnonzero(row), 2)
        if not adjacent[a, b]
    }


@pytest.mark.parametrize("seed", range(60))
def test_compelled_edges_are_those_that_all_equivalent_dags_share(seed):
    rng = np.random.default_rng(seed)
    edges = generators.dag(rng, 6, rng.integers(3, 13)) != 0
    known = edges & (rng.random(edges.shape) < 0.2 * (seed % 2))
    orientations = (
        (edges | edges.T) & build_order_mask(np.array(order)) for order in itertools.permutations(range(6))
    )
    pattern = find_colliders(edges)
    equivalent = [other for other in orientations if other[known].all() and find_colliders(other) == pattern]
    assert np.array_equal(find_compelled_edges(edges * 1.0, known), np.all(equivalent, axis=0))


def test_no_edge_into_a_cycle_is_compelled():
    S = np.zeros((6, 6))
    S[[1, 2, 0, 0, 4, 4], [0, 1, 2, 3, 1, 5]] = 0.5
    assert find_cycle_nodes(S).tolist() == [True, True, True, False, False, False]
    assert np.argwhere(find_compelled_edges(S, np.zeros((6, 6), dtype=bool))).tolist() == [[4, 1], [4, 5]]


@pytest.mark.parametrize("seed", range(5))
def test_the_greedy_order_of_a_dag_is_topological(seed):
    S = generators.dag(np.random.default_rng(seed), 15, 40)
    assert nx.is_directed_acyclic_graph(nx.DiGraph(S))
    assert build_order_mask(compute_greedy_order(S))[S != 0].all()
