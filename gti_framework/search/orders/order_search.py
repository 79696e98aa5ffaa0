"""Local search over node orders, each of which determines a triangular whitening matrix.

The move is that of BOSS (Andrews et al. 2023) and FLOP (Wienöbst et al. 2025): remove one node and
reinsert it at its best position. Each node also caches the later nodes that would lower its cost as
parents, so most positions take two lookups and no regression.
"""

from itertools import takewhile
from typing import NamedTuple

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.base.compiling import compiled
from gti_framework.search.orders import tuning
from gti_framework.search.orders.parents import INFINITE_PENALTY, NodeScore, select_parents
from gti_framework.selection.criterion import SCORE_TOLERANCE
from gti_framework.selection.likelihood import EPSILON
from gti_framework.selection.operation_budget import OperationBudget


class OrderedDAG(NamedTuple):
    """A node order with the best parents for it.

    Attributes
    ----------
    order : int array, shape (N,)
    parents, candidate_parents : bool arrays, shape (N, D)
        Each node's parents, and the later nodes that would lower its cost.
    costs, variances : arrays, shape (N,)
        Each node's term of the score, and its residual variance.
    """

    order: Indices
    parents: Mask
    candidate_parents: Mask
    costs: Vector
    variances: Vector

    def copy(self) -> OrderedDAG:
        return OrderedDAG(*(array.copy() for array in self))  # type: ignore[arg-type]


def compute_min_variance_order(correlations: Matrix, noise: Vector, required: Mask) -> Indices:
    """Order the nodes greedily by the ratio of their conditional variance to `noise`.

    With correct noise variances this is a topological order. No node precedes a `required` parent, unless the
    required edges form a cycle.
    """
    n = len(correlations)
    factor, variances = np.zeros((n, n)), np.ones(n)
    pending_parent_counts, order = required.sum(axis=1), np.empty(n, dtype=np.int64)
    for k in range(n):
        # Rounding makes ties, such as the first among standardized nodes, independent of the units.
        is_eligible = pending_parent_counts == pending_parent_counts.min()
        node = order[k] = np.where(is_eligible, np.log(variances / noise).round(9), np.inf).argmin()
        factor[k] = (correlations[node] - factor[:k, node] @ factor[:k]) / np.sqrt(variances[node])
        # Beyond the rank of a singular matrix, this bound stops rounding errors from growing.
        factor[k] = np.clip(factor[k], -np.sqrt(variances), np.sqrt(variances))
        variances = np.maximum(variances - factor[k] ** 2, EPSILON)
        pending_parent_counts -= required[:, node]
        pending_parent_counts[node] = 2 * n
    return order


def draw_random_order(rng: np.random.Generator, required: Mask) -> Indices:
    """Return a random order in which no node precedes a `required` parent, unless those form a cycle."""
    keys = rng.random(len(required))
    for _ in range(required.any(axis=1).sum()):
        keys = np.maximum(keys, np.where(required, keys + EPSILON, 0).max(axis=1))
    return np.argsort(keys)


class OrderSearch:
    """Local search over orders under one `NodeScore`."""

    def __init__(self, node_score: NodeScore, max_parents: int, operation_budget: OperationBudget) -> None:
        self.node_score, self.operation_budget = node_score, operation_budget
        n, width = node_score.penalties.shape
        self._workspace = np.empty((min(max_parents, tuning.MAX_PARENTS, width) + 2, width))
        self._trial_dag = self._create_empty_dag(np.arange(n))
        # The regressors keep the position −1, before all nodes.
        self._position, self._cost_changes = np.full(width, -1.0), np.empty(n)

    def fit_order(self, order: Indices, parents: Mask | None = None) -> OrderedDAG:
        """Select the best parents for `order`, starting from `parents` if given."""
        dag = self._create_empty_dag(order)
        if parents is not None:
            dag.parents[:] = parents
        for nodes in self._split_batches(order):
            # After the deadline, the remaining nodes still get a few parents.
            is_expired = self.operation_budget.time_budget.expired and len(nodes) < len(order)
            _fit_nodes(
                self.node_score,
                dag,
                self._workspace[: tuning.MAX_PARENTS_AFTER_DEADLINE + 2] if is_expired else self._workspace,
                self._position,
                nodes,
            )
        return dag

    def run_local_search(
        self,
        dag: OrderedDAG,
        rng: np.random.Generator,
        max_stalled_sweeps: int,
        tolerance: float = 0.0,
        max_cost_increase: float = np.inf,
    ) -> OrderedDAG:
        """Sweep until `max_stalled_sweeps` consecutive sweeps bring no improvement; return the best DAG.

        Positions within `tolerance` of the best count as ties. A node moves to the farthest tie, so that
        the sweeps traverse plateaus of equivalent graphs. A move ends once it has raised the cost by
        `max_cost_increase`.
        """
        best, dag, stalled_sweep_count = dag, dag.copy(), 0
        for _ in range(tuning.MAX_SWEEPS):
            if stalled_sweep_count == max_stalled_sweeps or self.operation_budget.time_budget.expired:
                break
            order, is_forward = rng.permutation(len(dag.order)), rng.random(len(dag.order)) < 0.5
            for nodes in takewhile(
                lambda _: not self.operation_budget.time_budget.expired, self._split_batches(order)
            ):
                _run_sweep(
                    self.node_score,
                    dag,
                    self._trial_dag,
                    self._workspace,
                    self._position,
                    self._cost_changes,
                    nodes,
                    is_forward,
                    tolerance,
                    max_cost_increase,
                )
            stalled_sweep_count += 1
            if dag.costs.sum() < best.costs.sum() - SCORE_TOLERANCE:
                best, stalled_sweep_count = dag.copy(), 0
        return best

    def _split_batches(self, nodes: Indices) -> list[Indices]:
        """Split `nodes` into batches, because compiled code cannot check the deadline."""
        size = max(tuning.ENTRIES_PER_BATCH // self._workspace.shape[1], 1)
        return [nodes[first : first + size] for first in range(0, len(nodes), size)]

    def _create_empty_dag(self, order: Indices) -> OrderedDAG:
        shape, n = self.node_score.penalties.shape, len(order)
        return OrderedDAG(order.copy(), np.zeros(shape, bool), np.zeros(shape, bool), np.zeros(n), np.ones(n))


@compiled(allocates=False)
def _write_positions(order: Indices, position: Vector) -> None:
    for index in range(len(order)):
        position[order[index]] = index


# numba compiles `select_parents` again into each compiled caller, so the intermediate ones are inlined.
@compiled(inline="always")
def _update_parents(
    node_score: NodeScore, dag: OrderedDAG, workspace: Matrix, position: Vector, node: int
) -> float:
    """Select the parents of `node` in `dag` again, and return the change in cost."""
    previous_cost = dag.costs[node]
    dag.costs[node], dag.variances[node] = select_parents(
        node_score,
        node,
        position,
        position[node],
        dag.parents[node],
        dag.candidate_parents[node],
        workspace,
    )
    return dag.costs[node] - previous_cost


@compiled(allocates=False)
def _fit_nodes(
    node_score: NodeScore, dag: OrderedDAG, workspace: Matrix, position: Vector, nodes: Indices
) -> None:
    _write_positions(dag.order, position)
    for node in nodes:
        _update_parents(node_score, dag, workspace, position, node)


@compiled(allocates=False)
def _copy_node(source: OrderedDAG, target: OrderedDAG, node: int) -> None:
    for j in range(source.parents.shape[1]):
        target.parents[node, j], target.candidate_parents[node, j] = (
            source.parents[node, j],
            source.candidate_parents[node, j],
        )
    target.costs[node], target.variances[node] = source.costs[node], source.variances[node]


@compiled(inline="always")
def _move_node(
    node_score: NodeScore,
    dag: OrderedDAG,
    trial_dag: OrderedDAG,
    workspace: Matrix,
    position: Vector,
    node: int,
    target_index: int,
    max_cost_increase: float,
    cost_changes: Vector,
) -> None:
    """Move `node` towards `target_index`, writing the regressions that change into `trial_dag`.

    `cost_changes` receives the change in cost at each index passed. The move ends at a required edge, or once
    the change exceeds `max_cost_increase`. `position` is restored on return.
    """
    index = initial_index = int(position[node])
    is_forward = target_index > index
    direction, cost_change = 1 if is_forward else -1, 0.0
    _copy_node(dag, trial_dag, node)
    while index != target_index and cost_change < max_cost_increase:
        other = dag.order[index + direction]
        if (
            node_score.penalties[other, node] if is_forward else node_score.penalties[node, other]
        ) <= -INFINITE_PENALTY:
            break
        index += direction
        position[node] = index + direction / 2
        if trial_dag.candidate_parents[node, other] if is_forward else trial_dag.parents[node, other]:
            cost_change += _update_parents(node_score, trial_dag, workspace, position, node)
        if dag.parents[other, node] if is_forward else dag.candidate_parents[other, node]:
            _copy_node(dag, trial_dag, other)
            cost_change += _update_parents(node_score, trial_dag, workspace, position, other)
        cost_changes[index] = cost_change
    position[node] = initial_index


@compiled(allocates=False)
def _run_sweep(
    node_score: NodeScore,
    dag: OrderedDAG,
    trial_dag: OrderedDAG,
    workspace: Matrix,
    position: Vector,
    cost_changes: Vector,
    nodes: Indices,
    is_forward: Mask,
    tolerance: float,
    max_cost_increase: float,
) -> None:
    """Move each of `nodes` to its best index: the last of the ties if `is_forward`, else the first."""
    n = len(dag.order)
    for node in nodes:
        _write_positions(dag.order, position)
        index = int(position[node])
        for k in range(n):
            cost_changes[k] = 0.0 if k == index else np.inf
        # Two passes measure the costs up to either end, and the third repeats the best move.
        for pass_index in range(3):
            target_index = pass_index * (n - 1)
            if pass_index == 2:
                target_index = _find_best_index(cost_changes, is_forward[node], tolerance, index)
                if target_index == index:
                    break
                for child in range(n):
                    trial_dag.costs[child] = np.inf
            _move_node(
                node_score,
                dag,
                trial_dag,
                workspace,
                position,
                node,
                target_index,
                max_cost_increase,
                cost_changes,
            )
        if target_index == index:
            continue
        for child in range(n):
            if trial_dag.costs[child] < np.inf:
                _copy_node(trial_dag, dag, child)
        direction = 1 if target_index > index else -1
        for k in range(index, target_index, direction):
            dag.order[k] = dag.order[k + direction]
        dag.order[target_index] = node


@compiled(inline="always")
def _find_best_index(cost_changes: Vector, is_last: bool, tolerance: float, index: int) -> int:
    """Return the first index within `tolerance` of the least cost or, if `is_last`, the last one."""
    n, min_change = len(cost_changes), 0.0
    for k in range(n):
        if cost_changes[k] < min_change:
            min_change = cost_changes[k]
    for k in range(n):
        trial = k if is_last else n - 1 - k
        if cost_changes[trial] < min_change + tolerance + SCORE_TOLERANCE:
            index = trial
    return index
