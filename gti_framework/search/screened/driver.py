"""The screened search over the number of latent factors and a model's parameterizations."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from gti_framework.base.errors import ConfigError
from gti_framework.core.components import Context
from gti_framework.data.moments import Moments
from gti_framework.search.model_error import has_model_error, run_second_pass
from gti_framework.search.plan import DENSE_MAX_NODES
from gti_framework.search.screened import tuning
from gti_framework.search.screened.acyclic import AcyclicSelector
from gti_framework.search.screened.parameterization import PrecisionParameterization
from gti_framework.search.screened.roots import LatentFactors
from gti_framework.search.screened.schedule import ScreenedSchedule
from gti_framework.search.screened.selector import (
    MIN_NOISE_FRACTION,
    ScreenedCandidate,
    ScreenedGraph,
    ScreenedProblem,
    ScreenedSelector,
    take_edges,
)
from gti_framework.search.screened.undirected import UndirectedSelector
from gti_framework.selection.constraints import MIN_WEIGHT, EdgeConstraints
from gti_framework.selection.criterion import InformationCriterion

SCHEDULE = ScreenedSchedule()


def run_screened_search(
    data: Moments,
    forms: Sequence[PrecisionParameterization],
    constraints: EdgeConstraints,
    factors: int | Literal["auto"],
    context: Context,
) -> ScreenedCandidate:
    """Return the stable or acyclic graph of lowest score found under `forms`, which come simplest first."""
    problem = ScreenedProblem(data, constraints, factors == "auto", context)
    if factors != "auto" and factors >= problem.root.rank:
        raise ConfigError(
            f"{problem.n_nodes} nodes and {data.n_rows:.0f} rows cannot determine {factors} latent factors; "
            "ask for fewer, or leave the number to 'auto'"
        )
    start = create_initial_candidate(problem, forms[-1], factors).point
    *_, best = start.selector.iterate_candidates(start.graph, first=True)
    best = _search_factor_counts(best)
    selector = best.point.selector
    if selector.n_factors > start.selector.n_factors and not context.budget.expired:
        # Edges that replaced the missing factors can be hard to drop, so restart from the empty graph.
        restart = create_initial_candidate(problem, forms[-1], selector.n_factors).point
        *_, restarted = selector.iterate_candidates(restart.graph)
        best = min(best, restarted, key=lambda candidate: candidate.score)
    for form in reversed(forms[:-1]):
        best = _try_alternative(best, form, selector.n_factors)
    return _allow_for_model_error(best) if has_model_error(best) and not context.budget.expired else best


def _allow_for_model_error(pilot: ScreenedCandidate) -> ScreenedCandidate:
    """Return the result of the second pass from `pilot`."""

    def rescore_candidate(candidate: ScreenedCandidate, criterion: InformationCriterion) -> ScreenedCandidate:
        selector = copy.copy(candidate.point.selector)
        selector.criterion = criterion
        return selector.create_candidate(candidate.point.graph, candidate.loss)

    def improve_candidate(candidate: ScreenedCandidate) -> ScreenedCandidate:
        *_, improved = candidate.point.selector.iterate_candidates(candidate.point.graph)
        return improved

    allowance = pilot.point.selector.estimate_model_error(pilot)
    return run_second_pass(pilot, allowance, rescore_candidate, improve_candidate)


def create_selector(
    problem: ScreenedProblem, form: PrecisionParameterization, factor_count: int
) -> ScreenedSelector:
    selector_class = UndirectedSelector if form.symmetric else AcyclicSelector
    return selector_class(problem, form, factor_count, problem.create_criterion(form, factor_count))


def create_initial_candidate(
    problem: ScreenedProblem, form: PrecisionParameterization, factors: int | Literal["auto"]
) -> ScreenedCandidate:
    """Return the graph of the required edges, with the leading principal components as its factors."""
    rows, columns = problem.required
    edges = take_edges(problem.required, (rows < columns) | (not form.symmetric))

    def evaluate_factor_count(count: int) -> ScreenedCandidate:
        selector, directions = create_selector(problem, form, count), problem.root.compute_components(count)
        explained = (projections := problem.root.matrix @ directions) ** 2
        residual_variances = problem.variances * (1 + MIN_NOISE_FRACTION) - explained.sum(axis=1)
        gains = selector.compute_gains(residual_variances)
        sizes = np.sqrt(np.maximum(gains**2 @ explained, 1))
        graph = ScreenedGraph(
            edges, np.full(len(edges[0]), MIN_WEIGHT), gains, LatentFactors(directions, projections, sizes)
        )
        powers = gains**2 * (residual_variances + explained @ sizes**-2)
        return selector.create_candidate(graph, selector.compute_loss(graph, powers))

    best = evaluate_factor_count(0 if factors == "auto" else factors)
    separated_count = _count_separated_components(problem)
    while _can_select_factor_count(problem, count := best.point.selector.n_factors + 1):
        extended = evaluate_factor_count(count)
        is_weak_factor = count <= separated_count and extended.score < best.score
        if not (is_weak_factor or SCHEDULE.should_add_initial_factor(best, extended)):
            break
        best = extended
    return best


def _count_separated_components(problem: ScreenedProblem) -> int:
    """Return the number of leading eigenvalues of the correlations before their last wide gap.

    The eigenvalues that edges cause decay smoothly. In a large graph, hubs would first replace a weak factor,
    and they are slow to fit and to remove.
    """
    if problem.n_nodes <= DENSE_MAX_NODES or not problem.selects_factor_count:
        return 0
    projections = problem.root.matrix @ problem.root.compute_components(tuning.MAX_SCREENED_COMPONENTS)
    eigenvalues = (1 / problem.variances) @ projections**2
    gaps = np.flatnonzero(eigenvalues[:-1] > tuning.MIN_EIGENVALUE_RATIO * eigenvalues[1:])
    return int(gaps.max(initial=-1)) + 1


def _can_select_factor_count(problem: ScreenedProblem, count: int) -> bool:
    return problem.selects_factor_count and SCHEDULE.allows_factor_count(count, problem.root.rank)


def _search_factor_counts(best: ScreenedCandidate) -> ScreenedCandidate:
    """Remove factors from `best` while the score falls, or else add them."""
    problem, form, initial = best.point.selector.problem, best.point.selector.form, best
    for step in (-1, 1):
        while _can_select_factor_count(problem, count := best.point.selector.n_factors + step):
            if (trial := _try_alternative(best, form, count)) is best:
                break
            best = trial
        if best is not initial:
            break
    return best


def _try_alternative(
    incumbent: ScreenedCandidate, form: PrecisionParameterization, factor_count: int
) -> ScreenedCandidate:
    """Return the better of `incumbent` and the selection from it under `form` with `factor_count` factors."""
    graph, previous_selector = incumbent.point.graph, incumbent.point.selector
    problem = previous_selector.problem
    selector = create_selector(problem, form, factor_count)
    if selector.budget.expired:
        return incumbent
    if form is not previous_selector.form:
        variances = selector.compute_residual_variances(graph, selector.build_operator(graph))
        graph = replace(graph, gains=selector.compute_gains(variances))
    removed_size = _count_factor_nodes(incumbent) if factor_count < previous_selector.n_factors else math.inf
    previous_score = math.inf
    for trial in selector.iterate_candidates(graph):
        if not SCHEDULE.can_overtake(trial, previous_score, incumbent, removed_size):
            break
        previous_score = trial.score
    return trial if trial.score < incumbent.score else incumbent


def _count_factor_nodes(candidate: ScreenedCandidate) -> float:
    """Return the effective number of nodes that load on the weakest factor: the participation ratio."""
    problem = candidate.point.selector.problem
    fractions = candidate.point.graph.factors.projections[:, -1] ** 2 / problem.variances
    return float(fractions.sum() ** 2 / (fractions @ fractions))
