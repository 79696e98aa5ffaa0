"""Order search by node insertion, where each node chooses its parents from a short list.

A position in the order is a real number. A moving node is compared only with its neighbors: the nodes in its
list, and those that list it. So a sweep takes O(N) time.
"""

from typing import NamedTuple

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.base.compiling import compiled
from gti_framework.base.linear_algebra import compute_dot_product
from gti_framework.search.orders.parents import INFINITE_PENALTY, NodeScore, select_parents
from gti_framework.selection.criterion import SCORE_TOLERANCE


class ParentLists(NamedTuple):
    """The possible parents of each node, and the arguments of `choose_parents` for each list.

    Attributes
    ----------
    members : int ndarray of shape (N, size)
        The node, then its possible parents, padded with the node. A column index is called a slot.
    correlations : ndarray of shape (N, size, size)
        The correlations among each node's `members`.
    starts, neighbors : int ndarrays
        The neighbors of each node, in CSR format.
    own_slot, neighbor_slot : int ndarrays
        For each entry of `neighbors`, the neighbor's slot in the node's list and the node's slot in the
        neighbor's list; 0 if absent.
    """

    members: Indices
    correlations: Matrix
    penalties: Matrix
    noise: Matrix
    free: bool
    weight: float
    nonnegative: bool
    starts: Indices
    neighbors: Indices
    own_slot: Indices
    neighbor_slot: Indices


class ScreenedDag(NamedTuple):
    """The state of the order search, indexed by node and slot. Rows N and N + 1 are scratch space for trials.

    `reversal_costs` holds the smallest change of cost at which a sweep saw a node precede that member.
    """

    order: Vector
    parents: Mask
    candidate_parents: Mask
    costs: Vector
    reversal_costs: Matrix


@compiled()
def compute_list_correlations(rows: Matrix, members: Indices, ridge: float) -> Matrix:
    """Return the inner products of the unit-norm `rows` within each list, shape (N, size, size)."""
    n, size = members.shape
    correlations = np.zeros((n, size, size))
    for i in range(n):
        for p in range(size):
            correlations[i, p, p] = 1.0
            for q in range(p if members[i, p] != i else 0):
                correlations[i, p, q] = correlations[i, q, p] = compute_dot_product(
                    rows[members[i, p]], rows[members[i, q]]
                ) / (1 + ridge)
    return correlations


@compiled()
def _update_parents(
    lists: ParentLists,
    dag: ScreenedDag,
    node: int,
    source: int,
    row: int,
    workspace: Matrix,
    positions: Vector,
) -> float:
    """Select the parents of `node` into `row` of `dag`, from row `source`; return the change of cost."""
    for p in range(len(positions)):
        positions[p], dag.parents[row, p] = dag.order[lists.members[node, p]], dag.parents[source, p]
    criterion = NodeScore(
        lists.correlations[node : node + 1],
        lists.starts[:1],
        lists.penalties[node],
        lists.noise[node],
        lists.free,
        lists.weight,
        lists.nonnegative,
    )
    # numba types a literal 0 separately, which would compile `choose_parents` twice.
    before, first = dag.costs[source], lists.starts[0]
    dag.costs[row] = select_parents(
        criterion, first, positions, positions[0], dag.parents[row], dag.candidate_parents[row], workspace
    )[0]
    return dag.costs[row] - before


@compiled()
def sweep_nodes(
    lists: ParentLists,
    dag: ScreenedDag,
    workspace: Matrix,
    nodes: Indices,
    draws: Vector,
    tolerance: float,
    barrier: float,
) -> None:
    """Move each of `nodes` to its best position in the order, and update the parents.

    Positions within `tolerance` of the best are ties; `draws[node]` in (0, 1) selects the first or the last.
    A trial move ends where the cost has risen by `barrier`. If `barrier` < 0, only the parents are updated.
    """
    n, positions = len(dag.order), np.empty(workspace.shape[1])
    for node in nodes:
        if barrier < 0:
            _update_parents(lists, dag, node, node, node, workspace, positions)
            continue
        first, count, initial_position = (
            lists.starts[node],
            lists.starts[node + 1] - lists.starts[node],
            dag.order[node],
        )
        # Interval k is (boundaries[k], boundaries[k + 1]); neighbor_indices[k] is at its upper end.
        neighbor_indices, boundaries, start = np.empty(count, np.int64), np.empty(count + 2), 0
        for m in range(count):
            position, k = dag.order[lists.neighbors[first + m]], m
            while k and boundaries[k] > position:
                neighbor_indices[k], boundaries[k + 1] = neighbor_indices[k - 1], boundaries[k]
                k -= 1
            neighbor_indices[k], boundaries[k + 1] = first + m, position
            start += position < initial_position
        if not count:
            continue
        boundaries[0], boundaries[count + 1] = min(boundaries[1], 0) - 1, max(boundaries[count], n) + 1
        changes, end = np.full(count + 1, np.inf), start
        changes[start], offset_fraction = 0.0, 2 * draws[node] % 1
        # Passes 0 and 1 evaluate moves toward each end of the order; pass 2 applies the best.
        for pass_index in range(3):
            if pass_index == 2:
                limit = changes.min() + tolerance + SCORE_TOLERANCE
                for k in range(count + 1):
                    interval = k if draws[node] < 0.5 else count - k
                    end = interval if changes[interval] < limit else end
            else:
                end = pass_index * count
            interval, change, row, later = start, 0.0, node, end > start
            while interval != end and (change < barrier or pass_index == 2):
                neighbor_index = neighbor_indices[interval if later else interval - 1]
                other, own_slot, neighbor_slot = (
                    lists.neighbors[neighbor_index],
                    lists.own_slot[neighbor_index],
                    lists.neighbor_slot[neighbor_index],
                )
                child, slot = (other, neighbor_slot) if later else (node, own_slot)
                if lists.penalties[child, 0, slot] <= -INFINITE_PENALTY:
                    break
                interval += 1 if later else -1
                dag.order[node] = boundaries[interval] + offset_fraction * (
                    boundaries[interval + 1] - boundaries[interval]
                )
                if dag.candidate_parents[row, own_slot] if later else dag.parents[row, own_slot]:
                    source, row = row, node if pass_index == 2 else n
                    change += _update_parents(lists, dag, node, source, row, workspace, positions)
                if (
                    dag.parents[other, neighbor_slot]
                    if later
                    else dag.candidate_parents[other, neighbor_slot]
                ):
                    change += _update_parents(
                        lists, dag, other, other, other if pass_index == 2 else n + 1, workspace, positions
                    )
                changes[interval] = change
            if pass_index < 2:
                min_change = np.inf
                for k in range(interval, start, -1 if later else 1):
                    neighbor_index, min_change = (
                        neighbor_indices[k - 1 if later else k],
                        min(min_change, changes[k]),
                    )
                    child, slot = (
                        (lists.neighbors[neighbor_index], lists.neighbor_slot[neighbor_index])
                        if later
                        else (node, lists.own_slot[neighbor_index])
                    )
                    dag.reversal_costs[child, slot] = min(dag.reversal_costs[child, slot], min_change)
        dag.order[node] = boundaries[end] + offset_fraction * (boundaries[end + 1] - boundaries[end])
