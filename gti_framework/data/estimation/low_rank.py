"""Moments of a table with fewer rows than columns, in time and memory linear in the number of columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.data.covariance import LowRankCovariance, compute_standard_deviations
from gti_framework.data.estimation.gaussian import Gaussian, compute_shrinkage
from gti_framework.data.estimation.pair_coverage import pool_inflations
from gti_framework.io.tables.statistics import SufficientStatistics, find_nonempty_rows


@dataclass(frozen=True, eq=False)
class LowRankGaussian(Gaussian):
    """A `Gaussian` whose covariance is a `LowRankCovariance`."""

    covariance: Any

    def select_columns(self, keep: Mask) -> LowRankGaussian:
        if keep.all():
            return self
        return replace(self, mean=self.mean[keep], covariance=LowRankCovariance(self.covariance.root[keep]))

    def standardize_rows(self, rows: Matrix, error_covariance: Matrix | None = None) -> Matrix:
        """Return the z-scores of `rows`, with zeros in the missing cells."""
        scores = rows - self.mean
        scores *= (self.covariance.diagonal() > 0) / compute_standard_deviations(self.covariance)
        scores[np.isnan(scores)] = 0
        return scores

    def compute_squared_distances(self, scores: Matrix) -> Vector:
        correction = (scores @ self._root @ self._spectrum[1]) ** 2 @ self._compute_spectral_correction(-1)
        return np.einsum("ti,ti->t", scores, scores) / self.shrinkage + correction

    def whiten_scores(self, scores: Matrix) -> Matrix:
        V = self._spectrum[1]
        correction = scores @ self._root @ (V * self._compute_spectral_correction(-0.5) @ V.T)
        return scores / np.sqrt(self.shrinkage) + correction @ self._root.T

    def sum_squared_correlations(self) -> float:
        return float(np.sum(self._gram**2))

    def _compute_spectral_correction(self, power: float) -> Vector:
        """Return f such that the shrunk correlation to `power` is shrinkage^power·I + QV diag(f) VᵀQᵀ."""
        eigenvalues, shrinkage = np.maximum(self._spectrum[0], 1e-6), self.shrinkage
        return (((1 - shrinkage) * eigenvalues + shrinkage) ** power - shrinkage**power) / eigenvalues

    @cached_property
    def _root(self) -> Matrix:
        """Q, shape (N, rank), with QQᵀ equal to the correlation matrix."""
        return self.covariance.root / compute_standard_deviations(self.covariance)[:, None]

    @cached_property
    def _gram(self) -> Matrix:
        return self._root.T @ self._root

    @cached_property
    def _spectrum(self) -> tuple[Vector, Matrix]:
        """The eigenvalues and the eigenvectors V of QᵀQ."""
        return np.linalg.eigh(self._gram)


def fit_low_rank_gaussian(
    statistics: SufficientStatistics, compute_weights: Callable[[Matrix], Vector] | None
) -> LowRankGaussian:
    """Return the moments of a wide table, with row weights `compute_weights(rows)`, by default 1."""
    rows, varying = statistics.subsample.head_rows, statistics.varying
    rows = rows[find_nonempty_rows(rows)]
    weights = np.ones(len(rows)) if compute_weights is None else compute_weights(rows)
    # Subtracting one value of each column first avoids cancellation from a large offset.
    origin = np.where(statistics.value_counts > 0, statistics.minimum, 0)
    columns = np.ascontiguousarray(np.where(varying, rows - origin, 0).T)
    if statistics.has_missing_values:
        columns = _impute_columns(columns)
    mean = columns @ weights / weights.sum()
    columns -= mean[:, None]
    columns *= np.sqrt(weights / weights.mean() / (len(rows) - 1))
    observed_count = statistics.value_counts[varying].min(initial=len(rows))
    shrinkage = compute_shrinkage(len(rows), int(varying.sum()), float(observed_count))
    return LowRankGaussian(origin + mean, LowRankCovariance(columns), shrinkage)


def count_shared_rows(statistics: SufficientStatistics) -> float:
    """Return the complete-row equivalent of an incomplete wide table: about the mean pair count."""
    rows = statistics.subsample.head_rows[:, statistics.varying]
    mean_pair_count = np.sum(np.mean(rows == rows, axis=1) ** 2)
    return float(min(mean_pair_count, 1 / pool_inflations(1 / statistics.value_counts[statistics.varying])))


def _impute_columns(columns: Matrix) -> Matrix:
    """Impute `columns`, shape (N, T), from the T × T covariance between rows, which the N columns estimate.

    Each column keeps the variance of its observed values.
    """
    mean, std = np.nanmean(columns, axis=1, keepdims=True), np.nanstd(columns, axis=1, keepdims=True)
    scores = (columns - mean) / np.where(std > 0, std, 1)
    observed = np.nan_to_num(scores)
    # Adding a constant gives each column a random intercept.
    row_covariance = observed.T @ observed / len(observed) + 1
    row_count = len(row_covariance)
    row_gaussian = Gaussian(np.zeros(row_count), row_covariance, row_count / (row_count + len(observed)))
    scores = row_gaussian.standardize_rows(scores) * compute_standard_deviations(row_covariance)
    return mean + scores * std / np.maximum(scores.std(axis=1, keepdims=True), np.finfo(float).tiny)
