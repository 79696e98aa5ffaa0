"""The search strategy of the SEM: which noise models and factor counts compete, and with which moves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.core.components import Context
from gti_framework.core.estimate import Estimate
from gti_framework.data.moments import GroupMoments, Moments
from gti_framework.inference.selected_graph import SelectedGraph
from gti_framework.models.sem import spectral_estimator, undirected
from gti_framework.models.sem.acyclic import MinimumVarianceOrder, OrderRestarts
from gti_framework.models.sem.branch import SelectFromSolverAnswer, SEMBranch
from gti_framework.models.sem.cyclic import AddEdgesAndPrune, RotationSearch
from gti_framework.models.sem.dense import CompleteGraphFit
from gti_framework.models.sem.exact_dag import SolveBestDAG
from gti_framework.models.sem.likelihood import SEMLikelihood
from gti_framework.models.sem.non_gaussian.search import orient_by_noise
from gti_framework.models.sem.options import SEMOptions, build_noise_models, describe_model
from gti_framework.models.sem.orientation import SEMGraph, describe_orientation_evidence
from gti_framework.models.sem.parameterization import create_parameterizations
from gti_framework.models.sem.problem import SEMProblem
from gti_framework.models.sem.selector import SEMSelector
from gti_framework.search.branch import Branch, BranchTraits, SearchPhase
from gti_framework.search.driver import Search
from gti_framework.search.move import (
    Move,
    Rule,
    StartFromShift,
    WarmStartFromFactorCount,
    WarmStartFromNoiseModel,
)
from gti_framework.search.screened.parameterization import PrecisionParameterization
from gti_framework.search.strategy import SearchStrategy, Stages
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.constraints import EdgeConstraints
from gti_framework.selection.likelihood import Likelihood


class SEMStrategy(SearchStrategy[Moments]):
    """Opens a branch for each noise model, and selects the number of factors under the most general one."""

    fits_regressors = True

    def __init__(self, options: SEMOptions, data: Moments, context: Context) -> None:
        super().__init__(data, context)
        self.options, self.factors = options, options.factors

    @cached_property
    def problem(self) -> SEMProblem:
        return SEMProblem(self.options, self.data, self.context)

    @cached_property
    def parameterizations(self) -> Sequence[PrecisionParameterization]:
        return create_parameterizations(self.options, self.data)

    @property
    def needs_solver_start(self) -> bool:
        # The published estimator is exact there, even for a graph that is too dense for the moves.
        return self.data.exact and not self.options.directed

    @property
    def accepts_screened_start(self) -> bool:
        return not (self.data.exact or self.data.has_regressors)

    @property
    def has_weak_feedback(self) -> bool:
        return self.problem.has_weak_feedback

    @property
    def is_decomposable(self) -> bool:
        options = self.options
        if not options.acyclic or options.factors not in ("auto", 0) or options.interventions:
            return False
        return self.problem.likelihoods[-1].noise.is_per_node and not self.data.has_regressors

    @property
    def non_gaussian_conflict(self) -> str | None:
        if not self.options.non_gaussian:
            return "non_gaussian=False"
        if self.context.samples is None:
            return "the data are a covariance, not rows"
        if self.context.refine == "local" and self.options.non_gaussian == "auto":
            return "refine='local' runs no search"
        if self.context.samples.dynamic_factors:
            return "the rows contain latent factors that the moments do not"
        if self.data.ordinal_nodes:
            return "the noise of ordinal columns is latent (ordinal=False uses the observed values)"
        if self.options.non_gaussian == "auto" and self.data.has_discrete_noise:
            return "a binary column has no additive noise"
        conflict = self.options.non_gaussian_conflict
        return conflict and f"the noise cannot orient edges {conflict}"

    def create_constraints(self, is_directed: bool) -> EdgeConstraints:
        constraints, previous = (
            EdgeConstraints.from_options(self.options, self.data, is_directed),
            self.context.previous,
        )
        return replace(constraints, previous=previous.shift != 0 if previous else None)

    def compute_start(self) -> Estimate | None:
        innovations, noise = self.data.compute_innovations(), build_noise_models(self.options, self.data)[0]
        if not spectral_estimator.has_full_rank(innovations := innovations.with_row_mean_variance()):
            return None
        return Estimate(
            spectral_estimator.estimate_shift(innovations, noise, self.options, self.context.solve)
        )

    def iterate_branches(self, search: Search, stages: Stages) -> Iterator[Branch]:
        *simpler_likelihoods, general = likelihoods = self.problem.likelihoods
        create_branch, screened = partial(self._create_branch, search, stages), stages.screened_start
        if screened and (likelihood := general.with_factors(screened.parameters["loadings"].shape[1])):
            start = StartFromShift(self.problem.permute_to_internal(screened))
            yield create_branch(likelihood, [start] if likelihood.symmetric else [start, OrderRestarts()])
            yield from search.search_factor_counts(likelihood, create_branch)
        else:
            # A DAG is cheap to find, and shows which noise models deserve a search for cycles.
            phase = SearchPhase.SHORT if general.symmetric else SearchPhase.INITIAL
            yield from (create_branch(likelihood, phase=phase) for likelihood in likelihoods)
            search.start_short_phase()
            yield from search.search_factor_counts(general, create_branch)

        if not (factor_count := search.schedule.get_promising_factor_count()):
            return
        for simpler in filter(
            None, (likelihood.with_factors(factor_count) for likelihood in simpler_likelihoods)
        ):
            moves = (
                [] if simpler.symmetric else [MinimumVarianceOrder(Rule.SIMPLER_NOISE_ORDER), OrderRestarts()]
            )
            yield (branch := create_branch(simpler, moves))
            # A simpler noise model identifies the number of factors more sharply, and may select another.
            if not search.schedule.should_reselect_factor_count(branch):
                continue
            if not search.schedule.is_settled(branch):
                yield from search.search_factor_counts(simpler, create_branch)
            for count in range(factor_count - 1, 0, -1):
                if branch is not search.schedule.best_branch or not (fewer := simpler.with_factors(count)):
                    break
                yield (branch := create_branch(fewer))

    def _create_branch(
        self,
        search: Search,
        stages: Stages,
        likelihood: Likelihood,
        moves: Sequence[Move] | None = None,
        phase: SearchPhase = SearchPhase.SHORT,
    ) -> SEMBranch:
        assert isinstance(likelihood, SEMLikelihood)
        problem, general = self.problem, self.problem.likelihoods[-1]
        moves = [
            *(self._list_moves(likelihood, stages) if moves is None else moves),
            WarmStartFromNoiseModel(),
        ]
        if stages.solves_exact_dag and likelihood is general:
            moves.append(SolveBestDAG())
        traits = BranchTraits(
            has_node_variances=likelihood.noise.is_per_node,
            is_scale_invariant=likelihood.noise.is_scale_invariant(symmetric=True),
            is_most_general=likelihood.noise is general.noise,
            is_stable_only=likelihood.stable_only,
            has_few_rows=likelihood.data.has_few_rows,
            has_feedback_evidence=problem.has_feedback_evidence,
            factor_count=likelihood.n_factors,
        )
        selector = SEMSelector(self.create_criterion(likelihood, problem.constraints), search.budget)
        return search.create_branch(SEMBranch, selector, moves, traits, phase)

    def _list_moves(self, likelihood: SEMLikelihood, stages: Stages) -> list[Move]:
        problem, is_acyclic = self.problem, self.options.acyclic
        start: Matrix = np.zeros((likelihood.width,) * 2)
        if stages.solver_start:
            start = problem.permute_to_internal(stages.solver_start)
        if self.context.refine == "local":
            return [] if stages.solves_exact_dag else [SelectFromSolverAnswer(start)]

        moves: list[Move] = [] if problem.previous_shift is None else [StartFromShift(problem.previous_shift)]
        if likelihood.n_chosen_factors:
            moves.append(WarmStartFromFactorCount())
        # With latent factors the whitening manifold is unknown, so the moves that search it are left out.
        has_manifold = not likelihood.n_factors
        if likelihood.symmetric and (likelihood.stable_only or not has_manifold):
            return [*moves, undirected.StableFit()]
        if likelihood.symmetric:
            return [
                *moves,
                undirected.ExactStart(start),
                undirected.SignSearch(),
                undirected.RowExchange(likelihood.n_nodes),
                undirected.RandomRotation(),
                CompleteGraphFit(),
                undirected.RandomRestarts(),
                undirected.StableFit(),
                undirected.ReciprocalEdges(),
            ]
        moves += [MinimumVarianceOrder(), OrderRestarts()]
        if likelihood.data.has_few_rows:
            # With few rows, false edges lower a shared noise variance until each of them looks significant.
            moves.append(StartFromShift(np.zeros_like(start), rule=Rule.ONCE))
        if has_manifold and start.any():
            moves.append(SelectFromSolverAnswer(start))
        if has_manifold and (likelihood.noise.is_correlated or not is_acyclic):
            moves += [RotationSearch(), AddEdgesAndPrune()]
        if has_manifold and not is_acyclic:
            moves.append(undirected.RandomRestarts())
        return moves

    def create_group_likelihood(self, candidate: Candidate, group: GroupMoments) -> Likelihood:
        return self.problem.create_group_likelihood(cast(SEMLikelihood, candidate.likelihood), group)

    def select_graph(self, search: Search, best: Candidate, stages: Stages) -> SelectedGraph:
        def create_graph(candidate: Candidate) -> SEMGraph:
            graph = SEMGraph(
                search, candidate, self.problem.data, self.create_group_likelihood, self.finalize_estimate
            )
            graph.identified_directions = cast(SEMLikelihood, candidate.likelihood).identified_directions
            graph.allows_free_noise = self.problem.likelihoods[-1].noise.is_per_node
            return graph

        oriented = (
            orient_by_noise(self.problem, search, best, create_graph) if stages.orients_by_noise else None
        )
        return oriented or create_graph(best)

    def finalize_estimate(self, candidate: Candidate, estimate: Estimate) -> Estimate:
        likelihood = cast(SEMLikelihood, candidate.likelihood)
        if not likelihood.symmetric and not estimate.arrows_rest_on:
            estimate = replace(estimate, arrows_rest_on=describe_orientation_evidence(likelihood))
        description = describe_model(self.options, likelihood.noise, self.data.lag_count)
        return self.problem.restore_node_order(replace(estimate, description=description))
