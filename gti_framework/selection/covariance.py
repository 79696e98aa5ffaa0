"""A sample covariance with the factorizations that the likelihoods and the searches share."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.base.errors import InputError
from gti_framework.data.moments import Moments
from gti_framework.selection import tuning

MACHINE_EPSILON = float(np.finfo(float).eps)


# `row_mean_variance` over the mean variance of the data. The likelihood's relative error is its reciprocal.
ROW_MEAN_VARIANCE_RATIO = 1e4


class Covariance:
    """The covariance C, factorized through its correlations so that the columns' units cost no precision.

    Attributes
    ----------
    root : ndarray of shape (N, rank)
        R with RRᵀ = C.
    has_few_rows : bool
        Whether C is singular or `n_rows` < 2N, so that C⁻¹ is unreliable.
    noise_level : float
        The standard error of a whitened entry, 1/√T, with a lower bound for exact moments.
    log_det : float
        log det C; over the nonzero eigenvalues of the correlations if C is singular.
    resolution : float
        The rounding error of the loss at a perfect match.
    row_mean_variance : float
        If the rows sum to a constant, the large variance that was added to every entry of `matrix`; else 0.
        A latent factor that absorbs it also absorbs any covariance of the row mean with the contrasts
        between nodes, so the likelihood with that factor is the likelihood of the contrasts.
    """

    row_mean_variance = 0.0

    def __init__(self, matrix: Matrix, n_samples: float, n_rows: float, error_inflation: float = 1.0) -> None:
        self.error_inflation, self.noise_level = (
            error_inflation,
            max(1 / np.sqrt(n_samples), tuning.MIN_NOISE_LEVEL),
        )
        self.matrix, self.n_samples, self.n_nodes = np.array(matrix, order="C"), n_samples, len(matrix)
        self.deviations: Vector = np.sqrt(matrix.diagonal())
        correlations = matrix / np.outer(self.deviations, self.deviations)
        self.correlations = correlations
        root, failed = lapack.dpotrf(correlations, lower=True)
        self.singular = bool(failed) or n_rows <= self.n_nodes
        self.n_rows, self.has_few_rows = n_rows, self.singular or n_rows < 2 * self.n_nodes
        if self.singular:
            values, vectors = np.linalg.eigh(correlations)
            is_nonzero = values > 1e3 * MACHINE_EPSILON * values[-1]
            root, log_det, condition = (
                vectors[:, is_nonzero] * np.sqrt(values[is_nonzero]),
                np.log(values[is_nonzero]).sum(),
                1.0,
            )
        else:
            log_det = 2 * np.log(root.diagonal()).sum()
            condition = 1 / lapack.dpocon(root, np.abs(correlations).sum(0).max(), uplo="L")[0]
        self._condition = condition
        self.root: Matrix = np.ascontiguousarray(self.deviations[:, None] * root)
        self.log_det = float(log_det + 2 * np.log(self.deviations).sum())
        self.resolution = self.n_nodes * float(
            MACHINE_EPSILON * (1e3 + 10 * np.sqrt(condition)) + (MACHINE_EPSILON * condition) ** 2
        )

    @classmethod
    def from_moments(cls, data: Moments) -> Covariance:
        if data.collinear:
            raise InputError(data.collinear)
        if not data.has_constant_row_sum:
            return cls(data.covariance, data.n_samples, data.n_rows, data.error_inflation)
        variance = ROW_MEAN_VARIANCE_RATIO * float(data.variances.mean())
        covariance = cls(data.covariance + variance, data.n_samples, data.n_rows, data.error_inflation)
        covariance.row_mean_variance = variance
        return covariance

    @cached_property
    def standardized(self) -> Covariance:
        """The correlations, rounded to a grid far below their sampling error.

        A search amplifies differences in the last bit, so without rounding its result would depend on the
        units.
        """
        correlations = self.correlations
        if np.isfinite(self.n_samples) and not self.singular:
            grid = 2.0 ** np.floor(np.log2(1e-4 / (self._condition * np.sqrt(self.n_samples))))
            correlations = np.round(correlations / grid) * grid
        standardized = Covariance(correlations, self.n_samples, self.n_rows, self.error_inflation)
        standardized.row_mean_variance = self.row_mean_variance / float(self.matrix.diagonal().mean())
        return standardized

    @cached_property
    def inverse_root(self) -> Matrix:
        """B with BᵀB = C⁻¹, shape (N, N)."""
        return np.ascontiguousarray(lapack.dtrtri(self.root, lower=True)[0])

    @cached_property
    def factor_losses(self) -> Vector:
        """The approximate loss of factor analysis with 0 to N − 1 factors; empty if C is singular.

        This is Jöreskog's image factor analysis: the unique variances are proportional to the partial ones.
        """
        if self.singular:
            return np.empty(0)
        scales = np.linalg.norm(self.inverse_root, axis=0)
        values = np.maximum(np.linalg.eigvalsh(self.matrix * np.outer(scales, scales)), MACHINE_EPSILON)
        counts = np.arange(1, self.n_nodes + 1)
        return (counts * np.log(values.cumsum() / counts) - np.log(values).cumsum())[::-1] / 2
