"""The test for a hub that mimics a latent factor, shared by the dense and the screened search."""

import numpy as np

from gti_framework.base.arrays import Matrix, Vector

# A node is a proxy of the factors if they explain this fraction of its variance, or if it alone carries this
# fraction of all the nodes' information on one of them.
PROXY_COMMUNALITY, PROXY_LEVERAGE = 0.95, 0.5


def has_factor_proxy(projections: Matrix, sizes: Vector, variances: Vector) -> bool:
    """Return whether a measured node is nearly a copy of a latent factor, as a hub is.

    Parameters
    ----------
    projections : array, shape (N, K)
        The root of the covariance times the factors' directions.
    sizes : array, shape (K,)
        The factors' whitened singular values s. The loadings are `projections`·√(1 − 1/s²).
    variances : array, shape (N,)
        The variances of the nodes.
    """
    unique_variances = variances - projections**2 @ (1 - sizes**-2)
    # The leverage of node i is bᵢᵀ(BᵀΣ⁻¹B)⁻¹bᵢ/Σᵢᵢ, where BᵀΣ⁻¹B = diag(s² − 1).
    has_leverage = projections**2 @ sizes**-2 > PROXY_LEVERAGE * unique_variances
    return bool(np.any(has_leverage | (unique_variances < (1 - PROXY_COMMUNALITY) * variances)))
