"""Lags for any model whose strategy has none of its own: a vector autoregression with the model's noise."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.base.text import format_count
from gti_framework.core.components import Context
from gti_framework.core.estimate import Estimate
from gti_framework.core.graph_options import GraphOptions
from gti_framework.data.moments import GroupMoments, Moments
from gti_framework.models.lags import stack_blocks, stack_estimate, unstack_estimate
from gti_framework.search.branch import Branch
from gti_framework.search.dense_graph import DenseGraph
from gti_framework.search.driver import Search
from gti_framework.search.execution import run_search
from gti_framework.search.move import StartFromShift
from gti_framework.search.orders.regression import regress_out_sparse
from gti_framework.search.plan import Decision, Kernels, plan_search
from gti_framework.search.strategy import SearchStrategy, Stages
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.constraints import EdgeConstraints
from gti_framework.selection.covariance import Covariance
from gti_framework.selection.lagged_likelihood import LaggedEvaluation, LaggedLikelihood
from gti_framework.selection.likelihood import Evaluation, Likelihood
from gti_framework.selection.selector import Selector


class LaggedStrategy(SearchStrategy[Moments]):
    """Runs the model's own search on the innovations of `data`, then selects all edges jointly from there.

    `create_strategy` returns the model's strategy for moments without lags.
    """

    def __init__(
        self,
        data: Moments,
        context: Context,
        options: GraphOptions,
        create_strategy: Callable[[Moments], SearchStrategy],
    ) -> None:
        super().__init__(data, context)
        self.options, self._joint, n = options, Covariance.from_moments(data.joint), len(data.nodes)
        self._weights, residual_covariance = regress_out_sparse(self._joint.matrix, n, data.n_samples)
        innovations, fitted_count = data.compute_innovations(), n * data.lag_count
        if self._joint.has_few_rows:
            innovations = innovations.with_covariance(residual_covariance)
        else:
            innovations = innovations.with_changes(
                n_rows=data.n_rows - fitted_count, n_samples=max(data.n_samples - fitted_count, 2)
            )
        self._innovations, self._inner = innovations, create_strategy(innovations)
        self._reference: Evaluation | None = None
        self._pilot_weights: Matrix | None = None

    @cached_property
    def _inner_graph(self) -> DenseGraph:
        graph = run_search(
            plan_search(self._inner, Decision(Kernels.DENSE, "the lags need the dense likelihood"))
        )
        assert isinstance(graph, DenseGraph)
        return graph

    def create_constraints(self, is_directed: bool) -> EdgeConstraints:
        n, graph, previous = len(self.data.nodes), self._inner_graph, self.context.previous
        constraints = EdgeConstraints.from_options(self.options, self.data, is_directed, self.data.lag_count)
        selector, forbidden = graph.branch.selector, constraints.forbidden.copy()
        if type(selector) is not Selector or selector.constraints.nonnegative > constraints.nonnegative:
            # Stepwise selection would ignore the model's own restrictions, such as those of a tree.
            forbidden[:n, :n] |= graph.candidate.shift == 0
        if previous:
            stacked = stack_estimate(previous, self.data.lag_count, len(forbidden), not is_directed)
            constraints = replace(constraints, previous=stacked != 0)
        return replace(constraints, forbidden=forbidden, stable=selector.constraints.stable)

    def compute_start(self) -> None:
        return None

    def iterate_branches(self, search: Search, stages: Stages) -> Iterator[Branch]:
        inner, likelihood = self._inner_graph.candidate, self._create_likelihood(self._joint)
        constraints = self.create_constraints(not likelihood.symmetric)
        # Regressions without the factors would start with many edges that only predict the factors.
        weights = self._weights * (likelihood.projector is None)
        start = stack_blocks(
            [inner.shift * inner.likelihood.weight_units, weights], likelihood.width, likelihood.symmetric
        )
        if likelihood.projector is not None:
            # The loadings of the innovations alone are imprecise enough to leave false lagged edges.
            selector = Selector(self.create_criterion(likelihood, constraints), search.budget)
            pilot = selector.select_edges(start / likelihood.weight_units)
            if math.isfinite((reference := likelihood.evaluate_residuals(pilot.shift)).loss):
                self._reference, start = reference, pilot.shift * likelihood.weight_units
                self._pilot_weights = start[: likelihood.n_nodes, likelihood.n_nodes :]
                likelihood = self._create_likelihood(self._joint)
        selector = Selector(self.create_criterion(likelihood, constraints), search.budget)
        yield search.create_branch(Branch, selector, [StartFromShift(start)])

    def create_group_likelihood(self, candidate: Candidate, group: GroupMoments) -> Likelihood:
        return self._create_likelihood(Covariance.from_moments(group.moments))

    def finalize_estimate(self, candidate: Candidate, estimate: Estimate) -> Estimate:
        assert isinstance(candidate.point, LaggedEvaluation)
        lag_count, inner = self.data.lag_count, self._inner_graph.candidate
        estimate = unstack_estimate(estimate, len(self.data.nodes), lag_count)
        parameters = {**inner.point.findings().get("parameters", {}), **estimate.parameters}
        final = self._inner.finalize_estimate(
            replace(inner, point=candidate.point.inner), replace(estimate, parameters=parameters)
        )
        by_group = final.by_group
        if by_group and estimate.by_group:
            # The model may rescale its own weights, but not the lagged ones.
            by_group = replace(
                by_group, weights=np.where(by_group.lags > 0, estimate.by_group.weights, by_group.weights)
            )
        description = f"{final.description or self.context.model.name}, with {format_count(lag_count, 'lag')}"
        return replace(final, by_group=by_group, description=description, covariance=estimate.covariance)

    def _create_likelihood(self, joint: Covariance) -> LaggedLikelihood:
        inner, n = self._inner_graph.candidate, len(self.data.nodes)
        moments = self._innovations.with_changes(n_rows=joint.n_rows, n_samples=joint.n_samples)

        def create_residual_likelihood(covariance: Matrix) -> Likelihood:
            residuals = GroupMoments(None, moments.with_covariance(covariance), np.ones(n), np.ones(n, bool))
            return self._inner.create_group_likelihood(inner, residuals)

        return LaggedLikelihood(
            joint,
            inner.likelihood,
            self._reference or inner.point,
            create_residual_likelihood,
            self._pilot_weights,
        )
