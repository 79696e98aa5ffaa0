"""NOTEARS (Zheng, Aragam, Ravikumar and Xing, 2018)."""

import math

import numpy as np
from pydantic import NonNegativeFloat

import gti_framework as gti
from gti_plugins.estimators.cycles import remove_cycles

# The authors' schedule: multiply the penalty by 10 unless h(S) has decreased by a factor of 4.
PENALTY_GROWTH, REQUIRED_DECREASE = 10.0, 0.25
CYCLICITY_TOLERANCE, MAX_PENALTY, MAX_ROUNDS = 1e-8, 1e16, 100


class NoTears(gti.Estimator):
    """NOTEARS: a DAG by least squares under a smooth acyclicity constraint.

    Minimises ½ tr((I − S) C (I − S)ᵀ) + l1·Σ|S_ij| subject to h(S) = tr exp(S∘S) − N = 0, by an
    augmented Lagrangian. Weights below `threshold` are then dropped.
    """

    name = "notears"
    honours = frozenset({"directed", "acyclic", "time_limit"})

    class Options(gti.Options):
        l1: NonNegativeFloat = 0.1
        threshold: NonNegativeFloat = 0.3

    def fit(self, data: gti.Moments, context: gti.Context) -> gti.Estimate:
        shift = np.zeros_like(data.covariance)
        penalty, multiplier, cyclicity, rounds = 1.0, 0.0, math.inf, 0
        while cyclicity > CYCLICITY_TOLERANCE and penalty < MAX_PENALTY and rounds < MAX_ROUNDS:
            context.progress("augmented Lagrangian", rounds)
            trial = self._minimize_lagrangian(data.covariance, shift, penalty, multiplier, context.budget)
            if context.budget.expired:
                shift = trial
                break
            if (trial_cyclicity := _compute_cyclicity(trial)[0]) > REQUIRED_DECREASE * cyclicity:
                penalty *= PENALTY_GROWTH
                if penalty < MAX_PENALTY:
                    continue
            shift, cyclicity, rounds = trial, trial_cyclicity, rounds + 1
            multiplier += penalty * trial_cyclicity
        return gti.Estimate(
            remove_cycles(np.where(np.abs(shift) >= self.options.threshold, shift, 0.0)),
            directed=True,
            description="DAG with equal noise, by NOTEARS",
        )

    def _minimize_lagrangian(
        self, covariance: gti.Matrix, start: gti.Matrix, penalty: float, multiplier: float, budget: gti.Budget
    ) -> gti.Matrix:
        """Solve one subproblem. S is split into its positive and negative parts, which makes ℓ1 smooth."""
        from scipy.optimize import Bounds, minimize

        identity, signs = np.eye(len(start)), np.array([1.0, -1.0])[:, None, None]

        def combine_parts(parts: gti.Vector) -> gti.Matrix:
            return np.subtract(*parts.reshape(2, *start.shape))

        def evaluate_lagrangian(parts: gti.Vector) -> tuple[float, gti.Vector]:
            S = combine_parts(parts)
            h, h_gradient = _compute_cyclicity(S)
            residual = (identity - S) @ covariance
            value = np.sum(residual * (identity - S)) / 2 + (penalty * h / 2 + multiplier) * h
            gradient = (penalty * h + multiplier) * h_gradient - residual
            return value + self.options.l1 * parts.sum(), (signs * gradient + self.options.l1).ravel()

        def stop_at_deadline(_: gti.Vector) -> None:
            if budget.expired:
                raise StopIteration

        bounds = Bounds(0, np.tile(np.where(identity, 0, np.inf).ravel(), 2))
        parts = (signs * start).clip(0).ravel()
        with np.errstate(over="ignore", invalid="ignore"):  # A trial step of the line search may overflow.
            optimum = minimize(
                evaluate_lagrangian,
                parts,
                method="L-BFGS-B",
                jac=True,
                bounds=bounds,
                callback=stop_at_deadline,
            )
        return combine_parts(optimum.x)


def _compute_cyclicity(shift: gti.Matrix) -> tuple[float, gti.Matrix]:
    """Return h(S) = tr exp(S∘S) − N and its gradient."""
    from scipy.linalg import expm

    walks = expm(shift**2)
    return np.trace(walks) - len(shift), 2 * shift * walks.T


@gti.hookimpl
def gti_estimators() -> list[type[gti.Estimator]]:
    return [NoTears]
