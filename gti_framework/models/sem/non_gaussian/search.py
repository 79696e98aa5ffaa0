"""The non-Gaussian stage: from the best Gaussian graph to the one with the most independent residuals."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from gti_framework.base.errors import InputError
from gti_framework.core.estimate import Estimate
from gti_framework.inference.averaging.averagers import Averager, average_subsets
from gti_framework.inference.fit_test import passes_fit_test
from gti_framework.inference.orientation import REVERSAL_MARGIN, Competitor, OrientationEvidence
from gti_framework.models.sem.likelihood import SEMEvaluation, SEMLikelihood
from gti_framework.models.sem.non_gaussian.complete_rows import CompleteRows
from gti_framework.models.sem.non_gaussian.hypothesis_tests import (
    compute_vuong_statistic,
    has_dependent_residuals,
    has_non_gaussian_residuals,
)
from gti_framework.models.sem.non_gaussian.likelihood import NonGaussianLikelihood
from gti_framework.models.sem.non_gaussian.moves import (
    NonGaussianSelector,
    PairwiseICARotation,
    ReverseEdges,
    run_reversal_search,
)
from gti_framework.models.sem.orientation import SEMGraph, describe_orientation_evidence
from gti_framework.models.sem.problem import SEMProblem
from gti_framework.models.sem.selector import SEMSelector, get_sem_evaluation
from gti_framework.search.branch import Branch
from gti_framework.search.dense_graph import DenseGraph
from gti_framework.search.driver import Search
from gti_framework.search.move import Move, Rule, StartFromShift
from gti_framework.selection.candidate import Candidate, select_best_candidate
from gti_framework.selection.criterion import InformationCriterion, NonGaussianCriterion


def orient_by_noise(
    problem: SEMProblem, search: Search, best: Candidate, create_graph: Callable[[Candidate], DenseGraph]
) -> DenseGraph | None:
    """Return the best graph under non-Gaussian noise, or None if `best`, the result of `search`, stands.

    `create_graph` wraps a candidate of the Gaussian search.
    """
    options, samples, general = problem.options, problem.context.samples, problem.likelihoods[-1]
    if search.budget.expired:
        return None
    if is_forced := options.non_gaussian is True:
        best = select_best_candidate(
            [one for one in search.schedule.candidates if not one.likelihood.n_chosen_factors]
        )
    elif best.likelihood.n_chosen_factors:
        return None
    rows = samples and CompleteRows.from_samples(samples, problem.columns, general)
    if is_forced and not rows:
        raise InputError(f"non_gaussian=True needs complete rows worth more than {general.width} samples")
    if not rows or not (is_forced or has_non_gaussian_residuals(get_sem_evaluation(best), rows)):
        return None

    start, criterion = _evaluate_under(general, best), NonGaussianCriterion(general, problem.constraints)
    reoriented = general.at(run_reversal_search(start, rows, criterion, best.dispersion)[1].shift)
    if math.isfinite(reoriented.loss) and reoriented.unstable <= start.unstable:
        start = reoriented
    # Only 2-cycles can raise the statistic much further, and they cannot reverse a clearly negative one.
    statistic = compute_vuong_statistic(start, rows)
    may_pass = (
        criterion.passes_vuong_test(statistic)
        if options.acyclic
        else not criterion.passes_vuong_test(-statistic)
    )
    if not (is_forced or may_pass):
        return None

    stage = Search(problem.context)
    candidate = stage.run_branches(_iterate_branches(problem, stage, rows, start, best))
    edge_count = int(np.count_nonzero(get_sem_evaluation(candidate).graph))
    final = _evaluate_under(general, candidate)
    is_supported = criterion.passes_vuong_test(compute_vuong_statistic(final, rows), edge_count)
    if is_forced or (is_supported and not has_dependent_residuals(final, rows)):
        return NonGaussianGraph(problem, stage, candidate, create_graph(best))
    return None


def _iterate_branches(
    problem: SEMProblem, search: Search, rows: CompleteRows, start: SEMEvaluation, gaussian_best: Candidate
) -> Iterator[Branch]:
    """Yield the branch with free variances from `start`, then one with the noise model of `gaussian_best`.

    Equal variances that the fit test rejects only shorten the description, and are no evidence of direction.
    """
    residuals = rows.compute_residuals(start)
    max_negentropy = float(residuals.negentropies.sum() + residuals.rotations[1].sum())
    constraints = (
        replace(problem.constraints, stable=False) if gaussian_best.point.unstable else problem.constraints
    )

    def create_branch(gaussian: SEMLikelihood, starts: Sequence[SEMEvaluation], *moves: Move) -> Branch:
        criterion = NonGaussianCriterion(NonGaussianLikelihood(gaussian, rows, max_negentropy), constraints)
        # These starts run even if another branch explains the data, because they may do so at a lower score.
        start_moves = [
            StartFromShift(one.shift * one.likelihood.weight_units, rule=Rule.ONCE) for one in starts
        ]
        return search.create_branch(
            Branch, NonGaussianSelector(criterion, search.budget), [*start_moves, *moves]
        )

    # The reversals that led to `start` ignore the penalty for cycles, so the Gaussian graph competes too.
    starts = [start, _evaluate_under(start.likelihood, gaussian_best)]
    is_unchanged = np.array_equal(starts[0].shift != 0, starts[1].shift != 0)
    yield create_branch(start.likelihood, starts[: 2 - is_unchanged], ReverseEdges(), PairwiseICARotation())
    simpler = get_sem_evaluation(gaussian_best).likelihood
    if simpler.n_parameters < start.likelihood.n_parameters and passes_fit_test(gaussian_best):
        yield create_branch(
            simpler, list(map(get_sem_evaluation, (gaussian_best, *search.schedule.candidates[:1])))
        )


class NonGaussianGraph(SEMGraph):
    """The best `candidate` of the non-Gaussian `search`, which started from the graph `gaussian`."""

    def __init__(
        self, problem: SEMProblem, search: Search, candidate: Candidate, gaussian: DenseGraph
    ) -> None:
        super().__init__(
            search, candidate, problem.data, gaussian.create_group_likelihood, gaussian.finalize_estimate
        )
        self._problem, self._gaussian, self.allows_free_noise = problem, gaussian, True
        self._likelihood = cast(NonGaussianLikelihood, candidate.likelihood)

    @cached_property
    def gaussian_candidate(self) -> Candidate:
        criterion = InformationCriterion(self._likelihood.gaussian, self._problem.constraints)
        return SEMSelector(criterion, self.search.budget).fit_weights(self.candidate.shift)

    def create_averager(self) -> Averager:
        """An edge that is expensive to reverse alone may reverse freely with a chain of Gaussian nodes.

        So only the negentropy's part of a reversal cost identifies a direction; the rest must be compelled.
        """
        candidate, gaussian, general = self.candidate, self._gaussian.candidate, self._problem.likelihoods[-1]
        criterion = NonGaussianCriterion(general, self._problem.constraints)
        start, rows = _evaluate_under(general, candidate), self._likelihood.rows
        state = run_reversal_search(start, rows, criterion, candidate.dispersion, min_improvement=math.inf)[1]
        costs, negentropy_costs = map(general.pad_matrix, state.reversal_costs)
        identified = negentropy_costs > REVERSAL_MARGIN
        if averager := self.create_order_averager(identified, negentropy_costs):
            return averager
        competitors = [Competitor(candidate.edges, has_node_variances=True)]
        evidence = [OrientationEvidence(competitors, lambda: costs[candidate.edges], identified)]
        has_same_noise = self._likelihood.noise is get_sem_evaluation(gaussian).likelihood.noise
        if has_same_noise and np.array_equal(candidate.edges, gaussian.edges):
            evidence += self._gaussian.list_orientation_evidence()
        return partial(average_subsets, evidence)

    def create_estimate(self, **fields: Any) -> Estimate:
        evidence = f"the non-Gaussian noise, and on {describe_orientation_evidence(self._likelihood)}"
        return super().create_estimate(**fields, arrows_rest_on=evidence, is_oriented_by_noise=True)


def _evaluate_under(likelihood: SEMLikelihood, candidate: Candidate) -> SEMEvaluation:
    return likelihood.at(candidate.shift * candidate.likelihood.weight_units / likelihood.weight_units)
