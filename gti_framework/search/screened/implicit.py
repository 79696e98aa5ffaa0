"""Rows of a large root as sparse operators, whose inner products need only a few entries of the covariance.

The loss, its gradient and the regressions are exact. Screening reads the strongest correlations, and the
information comes from a random projection of the root.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.base.row_products import compute_row_products
from gti_framework.data.covariance import LowRankCovariance
from gti_framework.search.screened import tuning
from gti_framework.search.screened.entry_cache import EntryCache
from gti_framework.search.screened.roots import CovarianceRoot, LatentFactors
from gti_framework.search.screened.rows import ComputeBlock, ExplicitRows, RootRows
from gti_framework.search.screened.screening import find_strongest_correlations
from gti_framework.selection.likelihood import Edges


class ImplicitRoot(CovarianceRoot):
    """The root of `covariance`. All that it caches depends on the data alone, so models can share it."""

    is_explicit = False

    def __init__(self, covariance: LowRankCovariance, row_count: float, dependence: float | None) -> None:
        self.covariance, self.matrix, self.dependence = covariance, covariance.root, dependence
        self.rank, self._row_count = int(min(*self.matrix.shape, row_count - 1)), row_count
        self.entries, self._scales = EntryCache(covariance), covariance.diagonal() ** -0.5
        self.identity = sparse.eye_array(len(covariance), format="csr")
        self._components: dict[int, Matrix] = {}
        self._sketches: dict[int, tuple[Matrix, Matrix]] = {}

    def compute_components(self, count: int) -> Matrix:
        # Randomized subspace iteration. The search refines the directions, so they need not have converged.
        size = min(_round_up(count + tuning.MIN_COMPONENT_COUNT // 2, tuning.MIN_COMPONENT_COUNT), self.rank)
        if size not in self._components:
            scales = self._scales[:, None]
            projections = np.random.default_rng(0).standard_normal((len(scales), size))
            for _ in range(tuning.SUBSPACE_ITERATIONS):
                basis = np.linalg.qr(self.matrix.T @ (scales * projections))[0]
                projections = scales * (self.matrix @ basis)
            self._components[size] = basis @ np.linalg.eigh(projections.T @ projections)[1][:, ::-1]
        return self._components[size][:, :count]

    def create_rows(self, factors: LatentFactors | None = None) -> ImplicitRows:
        if factors is None:
            factors = LatentFactors(
                np.empty((self.matrix.shape[1], 0)), np.empty((len(self._scales), 0)), np.ones(0)
            )
        return ImplicitRows(self, factors, self.identity)

    def compute_sketch(self, factors: LatentFactors, min_rank: float) -> Matrix:
        """Return the root, deflated by `factors`, projected on at least `min_rank` random directions."""
        width = self.matrix.shape[1]
        size = min(_round_up(min(min_rank, width), tuning.MIN_SKETCH_RANK), width)
        if size == width and isinstance(self.matrix, np.ndarray):
            return factors.deflate_root(self.matrix)
        if size not in self._sketches:
            basis = np.linalg.qr(np.random.default_rng(0).standard_normal((width, size)))[0]
            basis *= math.sqrt(width / size)
            self._sketches[size] = self.matrix @ basis, basis
        return factors.deflate_root(*self._sketches[size])

    @cached_property
    def strongest_correlations(self) -> sparse.coo_array:
        """The symmetric matrix of each node's largest correlations, with and without pervasive factors."""
        loadings = self._scales[:, None] * (
            self.matrix @ self.compute_components(tuning.MAX_SCREENED_COMPONENTS)
        )
        # A component that saves a loss of log T is pervasive, as in `ScreenedSchedule`.
        is_pervasive = np.sum(loadings**2, axis=0) > 2 * math.log(self._row_count)
        return find_strongest_correlations(
            self.covariance.scale_nodes(self._scales), loadings[:, is_pervasive], tuning.STORED_PAIRS_PER_NODE
        )


@dataclass(frozen=True, eq=False)
class ImplicitRows(RootRows):
    """The product of the sparse `operator` and `root`, deflated by `factors`."""

    root: ImplicitRoot
    factors: LatentFactors
    operator: sparse.csr_array

    def apply_function(self, function: Callable[[Any], Sequence[Any]]) -> list[Self]:
        operators = function(self.operator)
        # Results that are one object share their caches.
        rows = {id(operator): replace(self, operator=sparse.csr_array(operator)) for operator in operators}
        return [rows[id(operator)] for operator in operators]

    @cached_property
    def _factor_rows(self) -> Matrix:
        return np.ascontiguousarray(self.operator @ self.factors.covariance_root)

    @cached_property
    def _variances(self) -> Vector:
        return np.maximum(self.compute_products(self), np.finfo(float).tiny)

    def compute_variances(self) -> Vector:
        return self._variances

    def compute_products(self, other: Self, pairs: Edges | None = None) -> Vector:
        pairs = (np.arange(self.operator.shape[0]),) * 2 if pairs is None else pairs
        products = self.root.entries.compute_products(self.operator, other.operator, pairs)
        return products - compute_row_products(self._factor_rows, other._factor_rows, *pairs)

    def multiply_transposed(self, Y: Matrix) -> Matrix:
        return np.asarray(self.root.matrix.T @ (self.operator.T @ Y))

    def compute_list_correlations(self, members: Indices, ridge: float) -> Matrix:
        (n, size), scales = members.shape, self._variances**-0.5
        nodes, p, q = np.nonzero(np.tri(size, k=-1, dtype=bool) & (members != members[:, :1])[:, :, None])
        pairs = members[nodes, p], members[nodes, q]
        values = self.compute_products(self, pairs) * scales[pairs[0]] * scales[pairs[1]] / (1 + ridge)
        correlations = np.tile(np.eye(size), (n, 1, 1))
        correlations[nodes, p, q] = correlations[nodes, q, p] = values
        return correlations

    def create_screen(self, other: Self) -> ComputeBlock:
        # In a DAG, ancestors can outrank a parent's correlation, so a dense root screens every pair.
        if other is not self and isinstance(self.root.matrix, np.ndarray):
            return ExplicitRows(self.to_array(math.inf)).create_screen(ExplicitRows(other.to_array(math.inf)))
        strongest, deviations = self.root.strongest_correlations, self.root.covariance.diagonal() ** 0.5
        loadings, pairs = self.factors.covariance_root / deviations[:, None], strongest.coords
        deflated = strongest.data - compute_row_products(loadings, loadings, *(k.astype(int) for k in pairs))
        left, right = (
            rows.operator * deviations * rows._variances[:, None] ** -0.5 for rows in (self, other)
        )
        left, right = left.tocsr().astype(np.float32), right.T.tocsr().astype(np.float32)
        correlations = sparse.csr_array((deflated.astype(np.float32), pairs), strongest.shape)
        return lambda rows: (left[rows] @ correlations @ right).toarray()

    def to_array(self, min_rank: float) -> Matrix:
        return np.asarray(self.operator @ self.root.compute_sketch(self.factors, min_rank))


def _round_up(value: float, minimum: int) -> int:
    """Return the smallest `minimum`·2ᵏ that reaches `value`, so that few sizes need to be cached."""
    return int(minimum * 2 ** math.ceil(math.log2(max(value / minimum, 1))))
