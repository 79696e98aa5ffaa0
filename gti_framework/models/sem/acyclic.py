"""The moves that search the orders of the nodes for the best DAG."""

import math
from collections.abc import Iterator

import numpy as np

from gti_framework.base.arrays import Mask, Matrix
from gti_framework.data.covariance import regress_covariance
from gti_framework.inference.fit_test import passes_fit_test
from gti_framework.models.sem.branch import SEMBranch
from gti_framework.models.sem.selector import get_sem_evaluation
from gti_framework.search.config import DEFAULT_CONFIG
from gti_framework.search.move import Move, Rule, StartingMove
from gti_framework.search.noise import KnownNoise
from gti_framework.search.orders.order_search import (
    OrderedDAG,
    OrderSearch,
    compute_min_variance_order,
    draw_random_order,
)
from gti_framework.search.orders.parents import INFINITE_PENALTY, NodeScore, compute_regression_weights
from gti_framework.search.orders.tuning import ORDER_TOLERANCE_EDGES
from gti_framework.selection import tuning
from gti_framework.selection.candidate import Candidate, select_best_candidate
from gti_framework.selection.criterion import SCORE_TOLERANCE

# The order search treats exact moments as this many samples. Edge selection then finds any weaker edges.
EXACT_SAMPLE_COUNT = 1e6


class OrderProblem:
    """The score of `branch` as a sum over nodes, with the latent factors of `reference` removed.

    `dispersion` is fixed. By default it is the lowest allowed, from which pruning can reach any other.
    """

    def __init__(
        self, branch: SEMBranch, reference: Candidate | None, dispersion: float | None = None
    ) -> None:
        likelihood, criterion, noise = branch.likelihood, branch.selector.criterion, branch.likelihood.noise
        self.branch, n = branch, likelihood.n_nodes
        edge_penalty = criterion.compute_marginal_penalty(reference.n_edges if reference else n)
        C, indices, fractions = likelihood.get_node_regressions(
            get_sem_evaluation(reference) if reference else None
        )
        self._deviations, variances = np.sqrt(C.diagonal(axis1=1, axis2=2)), C[indices, range(n), range(n)]
        sample_count = EXACT_SAMPLE_COUNT if likelihood.exact else likelihood.n_samples
        weight = sample_count / (dispersion or criterion.dispersion_bounds[0])
        # Each node's noise as a fraction of its variance, up to a common factor if the noise is unknown.
        noise_fractions = (noise.variances if isinstance(noise, KnownNoise) else variances.min()) / variances
        self.node_score = NodeScore(
            C / (self._deviations[:, :, None] * self._deviations[:, None]),
            indices,
            np.clip(criterion.prior_penalties[:n] + edge_penalty, -INFINITE_PENALTY, INFINITE_PENALTY),
            1 / fractions if noise.is_per_node else noise_fractions,
            noise.is_per_node,
            weight,
            branch.selector.constraints.nonnegative,
        )
        self.required = branch.selector.constraints.required[:n, :n]
        self.max_parents = likelihood.max_degree
        self.search = OrderSearch(self.node_score, self.max_parents, branch.selector.budget)
        self.tolerance = ORDER_TOLERANCE_EDGES * edge_penalty
        # A node that may pass positions costing a few extra edges crosses most barriers.
        self.barrier = tuning.BARRIER_SAMPLE_FRACTION * weight + tuning.BARRIER_EDGES * edge_penalty

    def fit_initial_dag(self, shift: Matrix | None) -> OrderedDAG:
        """Return the best parents in the order of `shift`, or else in that of least conditional variance."""
        node_score, noise = self.node_score, self.branch.likelihood.noise
        n, R = len(node_score.noise), node_score.correlations[0]
        if shift is None:
            C = R if len(R) == n else regress_covariance(R, range(n), range(n, len(R)))[1]
            if len(R) > n and (likelihood := self.branch.likelihood).data.singular:
                # All regressors together may fit exactly.
                C = likelihood.innovations.matrix / np.outer(*(likelihood.data.deviations[:n],) * 2)
            std = np.sqrt(C.diagonal())
            order = compute_min_variance_order(
                C / np.outer(std, std), node_score.noise / std**2, self.required
            )
        else:
            order = self.branch.selector.find_node_order(shift)
        dag = self.search.fit_order(order, None if shift is None else shift[:n] != 0)
        if not noise.is_known and not noise.is_per_node:
            node_score.noise[:] *= np.mean(dag.variances / node_score.noise)
            dag = self.search.fit_order(order, dag.parents)
        return dag

    def improve_dag(self, dag: OrderedDAG, max_stalled_sweeps: int, barrier: float = math.inf) -> OrderedDAG:
        """Walk among orders that nearly tie with that of `dag`, then descend to a local minimum."""
        rng, run_local_search = self.branch.rng, self.search.run_local_search
        dag = run_local_search(dag, rng, max_stalled_sweeps, self.tolerance, barrier)
        return run_local_search(dag, rng, 1, 0.0, barrier)

    def compute_shift(self, parents: Mask) -> Matrix:
        """Return the shift that holds each node's regression on its `parents`."""
        indices = self.node_score.matrix_indices
        shift, std = (
            compute_regression_weights(self.node_score.correlations, indices, parents),
            self._deviations[indices],
        )
        return self.branch.likelihood.pad_matrix(shift * std.diagonal()[:, None] / std)

    def iterate_candidates(self, dag: OrderedDAG) -> Iterator[Candidate]:
        """Yield the fit of `dag`, and the result of edge selection from it."""
        branch, likelihood, shift = self.branch, self.branch.likelihood, self.compute_shift(dag.parents)
        selector = branch.selector.restrict_to_order(shift)
        if (
            likelihood.noise.is_correlated
            or likelihood.exact
            or not math.isfinite((candidate := selector.fit_weights(shift)).score)
        ):
            candidate = selector.select_edges(shift, likelihood.pad_matrix(dag.parents) != 0)
        elif not (branch.run_options.may_add_cycles or passes_fit_test(candidate)):
            branch.record_dag(candidate)
        elif selector.constraints.acyclic and not likelihood.n_factors:
            # The order search chose the parents on this likelihood, but at a fixed dispersion.
            candidate = selector.toggle_edges(
                candidate, selector.create_edge_tests(candidate).find_edges_to_drop()
            )
        else:
            yield candidate
            branch.record_dag(candidate)
            candidate = selector.improve_candidate(candidate)
        yield candidate


class MinimumVarianceOrder(StartingMove[SEMBranch]):
    """Search from the order of least conditional variance, which is consistent under equal variances."""

    activity = "searching orders"

    def __init__(self, rule: Rule = Rule.INITIAL_ORDER) -> None:
        self.rule = rule

    def propose(self, branch: SEMBranch) -> Iterator[Candidate]:
        if branch.fits and branch.likelihood.n_factors:
            # Edges that replaced the missing factor bias the factors of a warm start, so try both.
            yield from self._search_orders(OrderProblem(branch, branch.best))
        yield from self._search_orders(OrderProblem(branch, None))

    def _search_orders(self, problem: OrderProblem) -> Iterator[Candidate]:
        branch, run_local_search = problem.branch, problem.search.run_local_search
        dag, n = problem.fit_initial_dag(None), branch.likelihood.n_nodes
        if problem.node_score.has_free_variance:
            max_stalled_sweeps = 1 + branch.run_options.is_thorough
            dag = run_local_search(dag, branch.rng, max_stalled_sweeps, problem.tolerance, problem.barrier)
            if dag.parents[:, :n].sum() > 2 * tuning.SPARSE_EDGES_PER_NODE * n:
                # Denser graphs have higher barriers.
                dag = run_local_search(dag, branch.rng, 2, problem.tolerance)
        yield from problem.iterate_candidates(problem.improve_dag(dag, 0, problem.barrier))


class OrderRestarts(Move[SEMBranch]):
    """Search from the order of the best graph and from random orders, with its dispersion and factors."""

    activity = "searching orders"
    rule = Rule.ORDER_RESTARTS

    def propose(self, branch: SEMBranch) -> Iterator[Candidate]:
        best, options = select_best_candidate(branch.fits), branch.run_options
        problem = OrderProblem(branch, best, best.dispersion)
        dag = problem.improve_dag(problem.fit_initial_dag(best.shift), DEFAULT_CONFIG.max_stalled_sweeps)
        for _ in range(options.restart_count * problem.node_score.has_free_variance):
            other = problem.search.fit_order(draw_random_order(branch.rng, problem.required))
            other = problem.search.run_local_search(other, branch.rng, 1)
            if options.is_thorough:
                other = problem.improve_dag(other, DEFAULT_CONFIG.max_stalled_sweeps)
            dag = other if other.costs.sum() < dag.costs.sum() - SCORE_TOLERANCE else dag
        if branch.likelihood.n_factors or (dag.parents != (best.shift[: len(dag.parents)] != 0)).any():
            yield from problem.iterate_candidates(dag)
