"""Time columns set the order of the rows and the missing steps between them."""

import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.base.notes import has_note
from gti_framework.data.preparation import Preparation, apply_steps

VALUES = pd.DataFrame(np.random.default_rng(0).standard_normal((120, 3)), columns=list("abc"))
DAYS = pd.date_range("2019-11-20", periods=120)
MONTHS = pd.date_range("1995-01-01", periods=120, freq="MS")


def compute_differences(data, **steps):
    return apply_steps(data, Preparation(diff=True, **steps)).values


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        DAYS.strftime("%d/%m/%Y"),
        DAYS.strftime("%m/%d/%Y"),
        DAYS.strftime("%d-%b-%Y"),
        DAYS.strftime("%Y%m%d").astype(int),
        DAYS.tz_localize("Europe/Berlin").shift(100, "D"),
        MONTHS.strftime("%d.%m.%Y"),
        MONTHS.strftime("%YM%m"),
        MONTHS.strftime("%b %Y"),
        pd.date_range("1990-01-31", periods=120, freq="ME"),
        pd.period_range("1990Q1", periods=120, freq="Q").astype(str),
        pd.bdate_range("2020-01-01", periods=120),
        pd.date_range("2020-01-01", periods=120, freq="15min"),
    ],
    ids=lambda times: str(times[40]),
)
def test_a_lone_date_column_sets_the_order_and_the_holes(times):
    table = VALUES.assign(date=times)
    for rows in (table, table[::-1], table.sample(frac=1, random_state=0)):
        np.testing.assert_allclose(compute_differences(rows), VALUES.diff()[1:])
    expected = VALUES.drop(range(50, 60)).reindex(VALUES.index).diff().dropna()
    np.testing.assert_allclose(compute_differences(table.drop(range(50, 60))[::-1]), expected)


def test_an_index_or_a_date_in_parts_serves_as_the_time():
    for table in (
        VALUES.set_axis(DAYS),
        VALUES.set_axis(DAYS - DAYS[0]),
        VALUES.set_axis(pd.period_range("2000-01", periods=120, freq="W")),
        VALUES.assign(year=MONTHS.year, month=MONTHS.month),
        VALUES.assign(year=range(1900, 2020)),
    ):
        np.testing.assert_allclose(compute_differences(table[::-1]), VALUES.diff()[1:])
    named = VALUES.set_axis(pd.Index(np.arange(120) * 5, name="tick"))[::-1]
    np.testing.assert_allclose(compute_differences(named, time="tick"), VALUES.diff()[1:])
    np.testing.assert_allclose(
        compute_differences(VALUES.set_axis(DAYS)[::-1], time=False), VALUES[::-1].diff()[1:]
    )


def test_a_missing_date_does_not_hide_the_order():
    table = VALUES.assign(date=DAYS.where(np.arange(120) != 5))
    np.testing.assert_array_equal(gti.Samples(table[::-1]).values, VALUES)


def test_weekends_and_holidays_are_not_holes():
    samples = gti.Samples(VALUES.set_axis(pd.bdate_range("2020-01-01", periods=124).delete([12, 33, 70, 71])))
    assert (len(samples.table.to_array()), samples.notes) == (120, ())


def test_a_counter_that_wraps_around_is_not_sorted():
    differences = compute_differences(VALUES.assign(day=DAYS.day_of_year))
    np.testing.assert_allclose(differences, VALUES.diff().drop([0, 42]))


def test_dates_that_are_not_a_series_change_nothing():
    dates = DAYS[np.random.default_rng(1).integers(20, size=120)]
    assert not has_note(gti.Samples(VALUES.assign(enrolled=dates)).notes, "time_order")


@pytest.mark.parametrize(("counter", "time"), [("beep", ()), ("beep", ["day", "beep"]), ("slot", "day,slot")])
def test_no_difference_crosses_a_night_or_a_skipped_prompt(counter, time):
    keys = pd.MultiIndex.from_product([[7, 9, 12], range(1, 6), range(1, 9)], names=["id", "day", counter])
    complete = VALUES.set_axis(keys).mask(np.tile(np.random.default_rng(2).random((120, 1)) < 0.25, 3))
    expected = complete.groupby(["id", "day"]).diff().dropna()
    diary = complete.dropna().reset_index()
    assert gti.Samples(diary, groups="id").nodes == tuple("abc")
    diary = diary.sample(frac=1, random_state=0).sort_values("id", kind="stable")
    differences = compute_differences(diary, groups="id", time=time)
    np.testing.assert_allclose(differences, expected - expected.groupby("id").transform("mean"))


def test_inputs_and_separate_tables_follow_the_time_order():
    table = VALUES.assign(date=DAYS).drop([30, 31])[::-1]
    samples = gti.Samples(table, inputs=table[list("abc")] ** 2)
    np.testing.assert_array_equal(samples.inputs, VALUES.drop([30, 31]) ** 2)
    group = gti.Samples([table, table[::-1]]).groups[0]
    np.testing.assert_allclose(group.samples.values, samples.values - samples.values.mean(axis=0))


def test_lags_of_a_newest_first_file_point_forward(fit):
    table = VALUES.assign(b=VALUES.b + 0.9 * VALUES.a.shift(fill_value=0), date=DAYS)
    outcome = fit(table[::-1], {"lags": 1}, time="date")
    assert "sorted by the time in date" in outcome.words
    np.testing.assert_array_equal(
        np.argwhere(gti.fit(table[::-1], model=gti.SEM(lags=1)).lagged[0]), [[1, 0]]
    )


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (np.arange(120) // 2, "rows 1 and 2 have the same when; name the subjects with --groups"),
        (np.where(np.arange(120) == 4, np.nan, np.arange(120)), "when is missing in row 5"),
        (["morning", "noon"] * 60, "must hold numbers or dates"),
    ],
)
def test_an_invalid_time_column_is_an_error(times, message):
    with pytest.raises(gti.InputError, match=message):
        gti.Samples(VALUES.assign(when=times), time="when")
