"""Edge probabilities through the public interface, against planted graphs."""

import pickle

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.study.generators import dag, generate_mixed_graph, lagged_series, sem_samples


def list_outcomes(result, shift):
    """Return the ranked pairs of `result`, with a column that says whether `shift` joins them."""
    ranked = result.rank_edges()
    return ranked.assign(is_true=(shift + shift.T)[ranked.target, ranked.source] != 0)


@pytest.mark.parametrize("is_directed", [False, True])
def test_probabilities_are_calibrated_on_graphs_with_weak_edges(is_directed):
    model, tables = gti.SEM(acyclic=True) if is_directed else gti.Markov(), []
    for seed in range(8):
        X, shift = generate_mixed_graph(np.random.default_rng(seed), 25, 50, 300, is_directed)
        tables.append(list_outcomes(gti.fit(X, model=model), shift))
    probability, is_true, q_value = (
        np.concatenate([table[name] for table in tables]) for name in ("probability", "is_true", "q_value")
    )
    assert len(probability) == 8 * 300
    for low, high in [(0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1)]:
        is_in_bin = (low < probability) & (probability <= high)
        expected = probability[is_in_bin]
        standard_error = np.sqrt(np.sum(expected * (1 - expected))) / len(expected)
        assert is_true[is_in_bin].mean() == pytest.approx(expected.mean(), abs=0.03 + 3 * standard_error)
    assert is_true[q_value <= 0.1].mean() == pytest.approx(0.9, abs=0.05)
    assert is_true[q_value <= 0.1].sum() > 0.7 * 8 * 50


@pytest.mark.parametrize("model", [gti.SEM(), gti.SEM(directed=True), gti.Markov()], ids=repr)
@pytest.mark.parametrize("shape", [(500, 30), (60, 600)])
def test_independent_columns_have_no_discoveries(model, shape):
    result = gti.fit(np.random.default_rng(0).standard_normal(shape), model=model)
    assert len(result.rank_edges(fdr=0.05)) <= 1
    assert result.rank_edges().probability.mean() < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_equivalent_dags_leave_directions_open_but_a_collider_does_not(seed):
    shift = np.zeros((16, 16))
    shift[1:13, 0] = shift[15, 13:15] = 0.8
    rng = np.random.default_rng(seed)
    result = gti.fit(sem_samples(rng, shift, 2000, rng.uniform(0.5, 3, 16)), model=gti.SEM(acyclic=True))
    assert np.argwhere(result.determined).tolist() == [[15, 13], [15, 14]]


def test_equal_noise_determines_every_direction_of_a_large_graph():
    rng = np.random.default_rng(0)
    shift = dag(rng, 30, 45)
    result = gti.fit(sem_samples(rng, shift, 1000), model=gti.SEM(acyclic=True))
    assert result.determined[shift != 0].all()


def test_lagged_pairs_are_ranked():
    X, shift, lagged = lagged_series(np.random.default_rng(0), 6, 6, 4)
    ranked = gti.fit(X, model=gti.SEM(acyclic=True, lags=1)).rank_edges()
    ranked = ranked[ranked.lag == 1]
    is_true = np.reshape(lagged, shift.shape)[ranked.target, ranked.source] != 0
    assert len(ranked) == 36
    assert (ranked.direction_probability == 1).all()
    assert ranked.probability[is_true].min() > 0.9
    assert ranked.probability[~is_true].mean() < 0.1


@pytest.mark.parametrize("options", [{}, {"acyclic": True}, {"directed": True, "nonnegative": True}])
def test_constraints_fix_probabilities(options):
    X = np.random.default_rng(0).standard_normal((200, 5))
    model = gti.SEM(required=[(0, 1)], forbidden=[(2, 3), (3, 2)], **options)
    ranked = gti.fit(X, model=model).rank_edges()
    pairs = list(map(set, zip(ranked.source, ranked.target, strict=True)))
    assert (pairs[0], ranked.probability[0], len(pairs)) == ({0, 1}, 1, 9)
    assert {2, 3} not in pairs


def test_a_small_penalty_adds_edges_but_no_confidence():
    X = np.random.default_rng(0).standard_normal((300, 20))
    result = gti.fit(X, model=gti.Markov(penalty=0.3))
    assert result.n_edges > 5
    assert len(result.rank_edges(fdr=0.1)) <= 1


def test_edges_that_absorb_model_error_are_less_probable_than_true_ones():
    rng = np.random.default_rng(0)
    shift = np.eye(12, k=-1) * 0.9
    X = sem_samples(rng, shift, 20_000) + 0.8 * rng.standard_normal((20_000, 12))
    outcomes = list_outcomes(gti.fit(X, model=gti.Markov(factors=0)), shift)
    assert outcomes.is_true[:11].all()


def test_probabilities_survive_pickling_and_ignore_later_changes_of_the_data():
    X, _ = generate_mixed_graph(np.random.default_rng(0), 10, 12, 200, True)
    first, second = (gti.fit(X, model=gti.SEM(directed=True)) for _ in range(2))
    expected = pickle.loads(pickle.dumps(first)).rank_edges()
    X[:] = 0
    assert second.rank_edges().equals(expected)
