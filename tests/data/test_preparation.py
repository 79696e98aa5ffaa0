import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import gti_framework as gti
from gti_framework.data.preparation import Preparation
from gti_framework.io.inputs import prepare_data
from gti_framework.study import generators, metrics


def prepare_with_steps(data, **steps):
    return prepare_data(data, Preparation.parse(steps, "setting"))


@pytest.fixture
def frame():
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(size=(80, 4)), columns=["a", "b", "c,d", "e"])
    frame.iloc[[10, 40], 1] = np.nan
    return frame


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ({"log": True}, np.log),
        ({"log1p": True}, np.log1p),
        ({"diff": True}, pd.DataFrame.diff),
        ({"log": True, "diff": True}, lambda frame: np.log(frame).diff()),
        ({"columns": "e,a"}, lambda frame: frame[["e", "a"]]),
        ({"drop": ["c,d", "b"]}, lambda frame: frame[["a", "e"]]),
    ],
)
@pytest.mark.parametrize("wrap", [pd.DataFrame, gti.Samples])
def test_steps_agree_with_pandas(frame, steps, expected, wrap):
    samples, truth = prepare_with_steps(wrap(frame), **steps), expected(frame).dropna()
    assert samples.nodes == tuple(truth.columns)
    np.testing.assert_allclose(samples.values, truth, atol=1e-12)


def test_standardize_gives_the_moments_unit_variances(frame):
    moments = prepare_with_steps(frame, standardize=True).moments
    np.testing.assert_allclose([moments.mean + 1, moments.covariance.diagonal()], 1)
    rows = frame.dropna()
    values = prepare_with_steps(rows, standardize=True, robust=False).values
    np.testing.assert_allclose(values, (rows - rows.mean()) / rows.std(), atol=1e-12)


def test_regress_out_leaves_the_residuals(frame):
    rows = frame.dropna()
    design = np.column_stack([np.ones(len(rows)), rows.e])
    residuals = rows.iloc[:, :3] - design @ np.linalg.lstsq(design, rows.iloc[:, :3])[0]
    for data in (plain := gti.Samples(rows, robust=False), plain.moments):
        result = prepare_with_steps(data, regress_out="e")
        moments = getattr(result, "moments", result)
        np.testing.assert_allclose(moments.covariance, residuals.cov())
        assert (moments.nodes, moments.n_rows) == (("a", "b", "c,d"), len(rows) - 1)


def test_a_counter_can_be_regressed_out_as_a_trend(frame):
    trend = frame.add(np.arange(80.0), axis=0).assign(row=np.arange(80))
    assert prepare_with_steps(trend, regress_out="row").values.std(axis=0).max() < 5


def test_prewhitening_does_not_pair_rows_across_empty_rows(frame):
    frame.iloc[[10, 40]] = np.nan
    pairs = pd.concat([frame, frame.shift()], axis=1).dropna().to_numpy()
    design = np.column_stack([np.ones(len(pairs)), pairs[:, 4:]])
    residuals = pairs[:, :4] - design @ np.linalg.lstsq(design, pairs[:, :4])[0]
    values = prepare_with_steps(frame, prewhiten=True, robust=False).values
    np.testing.assert_allclose(values - values.mean(axis=0), residuals, atol=1e-10)


def test_prewhitening_a_short_table_uses_each_columns_own_past():
    X = np.random.default_rng(1).standard_normal((20, 8)).cumsum(axis=0)
    values = prepare_with_steps(X, prewhiten=True).values
    residuals = X[1:, 3] - np.polyval(np.polyfit(X[:-1, 3], X[1:, 3], 1), X[:-1, 3])
    np.testing.assert_allclose(values[:, 3] - values[:, 3].mean(), residuals, atol=1e-10)


def test_prewhitening_keeps_the_graph():
    rng = np.random.default_rng(2)
    shift = generators.undirected_graph(rng, 8, 8)
    noise = np.column_stack(
        [lfilter([1], [1, -a], rng.standard_normal(3000)) for a in np.linspace(0, 0.95, 8)]
    )
    result = gti.fit(noise @ generators.sem_filter(shift).T, prewhiten=True)
    assert metrics.nse(result.shift, shift) < 0.005


def test_selection_applies_to_matrices(frame):
    covariance = frame.dropna().cov()
    collinear = frame.dropna().assign(copy=frame.a).cov()
    moments = prepare_with_steps(
        collinear, covariance=True, n_samples=78, drop="copy", mean=collinear.a[::-1]
    )
    np.testing.assert_allclose(moments.covariance, covariance)
    np.testing.assert_allclose(moments.mean, covariance.a)
    np.testing.assert_allclose(
        prepare_with_steps(moments, standardize=True).covariance, frame.dropna().corr()
    )
    chosen = prepare_with_steps(gti.FilterMatrix(covariance), columns=["e", "a"])
    np.testing.assert_allclose(chosen.matrix, covariance.loc[["e", "a"], ["e", "a"]])


def test_inputs_follow_the_chosen_columns(frame):
    inputs = frame.fillna(0) ** 2
    for samples in (
        prepare_with_steps(frame, inputs=inputs, drop="a"),
        prepare_with_steps(gti.Samples(frame, inputs), drop="a"),
    ):
        np.testing.assert_array_equal(samples.inputs, samples.values**2)


@pytest.mark.parametrize(
    ("make", "steps", "message"),
    [
        (lambda frame: gti.Moments(np.eye(3), 9), {"log": True}, "--log cannot apply to a covariance"),
        (lambda frame: gti.FilterMatrix(np.eye(3)), {"n_samples": 9}, "cannot apply to a filter matrix"),
        (gti.Samples, {"covariance": True}, "cannot apply to a table of samples"),
        (pd.DataFrame, {"mean": [1, 2, 3, 4]}, "--mean cannot apply"),
        (pd.DataFrame, {"header": True}, "not read from a file"),
        (pd.DataFrame, {"inputs": np.ones((80, 4)), "diff": True}, "samples with inputs"),
        (pd.DataFrame, {"log": True, "log1p": True}, "either --log or --log1p"),
        (pd.DataFrame, {"drop": "bb"}, "no column 'bb'; did you mean 'b'"),
        (lambda frame: frame - 5, {"log1p": True}, "above −1"),
        (lambda frame: frame.mask(np.arange(320).reshape(80, 4) % 8 == 0), {"diff": True}, "too few"),
    ],
)
def test_a_step_that_cannot_apply_is_refused(frame, make, steps, message):
    with pytest.raises(gti.GTIError, match=message):
        prepare_with_steps(make(frame), **steps).varying()
