"""`Problem` and `Solution`: the interface between models and solvers."""

import math
from dataclasses import dataclass
from typing import Literal

from gti_framework.base.arrays import Matrix, Vector

Status = Literal["optimal", "feasible", "time_limit"]


class Problem:
    """The base class of optimization problems. A plugin may define its own subclass."""

    def describe(self) -> str:
        """Return a description for summaries and error messages, such as "the best DAG on 12 nodes"."""
        return type(self).__name__


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of solving a problem.

    Attributes
    ----------
    x : array
        The point, in the form that the problem defines.
    objective : float
        The objective at `x`.
    lower_bound : float
        A lower bound on the optimal objective.
    status : {"optimal", "feasible", "time_limit"}
        "optimal" only if optimality is proved or, for a convex program, the solver converged.
    dual : array, optional
        The Lagrange multipliers, if the problem defines them.
    backend, relaxation, seconds
        The components that solved it, and the wall time. The core sets these and the next four fields.
    problem : str
        The problem's description.
    refuted : tuple of str
        The solver's claims that failed verification. They have been removed from the fields above.
    scale : float, optional
        The magnitude of the objective, which normalizes gaps. None for convex and plugin-defined problems.
    fingerprint : str
        A hash of the problem, set if `scale` is. Solutions with equal fingerprints are comparable.
    message : str
        The solver's reason for stopping without a proof, if that was not the time limit.
    """

    x: Matrix
    objective: float
    lower_bound: float = -math.inf
    status: Status = "feasible"
    dual: Vector | None = None
    backend: str = ""
    relaxation: str = "none"
    seconds: float = 0.0
    problem: str = ""
    refuted: tuple[str, ...] = ()
    scale: float | None = None
    fingerprint: str = ""
    message: str = ""

    @property
    def gap(self) -> float:
        """The absolute optimality gap, objective − lower_bound; infinite if there is no bound."""
        return self.objective - self.lower_bound

    @property
    def proved(self) -> bool:
        """Whether a lower bound proves `x` optimal. "optimal" alone can mean converged."""
        return self.status == "optimal" and self.lower_bound > -math.inf


def make_solution(x: Matrix, objective: float, bound: float, tolerance: float, timed_out: bool) -> Solution:
    """Return the `Solution` at `x`. It is optimal if `bound` is within `tolerance` of `objective`."""
    bound = min(float(bound), objective)
    unproved: Status = "time_limit" if timed_out else "feasible"
    return Solution(x, objective, bound, "optimal" if bound >= objective - tolerance else unproved)
