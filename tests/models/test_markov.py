import numpy as np
import pytest
from scipy.optimize import minimize

import gti_framework as gti
from gti_framework.study.generators import undirected_graph


def generate_planted_data(seed, n=30, m=45, T=1000, factor=0.0):
    rng = np.random.default_rng(seed)
    S = undirected_graph(rng, n, m, (0.5, 1))
    S *= 0.9 / np.linalg.eigvalsh(S).max()
    X = rng.multivariate_normal(np.zeros(n), np.linalg.inv(np.eye(n) - S), T)
    X += factor * rng.normal(size=(T, 1)) * rng.uniform(0.6, 1.2, n)
    return S, X * 10 ** rng.uniform(-2, 2, n)


@pytest.mark.parametrize("factor", [0, 1])
def test_markov_recovers_partial_correlations_in_any_units(factor):
    errors, covered = 0, []
    for seed in range(6):
        S, X = generate_planted_data(seed, factor=factor)
        result = gti.fit(X, model="markov")
        assert result.loadings.shape == (30, factor)
        errors += np.sum((result.shift != 0) != (S != 0)) // 2
        covered += list((np.abs(result.shift - S) < 1.96 * result.stderr)[S != 0])
    assert errors <= 0.03 * 6 * 45
    assert 0.9 < np.mean(covered) < 0.99


def test_the_weights_maximise_the_likelihood_on_their_edges():
    X = generate_planted_data(0, 6, 7)[1]
    result, R = gti.fit(X, model="markov"), np.corrcoef(X.T)
    free = np.triu((result.shift != 0) | np.eye(6, dtype=bool))

    def build_precision(values):
        K = np.zeros((6, 6))
        K[free] = values
        return K + K.T

    def compute_loss(values):
        return (
            np.sum(build_precision(values) * R)
            - np.log(np.linalg.eigvalsh(build_precision(values)).clip(1e-99)).sum()
        )

    K = build_precision(minimize(compute_loss, np.eye(6)[free]).x)
    assert np.allclose(result.shift, np.eye(6) - K / np.sqrt(np.outer(K.diagonal(), K.diagonal())), atol=1e-3)
    assert np.allclose(result.covariance[free], np.cov(X.T)[free], rtol=1e-2)


def test_refine_false_returns_all_partial_correlations():
    S = generate_planted_data(0, 6, 7)[0]
    data = gti.Moments(np.linalg.inv(np.eye(6) - S), np.inf)
    assert np.allclose(gti.fit(data, model="markov", refine=False).shift, S)


def test_fewer_rows_than_nodes_give_a_sparse_graph():
    S, X = generate_planted_data(0, 60, 20, T=55)
    found = gti.fit(X, model="markov").shift != 0
    assert found.any()
    assert np.mean(S[found] != 0) > 0.7
    with pytest.raises(gti.InputError, match="55 samples for 60 nodes"):
        gti.fit(X, model="markov", refine=False)
