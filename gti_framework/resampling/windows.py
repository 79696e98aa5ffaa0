"""Sliding-window fits of a time-varying graph."""

import statistics
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from gti_framework.api.model_selection import with_model_of
from gti_framework.api.pipeline import run_fit
from gti_framework.base.errors import ConfigError, InputError, SolverError
from gti_framework.base.notes import Note
from gti_framework.base.options import Options
from gti_framework.base.text import format_count
from gti_framework.core.budget import Budget
from gti_framework.core.components import Progress, ignore_progress
from gti_framework.core.settings import Settings
from gti_framework.data.samples import Samples
from gti_framework.io.config import gather_settings
from gti_framework.models.base import Model
from gti_framework.resampling.rows import ObservedRows, prepare_samples
from gti_framework.results.result import Result
from gti_framework.results.windows import Windows

# The number of evenly spaced windows that select the model and the number of factors, and their share of the
# time limit.
PILOT_COUNT, PILOT_TIME_FRACTION = 3, 0.25


class _WindowOptions(Options):
    window: Annotated[int, Field(ge=3)]
    step: Annotated[int | None, Field(ge=1)]


def fit_windows(
    data: Any, window: int, step: int | None = None, progress: Progress = ignore_progress, **settings: Any
) -> Windows:
    """Fit each window of rows, warm-started from the previous graph and with a penalty on edge changes.

    All windows share one model and one number of latent factors, which three pilot windows select.

    Parameters
    ----------
    data : array or DataFrame of shape (T, N), or Samples
        The rows in time order. Each group has its own windows, the first of which has no warm start.
    window : int
        The number of rows in each window. Empty rows count neither here nor in `step`.
    step : int, optional
        The number of rows between the starts of consecutive windows; by default `window`.
    progress : callable, optional
        Called as ``progress(stage, done, total)``.
    **settings
        The keywords of `fit`. `time_limit` covers the whole call; windows not started by then are omitted.

    Returns
    -------
    Windows
        The result of each window, and the changes between them.
    """
    window_options = _WindowOptions.parse({"window": window, "step": step}, "window setting")
    fit_settings = gather_settings(**settings)
    if getattr(fit_settings.create_selected_component(Model).options, "interventions", None):
        raise ConfigError("interventions compare groups, but a window lies within one group")
    budget = Budget.of(fit_settings.time_limit)
    samples = prepare_samples(data, fit_settings, "fitting windows")
    rows = ObservedRows.from_samples(samples)
    series, labels = rows.series, list(rows.groups)
    if window_options.window > (longest := max(map(len, series))):
        subject = "every group; the longest has" if labels else "the data, which have"
        raise InputError(f"a window of {window_options.window} rows is longer than {subject} {longest}")
    step = window_options.step or window_options.window
    starts = [
        (series_index, start)
        for series_index, row_range in enumerate(series)
        for start in range(row_range.start, row_range.stop - window_options.window + 1, step)
    ]
    # An explicit n_samples refers to the whole table. Without one, each window estimates its own.
    n_samples = samples.n_samples and max(samples.n_samples * window_options.window / len(rows), 2)

    def take_window(series_index: int, start: int) -> Samples:
        return rows.take_rows([(series_index, np.arange(start, start + window_options.window))], n_samples)

    if len(starts) > 1:
        pilot_indices = np.unique(np.linspace(0, len(starts) - 1, PILOT_COUNT).round().astype(int))
        pilots = (partial(take_window, *starts[index]) for index in pilot_indices)
        fit_settings = _fix_model_structure(fit_settings, pilots, budget.share(PILOT_TIME_FRACTION))

    results: list[Result] = []
    spans, failures, notes = [], [], list(samples.table.notes)
    series_indices: list[int] = []
    times: list[tuple[str, str]] = []
    for done, (series_index, start) in enumerate(starts):
        if results and budget.expired:
            notes.append(
                Note("time_limit", f"The time limit was reached after {done} of {len(starts)} windows.")
            )
            break
        progress("windows", done, len(starts))
        row_indices = np.arange(start, start + window_options.window)
        origin = samples.table.group_slices[labels[series_index]].start if labels else 0
        first, last = (rows.positions[row_indices[[0, -1]]] - origin).tolist()
        try:
            previous = results[-1] if series_indices[-1:] == [series_index] else None
            results.append(
                run_fit(
                    take_window(series_index, start),
                    fit_settings,
                    budget=budget,
                    previous=previous,
                )
            )
            spans.append((first, last + 1))
            series_indices.append(series_index)
            group = labels[series_index] if labels else None
            if row_times := samples.table.times.get(group) or samples.table.times.get(None):
                first_time, last_time = map(row_times.format_time, rows.numbers[row_indices[[0, -1]]])
                times.append((first_time, last_time))
        except (InputError, SolverError) as error:
            group_suffix = f" of group {labels[series_index]}" if labels else ""
            failures.append(f"in the window from row {first}{group_suffix}, {error}")
    progress("windows", len(starts), len(starts))

    if not results:
        raise InputError(f"no window could be fitted: {failures[0]}")
    if failures:
        message = f"{len(failures)} of {len(starts)} windows could not be fitted: {failures[0]}."
        notes.append(Note("failed_windows", message))
    if leftover_row_count := sum(
        len(row_range)
        if len(row_range) < window_options.window
        else (len(row_range) - window_options.window) % step
        for row_range in series
    ):
        message = (
            f"Omitted at the end, too few for another window: {format_count(leftover_row_count, 'row')}."
        )
        notes.append(Note("trailing_rows", message))
    return Windows(
        results,
        spans,
        window_options.window,
        notes,
        [labels[series_index] for series_index in series_indices if labels],
        times if len(times) == len(results) else [],
    )


def _fix_model_structure(
    settings: Settings, pilots: Iterable[Callable[[], Samples]], budget: Budget
) -> Settings:
    """Return `settings` with the commonest model and the median number of factors of the `pilots`.

    A window with another model or count would differ from its neighbors in most edges.
    """
    selects_factors = getattr(settings.create_selected_component(Model).options, "factors", 0) == "auto"
    is_searched = settings.refine and getattr(settings.estimator, "name", settings.estimator) == "covmatch"
    if not (is_searched and (selects_factors or settings.model == "auto")):
        return settings
    results = []
    for take_pilot in pilots:
        with suppress(InputError, SolverError):
            results.append(run_fit(take_pilot(), settings, budget=budget))
    if not results:
        return settings
    name = statistics.mode(result.settings["model"] for result in results)
    results = [result for result in results if result.settings["model"] == name]
    settings = with_model_of(settings, results[0])
    if getattr(settings.create_selected_component(Model).options, "factors", 0) != "auto":
        return settings
    count = statistics.median_low(result.loadings.shape[1] for result in results)
    return settings.with_overrides({"options": {name: {"factors": count}}})
