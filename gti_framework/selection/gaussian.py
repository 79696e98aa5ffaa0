"""The base of Gaussian likelihoods: the loss of a whitening matrix, latent factors and column scales."""

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.base.errors import ConfigError
from gti_framework.data.covariance import regress_covariance
from gti_framework.data.moments import Moments
from gti_framework.selection import tuning
from gti_framework.selection.covariance import ROW_MEAN_VARIANCE_RATIO, Covariance
from gti_framework.selection.factors import has_factor_proxy
from gti_framework.selection.likelihood import SQRT_EPSILON, Likelihood
from gti_framework.selection.newton import Cholesky


class Match(NamedTuple):
    """The fit of Σ + BBᵀ to the sample covariance C, where Σ is the graph's covariance.

    Attributes
    ----------
    loss : float
    root : ndarray of shape (N, rank)
        R with RRᵀ = C − BBᵀ. The gradient is that of a model without factors on this covariance.
    B : ndarray of shape (N, n_factors)
        The loadings of the latent factors.
    """

    loss: float
    root: Matrix
    B: Matrix


class GaussianLikelihood(Likelihood):
    """The base of likelihoods whose covariance is the graph's plus a low-rank term for latent factors.

    Parameters
    ----------
    data : Moments
        The covariance to match.
    n_own_parameters : int
        The number of the model's parameters other than edge weights and loadings.
    factors : int or "auto"
        The number of latent factors. With "auto" it starts at 0, and `richer` adds one.
    n_regressors : int, default 0
        The number of trailing columns of `data` that are regressors. Factors may be correlated with them.

    Attributes
    ----------
    n_latent_factors : int
        The number of latent factors.
    n_factors : int
        The number of columns of `Match.B`. If the rows sum to a constant, a first one absorbs the row mean.
    fits_row_mean : bool
        Whether the model has its own parameter for the variance of the row mean, and needs no such column.
    """

    fits_row_mean = False

    def __init__(
        self,
        data: Moments | Covariance,
        n_own_parameters: int,
        factors: int | Literal["auto"] = 0,
        n_regressors: int = 0,
    ) -> None:
        self.data = data if isinstance(data, Covariance) else Covariance.from_moments(data)
        super().__init__(self.data.n_nodes - n_regressors, self.data.n_samples, n_regressors)
        self.resolution, self.error_inflation = self.data.resolution, self.data.error_inflation
        self.n_rows = self.data.n_rows
        self._n_own_parameters, self._selects_factor_count = n_own_parameters, factors == "auto"
        self._max_factor_iterations = tuning.MAX_FACTOR_ITERATIONS
        self._scales: Vector = 1 / self.data.deviations[: self.n_nodes]
        if not self._set_factor_count(0 if factors == "auto" else factors):
            raise ConfigError(
                f"factors={factors} is not identifiable from {self.n_nodes} nodes and "
                f"{self.data.n_rows:.0f} rows; use fewer, or factors='auto'"
            )

    @cached_property
    def dependence(self) -> float:  # type: ignore[override]
        log_det, variances = self.innovations.log_det, self.data.matrix.diagonal()[: self.n_nodes]
        if added := self.data.row_mean_variance:
            variances = variances - added
            log_det += math.log(variances.mean() / (added * self.n_nodes))
        return max(float(np.log(variances).sum() - log_det) / 2, 0)

    @cached_property
    def innovations(self) -> Covariance:
        """The covariance of the nodes conditional on the regressors."""
        data, n = self.data, self.n_nodes
        if not self.n_regressors:
            return data
        residual_covariance = regress_covariance(data.matrix, range(n), range(n, self.width))[1]
        return Covariance(
            residual_covariance, max(data.n_samples - self.n_regressors, 2), data.n_rows - self.n_regressors
        )

    def rough_loss(self, shift: Matrix) -> float:
        single_step = copy.copy(self)
        single_step._max_factor_iterations = 1
        return single_step.at(shift).loss

    def has_factor_proxy(self) -> bool:
        projections, sizes = self.data.root[: self.n_nodes] @ self._directions.T, self._sizes
        # The factor that absorbs the row mean comes first, and is no candidate for a hub.
        first = self.n_factors - self.n_latent_factors
        variances = self.data.deviations[: self.n_nodes] ** 2 - np.sum(projections[:, :first] ** 2, axis=1)
        return has_factor_proxy(projections[:, first:], sizes[first:], variances)

    def estimate_factor_loss(self) -> float:
        losses = () if self.n_regressors else self.data.factor_losses
        return losses[self.n_factors] if self.n_factors < len(losses) else math.inf

    def richer(self) -> Self | None:
        return self.with_factors(self.n_latent_factors + 1) if self._selects_factor_count else None

    def with_factors(self, count: int) -> Self | None:
        """Return a copy with `count` latent factors, or None if the data cannot identify that many."""
        other = copy.copy(self)
        return other if other._set_factor_count(count) else None

    def _set_factor_count(self, count: int) -> bool:
        root, rank, is_singular = self.data.root, self.data.root.shape[1], self.data.row_mean_variance > 0
        self.n_latent_factors, self.n_chosen_factors = count, count * self._selects_factor_count
        count = self.n_factors = count + (is_singular and not self.fits_row_mean)
        self.max_trials = tuning.MAX_EXPENSIVE_EVALUATIONS if count else tuning.MAX_EVALUATIONS
        self.n_parameters = self._n_own_parameters + count * self.width - math.comb(count, 2)
        self._directions: Matrix = np.zeros((0, rank))
        self._sizes: Vector = np.ones(0)
        if is_singular and self.fits_row_mean:
            # The covariances of the row mean with the contrasts are not observed, so they test nothing.
            self.n_parameters += self.n_nodes - 1
        elif is_singular:
            direction = root.sum(axis=0)
            self._directions = direction[None] / np.linalg.norm(direction)
            self._sizes = np.array([math.sqrt(ROW_MEAN_VARIANCE_RATIO * self.n_nodes)])
        return not self.n_latent_factors or (self.n_parameters <= self.n_moments and count < rank)

    def copy_warm_start(self, other: GaussianLikelihood) -> None:
        """Start the iterations for factors and scales where those of `other`, on similar data, ended."""
        self._scales = other._scales
        if other._directions.shape == (self.n_factors, self.data.root.shape[1]):
            self._directions, self._sizes = other._directions, other._sizes

    def match(self, whiten: Callable[[Matrix], tuple[Matrix, float]]) -> Match:
        """Return the loss, the deflated root and the loadings for the graph that `whiten` represents.

        `whiten(R)` fits the model's own parameters to RRᵀ, and returns W·R and log|det W|, where WᵀW = Σ⁻¹.
        For fixed W, the optimal factors span the eigenvectors of WCWᵀ with the largest eigenvalues λ, and
        each lowers the loss by (λ − 1 − log λ)/2. The two steps alternate, starting from the previous call's
        factors.
        """
        root, V, sizes, loss = self.data.root, self._directions, self._sizes, math.inf
        constant = self.width + self.data.log_det
        if not self.n_factors:
            Y, log_det = whiten(root)
            return Match(float(np.vdot(Y, Y) - constant) / 2 - log_det, root, root[:, :0])
        from gti_framework.selection import profiling  # Importing a plugin must not import numba.

        deflated_root = profiling.scale_along_directions(root, V, 1 / sizes)
        for _ in range(self._max_factor_iterations):
            Y, log_det = whiten(deflated_root)
            if not math.isfinite(log_det):
                return Match(math.inf, root, root[:, :0])
            V, sizes, trace, deflated_root = profiling.update_factors(
                root, np.ascontiguousarray(Y), V, sizes, self.n_factors
            )
            if not sizes.max() < 1 / SQRT_EPSILON:
                return Match(math.inf, root, root[:, :0])
            previous_loss, loss = loss, (trace - constant) / 2 - log_det
            if abs(previous_loss - loss) < max(
                tuning.FACTOR_TOLERANCE / self.sharpness(loss), self.resolution
            ):
                break
        self._directions, self._sizes = V, sizes
        return Match(loss, deflated_root, root @ V.T * np.sqrt(1 - sizes**-2))

    def best_scales(self, Q: Matrix) -> Vector:
        """Return the positive g, shape (N,), that minimizes ½gᵀQg − Σ log g for a positive definite `Q`."""
        from gti_framework.selection import profiling

        g = profiling.optimize_scales(np.ascontiguousarray(Q), self._scales, self.resolution)
        if math.isfinite(g.sum()):
            self._scales = g
        return g

    @staticmethod
    def beside_factors(covariance: Matrix, precision_times_B: Matrix, B: Matrix) -> Matrix:
        """Return M = Σ − B(BᵀΣ⁻¹B)⁻¹Bᵀ, from `covariance` Σ, `precision_times_B` Σ⁻¹B and the loadings `B`.

        With the loadings profiled out, a change dK of the precision has the information ½ tr(M dK M dK).
        """
        if not B.size:
            return covariance
        half = Cholesky.factorize_with_ridge(B.T @ precision_times_B).solve_triangular(B.T)
        return covariance - half.T @ half

    @staticmethod
    def oriented(loadings: Matrix) -> Matrix:
        """Return `loadings` with each column's sign chosen so that most of its entries are positive."""
        return loadings * np.where(np.sign(loadings).sum(axis=0) < 0, -1, 1)
