"""`tree=True`, against enumeration and planted trees."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.linalg

import gti_framework as gti


def generate_tree(seed, node_count=12):
    rng = np.random.default_rng(seed)
    upper = np.triu(nx.to_numpy_array(nx.random_labeled_tree(node_count, seed=seed)))
    upper *= rng.uniform(0.5, 1, upper.shape)
    return upper + upper.T


@pytest.mark.parametrize("seed", range(6))
def test_markov_forest_matches_enumeration(seed):
    rng, pairs = np.random.default_rng(seed), list(itertools.combinations(range(5), 2))
    data = gti.Samples(rng.standard_normal((60, 5)) @ (np.eye(5) + rng.normal(0, 0.4, (5, 5)))).moments
    required, forbidden = pairs[: seed % 2], pairs[1 : 1 + seed % 3]
    result = gti.fit(data, model=gti.Markov(tree=True, required=required, forbidden=forbidden))
    deviations = np.sqrt(data.variances)
    savings = -np.log1p(-((data.covariance / np.outer(deviations, deviations)) ** 2) * (1 - np.eye(5)))
    forests = (
        edges
        for edges in itertools.combinations(sorted(set(pairs) - set(forbidden)), result.n_edges)
        if set(required) <= set(edges) and nx.is_forest(nx.Graph(edges))
    )
    expected = max(forests, key=lambda edges: sum(savings[edge] for edge in edges))
    assert list(map(tuple, np.argwhere(np.triu(result.shift)))) == list(expected)


@pytest.mark.parametrize("name", ["sem", "markov", "filter", "directed"])
def test_planted_tree_is_recovered(name):
    W, identity = generate_tree(0), np.eye(12)
    A = 0.8 * W / np.linalg.eigvalsh(W)[-1]
    mixing = {
        "sem": np.linalg.inv(identity - A),
        "markov": np.linalg.cholesky(np.linalg.inv(identity - A)).T,
        "filter": scipy.linalg.expm((W - np.diag(W.sum(axis=1))) / 2),
        "directed": np.linalg.inv(identity - np.triu(W)),
    }[name]
    model = {"sem": gti.SEM, "markov": gti.Markov, "filter": gti.GraphFilter}.get(name)
    model = model(tree=True) if model else gti.SEM(directed=True, tree=True)
    result = gti.fit(np.random.default_rng(0).standard_normal((2000, 12)) @ mixing, model=model)
    np.testing.assert_array_equal(result.shift + result.shift.T != 0, W != 0)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (gti.SEM, {}),
        (gti.SEM, {"acyclic": True, "noise": "unequal"}),
        (gti.SEM, {"directed": True, "lags": 1}),
        (gti.Markov, {"lags": 1}),
        (gti.GraphFilter, {"laplacian": True}),
        (gti.PolynomialModel, {"coefficients": [1, 1]}),
    ],
)
def test_result_is_a_forest_on_data_with_cycles(model, options):
    ring = np.roll(0.3 * np.eye(7), 1, axis=1)
    X = np.random.default_rng(0).standard_normal((1000, 7)) @ (np.eye(7) + ring + ring.T)
    result = gti.fit(X, model=model(tree=True, **options))
    assert 4 <= result.n_edges == np.count_nonzero(np.triu(result.shift + result.shift.T))
    assert nx.is_forest(nx.from_numpy_array(result.shift))


@pytest.mark.parametrize("directed", [False, True])
def test_required_cycle_is_rejected(directed):
    model = gti.SEM(directed, tree=True, required=[(0, 1), (1, 2), (0, 2)])
    with pytest.raises(gti.ConfigError, match=r"tree=True, but the required edge .* closes a cycle"):
        gti.fit(gti.Moments(np.eye(4), 100), model=model)


def test_unmatched_filter_matrix_gives_the_strongest_tree():
    root = np.random.default_rng(0).normal(size=(6, 6))
    data = gti.FilterMatrix(root + root.T)
    ranking, tree = (gti.fit(data, model=gti.PolynomialModel([1, 0.5], tree=tree)) for tree in (False, True))
    expected = nx.maximum_spanning_tree(nx.from_numpy_array(np.abs(ranking.shift)))
    np.testing.assert_allclose(np.abs(tree.shift), nx.to_numpy_array(expected))


def test_feeder_is_recovered(shared_data):
    directory = shared_data / "benchmarks" / "feeder"
    edges = gti.fit(directory / "data.csv.gz", model=gti.Markov(tree=True)).edges()
    truth = pd.read_csv(directory / "truth.csv")
    found, expected = (
        {frozenset(map(str, pair)) for pair in zip(one.source, one.target, strict=True)}
        for one in (edges, truth)
    )
    assert found == expected
