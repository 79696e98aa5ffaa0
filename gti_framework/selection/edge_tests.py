"""Wald and score tests of edges, from the quadratic approximation of a likelihood."""

from functools import cached_property

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.base.compiling import compiled
from gti_framework.selection import tuning
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.criterion import InformationCriterion
from gti_framework.selection.likelihood import EPSILON, Edges
from gti_framework.selection.newton import Cholesky


class EdgeTests:
    """Changes to `candidate` that should lower `criterion`, best first. Only `absent` pairs are added.

    The tests order the edges, and the criterion selects the best prefix of that sequence. A prefix may
    contain steps that raise the score, as between a dense graph and a sparse graph with a larger dispersion.
    """

    def __init__(self, candidate: Candidate, criterion: InformationCriterion, absent: Mask) -> None:
        self._candidate, self._point = candidate, candidate.point
        self._criterion, self._absent = criterion, absent
        self._weight = criterion.compute_sample_weight(candidate.loss)
        self._prior_penalties = criterion.compute_extra_penalties(candidate.shift)

    def find_edges_to_drop(self, is_needed: Mask | None = None) -> Edges:
        """Return the edges to drop, by sequential Wald tests. Those that `is_needed` marks are kept."""
        edges, criterion = self._candidate.edges, self._criterion
        # The marginal penalty and the dispersion rise along the path, so it runs to their largest values.
        penalties = (
            (criterion.compute_marginal_penalty(1) + self._prior_penalties[edges])
            * criterion.dispersion_bounds[1]
            / self._weight
        )
        if is_needed is not None:
            penalties[is_needed[edges]] = -np.inf
        return self._select_path_prefix(
            edges, self._point.shift[edges], self._inverse, penalties, len(penalties), -1
        )

    def find_edges_to_add(self, max_edge_count: int) -> Edges:
        """Return at most `max_edge_count` edges to add, by sequential score tests."""
        candidates, criterion, count = self._candidates, self._criterion, self._candidate.n_edges
        step = min(
            criterion.compute_complexity_penalty(count + 1) - criterion.compute_complexity_penalty(count),
            criterion.edge_penalty,
        )
        penalty = step + self._prior_penalties[candidates]
        limit = max(min(max_edge_count, 2 * len(self._absent), len(penalty)), 0)
        penalties = penalty * criterion.dispersion_bounds[0] / self._weight
        return self._select_path_prefix(
            candidates, self._point.gradient[candidates], self._partial[1], penalties, limit, 1
        )

    def find_exchanges(self) -> Edges:
        """Return an edge to add and an edge to drop, alternately. Different exchanges share no node."""
        edges, candidates = self._candidate.edges, self._candidates
        if not len(edges[0]) or not len(candidates[0]):
            return _take_edges(edges, [])
        change = self._compute_exchange_costs(candidates, *self._partial)
        dropped, min_costs = change.argmin(axis=0), change.min(axis=0)
        used_nodes: set[int] = set()
        pairs = []
        for added in np.argsort(min_costs)[: np.count_nonzero(min_costs < -2 * tuning.NEWTON_TOLERANCE)]:
            pair = [
                (int(side[0][k]), int(side[1][k]))
                for side, k in ((candidates, added), (edges, dropped[added]))
            ]
            if used_nodes.isdisjoint(nodes := {*pair[0], *pair[1]}):
                used_nodes |= nodes
                pairs += pair
        rows, columns = np.array(pairs, dtype=int).reshape(-1, 2).T
        return rows, columns

    def compute_reversal_costs(self) -> Vector:
        """Return the predicted change of score from reversing each directed edge, shape (n_edges,)."""
        reverse = self._candidate.edges[::-1]
        return self._compute_exchange_costs(reverse, *self._compute_partial_information(reverse)).diagonal()

    def _select_path_prefix(
        self, edges: Edges, values: Vector, covariance: Matrix, penalties: Vector, limit: int, sign: int
    ) -> Edges:
        """Return the prefix of lowest predicted score as `edges` are added (`sign` = 1) or dropped (−1)."""
        picked, statistics = _run_sequential_tests(
            values, np.ascontiguousarray(covariance), penalties, limit, sign
        )
        if not len(picked):
            return _take_edges(edges, picked)
        losses = self._point.loss - sign * np.append(0, statistics).cumsum() / 2
        counts = self._candidate.n_edges + sign * np.arange(len(losses))
        prior_penalties = sign * np.append(0, self._prior_penalties[edges][picked]).cumsum()
        scores = (
            self._criterion.compute_deviance(losses, counts)[0]
            + self._criterion.compute_complexity_penalty(counts)
            + prior_penalties
        )
        return _take_edges(edges, picked[: scores.argmin()])

    def _compute_exchange_costs(self, candidates: Edges, shared: Matrix, left: Matrix) -> Matrix:
        """Return the predicted change of score from each exchange, shape (n_edges, n_candidates)."""
        edges, slopes = self._candidate.edges, self._point.gradient[candidates]
        regression = self._factor.solve_triangular(shared, transposed=True)
        information = np.where(left.diagonal() > 0, left.diagonal(), np.inf)
        entering = -slopes / information
        leaving = self._point.shift[edges][:, None] - regression * entering
        variances = self._inverse.diagonal()[:, None] + regression**2 / information
        deviance_change = (
            self._weight / self._candidate.dispersion * (leaving**2 / variances + entering * slopes)
        )
        entry, exit_ = (
            self._criterion.prior_penalties[candidates],
            self._criterion.prior_penalties[edges][:, None],
        )
        return np.where(
            np.isinf(exit_), np.inf, deviance_change + entry - np.where(np.isinf(exit_), 0, exit_)
        )

    @cached_property
    def _factor(self) -> Cholesky:
        return Cholesky.factorize_with_ridge(
            self._point.information(self._candidate.edges, self._candidate.edges)
        )

    @cached_property
    def _inverse(self) -> Matrix:
        return self._factor.compute_inverse() if self._candidate.n_edges else np.empty((0, 0))

    @cached_property
    def _candidates(self) -> Edges:
        """The absent pairs with the largest score statistics, and the reverses of the weakest edges."""
        point, likelihood, edges = self._point, self._candidate.likelihood, self._candidate.edges
        absent = likelihood.edges_of(self._absent)
        shortlist = int(np.clip(tuning.SHORTLIST_PER_NODE * likelihood.n_nodes, *tuning.SHORTLIST_SIZE_RANGE))
        if len(absent[0]) <= shortlist:
            return absent
        information = np.maximum(point.information_diagonal(), np.finfo(float).tiny)
        statistics = self._weight * point.gradient**2 / information - self._criterion.prior_penalties
        if not likelihood.symmetric:
            weakest = np.argsort(np.abs(point.shift[edges]))[: shortlist // tuning.SHORTLIST_PER_NODE]
            statistics[_take_edges(edges, weakest)[::-1]] = np.inf
        return _take_edges(absent, np.argpartition(-statistics[absent], shortlist)[:shortlist])

    @cached_property
    def _partial(self) -> tuple[Matrix, Matrix]:
        return self._compute_partial_information(self._candidates)

    def _compute_partial_information(self, candidates: Edges) -> tuple[Matrix, Matrix]:
        """Return L⁻¹·I(edges, candidates), where LLᵀ = I(edges, edges), and the Schur complement."""
        if not len(candidates[0]):
            return np.empty((self._candidate.n_edges, 0)), np.empty((0, 0))
        information = self._point.information(candidates, candidates)
        # The ridge keeps a pair that is collinear with the present edges from passing on rounding errors.
        information[np.diag_indices(len(information))] *= 1 + EPSILON
        if not self._candidate.n_edges:
            return np.empty((0, len(information))), information
        # The explicit inverse would square the condition number, which is large near det A = 0.
        explained = self._factor.solve_triangular(self._point.information(self._candidate.edges, candidates))
        return explained, information - explained.T @ explained


def _take_edges(edges: Edges, selection: Indices | list[int]) -> Edges:
    return edges[0][selection], edges[1][selection]


def _run_sequential_tests(
    values: Vector, covariance: Matrix, penalties: Vector, limit: int, sign: int
) -> tuple[Indices, Vector]:
    """Return the indices and χ² statistics of up to `limit` `values`, each conditional on those before it.

    This is a pivoted Cholesky factorization of `covariance`. The pivot is the statistic furthest above its
    penalty if `sign` is 1, and furthest below it if `sign` is −1.
    """
    picked, statistics = np.empty(limit, np.int64), np.empty(limit)
    count = _pick_pivots(
        values, covariance, penalties, sign, np.empty((limit + 2, len(values))), picked, statistics
    )
    return picked[:count], statistics[:count]


@compiled(allocates=False, fastmath={"contract"})
def _pick_pivots(
    values: Vector,
    covariance: Matrix,
    penalties: Vector,
    sign: int,
    factor: Matrix,
    picked: Indices,
    statistics: Vector,
) -> int:
    n, limit = len(values), len(picked)
    left, variances = factor[limit], factor[limit + 1]
    for j in range(n):
        left[j], variances[j] = values[j], covariance[j, j]
    for done in range(limit):
        k, max_margin = -1, 0.0
        for j in range(n):
            if variances[j] > 0 and sign * (left[j] ** 2 / variances[j] - penalties[j]) > max_margin:
                k, max_margin = j, sign * (left[j] ** 2 / variances[j] - penalties[j])
        if k < 0:
            return done
        scale, row = 1 / np.sqrt(variances[k]), factor[done]
        z = left[k] * scale
        picked[done], statistics[done] = k, z * z
        for j in range(n):
            row[j] = covariance[k, j] * scale
        for earlier in range(done):
            overlap, other = factor[earlier, k] * scale, factor[earlier]
            for j in range(n):
                row[j] -= overlap * other[j]
        for j in range(n):
            left[j] -= row[j] * z
            variances[j] -= row[j] * row[j]
        variances[k] = 0.0
    return limit
