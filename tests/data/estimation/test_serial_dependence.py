import numpy as np
import pytest
from scipy.signal import butter, lfilter

import gti_framework as gti
from gti_framework.data.preparation import Preparation
from gti_framework.io.inputs import prepare_data
from gti_framework.io.tables import subsample
from gti_framework.io.tables.statistics import SufficientStatistics
from gti_framework.study import generators


def simulate_autoregression(rng, coefficients, n_rows):
    columns = [lfilter([1], [1, -a], rng.standard_normal(n_rows + 500))[500:] for a in coefficients]
    return np.column_stack(columns)


@pytest.mark.parametrize("a", [0.5, 0.95, -0.8])
def test_matches_bartletts_formula(a):
    moments = gti.Samples(simulate_autoregression(np.random.default_rng(1), [a] * 30, 750)).moments
    assert moments.n_samples == pytest.approx(750 * (1 - a**2) / (1 + a**2), rel=0.15)
    assert moments.n_rows == 750
    assert any(f"effective sample size is {moments.n_samples:.0f}" in note for note in moments.notes)


@pytest.mark.parametrize("shape", [(5, 3), (20, 50), (100, 2), (300, 20)])
def test_independent_rows_keep_their_count(shape):
    rng = np.random.default_rng(2)
    for _ in range(50):
        X = rng.standard_t(3, shape) @ rng.standard_normal((shape[1], shape[1]))
        assert gti.Samples(X, robust=False).moments.n_samples == shape[0]
        assert gti.Samples(X).moments.serial_inflation == 1


def test_ignores_units_and_order_of_columns():
    rng = np.random.default_rng(3)
    mixing = generators.sem_filter(generators.undirected_graph(rng, 12, 15))
    X = simulate_autoregression(rng, np.linspace(0.5, 0.9, 12), 600) @ mixing.T
    size = gti.Samples(X).moments.n_samples
    assert size < 400
    assert (
        gti.Samples((X * 10.0 ** rng.integers(-9, 9, 12))[:, rng.permutation(12)]).moments.n_samples == size
    )


def test_a_few_persistent_columns_reduce_the_size_by_little():
    X = simulate_autoregression(np.random.default_rng(4), [0.999] * 2 + [0.0] * 18, 1000)
    assert gti.Samples(X).moments.n_samples > 800


@pytest.mark.parametrize("a", [0.0, 0.8, 0.99])
def test_a_subsample_of_a_long_table_gives_about_the_same_size(monkeypatch, a):
    X = simulate_autoregression(np.random.default_rng(5), [a] * 8, 40_000)
    monkeypatch.setattr(subsample, "MAX_SUBSAMPLE_CELLS", 20_000)
    assert gti.Samples(X).moments.n_samples == pytest.approx(40_000 * (1 - a**2) / (1 + a**2), rel=0.2)


@pytest.mark.parametrize("steps", [{}, {"diff": True}, {"prewhiten": True}])
@pytest.mark.parametrize("filter_", [butter(4, [0.02, 0.2], "band"), ([1], [1, *[0] * 11, -0.8])])
def test_the_size_matches_the_variance_of_null_correlations(filter_, steps):
    X = lfilter(*filter_, np.random.default_rng(7).standard_normal((1500, 30)), axis=0)[300:]
    samples = prepare_data(X, Preparation(**steps))
    null_variance = np.mean(np.corrcoef(samples.values.T)[np.triu_indices(30, 1)] ** 2)
    assert samples.moments.n_samples * null_variance == pytest.approx(1, abs=0.25)


def test_the_note_on_a_sorted_table_names_both_causes():
    rng = np.random.default_rng(8)
    X = rng.standard_normal((300, 5)) + rng.standard_normal((6, 5)).repeat(50, axis=0)
    (note,) = gti.Samples(X).notes
    assert all(phrase in note for phrase in ("time series", "--diff", "sorted", "--groups"))


def test_statistics_do_not_depend_on_the_blocks(monkeypatch):
    monkeypatch.setattr(subsample, "MAX_SUBSAMPLE_CELLS", 4 * 60)
    rng = np.random.default_rng(6)
    X = rng.standard_normal((200, 4)) + 1e9
    X[rng.choice(200, 30), rng.choice(4, 30)] = np.nan
    statistics = SufficientStatistics(np.split(X, [1, 1, 7, 90, 199]), 4)
    rows, observed = X[~np.isnan(X).any(axis=1)] - 1e9, 1 - np.isnan(X)
    assert statistics.complete_row_count == len(rows)
    np.testing.assert_allclose(statistics.covariance, np.cov(rows.T), atol=1e-13)
    np.testing.assert_array_equal(statistics.pair_counts, observed.T @ observed)
    np.testing.assert_array_equal(statistics.subsample.head_rows, X[:60])
    np.testing.assert_array_equal(statistics.subsample.strided_rows, X[::4])
