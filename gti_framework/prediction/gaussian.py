"""Conditioning in the joint Gaussian distribution of a row and its lags."""

from collections.abc import Iterator

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.data.covariance import compute_standard_deviations

# Added to the diagonal of the correlations, which are singular if the nodes have a constant sum.
CORRELATION_JITTER = 1e-9
# The maximum size of the temporary array of one batch of linear solves.
BATCH_CELLS = 2**20


class WindowGaussian:
    """The Gaussian of a window: a row of N nodes followed by its L preceding rows, D = (L + 1)·N columns.

    Windows are standardized. A node without variance is independent of the others, and equals its mean.
    """

    def __init__(self, mean: Vector, covariance: Matrix) -> None:
        self.mean, self.node_count = mean, len(mean)
        self.lag_count = len(covariance) // len(mean) - 1
        self.is_varying: Mask = covariance.diagonal() > 0
        self.std = compute_standard_deviations(covariance)
        self.correlation = covariance / np.outer(self.std, self.std)
        np.fill_diagonal(self.correlation, 1 + CORRELATION_JITTER)
        self.precision = np.linalg.inv(self.correlation)

    def stack_windows(self, rows: Matrix) -> Matrix:
        """Return the standardized window of each of `rows`, shape (T, D), with NaN before the first row."""
        lag_count = self.lag_count
        padded = np.vstack([np.full((lag_count, self.node_count), np.nan), rows - self.mean])
        windows = np.hstack([padded[lag_count - lag : len(padded) - lag] for lag in range(lag_count + 1)])
        return windows / self.std * self.is_varying

    def restore_rows(self, windows: Matrix) -> Matrix:
        """Return the first row of each window, in the original units."""
        n = self.node_count
        return self.mean + windows[:, :n] * (self.std * self.is_varying)[:n]

    def fill_windows(self, windows: Matrix) -> Matrix:
        """Replace each NaN by its conditional mean given the observed cells of its window."""
        filled = np.nan_to_num(windows)
        for rows, missing, block in self._iterate_missing_blocks(windows):
            gradient = np.take_along_axis(filled[rows] @ self.precision, missing, axis=1)
            filled[rows[:, None], missing] = -np.linalg.solve(block, gradient[..., None])[..., 0]
        return filled

    def compute_residuals(self, windows: Matrix) -> Matrix:
        """Return the z-score of each cell of the first row given the other observed cells, shape (T, N)."""
        n = self.node_count
        precisions = np.tile(self.precision.diagonal()[:n], (len(windows), 1))
        for rows, missing, block in self._iterate_missing_blocks(windows):
            # Marginalizing the missing cells takes a Schur complement of the precision.
            cross = self.precision[:, :n][missing]
            precisions[rows] -= np.sum(cross * np.linalg.solve(block, cross), axis=1)
        precisions[np.isnan(windows[:, :n]) | ~self.is_varying[:n] | (precisions <= 0)] = np.nan
        return self.fill_windows(windows) @ self.precision[:, :n] / np.sqrt(precisions)

    def generate_rows(self, row_count: int, rng: np.random.Generator) -> Matrix:
        """Draw `row_count` consecutive rows, starting from lags drawn from their joint distribution."""
        n = self.node_count
        innovation_covariance = np.linalg.inv(self.precision[:n, :n])
        rows = rng.standard_normal((row_count, n)) @ np.linalg.cholesky(innovation_covariance).T
        if self.lag_count:
            coefficients = -innovation_covariance @ self.precision[:n, n:]
            past = np.linalg.cholesky(self.correlation[n:, n:]) @ rng.standard_normal(self.lag_count * n)
            for row in rows:
                row += coefficients @ past
                past = np.concatenate([row, past[:-n]])
        return self.restore_rows(rows)

    def _iterate_missing_blocks(self, windows: Matrix) -> Iterator[tuple[Indices, Indices, Matrix]]:
        """Yield batches of B windows with m NaN each: indices, NaN columns (B, m), precisions (B, m, m)."""
        is_missing = np.isnan(windows)
        counts = is_missing.sum(axis=1)
        for count in np.unique(counts[counts > 0]):
            indices = np.flatnonzero(counts == count)
            batch_size = max(BATCH_CELLS // (count * windows.shape[1]), 1)
            for start in range(0, len(indices), batch_size):
                rows = indices[start : start + batch_size]
                missing = np.nonzero(is_missing[rows])[1].reshape(len(rows), count)
                yield rows, missing, self.precision[missing[:, :, None], missing[:, None, :]]
