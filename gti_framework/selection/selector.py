"""Stepwise edge selection: a local minimum of the information criterion, with dense linear algebra."""

import copy
import math
from dataclasses import replace
from functools import partial
from typing import Self, cast

import numpy as np

from gti_framework.base.arrays import Mask, Matrix
from gti_framework.base.errors import SolverError
from gti_framework.selection import tuning
from gti_framework.selection.candidate import Candidate, compute_inverse_information
from gti_framework.selection.constraints import MIN_WEIGHT
from gti_framework.selection.criterion import SCORE_TOLERANCE, InformationCriterion
from gti_framework.selection.edge_tests import EdgeTests
from gti_framework.selection.forest import restrict_to_forest
from gti_framework.selection.likelihood import Edges, Evaluation, Likelihood
from gti_framework.selection.model_error import ModelErrorAllowance
from gti_framework.selection.newton import maximize_likelihood
from gti_framework.selection.operation_budget import OperationBudget
from gti_framework.selection.score import ScoreTerms


def get_edge_limit(n_nodes: int) -> int:
    """Return the maximum number of edges, which bounds the memory of the dense information matrix."""
    return max(tuning.MAX_EDGES, 3 * n_nodes)


class Selector:
    """Minimizes `criterion` by Newton steps on the weights and by Wald and score tests of single edges.

    Parameters
    ----------
    criterion : InformationCriterion
        Its `dimensions` must be a `Likelihood`.
    budget : OperationBudget, optional
        By default there is no limit.
    """

    def __init__(self, criterion: InformationCriterion, budget: OperationBudget | None = None) -> None:
        self.criterion, self.budget = criterion, budget or OperationBudget()
        self.likelihood, self.constraints = cast(Likelihood, criterion.dimensions), criterion.constraints
        dof = self.likelihood.n_moments - self.likelihood.n_parameters
        self.max_edges = min(get_edge_limit(self.likelihood.n_nodes), dof)

    def forbid_edges(self, forbidden: Mask) -> Self:
        """Return a copy that also excludes the `forbidden` edges, unless they are required."""
        other, constraints = copy.copy(self), self.constraints
        other.constraints = replace(
            constraints, forbidden=constraints.forbidden | forbidden & ~constraints.required
        )
        return other

    def with_criterion(self, criterion: InformationCriterion) -> Self:
        """Return a copy that minimizes `criterion`, which has the same likelihood and constraints."""
        other = copy.copy(self)
        other.criterion = criterion
        return other

    def restrict_to_order(self, shift: Matrix) -> Self:
        """Return the selector for local changes to `shift`; for DAGs, one that keeps its node order."""
        return self

    def evaluate_shift(self, shift: Matrix) -> Candidate:
        """Return the candidate for `shift`, projected onto the constraints but not optimized."""
        shift = self.constraints.project_shift(shift)
        return self.create_candidate(
            self.likelihood.at(shift * self._break_cycles(shift != 0, np.abs(shift)))
        )

    def fit_weights(
        self, shift: Matrix, support: Mask | None = None, loss_cutoff: float = math.inf
    ) -> Candidate:
        """Maximize the likelihood on `support` (by default that of `shift`), starting from `shift`.

        The iteration ends early if the loss is unlikely to fall below `loss_cutoff`.
        """
        likelihood, constraints = self.likelihood, self.constraints
        support = (shift != 0 if support is None else support) & ~constraints.forbidden | constraints.required
        support = self._break_cycles(support, np.abs(shift))
        free = support = self._limit_degrees(shift, support)
        while True:
            shift = np.where(support, shift, 0.0)
            edges = likelihood.edges_of(free)
            compute_score_gap = partial(self._compute_score_gap, len(edges[0]))
            point = maximize_likelihood(likelihood, shift, edges, self.budget, loss_cutoff, compute_score_gap)
            if not math.isfinite(point.loss) and math.isinf(loss_cutoff) and shift[free].any():
                # The initial weights are infeasible, but other weights on the same edges may be feasible.
                shift = np.where(free, 0.0, shift)
                continue
            shift = point.shift
            at_bound = (
                (shift <= 0) & support if constraints.nonnegative else (shift == 0) & constraints.required
            )
            if not at_bound.any():
                return self.create_candidate(point)
            shift, free = np.where(at_bound, MIN_WEIGHT, shift), free & ~at_bound
            support = free | constraints.required

    def select_edges(self, shift: Matrix, support: Mask | None = None) -> Candidate:
        """Return the local minimum of the criterion that is reached from `shift` on `support`."""
        return self.improve_candidate(self.fit_weights(shift, support))

    def improve_candidate(self, candidate: Candidate) -> Candidate:
        """Drop edges by Wald tests, add them by score tests and exchange them, while the score decreases."""
        with self.budget.limit_evaluations(self.likelihood.max_trials):
            return self._run_stepwise_selection(candidate)

    def ensure_convergence(self, candidate: Candidate) -> Candidate:
        """Resume the optimization of `candidate` if an iteration limit has cut it short.

        Raises SolverError if the score is still falling after `MAX_CONVERGENCE_RESTARTS` restarts.
        """
        if self.likelihood.exact or candidate.n_edges > self.max_edges:
            return candidate
        for _ in range(tuning.MAX_CONVERGENCE_RESTARTS):
            refitted = self.fit_weights(candidate.shift)
            if (decrease := candidate.score - refitted.score) < tuning.CONVERGENCE_TOLERANCE:
                return candidate
            candidate = self.restrict_to_order(refitted.shift).improve_candidate(refitted)
        raise SolverError(
            f"Newton's method did not converge on {candidate.n_edges} edges: after "
            f"{tuning.MAX_CONVERGENCE_RESTARTS} restarts the score still fell by {decrease:.3g}; "
            "try another model, or remove nearly collinear columns"
        )

    def estimate_model_error(self, pilot: Candidate) -> ModelErrorAllowance:
        """Return the allowance that the Wald and score statistics of `pilot` imply."""
        point, is_absent = pilot.point, ~self.constraints.forbidden & (pilot.shift == 0)
        squared_effects = pilot.shift[pilot.edges] ** 2 / compute_inverse_information(pilot)
        information = np.maximum(point.information_diagonal(), np.finfo(float).tiny)
        residuals = np.where(is_absent, point.gradient, 0) / np.sqrt(information)
        return ModelErrorAllowance(self.likelihood, pilot.edges, squared_effects, residuals, pilot.dispersion)

    def create_edge_tests(self, candidate: Candidate) -> EdgeTests:
        """Return the tests of the edges of `candidate`, and of the pairs that the constraints allow."""
        absent = ~self.constraints.forbidden & (candidate.shift == 0)
        if self.likelihood.max_degree < self.likelihood.width - 1:
            is_full = np.count_nonzero(candidate.shift, axis=1) >= self.likelihood.max_degree
            absent &= ~(is_full[:, None] | (is_full & self.likelihood.symmetric))
        if self.constraints.nonnegative:
            absent &= candidate.point.gradient < 0
        return EdgeTests(candidate, self.criterion, absent)

    def toggle_edges(self, candidate: Candidate, changes: Edges, group_size: int = 1) -> Candidate:
        """Toggle a prefix of `changes`, halving its length until the score decreases.

        If none does, `candidate` is returned. Each `group_size` consecutive changes are applied together.
        """
        count = len(changes[0]) // group_size
        while count and not self.budget.expired:
            end = count * group_size
            toggled = self.likelihood.spread(1, (changes[0][:end], changes[1][:end]))
            trial = self.fit_weights(candidate.shift, (candidate.shift != 0) ^ (toggled != 0))
            if trial.score < candidate.score - SCORE_TOLERANCE:
                return trial
            count //= 2
        return candidate

    def _run_stepwise_selection(self, candidate: Candidate) -> Candidate:
        # Wald tests can understate an edge, such as a bridge. It would then block every later pruning.
        is_needed = np.zeros(candidate.shift.shape, bool)
        for _ in range(tuning.MAX_ITERATIONS if math.isfinite(candidate.score) else 0):
            if self.budget.expired or not self.budget.can_finish_before_deadline(candidate.n_edges):
                break
            tests = self.create_edge_tests(candidate)
            pruned = self.toggle_edges(candidate, removals := tests.find_edges_to_drop(is_needed))
            if pruned is candidate:
                is_needed[removals] = True
            if self.budget.expired:
                return pruned
            if pruned is not candidate:
                tests = self.create_edge_tests(pruned)
            additions = tests.find_edges_to_add(self.max_edges - pruned.n_edges)
            grown = (self._regrow_forest if self.constraints.tree else self.toggle_edges)(pruned, additions)
            if grown is pruned:
                grown = self.toggle_edges(pruned, tests.find_exchanges(), group_size=2)
            candidate, improvement = grown, candidate.score - grown.score
            # After a negligible improvement, another iteration would repeat the same tests.
            score_gap = max(self._compute_score_gap(candidate.n_edges, candidate.loss), 0)
            tolerance = SCORE_TOLERANCE * self.likelihood.n_nodes / 2
            if improvement < tolerance + score_gap / tuning.EXTRAPOLATION_STEPS**2:
                break
        return candidate

    def _limit_degrees(self, shift: Matrix, support: Mask) -> Mask:
        """Return `support` with at most `max_degree` edges in each row: the required and the largest."""
        max_degree, required = self.likelihood.max_degree, self.constraints.required
        if max_degree >= len(shift) - 1 or support.sum(axis=1).max() <= max_degree:
            return support
        priorities = np.where(required, np.inf, np.where(support, np.abs(shift), -1))
        is_kept = np.argsort(np.argsort(-priorities, axis=1, kind="stable"), axis=1) < max_degree
        return support & (is_kept & is_kept.T if self.likelihood.symmetric else is_kept) | required

    def create_candidate(self, point: Evaluation) -> Candidate:
        """Return the candidate that scores `point`."""
        criterion, edges = self.criterion, self.likelihood.edges_of(point.shift != 0)
        if not math.isfinite(point.loss):
            return Candidate(criterion, point, edges, ScoreTerms(math.inf))
        terms = criterion.compute_terms(
            point.loss,
            len(edges[0]),
            prior_penalty=criterion.sum_prior_penalties(edges),
            n_two_cycles=np.count_nonzero(point.shift[edges[::-1]]) / 2,
            # The stability test factorizes a matrix, so it is skipped where instability has no penalty.
            unstable=self.constraints.stable == "auto" and point.unstable,
            cyclic=point.cyclic,
            noise_spread=point.noise_spread,
            has_factor_proxy=self.likelihood.n_chosen_factors > 0 and self.likelihood.has_factor_proxy(),
        )
        return Candidate(criterion, point, edges, terms)

    def _break_cycles(self, support: Mask, strengths: Matrix) -> Mask:
        """Return `support` or, under `tree`, its strongest forest that holds the required edges."""
        if not self.constraints.tree:
            return support
        strengths = np.where(self.constraints.required, np.inf, strengths)
        return restrict_to_forest(support, strengths, self.likelihood.n_nodes, self.likelihood.symmetric)

    def _regrow_forest(self, forest: Candidate, additions: Edges) -> Candidate:
        """Fit `forest` with a prefix of `additions`, and keep the forest of largest Wald statistics.

        The prefix is halved until the score decreases. If it never does, `forest` is returned.
        """
        relaxed, likelihood, count = copy.copy(self), self.likelihood, len(additions[0])
        relaxed.constraints = replace(self.constraints, tree=False)
        while count and not self.budget.expired:
            added = likelihood.spread(1, (additions[0][:count], additions[1][:count])) != 0
            dense = relaxed.fit_weights(forest.shift, (forest.shift != 0) | added)
            if math.isfinite(dense.score) and dense.n_edges:
                statistics = dense.shift[dense.edges] ** 2 / compute_inverse_information(dense)
                support = self._break_cycles(dense.shift != 0, likelihood.spread(statistics, dense.edges))
                is_new = not np.array_equal(support, forest.shift != 0)
                if (
                    is_new
                    and (trial := self.fit_weights(dense.shift, support)).score
                    < forest.score - SCORE_TOLERANCE
                ):
                    return trial
            count //= 2
        return forest

    def _compute_score_gap(self, n_edges: int, loss: float) -> float:
        """Return the score's excess over the search's best, which relaxes the convergence tolerances."""
        likelihood, best_score = self.likelihood, self.budget.best_score
        if math.isinf(best_score) or likelihood.exact:
            return 0.0
        if not (likelihood.n_chosen_factors or likelihood.converges_steadily):
            return 0.0
        return self.criterion.approximate_score(loss, n_edges) - best_score
