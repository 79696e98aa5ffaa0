"""SigMatch: symmetric least-squares regression of each node on the others."""

import numpy as np
from pydantic import NonNegativeFloat

import gti_framework as gti
from gti_plugins.estimators import convex


class SigMatch(gti.Estimator):
    """Signal matching: the symmetric S that best predicts x from Sx. It is biased at any sample size.

    Minimises tr((I − S) C (I − S)ᵀ) + l1 · Σ|S_ij|, with C divided by its median variance.
    """

    name = "sigmatch"
    honours = convex.SUPPORTED_SETTINGS

    class Options(gti.Options):
        l1: NonNegativeFloat = 0.0

    def fit(self, data: gti.Moments, context: gti.Context) -> gti.Estimate:
        import cvxpy as cp

        variances, basis = np.linalg.eigh(data.covariance / np.median(np.diag(data.covariance)))
        root = basis * np.sqrt(variances.clip(0))
        minimize = convex.Minimizer(context)
        S = convex.make_hollow_symmetric(len(root))
        cost = cp.sum_squares(root - S @ root)
        if self.options.l1:
            cost += self.options.l1 * cp.sum(cp.abs(S))
        return gti.Estimate(
            convex.threshold_small_entries(minimize(cost, S), scale=1.0),
            directed=False,
            description="undirected SEM by signal matching",
            notes=[
                "SigMatch is biased: its weights do not approach the true ones as samples are added.",
                *minimize.notes,
            ],
        )


@gti.hookimpl
def gti_estimators() -> list[type[gti.Estimator]]:
    return [SigMatch]
