"""The polynomial graphical lasso (Buciulea, Ying, Marques and Palomar, 2024)."""

import numpy as np
from pydantic import PositiveFloat, PositiveInt

import gti_framework as gti
from gti_plugins.estimators import convex

TOLERANCE = 1e-4
MAX_ADMM_ITERATIONS = 500


class PolynomialGraphicalLasso(gti.Estimator):
    """Polynomial graphical lasso: a sparse non-negative graph that commutes with the precision matrix.

    Minimises tr(CΘ) − log det Θ + (coupling/2)·‖ΘS − SΘ‖²_F + l1·Σ S_ij, every degree at least 1, over
    S and Θ in turn. C is scaled so that its inverse has unit norm.
    """

    name = "pgl"
    honours = convex.SUPPORTED_SETTINGS
    recovers = "shape"

    class Options(gti.Options):
        l1: PositiveFloat = 1e-3
        coupling: PositiveFloat = 100.0
        max_iterations: PositiveInt = 10

    def fit(self, data: gti.Moments, context: gti.Context) -> gti.Estimate:
        # Any variance of the row mean keeps the eigenvectors, which are all that identifies the graph.
        covariance: gti.Matrix = data.covariance + data.has_constant_row_sum * data.variances.mean()
        spectrum = np.linalg.eigvalsh(covariance)
        if spectrum[0] <= 1e-14 * spectrum[-1]:
            raise gti.InputError("pgl needs a covariance of full rank, and so more samples than nodes")
        covariance /= spectrum[0]
        precision = np.linalg.inv(covariance)
        minimize = convex.Minimizer(context)
        coupling = self.options.coupling
        shift = _update_shift(precision, coupling / self.options.l1, minimize)
        for iteration in range(1, self.options.max_iterations):
            if context.budget.expired:
                break
            context.progress("alternating", iteration, self.options.max_iterations)
            precision = update_precision(covariance, shift, coupling, precision)
            previous, shift = shift, _update_shift(precision, coupling / self.options.l1, minimize)
            if np.linalg.norm(shift - previous) <= TOLERANCE * np.linalg.norm(shift):
                break
        return gti.Estimate(
            convex.threshold_small_entries(shift.clip(0)),
            directed=False,
            description="non-negative graph by the polynomial graphical lasso",
            notes=[
                "PGL does not identify the scale: the weights at every node sum to at least 1.",
                *minimize.notes,
            ],
        )


def _update_shift(precision: gti.Matrix, commutator_weight: float, minimize: convex.Minimizer) -> gti.Matrix:
    import cvxpy as cp

    S = convex.make_hollow_symmetric(len(precision), nonnegative=True)
    # The commutator is antisymmetric, so its upper triangle holds half of its squared norm.
    half_commutator = cp.sum_squares(cp.upper_tri(precision @ S - S @ precision))
    return minimize(commutator_weight * half_commutator + cp.sum(S), S, cp.sum(S, axis=0) >= 1)


def update_precision(
    covariance: gti.Matrix, shift: gti.Matrix, coupling: float, start: gti.Matrix
) -> gti.Matrix:
    """Return the Θ that minimizes tr(CΘ) − log det Θ + (coupling/2)·‖ΘS − SΘ‖²_F, by ADMM from `start`.

    In the eigenbasis of S the last term is Σ (λ_i − λ_j)² Θ_ij², so both ADMM updates have a closed form.
    """
    spectrum, basis = np.linalg.eigh(shift)
    commutator_weight = coupling * np.subtract.outer(spectrum, spectrum) ** 2
    rotated, commuting = basis.T @ covariance @ basis, basis.T @ start @ basis
    penalty, dual = np.median(np.linalg.eigvalsh(covariance)) ** 2, np.zeros_like(shift)
    for _ in range(MAX_ADMM_ITERATIONS):
        d, Q = np.linalg.eigh(penalty * (commuting - dual) - rotated)
        # The positive root of penalty·θ² − dθ = 1, in a form without cancellation when d ≪ 0.
        precision = Q * (np.exp(np.arcsinh(d / (2 * np.sqrt(penalty)))) / np.sqrt(penalty)) @ Q.T
        previous, commuting = commuting, (precision + dual) * penalty / (penalty + commutator_weight)
        dual += precision - commuting
        if max(np.abs(precision - commuting).max(), np.abs(commuting - previous).max()) < 1e-8:
            break
    return basis @ precision @ basis.T


@gti.hookimpl
def gti_estimators() -> list[type[gti.Estimator]]:
    return [PolynomialGraphicalLasso]
