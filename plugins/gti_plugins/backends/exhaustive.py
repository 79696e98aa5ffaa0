"""The `exhaustive` backend, the reference for tests of exact solvers."""

import math

import numpy as np

import gti_framework as gti

# Objectives are computed in square blocks with about this many rows.
BLOCK_SIZE = 1024
# The tables for a DAG of this size take 0.4 GB, and double with each further node.
MAX_NODES = 22


class Exhaustive(gti.Backend):
    """Enumerates all combinations of candidates, or all node orders by dynamic programming."""

    name = "exhaustive"
    accepts = (gti.DiscreteLeastSquares, gti.BestDAG)
    preference = 0

    class Options(gti.Options):
        max_points: int = 2**28
        max_nodes: int = MAX_NODES

    def refusal(self, task: gti.Data | gti.Problem) -> str | None:
        if isinstance(task, gti.DiscreteLeastSquares):
            count = math.prod(map(len, task.candidates))
            if count > self.options.max_points:
                return f"about 2^{math.log2(count):.0f} points exceed max_points={self.options.max_points:,}"
        if isinstance(task, gti.BestDAG) and task.n_nodes > self.options.max_nodes:
            return f"its time and memory double with each node, and max_nodes={self.options.max_nodes}"
        return super().refusal(task)

    def solve(self, problem: gti.DiscreteLeastSquares | gti.BestDAG, budget: gti.Budget) -> gti.Solution:
        from scipy.spatial.distance import cdist

        if reason := self.refusal(problem):
            raise gti.ConfigError(f"exhaustive cannot solve this problem: {reason}")
        if isinstance(problem, gti.BestDAG):
            from gti_plugins.backends.dag_subsets import solve_by_subsets

            return solve_by_subsets(problem, budget)
        # With x split into head and tail, ‖Wx − b‖ is the distance from W_head·head to b − W_tail·tail.
        R = np.linalg.qr(np.column_stack([problem.matrix, problem.target])).R
        sizes = [len(values) for values in problem.candidates]
        split = max(int(np.searchsorted(np.cumprod(sizes, dtype=float), BLOCK_SIZE, side="right")), 1)
        heads = _decode_points(problem.table[:split], sizes[:split], np.arange(math.prod(sizes[:split])))
        head_images, tail_count = heads @ R[:, :split].T, math.prod(sizes[split:])

        best, best_cost = problem.table[:, 0], math.inf
        for first in range(0, tail_count, BLOCK_SIZE):
            if first and budget.expired:
                return problem.solution(best, 0.0, timed_out=True)
            tails = _decode_points(
                problem.table[split:], sizes[split:], np.arange(first, min(first + BLOCK_SIZE, tail_count))
            )
            costs = cdist(head_images, R[:, -1] - tails @ R[:, split:-1].T, "sqeuclidean")
            head, tail = np.unravel_index(costs.argmin(), costs.shape)
            if costs[head, tail] < best_cost:
                best, best_cost = np.append(heads[head], tails[tail]), costs[head, tail]
        return problem.solution(best, problem.objective(best))


def _decode_points(table: gti.Matrix, sizes: list[int], ranks: gti.Indices) -> gti.Matrix:
    """Return the combinations of candidates whose mixed-radix indices are `ranks`, one per row."""
    points = np.empty((len(ranks), len(sizes)))
    for i, size in enumerate(sizes):
        ranks, digits = np.divmod(ranks, size)
        points[:, i] = table[i, digits]
    return points


@gti.hookimpl
def gti_backends() -> list[type[gti.Backend]]:
    return [Exhaustive]
