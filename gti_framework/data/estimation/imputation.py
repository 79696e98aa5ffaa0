"""The compiled E-step for incomplete rows. It is imported lazily, so complete tables never load numba."""

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.base.compiling import compiled


@compiled()
def impute_rows(
    rows: Matrix, gradients: Matrix, missing: np.ndarray, precision: Matrix, error_covariance: Matrix
) -> None:
    """Write conditional means into the `missing` cells of `rows`, shape (T, N), in place.

    `rows` must be centred and zero in the missing cells, and `gradients` is `rows @ precision`. Each row's
    conditional covariance is added to `error_covariance`, shape (N, N).
    """
    columns, covariance = np.empty(0, np.int64), np.empty((0, 0))
    for t in range(len(rows)):
        # Consecutive rows often have the same pattern, and then share the inverse.
        if t == 0 or (missing[t] != missing[t - 1]).any():
            columns = np.flatnonzero(missing[t])
            covariance = np.empty((len(columns), len(columns)))
            for a, i in enumerate(columns):
                for b, j in enumerate(columns):
                    covariance[a, b] = precision[i, j]
            if len(columns):
                covariance = np.ascontiguousarray(np.linalg.inv(covariance))
        for a, i in enumerate(columns):
            for b, j in enumerate(columns):
                rows[t, i] -= covariance[a, b] * gradients[t, j]
                error_covariance[i, j] += covariance[a, b]
