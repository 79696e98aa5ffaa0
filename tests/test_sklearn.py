import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gti_framework as gti
from gti_framework.sklearn import GraphLearner
from gti_framework.study.generators import sem_covariance, sem_samples

SHIFT = np.array([[0, 0.4, 0, 0], [0.4, 0, -0.5, 0], [0, -0.5, 0, 0.3], [0, 0, 0.3, 0]])


def generate_samples(n_samples, noise=1.0, seed=0):
    return 5 + sem_samples(np.random.default_rng(seed), SHIFT, n_samples, noise)


@parametrize_with_checks([GraphLearner()])
def test_it_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)


def test_the_score_is_the_held_out_log_likelihood():
    learner, held_out = GraphLearner().fit(generate_samples(3000)), generate_samples(500, seed=1)
    fitted = multivariate_normal(learner.location_, learner.covariance_).logpdf(held_out)
    true = multivariate_normal(np.full(4, 5), sem_covariance(SHIFT)).logpdf(held_out)
    np.testing.assert_allclose(learner.score_samples(held_out), fitted)
    assert learner.score(held_out) == pytest.approx(true.mean(), abs=0.02)


def test_a_grid_search_finds_the_right_kind_of_noise():
    search = GridSearchCV(GraphLearner(), {"noise": ["equal", "unequal"]}, cv=3, error_score="raise")
    assert search.fit(generate_samples(900, np.array([0.3, 1, 3, 1]))).best_params_ == {"noise": "unequal"}


def test_a_pipeline_passes_the_names_on_and_a_constant_column_is_not_scored():
    table = pd.DataFrame(generate_samples(1000), columns=list("abcd"))
    pipeline = make_pipeline(StandardScaler(with_std=False).set_output(transform="pandas"), GraphLearner())
    score = pipeline.fit(table).score(table)
    assert pipeline.fit(table.assign(e=1.0)).score(table.assign(e=2.0)) == pytest.approx(score)
    assert list(pipeline[-1].result_.to_networkx().edges) == [("a", "b"), ("b", "c"), ("c", "d")]


def test_a_fit_without_a_covariance_has_no_score():
    with pytest.raises(gti.ConfigError, match="no score"):
        GraphLearner(estimator="netdeconv").fit(generate_samples(100)).score(generate_samples(100))


def test_options_of_the_sem_are_refused_for_another_model():
    with pytest.raises(gti.ConfigError, match="directed"):
        GraphLearner(model=gti.PolynomialModel([1, 1]), directed=True).fit(generate_samples(100))


def test_new_groups_are_scored_about_their_own_mean_and_scale():
    rng = np.random.default_rng(0)
    groups = np.arange(800) // 200
    plain = sem_samples(rng, SHIFT, 800)
    X = (plain + rng.normal(0, 20, (4, 4))[groups]) * np.array([1, 4, 0.25, 9])[groups, None]
    learner = GraphLearner().fit(X[:600], groups=groups[:600])
    assert np.array_equal(learner.shift_ != 0, SHIFT != 0)
    expected = GraphLearner().fit(plain[:600]).score(plain[600:]) - 4 * np.log(9)
    assert learner.score(X[600:]) == pytest.approx(expected, abs=0.1)
    with config_context(enable_metadata_routing=True):
        scores = cross_val_score(GraphLearner(), X, cv=GroupKFold(2), params={"groups": groups})
    assert scores.mean() == pytest.approx(learner.score(X, groups=groups), abs=0.2)


def test_transform_imputes_by_the_conditional_mean():
    learner, row = GraphLearner().fit(generate_samples(3000)), np.array([[6, np.nan, 3, 5]])
    precision = np.linalg.inv(sem_covariance(SHIFT))
    expected = 5 - np.nansum(precision[1] * (row - 5)) / precision[1, 1]
    np.testing.assert_allclose(learner.transform(row), [[6, expected, 3, 5]], atol=0.1)
    np.testing.assert_allclose(learner.precision_ @ learner.covariance_, np.eye(4), atol=1e-9)
