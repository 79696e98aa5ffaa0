import math
import pickle
from copy import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.core.estimate import GroupWeights
from gti_framework.io.write import write_result
from gti_framework.study.generators import sem_samples

NODES = ["rain", "wet", "slip", "alone"]
SHIFT = np.array([[0, 0, 0, 0], [0.5, 0, 0, 0], [0, -2, 0, 0], [0, 0, 0, 0]])


def build_result(estimate, recovers="weights", nodes=NODES):
    given = type(
        "Given", (gti.Estimator,), {"name": "given", "recovers": recovers, "fit": lambda *_: estimate}
    )
    model = gti.SEM(lags=0 if estimate.lagged is None else len(estimate.lagged))
    return gti.fit(gti.Moments(np.eye(4), 500, nodes=nodes), given(), model)


def test_a_fitted_arrow_points_from_cause_to_effect():
    samples = sem_samples(np.random.default_rng(0), SHIFT, 2000)
    graph = gti.fit(samples, model=gti.SEM(directed=True, noise=1.0)).to_networkx()
    assert sorted(graph.edges) == [(0, 1), (1, 2)]


def test_every_view_agrees_on_edge_direction():
    result = build_result(gti.Estimate(SHIFT, stderr=abs(SHIFT) / 10, determined=SHIFT < 0))
    assert result.edges().to_numpy().tolist() == [
        ["wet", "slip", -2, 0.2, True, -2],
        ["rain", "wet", 0.5, 0.05, False, 0.5],
    ]
    graph, frame = result.to_networkx(), result.to_frame()
    assert list(graph) == NODES
    assert graph["rain"]["wet"] == {
        "weight": 0.5,
        "stderr": 0.05,
        "determined": False,
        "standardized_weight": 0.5,
    }
    np.testing.assert_array_equal(nx.to_numpy_array(graph).T, SHIFT)
    assert (frame.index.name, frame.columns.name, frame.loc["wet", "rain"]) == ("target", "source", 0.5)
    assert "wet → slip (-2)" in result.summary()
    assert "1 of 2 undetermined" in result.summary()


def test_an_undirected_edge_appears_once():
    result = build_result(gti.Estimate(SHIFT + SHIFT.T))
    assert result.edges()["weight"].tolist() == [-2, 0.5]
    assert not result.to_networkx().is_directed()
    assert repr(pickle.loads(pickle.dumps(result))) == "<Result: 4 nodes, 2 undirected edges; given>"


def test_an_empty_graph_keeps_its_columns_and_nodes():
    result = build_result(gti.Estimate(0 * SHIFT))
    assert list(result.edges()) == ["source", "target", "weight", "stderr", "standardized_weight"]
    assert list(result.to_networkx()) == NODES
    assert "0 undirected edges" in result.summary()


@pytest.mark.parametrize("nodes", [[3, 2, 1, 0], [1, 2.5, 3, 4], [("a", 1), ("a", 2), ("b", 1), ("b", 2)]])
def test_names_keep_their_types(nodes):
    graph = build_result(gti.Estimate(SHIFT), nodes=nodes).to_networkx()
    assert repr(list(graph.edges)) == repr([(nodes[0], nodes[1]), (nodes[1], nodes[2])])


@pytest.mark.parametrize(
    ("recovers", "expected_text"), [("shape", "one common factor"), ("support", "presence")]
)
def test_summary_warns_of_unrecovered_weights(recovers, expected_text):
    result = build_result(gti.Estimate(SHIFT), recovers)
    assert expected_text in result.summary()
    assert result.recovers == result.to_networkx().graph["recovers"] == recovers


@pytest.mark.parametrize(
    ("test", "n_samples", "expected_text"),
    [
        (None, 500, "not tested"),
        (gti.FitTest(3, 4, 0.56, 0), 500, "consistent with this graph"),
        (gti.FitTest(40, 4, 1e-8, 0.03), 1e4, "rejects the model; the approximation error is small"),
        (gti.FitTest(400, 4, 0.0, 0.4), 500, "rejects the model; the approximation error is large"),
        (gti.FitTest(0, 0, None, 0), 500, "the model is saturated"),
        (gti.FitTest(9, 4, None, 0), 3, "too few samples"),
        (gti.FitTest(0, 4, 1.0, 0), math.inf, "matches the exact"),
        (gti.FitTest(0.1, 4, 0.0, 0.16), math.inf, "does not match the exact"),
    ],
)
def test_summary_describes_the_fit_test(test, n_samples, expected_text):
    assert (
        expected_text
        in replace(build_result(gti.Estimate(SHIFT, fit_test=test)), n_samples=n_samples).summary()
    )


def test_the_summary_has_the_model_the_alternatives_and_the_notes():
    lines = build_result(
        gti.Estimate(SHIFT, alternatives=[SHIFT.T], description="toy", notes=["Mind."])
    ).summary()
    assert lines.startswith("Model: toy\nGraph: 4 nodes, 2 directed edges, from 500 samples\n")
    assert "Alternatives: 1 other graph " in lines
    assert lines.endswith("Note: Mind.")


LAGGED = np.zeros((2, 4, 4))
LAGGED[0, 0, 0], LAGGED[0, 1, 0], LAGGED[1, 0, 1] = 0.7, 0.1, -0.3


def test_lagged_edges_are_determined_arrows_beside_undirected_ones():
    result = build_result(gti.Estimate(SHIFT + SHIFT.T, lagged=LAGGED, lagged_stderr=abs(LAGGED) / 2))
    assert result.edges().iloc[:, :5].fillna(0).to_numpy().tolist() == [
        ["wet", "slip", 0, -2, 0],
        ["rain", "wet", 0, 0.5, 0],
        ["rain", "rain", 1, 0.7, 0.35],
        ["rain", "wet", 1, 0.1, 0.05],
        ["wet", "rain", 2, -0.3, 0.15],
    ]
    assert "2 undirected edges, 3 lagged edges" in result.summary()
    assert "1 autoregressive edge and 2 cross-lagged edges" in result.summary()
    assert "wet → rain at lag 2 (-0.3), rain → wet at lag 1 (0.1)" in result.summary()
    arrows = build_result(gti.Estimate(SHIFT, determined=SHIFT < 0, lagged=LAGGED, arrows_rest_on="time"))
    assert arrows.edges()["determined"].tolist() == [True, False, True, True, True]
    assert "Orientation: based on time; 1 of 2 undetermined" in arrows.summary()
    assert build_result(gti.Estimate(SHIFT)).lagged.shape == (0, 4, 4)


@pytest.mark.parametrize("shift", [SHIFT, SHIFT + SHIFT.T, 0 * SHIFT], ids=["arrows", "lines", "none"])
def test_every_format_keeps_every_lag(tmp_path, shift):
    result, whole = build_result(gti.Estimate(shift, lagged=LAGGED)), np.array([shift, *LAGGED])
    for name in ("r.graphml", "r.matrix.csv", "r.csv", "r.json"):
        write_result(result, tmp_path / name)
    written = nx.read_graphml(tmp_path / "r.graphml", force_multigraph=True)
    for graph in (result.to_networkx(), written):
        found = np.zeros_like(whole)
        for source, target, edge in graph.edges(data=True):
            found[edge["lag"], NODES.index(target), NODES.index(source)] += edge["weight"]
        np.testing.assert_array_equal(found, whole)
    assert len({key for *_, key in written.edges}) == np.count_nonzero(whole)
    matrix = pd.read_csv(tmp_path / "r.matrix.csv", index_col=[0, 1])
    np.testing.assert_array_equal(matrix, whole.reshape(-1, 4))
    assert matrix.loc[(2, "rain"), "wet"] == -0.3
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "r.csv"), result.edges())
    np.testing.assert_array_equal(gti.load(tmp_path / "r.json").lagged, LAGGED)


@pytest.mark.parametrize("nodes", [NODES, [3, "b", ("c", 1), 0.5]])
def test_group_weights_follow_the_order_of_the_edges(tmp_path, nodes):
    at = np.array([[2, 0, 0, 1], [0, 1, 2, 0], [1, 0, 1, 0]])
    groups = GroupWeights(["ann", ("bo", 2)], *at, np.array([[1.0, 2, 3, 4], [5, 6, 7, 8]]))
    build_result(gti.Estimate(SHIFT, lagged=LAGGED, by_group=groups), nodes=nodes).save(tmp_path / "r.json")
    result = gti.load(tmp_path / "r.json")
    weights = result.group_weights()
    np.testing.assert_array_equal(weights, [[3, 2, 4, np.nan, 1], [7, 6, 8, np.nan, 5]])
    assert (list(weights.index), weights.columns[0]) == (groups.labels, (nodes[1], nodes[2], 0))
    assert "one graph for 2 groups (ann, ('bo', 2))" in result.summary()


def test_group_weights_need_groups_but_no_edges():
    with pytest.raises(gti.ConfigError, match="groups="):
        build_result(gti.Estimate(SHIFT)).group_weights()
    groups = GroupWeights([1, 2], *np.zeros((3, 0), int), np.zeros((2, 0)))
    assert build_result(gti.Estimate(0 * SHIFT, by_group=groups)).group_weights().shape == (2, 0)


def test_an_estimator_may_find_lags_that_the_model_did_not_ask_for():
    given = type(
        "Given", (gti.Estimator,), {"name": "given", "fit": lambda *_: gti.Estimate(SHIFT, lagged=LAGGED)}
    )
    assert gti.fit(gti.Moments(np.eye(4), 500), given()).n_lagged_edges == 3
