"""The samplers against exhaustive enumeration."""

from itertools import combinations, permutations, product

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from gti_framework.inference.averaging.dag_average import FREE_NOISE, DagAverage, NoisePrior
from gti_framework.inference.averaging.edge_sampler import sample_edges
from gti_framework.inference.averaging.prior import EdgePrior
from gti_framework.inference.averaging.regressions import RegressionData
from gti_framework.study.generators import dag, sem_samples


def list_subsets(items):
    return [subset for size in range(len(items) + 1) for subset in combinations(items, size)]


@pytest.mark.parametrize("seed", range(3))
def test_edge_sampler_matches_enumeration(seed):
    rng = np.random.default_rng(seed)
    information = np.corrcoef(rng.standard_normal((7, 12)))
    slopes, penalty = information @ rng.normal(0, 2, 7), 4.0
    subsets = np.array(list(product([False, True], repeat=7)))
    statistics = [
        slopes[subset] @ np.linalg.solve(information[np.ix_(subset, subset)], slopes[subset])
        for subset in subsets
    ]
    expected = softmax((statistics - penalty * subsets.sum(axis=1)) / 2) @ subsets

    tableau = np.block([[information, slopes[:, None]], [slopes, 0]])
    actual = sample_edges(
        tableau, np.zeros(7, bool), np.ones(7), penalty, False, rng.random((20_000, 7)), 10**9
    )
    np.testing.assert_allclose(actual, expected, atol=0.02)


@pytest.mark.parametrize(("seed", "regressor_count"), [(0, 0), (1, 0), (2, 1)])
def test_dag_average_matches_enumeration_over_orders_and_noise_models(seed, regressor_count):
    rng, width, row_count = np.random.default_rng(seed), 5, 60
    node_count = width - regressor_count
    covariance = np.cov(sem_samples(rng, dag(rng, width, 5, (0.3, 0.8)), row_count).T)
    deviations = np.sqrt(covariance.diagonal())
    correlations = covariance / np.outer(deviations, deviations)
    penalties = np.where(np.eye(node_count, width), np.inf, rng.uniform(3, 6, (node_count, width)))
    penalties[0, 1], penalties[2, 3] = np.inf, -np.inf
    noise_priors = [NoisePrior(-2 * np.log(deviations[:node_count]), 0.2), FREE_NOISE]

    def score_parents(node, parents, noise):
        if (node == 2 and 3 not in parents) or np.isposinf(penalties[node, parents]).any():
            return -np.inf
        log_variance = -np.log(np.linalg.inv(correlations[np.ix_([node, *parents], [node, *parents])])[0, 0])
        variance = noise.spread**2 + 2 / row_count
        distance = 0 if noise.means is None else (log_variance - noise.means[node]) ** 2 / variance
        penalty = np.maximum(penalties[node, parents], 0).sum()
        return -(row_count * log_variance + penalty + distance + np.log(variance)) / 2

    log_weights, edge_probabilities = [], []
    for noise, order in product(noise_priors, permutations(range(node_count))):
        if order.index(3) > order.index(2):
            continue
        log_weights.append(0.0)
        edge_probabilities.append(np.zeros((node_count, width)))
        for index, node in enumerate(order):
            subsets = list(map(list, list_subsets([*order[:index], *range(node_count, width)])))
            scores = [score_parents(node, parents, noise) for parents in subsets]
            log_weights[-1] += logsumexp(scores)
            for parents, probability in zip(subsets, softmax(scores), strict=True):
                edge_probabilities[-1][node, parents] += probability
    weights = softmax(log_weights)

    data = RegressionData(correlations[None], np.zeros(node_count, int), np.full(node_count, row_count), 9)
    no_parents = np.zeros(penalties.shape, bool)
    average = DagAverage(data, penalties, no_parents, no_parents, noise_priors)
    actual, free_noise_probability = average.average_dags(rng, 300_000)
    np.testing.assert_allclose(actual, np.tensordot(weights, edge_probabilities, 1), atol=0.08)
    assert free_noise_probability == pytest.approx(weights[len(weights) // 2 :].sum(), abs=0.08)


def test_prior_recovers_the_density_of_a_planted_mixture():
    rng = np.random.default_rng(0)
    statistics = (rng.standard_normal(20_000) * np.where(rng.random(20_000) < 0.1, 10, 1)) ** 2
    prior = EdgePrior.from_statistics(statistics[statistics > 12], statistics[statistics <= 12], 20_000, 1e3)
    assert prior.density == pytest.approx(0.1, abs=0.015)
