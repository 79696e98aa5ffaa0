"""Maximum likelihood on a fixed set of edges, by Newton's method."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.selection import tuning
from gti_framework.selection.covariance import MACHINE_EPSILON
from gti_framework.selection.likelihood import SQRT_EPSILON, Edges, Evaluation, Likelihood
from gti_framework.selection.operation_budget import OperationBudget

RIDGES = np.geomspace(1e-14, 1, 8)


class Cholesky:
    """The lower Cholesky factor L of a Hessian or an information matrix."""

    def __init__(self, lower: Matrix) -> None:
        self.lower = lower

    @classmethod
    def try_factorize(cls, matrix: Matrix) -> Cholesky | None:
        """Factorize `matrix` from its upper triangle; return None if it is not positive definite."""
        lower, failed = lapack.dpotrf(matrix.T, lower=True)
        return None if failed else cls(lower)

    @classmethod
    def factorize_with_ridge(cls, matrix: Matrix) -> Cholesky:
        """Factorize `matrix` plus the smallest sufficient ridge of `RIDGES`. Overwrites its diagonal."""
        diagonal = np.abs(matrix.diagonal())
        diagonal += MACHINE_EPSILON**2 * diagonal.max() or 1.0
        for ridge in RIDGES:
            matrix.flat[:: len(matrix) + 1] = diagonal * (1 + ridge)
            if factor := cls.try_factorize(matrix):
                return factor
        return cls(np.diag(np.sqrt(diagonal)))

    @property
    def log_det(self) -> float:
        return 2 * float(np.log(self.lower.diagonal()).sum())

    def solve_system(self, vector: Vector) -> Vector:
        return lapack.dpotrs(self.lower, vector, lower=True)[0]

    def solve_triangular(self, columns: Matrix, transposed: bool = False) -> Matrix:
        """Return L⁻¹·columns or, if `transposed`, L⁻ᵀ·columns."""
        return lapack.dtrtrs(self.lower, columns, lower=True, trans=transposed)[0]

    def compute_inverse(self) -> Matrix:
        triangle = lapack.dpotri(self.lower, lower=True)[0]
        inverse = triangle + triangle.T
        inverse.flat[:: len(inverse) + 1] = triangle.diagonal()
        return inverse


def maximize_likelihood(
    likelihood: Likelihood,
    shift: Matrix,
    edges: Edges,
    budget: OperationBudget,
    loss_cutoff: float = math.inf,
    compute_score_gap: Callable[[float], float] = lambda loss: 0.0,
) -> Evaluation:
    """Optimize the weights of `edges` by Newton steps with backtracking; other entries of `shift` are fixed.

    Where the Hessian is indefinite, its semidefinite approximation is used. The iteration ends early if the
    loss is unlikely to fall below `loss_cutoff`. `compute_score_gap(loss)` is the score's excess over the
    best so far, and the tolerance grows with it.
    """
    point, weight, tolerance = likelihood.at(shift), math.inf, tuning.NEWTON_TOLERANCE
    factor: Cholesky | None = None
    for iteration in range(tuning.MAX_ITERATIONS if len(edges[0]) and np.isfinite(point.loss) else 0):
        if budget.expired or not budget.can_finish_before_deadline(len(edges[0])):
            break
        gradient = point.gradient[edges]
        # Near convergence, the previous factorization is reused.
        if factor is None or weight * gradient @ factor.solve_system(gradient) > tolerance:
            budget.record_newton_step(likelihood.n_nodes, len(gradient))
            factor = Cholesky.try_factorize(point.hessian(edges)) or Cholesky.factorize_with_ridge(
                point.hessian(edges, definite=True)
            )
        direction = -factor.solve_system(gradient)
        decrement = -direction @ gradient
        if iteration > 1 and point.loss - tuning.EXTRAPOLATION_STEPS * decrement > loss_cutoff:
            break
        step, step_size = likelihood.spread(direction, edges), 1.0
        while True:
            budget.record_evaluation()
            trial = likelihood.at(point.apply_step(step_size * step))
            if (
                trial.loss
                < point.loss - tuning.ARMIJO_FRACTION * step_size * decrement + likelihood.resolution
            ):
                break
            step_size /= 2
            if step_size < SQRT_EPSILON:
                return point
        decrease, point = point.loss - trial.loss, trial
        weight = likelihood.sharpness(point.loss)
        tolerance = tuning.NEWTON_TOLERANCE + tuning.SCORE_GAP_TOLERANCE * max(
            compute_score_gap(point.loss), 0
        )
        if weight * (decrement if step_size == 1 else tuning.EXTRAPOLATION_STEPS * decrease) < tolerance:
            break
    return point
