"""The user side of edge probabilities, on an estimator that supplies known ones."""

import json
import pickle
from copy import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

import gti_framework as gti
from gti_framework.base.notes import Note
from gti_framework.cli import main
from gti_framework.core.probabilities import Deferred, EdgeProbabilities
from gti_framework.io.packed_arrays import pack_vector

SAVED = Path(__file__).parents[1] / "io" / "saved"
SHIFT = np.array([[0, 0, 0], [0.5, 0, 0], [0, -2, 0]])
LAGGED = np.array([[[0.0, 0, 0.3], [0, 0, 0], [0, 0, 0]]])
PROBABILITIES = EdgeProbabilities(
    lags=np.array([0, 0, 0, 1, 1]),
    targets=np.array([1, 1, 2, 0, 2]),
    sources=np.array([0, 2, 0, 2, 0]),
    adjacency=np.array([0.9, 1.0, 0.3, 0.8, 0.0]),
    forward=np.array([0.6, 0.01, 0.5, 1, 1]),
    reverse=np.array([0.4, 0.99, 0.5, 0, 0]),
)


class Given(gti.Estimator):
    name = "given"
    evaluation_count = 0

    def compute_probabilities(self):
        self.evaluation_count += 1
        return PROBABILITIES

    def fit(self, data, context):
        return gti.Estimate(
            SHIFT,
            lagged=LAGGED,
            fit_test=gti.FitTest(3, 4, 0.56, 0),
            notes=[Note("example", "Coded."), "Plain."],
            probabilities=Deferred(self.compute_probabilities),
        )


def fit_given(estimator=None):
    return gti.fit(gti.Moments(np.diag([100.0, 4, 400]), 500, nodes=list("abc")), estimator or Given())


def test_pairs_are_ranked_oriented_and_cut_at_the_fdr():
    table = (result := fit_given()).rank_edges()
    assert list(table) == ["source", "target", "lag", "probability", "q_value", "direction_probability"]
    assert table.iloc[:, :3].to_numpy().tolist() == [
        ["b", "c", 0],
        ["a", "b", 0],
        ["c", "a", 1],
        ["a", "c", 0],
        ["a", "c", 1],
    ]
    np.testing.assert_allclose(table["q_value"], [0, 0.05, 0.1, 0.25, 0.4])
    assert table["direction_probability"].tolist() == [0.99, 0.6, 1, 0.5, 1]
    assert [len(result.rank_edges(fdr)) for fdr in (0.01, 0.11, 1)] == [1, 3, 5]


def test_edges_carry_probabilities_and_standardized_weights():
    edges = fit_given().edges()
    assert edges["probability"].tolist() == [1, 0.9, 0.8]
    assert edges["determined"].tolist() == [True, False, True]
    np.testing.assert_allclose(edges["standardized_weight"], [-0.2, 2.5, 0.6])


def test_summary_counts_expected_errors_and_orders_by_standardized_weight():
    summary = fit_given().summary()
    assert "Trust: expect 0.3 false among 3 edges, and 0.3 missed; 2 with probability ≥ 0.9" in summary
    assert "Strongest: a → b (2.5), b → c (-0.2)" in summary


def test_summary_doubts_a_model_that_fits_badly():
    summary = replace(fit_given(), fit_test=gti.FitTest(400, 4, 0.0, 0.07)).summary()
    assert "Trust: low. The model fits these data badly" in summary
    assert "Next: compare the score with that of --model markov" in summary


def test_summary_names_every_preprocessing_step():
    table = pd.DataFrame(np.random.default_rng(0).random((50, 5)), columns=list("abcde"))
    result = gti.fit(table, Given(), drop="e", log=True, ranks=True, regress_out="d", robust=False)
    assert "\nPreprocessing: drop (e); log; ranks; regress_out (d); robust=False\n" in result.summary()
    assert "Preprocessing" not in fit_given().summary()


def test_probabilities_are_computed_once_on_first_use():
    rows = np.random.default_rng(0).random((50, 3))
    resampled = gti.bootstrap(rows, 3, 1, estimator=(estimator := Given()))
    repr(resampled), repr(gti.fit_windows(rows, 25, estimator=estimator))
    assert estimator.evaluation_count == 0
    resampled.summary(), resampled.result.rank_edges()
    assert estimator.evaluation_count == 1


def test_probabilities_follow_the_nodes_around_a_constant_column():
    rows = np.insert(np.random.default_rng(0).random((50, 3)), 1, 7.0, axis=1)
    table = gti.fit(rows, Given()).rank_edges(0.06)
    assert table[["source", "target"]].to_numpy().tolist() == [[2, 3], [0, 2]]


def test_saving_and_pickling_keep_probabilities_and_note_codes(tmp_path):
    (result := fit_given()).save(tmp_path / "result.json")
    for restored in (gti.load(tmp_path / "result.json"), pickle.loads(pickle.dumps(result))):
        pd.testing.assert_frame_equal(restored.rank_edges(), result.rank_edges(), check_exact=True)
        pd.testing.assert_frame_equal(restored.edges(), result.edges(), check_exact=True)
        assert [getattr(note, "code", None) for note in restored.notes] == ["example", None]


@pytest.mark.parametrize(
    ("name", "values", "dtype", "message"),
    [
        ("targets", [1, 1, 3, 0, 2], "<i4", "outside the shape"),
        ("adjacency", [0, 1, 2, 0, 1], "<f8", r"outside \[0, 1\]"),
        ("lags", [0] * 10**6, "<i4", "longer than 18 values"),
    ],
)
def test_corrupt_probabilities_are_rejected(tmp_path, name, values, dtype, message):
    document = json.loads(fit_given().to_json())
    document["probabilities"][name] = pack_vector(np.array(values), dtype)
    (tmp_path / "result.json").write_text(json.dumps(document))
    with pytest.raises(gti.InputError, match=f"probabilities: .*{message}"):
        gti.load(tmp_path / "result.json")


def test_earlier_file_says_that_it_has_no_probabilities():
    result = gti.load(SAVED / "fit_version_2.json")
    with pytest.raises(gti.ConfigError, match="no edge probabilities"):
        result.rank_edges()
    assert "no edge probabilities" in result.summary()
    assert result.edges()["standardized_weight"].notna().all()


@pytest.mark.parametrize("fdr", [0, 1.5, np.nan, True, "0.1"])
def test_invalid_fdr_is_rejected(fdr):
    with pytest.raises(gti.ConfigError, match="must be a fraction"):
        fit_given().rank_edges(fdr)


@pytest.mark.parametrize(("flags", "row_count"), [("--rank", 5), ("--fdr 0.06", 2), ("--rank --fdr 0.01", 1)])
def test_flags_write_the_ranking(monkeypatch, capsys, flags, row_count):
    result = fit_given()
    monkeypatch.setattr(gti, "fit", lambda *_, **__: result)
    with pytest.raises(SystemExit, match="0"):
        main(["fit", "unused.csv", *flags.split()])
    header, *rows = capsys.readouterr().out.splitlines()
    assert (header.split(",")[3:5], len(rows)) == (["probability", "q_value"], row_count)


@pytest.mark.parametrize("options", [{"noise": "unit-free"}, {"noise": "unequal", "acyclic": True}])
def test_standardized_weight_does_not_depend_on_the_units(options):
    source, noise = np.random.default_rng(0).standard_normal((2, 4000))
    # The source explains 80% of the target's variance, so the standardized weight is √0.8.
    rows = np.column_stack([source * 50, (2 * np.roll(source, 1) + noise) / 7])
    edges = gti.fit(rows, model=gti.SEM(lags=1, factors=0, **options)).edges().query("lag == 1")
    assert edges["standardized_weight"].tolist() == [pytest.approx(0.8**0.5, abs=0.02)]


def test_the_summary_does_not_advise_comparing_scores_across_lags():
    wines = load_wine(as_frame=True).frame
    summary = gti.fit(wines, regress_out="target", model="markov").summary()
    assert "Next: try --lags auto" in summary
