import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gti_framework as gti
from gti_framework.cli import main
from gti_framework.study import generators, metrics, worker
from gti_framework.study.datasets import TableWorkload
from gti_framework.study.plan import RunFilter, StudyPlan
from gti_framework.study.sampling import SamplingDesign
from gti_framework.study.simulated import BestDAGWorkload, SEMWorkload, SeriesWorkload


def regress_on_parents(rows, truth):
    """Least squares on the true parents, for a stack of the shift and its lags."""
    rows, n_lags = np.asarray(rows - rows.mean(axis=0)), len(truth) - 1
    past = np.stack([rows[n_lags - lag : len(rows) - lag] for lag in range(len(truth))], axis=1)
    weights = np.zeros_like(truth)
    for node in range(rows.shape[1]):
        parents = truth[:, node] != 0
        weights[:, node][parents] = np.linalg.lstsq(past[:, parents], past[:, 0, node])[0]
    return weights


@pytest.mark.parametrize("seed", range(3))
def test_a_lagged_series_follows_its_graphs(seed):
    X, S, B = generators.lagged_series(np.random.default_rng(seed), 8, 9, 7, 8000)
    assert (X.shape, np.count_nonzero(S), generators.has_cycle(S != 0)) == ((8000, 8), 9, False)
    assert B.diagonal().all()
    assert 8 < np.count_nonzero(B) <= 8 + 7
    assert regress_on_parents(X, np.array([S, B])) == pytest.approx(np.array([S, B]), abs=0.06)


def test_persistence_is_the_largest_root():
    roots = np.roots([1, -0.5, -0.3])
    assert generators.persistence(np.zeros((1, 1)), np.array([[[0.5]], [[0.3]]])) == pytest.approx(max(roots))


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("uniform", stats.uniform(-(3**0.5), 12**0.5)),
        ("skewed", stats.expon(-1)),
        ("laplace", stats.laplace(0, 0.5**0.5)),
    ],
)
def test_the_noise_has_its_distribution_and_its_unequal_variances(name, reference):
    case = SEMWorkload(graph="dag", nodes=4, edges=4, spread=10, distribution=name).generate_case(2000, 0)
    noise = (case.data - case.data @ case.truth.T) / np.sqrt(case.model_options["sem"]["noise"])
    assert stats.kstest(noise.ravel(), reference.cdf).pvalue > 0.01


@pytest.mark.parametrize("graph", ["undirected", "dag", "cyclic"])
def test_any_graph_gives_a_stationary_series_with_the_same_truth_at_every_size(graph):
    workload = SEMWorkload(graph=graph, nodes=6, edges=8, lags=3, groups=3, variation=0.3)
    short, long = workload.generate_case(50, 1), workload.generate_case(2000, 1)
    np.testing.assert_array_equal(short.lagged, long.lagged)
    for rows in long.data.values():
        assert rows[1000:].std(axis=0) == pytest.approx(rows[:1000].std(axis=0), rel=0.5)


def test_group_weights_have_requested_variation():
    rng, shift = np.random.default_rng(0), np.array([[0, 0], [2.0, 0]])
    drawn = SamplingDesign(groups=200, variation=0.25).draw_samples(rng, rng, shift, 1.0, 300, directed=True)
    weights = [regress_on_parents(rows, shift[None])[0, 1, 0] for rows in drawn.tables.values()]
    assert (np.mean(weights), np.std(weights)) == pytest.approx((2, 0.5), abs=0.08)


def run_simulate_command(line, status=0):
    with pytest.raises(SystemExit) as stop:
        main(["simulate", *line.split()])
    assert stop.value.code == status


def test_simulated_files_match_truth_and_load_as_workload(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_simulate_command(
        "--graph dag --nodes 5 --weights 0.5 0.9 --lags 2 --samples 4000 --groups 4 --variation 0 "
        "--differing 2 --interventions 1 -o x.csv --truth truth.csv --sets sets.csv --targets targets.csv"
    )
    case = TableWorkload(
        samples="x.csv", truth="truth.csv", groups="group", targets="targets.csv"
    ).generate_case(None, 0)
    assert (case.preprocessing, list(case.targets), case.lagged.shape) == (
        {"groups": "group"},
        ["g4"],
        (2, 5, 5),
    )
    truth, difference = np.array([case.truth, *case.lagged]), np.zeros((3, 5, 5))
    for edge in pd.read_csv("truth.csv").itertuples():
        difference[edge.lag, int(edge.target[1]) - 1, int(edge.source[1]) - 1] = edge.difference
    assert sorted(difference[difference != 0]) == [0.3, 0.3]
    sets = pd.read_csv("sets.csv", index_col="group")["set"]
    for group, rows in pd.read_csv("x.csv", index_col="group").groupby("group"):
        expected = truth + {"a": -0.5, "b": 0.5}[sets[group]] * difference
        for node in case.targets.get(group, []):
            expected[:, int(node[1]) - 1] = 0
        assert regress_on_parents(rows, truth) == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--lagged-edges 3", "without lags"),
        ("--lags -1", "lags"),
        ("--nodes 2 --lags 1 --lagged-edges 5", "at most 4"),
        ("--groups 2 --variation nan", "variation"),
        ("--groups 2 --differing 21", "20 edges"),
        ("--groups 2 --interventions 1", "dag or cyclic"),
        ("--graph dag --groups 2 --interventions 3", "as many groups"),
        ("--groups 2 --names group,b", "is reserved"),
        ("--filter heat --graph dag", "undirected graph"),
        ("--filter heat --spread 2", "cannot be combined"),
        ("--measurement-noise 0.1", "needs --filter"),
        ("--filter smooth --graph geometric --edges 5", "connected graph"),
        ("--sets sets.csv", "needs --groups"),
        ("--lags 1 --coefficients 1,2", "cannot be combined"),
    ],
)
def test_invalid_simulation_prints_one_error_line(tmp_path, monkeypatch, capsys, line, message):
    monkeypatch.chdir(tmp_path)
    run_simulate_command(line, status=2)
    output = capsys.readouterr()
    assert (message in output.err, output.out, output.err.count("\n")) == (True, "", 1)


@pytest.mark.parametrize(
    ("kind", "keys", "message"),
    [
        (SEMWorkload, {"distribution": "uniform", "n_samples": math.inf}, "needs samples"),
        (SEMWorkload, {"lags": 1, "inputs": 1}, "cannot be combined"),
        (BestDAGWorkload, {"groups": 2}, "no lags or groups"),
        (SeriesWorkload, {"n_samples": math.inf}, "finite"),
        (TableWorkload, {"samples": ["a", "b"], "truth": "t", "groups": "subject"}, "one file"),
        (TableWorkload, {"samples": "a", "truth": "t", "targets": "u"}, "need groups"),
    ],
)
def test_invalid_workload_is_rejected(kind, keys, message):
    with pytest.raises(gti.ConfigError, match=message):
        kind.parse(keys, "key")


def test_a_two_cycle_is_two_arrows_and_a_lagged_edge_needs_its_lag():
    truth = np.array([[0, 1, 0], [1, 0, 0], [0, 1, 0]])
    assert metrics.arrow_scores(np.tril(truth), truth) == pytest.approx((1, 2 / 3, 0.8))
    assert metrics.arrow_scores(truth.T, truth) == pytest.approx((2 / 3, 2 / 3, 2 / 3))
    self_edges = np.eye(3)
    assert metrics.lagged_scores(np.array([self_edges, truth]), np.array([self_edges + truth])) == (
        0.5,
        0.5,
        0.5,
    )
    assert metrics.lagged_scores(np.zeros((0, 3, 3)), np.array([self_edges])).f1 == 0


def test_study_scores_lags_and_passes_known_targets(tmp_path):
    (tmp_path / "study.toml").write_text("""
        seeds = 1
        workloads.series = { kind = "series", nodes = 5, methods = ["lags", "no_lags", "targets"] }
        methods.lags.options.sem = { directed = true, lags = 1 }
        methods.no_lags.options.sem.directed = true
        methods.targets.known_targets = true

        [workloads.set]
        graph = "dag"
        nodes = 3
        edges = 3
        spread = 10
        groups = 4
        variation = 0
        interventions = 3
        methods = "targets"
    """)
    runs = list(StudyPlan(tmp_path / "study.toml", RunFilter()))
    lags, without_lags, without_targets, with_targets = map(worker.execute_run, runs)
    assert (lags["arrow_f1"], lags["lagged_f1"], without_lags["lagged_f1"]) == (1, 1, 0)
    assert (without_targets["status"], with_targets["arrow_f1"], "lagged_f1" in with_targets) == (
        "refused",
        1,
        False,
    )


def test_simulated_smooth_signals_have_the_laplacian_of_their_truth_as_precision(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_simulate_command(
        "--filter zero-sum --graph geometric --nodes 6 --samples 20000 -o x.csv --truth t.csv"
    )
    case = TableWorkload(samples="x.csv", truth="t.csv", directed=False)._build_case(
        None, pd.read_csv("x.csv")
    )
    precision = np.linalg.pinv(pd.read_csv("x.csv").cov(), rtol=1e-10)
    assert precision == pytest.approx(np.diag(case.truth.sum(axis=1)) - case.truth, abs=0.15)
