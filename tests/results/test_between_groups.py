"""The graph of the groups' means."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gti_framework as gti

WITHIN, BETWEEN = np.zeros((2, 5, 5))
WITHIN[[0, 1], [1, 0]], BETWEEN[[2, 3], [3, 2]] = 0.4, 0.6


def simulate_diary(person_count=120, row_count=30):
    rng, identity = np.random.default_rng(0), np.eye(5)
    rows = rng.multivariate_normal(np.zeros(5), np.linalg.inv(identity - WITHIN), (person_count, row_count))
    for t in range(1, row_count):
        rows[:, t, 4] += 0.4 * rows[:, t - 1, 0]
    rows += 2 * rng.multivariate_normal(np.zeros(5), np.linalg.inv(identity - BETWEEN), (person_count, 1))
    return pd.DataFrame(rows.reshape(-1, 5), columns=[*"abcde"]).assign(
        id=np.repeat(range(person_count), row_count)
    )


def test_one_fit_gives_the_three_networks_and_saves_them(tmp_path):
    table = simulate_diary()
    result = gti.fit(
        table, groups="id", model=gti.Markov(lags=1, required=[("a", "e", 1)], forbidden=[("a", "c")])
    )
    assert np.array_equal(result.shift != 0, WITHIN != 0)
    assert np.argwhere(result.lagged[0]).tolist() == [[4, 0]]
    between = result.between_groups
    assert np.array_equal(between.shift != 0, BETWEEN != 0)
    expected = gti.fit(
        table.groupby("id").mean().reset_index(drop=True), model=gti.Markov(forbidden=[("a", "c")])
    )
    np.testing.assert_allclose(between.shift, expected.shift, atol=1e-3)
    assert (between.nodes, between.n_samples, between.between_groups) == ([*"abcde"], 120, None)

    result.save(tmp_path / "result.json")
    for restored in (gti.load(tmp_path / "result.json"), pickle.loads(pickle.dumps(result))):
        assert np.array_equal(restored.between_groups.shift, between.shift)


@pytest.mark.parametrize(("person_count", "settings"), [(7, {}), (10, {"ranks": True})])
def test_there_is_no_graph_without_enough_means(person_count, settings):
    assert (
        gti.fit(simulate_diary(person_count), groups="id", model="markov", **settings).between_groups is None
    )


def test_centred_groups_have_no_graph_of_means():
    table = simulate_diary(10)
    centred = table[[*"abcde"]] - table.groupby("id").transform("mean")
    assert gti.fit(centred, groups=table["id"], model="markov").between_groups is None
