"""The oracle estimator, which is the reference for accuracy."""

import numpy as np
from numpy.typing import ArrayLike

from gti_framework.base.arrays import Matrix
from gti_framework.data.moments import Moments
from gti_framework.models.sem.model import SEM
from gti_framework.selection.criterion import InformationCriterion
from gti_framework.selection.selector import Selector


def fit_oracle(moments: Moments, true_shift: Matrix, noise: ArrayLike, directed: bool) -> Matrix:
    """Return the maximum-likelihood shift on the true edges with the true `noise`, from `true_shift`."""
    model = SEM(directed=directed, noise=noise)
    selector = Selector(InformationCriterion(model.likelihood(moments), model.priors(moments, directed)))
    return selector.fit_weights(np.array(true_shift, dtype=float)).shift
