"""The Gaussian likelihood of a directed SEM that is observed with white measurement noise.

With H = (I − S)⁻¹ and the structural noise covariance Ω, the covariance is Σ = HΩHᵀ + τI. It is linear in τ
and in the unknown variances of Ω, which Fisher scoring fits at each shift.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.core.graph_structure import find_feedback_core, is_stable
from gti_framework.models.sem.likelihood import MAX_WEIGHT, SEMLikelihood
from gti_framework.search.noise import KnownNoise, NoiseModel
from gti_framework.selection.covariance import Covariance
from gti_framework.selection.likelihood import Edges
from gti_framework.selection.newton import Cholesky
from gti_framework.selection.parametric import ParametricEvaluation, compute_scoring_tolerance, fit_parameters


class NoisySEMLikelihood(SEMLikelihood):
    """The likelihood under the structural `noise` and the `measurement_variance` τ, or None to fit τ.

    Attributes
    ----------
    patterns : ndarray of shape (K, N)
        The derivatives of the diagonal of Ω with respect to its K unknown variances.
    noise_pattern : ndarray of shape (N,)
        The derivative of the diagonal of Σ, in the likelihood's units, with respect to τ.
    """

    def __init__(
        self,
        data: Covariance,
        noise: NoiseModel,
        measurement_variance: float | None,
        stable_only: bool = False,
    ) -> None:
        super().__init__(data, noise, symmetric=False, stable_only=stable_only)
        n, self.measurement_variance = self.n_nodes, measurement_variance
        self.patterns = np.eye(n) if noise.is_per_node else np.ones((self.n_parameters, n))
        self.known_covariance = (
            noise.root @ noise.root.T if isinstance(noise, KnownNoise) else np.zeros((n, n))
        )
        self.noise_pattern = self.units**-2.0
        self.n_parameters += measurement_variance is None
        # The parameters are the K variances, and then τ. Fisher scoring starts from the last optimum.
        self.last_values: Vector | None = None

    def at(self, shift: Matrix) -> NoisySEMEvaluation:  # type: ignore[override]
        return NoisySEMEvaluation(self, shift)

    @property
    def supports_sign_flips(self) -> bool:
        return False

    def with_data(self, data: Covariance) -> NoisySEMLikelihood:
        return NoisySEMLikelihood(data, self.noise, self.measurement_variance)


class VariancePoint:
    """The loss at the `response` H and the parameter `values`: the unknown variances of Ω, then any τ."""

    def __init__(self, likelihood: NoisySEMLikelihood, response: Matrix, values: Vector) -> None:
        self.likelihood, self.response, self.values, self.loss = likelihood, response, values, math.inf
        known, data = likelihood.measurement_variance, likelihood.data
        self.measurement_variance = float(values[-1]) if known is None else known
        variances = values[: len(likelihood.patterns)] @ likelihood.patterns
        self.structural_covariance = likelihood.known_covariance + np.diag(variances)
        self.signal_covariance = response @ self.structural_covariance @ response.T
        self.covariance = self.signal_covariance + np.diag(
            self.measurement_variance * likelihood.noise_pattern
        )
        if factor := Cholesky.try_factorize(self.covariance):
            self._factor, whitened = factor, factor.solve_triangular(data.root)
            self.loss = float(np.vdot(whitened, whitened) - data.n_nodes + factor.log_det - data.log_det) / 2

    @cached_property
    def precision(self) -> Matrix:
        """W = Σ⁻¹."""
        return self._factor.compute_inverse()

    @cached_property
    def residual(self) -> Matrix:
        """W − WCW, twice the derivative of the loss with respect to Σ."""
        product = self.precision @ self.likelihood.data.root
        return self.precision - product @ product.T

    @cached_property
    def basis(self) -> tuple[Matrix, Matrix]:
        """U and Q such that the derivative of Σ with respect to parameter k is U·diag(Q[k])·Uᵀ."""
        likelihood, n = self.likelihood, len(self.response)
        if likelihood.measurement_variance is not None:
            return self.response, likelihood.patterns
        coefficients = np.zeros((len(self.values), 2 * n))
        coefficients[:-1, :n], coefficients[-1, n:] = likelihood.patterns, likelihood.noise_pattern
        return np.hstack([self.response, np.eye(n)]), coefficients

    def compute_derivatives(self) -> tuple[Vector, Matrix]:
        U, Q = self.basis
        return Q @ np.sum(U * (self.residual @ U), axis=0) / 2, Q @ (U.T @ self.precision @ U) ** 2 @ Q.T / 2


class NoisySEMEvaluation(ParametricEvaluation):
    """`NoisySEMLikelihood` at one shift. The weight S_ij moves Σ by H_i·V_jᵀ and its transpose, V = HΩHᵀ."""

    def __init__(self, likelihood: NoisySEMLikelihood, shift: Matrix) -> None:
        self.likelihood, self.shift, self.loss = likelihood, shift, math.inf
        # Edge tests profile τ too: it does not rescale the weights, and spurious edges can mimic it.
        self.node_parameter_count = likelihood.n_parameters
        if not np.abs(shift).max() < likelihood.max_weight or (likelihood.stable_only and self.unstable):
            return
        identity = np.eye(len(shift))
        *_, response, singular = lapack.dgesv(identity - shift, identity)
        if singular:
            return
        # The start equates the variances of the residuals, which is exact for τ = 0.
        residual_variances = np.sum(((identity - shift) @ likelihood.data.root) ** 2, axis=1)
        start = likelihood.patterns @ residual_variances / likelihood.patterns.sum(axis=1)
        lower = start / MAX_WEIGHT**2
        if likelihood.measurement_variance is None:
            start, lower = np.append(start, 0.0), np.append(lower, 0.0)
        starts = (
            [start] if likelihood.last_values is None else [start, np.maximum(likelihood.last_values, lower)]
        )
        self.point = fit_parameters(
            lambda values: VariancePoint(likelihood, response, values),
            starts,
            np.array([lower, np.full(len(lower), np.inf)]),
            compute_scoring_tolerance(likelihood),
        )
        self.loss, self._is_free = self.point.loss, self.point.values > lower
        if math.isfinite(self.loss):
            likelihood.last_values = self.point.values

    @cached_property
    def unstable(self) -> bool:
        return not is_stable(self.shift, False)

    @property
    def cyclic(self) -> bool:
        return bool(find_feedback_core(self.shift != 0).any())

    @cached_property
    def gradient(self) -> Matrix:
        return self.point.response.T @ self.point.residual @ self.point.signal_covariance

    @cached_property
    def _products(self) -> tuple[Matrix, Matrix, Matrix]:
        """HᵀWH, VWV and HᵀWV."""
        H, V, W = self.point.response, self.point.signal_covariance, self.point.precision
        return H.T @ W @ H, V @ W @ V, H.T @ W @ V

    def compute_edge_information(self, rows: Edges, columns: Edges) -> Matrix:
        (P, M, G), (i, j), (k, m) = self._products, rows, columns
        return P[np.ix_(i, k)] * M[np.ix_(j, m)] + G[np.ix_(i, m)] * G[np.ix_(k, j)].T

    def compute_cross_information(self, edges: Edges) -> Matrix:
        point, (U, Q) = self.point, self.point.basis
        whitened = point.precision @ U
        by_column = (point.response.T @ whitened)[edges[0]] * (point.signal_covariance @ whitened)[edges[1]]
        return by_column @ Q.T * self._is_free

    def compute_parameter_information(self) -> Matrix:
        return self.point.compute_derivatives()[1] * np.outer(self._is_free, self._is_free)

    def information_diagonal(self) -> Matrix:
        P, M, G = self._products
        return np.outer(P.diagonal(), M.diagonal()) + G**2

    def compute_parameter_variances(self, edges: Edges) -> dict[str, Any]:
        if self.likelihood.measurement_variance is not None:
            return {}
        return {"measurement_noise": self.compute_parameter_covariance(edges)[-1, -1]}

    def findings(self) -> dict[str, Any]:
        point, units = self.point, self.likelihood.units
        noise = point.structural_covariance * np.outer(units, units)
        return {
            "noise": noise if self.likelihood.noise.is_correlated else noise.diagonal().copy(),
            "covariance": point.covariance * np.outer(units, units),
            "parameters": {"measurement_noise": point.measurement_variance},
        }
