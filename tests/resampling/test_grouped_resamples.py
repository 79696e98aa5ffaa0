from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import gti_framework as gti

LAGGED = gti.SEM(lags=1)


class Spy(gti.Estimator):
    """Keeps the samples that it is given. Its edges are slopes on node 0, now and one row earlier."""

    name = "spy"
    accepts = (gti.Samples,)

    def __init__(self):
        super().__init__()
        self.seen = []

    def fit(self, data, context):
        self.seen.append(data)
        x, y = data.table.to_array().T
        shift, lagged = np.zeros((2, 2)), np.zeros((1, 2, 2))
        shift[1, 0] = np.nanmean(x * y) / np.nanvar(x)
        slope = np.nanmean(x[:-1] * y[1:]) / np.nanvar(x)
        lagged[0, 1, 0] = slope * (abs(slope) > 0.4)
        return gti.Estimate(shift, True, lagged=lagged if context.model.options.lags else None)


def generate_subjects(count, n_rows=200, slope_std=0.3):
    rng = np.random.default_rng(0)
    slopes, (x, noise) = rng.normal(0.5, slope_std, (count, 1)), rng.standard_normal((2, count, n_rows))
    return {f"s{at}": table for at, table in enumerate(np.dstack([x, slopes * x + noise]))}, slopes


def test_enough_groups_are_drawn_whole():
    (data, slopes), spy = generate_subjects(12), Spy()
    outcome = gti.bootstrap(data, 100, 1, estimator=spy)
    assert outcome.weights.std() == pytest.approx(slopes.std() / np.sqrt(12), rel=0.25)
    assert "Whole groups" in outcome.summary()
    whole, resample = spy.seen[:2]
    assert len(resample.groups) == 12
    for label, group in resample.groups.items():
        original = whole.groups[label[0] if isinstance(label, tuple) else label]
        np.testing.assert_array_equal(group.samples.values, original.samples.values)


@pytest.mark.parametrize(("count", "block_length"), [(3, None), (8, 5)])
def test_otherwise_rows_are_drawn_within_their_groups(count, block_length):
    spy = Spy()
    gti.bootstrap(generate_subjects(count)[0], 1, 1, estimator=spy, block_length=block_length)
    whole, resample = spy.seen
    assert list(resample.groups) == list(whole.groups)
    for label, group in resample.groups.items():
        assert len(group.samples.values) == 200
        assert (
            100 < len(set(group.samples.values[:, 0]) & set(whole.groups[label].samples.values[:, 0])) < 170
        )


def test_conditions_keep_their_labels_however_many():
    spy, data = Spy(), generate_subjects(8)[0]
    gti.bootstrap(data, 1, 1, estimator=spy, model=gti.SEM(interventions={"s3": [0]}))
    assert list(spy.seen[1].groups) == list(data)


def generate_lagged_pair(weight):
    x, noise = np.random.default_rng(1).standard_normal((2, 600))
    return np.column_stack([x, weight * np.roll(x, 1) + noise])


def test_no_lag_crosses_the_join_of_two_blocks():
    data, spy = generate_lagged_pair(0.8), Spy()
    data[100] = np.nan
    outcome = gti.bootstrap(data, 20, 1, estimator=spy, model=LAGGED)
    x = spy.seen[1].table.to_array()[:, 0]
    pairs = [pair for pair in pairwise(x) if np.isfinite(pair).all()]
    assert len(pairs) > 590
    assert set(pairs) <= set(pairwise(data[:, 0]))
    (edge,) = outcome.edges().query("lag == 1").itertuples()
    assert (edge.source, edge.target, edge.frequency, outcome.lagged_frequency[0, 1, 0]) == (0, 1, 1, 1)
    assert edge.lower < edge.weight < edge.upper < edge.lower + 0.3
    assert outcome.to_networkx()[0][1][1]["frequency"] == outcome.to_frame().loc[(1, 1), 0] == 1


def test_windows_stay_inside_their_groups_and_carry_lags():
    data = {
        "ann": generate_lagged_pair(np.repeat([0, 0.9], 300)),
        "bo": generate_lagged_pair(0)[:500],
        "cy": generate_lagged_pair(0)[:50],
    }
    windows = gti.fit_windows(data, 300, estimator=Spy(), model=LAGGED)
    assert (windows.groups, windows.spans) == (["ann", "ann", "bo"], [(0, 300), (300, 600), (0, 300)])
    changes = windows.changes()[["window", "group", "source", "target", "lag", "change"]]
    assert changes.to_numpy().tolist() == [[1, "ann", 0, 1, 1, "added"]]
    assert windows.edges()["lag"].tolist() == [0, 0, 1, 0]
    assert windows.to_networkx().number_of_edges() == 4
    assert "250 rows" in windows.summary()
    with pytest.raises(gti.InputError, match="longer than every group"):
        gti.fit_windows(data, 700)


def test_lags_and_groups_are_saved_whole(tmp_path):
    data = {("ann", 1): generate_lagged_pair(0.8), ("bo", 1): generate_lagged_pair(0.7)}
    resampled = gti.bootstrap(data, 3, 1, estimator=Spy(), model=LAGGED)
    for outcome in (resampled, gti.fit_windows(data, 300, estimator=Spy(), model=LAGGED)):
        outcome.save(tmp_path / "saved.json")
        pd.testing.assert_frame_equal(gti.load(tmp_path / "saved.json").edges(), outcome.edges())
