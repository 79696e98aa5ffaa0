"""`Moments`: a covariance with its sample size, groups, regressors and unobserved pairs."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.base.errors import InputError
from gti_framework.base.notes import Note
from gti_framework.data.base import ImmutableData, parse_labelled_matrix, validate_nodes
from gti_framework.data.collinearity import (
    CollinearError,
    add_row_mean_variance,
    ensure_semidefinite,
    get_row_sum_tolerance,
    has_constant_row_sum,
)
from gti_framework.data.covariance import (
    LowRankCovariance,
    compute_standard_deviations,
    regress_covariance,
)
from gti_framework.data.estimation.pair_coverage import complete_covariance
from gti_framework.data.grouped_rows import GroupedRows

# A node is constant if its standard deviation is below this fraction of its mean or, if no mean is given, of
# the median standard deviation.
CONSTANT_TOLERANCE = 1e-13
# A column that is constant within a group gets this fraction of its pooled variance there.
CONSTANT_VARIANCE_FRACTION = 1e-8


@dataclass(frozen=True, eq=False)
class Regressors:
    """The names, covariance and unobserved pairs of the N nodes and their regressors, D columns in all.

    The regressors are in blocks of N columns: the lags in ascending order, then the inputs.
    """

    names: tuple[Hashable, ...]
    covariance: Matrix
    unobserved_pairs: Mask | None
    lag_count: int
    has_inputs: bool


class GroupMoments(NamedTuple):
    """One group's moments in the pooled units, with the divisors and the mask of its varying columns."""

    label: Hashable
    moments: Moments
    scales: Vector
    varying: Mask


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Moments(ImmutableData):
    """A covariance and, optionally, a mean. Instances are immutable; `with_changes` returns a modified copy.

    Parameters
    ----------
    covariance : array or DataFrame, shape (N, N)
        It must be symmetric and positive semidefinite, up to rounding.
    n_samples : float
        The number of independent samples behind it; `math.inf` if it is exact.
    mean : array or Series, shape (N,), optional
        The mean of the samples.
    nodes : sequence, optional
        The node names; by default a DataFrame's columns, or 0 to N − 1.

    Attributes
    ----------
    n_rows : float
        The number of rows behind the covariance, which is singular if that is at most N. It exceeds
        `n_samples` if the rows are dependent, incomplete or heavy-tailed.
    error_inflation : float
        The factor on the expected squared error. It is 2 for a bootstrap resample, which adds its own error
        to that of the sample.
    collinear : str or None
        The reason why an exact covariance is singular. A model that needs the inverse raises it as an error.
    serial_inflation : float
        The number of rows per independent sample, due to serial dependence.
    unobserved_pairs : bool array, shape (N, N), or None
        The pairs that share too few rows to identify their covariance.
    cumulants : array, shape (2, N), or None
        The absolute skewness and the excess kurtosis of each node, where significant. None if the rows are
        unknown or no column has heavier tails than a Gaussian.
    advice : str or None
        A sentence that recommends a transform of the table behind these moments.
    storage : array or LowRankCovariance
        The covariance as it is stored; read it through `covariance` or `root`.
    regressors : Regressors or None
        The lags and inputs on which the nodes are conditioned; read them through `joint`.
    grouped_rows : GroupedRows or None
        The rows from which `groups` is estimated.
    ordinal_nodes : tuple
        The discrete nodes whose correlations are those of latent Gaussian variables.
    has_discrete_noise : bool
        Whether some node is binary or ordinal. Its variance and its distribution then reflect the thresholds,
        and are no evidence on the direction of an edge.
    """

    storage: Matrix | LowRankCovariance
    n_samples: float
    n_rows: float
    notes: tuple[str, ...]
    mean: Vector | None = None
    error_inflation: float = 1.0
    serial_inflation: float = 1.0
    collinear: str | None = None
    unobserved_pairs: Mask | None = None
    advice: Note | None = None
    ordinal_nodes: tuple[Hashable, ...] = ()
    has_discrete_noise: bool = False
    regressors: Regressors | None = None
    grouped_rows: GroupedRows | None = None
    cumulants: Matrix | None = None

    def __init__(
        self,
        covariance: ArrayLike,
        n_samples: float,
        mean: ArrayLike | None = None,
        nodes: Sequence[Hashable] | None = None,
    ) -> None:
        matrix: Any
        is_low_rank = isinstance(covariance, LowRankCovariance)
        matrix, labels = (
            (covariance, None) if is_low_rank else parse_labelled_matrix(covariance, "the covariance")
        )
        names, notes = validate_nodes(labels if nodes is None else nodes, len(matrix))
        count = validate_sample_count(n_samples)
        self._initialize_fields(nodes=names, all_nodes=names, n_samples=count, n_rows=count)
        aligned_mean = None if mean is None else self.align(mean, "the mean")
        if aligned_mean is not None and aligned_mean.ndim != 1:
            raise InputError(f"the mean must be a vector, not of shape {aligned_mean.shape}")

        std, collinear = np.sqrt(np.abs(matrix.diagonal())), None
        reference = np.median(std) if aligned_mean is None else np.abs(aligned_mean)
        varying = (std > CONSTANT_TOLERANCE * reference) | (std == 0)
        if is_low_rank:
            matrix = matrix if varying.all() else matrix.scale_nodes(varying)
        else:
            matrix = matrix * np.outer(varying, varying)
            try:
                matrix, repair_notes = ensure_semidefinite(matrix, names, count)
                notes += repair_notes
            except CollinearError as error:
                if not self.exact:
                    raise
                collinear = str(error)
            matrix = _make_readonly(matrix)
        self._initialize_fields(storage=matrix, mean=aligned_mean, notes=notes, collinear=collinear)

    @property
    def covariance(self) -> Matrix:
        """The covariance of the nodes, shape (N, N), read-only."""
        return np.asarray(self.storage)

    @property
    def root(self) -> Matrix | None:
        """For a wide table, R of shape (N, rank) with RRᵀ = `covariance`, which is then formed on access.

        For a sparse table, R is a SciPy `LinearOperator` of shape (N, rows).
        """
        return self.storage.root if isinstance(self.storage, LowRankCovariance) else None

    @property
    def variances(self) -> Vector:
        """The diagonal of the covariance, shape (N,)."""
        return self.storage.diagonal()

    @property
    def exact(self) -> bool:
        """Whether the moments have no sampling error."""
        return math.isinf(self.n_samples)

    @cached_property
    def has_constant_row_sum(self) -> bool:
        """Whether the varying nodes sum to a constant, so that only their contrasts carry information."""
        return has_constant_row_sum(self.storage, get_row_sum_tolerance(self.n_rows))

    @property
    def has_regressors(self) -> bool:
        """Whether the nodes are conditioned on lags or measured inputs."""
        return self.regressors is not None

    @property
    def lag_count(self) -> int:
        """The number of lags among the regressors."""
        return self.regressors.lag_count if self.regressors else 0

    @property
    def has_inputs(self) -> bool:
        """Whether the regressors include a measured input for each node."""
        return bool(self.regressors and self.regressors.has_inputs)

    @property
    def joint(self) -> Moments:
        """The moments of the nodes, then each lag, then the inputs; `self` if there are no regressors."""
        if (regressors := self.regressors) is None:
            return self
        return self.with_changes(
            nodes=regressors.names,
            all_nodes=regressors.names,
            storage=regressors.covariance,
            unobserved_pairs=regressors.unobserved_pairs,
            mean=None,
            cumulants=None,
            regressors=None,
            grouped_rows=None,
        )

    @property
    def has_unobserved_pairs(self) -> bool:
        """Whether the covariance of some pair of nodes or regressors is not identified."""
        pairs = self.joint.unobserved_pairs
        return pairs is not None and bool(pairs.any())

    @property
    def group_count(self) -> int:
        """The number of groups in the table; 0 if it has none."""
        return len(self.grouped_rows.table.group_slices) if self.grouped_rows else 0

    @cached_property
    def groups(self) -> tuple[GroupMoments, ...]:
        """The moments of each group with at least 3 usable rows, over the columns of `joint`."""
        pooled, groups = self.joint, []
        for group in self.grouped_rows.covariances if self.grouped_rows else ():
            floor = np.diag(CONSTANT_VARIANCE_FRACTION * pooled.variances * ~group.varying)
            moments = pooled.with_changes(
                storage=_make_readonly(group.covariance + floor),
                n_rows=group.row_count,
                n_samples=max(pooled.n_samples * group.row_count / pooled.n_rows, 2),
                mean=None,
                unobserved_pairs=None,
                grouped_rows=None,
            )
            groups.append(GroupMoments(group.label, moments, group.scales, group.varying))
        return tuple(groups)

    def varying(self) -> Mask:
        return self.variances != 0

    def originals(self) -> Indices:
        """Return, for each node, the index of the first node that equals it up to scale, sign and offset."""
        indices, std = np.arange(len(self.nodes)), compute_standard_deviations(self.storage)
        # Almost surely, only duplicates have equal absolute correlations with a random projection.
        projection = np.random.default_rng(0).standard_normal((len(indices), 2)) / std[:, None]
        keys = self.covariance @ projection if self.root is None else self.root @ (self.root.T @ projection)
        keys = np.abs(keys / std[:, None])
        _, first, inverse = np.unique(
            (keys / keys.max()).round(8), axis=0, return_index=True, return_inverse=True
        )
        return np.where(self.varying(), first[inverse.ravel()], indices)

    def subset(self, keep: Mask) -> Self:
        return self.select_nodes(np.flatnonzero(keep))

    def select_nodes(self, indices: Indices) -> Self:
        """Return the moments of the nodes at `indices`, in that order, with their regressors and groups."""
        regressors, rows, n = self.regressors, self.grouped_rows, len(self.nodes)
        if regressors:
            columns = (np.arange(0, len(regressors.names), n)[:, None] + indices).ravel()
            regressors = replace(
                regressors,
                names=tuple(regressors.names[k] for k in columns),
                covariance=_select_entries(regressors.covariance, columns),
                unobserved_pairs=_select_entries(regressors.unobserved_pairs, columns),
            )
        storage = self.storage
        return self.with_changes(
            nodes=tuple(self.nodes[k] for k in indices),
            storage=storage.select_nodes(indices)
            if isinstance(storage, LowRankCovariance)
            else _select_entries(storage, indices),
            mean=None if self.mean is None else _make_readonly(self.mean[indices]),
            unobserved_pairs=_select_entries(self.unobserved_pairs, indices),
            cumulants=None if self.cumulants is None else self.cumulants[:, indices],
            regressors=regressors,
            grouped_rows=rows and replace(rows, table=rows.table.select_columns(indices)),
        )

    def with_covariance(self, covariance: Matrix) -> Self:
        """Return a copy with `covariance`, which is over the columns of `joint` and is not validated."""
        covariance, n = _make_readonly(np.array(covariance, dtype=float)), len(self.nodes)
        if self.regressors is None:
            return self.with_changes(storage=covariance)
        regressors = replace(self.regressors, covariance=covariance)
        return self.with_changes(storage=_select_entries(covariance, np.arange(n)), regressors=regressors)

    def with_row_mean_variance(self) -> Self:
        """Return moments with the same contrasts, which a constant row sum no longer makes singular."""
        return (
            self.with_covariance(add_row_mean_variance(self.covariance))
            if self.has_constant_row_sum
            else self
        )

    def compute_innovations(self) -> Self:
        """Return the moments of the nodes given their regressors; `self` if there are none."""
        if self.regressors is None:
            return self
        n, joint = len(self.nodes), self.regressors.covariance
        covariance = regress_covariance(joint, range(n), range(n, len(joint)))[1]
        return self.with_changes(storage=_make_readonly(covariance), regressors=None, grouped_rows=None)

    def complete_unobserved_pairs(self, implied: Matrix) -> Self:
        """Refit the covariances of the unobserved pairs to a model's `implied` covariance of `joint`.

        Returns `self` if the change is within the sampling error.
        """
        joint = self.joint
        if joint.unobserved_pairs is None:
            return self
        std = compute_standard_deviations(joint.covariance)
        targets = np.linalg.inv(implied / np.outer(std, std))
        completed = complete_covariance(joint.covariance, joint.unobserved_pairs, targets)
        step = targets @ ((completed - joint.covariance) / np.outer(std, std))
        return self.with_covariance(completed) if self.n_samples * np.sum(step * step.T) / 2 > 1 else self


def validate_sample_count(n_samples: Any) -> float:
    if not (isinstance(n_samples, int | float | np.number) and n_samples >= 2):
        raise InputError(f"n_samples must be a number, at least 2, not {n_samples!r}")
    return float(n_samples)


def _select_entries(matrix: np.ndarray | None, indices: Indices) -> Any:
    return None if matrix is None else _make_readonly(matrix[np.ix_(indices, indices)])


def _make_readonly(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
