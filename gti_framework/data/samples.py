"""`Samples`: a table of observations, and the moments that are estimated from it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gti_framework.base.arrays import Mask, Matrix, Vector, to_readonly_array
from gti_framework.base.errors import InputError
from gti_framework.base.notes import Note, has_note
from gti_framework.base.threads import limit_blas_threads
from gti_framework.data.base import ImmutableData, validate_nodes
from gti_framework.data.estimation.ordinal import OrdinalSetting
from gti_framework.data.estimation.sentinels import mask_detected_sentinels
from gti_framework.data.group_standardization import standardize_groups
from gti_framework.data.grouped_rows import iterate_group_tables
from gti_framework.data.groups import ColumnSelection, build_table
from gti_framework.data.moments import Moments, validate_sample_count
from gti_framework.data.nominal_columns import move_nominal_columns
from gti_framework.data.regressors import DynamicFactors, add_regressor_columns
from gti_framework.data.sample_moments import add_regressor_moments, compute_sample_moments
from gti_framework.data.seasons import Season, validate_season
from gti_framework.data.sparse_tables import build_sparse_table, find_matrix_table
from gti_framework.data.transforms import remove_mean_structure
from gti_framework.io.tables.categories import expand_categories
from gti_framework.io.tables.cleaning import clean_table
from gti_framework.io.tables.levels import decode_levels
from gti_framework.io.tables.raw_table import RawTable, to_raw_table
from gti_framework.io.tables.read_options import wrap_in_tuple
from gti_framework.io.tables.statistics import find_complete_rows, find_nonempty_rows
from gti_framework.io.tables.table import Table


@dataclass(frozen=True, eq=False)
class Group:
    """One group of rows, such as a subject's.

    Attributes
    ----------
    samples : Samples
        The group's rows, centred and scaled as in the pooled table.
    scales : array, shape (N,)
        The divisor of each column.
    """

    samples: Samples
    scales: Vector


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Samples(ImmutableData):
    """A table with one row per sample and one column per node. Instances are immutable.

    Columns of dates or text and row counters are excluded, each with a note.

    Parameters
    ----------
    X : array or DataFrame, shape (T, N)
        A list or a dict of such tables or of `Samples`, a pandas groupby, or an array of shape (G, T, N)
        holds one table per group.
    inputs : array or DataFrame, shape (T, N), optional
        The measured input of each node. It is matched by name if its columns name the nodes, and otherwise
        by position.
    n_samples : float, optional
        The effective sample size. By default it is the number of rows, reduced for missing values, heavy
        tails and serial dependence.
    nodes : sequence, optional
        A name for every column. No column is then excluded.
    robust : bool
        Whether to mask sentinel values and outliers, and to weight heavy-tailed rows.
    groups : column name or sequence, optional
        The group of each row. Each group has its own mean, and its own scale if the scales differ.
    time : column name or sequence of them, optional
        The columns that order the rows. By default they are detected; False keeps the given order.
    season : "auto", False or float
        The period, in rows, of a seasonal mean to remove.
    ordinal : "auto", bool or sequence of names
        Which discrete columns are treated as thresholded Gaussian variables.

    Attributes
    ----------
    table : Table
        The rows, with NaN for missing values. A long file stays on disk until `values` is accessed. Groups
        are centred and scaled, and an empty row separates consecutive groups.
    error_inflation : float
        The value of `Moments.error_inflation`.
    lag_count : int
        The number of lags that `with_regressors` added.
    regressor_inputs : array or None
        The inputs after `with_regressors`. `inputs` is then None, because a model has accounted for them.
    unstandardized_table : Table or None
        The `source` table, if it differs from `table`.
    inherited_moments : Moments or None
        The moments without regressors, if they derive from those of another instance.
    dynamic_factors : DynamicFactors or None
        The factors that a model has taken out of `moments`. They remain in the rows.
    """

    table: Table
    robust: bool
    season: Season
    ordinal: OrdinalSetting
    n_samples: float | None
    inputs: Matrix | None = None
    error_inflation: float = 1.0
    lag_count: int = 0
    regressor_inputs: Matrix | None = None
    unstandardized_table: Table | None = None
    inherited_moments: Moments | None = None
    dynamic_factors: DynamicFactors | None = None

    def __init__(
        self,
        X: ArrayLike | Table,
        inputs: ArrayLike | None = None,
        n_samples: float | None = None,
        nodes: Sequence[Hashable] | None = None,
        robust: bool = True,
        groups: Any = None,
        time: Any = (),
        season: Season = "auto",
        ordinal: OrdinalSetting = "auto",
    ) -> None:
        season = validate_season(season)
        ordinal = ordinal if ordinal in ("auto", True, False) else wrap_in_tuple(ordinal)
        is_plain = (
            inputs is None and nodes is None and groups is None and not time and season in ("auto", False)
        )
        if is_plain and (raw_table := find_matrix_table(X)):
            X = build_sparse_table(raw_table) or X
        if isinstance(X, Table):
            table = standardize_groups(X, robust)
        else:
            X = build_table(X, groups, partial(_select_named_columns, nodes), wrap_in_tuple(time)).load_rows()
            X, nominal_count = mask_detected_sentinels(X) if robust else X, 0
            if robust and nodes is None and inputs is None:
                X, nominal_count = move_nominal_columns(X, len(X.nodes))
            table = expand_categories(X, [True] * nominal_count)
            table = remove_mean_structure(
                table, len(X.nodes) - nominal_count, inputs is None and season, robust
            )
        unstandardized_table = None if table is X else X
        names, notes = validate_nodes(table.nodes, len(table.nodes))
        table = replace(table, nodes=names).add_notes(*notes) if notes else table
        count = None if n_samples is None else validate_sample_count(n_samples)
        table, aligned_inputs = (table, None) if inputs is None else _align_inputs(table, inputs)
        self._initialize_fields(
            nodes=names,
            all_nodes=names,
            table=table,
            unstandardized_table=unstandardized_table,
            robust=robust,
            season=season,
            ordinal=ordinal,
            n_samples=count,
            inputs=aligned_inputs,
        )

    @property
    def source(self) -> Table:
        """The rows before the removal of group means, categories and seasons; later transforms start here."""
        return self.unstandardized_table or self.table

    @cached_property
    def groups(self) -> dict[Hashable, Group]:
        """The groups by label, in order of first appearance. Empty if the rows are not grouped."""
        groups, total = {}, self.table.statistics.nonempty_row_count
        for label, table, scales in iterate_group_tables(self.table):
            count = self.n_samples and max(self.n_samples * table.statistics.nonempty_row_count / total, 2)
            samples = Samples(table, n_samples=count, robust=self.robust, ordinal=self.ordinal)
            groups[label] = Group(samples.with_changes(all_nodes=self.all_nodes), scales)
        return groups

    @cached_property
    def values(self) -> Matrix:
        """The complete rows, shape (T, N), read-only."""
        array = self.table.to_array()
        values = array if (is_complete := find_complete_rows(array)).all() else array[is_complete]
        is_too_short = len(values) < len(array) / 2 and len(values) <= len(self.nodes)
        if is_too_short and self.table.statistics.has_missing_values:
            raise InputError(
                f"this method needs complete rows, but only {len(values)} of {len(array)} are complete"
            )
        values.flags.writeable = False
        return values

    @cached_property
    def joint_table(self) -> Table:
        """`table`, followed by the columns of the regressors that `with_regressors` added."""
        return add_regressor_columns(self.table, self.lag_count, self.regressor_inputs)

    @cached_property
    def moments(self) -> Moments:
        """The mean and the covariance, with the effective sample size, the groups and the regressors."""
        with limit_blas_threads(len(self.nodes)):
            moments = self._node_moments
            if self.joint_table is not self.table:
                moments = add_regressor_moments(
                    moments, self.table, self.joint_table, self.lag_count, self.robust, self.n_samples
                )
        if self.dynamic_factors:
            moments = moments.with_covariance(self.dynamic_factors.remainder_covariance)
        return moments.with_changes(error_inflation=self.error_inflation)

    @cached_property
    def _node_moments(self) -> Moments:
        with limit_blas_threads(len(self.nodes)):
            return self.inherited_moments or compute_sample_moments(
                self.table, self.robust, self.n_samples, self.ordinal
            )

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.moments.notes

    def with_regressors(self, lag_count: int) -> Self:
        """Return the samples whose `moments` condition on `lag_count` earlier rows and on any `inputs`."""
        inputs = self.regressor_inputs if self.inputs is None else self.inputs
        if lag_count == self.lag_count and self.inputs is None:
            return self
        self.table.check_dense_size()
        return self.with_changes(
            lag_count=lag_count, inputs=None, regressor_inputs=inputs, inherited_moments=self._node_moments
        )

    def as_whole_rows(self) -> Samples:
        """Return the samples of `values`, with the notes and the sample size that apply to those rows."""
        table, statistics = self.table, self.table.statistics
        if not (statistics.has_missing_values or self.robust):
            return self
        if statistics.has_missing_values:
            row_count = statistics.nonempty_row_count
            message = f"This method takes only the {len(self.values)} complete rows of {row_count}."
            table = table.map_blocks(
                lambda block: np.where(find_complete_rows(block)[:, None], block, np.nan)
            )
            table = table.add_notes(Note("complete_rows_only", message))
        return self.with_changes(
            table=table, robust=False, ordinal=False, unstandardized_table=None, inherited_moments=None
        )

    def as_sheet(self) -> RawTable:
        if self.table.group_slices or self.inputs is not None or self.n_samples or not self.robust:
            raise InputError(
                "the samples cannot have groups, inputs, n_samples or robust of their own; "
                "pass n_samples and robust once for all groups"
            )
        return replace(to_raw_table(self.table.to_array()), names=self.nodes, notes=self.table.notes)

    def varying(self) -> Mask:
        return self.moments.varying()

    def subset(self, keep: Mask) -> Self:
        indices, source = np.flatnonzero(keep), self.unstandardized_table
        table = self.table.select_columns(indices)
        return self.with_changes(
            nodes=table.nodes,
            table=table,
            unstandardized_table=source and source.select_columns(indices),
            inputs=None if self.inputs is None else self.inputs[:, keep],
            regressor_inputs=None if self.regressor_inputs is None else self.regressor_inputs[:, keep],
            inherited_moments=self._node_moments.select_nodes(indices),
        )


def _select_named_columns(nodes: Sequence[Hashable] | None, raw_table: RawTable) -> ColumnSelection:
    columns, raw_table = list(range(len(raw_table.names))), decode_levels(raw_table, {})
    if nodes is None:
        return ColumnSelection(raw_table, columns, [])
    if len(nodes) != len(columns):
        raise InputError(f"there are {len(nodes)} node names for {len(columns)} columns")
    return ColumnSelection(replace(raw_table, names=list(nodes)), columns, columns)


def _reorder_inputs(inputs: Matrix, table: Table) -> Matrix:
    """Return `inputs`, which are in the source order of the non-empty rows of `table`, in its time order."""
    numbers = table.get_row_numbers(np.arange(len(table.to_array())))
    if len(inputs) != np.count_nonzero(numbers):
        raise InputError(f"the inputs have {len(inputs)} rows, but the samples {np.count_nonzero(numbers)}")
    ordered = np.full((len(numbers), inputs.shape[1]), np.nan)
    ordered[np.argsort(numbers)[-len(inputs) :]] = inputs
    return ordered


def _align_inputs(table: Table, inputs: Any) -> tuple[Table, Matrix]:
    """Return `table` with only the rows whose values and `inputs` are complete, and those rows' inputs."""
    if table.group_slices:
        raise InputError("groups cannot apply to samples with inputs")
    raw_inputs = to_raw_table(inputs)
    index_by_name = {str(name): index for index, name in enumerate(raw_inputs.names)}
    columns = [index_by_name[str(node)] for node in table.nodes if str(node) in index_by_name]
    is_named = len(columns) == len(table.nodes)
    input_values = (
        clean_table(raw_inputs, columns, columns) if is_named else clean_table(raw_inputs)
    ).to_array()
    values = table.to_array()
    if has_note(table.notes, "time_order") and input_values.shape[1] == values.shape[1]:
        input_values = _reorder_inputs(input_values, table)
    if input_values.shape != values.shape:
        raise InputError(f"the inputs have shape {input_values.shape}, but the samples {values.shape}")
    is_complete = find_complete_rows(values) & find_complete_rows(input_values)
    if excluded_count := np.count_nonzero(find_nonempty_rows(values) & ~is_complete):
        masked = np.where(is_complete[:, None], values, np.nan)
        message = f"Excluded {excluded_count} rows whose values or inputs are incomplete."
        table = replace(table, iterate_blocks=lambda: [masked]).add_notes(Note("excluded_rows", message))
    return table, to_readonly_array(input_values[is_complete], "the inputs")
