"""Executes a `SearchPlan`."""

from dataclasses import replace

from gti_framework.core.components import Context
from gti_framework.data.moments import Moments
from gti_framework.inference.selected_graph import SelectedGraph
from gti_framework.inference.ties import TIE_MARGIN
from gti_framework.search.driver import Search
from gti_framework.search.plan import START_TIME_FRACTION, Kernels, SearchPlan
from gti_framework.search.screened.driver import SCHEDULE, run_screened_search
from gti_framework.search.screened.result import ScreenedResult
from gti_framework.search.strategy import SearchStrategy, Stages


def run_search(plan: SearchPlan) -> SelectedGraph:
    """Return the graph of lowest score that the searches of `plan` find."""
    strategy, context = plan.strategy, plan.strategy.context
    if plan.kernels.value is Kernels.SCREENED:
        return _run_screened(strategy, context, is_only_search=True)
    dense = _run_dense(plan)
    # An unstable undirected graph has already beaten the stable ones, which converge slowly on its data.
    is_unstable = dense.candidate.dimensions.symmetric and dense.is_unstable
    if plan.kernels.value is Kernels.DENSE or is_unstable or context.budget.expired:
        return dense
    screened = _run_screened(strategy, context)
    return screened if screened.candidate.score < dense.gaussian_candidate.score - TIE_MARGIN else dense


def _run_dense(plan: SearchPlan) -> SelectedGraph:
    strategy, context = plan.strategy, plan.strategy.context
    stages = Stages(
        solver_start=strategy.compute_start() if plan.solver_start.value else None,
        solves_exact_dag=plan.exact_dag.value,
        orients_by_noise=plan.non_gaussian_stage.value,
    )
    screened = None
    if plan.screened_start.value:
        screened = _run_screened(strategy, replace(context, budget=context.budget.share(START_TIME_FRACTION)))
        if context.budget.expired:
            return screened
        if strategy.has_weak_feedback and SCHEDULE.is_behind_other_models(screened.candidate, context):
            return screened
        if strategy.has_weak_feedback and screened.selector.n_factors:
            stages = replace(stages, screened_start=screened.create_dense_start())

    search = Search(context)
    best = search.run_branches(strategy.iterate_branches(search, stages))
    if plan.screened_fallback.value and search.budget.time_budget.expired:
        # The first pass of the screened search runs even after the deadline.
        screened = screened or _run_screened(strategy, replace(context, budget=search.budget.time_budget))
        if screened.candidate.score < best.score:
            screened.stop_reason = search.stop_reason
            return screened
    return strategy.select_graph(search, best, stages)


def _run_screened(strategy: SearchStrategy, context: Context, is_only_search: bool = False) -> ScreenedResult:
    parameterizations = strategy.parameterizations
    constraints = strategy.create_constraints(not parameterizations[0].symmetric)
    assert isinstance(strategy.data, Moments)
    best = run_screened_search(strategy.data, parameterizations, constraints, strategy.factors, context)
    return ScreenedResult(best, is_only_search)
