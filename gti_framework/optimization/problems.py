"""The built-in optimization problems other than `BestDAG`, as immutable data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gti_framework.base.arrays import Indices, Matrix, Vector, to_readonly_array
from gti_framework.base.errors import InputError
from gti_framework.core.problem import Problem, Solution, make_solution

if TYPE_CHECKING:
    import cvxpy


@dataclass(frozen=True, eq=False, init=False)
class DiscreteLeastSquares(Problem):
    """Minimize ‖matrix · x − target‖², where each x_i is one of finitely many candidates.

    Parameters
    ----------
    matrix : array, shape (M, N)
        The design matrix, of any rank and scale.
    target : array, shape (M,)
        The right-hand side.
    candidates : N sequences of numbers, optional
        By default −1 and 1 for every variable. They are stored sorted, without duplicates.
    """

    matrix: Matrix
    target: Vector
    candidates: tuple[Vector, ...]

    def __init__(
        self, matrix: ArrayLike, target: ArrayLike, candidates: Sequence[ArrayLike] | None = None
    ) -> None:
        W, b = (
            to_readonly_array(matrix, "the matrix", ndim=2),
            to_readonly_array(target, "the target", ndim=1),
        )
        if W.size == 0 or len(W) != len(b):
            raise InputError(f"matrix must have shape ({len(b)}, N ≥ 1) to match target, not {W.shape}")
        if candidates is None:
            sets = (to_readonly_array([-1, 1], "signs"),) * W.shape[1]
        else:
            sets = tuple(
                np.unique(to_readonly_array(values, "a candidate set", ndim=1)) for values in candidates
            )
        if len(sets) != W.shape[1] or not all(map(len, sets)):
            raise InputError(f"each of the {W.shape[1]} variables needs a set of at least one candidate")
        self.__dict__.update(matrix=W, target=b, candidates=sets)

    def describe(self) -> str:
        what = "signs" if np.isin(self.table, (-1, 1)).all() else "choices among candidates"
        return f"the best {len(self.candidates)} {what}"

    def objective(self, x: Vector) -> float:
        """Return the squared residual norm at `x`, shape (N,)."""
        residual = self.matrix @ x - self.target
        return float(residual @ residual)

    @cached_property
    def table(self) -> Matrix:
        """The candidates as an array of shape (N, P). Shorter rows are padded with their last entry."""
        counts = np.array([len(values) for values in self.candidates])
        indices = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        return np.concatenate(self.candidates)[indices + (counts.cumsum() - counts)[:, None]]

    def nearest(self, point: Vector) -> Vector:
        """Return `point`, shape (N,) or (K, N), rounded to the nearest candidates."""
        indices = np.abs(self.table - point[..., None]).argmin(axis=-1)
        return self.table[np.arange(len(self.table)), indices]

    def tolerance(self, x: Vector) -> float:
        """Return the largest optimality gap at which `x` counts as optimal; it covers rounding error."""
        middle = (self.table[:, 0] + self.table[:, -1]) / 2
        # The magnitude of the terms that cancel in the residual, with the origin at 0 or at `middle`.
        weights = np.einsum("ij,ij->j", self.matrix, self.matrix)
        size = min(
            weights @ x**2 + self.target @ self.target,
            weights @ (self.table[:, -1] - middle) ** 2 + self.objective(middle),
        )
        return 1e-9 * self.objective(x) + 1e-13 * float(size)

    def solution(self, x: Vector, lower_bound: float, timed_out: bool = False) -> Solution:
        """Return the `Solution` at `x`, given a valid `lower_bound`.

        The status is "optimal" if the gap is within `tolerance`. Otherwise it is "time_limit" if
        `timed_out`, and "feasible" if not.
        """
        return make_solution(x, self.objective(x), max(0.0, lower_bound), self.tolerance(x), timed_out)


@dataclass(frozen=True, eq=False)
class LiftedProgram(Problem):
    """Minimize ⟨cost, X⟩ over X ⪰ 0, subject to constraints that each involve only X_ii and X_0i.

    Constraint k is square[k]·X_ii + linear[k]·X_0i ≥ bound[k], with i = index[k]. The first `n_equalities`
    are equalities. A solution's `x` is X, and its `dual` has one multiplier y_k per constraint, signed so
    that cost − Σ y_k A_k ⪰ 0.

    Every X_ii must be bounded above, by an equality or inequality without a linear term.

    Attributes
    ----------
    cost : array, shape (n, n)
        The symmetric cost matrix.
    index : int array, shape (K,)
        The index i of each constraint.
    square, linear, bound : arrays, shape (K,)
        The coefficients and right-hand sides of the constraints.
    n_equalities : int
        The number of leading constraints that are equalities.
    """

    cost: Matrix
    index: Indices
    square: Vector
    linear: Vector
    bound: Vector
    n_equalities: int

    def __post_init__(self) -> None:
        if len(self.caps) != len(self.cost):
            raise InputError("a lifted program needs a constraint that caps each diagonal entry")

    def describe(self) -> str:
        return f"a semidefinite relaxation of order {len(self.cost)}"

    @cached_property
    def caps(self) -> Indices:
        """For each i, the index of the constraint that bounds X_ii from above."""
        is_equality = np.arange(len(self.index)) < self.n_equalities
        capping = np.flatnonzero(
            (self.linear == 0) & np.where(is_equality, self.square != 0, self.square < 0)
        )
        return capping[np.unique(self.index[capping], return_index=True)[1]]

    @property
    def ceilings(self) -> Vector:
        """For each i, the upper bound on X_ii."""
        return self.bound[self.caps] / self.square[self.caps]

    def measure(self, X: Matrix) -> Vector:
        """Return the left-hand sides ⟨A_k, X⟩ of the constraints at `X`, shape (K,)."""
        return self.square * X.diagonal()[self.index] + self.linear / 2 * (X[0] + X[:, 0])[self.index]

    def infeasibility(self, X: Matrix) -> float:
        """Return the largest violation by `X` of a linear constraint or of positive semidefiniteness."""
        shortfall = self.bound - self.measure(X)
        return float(max(*shortfall, *-shortfall[: self.n_equalities], -np.linalg.eigvalsh(X)[0]))

    def combine(self, weights: Vector) -> Matrix:
        """Return the sum of the constraint matrices A_k times `weights`, shape (n, n)."""
        order = len(self.cost)
        total = np.zeros((order, order))
        np.fill_diagonal(total, np.bincount(self.index, weights * self.square, order))
        border = np.bincount(self.index, weights * self.linear, order) / 2
        total[0] += border
        total[:, 0] += border
        return total

    def slack(self, dual: Vector) -> Matrix:
        """Return the slack matrix cost − Σ y_k·A_k at the multipliers y = `dual`, shape (n, n)."""
        return self.cost - self.combine(dual)

    def certified_bound(self, dual: Vector | None) -> float:
        """Return Σ y_k bound_k + λ_min(slack) · tr X, a valid lower bound for any multipliers y = `dual`."""
        if dual is None or not np.isfinite(dual).all():
            return -math.inf
        y = np.concatenate([dual[: self.n_equalities], np.maximum(dual[self.n_equalities :], 0)])
        spectrum = np.linalg.eigvalsh(self.slack(y))
        min_eigenvalue = spectrum[0] - np.finfo(float).eps * np.abs(spectrum).max()
        # tr X is at most the sum of all upper bounds, and at least the sum of those that are equalities.
        trace = (
            self.ceilings.sum() if min_eigenvalue < 0 else self.ceilings[self.caps < self.n_equalities].sum()
        )
        return float(self.bound @ y + min_eigenvalue * trace)


@dataclass(frozen=True, eq=False)
class ConicProgram(Problem):
    """A convex cvxpy problem. A solution's `x` is the value of `variable`.

    It is compiled once, so solving it again with new parameter values is faster.

    Attributes
    ----------
    program : cvxpy.Problem
        The objective and the constraints.
    variable : cvxpy.Expression
        The expression whose value is returned.
    """

    program: cvxpy.Problem
    variable: cvxpy.Expression

    def describe(self) -> str:
        return "a convex program"


@dataclass(frozen=True, eq=False)
class SparseOrthogonalFactor(Problem):
    """Find an orthogonal V for which S(V) = I − L V B is sparse with a zero diagonal.

    With BᵀB = C⁻¹ and LLᵀ the noise covariance, these S are all the graphs that match C exactly.
    A solution's `x` is V.

    Attributes
    ----------
    root : array, shape (N, N)
        B.
    noise_root : array, shape (N, N)
        L.
    symmetric : bool
        Whether S should also be symmetric.
    alpha : float
        The weight of sparsity in the objective.
    """

    root: Matrix
    noise_root: Matrix
    symmetric: bool = False
    alpha: float = 0.1

    def describe(self) -> str:
        return f"the sparsest graph on {len(self.root)} nodes that matches the covariance"

    def shift(self, V: Matrix) -> Matrix:
        """Return S(V) = I − L V B, shape (N, N), for the orthogonal matrix `V`."""
        return np.eye(len(V)) - self.noise_root @ V @ self.root

    def objective(self, V: Matrix, alpha: float | None = None) -> float:
        """Return ‖diag S‖₂ + α Σ|S_ij| at `V`. If given, `alpha` overrides the problem's α."""
        S = self.shift(V)
        return float(np.linalg.norm(np.diag(S)) + (self.alpha if alpha is None else alpha) * np.abs(S).sum())
