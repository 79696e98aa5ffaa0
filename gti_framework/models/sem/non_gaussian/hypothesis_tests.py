"""Tests of whether residuals are non-Gaussian, and of whether that identifies edge orientations."""

import math

import numpy as np
from scipy.special import chdtrc

from gti_framework.base.arrays import Matrix
from gti_framework.inference.fit_test import ACCEPTANCE_P_VALUE
from gti_framework.models.sem.likelihood import SEMEvaluation
from gti_framework.models.sem.non_gaussian.complete_rows import CompleteRows
from gti_framework.models.sem.non_gaussian.negentropy import Residuals
from gti_framework.selection.likelihood import EPSILON

# The largest tolerated excess of the correlation between the magnitudes of adjacent nodes' residuals. It is
# 0.1 on cytometry and single-cell tables, and at most 0.03 on planted graphs and simulated fMRI.
MAX_MAGNITUDE_CORRELATION = 0.05


def has_non_gaussian_residuals(evaluation: SEMEvaluation, rows: CompleteRows) -> bool:
    """Return whether the residuals' negentropy is significant, with and without a common row scale.

    A negative result skips the non-Gaussian search.
    """

    def is_significant(tested_residuals: Residuals) -> bool:
        statistic = 2 * rows.independent_sample_count * tested_residuals.negentropies.sum()
        return bool(chdtrc(2 * len(tested_residuals.values), statistic) < ACCEPTANCE_P_VALUE)

    residuals = rows.compute_residuals(evaluation)
    return is_significant(residuals) and is_significant(
        Residuals(np.eye(len(residuals.values)), _remove_common_scale(residuals.values))
    )


def has_dependent_residuals(evaluation: SEMEvaluation, rows: CompleteRows) -> bool:
    """Return whether adjacent nodes' residuals have correlated magnitudes, beyond a scale common to all.

    Nonlinear effects and mixed populations cause this. The negentropy then measures no independence, and
    maximizing it adds spurious 2-cycles.
    """
    is_adjacent = (evaluation.graph != 0) | (evaluation.graph.T != 0)
    correlations = np.corrcoef(np.abs(rows.compute_residuals(evaluation).values))
    adjacent, others = (correlations[np.triu(mask, 1)] for mask in (is_adjacent, ~is_adjacent))
    if not (len(adjacent) and len(others)):
        return False
    standard_error = math.sqrt((1 / len(adjacent) + 1 / len(others)) / rows.independent_sample_count)
    return bool(adjacent.mean() - max(others.mean(), 0) > MAX_MAGNITUDE_CORRELATION + 2 * standard_error)


def _remove_common_scale(values: Matrix) -> Matrix:
    """Divide each sample of `values`, shape (N, T), by a shrinkage estimate of its root mean square."""
    squares, n = values**2, len(values)
    mean_squares = squares.mean(axis=0)
    common_variance = (n * mean_squares.var() - (np.vdot(squares, squares) / squares.size - 1)) / (n - 1)
    shrinkage_weight = np.clip(common_variance / (mean_squares.var() + EPSILON), 0, 1 - EPSILON)
    values = values / np.sqrt(1 + shrinkage_weight * (mean_squares - 1))
    return values - values.mean(axis=1, keepdims=True)


def compute_vuong_statistic(evaluation: SEMEvaluation, rows: CompleteRows) -> float:
    """Return Vuong's signed z² for the negentropy of the residuals against the undirected residuals.

    The undirected residuals are the rotation of the residuals of `evaluation` that is nearest to the columns.
    A mixture is closer to Gaussian than its sources, so independent noise gives a positive value. A common
    row scale is invariant under rotation. A nonlinear or discrete measurement scale gives a negative value.
    """
    whitener = evaluation.A / np.sqrt(evaluation.noise.variances)[:, None]
    left, _, right = np.linalg.svd(whitener[:, : len(whitener)])
    residuals, undirected = (
        rows.compute_residuals(evaluation),
        Residuals((left @ right).T @ whitener, rows.columns),
    )
    negentropy_difference = residuals.negentropies.sum() - undirected.negentropies.sum()
    variance = np.var(residuals.influences - undirected.influences) / rows.independent_sample_count
    return (
        float(negentropy_difference * abs(negentropy_difference) / variance)
        if evaluation.graph.any() and variance
        else 0.0
    )
