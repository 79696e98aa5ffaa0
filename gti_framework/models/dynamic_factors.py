"""Latent factors that add to a time series without passing through its lagged edges: x(t) = Λf(t) + r(t).

Only r follows the lagged edges, as the idiosyncratic returns of assets do beneath a market factor. A
regression of x on its past then needs many false edges, which cancel the factors' past in its true parents. A
factor in the noise, which the likelihoods have, cannot do that. Both forms are fitted here by EM, with
sparse lagged edges and uncorrelated noise. The additive one is removed if it has the lower score.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.base.errors import InputError
from gti_framework.base.notes import Note
from gti_framework.base.text import format_count
from gti_framework.core.estimate import Estimate
from gti_framework.data.covariance import regress_covariance, to_correlation
from gti_framework.data.regressors import DynamicFactors
from gti_framework.data.samples import Samples
from gti_framework.models.lags import MIN_ROWS_PER_COLUMN
from gti_framework.search.orders.regression import select_predictors
from gti_framework.selection.criterion import MAX_DISPERSION, MODEL_CLASS_PENALTY_EDGES, compute_edge_penalty
from gti_framework.selection.gaussian import GaussianLikelihood

# The window has this many lags beyond the autoregression, which separate the factors from r.
EXTRA_LAGS = 2
# Where the rows allow, the autoregression has at least this order, so that it approximates a moving average.
MIN_ORDER = 4
# Factors are fitted if the leading one has this fraction of the innovations' variance, over enough nodes.
MIN_VARIANCE_FRACTION, MIN_NODE_COUNT = 1 / 3, 10
# Each factor needs this many nodes. The window is dense, which limits its columns.
NODES_PER_FACTOR, MAX_WINDOW_COLUMNS = 6, 600
# The dispersion, which multiplies the edge penalty, is updated after each round of EM iterations.
ROUND_COUNT, ITERATIONS_PER_ROUND = 4, 20
# The lower bound of a noise variance, as a fraction of the innovation variance.
MIN_NOISE_FRACTION = 0.01


class FactorFit(NamedTuple):
    """A fit to the window. The covariances, over L + 1 rows, are the expected one of r and that of Λf."""

    deviance: float
    dispersion: float
    weights: Matrix
    loadings: Matrix
    covariance: Matrix
    factor_covariance: Matrix


def remove_dynamic_factors(samples: Samples, min_lag_count: int | None) -> Samples:
    """Return the lagged `samples` with additive factors taken out of their moments, if there are any.

    With a `min_lag_count`, the lag count is then selected again, as the last lag with an edge.
    """
    moments, n = samples.moments, len(samples.nodes)
    max_order = int(min(MAX_WINDOW_COLUMNS, moments.n_samples / MIN_ROWS_PER_COLUMN)) // n - EXTRA_LAGS - 1
    if n < MIN_NODE_COUNT or samples.lag_count > max_order:
        return samples
    if moments.group_count or moments.has_inputs or moments.has_unobserved_pairs:
        return samples
    if (
        np.linalg.eigvalsh(to_correlation(moments.compute_innovations().covariance))[-1]
        < MIN_VARIANCE_FRACTION * n
    ):
        return samples
    try:
        window = samples.with_regressors(
            max(samples.lag_count, min(MIN_ORDER, max_order)) + EXTRA_LAGS
        ).moments
    except InputError:
        return samples
    if window.n_samples < 2 * len(window.joint.nodes):
        return samples
    if not (fit := fit_dynamic_factors(window.joint.covariance, n, window.n_samples)):
        return samples
    regressed, weights, is_moving_average = _select_regressors(fit, window.n_samples)
    last_lag = int(np.flatnonzero(weights.any(axis=0)).max(initial=n)) // n
    lag_count = samples.lag_count if min_lag_count is None else max(last_lag, min_lag_count)
    kept = (slice(n * (lag_count + 1)),) * 2
    total = (fit.covariance + fit.factor_covariance)[kept]
    factors = DynamicFactors(
        fit.loadings, regressed[kept], fit.factor_covariance[kept], total if is_moving_average else None
    )
    return samples.with_regressors(lag_count).with_changes(dynamic_factors=factors)


def restore_dynamic_factors(estimate: Estimate, factors: DynamicFactors) -> Estimate:
    """Return `estimate`, which was fitted without the `factors`, with their loadings and covariance."""
    n, count = factors.loadings.shape
    loadings = GaussianLikelihood.oriented(factors.loadings)
    loadings = np.hstack([loadings, estimate.parameters.get("loadings", loadings[:, :0])])
    message = (
        f"The lagged edges act beneath {format_count(count, 'additive latent factor')}. The edges, their "
        "standard errors, the score and the fit test refer to the estimated remainder; factors=0 fits the "
        "series as they are."
    )
    notes = [*estimate.notes, Note("dynamic_factors", message)]
    joint: Matrix | None = (
        None if estimate.joint_covariance is None else estimate.joint_covariance + factors.covariance
    )
    if factors.moving_average_covariance is not None:
        joint = factors.moving_average_covariance
        message = "The remainder is a moving average: a lagged edge starts from the innovation of its source."
        notes.append(Note("moving_average", message))
    return replace(
        estimate,
        covariance=None if joint is None else joint[:n, :n],
        joint_covariance=joint,
        parameters={**estimate.parameters, "loadings": loadings},
        notes=notes,
    )


def _select_regressors(fit: FactorFit, sample_count: float) -> tuple[Matrix, Matrix, bool]:
    """Choose between the remainder's past values and its past innovations as regressors, by the score.

    The autoregression of a moving average has an edge for every path of true edges. Returns the joint
    covariance, the selected weights, and whether the regressors are the innovations.
    """
    (n, width), values = fit.weights.shape, fit.covariance
    innovations = _compute_moving_average_covariance(values, fit.weights)
    is_lag, edge_penalty = (
        np.tile(np.arange(width) >= n, (n, 1)),
        compute_edge_penalty(sample_count, n, width - n),
    )
    choices = []
    for is_moving_average, covariance in ((False, values), (True, innovations)):
        weights, score = select_predictors(covariance, is_lag, sample_count / fit.dispersion, edge_penalty)
        score += sample_count / fit.dispersion * np.log(covariance.diagonal()[:n]).sum()
        score += is_moving_average * edge_penalty
        choices.append((score, (covariance, weights, is_moving_average)))
    return min(choices, key=lambda choice: choice[0])[1]


def _compute_moving_average_covariance(covariance: Matrix, weights: Matrix) -> Matrix:
    """Return the covariance of r(t) and e(t − 1), …, e(t − L), where e = r − `weights`·(r and its lags)."""
    (n, width), order = weights.shape, weights.shape[1] // len(weights)
    A = np.eye(n, width) - weights
    cross = A @ covariance
    # The row of block autocovariances of e. Those with r beyond the window are taken as zero.
    row = np.hstack([cross[:, k * n :] @ A[:, : width - k * n].T for k in range(order)])
    autocovariances, filters = np.zeros((2, width, width))
    for k in range(0, width, n):
        autocovariances[k : k + n, k:], filters[k : k + n, k:] = row[:, : width - k], A[:, : width - k]
    mixing = np.eye(width)
    # The first block row of the inverse filter holds the impulse responses.
    mixing[:n] = np.linalg.inv(filters)[:n]
    return mixing @ (np.triu(autocovariances) + np.triu(autocovariances, 1).T) @ mixing.T


def fit_dynamic_factors(covariance: Matrix, node_count: int, sample_count: float) -> FactorFit | None:
    """Return the additive factors in the data's units, or None if factors in the noise do as well.

    `covariance` is that of the nodes and L + `EXTRA_LAGS` lags.
    """
    std = np.resize(np.sqrt(covariance.diagonal()[:node_count]), len(covariance))
    window = LagWindow(covariance / np.outer(std, std), node_count, sample_count)
    score, fit = window.select_factor_count(window.fit_additive_factors)
    if (
        not score + MODEL_CLASS_PENALTY_EDGES * window.edge_penalty
        < window.select_factor_count(window.fit_noise_factors)[0]
    ):
        return None
    products = np.outer(std, std)[: window.width, : window.width]
    return fit._replace(
        weights=fit.weights * std[:node_count, None] / std[: window.width],
        loadings=fit.loadings * std[:node_count, None],
        covariance=fit.covariance * products,
        factor_covariance=fit.factor_covariance * products,
    )


class LagWindow:
    """The covariance `C` of N standardized nodes and their lags. The first `width` columns have edges."""

    def __init__(self, C: Matrix, node_count: int, sample_count: float) -> None:
        n = self.node_count = node_count
        self.C, self.sample_count, self.width = C, sample_count, len(C) - EXTRA_LAGS * n
        self.innovations = regress_covariance(C, range(n), range(n, len(C)))[1]
        self.edge_penalty = compute_edge_penalty(sample_count, n, self.width - n)
        self.moment_count = n * (n + 1) / 2 + n * (len(C) - n)

    def select_factor_count(self, fit_factors: Callable[[int], FactorFit]) -> tuple[float, FactorFit]:
        """Add factors while the score falls. Return the lowest score and its fit."""
        best: tuple[float, FactorFit] | None = None
        for count in range(1, self.node_count // NODES_PER_FACTOR + 1):
            fit = fit_factors(count)
            dispersion = fit.dispersion
            edge_count = np.count_nonzero(fit.weights) + MODEL_CLASS_PENALTY_EDGES * count
            score = self.moment_count * math.log(dispersion) + fit.deviance / dispersion
            score += self.edge_penalty * edge_count + math.log(self.sample_count) * fit.loadings.size
            if best and not score < best[0]:
                break
            best = score, fit
        assert best is not None
        return best

    def fit_additive_factors(self, count: int) -> FactorFit:
        """Fit x = Λf + r. The window's factors, and the earliest L blocks of r, have free covariances."""
        C, n, width = self.C, self.node_count, self.width
        block_count, equation_count = len(C) // n, EXTRA_LAGS + 1
        loadings, variances = self._initialize_factors(count)
        weights: Matrix = np.zeros((n, width))
        factor_covariance, tail = np.eye(count * block_count), np.diag(np.resize(variances, width - n))
        windows, dispersion = [slice(k * n, k * n + width) for k in range(equation_count)], 1.0
        for iteration in range(ROUND_COUNT * ITERATIONS_PER_ROUND):
            # Q is the precision of r in the window.
            Q, A = np.zeros_like(C), np.eye(n, width) - weights
            for columns in windows:
                Q[columns, columns] += A.T / variances @ A
            Q[n - width :, n - width :] += np.linalg.inv(tail)
            F = np.kron(np.eye(block_count), loadings)
            weighted = F.T @ Q
            posterior = np.linalg.inv(np.linalg.inv(factor_covariance) + weighted @ F)
            gain = posterior @ weighted
            if iteration % ITERATIONS_PER_ROUND in (1, ITERATIONS_PER_ROUND - 1):
                deviance = self._compute_deviance((Q - weighted.T @ gain)[:n])
                dispersion = self._estimate_dispersion(deviance)

            cross = C @ gain.T
            factor_covariance = gain @ cross + posterior
            blocks = (
                Q.reshape(block_count, n, block_count, n),
                factor_covariance.reshape(2 * (block_count, count)),
            )
            normal = np.tensordot(*blocks, ([0, 2], [0, 2])).swapaxes(1, 2).reshape(n * count, -1)
            products = np.einsum("aiak->ik", (Q @ cross).reshape(block_count, n, block_count, count))
            loadings = np.linalg.solve(normal, products.ravel()).reshape(n, count)
            F = np.kron(np.eye(block_count), loadings)
            R = C + (F @ factor_covariance - cross) @ F.T - F @ cross.T
            covariance, tail = (
                np.mean([R[columns, columns] for columns in windows], axis=0),
                R[n - width :, n - width :],
            )
            weights, variances = self._regress_sparse(covariance, dispersion)
        left, values, _ = np.linalg.svd(
            loadings @ np.linalg.cholesky(factor_covariance[:count, :count]), full_matrices=False
        )
        return FactorFit(
            deviance,
            dispersion,
            weights,
            left * values,
            covariance,
            (F @ factor_covariance @ F.T)[:width, :width],
        )

    def fit_noise_factors(self, count: int) -> FactorFit:
        """Fit x = Bz + Λf + e, where the factors f have a free regression on all lags z of the window."""
        C, n, width = self.C, self.node_count, self.width
        (loadings, variances), A = self._initialize_factors(count), np.eye(n, len(C))
        lag_precision = np.linalg.inv(C[n:, n:])
        prediction, factor_covariance, dispersion = np.zeros((count, len(C))), np.eye(count), 1.0
        for iteration in range(ROUND_COUNT * ITERATIONS_PER_ROUND):
            noise_precision = np.linalg.inv(np.diag(variances) + loadings @ factor_covariance @ loadings.T)
            residual_map = A - loadings @ prediction
            if iteration % ITERATIONS_PER_ROUND in (1, ITERATIONS_PER_ROUND - 1):
                deviance = self._compute_deviance(noise_precision @ residual_map)
                dispersion = self._estimate_dispersion(deviance)
            weighted = factor_covariance @ loadings.T @ noise_precision
            gain = prediction + weighted @ residual_map
            cross = C @ gain.T
            second_moment = gain @ cross + factor_covariance - weighted @ loadings @ factor_covariance

            prediction[:, n:] = (lag_precision @ cross[n:]).T
            factor_covariance = second_moment - prediction @ cross
            factor_weights = np.linalg.solve(second_moment, cross[:width].T).T
            covariance = C[:width, :width] - factor_weights @ cross[:width].T
            weights, variances = self._regress_sparse(covariance, dispersion)
            A[:, :width] = np.eye(n, width) - weights
            loadings = A[:, :width] @ factor_weights
        return FactorFit(deviance, dispersion, weights, loadings, covariance, C[:width, :width] - covariance)

    def _initialize_factors(self, count: int) -> tuple[Matrix, Vector]:
        """Return the loadings and the noise variances of the principal components of the innovations."""
        variances = self.innovations.diagonal()
        values, vectors = np.linalg.eigh(to_correlation(self.innovations))
        loadings = vectors[:, -count:] * np.sqrt(
            np.outer(variances, values[-count:] - values[:-count].mean())
        )
        return loadings, np.maximum(variances - np.sum(loadings**2, axis=1), MIN_NOISE_FRACTION * variances)

    def _regress_sparse(self, covariance: Matrix, dispersion: float) -> tuple[Matrix, Vector]:
        """Return the selected lagged weights, shape (N, width), and the residual variances."""
        n = self.node_count
        is_lag = np.tile(np.arange(self.width) >= n, (n, 1))
        weights = select_predictors(covariance, is_lag, self.sample_count, dispersion * self.edge_penalty)[0]
        A = np.eye(n, self.width) - weights
        return weights, np.maximum(
            np.sum(A @ covariance * A, axis=1), MIN_NOISE_FRACTION * self.innovations.diagonal()
        )

    def _compute_deviance(self, precision_rows: Matrix) -> float:
        """Return the deviance of the nodes given their lags, from the first N rows of the joint precision."""
        precision = precision_rows[:, : self.node_count]
        trace = np.trace(np.linalg.solve(precision, precision_rows @ self.C @ precision_rows.T))
        return self.sample_count * float(
            trace - self.node_count - np.linalg.slogdet(precision @ self.innovations)[1]
        )

    def _estimate_dispersion(self, deviance: float) -> float:
        return float(np.clip(deviance / self.moment_count, 1, MAX_DISPERSION))
