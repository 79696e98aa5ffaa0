"""The driver of the dense search: it runs the scheduled moves and keeps the best candidates."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from gti_framework.base.errors import ConfigError
from gti_framework.core.components import Context
from gti_framework.inference.fit_test import explains_data
from gti_framework.inference.ties import MAX_ALTERNATIVES, are_distinct, is_tied
from gti_framework.search.branch import Branch, BranchState, BranchTraits, SearchPhase
from gti_framework.search.model_error import has_model_error, run_second_pass
from gti_framework.search.move import (
    SEARCH_ORIGIN,
    SOLVER_START_ORIGIN,
    Certificate,
    Move,
    Proposal,
    Rule,
    StartFromShift,
    SurrogateImprovement,
)
from gti_framework.search.schedule import Schedule
from gti_framework.selection import tuning
from gti_framework.selection.candidate import Candidate, select_best_candidate
from gti_framework.selection.criterion import SCORE_TOLERANCE, InformationCriterion
from gti_framework.selection.likelihood import Likelihood
from gti_framework.selection.operation_budget import OperationBudget
from gti_framework.selection.selector import Selector

DEFAULT_TRAITS = BranchTraits()


class Search:
    """Runs a short phase on each branch, simplest first, and then a long phase on all of them.

    Attributes
    ----------
    budget : OperationBudget
        Shared by the selectors of all branches.
    schedule : Schedule
        Decides what runs, and lists the opened branches.
    stop_reason : str
        Why the search ended.
    """

    def __init__(self, context: Context) -> None:
        self.context, self.budget = context, OperationBudget(context.budget)
        self.schedule = Schedule(context, self.budget)
        self.stop_reason = ""
        self._seed = int(context.rng.integers(2**63))
        self._states: dict[Branch, BranchState] = {}
        self._moves: dict[Branch, Sequence[Move]] = {}

    def create_branch[B: Branch](
        self,
        create_view: Callable[[BranchState, Selector, BranchTraits], B],
        selector: Selector,
        moves: Sequence[Move],
        traits: BranchTraits = DEFAULT_TRAITS,
        phase: SearchPhase = SearchPhase.SHORT,
    ) -> B:
        """Return a branch that runs `moves` with `selector`. `create_view` is `Branch` or a subclass."""
        # Each branch has its own generator, so that its result does not depend on the branches before it.
        state = BranchState(np.random.default_rng(self._seed), self.context.solve, phase)
        branch = create_view(state, selector, traits)
        self._states[branch], self._moves[branch] = state, moves
        return branch

    def run_branches(self, branches: Iterable[Branch]) -> Candidate:
        """Return the best candidate. `branches` is consumed lazily, so it may depend on earlier results."""
        opened = self.schedule.branches
        for branch in branches:
            opened.append(branch)
            self._run_phase(branch)
        has_converged: dict[Branch, bool] = {}
        # The second pass runs only the warm starts and finishes that later branches have made due.
        for phase_count in (self.schedule.config.long_phase_multiplier, 0):
            for branch in opened:
                self._states[branch].phase = SearchPhase.LONG
                has_converged.setdefault(branch, self._run_phase(branch, phase_count))
        if (best_branch := self.schedule.best_branch) is None:
            raise ConfigError(
                "no graph was found that the model allows; check that its constraints, such as required "
                "edges, stability and known noise, can hold together"
            )
        best = select_best_candidate(self.schedule.candidates)
        self.stop_reason = self.schedule.describe_stop(best, has_converged[best_branch])
        return self._finalize_best(best) if self.schedule.can_be_result() else best

    def start_short_phase(self) -> None:
        """Run the short phase on every opened branch, including those in their initial phase."""
        for branch in self.schedule.branches:
            self._states[branch].phase = SearchPhase.SHORT
            self._run_phase(branch)

    def search_factor_counts(
        self, likelihood: Likelihood, create_branch: Callable[[Likelihood], Branch]
    ) -> Iterator[Branch]:
        """Yield branches with one latent factor more than `likelihood`, two more and so on."""
        schedule, first_index = self.schedule, len(self.schedule.branches)
        if not schedule.can_add_factors(likelihood.n_chosen_factors):
            return
        spectral_count = schedule.find_spectral_factor_count(likelihood)
        while schedule.can_add_factors(likelihood.n_chosen_factors) and (extended := likelihood.richer()):
            likelihood, branch = extended, create_branch(extended)
            best_score = select_best_candidate(schedule.candidates).score
            if likelihood.n_chosen_factors > spectral_count and not schedule.can_reach_score(branch):
                break
            if likelihood.n_chosen_factors == spectral_count:
                empty_start = StartFromShift(np.zeros((likelihood.width,) * 2), rule=Rule.ONCE)
                self._moves[branch] = [empty_start, *self._moves[branch]]
            yield branch
            if not schedule.should_add_factor(branch, best_score, spectral_count):
                break
        # In reverse order, each branch gets a warm start from the one with a factor more.
        for branch in reversed(schedule.branches[first_index:]):
            self._run_phase(branch)

    def find_branch(self, candidate: Candidate) -> Branch:
        """Return the branch that holds `candidate`."""
        return next(branch for branch in self.schedule.branches if candidate in branch.fits)

    def get_origin(self, candidate: Candidate) -> str:
        """Return the description of the move that found `candidate`."""
        origin = self._states[self.find_branch(candidate)].origins[candidate]
        # With refine="local", the warm starts between branches also descend from the solver's answer.
        return SOLVER_START_ORIGIN if self.context.refine == "local" and origin == SEARCH_ORIGIN else origin

    def _finalize_best(self, best: Candidate) -> Candidate:
        """Converge the weights of `best`, and run the second pass if it shows model error."""
        branch = self.find_branch(best)
        if (converged := branch.selector.ensure_convergence(best)) is not best:
            best = self._replace_best(branch, best, converged)
        if not has_model_error(best) or best.n_edges > branch.selector.max_edges:
            return best
        if self.budget.expired or not self.budget.can_finish_before_deadline(best.n_edges):
            return best
        return run_second_pass(
            best, branch.selector.estimate_model_error(best), self._rescore_branch, self._reselect_edges
        )

    def _replace_best(self, branch: Branch, best: Candidate, improved: Candidate) -> Candidate:
        """Add `improved`, which was derived from `best`, to `branch`; return the branch's best candidate."""
        origins = self._states[branch].origins
        origins.setdefault(improved, origins[best])
        self._add_candidate(branch, improved)
        return select_best_candidate(branch.fits)

    def _rescore_branch(self, best: Candidate, criterion: InformationCriterion) -> Candidate:
        """Make `criterion` that of the branch of `best`, and return `best` with its new score."""
        branch = self.find_branch(best)
        state, branch.selector = self._states[branch], branch.selector.with_criterion(criterion)
        rescored = {old: branch.selector.create_candidate(old.point) for old in branch.fits}
        state.origins.update({new: state.origins[old] for old, new in rescored.items()})
        state.candidates = tuple(rescored.values())
        return rescored[best]

    def _reselect_edges(self, best: Candidate) -> Candidate:
        """Minimize a new criterion from `best`: stepwise, and then over the node orders of a DAG."""
        branch = self.find_branch(best)
        state = self._states[branch]
        moves = [move for move in self._moves[branch] if self.schedule.repeats_in_second_pass(branch, move)]
        if any(move.rule is Rule.EXACT_DAG for move in moves):
            # The solver's certificate holds only for the previous criterion.
            state.origins[best] = SEARCH_ORIGIN
        self._replace_best(
            branch, best, branch.selector.restrict_to_order(best.shift).improve_candidate(best)
        )
        for move in moves:
            if not self.budget.expired:
                self._run_move(branch, move)
        return select_best_candidate(branch.fits)

    def _run_phase(self, branch: Branch, phase_count: float = 1) -> bool:
        """Run the due moves of `branch`. Return False if the operation limit ended the rounds."""
        budget, limit = self.budget, self.schedule.compute_operation_limit(branch, phase_count)
        while not (budget.time_budget.expired and self.schedule.best_branch):
            # Starts and finishes ignore the limit: their cost is bounded, and a result may depend on them.
            moves = (
                self._list_due_moves(branch, "start", 1)
                or (self._list_due_moves(branch, "round") if budget.operation_count < limit else [])
                or self._list_due_moves(branch, "finish", 1)
            )
            if not moves:
                break
            for move in moves:
                if move is moves[0] or self._is_due(branch, move):
                    self._run_move(branch, move)
        return budget.operation_count < limit

    def _list_due_moves(self, branch: Branch, stage: str, max_count: int | None = None) -> list[Move]:
        moves = (move for move in self._moves[branch] if move.stage == stage and self._is_due(branch, move))
        return list(islice(moves, max_count))

    def _is_due(self, branch: Branch, move: Move) -> bool:
        stall_count = self._states[branch].stall_counts[move]
        return (
            stall_count < self.schedule.get_stall_limit(branch, move)
            and move.applies(branch)
            and not self.schedule.is_excluded_by_other_models(branch, move)
        )

    def _run_move(self, branch: Branch, move: Move) -> None:
        state = self._states[branch]
        self.context.progress(move.activity, state.run_counts[move], None)
        state.run_counts[move] += 1
        state.stall_counts[move] += 1
        state.run_options = self.schedule.start_run(branch, move)
        for proposal in move.propose(branch):
            if self._apply_proposal(branch, move, proposal):
                state.stall_counts -= Counter(
                    {
                        other: state.stall_counts[other]
                        for other in self._moves[branch]
                        if other.stage == "round"
                    }
                )
            if self.budget.time_budget.expired and branch.fits:
                break

    def _apply_proposal(self, branch: Branch, move: Move, proposal: Proposal) -> bool:
        """Return whether `proposal` resets the stall counts of the round moves."""
        state = self._states[branch]
        if isinstance(proposal, SurrogateImprovement):
            return True
        if isinstance(proposal, Certificate):
            state.origins[proposal.candidate] = proposal.statement
            return False
        candidate = proposal if isinstance(proposal, Candidate) else branch.selector.select_edges(proposal)
        state.origins.setdefault(candidate, move.origin)
        return math.isfinite(candidate.score) and self._add_candidate(branch, candidate)

    def _add_candidate(self, branch: Branch, candidate: Candidate) -> bool:
        """Merge `candidate` into the candidates of `branch`. Return whether it is a clear improvement."""
        duplicates = [other for other in branch.fits if not are_distinct(other.shift, candidate.shift)]
        if any(other.score <= candidate.score + SCORE_TOLERANCE**2 for other in duplicates):
            return False
        self.budget.best_score = min(self.budget.best_score, candidate.score)
        is_improvement = self.schedule.is_improvement(branch, candidate)

        others = (other for other in branch.fits if other not in duplicates)
        candidates = sorted([*others, candidate], key=lambda other: other.base_score)
        best = select_best_candidate(candidates)
        ties = [other for other in candidates if other is not best and is_tied(other, best)]
        is_first = best.base_score < candidates[0].base_score + tuning.MIN_SCORE_IMPROVEMENT
        state = self._states[branch]
        state.candidates = tuple(
            dict.fromkeys([best if is_first else candidates[0], best, *ties[:MAX_ALTERNATIVES]])
        )
        state.explains_data = explains_data(branch.best)
        return is_improvement
