"""Where independent tasks run: on joblib's configured backend, in local processes, or on a Dask cluster."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self

from pydantic import Field, model_validator

from gti_framework.base.errors import BackendUnavailable, GTIError
from gti_framework.base.options import Options
from gti_framework.base.processes import exit_with_parent

CONNECT_SECONDS = 10


class ParallelOptions(Options):
    """The keywords and flags that bootstraps, permutation tests and studies share."""

    workers: int | None = Field(None, ge=0, description="Local processes; 0 is one per core.")
    scheduler: str | None = Field(None, min_length=1, description="Run on this scheduler's Dask cluster.")

    @model_validator(mode="after")
    def _check_exclusive(self) -> Self:
        if self.workers not in (None, 1) and self.scheduler is not None:
            raise ValueError("choose either local workers or a scheduler")
        return self


@contextmanager
def connect_cluster(scheduler: str) -> Iterator[Any]:
    """Make the Dask cluster of `scheduler` joblib's backend, and yield its client."""
    import joblib

    try:
        from distributed import Client
    except ImportError:
        raise BackendUnavailable("a scheduler needs Dask: pip install 'dask[distributed]'") from None
    try:
        with (
            Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False) as client,
            joblib.parallel_config("dask", client=client, n_jobs=-1),
        ):
            yield client
    except GTIError:
        raise
    except Exception as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise GTIError(f"the Dask cluster at {scheduler} failed: {reason}") from error


class _SharedFunction(partial[Any]):
    """A function with its bound data. joblib sends an argument over 1 kB to Dask once, and not per task."""

    def __sizeof__(self) -> int:
        return 2**20


def map_tasks[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    options: ParallelOptions,
    default_workers: int = 1,
    report_count: Callable[[int], None] = lambda count: None,
) -> list[R]:
    """Return `function` of each of `items`, in order, and pass each new number of results to `report_count`.

    The number of workers is that of `options`, or else of `joblib.parallel_config`. If neither sets one,
    it is the smaller of `default_workers` and the number of cores. `items` is consumed lazily.
    """
    import joblib

    with ExitStack() as stack:
        if options.scheduler is not None:
            stack.enter_context(connect_cluster(options.scheduler))
        backend, job_count = joblib.parallel.get_active_backend()
        if options.workers is not None:
            job_count = options.workers or -1
        elif job_count is None:
            job_count = min(default_workers, joblib.cpu_count())
        if type(backend) is joblib.parallel.LokyBackend and not backend.backend_kwargs:
            stack.enter_context(
                joblib.parallel_config(
                    "loky", inner_max_num_threads=1, initializer=exit_with_parent, initargs=(os.getpid(),)
                )
            )
        parallel = joblib.Parallel(
            job_count, return_as="generator" if backend.supports_return_generator else "list"
        )
        shared, results = _SharedFunction(function), []
        for result in parallel(joblib.delayed(operator.call)(shared, item) for item in items):
            results.append(result)
            report_count(len(results))
        return results
