import os
import signal
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import gti_framework as gti
from gti_framework.io.write import write_result
from gti_framework.resampling.bootstrap import choose_block_length, draw_block_indices
from gti_framework.study.generators import sem_samples, undirected_graph


class Slope(gti.Estimator):
    """The regression of node 1 on node 0, if it passes a threshold. Its distribution is known."""

    name = "slope"

    class Options(gti.Options):
        threshold: float = 0

    def fit(self, data, context):
        slope = data.covariance[0, 1] / data.covariance[0, 0]
        return gti.Estimate(np.array([[0, 0], [slope * (abs(slope) > self.options.threshold), 0]]), True)


def generate_pair(n_rows=400, slope=0.5, autocorrelation=0.0):
    cause, noise = lfilter([1], [1, -autocorrelation], np.random.default_rng(0).standard_normal((2, n_rows)))
    return pd.DataFrame({"cause": cause, "effect": slope * cause + noise})


def test_the_interval_has_the_width_that_theory_gives():
    (edge,) = gti.bootstrap(generate_pair(), 400, 1, estimator=Slope()).edges().itertuples()
    assert (edge.source, edge.target, edge.frequency, edge.pair_frequency) == ("cause", "effect", 1, 1)
    assert edge.lower < 0.5 < edge.upper
    x, y = (generate_pair() - generate_pair().mean()).to_numpy().T
    sandwich = np.linalg.norm(x * (y - edge.weight * x)) / (x @ x)
    assert edge.upper - edge.lower == pytest.approx(2 * 1.96 * sandwich, rel=0.1)


def test_an_edge_on_the_threshold_is_selected_half_of_the_time():
    slope = gti.fit(generate_pair(), Slope()).shift[1, 0]
    (edge,) = gti.bootstrap(generate_pair(), 200, 1, estimator=Slope(slope + 1e-9)).edges().itertuples()
    assert (edge.weight, edge.lower) == (0, 0)
    assert edge.frequency == pytest.approx(0.5, abs=0.1)


def test_blocks_widen_the_interval_of_a_time_series_as_theory_says():
    data, deviation = generate_pair(4000, autocorrelation=0.8), np.sqrt((1 + 0.8**2) / (1 - 0.8**2) / 4000)
    in_blocks = gti.bootstrap(data, 200, 1, estimator=Slope())
    by_rows = gti.bootstrap(data, 200, 1, estimator=Slope(), block_length=1)
    assert in_blocks.weights.std() == pytest.approx(deviation, rel=0.2)
    assert by_rows.weights.std() < 0.6 * deviation
    assert f"blocks of {in_blocks.block_length} rows" in in_blocks.summary()


def test_every_resample_has_the_effective_size_of_the_data():
    sizes = set()

    class Recorder(Slope):
        def fit(self, data, context):
            sizes.add(data.n_samples)
            return super().fit(data, context)

    outcome = gti.bootstrap(generate_pair(autocorrelation=0.9), 5, 1, estimator=Recorder(), block_length=1)
    assert sizes == {outcome.result.n_samples}
    assert outcome.result.n_samples < 100


def test_blocks_are_contiguous_and_uniform_over_rows():
    rng = np.random.default_rng(0)
    draws = np.array([draw_block_indices(rng, 10, 4) for _ in range(2000)])
    assert (np.diff(draws[:, :4]) % 10 == 1).all()
    np.testing.assert_allclose(np.bincount(draws.ravel()), 2000, rtol=0.08)
    assert (choose_block_length(1000, 1000), choose_block_length(1000, 2)) == (1, 250)


def test_the_workers_do_not_change_the_numbers():
    rng = np.random.default_rng(0)
    data, reports = sem_samples(rng, undirected_graph(rng, 6, 6), 300), []
    serial = gti.bootstrap(data, 6, 1, model=gti.SEM(noise=1.0))
    parallel = gti.bootstrap(data, 6, 2, lambda *report: reports.append(report), model=gti.SEM(noise=1.0))
    pd.testing.assert_frame_equal(serial.edges(), parallel.edges(), check_exact=True)
    assert reports[-7:] == [("bootstrap", done, 6) for done in range(7)]
    assert not np.array_equal(
        serial.weights, gti.bootstrap(data, 6, 1, model=gti.SEM(noise=1.0), seed=1).weights
    )


def test_strong_edges_are_selected_in_every_resample():
    rng = np.random.default_rng(3)
    shift = undirected_graph(rng, 10, 12, weights=(0.5, 2))
    outcome = gti.bootstrap(sem_samples(rng, shift, 1000), 20, 1)
    lower, upper = outcome.interval()
    assert outcome.frequency[shift != 0].min() >= 0.9
    assert outcome.frequency[shift == 0].mean() < 0.05
    assert ((lower <= shift) & (shift <= upper))[shift != 0].mean() > 0.8


def test_one_time_limit_covers_all_resamples(monkeypatch):
    clock = [0]
    monkeypatch.setattr("gti_framework.core.budget.time", type("Clock", (), {"monotonic": lambda: clock[0]}))

    class Slow(Slope):
        def fit(self, data, context):
            clock[0] += 10
            return super().fit(data, context)

    outcome = gti.bootstrap(generate_pair(), 50, 1, estimator=Slow(), time_limit=45)
    assert (outcome.n_resamples, clock[0]) == (3, 50)
    assert "after 3 of 50 resamples" in outcome.summary()


def test_resamples_that_cannot_be_fitted_are_counted():
    data = generate_pair(20).assign(cause=np.eye(20)[7])
    outcome = gti.bootstrap(data, 30, 1, estimator=Slope())
    assert 10 < outcome.n_resamples < 30
    assert f"{30 - outcome.n_resamples} of 30 resamples could not be fitted" in outcome.summary()


def test_it_is_written_in_every_format(tmp_path):
    outcome = gti.bootstrap(generate_pair(), 10, 1, estimator=Slope(0.45))
    for name in ("b.csv", "b.matrix.csv", "b.graphml", "b.json"):
        write_result(outcome, tmp_path / name)
    frequency = outcome.frequency[1, 0]
    assert pd.read_csv(tmp_path / "b.csv")["frequency"].tolist() == [frequency]
    assert pd.read_csv(tmp_path / "b.matrix.csv", index_col=0).loc["effect", "cause"] == frequency
    assert nx.read_graphml(tmp_path / "b.graphml")["cause"]["effect"]["frequency"] == frequency
    pd.testing.assert_frame_equal(gti.load(tmp_path / "b.json").edges(), outcome.edges())
    (lines,) = outcome.plot().findobj(lambda artist: artist.get_gid() == "edges")
    assert lines.get_colors()[0, 3] == pytest.approx(0.1 + 0.9 * frequency)


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (gti.Moments(np.eye(2), 50), {}, "needs the table of samples"),
        (generate_pair(), {"n_resamples": 0}, "n_resamples"),
        (generate_pair(), {"workers": -1}, "workers"),
        (generate_pair(), {"workers": 2, "scheduler": "unused"}, "either local workers or a scheduler"),
        (generate_pair(), {"block_length": 300}, "too long"),
        (generate_pair(), {"sede": 1}, "did you mean 'seed'"),
    ],
)
def test_invalid_arguments_are_rejected(data, settings, message):
    with pytest.raises(gti.GTIError, match=message):
        gti.bootstrap(data, **settings)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_workers_exit_when_the_parent_is_killed():
    script = """
import time, numpy as np, gti_framework as gti
class Blocking(gti.Estimator):
    name = "blocking"
    def fit(self, data, context):
        if data.error_inflation > 1:
            print("worker started", flush=True)
            time.sleep(120)
        return gti.Estimate(np.zeros((2, 2)))
gti.bootstrap(np.random.default_rng(0).random((50, 2)), 4, 2, estimator=Blocking())"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as parent:
        assert parent.stdout.readline().startswith("worker started")
        parent.kill()
        # The workers inherit the pipe, so it reaches end of file only when all of them have exited.
        parent.communicate(timeout=60)
    assert parent.returncode == -signal.SIGKILL
