"""Blocked cross-validation of the predictor: its covariance, and the distribution of its residuals.

A sparse graph omits weak dependencies that still help prediction. So the predictor's covariance is
(1 − α)·implied + α·sample, with the α of lowest held-out error.
If the graph is right and sparse, α is small.
"""

import math

import numpy as np
from scipy.linalg import eigh
from scipy.special import ndtr

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.base.threads import limit_blas_threads
from gti_framework.core.calibration import Calibration
from gti_framework.prediction.gaussian import WindowGaussian

# Folds are contiguous, so that serial dependence and drift count as prediction error.
FOLD_COUNT, MIN_ROWS_PER_FOLD = 5, 4
SAMPLE_WEIGHTS = np.linspace(0, 0.9, 10)
# Above this window width α is 0, because each fold needs an eigendecomposition.
MAX_BLENDED_WIDTH = 1000
# Standardized values are clipped here for the sample covariance and the scales, but not for the tails.
MAX_Z_SCORE = 6
# Smaller z-scores count as 0. If an exact constraint determines a cell, its residual is only rounding error.
MIN_Z_SCORE = 1e-2
# The number of tabulated quantiles, and the number of residuals beyond the last.
QUANTILE_COUNT, MIN_TAIL_COUNT = 64, 5


def calibrate_predictor(
    rows: Matrix, mean: Vector, covariance: Matrix, parameters_per_row: float
) -> Calibration:
    """Cross-validate on the preprocessed `rows`, shape (T, N), given the implied `covariance` of a window.

    The graph is not refitted in each fold. Its optimism is added as in Mallows's Cp, from
    `parameters_per_row`: the number of fitted coefficients per node, divided by the number of rows.
    """
    with limit_blas_threads(len(covariance)):
        gaussian, n = WindowGaussian(mean, covariance), len(mean)
        windows = gaussian.stack_windows(rows)
        windows = windows[~np.isnan(windows[:, :n]).all(axis=1)]
        is_scored = ~np.isnan(windows[:, :n]) & gaussian.is_varying[:n]
        filled = gaussian.fill_windows(windows)
        clipped = filled.clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        optimisms = 1 + 2 * (1 - SAMPLE_WEIGHTS) * parameters_per_row
        if len(covariance) > MAX_BLENDED_WIDTH or len(windows) < FOLD_COUNT * MIN_ROWS_PER_FOLD:
            best, residuals = 0, gaussian.compute_residuals(windows)
        else:
            folds = _Folds(clipped, gaussian)
            losses = []
            for weight in SAMPLE_WEIGHTS:
                squares = np.sum(folds.compute_residuals(clipped, weight)[0] ** 2 * is_scored, axis=0)
                losses.append(np.mean(np.log(squares[squares > 0])))
            best = int(np.argmin(losses + np.log(optimisms)))
            errors, precisions = folds.compute_residuals(filled, SAMPLE_WEIGHTS[best])
            residuals = errors * np.sqrt(precisions)
        weight = SAMPLE_WEIGHTS[best]
        if weight:
            units = gaussian.std * gaussian.is_varying
            sample = np.cov(clipped, rowvar=False) * np.outer(units, units)
            covariance = (1 - weight) * covariance + weight * sample
            # Express the residuals as z-scores under the final covariance, as new ones will be.
            final = WindowGaussian(mean, covariance)
            residuals = errors * (gaussian.std / final.std * np.sqrt(final.precision.diagonal()))[:n]
    scales, thresholds, tail_probabilities = _compute_tail_quantiles(
        np.where(is_scored, _compute_magnitudes(residuals), np.nan)
    )

    scales *= math.sqrt(optimisms[best])
    return Calibration(covariance if weight else None, float(weight), scales, thresholds, tail_probabilities)


def compute_p_values(residuals: Matrix, calibration: Calibration | None) -> Matrix:
    """Convert z-scores to two-sided p-values: empirical ones, or Gaussian ones without a `calibration`."""
    if calibration is None:
        return 2 * ndtr(-np.abs(residuals))
    thresholds, log_tails = calibration.thresholds, np.log(calibration.tail_probabilities)
    magnitudes = _compute_magnitudes(residuals) / calibration.residual_scales
    # Beyond the last quantile the tail is exponential, with the mean rate of the table's upper half.
    middle = len(thresholds) // 2
    rate = (log_tails[middle] - log_tails[-1]) / max(thresholds[-1] - thresholds[middle], 1e-3)
    excess = np.maximum(magnitudes - thresholds[-1], 0)
    # In the negated table, tied thresholds resolve to the larger p-value.
    return np.exp(np.interp(-magnitudes, -thresholds[::-1], log_tails[::-1]) - rate * excess)


class _Folds:
    """For each fold, a basis that diagonalizes the implied correlation and the other folds' covariance."""

    def __init__(self, windows: Matrix, gaussian: WindowGaussian) -> None:
        self._node_count, self._folds = gaussian.node_count, []
        for indices in np.array_split(np.arange(len(windows)), FOLD_COUNT):
            training = np.delete(windows, indices, axis=0)
            eigenvalues, basis = eigh(np.cov(training, rowvar=False), gaussian.correlation)
            self._folds.append((indices, training.mean(axis=0), np.maximum(eigenvalues, 0), basis))

    def compute_residuals(self, windows: Matrix, weight: float) -> tuple[Matrix, Matrix]:
        """Return the held-out error of each cell given the rest of its window, and its model precision."""
        n = self._node_count
        errors, precisions = np.empty((2, len(windows), n))
        for indices, mean, eigenvalues, basis in self._folds:
            precision = basis / (1 - weight + weight * eigenvalues) @ basis[:n].T
            precisions[indices] = precision.diagonal()
            errors[indices] = (windows[indices] - mean) @ precision / precision.diagonal()
        return errors, precisions


def _compute_magnitudes(residuals: Matrix) -> Matrix:
    return np.where(np.abs(residuals) < MIN_Z_SCORE, 0, np.abs(residuals))


def _compute_tail_quantiles(magnitudes: Matrix) -> tuple[Vector, Vector, Vector]:
    """Return each node's scale, and the pooled quantiles of the rescaled `magnitudes` with their levels."""
    is_scored = ~np.isnan(magnitudes)
    limit = MAX_Z_SCORE * np.nanquantile(magnitudes, 2 * ndtr(1) - 1) or math.inf
    squares = np.nansum(np.minimum(magnitudes, limit) ** 2, axis=0)
    scales = np.where(squares > 0, np.sqrt(squares / np.maximum(is_scored.sum(axis=0), 1)), 1)
    pooled = (magnitudes / scales)[is_scored]
    tail_probabilities = np.geomspace(1, min(MIN_TAIL_COUNT / len(pooled), 0.5), QUANTILE_COUNT)
    return scales, np.quantile(pooled, 1 - tail_probabilities), tail_probabilities
