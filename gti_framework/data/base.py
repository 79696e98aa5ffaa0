"""The base classes of all kinds of data, and `FilterMatrix`."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gti_framework.base.arrays import Mask, Matrix, to_readonly_array, to_symmetric_matrix
from gti_framework.base.errors import InputError
from gti_framework.base.names import deduplicate_names, format_names
from gti_framework.io.tables.raw_table import MAX_NODES, RawTable, check_node_count


class Data:
    """The base class of all kinds of data.

    Parameters
    ----------
    nodes : sequence or None
        A name for each node; None numbers them from 0.
    count : int
        The number of nodes.

    Attributes
    ----------
    nodes : tuple
        The node names.
    all_nodes : tuple
        The names before `subset` removed any. Options that are given by position refer to these.
    notes : tuple of str
        The assumptions and exclusions made while reading. Each is a `Note`, a string with a `code`.
    """

    nodes: tuple[Hashable, ...]
    all_nodes: tuple[Hashable, ...]
    notes: tuple[str, ...]

    def __init__(self, nodes: Sequence[Hashable] | None, count: int) -> None:
        self.nodes, self.notes = validate_nodes(nodes, count)
        self.all_nodes = self.nodes

    def varying(self) -> Mask:
        """Return the mask of the nodes that are not constant, shape (N,)."""
        return np.ones(len(self.nodes), dtype=bool)

    def subset(self, keep: Mask) -> Self:
        """Return the data of the nodes where `keep`, shape (N,), is true."""
        selected = copy.copy(self)
        selected.nodes = tuple(compress(self.nodes, keep))
        return selected

    def as_sheet(self) -> RawTable:
        """Return the rows as a raw table, to be pooled with those of other groups."""
        raise InputError(f"the data must be a table of samples, not {type(self).__name__}")

    def align(self, values: Any, what: str) -> Matrix:
        """Return the vector or square matrix `values` in the order of `nodes`.

        It is matched by name if it has labels, and otherwise by position. `what` names it in error messages.
        """
        array = to_readonly_array(values, what)
        all_names = [str(node) for node in self.all_nodes]
        rows, columns = _get_axis_labels(values)
        if not rows and hasattr(values, "iloc") and set(all_names) == set(map(str, values.index)):
            rows = columns = list(values.index)
        if array.ndim not in (1, 2) or (not rows and set(array.shape) != {len(all_names)}):
            raise InputError(f"{what} has shape {array.shape}, but there are {len(all_names)} nodes")
        for axis, labels in enumerate((rows, columns)[: array.ndim]):
            names = deduplicate_names(labels or all_names)[0]
            index_by_name = {str(name): index for index, name in enumerate(names)}
            if missing := [node for node in self.nodes if str(node) not in index_by_name]:
                raise InputError(f"{what} has no entry for {format_names(missing)}")
            array = array.take([index_by_name[str(node)] for node in self.nodes], axis)
        return array


@dataclass(frozen=True, eq=False, init=False, repr=False)
class ImmutableData(Data):
    """Data whose constructor validates its arguments, and whose fields then never change."""

    nodes: tuple[Hashable, ...]
    all_nodes: tuple[Hashable, ...]

    def with_changes(self, **changes: Any) -> Self:
        """Return a copy with the fields in `changes`. They are not validated, and caches are not copied."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        if unknown := changes.keys() - values.keys():
            raise TypeError(f"{type(self).__name__} has no field {format_names(sorted(unknown))}")
        changed = object.__new__(type(self))
        changed._initialize_fields(**values | changes)
        return changed

    def _initialize_fields(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class FilterMatrix(ImmutableData):
    """An observed symmetric matrix H = h(S) to deconvolve.

    Parameters
    ----------
    H : array or DataFrame, shape (N, N)
        The observed matrix.
    nodes : sequence, optional
        The node names; by default a DataFrame's columns, or 0 to N − 1.

    Attributes
    ----------
    matrix : array, shape (N, N)
        H, read-only.
    """

    matrix: Matrix
    notes: tuple[str, ...]

    def __init__(self, H: ArrayLike, nodes: Sequence[Hashable] | None = None) -> None:
        matrix, labels = parse_labelled_matrix(H, "the filter matrix")
        names, notes = validate_nodes(labels if nodes is None else nodes, len(matrix))
        self._initialize_fields(nodes=names, all_nodes=names, notes=notes, matrix=matrix)

    def subset(self, keep: Mask) -> Self:
        return self.with_changes(
            nodes=tuple(compress(self.nodes, keep)), matrix=self.matrix[np.ix_(keep, keep)]
        )


def validate_nodes(
    nodes: Sequence[Hashable] | None, count: int
) -> tuple[tuple[Hashable, ...], tuple[str, ...]]:
    """Return `count` distinct node names, by default 0 to `count` − 1, and a note if any was renamed."""
    names, notes = deduplicate_names(range(count) if nodes is None else nodes)
    if len(names) != count:
        raise InputError(f"there are {len(names)} node names for {count} nodes")
    if count < 2:
        raise InputError(f"a graph needs at least 2 nodes, but the data have {count}")
    return names, notes


def parse_labelled_matrix(values: Any, description: str) -> tuple[Matrix, list[Hashable] | None]:
    """Return a symmetric matrix and its column labels, if any. Labelled rows follow the columns' order."""
    check_node_count(max(getattr(values, "shape", ()), default=0), limit=MAX_NODES)
    rows, columns = _get_axis_labels(values)
    row_names = [str(label) for label in rows]
    if len(set(row_names)) == len(row_names) > 0 and sorted(row_names) == sorted(map(str, columns)):
        index_by_name = {name: index for index, name in enumerate(row_names)}
        values = values.iloc[[index_by_name[str(label)] for label in columns]]
    return to_symmetric_matrix(values, description), columns or None


def _get_axis_labels(values: Any) -> tuple[list[Hashable], list[Hashable]]:
    """Return the row and column labels of a Series or DataFrame; a default range index counts as none.

    If `values` is square, an axis without labels takes those of the other.
    """
    rows, columns = (
        [] if list(map(str, axis)) == list(map(str, range(len(axis)))) else list(axis)
        for axis in ((values.axes[0], values.axes[-1]) if hasattr(values, "iloc") else ((), ()))
    )
    is_square = len(set(np.shape(values))) == 1 if rows or columns else True
    return (rows or columns, columns or rows) if is_square else (rows, columns)
