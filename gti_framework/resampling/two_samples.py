"""Permutation tests for differences between the partial-correlation networks of two samples.

The graph is fitted once, to the pooled rows. Each sample's partial correlations are one Newton step from that
fit, which is a mean of its rows' influence values. A permutation therefore only averages those again.
"""

import math
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gti_framework.api.pipeline import run_fit
from gti_framework.base.arrays import Indices, Matrix
from gti_framework.base.errors import ConfigError, InputError
from gti_framework.base.names import format_names
from gti_framework.base.threads import limit_blas_threads
from gti_framework.core.components import Progress, ignore_progress
from gti_framework.core.settings import Settings
from gti_framework.data.samples import Samples
from gti_framework.io.config import gather_settings
from gti_framework.io.tables.table import Table
from gti_framework.resampling.permutation import (
    PairedStatistic,
    PermutationOptions,
    Statistic,
    WelchStatistic,
    compute_p_values,
    generate_assignments,
    generate_sign_flips,
)
from gti_framework.resampling.rows import prepare_samples
from gti_framework.results.result import Result
from gti_framework.results.views import build_edge_table

if TYPE_CHECKING:
    import pandas as pd

PERMUTATION_COUNT = 1000
# With more nodes, only the edges of the pooled graph are tested.
MAX_ALL_PAIRS_NODE_COUNT = 100
# Consecutive rows are permuted together in blocks, which bounds the work. A sample has at least the first
# number of blocks, about the second if it is the smaller one, and at most the third.
MIN_BLOCK_COUNT, TARGET_BLOCK_COUNT, MAX_BLOCK_COUNT = 5, 200, 1000
# For AR(1) rows with the variance inflation τ, blocks of length L miss a fraction τ / 2L of the variance.
BLOCK_LENGTH_PER_INFLATION = 10
# In standard deviations. It keeps one outlier from dominating the variance of a statistic.
MAX_STANDARDIZED_VALUE = 10.0


def compare_samples(
    X: Any,
    Y: Any,
    paired: bool = False,
    n_permutations: int = PERMUTATION_COUNT,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
    **settings: Any,
) -> pd.DataFrame:
    """Test whether two samples differ in their network of partial correlations, by permuting their rows.

    Parameters
    ----------
    X, Y : array, DataFrame or path
        Two tables with the same columns, which are matched by name. Means and scales may differ.
    paired : bool
        Whether row t of `X` and row t of `Y` belong to the same case, as before and after a treatment.
    n_permutations : int
        The number of random permutations.
    workers : int, optional
        The number of workers on joblib's backend; 0 is one per core. By default the `n_jobs` of
        `joblib.parallel_config`, or else 1. The result depends on neither.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers evaluate the permutations.
    progress : callable, optional
        Called as ``progress(stage, done, total)`` during the fit.
    **settings
        The keywords of `fit`, for the undirected graph of the pooled rows; by default a Markov network.
        `seed` also seeds the permutations.

    Returns
    -------
    DataFrame
        A row for each pair of nodes (above 100 nodes, for each edge of the pooled graph), most significant
        first: `source`, `target`, the `difference` of the partial correlations, Y − X, the two-sided
        `p_value`, and the family-wise `p_adjusted`. ``attrs["structure_p_value"]`` tests whether any pair
        differs, and ``attrs["strength_p_value"]`` whether the global strengths do, whose difference is
        ``attrs["strength_difference"]``.
    """
    fit_settings = gather_settings(**settings)
    if fit_settings.covariance or fit_settings.filter_matrix:
        raise ConfigError("compare_samples permutes rows, so it needs two tables of samples, not matrices")
    if not isinstance(paired, bool | np.bool_):
        raise ConfigError(f"paired must be True or False, not {paired!r}")
    options = {
        "n_permutations": n_permutations,
        "seed": fit_settings.seed,
        "workers": workers,
        "scheduler": scheduler,
    }
    permutation_options = PermutationOptions.parse(options, "setting of compare_samples")
    samples = prepare_samples({"X": X, "Y": Y}, fit_settings, "compare_samples")
    sets: dict[Hashable, Hashable] = {"X": "X", "Y": "Y"}
    return compare_two_groups(samples, sets, paired, fit_settings, permutation_options, progress)[1]


def compare_two_groups(
    samples: Samples,
    sets: Mapping[Hashable, Hashable],
    paired: bool,
    settings: Settings,
    permutation_options: PermutationOptions,
    progress: Progress,
) -> tuple[Result, pd.DataFrame]:
    """Return the pooled fit and the table of `compare_samples` for two groups of the prepared `samples`.

    `sets` maps the names of the two samples, the subtracted one first, to their group labels.
    """
    if missing := [label for label in sets.values() if label not in samples.groups]:
        raise InputError(f"the sample {format_names(missing)} has no usable rows")
    groups = [samples.groups[label].samples for label in sets.values()]
    tables = _standardize_rows(groups, paired)
    row_count = min(map(len, tables))
    if row_count < MIN_BLOCK_COUNT:
        raise InputError(f"each sample needs at least {MIN_BLOCK_COUNT} rows, but one has {row_count}")
    block_length = max(row_count // TARGET_BLOCK_COUNT, 1)
    if (inflation := max(group.moments.serial_inflation for group in groups)) > 1:
        block_length = max(block_length, math.ceil(BLOCK_LENGTH_PER_INFLATION * inflation))
    block_length = min(block_length, row_count // MIN_BLOCK_COUNT)
    result = _fit_pooled_rows(np.vstack(tables), samples, settings, progress)

    varies = np.flatnonzero(result.covariance.diagonal() > 0)
    is_edge = result.shift[np.ix_(varies, varies)] != 0
    pairs = np.nonzero(np.tril(is_edge | (len(varies) <= MAX_ALL_PAIRS_NODE_COUNT), -1))
    rng = np.random.default_rng(settings.seed)
    with limit_blas_threads(len(varies)):
        precision = np.linalg.pinv(result.covariance[np.ix_(varies, varies)], rtol=1e-10, hermitian=True)
        influences = [
            _compute_block_influences(
                _impute_randomly(table[:, varies], precision, rng), precision, pairs, block_length
            )
            for table in tables
        ]
        difference, observed, p_value, p_adjusted = _test_columns(influences, paired, permutation_options)
        # To first order, the sum of absolute values changes by the sum of the signed changes.
        signs = -np.sign(precision[pairs]) * is_edge[pairs]
        strengths = [values @ signs[:, None] for values in influences]
        (strength_difference,), _, (strength_p_value,), _ = _test_columns(
            strengths, paired, permutation_options
        )

    indices = varies[pairs[0]], varies[pairs[1]]
    table = build_edge_table(
        result.nodes, indices, difference=difference, p_value=p_value, p_adjusted=p_adjusted
    )
    table = table.iloc[np.lexsort([-observed, p_value, p_adjusted])].reset_index(drop=True)
    table.attrs = {
        "difference": " − ".join(map(str, reversed(list(sets)))),
        "sets": {name: [label] for name, label in sets.items()},
        "structure_p_value": float(p_adjusted.min(initial=1)),
        "strength_p_value": float(strength_p_value),
        "strength_difference": float(strength_difference),
    }
    return result, table


def _standardize_rows(groups: list[Samples], paired: bool) -> list[Matrix]:
    """Return each group's non-empty rows in its own standard deviations; if `paired`, only complete pairs."""
    deviations = np.sqrt([group.moments.variances for group in groups])
    # A node that is constant in one sample has no partial correlations to compare.
    varies = (deviations > 0).all(axis=0)
    tables = []
    for group, scales in zip(groups, deviations, strict=True):
        assert group.moments.mean is not None
        # Scaling each column separately would break a constant row sum.
        scales = scales.mean() if group.moments.has_constant_row_sum else scales
        tables.append((group.table.to_array() - group.moments.mean) / np.where(varies, scales, np.inf))
    is_kept = [np.isfinite(table).any(axis=1) for table in tables]
    if paired:
        if len(tables[0]) != len(tables[1]):
            raise InputError(
                f"paired samples need equal row counts, not {len(tables[0])} and {len(tables[1])}"
            )
        is_kept = [is_kept[0] & is_kept[1]] * 2
    return [table[rows] for table, rows in zip(tables, is_kept, strict=True)]


def _fit_pooled_rows(rows: Matrix, samples: Samples, settings: Settings, progress: Progress) -> Result:
    if not (settings.changed().keys() & {"model", "estimator"} or settings.options.keys() - {"markov"}):
        settings = settings.with_overrides({"model": "markov"})
    # The influence values are those of the observed columns, not of latent ones behind ordinal levels.
    pooled = Samples(
        Table.from_rows(samples.nodes, rows).add_notes(*samples.table.notes),
        robust=samples.robust,
        season=False,
        ordinal=False,
    )
    result = run_fit(pooled, settings, progress=progress)
    if result.directed or len(result.lagged) or result.covariance is None:
        raise ConfigError(
            "comparing two samples needs an undirected model without lags that implies a covariance, which "
            f"this fit ({result.description}) is not; compare sets of groups instead"
        )
    return result


def _impute_randomly(rows: Matrix, precision: Matrix, rng: np.random.Generator) -> Matrix:
    """Clip `rows`, and draw each missing value from its conditional Gaussian distribution under `precision`.

    Conditional means would inflate the partial correlations of the sample with more missing values.
    """
    rows = rows.clip(-MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE)
    for index in np.flatnonzero(np.isnan(rows).any(axis=1)):
        is_missing = np.isnan(row := rows[index])
        root = np.linalg.cholesky(precision[np.ix_(is_missing, is_missing)])
        offset = np.linalg.solve(root, precision[is_missing] @ np.nan_to_num(row))
        row[is_missing] = np.linalg.solve(root.T, rng.standard_normal(len(root)) - offset)
    return rows


def _compute_block_influences(
    rows: Matrix, precision: Matrix, pairs: tuple[Indices, ...], block_length: int
) -> Matrix:
    """Return the mean influence of each block of `rows` on the partial correlations of `pairs`; shape (K, E).

    With the scaled residuals z = x Θ diag(Θ)^−½ of each node given the others, the influence of a row on
    ρᵢⱼ is zᵢzⱼ + ρᵢⱼ(zᵢ² + zⱼ²)/2.
    """
    first, second = pairs
    scales = np.sqrt(precision.diagonal())
    residuals, correlations = rows @ precision / scales, -precision[pairs] / (scales[first] * scales[second])
    influences = []
    for block in np.array_split(residuals, min(len(rows) // block_length, MAX_BLOCK_COUNT)):
        squares = np.mean(block**2, axis=0)
        products = np.mean(block[:, first] * block[:, second], axis=0)
        influences.append(products + correlations * (squares[first] + squares[second]) / 2)
    return np.array(influences)


def _test_columns(blocks: list[Matrix], paired: bool, options: PermutationOptions) -> Matrix:
    """Return each column's difference of means, statistic, p-value and adjusted p-value; shape (4, E)."""
    first, second = blocks
    statistic: Statistic
    if paired:
        statistic, assignment = PairedStatistic(second - first), np.ones(len(first), bool)
        assignments = generate_sign_flips(len(first), options)
    else:
        statistic = WelchStatistic(np.vstack([first, second]))
        assignment = np.arange(len(first) + len(second)) >= len(first)
        assignments = generate_assignments(assignment, options)
    (difference,), (observed,) = statistic(assignment[None])
    return np.array([difference, observed, *compute_p_values(statistic, observed, assignments, options)])
