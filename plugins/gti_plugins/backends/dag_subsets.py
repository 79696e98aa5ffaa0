"""The best DAG by dynamic programming over node subsets (Silander and Myllymäki, 2006).

The best DAG on a subset has a sink, which takes its best parent set among the other nodes. Subsets are
encoded as bit masks. The tables hold N · 2^(N − 1) numbers.
"""

import math

import numpy as np

import gti_framework as gti


def solve_by_subsets(problem: gti.BestDAG, budget: gti.Budget) -> gti.Solution:
    n = problem.n_nodes
    # min_costs[i, s] is the minimum cost of node i with parents in s, a subset of the other nodes.
    min_costs = np.empty((n, 2 ** (n - 1)))
    for node, table in enumerate(min_costs):
        if budget.expired:
            return problem.solution(None, -math.inf, timed_out=True)
        members, costs = problem.parent_sets(node)
        table[:] = np.inf
        table[np.delete(members, node, axis=1) @ 2 ** np.arange(n - 1)] = costs
        _propagate_to_supersets(table)

    sinks, x, subset = _find_sinks(min_costs), np.zeros((n, n)), 2**n - 1
    while subset:
        node = int(sinks[subset])
        subset ^= 1 << node
        table, parents = min_costs[node], _remove_bit(subset, node)
        for bit in range(n - 1):
            if table[reduced := parents & ~(1 << bit)] == table[parents]:
                parents = reduced
        x[node, np.arange(n) != node] = parents >> np.arange(n - 1) & 1
    return problem.solution(x, math.inf)


@gti.compiled()
def _remove_bit(subset: int, node: int) -> int:
    """Delete bit `node` from the mask `subset`, shifting the higher bits down."""
    return (subset & ((1 << node) - 1)) | (subset >> (node + 1) << node)


@gti.compiled()
def _propagate_to_supersets(table: gti.Vector) -> None:
    bit = 1
    while bit < len(table):
        for block in range(0, len(table), 2 * bit):
            for subset in range(block, block + bit):
                table[subset + bit] = min(table[subset + bit], table[subset])
        bit *= 2


@gti.compiled()
def _find_sinks(min_costs: gti.Matrix) -> gti.Indices:
    """Return the sink of the best DAG on each subset, shape (2^N,)."""
    n = len(min_costs)
    totals, sinks = np.zeros(1 << n), np.zeros(1 << n, np.int8)
    for subset in range(1, 1 << n):
        totals[subset] = np.inf
        for node in range(n):
            if subset >> node & 1:
                total = totals[subset ^ (1 << node)] + min_costs[node, _remove_bit(subset, node)]
                if total < totals[subset]:
                    totals[subset], sinks[subset] = total, node
    return sinks
