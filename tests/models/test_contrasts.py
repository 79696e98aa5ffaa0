"""Rows that sum to a constant are fitted on their contrasts, under every model."""

import numpy as np
import pytest
import scipy.linalg

import gti_framework as gti
from gti_framework.study.generators import undirected_graph

NODE_COUNT = 14
IDENTITY = np.eye(NODE_COUNT)
RING = np.roll(np.diag(np.linspace(0.25, 0.4, NODE_COUNT)), 1, axis=1)
S = RING + RING.T
COVARIANCES = {"markov": np.linalg.inv(IDENTITY - S), "sem": np.linalg.matrix_power(IDENTITY - S, -2)}


def draw_centered_rows(covariance, row_count=3000):
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(NODE_COUNT), covariance, row_count)
    return rows - rows.mean(axis=1, keepdims=True)


def test_loss_is_that_of_the_contrasts():
    data = gti.Samples(draw_centered_rows(COVARIANCES["markov"])).moments
    result, basis = gti.fit(data, model="markov"), scipy.linalg.null_space(np.ones((1, NODE_COUNT)))
    scales = result.noise**-0.5
    implied = basis.T @ np.linalg.inv((IDENTITY - result.shift) * np.outer(scales, scales)) @ basis
    ratios = scipy.linalg.eigvalsh(basis.T @ data.covariance @ basis, implied)
    assert result.fit_test.statistic == pytest.approx(
        data.n_samples * np.sum(ratios - np.log(ratios) - 1), rel=0.02
    )
    assert result.fit_test.dof == 14 * 13 // 2 - 14 - result.n_edges
    np.testing.assert_allclose(result.covariance, basis @ implied @ basis.T, atol=2e-3)


@pytest.mark.parametrize(("model", "truth"), [("markov", "markov"), ("sem", "sem"), ("filter", "markov")])
def test_graph_is_recovered(model, truth):
    result = gti.fit(np.split(draw_centered_rows(COVARIANCES[truth]), 2), model=model)
    np.testing.assert_array_equal(result.shift != 0, S != 0)
    assert np.all(np.abs(result.shift - S) <= 4 * result.stderr)
    assert result.loadings.shape == (NODE_COUNT, 0)
    np.testing.assert_allclose(result.group_weights().mean(), result.edges()["weight"], atol=0.01)


def test_latent_factor_is_found_beside_the_row_mean():
    loadings = np.resize([1.0, -1.0], NODE_COUNT)
    result = gti.fit(draw_centered_rows(COVARIANCES["markov"] + np.outer(loadings, loadings)), model="markov")
    np.testing.assert_array_equal(result.shift != 0, S != 0)
    assert abs(np.corrcoef(result.loadings.T, loadings)[0, 1]) > 0.95


def test_smooth_signals_and_compositions_give_the_laplacian():
    W = S + np.abs(undirected_graph(np.random.default_rng(0), NODE_COUNT, 8, (0.3, 0.5)))
    laplacian = np.diag(W.sum(axis=1)) - W
    rows = draw_centered_rows(np.linalg.pinv(laplacian, hermitian=True))
    shares = np.exp(rows) / np.exp(rows).sum(axis=1, keepdims=True)
    for result in (gti.fit(rows, model="filter"), gti.fit(shares, model="filter", clr=True)):
        np.testing.assert_allclose(result.to_laplacian(), laplacian, rtol=0.25)
        assert result.fit_test.p_value > 0.001


def test_dag_skeleton_is_recovered():
    chain = np.eye(NODE_COUNT, k=-1) * 0.7
    response = np.linalg.inv(IDENTITY - chain)
    result = gti.fit(draw_centered_rows(response @ response.T), model=gti.SEM(acyclic=True))
    np.testing.assert_array_equal(result.shift + result.shift.T != 0, chain + chain.T != 0)


@pytest.mark.parametrize("model", ["markov", "sem"])
def test_direct_estimate_ranks_the_edges_first(model):
    shift = gti.fit(draw_centered_rows(COVARIANCES["markov"]), model=model, refine=False).shift
    assert np.abs(shift).max() < 5
    assert model == "sem" or shift[S != 0].min() > shift[(S == 0) & (IDENTITY == 0)].max()


def test_lags_are_refused():
    with pytest.raises(gti.GTIError, match="sum to a constant"):
        gti.fit(draw_centered_rows(IDENTITY, 300), model=gti.SEM(lags=1))
