"""False edges from model error, rare values and few rows; and weak true edges in spite of them."""

import numpy as np
import pytest
from scipy import stats

import gti_framework as gti
from gti_framework.selection.tails import compute_tail_penalties
from gti_framework.study.generators import dag, sem_samples, undirected_graph


@pytest.mark.parametrize(("directed", "node_count"), [(False, 20), (True, 20), (False, 210)])
def test_isolated_weak_edge_survives_model_error_elsewhere(directed, node_count):
    rng, n = np.random.default_rng(0), node_count - 2
    S = dag(rng, n, n, (0.5, 0.8)) if directed else undirected_graph(rng, n, n, (0.7, 1))
    S *= 1 if directed else 0.8 / np.linalg.norm(S, 2)
    errors = np.triu(rng.normal(scale=0.06 / np.sqrt(n), size=(n, n)), 1)
    H = np.linalg.inv(np.eye(n) - S - errors - errors.T)
    covariance = np.eye(node_count)
    covariance[:n, :n], covariance[n, n + 1], covariance[n + 1, n] = H @ H.T, 0.04, 0.04
    data, options = gti.Moments(covariance, 20_000), {"acyclic": directed, "stable": True, "factors": 0}
    result, plain = (gti.fit(data, model=gti.SEM(penalty=penalty, **options)) for penalty in ("auto", 1))

    found, expected = ((M != 0) | (M.T != 0) for M in (result.shift, np.pad(S, (0, 2))))
    expected[n, n + 1] = expected[n + 1, n] = True
    assert found[expected].all()
    assert result.n_edges - (n + 1) < (plain.n_edges - (n + 1)) / 2
    # The common dispersion alone would have removed the weak edge.
    assert result.dispersion * np.log(20_000 * node_count**2) > 20_000 * 0.04**2


@pytest.mark.parametrize("model", ["auto", "sem", "markov", "filter"])
def test_graph_of_equally_weak_edges_is_not_taken_for_model_error(model):
    S = 0.2 * (np.eye(5, k=1) + np.eye(5, k=-1) + np.eye(5, k=4) + np.eye(5, k=-4))
    result = gti.fit(gti.Moments(np.linalg.inv(np.eye(5) - S), 400), model=model)
    np.testing.assert_array_equal(result.shift != 0, S != 0)
    assert result.dispersion == 1


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.2])
def test_tail_penalty_has_the_error_rate_of_the_gaussian_penalty(rate):
    row_count, penalty, index = 500, 16.0, np.zeros(1, int)
    cumulants = np.array([[rate**-0.5], [1 / rate]])
    z = np.sqrt(penalty + compute_tail_penalties(cumulants, index, index, row_count, penalty)[0])
    # The number of coincidences of two independent rare events is Poisson.
    mean = row_count * rate**2
    tail_probability = stats.poisson.sf(mean + z * np.sqrt(mean), mean)
    assert 0.02 < tail_probability / stats.chi2.sf(penalty, 1) < 5


@pytest.mark.parametrize("model", [gti.SEM(), gti.SEM(directed=True), "markov"])
def test_rare_values_give_only_the_true_edge(model):
    rng = np.random.default_rng(1)
    X = rng.binomial(1, 0.02, (500, 40))
    X[:, 0] |= X[:, 1]
    found = gti.fit(X, model=model).shift != 0
    assert found[0, 1] or found[1, 0]
    assert np.sum(found | found.T) // 2 <= 2


@pytest.mark.parametrize("shape", [(3, 5), (4, 10), (5, 30), (10, 19)])
@pytest.mark.parametrize("directed", [False, True])
def test_few_rows_of_noise_give_at_most_one_edge(shape, directed):
    X = np.random.default_rng(2).normal(size=shape)
    assert gti.fit(X, model=gti.SEM(directed)).n_edges <= 1


@pytest.mark.parametrize("directed", [False, True])
def test_degrees_are_bounded_by_the_number_of_rows(directed):
    rng = np.random.default_rng(0)
    X = sem_samples(rng, undirected_graph(rng, 12, 30), 9)
    shift = gti.fit(X, model=gti.SEM(directed, penalty=0.05, factors=0)).shift
    assert np.count_nonzero(shift, axis=1).max() == 4
