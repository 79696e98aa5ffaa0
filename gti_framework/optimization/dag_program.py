"""The integer program of `BestDAG`, shared by all mixed-integer backends.

There is one column for each undominated parent set of each node. Some optimal DAG has a topological order in
which every node takes its best parent set among its predecessors. A column therefore fixes two sets of nodes:
its `parents` come earlier, and its `successors`, any of which would allow a better set, come later.

1. Linear programs with column generation give a lower bound for each column. They have three kinds of cut.
   Every cluster of nodes has a first member, with no parent in the cluster (Jaakkola et al., 2010; Cussens,
   2011), and a last member, with no successor in it. No DAG has a lower deviance than a complete one.
2. An integer program on the columns that can beat the incumbent closes the gap. Its binary variables encode
   the order of the nodes. The columns stay continuous, since an order determines the best set of each node.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.base.errors import BackendUnavailable
from gti_framework.core.budget import Budget
from gti_framework.core.problem import Solution
from gti_framework.optimization.best_dag import BestDAG, sort_topologically
from gti_framework.optimization.problems import ConicProgram

if TYPE_CHECKING:
    import cvxpy

# The most parent sets to score, which covers 24 nodes. Above it, their size is capped.
MAX_SET_COUNT = 2**28
# The first integer program has this many columns, and each later one COLUMN_GROWTH times as many.
INITIAL_COLUMN_COUNT, COLUMN_GROWTH = 400, 4
# Up to this size the order is enforced by excluding every 3-cycle, which halves the time on dense graphs.
# That takes N³/3 rows, so larger graphs use the N² Miller-Tucker-Zemlin constraints on node positions.
MAX_TRIANGLE_NODES = 16
# The most columns that one pricing round adds for each node.
PRICED_COLUMN_COUNT = 8
TOLERANCE = 1e-6
# A cluster cut is added if its left-hand side is below this value.
VIOLATION_THRESHOLD = 0.999

# Returns the solver's point, or None if a limit stopped it before it had one, and its lower bound.
type SolveProgram = Callable[[ConicProgram], tuple[Vector | None, float]]


class DAGProgram:
    """The state of one solve of `problem`, which passes its linear and integer programs to `solve_program`.

    Attributes
    ----------
    nodes, costs : arrays, shape (M,)
        The node and the cost of each column. Columns are sorted by node.
    parents, successors : bool arrays, shape (M, N)
        The nodes that each column places before and after its node.
    clusters : bool array, shape (K, 2, N)
        The cluster cuts: a cut on the first member has its cluster in [k, 0], one on the last in [k, 1].
    incumbent : int array, shape (N,)
        The columns of the best DAG found.
    """

    def __init__(self, problem: BestDAG, solve_program: SolveProgram, budget: Budget) -> None:
        self.problem, self.solve_program, self.budget = problem, solve_program, budget
        self.lower_bound, self.upper_bound, self.program_count = -math.inf, math.inf, 0
        self.clusters = np.zeros((0, 2, problem.n_nodes), dtype=bool)

    def solve_problem(self) -> Solution:
        """Run until the optimum is proved, the deadline passes, or a limit of the solver is reached."""
        problem, cap, messages = self.problem, 1, []
        while cap < problem.max_parents and problem.count_sets(cap + 1) <= MAX_SET_COUNT:
            cap += 1
        if not self._list_columns(cap):
            return problem.solution(None, -math.inf, timed_out=True)
        capped_bound = problem.bound_beyond(cap)
        try:
            self._solve_integer_programs(self._solve_linear_programs(), capped_bound)
        except BackendUnavailable as error:
            # If the license covered the first programs, they have left a graph and a bound.
            if not self.program_count:
                raise
            messages.append(str(error))
        if capped_bound < self.upper_bound:
            messages.append(f"too many parent sets, so only those of size {cap} or less were considered")
        bound = min(self.lower_bound, capped_bound)
        solution = problem.solution(self.parents[self.incumbent], bound, self.budget.expired)
        return solution if solution.proved else replace(solution, message="; ".join(messages))

    def _list_columns(self, cap: int) -> bool:
        """List the sets of at most `cap` optional parents. Return False if the deadline passes first."""
        problem, n = self.problem, self.problem.n_nodes
        tables = [problem.list_ordered_sets(node, cap) for node in range(n) if not self.budget.expired]
        if len(tables) < n:
            return False
        self.parents, self.costs, self.successors = map(np.concatenate, zip(*tables, strict=True))
        self.nodes = np.repeat(np.arange(n), [len(costs) for _, costs, _ in tables])
        self._starts = np.searchsorted(self.nodes, np.arange(n))
        self._offsets = np.minimum.reduceat(self.costs, self._starts)
        self._round_order(sort_topologically(problem.fallback != 0))

        penalties = np.where(problem.optional, problem.prices, 0)
        deviances = np.concatenate(
            [costs - parents @ row for (parents, costs, _), row in zip(tables, penalties, strict=True)]
        )
        minima = np.minimum.reduceat(deviances, self._starts)
        shortfall = problem.least_misfit - minima.sum() - self._tolerance
        # The deviance cut, scaled to a right-hand side of 1; a redundant row if the cut is trivial.
        excess = deviances - minima[self.nodes]
        self._deviance_cut = excess / shortfall if shortfall > 1 else np.ones(len(excess))
        return True

    def _is_finished(self) -> bool:
        return self.lower_bound >= self.upper_bound - self._tolerance / 2 or self.budget.expired

    def _solve_linear_programs(self) -> Vector:
        """Generate cuts and columns. Return a lower bound on the DAGs that use each column, shape (M,)."""
        import cvxpy as cp

        best_bounds = self._compute_column_bounds(np.zeros(1))
        # The incumbent satisfies every cut, so its columns keep each program feasible.
        columns, best_value = np.union1d(self.incumbent, self._round_bounds(best_bounds)), -math.inf
        while not self._is_finished():
            u, objective, constraints = self._build_linear_program(columns)
            point, _ = self._submit_program(cp.Problem(objective, constraints), u)
            if point is None or (multipliers := constraints[-1].dual_value) is None:
                break
            bounds = self._compute_column_bounds(multipliers.clip(0))
            best_bounds = bounds if bounds.min() > best_bounds.min() else best_bounds
            value = self.costs[columns] @ point
            entering = self._select_entering_columns(bounds, columns)
            if value > best_value + TOLERANCE and not len(entering):
                # Dropping inactive cuts only after progress keeps the programs small, and prevents cycling.
                best_value, self.clusters = value, self.clusters[multipliers[1:] > 0]
            rounded = self._round_bounds(bounds)
            if not self._add_violated_cuts(columns, point) and not len(entering):
                break
            columns = np.unique(np.concatenate([columns, entering, rounded]))
        return best_bounds

    def _solve_integer_programs(self, bounds: Vector, capped_bound: float) -> None:
        """Solve on the columns of lowest `bounds`, adding more until no others can beat the incumbent."""
        import cvxpy as cp

        ranking, width = np.argsort(bounds, kind="stable"), INITIAL_COLUMN_COUNT
        while not self._is_finished():
            # A program that would omit only a small part of the remaining columns takes them all.
            count = int(np.sum(bounds < self.upper_bound))
            count = width if count > 2 * width else count
            excluded_bound = bounds[ranking[count]] if count < len(ranking) else math.inf
            columns = np.union1d(ranking[:count], self.incumbent)
            u, objective, constraints = self._build_linear_program(columns)
            positions, ordering = self._build_order_constraints(u, columns)
            point, bound = self._submit_program(cp.Problem(objective, constraints + ordering), positions)
            self.lower_bound = max(self.lower_bound, min(bound + self._offsets.sum(), excluded_bound))
            if point is None:
                break
            self._round_order(np.argsort(point))
            # If the cap rules out a proof, only a deadline justifies programs beyond the first.
            is_unprovable = capped_bound < self.lower_bound and self.budget.remaining == math.inf
            if excluded_bound >= self.upper_bound or is_unprovable:
                break
            width *= COLUMN_GROWTH

    def _submit_program(
        self, program: cvxpy.Problem, variable: cvxpy.Expression
    ) -> tuple[Vector | None, float]:
        outcome = self.solve_program(ConicProgram(program, variable))
        self.program_count += 1
        return outcome

    def _build_linear_program(self, columns: Indices) -> tuple[cvxpy.Variable, cvxpy.Minimize, list]:
        """Return the variable, objective and constraints on `columns`. The last constraint holds the cuts."""
        import cvxpy as cp
        from scipy.sparse import csr_array

        nodes, u = self.nodes[columns], cp.Variable(len(columns), nonneg=True)
        choices = csr_array(nodes == np.arange(self.problem.n_nodes)[:, None], dtype=float)
        cuts = csr_array(
            np.vstack([self._deviance_cut[columns], self._evaluate_cuts(self.clusters, columns)])
        )
        # Solver tolerances are relative, so each node's minimum cost is kept out of the objective.
        costs = self.costs[columns] - self._offsets[nodes]
        return u, cp.Minimize(costs @ u), [choices @ u == 1, cuts @ u >= 1]

    def _build_order_constraints(self, u: cvxpy.Variable, columns: Indices) -> tuple[cvxpy.Expression, list]:
        """Return the expression of the node positions, and the constraints that tie `u` to their order."""
        import cvxpy as cp
        from scipy.sparse import csr_array

        n = self.problem.n_nodes
        i, j = np.triu_indices(n, 1)
        # precedes[k] is 1 if node i[k] comes before node j[k].
        precedes, constraints = cp.Variable(len(i), boolean=True), []
        owns = self.nodes[columns] == np.arange(n)[:, None]
        parents, successors = self.parents[columns].T, self.successors[columns].T
        for first, second, indicator in ((i, j, precedes), (j, i, 1 - precedes)):
            for implies in (owns[second] & parents[first], owns[first] & successors[second]):
                if (rows := np.flatnonzero(implies.any(axis=1))).size:
                    constraints.append(csr_array(implies[rows], dtype=float) @ u <= indicator[rows])
        if 2 < n <= MAX_TRIANGLE_NODES:
            pair_index, identity = np.zeros((n, n), dtype=int), np.eye(n)
            pair_index[i, j] = np.arange(len(i))
            a, b, c = np.array(list(itertools.combinations(range(n), 3))).T
            cycles = precedes[pair_index[a, b]] + precedes[pair_index[b, c]] - precedes[pair_index[a, c]]
            predecessor_counts = identity[:, j] @ precedes + identity[:, i] @ (1 - precedes)
            return predecessor_counts, [*constraints, cycles >= 0, cycles <= 1]
        positions = cp.Variable(n, bounds=[0, n - 1])
        offsets = positions[j] - positions[i] - n * precedes
        return positions, [*constraints, offsets >= 1 - n, offsets <= -1]

    def _evaluate_cuts(self, clusters: Mask, columns: Indices | slice) -> Mask:
        """Return whether each column lets its node be the first, or last, member of each of `clusters`."""
        excluded = np.hstack([self.parents[columns], self.successors[columns]]).astype(np.float32)
        overlaps = clusters.reshape(-1, excluded.shape[1]).astype(np.float32) @ excluded.T
        return clusters.any(axis=1)[:, self.nodes[columns]] & (overlaps == 0)

    def _compute_column_bounds(self, multipliers: Vector) -> Vector:
        """Return the Lagrangian bound on the DAGs that use each column. Any `multipliers` ≥ 0 are valid."""
        reduced, is_active = self.costs - multipliers[0] * self._deviance_cut, multipliers[1:] > 0
        for start in range(0, len(reduced), 2**14):
            block = slice(start, start + 2**14)
            reduced[block] -= multipliers[1:][is_active] @ self._evaluate_cuts(
                self.clusters[is_active], block
            )
        minima = np.minimum.reduceat(reduced, self._starts)
        bound = float(minima.sum() + multipliers.sum())
        self.lower_bound = max(self.lower_bound, bound)
        return bound + reduced - minima[self.nodes]

    def _select_entering_columns(self, bounds: Vector, columns: Indices) -> Indices:
        """Return for each node the columns of lowest `bounds`, if they beat all of its current `columns`."""
        minima = np.full(self.problem.n_nodes, np.inf)
        np.minimum.at(minima, self.nodes[columns], bounds[columns])
        entering = np.flatnonzero(bounds < minima[self.nodes] - TOLERANCE)
        entering = entering[np.lexsort((bounds[entering], self.nodes[entering]))]
        nodes = self.nodes[entering]
        return entering[np.arange(len(nodes)) - np.searchsorted(nodes, nodes) < PRICED_COLUMN_COUNT]

    def _round_bounds(self, bounds: Vector) -> Indices:
        """Order the nodes greedily by their lowest feasible `bounds`, and return that DAG's columns."""
        missing_counts, order = self.parents.sum(axis=1), []
        for _ in range(self.problem.n_nodes):
            ready = np.flatnonzero(missing_counts == 0)
            order.append(node := self.nodes[ready[bounds[ready].argmin()]])
            missing_counts -= self.parents[:, node]
            missing_counts[self.nodes == node] = -1
        return self._round_order(np.array(order))

    def _round_order(self, order: Indices) -> Indices:
        """Return the columns of the best DAG with the topological `order`, and update the incumbent."""
        positions, chosen, cost = np.argsort(order), self._starts.copy(), 0.0
        for node, columns in enumerate(np.split(np.arange(len(self.costs)), self._starts[1:])):
            is_feasible = ~self.parents[columns][:, positions > positions[node]].any(axis=1)
            costs = np.where(is_feasible, self.costs[columns], np.inf)
            chosen[node], cost = columns[costs.argmin()], cost + costs.min()
        if cost < self.upper_bound:
            self.incumbent, self.upper_bound = chosen, cost
            self._tolerance = self.problem.tolerance(self.parents[chosen])
        return chosen

    def _add_violated_cuts(self, columns: Indices, u: Vector) -> bool:
        """Add cluster cuts that the point `u` on `columns` violates. Return whether any was new."""
        support, weights, count = columns[u > TOLERANCE], u[u > TOLERANCE], len(self.clusters)
        for side, excluded in enumerate((self.parents, self.successors)):
            found = find_violated_clusters(excluded[support], self.nodes[support], weights)
            cuts = np.zeros((len(found), 2, self.problem.n_nodes), dtype=bool)
            cuts[:, side] = found
            self.clusters = np.unique(np.vstack([self.clusters, cuts]), axis=0)
        return len(self.clusters) > count


def find_violated_clusters(excluded: Mask, nodes: Indices, weights: Vector) -> Mask:
    """Return clusters, one per row, in which the columns that exclude no member have a total weight below 1.

    Column k belongs to `nodes[k]`, has `weights[k]`, and excludes the nodes `excluded[k]`. One cluster is
    grown greedily from each node. Others are shrunk from the set of all nodes, which finds any cycle.
    """
    n = excluded.shape[1]
    owns, clusters = nodes[:, None] == np.arange(n), np.eye(n, dtype=bool)
    found, remaining = [], np.ones(n, dtype=bool)
    for _ in range(n - 1):
        node_sums = (weights * ~excluded[:, remaining].any(axis=1)) @ owns * remaining
        if node_sums.sum() < VIOLATION_THRESHOLD:
            found.append(remaining.copy())
        remaining[np.where(remaining, node_sums, -1).argmax()] = False

        counted: Matrix = weights * (clusters @ excluded.T.astype(float) == 0)
        grown_sums = np.where(clusters, np.inf, (counted * clusters[:, nodes]) @ ~excluded + counted @ owns)
        clusters[np.arange(len(clusters)), grown_sums.argmin(axis=1)] = True
        is_violated = grown_sums.min(axis=1) < VIOLATION_THRESHOLD
        found += list(clusters[is_violated])
        clusters = clusters[~is_violated]
    return np.array(found, dtype=bool).reshape(-1, n)
