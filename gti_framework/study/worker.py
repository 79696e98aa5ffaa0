"""Execution of one run inside a worker process: generate the case, time the fit, compute the metrics."""

import faulthandler
import math
import os
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numba.core import event

from gti_framework.api.calls import fit, solve
from gti_framework.base.errors import BackendUnavailable, ConfigError, GTIError
from gti_framework.core.budget import Budget
from gti_framework.core.components import Estimator
from gti_framework.core.problem import Problem, Solution
from gti_framework.core.settings import Settings
from gti_framework.io.config import gather_settings
from gti_framework.io.inputs import prepare_data
from gti_framework.models.base import Model
from gti_framework.optimization.dispatch import Dispatcher
from gti_framework.optimization.problems import DiscreteLeastSquares
from gti_framework.results.result import Result
from gti_framework.study.machine import get_peak_megabytes, read_processor_name
from gti_framework.study.plan import Run
from gti_framework.study.scoring import (
    compute_sign_margin,
    is_solver_answer,
    score_ranking,
    score_result,
    score_skeleton,
    score_solutions,
)
from gti_framework.study.workload import Case

# Added to the timeout before a worker is killed, because its first run also imports libraries.
IMPORT_GRACE_SECONDS = 3.0

# Holds the latest case. The runs of one case are consecutive, so they share its data and oracle.
_case_cache: dict[str, Case] = {}


def execute_run(run: Run) -> dict[str, Any]:
    """Execute `run` and return its row. Any exception is recorded in `status` and `reason`."""
    if missing := [path for path in run.workload.list_files() if not path.is_file()]:
        return {"status": "unavailable", "reason": f"there is no file {missing[0]}; see --data"}
    try:
        return _measure_run(run, _get_case(run))
    except BackendUnavailable as error:
        return {"status": "unavailable", "reason": str(error)}
    except GTIError as error:
        return {"status": "refused" if isinstance(error, ConfigError) else "error", "reason": str(error)}
    except (Exception, SystemExit) as error:
        return {"status": "error", "reason": " ".join(f"{type(error).__name__}: {error}".split())}


def _get_case(run: Run) -> Case:
    if run.case_key not in _case_cache:
        _case_cache.clear()
        _case_cache[run.case_key] = run.workload.generate_case(run.n_samples, run.seed)
    return _case_cache[run.case_key]


def _measure_run(run: Run, case: Case) -> dict[str, Any]:
    keywords = _build_fit_keywords(run, case)
    settings = gather_settings(**keywords)
    call = (
        partial(_solve_problem, case.data, settings)
        if isinstance(case.data, Problem)
        else partial(fit, case.data, **keywords)
    )
    measurement = _measure_call(call, run.timeout)
    if measurement.is_cold_start:
        if "ranking" in run.measure and isinstance(measurement.output, Result):
            score_ranking(measurement.output, case)  # Loads its compiled code too.
        measurement = _measure_call(call, run.timeout)
    output, seconds, cpu_seconds, _ = measurement
    if seconds > (run.timeout or math.inf):
        return run.make_timeout_row()

    solutions = output.solutions if isinstance(output, Result) else [output]
    row: dict[str, Any] = {
        "status": "ok",
        "nodes": len(case.truth),
        "seconds": seconds,
        "cpu_seconds": cpu_seconds,
    }
    row |= {"processor": read_processor_name()} | score_solutions(solutions)
    if solutions and isinstance(output, Result) and not is_solver_answer(output):
        # The solves only gave the search a start, so their proofs say nothing about the graph.
        row["proved"] = None
        if (settings.relaxation, settings.backend) == ("auto", "auto"):
            row |= {"objective": None, "lower_bound": None}
    is_solver_stopped = any(solution.status == "time_limit" for solution in solutions)
    if is_solver_stopped or seconds >= (settings.time_limit or math.inf):
        row |= {"status": "time_limit", "reason": "scored on its best graph at the time limit"}
    if claims := [claim for solution in solutions for claim in solution.refuted]:
        return row | {"status": "refuted", "reason": claims[0], "proved": 0.0}
    if "cost" in run.measure:
        row |= {
            "peak_mb": get_peak_megabytes(),
            "svd_calls": seconds / _measure_svd_seconds(len(case.truth)),
        }
    if not isinstance(output, Result):
        return row | score_skeleton(output.x != 0, case.truth)
    if "gap" in run.measure and settings.estimator == "covmatch" and not settings.refine:
        row |= _compute_optimality_gaps(case, settings, solutions)
    if "margin" in run.measure and case.weighted and not case.directed:
        row["sign_margin"] = compute_sign_margin(case.truth)
    if "ranking" in run.measure:
        row |= score_ranking(output, case)
    return (
        row
        | score_result(output, case, settings.create_selected_component(Estimator).recovers)
        | {"oracle_nse": case.oracle_nse}
    )


def _solve_problem(problem: Problem, settings: Settings) -> Solution:
    if unused := sorted(
        settings.changed().keys() - {"relaxation", "backend", "time_limit", "options", "seed"}
    ):
        raise ConfigError(f"this workload is passed directly to a solver, so {unused[0]} does not apply")
    return solve(problem, settings.relaxation, settings.backend, settings.time_limit, settings.options)


def _build_fit_keywords(run: Run, case: Case) -> dict[str, Any]:
    """Return the keywords of `gti.fit`: the method's, with the ground-truth options that it may receive."""
    keywords = {"seed": run.seed, **case.preprocessing, **run.method.keywords}
    model, options = keywords.get("model", "auto"), dict(keywords.get("options", {}))
    model = "sem" if model == "auto" else model
    if run.method.known_noise and model not in case.model_options:
        raise ConfigError("the noise of these data is not known")
    if run.method.known_noise or model != "sem":
        options[model] = {**case.model_options.get(model, {}), **options.get(model, {})}
    if run.method.known_targets:
        if case.targets is None:
            raise ConfigError("these data have no known targets")
        options["sem"] = {"interventions": case.targets, **options.get("sem", {})}
    return keywords | {"options": {name: values for name, values in options.items() if values}}


class _Measurement(NamedTuple):
    output: Result | Solution
    seconds: float
    cpu_seconds: float
    # Whether the times include importing or compiling.
    is_cold_start: bool


def _measure_call(call: Callable[[], Result | Solution], timeout: float | None) -> _Measurement:
    module_count = len(sys.modules)
    with _install_watchdog(timeout) as watchdog:
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        output = call()
        cpu_seconds, seconds = time.process_time() - start_cpu_time, time.perf_counter() - start_time
    is_cold_start = watchdog.has_compiled or len(sys.modules) > module_count
    return _Measurement(output, seconds, cpu_seconds, is_cold_start)


class _Watchdog(event.Listener):
    """Exits this process after `timeout` seconds, even in native code. Compilation restarts the timer."""

    def __init__(self, timeout: float | None, sink: int) -> None:
        self.timeout, self.sink = timeout, sink
        self.has_compiled = False
        self._depth = 0

    def start_timer(self) -> None:
        if self.timeout is not None:
            faulthandler.dump_traceback_later(self.timeout + IMPORT_GRACE_SECONDS, file=self.sink, exit=True)

    def on_start(self, _: event.Event) -> None:
        self.has_compiled = True
        self._depth += 1
        faulthandler.cancel_dump_traceback_later()

    def on_end(self, _: event.Event) -> None:
        self._depth -= 1
        if not self._depth:
            self.start_timer()


@contextmanager
def _install_watchdog(timeout: float | None) -> Iterator[_Watchdog]:
    with open(os.devnull, "w") as sink:
        watchdog = _Watchdog(timeout, sink.fileno())
        watchdog.start_timer()
        try:
            with event.install_listener("numba:compiler_lock", watchdog):
                yield watchdog
        finally:
            faulthandler.cancel_dump_traceback_later()


def _compute_optimality_gaps(case: Case, settings: Settings, solutions: list[Solution]) -> dict[str, float]:
    """Return the gaps of the objective and of the bound to the exact optimum, divided by ‖W‖² + ‖b‖².

    The model is replayed with the recorded `solutions`, so that it poses the same sequence of problems.
    """
    exact = Dispatcher(Settings(relaxation="none", backend="native"), Budget(effort="bounded"))
    recorded, gaps = iter(solutions), []

    def replay_solution(problem: Problem) -> Solution:
        solution = next(recorded)
        if isinstance(problem, DiscreteLeastSquares) and (best := exact(problem)).status == "optimal":
            scale = best.scale or 1.0
            gaps.append(
                np.array([solution.objective - best.objective, best.objective - solution.lower_bound]) / scale
            )
        return solution

    data = prepare_data(case.data, settings)
    settings.create_selected_component(Model).estimate(getattr(data, "moments", data), replay_solution)
    if len(gaps) < max(len(solutions), 1):
        return {}
    objective_gaps, bound_gaps = np.transpose(gaps)
    # Report an invalid bound (a negative gap) in preference to the largest gap.
    return {
        "gap": float(objective_gaps.max()),
        "bound_gap": float(bound_gaps.min() if bound_gaps.min() < 0 else bound_gaps.max()),
    }


@cache
def _measure_svd_seconds(size: int) -> float:
    matrix = np.random.default_rng(0).standard_normal((size, size))
    return min(timeit.repeat(lambda: np.linalg.svd(matrix), number=1, repeat=3))
