"""`run_study`, which executes the pending runs of a study and writes its tables and report."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import pandas as pd

from gti_framework.base.parallel import ParallelOptions
from gti_framework.core.components import Progress, ignore_progress
from gti_framework.io.atomic import write_atomically
from gti_framework.io.write import write_table
from gti_framework.study.comparison import compare_methods
from gti_framework.study.directory import REPORT_FILE, SUMMARY_FILE, TABLE_FILE, TESTS_FILE, StudyDirectory
from gti_framework.study.plan import Run, RunFilter, StudyPlan
from gti_framework.study.pool import execute_runs
from gti_framework.study.report import render_report
from gti_framework.study.summary import summarize_table
from gti_framework.study.table import INTEGER_COLUMNS, build_table, is_valid_row


def run_study(
    study: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    quick: bool = False,
    workloads: Sequence[str] | None = None,
    methods: Sequence[str] | None = None,
    seeds: int | None = None,
    first_seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    data: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    fresh: bool = False,
    progress: Progress = ignore_progress,
) -> pd.DataFrame:
    """Run or resume a study, and write its table, summary and report.

    Parameters
    ----------
    study : path or str
        A TOML file, or the name of a preset.
    output : path
        The study directory. Runs saved there with the same settings and data are not repeated.
    quick : bool
        Use the reduced size in the study's `[quick]` table.
    workloads, methods : sequences of str, optional
        Run only those that match these shell-style patterns.
    seeds, first_seed : int, optional
        The number of seeds for every workload, and the first seed.
    overrides : mapping, optional
        Keys to set in every workload, such as ``{"n_samples": [100, 1000]}``.
    data : path, optional
        The directory of the data files; by default that of the study's file.
    workers : int, optional
        The number of local processes, by default 1; 0 is one per core.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers replace the local ones.
    fresh : bool
        Repeat the runs that are already saved.
    progress : callable, optional
        Called as ``progress(stage, done, total)``.

    Returns
    -------
    DataFrame
        One row per run, as in `results.csv`.
    """
    parallel_options = ParallelOptions.parse(
        {"workers": workers, "scheduler": scheduler}, "setting of a study"
    )
    filter_values = {"workloads": workloads, "methods": methods, "seeds": seeds, "first_seed": first_seed}
    plan = StudyPlan(
        study, RunFilter.parse(filter_values | {"set": overrides or {}}, "setting of a study"), quick, data
    )
    directory = StudyDirectory(output, is_valid_row)
    directory.prepare_for_writing(plan.file.title)
    _execute_pending_runs(plan, directory, fresh, parallel_options, progress)
    return _write_outputs(plan, directory, scheduler)


def _execute_pending_runs(
    plan: StudyPlan,
    directory: StudyDirectory,
    fresh: bool,
    parallel_options: ParallelOptions,
    progress: Progress,
) -> None:
    """Execute and save the runs of `plan` that `directory` lacks. Runs with the same key execute once."""
    pending_keys = {run.key for run in plan} - (set() if fresh else directory.find_finished_keys())
    done = len(plan) - len(pending_keys)
    started: dict[str, Run] = {}

    def iterate_pending_runs() -> Iterator[Run]:
        for run in plan:
            if (key := run.key) in pending_keys:
                pending_keys.remove(key)
                started[key] = run
                yield run

    progress("runs", done, len(plan))
    if not pending_keys:
        return
    with closing(execute_runs(iterate_pending_runs(), parallel_options)) as finished:
        for key, row in finished:
            directory.append_row(key, started.pop(key).get_labels() | row)
            done += 1
            progress("runs", done, len(plan))


def _write_outputs(plan: StudyPlan, directory: StudyDirectory, scheduler: str | None) -> pd.DataFrame:
    table = build_table(plan, directory)
    summary, tests = summarize_table(table), compare_methods(table)
    write_table(table.astype(dict.fromkeys(INTEGER_COLUMNS, "Int64")), directory.path / TABLE_FILE)
    write_table(summary, directory.path / SUMMARY_FILE)
    write_table(tests, directory.path / TESTS_FILE)
    page = render_report(plan, table, summary, tests, directory.path, on_cluster=scheduler is not None)
    with write_atomically(directory.path / REPORT_FILE) as path:
        path.write_text(page, encoding="utf-8")
    return table
