import re
import shutil

import pytest

import gti_framework as gti
from gti_framework.study import plan, worker
from gti_framework.study.plan import RunFilter, StudyPlan

GRID = """
seeds = 3
[shared]
n_samples = [100, inf]
[workloads.small]
nodes = 5
edges = 6
[workloads.large]
seeds = 1
methods = "plain"
[methods.plain]
[methods.solvers]
refine = false
relaxation = ["sdr", "convex-hull"]
backend = ["native", "scs"]
[quick]
seeds = 1
workloads = ["small"]
set = { n_samples = 50 }
"""


@pytest.fixture
def make_plan(tmp_path):
    def build_plan(text, quick=False, **filter_values):
        (tmp_path / "study.toml").write_text(text)
        return StudyPlan(tmp_path / "study.toml", RunFilter(**filter_values), quick)

    return build_plan


def collect_keys(runs):
    return {run.key for run in runs}


def test_the_grid_is_the_product_of_its_axes(make_plan):
    runs = make_plan(GRID)
    assert len(runs) == len(list(runs)) == len(collect_keys(runs)) == 2 * 3 * 5 + 2
    assert "solvers: convex-hull + scs" in {run.method.label for run in runs}


def test_the_caller_overrides_quick_which_overrides_the_file(make_plan):
    assert {(run.workload_name, run.n_samples, run.seed) for run in make_plan(GRID, True)} == {
        ("small", 50, 0)
    }
    runs = make_plan(GRID, True, workloads=["l*"], seeds=2, first_seed=7, set={"n_samples": 60})
    assert [(run.workload_name, run.n_samples, run.seed) for run in runs] == [
        ("large", 60, 7),
        ("large", 60, 8),
    ]


def test_renaming_or_extending_a_study_keeps_its_runs(make_plan):
    wider = GRID.replace("seeds = 3", "seeds = 4").replace("[100,", "[20, 1e2,").replace("solvers", "other")
    assert collect_keys(make_plan(GRID)) < collect_keys(make_plan(wider.replace("small", "tiny")))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("edges = 6", "edges = 7"),
        ("edges = 6", "edges = 6\nnoise = 'coloured'"),
        ("refine = false", "refine = false\nknown_noise = true"),
        ("refine = false", "refine = false\noptions.sem.noise = 2.0"),
        ("seeds = 3", "seeds = 3\ntimeout = 5"),
    ],
)
def test_changed_settings_share_no_run(make_plan, old, new):
    chosen = {"workloads": ["small"], "methods": ["solvers"]}
    assert not collect_keys(make_plan(GRID, **chosen)) & collect_keys(
        make_plan(GRID.replace(old, new), **chosen)
    )


def test_another_release_shares_no_run(make_plan, monkeypatch):
    before = collect_keys(make_plan(GRID))
    monkeypatch.setattr("gti_framework.study.keys.version", lambda name: "99")
    assert not before & collect_keys(make_plan(GRID))


def test_data_files_are_hashed_by_content(make_plan, tmp_path):
    text = "[workloads.own]\nkind = 'table'\nsamples = 'a.csv'\ntruth = 'truth.txt'"
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    (tmp_path / "truth.txt").write_text("x --> y\n")
    shutil.copy(tmp_path / "a.csv", tmp_path / "b.csv")
    before = collect_keys(make_plan(text))
    assert collect_keys(make_plan(text.replace("a.csv", "b.csv"))) == before
    (tmp_path / "a.csv").write_text("x,y\n1,3\n")
    assert not collect_keys(make_plan(text)) & before


def test_option_files_are_hashed_by_content(make_plan, tmp_path):
    text = "[workloads.pair]\nnodes = 2\nedges = 1\n[methods.told]\noptions.sem.noise = 'noise.csv'"
    (tmp_path / "noise.csv").write_text("1.5\n2.5\n")
    before = collect_keys(make_plan(text))
    (tmp_path / "noise.csv").write_text("1.5\n2.5000000001\n")
    assert not collect_keys(make_plan(text)) & before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds = 3", "seed = 3", "did you mean 'seeds'"),
        ("nodes = 5", "node = 5", "did you mean 'nodes'"),
        ("nodes = 5", "nodes = 3", "at most 3 edges"),
        ("nodes = 5", "kind = 'tabel'", "did you mean 'table'"),
        ("nodes = 5", "kind = 'contacts'", "unknown key of the workload small"),
        ("[100, inf]", "[100.5]", "whole number"),
        ('"scs"', '"scz"', "did you mean 'scs'"),
        ('["native", "scs"]', "[]", "empty list"),
        ('methods = "plain"', 'methods = "plane"', "did you mean 'plain'"),
        ("refine = false", "options.sem.noize = 1", "did you mean 'noise'"),
        ("refine = false", "options.spectemp.epsilon = -1\nestimator = 'spectemp'", "epsilon"),
        ("refine = false", "known_noise = 'no'", "true or false"),
        ("refine = false", "inputs = 'u.csv'", "the workload supplies the data"),
        ("[shared]", "[shared", "not TOML"),
    ],
)
def test_invalid_study_file_is_rejected_before_any_run(make_plan, old, new, message):
    with pytest.raises(gti.ConfigError, match=re.escape(message)):
        make_plan(GRID.replace(old, new))


def test_a_misspelt_preset_is_named():
    with pytest.raises(gti.ConfigError, match="did you mean 'peers'"):
        StudyPlan("pears", RunFilter())


@pytest.mark.parametrize("preset", plan.list_presets())
def test_every_preset_plans_and_each_method_of_its_quick_size_runs(preset):
    full, quick = StudyPlan(preset, RunFilter()), StudyPlan(preset, RunFilter(), quick=True)
    assert len(quick) < len(full)
    for run in {run.method.label: run for run in quick}.values():
        row = worker.execute_run(run)
        assert row["status"] in ("ok", "unavailable"), (run.get_labels(), row)


SWEPT = """
seeds = 1
[workloads.sized]
nodes = [6, 8]
edges_per_node = 1.5
weights = [0.5, 1]
[methods.tolerant]
backend = ["scs", "clarabel"]
options.scs.params.eps_abs = [1e-2, 1e-5]
options.sem.forbidden = [[0, 1], [2, 3]]
[methods.noisy]
sweep.options.sem.noise = [1.0, [1, 2, 3, 4, 5, 6]]
"""


def test_a_list_is_swept_unless_its_key_takes_lists(make_plan):
    runs = list(make_plan(SWEPT))
    assert len(runs) == len(collect_keys(runs)) == 2 * (4 + 2)
    assert {(run.workload.edges, run.workload.weights) for run in runs} == {(9, (0.5, 1)), (12, (0.5, 1))}
    labels = runs[1].get_labels()
    assert (labels["workload"], labels["method"]) == ("sized: nodes=6", "tolerant: scs, eps_abs=1e-05")
    assert (labels["sweep.nodes"], labels["sweep.options.scs.params.eps_abs"]) == (6, 1e-5)
    assert runs[5].method.keywords == {"options": {"sem": {"noise": [1, 2, 3, 4, 5, 6]}}}


def test_a_sweep_shares_its_runs_with_the_same_workload_written_out(make_plan):
    written_out = SWEPT.replace("[6, 8]", "8").replace("edges_per_node = 1.5", "edges = 12")
    assert collect_keys(make_plan(written_out)) < collect_keys(make_plan(SWEPT))


def test_the_runs_of_the_first_release_keep_their_keys(make_plan, monkeypatch):
    monkeypatch.setattr("gti_framework.study.keys.version", lambda name: "0.1.0")
    text = "[workloads.small]\nnodes = 6\nedges = 7\nn_samples = inf\n[methods.published]\nrefine = false"
    assert next(iter(make_plan(text))).key == "b0fd656af3ef56d518f3c5e2"
