"""Enumeration of the regressions of one variable on subsets of the others, in amortized constant time each.

Subsets are visited depth first, each child adding a candidate with a lower index. This is binary counting
order: a set follows all its subsets, and the many sets near the leaves need only small matrices.
"""

import math
from collections.abc import Callable

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.base.compiling import compiled


def find_undominated_sets(
    covariance: Matrix, penalties: Vector, max_size: int, nonnegative: bool, min_variance: float
) -> tuple[Mask, Vector, Callable[[], Mask]]:
    """Return the sets of at most `max_size` candidates that cost less than all their subsets, and the costs.

    Variable 0 of `covariance`, shape (1 + m, 1 + m), is regressed on the others. The cost of a set is the sum
    of its `penalties`, shape (m,), plus the log residual variance, which is floored at `min_variance`.

    The third result computes a mask of the shape of the first: whether some subset of a set plus one more
    candidate costs less than the set. It is False for the sets of size `max_size`.
    """
    m = len(penalties)
    # Candidate j, as the d-th highest member of a set, adds steps[d, j] to the set's rank in visiting order.
    binomials = np.array([[math.comb(j, size) for j in range(m + 1)] for size in range(max_size + 1)])
    steps = np.ascontiguousarray(binomials.cumsum(axis=0)[::-1])
    min_costs, is_undominated = np.empty(steps[0, m]), np.zeros(steps[0, m], dtype=bool)
    _visit_sets(
        np.ascontiguousarray(covariance),
        penalties,
        steps,
        nonnegative,
        min_variance,
        min_costs,
        is_undominated,
    )

    ranks = np.flatnonzero(is_undominated)
    members = np.zeros((len(ranks), m), dtype=bool)
    for step in steps[:max_size]:
        (unfinished,) = ranks.nonzero()
        highest = np.searchsorted(step, ranks[unfinished], side="right") - 1
        members[unfinished, highest] = True
        ranks[unfinished] -= step[highest]
    costs = min_costs[is_undominated]

    def find_improving() -> Mask:
        improving, extendable = np.zeros_like(members), members.sum(axis=1) < max_size
        for candidate in range(m):
            rows = np.flatnonzero(extendable & ~members[:, candidate])
            extended = (members[rows] | (np.arange(m) == candidate))[:, ::-1]
            depths = extended.cumsum(axis=1) - 1
            extended_ranks = (steps[depths, np.arange(m)[::-1]] * extended).sum(axis=1)
            improving[rows, candidate] = min_costs[extended_ranks] < costs[rows]
        return improving

    return members, costs, find_improving


@compiled()
def eliminate_variable(covariance: Matrix, last: int, conditional: Matrix, min_variance: float) -> None:
    """Write the covariance of variables 0..last − 1 given `last` to the lower triangle of `conditional`."""
    precision = 1 / covariance[last, last] if covariance[last, last] > min_variance else 0.0
    for i in range(last):
        slope = covariance[last, i] * precision
        for j in range(i + 1):
            conditional[i, j] = covariance[i, j] - slope * covariance[last, j]


@compiled()
def _visit_sets(
    covariance: Matrix,
    penalties: Vector,
    steps: Indices,
    nonnegative: bool,
    min_variance: float,
    min_costs: Vector,
    is_undominated: Mask,
) -> None:
    """Fill `min_costs` with each set's minimum cost over its subsets, and mark the sets that attain it."""
    max_size, m = len(steps) - 1, len(penalties)
    # conditional[d] is the covariance given the first d members; penalty_sums[d] is their total penalty.
    conditional, penalty_sums = np.empty((max_size + 1, m + 1, m + 1)), np.zeros(max_size + 1)
    members, weights = np.empty(max_size + 1, np.int64), np.empty(max_size + 1)
    for i in range(m + 1):
        for j in range(i + 1):
            conditional[0, i, j] = covariance[i, j]
    min_costs[0], is_undominated[0] = np.log(max(covariance[0, 0], min_variance)), True

    depth, members[0] = 0, -1
    for rank in range(1, len(min_costs)):
        members[depth] += 1
        while depth and members[depth] == members[depth - 1]:
            depth -= 1
            members[depth] += 1
        added = members[depth] + 1
        variance = conditional[depth, 0, 0]
        if conditional[depth, added, added] > min_variance:
            variance -= conditional[depth, added, 0] ** 2 / conditional[depth, added, added]
        penalty_sums[depth + 1] = penalty_sums[depth] + penalties[added - 1]
        cost = np.log(max(variance, min_variance)) + penalty_sums[depth + 1]

        best_subset_cost, subset_rank = np.inf, rank
        for d in range(depth, -1, -1):
            subset_rank -= steps[d, members[d]]
            best_subset_cost = min(best_subset_cost, min_costs[subset_rank])
            if d:
                subset_rank += steps[d - 1, members[d]]
        is_best = cost < best_subset_cost
        if is_best and nonnegative:
            for d in range(depth, -1, -1):
                row = members[d] + 1
                total = conditional[d, row, 0]
                for later in range(d + 1, depth + 1):
                    total -= conditional[d, row, members[later] + 1] * weights[later]
                weights[d] = (
                    total / conditional[d, row, row] if conditional[d, row, row] > min_variance else 0.0
                )
                is_best &= weights[d] >= 0
        min_costs[rank], is_undominated[rank] = (cost if is_best else best_subset_cost), is_best

        if depth + 1 < max_size and added > 1:
            eliminate_variable(conditional[depth], added, conditional[depth + 1], min_variance)
            depth += 1
            members[depth] = -1
