"""Every routing decision of a fit, with its reason. The decisions are logged at the DEBUG level."""

import logging
import math
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from typing import TYPE_CHECKING

from gti_framework.base.errors import ConfigError
from gti_framework.core.budget import Budget, Effort
from gti_framework.core.components import Component
from gti_framework.core.settings import Settings
from gti_framework.data.base import Data
from gti_framework.data.moments import Moments
from gti_framework.data.samples import Samples
from gti_framework.io.tables.raw_table import MAX_NODES
from gti_framework.io.tables.statistics import WIDE_MIN_COLUMNS
from gti_framework.optimization.best_dag import BestDAG
from gti_framework.optimization.problems import DiscreteLeastSquares

if TYPE_CHECKING:
    from gti_framework.search.strategy import SearchStrategy

logger = logging.getLogger(__name__)

# The screened search is faster from `SCREENED_MIN_NODES`. Only the dense search finds unstable graphs,
# cycles, directions from non-Gaussian noise and group weights, but it is too slow beyond `DENSE_MAX_NODES`.
SCREENED_MIN_NODES, DENSE_MAX_NODES = 100, 1000
# With no more rows than nodes, the dense search misses latent factors from `BOTH_SEARCHES_MIN_NODES`. It
# still finds unstable graphs up to `BOTH_SEARCHES_MAX_NODES`, given this ratio of rows to nodes.
BOTH_SEARCHES_MIN_NODES, BOTH_SEARCHES_MAX_NODES, BOTH_SEARCHES_MIN_ROW_RATIO = 20, 300, 0.5
# From this size the screened search costs little beside the dense one.
SCREENED_START_MIN_NODES = 80
# The fraction of the remaining time that a start may use.
START_TIME_FRACTION = 0.5
# The fraction that a named solver may use if only edge selection and inference remain after it.
PROOF_TIME_FRACTION = 0.9


class Kernels(StrEnum):
    """The family of numerical kernels that searches. With BOTH, the lower score wins."""

    DENSE = "dense"
    SCREENED = "screened"
    BOTH = "dense and screened"


@dataclass(frozen=True)
class Decision[T]:
    """A routing decision and its reason."""

    value: T
    reason: str


CONTRASTS_REASON = "the rows sum to a constant, and only the dense Gaussian search fits their contrasts"
NO_DENSE_SEARCH = Decision(False, "the dense search does not run")


@dataclass(frozen=True)
class SearchPlan:
    """How `strategy` is searched. All decisions but `kernels` concern the dense search; see `Stages`."""

    strategy: SearchStrategy
    kernels: Decision[Kernels]
    solver_start: Decision[bool] = NO_DENSE_SEARCH
    screened_start: Decision[bool] = NO_DENSE_SEARCH
    screened_fallback: Decision[bool] = NO_DENSE_SEARCH
    exact_dag: Decision[bool] = NO_DENSE_SEARCH
    non_gaussian_stage: Decision[bool] = NO_DENSE_SEARCH

    def __str__(self) -> str:
        decisions = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return "\n".join(f"{name}: {one.value} ({one.reason})" for name, one in decisions.items())


def plan_search(strategy: SearchStrategy, kernels: Decision[Kernels] | None = None) -> SearchPlan:
    """Return the plan for `strategy`. `kernels` overrides the choice between the two searches."""
    plan = SearchPlan(strategy, kernels or select_kernels(strategy))
    if plan.kernels.value is not Kernels.SCREENED:
        if isinstance(strategy.data, Moments) and strategy.data.has_constant_row_sum:
            skipped = Decision(False, CONTRASTS_REASON)
            return SearchPlan(
                strategy, plan.kernels, _plan_solver_start(strategy, False), skipped, skipped, skipped
            )
        exact_dag = _plan_exact_dag(strategy)
        plan = replace(
            plan,
            solver_start=_plan_solver_start(strategy, exact_dag.value),
            screened_start=_plan_screened_start(strategy),
            screened_fallback=_plan_screened_fallback(strategy),
            exact_dag=exact_dag,
            non_gaussian_stage=_plan_non_gaussian_stage(strategy),
        )
    logger.debug("%s", plan)
    return plan


def select_kernels(strategy: SearchStrategy) -> Decision[Kernels]:
    """Choose between the dense and the screened search."""
    context = strategy.context
    if context.refine == "local":
        return Decision(Kernels.DENSE, "the screened search does not use a solver's answer")
    kernels = _select_kernels_by_size(strategy)
    if context.named_solver and kernels.value is Kernels.SCREENED:
        return Decision(Kernels.BOTH, f"only the dense search uses the named solver, but {kernels.reason}")
    return kernels


def _select_kernels_by_size(strategy: SearchStrategy) -> Decision[Kernels]:
    data, n = strategy.data, len(strategy.data.nodes)
    if not isinstance(data, Moments) or data.exact:
        return Decision(Kernels.DENSE, "screening needs sample moments")
    is_wide = data.n_rows <= n
    if n < (min_nodes := BOTH_SEARCHES_MIN_NODES if is_wide else SCREENED_MIN_NODES):
        return Decision(Kernels.DENSE, f"there are fewer than {min_nodes} nodes")
    if data.has_regressors or data.has_unobserved_pairs:
        return Decision(Kernels.DENSE, "the screened search takes no lags, inputs or unobserved pairs")
    if _requires_tree(strategy):
        return Decision(Kernels.DENSE, "the screened search does not restrict the graph to a tree")
    if not (parameterizations := strategy.parameterizations):
        return Decision(Kernels.DENSE, "the model has no screened form with these options")
    if n <= (BOTH_SEARCHES_MAX_NODES if is_wide else DENSE_MAX_NODES) and data.has_constant_row_sum:
        return Decision(Kernels.DENSE, CONTRASTS_REASON)
    if n > DENSE_MAX_NODES:
        return Decision(Kernels.SCREENED, f"there are more than {DENSE_MAX_NODES:,} nodes")
    if not is_wide:
        if n >= WIDE_MIN_COLUMNS and not data.group_count and parameterizations[0].symmetric:
            if all(one.exhaustive for one in parameterizations):
                return Decision(Kernels.SCREENED, "it is faster, and covers every graph of the model")
            if strategy.has_weak_feedback:
                return Decision(Kernels.SCREENED, "it is faster, and the data rule out strong feedback")
        return Decision(Kernels.DENSE, "there are more rows than nodes")
    may_be_unstable = n <= BOTH_SEARCHES_MAX_NODES and data.n_rows > BOTH_SEARCHES_MIN_ROW_RATIO * n
    may_be_unstable = may_be_unstable and not (parameterizations[0].exhaustive or strategy.has_weak_feedback)
    if n < SCREENED_MIN_NODES or may_be_unstable:
        return Decision(Kernels.BOTH, "with few rows, one search misses factors and the other feedback")
    return Decision(Kernels.SCREENED, "there are no more rows than nodes")


def _requires_tree(strategy: SearchStrategy) -> bool:
    return getattr(strategy.context.model.options, "tree", False)


def _plan_exact_dag(strategy: SearchStrategy) -> Decision[bool]:
    if not strategy.is_decomposable or _requires_tree(strategy):
        return Decision(False, "the score is not a sum over the nodes of a DAG")
    if not strategy.context.solves(BestDAG):
        return Decision(False, "the solver does not take a BestDAG")
    return Decision(True, "the score is a sum over nodes, and the solver takes a BestDAG")


def _plan_solver_start(strategy: SearchStrategy, solves_exact_dag: bool) -> Decision[bool]:
    if solves_exact_dag:
        return Decision(False, "the solver is used for the best DAG instead")
    if strategy.needs_solver_start:
        return Decision(True, "the moves may miss what the direct method finds")
    if strategy.context.named_solver or strategy.context.refine == "local":
        return Decision(True, "a solver or refine='local' was asked for")
    return Decision(False, "the moves find whatever the direct method would")


def _find_screening_conflict(strategy: SearchStrategy) -> str | None:
    if strategy.context.named_solver or strategy.context.refine == "local":
        return "the search starts from the solver's answer"
    if not (strategy.accepts_screened_start and strategy.parameterizations) or _requires_tree(strategy):
        return "the model takes no screened start on these data"
    return None


def _plan_screened_fallback(strategy: SearchStrategy) -> Decision[bool]:
    if not math.isfinite(strategy.context.budget.deadline):
        return Decision(False, "there is no time limit")
    conflict = _find_screening_conflict(strategy)
    return Decision(
        not conflict, conflict or "one screening pass beats a dense search that was cut off early"
    )


def _plan_screened_start(strategy: SearchStrategy) -> Decision[bool]:
    context = strategy.context
    if len(strategy.data.nodes) < SCREENED_START_MIN_NODES:
        return Decision(False, f"there are fewer than {SCREENED_START_MIN_NODES} nodes")
    if conflict := _find_screening_conflict(strategy):
        return Decision(False, conflict)
    if strategy.has_weak_feedback:
        return Decision(True, "it finds latent factors without fitting the dense graphs that mimic them")
    if math.isfinite(context.budget.deadline):
        return Decision(True, "the time limit may end the dense search before it has a good graph")
    return Decision(False, "the screened search cannot represent strong feedback")


def _plan_non_gaussian_stage(strategy: SearchStrategy) -> Decision[bool]:
    conflict = strategy.non_gaussian_conflict
    return Decision(not conflict, conflict or "the residuals of a directed fit may be non-Gaussian")


def plan_solver_budget(settings: Settings, budget: Budget, is_refined: bool) -> Decision[Budget]:
    """Return the part of `budget` that the solver gets. `is_refined` says whether a search follows it."""
    effort: Effort = "bounded" if settings.time_limit is None else "full"
    if not is_refined:
        decision = Decision(replace(budget, effort=effort), "the solver's answer is the result")
    elif settings.refine == "local" and settings.backend != "auto":
        start_budget = replace(budget.share(START_TIME_FRACTION), effort=effort)
        decision = Decision(start_budget, "a named backend is followed only by edge selection")
    else:
        start_budget = replace(budget.share(START_TIME_FRACTION), effort="start")
        decision = Decision(start_budget, "the solver's answer only starts the search")
    logger.debug("solver_effort: %s (%s)", decision.value.effort, decision.reason)
    return decision


def plan_proof_budgets(settings: Settings, budget: Budget, is_refined: bool) -> dict[type, Budget]:
    """Return the budget of each problem type that a named backend solves to optimality.

    The other problems, and all of them if `backend` is "auto", get the budget of `plan_solver_budget`.
    """
    if settings.backend == "auto":
        return {}
    proof_budget = replace(budget.share(PROOF_TIME_FRACTION) if is_refined else budget, effort="full")
    # The best DAG is solved after the search, but signs and roots are solved before it.
    precedes_search = is_refined and settings.refine != "local"
    start_budget = replace(budget.share(START_TIME_FRACTION), effort="full")
    return {BestDAG: proof_budget, DiscreteLeastSquares: start_budget if precedes_search else proof_budget}


def check_solver_was_used(settings: Settings, method: Component, data: Data, solution_count: int) -> None:
    """Raise `ConfigError` if `settings` name a backend or relaxation, but `method` posed no problem."""
    moments = data.moments if isinstance(data, Samples) else data
    for setting in ("backend", "relaxation"):
        if getattr(settings, setting) in ("auto", "none") or solution_count:
            continue
        reason = "it computes this graph without an optimization problem for a solver"
        if method.kind == "model" and isinstance(moments, Moments) and moments.n_rows <= len(moments.nodes):
            reason = "with no more rows than nodes, it poses no optimization problem for a solver"
        raise ConfigError(
            f"the {method.kind} {method.name!r} has no use for a {setting} here: {reason}; omit {setting}"
        )


def check_dense_size(data: Data, method: str) -> None:
    """Raise `ConfigError` if `data` have too many nodes for `method`, which works on dense matrices."""
    if len(data.nodes) > MAX_NODES:
        raise ConfigError(
            f"{method} takes at most {MAX_NODES:,} nodes, not {len(data.nodes):,}; choose some with "
            "--columns, or fit the default SEM, --acyclic or --model markov"
        )
