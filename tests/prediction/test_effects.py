import numpy as np
import pytest

import gti_framework as gti
from gti_framework.study.generators import sem_samples

# 0 → 1 → 3 and 0 → 2 → 3, then 3 → 4.
DIAMOND = np.zeros((5, 5))
DIAMOND[[1, 2, 3, 3, 4], [0, 0, 1, 2, 3]] = 0.9, 0.8, 0.7, -0.4, 0.6


class KnownGraph(gti.Estimator):
    """Least squares on the edges of `support`, of which `determined` have a known direction."""

    name = "known"

    def __init__(self, support, determined):
        super().__init__()
        self.support, self.determined = support, determined

    def fit(self, data, context):
        C = data.covariance
        shift, stderr, noise = np.zeros_like(C), np.zeros_like(C), C.diagonal().copy()
        for node, parents in enumerate(self.support):
            inverse = np.linalg.inv(C[np.ix_(parents, parents)])
            shift[node, parents] = inverse @ C[parents, node]
            noise[node] -= shift[node] @ C[node]
            stderr[node, parents] = np.sqrt(noise[node] * inverse.diagonal() / data.n_samples)
        return gti.Estimate(shift, True, stderr, self.determined, noise)


def fit_graph(rows, support, determined):
    return gti.fit(gti.Moments(np.cov(rows.T), len(rows)), KnownGraph(support, determined))


def test_intervals_of_determined_effects_cover_at_the_nominal_rate():
    rng, truth = np.random.default_rng(0), np.linalg.inv(np.eye(5) - DIAMOND)[1:, 0]
    is_covered = []
    for _ in range(120):
        effects = fit_graph(sem_samples(rng, DIAMOND, 300), DIAMOND != 0, DIAMOND != 0).compute_effects(0)
        is_covered.append((effects["lower"] < truth) & (truth < effects["upper"]))
    np.testing.assert_allclose(np.mean(is_covered, axis=0), 0.95, atol=0.05)


def test_effect_in_a_cycle_excludes_the_feedback_into_the_source():
    shift = np.array([[0, 0, 0.5], [0.8, 0, 0.3], [0, 0.6, 0]])
    result = gti.Result(gti.Estimate(shift, True, determined=shift != 0, noise=np.ones(3)), list("abc"))
    assert result.compute_effects("a")["effect"].tolist() == pytest.approx(np.array([0.8, 0.48]) / (1 - 0.18))


def test_open_direction_gives_no_number_and_an_interval_over_both_orientations():
    chain = 0.8 * np.eye(4, k=-1)
    rows = sem_samples(np.random.default_rng(0), chain, 5000)
    # The fit has the chain reversed, which the data cannot distinguish.
    effects = fit_graph(rows, chain.T != 0, np.zeros((4, 4), bool)).compute_effects(0)
    assert effects["effect"].isna().all()
    assert not effects["determined"].any()
    assert (effects["lower"] <= 0).all()
    np.testing.assert_allclose(effects["upper"], [0.8, 0.64, 0.512], atol=0.1)


def test_nodes_that_no_orientation_reaches_have_a_determined_effect_of_zero():
    determined = (DIAMOND != 0) & (np.arange(5) > 0)
    result = fit_graph(sem_samples(np.random.default_rng(0), DIAMOND, 5000), DIAMOND != 0, determined)
    effects = result.compute_effects(3)
    assert effects["determined"].all()
    np.testing.assert_allclose(effects["effect"], [0, 0, 0, 0.6], atol=0.05)
    assert not result.compute_effects(1)["determined"].any()


def test_undirected_graph_determines_no_effect_and_an_unknown_source_is_rejected():
    result = gti.fit(sem_samples(np.random.default_rng(0), DIAMOND, 500))
    assert result.compute_effects(0)["effect"].isna().all()
    with pytest.raises(gti.ConfigError, match="unknown node 7"):
        result.compute_effects(7)
