"""Under every model, each feature either has its effect or is refused with its reason."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg

import gti_framework as gti
from gti_framework.core.features import FEATURES
from gti_framework.core.registry import get_registry
from gti_framework.study.generators import sem_samples

NODE_COUNT, ROW_COUNT = 9, 1200
CHAIN = np.diag(np.resize([0.3, -0.25], NODE_COUNT - 1), -1)
SHIFT = CHAIN + CHAIN.T
IDENTITY = np.eye(NODE_COUNT)
BUILT_IN_MODELS = get_registry().list_built_in(gti.Model)
REQUIRED_OPTIONS = {"polynomial": {"coefficients": [1, 1]}}


class Heat(gti.Model):
    """A plugin that gives only its covariance, and declares no features."""

    name = "heat"
    Options = gti.FactorOptions

    def estimate(self, data, solve):
        return gti.Estimate(np.zeros_like(data.covariance))

    def covariance(self, shift):
        return scipy.linalg.expm(2 * shift)


def compute_response(model, shift=SHIFT):
    """Return H, where x = He follows `model` on the undirected graph `shift`."""
    if model.name == "polynomial":
        return IDENTITY + shift
    if model.name == "heat":
        return scipy.linalg.expm(shift)
    return np.linalg.inv(IDENTITY - shift if model.name == "sem" else scipy.linalg.sqrtm(IDENTITY - shift))


def draw_rows(model, rng, shift=SHIFT, row_count=ROW_COUNT):
    return rng.standard_normal((row_count, NODE_COUNT)) @ compute_response(model, shift)


def has_skeleton(result):
    return np.array_equal((result.shift != 0) | (result.shift.T != 0), SHIFT != 0)


def check_constraints(fit, model, rng):
    result = fit(draw_rows(model, rng), forbidden=[(0, 1)], required=[(0, 5)])
    assert result.shift[1, 0] == 0 != result.shift[5, 0]


def check_directed(fit, model, rng):
    result = fit(sem_samples(rng, CHAIN, ROW_COUNT), directed=True)
    assert result.directed
    assert has_skeleton(result)


def check_acyclic(fit, model, rng):
    result = fit(draw_rows(model, rng), acyclic=True)
    assert result.n_edges >= NODE_COUNT - 1
    assert not np.linalg.matrix_power(result.shift, NODE_COUNT).any()


def check_factors(fit, model, rng):
    result = fit(draw_rows(model, rng) + rng.standard_normal((ROW_COUNT, 1)), factors=1)
    assert result.loadings.shape == (NODE_COUNT, 1)
    assert has_skeleton(result)


def check_lags(fit, model, rng):
    rows = draw_rows(model, rng)
    for t in range(1, ROW_COUNT):
        rows[t] += 0.4 * rows[t - 1]
    assert fit(rows, lags=1).lagged[0].diagonal().min() > 0.2


def check_interventions(fit, model, rng):
    shift = 2 * CHAIN
    intervened = shift * (np.arange(NODE_COUNT) != 1)[:, None]
    tables = {"control": sem_samples(rng, shift, ROW_COUNT), "set": sem_samples(rng, intervened, ROW_COUNT)}
    assert fit(tables, interventions={"set": [1]}).determined[1, 0]


def check_non_gaussian(fit, model, rng):
    rows = sem_samples(rng, 2 * CHAIN, ROW_COUNT, np.arange(NODE_COUNT, 0, -1.0), "uniform")
    extra = {"directed": True} if model.list_features()["directed"] is True else {}
    assert np.array_equal(fit(rows, non_gaussian=True, **extra).shift != 0, CHAIN != 0)


def check_inputs(fit, model, rng):
    inputs = rng.standard_normal((ROW_COUNT, NODE_COUNT))
    rows = draw_rows(model, rng) + 2 * inputs @ compute_response(model)
    assert fit(gti.Samples(rows, inputs=inputs)).parameters["input_gains"].min() > 1


def check_groups(fit, model, rng):
    """With weights that differ between groups, errors computed from the rows would be half as large."""
    scales = np.linspace(0.3, 1.7, 12)
    result = fit([draw_rows(model, rng, scale * SHIFT, 400) for scale in scales])
    weights = result.by_group.weights
    errors = result.stderr[result.by_group.targets, result.by_group.sources]
    assert len(weights) == len(scales)
    assert np.allclose(errors, weights.std(axis=0, ddof=1) / np.sqrt(len(scales)), rtol=0.01)


def check_unobserved_pairs(fit, model, rng):
    rows = draw_rows(model, rng, row_count=2 * ROW_COUNT)
    rows[:ROW_COUNT, 0] = rows[ROW_COUNT:, 2] = np.nan
    assert has_skeleton(fit(rows))


def check_exact_moments(fit, model, rng):
    response = compute_response(model)
    result = fit(gti.Moments(response @ response.T, np.inf))
    assert has_skeleton(result)
    assert result.fit_test.p_value == 1


def check_filter_matrix(fit, model, rng):
    assert np.allclose(fit(gti.FilterMatrix(compute_response(model))).shift, SHIFT, atol=1e-6)


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("model", [*BUILT_IN_MODELS, Heat], ids=lambda model: model.name)
def test_a_feature_works_or_is_refused_with_its_reason(model, feature):
    def fit(data, **options):
        return gti.fit(data, model=model(**REQUIRED_OPTIONS.get(model.name, {}), **options))

    check, support = globals()[f"check_{feature}"], model.list_features()[feature]
    if support is True:
        check(fit, model, np.random.default_rng(0))
    else:
        with pytest.raises(gti.ConfigError, match=re.escape(support)):
            check(fit, model, np.random.default_rng(0))


@pytest.mark.parametrize("model", BUILT_IN_MODELS, ids=lambda model: model.name)
def test_a_built_in_model_declares_every_feature_and_uses_the_common_search(model):
    assert model.features.keys() == FEATURES.keys()
    assert not model.is_overridden("refine")


def test_the_documented_table_is_the_declared_one():
    text = (Path(__file__).parents[2] / "docs" / "features.md").read_text()
    header, _, *rows = (line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("|"))
    for model in BUILT_IN_MODELS:
        column = header.index(f"`{model.name}`")
        declared = {f"`{name}`": "yes" if cell is True else "no" for name, cell in model.features.items()}
        assert {row[0]: row[column] for row in rows} == declared


def test_an_option_under_the_models_name_is_refused_with_the_same_reason():
    with pytest.raises(gti.ConfigError, match="does not support directed graphs: conditional independence"):
        gti.fit(IDENTITY, model="markov", options={"markov": {"directed": True}})


def test_a_models_option_passed_as_a_setting_is_named():
    with pytest.raises(gti.ConfigError, match="'factors' is an option of the model 'sem'"):
        gti.fit(IDENTITY, factors=0)
    with pytest.raises(gti.ConfigError, match=r"options=\{'markov': \{'factors'"):
        gti.fit(IDENTITY, model="markov", factors=0)


def test_a_likelihood_that_drops_the_requested_factors_is_refused():
    class Forgetful(Heat):
        def likelihood(self, data):
            return Heat(factors=0).likelihood(data)

    with pytest.raises(gti.ConfigError, match=r"factors=1, but the likelihood .* has 0 latent factors"):
        gti.fit(draw_rows(Heat, np.random.default_rng(0)), model=Forgetful(factors=1))


def test_scores_with_and_without_the_non_gaussian_stage_are_comparable():
    """The directions of a chain do not change its Gaussian likelihood under unequal variances."""
    rows = sem_samples(
        np.random.default_rng(0), 2 * CHAIN, ROW_COUNT, np.arange(NODE_COUNT, 0, -1.0), "uniform"
    )
    gaussian, oriented = (
        gti.fit(rows, model=gti.SEM(acyclic=True, noise="unequal", non_gaussian=flag))
        for flag in (False, True)
    )
    assert oriented.estimate.is_oriented_by_noise
    assert oriented.score == pytest.approx(gaussian.score, abs=0.01)
