"""Exogenous regressors of the nodes: their lagged values and measured inputs.

The regressors follow the nodes in blocks of one column per node: ascending lags, then the inputs.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.data.covariance import is_positive_definite, regress_covariance
from gti_framework.data.estimation.moment_estimate import MomentEstimate
from gti_framework.io.tables.statistics import find_complete_rows, find_nonempty_rows
from gti_framework.io.tables.table import Table

# The limits of the fixed-point iteration of `correct_nickell_bias`, and the autocovariance lags that it sums.
MAX_NICKELL_ITERATIONS, NICKELL_TOLERANCE, MAX_AUTOCOVARIANCE_LAGS = 30, 1e-3, 60
# A lag is fitted only with more rows than this, or than there are columns.
MIN_LAGGED_ROW_COUNT = 20


class DynamicFactors(NamedTuple):
    """K latent factors that add to the nodes and their lags, D columns in all.

    `loadings` has shape (N, K). The covariances of the remainder and of the factors' part have shape (D, D).
    If the remainder's regressors are its past innovations, `moving_average_covariance` is the data's own.
    """

    loadings: Matrix
    remainder_covariance: Matrix
    covariance: Matrix
    moving_average_covariance: Matrix | None


def add_regressor_columns(table: Table, lag_count: int, inputs: Matrix | None) -> Table:
    """Append `lag_count` lags and the `inputs`, which have one row per complete row of `table`."""
    lagged = add_lagged_columns(table, lag_count)
    if inputs is None:
        return lagged
    rows, node_rows = lagged.to_array(), table.to_array()
    input_rows = np.full(node_rows.shape, np.nan)
    input_rows[find_complete_rows(node_rows)] = inputs
    input_rows[~find_nonempty_rows(rows)] = np.nan
    names = (*lagged.nodes, *(f"the input of {node}" for node in table.nodes))
    return replace(lagged, nodes=names, iterate_blocks=lambda: [np.hstack([rows, input_rows])])


def add_lagged_columns(table: Table, lag_count: int) -> Table:
    """Append the `lag_count` preceding rows to each row. It becomes empty if any of those rows is empty."""

    def iterate_blocks() -> Iterator[Matrix]:
        rows = np.full((lag_count, len(table.nodes)), np.nan)
        for block in table.iterate_blocks():
            rows = np.vstack([rows[len(rows) - lag_count :], block])
            slices = [slice(lag_count - lag, len(rows) - lag) for lag in range(lag_count + 1)]
            stacked, is_nonempty = np.hstack([rows[shifted] for shifted in slices]), find_nonempty_rows(rows)
            stacked[~np.logical_and.reduce([is_nonempty[shifted] for shifted in slices])] = np.nan
            yield stacked

    names = (f"{node} at lag {lag}" for lag in range(1, lag_count + 1) for node in table.nodes)
    return replace(table, nodes=(*table.nodes, *names), iterate_blocks=iterate_blocks) if lag_count else table


def compute_series_length(table: Table) -> int:
    """Return the mean number of non-empty rows per group, or their total if there are no groups."""
    return round(table.statistics.nonempty_row_count / max(len(table.group_slices), 1))


def correct_nickell_bias(covariance: Matrix, table: Table) -> Matrix:
    """Correct the `covariance` of nodes and lags for the centring of the groups of `table`.

    Centring subtracts Cov(x, m) + Cov(m, y) − Var(m) from Cov(x, y), where m is the group's mean. That biases
    autoregressive coefficients downward (Nickell's bias). The terms depend on those coefficients, so the two
    are iterated.
    """
    n, length, corrected = len(table.nodes), compute_series_length(table), covariance
    if not table.group_slices or (lag_count := len(covariance) // n - 1) >= length:
        return covariance
    offsets = np.arange(1 - (count := min(length, MAX_AUTOCOVARIANCE_LAGS)), count)
    # The weight of each autocovariance in Var(m), and in Cov(x at each lag, m) over the rows that have lags.
    mean_weights = (1 - np.abs(offsets) / length) / length
    shifts = np.arange(lag_count + 1)[:, None] + offsets
    pair_counts = np.minimum(length, length + shifts) - np.maximum(lag_count, shifts)
    lag_weights = pair_counts.clip(0) / (length * (length - lag_count))
    weights = np.vstack([mean_weights, lag_weights])[:, :, None, None]
    for _ in range(MAX_NICKELL_ITERATIONS):
        transition = _regress_on_past(corrected, n, table)[0].T
        autocovariances, sums = corrected[n:, n : 2 * n], weights[:, count - 1] * corrected[:n, :n]
        for lag in range(1, count):
            autocovariances = np.vstack([transition @ autocovariances, autocovariances[:-n]])
            sums += weights[:, count - 1 + lag] * autocovariances[:n]
            sums += weights[:, count - 1 - lag] * autocovariances[:n].T
        mean_variance, variances = sums[0], corrected.diagonal()[:n]
        # Var(m) does not exist for non-stationary series, so the previous iterate is kept.
        if not ((mean_variance.diagonal() >= 0) & (mean_variance.diagonal() < variances)).all():
            break
        cross = np.tile(sums[1:].reshape(-1, n), lag_count + 1)
        updated = covariance + cross + cross.T - np.tile(mean_variance, (lag_count + 1,) * 2)
        # The edge terms can make a nearly singular covariance indefinite. Var(m) alone cannot.
        if not is_positive_definite(updated):
            updated = covariance + np.tile(mean_variance, (lag_count + 1,) * 2)
        change, corrected = np.abs(updated - corrected).diagonal()[:n] / variances, updated
        if change.max() < NICKELL_TOLERANCE:
            break
    return corrected


def _regress_on_past(covariance: Matrix, node_count: int, table: Table) -> tuple[Matrix, Matrix]:
    """Regress the nodes on their regressors; return the (D − N, N) coefficients and residual covariance.

    If `table` has too few rows for all regressors, each node is regressed only on its own.
    """
    n, width = node_count, len(covariance)
    if table.statistics.nonempty_row_count - table.regressor_count >= 2 * width:
        return regress_covariance(covariance, range(n), range(n, width))
    covariance, A = np.asarray(covariance), np.eye(n, width)
    for node in range(n):
        own = covariance[node::n, node::n]
        A[node, node + n :: n] = -regress_covariance(own, [0], range(1, len(own)))[0][:, 0]
    return -A[:, n:].T, A @ covariance @ A.T


def compute_innovations(estimate: MomentEstimate, node_count: int) -> MomentEstimate:
    """Return the estimate for the residuals of the first `node_count` columns given the remaining ones."""
    table, gaussian, n = estimate.table, estimate.gaussian, node_count
    coefficients, covariance = _regress_on_past(gaussian.covariance, n, table)

    def compute_residuals(block: Matrix) -> Matrix:
        centred = block - gaussian.mean
        rows = centred[:, :n] - np.nan_to_num(centred[:, n:]) @ coefficients
        return (
            rows
            if estimate.compute_weights is None
            else rows * np.sqrt(estimate.compute_weights(block))[:, None]
        )

    return MomentEstimate(
        table.map_blocks(compute_residuals, nodes=table.nodes[:n]),
        replace(gaussian, mean=np.zeros(n), covariance=covariance),
        estimate.complete_row_equivalent,
    )
