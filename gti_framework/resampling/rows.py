"""Construction of `Samples` from selected rows of a table, for resamples and windows."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names
from gti_framework.base.notes import Note
from gti_framework.core.settings import Settings
from gti_framework.data.diagnostics import find_underobserved_columns
from gti_framework.data.estimation.ordinal import OrdinalSetting
from gti_framework.data.group_standardization import check_group_sizes
from gti_framework.data.groups import insert_separator_rows, join_groups
from gti_framework.data.samples import Samples
from gti_framework.io.inputs import prepare_data
from gti_framework.io.tables.statistics import find_nonempty_rows
from gti_framework.io.tables.table import GroupMeans, Table


def prepare_samples(data: Any, settings: Settings, purpose: str) -> Samples:
    """Preprocess the whole of `data` once, and raise unless it is a table of samples."""
    samples = prepare_data(data, settings)
    if not isinstance(samples, Samples):
        raise InputError(f"{purpose} needs the table of samples itself, not a covariance or a filter matrix")
    check_group_sizes(samples.table)
    return samples


@dataclass(frozen=True, eq=False)
class ObservedRows:
    """The non-empty rows of a table, as plain arrays that worker processes can share.

    Attributes
    ----------
    positions, numbers : ndarray
        Each row's zero-based index in the table, and its one-based row number in the source.
    groups : dict
        The index range of each group; empty without groups.
    scales : dict
        As `Table.group_scales`.
    means : GroupMeans or None
        As `Table.group_means`.
    """

    nodes: tuple[Hashable, ...]
    values: Matrix
    inputs: Matrix | None
    positions: Indices
    numbers: Indices
    robust: bool
    ordinal: OrdinalSetting
    groups: dict[Hashable, range]
    scales: dict[Hashable, Vector]
    steps: tuple[dict[str, Any], ...]
    means: GroupMeans | None

    @classmethod
    def from_samples(cls, samples: Samples) -> Self:
        values = samples.table.to_array()
        positions = np.flatnonzero(find_nonempty_rows(values))
        values = values if len(positions) == len(values) else values[positions]
        numbers = samples.table.get_row_numbers(positions)
        groups = {
            label: range(*np.searchsorted(positions, [span.start, span.stop]))
            for label, span in samples.table.group_slices.items()
        }
        scales = dict(samples.table.group_scales)
        return cls(
            samples.nodes,
            values,
            samples.inputs,
            positions,
            numbers,
            samples.robust,
            samples.ordinal,
            groups,
            scales,
            samples.table.steps,
            samples.table.group_means,
        )

    def __len__(self) -> int:
        return len(self.values)

    @property
    def series(self) -> list[range]:
        """The index range of each group, or one range of all rows."""
        return list(self.groups.values()) or [range(len(self))]

    def take_rows(
        self, selections: Sequence[tuple[int, Indices]], n_samples: float | None, separate_blocks: bool = True
    ) -> Samples:
        """Build samples from `selections`, each an index into `series` and row indices within that range.

        `n_samples`, if given, fixes the effective sample size. With `separate_blocks`, an empty row is
        inserted between rows that are not consecutive in the table.
        """
        table = self._build_table(selections, separate_blocks)
        # A column with too few values in these rows must not prevent the fit of the others.
        if (is_sparse_column := find_underobserved_columns(table.statistics)).any():
            names = format_names(
                node for node, is_sparse in zip(self.nodes, is_sparse_column, strict=True) if is_sparse
            )
            table = table.map_blocks(lambda block: np.where(is_sparse_column, 0, block))
            table = table.add_notes(
                Note("underobserved_columns", f"Too few values in these rows, treated as constant: {names}.")
            )
        samples = Samples(table, n_samples=n_samples, robust=self.robust, ordinal=self.ordinal)
        return samples.with_changes(inputs=None if self.inputs is None else self.inputs[selections[0][1]])

    def _build_table(self, selections: Sequence[tuple[int, Indices]], separate_blocks: bool) -> Table:
        labels, group_tables, draw_counts = list(self.groups) or [None], {}, Counter[int]()
        for series_index, row_indices in selections:
            is_discontinuous = (np.diff(self.positions[row_indices]) != 1) & separate_blocks
            # Each repeated draw of a group gets its own label.
            draw_counts[series_index] += 1
            label = (
                labels[series_index]
                if draw_counts[series_index] == 1
                else (labels[series_index], f"copy {draw_counts[series_index]}")
            )
            group_tables[label] = insert_separator_rows(
                self.values[row_indices], self.numbers[row_indices], is_discontinuous
            )
        drawn = [series_index for series_index, _ in selections]
        scales = {node: scales[drawn] for node, scales in self.scales.items()}
        table = join_groups(
            Table(
                self.nodes, list, regressor_count=len(draw_counts) - 1, group_scales=scales, steps=self.steps
            ),
            group_tables,
        )
        if not self.groups:
            return replace(table, group_slices={})
        return replace(table, group_means=self._resample_means(selections))

    def _resample_means(self, selections: Sequence[tuple[int, Indices]]) -> GroupMeans | None:
        """Return the means of the selected rows in the original units, if each group is selected once."""
        if self.means is None or [index for index, _ in selections] != list(range(len(self.groups))):
            return None
        means, scales = (
            self.means.to_array(self.nodes),
            np.column_stack([self.scales[node] for node in self.nodes]),
        )
        for label, (index, row_indices) in zip(self.groups, selections, strict=True):
            rows = np.ma.masked_invalid(self.values[row_indices])
            means[self.means.labels.index(label)] += rows.mean(axis=0).filled(0) * scales[index]
        return self.means.with_array(self.nodes, means)
