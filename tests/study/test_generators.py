import math

import networkx as nx
import numpy as np
import pytest

import gti_framework as gti
from gti_framework.study import generators
from gti_framework.study.simulated import PolynomialWorkload, SEMWorkload


@pytest.mark.parametrize("seed", range(10))
def test_graphs_have_the_stated_edges_weights_and_shape(seed):
    rng = np.random.default_rng(seed)
    symmetric = generators.undirected_graph(rng, 12, 20, (0.5, 0.7))
    acyclic, cyclic = generators.dag(rng, 12, 20), generators.cyclic_graph(rng, 12, 8)

    assert np.array_equal(symmetric, symmetric.T)
    assert [np.count_nonzero(shift) for shift in (symmetric, acyclic, cyclic)] == [40, 20, 8]
    weights = symmetric[symmetric != 0]
    assert 0.5 <= np.abs(weights).min() <= np.abs(weights).max() <= 0.7
    assert weights.min() < 0 < weights.max()
    assert nx.is_directed_acyclic_graph(nx.DiGraph(acyclic))
    assert min(map(len, nx.simple_cycles(nx.DiGraph(cyclic)))) >= 3


@pytest.mark.parametrize(
    ("family", "edges"),
    [
        (generators.small_world, 40),
        (generators.barabasi_albert, 36),
        (generators.block_model, 40),
        (generators.draw_rewired_ring, 40),
    ],
)
def test_named_families_are_hollow_symmetric_and_reproducible(family, edges):
    shifts = [family(np.random.default_rng(seed), 20, 40) for seed in range(30)]
    assert all(np.array_equal(shift, shift.T) and not shift.diagonal().any() for shift in shifts)
    assert np.mean([np.count_nonzero(shift) / 2 for shift in shifts]) == pytest.approx(edges, abs=2)
    assert np.array_equal(shifts[0], family(np.random.default_rng(0), 20, 40))


def test_impossible_graphs_are_refused(monkeypatch):
    with pytest.raises(gti.ConfigError, match="at most 6 edges"):
        generators.undirected_graph(np.random.default_rng(0), 4, 7)
    monkeypatch.setattr(generators, "MAX_DRAWS", 50)
    with pytest.raises(gti.ConfigError, match="that rank"):
        SEMWorkload(nodes=6, edges=1, rank=6).generate_case(100, 0)


def test_graphs_have_requested_ranks():
    def compute_hadamard_rank(kind):
        shift = SEMWorkload(hadamard_rank=kind).generate_case(np.inf, 0).truth
        return np.sum(np.linalg.svd(np.linalg.eigh(shift)[1] ** 2, compute_uv=False) > 5e-4)

    assert np.linalg.matrix_rank(SEMWorkload(rank=17).generate_case(np.inf, 0).truth) == 17
    assert compute_hadamard_rank("deficient") < compute_hadamard_rank("full") == 19


def test_samples_satisfy_the_structural_equation():
    rng = np.random.default_rng(0)
    shift, noise = generators.cyclic_graph(rng, 5, 6), generators.coloured_noise(rng, 5)
    A = np.eye(5) - shift
    residuals = generators.sem_samples(rng, shift, 100_000, noise) @ A.T
    assert np.cov(residuals, rowvar=False) == pytest.approx(noise, abs=0.05)
    assert A @ generators.sem_covariance(shift, noise) @ A.T == pytest.approx(noise)


def test_drawn_moments_follow_wishart_distribution():
    rng, mixing = np.random.default_rng(0), np.array([[1.0, 0], [1, 2]])
    covariances, means = zip(*(generators.sample_moments(rng, mixing, 6) for _ in range(5000)), strict=True)
    C = mixing @ mixing.T
    assert np.mean(covariances, axis=0) == pytest.approx(C, rel=0.06)
    assert np.var(covariances, axis=0) == pytest.approx(
        (C**2 + np.outer(np.diag(C), np.diag(C))) / 5, rel=0.12
    )
    assert np.cov(means, rowvar=False) == pytest.approx(C / 6, rel=0.12)


def test_polynomial_data_match_model_options():
    case = PolynomialWorkload(nodes=6, edges=8).generate_case(np.inf, 0)
    options = case.model_options["polynomial"]
    H = sum(h * np.linalg.matrix_power(case.truth, k) for k, h in enumerate(options["coefficients"]))
    assert case.data.covariance == pytest.approx(H @ options["input_covariance"] @ H)
    assert case.data.mean == pytest.approx(H @ options["input_mean"])


@pytest.mark.parametrize(
    "workload",
    [
        SEMWorkload(nodes=8, edges=12, any_scale=True, spread=10, moments_only=True),
        SEMWorkload(nodes=8, edges=12, graph="cyclic", noise="coloured", moments_only=True),
        PolynomialWorkload(nodes=8, edges=12, moments_only=True),
    ],
)
def test_graph_is_fixed_and_oracle_nse_is_inverse_to_sample_size(workload):
    few, many = ([workload.generate_case(size, seed) for seed in range(8)] for size in (1e4, 1e6))
    assert all(np.array_equal(a.truth, b.truth) for a, b in zip(few, many, strict=True))
    assert 20 < np.median([a.oracle_nse / b.oracle_nse for a, b in zip(few, many, strict=True)]) < 500


@pytest.mark.parametrize("seed", range(3))
def test_geometric_graph_is_spanning_tree_plus_closest_pairs(seed):
    shift = generators.draw_geometric_graph(np.random.default_rng(seed), 15, 30)
    points, complete = np.random.default_rng(seed).random((15, 2)), nx.complete_graph(15)
    nx.set_edge_attributes(
        complete, {(i, j): math.dist(points[i], points[j]) for i, j in complete.edges}, "weight"
    )
    expected = nx.minimum_spanning_tree(complete)
    for i, j, _ in sorted(complete.edges(data="weight"), key=lambda edge: edge[2]):
        if expected.size() < 30:
            expected.add_edge(i, j)
    assert np.array_equal(shift != 0, nx.to_numpy_array(expected, range(15), weight=None))
