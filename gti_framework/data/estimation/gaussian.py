"""A Gaussian reference distribution for imputation and Mahalanobis distances."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.data.covariance import compute_standard_deviations, to_correlation

# With fewer rows per column, the correlation matrix is shrunk before inversion.
UNSHRUNK_ROWS_PER_COLUMN = 3
# The minimum shrinkage, which lets collinear columns reach the check that names them.
MIN_SHRINKAGE = 1e-11


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A mean, shape (N,), a covariance, shape (N, N), and the shrinkage that `precision` applies."""

    mean: Vector
    covariance: Matrix
    shrinkage: float = MIN_SHRINKAGE

    @cached_property
    def precision(self) -> Matrix:
        """The inverse of the correlation matrix, shrunk toward the identity."""
        shrunk = (1 - self.shrinkage) * to_correlation(self.covariance)
        np.fill_diagonal(shrunk, 1)
        inverse = np.linalg.inv(shrunk)
        return (inverse + inverse.T) / 2

    def select_columns(self, keep: Mask) -> Gaussian:
        """Return the marginal distribution of the columns where `keep` is true."""
        if keep.all():
            return self
        return Gaussian(self.mean[keep], self.covariance[np.ix_(keep, keep)], self.shrinkage)

    def standardize_rows(self, rows: Matrix, error_covariance: Matrix | None = None) -> Matrix:
        """Return the z-scores of `rows`, shape (T, N), with conditional means in the missing cells.

        The conditional covariances of the imputed z-scores are added to `error_covariance`, shape (N, N).
        """
        scores = rows - self.mean
        scores /= compute_standard_deviations(self.covariance)
        scores[:, self.covariance.diagonal() == 0] = 0
        missing = np.isnan(scores)
        if missing.any():
            from gti_framework.data.estimation.imputation import impute_rows

            missing = missing[is_incomplete := missing.any(axis=1)]
            imputed = np.where(missing, 0, scores[is_incomplete])
            if error_covariance is None:
                error_covariance = np.zeros_like(self.precision)
            impute_rows(imputed, imputed @ self.precision, missing, self.precision, error_covariance)
            scores[is_incomplete] = imputed
        return scores

    def compute_squared_distances(self, scores: Matrix) -> Vector:
        """Return the squared Mahalanobis distance of each row of z-scores."""
        return np.einsum("ti,ti->t", scores @ self.precision, scores)

    def whiten_scores(self, scores: Matrix) -> Matrix:
        """Return `scores` times the symmetric square root of `precision`."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.precision)
        return scores @ (eigenvectors * np.sqrt(eigenvalues) @ eigenvectors.T)

    def sum_squared_correlations(self) -> float:
        """Return the squared Frobenius norm of the correlation matrix of the non-constant columns."""
        return float(np.sum(to_correlation(self.covariance)[self.covariance.diagonal() > 0] ** 2))


def compute_shrinkage(row_count: int, column_count: int, observed_count: float) -> float:
    """Return the weight of the uncorrelated pseudo-rows that make up for a small `observed_count`."""
    pseudo_row_count = max(column_count - observed_count / UNSHRUNK_ROWS_PER_COLUMN, 0)
    return max(pseudo_row_count / (pseudo_row_count + row_count), MIN_SHRINKAGE)
