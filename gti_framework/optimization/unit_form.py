"""The normalized form of a discrete least-squares problem, and its semidefinite relaxation."""

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.optimization.problems import DiscreteLeastSquares, LiftedProgram


class UnitForm:
    """`problem` as: minimize scale · ‖matrix · (1, z)‖², where the candidates of each z_i span [−1, 1].

    Variables with one candidate or a zero column are eliminated, and the columns of `matrix` have a mean
    squared norm of one. A solver's absolute tolerances therefore have the same meaning for every problem.

    Parameters
    ----------
    problem : DiscreteLeastSquares
        The original problem.
    table : array, shape (N, P), optional
        A subset of the candidates, in the layout of `problem.table`. By default all of them.

    Attributes
    ----------
    free : array of int, shape (n,)
        The indices of the remaining variables.
    values : array, shape (n, P)
        Their normalized candidates, sorted. Shorter rows are padded with their last entry.
    matrix : array, shape (M, 1 + n)
        The constant column, followed by the columns of the free variables.
    cost : array, shape (1 + n, 1 + n)
        The Gram matrix of `matrix`.
    scale : float
        The original objective divided by the normalized one.
    """

    def __init__(self, problem: DiscreteLeastSquares, table: Matrix | None = None) -> None:
        self.problem = problem
        self.table = problem.table if table is None else table
        low, high = self.table[:, 0], self.table[:, -1]
        self.free = np.flatnonzero((low < high) & problem.matrix.any(axis=0))
        self._radius = (high - low)[self.free] / 2
        self._center = low.copy()
        self._center[self.free] += self._radius
        self.values = (self.table - low[:, None])[self.free] / self._radius[:, None] - 1

        columns = np.column_stack(
            [problem.matrix @ self._center - problem.target, problem.matrix[:, self.free] * self._radius]
        )
        self.scale = float(np.vdot(columns, columns)) / columns.shape[1] or 1.0
        self.matrix = columns / np.sqrt(self.scale)
        self.cost = self.matrix.T @ self.matrix

    def restore(self, z: Vector) -> Vector:
        """Return the feasible point of the original problem that is nearest to `z`, shape (n,) or (K, n)."""
        x = np.tile(self._center, (*z.shape[:-1], 1))
        x[..., self.free] += self._radius * z
        return self.problem.nearest(x)

    def lifted(self) -> LiftedProgram:
        """Return the convex-hull relaxation, in which X replaces (1, z)(1, z)ᵀ.

        A variable with two candidates has X_ii = 1. Any other has X_ii ≤ 1 and, for each pair of adjacent
        candidates c and d, the lifted form of (z − c)(z − d) ≥ 0.
        """
        is_distinct = np.diff(self.values, axis=1) > 0
        is_multivalued = is_distinct.sum(axis=1) > 1
        fixed, capped = np.append(0, 1 + np.flatnonzero(~is_multivalued)), 1 + np.flatnonzero(is_multivalued)
        rows, columns_of_pairs = np.nonzero(is_distinct & is_multivalued[:, None])
        c, d = self.values[rows, columns_of_pairs], self.values[rows, columns_of_pairs + 1]
        signs = np.repeat([1.0, -1.0], [len(fixed), len(capped)])
        return LiftedProgram(
            cost=self.cost,
            index=np.concatenate([fixed, capped, 1 + rows]),
            square=np.append(signs, np.ones(len(rows))),
            linear=np.append(np.zeros(len(signs)), -(c + d)),
            bound=np.append(signs, -c * d),
            n_equalities=len(fixed),
        )
