"""Rows L·R of a covariance root R under a sparse operator L. The search needs only their inner products."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.base.row_products import compute_row_products
from gti_framework.search.screened.ordering import compute_list_correlations
from gti_framework.selection.likelihood import Edges

type ComputeBlock = Callable[[slice], Matrix]


class RootRows(ABC):
    """One row for each node. The inner product of two rows is the covariance of their variables."""

    @abstractmethod
    def apply_function(self, function: Callable[[Any], Sequence[Any]]) -> list[Self]:
        """Return the rows of each result of `function`, which is linear in its dense or sparse argument."""

    def apply_operator(self, A: Any) -> Self:
        """Return A times the rows."""
        return self.apply_function(lambda rows: [A @ rows])[0]

    @abstractmethod
    def compute_products(self, other: Self, pairs: Edges | None = None) -> Vector:
        """Return (self @ other.T)[pairs], by default the diagonal."""

    def compute_variances(self) -> Vector:
        return self.compute_products(self)

    @abstractmethod
    def multiply_transposed(self, Y: Matrix) -> Matrix:
        """Return self.T @ Y, for rows without deflation."""

    @abstractmethod
    def compute_list_correlations(self, members: Indices, ridge: float) -> Matrix:
        """Return the correlations within each row of `members`, as in `ParentLists`."""

    @abstractmethod
    def create_screen(self, other: Self) -> ComputeBlock:
        """Return the function that approximates the correlations of a slice of rows with all of `other`."""

    @abstractmethod
    def to_array(self, min_rank: float) -> Matrix:
        """Return rows with about the same inner products; exactly if `min_rank` reaches the rank."""


class ExplicitRows(RootRows):
    """The rows as an array of shape (N, rank). Each operation is proportional to its size."""

    def __init__(self, values: Matrix) -> None:
        self.values = values

    def apply_function(self, function: Callable[[Any], Sequence[Any]]) -> list[Self]:
        return list(map(type(self), function(self.values)))

    def compute_products(self, other: Self, pairs: Edges | None = None) -> Vector:
        if pairs is None:
            return np.einsum("it,it->i", self.values, other.values)
        return compute_row_products(self.values, other.values, *pairs)

    def multiply_transposed(self, Y: Matrix) -> Matrix:
        return self.values.T @ Y

    def compute_list_correlations(self, members: Indices, ridge: float) -> Matrix:
        return compute_list_correlations(normalize_rows(self.values, np.float64), members, ridge)

    def create_screen(self, other: Self) -> ComputeBlock:
        left, right = normalize_rows(self.values), normalize_rows(other.values)
        return lambda rows: left[rows] @ right.T

    def to_array(self, min_rank: float) -> Matrix:
        return self.values


def normalize_rows(rows: Matrix, dtype: type = np.float32) -> Matrix:
    sizes = np.maximum(np.sqrt(np.einsum("it,it->i", rows, rows)), np.finfo(float).tiny)
    return np.divide(rows, sizes[:, None], out=np.empty(rows.shape, dtype), casting="same_kind")
