"""Robust moments that equal the sample moments if the table has no outliers and no heavy tails.

Outlier cells are masked, and outlier rows are excluded. If the remaining rows are heavy-tailed, they are
weighted as under a multivariate t distribution.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.data.estimation.gaussian import Gaussian
from gti_framework.data.estimation.missing_values import fit_gaussian
from gti_framework.io.tables.statistics import find_nonempty_rows
from gti_framework.io.tables.subsample import get_quantiles
from gti_framework.io.tables.table import Table

# An outlier has a family-wise Gaussian tail probability below `OUTLIER_LEVEL`, lies `MIN_DISTANCE_RATIO`
# times as far out as the largest inlier, and lies beyond the `INLIER_QUANTILE` of the distances.
OUTLIER_LEVEL, MIN_DISTANCE_RATIO, INLIER_QUANTILE = 1e-4, 2.0, 0.9
# The end of a rating scale can be this many steps from the median, and is not an outlier.
MAX_RATING_STEPS = 10
# Rows are weighted if their varying scale inflates the variance of a correlation by more than this factor.
# A wide table has more pairs at risk, and its weights cost almost no efficiency.
MAX_TAIL_INFLATION, MAX_WIDE_TAIL_INFLATION = 2.0, 1.15
# `MAX_TAIL_INFLATION` implies at most 6 degrees of freedom, and the weights vary little in that range.
T_DEGREES_OF_FREEDOM = 4
# With fewer values, no outlier is identified.
MIN_REFERENCE_COUNT = 10
# One outlier row can mask a smaller one, so detection is repeated.
MAX_DETECTION_PASSES = 3


@np.errstate(over="ignore")
def mask_outlier_cells(table: Table) -> Table:
    """Return `table` with NaN in each column's outliers, and in all of a row that is mostly outliers."""
    statistics, subsample = table.statistics, table.statistics.subsample
    cell_count, median = int(statistics.value_counts.sum()), subsample.get_quantiles(0.5)
    max_distances = np.maximum(statistics.maximum - median, median - statistics.minimum)
    # The shorter tail is a lower bound on the scale, which clears most columns without a sort.
    low, high = (subsample.get_quantiles(p) for p in ((1 - INLIER_QUANTILE) / 2, (1 + INLIER_QUANTILE) / 2))
    limit = _compute_gaussian_limit(1, len(subsample.strided_rows), cell_count)
    is_candidate = max_distances > np.minimum(high - median, median - low) * limit
    if not (is_candidate := is_candidate & ~_find_sparse_columns(table)).any():
        return table
    distances = np.abs(subsample.sorted_columns[is_candidate] - median[is_candidate, None])
    # Cells equal to the median are ignored, so that a rare 1 among zeros is not an outlier.
    distances[distances == 0] = np.nan
    fences = np.full(len(median), np.inf)
    fences[is_candidate] = compute_cell_fences(distances, cell_count)
    if not (max_distances > fences).any():
        return table

    def mask_block(block: Matrix) -> Matrix:
        is_outlier = np.abs(block - median) > fences
        is_outlier[2 * is_outlier.sum(axis=1) > np.count_nonzero(block == block, axis=1)] = True
        return np.where(is_outlier, np.nan, block)

    return table.map_blocks(mask_block)


def compute_cell_fences(distances: Matrix, cell_count: int) -> Vector:
    """Return the outlier threshold of each row of `distances`, which are positive or NaN, and get sorted."""
    distances.sort()
    counts = np.count_nonzero(distances == distances, axis=1)
    limits = get_quantiles(distances, counts, INLIER_QUANTILE) * _compute_gaussian_limit(
        1, counts, cell_count
    )
    limits = np.maximum(limits, MAX_RATING_STEPS * distances[:, 0])
    return np.where(counts < MIN_REFERENCE_COUNT, np.inf, _find_fences(distances, counts, limits))


def _find_sparse_columns(table: Table) -> Mask:
    """Return the mask of the columns of a grouped table in which most values equal the one before.

    Centring moves each group's zeros to another value, so that rare counts would look like outliers.
    """
    if not table.group_slices:
        return np.zeros(len(table.nodes), dtype=bool)
    steps = np.diff(table.statistics.subsample.head_rows, axis=0)
    return np.asarray(2 * np.count_nonzero(steps == 0, axis=0) > np.count_nonzero(steps == steps, axis=0))


@dataclass(frozen=True, eq=False)
class MahalanobisDistances:
    """Leave-one-out Mahalanobis distances of the rows of `table`, whose moments are `gaussian`."""

    table: Table
    gaussian: Gaussian

    @cached_property
    def columns(self) -> Mask:
        """The columns with a positive interquartile range. In others, every rare value is extreme."""
        subsample = self.table.statistics.subsample
        has_spread = subsample.get_quantiles(0.25) < subsample.get_quantiles(0.75)
        return self.table.statistics.varying & has_spread & ~_find_sparse_columns(self.table)

    @property
    def is_defined(self) -> bool:
        return int(self.columns.sum()) >= 2 and len(self._subsample_distances[0]) >= MIN_REFERENCE_COUNT

    def compute_squared_distances(self, rows: Matrix) -> tuple[Vector, Vector]:
        """Return the squared distance and the number of observed dimensions of each of `rows`."""
        rows = rows if self.columns.all() else rows[:, self.columns]
        row_count, reference = self.table.statistics.nonempty_row_count, self._reference_distribution
        in_sample = reference.compute_squared_distances(reference.standardize_rows(rows))
        leverage = in_sample * (1 - self.gaussian.shrinkage) * row_count / (row_count - 1) ** 2
        return in_sample / np.maximum(1 - leverage, 1 / row_count), np.count_nonzero(rows == rows, axis=1)

    def mask_outlier_rows(self) -> Table:
        """Return `table` with its outlier rows emptied, or `table` itself if there are none."""
        distances = self._normalize_distances(*self._subsample_distances)
        if distances.max() <= 1:
            return self.table
        (fence,) = _find_fences(np.sort(distances)[None], np.array([len(distances)]), np.ones(1))
        if distances.max() <= fence:
            return self.table

        def mask_block(block: Matrix) -> Matrix:
            is_outlier = self._normalize_distances(*self.compute_squared_distances(block)) > fence
            return np.where(is_outlier[:, None], np.nan, block)

        return self.table.map_blocks(mask_block)

    def has_heavy_tails(self) -> bool:
        """Return whether whole rows vary in scale. Independent heavy-tailed columns do not count."""
        squares, dimensions = self._subsample_distances
        mean_squares, is_wide = squares / dimensions, self.table.statistics.is_wide
        threshold = MAX_WIDE_TAIL_INFLATION if is_wide else MAX_TAIL_INFLATION
        # This cheap test is a necessary condition for the last one.
        if np.mean(mean_squares**2) <= threshold * mean_squares.mean() ** 2:
            return False
        is_significant = is_wide or self._normalize_distances(squares, dimensions).max() > 1
        return bool(is_significant) and self.compute_tail_inflation() > threshold

    def compute_tail_inflation(self) -> float:
        """Return the mean of zᵢ²zⱼ² over pairs of whitened columns, which is 1 under independence."""
        rows, reference = (
            self.table.statistics.subsample.strided_rows[:, self.columns],
            self._reference_distribution,
        )
        squares = reference.whiten_scores(reference.standardize_rows(rows[find_nonempty_rows(rows)])) ** 2
        squares *= (self._subsample_distances[0] / np.maximum(squares.sum(axis=1), np.finfo(float).tiny))[
            :, None
        ]
        means = squares.mean(axis=0)
        cross_products = np.mean(squares.sum(axis=1) ** 2 - np.sum(squares**2, axis=1))
        return float(cross_products / (means.sum() ** 2 - means @ means))

    def compute_weights(self, rows: Matrix) -> Vector:
        """Return the multivariate t weights of `rows`, which are about 1 at the median distance."""
        squares, dimensions = self.compute_squared_distances(rows)
        return (T_DEGREES_OF_FREEDOM + dimensions) / (T_DEGREES_OF_FREEDOM + squares / self._median_square)

    @property
    def efficiency(self) -> float:
        """The information in a weighted row, relative to a Gaussian row."""
        return float(1 - 2 / (T_DEGREES_OF_FREEDOM + self._subsample_distances[1].mean() + 2))

    def fit_weighted_gaussian(self) -> Gaussian:
        """Return the weighted scatter matrix, with the mean and overall scale of the unweighted moments."""
        scatter = fit_gaussian(self.table, self.compute_weights).covariance
        ratios = self.gaussian.covariance.diagonal()[self.columns] / scatter.diagonal()[self.columns]
        return replace(self.gaussian, covariance=scatter * ratios.mean())

    @cached_property
    def _reference_distribution(self) -> Gaussian:
        return self.gaussian.select_columns(self.columns)

    @cached_property
    def _subsample_distances(self) -> tuple[Vector, Vector]:
        squares, dimensions = self.compute_squared_distances(self.table.statistics.subsample.strided_rows)
        return squares[dimensions > 0], dimensions[dimensions > 0]

    @cached_property
    def _median_square(self) -> float:
        """The median squared distance per dimension."""
        return float(np.median(self._subsample_distances[0] / self._subsample_distances[1])) or 1.0

    def _normalize_distances(self, squares: Vector, dimensions: Vector) -> Vector:
        """Return the distances as multiples of the largest that Gaussian rows reach at `OUTLIER_LEVEL`."""
        dimensions = np.maximum(dimensions, 1)
        counts = np.arange(dimensions.min(), dimensions.max() + 1)
        reference_count, row_count = (
            len(self._subsample_distances[0]),
            self.table.statistics.nonempty_row_count,
        )
        limits = counts * _compute_gaussian_limit(counts, reference_count, row_count, 0.5) ** 2
        return np.sqrt(np.abs(squares) / self._median_square / limits[dimensions - counts[0]])


def exclude_outlier_rows(table: Table) -> MahalanobisDistances:
    """Alternate detection and refitting, and return the distances for the table without its outlier rows."""
    distances = MahalanobisDistances(table, fit_gaussian(table))
    for _ in range(MAX_DETECTION_PASSES):
        if not distances.is_defined or (table := distances.mask_outlier_rows()) is distances.table:
            break
        distances = MahalanobisDistances(table, fit_gaussian(table))
    return distances


def _compute_gaussian_limit(
    dimensions: int | Vector,
    reference_count: int | Vector,
    test_count: float,
    probability: float = INLIER_QUANTILE,
) -> Vector:
    """Return the Bonferroni bound on `test_count` Gaussian distances.

    Its unit is the `probability` quantile of `reference_count` such distances.
    """
    from scipy.special import fdtri

    # A quantile estimates the scale about as well as the standard deviation of a third as many values.
    degrees = np.maximum(reference_count / 3, 1)
    bound = fdtri(dimensions, degrees, 1 - OUTLIER_LEVEL / test_count)
    return np.sqrt(bound / fdtri(dimensions, degrees, probability))


def _find_fences(distances: Matrix, counts: Indices, limits: Vector) -> Vector:
    """Return the outlier threshold for each sorted row of `distances`, which has `counts` values.

    It is the first max(limit, `MIN_DISTANCE_RATIO` · distance) past the inliers that the next one exceeds.
    """
    bounds = np.maximum(MIN_DISTANCE_RATIO * distances, limits[:, None])
    is_last_inlier = np.ones(distances.shape, dtype=bool)
    is_last_inlier[:, :-1] = ~(distances[:, 1:] <= bounds[:, :-1])
    is_last_inlier &= distances >= get_quantiles(distances, counts, INLIER_QUANTILE)[:, None]
    return bounds[np.arange(len(distances)), is_last_inlier.argmax(axis=1)]
