"""Planted graphs with latent factors, unknown units, model error or instability."""

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.study.generators import dag, sem_covariance, sem_samples, undirected_graph

N = 30


def generate_graph(rng, directed, n=N, m=45):
    if directed:
        return dag(rng, n, m, (0.3, 0.8))
    S = undirected_graph(rng, n, m, (0.5, 1))
    return S * 0.8 / np.abs(np.linalg.eigvalsh(S)).max()


def compute_skeleton_f1(estimate, truth):
    found, true = ((S != 0) | (S != 0).T for S in (estimate, truth))
    return 2 * (found & true).sum() / (found.sum() + true.sum())


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("count", [0, 1, 3])
def test_latent_factors_are_recovered(count, directed):
    rng = np.random.default_rng(count)
    S, loadings = generate_graph(rng, directed), rng.normal(scale=0.7, size=(N, count))
    result = gti.fit(sem_samples(rng, S, 1000, np.eye(N) + loadings @ loadings.T), model=gti.SEM(directed))
    assert compute_skeleton_f1(result.shift, S) > 0.95
    assert result.loadings.shape == (N, count)
    assert ("Latent factors" in result.summary()) == bool(count)
    shared = loadings @ loadings.T
    assert np.linalg.norm(result.loadings @ result.loadings.T - shared) <= 0.35 * np.linalg.norm(shared)


def test_fixed_factor_count_is_used():
    X = sem_samples(rng := np.random.default_rng(0), generate_graph(rng, False, 8, 6), 500)
    assert gti.fit(X, model=gti.SEM(factors=1)).loadings.shape == (8, 1)
    with pytest.raises(gti.ConfigError, match="factors=7 is not identifiable"):
        gti.fit(X, model=gti.SEM(factors=7))


@pytest.mark.parametrize("stable", [True, False])
def test_the_units_of_the_columns_do_not_change_an_undirected_graph(stable):
    rng = np.random.default_rng(0)
    S = generate_graph(rng, False) if stable else undirected_graph(rng, 12, 16, (0.3, 1.5))
    result = gti.fit(sem_samples(rng, S, 2000) * 10 ** rng.uniform(-3, 3, len(S)))
    assert "unit-free" in result.description
    assert np.array_equal(result.shift != 0, S != 0)
    assert np.abs(result.shift - S).max() < 5 * result.stderr.max()


def test_model_error_adds_no_weak_edges():
    rng = np.random.default_rng(0)
    S, model_errors = generate_graph(rng, False), np.triu(rng.normal(scale=0.008, size=(N, N)), 1)
    X = sem_samples(rng, S + model_errors + model_errors.T, 20_000)
    result, plain = gti.fit(X), gti.fit(X, model=gti.SEM(penalty=1))
    assert result.shift[S != 0].all()
    assert result.n_edges < 50 < 90 < plain.n_edges
    assert result.dispersion > 3
    covered = [np.mean((np.abs(one.shift - S) < 1.96 * one.stderr)[S != 0]) for one in (result, plain)]
    assert covered[0] > 0.8 > 0.6 > covered[1]
    assert result.fit_test.p_value < 1e-6
    assert f"false among {result.n_edges} edges" in result.summary()


def test_summary_reports_unstable_graph():
    rng = np.random.default_rng(0)
    result = gti.fit(sem_samples(rng, undirected_graph(rng, 20, 20), 1000))
    assert np.linalg.eigvalsh(result.shift).max() > 1
    assert "The graph is unstable" in result.summary()


def test_graph_rejected_only_by_instability_penalty_is_an_alternative():
    S = np.array([[0, 2.0], [2.0, 0]])
    result = gti.fit(gti.Moments(sem_covariance(S), 1000), model=gti.SEM(noise="equal"))
    assert np.allclose([result.shift, *result.alternatives], [S / 4, S], atol=1e-3)


@pytest.mark.parametrize(("n_samples", "expected"), [(100, False), (5000, True)])
def test_edge_is_determined_only_if_reversal_raises_score(n_samples, expected):
    collider = np.zeros((3, 3))
    collider[2, :2] = 0.4
    data = gti.Moments(sem_covariance(collider), n_samples)
    edges = gti.fit(data, model=gti.SEM(acyclic=True, noise="unequal")).edges()
    assert edges["target"].tolist() == [2, 2]
    assert edges["determined"].tolist() == [expected, expected]
