"""The skewness and excess kurtosis of each column, where they are significantly non-Gaussian."""

import numpy as np

from gti_framework.base.arrays import Indices, Matrix

# A cumulant is set to 0 unless it exceeds this many of its standard errors for Gaussian data.
MIN_STANDARD_ERRORS = 3.0


def estimate_cumulants(scores: Matrix) -> Matrix | None:
    """Return the skewness and the positive excess kurtosis of each column, shape (2, N); None if all are 0.

    `scores`, shape (T, N), are standardized rows with NaN for missing values, and are overwritten. They
    may be a subsample.
    """
    is_missing = np.isnan(scores)
    counts = np.maximum(len(scores) - is_missing.sum(axis=0), 1)
    scores[is_missing] = 0
    centered = np.subtract(scores, scores.sum(axis=0) / counts, out=scores)
    centered[is_missing] = 0
    squares = centered * centered
    variances = squares.sum(axis=0) / counts
    # A column whose rare values are all outside the subsample is treated as having one of them.
    is_constant = variances <= np.finfo(float).eps
    variances[is_constant] = 1.0
    skewness = np.abs(np.einsum("ti,ti->i", squares, centered)) / (counts * variances**1.5)
    kurtosis = np.einsum("ti,ti->i", squares, squares) / (counts * variances**2) - 3
    return select_significant_cumulants(
        np.where(is_constant, [np.sqrt(counts), counts], [skewness, kurtosis]), counts
    )


def select_significant_cumulants(cumulants: Matrix, counts: Indices | int) -> Matrix | None:
    """Return `cumulants` with 0 where `counts` Gaussian values could give them; None if all are 0."""
    cumulants = np.where(
        cumulants > MIN_STANDARD_ERRORS * np.sqrt(np.divide([[6], [24]], counts)), cumulants, 0.0
    )
    return cumulants if cumulants.any() else None
