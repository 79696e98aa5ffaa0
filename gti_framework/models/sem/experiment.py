"""The sufficient statistics of an experiment: each group's targets, scatter and mean."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.base.errors import ConfigError, InputError, make_unknown_name_error
from gti_framework.data.moments import GroupMoments
from gti_framework.data.samples import Samples

# The likelihood holds a (D, D) matrix for each condition; this bounds their total number of entries.
MAX_CONDITION_ENTRIES = 10**8


def resolve_targets(
    interventions: Mapping[Any, Sequence[Any]], samples: Samples | None, nodes: Sequence[Hashable]
) -> dict[Hashable, Mask]:
    """Return each group's targets as a mask over `nodes`. Labels and names are compared as strings."""
    if samples is None or not (samples.table.group_means or samples.table.group_slices):
        raise ConfigError("interventions need groups of rows, one for each condition: add --groups")
    table, names = samples.table, [str(node) for node in nodes]
    labels = {
        str(label): label for label in (table.group_means.labels if table.group_means else table.group_slices)
    }
    targets = {label: np.zeros(len(nodes), bool) for label in labels.values()}
    for label, target_names in interventions.items():
        if str(label) not in labels:
            raise make_unknown_name_error("group under interventions", str(label), labels)
        for name in map(str, target_names):
            if name not in map(str, samples.all_nodes):
                raise make_unknown_name_error("node under interventions", name, samples.all_nodes)
        targets[labels[str(label)]] = np.isin(names, list(map(str, target_names)))
    return targets


@dataclass(frozen=True, eq=False)
class Experiment:
    """G groups of rows over N nodes and D − N lags, pooled into K conditions with distinct targets.

    Attributes
    ----------
    is_target : bool array, shape (K, N)
    scatters : array, shape (K, D, D)
        The sums of squares and products about the groups' own means, in the original units.
    conditions : int array, shape (G,)
        The condition of each group.
    row_counts : array, shape (G,)
    means : array, shape (G, D)
        A lagged column has the mean of its node.
    mean_weights : array, shape (G,)
        The noise variance of a row over that of the group's mean. A weight of 0 leaves the mean free.
    """

    is_target: Mask
    scatters: Matrix
    conditions: Indices
    row_counts: Vector
    means: Matrix
    mean_weights: Vector

    @classmethod
    def from_groups(
        cls,
        groups: Iterable[GroupMoments],
        targets: Mapping[Hashable, Mask],
        width: int,
        means: Matrix | None = None,
    ) -> Self:
        """Collect the groups that `targets` lists, with their `means`, shape (G, N), if those are evidence.

        A group without moments of its own counts as one row at its mean.
        """
        is_target, conditions = np.unique(list(targets.values()), axis=0, return_inverse=True)
        if len(is_target) * width**2 > MAX_CONDITION_ENTRIES:
            raise InputError(
                f"{len(is_target):,} conditions with {width:,} columns exceed the limit of "
                f"{MAX_CONDITION_ENTRIES:.0e} for conditions × columns²; choose some with --columns"
            )
        scatters, row_counts = np.zeros((len(is_target), width, width)), np.ones(len(targets))
        indices = {label: index for index, label in enumerate(targets)}
        for label, moments, scales, _ in groups:
            row_counts[indices[label]] = moments.n_rows
            scatters[conditions[indices[label]]] += (
                (moments.n_rows - 1) * moments.covariance * np.outer(scales, scales)
            )
        if means is None:
            return cls(
                is_target, scatters, conditions, row_counts, np.zeros((len(targets), width)), 0 * row_counts
            )
        means = np.where(np.isnan(means), np.nanmedian(means, axis=0), means)
        return cls(
            is_target, scatters, conditions, row_counts, np.tile(means, width // means.shape[1]), row_counts
        )

    @cached_property
    def condition_row_counts(self) -> Vector:
        """The rows of each condition, shape (K,), less one for each group whose mean is free."""
        return np.bincount(self.conditions, self.row_counts - (self.mean_weights == 0))

    @cached_property
    def regression_subsets(self) -> tuple[Mask, Indices]:
        """The distinct sets of conditions, shape (U, K), in which nodes are not targets; each node's index.

        A node that is always a target gets all conditions.
        """
        subsets, indices = np.unique(
            (~self.is_target | self.is_target.all(axis=0)).T, axis=0, return_inverse=True
        )
        return subsets, indices.astype(np.int64)

    def compute_covariances(self, subsets: Mask, scatters: Matrix, means: Matrix) -> Matrix:
        """Return the covariance about the common mean, shape (U, D, D), of each of U `subsets` of conditions.

        `scatters` and `means` are the attributes of those names, or a model's counterparts.
        """
        weights = self.mean_weights * subsets[:, self.conditions]
        totals = np.tensordot(subsets.astype(float), scatters, 1)
        for total, row in zip(totals, weights, strict=True):
            if row.any():
                deviations = means - row @ means / row.sum()
                total += deviations.T * row @ deviations
        return totals / (subsets @ self.condition_row_counts)[:, None, None]

    @cached_property
    def node_covariances(self) -> Matrix:
        """The covariance of each of the `regression_subsets`, shape (U, D, D)."""
        return self.compute_covariances(self.regression_subsets[0], self.scatters, self.means)

    @cached_property
    def is_baseline(self) -> Mask:
        """The groups without targets, shape (G,), or all groups if those have fewer than 2 rows."""
        is_control = ~self.is_target.any(axis=1)[self.conditions]
        return is_control | (self.row_counts @ is_control < 2)

    @cached_property
    def mean_shifts(self) -> Matrix:
        """The groups' means less the mean of the controls or, without controls, less their median."""
        if self.is_baseline.all():
            return self.means - np.median(self.means, axis=0)
        return self.means - np.average(self.means, axis=0, weights=self.row_counts * self.is_baseline)
