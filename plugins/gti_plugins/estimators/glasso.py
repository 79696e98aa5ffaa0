"""An adapter for scikit-learn's graphical lasso."""

import warnings

import numpy as np
from pydantic import PositiveFloat

import gti_framework as gti
from gti_plugins.estimators.adapter import Adapter
from gti_plugins.estimators.correlation import normalize_diagonal


class GraphicalLasso(Adapter):
    """scikit-learn's graphical lasso on standardised columns; `alpha` is cross-validated unless given."""

    name = "glasso"
    accepts = (gti.Samples, gti.Moments)
    honours = frozenset()
    recovers = "support"

    class Options(gti.Options):
        alpha: PositiveFloat | None = None

    @classmethod
    def availability(cls) -> gti.Availability:
        return gti.Availability.of_package("sklearn", "pip install scikit-learn")

    def fit(self, data: gti.Samples | gti.Moments, context: gti.Context) -> gti.Estimate:
        from sklearn.exceptions import ConvergenceWarning

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                precision = self._estimate_precision(data)
            except (FloatingPointError, ValueError) as error:
                if isinstance(error, gti.GTIError):
                    raise
                raise gti.SolverError(f"the graphical lasso failed: {' '.join(str(error).split())}") from None
        notes = ["These weights are partial correlations, not those of a structural equation model."]
        if any(warning.category is ConvergenceWarning for warning in caught):
            notes.append("scikit-learn did not converge for every penalty that it tried.")
        shift = np.eye(len(precision)) - normalize_diagonal(precision)
        return gti.Estimate(shift, directed=False, description="graphical lasso", notes=notes)

    def _estimate_precision(self, data: gti.Samples | gti.Moments) -> gti.Matrix:
        from sklearn.covariance import GraphicalLassoCV, graphical_lasso

        if self.options.alpha is not None:
            moments = data.moments if isinstance(data, gti.Samples) else data
            return graphical_lasso(normalize_diagonal(moments.covariance), self.options.alpha)[1]
        if not isinstance(data, gti.Samples):
            raise gti.ConfigError("glasso cross-validates on samples; for a covariance, set its option alpha")
        X = data.values
        return GraphicalLassoCV().fit((X - X.mean(axis=0)) / X.std(axis=0)).precision_


@gti.hookimpl
def gti_estimators() -> list[type[gti.Estimator]]:
    return [GraphicalLasso]
