"""Local search for discrete least squares, over changes of one or two variables."""

from functools import cached_property

import numpy as np

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.optimization.problems import DiscreteLeastSquares

# Two-variable moves are formed from this many lowest-cost single moves, which bounds the cost of a step.
MAX_PAIRED_MOVES = 256


class LocalSearch:
    """Steepest descent over changes of one variable, or of two variables together.

    Calling it with a point of shape (N,) returns a local minimum whose objective is no larger.

    Parameters
    ----------
    problem : DiscreteLeastSquares
        The problem that defines the objective and the candidates.
    """

    def __init__(self, problem: DiscreteLeastSquares) -> None:
        self.problem = problem

    @cached_property
    def _gram(self) -> Matrix:
        return self.problem.matrix.T @ self.problem.matrix

    def __call__(self, x: Vector) -> Vector:
        """Return the local minimum, shape (N,), that descent from `x` reaches."""
        objective = self.problem.objective(x)
        # A decrease predicted from the Gram matrix can be rounding error, so recompute the objective.
        while (candidate := self._take_steepest_steps(x)) is not None and (
            candidate_objective := self.problem.objective(candidate)
        ) < objective:
            x, objective = candidate, candidate_objective
        return x

    def _take_steepest_steps(self, start: Vector) -> Vector | None:
        """Take at most N steepest-descent steps from `start`. Return None if it is a local minimum."""
        W, table, x = self.problem.matrix, self.problem.table, start.copy()
        gradient, curvatures = 2 * (W @ x - self.problem.target) @ W, self._gram.diagonal()[:, None]
        for _ in x:
            steps = table - x[:, None]
            moves = self._select_moves(steps, steps * (gradient[:, None] + steps * curvatures))
            if not len(moves):
                break
            variables = moves // table.shape[1]
            x[variables] = table.flat[moves]
            gradient += 2 * steps.flat[moves] @ self._gram[variables]
        return None if np.array_equal(x, start) else x

    def _select_moves(self, steps: Matrix, changes: Matrix) -> Indices:
        """Return the flat table indices of the best improving single move, else the best pair, else none."""
        if changes.min() < 0:
            return np.array([changes.argmin()])
        moves = np.flatnonzero(steps)
        moves = moves[np.argsort(changes.flat[moves])[:MAX_PAIRED_MOVES]]
        i, step, change = moves // steps.shape[1], steps.flat[moves], changes.flat[moves]
        paired = self._gram[i][:, i] * np.outer(2 * step, step) + change + change[:, None]
        paired[i == i[:, None]] = 0
        if paired.min(initial=0) >= 0:
            return moves[:0]
        return moves[list(divmod(paired.argmin(), len(moves)))]
