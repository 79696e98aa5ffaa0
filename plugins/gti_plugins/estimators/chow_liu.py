"""The Chow-Liu tree (Chow and Liu, 1968) of Gaussian variables."""

import numpy as np

import gti_framework as gti
from gti_plugins.estimators.correlation import normalize_diagonal


class ChowLiu(gti.Estimator):
    """Chow-Liu tree: the spanning tree of maximum Gaussian mutual information, weighted by correlation."""

    name = "chow-liu"
    honours = frozenset()
    recovers = "support"

    def fit(self, data: gti.Moments, context: gti.Context) -> gti.Estimate:
        from scipy.sparse.csgraph import minimum_spanning_tree

        correlation = normalize_diagonal(data.covariance)
        # Mutual information increases with |r|. The lengths stay positive, as SciPy reads 0 as no edge.
        tree = minimum_spanning_tree(np.triu(2 - np.abs(correlation), 1)).toarray()
        return gti.Estimate(
            np.where(tree + tree.T, correlation, 0),
            directed=False,
            description="Chow-Liu tree",
            notes=["These weights are correlations, not those of a structural equation model."],
        )


@gti.hookimpl
def gti_estimators() -> list[type[gti.Estimator]]:
    return [ChowLiu]
