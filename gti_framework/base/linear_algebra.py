"""Linear algebra for compiled loops, on arrays so small that a BLAS call would dominate the cost."""

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.base.compiling import compiled


@compiled(allocates=False, fastmath={"contract", "reassoc"})
def compute_dot_product(first: Vector, second: Vector) -> float:
    """Return the inner product over the `len(second)` leading entries."""
    total = 0.0
    for k in range(len(second)):
        total += first[k] * second[k]
    return total


@compiled(allocates=False)
def eliminate_pivot(K: Matrix, pivot: int) -> None:
    """Apply one Gauss–Jordan step to `K` in place. A second step on the same `pivot` reverts it."""
    scale, K[pivot, pivot] = 1 / K[pivot, pivot], 1.0
    for b in range(len(K)):
        K[pivot, b] *= scale
    for a in range(len(K)):
        if a != pivot:
            factor, K[a, pivot] = K[a, pivot], 0.0
            for b in range(len(K)):
                K[a, b] -= factor * K[pivot, b]
