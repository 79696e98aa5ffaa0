"""`model="auto"` returns the undirected model of lowest score, and resampling keeps to that model."""

import numpy as np
import pytest
import scipy.linalg

import gti_framework as gti
from gti_framework.base.notes import has_note
from gti_framework.study.generators import dag, sem_samples, undirected_graph
from gti_framework.study.simulated import FilterWorkload

NODE_COUNT, ROW_COUNT = 14, 3000


def generate_table(kind, seed=0):
    """Return a graph, and rows that follow the model `kind` on it."""
    rng, identity = np.random.default_rng(seed), np.eye(NODE_COUNT)
    shift = undirected_graph(rng, NODE_COUNT, 20, (0.5, 1))
    if kind == "unstable":
        return shift, sem_samples(rng, shift, ROW_COUNT)
    shift = np.abs(shift) if kind == "heat" else 0.85 * shift / np.abs(np.linalg.eigvalsh(shift)).max()
    if kind == "heat":
        covariance = scipy.linalg.expm(0.7 * (shift - np.diag(shift.sum(axis=1))))
    else:
        covariance = np.linalg.matrix_power(identity - shift, -2 if kind == "stable" else -1)
    units = rng.uniform(0.2, 5, NODE_COUNT) if kind == "markov" else 1
    return shift, rng.multivariate_normal(np.zeros(NODE_COUNT), covariance, ROW_COUNT) * units


@pytest.mark.parametrize(
    ("kind", "expected"), [("unstable", "sem"), ("stable", "sem"), ("markov", "markov"), ("heat", "filter")]
)
def test_the_generating_model_wins_and_equals_its_own_fit(kind, expected):
    shift, X = generate_table(kind)
    result = gti.fit(X)
    assert result.settings["model"] == expected
    assert np.array_equal(result.shift != 0, shift != 0)
    assert np.allclose(result.shift, gti.fit(X, model=expected).shift, atol=1e-3)
    assert f"model='auto' chose {expected!r}" in result.summary()


@pytest.mark.parametrize("kind", ["stable", "markov"])
def test_no_skipped_model_would_have_won(kind):
    X = generate_table(kind, seed=1)[1]
    assert gti.fit(X).score <= min(gti.fit(X, model=name).score for name in ("sem", "markov", "filter")) + 2


@pytest.mark.parametrize(
    "settings",
    [{"options": {"sem": {"stable": True}}}, {"backend": "exhaustive"}, {"refine": "local"}],
    ids=["option", "backend", "refine"],
)
def test_a_setting_of_the_sem_selects_it(settings):
    result = gti.fit(generate_table("markov")[1], **settings)
    assert result.settings["model"] == "sem"
    assert not has_note(result.notes, "model_selection")


def test_shared_options_bind_the_winner():
    shift, X = generate_table("heat")
    edge = tuple(np.argwhere(shift)[0].tolist())
    result = gti.fit(X, options={"sem": {"forbidden": [edge], "factors": 0}})
    assert result.settings["model"] != "sem"
    assert result.shift[edge] == 0


def test_a_far_better_dag_is_reported():
    rng = np.random.default_rng(0)
    X = sem_samples(rng, dag(rng, 20, 40), ROW_COUNT) * rng.uniform(0.2, 5, 20)
    assert has_note(gti.fit(X, options={"sem": {"factors": 0}}).notes, "dag_fits_better")
    assert not has_note(gti.fit(generate_table("markov")[1]).notes, "dag_fits_better")


def test_bootstrap_intervals_are_those_of_the_winner():
    resampled = gti.bootstrap(generate_table("markov")[1], 4, workers=1)
    expected = gti.bootstrap(generate_table("markov")[1], 4, workers=1, model="markov")
    assert np.array_equal(resampled.frequency, expected.frequency)


def test_all_windows_share_the_model_and_the_number_of_factors():
    """A second factor acts only in the last fifth of the rows."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 20)) + rng.standard_normal((2000, 1))
    X[1600:] += 2 * rng.standard_normal((400, 1)) * rng.choice([-1, 1], 20)
    assert gti.fit(X[1600:], model="markov").loadings.shape[1] == 2
    windows = gti.fit_windows(X, 400, model="markov")
    assert {window.loadings.shape[1] for window in windows} == {1}
    assert len({window.settings["model"] for window in gti.fit_windows(X[:1200], 400)}) == 1


def test_independent_sparse_counts_get_no_filter_graph():
    """A connected Laplacian form starts best here, unless the empty graph competes."""
    assert gti.fit(np.random.default_rng([21, 3]).poisson(0.02, (500, 200))).n_edges <= 1


def test_the_second_pass_keeps_scores_comparable(shared_data):
    """No graph can score below the penalties of its edges, as it would with the second pass's gain."""
    result = gti.fit(shared_data / "benchmarks/light_tunnel/data.csv.gz", model=gti.SEM(acyclic=True))
    assert result.score > result.n_edges * np.log(result.n_samples)


@pytest.mark.parametrize("seed", [1002, 1009])
def test_a_model_that_overtakes_the_filter_equals_its_own_fit(seed):
    """With few rows the filter leads until it is charged for the weak edges that it lacks."""
    X = FilterWorkload(filter="markov", nodes=20).generate_case(300, seed).data
    result = gti.fit(X)
    assert result.settings["model"] != "filter"
    assert result.score == pytest.approx(gti.fit(X, model=result.settings["model"]).score, abs=0.1)
