"""Screened selection of DAGs: order search over short parent lists, alternating with factor updates."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from gti_framework.base.arrays import Indices, Vector
from gti_framework.search.orders.parents import INFINITE_PENALTY
from gti_framework.search.screened import tuning
from gti_framework.search.screened.ordering import (
    ParentLists,
    ScreenedDag,
    sweep_nodes,
)
from gti_framework.search.screened.rows import RootRows
from gti_framework.search.screened.selector import (
    MIN_NOISE_FRACTION,
    FinalFit,
    ScreenedCandidate,
    ScreenedGraph,
    ScreenedSelector,
    concatenate_edges,
    take_edges,
)
from gti_framework.selection.constraints import MIN_WEIGHT
from gti_framework.selection.likelihood import Edges
from gti_framework.selection.tuning import BARRIER_EDGES, BARRIER_SAMPLE_FRACTION

NODES_PER_DEADLINE_CHECK = 1000


class AcyclicSelector(ScreenedSelector):
    def iterate_candidates(self, graph: ScreenedGraph, first: bool = False) -> Iterator[ScreenedCandidate]:
        yield (best := self._evaluate_graph(graph))
        screened_pairs = graph.edges
        for _ in range(tuning.MAX_ITERATIONS):
            if self.budget.expired and not first:
                return
            before, graph = best, best.point.graph
            root = self.create_rows(graph)
            count = tuning.SCREENED_PAIRS_PER_NODE * (1 + first)
            new = self.screen_residuals(
                root.apply_operator(self.build_operator(graph)), root, graph.edges, count, first
            )
            if self.budget.expired and not first:
                return
            # Screening misses a parent that is masked by a correlated one, so grandparents are added.
            adjacency = self.build_matrix(graph.edges, np.ones(len(graph.weights)))
            pairs = concatenate_edges(
                graph.edges,
                graph.edges[::-1],
                new,
                (adjacency @ adjacency).nonzero(),
                screened_pairs,
                new[::-1],
            )
            order_search, screened_pairs, first = (
                ScreenedOrderSearch(self, graph, root, pairs, best.dispersion),
                concatenate_edges(screened_pairs, new),
                False,
            )
            for tolerance in tuning.SWEEP_TOLERANCES:
                order_search.sweep_nodes(tolerance * self.criterion.edge_penalty)
            if (trial := self._evaluate_graph(order_search.fit_regressions()[0])).score < best.score:
                yield (best := trial)
            if not self.has_improved(before, best):
                return

    def finalize_candidate(self, best: ScreenedCandidate) -> FinalFit:
        edges = best.point.graph.edges
        adjacency = self.build_matrix(edges, np.ones(len(edges[0])))
        pairs = concatenate_edges(
            edges, edges[::-1], (adjacency @ adjacency).nonzero(), (adjacency.T @ adjacency).nonzero()
        )
        for _ in range(tuning.FINAL_LBFGS_STEPS):
            root = self.create_rows(best.point.graph)
            order_search = ScreenedOrderSearch(self, best.point.graph, root, pairs, best.dispersion)
            graph, information = order_search.fit_regressions()
            last, best = best, self._evaluate_graph(graph)
            if self.budget.expired or last.score - best.score < tuning.TOLERANCE_PER_NODE * self.n_nodes:
                break
        return FinalFit(best, information, order_search.compute_reversal_costs())

    def compute_information(self, graph: ScreenedGraph) -> tuple[ScreenedGraph, Vector]:
        root = self.create_rows(graph)
        return ScreenedOrderSearch(self, graph, root, graph.edges, 1.0).fit_regressions()

    def test_pairs(self, graph: ScreenedGraph, information: Vector) -> tuple[Edges, Vector]:
        root = self.create_rows(graph)
        residuals = root.apply_operator(self.build_operator(graph))
        children, parents = self.screen_ranked_pairs(residuals, root, graph.edges)
        # A residual is correlated with the node's descendants, so only its predecessors are tested.
        assert graph.order is not None
        pairs = take_edges((children, parents), graph.order[parents] < graph.order[children])
        powers = residuals.compute_variances() + MIN_NOISE_FRACTION * self.problem.variances
        squares = residuals.compute_products(root, pairs) ** 2
        squares /= powers[pairs[0]] * root.compute_variances()[pairs[1]]
        ratios = np.concatenate([np.log1p(graph.weights**2 * information), -np.log1p(-squares)])
        return concatenate_edges(graph.edges, pairs), self.problem.data.n_samples * ratios

    def _evaluate_graph(self, graph: ScreenedGraph) -> ScreenedCandidate:
        """Return the candidate with the weights of `graph`, and factors and gains that are fitted to them."""
        graph = self.update_factors(graph, A := self.build_operator(graph))
        variances = self.compute_residual_variances(graph, A)
        graph = replace(graph, gains=self.compute_gains(variances))
        return self.create_candidate(graph, self.compute_loss(graph, variances * graph.gains**2))


class ScreenedOrderSearch:
    """Order search from `graph`. The parent lists are filled from `pairs`, in the given order."""

    def __init__(
        self, selector: AcyclicSelector, graph: ScreenedGraph, root: RootRows, pairs: Edges, dispersion: float
    ) -> None:
        self.selector, self.graph, n, problem = selector, graph, selector.n_nodes, selector.problem
        self.rng, nodes = problem.context.rng, np.arange(n)[:, None]
        self.deviations = np.sqrt(root.compute_variances())
        members = self._build_parent_lists(concatenate_edges(problem.required, pairs))
        size, listed = members.shape[1], members != nodes
        slots = sparse.csr_array((listed.nonzero()[1], (listed.nonzero()[0], members[listed])), shape=(n, n))
        # Each entry encodes the two slots of a pair of neighbors as digits in base `size`.
        neighbor_slots = (slots + size * slots.T).tocsr()
        neighbor_slot, own_slot = np.divmod(neighbor_slots.data, size)
        self.lists = ParentLists(
            members,
            root.compute_list_correlations(members, MIN_NOISE_FRACTION),
            np.clip(
                selector.compute_pair_penalties((nodes, members), graph), -INFINITE_PENALTY, INFINITE_PENALTY
            )[:, None].copy(),
            np.ones((n, 1))
            if selector.has_free_variances
            else (graph.gains * self.deviations)[:, None] ** -2,
            selector.has_free_variances,
            problem.data.n_samples / dispersion,
            selector.constraints.nonnegative,
            *(
                index.astype(np.int64)
                for index in (neighbor_slots.indptr, neighbor_slots.indices, own_slot, neighbor_slot)
            ),
        )
        parents = np.zeros((n + 2, size), bool)
        parents[:n] = np.isin(nodes * n + members, graph.edges[0] * n + graph.edges[1])
        order = self._compute_initial_order() if graph.order is None else graph.order.copy()
        self.dag = ScreenedDag(
            order, parents, np.zeros_like(parents), np.zeros(n + 2), np.full((n, size), np.inf)
        )
        required = np.bincount(problem.required[0], minlength=1).max()
        self._workspace = np.empty(
            (max(min(selector.criterion.dimensions.max_degree, size - 1), required) + 2, size)
        )
        self._barrier = (
            BARRIER_SAMPLE_FRACTION * self.lists.weight + BARRIER_EDGES * selector.criterion.edge_penalty
        )
        sweep_nodes(self.lists, self.dag, self._workspace, np.arange(n), order, 0.0, -1.0)

    def _build_parent_lists(self, pairs: Edges) -> Indices:
        n, max_in_degree = self.selector.n_nodes, int(np.bincount(self.graph.edges[0], minlength=1).max())
        keys, first = np.unique(pairs[0] * np.int64(n) + pairs[1], return_index=True)
        rows, columns = np.divmod(keys[np.lexsort([first, keys // n])], n)
        allowed = ~self.selector.constraints.forbidden[rows, columns]
        rows, columns = rows[allowed], columns[allowed]
        slots = 1 + np.arange(len(rows)) - np.searchsorted(rows, rows)
        members = np.repeat(
            np.arange(n)[:, None],
            1 + max(tuning.PARENT_LIST_SIZE, max_in_degree + tuning.SCREENED_PAIRS_PER_NODE),
            axis=1,
        )
        kept = slots < members.shape[1]
        members[rows[kept], slots[kept]] = columns[kept]
        return members

    def _compute_initial_order(self) -> Vector:
        """Return each node's rank by variance over noise or, with free variances, by squared correlations."""
        lists, (children, parents) = self.lists, self.selector.problem.required
        keys = np.sum(lists.correlations[:, 0] ** 2, axis=1) if lists.free else -lists.noise[:, 0]
        order = _compute_ranks(keys)
        while (order[children] <= order[parents]).any():
            np.maximum.at(order, children, order[parents] + 1)
        return _compute_ranks(order)

    def sweep_nodes(self, tolerance: float) -> None:
        n = self.selector.n_nodes
        self.dag.order[:] = _compute_ranks(self.dag.order)
        nodes, draws = (
            self.rng.permutation(n),
            self.rng.uniform(0.005, 0.495, n) + (self.rng.random(n) < 0.5) / 2,
        )
        for start in range(0, n, NODES_PER_DEADLINE_CHECK):
            if not self.selector.budget.expired:
                sweep_nodes(
                    self.lists,
                    self.dag,
                    self._workspace,
                    nodes[start : start + NODES_PER_DEADLINE_CHECK],
                    draws,
                    tolerance,
                    self._barrier,
                )

    def compute_reversal_costs(self) -> Vector:
        """Return, for each edge, the smallest increase of score at which a sweep put the child first."""
        adjacency = self.dag.parents[:-2].copy()
        for _ in range(tuning.REVERSAL_SWEEPS):
            self.sweep_nodes(0.0)
        return np.where(self.selector.budget.expired, 0, self.dag.reversal_costs[adjacency])

    def fit_regressions(self) -> tuple[ScreenedGraph, Vector]:
        """Regress each node on its parents; return the graph, and the information of each weight."""
        lists, parents = self.lists, self.dag.parents[:-2]
        children, slots = parents.nonzero()
        counts, weights, variances = parents.sum(axis=1), np.empty(len(slots)), np.empty(len(slots))
        for count in np.unique(counts[children]):
            edge_indices = np.flatnonzero(counts[children] == count).reshape(-1, count)
            nodes, chosen = children[edge_indices], slots[edge_indices]
            inverse = np.linalg.inv(
                lists.correlations[nodes[:, :, None], chosen[:, :, None], chosen[:, None]]
            )
            weights[edge_indices] = np.einsum("npq,nq->np", inverse, lists.correlations[nodes, 0, chosen])
            variances[edge_indices] = np.einsum("npp->np", inverse)
        edges = children, lists.members[children, slots]
        weights *= self.deviations[children] / self.deviations[edges[1]]
        weights[(weights == 0) | lists.nonnegative & (weights < 0)] = MIN_WEIGHT
        information = (self.graph.gains[children] * self.deviations[edges[1]]) ** 2 / variances
        return replace(self.graph, edges=edges, weights=weights, order=self.dag.order.copy()), information


def _compute_ranks(keys: Vector) -> Vector:
    return np.argsort(np.argsort(keys, kind="stable")).astype(float)
