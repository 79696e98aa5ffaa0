"""The likelihood of each sign vector given the mean, allowing for error in the sample eigenvectors."""

import numpy as np
from scipy.linalg import lapack

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.models.polynomial.spectral_estimator import FilterFamily, SpectralTemplate
from gti_framework.selection import tuning
from gti_framework.selection.likelihood import SQRT_EPSILON


class SignLikelihood:
    """The likelihood of the signs q of K = LᵀHL, in the eigenbasis Q of K² = LᵀCL.

    In that basis K = diag(k) + δ, where k = q∘Λ^(1/2) and δ is the sampling error of the covariance. The
    mean m satisfies Kν = z, with ν = QᵀL⁻¹μ and z = QᵀLᵀm. For an ill-conditioned input ‖ν‖ is large, and
    δν dominates the sampling error of m. The spectral estimator omits δν, and then often selects wrong signs.
    """

    def __init__(self, family: FilterFamily) -> None:
        input_distribution, data = family.input_distribution, family.data
        assert input_distribution.mean is not None
        assert data.mean is not None
        self.family = family
        self.nu, self.z = (
            input_distribution.mean @ family.basis,
            data.mean @ input_distribution.cholesky_factor @ family.Q,
        )
        self._mean_variance = family.magnitudes**2 / data.n_samples
        self._mean_variance += (1e-3 * SQRT_EPSILON * family.magnitudes[0]) ** 2 * (self.nu @ self.nu)

        initial_signs = np.where(self.nu * self.z < 0, -1.0, 1.0)
        log_odds = np.abs(family.magnitudes * self.nu * self.z) / np.diag(
            self._compute_mean_residual(initial_signs)[1]
        )
        self._flips = 1 - 2 * np.eye(len(initial_signs))[np.argsort(log_odds)[: tuning.MAX_UNCERTAIN_SIGNS]]
        self._deviances = {tuple(initial_signs): self._compute_deviance(initial_signs)}
        self._expanded: set[tuple[float, ...]] = set()

    def rank_signs(self, count: int) -> list[Vector]:
        """Return the `count` most likely sign vectors found by best-first search over single flips."""
        while True:
            best = sorted(self._deviances, key=self._deviances.__getitem__)[:count]
            unexplored = [signs for signs in best if signs not in self._expanded]
            if not unexplored:
                return [np.array(signs) for signs in best]
            self.rank_neighbors(np.array(unexplored[0]))

    def rank_neighbors(self, signs: Vector) -> list[Vector]:
        """Return the sign vectors that differ from `signs` in one entry, the most likely first."""
        self._expanded.add(tuple(signs))
        neighbors = self._flips * signs
        for neighbor in neighbors:
            if tuple(neighbor) not in self._deviances:
                self._deviances[tuple(neighbor)] = self._compute_deviance(neighbor)
        return sorted(neighbors, key=lambda neighbor: self._deviances[tuple(neighbor)])

    def find_nearest_signs(self, H: Matrix) -> Vector:
        """Return the signs of the member of the filter family that is nearest to `H`."""
        directions = self.family.input_distribution.cholesky_factor @ self.family.Q
        return np.where(np.sum(directions * (H @ directions), axis=0) < 0, -1.0, 1.0)

    def build_template(self, signs: Vector) -> SpectralTemplate:
        """Return H for `signs`, corrected by the conditional expectation of δ given the mean's residual."""
        residual, covariance = self._compute_mean_residual(signs)
        correction = np.outer(np.linalg.solve(covariance, residual), self.nu)
        return self.family.build_template(
            signs, self.family.compute_entry_variances(signs) * (correction + correction.T)
        )

    def _compute_mean_residual(self, signs: Vector) -> tuple[Vector, Matrix]:
        """Return z − k∘ν, shape (N,), and its covariance under `signs`, shape (N, N)."""
        variances = self.family.compute_entry_variances(signs)
        covariance = variances * np.outer(self.nu, self.nu) + np.diag(
            self._mean_variance + variances @ self.nu**2
        )
        return self.z - signs * self.family.magnitudes * self.nu, covariance

    def _compute_deviance(self, signs: Vector) -> float:
        residual, covariance = self._compute_mean_residual(signs)
        lower, failed = lapack.dpotrf(covariance, lower=True)
        if failed:
            return np.inf
        whitened = lapack.dtrtrs(lower, residual, lower=True)[0]
        return float(whitened @ whitened + 2 * np.log(np.diag(lower)).sum())
