"""Constraints and prior knowledge on the edges, as masks over the shift."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from gti_framework.base.arrays import Mask, Matrix
from gti_framework.base.errors import ConfigError, make_unknown_name_error
from gti_framework.core.edge_lists import Edge, resolve_node_name
from gti_framework.core.graph_options import GraphOptions
from gti_framework.data.base import Data
from gti_framework.data.moments import Moments
from gti_framework.selection.forest import restrict_to_forest

# The lower bound on the weight of a required edge if `nonnegative` is set.
MIN_WEIGHT = 1e-6
CLAMPED_WEIGHT_NOTE = (
    f"A required edge has a negative estimate, so nonnegative=True clamps it to {MIN_WEIGHT:g}."
)


@dataclass(frozen=True, eq=False)
class EdgeConstraints:
    """The `GraphOptions` as masks over the shift. The diagonal is `forbidden`.

    Attributes
    ----------
    forbidden, required : bool ndarray of shape (N, N)
    previous : bool ndarray of shape (N, N), optional
        The edges of the previous window.
    stable, acyclic
        The options of the `SEM` with these names.
    cumulants : ndarray of shape (2, N), optional
        As in `Moments`. A regressor has those of its node.
    edge_evidence : ndarray of shape (N, N), optional
        Twice the log Bayes factor for each edge from outside the likelihood. If positive, it lowers the
        penalty.
    """

    forbidden: Mask
    required: Mask
    nonnegative: bool = False
    penalty: Literal["auto"] | float = "auto"
    previous: Mask | None = None
    stable: bool | Literal["auto"] = "auto"
    acyclic: bool = False
    tree: bool = False
    cumulants: Matrix | None = None
    edge_evidence: Matrix | None = None

    @classmethod
    def from_options(
        cls, options: GraphOptions, data: Data, directed: bool, n_lags: int = 0, inputs: bool = False
    ) -> Self:
        """Resolve the node names in `options` against `data`; raise ConfigError on a contradiction.

        With `n_lags` or `inputs`, the masks cover the regressors too. Each input has one edge, to its own
        node.
        """
        n, max_lag = len(data.nodes), math.inf if options.lags == "auto" else options.lags
        forbidden, required = np.zeros((2, n * (1 + n_lags + inputs), n * (1 + n_lags + inputs)), bool)
        for option, mask in (("forbidden", forbidden), ("required", required)):
            # The graph of the innovations is fitted without the lags, which are constrained afterwards.
            edges = [edge for edge in getattr(options, option) if not n_lags < sum(edge[2:]) <= max_lag]
            _mark_edges(mask[:n, : n * (1 + n_lags)], option, edges, data)
        _mark_node_constraints(forbidden[:n, : n * (1 + n_lags)], options, data, directed)
        if inputs:
            required[:n, -n:], forbidden[:n, -n:] = np.eye(n), 1 - np.eye(n)
        # Symmetrizing is skipped for empty masks, because it is slow for large N.
        if not directed and (options.forbidden or options.required or inputs or n_lags):
            forbidden, required = forbidden | forbidden.T, required | required.T
        if options.required and (conflicts := forbidden & required).any():
            raise ConfigError(f"the edge {_format_edge(conflicts, data)} is both forbidden and required")
        if (loops := required.diagonal()).any():
            raise ConfigError(
                f"the edge {_format_edge(np.diag(loops), data)} is required, but a node has no edge to itself"
            )
        if options.tree and (closing := _find_closing_edges(required[:n, :n], directed)).any():
            raise ConfigError(
                f"tree=True, but the required edge {_format_edge(closing, data)} closes a cycle"
            )
        np.fill_diagonal(forbidden, True)
        forbidden[n:, 0 if directed else n :] = True
        cumulants = data.cumulants if isinstance(data, Moments) else None
        if cumulants is not None:
            cumulants = np.tile(cumulants, len(forbidden) // n)
        return cls(
            forbidden, required, options.nonnegative, options.penalty, tree=options.tree, cumulants=cumulants
        )

    def project_shift(self, shift: Matrix) -> Matrix:
        """Return `shift` with excluded weights set to 0, and missing required ones set to `MIN_WEIGHT`."""
        shift = np.where(self.forbidden | (self.nonnegative & (shift < 0)), 0.0, shift)
        return np.where(self.required & (shift == 0), MIN_WEIGHT, shift)

    def find_violation(self, shift: Matrix, data: Data) -> str | None:
        """Return a description of a constraint that `shift` violates, or None."""
        n = len(shift)
        if self.nonnegative and shift.min() < 0:
            return "a weight is negative"
        if self.tree and (closing := _find_closing_edges(shift != 0, (shift != shift.T).any())).any():
            return f"the edge {_format_edge(closing, data)} closes a cycle, but tree=True"
        if (present := self.forbidden[:n, :n] & (shift != 0)).any():
            return f"the edge {_format_edge(present, data)} is forbidden"
        if (absent := self.required[:n, :n] & (shift == 0)).any():
            return f"the edge {_format_edge(absent, data)} is required"
        return None


def _find_closing_edges(support: Mask, directed: bool) -> Mask:
    """Return the edges of `support` outside one of its spanning forests."""
    return support & ~restrict_to_forest(support, np.zeros(support.shape), len(support), not directed)


def _mark_edges(mask: Mask, option: str, edges: Iterable[Edge], data: Data) -> None:
    # Names are compared as strings, because flags and TOML keys do not distinguish 7 from "7".
    node_indices, n = {str(node): position for position, node in enumerate(data.nodes)}, len(mask)
    for edge in edges:
        (source, target), lag = (resolve_node_name(end, data.all_nodes) for end in edge[:2]), sum(edge[2:])
        for name in (source, target):
            if name not in node_indices and name not in map(str, data.all_nodes):
                raise make_unknown_name_error(f"node under {option}", name, data.all_nodes)
        if source in node_indices and target in node_indices and lag * n < mask.shape[1]:
            mask[node_indices[target], lag * n + node_indices[source]] = True
        elif option == "required":
            reason = (
                "one of its nodes is constant" if lag * n < mask.shape[1] else f"the model has no lag {lag}"
            )
            raise ConfigError(f"the edge ({source}, {target}) is required, but {reason}")


def _mark_node_constraints(forbidden: Mask, options: GraphOptions, data: Data, directed: bool) -> None:
    """Add `sources`, `tiers` and `contemporaneous` to `forbidden`, shape (N, N·(1 + lags))."""
    n = len(forbidden)
    if not options.contemporaneous:
        forbidden[:, :n] = True
    if options.sources is not None:
        is_excluded = ~_find_nodes(options.sources, "sources", data)
        forbidden[:, :n] |= is_excluded if directed else np.outer(is_excluded, is_excluded)
        if lag_count := forbidden.shape[1] // n - 1:
            forbidden[:, n:] |= np.tile(is_excluded & ~np.eye(n, dtype=bool), lag_count)
    if options.tiers:
        if not directed:
            raise ConfigError("tiers constrain the directions of edges, but the graph is undirected")
        members = np.array([_find_nodes(tier, "tiers", data) for tier in options.tiers])
        if (counts := members.sum(axis=0)).max() > 1:
            raise ConfigError(f"the node {data.nodes[counts.argmax()]} is in {counts.max()} tiers")
        ranks = np.where(counts, members.argmax(axis=0), np.nan)
        forbidden[:, :n] |= ranks[:, None] < ranks


def _find_nodes(names: Iterable[Hashable], option: str, data: Data) -> Mask:
    requested = set(map(str, names))
    if unknown := sorted(requested.difference(map(str, data.all_nodes))):
        raise make_unknown_name_error(f"node under {option}", unknown[0], data.all_nodes)
    return np.array([str(node) in requested for node in data.nodes])


def _format_edge(entries: Mask, data: Data) -> str:
    target, column = np.argwhere(entries[: len(data.nodes)])[-1]
    lag, source = divmod(column, len(data.nodes))
    return f"({data.nodes[source]}, {data.nodes[target]}{f', {lag}' * bool(lag)})"
