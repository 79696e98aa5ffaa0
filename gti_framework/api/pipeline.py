"""The path from prepared data to a `Result`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from gti_framework.api.model_selection import select_model
from gti_framework.api.node_map import NodeMap, drop_degenerate_nodes
from gti_framework.api.training_record import record_training_data
from gti_framework.api.unobserved_pairs import fit_with_unobserved_pairs
from gti_framework.base.errors import ConfigError, SolverError
from gti_framework.base.notes import Note, get_note_code
from gti_framework.base.threads import limit_blas_threads
from gti_framework.core.budget import Budget
from gti_framework.core.components import Context, Estimator, Progress, ignore_progress
from gti_framework.core.estimate import Estimate
from gti_framework.core.other_models import FindOtherModels, find_no_other_models
from gti_framework.core.settings import Settings
from gti_framework.data.base import Data
from gti_framework.data.diagnostics import SKEWED_COLUMNS
from gti_framework.data.group_standardization import check_group_sizes
from gti_framework.data.moments import Moments
from gti_framework.data.samples import Samples
from gti_framework.io.tables.raw_table import check_row_count
from gti_framework.models.base import Model
from gti_framework.models.covmatch import CovarianceMatching
from gti_framework.optimization.dispatch import Dispatcher
from gti_framework.results.result import Result
from gti_framework.search.plan import (
    check_dense_size,
    check_solver_was_used,
    plan_proof_budgets,
    plan_solver_budget,
)

# A shift is directed if its asymmetry exceeds this fraction of its largest weight.
SYMMETRY_TOLERANCE = 1e-8


def run_fit(
    data: Data,
    settings: Settings,
    *,
    budget: Budget | None = None,
    progress: Progress = ignore_progress,
    previous: Result | None = None,
    resampled: bool = False,
) -> Result:
    """Fit the prepared `data`. `previous` is the result of the previous window.

    A `resampled` table repeats rows and may be singular, so a named solver may legitimately go unused.
    """
    budget = budget or Budget.of(settings.time_limit)
    # Competing models share the fitted data, and with them whatever the search caches.
    fit_model = partial(_fit_model, data, cache(drop_degenerate_nodes), budget, progress, previous, resampled)
    if settings.model != "auto":
        return fit_model(settings, find_no_other_models)
    return select_model(fit_model, settings, data)


def _fit_model(
    data: Data,
    drop_nodes: Callable[[Data], tuple[Data, NodeMap]],
    budget: Budget,
    progress: Progress,
    previous: Result | None,
    resampled: bool,
    settings: Settings,
    find_other_models: FindOtherModels,
) -> Result:
    estimator, model = (
        settings.create_selected_component(Estimator),
        settings.create_selected_component(Model),
    )
    _check_estimator_settings(estimator, model, settings)
    is_refined = bool(settings.refine) and isinstance(estimator, CovarianceMatching)
    has_search = is_refined and model.refines
    solver_budget = plan_solver_budget(settings, budget, has_search).value
    solver = Dispatcher(settings, solver_budget, plan_proof_budgets(settings, budget, has_search))

    fitted, node_map = drop_nodes(_check_size(data, estimator, model))
    fitted = _convert_for_estimator(fitted, estimator)
    with limit_blas_threads(len(fitted.nodes)):
        if is_refined and isinstance(fitted, Samples):
            fitted = model.prepared(fitted)
        context = Context(
            model,
            solver,
            np.random.default_rng(settings.seed),
            budget,
            progress,
            settings.refine,
            node_map.restrict_estimate(previous.estimate) if previous else None,
            solver.has_named_solver,
            solver.can_solve_directly,
            fitted if isinstance(fitted, Samples) else None,
            find_other_models,
            settings.has_sampled_groups,
        )
        estimate = fit_with_unobserved_pairs(estimator, fitted, context, settings)

    moments = fitted.moments if isinstance(fitted, Samples) else fitted
    estimate = _validate_estimate(estimate, estimator, model, fitted)
    if estimate.node_scales is None and isinstance(moments, Moments):
        estimate = replace(estimate, node_scales=np.sqrt(moments.variances))
    estimate = node_map.restore_estimate(estimate)
    if not (resampled or budget.expired):
        method = model if isinstance(estimator, CovarianceMatching) else estimator
        check_solver_was_used(settings, method, fitted, len(solver.solutions))

    notes, advice = [*fitted.notes, *estimate.notes, *node_map.notes], getattr(moments, "advice", None)
    if budget.expired:
        notes.append(Note("time_limit", "The time limit was reached: this is the best graph found by then."))
    if estimate.is_oriented_by_noise:
        # The skewness is then the evidence for the directions, and the advised ranks would destroy it.
        notes = [note for note in notes if get_note_code(note) != SKEWED_COLUMNS]
        advice = None if advice and get_note_code(advice) == SKEWED_COLUMNS else advice
    result = Result.build(
        replace(estimate, notes=tuple(dict.fromkeys(notes))),
        nodes=data.nodes,
        n_samples=getattr(moments, "n_samples", None),
        advice=advice,
        estimator=estimator,
        solutions=solver.solutions,
        settings=settings,
    )
    record = record_training_data(data, fitted, node_map.is_fitted, result.estimate, settings)
    return replace(result, **record._asdict())


def _check_estimator_settings(estimator: Estimator, model: Model, settings: Settings) -> None:
    """Raise `ConfigError` for the settings and model options that are not in `estimator.honours`."""
    if estimator.honours is None:
        return
    requested = settings.changed().keys() & {"relaxation", "backend", "refine", "time_limit"}
    requested |= model.options.changed().keys() if model.name == "sem" else {"model"}
    if unsupported := sorted(requested - estimator.honours):
        raise ConfigError(f"the estimator {estimator.name!r} cannot honour: {', '.join(unsupported)}")


def _check_size(data: Data, estimator: Estimator, model: Model) -> Data:
    """Return `data` if their size suits `estimator`, reduced to complete rows if it reads rows itself."""
    if not isinstance(estimator, CovarianceMatching):
        check_dense_size(data, f"the estimator {estimator.name!r}")
    if not isinstance(data, Samples):
        return data
    if not model.uses_group_means:
        check_group_sizes(data.table)
    if data.table.sparse_rows is None:
        check_row_count(data.table.statistics.nonempty_row_count, len(data.nodes))
    return data.as_whole_rows() if Samples in estimator.accepts else data


def _convert_for_estimator(data: Data, estimator: Estimator) -> Data:
    if isinstance(data, Samples) and not isinstance(data, estimator.accepts):
        if data.inputs is not None:
            raise ConfigError(f"the estimator {estimator.name!r} has no use for inputs")
        data = data.moments
    if reason := estimator.refusal(data):
        raise ConfigError(f"the estimator {estimator.name!r} cannot fit these data: {reason}")
    return data


def _validate_estimate(estimate: Estimate, estimator: Estimator, model: Model, data: Data) -> Estimate:
    """Return `estimate` with a finite shift, a zero diagonal and `directed` set, if it satisfies `model`."""
    # The screened search satisfies the model by construction, and each check would need a dense matrix.
    if isinstance(estimator, CovarianceMatching) and hasattr(getattr(estimate, "shift", None), "tocoo"):
        return estimate
    n = len(data.nodes)
    if not isinstance(estimate, Estimate) or np.shape(estimate.shift) != (n, n):
        raise SolverError(f"the estimator {estimator.name!r} returned no Estimate with a {n}×{n} shift")
    shift = np.array(estimate.shift, dtype=float)
    if not np.isfinite(shift).all():
        raise SolverError(f"the estimator {estimator.name!r} returned weights that are not finite")
    np.fill_diagonal(shift, 0)
    directed = estimate.directed
    if directed is None:
        directed = bool(np.abs(shift - shift.T).max() > SYMMETRY_TOLERANCE * np.abs(shift).max())
    # Adding zero turns −0.0 into 0.0.
    estimate = replace(
        estimate, shift=(shift if directed else (shift + shift.T) / 2) + 0.0, directed=directed
    )
    if reason := model.violation(data, estimate):
        raise ConfigError(f"the estimator {estimator.name!r} cannot honour the model: {reason}")
    return estimate
