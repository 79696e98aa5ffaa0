import contextlib

import numpy as np
import pytest
from scipy.signal import lfilter

import gti_framework as gti
from gti_framework.base.notes import has_note
from gti_framework.data.covariance import to_correlation
from gti_framework.data.estimation import missing_values
from gti_framework.data.estimation.sentinels import mask_detected_sentinels
from gti_framework.data.preparation import Preparation
from gti_framework.io.inputs import prepare_data
from gti_framework.io.tables import subsample
from gti_framework.io.tables.table import Table
from gti_framework.study import generators

STABLE = gti.SEM(stable=True)


def simulate_planted_graph(seed, n_rows=1000, n_nodes=10):
    rng = np.random.default_rng(seed)
    shift = generators.undirected_graph(rng, n_nodes, n_nodes, (0.7, 1.0))
    shift *= 0.75 / np.abs(np.linalg.eigvalsh(shift)).max()
    return rng, shift, generators.sem_samples(rng, shift, n_rows)


def mask_random_cells(rng, X, fraction):
    return np.where(rng.random(X.shape) < fraction, np.nan, X)


def test_one_incomplete_column_matches_the_closed_form(monkeypatch):
    monkeypatch.setattr(missing_values, "EM_TOLERANCE", 1e-12)
    _, _, X = simulate_planted_graph(0)
    observed = X[:, 1] < 0.5
    design = np.column_stack([np.ones(1000), X[:, 1:]])
    weights, (squares,), *_ = np.linalg.lstsq(design[observed], X[observed, 0])
    expected = np.cov(np.column_stack([design @ weights, X[:, 1:]]).T)
    expected[0, 0] += squares / observed.sum() * 1000 / 999
    X[~observed, 0] = np.nan
    moments = gti.Samples(X).moments
    np.testing.assert_allclose(moments.covariance, expected, atol=1e-5)
    assert moments.mean[0] == pytest.approx(np.mean(design @ weights), abs=1e-5)


@pytest.mark.parametrize("fraction", [0.1, 0.3])
def test_the_effective_size_matches_the_error(fraction):
    errors = []
    for seed in range(10):
        rng, shift, X = simulate_planted_graph(seed)
        moments = gti.Samples(mask_random_cells(rng, X, fraction)).moments
        values = np.linalg.eigvals(np.linalg.solve(generators.sem_covariance(shift), moments.covariance)).real
        errors.append(moments.n_samples * np.sum(values - np.log(values) - 1))
    # It is a χ² with a degree of freedom for each of the 55 moments.
    assert np.mean(errors) == pytest.approx(55, rel=0.2)


@pytest.mark.parametrize("overlap", [0, 15])
def test_low_coverage_pairs_get_no_false_edge(overlap):
    for seed in range(4):
        _, shift, X = simulate_planted_graph(seed, 2000)
        i, j = np.unravel_index(np.argmax((shift @ shift) ** 2 * (shift == 0) * (1 - np.eye(10))), (10, 10))
        X[:1000, i] = X[1000 + overlap :, j] = np.nan
        result = gti.fit(X, model=STABLE)
        assert result.shift[i, j] == 0
        assert np.count_nonzero((result.shift != 0) != (shift != 0)) <= 2
        assert ("Never observed" in " ".join(result.notes)) == (overlap == 0)


@pytest.mark.parametrize("seed", range(3, 6))
def test_unobserved_pairs_are_completed_with_lags(seed):
    shift, lagged = 0.35 * (np.eye(6, k=1) + np.eye(6, k=-1)), 0.2 * np.eye(6)
    lagged[1, 0] = 0.15
    X, response = np.random.default_rng(seed).standard_normal((3000, 6)), np.linalg.inv(np.eye(6) - shift)
    for t in range(3000):
        X[t] = response @ (lagged @ X[t - 1] + X[t])
    X[:1500, 1] = X[1500:, 3] = np.nan
    result = gti.fit(X, model=gti.SEM(lags=1, stable=True))
    np.testing.assert_array_equal([result.shift != 0, result.lagged[0] != 0], [shift != 0, lagged != 0])


def test_heavy_tailed_series_that_start_and_end_midway_keep_their_correlations():
    rng, shift, X = simulate_planted_graph(9, 3000)
    X /= np.sqrt(rng.chisquare(3, (3000, 1)) / 3)
    X[:2200, 0] = X[2600:, 1] = X[:1800, 2] = X[:900, 3] = np.nan
    moments = gti.Samples(X).moments
    assert has_note(moments.notes, "heavy_tails")
    expected = generators.sem_covariance(shift)
    np.testing.assert_allclose(to_correlation(moments.covariance), to_correlation(expected), atol=0.12)
    ratios = moments.variances / expected.diagonal()
    assert ratios.max() < 1.3 * ratios.min()


@pytest.mark.parametrize("seed", range(40))
def test_random_missing_patterns_give_valid_moments_or_an_input_error(seed):
    rng = np.random.default_rng(seed)
    row_count, n = int(10 ** rng.uniform(1.2, 2.7)), int(rng.integers(3, 12))
    X = rng.standard_normal((row_count, n)) @ (np.eye(n) + rng.normal(0, rng.choice([0.2, 1]), (n, n)))
    X /= np.sqrt(rng.chisquare(rng.choice([1, 3, 30]), (row_count, rng.choice([1, n]))))
    X = mask_random_cells(rng, X, rng.choice([0, 0.05, 0.3]))
    for column in np.flatnonzero(rng.random(n) < 0.6):
        cut = int(row_count * rng.uniform(0.2, 0.8))
        X[slice(cut) if rng.random() < 0.5 else slice(cut, None), column] = np.nan
    if (np.isfinite(X).sum(axis=0) <= n).any():
        with contextlib.suppress(gti.InputError):
            gti.fit(X, model=STABLE)
        return
    correlation = to_correlation(gti.Samples(X).moments.covariance)
    assert np.linalg.eigvalsh(correlation)[0] > 0
    if seed % 4 == 0:
        assert np.isfinite(gti.fit(X, model=STABLE).shift).all()


def test_a_low_coverage_column_does_not_reduce_the_sample_size():
    rng, shift, X = simulate_planted_graph(1)
    X = np.column_stack([X, np.where(np.arange(1000) < 40, rng.standard_normal(1000), np.nan)])
    result = gti.fit(X, model=STABLE)
    np.testing.assert_array_equal(result.shift != 0, np.pad(shift, (0, 1)) != 0)
    assert result.n_samples > 950


def test_collinear_columns_are_named_despite_missing_values():
    rng, _, X = simulate_planted_graph(2)
    with pytest.raises(gti.InputError, match="columns 0, 3, 10 are collinear"):
        gti.Samples(mask_random_cells(rng, np.column_stack([X, X[:, 0] - X[:, 3]]), 0.1)).varying()


@pytest.mark.parametrize("n_rows", [20, 45, 80])
def test_a_short_incomplete_table_approximates_the_complete_one(n_rows):
    rng, _, X = simulate_planted_graph(3, n_rows, 40)
    complete_covariance = np.cov(X.T)
    error = gti.Samples(mask_random_cells(rng, X, 0.1)).moments.covariance - complete_covariance
    assert np.linalg.norm(error) < 0.4 * np.linalg.norm(complete_covariance)


def test_streaming_em_gives_the_same_moments(monkeypatch):
    rng, _, X = simulate_planted_graph(4, 3000)
    X = mask_random_cells(rng, X, 0.2)
    expected = gti.Samples(X).moments
    monkeypatch.setattr(subsample, "MAX_SUBSAMPLE_CELLS", 4000)
    monkeypatch.setattr(missing_values, "MAX_CACHED_CELLS", 0)
    moments = gti.Samples(X).moments
    np.testing.assert_allclose(moments.covariance, expected.covariance, atol=0.003)
    assert moments.n_samples == pytest.approx(expected.n_samples, rel=0.03)


@pytest.mark.parametrize(("step", "coefficient"), [("diff", 1.0), ("prewhiten", 0.8)])
def test_transforms_propagate_missing_values(step, coefficient):
    rng, _, X = simulate_planted_graph(5, 3000)
    series = mask_random_cells(rng, lfilter([1], [1, -coefficient], X, axis=0), 0.15)
    moments = prepare_data(series, Preparation(**{step: True})).moments
    np.testing.assert_allclose(moments.covariance, np.cov(X.T), atol=0.15)
    assert moments.n_samples > 1100


def test_resamples_and_windows_use_incomplete_rows():
    rng, shift, X = simulate_planted_graph(6, 2000, 6)
    X = mask_random_cells(rng, X, 0.2)
    X[:1000, 5] = np.nan
    first, second = gti.fit_windows(X, 1000, model=STABLE)
    assert not first.shift[5].any()
    assert "Too few values" in " ".join(first.notes)
    np.testing.assert_array_equal(second.shift != 0, shift != 0)
    resampled = gti.bootstrap(X, 5, workers=1, model=STABLE)
    assert resampled.block_length == 1
    assert resampled.frequency[shift != 0].mean() > 0.9


def test_a_method_that_needs_complete_rows_reports_it():
    rng, _, X = simulate_planted_graph(7, 100)
    with pytest.raises(gti.InputError, match="needs complete rows"):
        gti.fit(mask_random_cells(rng, X, 0.4), "glasso")
    X[:10, 0] = np.nan
    result = gti.fit(X, "glasso", options={"glasso": {"alpha": 0.1}})
    assert (result.n_samples, result.notes[0]) == (90, "This method takes only the 90 complete rows of 100.")


def test_a_clean_table_is_read_once(monkeypatch):
    monkeypatch.setattr(subsample, "MAX_SUBSAMPLE_CELLS", 4000)
    _, _, X = simulate_planted_graph(8, 3000)
    passes = []
    table = Table(tuple(range(10)), lambda: passes.append(1) or np.split(X, 5))
    np.testing.assert_allclose(gti.Samples(mask_detected_sentinels(table)).moments.covariance, np.cov(X.T))
    assert len(passes) == 1
