"""Execution of runs in worker processes, which may hang or crash without stopping the study."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from typing import Any

import joblib
from joblib.externals import loky

from gti_framework.base.parallel import ParallelOptions, connect_cluster
from gti_framework.base.processes import exit_with_parent
from gti_framework.study.plan import Run

type KeyedRow = tuple[str, dict[str, Any]]

# One thread per worker avoids oversubscription, and makes the results independent of the core count.
SINGLE_THREAD_ENVIRONMENT = {
    f"{library}_THREADS": "1"
    for library in ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "VECLIB_MAXIMUM", "NUMBA_NUM", "RAYON_NUM")
} | {"LOKY_MAX_CPU_COUNT": "1"}
IDLE_SECONDS = 60
CRASHED_ROW = {"status": "crashed", "reason": "the worker process died: a native crash, or out of memory"}


class WorkerPool:
    """Worker processes, started on demand. Each has its own executor, so a crash affects only one run."""

    def __init__(self) -> None:
        self._idle: list[loky.ProcessPoolExecutor] = []
        self._busy: set[loky.ProcessPoolExecutor] = set()

    def execute_run(self, run: Run) -> KeyedRow:
        """Execute `run` in a worker, and return its key and row. Thread-safe."""
        try:
            executor = self._idle.pop()
        except IndexError:
            executor = loky.ProcessPoolExecutor(
                1,
                timeout=IDLE_SECONDS,
                initializer=_initialize_worker,
                initargs=(os.getpid(),),
                env=SINGLE_THREAD_ENVIRONMENT,
            )
        self._busy.add(executor)
        start_time = time.monotonic()
        try:
            row = executor.submit(_execute_in_worker, run).result()
            self._idle.append(executor)
        except loky.BrokenProcessPool as error:
            # The worker's watchdog exits with 1, which only POSIX reports.
            by_watchdog = "EXIT(1)" in str(error) or os.name != "posix"
            is_past_timeout = run.timeout is not None and time.monotonic() - start_time > run.timeout
            row = run.make_timeout_row() if is_past_timeout and by_watchdog else CRASHED_ROW
        self._busy.discard(executor)
        return run.key, row

    def close(self) -> None:
        """Kill the busy workers, and shut down the idle ones."""
        for executor in list(self._busy):
            executor.shutdown(kill_workers=True)
        self.release_idle()

    def release_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().shutdown()


def execute_runs(runs: Iterable[Run], options: ParallelOptions) -> Generator[KeyedRow]:
    """Yield each (key, row) in order of completion, from local processes or from a Dask cluster."""
    if options.scheduler is None:
        job_count = 1 if options.workers is None else options.workers or -1
        with closing(WorkerPool()) as pool, joblib.parallel_config("threading", n_jobs=job_count):
            yield from _iterate_completed(pool.execute_run, runs)
    else:
        with connect_cluster(options.scheduler) as client:
            yield from _iterate_completed(_execute_on_cluster, runs)
            client.run(_release_cluster_pool, on_error="ignore")


def _iterate_completed(execute_run: Callable[[Run], KeyedRow], runs: Iterable[Run]) -> Iterator[KeyedRow]:
    parallel = joblib.Parallel(batch_size=1, return_as="generator_unordered")
    return parallel(joblib.delayed(execute_run)(run) for run in runs)


_cluster_pool = WorkerPool()


def _execute_on_cluster(run: Run) -> KeyedRow:
    # Dask workers are daemonic, which forbids child processes. Ours exit with their parent, so it is safe.
    multiprocessing.current_process().daemon = False
    return _cluster_pool.execute_run(run)


def _release_cluster_pool() -> None:
    """Shut down the idle workers only: busy ones belong to another study on the same cluster."""
    _cluster_pool.release_idle()


def _initialize_worker(parent_pid: int) -> None:
    """Discard this worker's output, ignore SIGINT, and exit when the process `parent_pid` does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    exit_with_parent(parent_pid)


def _execute_in_worker(run: Run) -> dict[str, Any]:
    from gti_framework.study.worker import execute_run

    return execute_run(run)
