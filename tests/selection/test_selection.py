import itertools

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.selection.candidate import compute_inverse_information
from gti_framework.selection.criterion import InformationCriterion
from gti_framework.selection.selector import Selector
from gti_framework.study import generators


def create_selector(rng, S, T, directed=False):
    data = gti.Moments(np.cov(generators.sem_samples(rng, S, T).T), T)
    model = gti.SEM(directed, noise=1.0)
    return Selector(InformationCriterion(model.likelihood(data), model.priors(data, directed)))


@pytest.mark.parametrize("seed", range(8))
def test_selection_finds_the_best_of_all_supports(seed):
    rng = np.random.default_rng(seed)
    selector = create_selector(rng, generators.undirected_graph(rng, 4, 2, (0.05, 0.4)), 400)
    pairs, empty = np.triu_indices(4, 1), np.zeros((4, 4))
    supports = (
        selector.likelihood.spread(np.array(bits), pairs) != 0 for bits in itertools.product([0, 1], repeat=6)
    )
    best = min(selector.fit_weights(empty, support).score for support in supports)
    assert selector.select_edges(empty).score == pytest.approx(best, abs=1e-2)


def test_selection_reverses_a_misoriented_edge():
    S = np.zeros((4, 4))
    S[1, 0], S[1, 2], S[3, 2] = 0.15, 0.8, 0.5
    misoriented = S.copy()
    misoriented[1, 0], misoriented[0, 1] = 0, 0.15
    selector = create_selector(np.random.default_rng(0), S, 1000, directed=True)
    assert np.array_equal(selector.select_edges(misoriented).shift != 0, S != 0)


def test_standard_errors_match_sampling_standard_deviation():
    rng = np.random.default_rng(0)
    S = generators.undirected_graph(rng, 5, 5, (0.3, 0.9))
    fits = [create_selector(rng, S, 500).fit_weights(S) for _ in range(400)]
    assert np.allclose(
        np.std([fit.shift[fit.edges] for fit in fits], axis=0),
        np.sqrt(compute_inverse_information(fits[0]) / 500),
        rtol=0.2,
    )
