"""Network deconvolution (Feizi, Marbach, Médard and Kellis, 2013)."""

from typing import Annotated

import numpy as np
from pydantic import Field

import gti_framework as gti
from gti_plugins.estimators.correlation import normalize_diagonal


class NetDeconv(gti.Estimator):
    """Network deconvolution: the direct effects S behind observed ones, H ∝ S + S² + S³ + ….

    Each eigenvalue λ of H becomes λ/(m + λ), with m such that the spectral radius of S is `beta`.
    H is a `FilterMatrix`, or else the correlations; as in the authors' code, its diagonal is ignored.
    """

    name = "netdeconv"
    accepts = (gti.FilterMatrix, gti.Moments)
    honours = frozenset({"time_limit"})
    recovers = "shape"

    class Options(gti.Options):
        beta: Annotated[float, Field(gt=0, lt=1)] = 0.9
        keep_diagonal: bool = False

    def fit(self, data: gti.FilterMatrix | gti.Moments, context: gti.Context) -> gti.Estimate:
        observed = data.matrix if isinstance(data, gti.FilterMatrix) else normalize_diagonal(data.covariance)
        if not self.options.keep_diagonal:
            observed = observed - np.diag(np.diag(observed))
        spectrum, basis = np.linalg.eigh(observed)
        beta = self.options.beta
        m = max(spectrum[-1] * (1 - beta) / beta, -spectrum[0] * (1 + beta) / beta) or 1.0
        return gti.Estimate(
            basis * (spectrum / (m + spectrum)) @ basis.T,
            directed=False,
            description="network deconvolution",
            notes=[
                f"NetDeconv does not identify the scale (spectral radius = {beta:g}) and selects no edges."
            ],
        )


@gti.hookimpl
def gti_estimators() -> list[type[gti.Estimator]]:
    return [NetDeconv]
