"""Binary, ordinal and nominal columns, as numbers and as text."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.stats import multivariate_normal, norm

import gti_framework as gti
from gti_framework.base.notes import has_note
from gti_framework.data.covariance import to_correlation

LEVELS = ["None", "Mild", "Moderate", "Severe"]
CHAIN = 0.6 ** np.abs(np.subtract.outer(range(4), range(4)))
LATENT = np.random.default_rng(0).multivariate_normal(np.zeros(4), CHAIN, 20_000)
RATINGS = pd.DataFrame(np.digitize(LATENT[:400], [-0.8, 0, 0.9]) + 1, columns=list("abcd"))


def test_binary_columns_get_the_tetrachoric_correlation():
    X = LATENT[:, :2] > [0.8, -0.3]
    rho = to_correlation(gti.Samples(X).moments.covariance)[0, 1]
    joint = multivariate_normal(cov=[[1, rho], [rho, 1]]).cdf(norm.ppf(X.mean(axis=0)))
    assert joint == pytest.approx(X.all(axis=1).mean(), abs=1e-4)


def test_mixed_columns_with_missing_values_get_the_latent_correlations():
    X = np.column_stack([LATENT[:, 0] > 0.5, np.digitize(LATENT[:, 1], [-1, 0.2, 0.5]), LATENT[:, 2:]])
    X[np.random.default_rng(1).random(X.shape) < 0.1] = np.nan
    moments = gti.Samples(X).moments
    assert moments.ordinal_nodes == (0, 1)
    np.testing.assert_allclose(to_correlation(moments.covariance), CHAIN, atol=0.025)
    assert gti.Samples(X, ordinal=[1]).moments.ordinal_nodes == (1,)
    assert to_correlation(gti.Samples(X, ordinal=False).moments.covariance)[0, 1] < 0.45


def test_the_effective_size_matches_the_variance_of_null_correlations():
    moments = gti.Samples(np.random.default_rng(2).random((4000, 30)) < 0.25).moments
    variance = np.mean(to_correlation(moments.covariance)[np.triu_indices(30, 1)] ** 2)
    assert moments.n_samples * variance == pytest.approx(1, abs=0.2)


def test_lagged_correlations_are_latent_too():
    series = lfilter([1], [1, -0.6], np.random.default_rng(3).standard_normal((8000, 2)), axis=0)
    joint = gti.Samples(series > 0).with_regressors(1).moments.joint
    np.testing.assert_allclose(to_correlation(joint.covariance).diagonal(2), 0.6, atol=0.04)


def test_a_binary_treatment_keeps_its_observed_values():
    rng = np.random.default_rng(4)
    treatment = rng.random((3000, 1)) < 0.5
    X = np.hstack([treatment, treatment + rng.standard_normal((3000, 3))])
    assert gti.Samples(X).moments.ordinal_nodes == ()


@pytest.mark.parametrize("threshold", [0, 2.6])
def test_a_binary_outcome_is_not_a_determined_cause(threshold):
    for seed in range(3):
        X = np.random.default_rng(seed).standard_normal((500, 3)).cumsum(axis=1)
        X[:, 2] = X[:, 2] > threshold
        result = gti.fit(X, model=gti.SEM(directed=True))
        assert not np.triu(result.determined).any()


def test_invalid_ordinal_settings_are_errors():
    with pytest.raises(gti.InputError, match="at most 10 levels, unlike 1"):
        gti.fit(LATENT[:100], ordinal=[1])
    with pytest.raises(gti.InputError, match="needs the observed levels"):
        gti.fit(RATINGS, ordinal=True, groups=np.arange(400) % 2)


@pytest.mark.parametrize(
    ("texts", "settings"),
    [
        (LEVELS, {"levels": ",".join(LEVELS)}),
        (["1 - Not at all", "2", "3", "4 - Very much"], {}),
        (["Never (1)", "Rarely (2)", "Often (3)", "Always (4)"], {}),
        (["No", "no", "Yes", "YES"], {}),
    ],
)
def test_text_answers_give_the_graph_of_their_numbers(fit, texts, settings):
    expected = gti.fit(RATINGS > 2 if "Yes" in texts else RATINGS).shift
    answers = RATINGS.map(lambda rating: texts[rating - 1])
    np.testing.assert_allclose(fit(answers, **settings).shift, expected, atol=1e-4)


def test_levels_by_column_and_ordered_categories_are_numbered():
    answers = RATINGS.assign(a=np.array(LEVELS)[RATINGS.a - 1])
    expected = gti.fit(RATINGS).shift
    for data, levels in (
        (answers, {"a": LEVELS}),
        (answers, ["a=" + ",".join(LEVELS).lower()]),
        (answers.astype({"a": pd.CategoricalDtype(LEVELS, ordered=True)}), None),
    ):
        np.testing.assert_allclose(gti.fit(data, levels=levels).shift, expected, atol=1e-6)
    with pytest.raises(gti.InputError, match="column 'a': 'Severe' is not"):
        gti.fit(answers, levels={"a": LEVELS[:3]})
    with pytest.raises(gti.ConfigError, match="2 distinct levels"):
        gti.fit(answers, levels={"a": ["Mild", "mild"]})


def test_text_answers_without_an_order_are_an_error_that_offers_levels(fit):
    with pytest.raises(gti.GTIError, match=r"Mild, Moderate, None, Severe\).*--levels"):
        fit(RATINGS.map(lambda rating: LEVELS[rating - 1]))


def test_nominal_codes_are_regressed_out_and_ratings_are_not():
    rng = np.random.default_rng(5)
    codes, noise = rng.integers(1, 7, 600), rng.standard_normal((600, 4))
    nominal = np.column_stack([codes, noise + rng.standard_normal((7, 4))[codes]])
    result = gti.fit(nominal)
    assert (list(result.nodes), result.n_edges) == ([1, 2, 3, 4], 0)
    assert has_note(result.notes, "nominal_columns")
    np.testing.assert_allclose(gti.fit(gti.Samples(nominal), drop=[4]).n_samples, 595)
    assert len(gti.fit(nominal, columns=range(5)).nodes) == 5
    assert len(gti.Samples(np.column_stack([codes, noise + np.exp(codes / 2)[:, None]])).nodes) == 5
