"""Noise models of x = Sx + e, shared by the likelihood, the whitening search and the screened search.

Notation: A = I − S; g is the vector of inverse noise standard deviations; h scales the columns of the
whitening matrix, so that an iterate of the whitening search is Z = W∘A with W built from g and h.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

import numpy as np

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.search.whitening.tuning import MIN_DIAGONAL, DouglasRachfordSchedule

type RowTerms = tuple[Matrix, Matrix, Matrix, Matrix, Matrix]


class NoiseFit(NamedTuple):
    """The maximum-likelihood noise parameters at one shift.

    Attributes
    ----------
    variances : array, shape (N,)
    whitened : array, shape (N, rank)
        W·R, for the root R of the covariance and the whitening matrix W.
    log_det : float
        log|det W / det A|.
    scales : array, shape (D,), optional
        The factors of the columns to which `variances` refer; None means 1.
    """

    variances: Vector
    whitened: Matrix
    log_det: float
    scales: Vector | None = None


class ResidualOperator(Protocol):
    """A = [I − S, −B] at one shift, shape (N, D), for D − N regressors."""

    def compute_residuals(self, M: Matrix) -> Matrix:
        """Return A·M."""

    def fit_column_scales(self, root: Matrix) -> Vector:
        """Return the g, shape (N,), under which A·diag(g)·x is closest to standard normal."""


class CurvatureTerms(Protocol):
    """The matrices, shape (D, D), from which second derivatives are built; see `models.sem.curvature`."""

    node_count: int
    P: Matrix
    C: Matrix
    G: Matrix

    @property
    def A(self) -> Matrix: ...

    @property
    def PA(self) -> Matrix: ...

    @property
    def F(self) -> Matrix: ...


class NoiseModel(ABC):
    """An assumption about the covariance of e. The defaults suit known, uncorrelated noise.

    Attributes
    ----------
    description : str
    is_known : bool
        Whether the noise has no free parameter.
    is_per_node : bool
        Whether each node has a free parameter.
    is_correlated : bool
    shared_correction, node_correction : float
        Without latent factors, profiling out the noise subtracts (shared/N + node·[i = k])·G_ij·G_km from
        the information between entries (i, j) and (k, m). `node_correction` is None if there is no such
        closed form; `compute_information` and `compute_cross_information` then apply.
    """

    description: str
    is_known = is_per_node = is_correlated = False
    shared_correction: float = 0.0
    node_correction: float | None = 0.0

    def count_parameters(self, node_count: int) -> int:
        return node_count if self.is_per_node else int(not self.is_known)

    def is_scale_invariant(self, symmetric: bool) -> bool:
        """Return whether rescaling a column leaves the edge set unchanged."""
        return False

    def needs_common_unit(self, symmetric: bool) -> bool:
        """Return whether the variances are free although all columns must have the same unit."""
        return self.is_per_node and not self.is_scale_invariant(symmetric)

    # ---- Likelihood

    @abstractmethod
    def fit_parameters(self, operator: ResidualOperator, root: Matrix) -> NoiseFit:
        """Maximize the likelihood over the noise, for the covariance with `root` of shape (D, rank)."""

    def compute_precision(self, fit: NoiseFit) -> Matrix:
        return np.diag(1 / fit.variances)

    def get_covariance(self, fit: NoiseFit) -> Matrix:
        """Return the variances, shape (N,), or if `is_correlated` the covariance, shape (N, N)."""
        return fit.variances

    def compute_cross_information(self, terms: CurvatureTerms, rows: Indices, columns: Indices) -> Matrix:
        """Return the information between E entries of the shift and K parameters, (E, K), up to sign."""
        return np.empty((len(rows), 0))

    def compute_information(self, terms: CurvatureTerms) -> Matrix:
        """Return the Fisher information of the K noise parameters, shape (K, K)."""
        return np.empty((0, 0))

    # ---- Whitening search

    def get_scale_vectors(self, g: Vector, h: Vector) -> tuple[Vector, Vector]:
        """Return the two vectors whose outer product is W."""
        return g, h

    def compute_reference_inverse_std(self, h: Vector) -> Vector:
        """Return approximately the largest g that keeps the diagonal of Z at most 1."""
        return np.full(len(h), np.exp(-np.log(h).mean()))

    def pool_inverse_std(self, g: Vector) -> Vector:
        """Return a vector near `g` that satisfies this model's constraints."""
        return g

    def update_inverse_std(
        self,
        g: Vector,
        h: Vector,
        diagonal: Vector,
        imbalance: Vector,
        schedule: DouglasRachfordSchedule,
        remaining_fraction: float,
    ) -> Vector:
        """Return g after one Douglas–Rachford step.

        `diagonal` is that of Z, `imbalance` the relative change of g that would make A symmetric, and
        `remaining_fraction` the fraction of the reflection steps still to run.
        """
        return g

    # ---- Screened search

    def compute_row_terms(self, A: Any, g: Vector, root: Matrix) -> RowTerms:
        """Return the five arrays of `PrecisionParameterization.rows`, for the whitened noise diag(g)·A·x."""
        residuals = A @ root
        residuals *= g[:, None]
        return root, g[:, None] * residuals, residuals, residuals, residuals

    def compute_loadings(self, A: Any, g: Vector, B: Matrix) -> Matrix:
        """Return the loadings, shape (N, K), of latent factors that add BBᵀ to the covariance."""
        return A @ B


class KnownNoise(NoiseModel):
    """Uncorrelated noise with the given `variances`, shape (N,)."""

    description = "known noise"
    is_known = True

    def __init__(self, variances: Vector) -> None:
        self.variances = variances

    @property
    def root(self) -> Matrix:
        """The Cholesky factor of the noise covariance."""
        return np.diag(np.sqrt(self.variances))

    def fit_parameters(self, operator: ResidualOperator, root: Matrix) -> NoiseFit:
        return _whiten_residuals(operator.compute_residuals(root), self.variances)


class CorrelatedNoise(KnownNoise):
    """Noise with the given positive definite covariance `matrix`, shape (N, N)."""

    description = "known correlated noise"
    is_correlated = True

    def __init__(self, matrix: Matrix) -> None:
        super().__init__(matrix.diagonal())
        self.matrix, self._root = matrix, np.linalg.cholesky(matrix)
        self._whitener = np.linalg.inv(self._root)
        self._precision = self._whitener.T @ self._whitener

    @property
    def root(self) -> Matrix:
        return self._root

    def fit_parameters(self, operator: ResidualOperator, root: Matrix) -> NoiseFit:
        whitened = self._whitener @ operator.compute_residuals(root)
        return NoiseFit(self.variances, whitened, -np.log(self._root.diagonal()).sum())

    def compute_precision(self, fit: NoiseFit) -> Matrix:
        return self._precision

    def get_covariance(self, fit: NoiseFit) -> Matrix:
        return self.matrix


class EqualNoise(NoiseModel):
    """One unknown variance for all nodes."""

    description = "equal noise variances"
    shared_correction = 2.0

    def fit_parameters(self, operator: ResidualOperator, root: Matrix) -> NoiseFit:
        residuals = operator.compute_residuals(root)
        return _whiten_residuals(residuals, np.full(len(residuals), _compute_variances(residuals).mean()))

    def compute_cross_information(self, terms: CurvatureTerms, rows: Indices, columns: Indices) -> Matrix:
        return np.einsum("el,le->e", terms.P[rows], terms.G[:, columns])[:, None]

    def compute_information(self, terms: CurvatureTerms) -> Matrix:
        return np.full((1, 1), np.vdot(terms.P, terms.P) / 2)

    def pool_inverse_std(self, g: Vector) -> Vector:
        return np.full(len(g), np.median(g))

    def update_inverse_std(
        self,
        g: Vector,
        h: Vector,
        diagonal: Vector,
        imbalance: Vector,
        schedule: DouglasRachfordSchedule,
        remaining_fraction: float,
    ) -> Vector:
        rate = schedule.scale_rate if remaining_fraction else 1 / 2
        return g + rate * (abs(diagonal @ h) / (h @ h) - g) - remaining_fraction * schedule.drift * g


class UnequalNoise(NoiseModel):
    """An unknown variance for each node: W_ij = g_i h_j."""

    description = "unequal noise variances"
    is_per_node = True
    node_correction: float | None = 2.0
    # Whether g scales the rows (+1) or the columns (−1) of A, which reverses its effect on the asymmetry.
    _imbalance_sign = 1

    def is_scale_invariant(self, symmetric: bool) -> bool:
        return not symmetric

    def fit_parameters(self, operator: ResidualOperator, root: Matrix) -> NoiseFit:
        residuals = operator.compute_residuals(root)
        return _whiten_residuals(residuals, _compute_variances(residuals))

    def compute_cross_information(self, terms: CurvatureTerms, rows: Indices, columns: Indices) -> Matrix:
        return (terms.P[rows] * terms.G.T[columns])[:, : terms.node_count]

    def compute_information(self, terms: CurvatureTerms) -> Matrix:
        return terms.P[: terms.node_count, : terms.node_count] ** 2 / 2

    def update_inverse_std(
        self,
        g: Vector,
        h: Vector,
        diagonal: Vector,
        imbalance: Vector,
        schedule: DouglasRachfordSchedule,
        remaining_fraction: float,
    ) -> Vector:
        log_values = np.log(self._get_pooled_quantity(g, h))
        log_change = (
            self._imbalance_sign * schedule.symmetry_rate * imbalance
            + schedule.shrinkage_rate * (log_values.sum() / len(g) - log_values)
            - remaining_fraction * schedule.drift
        )
        g = g * np.exp(log_change) + schedule.scale_rate * (np.abs(diagonal) / h - g)
        return np.minimum(np.maximum(g * h, MIN_DIAGONAL), 1) / h

    def _get_pooled_quantity(self, g: Vector, h: Vector) -> Vector:
        """Return the per-node quantity that `shrinkage_rate` shrinks towards its geometric mean."""
        return g


class UnitFreeNoise(UnequalNoise):
    """An unknown unit for each column, in which the noise has variance 1: W_ij = g_j h_j."""

    description = "unit-free weights"
    node_correction = None
    _imbalance_sign = -1

    def is_scale_invariant(self, symmetric: bool) -> bool:
        return True

    def fit_parameters(self, operator: ResidualOperator, root: Matrix) -> NoiseFit:
        g = operator.fit_column_scales(root)
        scales = np.resize(g, len(root))
        whitened = operator.compute_residuals(scales[:, None] * root)
        return NoiseFit(np.ones(len(g)), whitened, float(np.log(g).sum()), scales)

    def compute_cross_information(self, terms: CurvatureTerms, rows: Indices, columns: Indices) -> Matrix:
        by_column = terms.PA[rows] * terms.C[columns] + terms.G[rows] * terms.F.T[columns]
        return _sum_columns_by_node(by_column, terms.node_count)

    def compute_information(self, terms: CurvatureTerms) -> Matrix:
        F = terms.F[: terms.node_count, : terms.node_count]
        return sum_blocks(terms.A.T @ terms.PA * terms.C, terms.node_count) + F * F.T

    def get_scale_vectors(self, g: Vector, h: Vector) -> tuple[Vector, Vector]:
        return np.ones(len(g)), g * h

    def compute_reference_inverse_std(self, h: Vector) -> Vector:
        return 1 / h

    def _get_pooled_quantity(self, g: Vector, h: Vector) -> Vector:
        return g * h

    def compute_row_terms(self, A: Any, g: Vector, root: Matrix) -> RowTerms:
        scaled = g[:, None] * root
        residuals = A @ scaled
        return scaled, residuals, A @ residuals, scaled, residuals

    def compute_loadings(self, A: Any, g: Vector, B: Matrix) -> Matrix:
        return A @ (g[:, None] * B) / g[:, None]


def sum_blocks(M: Matrix, node_count: int) -> Matrix:
    """Return the sum of the (N, N) blocks of the symmetric `M`: a node and its regressors share one unit."""
    return _sum_columns_by_node(_sum_columns_by_node(M, node_count).T, node_count)


def _sum_columns_by_node(M: Matrix, node_count: int) -> Matrix:
    return M if M.shape[1] == node_count else M.reshape(len(M), -1, node_count).sum(axis=1)


def _whiten_residuals(residuals: Matrix, variances: Vector) -> NoiseFit:
    residuals /= np.sqrt(variances)[:, None]
    return NoiseFit(variances, residuals, -float(np.log(variances).sum()) / 2)


def _compute_variances(residuals: Matrix) -> Vector:
    return np.maximum(np.einsum("ij,ij->i", residuals, residuals), np.finfo(float).tiny)
