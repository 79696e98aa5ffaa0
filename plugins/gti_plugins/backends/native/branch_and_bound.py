"""Exact discrete least squares: sphere decoding inside a branch and bound with semidefinite bounds.

Sphere decoding alone solves well-conditioned problems. Otherwise the dual of the convex-hull relaxation
reformulates the objective, so that the decoder starts from the semidefinite bound. If that search exceeds
its node limit, the candidates of one variable are split, and each half becomes a subproblem.
"""

import heapq
import itertools
import math

import numpy as np

import gti_framework as gti
from gti_plugins.backends.native.interior_point import MAX_ITERATIONS, InteriorPoint
from gti_plugins.backends.native.sphere import SphereDecoder

# One operation is one node of the sphere decoder. Counting them, not seconds, makes a solve reproducible.
OPERATION_LIMITS = {"start": 0, "bounded": 1e8, "full": math.inf}
NODES_BETWEEN_CHECKS = 100_000
# A decoder's limit: in nodes without a relaxation, and in equivalent interior-point steps after one.
MAX_UNRELAXED_NODES = 30_000
RELAXED_STEPS = 8
NARROW_BEAM = 32
WIDE_BEAM = 512
# A relaxation stops when its duality gap is this fraction of incumbent − bound. Further iterations would
# raise the bound slightly, but make the decoder's quadratic form ill-conditioned and its tree wider.
GAP_FRACTION = 0.7


def estimate_step_cost(n: int) -> int:
    """Return the cost of one interior-point step on `n` variables, in decoder nodes."""
    return 8_000 + 2 * n**2 + n**3 // 100


class BranchAndBound:
    """The state of one best-first search on `problem`. `operation_count` is its cost in decoder nodes."""

    def __init__(self, problem: gti.DiscreteLeastSquares, budget: gti.Budget) -> None:
        self.problem, self.budget, self.operation_count = problem, budget, 0
        self._operation_limit = OPERATION_LIMITS[budget.effort]
        self._local_search = gti.LocalSearch(problem)
        # The cutoff is the incumbent's objective minus half the tolerance.
        self._best, self._objective, self._cutoff = problem.table[:, 0], math.inf, math.inf
        # A heap of open subproblems: (lower bound, serial number, table of candidates).
        self._open: list[tuple[float, int, gti.Matrix]] = []
        self._serial = itertools.count()

    def solve_problem(self) -> gti.Solution:
        root = gti.UnitForm(self.problem)
        self._push_subproblem(self._decode_unrelaxed(root), root.table)
        while self._get_lower_bound() < self._cutoff and not self._is_budget_exhausted():
            bound, _, table = heapq.heappop(self._open)
            self._process_subproblem(gti.UnitForm(self.problem, table), bound)
        return self.problem.solution(self._best, self._get_lower_bound(), self.budget.expired)

    def _decode_unrelaxed(self, form: gti.UnitForm) -> float:
        """Decode without a relaxation. Return a lower bound, or infinity if the incumbent is optimal."""
        n = len(form.free)
        if not n:
            self._update_incumbent(form.restore(np.zeros(0)))
            return math.inf
        # A minimal ridge handles rank deficiency, and the first descent still finds a zero-residual point.
        regularized = form.cost + np.diag(1e-9 * form.cost.diagonal() + 1e-30)
        max_nodes = min(estimate_step_cost(n), MAX_UNRELAXED_NODES)
        decoder = SphereDecoder(form, regularized)
        if self._run_decoder(decoder, n + max_nodes // 5):
            return math.inf
        bound = max(decoder.bound, 0.0)
        self._update_incumbent(self._local_search(self._best))
        if self.budget.expired:
            return bound

        # A ridge equal to the noise variance corresponds to a Gaussian prior on the candidates.
        decoder = SphereDecoder(form, regularized + self._objective / form.scale / n * np.eye(1 + n))
        if self._run_decoder(decoder, max_nodes):
            return math.inf
        self._run_beam_search(decoder, NARROW_BEAM)
        return max(bound, decoder.bound)

    def _process_subproblem(self, form: gti.UnitForm, bound: float) -> None:
        """Solve or prune the subproblem `form`, or else split it in two."""
        n = len(form.free)
        if not n:
            self._update_incumbent(form.restore(np.zeros(0)))
            return
        iterate = self._solve_relaxation(form)
        if self.budget.expired:
            self._push_subproblem(
                max(bound, form.scale * iterate.program.certified_bound(iterate.y)), form.table
            )
            return

        decoder = SphereDecoder(form, iterate.Z + np.diag(1e-12 * iterate.Z.diagonal()))
        if self._run_decoder(
            decoder,
            int(
                min(
                    RELAXED_STEPS * _estimate_iteration_cost(iterate),
                    self._operation_limit - self.operation_count,
                )
            ),
        ):
            return
        mean = iterate.X[0, 1:]
        variance = iterate.X.diagonal()[1:] - mean**2
        if not self.budget.expired:
            self._run_beam_search(decoder, min(WIDE_BEAM, NARROW_BEAM + 2 * 10**7 // n**2))
            self._update_incumbent(self._local_search(form.restore(mean)))
        self._split_subproblem(form, np.maximum(decoder.compute_candidate_bounds(), bound), mean, variance)

    def _solve_relaxation(self, form: gti.UnitForm) -> InteriorPoint:
        iterate = InteriorPoint(form.lifted())
        for _ in range(MAX_ITERATIONS):
            incumbent_gap = self._cutoff / form.scale - iterate.bound
            if (
                incumbent_gap <= 0
                or iterate.gap < GAP_FRACTION * incumbent_gap
                or iterate.has_converged(10)
                or self._is_budget_exhausted()
                or not iterate.take_step()
            ):
                break
            self.operation_count += _estimate_iteration_cost(iterate)
        return iterate

    def _run_decoder(self, decoder: SphereDecoder, max_nodes: int) -> bool:
        """Run `decoder` for about `max_nodes` nodes. Return True if no point below the cutoff remains."""
        end, n = self.operation_count + max_nodes, len(self._best)
        while self._cutoff > 0 and not decoder.is_exhausted:
            if self._objective < math.inf and (self.operation_count >= end or self.budget.expired):
                return False
            x, node_count = decoder.find_next_point(
                self._cutoff, min(end - self.operation_count, NODES_BETWEEN_CHECKS)
            )
            self.operation_count += node_count * (1 + n // 256)
            if x is not None:
                self.operation_count += 100 + n**2 // 100
                self._update_incumbent(x)
        return True

    def _run_beam_search(self, decoder: SphereDecoder, width: int) -> None:
        """Update the incumbent by beam search; depth-first search is slow to revise early decisions."""
        self._update_incumbent(self._local_search(decoder.run_beam_search(width)))
        self.operation_count += len(self._best) * (1_000 + 3 * width)

    def _split_subproblem(
        self, form: gti.UnitForm, bounds: gti.Matrix, mean: gti.Vector, variance: gti.Vector
    ) -> None:
        """Prune the candidates that `bounds` exclude, and branch on the most fractional variable."""
        viable = bounds < self._cutoff
        if not viable.any(axis=1).all():
            return
        table = form.table.copy()
        table[form.free] = rows = _filter_candidates(table[form.free], viable)
        # Weight each variable's relaxed variance by its diagonal cost.
        i = np.where(rows[:, 0] < rows[:, -1], variance * form.cost.diagonal()[1:], -np.inf).argmax()
        values = form.values[i]
        lower = (values <= max(mean[i], values[viable[i]].min())) & (values < values[viable[i]].max())
        for half in (viable[i] & lower, viable[i] & ~lower):
            if half.any():
                child = table.copy()
                child[form.free[i]] = _filter_candidates(form.table[form.free[i]], half)
                self._push_subproblem(float(max(bounds[i, half].min(), bounds.min(axis=1).max())), child)

    def _update_incumbent(self, x: gti.Vector) -> None:
        if (objective := self.problem.objective(x)) < self._objective:
            self._best, self._objective = x, objective
            self._cutoff = min(self._cutoff, objective - self.problem.tolerance(x) / 2)

    def _push_subproblem(self, bound: float, table: gti.Matrix) -> None:
        heapq.heappush(self._open, (bound, next(self._serial), table))

    def _get_lower_bound(self) -> float:
        return min(self._open[0][0], self._cutoff) if self._open else self._cutoff

    def _is_budget_exhausted(self) -> bool:
        return self.operation_count >= self._operation_limit or self.budget.expired


def _estimate_iteration_cost(iterate: InteriorPoint) -> int:
    """Return the cost of one step of `iterate` in decoder nodes, allowing for inequality constraints."""
    return estimate_step_cost((len(iterate.X) + len(iterate.y)) // 2)


def _filter_candidates(rows: gti.Matrix, mask: gti.Mask) -> gti.Matrix:
    """Return the candidates of each row that are in `mask`, sorted and padded with the last one."""
    last = np.where(mask, rows, -np.inf).max(axis=-1, keepdims=True)
    return np.sort(np.where(mask, rows, last), axis=-1)
