"""A primal-dual interior-point method for `LiftedProgram`.

It is the method of Helmberg, Rendl, Vanderbei and Wolkowicz with Mehrotra's predictor-corrector step. Each
constraint involves only X_ii and X_0i, so the Newton system is assembled from entries of X and Z⁻¹ without a
matrix product. Every dual iterate is feasible, so its objective is a valid lower bound.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

import gti_framework as gti

MAX_ITERATIONS = 80
# The target duality gap, relative to the objective and to the largest cost entry.
RELATIVE_GAP = 1e-8
ABSOLUTE_GAP = 1e-11
# If rounding error stalls the iteration, a gap within this factor of the target counts as converged.
ACCEPTABLE_GAP_FACTOR = 1e3
# The trial step lengths, and the fraction of the first feasible one that is taken.
STEP_LENGTHS = (1.05, 1.0, 0.92, 0.8, 0.65, 0.5, 0.35, 0.2, 0.1, 0.03, 0.01, 0.001)
STEP_FRACTION = 0.95


@dataclass(frozen=True)
class Direction:
    """A search direction: primal (X and the surplus of the inequalities) and dual (y and Z)."""

    X: gti.Matrix
    surplus: gti.Vector
    y: gti.Vector
    Z: gti.Matrix


class InteriorPoint:
    """The iterates X ≻ 0 and Z = cost − Σ y_k A_k ≻ 0 of `program`."""

    def __init__(self, program: gti.LiftedProgram) -> None:
        self.program = program
        self._inequalities = slice(program.n_equalities, None)
        self._size = float(np.abs(program.cost).max()) or 1.0
        self.X = np.diag(program.ceilings)
        self.y = np.zeros(len(program.index))
        self.y[self._inequalities] = self._size / 10
        self._surplus = np.ones(len(self.y) - program.n_equalities)
        # Choose the multipliers of the diagonal bounds so that Z is diagonally dominant.
        dominant = 1.1 * np.abs(program.slack(self.y)).sum(axis=1) + self._size / 10
        self.y[program.caps] -= dominant / program.square[program.caps]
        self.Z = program.slack(self.y)

    @property
    def bound(self) -> float:
        return float(self.program.bound @ self.y)

    @property
    def gap(self) -> float:
        """The complementarity gap, which equals the duality gap at a primal feasible point."""
        return float(np.vdot(self.X, self.Z) + self._surplus @ self.y[self._inequalities])

    def has_converged(self, factor: float) -> bool:
        """Return whether the gap and the primal residual are within `factor` times their tolerances."""
        residual = self.program.measure(self.X) - self.program.bound
        residual[self._inequalities] -= self._surplus
        target_gap = RELATIVE_GAP * abs(self.bound) + ABSOLUTE_GAP * self._size * len(self.X)
        return bool(self.gap <= factor * target_gap and np.abs(residual).max() <= factor * 1e-8)

    def take_step(self) -> bool:
        """Take one predictor-corrector step. Return False if rounding error prevents progress."""
        multipliers = self.y[self._inequalities]
        upper, singular = lapack.dpotrf(self.Z)
        half = lapack.dpotri(upper, overwrite_c=True)[0]
        inverse = half + half.T - np.diag(half.diagonal())
        system, indefinite = lapack.dpotrf(self._compute_schur_complement(inverse), overwrite_a=True)
        if singular or indefinite:
            return False

        predictor = self._compute_direction(
            system, inverse, np.zeros_like(inverse), np.zeros_like(multipliers)
        )
        primal, dual = self._compute_step_lengths(predictor, STEP_LENGTHS[1::2])
        predicted_gap = np.vdot(self.X + primal * predictor.X, self.Z + dual * predictor.Z)
        predicted_gap += (self._surplus + primal * predictor.surplus) @ (
            multipliers + dual * predictor.y[self._inequalities]
        )
        gap = self.gap
        mu = np.clip((predicted_gap / gap) ** 2, 0.02, 1) * gap / (len(self.X) + len(multipliers))

        direction = self._compute_direction(
            system,
            inverse,
            mu * inverse - self._multiply_slack(predictor.X, predictor.Z) @ inverse,
            (mu - predictor.surplus * predictor.y[self._inequalities]) / multipliers,
        )
        primal, dual = (
            STEP_FRACTION * length for length in self._compute_step_lengths(direction, STEP_LENGTHS)
        )
        self.X = self.X + primal * direction.X
        self._surplus = self._surplus + primal * direction.surplus
        self.y = self.y + dual * direction.y
        self.Z = self.program.slack(self.y)
        return primal + dual > 0

    def _compute_schur_complement(self, inverse: gti.Matrix) -> gti.Matrix:
        """Return all tr(A_k X A_l Z⁻¹), where A_k is the symmetric part of e_i (square·e_i + linear·e_0)ᵀ."""
        i, square, linear = self.program.index, self.program.square, self.program.linear
        X, Y = self.X, inverse
        system = (X * Y)[i][:, i] * np.outer(square, square)
        if linear.any():
            mixed = (X * Y[0][:, None] + Y * X[0][:, None])[i][:, i] * np.outer(square, linear / 2)
            crossed = np.outer(X[0], Y[0])
            borders = (X * Y[0, 0] + Y * X[0, 0] + crossed + crossed.T)[i][:, i]
            system += mixed + mixed.T + borders * np.outer(linear / 2, linear / 2)
        inequalities = np.arange(len(i))[self._inequalities]
        system[inequalities, inequalities] += self._surplus / self.y[self._inequalities]
        # Regularize, because the system is singular at a degenerate optimum.
        system.flat[:: len(i) + 1] *= 1 + 1e-14
        return system

    def _compute_direction(
        self, system: gti.Matrix, inverse: gti.Matrix, target: gti.Matrix, surplus_target: gti.Vector
    ) -> Direction:
        """Solve the Newton system: the constraints, X + ΔX + X ΔZ Z⁻¹ = `target`, and its surplus analog."""
        right = self.program.bound - self.program.measure(target)
        right[self._inequalities] += surplus_target
        dy = lapack.dpotrs(system, right)[0]
        dZ = -self.program.combine(dy)
        new_X = target - self._multiply_slack(self.X, dZ) @ inverse
        surplus = surplus_target - self._surplus * (1 + dy[self._inequalities] / self.y[self._inequalities])
        return Direction((new_X + new_X.T) / 2 - self.X, surplus, dy, dZ)

    @staticmethod
    def _multiply_slack(matrix: gti.Matrix, dZ: gti.Matrix) -> gti.Matrix:
        """Return `matrix` · `dZ`, where `dZ` is zero outside its diagonal, row 0 and column 0."""
        product = matrix * dZ.diagonal()
        if dZ[0, 1:].any():
            product += np.outer(matrix[:, 0], dZ[0])
            product[:, 0] = matrix @ dZ[0]
        return product

    def _compute_step_lengths(self, direction: Direction, lengths: tuple[float, ...]) -> tuple[float, float]:
        return (
            _find_longest_step(lengths, self.X, direction.X, self._surplus, direction.surplus),
            _find_longest_step(
                lengths, self.Z, direction.Z, self.y[self._inequalities], direction.y[self._inequalities]
            ),
        )


def _find_longest_step(
    lengths: tuple[float, ...], matrix: gti.Matrix, change: gti.Matrix, vector: gti.Vector, slope: gti.Vector
) -> float:
    """Return the first of `lengths` that keeps `matrix` positive definite and `vector` positive, or zero."""
    steepest = (-slope / vector).max(initial=0)
    for length in lengths:
        if length * steepest < 1:
            _, indefinite = lapack.dpotrf((matrix + length * change).T, overwrite_a=True, clean=False)
            if not indefinite:
                return length
    return 0.0


def solve_lifted(program: gti.LiftedProgram, budget: gti.Budget) -> gti.Solution:
    """Iterate on `program` until it converges, stalls or exceeds `budget`."""
    iterate = InteriorPoint(program)
    for _ in range(MAX_ITERATIONS):
        gap = iterate.gap
        if budget.expired or iterate.has_converged(1) or not iterate.take_step():
            break
        if iterate.gap > 0.8 * gap and iterate.has_converged(ACCEPTABLE_GAP_FACTOR):
            break
    objective, bound = float(np.vdot(program.cost, iterate.X)), program.certified_bound(iterate.y)
    if iterate.has_converged(ACCEPTABLE_GAP_FACTOR):
        return gti.Solution(iterate.X, objective, bound, "optimal", iterate.y)
    return gti.Solution(
        iterate.X, objective, bound, "time_limit" if budget.expired else "feasible", iterate.y
    )
