"""The information criterion that ranks graphs: extended BIC with γ = ½, plus model-class penalties.

    score = deviance + p·(edges) + log T·(other parameters) + model-class penalties

Every term is in χ² units, and lower is better. The constants of this file and of `model_error` change which
graph has the lowest score; those of `tuning` change only whether a search finds it.
"""

import copy
import math
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import xlogy

from gti_framework.base.arrays import Matrix
from gti_framework.selection.constraints import EdgeConstraints
from gti_framework.selection.dimensions import ModelDimensions
from gti_framework.selection.likelihood import Edges
from gti_framework.selection.model_error import ModelErrorAllowance
from gti_framework.selection.score import Objective, ScoreTerms
from gti_framework.selection.tails import compute_tail_penalties

# A large dispersion removes true edges too. It is at most MAX_DISPERSION, and the excess deviance is at most
# this fraction of the independence model's deviance plus two edge penalties per edge, up to this many.
MAX_DISPERSION, MAX_UNEXPLAINED_FRACTION, MAX_UNEXPLAINED_EDGES = 20.0, 0.025, 8.0
# The penalty for a dispersion above 1, in edge penalties. With less, small graphs lose their weak edges.
DISPERSION_EDGES = 1.5
# Instability and latent factors can mimic edges. On real tables, spurious ones lower the score by up to 6
# edge penalties, or by a quarter. Each pays the lesser of this many edge penalties and this score fraction.
MODEL_CLASS_PENALTY_EDGES, MODEL_CLASS_PENALTY_FRACTION = 8.0, 0.43
# For a factor, the number of edge penalties is this times (deviance/dof)², within this range.
FACTOR_PENALTY_EDGES, FACTOR_PENALTY_EDGE_RANGE = 6.0, (3.0, 18.0)
# Edges beyond this density are not penalized: the few pairs that could be dropped are uncertain, not absent.
NEARLY_COMPLETE_DENSITY = 0.95
# Exact moments are penalized as if T were this many samples for each node, and their deviance is scaled as
# if there were at least this many moments.
EXACT_SAMPLES_PER_NODE, MIN_EXACT_MOMENT_COUNT = 1e3, 100
# The relative error above which a graph does not explain a filter matrix that has no stated error.
MAX_FILTER_RELATIVE_ERROR = 0.1
# A finite penalty that exceeds any reduction of the deviance.
INFEASIBLE_PENALTY = 1e9
# Scores that differ by less than this are equal.
SCORE_TOLERANCE = 0.01


def compute_edge_penalty(n_samples: float, n_nodes: int, n_regressors: int = 0) -> float:
    """Return p = log T + log N + log(N + n_regressors): BIC's penalty plus a multiplicity correction."""
    return math.log(n_samples * n_nodes * (n_nodes + n_regressors))


class InformationCriterion:
    """The criterion for one model on one data set. It takes losses and counts, and evaluates no likelihood.

    Attributes
    ----------
    objective : {"gaussian", "non_gaussian"}
        The kind of loss. Scores of different objectives are not comparable.
    edge_penalty : float
        p, the penalty of one edge.
    dispersion_bounds : (float, float)
        The smallest and the largest dispersion. Both equal `constraints.penalty` if that is a number.
    """

    objective: ClassVar[Objective] = "gaussian"
    dispersion_edges = DISPERSION_EDGES

    def __init__(self, dimensions: ModelDimensions, constraints: EdgeConstraints) -> None:
        self.dimensions, self.constraints = dimensions, constraints
        N, T = dimensions.n_nodes, dimensions.n_samples
        sample_count = EXACT_SAMPLES_PER_NODE * N if dimensions.exact else T
        self._parameter_penalty = math.log(sample_count)
        self.edge_penalty = compute_edge_penalty(sample_count, N, dimensions.n_regressors)
        # Twice the small-sample ratio of one edge's likelihood-ratio statistic to χ².
        self._tail_scale = 2 / max(1 - 3 / dimensions.n_rows, 1 / 4)
        # The expected number of null pairs whose statistic exceeds p.
        self._n_chance_edges = N * dimensions.width * math.exp(-self.edge_penalty / self._tail_scale)
        self._null_deviance = dimensions.n_moments * dimensions.chance_excess
        max_dispersion = float(self._compute_max_dispersion(math.inf))
        # With T ≤ N, model error cannot be separated from sampling error.
        automatic = (1.0, max_dispersion if dimensions.testable and not dimensions.exact else 1.0)
        penalty = constraints.penalty
        self.dispersion_bounds = automatic if penalty == "auto" else (penalty, penalty)
        self._allowance: ModelErrorAllowance | None = None
        self._deviance_offset = 0.0

    def with_allowance(self, allowance: ModelErrorAllowance, loss: float, edges: Edges, score: float) -> Self:
        """Return the criterion in which `allowance` gives each pair its own dispersion.

        The deviance is divided by a fixed dispersion, that of the graph with this `loss` and these `edges`.
        A constant is added so that the deviance, complexity and prior terms of this graph sum to `score`.
        """
        other, dispersion = copy.copy(self), float(self.compute_deviance(loss, len(edges[0]))[1])
        vars(other).pop("prior_penalties", None)
        other.dispersion_bounds, other._allowance = (dispersion, dispersion), allowance
        uncorrected = other.compute_deviance(loss, len(edges[0]))[0] + other.sum_prior_penalties(edges)
        other._deviance_offset = float(score - uncorrected - other.compute_complexity_penalty(len(edges[0])))
        return other

    def compute_terms(
        self,
        loss: float,
        n_edges: int,
        *,
        prior_penalty: float = 0.0,
        n_two_cycles: float = 0,
        unstable: bool = False,
        cyclic: bool = False,
        noise_spread: float = 0.0,
        has_factor_proxy: bool = False,
    ) -> ScoreTerms:
        """Return the terms of the score of a graph with `n_edges` edges and the per-sample `loss`.

        `prior_penalty` is from `sum_prior_penalties`. The others are as in `Evaluation` and `Likelihood`.
        """
        if not math.isfinite(loss):
            return ScoreTerms(math.inf)
        deviance, dispersion = map(float, self.compute_deviance(loss, n_edges))
        complexity = float(self.compute_complexity_penalty(n_edges))
        two_cycles = self._two_cycle_penalty * n_two_cycles
        base_score = deviance + complexity + prior_penalty + two_cycles
        class_penalty = self._compute_class_penalty(base_score, n_edges) if unstable or cyclic else 0.0
        is_overdispersed = dispersion > 1 and self.constraints.penalty == "auto"
        return ScoreTerms(
            deviance,
            complexity,
            prior_penalty,
            two_cycles,
            self._compute_factor_penalty(base_score, loss, n_edges, has_factor_proxy),
            self._compute_feedback_penalty(unstable, cyclic, n_edges, class_penalty, is_overdispersed),
            # This distinguishes an undirected edge from its reciprocal, which needs more extreme variances.
            self.dimensions.n_nodes * math.log1p(noise_spread),
            dispersion,
        )

    def approximate_score(self, loss: float, n_edges: int) -> float:
        """Return the score of a stable graph without prior penalties and with equal noise variances."""
        return self.compute_terms(loss, n_edges).total

    def compute_score_bound(self, n_edges: int) -> float:
        """Return an approximate lower bound: the score of `n_edges` edges at half the expected deviance."""
        base_score = self.compute_complexity_penalty(n_edges) + self._compute_expected_deviance(n_edges) / 2
        return base_score + self.dimensions.n_chosen_factors * self._compute_class_penalty(
            base_score, n_edges, FACTOR_PENALTY_EDGE_RANGE[0]
        )

    def compute_excess_score(self, base_score: float, n_edges: int) -> float:
        """Return `base_score` minus the expected deviance of a correct graph, but at least the complexity."""
        return float(
            max(
                base_score - self._compute_expected_deviance(n_edges),
                self.compute_complexity_penalty(n_edges),
            )
        )

    def compute_deviance(self, loss: Any, n_edges: Any) -> tuple[Any, Any]:
        """Return the deviance term and the dispersion c. `loss` and `n_edges` are scalars or arrays.

        The deviance is X² = 2T·loss. With large T any model error would be significant, so the term is the
        quasi-likelihood dof·log c + X²/c + 1.5p if that is smaller. For exact moments it is a multiple of
        log(loss), so that the sparsest matching graph has the lowest score.
        """
        dimensions, (low, high) = self.dimensions, self.dispersion_bounds
        if dimensions.exact:
            log_loss = np.log(np.maximum(loss / dimensions.resolution, 1))
            return 2 * self.compute_sample_weight(1.0) * log_loss / low, low
        deviance = 2 * dimensions.n_samples * loss - (dimensions.error_inflation - 1) * self._null_deviance
        if low == high:
            return deviance / low + self._deviance_offset, low
        dof = self._compute_expected_deviance(n_edges)
        c = np.minimum(np.maximum(deviance / dof, low), self._compute_max_dispersion(n_edges))
        quasi_deviance = dof * np.log(c) + deviance / c + self.dispersion_edges * self.edge_penalty
        return np.minimum(deviance, quasi_deviance), np.where(quasi_deviance < deviance, c, 1.0)

    def compute_marginal_penalty(self, n_edges: int) -> float:
        """Return the penalty of one more edge in a graph of m = `n_edges`: max(p, 2 log(N²/m)) for large T.

        With many nodes and few rows, some null pairs would pass the penalty p.
        """
        return self.edge_penalty + self._tail_scale * math.log(max(self._n_chance_edges / max(n_edges, 1), 1))

    def compute_complexity_penalty(self, n_edges: Any) -> Any:
        """Return the sum of the marginal penalties of `n_edges` edges, plus log T for each other parameter.

        Beyond half of all pairs, the multiplicity is that of the absent edges, so the penalty falls. This
        applies only if the complete graph is not saturated, and the noise is known or `stable=False`.
        """
        dimensions, n_pairs, n_chance = self.dimensions, self.dimensions.n_pairs, self._n_chance_edges
        penalty = self._parameter_penalty * dimensions.n_parameters
        if n_chance > 1:
            n_first = np.minimum(n_edges, n_chance)
            penalty += self._tail_scale * (n_first - xlogy(n_first, n_first / n_chance))
        if dimensions.universal or (dimensions.n_parameters and self.constraints.stable is not False):
            return penalty + self.edge_penalty * n_edges
        if not dimensions.exact:
            n_edges = np.minimum(n_edges, math.ceil(NEARLY_COMPLETE_DENSITY * n_pairs))
        n_sparse = np.minimum(n_edges, n_pairs // 2 + 1)
        dense_penalty = max(2 * self._parameter_penalty - self.edge_penalty, 2)
        return penalty + self.edge_penalty * n_sparse + dense_penalty * (n_edges - n_sparse)

    @cached_property
    def prior_penalties(self) -> Matrix:
        """`get_prior_penalties` of all pairs, shape (N, N)."""
        return self.get_prior_penalties(...)

    def get_prior_penalties(self, pairs: Any) -> Matrix:
        """Return what each of the entries `shift[pairs]` adds to the common penalty of an edge.

        It is +∞ if forbidden and −∞ if required. Otherwise, heavy tails of both columns raise the penalty,
        and an edge of the previous window adds −p/2 and any other p/2. With an allowance for model
        error, the whole penalty is scaled by the ratio of the pair's dispersion to the common one.
        """
        constraints, p, width = self.constraints, self.edge_penalty, self.dimensions.width
        rows, columns = np.ogrid[:width, :width] if pairs is ... else pairs
        change: Any = 0.0 if constraints.previous is None else (0.5 - constraints.previous[pairs]) * p
        if constraints.cumulants is not None:
            change += compute_tail_penalties(constraints.cumulants, rows, columns, self.dimensions.n_rows, p)
        if self._allowance is not None:
            pair_dispersions = self._allowance.compute_dispersions(rows, columns, p)
            change = (p + change) * pair_dispersions / self.dispersion_bounds[0] - p
        if constraints.edge_evidence is not None:
            # This evidence does not rest on the covariance, and so is not subject to its errors.
            evidence = constraints.edge_evidence[pairs]
            change = np.where(evidence > 0, np.minimum(change, -evidence), change)
        return np.where(
            constraints.forbidden[pairs], np.inf, np.where(constraints.required[pairs], -np.inf, change)
        )

    def compute_pair_penalties(self, pairs: Any, n_edges: int) -> Matrix:
        """Return the penalty of an edge at each of `shift[pairs]`, in a graph of about `n_edges` edges.

        `pairs` is a tuple of index arrays, or `...` for all pairs. An edge lowers the score if it lowers
        2T·loss/dispersion by more than this, so its prior odds are exp(−penalty/2).
        """
        return self.compute_marginal_penalty(n_edges) + self.get_prior_penalties(pairs)

    def sum_prior_penalties(self, edges: Any) -> float:
        """Return the sum of `get_prior_penalties` over those `edges` that are not required."""
        is_cached = "prior_penalties" in vars(self)
        penalties = self.prior_penalties[edges] if is_cached else self.get_prior_penalties(edges)
        return float(penalties[penalties > -np.inf].sum())

    def compute_extra_penalties(self, shift: Matrix) -> Matrix:
        """Return each pair's prior penalty, plus the 2-cycle penalty where `shift` has the reverse edge."""
        return self.prior_penalties + self._two_cycle_penalty * (shift.T != 0)

    def compute_sample_weight(self, loss: float) -> float:
        """Return the T for which 2T·Δloss is a χ² statistic near `loss`.

        For exact moments the remaining loss replaces the sampling error, like the residual variance in a
        regression.
        """
        dimensions = self.dimensions
        if not dimensions.exact:
            return dimensions.n_samples
        return max(dimensions.n_moments, MIN_EXACT_MOMENT_COUNT) / (2 * max(loss, dimensions.resolution))

    @property
    def _penalizes_cycles(self) -> bool:
        """Whether a cycle can mimic an unknown noise variance. Known noise or inputs rule that out."""
        return self.dimensions.n_parameters > 0 and not self.dimensions.has_inputs

    @property
    def _two_cycle_penalty(self) -> float:
        return self.edge_penalty * (self._penalizes_cycles and not self.dimensions.symmetric)

    def _compute_feedback_penalty(
        self, unstable: bool, cyclic: bool, n_edges: int, class_penalty: float, is_overdispersed: bool
    ) -> float:
        """Return the penalty for instability or, failing that, for cycles.

        Under equal noise, instability can mimic N free variances, and so pays at least for those. Cycles
        overfit more as the parameters approach the number of moments, and pay in full under overdispersion,
        where they absorb model error.
        """
        dimensions = self.dimensions
        if self.constraints.stable == "auto" and unstable:
            variances = dimensions.n_nodes * self._parameter_penalty * (dimensions.n_parameters == 1)
            return min(max(class_penalty, variances), MODEL_CLASS_PENALTY_EDGES * self.edge_penalty)
        if not self._penalizes_cycles or dimensions.exact or not cyclic:
            return 0.0
        if is_overdispersed:
            return class_penalty
        return class_penalty * ((n_edges + dimensions.n_parameters) / dimensions.n_moments) ** 2

    def _compute_factor_penalty(self, base_score: float, loss: float, n_edges: int, has_proxy: bool) -> float:
        """Return the penalty for the selected latent factors.

        Factors absorb model error, so their penalty grows with deviance/dof. If a node is a proxy of a
        factor, that node is the simpler cause, and the factor also pays for one edge per node.
        """
        dimensions, ratio = self.dimensions, 1.0
        if not dimensions.n_chosen_factors:
            return 0.0
        if self.constraints.penalty == "auto" and dimensions.testable and not dimensions.exact:
            deviance = 2 * dimensions.n_samples * max(loss, 0) / dimensions.error_inflation
            # Adding p to both terms shrinks the ratio to 1 where few degrees of freedom are left.
            ratio = (deviance + self.edge_penalty) / (
                self._compute_expected_deviance(n_edges) + self.edge_penalty
            )
        low, high = FACTOR_PENALTY_EDGE_RANGE
        penalty = self._compute_class_penalty(
            base_score, n_edges, min(max(FACTOR_PENALTY_EDGES * ratio**2, low), high)
        )
        return dimensions.n_chosen_factors * penalty + has_proxy * dimensions.n_nodes * self.edge_penalty

    def _compute_max_dispersion(self, n_edges: Any) -> Any:
        """Return the largest dispersion of a graph with `n_edges` edges. An empty graph has almost none."""
        dimensions = self.dimensions
        max_excess = MAX_UNEXPLAINED_FRACTION * 2 * dimensions.n_samples * dimensions.dependence
        max_excess += np.minimum(2 * n_edges, MAX_UNEXPLAINED_EDGES) * self.edge_penalty
        return np.minimum(1 + max_excess / dimensions.n_covariances, MAX_DISPERSION)

    def _compute_class_penalty(
        self, base_score: float, n_edges: int, max_edges: float = MODEL_CLASS_PENALTY_EDGES
    ) -> float:
        """Return the penalty for instability or for one latent factor: at most `max_edges` edge penalties."""
        excess = self.compute_excess_score(base_score, n_edges)
        return float(min(MODEL_CLASS_PENALTY_FRACTION * excess, max_edges * self.edge_penalty))

    def _compute_expected_deviance(self, n_edges: Any) -> Any:
        """Return the expected deviance of a correct graph with `n_edges` edges."""
        if self.dimensions.exact:
            return 0
        return np.maximum(self._null_deviance - self.dimensions.n_parameters - n_edges, 1)


class NonGaussianCriterion(InformationCriterion):
    """The criterion for non-Gaussian noise, whose loss includes the unexplained negentropy.

    The negentropy is approximate, so overdispersion is expected and has no penalty.
    """

    objective = "non_gaussian"
    dispersion_edges = 0.0

    def passes_vuong_test(self, vuong_statistic: float, n_reversed: int = 0) -> bool:
        """Return whether this criterion replaces the Gaussian one.

        Shared scales and nonlinear margins also make residuals non-Gaussian, and would orient edges at
        random. So `vuong_statistic`, of independent against undirected residuals, must exceed one edge
        penalty plus 1/π for each of `n_reversed` edges: the expected gain from choosing its direction.
        """
        return vuong_statistic > self.edge_penalty + n_reversed / math.pi

    def _compute_feedback_penalty(
        self, unstable: bool, cyclic: bool, n_edges: int, class_penalty: float, is_overdispersed: bool
    ) -> float:
        """Return the penalty for cycles regardless of overdispersion, as non-Gaussianity identifies them.

        It does not identify which node a residual belongs to, and so is no evidence of instability. A search
        may pass through an unstable graph, but not end there.
        """
        if self.constraints.stable == "auto" and unstable:
            return INFEASIBLE_PENALTY
        return super()._compute_feedback_penalty(unstable, cyclic, n_edges, class_penalty, False)
