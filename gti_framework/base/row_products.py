"""Selected entries of a product of two matrices."""

import numpy as np

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.base.compiling import compiled


@compiled(fastmath={"contract", "reassoc"})
def compute_row_products(left: Matrix, right: Matrix, rows: Indices, columns: Indices) -> Vector:
    """Return (left @ right.T)[rows, columns]."""
    products = np.empty(len(rows))
    for pair in range(len(rows)):
        i, j, total = rows[pair], columns[pair], 0.0
        for k in range(left.shape[1]):
            total += left[i, k] * right[j, k]
        products[pair] = total
    return products
