import json
import shutil
import subprocess
import sys
import threading
import time
import tracemalloc
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import gti_framework as gti
from gti_framework.cli import main
from gti_framework.cli.study import command
from gti_framework.core.registry import get_registry
from gti_framework.study import pool, report, runner, worker
from gti_framework.study.directory import StudyDirectory
from gti_framework.study.plan import RunFilter, StudyPlan
from gti_framework.study.table import COST_COLUMNS

STUDY = """
seeds = 60
[workloads.small]
nodes = 6
edges = 7
n_samples = [500, inf]
moments_only = true
[methods.published]
refine = false
[methods.netdeconv]
estimator = "netdeconv"
"""

FAULTY_PLUGIN = """
import os, time
import numpy as np
import gti_framework as gti

class Faulty(gti.Estimator):
    name = "faulty"

    class Options(gti.Options):
        failure_mode: str = ""

    def fit(self, data, context):
        print("noise")
        if self.options.failure_mode == "hang":
            time.sleep(600)
        if self.options.failure_mode == "die":
            os._exit(70)
        raise RuntimeError(f"<b>BLAS threads: {os.environ['OPENBLAS_NUM_THREADS']}</b>")

@gti.hookimpl
def gti_estimators():
    return [Faulty]
"""


def build_study_command(*arguments):
    return [sys.executable, "-c", "from gti_framework.cli import main; main()", "study", *map(str, arguments)]


def read_deterministic_columns(directory):
    """Read results.csv as text, without the machine-dependent columns."""
    return pd.read_csv(directory / "results.csv", dtype=str).drop(columns=list(COST_COLUMNS))


def read_logged_keys(directory):
    return [key for key, _ in StudyDirectory(directory).read_rows()]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "study.toml"
    path.write_text(STUDY)
    return path


@pytest.fixture(scope="module")
def serial(study):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(runner, "render_report", lambda *_, **__: "")
        gti.run_study(study, study.parent / "serial")
    return study.parent / "serial"


@pytest.fixture
def without_figure_files(monkeypatch):
    """Render the report, but skip the slow export of its figures, which other tests cover."""
    monkeypatch.setattr(report.FigureExporter, "export_figure", lambda *_: "")


@pytest.fixture
def in_process(monkeypatch):
    """Execute runs in this process, without a report. Return the list of executed runs."""
    executed = []

    def execute_runs(runs, options):
        for run in runs:
            executed.append(run)
            yield run.key, worker.execute_run(run)

    monkeypatch.setattr(runner, "execute_runs", execute_runs)
    monkeypatch.setattr(runner, "render_report", lambda *_, **__: "")
    return executed


def test_row_matches_direct_fit(study, serial):
    table = pd.read_csv(serial / "results.csv")
    case = next(iter(StudyPlan(study, RunFilter()))).workload.generate_case(500, 3)
    errors = [
        gti.fit(case.data, refine=False).shift - case.truth,
        case.oracle() - case.truth,
    ]
    row = table.query("seed == 3 and n_samples == 500 and method == 'published'")
    assert row[["nse", "oracle_nse"]].to_numpy()[0] == pytest.approx(
        np.sum(np.square(errors), (1, 2)) / np.sum(case.truth**2)
    )
    assert len(table) == 240
    assert set(table["status"]) == {"ok"}


@pytest.mark.usefixtures("without_figure_files")
def test_a_killed_study_resumes_on_two_workers_to_the_serial_table(study, serial, tmp_path):
    with subprocess.Popen(build_study_command(study, "-o", tmp_path), stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and len(read_logged_keys(tmp_path)) < 10:
            time.sleep(0.005)
        process.kill()
    before = read_logged_keys(tmp_path)
    assert 10 <= len(before) < 240
    with open(tmp_path / "runs.jsonl", "a") as log:
        log.write('{"key": "cut sho')

    gti.run_study(study, tmp_path, workers=2)
    after = read_logged_keys(tmp_path)
    assert after[: len(before)] == before
    assert len(after) == len(set(after)) == 240
    pd.testing.assert_frame_equal(read_deterministic_columns(tmp_path), read_deterministic_columns(serial))


@pytest.mark.usefixtures("without_figure_files")
def test_a_dask_cluster_gives_the_serial_table(study, serial, tmp_path):
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(
        **settings, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}
    ) as cluster:
        gti.run_study(study, tmp_path, seeds=10, scheduler=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks >= 40
    expected = (
        read_deterministic_columns(serial)
        .loc[lambda table: table["seed"].astype(int) < 10]
        .reset_index(drop=True)
    )
    pd.testing.assert_frame_equal(read_deterministic_columns(tmp_path), expected)


def test_failures_are_rows_and_the_users_text_stays_text(tmp_path, monkeypatch, request, capfd):
    (tmp_path / "faulty.py").write_text(FAULTY_PLUGIN)
    (info := tmp_path / "faulty-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[gti_framework]\nfaulty = faulty\n")
    (tmp_path / "study.toml").write_text(r"""
        title = "<script>alert(1)</script>"
        seeds = 1
        timeout = 0.5
        [workloads."=SUM(A1)"]
        nodes = 4
        edges = 4
        [workloads.absent]
        kind = "network"
        network = "absent.json"
        methods = "raises"
        [methods]
        hangs = { estimator = "faulty", options.faulty.failure_mode = "hang" }
        dies = { estimator = "faulty", options.faulty.failure_mode = "die" }
        raises = { estimator = "faulty" }
        mismatched = { estimator = "netdeconv", backend = "scs" }
        '_<b>$\frac$' = { estimator = "netdeconv" }
    """)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "8")
    get_registry.cache_clear()
    request.addfinalizer(get_registry.cache_clear)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["study", str(tmp_path / "study.toml"), "-o", str(tmp_path / "out")])

    table = pd.read_csv(tmp_path / "out" / "results.csv")
    assert list(table["status"]) == ["timeout", "crashed", "error", "refused", "ok", "unavailable"]
    assert table["reason"][2] == "RuntimeError: <b>BLAS threads: 1</b>"
    assert "absent.json" in table["reason"][5]
    assert table["workload"][0] == "'=SUM(A1)"
    output = capfd.readouterr()
    assert "noise" not in output.out
    assert "Traceback" not in output.err

    tags, page = [], HTMLParser()
    page.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    page.feed((tmp_path / "out" / "report.html").read_text(encoding="utf-8"))
    assert {tag for tag, _ in tags} & {"script", "b", "link", "img"} == {"img"}
    assert all(found.get("src", found.get("href", "#")).startswith(("data:", "#")) for _, found in tags)


def test_only_missing_or_transient_runs_are_performed_again(study, tmp_path, in_process):
    gti.run_study(study, tmp_path, seeds=1)
    StudyDirectory(tmp_path).append_row(in_process[0].key, {"status": "unavailable", "reason": "no licence"})
    in_process.clear()
    table = gti.run_study(study, tmp_path, seeds=2)
    assert [run.seed for run in in_process] == [0, 1, 1, 1, 1]
    assert set(table["status"]) == {"ok"}

    gti.run_study(study, tmp_path, seeds=2, fresh=True)
    assert len(in_process) == 5 + 8


def test_version_1_directory_opens_and_keeps_its_runs(study, tmp_path, in_process):
    directory = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "old")
    old = dict(StudyDirectory(directory).read_rows())
    assert [(row["method"], row["status"], row["edges"]) for row in old.values()] == [
        ("published", "ok", 7)
    ] * 2
    assert StudyDirectory(directory).find_finished_keys() == old.keys()

    assert set(gti.run_study(study, directory, seeds=1)["status"]) == {"ok"}
    assert old.items() <= dict(StudyDirectory(directory).read_rows()).items()


def test_the_runs_on_damaged_lines_are_repeated(study, tmp_path, in_process):
    expected = gti.run_study(study, tmp_path, seeds=2)
    log, rng = tmp_path / "runs.jsonl", np.random.default_rng(0)
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    corrupt_lines = ["{}", "7", "[" * 10**5, '{"key": []}']
    for row in rows * 10:
        name = rng.choice(["status", "reason", "nse", "edges", "seconds", "backend", "fingerprint", "scale"])
        corrupt_lines.append(json.dumps(row | {name: [[], {}, 10**400, "\ud800"][rng.integers(4)]}))
    log.write_text("\n".join([*map(json.dumps, rows[1:]), *corrupt_lines]))
    in_process.clear()
    pd.testing.assert_series_equal(gti.run_study(study, tmp_path, seeds=2)["nse"], expected["nse"])
    assert len(in_process) == 1


def test_newer_or_foreign_directory_is_not_modified(study, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(gti.GTIError, match="not a study directory"):
        gti.run_study(study, tmp_path)
    (tmp_path / "study.json").write_text(json.dumps({"format": "gti-study", "version": 2}))
    with pytest.raises(gti.GTIError, match="format version 2"):
        gti.run_study(study, tmp_path)
    with pytest.raises(gti.GTIError, match="cannot write"):
        gti.run_study(study, tmp_path / "results.csv")
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_memory_grows_only_with_the_table(study, tmp_path, monkeypatch):
    # Real runs are slower than saving them; these instant ones must not get far ahead.
    run_ahead_limit, traced_bytes = threading.Semaphore(32), np.zeros(1601)

    def execute_run(self, run):
        run_ahead_limit.acquire()
        return run.key, {"status": "ok", "nse": 0.5, "unused": "x" * 5000}

    def progress(stage, done, total):
        traced_bytes[done] = tracemalloc.get_traced_memory()[0]
        run_ahead_limit.release()

    monkeypatch.setattr(pool.WorkerPool, "execute_run", execute_run)
    monkeypatch.setattr(runner, "render_report", lambda *_, **__: "")
    monkeypatch.setattr(runner, "write_table", lambda *_: None)
    gti.run_study(study, tmp_path / "imports", seeds=1, workers=2, progress=progress)
    tracemalloc.start()
    table = gti.run_study(study, tmp_path / "measured", seeds=400, workers=2, progress=progress)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    bytes_per_run = (np.median(traced_bytes[1400:]) - np.median(traced_bytes[400:600])) / 1000
    assert bytes_per_run < 50
    # Summarising and writing the table take a few copies of it; keeping the rows would take over ten.
    assert peak < 6 * table.memory_usage(deep=True).sum()


def test_the_gap_is_measured_against_the_exact_optimum(tmp_path):
    class AllOnes(gti.Backend):
        name = "ones"
        accepts = (gti.DiscreteLeastSquares,)

        def solve(self, problem, budget):
            self.problem = problem
            return gti.Solution(np.ones(6), problem.objective(np.ones(6)), lower_bound=0.0)

    (tmp_path / "study.toml").write_text(STUDY)
    case = next(iter(StudyPlan(tmp_path / "study.toml", RunFilter()))).workload.generate_case(500, 0)
    keywords = {"backend": (backend := AllOnes()), "refine": False, "options": {"sem": {"noise": 1.0}}}
    solutions = gti.fit(case.data, **keywords).solutions
    W, b = backend.problem.matrix, backend.problem.target
    objectives = [np.sum((W @ (2 * np.array(bits) - 1) - b) ** 2) for bits in np.ndindex(*[2] * 6)]
    expected = np.array([objectives[-1] - min(objectives), min(objectives)]) / (np.sum(W**2) + np.sum(b**2))

    gaps = worker._compute_optimality_gaps(case, worker.gather_settings(**keywords), solutions)
    assert expected.min() > 0
    assert [gaps["gap"], gaps["bound_gap"]] == pytest.approx(expected)


def test_a_fit_that_imports_is_timed_again(study, monkeypatch):
    calls = []

    def fit(data, **keywords):
        calls.append(data)
        monkeypatch.setitem(sys.modules, "imported_at_first_use", sys)
        return gti.fit(data, **keywords)

    run = next(iter(StudyPlan(study, RunFilter())))
    worker.execute_run(run)
    monkeypatch.setattr(worker, "fit", fit)
    worker.execute_run(run)
    assert len(calls) == 2
    worker.execute_run(run)
    assert len(calls) == 3


def test_the_command_lists_shows_and_selects(study, tmp_path, in_process):
    invoke = CliRunner().invoke
    assert "solver-accuracy" in invoke(command).stdout
    assert "[methods.spectemp]" in invoke(command, ["figure-3.11", "--show"]).stdout
    assert invoke(command, ["peers"]).exit_code == 2

    choices = [
        "-m",
        "pub*",
        "--seeds",
        "2",
        "--first-seed",
        "5",
        "--set",
        "n_samples=inf",
        "--set",
        "graph=dag",
    ]
    heading, line = invoke(command, [str(study), "-o", str(tmp_path), *choices]).stdout.splitlines()
    assert [(run.seed, run.workload.graph) for run in in_process] == [(5, "dag"), (6, "dag")]
    assert heading.split()[:6] == ["workload", "T", "method", "runs", "failed", "nse"]
    assert line.split()[:5] == ["small", "exact", "published", "2", "0"]
