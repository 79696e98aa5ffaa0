"""A period that the columns share is removed; other series are unchanged."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import butter, lfilter

import gti_framework as gti
from gti_framework.base.notes import has_note


def simulate_season(rng, period, row_count, column_count=5):
    phases = 2 * np.pi * np.arange(row_count)[:, None] / period + rng.uniform(0, 7, column_count)
    return 2 * np.sin(phases) + np.cos(phases) ** 3


@pytest.mark.parametrize(
    ("period", "row_count"), [(12, 120), (7, 300), (24, 500), (365.25, 2200), (52.18, 520)]
)
def test_a_shared_period_is_named_and_removed(period, row_count):
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((row_count, 5))
    X = noise + simulate_season(rng, period, row_count)
    X[rng.random(X.shape) < 0.02] = np.nan
    samples = gti.Samples(X)
    assert float(samples.notes[0].split("period of ")[1].split()[0]) == pytest.approx(period, rel=0.004)
    np.testing.assert_allclose(samples.moments.covariance, np.cov(noise.T), atol=1.3 / np.sqrt(row_count))
    assert not has_note(gti.Samples(X, season=False).notes, "season")


def test_a_given_period_removes_the_seasonal_means():
    rng = np.random.default_rng(1)
    X = rng.standard_normal((3, 8, 4, 3))
    values = gti.Samples(X.reshape(3, 32, 3), season=4).values.reshape(X.shape)
    np.testing.assert_allclose(values, X - X.mean(axis=1, keepdims=True), atol=0.15)


@pytest.mark.parametrize("cycle_count", [10, 40])
def test_arbitrary_monthly_means_are_removed(cycle_count):
    rng = np.random.default_rng(7)
    noise = rng.standard_normal((12 * cycle_count, 6))
    samples = gti.Samples(noise + np.tile(2 * rng.standard_normal((12, 6)), (cycle_count, 1)))
    assert "period of 12 rows" in samples.notes[0]
    assert np.std(samples.values - samples.values.mean(axis=0) - noise) < 1.3 / np.sqrt(cycle_count)


def test_two_periods_are_both_removed():
    rng = np.random.default_rng(2)
    noise = rng.standard_normal((1680, 5))
    moments = gti.Samples(noise + simulate_season(rng, 24, 1680) + simulate_season(rng, 168, 1680)).moments
    np.testing.assert_allclose(moments.covariance, np.cov(noise.T), atol=0.05)


@pytest.mark.parametrize(
    "coefficients", [([1], [1]), ([1], [1, -1]), ([1], [1, -1.4, 0.7]), butter(4, [0.05, 0.2], "band")]
)
def test_stochastic_series_have_no_season(coefficients):
    rng = np.random.default_rng(3)
    for _ in range(20):
        X = rng.standard_t(4, (int(rng.integers(200, 600)), 6)) + 2 * rng.standard_normal((1, 6))
        mixed = lfilter(*coefficients, X - X.mean(axis=0), axis=0) @ (np.eye(6) + 1)
        assert not has_note(gti.Samples(mixed).table.notes, "season")


def test_a_season_with_the_pattern_of_the_other_variation_is_kept():
    rng = np.random.default_rng(4)
    load = 3 * rng.standard_normal((480, 1)) + 3 * simulate_season(rng, 24, 480, 1)
    assert not has_note(gti.Samples(load + 0.3 * rng.standard_normal((480, 5))).notes, "season")


def test_a_seasonal_file_gives_no_edge(fit):
    rng = np.random.default_rng(5)
    table = pd.DataFrame(rng.standard_normal((240, 5)), columns=list("abcde"))
    outcome = fit(table + simulate_season(rng, 12, 240), season="auto")
    assert not outcome.shift.any()
    assert "period of 12 rows" in outcome.words


@pytest.mark.parametrize(
    ("season", "message"), [(1, "at least 2 rows"), ("yearly", "'auto'"), (40, "two cycles")]
)
def test_an_invalid_period_is_an_error(season, message):
    with pytest.raises(gti.GTIError, match=message):
        gti.fit(np.random.default_rng(6).standard_normal((50, 3)), season=season)
