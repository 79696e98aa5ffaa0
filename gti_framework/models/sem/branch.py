"""A branch of the SEM, with the manifold of whitening matrices that its moves search."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.inference.ties import are_distinct
from gti_framework.models.sem.likelihood import SEMLikelihood
from gti_framework.models.sem.selector import SEMSelector, get_sem_evaluation
from gti_framework.search.branch import Branch
from gti_framework.search.move import SOLVER_START_ORIGIN, Rule, StartingMove, mask_largest
from gti_framework.search.noise import CorrelatedNoise, KnownNoise
from gti_framework.search.whitening.manifold import (
    RegularizedWhiteningManifold,
    WhiteningManifold,
    build_whitening_manifold,
)
from gti_framework.search.whitening.multi_start import MultiStartOptimizer
from gti_framework.search.whitening.problem import Iterate, SparseFactorizationProblem
from gti_framework.search.whitening.tuning import FEW_ROWS_DIAGONAL
from gti_framework.selection.candidate import Candidate

# Edge selection from an iterate starts with its significant entries, `SPARE_EDGES_PER_NODE` more, and at most
# `MAX_INITIAL_EDGES_PER_NODE`. A missing edge costs more Newton steps than a spare one.
SPARE_EDGES_PER_NODE, MAX_INITIAL_EDGES_PER_NODE = 0.25, 5


class SEMBranch(Branch):
    """The view of one noise model and factor count, with the workspace that the SEM's moves share."""

    likelihood: SEMLikelihood
    selector: SEMSelector
    _acyclic_base_score = math.inf
    _last_selection: tuple[Matrix, Candidate] | None = None
    _last_projection: tuple[Candidate, Iterate] | None = None

    @cached_property
    def factorization(self) -> SparseFactorizationProblem:
        """The problem of finding a sparse whitening matrix with a unit diagonal."""
        likelihood, constraints = self.likelihood, self.selector.constraints
        data, noise, n = likelihood.innovations, likelihood.noise, likelihood.n_nodes
        manifold: WhiteningManifold
        if data.has_few_rows:
            manifold = RegularizedWhiteningManifold.from_covariance(data)
        else:
            noise_covariance = noise.matrix if isinstance(noise, CorrelatedNoise) else None
            manifold = build_whitening_manifold(data.inverse_root, noise_covariance)
        allowed = ~constraints.forbidden[:n, :n]
        return SparseFactorizationProblem(
            manifold, likelihood.symmetric, noise, data.noise_level, allowed, constraints.nonnegative
        )

    @cached_property
    def optimizer(self) -> MultiStartOptimizer:
        """The optimizer of `factorization`. It starts from the positive definite root of the precision."""
        data, noise, problem = self.likelihood.innovations, self.likelihood.noise, self.factorization
        h = problem.manifold.column_scale
        inverse_std: Vector
        if isinstance(noise, KnownNoise):
            inverse_std = 1 / np.sqrt(noise.variances)
        elif data.has_few_rows:
            inverse_std = FEW_ROWS_DIAGONAL * noise.compute_reference_inverse_std(h)
        elif problem.symmetric:
            inverse_std = noise.compute_reference_inverse_std(h)
            inverse_std = inverse_std / (inverse_std * h).max()
        else:
            # A DAG has det A = 1, and with cycles the N-th root of det A stays near one.
            inverse_std = np.full(len(h), np.exp(-data.log_det / (2 * len(h))))
        Z = problem.manifold.project_matrix(np.diag(inverse_std * h))
        if noise.is_per_node and not problem.symmetric:
            inverse_std = Z.diagonal() / h
        return MultiStartOptimizer(problem, Iterate(Z, inverse_std), self.rng, self.selector.budget)

    @property
    def best_graph(self) -> Matrix:
        """The shift of `best` among the nodes, without regressors, shape (N, N)."""
        return get_sem_evaluation(self.best).graph

    @property
    def best_iterate(self) -> Iterate:
        """The projection of `best` on the manifold."""
        if self._last_projection is None or self._last_projection[0] is not self.best:
            inverse_std = get_sem_evaluation(self.best).inverse_noise_std
            self._last_projection = self.best, self.factorization.project_graph(self.best_graph, inverse_std)
        return self._last_projection[1]

    @cached_property
    def stable_edge_count(self) -> float:
        """The estimated edge count of the positive definite root."""
        Z, problem = self.optimizer.initial_iterate.Z, self.factorization
        return problem.estimate_edge_count(Iterate(Z, np.abs(Z.diagonal()) / problem.manifold.column_scale))

    @property
    def acyclic_base_score(self) -> float:
        return self._acyclic_base_score

    def record_dag(self, candidate: Candidate) -> None:
        """Record the score of a DAG, against which the schedule measures the gain from cycles."""
        self._acyclic_base_score = min(self._acyclic_base_score, candidate.base_score)

    def select_from_iterate(self, iterate: Iterate) -> Candidate:
        """Run edge selection from the significant entries of `iterate`."""
        shift, significance = self.factorization.extract_graph(iterate)
        likelihood, selector, n = self.likelihood, self.selector, len(shift)
        entries_per_edge = 1 + likelihood.symmetric
        # The standard error of an entry is half a noise level.
        threshold = np.sqrt(np.log(n) / 2)
        edge_count = int(np.count_nonzero(significance > 2 * threshold)) // entries_per_edge
        edge_count = min(
            edge_count + int(SPARE_EDGES_PER_NODE * n) + 2, MAX_INITIAL_EDGES_PER_NODE * n, selector.max_edges
        )
        support = (significance > threshold) & mask_largest(significance, edge_count * entries_per_edge)
        scales = likelihood.noise.get_scale_vectors(iterate.inverse_noise_std, np.ones(n))[1]
        start = likelihood.add_regressor_weights(shift * support, scales, selector.criterion.edge_penalty)
        # A restart from the best graph often returns to the iterate that this graph came from.
        last = self._last_selection
        if last is None or ((start != 0) != (last[0] != 0)).any() or are_distinct(start, last[0]):
            last = self._last_selection = start, selector.select_edges(start)
        return last[1]


class SelectFromSolverAnswer(StartingMove[SEMBranch]):
    """Select edges from the significant entries of the solver's `shift`, which is dense."""

    origin = SOLVER_START_ORIGIN
    rule = Rule.UNTIL_EXPLAINED

    def __init__(self, shift: Matrix) -> None:
        self.shift = shift

    def propose(self, branch: SEMBranch) -> Iterator[Candidate]:
        candidate = branch.selector.evaluate_shift(self.shift / branch.likelihood.weight_units)
        evaluation = get_sem_evaluation(candidate)
        source = evaluation if math.isfinite(candidate.score) else branch.optimizer.initial_iterate
        yield branch.select_from_iterate(
            branch.factorization.project_graph(evaluation.graph, source.inverse_noise_std)
        )
