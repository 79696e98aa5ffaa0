"""Diagnosis of singular covariances: copies and totals, constant row sums, and mere ill-conditioning."""

from collections.abc import Hashable, Sequence

import numpy as np

from gti_framework.base.arrays import SAVED_MATRIX_TOLERANCE, Mask, Matrix, Vector
from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names
from gti_framework.base.notes import Note
from gti_framework.data.covariance import (
    SINGULAR_TOLERANCE,
    LowRankCovariance,
    check_magnitudes,
    compute_standard_deviations,
    is_positive_definite,
    to_correlation,
)
from gti_framework.io.tables.raw_table import check_row_count
from gti_framework.io.tables.statistics import find_nonempty_rows
from gti_framework.io.tables.table import Table

# If rounding would be a larger fraction of a column's variance, its values are exact scores or counts.
MAX_ROUNDING_FRACTION = 0.01
# A linear combination is constant if its variance is at most this multiple of its rounding variance.
ROUNDING_MARGIN = 2.5
INSPECTED_ROW_COUNT, MAX_SIGNIFICANT_DIGITS = 32, 12
# A correlation matrix is ill-conditioned throughout if the median of its resolved eigenvalues is below this.
MAX_ILL_CONDITIONED_MEDIAN = 1e-3
# Such a matrix has its eigenvalues raised to this floor, which leaves six digits in its inverse.
EIGENVALUE_FLOOR = 1e-10
# Coefficients of a linear relation below this fraction of the largest are estimation error.
COEFFICIENT_TOLERANCE = 0.02
# Nonnegative parts with a larger median coefficient of variation are shares, and not levels with an offset.
MIN_SHARE_VARIATION = 0.1


class CollinearError(InputError):
    """Some columns are linear combinations of others.

    Attributes
    ----------
    columns : str
        The formatted names of those columns.
    """

    columns = ""


def has_constant_row_sum(
    covariance: Matrix | LowRankCovariance, tolerance: float = SAVED_MATRIX_TOLERANCE
) -> bool:
    """Return whether the variance along the unit vector of ones is below `tolerance` times every variance.

    Two varying columns with a constant sum are copies of each other, and do not count.
    """
    variances = covariance.diagonal()
    if (count := np.count_nonzero(variances)) < 3:
        return False
    if isinstance(covariance, LowRankCovariance):
        sum_variance = np.sum((covariance.root.T @ np.ones((len(variances), 1))) ** 2)
    else:
        sum_variance = covariance.sum()
    return bool(abs(sum_variance) <= tolerance * count * variances[variances != 0].min())


def project_on_contrasts(covariance: Matrix) -> Matrix:
    """Return the covariance after subtracting, in each row, the mean of the varying columns from them."""
    varying = covariance.diagonal() != 0
    means = covariance.sum(axis=1) / varying.sum()
    return (covariance - (means[:, None] + means) + means.sum() / varying.sum()) * np.outer(varying, varying)


def ensure_semidefinite(
    covariance: Matrix, nodes: Sequence[Hashable], row_count: float
) -> tuple[Matrix, tuple[str, ...]]:
    """Return `covariance`, with notes if its rows have a constant sum or its eigenvalues had to be raised.

    Raises `InputError` if it is indefinite beyond rounding, and `CollinearError` if some columns are linear
    combinations of others although `row_count` exceeds the number of varying columns.
    """
    variances = np.diag(covariance)
    if variances.min() < 0:
        node = nodes[int(variances.argmin())]
        raise InputError(f"the covariance is indefinite: the variance of {node} is {variances.min():.3g}")
    if (zero_diagonal := np.flatnonzero((variances == 0) & covariance.any(axis=0))).size:
        names = format_names(nodes[k] for k in zero_diagonal.tolist())
        raise InputError(
            f"the diagonal of the covariance is 0 for {names}, beside nonzero off-diagonal entries; "
            "it must hold the variances, or 1 for correlations"
        )
    check_magnitudes(np.sqrt(variances), nodes)
    if not has_constant_row_sum(covariance, get_row_sum_tolerance(row_count)):
        return _ensure_rank(covariance, nodes, row_count)
    regular, notes = _ensure_rank(add_row_mean_variance(covariance), nodes, row_count)
    note = Note("constant_row_sum", "The rows sum to a constant, so only their contrasts are fitted.")
    return project_on_contrasts(regular), (note, *notes)


def get_row_sum_tolerance(row_count: float) -> float:
    """Return the tolerance of `has_constant_row_sum`. Exact moments have no rounding to allow for."""
    return EIGENVALUE_FLOOR if np.isinf(row_count) else SAVED_MATRIX_TOLERANCE


def add_row_mean_variance(covariance: Matrix) -> Matrix:
    """Return a covariance with the same contrasts, which is singular only if the contrasts are."""
    varying = covariance.diagonal() != 0
    variance = covariance.diagonal()[varying].min() / varying.sum()
    return project_on_contrasts(covariance) + variance * np.outer(varying, varying)


def _ensure_rank(
    covariance: Matrix, nodes: Sequence[Hashable], row_count: float
) -> tuple[Matrix, tuple[str, ...]]:
    variances = covariance.diagonal()
    correlation, null_tolerance = to_correlation(covariance), SINGULAR_TOLERANCE * len(nodes)
    expects_full_rank = row_count > np.count_nonzero(variances)
    margin = SINGULAR_TOLERANCE if expects_full_rank else -null_tolerance
    if is_positive_definite(correlation - margin * np.eye(len(nodes))):
        return covariance, ()

    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    if (smallest := eigenvalues[0]) < -SAVED_MATRIX_TOLERANCE * np.sqrt(len(nodes)):
        raise InputError(
            f"the covariance is indefinite: its correlation matrix has the eigenvalue {smallest:.3g}"
        )
    if expects_full_rank and smallest > -null_tolerance:
        is_null = eigenvalues <= max(smallest, SINGULAR_TOLERANCE)
        std = compute_standard_deviations(covariance)
        if np.isinf(row_count) or not _is_only_ill_conditioned(eigenvalues, eigenvectors, is_null, std):
            names = _format_related_columns(nodes, eigenvectors[:, is_null], 1e-6)
            error = CollinearError(
                f"the columns {names} are collinear: one is a copy or a linear combination of others; "
                "exclude it with --drop"
            )
            error.columns = names
            raise error
        floor = EIGENVALUE_FLOOR
        message = f"The correlation matrix is ill-conditioned, so its eigenvalues were raised to {floor:g}."
    else:
        # The most negative eigenvalue measures the rounding error, so smaller positive ones are noise too.
        floor = -smallest if expects_full_rank else 0
        message = f"The correlation matrix had the eigenvalue {smallest:.2g} from rounding; it was raised."
    root = np.sqrt(variances)[:, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, floor))
    return root @ root.T, (Note("eigenvalue_raised", message),)


def _is_only_ill_conditioned(eigenvalues: Vector, eigenvectors: Matrix, is_null: Mask, std: Vector) -> bool:
    """Return whether most other eigenvalues are small too, and no null vector is a copy or a total.

    That is so for voltages along short lines and for strongly diffused signals, where no column is redundant
    by construction.
    """
    from scipy.linalg import qr

    if is_null.all() or np.median(eigenvalues[~is_null]) > MAX_ILL_CONDITIONED_MEDIAN:
        return False
    basis = eigenvectors[:, is_null].T
    # Each row of the reduced echelon form is a relation among a minimal set of columns.
    pivots = qr(basis, mode="r", pivoting=True)[1][: len(basis)]
    for relation in np.abs(np.linalg.solve(basis[:, pivots], basis)):
        coefficients = (relation / std)[relation > COEFFICIENT_TOLERANCE * relation.max()]
        is_total = len(coefficients) > 2 and np.ptp(coefficients) < COEFFICIENT_TOLERANCE * coefficients.max()
        # Highly correlated neighbours nearly cancel too, so a copy must hold to a tighter tolerance.
        if is_total or np.count_nonzero(relation > COEFFICIENT_TOLERANCE**2 * relation.max()) == 2:
            return False
    return True


def _format_related_columns(nodes: Sequence[Hashable], null_vectors: Matrix, tolerance: float) -> str:
    loadings = np.linalg.norm(null_vectors, axis=1)
    return format_names(nodes[k] for k in np.flatnonzero(loadings > tolerance * loadings.max()).tolist())


def count_distinct_rows(table: Table) -> int:
    """Return the number of non-empty rows, or of distinct ones if those are too few for a full rank."""
    count, node_count = table.statistics.nonempty_row_count, len(table.nodes)
    if count > 3 * node_count:
        return count
    distinct = {row.tobytes() for block in table.iterate_blocks() for row in block[find_nonempty_rows(block)]}
    return len(distinct) if len(distinct) <= node_count else count


def check_rounded_collinearity(table: Table, node_count: int) -> None:
    """Raise if the first `node_count` columns are shares, or hold a rounded copy, total or mean of others."""
    if table.sparse_rows is not None:
        return
    statistics = table.statistics
    check_row_count(statistics.nonempty_row_count, node_count)
    columns = np.flatnonzero(statistics.varying[:node_count])
    if not 1 < len(columns) < statistics.complete_row_count:
        return
    covariance = statistics.covariance[columns][:, columns]
    if not (np.isfinite(covariance).all() and covariance.diagonal().all()):
        return
    variances, nodes = covariance.diagonal(), [table.nodes[column] for column in columns]
    if has_constant_row_sum(covariance):
        if (statistics.minimum[columns] >= 0).all():
            _check_not_shares(statistics.mean[columns], np.sqrt(variances), nodes)
        covariance = add_row_mean_variance(covariance)
    # With few rows per column, the smallest eigenvalue is small by chance.
    margin = ROUNDING_MARGIN * (1 - len(columns) / statistics.complete_row_count) ** 2
    correlation = to_correlation(covariance)
    if is_positive_definite(correlation - margin * MAX_ROUNDING_FRACTION * np.eye(len(columns))):
        return
    rows = next(iter(table.iterate_blocks()))
    fractions = (
        _estimate_rounding_variances(rows[:: len(rows) // INSPECTED_ROW_COUNT + 1, columns]) / variances
    )
    # Rounding errors can be perfectly correlated, which is allowed for only where they are very small.
    worst_case = np.maximum(fractions, np.minimum(len(fractions) * fractions, MAX_ROUNDING_FRACTION**2))
    fractions = np.where(fractions > MAX_ROUNDING_FRACTION, 0, worst_case)
    # Collinearity in full precision is reported by `ensure_semidefinite`.
    if is_positive_definite(excess := correlation - np.diag(margin * fractions - 1e-12)):
        return
    eigenvalues, eigenvectors = np.linalg.eigh(excess)
    is_null = eigenvalues <= max(eigenvalues[0], 0)
    if count_distinct_rows(table) <= len(columns) or _is_only_ill_conditioned(
        eigenvalues, eigenvectors, is_null, np.sqrt(variances)
    ):
        return
    names = _format_related_columns(nodes, eigenvectors[:, is_null], COEFFICIENT_TOLERANCE)
    raise InputError(
        f"the columns {names} are collinear up to their printed digits: one is a copy, a total or a mean of "
        "others, or they sum to a constant; exclude one with --drop"
    )


def _check_not_shares(mean: Vector, std: Vector, nodes: Sequence[Hashable]) -> None:
    """Raise if nonnegative columns with a constant sum are parts of a whole."""
    exponent = np.log10(total := mean.sum())
    if (
        abs(exponent - round(exponent)) < SAVED_MATRIX_TOLERANCE
        or np.median(std / mean) > MIN_SHARE_VARIATION
    ):
        raise InputError(
            f"the columns {format_names(nodes)} are collinear, as shares that sum to {total:.4g} in every "
            "row; --clr fits their log-ratios, or exclude one with --drop"
        )


def _estimate_rounding_variances(rows: Matrix) -> Vector:
    """Return each column's rounding variance, for a fixed number of decimals or of significant digits."""
    is_nonzero = np.isfinite(rows) & (rows != 0)
    magnitudes = np.where(is_nonzero, np.abs(rows), 1)
    leading_units = 10 ** np.floor(np.log10(magnitudes))
    relative_units = 10.0 ** -np.arange(MAX_SIGNIFICANT_DIGITS)[:, None, None]
    scaled = magnitudes / leading_units / relative_units
    is_multiple = np.abs(scaled - np.rint(scaled)) < 1e-14 * scaled
    # The unit of each cell's last digit, relative to that of its first.
    last_units = np.where(is_nonzero, np.max(is_multiple * relative_units, axis=0), np.inf)
    steps = np.maximum((last_units * leading_units).min(axis=0), last_units.min(axis=0) * leading_units)
    return np.where(is_nonzero, steps**2, 0).sum(axis=0) / np.maximum(is_nonzero.sum(axis=0), 1) / 12
