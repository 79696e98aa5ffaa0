"""Least-squares regressions of all nodes at once, grown by one source per node at a time."""

from typing import NamedTuple, Self

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector

# Residual variances of standardised columns are rounding errors below this.
MIN_VARIANCE = 1e-12


class RegressionData(NamedTuple):
    """The data of N node-wise regressions on D columns, of which the first N are the nodes.

    Attributes
    ----------
    correlations : array, shape (V, D, D)
    views : int array, shape (N,)
        The index of the correlation matrix in which each node is regressed.
    sample_counts : array, shape (N,)
        The factor that turns the logarithm of a ratio of residual variances into a χ² statistic.
    max_parent_count : int
    """

    correlations: Matrix
    views: Indices
    sample_counts: Vector
    max_parent_count: int

    @classmethod
    def from_sample_counts(
        cls, correlations: Matrix, views: Indices, sample_counts: Vector, row_count: float
    ) -> Self:
        """Return the data with Bartlett's correction, which matters only for a small `row_count`."""
        return cls(correlations, views, sample_counts * max(1 - 3 / row_count, 1 / 4), int(row_count // 3))


class Regressions:
    """The regressions of `data`, initially on no source: one pivoted Cholesky factorization per node."""

    def __init__(self, data: RegressionData) -> None:
        self._data, self._nodes = data, np.arange(len(data.views))
        self._covariances = data.correlations[data.views, self._nodes]
        self._variances = np.ones_like(self._covariances)
        self._factors: list[Matrix] = []

    def add_sources(self, sources: Indices, is_active: Mask) -> None:
        """Add `sources[i]` to the regression of each node i that `is_active`."""
        rows = self._data.correlations[self._data.views, sources]
        for factor in self._factors:
            rows -= factor[self._nodes, sources, None] * factor
        rows *= (is_active / np.sqrt(np.maximum(rows[self._nodes, sources], MIN_VARIANCE)))[:, None]
        self._covariances -= rows[self._nodes, self._nodes, None] * rows
        self._variances -= rows**2
        self._factors.append(rows)

    def add_parents(self, parents: Mask) -> None:
        """Add the sources that are marked in each row of `parents`, shape (N, D)."""
        remaining = parents.copy()
        while (is_active := remaining.any(axis=1)).any():
            self.add_sources(sources := remaining.argmax(axis=1), is_active)
            remaining[self._nodes, sources] = False

    def compute_statistics(self) -> Matrix:
        """Return the likelihood-ratio statistic, shape (N, D), of adding each source to each regression."""
        products = self._variances * self._variances[self._nodes, self._nodes, None]
        squares = self._covariances**2 / np.where(self._variances > MIN_VARIANCE, products, np.inf)
        squares[self._nodes, self._nodes] = 0
        return -self._data.sample_counts[:, None] * np.log1p(-np.clip(squares, 0, 1 - MIN_VARIANCE))

    def compute_partial_covariances(self, columns: Indices) -> Matrix:
        """Return the covariance, shape (N, K, K), of each node's `columns`, given that node's sources."""
        data = self._data
        blocks = data.correlations[data.views[:, None, None], columns[:, :, None], columns[:, None]]
        for factor in self._factors:
            entries = np.take_along_axis(factor, columns, axis=1)
            blocks -= entries[:, :, None] * entries[:, None]
        return blocks


def compute_wald_statistics(data: RegressionData, parents: Mask) -> Matrix:
    """Return the likelihood-ratio statistic, shape (N, D), of removing each of `parents`; 0 elsewhere."""
    statistics = np.zeros(parents.shape)
    for node in np.flatnonzero(parents.any(axis=1)):
        columns = np.append(np.flatnonzero(parents[node]), node)
        block = data.correlations[data.views[node]][np.ix_(columns, columns)]
        precision = np.linalg.inv(block + MIN_VARIANCE * np.eye(len(block)))
        squares = precision[-1, :-1] ** 2 / (precision.diagonal()[:-1] * precision[-1, -1])
        statistics[node, columns[:-1]] = -np.log1p(-np.clip(squares, 0, 1 - MIN_VARIANCE))
    return data.sample_counts[:, None] * statistics


def screen_sources(data: RegressionData, penalties: Matrix, step_count: int) -> Matrix:
    """Return twice the approximate log-odds, shape (N, D), that each source is in each node's regression.

    Forward selection under `penalties` takes at most `step_count` steps. At each step a source competes with
    the best one and with stopping, so a close substitute of a selected source ranks high too.
    """
    regressions, nodes = Regressions(data), np.arange(len(penalties))
    log_odds, is_active = np.full(penalties.shape, -np.inf), np.ones(len(nodes), bool)
    for _ in range(step_count):
        gains = regressions.compute_statistics() - penalties
        best = gains.argmax(axis=1)
        best_gains = np.maximum(gains[nodes, best], 0)
        log_odds[is_active] = np.maximum(log_odds, gains - best_gains[:, None])[is_active]
        if not (is_active := best_gains > 0).any():
            break
        regressions.add_sources(best, is_active)
    return log_odds
