import pickle
import threading
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.cli import main
from gti_framework.core import budget

MARKOV = {"model": gti.Markov(factors=0)}


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def tables():
    noise = np.random.default_rng(0).standard_normal((12, 80, 4))
    return [pd.DataFrame(rows + 0.6 * np.roll(rows, 1, axis=1), columns=list("abcd")) for rows in noise]


@pytest.fixture(scope="module", params=["bootstrap", "compare", "compare_samples"])
def resample(request, tables):
    """A function from the parallel keywords to the table of one kind of resampling."""
    grouped = gti.fit(dict(enumerate(tables)), **MARKOV)
    return {
        "bootstrap": lambda **keywords: gti.bootstrap(tables[0], 6, **keywords, **MARKOV).edges(),
        "compare": lambda **keywords: gti.compare(grouped, [0, 1] * 6, 600, **keywords),
        "compare_samples": lambda **keywords: gti.compare_samples(*tables[:2], **keywords, **MARKOV),
    }[request.param]


def test_a_dask_cluster_gives_the_serial_result(resample, cluster):
    expected, task_count = resample(workers=1), cluster.scheduler.n_tasks
    pd.testing.assert_frame_equal(resample(scheduler=cluster.scheduler_address), expected, check_exact=True)
    assert cluster.scheduler.n_tasks >= task_count + 4


def test_the_configured_backend_runs_the_tasks(resample):
    thread_ids = set()

    class RecordingBackend(joblib.parallel.ThreadingBackend):
        def submit(self, function, callback=None):
            return super().submit(lambda: thread_ids.add(threading.get_ident()) or function(), callback)

    with joblib.parallel_config(RecordingBackend(), n_jobs=2):
        table = resample()
    assert thread_ids - {threading.get_ident()}
    pd.testing.assert_frame_equal(table, resample(workers=1), check_exact=True)


@pytest.mark.parametrize("flags", [["--bootstrap", "4"], ["--compare", "1.csv"]])
def test_the_command_sends_its_tasks_to_the_scheduler(flags, tables, cluster, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for index in range(2):
        tables[index].to_csv(f"{index}.csv", index=False)
    outputs, task_count = [], cluster.scheduler.n_tasks
    for parallel_flags in (["-j", "1"], ["--scheduler", cluster.scheduler_address]):
        with pytest.raises(SystemExit, match="0"):
            main(["fit", "0.csv", "--model", "markov", *flags, *parallel_flags])
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] != ""
    assert cluster.scheduler.n_tasks >= task_count + 4


def test_a_malformed_scheduler_address_is_named(resample, cluster):
    with pytest.raises(gti.GTIError, match="the Dask cluster at unknown://"):
        resample(scheduler=cluster.scheduler_address.replace("tcp", "unknown"))


def test_a_deadline_survives_the_transfer_to_another_machine(monkeypatch):
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: 100.0, time=lambda: 5000.0))
    pickled = pickle.dumps(budget.Budget.of(30))
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: 9000.0, time=lambda: 5010.0))
    assert pickle.loads(pickled).remaining == 20
