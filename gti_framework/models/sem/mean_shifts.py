"""Shifts of the mean that the linear model does not explain: batch effects, and direct effects of a target.

In a linear SEM, a node's mean follows its parents' means with the slopes that hold within the conditions.
Real interventions break this in two ways. Every condition moves every node a little, which limits the
precision of a mean. And an inhibitor or a knockout acts on a child although the measured target predicts it
poorly, because the inhibitor changes activity and not abundance, or because of measurement noise.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri, expit

from gti_framework.base.arrays import Indices, Matrix
from gti_framework.models.sem.experiment import Experiment
from gti_framework.search.orders.regression import fit_dag_regression, fit_sparse_regression

# The prior variance of a direct effect, in units of the variance of the mean that it shifts.
EFFECT_VARIANCE = 25.0
# The shape of the gamma prior on a target's number of children, whose mean is 1. Below 1 it expects hubs.
OUT_DEGREE_SHAPE, OUT_DEGREE_ITERATIONS = 0.3, 30
# The efficiency of the median absolute deviation for Gaussian values.
MEDIAN_EFFICIENCY = 0.37


def allow_for_batch_effects(experiment: Experiment) -> tuple[Experiment, float]:
    """Lower `mean_weights` by the variance of a random effect for each node and group.

    Returns the experiment, and the degrees of freedom of that estimate; infinite if there is no such effect.
    """
    within = replace(experiment, mean_weights=0 * experiment.mean_weights)
    subsets, counts = experiment.regression_subsets[0], experiment.row_counts
    # Without replicates, a batch effect is part of the noise of each row.
    if (subsets @ within.condition_row_counts).min() < len(counts):
        return experiment, np.inf
    is_free, is_control = ~experiment.is_target[experiment.conditions], experiment.is_baseline
    # With one control group, its own shift is zero by construction.
    is_informative = is_free & (is_free.sum(axis=0) > 1) & ~(is_control & (is_control.sum() == 1))[:, None]
    if not is_informative.any():
        return experiment, np.inf
    shifts = np.broadcast_to(experiment.mean_shifts, (is_free.shape[1], *experiment.means.shape))
    residual, distances = _compute_residual_squares(
        within, fit_dag_regression(*_get_regressions(within)), shifts
    )
    sampling_variances = (1 / counts + 1 / (counts @ is_control))[:, None]
    squares = np.minimum(residual / (1 + distances / sampling_variances), _compute_shift_squares(within))
    variance = np.median((squares / chdtri(1, 0.5) - sampling_variances)[is_informative]) / (
        1 + 1 / is_control.sum()
    )
    if variance <= 0:
        return experiment, np.inf
    degrees = MEDIAN_EFFICIENCY * is_informative.sum() * (1 + np.median(sampling_variances) / variance) ** 2
    return replace(experiment, mean_weights=1 / (1 / counts + variance)), float(degrees)


def compute_direct_effect_evidence(experiment: Experiment, degrees: float) -> Matrix:
    """Return what unexplained shifts take off the penalty of each edge from a target, shape (N, N).

    It is twice the log Bayes factor of a direct effect, with the target's own prior probability of an edge
    in place of the common one, or −∞ if untested. Only conditions with one target count.
    """
    is_target, n = experiment.is_target[experiment.conditions], experiment.is_target.shape[1]
    statistics = _compute_unexplained_statistics(experiment)
    if np.isfinite(degrees):
        statistics = degrees * np.log1p(statistics / degrees)
    log_factors = (statistics * EFFECT_VARIANCE / (1 + EFFECT_VARIANCE) - np.log1p(EFFECT_VARIANCE)) / 2
    is_sole_target = is_target & (is_target.sum(axis=1) == 1)[:, None]
    is_tested = is_sole_target.any(axis=0) & ~np.eye(n, dtype=bool)
    log_factors = log_factors.T @ is_sole_target

    probabilities = np.full(n, 1 / n)
    for _ in range(OUT_DEGREE_ITERATIONS):
        child_counts = np.sum(
            expit(log_factors + np.log(probabilities / (1 - probabilities))) * is_tested, axis=0
        )
        probabilities = (child_counts + OUT_DEGREE_SHAPE) / (n * (1 + OUT_DEGREE_SHAPE))
    return np.where(is_tested, 2 * (log_factors + np.log(n * probabilities)), -np.inf)


def _compute_unexplained_statistics(experiment: Experiment) -> Matrix:
    """Return a χ² statistic for each node's shift in each group, shape (G, N), that no linear SEM explains.

    It is the smallest of three: that of the shift itself, which is null unless a target is an ancestor;
    that of the residual on its parents in a DAG; and, as there may be cycles, that on its Markov blanket.
    """
    (covariances, row_count, indices), weights = _get_regressions(experiment), experiment.mean_weights
    n, width, means = len(indices), covariances.shape[1], experiment.means
    statistics = (
        _compute_shift_squares(experiment) / (1 / weights + 1 / (weights @ experiment.is_baseline))[:, None]
    )
    # Each node's intercept is fitted to the groups in which it is no target; shape (N, G).
    fractions = weights * experiment.regression_subsets[0][indices][:, experiment.conditions]
    fractions /= fractions.sum(axis=1, keepdims=True)
    deviations = means - (fractions @ means)[:, None]
    for coefficients in (
        fit_dag_regression(covariances, row_count, indices),
        fit_sparse_regression(covariances, ~np.eye(n, width, dtype=bool), row_count, indices),
    ):
        squares, distances = _compute_residual_squares(experiment, coefficients, deviations)
        leverages = np.minimum(fractions.T + weights[:, None] * distances, 1 - 1 / row_count)
        statistics = np.minimum(statistics, weights[:, None] * squares / (1 - leverages))
    return statistics


def _get_regressions(experiment: Experiment) -> tuple[Matrix, float, Indices]:
    """Return the nodes' covariances, their mean number of rows, and each node's index into them."""
    subsets, indices = experiment.regression_subsets
    return experiment.node_covariances, float(np.mean(subsets @ experiment.condition_row_counts)), indices


def _compute_shift_squares(experiment: Experiment) -> Matrix:
    """Return the squared shifts of the means over the nodes' variances, shape (G, N)."""
    n = len(indices := experiment.regression_subsets[1])
    variances = experiment.node_covariances[indices, range(n), range(n)]
    return experiment.mean_shifts[:, :n] ** 2 / np.maximum(variances, np.finfo(float).tiny)


def _compute_residual_squares(
    experiment: Experiment, coefficients: Matrix, deviations: Matrix
) -> tuple[Matrix, Matrix]:
    """Apply each node's `coefficients`, shape (N, D), to its `deviations` of the means, shape (N, G, D).

    Returns the squared residuals and the variances that the errors of the coefficients add to them. Both have
    shape (G, N), and are in units of the noise variances.
    """
    subsets, indices = experiment.regression_subsets
    (squares, distances), row_counts = (
        np.empty((2, *deviations.shape[:2])),
        subsets @ experiment.condition_row_counts,
    )
    for node, (index, row, rows) in enumerate(zip(indices, coefficients, deviations, strict=True)):
        C, predictors = experiment.node_covariances[index], np.flatnonzero(row)
        std = np.sqrt(C.diagonal()[predictors])
        inverse = np.linalg.pinv(C[np.ix_(predictors, predictors)] / np.outer(std, std), hermitian=True)
        scores = rows[:, predictors] / std
        distances[node] = np.sum(scores @ inverse * scores, axis=1) / row_counts[index]
        squares[node] = (rows[:, node] - rows @ row) ** 2 / max(
            C[node, node] - row @ C[node], np.finfo(float).tiny
        )
    return squares.T, distances.T
