"""The nonparametric bootstrap of a fit."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from gti_framework.api.model_selection import with_model_of
from gti_framework.api.pipeline import run_fit
from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.base.errors import ConfigError, InputError, SolverError
from gti_framework.base.notes import Note
from gti_framework.base.parallel import ParallelOptions, map_tasks
from gti_framework.base.threads import limit_blas_threads
from gti_framework.core.budget import Budget
from gti_framework.core.components import Progress, ignore_progress
from gti_framework.core.settings import Settings
from gti_framework.data.groups import MIN_GROUPS_FOR_INFERENCE
from gti_framework.data.samples import Samples
from gti_framework.io.config import gather_settings
from gti_framework.models.base import Model
from gti_framework.resampling.rows import ObservedRows, prepare_samples
from gti_framework.results.bootstrap import Bootstrap
from gti_framework.results.centrality import compute_predictability
from gti_framework.results.result import Result

MIN_BLOCK_COUNT = 4
# The fractions of cases that the subsamples omit, in rotation.
DROPPED_FRACTIONS = (0.1, 0.25, 0.4, 0.5, 0.6, 0.75)
SUBSAMPLE_ROWS_PER_LAG = 10


class _BootstrapOptions(ParallelOptions):
    n_resamples: Annotated[int, Field(ge=1)]
    block_length: Annotated[int | None, Field(ge=1)]
    case_dropping: bool


def bootstrap(
    data: Any,
    n_resamples: int = 100,
    workers: int | None = None,
    progress: Progress = ignore_progress,
    *,
    block_length: int | None = None,
    case_dropping: bool = False,
    scheduler: str | None = None,
    **settings: Any,
) -> Bootstrap:
    """Fit `data` and resamples of its rows, to estimate each edge's selection frequency and interval.

    With at least 8 groups, whole groups are resampled. With fewer groups, with interventions or with a
    `block_length`, rows are resampled within each group.

    Parameters
    ----------
    data : array or DataFrame of shape (T, N), or Samples
        Or groups, in any form that `fit` accepts.
    n_resamples : int
        The number of resamples. A 95% interval needs at least 40.
    workers : int, optional
        The number of workers on joblib's backend; 0 is one per core. By default the `n_jobs` of
        `joblib.parallel_config`, or else one per core. The result depends on neither.
    progress : callable, optional
        Called as ``progress(stage, done, total)``.
    block_length : int, optional
        The number of consecutive rows in a block. By default 1, or more for serially dependent rows.
        With lags, each block is preceded by the rows that its lags need.
    case_dropping : bool
        Also fit `n_resamples` subsamples that omit 10% to 75% of the cases, for `compute_stability`.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers replace the local ones.
    **settings
        The keywords of `fit`. `time_limit` covers the whole call; unfinished resamples are omitted.

    Returns
    -------
    Bootstrap
        The fit of the original data, with the frequency and the interval of each edge.
    """
    bootstrap_options = _BootstrapOptions.parse(
        {
            "n_resamples": n_resamples,
            "workers": workers,
            "scheduler": scheduler,
            "block_length": block_length,
            "case_dropping": case_dropping,
        },
        "bootstrap setting",
    )
    fit_settings = gather_settings(**settings)
    budget = Budget.of(fit_settings.time_limit)
    samples = prepare_samples(data, fit_settings, "the bootstrap")
    rows = ObservedRows.from_samples(samples)
    median_series_length = int(np.median([len(series) for series in rows.series]))
    if (bootstrap_options.block_length or 1) > median_series_length // 2:
        subject = f"{'groups of ' * bool(rows.groups)}{median_series_length} rows"
        raise ConfigError(
            f"blocks of {bootstrap_options.block_length} rows are too long to resample {subject}"
        )
    result = run_fit(samples, fit_settings, budget=budget, progress=progress)

    fit_settings = with_model_of(fit_settings, result)
    model, n_lags = fit_settings.create_selected_component(Model), len(result.lagged)
    if getattr(model.options, "lags", None) == "auto":
        fit_settings = fit_settings.with_overrides({"options": {model.name: {"lags": n_lags}}})
    # Resampling destroys the row order, so each resample is given the effective sample size of the data.
    n_samples, effective_sample_size = samples.moments.n_samples, len(rows) / samples.moments.serial_inflation
    if n_lags and result.n_samples:
        # The lags model the serial dependence, so use the effective sample size of the innovations.
        n_samples = effective_sample_size = result.n_samples
    # Experimental conditions are fixed by design, so they are not resampled.
    are_groups_fixed = bootstrap_options.block_length or not fit_settings.has_sampled_groups
    resamples_groups = len(rows.groups) >= MIN_GROUPS_FOR_INFERENCE and not are_groups_fixed
    default_block_length = max(
        min(choose_block_length(len(rows), effective_sample_size), median_series_length // MIN_BLOCK_COUNT),
        n_lags,
        1,
    )
    scheme = _ResamplingScheme(
        rows,
        n_samples,
        resamples_groups,
        1 if resamples_groups else bootstrap_options.block_length or default_block_length,
        n_lags,
    )

    count = bootstrap_options.n_resamples
    fractions = [0.0] * count + np.resize(DROPPED_FRACTIONS, count * bootstrap_options.case_dropping).tolist()
    seeds = np.random.SeedSequence(fit_settings.seed).spawn(len(fractions))
    progress("bootstrap", 0, len(fractions))
    outcomes = map_tasks(
        partial(_fit_resample, scheme, fit_settings, budget),
        (task for task in zip(seeds, fractions, strict=True) if not budget.expired),
        bootstrap_options,
        default_workers=len(fractions),
        report_count=lambda done: progress("bootstrap", done, len(fractions)),
    )
    collected = _collect_outcomes(result, outcomes[:count], count, scheme)
    return replace(collected, subsamples=_correlate_subsamples(result, outcomes[count:], fractions[count:]))


def choose_block_length(n_rows: int, n_samples: float) -> int:
    """Return the block length for `n_rows` rows with the effective sample size `n_samples`.

    With τ = n_rows/n_samples, products of columns are modelled as AR(1) with ρ = (τ − 1)/(τ + 1). The
    mean squared error of their mean's variance is minimized at (1.5·n_rows)^(1/3) · (2ρ/(1 − ρ²))^(2/3).
    """
    tau = max(n_rows / n_samples, 1)
    optimal_length = (1.5 * n_rows) ** (1 / 3) * ((tau**2 - 1) / (2 * tau)) ** (2 / 3)
    return max(min(math.ceil(optimal_length), n_rows // MIN_BLOCK_COUNT), 1)


def draw_block_indices(rng: np.random.Generator, n_rows: int, block_length: int, n_lags: int = 0) -> Indices:
    """Draw `n_rows` row indices in circular blocks, so that every row is equally likely.

    Each block is preceded by `n_lags` further rows, which serve only as regressors.
    """
    starts = rng.integers(n_rows, size=math.ceil(n_rows / block_length))
    blocks = starts[:, None] + np.arange(-n_lags, block_length)
    return blocks.ravel()[: n_rows + n_lags * len(starts)] % n_rows


@dataclass(frozen=True)
class _ResamplingScheme:
    """Resampling of whole groups if `resamples_groups`, and otherwise of blocks within each group."""

    rows: ObservedRows
    n_samples: float
    resamples_groups: bool
    block_length: int
    n_lags: int

    def draw_resample(self, rng: np.random.Generator) -> Samples:
        series = self.rows.series
        if self.resamples_groups:
            selections = [
                (index, np.array(series[index]))
                for index in rng.integers(len(series), size=len(series)).tolist()
            ]
        else:
            selections = [
                (
                    index,
                    row_range.start + draw_block_indices(rng, len(row_range), self.block_length, self.n_lags),
                )
                for index, row_range in enumerate(series)
            ]
        return self.rows.take_rows(
            selections,
            self.n_samples,
            separate_blocks=self.resamples_groups or self.block_length + self.n_lags > 1,
        )

    def draw_subsample(self, rng: np.random.Generator, dropped: float) -> Samples:
        """Omit the fraction `dropped` of the groups if `resamples_groups`, else of each group's blocks."""

        def draw_kept(count: int) -> Indices:
            return np.sort(rng.choice(count, max(round((1 - dropped) * count), 1), replace=False))

        series = [np.array(row_range) for row_range in self.rows.series]
        if self.resamples_groups:
            selections = [(index, series[index]) for index in draw_kept(len(series)).tolist()]
        else:
            # A row needs its lags, so the blocks are long enough to lose few rows at their starts.
            length, selections = self.block_length + SUBSAMPLE_ROWS_PER_LAG * self.n_lags, []
            for index, rows in enumerate(series):
                blocks = np.arange(len(rows)) // length
                selections.append((index, rows[np.isin(blocks, draw_kept(blocks[-1] + 1))]))
        n_samples = max(self.n_samples * sum(len(rows) for _, rows in selections) / len(self.rows), 2)
        separate_blocks = self.resamples_groups or self.block_length + self.n_lags > 1
        return self.rows.take_rows(selections, n_samples, separate_blocks)


class _ResampleFit(NamedTuple):
    """The flat `positions` and `weights` of a fit's edges, and a subsample's (N, 5) centralities."""

    positions: Indices
    weights: Vector
    predictability: Vector | None
    centrality: Matrix | None


# A fit, an error message, or None after the deadline.
type Outcome = _ResampleFit | str | None


def _fit_resample(
    scheme: _ResamplingScheme, settings: Settings, budget: Budget, task: tuple[np.random.SeedSequence, float]
) -> Outcome:
    """Fit a subsample that omits the fraction `dropped` of the cases, or if that is 0, a resample."""
    seed, dropped = task
    if budget.expired:
        return None
    try:
        # One thread also in the calling process, so that rounding does not depend on `workers`.
        with limit_blas_threads(0):
            rng = np.random.default_rng(seed)
            if dropped:
                resample = scheme.draw_subsample(rng, dropped)
            else:
                resample = scheme.draw_resample(rng).with_changes(error_inflation=2.0)
            resample_result = run_fit(resample, settings, budget=budget, resampled=True)
            predictability = (
                None
                if resample_result.covariance is None
                else compute_predictability(resample_result.covariance)
            )
            centrality = resample_result.compute_centrality().to_numpy() if dropped else None
    except (InputError, SolverError) as error:
        return None if budget.expired else str(error)
    weights = np.array([resample_result.shift, *resample_result.lagged[: scheme.n_lags]])
    fit = _ResampleFit(np.flatnonzero(weights), weights[weights != 0], predictability, centrality)
    return None if budget.expired else fit


def _correlate_subsamples(result: Result, outcomes: list[Outcome], fractions: list[float]) -> Matrix | None:
    """Return `Bootstrap.subsamples` for the `outcomes` that finished before the deadline, if any."""
    import pandas as pd

    finished = [pair for pair in zip(fractions, outcomes, strict=False) if pair[1] is not None]
    if not finished:
        return None
    reference, rows = pd.DataFrame(result.compute_centrality().to_numpy()), []
    for fraction, outcome in finished:
        values = outcome.centrality if isinstance(outcome, _ResampleFit) else np.zeros(reference.shape)
        with np.errstate(all="ignore"):
            correlations = reference.corrwith(pd.DataFrame(values)).fillna(0)
        rows.append([fraction, *correlations.where(reference.nunique() > 1)])
    return np.array(rows)


def _collect_outcomes(
    result: Result, outcomes: list[Outcome], n_resamples: int, scheme: _ResamplingScheme
) -> Bootstrap:
    fits = [outcome for outcome in outcomes if isinstance(outcome, _ResampleFit)]
    failures = [outcome for outcome in outcomes if isinstance(outcome, str)]
    if not fits:
        raise SolverError(
            f"no resample could be fitted: {failures[0] if failures else 'the time limit is too short'}"
        )
    notes: list[str] = []
    if scheme.resamples_groups:
        notes.append(
            Note(
                "resampled_groups", "Whole groups were resampled, so the intervals generalize to new groups."
            )
        )
    elif len(scheme.rows.groups) > 1:
        notes.append(
            Note(
                "resampled_rows",
                "Rows were resampled within groups, so the intervals are conditional on them.",
            )
        )
    if failures:
        message = f"{len(failures)} of {n_resamples} resamples could not be fitted: {failures[0]}."
        notes.append(Note("failed_resamples", message))
    if len(fits) + len(failures) < n_resamples:
        notes.append(
            Note("time_limit", f"The time limit was reached after {len(fits)} of {n_resamples} resamples.")
        )
    positions = np.unique(np.concatenate([fit.positions for fit in fits]))
    weights = np.zeros((len(fits), len(positions)))
    for row, fit in zip(weights, fits, strict=True):
        row[np.searchsorted(positions, fit.positions)] = fit.weights
    rows = [fit.predictability for fit in fits if fit.predictability is not None]
    predictability = np.array(rows) if len(rows) == len(fits) else None
    return Bootstrap(result, positions, weights, scheme.block_length, notes, predictability)
