"""Removes constant and duplicate nodes before a fit, and restores them in its estimate."""

import mmap
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from gti_framework.base.arrays import Mask
from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names
from gti_framework.base.notes import Note
from gti_framework.core.estimate import Estimate
from gti_framework.data.base import Data
from gti_framework.data.moments import Moments
from gti_framework.data.samples import Samples
from gti_framework.search.plan import SCREENED_MIN_NODES


@dataclass(frozen=True, eq=False)
class NodeMap:
    """Which of the N nodes are fitted, shape (N,), and the `notes` on the others."""

    is_fitted: Mask
    notes: tuple[Note, ...]

    def restrict_estimate(self, estimate: Estimate) -> Estimate:
        """Return the graph of `estimate`, which has all N nodes, among the fitted nodes."""
        rows, columns = np.ix_(self.is_fitted, self.is_fitted)
        lagged = None if estimate.lagged is None else estimate.lagged[:, rows, columns]
        return Estimate(estimate.shift[rows, columns], lagged=lagged)

    def restore_estimate(self, estimate: Estimate) -> Estimate:
        """Return `estimate` over all N nodes, with its sparse arrays converted to dense ones."""
        indices, n = np.flatnonzero(self.is_fitted), len(self.is_fitted)
        sparse = {name: values.tocoo() for name, values in vars(estimate).items() if hasattr(values, "tocoo")}
        if not sparse:
            return estimate if len(indices) == n else estimate.placed(indices, n)
        fields: dict[str, Any] = dict.fromkeys(sparse, np.empty(0))
        estimate = replace(estimate, **fields).placed(indices, n)
        for name, entries in sparse.items():
            # Untouched pages take no memory. `np.zeros` uses huge pages, and edges would touch them all.
            buffer = mmap.mmap(-1, n**2 * entries.dtype.itemsize, access=mmap.ACCESS_COPY)
            fields[name] = np.ndarray((n, n), entries.dtype, buffer)
            fields[name][indices[entries.row], indices[entries.col]] = entries.data
        return replace(estimate, **fields)


def drop_degenerate_nodes(data: Data) -> tuple[Data, NodeMap]:
    """Return `data` without constant nodes and, in a wide or sparse table, without copies of other nodes.

    A copy makes the likelihood infinite. A long table with one is refused, but a wide one may have hundreds.
    """
    is_fitted, notes, nodes = data.varying(), [], data.nodes
    if not is_fitted.all():
        names = format_names(compress(nodes, ~is_fitted))
        notes.append(Note("constant_nodes", f"Constant, and so left without edges: {names}."))
    moments = data.moments if isinstance(data, Samples) else data
    if (
        isinstance(moments, Moments)
        and len(nodes) >= max(SCREENED_MIN_NODES, moments.n_rows * (moments.root is None))
        and is_fitted.any()
    ):
        originals = moments.originals()
        if (copies := np.flatnonzero(originals != np.arange(len(nodes)))).size:
            names = format_names(f"{nodes[k]} (of {nodes[originals[k]]})" for k in copies)
            notes.append(
                Note("duplicate_nodes", f"Copies of other columns, and so left without edges: {names}.")
            )
            is_fitted[copies] = False
    if is_fitted.sum() < 2:
        raise InputError(f"a graph needs at least 2 nodes that vary, but the data have {is_fitted.sum()}")
    return data if is_fitted.all() else data.subset(is_fitted), NodeMap(is_fitted, tuple(notes))
