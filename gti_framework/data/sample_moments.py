"""Construction of `Moments` from a table, with notes and regressors."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from gti_framework.base.errors import InputError
from gti_framework.base.notes import Note, get_note_code
from gti_framework.data import diagnostics
from gti_framework.data.collinearity import CollinearError, count_distinct_rows, has_constant_row_sum
from gti_framework.data.estimation.moment_estimate import estimate_moments
from gti_framework.data.estimation.ordinal import (
    OrdinalSetting,
    estimate_latent_moments,
    has_binary_columns,
    resolve_latent_columns,
)
from gti_framework.data.grouped_rows import GroupedRows
from gti_framework.data.moments import Moments, Regressors
from gti_framework.data.regressors import MIN_LAGGED_ROW_COUNT, compute_innovations, correct_nickell_bias
from gti_framework.io.tables.sparse_rows import SPARSE_MIN_COLUMNS, convert_if_sparse, is_mostly_zero
from gti_framework.io.tables.statistics import find_nonempty_rows
from gti_framework.io.tables.table import Table


def compute_sample_moments(
    table: Table, robust: bool, n_samples: float | None, ordinal: OrdinalSetting
) -> Moments:
    """Return the moments of a standardized `table`. `n_samples`, if given, is the effective sample size."""
    if ordinal in ("auto", False) and (sparse_rows := _find_sparse_rows(table)) is not None:
        from gti_framework.data.estimation.sparse_moments import compute_sparse_moments

        return compute_sparse_moments(table, sparse_rows, robust, n_samples)
    diagnostics.check_value_counts(table)
    observed, group_count = estimate_moments(table, robust), len(table.group_slices)
    is_latent = resolve_latent_columns(observed, False if ordinal == "auto" and not robust else ordinal)
    estimate = estimate_latent_moments(observed, is_latent) if is_latent.any() else observed
    covariance, mean = estimate.gaussian.covariance, estimate.gaussian.mean
    row_count = estimate.table.statistics.nonempty_row_count
    if group_count:
        # With G group means, the divisor is T − G.
        covariance, mean = (
            covariance * (row_count - 1) / (row_count - group_count),
            np.zeros(len(table.nodes)),
        )
    # Repeated rows do not add to the rank, and must not be reported as collinear columns.
    rank_rows = max(count_distinct_rows(estimate.table) - table.regressor_count, 2)
    moments = Moments(covariance, rank_rows, mean, table.nodes)

    notes, advice = [*table.notes, *moments.notes], None
    notes += diagnostics.describe_missing_values(table, observed) + diagnostics.describe_outliers(
        table, estimate
    )
    if row_count < len(table.nodes) / 2:
        message = "There are far more columns than rows; if the nodes are in rows, use --transpose."
        notes.append(Note("transpose_suggestion", message))
    if n_samples is not None:
        serial_inflation = max(estimate.complete_row_equivalent / n_samples, 1)
    else:
        n_samples, serial_inflation = min(estimate.n_samples, moments.n_rows), estimate.serial_inflation
        if serial_inflation > 1:
            notes.append(diagnostics.describe_serial_dependence(n_samples, row_count, bool(group_count)))
            advice = diagnostics.suggest_differencing(estimate)
    if ordinal_nodes := tuple(compress(table.nodes, is_latent)):
        notes.append(diagnostics.describe_latent_columns(ordinal_nodes, n_samples))
    if skew_advice := diagnostics.suggest_marginal_transform(estimate.table, ~is_latent):
        notes.append(skew_advice)
    return moments.with_changes(
        n_samples=n_samples,
        serial_inflation=serial_inflation,
        unobserved_pairs=estimate.unobserved_pairs,
        cumulants=estimate.cumulants if robust else None,
        grouped_rows=GroupedRows(table, robust) if group_count else None,
        ordinal_nodes=ordinal_nodes,
        has_discrete_noise=bool(ordinal_nodes) or has_binary_columns(estimate.table),
        notes=tuple(notes),
        advice=advice or skew_advice,
    )


def _find_sparse_rows(table: Table) -> Any:
    """Return the rows as a CSR array if they are mostly zeros, so that their container does not matter."""
    if table.sparse_rows is not None or len(table.nodes) < SPARSE_MIN_COLUMNS:
        return table.sparse_rows
    statistics = table.statistics
    if statistics.has_missing_values or table.group_slices or table.regressor_count:
        return None
    if not is_mostly_zero(statistics.subsample.strided_rows):
        return None
    from scipy.sparse import csr_array, vstack

    return convert_if_sparse(
        vstack([csr_array(block[find_nonempty_rows(block)]) for block in table.iterate_blocks()])
    )


def add_regressor_moments(
    moments: Moments, table: Table, joint_table: Table, lag_count: int, robust: bool, n_samples: float | None
) -> Moments:
    """Re-estimate the `moments` of `table` together with the regressors in `joint_table`.

    Only the serial dependence of the innovations reduces the effective sample size.
    """
    n, statistics = len(table.nodes), joint_table.statistics
    width, row_count = len(joint_table.nodes), statistics.nonempty_row_count - joint_table.regressor_count
    has_inputs = width > n * (lag_count + 1)
    # Lagged edges can be selected with fewer rows than columns, but each input has a required edge.
    if row_count <= (min_row_count := width if has_inputs else min(width, MIN_LAGGED_ROW_COUNT + lag_count)):
        requested = f"{lag_count} lag{'s' * (lag_count > 1)}" if lag_count else "the inputs"
        raise InputError(
            f"too few rows for {requested} of {n} nodes: more than {min_row_count} rows"
            f"{' with all their lags' * bool(lag_count)} are required, but there are {max(row_count, 0)}"
        )
    if not statistics.varying.all():
        raise InputError(
            f"every regressor must vary, but {joint_table.nodes[statistics.varying.argmin()]} is constant"
        )
    estimate = estimate_moments(joint_table, robust)
    if is_latent := [node in moments.ordinal_nodes for node in table.nodes] * bool(moments.ordinal_nodes):
        estimate = estimate_latent_moments(
            estimate, np.array(is_latent * (lag_count + 1) + [False] * n * has_inputs)
        )
    try:
        joint = Moments(
            correct_nickell_bias(estimate.gaussian.covariance, table), row_count, nodes=joint_table.nodes
        )
    except CollinearError as error:
        if moments.has_constant_row_sum:
            raise InputError(
                "the rows sum to a constant, so lags and inputs are not identified; "
                "exclude a column with --drop"
            ) from None
        remedy = "the estimator 'exogenous' needs no noise" if has_inputs else "request fewer lags"
        if has_constant_row_sum(estimate.gaussian.covariance):
            remedy = "the rows sum to a constant, so remove one column with --drop"
        raise InputError(
            f"the columns {error.columns} are collinear, so some node has no noise of its own; {remedy}"
        ) from None

    innovations, unobserved = compute_innovations(estimate, n), estimate.unobserved_pairs
    notes = [note for note in moments.notes if get_note_code(note) != diagnostics.SERIAL_DEPENDENCE]
    if n_samples is None:
        n_samples = min(innovations.n_samples, row_count)
        if innovations.serial_inflation > 1:
            notes.append(diagnostics.describe_dependent_innovations(n_samples, row_count))
    return moments.with_changes(
        n_samples=n_samples,
        n_rows=joint.n_rows,
        serial_inflation=innovations.serial_inflation,
        mean=None,
        notes=tuple(notes),
        unobserved_pairs=None if unobserved is None else unobserved[:n, :n],
        regressors=Regressors(joint.nodes, joint.covariance, unobserved, lag_count, has_inputs),
        grouped_rows=moments.grouped_rows and replace(moments.grouped_rows, lag_count=lag_count),
    ).with_covariance(joint.covariance)
