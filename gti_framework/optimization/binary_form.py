"""The binary formulation of discrete least squares, shared by all mixed-integer backends."""

import numpy as np

from gti_framework.base.arrays import Vector
from gti_framework.core.problem import Solution
from gti_framework.optimization.local_search import LocalSearch
from gti_framework.optimization.problems import ConicProgram, DiscreteLeastSquares
from gti_framework.optimization.unit_form import UnitForm

# Solvers prune with an absolute tolerance of about this value. Scaling the objective up separates near-ties.
PRUNING_TOLERANCE = 1e-6
OBJECTIVE_SCALE = 1e4


class BinaryForm:
    """`problem` as: minimize scale · ‖matrix · u − target‖² over binary u, u[successors] ≤ u[successors − 1].

    Each entry of u moves one variable from a candidate to the next, so P candidates need P − 1 entries.
    `is_empty` is True if u has no entries.
    """

    def __init__(self, problem: DiscreteLeastSquares) -> None:
        self._unit = UnitForm(problem)
        increments = np.diff(self._unit.values, axis=1)
        self._variables, candidate_indices = np.nonzero(increments)
        self._increments = increments[self._variables, candidate_indices]
        self.successors = np.flatnonzero(np.diff(self._variables) == 0) + 1

        columns = self._unit.matrix * np.sqrt(OBJECTIVE_SCALE)
        self.matrix = columns[:, 1 + self._variables] * self._increments
        self.target = columns[:, 1:].sum(axis=1) - columns[:, 0]
        self.scale = self._unit.scale / OBJECTIVE_SCALE
        self.is_empty = not len(self._variables)

    def to_conic_program(self) -> ConicProgram:
        """Return the mixed-integer cone program that minimizes ‖matrix · u − target‖, not its square.

        The norm has no constant term, so the solver's relative gap refers to the true objective.
        """
        import cvxpy as cp

        u = cp.Variable(self.matrix.shape[1], boolean=True)
        # The triangular factor gives the same norm with at most one row more than u has entries.
        R = np.linalg.qr(np.column_stack([self.matrix, self.target]), mode="r")
        ordering = [u[self.successors] <= u[self.successors - 1]] if len(self.successors) else []
        return ConicProgram(cp.Problem(cp.Minimize(cp.norm(R[:, :-1] @ u - R[:, -1])), ordering), u)

    def make_solution(self, u: Vector | None, bound: float, timed_out: bool) -> Solution:
        """Return the problem's solution, from the solver's point `u`, if any, and its lower `bound`."""
        problem, n = self._unit.problem, len(self._unit.free)
        z = np.zeros(n)
        if u is not None:
            z += np.bincount(self._variables, self._increments * np.round(u), n) - 1
        x = LocalSearch(problem)(self._unit.restore(z))
        # An outlying candidate inflates the scale, until the solver's tolerance hides the other differences.
        if PRUNING_TOLERANCE * self.scale > 1e4 * problem.tolerance(x):
            bound -= PRUNING_TOLERANCE
        return problem.solution(x, bound * self.scale, timed_out)
