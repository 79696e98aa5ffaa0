import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.data.preparation import Preparation
from gti_framework.io.inputs import prepare_data
from gti_framework.io.tables import subsample
from gti_framework.sklearn import GraphLearner
from gti_framework.study import generators


def simulate_planted_graph(seed, n_rows=1000, n_nodes=12):
    rng = np.random.default_rng(seed)
    shift = generators.undirected_graph(rng, n_nodes, n_nodes)
    shift *= 0.7 / np.abs(np.linalg.eigvalsh(shift)).max()
    return rng, shift, generators.sem_samples(rng, shift, n_rows)


def join_notes(X, **steps):
    return " ".join(prepare_data(X, Preparation(**steps)).notes)


@pytest.mark.parametrize("shape", [(12, 3), (15, 40), (45, 40), (100, 40), (2000, 5)])
def test_gaussian_data_keep_their_moments_exactly(shape):
    rng = np.random.default_rng(0)
    for _ in range(20):
        X = rng.standard_normal(shape) + 2 * rng.standard_normal((shape[0], 1))
        robust, plain = gti.Samples(X).moments, gti.Samples(X, robust=False).moments
        np.testing.assert_array_equal(robust.covariance, plain.covariance)
        assert robust.n_samples == shape[0]


@pytest.mark.parametrize(
    "column",
    [
        lambda rng: rng.random(500) < 0.006,
        lambda rng: (rng.random(500) < 0.01) * 999,
        lambda rng: rng.poisson(100, 500) * (rng.random(500) < 0.7),
        lambda rng: rng.poisson(3, 500) * (rng.random(500) < 0.05),
        lambda rng: rng.choice([1, 2, 3, 7], 500, p=[0.3, 0.4, 0.28, 0.02]),
        lambda rng: rng.choice([0, 1, 10, 100, 1000], 500),
        lambda rng: (rng.standard_normal(500) + 50 * (rng.random(500) < 0.3)).round(1),
        lambda rng: rng.random(500),
    ],
    ids=["rare", "rare 999", "zeros", "mostly zeros", "Likert", "doses", "two groups", "uniform"],
)
def test_valid_columns_are_unchanged(column):
    rng, _, X = simulate_planted_graph(1, 500)
    X[:, 3] = column(rng)
    np.testing.assert_allclose(gti.Samples(X, ordinal=False).moments.covariance, np.cov(X.T), atol=1e-9)


@pytest.mark.parametrize("size", [5, 50, 1e200])
@pytest.mark.parametrize("shape", [(500, 12), (60, 40), (30, 60)])
def test_an_outlier_row_is_excluded_and_named(shape, size):
    rng, _, X = simulate_planted_graph(2, *shape)
    X[7] = size * X.std(axis=0) * rng.choice([-1, 1], shape[1]) * rng.uniform(0.8, 1.2, shape[1])
    moments = gti.Samples(X).moments
    np.testing.assert_allclose(moments.covariance, np.cov(np.delete(X, 7, axis=0).T), atol=1e-10)
    assert "outlier rows: row 8." in " ".join(moments.notes)


def test_an_outlier_cell_does_not_affect_other_columns():
    _, _, X = simulate_planted_graph(3, 400, 100)
    clean, X[20, 5] = np.cov(X.T), 15 * X[:, 5].std()
    moments = gti.Samples(X).moments
    np.testing.assert_allclose(moments.covariance, clean, atol=0.03)
    np.testing.assert_allclose(moments.covariance[6:, 6:], clean[6:, 6:], atol=1e-10)
    assert "row 21 (5)" in moments.notes[0]


def test_heavy_tails_are_weighted_on_the_scale_of_the_data():
    rng, shift, X = simulate_planted_graph(4, 2000)
    X /= np.sqrt(rng.chisquare(4, (2000, 1)) / 4)
    truth = generators.sem_covariance(shift)

    def compute_shape_error(covariance):
        values = np.linalg.eigvals(np.linalg.solve(truth, covariance)).real
        return np.var(values / values.mean())

    moments = gti.Samples(X).moments
    # For Gaussian rows, this error is (N + 1)/T.
    assert (
        compute_shape_error(moments.covariance)
        < 1.4 * 13 / moments.n_samples
        < compute_shape_error(np.cov(X.T))
    )
    assert np.trace(moments.covariance) == pytest.approx(2 * np.trace(truth), rel=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_units_and_order_do_not_matter(seed):
    rng, _, X = simulate_planted_graph(seed, 400)
    X /= np.sqrt(rng.chisquare(3, (400, 1)))
    X[rng.random(X.shape) < 0.05] = np.nan
    X[5, 2], X[:250, 0], X[200:, 1] = 1e4, np.nan, np.nan
    units, order = 10.0 ** rng.integers(-9, 9, 12), rng.permutation(12)
    moments, other = gti.Samples(X).moments, gti.Samples(((X + 100) * units)[:, order]).moments
    inverse_order = np.ix_(*[np.argsort(order)] * 2)
    np.testing.assert_allclose(
        other.covariance[inverse_order] / np.outer(units, units), moments.covariance, atol=1e-5
    )
    assert other.n_samples == moments.n_samples


def test_a_sentinel_is_masked_in_every_column_before_the_logarithm():
    rng, _, X = simulate_planted_graph(5)
    X = np.exp(X / 2) * np.geomspace(1, 500, 12)
    is_sentinel = rng.random(X.shape) < 0.14
    found = prepare_data(np.where(is_sentinel, -200, X), Preparation(log=True))
    np.testing.assert_array_equal(np.isnan(found.table.to_array()), is_sentinel)
    assert "-200 in 0, 1, 2" in found.notes[0]


@pytest.mark.parametrize(
    ("scale", "negatives", "are_codes"),
    [
        (range(1, 6), [-9, -8, -1], True),
        (range(1, 8), [-1], True),
        (range(11), [-9, -7, -2], True),
        (range(4), [-3, -2, -1], False),
        (range(1, 4), [-3, -2, -1], False),
        (range(1, 2), [-1], False),
    ],
)
def test_negative_codes_are_distinguished_from_a_bipolar_scale(scale, negatives, are_codes):
    rng = np.random.default_rng(6)
    X = np.where(rng.random((300, 4)) < 0.1, rng.choice(negatives, (300, 4)), rng.choice(scale, (300, 4)))
    np.testing.assert_array_equal(np.isnan(gti.Samples(X).table.to_array()), (X < 0) & are_codes)


def test_several_sentinels_in_ratings_are_masked():
    X = np.random.default_rng(6).integers(1, 6, (300, 4)).astype(float)
    X[:9, 0], X[9:12, 0], X[20, 1] = 99, 98, 99
    np.testing.assert_array_equal(np.isnan(gti.Samples(X).table.to_array()), X > 5)


@pytest.mark.parametrize("steps", [{"regress_out": 0}, {"prewhiten": True}, {"standardize": True}])
def test_an_outlier_row_does_not_affect_the_transforms(steps):
    rng, _, X = simulate_planted_graph(7)
    expected = prepare_data(X, Preparation(**steps)).moments.covariance
    X[100] = 1000 * rng.standard_normal(12)
    np.testing.assert_allclose(prepare_data(X, Preparation(**steps)).moments.covariance, expected, atol=0.03)


def test_outliers_are_found_outside_the_subsample(tmp_path, monkeypatch):
    monkeypatch.setattr(subsample, "MAX_SUBSAMPLE_CELLS", 2000)
    _, _, X = simulate_planted_graph(8, 3000)
    expected, X[2001] = np.cov(np.delete(X, 2001, axis=0).T), 1e3 * X[2001]
    text = pd.DataFrame(X).add_prefix("x").to_csv(index=False)
    (tmp_path / "long.csv").write_text("A title\n" + text.replace("\n", "\n\n", 5))
    moments = prepare_data(tmp_path / "long.csv", Preparation()).moments
    np.testing.assert_allclose(moments.covariance, expected, atol=1e-10)
    assert "row 2009." in moments.notes[-1]


def test_every_entry_point_can_disable_robust_moments(tmp_path):
    _, shift, X = simulate_planted_graph(9, 500, 5)
    X[[3, 9], :2] = -999
    plain = gti.Moments(np.cov(X.T), 500)
    (tmp_path / "plain.toml").write_text("robust = false")
    expected = gti.fit(plain, model=gti.SEM(stable=True)).shift
    for off in ({"robust": False}, {"config": tmp_path / "plain.toml"}):
        np.testing.assert_allclose(gti.fit(X, model=gti.SEM(stable=True), **off).shift, expected, atol=1e-5)
    np.testing.assert_allclose(GraphLearner(stable=True, robust=False).fit(X).shift_, expected, atol=1e-5)
    np.testing.assert_allclose(gti.fit(X, refine=False).shift, gti.fit(plain, refine=False).shift, atol=1e-5)
    np.testing.assert_allclose(GraphLearner(stable=True).fit(X).shift_, shift, atol=0.15)


def test_windows_name_rows_as_the_table_does():
    _, _, X = simulate_planted_graph(10, 600, 5)
    X[450] = 100
    first, second = gti.fit_windows(X, 300, model=gti.SEM(stable=True))
    assert "row 451" in " ".join(second.notes)
    assert "row 451" not in " ".join(first.notes)


def test_ranks_are_invariant_to_increasing_transformations():
    rng, _, X = simulate_planted_graph(11)
    X[rng.random(X.shape) < 0.05] = np.nan
    scores = prepare_data(np.exp(X), Preparation(ranks=True)).table.to_array()
    np.testing.assert_array_equal(scores, prepare_data(X, Preparation(ranks=True)).table.to_array())
    assert np.nanstd(scores - (X - np.nanmean(X, 0)) / np.nanstd(X, 0)) < 0.06


def test_tied_ranks_get_the_conditional_mean_of_the_latent_normal():
    _, _, X = simulate_planted_graph(12, 20_000, 4)
    levels = np.digitize(X, [0, 1, 1.5])
    scores = prepare_data(levels, Preparation(ranks=True)).values[:, 0]
    means = pd.Series(X[:, 0]).groupby(levels[:, 0]).transform("mean")
    np.testing.assert_allclose(scores, (means - means.mean()) / means.std(), atol=0.03)


def test_the_advice_follows_the_table():
    _, _, X = simulate_planted_graph(13)
    assert gti.Samples(X).moments.advice is None
    assert gti.Samples(X > 1).moments.advice is None
    assert "--ranks or --log" in gti.Samples(np.exp(X)).moments.advice
    assert "--ranks" in join_notes(-np.exp(X))
    assert "--ranks" not in join_notes(np.exp(X).round(), ranks=True)
    assert "--diff" in gti.Samples(X.cumsum(axis=0)).moments.advice


def test_the_learner_scores_ranks_and_missing_values():
    _, _, X = simulate_planted_graph(14, 1500, 5)
    learner = GraphLearner(stable=True, ranks=True).fit(np.exp(X[:1000]))
    Z = X / X.std(axis=0)
    expected = GraphLearner(stable=True).fit(Z[:1000]).score(Z[1000:])
    assert learner.score(np.exp(X[1000:])) == pytest.approx(expected, abs=0.15)
    row = np.array([[0.3, np.nan, np.nan, np.nan, np.nan]])
    learner = GraphLearner(stable=True).fit(X)
    variance = learner.covariance_[0, 0]
    density = -((0.3 - X[:, 0].mean()) ** 2 / variance + np.log(2 * np.pi * variance)) / 2
    assert learner.score(row) == pytest.approx(density)
