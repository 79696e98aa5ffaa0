"""Lags for models other than the SEM, and the constraints `sources`, `tiers` and `contemporaneous`."""

import numpy as np
import pytest
import scipy.linalg
from scipy.signal import lfilter

import gti_framework as gti
from gti_framework.models.markov import MarkovLikelihood
from gti_framework.selection.covariance import Covariance
from gti_framework.selection.lagged_likelihood import LaggedLikelihood
from gti_framework.study import generators

N = 8
PARTIAL_CORRELATIONS = 0.35 * (np.eye(N, k=1) + np.eye(N, k=-1))
TRANSITION = 0.4 * np.eye(N) + 0.3 * np.eye(N, k=3)


def simulate_series(
    rng, row_count, transition=TRANSITION, partial_correlations=PARTIAL_CORRELATIONS, drive=0
):
    n = len(transition)
    X = drive + rng.multivariate_normal(
        np.zeros(n), np.linalg.inv(np.eye(n) - partial_correlations), row_count
    )
    for t in range(1, row_count):
        X[t] += transition @ X[t - 1]
    return X


@pytest.mark.parametrize("factor_count", [0, 1])
def test_derivatives_match_finite_differences(factor_count):
    rng = np.random.default_rng(0)
    X = simulate_series(rng, 500, drive=rng.normal(size=(500, 1))) * np.geomspace(1, 30, N)
    joint = Covariance(np.cov(np.hstack([X[1:], X[:-1]]).T), 499, 499)

    def create_likelihood(covariance):
        likelihood = MarkovLikelihood(gti.Moments(covariance, 1e12), N, factor_count)
        likelihood._max_factor_iterations = 200
        return likelihood

    reference = create_likelihood(joint.matrix[:N, :N])
    likelihood = LaggedLikelihood(joint, reference, reference.at(PARTIAL_CORRELATIONS), create_likelihood)
    edges = np.array([0, 2, 0, 1, 4]), np.array([1, 3, N, N + 4, N + 4])
    shift, step = likelihood.spread([0.3, 0.2, 0.4, 0.1, 0.3], edges), 1e-3
    steps = [step * likelihood.spread(unit, edges) for unit in np.eye(5)]
    expected = [
        (likelihood.at(shift + one).loss - likelihood.at(shift - one).loss) / (2 * step) for one in steps
    ]
    np.testing.assert_allclose(likelihood.at(shift).gradient[edges], expected, atol=2e-3)


def test_markov_lags_recover_both_graphs_with_calibrated_errors():
    z_scores, error_count, scales = [], 0, np.geomspace(0.01, 100, N)
    for seed in range(12):
        result = gti.fit(
            simulate_series(np.random.default_rng(seed), 1500) * scales, model=gti.Markov(lags="auto")
        )
        (lagged,), expected = result.lagged, TRANSITION * scales[:, None] / scales
        error_count += np.sum((lagged != 0) != (expected != 0)) + np.sum(
            (result.shift != 0) != (PARTIAL_CORRELATIONS != 0)
        )
        z_scores += list((lagged - expected)[lagged != 0] / result.lagged_stderr[0][lagged != 0])
    assert error_count <= 3
    assert 0.8 < np.std(z_scores) < 1.25


def test_a_persistent_factor_gives_no_lagged_edges():
    rng, n = np.random.default_rng(0), 14
    factor = lfilter([1], [1, -0.8], rng.normal(size=3000))
    transition = 0.4 * np.eye(n, k=11)
    X = simulate_series(rng, 3000, transition, np.zeros((n, n)), np.outer(factor, rng.uniform(0.7, 1.3, n)))
    result = gti.fit(X, model=gti.Markov(lags=1))
    assert result.loadings.shape == (n, 1)
    assert np.array_equal(result.lagged[0] != 0, transition != 0)


class Heat(gti.Model):
    name = "heat"

    def estimate(self, data, solve):
        return gti.Estimate(np.zeros_like(data.covariance))

    def covariance(self, shift):
        return scipy.linalg.expm(2 * shift)


def test_a_plugin_with_only_a_covariance_takes_lags():
    graph, transition = PARTIAL_CORRELATIONS[:4, :4], TRANSITION[:4, :4]
    X = simulate_series(np.random.default_rng(0), 3000, transition, np.eye(4) - scipy.linalg.expm(-2 * graph))
    result = gti.fit(X, model=Heat(lags=1))
    np.testing.assert_allclose(result.shift, graph, atol=0.04)
    np.testing.assert_allclose(result.lagged[0], transition, atol=0.06)
    np.testing.assert_allclose(result.covariance, np.cov(X.T), atol=0.25)


@pytest.mark.parametrize("create_model", [gti.Markov, gti.SEM, lambda **options: gti.SEM(True, **options)])
class TestEveryModel:
    def test_lags_need_no_more_rows_than_regressors(self, create_model):
        n = 70
        transition = 0.9 * np.roll(np.eye(n), 1, axis=0) * (np.arange(n) % 2)
        X = simulate_series(np.random.default_rng(0), 65, transition, np.zeros((n, n)))
        result = gti.fit(X, model=create_model(lags=1))
        is_selected = result.lagged[0] != 0
        assert is_selected[transition != 0].mean() > 0.85
        assert is_selected[transition == 0].sum() + result.n_edges <= 8

    def test_contemporaneous_false_leaves_only_lagged_edges(self, create_model):
        X = simulate_series(np.random.default_rng(0), 2000, partial_correlations=PARTIAL_CORRELATIONS / 3)
        result = gti.fit(X, model=create_model(lags=1, contemporaneous=False))
        assert not result.shift.any()
        assert result.lagged[0][TRANSITION != 0].all()

    def test_only_sources_have_edges_to_other_nodes(self, create_model):
        result = gti.fit(
            simulate_series(np.random.default_rng(0), 2000), model=create_model(lags=1, sources=[3, 4])
        )
        is_source = np.isin(np.arange(N), [3, 4])
        assert not result.shift[~is_source | result.directed][:, ~is_source].any()
        assert not (result.lagged[0] - np.diag(result.lagged[0].diagonal()))[:, ~is_source].any()
        assert result.lagged[0].diagonal().all()
        assert result.lagged[0][[0, 1], [3, 4]].all()

    def test_constraints_name_a_lag(self, create_model):
        model = create_model(lags=1, forbidden=[(3, 0, 1)], required=[(0, 7, 1)])
        (lagged,) = gti.fit(simulate_series(np.random.default_rng(0), 1000), model=model).lagged
        assert lagged[0, 3] == 0 != lagged[7, 0]


def test_tiers_determine_the_directions_of_a_chain():
    X = generators.sem_samples(np.random.default_rng(0), np.diag([0.8, 0.8], -1), 2000)
    edges = gti.fit(X, model=gti.SEM(noise="unequal", tiers=[[2], [1], [0]])).edges()
    assert set(zip(edges["source"], edges["target"], strict=True)) == {(2, 1), (1, 0)}
    assert edges["determined"].all()


@pytest.mark.parametrize(
    ("create_model", "options", "message"),
    [
        (gti.SEM, {"contemporaneous": False}, "but lags=0"),
        (gti.SEM, {"tiers": [[0, 1], [1]]}, "node 1 is in 2 tiers"),
        (gti.SEM, {"sources": [9]}, "node under sources"),
        (gti.SEM, {"tiers": [[0], [1]], "required": [(1, 0)]}, "both forbidden and required"),
        (gti.Markov, {"tiers": [[0], [1]]}, "undirected"),
        (gti.Markov, {"lags": 1, "required": [(0, 1, 2)]}, "no lag 2"),
    ],
)
def test_invalid_constraints_are_rejected(create_model, options, message):
    with pytest.raises(gti.ConfigError, match=message):
        gti.fit(simulate_series(np.random.default_rng(0), 100), model=create_model(**options))
