"""SpecTemp (Segarra, Marques, Mateos and Ribeiro, 2017)."""

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

import gti_framework as gti
from gti_plugins.estimators import convex
from gti_plugins.estimators.correlation import normalize_diagonal

# At the minimum ε the feasible set has no interior, which conic solvers require.
ABSOLUTE_MARGIN = 1e-6


class SpecTemp(gti.Estimator):
    """Spectral templates: the sparsest nonnegative graph that has the eigenvectors U of the covariance.

    Minimizes Σ S_ij subject to ‖S − U diag(λ) Uᵀ‖_F ≤ ε, with one node's degree fixed to 1. By default ε is
    1 + `room` times its minimum feasible value. Each reweighting solves again with S_ij weighted by
    1/(S_ij + δ·max S). With `laplacian`, the constraint applies to the Laplacian of S.
    """

    name = "spectemp"
    honours = convex.SUPPORTED_SETTINGS
    recovers = "shape"

    class Options(gti.Options):
        epsilon: NonNegativeFloat | None = None
        room: PositiveFloat = 0.01
        reweightings: NonNegativeInt = 3
        delta: PositiveFloat = 0.01
        laplacian: bool = False

    def fit(self, data: gti.Moments, context: gti.Context) -> gti.Estimate:
        import cvxpy as cp
        from scipy.linalg import khatri_rao

        n = len(data.nodes)
        templates = np.linalg.eigh(data.covariance)[1]
        minimize = convex.Minimizer(context)
        S = convex.make_hollow_symmetric(n, nonnegative=True)
        operator = cp.diag(cp.sum(S, axis=0)) - S if self.options.laplacian else S
        distance = cp.norm(cp.vec(operator, order="C") - khatri_rao(templates, templates) @ cp.Variable(n))
        # The paper fixes the first node's degree, but that node may be isolated. Use the most correlated one.
        anchor = np.argmax(np.abs(normalize_diagonal(data.covariance)).sum(axis=0))
        unit_degree = cp.sum(S[anchor]) == 1

        epsilon = self.options.epsilon
        if epsilon is None:
            min_distance = float(minimize(distance, distance, unit_degree))
            epsilon = min_distance * (1 + self.options.room) + ABSOLUTE_MARGIN
        shift = minimize(cp.sum(S), S, unit_degree, distance <= epsilon)
        for _ in range(self.options.reweightings):
            if context.budget.expired:
                break
            floor = self.options.delta * shift.max()
            weighted = cp.sum(cp.multiply(floor / (shift.clip(0) + floor), S))
            shift = minimize(weighted, S, unit_degree, distance <= epsilon)
        return gti.Estimate(
            convex.threshold_small_entries(shift.clip(0)),
            directed=False,
            description="non-negative graph from spectral templates",
            notes=[
                f"SpecTemp does not identify the scale: the weights at node {data.nodes[anchor]} sum to 1.",
                *minimize.notes,
            ],
        )


@gti.hookimpl
def gti_estimators() -> list[type[gti.Estimator]]:
    return [SpecTemp]
