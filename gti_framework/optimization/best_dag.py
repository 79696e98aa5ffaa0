"""The `BestDAG` problem: minimize a decomposable Gaussian score over directed acyclic graphs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gti_framework.base.arrays import (
    SAVED_MATRIX_TOLERANCE,
    Indices,
    Mask,
    Matrix,
    Vector,
    to_symmetric_matrix,
)
from gti_framework.base.errors import InputError
from gti_framework.core.problem import Problem, Solution, make_solution

# Floor on a node's residual variance, relative to its total variance. Smaller values are rounding error.
MIN_VARIANCE = 1e-13


class ParentSets(NamedTuple):
    """The candidate parent sets of one node: `members` has shape (M, N) and `costs` has shape (M,)."""

    members: Mask
    costs: Vector


@dataclass(frozen=True, eq=False, init=False)
class BestDAG(Problem):
    """Choose a parent set for each node, so that the graph is acyclic and the total cost is minimal.

    The cost of a node is weight · log(residual variance given its parents), plus the penalties of its
    incoming edges. A solution's `x` has x[i, j] = 1 for each edge j → i, and zeros elsewhere.

    Parameters
    ----------
    correlations : array, shape (N, N)
        The correlation matrix of the nodes.
    weight : float
        The effective sample size.
    prices : float, or array of shape (N, N)
        `prices[i, j]` is the penalty of j → i. `inf` forbids the edge; `-inf` requires it, with no penalty.
    nonnegative : bool
        Whether the regression weights of all optional parents must be at least zero.
    max_parents : int, optional
        The maximum in-degree; by default N − 1.
    incumbent : array, shape (N, N), optional
        A known graph, nonzero at its edges. No solver returns a worse one. It is ignored if infeasible.
    """

    correlations: Matrix
    weight: float
    prices: Matrix
    nonnegative: bool
    max_parents: int
    incumbent: Mask | None = field(compare=False)

    def __init__(
        self,
        correlations: ArrayLike,
        weight: float,
        prices: ArrayLike,
        nonnegative: bool = False,
        max_parents: int | None = None,
        incumbent: ArrayLike | None = None,
    ) -> None:
        R = to_symmetric_matrix(correlations, "the correlation matrix")
        n = len(R)
        if not n or np.abs(R.diagonal() - 1).max() > SAVED_MATRIX_TOLERANCE:
            raise InputError("the correlation matrix must have ones on its diagonal")
        try:
            np.linalg.cholesky(R + SAVED_MATRIX_TOLERANCE * np.eye(n))
        except np.linalg.LinAlgError:
            raise InputError("the correlation matrix has a negative eigenvalue") from None
        if not 0 < weight < math.inf:
            raise InputError(f"the weight must be positive and finite, not {weight}")
        if np.shape(prices) not in ((), (n, n)) or np.isnan(prices).any():
            raise InputError(f"the prices must be one number or {n} × {n}, with none missing")
        if incumbent is not None and np.shape(incumbent) != (n, n):
            raise InputError(f"the incumbent must be {n} × {n}, not of shape {np.shape(incumbent)}")
        prices = np.where(np.eye(n, dtype=bool), np.inf, prices)
        prices.flags.writeable = False
        self.__dict__.update(
            correlations=R,
            weight=float(weight),
            prices=prices,
            nonnegative=bool(nonnegative),
            max_parents=n - 1 if max_parents is None else min(int(max_parents), n - 1),
            incumbent=None if incumbent is None else np.asarray(incumbent) != 0,
        )
        if flaw := self._find_structural_violation(self.required):
            raise InputError(f"the graph of the required edges {flaw}")

    @property
    def n_nodes(self) -> int:
        """The number of nodes, N."""
        return len(self.correlations)

    @cached_property
    def required(self) -> Mask:
        """The mask of required edges, shape (N, N)."""
        return self.prices == -np.inf

    @cached_property
    def optional(self) -> Mask:
        """The mask of edges that are neither required nor forbidden, shape (N, N)."""
        return np.isfinite(self.prices)

    @cached_property
    def fallback(self) -> Matrix:
        """The better of the incumbent, if feasible, and the graph of the required edges; shape (N, N)."""
        known = [x for x in (self.incumbent, self.required) if x is not None and not self.flaw(x)]
        return min(known, key=self.objective).astype(float)

    def describe(self) -> str:
        capped = self.max_parents < self.n_nodes - 1
        return (
            f"the best DAG on {self.n_nodes} nodes"
            + capped * f" with at most {self.max_parents} parents each"
        )

    def regress(self, x: Matrix | Mask) -> tuple[Matrix, Vector]:
        """Return the regression weights, shape (N, N), and residual variances, shape (N,), of graph `x`."""
        R, weights = self.correlations, np.zeros(self.prices.shape)
        for node, row in enumerate(x):
            if (parents := np.flatnonzero(row)).size:
                parent_correlations = R[parents][:, parents]
                weights[node, parents] = np.linalg.lstsq(
                    parent_correlations, R[node, parents], MIN_VARIANCE / 10
                )[0]
        return weights, np.maximum(R.diagonal() - (weights * R).sum(axis=1), MIN_VARIANCE)

    def objective(self, x: Matrix | Mask) -> float:
        """Return the cost of the graph `x`, shape (N, N), which is nonzero at its edges."""
        deviance = self.weight * np.log(self.regress(x)[1]).sum()
        return float(deviance + self.prices[(x != 0) & ~self.required].sum())

    def tolerance(self, x: Matrix | Mask) -> float:
        """Return the largest optimality gap at which `x` counts as optimal; it covers rounding error."""
        weights, variances = self.regress(x)
        cancellation = (1 + np.abs(weights).sum(axis=1)) ** 2 / variances
        return self.weight * float(np.sum(1e-8 + np.minimum(1e-15 * cancellation, 1)))

    def flaw(self, x: Matrix | Mask) -> str | None:
        """Describe the first constraint that the graph `x` violates, or return None if it is feasible."""
        edges = x != 0
        if flaw := self._find_structural_violation(edges):
            return flaw
        if self.nonnegative and (self.regress(x)[0][self.optional] < -1e-9).any():
            return "has a negative weight"
        return None

    def _find_structural_violation(self, edges: Mask) -> str | None:
        if len(sort_topologically(edges)) < self.n_nodes:
            return "has a cycle"
        if (edges & (self.prices == np.inf)).any():
            return "has a forbidden edge"
        if (self.required & ~edges).any():
            return "lacks a required edge"
        if edges.sum(axis=1).max() > self.max_parents:
            return f"gives a node more than {self.max_parents} parents"
        return None

    def nudged(self, x: Matrix) -> Matrix:
        """Return the feasible graph `x` after the best single parent addition or removal at each node."""
        R, edges = self.correlations, x != 0
        position = np.argsort(sort_topologically(edges))
        weights, variances = self.regress(x)
        for node, row in enumerate(edges):
            inverse = np.linalg.pinv(R[row][:, row], hermitian=True)
            residual_variances = np.maximum(
                R.diagonal() - np.sum(inverse @ R[row] * R[row], axis=0), MIN_VARIANCE
            )
            changes = -((R[node] - weights[node] @ R) ** 2) / residual_variances
            changes[row] = weights[node, row] ** 2 / inverse.diagonal()
            new_variances = np.maximum(variances[node] + changes, MIN_VARIANCE)
            costs = (
                self.weight * np.log(new_variances / variances[node])
                + np.where(row, -1, 1) * self.prices[node]
            )
            costs[~self.optional[node] | (position > position[node])] = np.inf
            row[costs.argmin()] ^= costs.min() < 0
        return x if self.flaw(edges) else edges.astype(float)

    def solution(self, x: Matrix | Mask | None, lower_bound: float, timed_out: bool = False) -> Solution:
        """Return the `Solution` at the better of `x` and `fallback`, given a valid `lower_bound`.

        The status is "optimal" if the gap is within `tolerance`. Otherwise it is "time_limit" if
        `timed_out`, and "feasible" if not.
        """
        known = [self.fallback] if x is None else [(x != 0).astype(float), self.fallback]
        objective, point = min(((self.objective(point), point) for point in known), key=lambda pair: pair[0])
        return make_solution(point, objective, lower_bound, self.tolerance(point), timed_out)

    def count_sets(self, cap: int) -> int:
        """Return how many sets of at most `cap` optional parents `parent_sets` scores, over all nodes."""
        sizes = zip(self.optional.sum(axis=1).tolist(), self._count_parent_slots(cap).tolist(), strict=True)
        return sum(
            math.comb(candidate_count, size)
            for candidate_count, max_size in sizes
            for size in range(max_size + 1)
        )

    def parent_sets(self, node: int, cap: int | None = None) -> ParentSets:
        """Return the parent sets of `node` that cost less than all their subsets; no others can be optimal.

        `cap` limits the number of optional parents, which can exclude the optimum; see `bound_beyond`.
        """
        return self._enumerate_sets(node, cap)[0]

    def list_ordered_sets(self, node: int, cap: int | None = None) -> tuple[Mask, Vector, Mask]:
        """Return the members and costs of `parent_sets`, and the successors of each set, shape (M, N).

        A successor would allow a set of lower cost, so the set is optimal only if `node` precedes it.
        A set has at most `cap` optional parents.
        """
        (members, costs), find_improving = self._enumerate_sets(node, cap)
        successors = np.zeros_like(members)
        successors[:, self.optional[node]] = find_improving()
        return members, costs, successors

    def _enumerate_sets(self, node: int, cap: int | None) -> tuple[ParentSets, Callable[[], Mask]]:
        from gti_framework.optimization.parent_sets import eliminate_variable, find_undominated_sets

        candidates = np.flatnonzero(self.optional[node])
        indices = np.concatenate([[node], candidates, np.flatnonzero(self.required[node])])
        covariance = self.correlations[np.ix_(indices, indices)]
        for last in range(len(indices) - 1, len(candidates), -1):
            eliminate_variable(covariance, last, covariance, MIN_VARIANCE)
        chosen, costs, find_improving = find_undominated_sets(
            covariance[: len(candidates) + 1, : len(candidates) + 1],
            self.prices[node, candidates] / self.weight,
            int(self._count_parent_slots(self.n_nodes if cap is None else cap)[node]),
            self.nonnegative,
            MIN_VARIANCE,
        )
        members = np.tile(self.required[node], (len(costs), 1))
        members[:, candidates] = chosen
        return ParentSets(members, self.weight * costs), find_improving

    @cached_property
    def least_misfit(self) -> float:
        """A lower bound on the unpenalized cost: weight · log det(correlations), that of a complete DAG."""
        spectrum = np.linalg.eigvalsh(self.correlations)
        # Subtract the worst-case rounding error of each eigenvalue, so that the bound stays valid.
        spectrum -= self.n_nodes * np.finfo(float).eps * spectrum[-1]
        return self.weight * float(np.log(spectrum).sum()) if spectrum[0] > 0 else -math.inf

    def bound_beyond(self, cap: int) -> float:
        """Return a lower bound on the cost of graphs in which a node has more than `cap` optional parents."""
        if not (self._count_parent_slots(self.n_nodes) > cap).any():
            return math.inf
        penalties = np.sort(self.prices[self.optional])
        return self.least_misfit + float(penalties[: max(cap + 1, np.count_nonzero(penalties < 0))].sum())

    def _count_parent_slots(self, cap: int) -> Indices:
        """Return the maximum number of optional parents of each node, shape (N,), at most `cap`."""
        return np.minimum(self.max_parents - self.required.sum(axis=1), self.optional.sum(axis=1)).clip(
            max=cap
        )


def sort_topologically(edges: Mask) -> Indices:
    """Return the nodes in topological order, omitting those on a cycle or downstream of one."""
    in_degrees, order = edges.sum(axis=1), []
    while (sources := np.flatnonzero(in_degrees == 0)).size:
        order += sources.tolist()
        in_degrees -= edges[:, sources].sum(axis=1)
        in_degrees[sources] = -1
    return np.array(order, dtype=np.int64)
