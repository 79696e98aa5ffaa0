"""What screened selection of undirected graphs and of DAGs share: the loss, the score and latent factors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gti_framework.base.arrays import Indices, Vector
from gti_framework.core.budget import Budget
from gti_framework.core.components import Context
from gti_framework.data.moments import Moments
from gti_framework.search.plan import DENSE_MAX_NODES
from gti_framework.search.screened import tuning
from gti_framework.search.screened.parameterization import PrecisionParameterization
from gti_framework.search.screened.root_selection import get_root
from gti_framework.search.screened.roots import LatentFactors
from gti_framework.search.screened.rows import RootRows, normalize_rows
from gti_framework.search.screened.screening import screen_pairs
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.constraints import EdgeConstraints
from gti_framework.selection.criterion import InformationCriterion
from gti_framework.selection.dimensions import ModelDimensions
from gti_framework.selection.factors import has_factor_proxy
from gti_framework.selection.likelihood import Edges
from gti_framework.selection.model_error import ModelErrorAllowance

# The lower bound on a noise variance over its node's variance. Duplicate columns would make the loss −∞.
MIN_NOISE_FRACTION = 1e-6
# The absent pairs of each node that get a probability.
RANKED_PAIRS_PER_NODE = 8


@dataclass(frozen=True, eq=False)
class ScreenedGraph:
    """Edges with their fitted parameters. In a DAG, `order` holds each node's position in the order."""

    edges: Edges
    weights: Vector
    gains: Vector
    factors: LatentFactors
    order: Vector | None = None


@dataclass(frozen=True, eq=False)
class ScreenedPoint:
    """A graph and its loss under the parameterization and the number of factors of `selector`."""

    selector: ScreenedSelector
    graph: ScreenedGraph
    loss: float

    @property
    def shift(self) -> sparse.csr_array:
        return self.selector.build_matrix(self.graph.edges, self.graph.weights)


type ScreenedCandidate = Candidate[ScreenedPoint]


class FinalFit(NamedTuple):
    """A converged candidate, with each edge's partial information and, in a DAG, its reversal cost."""

    candidate: ScreenedCandidate
    information: Vector
    reversal_costs: Vector | None = None


class UntestableDimensions(ModelDimensions):
    """The dimensions of a fit whose loss is relative to independence, because log det C is unknown."""

    @property
    def testable(self) -> bool:
        return False


class ScreenedProblem:
    """The data and the constraints, with the quantities that all parameterizations share."""

    def __init__(
        self, data: Moments, constraints: EdgeConstraints, selects_factor_count: bool, context: Context
    ) -> None:
        self.data, self.constraints, self.context = data, constraints, context
        self.selects_factor_count = selects_factor_count
        self.root, self.variances, self.n_nodes = get_root(data), data.variances, len(data.nodes)
        self.required: Edges = np.divmod(np.flatnonzero(constraints.required), self.n_nodes)
        self.dependence = self.root.dependence or 0.0
        self.saturated_loss = (self.n_nodes + np.log(self.variances).sum()) / 2 - self.dependence

    def create_criterion(self, form: PrecisionParameterization, n_factors: int) -> InformationCriterion:
        """Return the criterion of the model `form` with `n_factors` latent factors."""
        dimensions_class = UntestableDimensions if self.root.dependence is None else ModelDimensions
        dimensions = dimensions_class(n := self.n_nodes, self.data.n_samples)
        n_gains = {"each": n, "shared": 1}[form.gains] if isinstance(form.gains, str) else 0
        dimensions.n_parameters = n_gains + n_factors * n - math.comb(n_factors, 2)
        dimensions.n_chosen_factors = n_factors * self.selects_factor_count
        dimensions.symmetric, dimensions.dependence = form.symmetric, max(self.dependence, 0)
        dimensions.n_rows, dimensions.error_inflation = self.data.n_rows, self.data.error_inflation
        return InformationCriterion(dimensions, self.constraints)


class ScreenedSelector(ABC):
    """Minimizes `criterion` for the parameterization `form` with `n_factors` latent factors."""

    def __init__(
        self,
        problem: ScreenedProblem,
        form: PrecisionParameterization,
        n_factors: int,
        criterion: InformationCriterion,
    ) -> None:
        self.problem, self.form, self.n_factors, self.n_nodes = problem, form, n_factors, problem.n_nodes
        self.constraints, self.budget = problem.constraints, problem.context.budget
        self.criterion = criterion
        self.has_free_variances = isinstance(form.gains, str) and form.gains == "each"

    @abstractmethod
    def iterate_candidates(self, graph: ScreenedGraph, first: bool = False) -> Iterator[ScreenedCandidate]:
        """Yield `graph` refitted, and then candidates of decreasing score.

        If `first`, one iteration of selection runs even after the deadline.
        """

    @abstractmethod
    def finalize_candidate(self, best: ScreenedCandidate) -> FinalFit:
        """Refit the weights of `best` with a tighter tolerance, and compute the information of its edges."""

    @abstractmethod
    def compute_information(self, graph: ScreenedGraph) -> tuple[ScreenedGraph, Vector]:
        """Return `graph`, refitted if that is needed, and the partial information of each of its weights."""

    def estimate_model_error(self, pilot: ScreenedCandidate) -> ModelErrorAllowance:
        """Return the allowance that the Wald statistics and the residual correlations of `pilot` imply."""
        graph, information = self.compute_information(pilot.point.graph)
        rows = self.compute_row_terms(self.build_operator(graph), graph, self.create_rows(graph))[-1]
        residuals = normalize_rows(rows.to_array(math.inf))
        correlations = residuals @ residuals.T
        correlations[self.constraints.forbidden] = correlations[mirror_edges(graph.edges)] = 0
        return ModelErrorAllowance(
            pilot.dimensions, graph.edges, graph.weights**2 * information, correlations, pilot.dispersion
        )

    @abstractmethod
    def test_pairs(self, graph: ScreenedGraph, information: Vector) -> tuple[Edges, Vector]:
        """Return the edges of `graph` and newly screened pairs, with their likelihood-ratio statistics.

        `information` is from `finalize_candidate`. This runs after the fit, so no time limit applies.
        """

    def screen_ranked_pairs(self, left: RootRows, right: RootRows, known: Edges) -> Edges:
        """Return the pairs beside `known` that `test_pairs` ranks, as in `screen_pairs`."""
        return screen_pairs(
            left, right, known, self.constraints.forbidden, RANKED_PAIRS_PER_NODE, 0.0, Budget()
        )

    def build_matrix(self, edges: Edges, values: Any) -> sparse.csr_array:
        """Return the sparse (N, N) matrix with `values` at `edges`, mirrored if the graph is undirected."""
        if self.form.symmetric:
            edges, values = mirror_edges(edges), np.tile(values, 2)
        return sparse.csr_array((values, edges), shape=(self.n_nodes,) * 2)

    def build_operator(self, graph: ScreenedGraph) -> sparse.csr_array:
        """Return A = I − S."""
        return self._identity - self.build_matrix(graph.edges, graph.weights)

    @cached_property
    def _identity(self) -> sparse.csr_array:
        return sparse.eye_array(self.n_nodes, format="csr")

    def create_rows(self, graph: ScreenedGraph) -> RootRows:
        """Return the rows of the root, deflated by the factors of `graph`."""
        return self.problem.root.create_rows(graph.factors)

    def compute_row_terms(self, A: sparse.csr_array, graph: ScreenedGraph, rows: RootRows) -> list[RootRows]:
        """Return the five terms of `PrecisionParameterization.rows`."""
        return rows.apply_function(lambda root: self.form.rows(A, graph.gains, root))

    def compute_residual_variances(self, graph: ScreenedGraph, A: sparse.csr_array) -> Vector:
        residuals = self.create_rows(graph).apply_operator(A)
        return residuals.compute_variances() + MIN_NOISE_FRACTION * self.problem.variances

    def compute_residual_powers(self, graph: ScreenedGraph, a: RootRows, b: RootRows) -> Vector:
        """Return each node's term of tr(RᵀKR), which is 1 at the optimal gains."""
        return a.compute_products(b) + MIN_NOISE_FRACTION * graph.gains**2 * self.problem.variances

    def compute_loss(self, graph: ScreenedGraph, powers: Vector, log_det: float = 0.0) -> float:
        logs = np.log(graph.factors.sizes).sum() - np.log(graph.gains).sum() - self.form.power * log_det
        return float(powers.sum() / 2 + logs - self.problem.saturated_loss)

    def create_candidate(self, graph: ScreenedGraph, loss: float) -> ScreenedCandidate:
        log_variance_spread = float(np.log(graph.gains**2).var()) if self.form.unit_bound else 0.0
        terms = self.criterion.compute_terms(
            loss,
            len(graph.weights),
            prior_penalty=self.criterion.sum_prior_penalties(graph.edges),
            noise_spread=log_variance_spread,
            has_factor_proxy=self.criterion.dimensions.n_chosen_factors > 0
            and has_factor_proxy(graph.factors.projections, graph.factors.sizes, self.problem.variances),
        )
        terms = terms._replace(complexity=terms.complexity - self._compute_loading_discount(graph.factors))
        return Candidate(self.criterion, ScreenedPoint(self, graph, loss), graph.edges, terms)

    def _compute_loading_discount(self, factors: LatentFactors) -> float:
        """Return by how much log T for each loading exceeds the penalty of the marginal likelihood.

        N loadings determine their own variance (s² − 1)/N, under which each costs 1 + log(1 + T(s² − 1)/N).
        With log T, hundreds of edges would be cheaper than a weak factor, such as a cell type. Smaller graphs
        keep log T, because their scores are compared with those of the dense search.
        """
        if (n := self.n_nodes) <= DENSE_MAX_NODES:
            return 0.0
        T = self.problem.data.n_samples
        return n * float(np.maximum(math.log(T) - 1 - np.log1p(T * (factors.sizes**2 - 1) / n), 0).sum())

    def compute_gains(self, variances: Vector) -> Vector:
        """Return the optimal gains for residuals with these `variances`."""
        if not isinstance(self.form.gains, str):
            return self.form.gains
        return (variances if self.has_free_variances else np.full(self.n_nodes, variances.mean())) ** -0.5

    def update_factors(
        self, graph: ScreenedGraph, A: sparse.csr_array, is_trial: bool = False
    ) -> ScreenedGraph:
        """Return `graph` with its optimal latent factors: the leading eigenvectors of RᵀKR.

        With an implicit root, the factors of a line search's trial are optimal only within their span.
        """
        root, (basis, projections, sizes) = self.problem.root, graph.factors
        if not self.n_factors:
            return replace(graph, factors=LatentFactors(basis[:, :0], projections[:, :0], sizes[:0]))
        if self.budget.expired and len(sizes) == self.n_factors:
            return graph
        if root.is_explicit or not is_trial:
            # The factors change little, so a small Krylov space of them and two components suffices.
            a, start = self.compute_row_terms(A, graph, root.create_rows())[2], 0
            block = root.compute_components(self.n_factors + 2)[:, len(sizes) :]
            for step in range(tuning.KRYLOV_STEPS + 1):
                if step:
                    block = a.multiply_transposed(self.form.rows(A, graph.gains, projections[:, start:])[3])
                    start = basis.shape[1]
                block = np.linalg.qr(np.hstack([basis, block]))[0][:, basis.shape[1] :]
                if block.size:
                    basis, projections = (
                        np.hstack([basis, block]),
                        np.hstack([projections, root.matrix @ block]),
                    )
        _, _, left, right, _ = self.form.rows(A, graph.gains, projections)
        values, vectors = np.linalg.eigh(left.T @ right)
        largest = slice(-1, -1 - self.n_factors, -1)
        rotation, sizes = np.ascontiguousarray(vectors[:, largest]), np.maximum(values[largest], 1) ** 0.5
        return replace(graph, factors=LatentFactors(basis @ rotation, projections @ rotation, sizes))

    def compute_pair_penalties(self, pairs: Edges, graph: ScreenedGraph) -> Vector:
        # The empty graph's marginal penalty would admit too few edges to lower it, so √N edges are assumed.
        n_edges = len(graph.weights) or math.isqrt(self.n_nodes)
        return self.criterion.compute_pair_penalties(pairs, n_edges)

    def screen_residuals(
        self, left: RootRows, right: RootRows, known: Edges, count: int, first: bool
    ) -> Edges:
        self.problem.context.progress("screening pairs", 0, None)
        min_dispersion = 1.0 if self.constraints.penalty == "auto" else self.constraints.penalty
        statistic = tuning.SCREENING_PENALTY_FRACTION * self.criterion.edge_penalty * min_dispersion
        min_correlation = math.sqrt(-math.expm1(-statistic / self.problem.data.n_samples))
        # The first pass uses half of the remaining time, so that its pairs can still be fitted.
        budget = Budget.of(max(self.budget.remaining / 2, tuning.GRACE_SECONDS)) if first else self.budget
        return screen_pairs(left, right, known, self.constraints.forbidden, count, min_correlation, budget)

    def has_improved(self, before: ScreenedCandidate, after: ScreenedCandidate) -> bool:
        return after.score < before.score - tuning.MIN_IMPROVEMENT_PER_NODE * self.n_nodes


def concatenate_edges(*lists: Edges) -> Edges:
    rows, columns = map(np.concatenate, zip(*lists, strict=True))
    return rows, columns


def mirror_edges(edges: Edges) -> Edges:
    return concatenate_edges(edges, edges[::-1])


def take_edges(edges: Edges, selection: Indices | Any) -> Edges:
    return edges[0][selection], edges[1][selection]
