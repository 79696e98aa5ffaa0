"""The semidefinite relaxations of discrete least squares: `sdr` and `convex-hull`."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.base.errors import SolverError, SolverRuntimeError
from gti_framework.base.options import Options as BaseOptions
from gti_framework.core.components import Relaxation, Solve
from gti_framework.core.hookspecs import hookimpl
from gti_framework.core.problem import Problem, Solution
from gti_framework.data.base import Data
from gti_framework.optimization.local_search import LocalSearch
from gti_framework.optimization.problems import DiscreteLeastSquares, LiftedProgram
from gti_framework.optimization.unit_form import UnitForm

# Local search starts from this many of the best rounded points.
LOCAL_SEARCH_START_COUNT = 8


class ConvexHull(Relaxation):
    """Relaxes (1, z)(1, z)ᵀ to a positive semidefinite matrix, then applies randomized rounding.

    Each (z_i, z_i²) is constrained to the convex hull of the points (c, c²) of its candidates c.
    """

    name = "convex-hull"
    specificity = 1
    accepts = (DiscreteLeastSquares,)
    produces = LiftedProgram

    class Options(BaseOptions):
        samples: Annotated[int, Field(ge=0, description="Gaussian samples to round.")] = 200
        seed: Annotated[int, Field(ge=0, description="Seed of those samples.")] = 0
        local_search: bool = Field(True, description="Improve the best rounded points by local search.")

    def solve(self, problem: DiscreteLeastSquares, solve_convex: Solve) -> Solution:
        form = UnitForm(problem)
        lifted = form.lifted()
        try:
            relaxed = solve_convex(lifted)
        except SolverRuntimeError:
            raise
        except SolverError:
            # The relaxation is feasible and bounded, so the solver timed out or failed numerically.
            # Rounding still yields a feasible point, and zero is a valid lower bound.
            relaxed = Solution(np.eye(len(lifted.cost)), math.nan)
        timed_out = relaxed.status == "time_limit"

        points = form.restore(self._sample_points(relaxed.x, len(lifted.cost)))
        costs = ((points @ problem.matrix.T - problem.target) ** 2).sum(axis=1)
        distinct = np.unique(costs, return_index=True)[1]
        starts = points[distinct[: 1 if timed_out else LOCAL_SEARCH_START_COUNT]]
        x = starts[0]
        if self.options.local_search:
            x = min(map(LocalSearch(problem), starts), key=problem.objective)

        if not len(form.free):
            return problem.solution(x, math.inf)
        bound = max(
            lifted.certified_bound(relaxed.dual),
            lifted.certified_bound(_compute_complementary_dual(form, lifted, x)),
        )
        return problem.solution(x, form.scale * bound, timed_out)

    def _sample_points(self, X: Matrix, order: int) -> Matrix:
        """Return real-valued points z, one per row, sampled with the second moments `X`."""
        if np.shape(X) != (order, order) or not np.isfinite(X).all():
            X = np.eye(order)
        spectrum, basis = np.linalg.eigh(X)
        root = basis * np.sqrt(np.maximum(spectrum, 0))
        normal = np.random.default_rng(self.options.seed).standard_normal((self.options.samples, order))
        draws = np.vstack([root[:, -1], normal @ root.T])
        # Sign variables only need each draw multiplied by the sign of its first entry. Other candidates also
        # need the magnitude, which conditioning on a first entry of one provides.
        signed = draws * np.where(draws[:, :1] < 0, -1, 1)
        conditioned = draws + (1 - draws[:, :1]) * X[0]
        return np.vstack([X[0], signed, conditioned])[:, 1:]


class SemidefiniteRelaxation(ConvexHull):
    """The special case of two candidates per variable, in which the constraints reduce to diag X = 1."""

    name = "sdr"
    specificity = 2

    def refusal(self, task: Data | Problem) -> str | None:
        if isinstance(task, DiscreteLeastSquares) and task.table.shape[1] > 2:
            return "it supports at most two candidates per variable; 'convex-hull' supports any number"
        return super().refusal(task)


def _compute_complementary_dual(form: UnitForm, lifted: LiftedProgram, x: Vector) -> Vector | None:
    """Return the multipliers that prove the sign vector `x` optimal if the relaxation is tight.

    They follow from complementary slackness, so they do not depend on the solver's accuracy. Returns None if
    a variable has more than two candidates.
    """
    if lifted.n_equalities < len(lifted.index):
        return None
    signs = np.append(1, np.where(x == form.table[:, 0], -1, 1)[form.free])
    return signs * (lifted.cost @ signs)


@hookimpl
def gti_relaxations() -> list[type[Relaxation]]:
    return [SemidefiniteRelaxation, ConvexHull]
