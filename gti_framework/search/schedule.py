"""Every rule that stops the dense search or skips a part of it.

The rules set the running time and the probability of missing the best graph. They never change a score.
Only this module compares branches: a move sees its own branch and the `RunOptions` that it is granted.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gti_framework.core.components import Context
from gti_framework.core.other_models import ModelScope, OtherModels
from gti_framework.inference.fit_test import (
    DENSE_MOMENT_FRACTION,
    compute_fit_test,
    explains_data,
    is_dense,
    passes_fit_test,
)
from gti_framework.inference.ties import TIE_MARGIN
from gti_framework.search.branch import Branch, RunOptions, SearchPhase
from gti_framework.search.config import DEFAULT_CONFIG, SearchConfig
from gti_framework.search.move import Move, Rule
from gti_framework.selection import tuning
from gti_framework.selection.candidate import Candidate, select_best_candidate
from gti_framework.selection.criterion import MODEL_CLASS_PENALTY_EDGES, SCORE_TOLERANCE, InformationCriterion
from gti_framework.selection.likelihood import Likelihood
from gti_framework.selection.operation_budget import OperationBudget

# The rules of the moves that find stable and unstable graphs of the undirected SEM.
STABLE_RULES = {Rule.STABLE_FIT, Rule.NOISE_MODEL_WARM_START, Rule.FACTOR_COUNT_WARM_START}
UNSTABLE_RULES = {Rule.SIGN_SEARCH, Rule.COMPLETE_GRAPH, Rule.RANDOM_RESTARTS, Rule.RECIPROCAL_EDGES}
TIME_LIMIT_REACHED = "the time limit was reached"
NO_IMPROVEMENT = "no move improved the score"


class Schedule:
    """Decides which moves run on which branch, how often, and which further branches are opened.

    Attributes
    ----------
    branches : list of Branch
        The branches that have been opened, in order. The driver appends to it.
    """

    def __init__(
        self, context: Context, budget: OperationBudget, config: SearchConfig = DEFAULT_CONFIG
    ) -> None:
        self.context, self.budget, self.config = context, budget, config
        self.branches: list[Branch] = []
        self._last_warm_starts: dict[Branch, Candidate] = {}
        self._sign_searched: set[Branch] = set()
        self._used_neighbors: set[tuple[Branch, Branch]] = set()
        self._dominance_tests: dict[Branch, tuple[Candidate, bool]] = {}

    # ---- Comparisons between branches

    @property
    def candidates(self) -> list[Candidate]:
        """The candidates of all branches."""
        return [candidate for branch in self.branches for candidate in branch.fits]

    @property
    def best_branch(self) -> Branch | None:
        """The branch that holds the lowest score, or None before the first candidate."""
        fitted = [branch for branch in self.branches if branch.fits]
        return min(fitted, key=lambda branch: min(fit.score for fit in branch.fits), default=None)

    def is_dominated(self, branch: Branch) -> bool:
        """Return whether another branch explains the data, and `branch` would gain little on its graph."""
        best = self.best_branch
        if best is None or best is branch or self._may_hide_sparser_graph(best, branch):
            return False
        if best.best.score > select_best_candidate(best.fits).score + TIE_MARGIN:
            return False
        # With known noise even a complete graph can fail the fit test, so passing it is enough.
        if not best.explains_data and (best.likelihood.n_parameters or not passes_fit_test(best.best)):
            return False
        extra_count = branch.likelihood.n_parameters - best.likelihood.n_parameters
        if extra_count <= 0:
            return not (extra_count and branch.fits and self._is_within_margin(branch, branch.best))
        test = self._dominance_tests.get(branch)
        if test is None or test[0] is not best.best:
            loss = best.best.point.loss
            saving = loss - branch.likelihood.rough_loss(branch.convert_shift(best.best))
            deviance = 2 * best.selector.criterion.compute_sample_weight(loss) * saving
            test = best.best, not deviance > self.config.min_deviance_per_parameter * extra_count
            self._dominance_tests[branch] = test
        return test[1]

    def _may_hide_sparser_graph(self, best: Branch, branch: Branch) -> bool:
        """With free variances a wrong directed graph passes the fit test too, if it is cyclic or dense."""
        if branch.likelihood.symmetric or not branch.traits.has_feedback_evidence:
            return False
        if best.likelihood.n_chosen_factors or best.likelihood.n_parameters <= branch.likelihood.n_parameters:
            return False
        return best.best.point.cyclic or (
            self._is_best_graph_dense(branch) and not branch.selector.constraints.acyclic
        )

    def _has_best_base_score(self, branch: Branch) -> bool:
        return bool(branch.fits) and (
            branch.best.base_score <= select_best_candidate(self.candidates).base_score
        )

    def _has_many_edges(self) -> bool:
        """Return whether the best graph has so many edges that they may replace latent factors."""
        return (
            self._count_best_edges() > self.config.dense_edges_per_node * self.branches[0].likelihood.n_nodes
        )

    def _is_best_graph_dense(self, branch: Branch) -> bool:
        """Return whether the best graph has so many and so strong edges that it may mimic a sparser one."""
        min_dependence = self.config.min_dependence_per_node * branch.likelihood.n_nodes
        return not self.candidates or (
            branch.likelihood.dependence > min_dependence and self._has_many_edges()
        )

    def _compute_max_base_score(self, branch: Branch) -> float:
        """Return the `base_score` below which a search on `branch` may still overtake the best graph."""
        best = (self.best_branch or branch).best
        scale = max(best.base_score, branch.selector.criterion.compute_complexity_penalty(best.n_edges))
        return best.base_score + self.config.relative_score_margin * scale

    def _is_within_margin(self, branch: Branch, candidate: Candidate) -> bool:
        return candidate.base_score < self._compute_max_base_score(branch)

    def _is_near_best_score(self, branch: Branch) -> bool:
        """Return whether a wrong node order could be all that keeps `branch` behind the best score."""
        max_score = (1 + self.config.relative_score_margin) * self.budget.best_score
        return bool(branch.fits) and branch.best.base_score < max_score

    # ---- Comparisons with the other models of `model="auto"`

    def find_other_models(self, scope: ModelScope = ModelScope.NONE) -> OtherModels:
        """Return what the other models have reached, and make their score the one to beat."""
        other_models = self.context.find_other_models(scope)
        self.budget.best_score = min(self.budget.best_score, other_models.score)
        return other_models

    def _is_behind_other_models(self, margin_edges: float = 0.0) -> bool:
        """Return whether another model leads by more than `margin_edges` edge penalties."""
        if not self.candidates:
            return math.isfinite(self.find_other_models().score)
        best = select_best_candidate(self.candidates)
        return best.score > self.find_other_models().score + margin_edges * best.criterion.edge_penalty

    def can_be_result(self) -> bool:
        """Return whether the best graph can win, and so needs converged weights, also those of groups."""
        is_comparison_only = self.find_other_models().is_comparison_only
        return not (is_comparison_only or self._is_behind_other_models(MODEL_CLASS_PENALTY_EDGES))

    def is_excluded_by_other_models(self, branch: Branch, move: Move) -> bool:
        """Return whether a better graph rules out those that `move` would find. This may fit other models."""
        best = self.best_branch
        if move.rule not in STABLE_RULES | UNSTABLE_RULES or (best and _is_explained_by_feedback(best)):
            return False
        is_sign_search, scope = move.rule is Rule.SIGN_SEARCH, ModelScope.UNDIRECTED
        is_restart = is_sign_search and branch in self._sign_searched
        if is_sign_search and branch.phase is SearchPhase.SHORT and branch in self.branches[: 2 - is_restart]:
            # These first runs find most unstable graphs, and cost less than the Markov network of one.
            scope = ModelScope.NONE
        elif is_restart and not (best and best.explains_data):
            scope = ModelScope.DAG
        other_models = self.find_other_models(scope)
        if move.rule in STABLE_RULES:
            return other_models.excludes_stable
        return other_models.excludes_unstable or (is_restart and self._is_sparse_and_stable(branch))

    def _count_best_edges(self) -> int:
        """Return the number of edges between nodes in the best graph of all models."""
        if self._is_behind_other_models():
            return self.find_other_models().edge_count
        best = select_best_candidate(self.candidates)
        return int(np.sum(np.max(best.edges, axis=0) < best.dimensions.n_nodes))

    def _is_sparse_and_stable(self, branch: Branch) -> bool:
        """Return whether the best graph of all models is stable, and too sparse to mimic an unstable one."""
        likelihood, candidates = branch.likelihood, self.candidates
        if likelihood.exact or branch.selector.constraints.stable is False:
            return False
        is_stable = self._is_behind_other_models() or (
            candidates and not select_best_candidate(candidates).point.unstable
        )
        max_edge_count = min(
            tuning.SPARSE_EDGES_PER_NODE * likelihood.n_nodes, DENSE_MOMENT_FRACTION * likelihood.n_moments
        )
        return bool(is_stable) and self._count_best_edges() <= max_edge_count

    # ---- Phases

    def compute_operation_limit(self, branch: Branch, phase_count: float) -> float:
        """Return the operation count that ends the rounds of `branch` after `phase_count` short phases."""
        step_count = self.config.steps_per_phase + branch.likelihood.n_nodes**2
        return self.budget.operation_count + phase_count * step_count * tuning.OPERATIONS_PER_STEP

    def is_improvement(self, branch: Branch, candidate: Candidate) -> bool:
        """Return whether `candidate` lowers the `base_score` of `branch` enough to reset the stall counts."""
        # Where no graph explains the data, small improvements go on for long and lead nowhere.
        threshold = (
            tuning.MIN_SCORE_IMPROVEMENT
            if branch.explains_data
            else branch.selector.criterion.edge_penalty / 2
        )
        threshold = max(threshold, (candidate.score - self.budget.best_score) / tuning.EXTRAPOLATION_STEPS)
        return not branch.fits or candidate.base_score < branch.best.base_score - threshold

    def describe_stop(self, best: Candidate, has_converged: bool) -> str:
        """Return why the search ended at `best`. `has_converged` is False if the operations ran out."""
        if self.budget.time_budget.expired:
            return TIME_LIMIT_REACHED
        if explains_data(best) and best.likelihood.testable:
            return "the graph explains the data"
        return NO_IMPROVEMENT if has_converged else "the operation budget was used up"

    # ---- Which branches are opened

    def can_add_factors(self, factor_count: int) -> bool:
        """Return whether branches with more than `factor_count` latent factors may be opened."""
        if not self.candidates or self.context.refine == "local" or self.budget.time_budget.expired:
            return False
        # A factor would always win beside a tree, by standing in for the edges that the tree excludes.
        if self.branches[0].selector.constraints.tree:
            return False
        # A model far behind another needs no more factors than that one, unless a dense graph mimics them.
        return (
            not self._is_behind_other_models(self.config.score_margin_edges)
            or factor_count < self.find_other_models().factor_count
            or self._is_best_graph_dense(self.branches[0])
        )

    def can_reach_score(self, branch: Branch, edge_count: int = 0) -> bool:
        """Return whether the penalties of `branch` with `edge_count` edges leave it a chance to win."""
        return branch.selector.criterion.compute_score_bound(edge_count) <= self.budget.best_score

    def find_spectral_factor_count(self, likelihood: Likelihood) -> int:
        """Return how many factors explain the data without edges nearly as well as the best graph, or 0.

        Edges can mimic several factors so well that no single factor improves on them.
        """
        if not (best := self.best_branch) or likelihood.exact:
            return 0
        if self._is_behind_other_models() and self.find_other_models().factor_count:
            return self.find_other_models().factor_count
        count, score, base_score = 0, math.inf, math.inf
        while extended := likelihood.richer():
            criterion = InformationCriterion(likelihood := extended, best.selector.constraints)
            terms = criterion.compute_terms(likelihood.estimate_factor_loss(), 0)
            if not terms.total < score:
                break
            count, score, base_score = likelihood.n_chosen_factors, terms.total, terms.base
        # Only the edges of a dense graph can save what the penalties of so many factors cost.
        if self._has_many_edges():
            return count if base_score < self._compute_max_base_score(best) else 0
        margin = self.config.relative_score_margin * best.best.excess_score
        return count if score < best.best.score + margin else 0

    def should_add_factor(self, branch: Branch, previous_score: float, spectral_count: int) -> bool:
        """Return whether to try one factor more than `branch`, given the best score before it.

        The first of several factors may not earn its penalty although all of them together do. So the
        margin is wider below `spectral_count`, the result of `find_spectral_factor_count`.
        """
        is_below_count = branch.likelihood.n_chosen_factors < spectral_count
        if not branch.fits:
            return is_below_count
        config, edge_penalty = self.config, branch.selector.criterion.edge_penalty
        previous_base_score = min(other.base_score for other in self.candidates if other not in branch.fits)
        if branch.best.base_score < previous_base_score - config.score_margin_edges * edge_penalty:
            return True
        is_dense_graph = self._is_best_graph_dense(branch)
        margin = config.dense_factor_margin_edges if is_dense_graph else config.score_margin_edges
        margin *= edge_penalty
        if is_below_count:
            margin = max(margin, config.relative_score_margin * abs(branch.best.score))
        return select_best_candidate(branch.fits).score <= previous_score + margin

    def get_promising_factor_count(self) -> int:
        """Return the selected number of factors with which to try the simpler noise models; 0 for none."""
        accepted = [one for one in self.branches if one.explains_data and self._has_best_base_score(one)]
        counts = [branch.likelihood.n_chosen_factors for branch in (self.best_branch, *accepted) if branch]
        return next(filter(None, counts), 0)

    def should_reselect_factor_count(self, branch: Branch) -> bool:
        """Return whether to select the number of factors again under the simpler noise model of `branch`."""
        # A wrong node order can hide that the simpler noise model fits.
        is_promising = not branch.likelihood.symmetric and self._is_near_best_score(branch)
        return branch is self.best_branch or is_promising

    def find_models_beside_filter(self, start: Candidate, scaled_score: float) -> OtherModels:
        """Return what the other models have reached, given the filter's best unfitted `start`.

        The Markov network of a diffusion is dense and converges slowly. So it is not fitted first if `start`
        nearly fits, or is far below `scaled_score`, the `excess_score` of the form with node scales.
        """
        is_leading = start.excess_score < (1 - self.config.relative_score_margin) * scaled_score
        is_close = compute_fit_test(start).effect_size <= self.config.close_fit_max_rmsea
        return self.find_other_models(ModelScope.NONE if is_leading or is_close else ModelScope.UNDIRECTED)

    def can_filter_win(
        self, candidate: Candidate, gain_fraction: float = 0.0, is_penalized: bool = True
    ) -> bool:
        """Return whether the filter wins once the `excess_score` of `candidate` falls by `gain_fraction`.

        A further edge penalty allows for the parameters that a named exponent saves.
        """
        margin = (1 - MODEL_CLASS_PENALTY_EDGES * is_penalized) * candidate.criterion.edge_penalty
        return (
            candidate.score - gain_fraction * candidate.excess_score < self.find_other_models().score + margin
        )

    def can_form_win(self, start: Candidate, has_node_scales: bool, is_laplacian: bool) -> bool:
        """Return whether a form of the filter may beat the other models from its unfitted `start`."""
        # With node scales the filter contains the Markov network, whose optimum is already known.
        gain_fraction = 0.0 if has_node_scales else self.config.filter_gain_fraction
        return self.can_filter_win(start, gain_fraction, not is_laplacian)

    def should_fit_form(self, start: Candidate, starts: Sequence[Candidate]) -> bool:
        """Return whether to fit the weights of a filter's `start` before ranking all `starts`, best first."""
        max_score = starts[0].score + self.config.relative_score_margin * starts[0].excess_score
        return len(starts) > 1 and max(start.score, starts[1].score) < max_score

    def should_open_form(self, start: Candidate, best_start: Candidate) -> bool:
        """Return whether to search a form of the graph filter, given its `start` and the best form's."""
        if (best := self.best_branch) is None:
            return True
        margin = self._compute_variant_margin(best) * (
            1 if best.explains_data else self.config.start_margin_factor
        )
        if start.score >= best_start.score + margin or self.budget.time_budget.expired:
            return False
        # If `best` fails the fit test, the Markov network's score decides whether further forms can win.
        if not (best.explains_data or start.likelihood.n_chosen_factors):
            self.find_other_models(ModelScope.UNDIRECTED)
        return True

    def _compute_variant_margin(self, best: Branch) -> float:
        """Return how much edge selection may lower the score of another variant of the filter of `best`.

        If `best` explains the data, its deviance is sampling error, which no selection removes.
        """
        penalty = best.selector.criterion.compute_complexity_penalty(best.best.n_edges)
        scale = penalty if best.explains_data else best.best.excess_score
        return self.config.relative_score_margin * scale

    def _needs_variant_selection(self, branch: Branch, is_restriction: bool) -> bool:
        """Return whether edge selection may let a variant of the filter, whose weights are fitted, win."""
        if not branch.fits or branch.phase is SearchPhase.LONG or (best := self.best_branch) is None:
            return False
        edge_penalty = branch.selector.criterion.edge_penalty
        margin = (
            self.config.score_margin_edges * edge_penalty
            if is_restriction
            else self._compute_variant_margin(best)
        )
        # A start may have many more edges than its variant needs.
        surplus_count = max(branch.best.n_edges - best.best.n_edges, 0)
        if branch.best.score > best.best.score + margin + surplus_count * edge_penalty:
            return False
        return self.can_filter_win(
            branch.best, self.config.filter_gain_fraction, not passes_fit_test(branch.best)
        )

    def should_retry_with_factor(self) -> bool:
        """Return whether to compare the forms of the graph filter again with one latent factor."""
        return self.can_add_factors(0) and not explains_data(select_best_candidate(self.candidates))

    def should_add_noise(self, best: Candidate) -> bool:
        """Return whether to add measurement noise to `best`, a graph filter with a scale for each node.

        That noise is proportional to the scales. Far from a fit it only mimics latent factors, slowly.
        """
        is_close = compute_fit_test(best).effect_size <= self.config.close_fit_max_rmsea
        return is_close and not self.budget.time_budget.expired

    def should_open_restriction(self, restricted: Branch, general: Candidate) -> bool:
        """Return whether the parameters that `restricted` saves on `general` could give the best score."""
        criteria = general.criterion, restricted.selector.criterion
        penalty, restricted_penalty = (one.compute_complexity_penalty(general.n_edges) for one in criteria)
        min_score = general.score - penalty + restricted_penalty + SCORE_TOLERANCE
        return min_score < self.budget.best_score and not self.budget.time_budget.expired

    def is_settled(self, branch: Branch) -> bool:
        """Return whether `branch` has the best score and explains the data."""
        return branch.explains_data and branch is self.best_branch

    # ---- Which moves run

    def get_stall_limit(self, branch: Branch, move: Move) -> int:
        """Return the number of consecutive stalls after which `move` stops on `branch`; 0 skips it."""
        is_long_phase = branch.phase is SearchPhase.LONG
        match move.rule:
            case Rule.DEFAULT:
                if move.stage == "start" and branch.likelihood.n_chosen_factors and branch.fits:
                    return self._needs_cold_start(branch)
                return 0 if self.is_dominated(branch) else move.patience(branch)
            case Rule.ONCE:
                return 1
            case Rule.VARIANT_SELECTION | Rule.RESTRICTION_SELECTION:
                return self._needs_variant_selection(branch, move.rule is Rule.RESTRICTION_SELECTION)
            case Rule.UNTIL_EXPLAINED:
                return not (branch.explains_data or self.is_dominated(branch))
            case Rule.NOISE_MODEL_WARM_START:
                return branch.run_counts[move] + 1 if self._find_general_candidate(branch) else 0
            case Rule.FACTOR_COUNT_WARM_START:
                is_skipped = not branch.fits and self.is_dominated(branch)
                return 2 if not is_skipped and self._find_factor_neighbor(branch) else 0
            case Rule.RANDOM_RESTARTS:
                return self._is_small(branch) and not self.is_dominated(branch)
            case Rule.STABLE_FIT:
                return self._needs_stable_fit(branch)
            case Rule.SIGN_SEARCH:
                return self._limit_sign_search(branch)
            case Rule.RECIPROCAL_EDGES:
                return is_long_phase and branch is self.best_branch
            case Rule.COMPLETE_GRAPH:
                return self._limit_complete_graph_fits(branch)
            case Rule.INITIAL_ORDER:
                return self._needs_initial_order(branch)
            case Rule.SIMPLER_NOISE_ORDER:
                return self._is_near_best_score(branch) and not branch.explains_data
            case Rule.ORDER_RESTARTS:
                return self._limit_order_restarts(branch, move)
            case Rule.CYCLE_SEARCH:
                return self._limit_cycle_search(branch, move)
            case Rule.EXACT_DAG:
                return is_long_phase and self._needs_exact_dag(branch)
            case Rule.ROOT_SEARCH:
                return self._limit_root_search(branch, move)
            case Rule.COMMUTING_GRAPH:
                return (
                    not branch.run_counts[move]
                    if branch.explains_data
                    else self.config.commuting_graph_stalls
                )
            case Rule.ALL_PAIRS:
                return self._is_small(branch) or not branch.explains_data

    def start_run(self, branch: Branch, move: Move) -> RunOptions:
        """Record that `move` starts a run on `branch`, and return the options of that run."""
        config, n = self.config, branch.likelihood.n_nodes
        # Extending a DAG by cycles is expensive, so at first only the likeliest noise model does it.
        traits = branch.traits
        is_likeliest = branch is self.branches[0] if traits.has_feedback_evidence else traits.is_most_general
        options = RunOptions(may_add_cycles=is_likeliest or branch.phase is not SearchPhase.INITIAL)
        match move.rule:
            case Rule.NOISE_MODEL_WARM_START if candidate := self._find_general_candidate(branch):
                self._last_warm_starts[branch] = candidate
                max_score = candidate.base_score + config.relative_score_margin * candidate.excess_score
                return replace(options, warm_start=candidate, max_base_score=max_score)
            case Rule.FACTOR_COUNT_WARM_START if neighbor := self._find_factor_neighbor(branch):
                self._used_neighbors.add((branch, neighbor))
                return replace(options, warm_start=next(_iterate_stable(neighbor)))
            case Rule.RANDOM_RESTARTS:
                is_exact = branch.likelihood.exact
                return replace(
                    options, restart_count=config.exact_random_starts if is_exact else config.random_starts
                )
            case Rule.SIGN_SEARCH:
                self._sign_searched.add(branch)
                restart_count = config.short_phase_stalls if n <= config.full_effort_max_nodes else 0
                return replace(options, restart_count=restart_count, is_thorough=self._is_small(branch))
            case Rule.COMPLETE_GRAPH:
                limit = self.compute_operation_limit(branch, config.long_phase_multiplier)
                return replace(options, is_thorough=branch.phase is SearchPhase.LONG, operation_limit=limit)
            case Rule.INITIAL_ORDER | Rule.SIMPLER_NOISE_ORDER:
                return replace(options, is_thorough=n <= config.full_effort_max_nodes)
            case Rule.ORDER_RESTARTS if self.find_other_models().is_comparison_only:
                return replace(options, restart_count=0)
            case Rule.ORDER_RESTARTS:
                # Small problems are cheap, and on real data their local optima differ widely.
                is_thorough = not branch.explains_data and self._is_best_graph_dense(branch)
                restart_count = min(
                    config.order_restart_budget // n**2, n if is_thorough else config.max_order_restarts
                )
                restart_count *= is_thorough or branch.explains_data or branch.run_counts[move] == 1
                return replace(options, restart_count=restart_count, is_thorough=is_thorough)
            case Rule.EXACT_DAG:
                return replace(options, restart_count=config.max_exact_dag_solves)
            case Rule.ROOT_SEARCH:
                return replace(options, is_thorough=branch.run_counts[move] == config.max_root_runs)
        return options

    def repeats_in_second_pass(self, branch: Branch, move: Move) -> bool:
        """Return whether `move` runs once more when `branch` gets its allowance for model error."""
        if move.rule is Rule.EXACT_DAG:
            return branch.run_counts[move] > 0
        return move.rule is Rule.ORDER_RESTARTS and not branch.best.point.cyclic

    def _is_small(self, branch: Branch) -> bool:
        return branch.likelihood.n_nodes <= self.config.small_graph_max_nodes

    def _limit_rounds(self, branch: Branch, accepted_stalls: int, is_promising: bool = True) -> int:
        """Return the stall limit of a round move.

        It is `accepted_stalls` once the data are explained. The long phase's needs `is_promising`.
        """
        config, n = self.config, branch.likelihood.n_nodes
        is_first_accepted = branch is self.branches[0] and branch.explains_data and branch.likelihood.testable
        if self.is_dominated(branch) or (branch.phase is SearchPhase.INITIAL and not is_first_accepted):
            return 0
        scale = min(config.full_effort_max_nodes / n, 1)
        if branch.explains_data and (p_value := compute_fit_test(branch.best).p_value) is not None:
            limit = scale * max(
                accepted_stalls * (n < config.large_graph_min_nodes),
                config.marginal_fit_stalls * (p_value < config.marginal_p_value),
            )
        elif branch.phase is SearchPhase.LONG and is_promising and not branch.explains_data:
            limit = scale * config.long_phase_stalls
        else:
            limit = config.short_phase_stalls * min(2 * scale, 1)
        return min(math.ceil(limit), 2 * n)

    # ---- Warm starts

    def _needs_cold_start(self, branch: Branch) -> bool:
        """Return whether edges that replaced a missing factor may have biased the warm start of `branch`."""
        return branch is self.best_branch or (not branch.explains_data and self._has_many_edges())

    def _find_general_candidate(self, branch: Branch) -> Candidate | None:
        """Return the best graph if it is new to `branch`, with its factors and a more general noise model."""
        best = self.best_branch
        if best is None or best is branch or best.best is self._last_warm_starts.get(branch):
            return None
        own, other = branch.likelihood, best.likelihood
        is_nested = own.n_parameters <= other.n_parameters and own.n_chosen_factors == other.n_chosen_factors
        return best.best if is_nested else None

    def _find_factor_neighbor(self, branch: Branch) -> Branch | None:
        """Return an unused adjacent branch with a stable candidate and one factor fewer or more."""
        index, best, count = self.branches.index(branch), self.best_branch, branch.likelihood.n_chosen_factors
        neighbors = self.branches[:index][-1:]
        # Removing a factor from a graph pays only towards a count that is winning.
        if best and 0 < best.likelihood.n_chosen_factors <= count + 1:
            neighbors += filter(self._has_best_base_score, self.branches[index + 1 : index + 2])
        for neighbor in neighbors:
            is_adjacent = abs(neighbor.likelihood.n_chosen_factors - count) == 1
            if (
                is_adjacent
                and (branch, neighbor) not in self._used_neighbors
                and any(_iterate_stable(neighbor))
            ):
                return neighbor
        return None

    # ---- Undirected graphs

    def _needs_stable_fit(self, branch: Branch) -> bool:
        """The stable fit converges slowly if the true graph is unstable, so it runs only where it can win."""
        best, traits = self.best_branch, branch.traits
        if traits.factor_count and branch.fits:
            return best is branch and not branch.explains_data
        if traits.factor_count or traits.is_stable_only or (best and traits.has_few_rows):
            return not self.is_dominated(branch)
        if best is None or best.best.dispersion > 1 or is_dense(best.best):
            return traits.is_most_general
        if best.best.point.unstable:
            max_edge_count = (best.best.n_edges + MODEL_CLASS_PENALTY_EDGES) / self.config.sparser_edge_ratio
            return best.stable_edge_count < max_edge_count
        return not self.is_dominated(branch) and (traits.is_most_general or best.explains_data)

    def _limit_sign_search(self, branch: Branch) -> int:
        config, likelihood, best = self.config, branch.likelihood, self.best_branch
        is_long_phase = branch.phase is SearchPhase.LONG
        # Signs that were found in the units of the columns need no second search without those units.
        is_found = best and best is not branch and select_best_candidate(best.fits).point.unstable
        if is_found and branch.traits.is_scale_invariant:
            return 0
        if not branch.traits.has_feedback_evidence and not (
            is_long_phase and self._has_best_base_score(branch) and branch.best.point.unstable
        ):
            # One short run still finds a stable graph with equal variances, and any obvious feedback.
            return branch is self.branches[0] and branch not in self._sign_searched
        is_nearly_complete = (
            branch.fits and branch.best.n_edges > config.sparser_edge_ratio * likelihood.n_pairs
        )
        if is_nearly_complete and passes_fit_test(branch.best):
            return self._limit_rounds(branch, 1, is_promising=False)
        accepted_stalls = 1
        if branch.traits.has_node_variances and branch.explains_data:
            # With free variances wrong signs pass the fit test too, with about the stable graph's edges.
            max_edge_count = max(
                tuning.SPARSE_EDGES_PER_NODE * likelihood.n_nodes, branch.stable_edge_count / 2
            )
            is_suspect = is_long_phase and branch.best.n_edges > max_edge_count
            accepted_stalls = config.long_phase_stalls if is_suspect else config.unequal_noise_stalls
        # The first runs rarely miss if no unstable graph comes near a sparse stable one: the model is wrong.
        is_promising = self._is_best_graph_dense(branch) or any(
            self._is_within_margin(branch, other.best)
            for other in self.branches
            if other.fits and other.best.point.unstable
        )
        return self._limit_rounds(branch, accepted_stalls, is_promising)

    def _limit_complete_graph_fits(self, branch: Branch) -> int:
        likelihood = branch.likelihood
        if branch.explains_data or self.is_dominated(branch):
            return 0
        if not self.can_reach_score(branch, likelihood.n_pairs // 2):
            return 0
        if branch.phase is not SearchPhase.LONG or (branch.fits and passes_fit_test(branch.best)):
            return 1
        # The thorough run takes seconds, and no sparse graph approximates a dense unstable one.
        return 1 + (
            not self.candidates or self._count_best_edges() > DENSE_MOMENT_FRACTION * likelihood.n_moments
        )

    # ---- Directed graphs

    def _has_redundant_factor(self, branch: Branch) -> bool:
        """Return whether the last factor of `branch` clearly loses, and gains little, on a sparse graph."""
        likelihood = branch.likelihood
        if not (branch.fits and likelihood.n_chosen_factors) or self._is_best_graph_dense(branch):
            return False
        if likelihood.n_nodes <= self.config.exact_dag_max_nodes:
            # In a small graph the warm start is uninformative, and a search is cheap.
            return False
        best = select_best_candidate(self.candidates)
        if branch.explains_data and best.likelihood.n_chosen_factors and not explains_data(best):
            return False
        margin = self.config.score_margin_edges * branch.selector.criterion.edge_penalty
        return branch.best.base_score > best.base_score - margin and branch.best.score > best.score + margin

    def _needs_initial_order(self, branch: Branch) -> bool:
        best, factor_count = self.best_branch, branch.traits.factor_count
        if branch.explains_data and not factor_count:
            return False
        # An unstable graph must also beat the best DAG under every noise model.
        if best is not None and best.best.point.unstable and not factor_count:
            return True
        return not (self.is_dominated(branch) or self._has_redundant_factor(branch))

    def _limit_order_restarts(self, branch: Branch, move: Move) -> int:
        is_acyclic, traits = branch.selector.constraints.acyclic, branch.traits
        if not (branch.fits and (branch.phase is SearchPhase.LONG or is_acyclic or traits.factor_count)):
            return 0
        if not self._is_within_margin(branch, branch.best) or self._has_redundant_factor(branch):
            return 0
        if self.find_other_models().is_comparison_only:
            return not branch.run_counts[move]
        # With factors or free variances, a wrong order explains the data too, with a few more edges.
        needs_check = traits.factor_count > 0 or (is_acyclic and traits.has_node_variances)
        limit = self._limit_rounds(branch, needs_check, is_promising=False)
        if not (branch.explains_data or self._is_best_graph_dense(branch)):
            # Any order of a sparse graph would fit if the model were right, so little can be gained.
            limit = min(limit, 1)
        return limit if is_acyclic else min(limit, needs_check or not branch.explains_data)

    def _limit_cycle_search(self, branch: Branch, move: Move) -> int:
        if not branch.fits or self.is_dominated(branch):
            return 0
        best, config = branch.best, self.config
        is_cyclic, is_near = best.point.cyclic, self._is_within_margin(branch, best)
        # If cycles gain little on a sparse DAG, the model is wrong and a longer search will not help.
        dag_score = min(other.acyclic_base_score for other in self.branches)
        has_gained = best.base_score < config.cyclic_score_ratio * dag_score
        is_leading = is_cyclic and best is select_best_candidate(self.candidates)
        if not (branch.traits.has_feedback_evidence or has_gained or is_leading or passes_fit_test(best)):
            # Without evidence of feedback, one run has to show a gain.
            is_due = is_near and self._has_best_base_score(branch) and not branch.run_counts[move]
            return min(self._limit_rounds(branch, best.n_edges > 0), is_due)
        is_promising = is_near and (has_gained or self._is_best_graph_dense(branch))
        return self._limit_rounds(
            branch, config.cyclic_stalls if is_cyclic else best.n_edges > 0, is_promising
        )

    def _needs_exact_dag(self, branch: Branch) -> bool:
        if self.context.named_solver or self.context.refine == "local":
            return True
        is_small = branch.likelihood.n_nodes <= self.config.exact_dag_max_nodes
        return is_small and not (self.is_dominated(branch) or self.find_other_models().is_comparison_only)

    # ---- Polynomial filters

    def _limit_root_search(self, branch: Branch, move: Move) -> int:
        config, run_count = self.config, branch.run_counts[move]
        if not branch.explains_data:
            return config.max_root_runs if run_count < config.max_root_runs else 0
        return (
            config.root_tie_stalls
            if self._is_small(branch) or branch.has_free_eigenvectors
            else not run_count
        )


def _is_explained_by_feedback(branch: Branch) -> bool:
    return branch.explains_data and branch.best.point.unstable


def _iterate_stable(branch: Branch) -> Iterator[Candidate]:
    return (candidate for candidate in branch.fits if not candidate.point.unstable)
