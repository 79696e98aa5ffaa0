"""The number of latent factors: no factor is missed behind edges, and no hub is mistaken for one."""

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.selection.covariance import Covariance
from gti_framework.selection.factors import has_factor_proxy
from gti_framework.study.generators import sem_samples

MODELS = [gti.SEM(), gti.Markov(), gti.SEM(acyclic=True)]


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("seed", range(20, 23))
def test_sinusoids_of_one_period_are_two_factors(model, seed):
    rng, times = np.random.default_rng(seed), np.arange(600)[:, None]
    X = 2 * np.sin(2 * np.pi * times / 12 + rng.uniform(0, 2 * np.pi, 15)) + rng.standard_normal((600, 15))
    result = gti.fit(X, model=model, season=False)
    assert (result.loadings.shape[1], result.n_edges) == (2, 0)


@pytest.mark.parametrize(
    ("model", "node_count", "row_count", "noise"),
    [
        (gti.Markov(), 50, 1000, 0.15),
        (gti.SEM(acyclic=True), 50, 1000, 0.15),
        (gti.SEM(acyclic=True), 150, 100, 0),
    ],
    ids=["markov", "acyclic", "screened"],
)
def test_a_hub_keeps_its_edges(model, node_count, row_count, noise):
    rng, shift = np.random.default_rng(20), np.zeros((node_count, node_count))
    target_count = node_count * 4 // 5
    shift[1 : target_count + 1, 0] = rng.uniform(0.5, 1, target_count) * rng.choice([-1, 1], target_count)
    X = sem_samples(rng, shift, row_count)
    X[:, 0] += noise * rng.standard_normal(row_count)
    result = gti.fit(X, model=model)
    assert not result.loadings.size
    assert np.count_nonzero(result.shift[0] + result.shift[:, 0]) > 0.85 * target_count


@pytest.mark.parametrize(("hub_loading", "expected"), [(2.9, False), (3.1, True)])
def test_a_proxy_carries_more_information_than_all_other_nodes(hub_loading, expected):
    """With unit noise a node's information is its squared loading, and the nine others have 9 in all."""
    loadings = np.append(hub_loading, np.ones(9))[:, None]
    sizes = np.sqrt(1 + np.sum(loadings**2, axis=0))
    assert has_factor_proxy(loadings / np.sqrt(1 - sizes**-2), sizes, 1 + loadings[:, 0] ** 2) is expected


def test_the_closed_form_losses_bound_those_of_factor_analysis():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 2)) @ rng.standard_normal((2, 12)) + rng.standard_normal((500, 12))
    moments = gti.Samples(X).moments
    exact = [gti.Markov(factors=count).likelihood(moments).at(np.zeros((12, 12))).loss for count in range(3)]
    approximate = Covariance.from_moments(moments).factor_losses[:3]
    assert np.all(approximate >= exact)
    assert approximate[2] - exact[2] < 0.1 * (exact[1] - exact[2])
