"""The screened search, against dense linear algebra, the dense search and planted graphs."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import gti_framework as gti
from gti_framework.io.tables import raw_table
from gti_framework.search import plan
from gti_framework.search.screened import tuning
from gti_framework.search.screened.elimination import SparseElimination
from gti_framework.study.generators import dag, has_cycle, undirected_graph

MODELS = {
    "equal": gti.SEM(noise="equal", stable=True),
    "unequal": gti.SEM(noise="unequal", stable=True),
    "unit-free": gti.SEM(noise="unit-free", stable=True),
    "known": gti.SEM(noise=1.0, stable=True),
    "markov": "markov",
    "acyclic": gti.SEM(acyclic=True, noise="equal"),
    "acyclic, unequal": gti.SEM(acyclic=True, noise="unequal"),
}


def generate_planted_data(kind, n_rows, n_nodes, factors=0, seed=0):
    rng = np.random.default_rng(seed)
    S = (dag if "acyclic" in kind else undirected_graph)(rng, n_nodes, n_nodes, (0.5, 1))
    S *= 1 if "acyclic" in kind else 0.85 / np.linalg.norm(S, 2)
    noise, A = rng.standard_normal((n_nodes, n_rows)), np.eye(n_nodes) - S
    noise = np.linalg.cholesky(A) @ noise if kind == "markov" else noise
    noise += rng.normal(0, 0.6, (n_nodes, factors)) @ rng.standard_normal((factors, n_rows))
    return np.linalg.solve(A, noise).T, S


def compute_skeleton_f1(found, truth):
    found, truth = ((shift != 0) | (shift.T != 0) for shift in (found, truth))
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


def test_elimination_gives_the_determinant_and_the_inverse(monkeypatch):
    monkeypatch.setattr(tuning, "DENSE_CORE_SIZE", 10)
    rng = np.random.default_rng(0)
    S = undirected_graph(rng, 120, 200)
    S /= np.linalg.eigvalsh(S)[-1]
    A, (rows, columns) = np.eye(120) - 0.95 * S, rng.integers(120, size=(2, 2000))
    elimination = SparseElimination(sparse.csr_array(A))
    assert elimination.log_det == pytest.approx(np.linalg.slogdet(A)[1])
    np.testing.assert_allclose(
        elimination.compute_inverse_entries(rows, columns), np.linalg.inv(A)[rows, columns], atol=1e-12
    )
    assert SparseElimination(sparse.csr_array(np.eye(120) - 1.01 * S)).log_det == -np.inf


@pytest.mark.parametrize("kind", MODELS)
def test_screened_search_matches_dense_search(kind, monkeypatch):
    X, _ = generate_planted_data(kind, 1000, 30, factors=1)
    dense = gti.fit(X, model=MODELS[kind])
    monkeypatch.setattr(plan, "SCREENED_MIN_NODES", 2)
    monkeypatch.setattr(plan, "DENSE_MAX_NODES", 2)
    found = gti.fit(X, model=MODELS[kind])
    assert compute_skeleton_f1(found.shift, dense.shift) == 1
    assert found.score == pytest.approx(dense.score, abs=0.5)
    assert found.description == dense.description
    assert found.fit_test.statistic == pytest.approx(dense.fit_test.statistic, abs=0.5)
    np.testing.assert_allclose(found.covariance, dense.covariance, atol=0.02)
    if found.directed:
        np.testing.assert_array_equal(found.determined, dense.determined)
    if kind != "acyclic, unequal":
        np.testing.assert_allclose(found.shift, dense.shift, atol=0.003)
        np.testing.assert_allclose(found.noise, dense.noise, rtol=0.01)
        np.testing.assert_allclose(found.loadings, dense.loadings, atol=0.01)
        assert np.median(found.stderr[dense.shift != 0] / dense.stderr[dense.shift != 0]) == pytest.approx(
            1, 0.15
        )


@pytest.mark.parametrize(("kind", "min_f1"), [("undirected", 0.95), ("acyclic", 0.95), ("markov", 0.6)])
def test_screened_search_recovers_planted_graph_and_factors(kind, min_f1):
    X, S = generate_planted_data(kind, 200, 400, factors=2)
    model = "markov" if kind == "markov" else gti.SEM(acyclic=kind == "acyclic")
    result = gti.fit(np.insert(X, 5, 1.0, axis=1), model=model)
    shift = np.delete(np.delete(result.shift, 5, 0), 5, 1)
    assert compute_skeleton_f1(shift, S) > min_f1
    assert result.loadings.shape == (401, 2)
    assert kind == "markov" or "equal noise" in result.description.replace("unequal", "")
    assert any("200 samples for 400 nodes" in note for note in result.notes)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).shift, result.shift)


@pytest.mark.parametrize(("kind", "n_rows"), [("undirected", 200), ("acyclic", 200), ("markov", 3000)])
def test_confidence_intervals_cover_the_planted_weights(kind, n_rows):
    # Partial correlations are weak, so with few rows the selected ones would be biased away from zero.
    X, S = generate_planted_data(kind, n_rows, 250, factors=2)
    result = gti.fit(X, model="markov" if kind == "markov" else gti.SEM(acyclic=kind == "acyclic"))
    assert compute_skeleton_f1(result.shift, S) > 0.95
    is_covered = np.abs(result.shift - S) < 1.96 * result.stderr
    assert 0.88 < is_covered[(result.shift != 0) & (S != 0)].mean() < 0.99


@pytest.mark.parametrize("acyclic", [False, True])
def test_screened_search_satisfies_edge_constraints(acyclic):
    X, S = generate_planted_data("acyclic" if acyclic else "undirected", 60, 120)
    strongest = np.argwhere(S > 0)[:10]
    forbidden = [(j, i) for i, j in strongest.tolist()]
    required = [(k, k + 1) for k in range(60, 66)] + [(k, 119) for k in range(2, 27)]
    model = gti.SEM(acyclic=acyclic, forbidden=forbidden, required=required, nonnegative=True, factors=1)
    result = gti.fit(X, model=model)
    assert model.violation(gti.Samples(X), result.estimate) is None
    assert not result.shift[tuple(strongest.T)].any()
    assert result.n_edges > len(required) + 10
    assert result.loadings.shape[1] == 1
    assert not (acyclic and has_cycle(result.shift != 0))
    assert (
        gti.fit(X, model=gti.SEM(acyclic=acyclic, penalty=3)).n_edges
        < gti.fit(X, model=gti.SEM(acyclic=acyclic)).n_edges * 0.7
    )


@pytest.mark.parametrize("n_nodes", [110, 210])
def test_duplicate_columns_are_excluded(n_nodes):
    X, _ = generate_planted_data("undirected", 50, n_nodes)
    plain, copied = gti.fit(X), gti.fit(np.column_stack([X, X[:, 4], 1 - 3 * X[:, 7]]))
    np.testing.assert_allclose(copied.shift, np.pad(plain.shift, (0, 2)), atol=1e-3)
    assert f"{n_nodes} (of 4), {n_nodes + 1} (of 7)" in copied.notes[-1]


@pytest.mark.parametrize("kind", ["undirected", "acyclic"])
def test_expired_time_limit_returns_first_iteration(kind):
    X, S = generate_planted_data(kind, 150, 250, factors=1)
    result = gti.fit(X, model=gti.SEM(acyclic=kind == "acyclic"), time_limit=1e-9)
    assert compute_skeleton_f1(result.shift, S) > 0.6
    assert "time limit" in result.stopped


def test_windows_of_a_wide_table():
    X, S = generate_planted_data("acyclic", 100, 110)
    windows = gti.fit_windows(X, 50, 50, model=gti.SEM(acyclic=True))
    assert [compute_skeleton_f1(result.shift, S) > 0.8 for result in windows.results] == [True, True]


def test_too_many_rows_for_so_many_nodes_are_refused(monkeypatch):
    monkeypatch.setattr(raw_table, "MAX_WIDE_ROWS", 10)
    with pytest.raises(gti.InputError, match="with more than 10 rows the limit is 5,000"):
        gti.fit(np.random.default_rng(0).standard_normal((12, 5001)))


def test_lower_score_of_dense_and_screened_search_is_returned():
    rng = np.random.default_rng(0)
    unstable = undirected_graph(rng, 100, 100)
    X, stable = generate_planted_data("undirected", 90, 100, factors=3)
    assert compute_skeleton_f1(gti.fit(X).shift, stable) > 0.85
    assert (
        compute_skeleton_f1(
            gti.fit(np.linalg.solve(np.eye(100) - unstable, rng.normal(size=(100, 90))).T).shift, unstable
        )
        > 0.85
    )


def test_directed_fit_notes_restriction_to_dags():
    result = gti.fit(generate_planted_data("acyclic", 50, 120)[0], model=gti.SEM(directed=True))
    assert result.directed
    assert not has_cycle(result.shift != 0)
    assert any("without cycles" in note for note in result.notes)


@pytest.mark.parametrize(
    "settings", [{"refine": False}, {"estimator": "glasso"}, {"model": gti.SEM(stable=False)}]
)
def test_dense_only_settings_are_rejected_above_node_limit(settings):
    with pytest.raises(gti.ConfigError, match="at most 5,000 nodes, not 5,001"):
        gti.fit(np.random.default_rng(0).standard_normal((12, 5001)), **settings)
