"""Selection of the lag order, and conversion between a stacked shift and its blocks."""

import math
from dataclasses import replace

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.core.estimate import Estimate
from gti_framework.data.covariance import compute_standard_deviations
from gti_framework.data.estimation.moment_estimate import estimate_moments
from gti_framework.data.regressors import (
    MIN_LAGGED_ROW_COUNT,
    add_lagged_columns,
    compute_innovations,
    compute_series_length,
    correct_nickell_bias,
)
from gti_framework.data.samples import Samples
from gti_framework.io.tables.table import Table
from gti_framework.selection.criterion import compute_edge_penalty

# lags="auto" tries one lag, and up to this many as far as they leave this many rows for each column.
MAX_LAGS, MIN_ROWS_PER_COLUMN = 12, 3
# The number of rows from which the benefit of lags is estimated.
LAG_CHECK_ROWS = 2000


def _build_lagged_table(samples: Samples) -> Table | None:
    """Return the first rows with the most lags that their number supports, or None."""
    n, head = len(samples.nodes), Table.from_rows(samples.nodes, samples.table.statistics.subsample.head_rows)
    row_count, series_length = head.statistics.nonempty_row_count, compute_series_length(samples.table)
    max_lag_count = min(
        MAX_LAGS, max(row_count // (MIN_ROWS_PER_COLUMN * n) - 1, 1), series_length // MIN_ROWS_PER_COLUMN
    )
    for lag_count in range(max_lag_count, 0, -1):
        table = add_lagged_columns(head, lag_count)
        min_row_count = MIN_ROWS_PER_COLUMN * len(table.nodes) if lag_count > 1 else MIN_LAGGED_ROW_COUNT
        if table.statistics.nonempty_row_count - row_count // series_length >= min_row_count:
            return table
    return None


def select_lag_count(samples: Samples) -> int:
    """Return the lag count that minimizes the extended BIC of sparse regressions on lagged columns."""
    from gti_framework.search.orders.regression import select_predictors

    if (table := _build_lagged_table(samples)) is None:
        return 0
    n, width, estimation = len(samples.nodes), len(table.nodes), estimate_moments(table, samples.robust)
    covariance = correct_nickell_bias(estimation.gaussian.covariance, samples.table)
    T, lags, scores = compute_innovations(estimation, n).n_samples, np.arange(width) // n, [0.0]
    for lag_count in range(1, width // n):
        allowed = np.tile((lags > 0) & (lags <= lag_count), (n, 1))
        scores.append(select_predictors(covariance, allowed, T, compute_edge_penalty(T, n, n * lag_count))[1])
    return int(np.argmin(scores))


def describe_lag_benefit(samples: Samples) -> list[str]:
    """Return a note on whether lags would help, from the residual autocorrelation of an AR(1) fit."""
    moments = samples.moments
    if (
        moments.serial_inflation == 1
        or samples.n_samples is not None
        or samples.table.sparse_rows is not None
    ):
        return []
    if moments.n_rows <= MIN_LAGGED_ROW_COUNT:
        return ["Lags would not help: there are too few rows for them."]
    head = samples.table.statistics.subsample.head_rows[:LAG_CHECK_ROWS]
    Z = np.nan_to_num((head - samples.table.statistics.mean) / compute_standard_deviations(moments.storage))
    r = np.array([np.vdot(Z[lag:], Z[: len(Z) - lag]) for lag in range(MAX_LAGS + 1)])
    r = np.append(r[1], r) / r[0]
    residual_autocovariance = (1 + r[0] ** 2) * r[1:-1] - r[0] * (r[:-2] + r[2:])
    inflation_before, inflation_after = (
        2 * np.sum(values**2) / values[0] ** 2 - 1 for values in (r[1:], residual_autocovariance)
    )
    if inflation_after > math.sqrt(inflation_before):
        return [
            "Lags would help little: most of the dependence is left after one, as after filtering or sorting."
        ]
    return ["Lags would help if the rows are times: try --lags auto, which fits the effects of the past too."]


def stack_blocks(blocks: list[Matrix], width: int, symmetric: bool) -> Matrix:
    """Return the shift over nodes and regressors, shape (width, width), from (N, N) `blocks`."""
    n, shift = len(blocks[0]), np.zeros((width, width))
    rows = np.hstack(blocks)
    shift[:n, : rows.shape[1]] = rows
    if symmetric:
        shift[n:] = shift[:, n:].T
    return shift


def stack_estimate(estimate: Estimate, lag_count: int, width: int, symmetric: bool) -> Matrix:
    """Return the shift of shape (width, width) that holds `estimate` and at most `lag_count` of its lags."""
    lagged = () if estimate.lagged is None else estimate.lagged[:lag_count]
    return stack_blocks([estimate.shift, *lagged], width, symmetric)


def unstack_estimate(stacked_estimate: Estimate, node_count: int, lag_count: int) -> Estimate:
    """Split the matrices of `stacked_estimate` into contemporaneous, lagged and input blocks."""
    n, width = node_count, len(stacked_estimate.shift)
    if width == n:
        return stacked_estimate

    def split_blocks(matrix: Matrix) -> Matrix:
        return matrix[:n].reshape(n, -1, n).swapaxes(0, 1)

    shifts, errors = (
        split_blocks(stacked_estimate.shift),
        None if stacked_estimate.stderr is None else split_blocks(stacked_estimate.stderr),
    )
    gains = {"input_gains": shifts[-1].diagonal()} if len(shifts) > lag_count + 1 else {}
    if groups := stacked_estimate.by_group:
        lags, sources = np.divmod(groups.sources, n)
        kept = lags <= lag_count
        groups = replace(
            groups,
            lags=lags[kept],
            targets=groups.targets[kept],
            sources=sources[kept],
            weights=groups.weights[:, kept],
        )
    joint, size = stacked_estimate.joint_covariance, (lag_count + 1) * n
    return replace(
        stacked_estimate,
        joint_covariance=joint[:size, :size] if joint is not None and lag_count else None,
        shift=shifts[0],
        stderr=None if errors is None else errors[0],
        lagged=shifts[1 : lag_count + 1],
        lagged_stderr=None if errors is None else errors[1 : lag_count + 1],
        determined=None if stacked_estimate.determined is None else stacked_estimate.determined[:n, :n],
        alternatives=[other[:n, :n] for other in stacked_estimate.alternatives or ()],
        parameters={**stacked_estimate.parameters, **gains},
        by_group=groups,
    )
