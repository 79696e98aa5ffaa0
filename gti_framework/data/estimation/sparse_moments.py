"""Moments of a table that is mostly zeros, in time and memory linear in its nonzero cells."""

from collections.abc import Hashable, Sequence
from itertools import compress, pairwise

import numpy as np
from scipy import sparse

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.base.names import format_names
from gti_framework.base.notes import Note
from gti_framework.data import diagnostics
from gti_framework.data.covariance import check_magnitudes
from gti_framework.data.estimation.cumulants import select_significant_cumulants
from gti_framework.data.estimation.moment_estimate import estimate_moments
from gti_framework.data.estimation.outliers import MAX_RATING_STEPS, compute_cell_fences
from gti_framework.data.estimation.serial_dependence import MAX_SAMPLED_COLUMNS
from gti_framework.data.moments import Moments
from gti_framework.data.sparse_root import SparseCovariance, SparseRoot
from gti_framework.io.tables.sparse_rows import SparseBlocks
from gti_framework.io.tables.table import Table

# Rows are weighted if their varying scale inflates the variance of a correlation by more than this factor.
# Among 10⁸ pairs, 15% would already admit dozens of false edges.
MAX_SPARSE_TAIL_INFLATION = 1.02


def compute_sparse_moments(
    table: Table, rows: sparse.csr_array, robust: bool, n_samples: float | None
) -> Moments:
    """Return the moments of `table`, whose cells are `rows`. The other arguments are those of `Samples`."""
    columns, row_count, notes = rows.T.tocsr(), rows.shape[0], list(table.notes)
    origin = _subtract_offsets(columns)
    if robust:
        notes += _remove_outlier_cells(columns, table.nodes)
    minimum, maximum = columns.min(axis=1).toarray(), columns.max(axis=1).toarray()
    check_magnitudes(maximum / 2 - minimum / 2, table.nodes)
    is_at_end = _count_cells(columns, minimum) + _count_cells(columns, maximum) == row_count
    mean, varying = origin + columns.sum(axis=1) / row_count, minimum < maximum

    # Repeated rows do not add to the rank.
    distinct_count = len(np.unique(np.random.default_rng(0).standard_normal(len(mean)) @ columns))
    rank_rows = max(distinct_count if distinct_count <= len(mean) else row_count, 2)
    serial_inflation = _estimate_serial_inflation(columns, varying) if n_samples is None else 0.0

    weights = _estimate_row_weights(columns) if robust else None
    if weights is not None:
        message = (
            "The rows differ in scale, as with library sizes, so each is weighted by its inverse variance."
        )
        notes.append(Note("heavy_tails", f"{message} --no-robust uses the data unchanged."))
    weights = np.ones(row_count) if weights is None else weights
    columns.data *= np.sqrt(weights / (row_count - 1))[columns.indices]
    root = SparseRoot(columns, np.sqrt(weights / row_count))
    moments = Moments(SparseCovariance(root), rank_rows, mean, table.nodes)

    if n_samples is None:
        n_samples = max(min(round(row_count / serial_inflation), rank_rows), 2)
        if serial_inflation > 1:
            notes.append(diagnostics.describe_serial_dependence(n_samples, row_count, False))
    else:
        serial_inflation = max(row_count / n_samples, 1)
    return moments.with_changes(
        n_samples=float(n_samples),
        serial_inflation=serial_inflation,
        cumulants=_estimate_cumulants(root, moments.variances) if robust else None,
        has_discrete_noise=bool(is_at_end.any()),
        notes=(*notes, *moments.notes),
    )


def _subtract_offsets(columns: sparse.csr_array) -> Vector:
    """Subtract the median from each of `columns` that is mostly nonzero, in place, and return the medians.

    That avoids cancellation from a large offset, and makes a constant column exactly zero.
    """
    row_count, medians = columns.shape[1], np.zeros(columns.shape[0])
    for node in np.flatnonzero(np.diff(columns.indptr) == row_count):
        values = columns.data[columns.indptr[node] : columns.indptr[node + 1]]
        medians[node] = np.quantile(values, 0.5, method="lower")
        values -= medians[node]
    columns.eliminate_zeros()
    return medians


def _remove_outlier_cells(columns: sparse.csr_array, nodes: Sequence[Hashable]) -> list[Note]:
    """Replace the outliers of each of `columns` by zero, in place, and return a note on them."""
    counts = np.zeros(len(nodes), int)
    for node, (start, end) in enumerate(pairwise(columns.indptr.tolist())):
        magnitudes = np.abs(values := columns.data[start:end])
        if end > start and magnitudes.max() > MAX_RATING_STEPS * magnitudes.min():
            is_outlier = magnitudes > compute_cell_fences(magnitudes[None].copy(), np.prod(columns.shape))
            values[is_outlier], counts[node] = 0, is_outlier.sum()
    if not counts.any():
        return []
    columns.eliminate_zeros()
    names = format_names(compress(nodes, counts))
    message = f"Excluded outlier cells: {counts.sum()}, in {names}. --no-robust uses the data unchanged."
    return [Note("outlier_cells", message)]


def _count_cells(columns: sparse.csr_array, values: Vector) -> Vector:
    """Return the number of cells of each of `columns` that equal its entry of `values`."""
    lengths = np.diff(columns.indptr)
    counts = _replace_values(columns, columns.data == np.repeat(values, lengths)).sum(axis=1)
    return np.where(values == 0, columns.shape[1] - lengths, counts)


def _estimate_serial_inflation(columns: sparse.csr_array, varying: Mask) -> float:
    """Return the number of rows per independent sample, from evenly spaced `varying` columns."""
    indices = np.flatnonzero(varying)[:: int(varying.sum()) // MAX_SAMPLED_COLUMNS + 1]
    if len(indices) < 2:
        return 1.0
    sampled = Table(tuple(indices), SparseBlocks(columns[indices].T.tocsr()))
    return estimate_moments(sampled, robust=False).serial_inflation


def _estimate_row_weights(columns: sparse.csr_array) -> Vector | None:
    """Return the inverse variance of each row's z-scores, with mean 1; None if the rows have one scale."""
    row_count = columns.shape[1]
    means, squares = columns.sum(axis=1) / row_count, _replace_values(columns, columns.data**2)
    variances = squares.sum(axis=1) / row_count - means**2
    if (node_count := np.count_nonzero(variances)) < 2:
        return None
    precisions = np.divide(1, variances, out=np.zeros(len(means)), where=variances > 0)
    scales = (precisions @ squares - 2 * (precisions * means) @ columns + precisions @ means**2) / node_count
    # The mean of zᵢ²zⱼ² over pairs of columns, less 1, is the variance of the rows' true scales.
    own_terms = _compute_standardized_moment(
        SparseRoot(columns, np.full(row_count, row_count**-0.5)), precisions / row_count, 4
    )
    inflation = (np.mean(scales**2) * node_count**2 - own_terms.sum()) / (node_count * (node_count - 1))
    if inflation <= MAX_SPARSE_TAIL_INFLATION:
        return None
    # The best linear predictor discounts the sampling error of rows with few nonzero cells.
    weights = 1 / (1 + (scales - 1) * min((inflation - 1) / scales.var(), 1))
    return np.asarray(weights / weights.mean())


def _estimate_cumulants(root: SparseRoot, variances: Vector) -> Matrix | None:
    precisions = np.divide(1, variances, out=np.zeros(len(variances)), where=variances > 0)
    skewness, kurtosis = (_compute_standardized_moment(root, precisions, order) for order in (3, 4))
    return select_significant_cumulants(np.array([np.abs(skewness), kurtosis - 3]), root.shape[1])


def _compute_standardized_moment(root: SparseRoot, precisions: Vector, order: int) -> Vector:
    """Return each node's mean z-score to the power `order`. `precisions` are its inverse squared norms."""
    entries, row_count = root.entries, root.shape[1]
    scales, lengths = np.sqrt(precisions * row_count), np.diff(entries.indptr)
    # The z-scores that every cell would have if it were zero, corrected at the nonzero cells.
    zero_scores = np.repeat(-root.offsets * scales, lengths) * root.direction[entries.indices]
    scores = entries.data * np.repeat(scales, lengths) + zero_scores
    corrections = scores * scores * scores ** (order - 2) - zero_scores * zero_scores * zero_scores ** (
        order - 2
    )
    totals = (-root.offsets * scales) ** order * np.sum(root.direction**order)
    return np.asarray(totals + _replace_values(entries, corrections).sum(axis=1)) / row_count


def _replace_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
