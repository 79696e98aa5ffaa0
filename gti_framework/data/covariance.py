"""Covariance matrices: a low-rank representation, scaling and regression."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names

# A smaller eigenvalue of a correlation matrix is zero up to rounding.
SINGULAR_TOLERANCE = 5e-14
# Beyond this factor from 1, products of a few standard deviations overflow or underflow.
MAX_MAGNITUDE = 1e100
# The number of rows of a low-rank covariance that are formed at a time.
GRAM_BLOCK_ROWS = 256


@dataclass(frozen=True, eq=False)
class LowRankCovariance:
    """The matrix RRᵀ for a `root` R of shape (N, rank). It is formed only if its entries are accessed."""

    root: Any

    def __len__(self) -> int:
        return int(self.root.shape[0])

    def select_nodes(self, indices: Indices) -> Self:
        return replace(self, root=self.root[indices])

    def scale_nodes(self, scales: Vector) -> LowRankCovariance:
        return LowRankCovariance(self.root * scales[:, None])

    def compute_entries(self, rows: Indices, columns: Indices) -> Vector:
        """Return the entries (`rows`, `columns`) without forming the matrix."""
        from gti_framework.base.row_products import compute_row_products

        return compute_row_products(self.root, self.root, rows, columns)

    def iterate_upper_blocks(self, dtype: type = np.float32) -> Iterator[tuple[int, Matrix]]:
        """Yield `start` and the next rows, from column `start`. Entries below the diagonal are undefined."""
        root = self.root.astype(dtype)
        for start in range(0, len(self), GRAM_BLOCK_ROWS):
            yield start, root[start : start + GRAM_BLOCK_ROWS] @ root[start:].T

    def diagonal(self, offset: int = 0) -> Vector:
        return np.einsum("it,it->i", self.root[:-offset], self.root[offset:]) if offset else self._diagonal

    def __mul__(self, factor: Any) -> Any:
        return (
            self._matrix * factor
            if np.ndim(factor)
            else self.scale_nodes(np.full(len(self), np.sqrt(factor)))
        )

    def __truediv__(self, divisor: Any) -> Any:
        return self * (1 / divisor)

    def __getitem__(self, entries: Any) -> Any:
        return self._matrix[entries]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Matrix:
        return np.array(self._matrix, dtype, copy=copy)

    @cached_property
    def _diagonal(self) -> Vector:
        return self._compute_diagonal()

    @cached_property
    def _matrix(self) -> Matrix:
        matrix = self._compute_matrix()
        matrix.flags.writeable = False
        return matrix

    def _compute_diagonal(self) -> Vector:
        return np.einsum("it,it->i", self.root, self.root)

    def _compute_matrix(self) -> Matrix:
        return np.asarray(self.root @ self.root.T)


def compute_standard_deviations(covariance: Matrix | LowRankCovariance) -> Vector:
    """Return the standard deviations, with 1 for a constant column so that division is safe."""
    variances = covariance.diagonal()
    return np.sqrt(np.where(variances > 0, variances, 1))


def to_correlation(covariance: Matrix) -> Matrix:
    """Scale `covariance` to a unit diagonal. A constant column is uncorrelated with the others."""
    std = compute_standard_deviations(covariance)
    correlation = covariance / np.outer(std, std)
    np.fill_diagonal(correlation, 1)
    return correlation


def regress_covariance(
    covariance: Matrix | LowRankCovariance, targets: Sequence[int], regressors: Sequence[int]
) -> tuple[Matrix, Any]:
    """Return the least-squares coefficients, shape (regressors, targets), and the residual covariance."""
    std = compute_standard_deviations(covariance)
    if isinstance(covariance, LowRankCovariance):
        scale, root = std[regressors, None], covariance.root
        weights = (
            np.linalg.pinv((root[regressors] / scale).T, SINGULAR_TOLERANCE**0.5) @ root[targets].T / scale
        )
        return weights, LowRankCovariance(root[targets] - weights.T @ root[regressors])
    correlation = to_correlation(covariance)
    inverse = np.linalg.pinv(correlation[np.ix_(regressors, regressors)], SINGULAR_TOLERANCE, hermitian=True)
    weights = inverse @ correlation[np.ix_(regressors, targets)] * std[targets] / std[regressors, None]
    residual = covariance[np.ix_(targets, targets)] - covariance[np.ix_(targets, regressors)] @ weights
    return weights, (residual + residual.T) / 2


def is_positive_definite(matrix: Matrix) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def check_magnitudes(scales: Vector, nodes: Sequence[Hashable]) -> None:
    """Raise if a positive entry of `scales` is more than a factor of `MAX_MAGNITUDE` from 1."""
    too_small = (scales > 0) & (scales < 1 / MAX_MAGNITUDE)
    for is_extreme, adjective in ((scales > MAX_MAGNITUDE, "large"), (too_small, "small")):
        if is_extreme.any():
            names = format_names(
                dict.fromkeys(nodes[column] for column in np.flatnonzero(is_extreme).tolist())
            )
            raise InputError(
                f"the values of {names} are too {adjective} for floating-point arithmetic (scale "
                f"{scales[is_extreme][0]:.0e}); rescale them, or pass sentinel values to --missing"
            )
