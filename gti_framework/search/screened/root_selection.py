"""The choice between an explicit and an implicit root of the covariance."""

from weakref import WeakKeyDictionary

import numpy as np

from gti_framework.data.covariance import LowRankCovariance
from gti_framework.data.moments import Moments
from gti_framework.search.plan import DENSE_MAX_NODES
from gti_framework.search.screened import tuning
from gti_framework.search.screened.implicit import ImplicitRoot
from gti_framework.search.screened.roots import CovarianceRoot, ExplicitRoot
from gti_framework.selection.covariance import Covariance

# The models that compete on the same moments share the components and the screened correlations.
_roots = WeakKeyDictionary[Moments, CovarianceRoot]()


def get_root(data: Moments) -> CovarianceRoot:
    """Return the root of the covariance of `data`, which is created on first use."""
    if data not in _roots:
        _roots[data] = _create_root(data)
    return _roots[data]


def _create_root(data: Moments) -> CovarianceRoot:
    storage, dependence = data.storage, None
    # The fit test and the allowance for model error need log det C, and so a dense factorization.
    # A wide or sparse table gets it only if its score may be compared with that of the dense search.
    if not isinstance(storage, LowRankCovariance) or len(storage) <= min(data.n_rows - 1, DENSE_MAX_NODES):
        dense = Covariance(data.covariance, data.n_samples, data.n_rows)
        storage, dependence = (
            LowRankCovariance(dense.root),
            (np.log(data.variances).sum() - dense.log_det) / 2,
        )
    if isinstance(root := storage.root, np.ndarray):
        if root.size * root.shape[1] <= tuning.MAX_EXPLICIT_ROOT_COST:
            return ExplicitRoot(root, data.variances)
        if dependence is None and len(root) <= DENSE_MAX_NODES:
            dependence = ExplicitRoot(root, data.variances).dependence
    return ImplicitRoot(storage, data.n_rows, dependence)
