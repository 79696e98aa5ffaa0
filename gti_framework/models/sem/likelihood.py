"""The Gaussian likelihood of x = Sx + Bz + Λf + e, with regressors z and latent factors f.

With A = [I − S, −B], H = (I − S)⁻¹, the noise precision P and the covariance C of x and z, the loss without
factors is log|det H| − ½ log det P + ½ tr(P A C Aᵀ), minus its value in the saturated model.
"""

import copy
import math
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.core.graph_structure import find_feedback_core, is_stable
from gti_framework.models.lags import stack_blocks
from gti_framework.models.sem import kernels
from gti_framework.models.sem.curvature import Curvature
from gti_framework.search.noise import NoiseModel, sum_blocks
from gti_framework.search.orders.regression import regress_out_sparse
from gti_framework.selection.covariance import MACHINE_EPSILON, Covariance
from gti_framework.selection.gaussian import GaussianLikelihood
from gti_framework.selection.likelihood import Edges, Evaluation
from gti_framework.selection.newton import Cholesky

# With free variances the loss stays finite as a row diverges, so the weights are bounded: by this value if
# undirected, and by its square between standardized columns if directed.
MAX_WEIGHT = 1e3
# Products skip the zeros of the shift from this many nodes on, below this density.
SPARSE_MIN_NODES, SPARSE_MAX_DENSITY = 100, 0.06


class NodeRegressions(NamedTuple):
    """K covariances, shape (K, D, D), with each node's index into them and its fraction of the samples."""

    covariances: Matrix
    matrix_indices: Indices
    sample_fractions: Vector


class SEMLikelihood(GaussianLikelihood):
    """The likelihood of a covariance under one `NoiseModel`.

    If the noise model is scale invariant, the columns are standardized, so that their units cannot affect the
    search. With `stable_only`, an unstable shift has infinite loss.
    """

    # The edges whose direction is identified by evidence other than the covariance.
    identified_directions: Mask | bool = False
    _whitened_regressors: tuple[Matrix, float] | None = None

    def __init__(
        self,
        data: Covariance,
        noise: NoiseModel,
        symmetric: bool,
        factors: int | Literal["auto"] = 0,
        stable_only: bool = False,
        n_regressors: int = 0,
    ) -> None:
        self.noise, self.symmetric, self.stable_only = noise, symmetric, stable_only
        n = data.n_nodes - n_regressors
        self.units: Vector = np.ones(data.n_nodes)
        self.max_weight = MAX_WEIGHT if symmetric else MACHINE_EPSILON**-2
        if noise.is_scale_invariant(symmetric):
            self.units, data = data.deviations, data.standardized
            if not symmetric:
                self.weight_units, self.max_weight = self.units[:, None] / self.units, MAX_WEIGHT**2
            elif n_regressors:
                # A regressor's weights are in the unit of its node.
                ratios = np.resize(self.units[:n], data.n_nodes) / self.units
                self.weight_units = np.outer(ratios, ratios)
        if n_regressors and data.singular and factors == "auto":
            # A factor that may correlate with the regressors needs more rows than columns.
            factors = 0
        super().__init__(data, noise.count_parameters(n), factors, n_regressors)
        # With a singular covariance the loss is unbounded below as a variance tends to zero.
        relative_floor = MAX_WEIGHT**-2 if data.singular else MACHINE_EPSILON
        self.min_variance = 0 if noise.is_known else relative_floor * data.deviations[:n].min() ** 2

    def at(self, shift: Matrix) -> SEMEvaluation:
        return SEMEvaluation(self, shift)

    @property
    def supports_sign_flips(self) -> bool:
        """Whether a shift beyond the boundary det A = 0 can fit equally well. Regressors rule that out."""
        return not (self.stable_only or self.n_regressors)

    @cached_property
    def innovations(self) -> Covariance:
        """The covariance of the nodes given the regressors; given a selection if all would fit exactly."""
        if self.n_regressors and self.data.singular:
            return Covariance(self._sparse_regression[1], self.n_samples, self.n_rows)
        return super().innovations

    @cached_property
    def _sparse_regression(self) -> tuple[Matrix, Matrix]:
        return regress_out_sparse(self.data.matrix, self.n_nodes, self.n_samples)

    def with_noise(self, noise: NoiseModel) -> Self:
        """Return a copy with another known `noise`, in the same units."""
        other = copy.copy(self)
        other.noise = noise
        return other

    def with_data(self, data: Covariance) -> SEMLikelihood:
        """Return the likelihood of `data` with the same noise model, factor count and regressors."""
        return SEMLikelihood(
            data, self.noise, self.symmetric, self.n_latent_factors, False, self.n_regressors
        )

    def get_node_regressions(self, reference: SEMEvaluation | None) -> NodeRegressions:
        """Return the covariance for the order search, without the latent factors fitted at `reference`."""
        C = self.data.matrix
        if self.n_factors:
            C = (reference or self.at(np.zeros_like(C))).observed_covariance
        return NodeRegressions(C[None], np.zeros(self.n_nodes, np.int64), np.ones(self.n_nodes))

    def add_regressor_weights(self, graph: Matrix, scales: Vector, edge_penalty: float) -> Matrix:
        """Return the (D, D) shift with `graph` and the regressor weights whose χ² exceeds `edge_penalty`.

        `scales`, shape (N,), are the factors of the nodes' columns.
        """
        if not self.n_regressors:
            return graph
        n, C, g = self.n_nodes, self.data.matrix, np.resize(scales, self.width)
        A = (np.eye(n) - graph) * scales
        if self.data.singular:
            weights = self._sparse_regression[0]
            return stack_blocks(
                [graph, np.where(weights != 0, A @ weights, 0) / g[n:]], self.width, self.symmetric
            )
        inverse = np.linalg.inv(C[n:, n:])
        B = A @ C[:n, n:] @ inverse
        variances = np.outer(np.sum(A @ self.innovations.matrix * A, axis=1), inverse.diagonal())
        selected_weights = np.where(self.n_samples * B**2 > edge_penalty * variances, B, 0) / g[n:]
        return stack_blocks([graph, selected_weights], self.width, self.symmetric)

    def build_curvature(self, shift: Matrix, P: Matrix, C: Matrix, G: Matrix, H: Matrix) -> Curvature:
        return Curvature(self.noise, self.symmetric, self.n_factors > 0, self.n_nodes, shift, P, C, G, H)

    def pad_matrix(self, M: Matrix | Mask) -> Matrix:
        """Return `M` padded with zeros to the shape (D, D) of the shift."""
        if not self.n_regressors:
            return np.asarray(M, float)
        padded_matrix = np.zeros((self.width, self.width))
        padded_matrix[: len(M), : M.shape[1]] = M
        return padded_matrix

    def whiten_regressors(self, root: Matrix) -> tuple[Matrix, float]:
        """Orthonormalize the regressors' rows of `root`; return them and the transform's log determinant."""
        if root is self.data.root and self._whitened_regressors is not None:
            return self._whitened_regressors
        rows = root[self.n_nodes :]
        factor = Cholesky.factorize_with_ridge(rows @ rows.T)
        whitened = factor.solve_triangular(rows), -factor.log_det / 2
        if root is self.data.root:
            self._whitened_regressors = whitened
        return whitened


class SEMEvaluation(Evaluation):
    """The loss at one shift. Derivatives are computed on first access."""

    def __init__(self, likelihood: SEMLikelihood, shift: Matrix) -> None:
        self.likelihood, self.shift, self.loss, n = likelihood, shift, math.inf, likelihood.n_nodes
        if not np.abs(shift).max() < likelihood.max_weight or (likelihood.stable_only and self.unstable):
            return
        self._is_sparse = n >= SPARSE_MIN_NODES and np.count_nonzero(shift) < SPARSE_MAX_DENSITY * shift.size
        self._lu, self._pivots, singular = lapack.dgetrf(self.A[:, :n])
        if singular:
            return
        log_det = np.log(np.abs(self._lu.diagonal())).sum()

        def whiten_root(root: Matrix) -> tuple[Matrix, float]:
            fit = likelihood.noise.fit_parameters(self, root)
            self.noise = fit._replace(whitened=fit.whitened[:0].copy())
            smallest = fit.variances.min() if fit.scales is None else fit.scales.max() ** -2
            total = log_det + fit.log_det if smallest > likelihood.min_variance else -math.inf
            if not likelihood.n_regressors:
                return fit.whitened, total
            rows, regressor_log_det = likelihood.whiten_regressors(root)
            return np.vstack([fit.whitened, rows]), total + regressor_log_det

        self.match = likelihood.match(whiten_root)
        self.loss = self.match.loss

    @property
    def A(self) -> Matrix:
        A = np.negative(self.shift[: self.likelihood.n_nodes], order="C")
        A.flat[:: len(self.shift) + 1] = 1
        return A

    @property
    def graph(self) -> Matrix:
        """S, shape (N, N)."""
        return self.shift[: self.likelihood.n_nodes, : self.likelihood.n_nodes]

    def fit_column_scales(self, root: Matrix) -> Vector:
        """Return the g, shape (N,), under which A·diag(g)·x is closest to standard normal."""
        likelihood = self.likelihood
        C = likelihood.data.matrix if root is likelihood.data.root else root @ root.T
        gram = self._multiply_matrices(np.ascontiguousarray(self.A.T), self.A)
        return likelihood.best_scales(sum_blocks(gram * C, likelihood.n_nodes))

    def compute_residuals(self, M: Matrix) -> Matrix:
        """Return A·M."""
        n = self.likelihood.n_nodes
        return M[:n] - self._multiply_matrices(np.ascontiguousarray(self.shift[:n]), M)

    def _multiply_matrices(self, sparse: Matrix, M: Matrix) -> Matrix:
        return kernels.multiply_sparse(sparse, M) if self._is_sparse else sparse @ M

    @cached_property
    def unstable(self) -> bool:
        return not is_stable(self.graph, self.likelihood.symmetric)

    @property
    def cyclic(self) -> bool:
        return not self.likelihood.symmetric and bool(find_feedback_core(self.shift != 0).any())

    @property
    def noise_spread(self) -> float:
        needs_common_unit = self.likelihood.noise.needs_common_unit(self.likelihood.symmetric)
        return float(np.log(self.noise.variances).var()) if needs_common_unit else 0.0

    @property
    def inverse_noise_std(self) -> Vector:
        return (
            1 / np.sqrt(self.noise.variances)
            if self.noise.scales is None
            else self.noise.scales[: len(self.graph)]
        )

    @cached_property
    def response(self) -> Matrix:
        """H = (I − S)⁻¹."""
        n = self.likelihood.n_nodes
        return np.ascontiguousarray(
            lapack.dgetri(vars(self).pop("_lu"), self._pivots, lwork=64 * n, overwrite_lu=True)[0]
        )

    @cached_property
    def implied_covariance(self) -> Matrix:
        """The model's covariance of the scaled columns, shape (D, D), without the latent factors."""
        noise, n = self.likelihood.noise.get_covariance(self.noise), self.likelihood.n_nodes
        root = (
            self.response @ np.linalg.cholesky(noise) if noise.ndim == 2 else self.response * np.sqrt(noise)
        )
        implied_covariance = self.likelihood.pad_matrix(root @ root.T)
        if self.likelihood.n_regressors:
            regressor_response = np.vstack(
                [self.response @ self.shift[:n, n:], np.eye(self.likelihood.n_regressors)]
            )
            implied_covariance += regressor_response @ self._scaled_covariance[n:, n:] @ regressor_response.T
        return implied_covariance

    def _scale_rows(self, M: Matrix) -> Matrix:
        return M if self.noise.scales is None else self.noise.scales[:, None] * M

    @property
    def observed_covariance(self) -> Matrix:
        """The sample covariance minus that of the latent factors."""
        root = self.match.root
        return root @ root.T if self.likelihood.n_factors else self.likelihood.data.matrix

    @cached_property
    def _residual_cross_covariance(self) -> Matrix:
        """P A C, whose expectation is Hᵀ."""
        noise, product = self.likelihood.noise, self.compute_residuals(self._scaled_covariance)
        return self.likelihood.pad_matrix(
            noise.compute_precision(self.noise) @ product
            if noise.is_correlated
            else product / self.noise.variances[:, None]
        )

    @property
    def _scaled_covariance(self) -> Matrix:
        g = self.noise.scales
        return self.observed_covariance if g is None else self.observed_covariance * np.outer(g, g)

    @cached_property
    def gradient(self) -> Matrix:
        by_entry = self.likelihood.pad_matrix(self.response).T - self._residual_cross_covariance
        return by_entry + by_entry.T if self.likelihood.symmetric else by_entry

    def _build_expected_curvature(self) -> Curvature:
        return (
            self._projected_curvature
            if self.likelihood.n_factors
            else self._build_curvature(self.implied_covariance)
        )

    def _build_curvature(self, C: Matrix, G: Matrix | None = None) -> Curvature:
        H, P = map(
            self.likelihood.pad_matrix, (self.response, self.likelihood.noise.compute_precision(self.noise))
        )
        return self.likelihood.build_curvature(
            self.shift, P, C, np.ascontiguousarray(H.T) if G is None else G, H
        )

    @cached_property
    def _projected_curvature(self) -> Curvature:
        likelihood, n, B = self.likelihood, self.likelihood.n_nodes, self._scale_rows(self.match.B)
        P, loadings = likelihood.noise.compute_precision(self.noise), self.compute_residuals(B)
        precision_loadings = self.A.T @ (P @ loadings)
        if likelihood.n_regressors:
            precision_loadings[n:] += np.linalg.solve(self.implied_covariance[n:, n:], B[n:])
        P = likelihood.beside_factors(P, loadings, P @ loadings)
        M, G = (
            likelihood.beside_factors(self.implied_covariance, precision_loadings, B),
            likelihood.pad_matrix(P @ self.compute_residuals(self.implied_covariance)),
        )
        return likelihood.build_curvature(
            self.shift, likelihood.pad_matrix(P), M, G, np.ascontiguousarray(G.T)
        )

    def information(self, rows: Edges, columns: Edges) -> Matrix:
        return self._build_expected_curvature().compute_block(rows, columns)

    def hessian(self, edges: Edges, definite: bool = False) -> Matrix:
        if self.likelihood.n_factors:
            return self._build_expected_curvature().compute_block(edges, edges, upper=True)
        C = self._scaled_covariance
        if definite:
            # Near det A = 0 the implied covariance can be much smaller than C, and Fisher scoring
            # would then overshoot at every step.
            return self._build_curvature(C + self.implied_covariance).compute_block(edges, edges, upper=True)
        return self._build_curvature(C, self._residual_cross_covariance).compute_block(
            edges, edges, upper=True
        )

    def information_diagonal(self) -> Matrix:
        expected = self._build_expected_curvature()
        P, C, G = expected.P, expected.C, expected.G
        by_entry = np.outer(P.diagonal(), C.diagonal()) + G**2
        if not self.likelihood.symmetric:
            return by_entry
        return by_entry + by_entry.T + 2 * (P * C + np.outer(G.diagonal(), G.diagonal()))

    def findings(self) -> dict[str, Any]:
        likelihood, B = self.likelihood, self._scale_rows(self.match.B)
        n = likelihood.n_nodes
        joint_units = likelihood.units / (1 if self.noise.scales is None else self.noise.scales)
        units = joint_units[:n]
        noise = likelihood.noise.get_covariance(self.noise)
        loadings = likelihood.oriented(units[:, None] * self.compute_residuals(B))
        joint = self.implied_covariance + B @ B.T
        covariance = joint[:n, :n]
        return {
            "noise": noise if likelihood.noise.is_correlated else noise * units**2,
            "covariance": covariance * np.outer(units, units),
            "joint_covariance": joint * np.outer(joint_units, joint_units) if len(joint) > n else None,
            # Unit-free weights act on the nodes in their fitted units, not in those of the data.
            "node_scales": None if self.noise.scales is None else np.sqrt(covariance.diagonal()),
            "parameters": {"loadings": loadings} if B.size else {},
        }
