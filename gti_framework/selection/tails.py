"""The correction of an edge's penalty for columns with rare values or heavy tails.

Between independent columns, z = √R·r has variance 1 for any distribution, but its tail can be far heavier
than a Gaussian's: two rare counts that coincide twice give z > 4. Its skewness and excess kurtosis are the
products of the columns' own, over √R and R. A compound Poisson variable with jumps ±a has the same four
cumulants, and its Chernoff bound gives the z² that is as improbable as χ² = p is for Gaussian columns.
"""

import numpy as np

from gti_framework.base.arrays import Indices, Matrix

# Below this jump size, the correction is less than 0.2% of the penalty.
MIN_JUMP_SIZE = 1e-3
# Dinkelbach's iteration converges superlinearly, and these steps give three digits.
ITERATION_COUNT = 3


def compute_tail_penalties(
    cumulants: Matrix, rows: Indices, columns: Indices, row_count: float, penalty: float
) -> Matrix:
    """Return what the pairs (`rows`, `columns`) add to `penalty`, in the broadcast shape of the indices.

    `cumulants` holds the skewness and the excess kurtosis of each column, shape (2, N).
    """
    skewness, kurtosis = (np.abs(values[rows] * values[columns]) for values in cumulants)
    jump_sizes = np.sqrt(np.maximum(kurtosis, skewness**2) / row_count)
    excess, is_heavy = np.zeros(jump_sizes.shape), jump_sizes > MIN_JUMP_SIZE
    a = jump_sizes[is_heavy]
    asymmetry = skewness[is_heavy] / np.sqrt(row_count) / a
    # With K(x) = cosh x − 1 + asymmetry·(sinh x − x), the threshold is a·z = min (a²p/2 + K(x))/x.
    threshold = a * np.sqrt(penalty)
    for _ in range(ITERATION_COUNT):
        shifted = threshold + asymmetry
        x = np.log((shifted + np.sqrt(shifted**2 + 1 - asymmetry**2)) / (1 + asymmetry))
        threshold = (a**2 * penalty / 2 + np.cosh(x) - 1 + asymmetry * (np.sinh(x) - x)) / x
    excess[is_heavy] = (threshold / a) ** 2 - penalty
    return excess
