import datetime
import json
import math
import tracemalloc
from copy import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_array

import gti_framework as gti
from gti_framework.io.archive import FIELDS
from gti_framework.io.tagged_json import decode_tagged, encode_tagged
from gti_framework.study.generators import sem_covariance

# Files of released versions are never edited: each must open in every later release.
VERSION_1 = Path(__file__).with_name("saved") / "result_version_1.json"
SHIFT = np.array([[0, 0.3, 0], [0.3, 0, -0.5], [0, -0.5, 0]])


def parse_strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def test_a_version_1_file_opens():
    result = gti.load(VERSION_1)
    assert result.nodes == ["rain", 7, ("soil", 2)]
    assert result.edges().iloc[:, :5].to_numpy().tolist() == [
        ["rain", 7, 0.8, 0.02, True],
        [7, ("soil", 2), -0.5, 0.03, False],
    ]
    assert result.n_samples == math.inf
    assert result.fit_test == gti.FitTest(0.0, 1, 1.0, 0.0)
    assert result.alternatives[0][1, 2] == -0.4
    assert (result.solutions[0].backend, result.solutions[0].lower_bound) == ("native", -math.inf)
    assert result.settings["options"]["sem"]["noise"].tolist() == [1, 2, 3]
    assert result.lagged.shape == (0, 3, 3)
    assert "3 nodes, 2 directed edges" in result.summary()


def test_a_version_2_file_opens():
    saved = json.loads((path := VERSION_1.with_name("result_version_2.json")).read_text())
    result = gti.load(path)
    assert saved["version"] == 2
    assert result.edges()[["source", "target", "lag"]].to_numpy().tolist() == [
        ["a", "b", 0],
        ["a", "a", 1],
        ["b", "c", 2],
    ]
    assert (result.lagged[1, 2, 1], result.lagged_stderr[1, 2, 1]) == (-0.3, 0.04)
    np.testing.assert_array_equal(result.group_weights().loc[7], [np.nan, 0.6, -0.35])
    assert result.arrows_rest_on == "equal noise variances"
    assert result.loadings.shape == (6, 1)
    assert (result.score, result.stopped) == (saved["score"], "the graph explains the data")
    assert "Latent factors" in result.summary()


def test_a_loaded_result_is_the_saved_one_and_its_settings_repeat_the_fit(tmp_path):
    noise = pd.Series({"c": 3.0, "a": 1.0, "b": 2.0})
    data = gti.Moments(sem_covariance(SHIFT, np.array([1, 2, 3])), math.inf, nodes=list("abc"))
    saved = gti.fit(data, model=gti.SEM(noise=noise), seed=5)
    noise[:] = 9
    saved.save(tmp_path / "r.json")
    parse_strict_json((tmp_path / "r.json").read_text())
    loaded = gti.load(tmp_path / "r.json")

    for name in FIELDS.keys() - {"settings", "solutions", "probabilities", "calibration"}:
        value = getattr(saved, name)
        np.testing.assert_equal(getattr(loaded, name), str(value) if isinstance(value, str) else value)
    np.testing.assert_equal(list(map(vars, loaded.solutions)), list(map(vars, saved.solutions)))
    assert loaded.settings["seed"] == 5
    np.testing.assert_allclose(gti.fit(data, **loaded.settings).shift, SHIFT, atol=1e-6)


def test_missing_standard_errors_stay_strict_json(tmp_path):
    stderr = np.array([[np.nan, np.inf, 0]] * 3)
    replace(gti.load(VERSION_1), stderr=stderr).save(tmp_path / "r.json")
    assert parse_strict_json((tmp_path / "r.json").read_text())["stderr"][0] == ["nan", "inf", 0]
    np.testing.assert_array_equal(gti.load(tmp_path / "r.json").stderr, stderr)


def test_large_graph_uses_sparse_storage(tmp_path):
    n = 2000
    shift = np.zeros((n, n))
    shift[np.arange(1, 200), np.arange(199)] = np.linspace(0.1, 1, 199)
    matrices = {
        "shift": shift,
        "stderr": shift / 9,
        "determined": shift > 0.5,
        "lagged": shift.T.copy()[None],
    }
    saved = replace(gti.load(VERSION_1), nodes=list(range(n)), noise=np.ones(n), covariance=None, **matrices)
    saved = replace(saved, alternatives=[2 * shift], node_scales=np.ones(n))
    gti.load(VERSION_1).to_networkx()  # Imports take memory too.
    tracemalloc.start()
    saved.summary(), saved.to_networkx(), saved.save(tmp_path / "r.json")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * n
    assert (tmp_path / "r.json").stat().st_size < 100 * n

    loaded, stored = (
        gti.load(tmp_path / "r.json"),
        parse_strict_json((tmp_path / "r.json").read_text())["shift"],
    )
    assert all(np.array_equal(getattr(loaded, name), values) for name, values in matrices.items())
    assert (coo_array((stored["values"], stored["indices"]), stored["shape"]).toarray() == shift).all()


@pytest.mark.parametrize(
    ("field", "key", "value", "message"),
    [
        ("lagged", "indices", [[0, 2], [0, 2], [0, 1]], "outside"),
        ("lagged", "indices", [[0, 1], [0, -1], [0, 1]], "outside"),
        ("lagged", "indices", [[0, 0], [0, 0], [0, 0]], "twice"),
        ("lagged", "values", [0.5], "one value for each"),
        ("lagged", "values", [0.5, "nan"], "not finite"),
        ("lagged", "shape", [2, 7, 7], "6 nodes"),
        ("lagged_stderr", "shape", [3, 6, 6], "each lag"),
        ("by_group", "lags", [0, 1, 3], "outside"),
        ("by_group", "labels", ["one"], "each group"),
    ],
)
def test_lags_and_groups_are_checked_on_loading(tmp_path, field, key, value, message):
    document = json.loads(VERSION_1.with_name("result_version_2.json").read_text())
    document[field][key] = value
    (tmp_path / "r.json").write_text(json.dumps(document))
    with pytest.raises(gti.InputError, match=f"damaged: {field}: .*{message}"):
        gti.load(tmp_path / "r.json")


@pytest.mark.parametrize(
    "value",
    [
        *(7, "7", 7.0, True, None, "inf", -math.inf, ("a", (1, 2.5)), [1, (2,)], frozenset({1, 2})),
        *({"$float": "text"}, {1: "a"}, {"a": {"b": math.inf}}, np.datetime64("2020-01-02")),
        *(datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3), pd.Timestamp("2020-01-02 03:04")),
        *(np.array([[1, 2]]), np.array([True]), np.array([np.nan, -np.inf, 0.1]), np.array(np.inf)),
        pd.DataFrame([[1.0, 2.0]], index=["a"], columns=[3, "b"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_round_trip_preserves_type(value):
    decoded = decode_tagged(parse_strict_json(json.dumps(encode_tagged(value))))
    assert (type(decoded), repr(decoded)) == (type(value), repr(value))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source,target", "not JSON"),
        ("[1]", "not a saved result"),
        (VERSION_1.read_text().replace('"version": 1', '"version": 99'), "version 99.*upgrade"),
        (VERSION_1.read_text().replace('"shift"', '"shaft"'), "damaged.*shift"),
        (VERSION_1.read_text().replace('["rain", 7, ', '["rain", '), "damaged.*2 nodes"),
        (None, "cannot read"),
    ],
    ids=["csv", "other", "newer", "key", "size", "missing"],
)
def test_invalid_file_raises_input_error(tmp_path, text, message):
    if text:
        (tmp_path / "r.json").write_text(text)
    with pytest.raises(gti.InputError, match=message):
        gti.load(tmp_path / "r.json")


def test_a_version_3_file_opens_with_its_probabilities_and_predictor():
    saved = json.loads((path := VERSION_1.with_name("fit_version_3.json")).read_text())
    result = gti.load(path)
    assert saved["version"] == 3
    assert result.edges()["probability"].tolist() == [edge["probability"] for edge in saved["edges"]]
    assert len(result.rank_edges()) == 3 + 9
    assert (result.impute_missing(np.array([[1, 2, 1], [2, np.nan, 1], [1, 1, 2]])) > 0).all()
