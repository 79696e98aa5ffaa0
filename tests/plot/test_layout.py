import tracemalloc
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import check_grad
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist, pdist, squareform

from gti_framework.plot.embedding import _compute_stress
from gti_framework.plot.geometry import count_crossings, to_coordinates
from gti_framework.plot.layout import compute_layout, detect_communities
from gti_framework.study.generators import undirected_graph


def compute_shift_layout(shift):
    affinities = csr_array(np.abs(shift) / (np.abs(shift).max() or 1))
    return compute_layout(affinities, detect_communities(affinities))


def to_points(axes, coordinates):
    return axes.transData.transform(coordinates) * 72 / axes.figure.dpi


@pytest.mark.parametrize("size", [8, 50])
def test_planted_communities_separate(make_community_graph, size):
    shift, groups = make_community_graph(size)
    points = compute_shift_layout(shift)
    centres = np.array([points[groups == group].mean() for group in range(4)])
    assert np.mean(np.abs(points[:, None] - centres).argmin(axis=1) == groups) >= 0.97
    assert np.array_equal(points, compute_shift_layout(shift))


def test_strong_edges_are_shorter():
    ring = np.roll(np.diag([1, 0.1] * 4), 1, axis=1)
    points = compute_shift_layout(ring + ring.T)
    lengths = np.abs(points - np.roll(points, -1))
    assert lengths[::2].max() < 0.75 * lengths[1::2].min()


def test_tree_and_grid_have_no_crossings_and_disjoint_boxes():
    graph = nx.disjoint_union(nx.balanced_tree(2, 3), nx.grid_2d_graph(4, 4))
    points = compute_shift_layout(nx.to_numpy_array(graph))
    assert count_crossings(points, *np.transpose(graph.edges)) == 0
    tree, grid = to_coordinates(points[:15]), to_coordinates(points[15:])
    assert np.any((tree.max(axis=0) < grid.min(axis=0)) | (grid.max(axis=0) < tree.min(axis=0)))


def test_crossings_are_counted():
    # Any four corners of a convex polygon give one crossing.
    corners = np.exp(2j * np.pi * np.arange(7) / 7)
    assert count_crossings(corners, *np.transpose(list(combinations(range(7), 2)))) == 35


def test_stress_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    distances = squareform(rng.uniform(1, 3, 10)) + np.eye(5)
    value, gradient = (
        (lambda x: _compute_stress(x, distances)[0]),
        (lambda x: _compute_stress(x, distances)[1]),
    )
    assert check_grad(value, gradient, rng.normal(size=10)) < 1e-5


@pytest.mark.parametrize(
    ("n_nodes", "n_edges"), [(2, 1), (3, 1), (10, 1), (10, 0), (10, 45), (60, 25), (60, 120), (200, 400)]
)
def test_nodes_and_labels_do_not_overlap(make_result, axes, find_artist, n_nodes, n_edges):
    shift = undirected_graph(np.random.default_rng(1), n_nodes, n_edges)
    make_result(shift, [f"region no. {k}" for k in range(n_nodes)]).plot(ax=axes)
    radii = np.sqrt(find_artist("nodes").get_sizes()) / 2
    distances = pdist(to_points(axes, find_artist("nodes").get_offsets()))
    assert np.all(distances > squareform(radii[:, None] + radii, checks=False))
    boxes = [text.get_window_extent() for text in axes.texts]
    assert len(boxes) >= 0.9 * (n_nodes if n_nodes <= 100 else 40)
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(axes.bbox.padded(2).contains(*corner) for box in boxes for corner in box.corners())


@pytest.mark.parametrize("positions", [None, [(k % 5, k // 5) for k in range(20)]], ids=["free", "on a grid"])
def test_edges_do_not_intersect_other_nodes(make_result, axes, find_artist, positions):
    shift = undirected_graph(np.random.default_rng(2), 20, 30)
    make_result(shift).plot(ax=axes, positions=positions)
    nodes, radius = (
        to_points(axes, find_artist("nodes").get_offsets()),
        find_artist("nodes").get_sizes()[0] ** 0.5 / 2,
    )
    for line in find_artist("edges").get_segments():
        dense = np.linspace(line[:-1], line[1:], 50).reshape(-1, 2)
        assert np.sum(cdist(to_points(axes, dense), nodes).min(axis=0) < radius) == 2


def test_large_layout_uses_subquadratic_memory():
    n_nodes, rng = 2500, np.random.default_rng(0)
    affinities = csr_array(
        (np.full(4000, 0.5), rng.integers(n_nodes, size=(2, 4000))), shape=(n_nodes, n_nodes)
    )
    tracemalloc.start()
    points = compute_layout(affinities + affinities.T, np.zeros(n_nodes, int))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < n_nodes**2
    assert len(np.unique(points)) == n_nodes
