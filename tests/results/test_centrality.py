import copy

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.results import centrality
from gti_framework.study import generators


@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.parametrize("directed", [False, True])
def test_graph_indices_match_networkx(directed, has_ties, monkeypatch):
    monkeypatch.setattr(centrality, "SOURCE_BATCH_SIZE", 6)
    draw = generators.cyclic_graph if directed else generators.undirected_graph
    shift = np.pad(draw(np.random.default_rng(0), 14, 28, (0.3, 0.3 if has_ties else 1)), (0, 1))
    indices = np.nonzero(shift if directed else np.tril(shift))
    actual = centrality.compute_graph_indices(15, *indices, shift[indices], directed)

    graph = nx.from_numpy_array(shift.T, create_using=nx.DiGraph if directed else nx.Graph)
    for *_, edge in graph.edges(data=True):
        edge.update(size=abs(edge["weight"]), length=1 if has_ties else 1 / abs(edge["weight"]))
    # networkx sums over incoming paths.
    harmonic = nx.harmonic_centrality(graph.reverse() if directed else graph, distance="length")
    expected = [
        dict(graph.degree(weight="size")),
        dict(graph.degree(weight="weight")),
        {node: value * (0.3 if has_ties else 1) / 14 for node, value in harmonic.items()},
        nx.betweenness_centrality(graph, normalized=False, weight="length"),
    ]
    assert actual == pytest.approx(pd.DataFrame(expected).T.sort_index().to_numpy())


def test_predictability_is_the_r_squared_of_regression():
    X = np.random.default_rng(0).normal(size=(50, 4)) @ np.tri(4)
    X -= X.mean(axis=0)
    expected = [
        1 - np.linalg.lstsq(np.delete(X, k, 1), X[:, k])[1][0] / np.sum(X[:, k] ** 2) for k in range(4)
    ]
    actual = centrality.compute_predictability(np.pad(np.cov(X.T), (0, 1)))
    assert actual == pytest.approx([*expected, np.nan], nan_ok=True)


def test_directed_centrality_is_free_of_units_and_covers_lags():
    X, *_ = generators.lagged_series(np.random.default_rng(0), 4, 2, 3, 2000)
    model = gti.SEM(acyclic=True, noise="unequal", lags=1)
    result, rescaled = gti.fit(X, model=model), gti.fit(X * [1, 10, 100, 0.1], model=model)
    for lag in (0, 1):
        edges = result.edges().query("lag == @lag and source != target")
        table = result.compute_centrality(lag)
        assert table["strength"].sum() == pytest.approx(2 * edges["standardized_weight"].abs().sum())
        assert table["strength"].to_numpy() == pytest.approx(
            rescaled.compute_centrality(lag)["strength"], abs=0.05
        )
    with pytest.raises(gti.ConfigError, match="between 0 and 1"):
        result.compute_centrality(2)
    with pytest.raises(gti.ConfigError, match="lacks"):
        copy.replace(result, node_scales=None).compute_centrality()


@pytest.fixture(scope="module")
def star_bootstrap():
    """A bootstrap of a hub with five spokes of different weights."""
    shift = np.zeros((6, 6))
    shift[0, 1:] = 0.2, 0.25, 0.3, -0.4, 0.5
    X = np.random.default_rng(0).multivariate_normal(
        np.zeros(6), np.linalg.inv(np.eye(6) - shift - shift.T), 3000
    )
    return gti.bootstrap(X, 18, workers=1, case_dropping=True, model=gti.Markov(factors=0))


def test_bootstrap_gives_intervals_and_stability_and_saves_them(star_bootstrap, tmp_path):
    table = star_bootstrap.compute_centrality()
    true_strengths = np.array([1.65, 0.2, 0.25, 0.3, 0.4, 0.5])
    assert table["strength"].to_numpy() == pytest.approx(true_strengths, abs=0.06)
    for name in ("strength", "predictability"):
        assert table[name].between(table[f"{name}_lower"], table[f"{name}_upper"], "neither").all()
        assert (table[f"{name}_upper"] - table[f"{name}_lower"]).max() < 0.2
    assert table["betweenness"].tolist() == [10, 0, 0, 0, 0, 0]
    assert (star_bootstrap.compute_stability() == 0.75).all()
    assert "strength 0.75" in star_bootstrap.summary()

    star_bootstrap.save(tmp_path / "bootstrap.json")
    loaded = gti.load(tmp_path / "bootstrap.json")
    pd.testing.assert_frame_equal(loaded.compute_centrality(), table)
    pd.testing.assert_frame_equal(loaded.list_subsamples(), star_bootstrap.list_subsamples())


def test_stability_stops_at_the_first_unstable_fraction(star_bootstrap):
    subsamples = np.array(
        [[0.1, 0.9, 0.9, 0.6, np.nan, 1], [0.25, 0.8, 0.6, 0.9, np.nan, 1], [0.5, 0.6, 0.9, 0.9, np.nan, 1]]
    )
    stability = copy.replace(star_bootstrap, subsamples=subsamples).compute_stability()
    assert stability.tolist() == pytest.approx([0.25, 0.1, 0, np.nan, 0.5], nan_ok=True)
    with pytest.raises(gti.ConfigError, match="case_dropping=True"):
        copy.replace(star_bootstrap, subsamples=None).compute_stability()


def test_equal_true_centralities_are_unstable():
    ring = 0.3 * np.roll(np.eye(10), 1, axis=0)
    X = np.random.default_rng(0).multivariate_normal(
        np.zeros(10), np.linalg.inv(np.eye(10) - ring - ring.T), 1000
    )
    resampled = gti.bootstrap(X, 24, workers=1, case_dropping=True, model=gti.Markov(factors=0))
    assert resampled.compute_stability()["strength"] <= 0.5


def test_panels_show_the_tables(star_bootstrap):
    centralities, intervals, stability = star_bootstrap.plot(panel="centrality,intervals,stability").axes
    table = star_bootstrap.compute_centrality().sort_values("strength", ascending=False)
    assert [label.get_text() for label in centralities.get_yticklabels()] == list(map(str, table.index))
    bars = centralities.findobj(lambda artist: artist.get_gid() == "intervals")[0].get_segments()
    assert np.array(bars)[..., 0] == pytest.approx(table[["strength_lower", "strength_upper"]].to_numpy())
    edges = star_bootstrap.edges().query("weight != 0").sort_values("weight", ascending=False)
    bars = intervals.findobj(lambda artist: artist.get_gid() == "intervals")[0].get_segments()
    assert np.array(bars)[..., 0] == pytest.approx(edges[["lower", "upper"]].to_numpy())
    assert stability.lines[0].get_xdata().tolist() == [0.1, 0.25, 0.4, 0.5, 0.6, 0.75]
