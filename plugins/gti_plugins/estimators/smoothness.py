"""Learning a graph from smooth signals (Kalofolias, 2016)."""

import numpy as np
from pydantic import PositiveFloat, PositiveInt

import gti_framework as gti
from gti_plugins.estimators import convex


class Smoothness(gti.Estimator):
    """Smooth signals: a nonnegative graph that connects nodes with similar values.

    Minimizes Σ W_ij d_ij² − alpha·Σ log degree_i + beta·‖W‖²_F, where d_ij² is the variance of x_i − x_j.
    By default `beta` is chosen for a mean degree of about `neighbours`.
    """

    name = "smoothness"
    honours = convex.SUPPORTED_SETTINGS
    recovers = "support"

    class Options(gti.Options):
        neighbours: PositiveInt = 4
        alpha: PositiveFloat = 1.0
        beta: PositiveFloat | None = None

    def fit(self, data: gti.Moments, context: gti.Context) -> gti.Estimate:
        import cvxpy as cp

        variances = np.diag(data.covariance)
        distances = np.add.outer(variances, variances) - 2 * data.covariance
        alpha, beta = self.options.alpha, self.options.beta
        # With W = (alpha/unit)·V only one parameter is left, and V is of order one.
        unit = (
            np.sqrt(2 * alpha * beta) if beta else _compute_unit_distance(distances, self.options.neighbours)
        )
        minimize = convex.Minimizer(context)
        V = convex.make_hollow_symmetric(len(variances), nonnegative=True)
        cost = cp.sum(cp.multiply(distances / unit, V)) - cp.sum(cp.log(cp.sum(V, axis=0)))
        weights = minimize(cost + cp.sum_squares(V) / 2, V)
        return gti.Estimate(
            convex.threshold_small_entries(weights.clip(0)) * alpha / unit,
            directed=False,
            description="similarity graph from smooth signals",
            notes=[
                "These weights measure similarity; they are not those of a structural equation model.",
                *minimize.notes,
            ],
        )


def _compute_unit_distance(distances: gti.Matrix, neighbours: int) -> float:
    """Return the scale of squared distances at which an average node, solved alone, has degree `neighbours`.

    With its distances z sorted, a node gains neighbor k once unit² exceeds z_k · Σ_{j≤k} (z_k − z_j).
    """
    z = np.sort(distances, axis=1)[:, 1:]
    entry_thresholds = (z * (np.arange(1, len(z)) * z - z.cumsum(axis=1))).mean(axis=0)
    midpoint = entry_thresholds[min(neighbours, len(entry_thresholds)) - 1 :][:2].mean()
    return float(np.sqrt(midpoint) if midpoint > 1e-12 * z.mean() ** 2 else z.mean() or 1.0)


@gti.hookimpl
def gti_estimators() -> list[type[gti.Estimator]]:
    return [Smoothness]
