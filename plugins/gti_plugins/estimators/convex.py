"""Variables, solver calls and thresholding for the estimators that solve convex programs."""

from typing import TYPE_CHECKING, Any

import numpy as np

import gti_framework as gti

if TYPE_CHECKING:
    import cvxpy

SUPPORTED_SETTINGS = frozenset({"backend", "time_limit"})
# Conic solvers leave entries this small, relative to the largest, where the optimum has zeros.
ZERO_TOLERANCE = 1e-4


def make_hollow_symmetric(n_nodes: int, nonnegative: bool = False) -> cvxpy.Expression:
    """A symmetric matrix with a zero diagonal, and one variable for each pair of nodes."""
    import cvxpy as cp

    upper = cp.vec_to_upper_tri(cp.Variable(n_nodes * (n_nodes - 1) // 2, nonneg=nonnegative), strict=True)
    return upper + upper.T


class Minimizer:
    """Solves convex programs with the selected backend. `notes` reports a solve that did not converge."""

    def __init__(self, context: gti.Context) -> None:
        self.context = context
        self.notes: list[str] = []

    def __call__(self, cost: Any, output: cvxpy.Expression, *constraints: Any) -> gti.Matrix:
        """Minimize `cost` subject to `constraints`, and return the value of `output`."""
        import cvxpy as cp

        program = cp.Problem(cp.Minimize(cost), list(constraints))
        solution = self.context.solve(gti.ConicProgram(program, output))
        if solution.status == "feasible":
            self.notes = [
                f"The backend {solution.backend!r} stopped before it converged, so this graph may be far "
                "from the method's own. Allow it more iterations, or try another backend."
            ]
        return solution.x


def threshold_small_entries(shift: gti.Matrix, scale: float | None = None) -> gti.Matrix:
    """Zero the entries of `shift` below ZERO_TOLERANCE times `scale`, by default its largest magnitude."""
    return np.where(np.abs(shift) > ZERO_TOLERANCE * (scale or np.abs(shift).max()), shift, 0.0)
