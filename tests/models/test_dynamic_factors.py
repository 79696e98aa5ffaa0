"""Lagged edges beneath latent factors that add to the series."""

import numpy as np
import pytest
from scipy.signal import lfilter

import gti_framework as gti
from gti_framework.base.notes import has_note

N, ROW_COUNT = 14, 2000


def simulate_market(seed, form):
    """Return the rows and the lag-1 weights, which form a chain of 6 edges and 3 isolated edges."""
    rng, weights = np.random.default_rng(seed), np.zeros((N, N))
    weights[[1, 2, 3, 4, 5, 6, 8, 10, 12], [0, 1, 2, 3, 4, 5, 7, 9, 11]] = rng.uniform(0.6, 0.8, 9)
    market = np.outer(lfilter([1], [1, -0.3], rng.normal(size=ROW_COUNT)), rng.uniform(1, 2, N))
    noise = rng.normal(size=(ROW_COUNT, N)) + market * (form == "in the noise")
    rows = noise.copy()
    for t in range(1, ROW_COUNT):
        rows[t] += weights @ (noise if form == "moving average" else rows)[t - 1]
    return rows + market * (form != "in the noise"), weights


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("form", ["autoregression", "moving average", "in the noise"])
def test_the_form_and_the_edges_are_recovered(form, seed):
    rows, weights = simulate_market(seed, form)
    result = gti.fit(rows, model=gti.Markov(lags="auto"))
    assert has_note(result.notes, "dynamic_factors") == (form != "in the noise")
    assert has_note(result.notes, "moving_average") == (form == "moving average")
    assert result.loadings.shape == (N, 1)
    np.testing.assert_allclose(result.lagged[0], weights, atol=0.12)
    assert result.n_edges + result.n_lagged_edges <= np.count_nonzero(weights) + 2
    np.testing.assert_allclose(result.covariance, np.cov(rows.T), atol=0.1 * rows.var(axis=0).max())


def test_a_given_lag_count_is_kept_and_factors_0_removes_nothing():
    rows, weights = simulate_market(0, "autoregression")
    result = gti.fit(rows, model=gti.SEM(lags=2))
    assert np.array_equal(result.lagged != 0, [weights != 0, 0 * weights])
    assert not has_note(gti.fit(rows, model=gti.Markov(lags=1, factors=0)).notes, "dynamic_factors")
