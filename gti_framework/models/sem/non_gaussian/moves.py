"""The moves and the selector of the non-Gaussian stage."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from gti_framework.base.arrays import Mask, Matrix
from gti_framework.models.sem.likelihood import SEMEvaluation
from gti_framework.models.sem.non_gaussian import reversals
from gti_framework.models.sem.non_gaussian.complete_rows import CompleteRows
from gti_framework.models.sem.non_gaussian.likelihood import NonGaussianEvaluation
from gti_framework.models.sem.selector import SEMSelector, get_sem_evaluation
from gti_framework.search.branch import Branch
from gti_framework.search.move import Move, Proposal
from gti_framework.selection import tuning
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.criterion import InformationCriterion

# The pairs of residuals that one run of `PairwiseICARotation` tries.
MAX_ROTATED_PAIRS = 4


def run_reversal_search(
    start: SEMEvaluation,
    rows: CompleteRows,
    criterion: InformationCriterion,
    dispersion: float,
    min_improvement: float = tuning.MIN_SCORE_IMPROVEMENT,
) -> tuple[reversals.ReversalProblem, reversals.ReversalState]:
    """Return the problem of reversing edges of `start`, which has free variances, and its local minimum."""
    likelihood, constraints = start.likelihood, criterion.constraints
    problem = reversals.ReversalProblem(
        likelihood.data.matrix,
        rows.columns,
        criterion.edge_penalty + criterion.prior_penalties,
        likelihood.n_samples / dispersion,
        rows.n_samples / likelihood.n_samples,
        constraints.nonnegative,
        constraints.acyclic,
    )
    return problem, reversals.run_local_search(problem, start.A, start.response, min_improvement)


class NonGaussianSelector(SEMSelector):
    """Selects among all edges that close no cycle by themselves, because no order search follows."""

    def select_edges(self, shift: Matrix, support: Mask | None = None) -> Candidate:
        if not self.constraints.acyclic:
            return super().select_edges(shift, support)
        candidate = self.restrict_to_order(shift).fit_weights(shift, support)
        if not np.isfinite(candidate.score):
            return candidate
        path_sums = self.likelihood.pad_matrix(np.abs(get_sem_evaluation(candidate).response.T))
        candidate = self.forbid_edges(path_sums > reversals.PATH_TOLERANCE).improve_candidate(candidate)
        return super().select_edges(candidate.shift) if candidate.point.cyclic else candidate


class ReverseEdges(Move[Branch]):
    """Reverse edges, singly and in chains, while the score falls."""

    activity = "orienting edges by the non-Gaussian noise"

    def propose(self, branch: Branch) -> Iterator[Matrix]:
        start, criterion = cast(NonGaussianEvaluation, branch.best.point), branch.selector.criterion
        problem, state = run_reversal_search(start, start.likelihood.rows, criterion, branch.best.dispersion)
        max_cost = tuning.BARRIER_EDGES * criterion.edge_penalty
        state = reversals.perturb_and_descend(
            problem, state, tuning.MIN_SCORE_IMPROVEMENT, max_cost, branch.selector.budget
        )
        if not np.array_equal(state.shift != 0, start.shift != 0):
            yield state.shift


class PairwiseICARotation(Move[Branch]):
    """Rotate the pairs of residuals that gain most negentropy, which joins their nodes in a 2-cycle.

    Tests of single edges miss a 2-cycle whose weights cancel in the covariance.
    """

    activity = ReverseEdges.activity

    def applies(self, branch: Branch) -> bool:
        return bool(branch.fits) and not branch.selector.constraints.acyclic

    def propose(self, branch: Branch) -> Iterator[Proposal]:
        best, selector, project_shift = (
            branch.best,
            branch.selector,
            branch.selector.constraints.project_shift,
        )
        evaluation = cast(NonGaussianEvaluation, best.point)
        angles, negentropy_gains = evaluation.residuals.rotations
        statistics = 2 * evaluation.likelihood.rows.n_samples * negentropy_gains
        whitener = evaluation.A * evaluation.residuals.scales[:, None]
        for flat_index in np.argsort(-statistics, axis=None)[:MAX_ROTATED_PAIRS]:
            i, j = pair = list(divmod(flat_index, len(statistics)))
            if statistics[i, j] < selector.criterion.edge_penalty:
                return
            cos, sin = np.cos(angles[i, j]), np.sin(angles[i, j])
            rows = np.array([[cos, sin], [-sin, cos]]) @ whitener[pair]
            yield (candidate := selector.select_edges(project_shift(_replace_rows(best.shift, pair, rows))))
            # Near the boundary between the two assignments of rows to nodes, the fit may converge to either.
            if abs(candidate.shift[i, j] * candidate.shift[j, i]) > 1:
                yield project_shift(
                    _replace_rows(candidate.shift, pair, get_sem_evaluation(candidate).A[pair])
                )


def _replace_rows(shift: Matrix, pair: list[int], rows: Matrix) -> Matrix:
    """Return `shift` with two unscaled `rows` of I − S assigned to `pair` so that their 2-cycle is stable."""
    (a, b), (c, d) = rows[:, pair]
    rows, shift = rows if abs(a * d) >= abs(b * c) else rows[::-1], shift.copy()
    shift[pair] = -rows / rows[[0, 1], pair][:, None]
    shift[pair, pair] = 0
    return shift
