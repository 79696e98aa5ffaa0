import math
import pickle

import numpy as np
import pandas as pd
import pytest

import gti_framework as gti


@pytest.fixture
def frame():
    return pd.DataFrame(np.random.default_rng(0).standard_normal((50, 4)), columns=list("abcd"))


def test_samples_own_their_values(frame):
    X = frame.to_numpy().copy()
    samples = gti.Samples(X)
    X[:] = 0
    np.testing.assert_array_equal(samples.values, frame)
    np.testing.assert_allclose(samples.moments.covariance, frame.cov())
    assert not samples.values.flags.writeable


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_records(index=False),
        lambda frame: frame.astype(str),
        lambda frame: frame.astype(object),
        lambda frame: frame.to_numpy().tolist(),
    ],
)
def test_table_containers_are_accepted(frame, convert):
    np.testing.assert_array_equal(gti.Samples(convert(frame)).values, frame)


def test_masked_cells_are_missing(frame):
    masked = np.ma.masked_greater(frame.to_numpy(), 2)
    np.testing.assert_array_equal(gti.Samples(masked).values, frame[(frame <= 2).all(axis=1)])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (None, "must be a table"),
        (np.ones((3, 3, 3, 3)), "must be a table"),
        ([[1, 2], [3]], "differ in length"),
        (np.ones((5, 2)) * 1j, "complex"),
        (np.empty((0, 3)), "no rows"),
        (np.empty((5, 0)), "at least 2 columns"),
    ],
)
def test_non_tabular_input_is_rejected(table, message):
    with pytest.raises(gti.InputError, match=message):
        gti.Samples(table)


@pytest.mark.parametrize(("factor", "word"), [(1e160, "large"), (1e307, "large"), (1e-170, "small")])
def test_extreme_magnitudes_are_named(frame, factor, word):
    with pytest.raises(gti.InputError, match=f"of b are too {word}"):
        gti.Samples(frame.assign(b=frame.b * factor)).varying()


def test_a_constant_is_recognised_despite_rounding(frame):
    frame = frame.assign(b=(frame.a + 0.1) - frame.a, c=frame.c * 1e-20)
    assert frame.b.nunique() > 1
    assert gti.Samples(frame).varying().tolist() == [True, False, True, True]
    assert not gti.Moments(frame.cov(), 50, frame.mean()).varying()[1]


def test_subset_keeps_positions_and_rows(frame):
    frame.iloc[3, 1] = np.nan
    part = gti.Samples(frame).subset(np.array([True, False, True, True]))
    np.testing.assert_array_equal(part.values, frame[["a", "c", "d"]])
    np.testing.assert_allclose(part.moments.covariance, np.cov(part.values.T), atol=2e-3)
    assert part.moments.align([1, 2, 3, 4], "x").tolist() == [1, 3, 4]


def test_align_matches_by_name_or_position(frame):
    moments, covariance = gti.Samples(frame).moments, frame.cov()
    np.testing.assert_array_equal(moments.align(covariance.iloc[::-1, [1, 0, 3, 2]], "x"), covariance)
    np.testing.assert_array_equal(
        moments.align(covariance.iloc[::-1, ::-1].reset_index(drop=True), "x"), covariance
    )
    assert moments.align(pd.Series([1, 2, 3, 4]), "x").tolist() == [1, 2, 3, 4]
    with pytest.raises(gti.InputError, match="x has no entry for d"):
        moments.align(frame.mean()[:3], "x")
    with pytest.raises(gti.InputError, match="there are 4 nodes"):
        moments.align([1, 2], "x")


def test_align_takes_numbers_as_names_where_the_nodes_are_numbers(frame):
    moments = gti.Samples(frame.set_axis([3, 1, 0, 2], axis=1)).moments
    assert moments.align(pd.Series([10, 11, 12, 13]), "x").tolist() == [13, 11, 10, 12]


def test_the_rows_of_a_covariance_follow_its_columns(frame):
    np.testing.assert_allclose(gti.Moments(frame.cov().iloc[::-1], 50).covariance, frame.cov())


def test_a_collinear_covariance_names_the_columns(frame):
    covariance = frame.assign(e=frame.a - 3 * frame.c).cov()
    with pytest.raises(gti.InputError, match="columns a, c, e are collinear"):
        gti.Moments(covariance, 1000)
    # An exact one may come from a singular filter, so it is the SEM that refuses it.
    exact = gti.Moments(covariance, math.inf)
    for refine in (True, False):
        with pytest.raises(gti.InputError, match="columns a, c, e are collinear"):
            gti.fit(exact, refine=refine)


def test_an_ill_conditioned_table_is_valid(frame):
    moments = gti.Samples(frame.assign(d=frame.a + 3e-6 * frame.d)).moments
    assert np.linalg.cond(moments.covariance) > 1e11


def test_indefiniteness_from_rounding_is_repaired():
    X = np.random.default_rng(1).standard_normal((500, 3)) @ np.random.default_rng(2).standard_normal((3, 6))
    saved = np.corrcoef(X.T).round(4)
    assert np.linalg.eigvalsh(saved)[0] < 0
    moments = gti.Moments(saved, 500)
    assert np.linalg.eigvalsh(moments.covariance)[0] > 0
    np.testing.assert_allclose(moments.covariance, saved, atol=1e-3)


def test_repeated_rows_are_not_collinear_columns(frame):
    assert gti.Samples(frame.iloc[[0, 1, 2, 1, 0, 2]]).moments.n_rows == 3


def test_inputs_are_matched_by_name_and_share_missing_rows(frame):
    inputs = frame.iloc[::-1].reset_index(drop=True)
    frame.iloc[2, 0] = inputs.iloc[5, 1] = np.nan
    samples = gti.Samples(frame, inputs[list("dcba")])
    np.testing.assert_array_equal(samples.values, frame.drop([2, 5]))
    np.testing.assert_array_equal(samples.inputs, inputs.drop([2, 5]))
    with pytest.raises(gti.InputError, match="inputs have shape"):
        gti.Samples(frame, inputs[:10])


def test_samples_and_moments_are_immutable(frame):
    samples = gti.Samples(frame)
    for data in (samples, samples.moments, gti.FilterMatrix(frame.cov())):
        with pytest.raises(AttributeError):
            data.nodes = ()
    resample = samples.with_changes(error_inflation=2.0)
    assert (resample.moments.error_inflation, samples.moments.error_inflation) == (2, 1)
    with pytest.raises(TypeError, match="no field inflation"):
        samples.moments.with_changes(inflation=2.0)


def test_selected_nodes_keep_their_groups_and_regressors(frame):
    order, labels = np.array([3, 0, 2]), np.arange(50) // 25
    selected = gti.Samples(frame, groups=labels).with_regressors(1).moments.select_nodes(order)
    expected = gti.Samples(frame.iloc[:, order], groups=labels).with_regressors(1).moments
    assert (selected.joint.nodes, selected.lag_count, selected.group_count) == (expected.joint.nodes, 1, 2)
    np.testing.assert_allclose(selected.joint.covariance, expected.joint.covariance, atol=0.01)
    for actual, group in zip(pickle.loads(pickle.dumps(selected)).groups, expected.groups, strict=True):
        np.testing.assert_allclose(actual.moments.covariance, group.moments.covariance)


def test_samples_survive_pickling(frame):
    samples = gti.Samples(frame).subset(np.array([True, True, False, True]))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(samples)).values, frame[["a", "b", "d"]])


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("n", np.arange(50)),
        ("seconds", (np.arange(50) / 3).round(4)),
        ("when", pd.date_range("2020-01-01", periods=50)),
        ("date", pd.bdate_range("2020-01-01", periods=50).strftime("%Y%m%d").astype(int)),
        ("time", np.random.default_rng(0).random(50).cumsum()),
        ("case", np.delete(np.arange(53), [4, 9, 10])),
        ("subject_id", np.random.default_rng(0).permutation(50)),
        ("site", ["north", "south", "7", "east", "west"] * 10),
    ],
)
def test_row_label_columns_are_excluded(frame, name, column):
    frame.insert(0, name, column)
    samples = gti.Samples(frame)
    assert samples.nodes == tuple("abcd")
    assert name in samples.notes[0]


def test_a_monotone_measurement_is_kept(frame):
    assert "b" in gti.Samples(frame.assign(b=frame.b.abs().cumsum())).nodes


def test_a_row_of_totals_is_excluded(frame):
    samples = gti.Samples(pd.concat([frame, frame.sum().to_frame().T]))
    np.testing.assert_array_equal(samples.values, frame)
    assert "row 51" in samples.notes[0]
