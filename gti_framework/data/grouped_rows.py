"""The rows of a table with groups, and the covariance of each group."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.data.estimation.moment_estimate import estimate_moments
from gti_framework.data.regressors import add_lagged_columns
from gti_framework.io.tables.table import Table


class GroupCovariance(NamedTuple):
    """One group's covariance, shape (D, D), with the divisors and the mask of its D nodes and lags."""

    label: Hashable
    covariance: Matrix
    row_count: int
    scales: Vector
    varying: Mask


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """A `table` after group standardization. The groups' covariances are estimated on first access."""

    table: Table
    robust: bool
    lag_count: int = 0

    @cached_property
    def covariances(self) -> list[GroupCovariance]:
        """One item for each group with at least 3 usable rows."""
        covariances = []
        for label, node_table, scales in iterate_group_tables(self.table):
            table = add_lagged_columns(node_table, self.lag_count)
            if (row_count := table.statistics.nonempty_row_count) >= 3:
                varying = table.statistics.varying
                covariance = estimate_moments(table, self.robust).gaussian.covariance * np.outer(
                    varying, varying
                )
                covariances.append(
                    GroupCovariance(label, covariance, row_count, np.resize(scales, len(varying)), varying)
                )
        return covariances


def iterate_group_tables(table: Table) -> Iterator[tuple[Hashable, Table, Vector]]:
    """Yield the label, the rows and the column divisors, shape (N,), of each standardized group."""
    if not table.group_slices:
        return
    rows, scales = table.to_array(), np.column_stack([table.group_scales[node] for node in table.nodes])
    numbers = table.get_row_numbers(np.arange(len(rows)))
    for (label, indices), divisors in zip(table.group_slices.items(), scales, strict=True):
        group_table = Table.from_rows(table.nodes, rows[indices])
        yield label, replace(group_table, iterate_row_numbers=partial(iter, [numbers[indices]])), divisors
