"""Kernels that optimize the latent factors and the column scales for a fixed graph.

The products are plain loops, because numba takes seconds to compile `@` and `np.linalg`.
"""

import math

import numpy as np
from scipy.linalg import lapack

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.base.compiling import compiled
from gti_framework.base.linear_algebra import compute_dot_product
from gti_framework.selection import tuning
from gti_framework.selection.likelihood import SQRT_EPSILON


def scale_along_directions(M: Matrix, directions: Matrix, factors: Vector) -> Matrix:
    """Return M with the component of each row along `directions[k]` multiplied by `factors[k]`.

    The rows of `directions` are orthonormal.
    """
    out = M.copy()
    _scale_rows(M, directions, factors, out)
    return out


@compiled(allocates=False)
def _scale_rows(M: Matrix, directions: Matrix, factors: Vector, out: Matrix) -> None:
    """Apply `scale_along_directions` to `out`, a copy of `M`."""
    for i in range(len(M)):
        for k in range(len(factors)):
            weight = compute_dot_product(M[i], directions[k]) * (factors[k] - 1)
            for j in range(M.shape[1]):
                out[i, j] += weight * directions[k, j]


def update_factors(
    root: Matrix, Y: Matrix, directions: Matrix, sizes: Vector, count: int
) -> tuple[Matrix, Vector, float, Matrix]:
    """Update `count` latent factors by one Rayleigh-Ritz step. `Y` is the whitened, deflated `root`.

    Returns the directions, shape (count, rank); their singular values, at least 1; the whitened trace minus
    the factors' contribution; and `root` deflated by the new factors.
    """
    Y = scale_along_directions(Y, directions, sizes)
    projected: Matrix
    if size := len(directions) * (tuning.KRYLOV_STEPS + 1):
        basis, projected = np.zeros((size, Y.shape[1])), np.empty((size, len(Y)))
        basis[: len(directions)] = directions
        _extend_krylov_basis(Y, len(directions), basis, projected)
    else:
        basis, projected = np.eye(Y.shape[1]), Y.T
    values, vectors, _ = lapack.dsyevd(np.dot(projected, projected.T), lower=True)
    directions, sizes, deflated_root = np.zeros((count, Y.shape[1])), np.empty(count), root.copy()
    reduction = _write_factors(values, vectors.T, basis, root, directions, sizes, deflated_root)
    return directions, sizes, float(np.vdot(Y, Y)) - reduction, deflated_root


@compiled(allocates=False)
def _write_factors(
    values: Vector,
    vectors: Matrix,
    basis: Matrix,
    root: Matrix,
    directions: Matrix,
    sizes: Vector,
    deflated_root: Matrix,
) -> float:
    """Write the factors of the largest Ritz `values`, and return what they subtract from the trace.

    `directions` must be zero, and `deflated_root` a copy of `root`.
    """
    reduction = 0.0
    for k in range(len(sizes)):
        value = max(values[-1 - k], 1.0)
        reduction, sizes[k] = reduction + value - 1 - math.log(value), 1 / math.sqrt(value)
        for row in range(len(basis)):
            for j in range(basis.shape[1]):
                directions[k, j] += vectors[-1 - k, row] * basis[row, j]
    _scale_rows(root, directions, sizes, deflated_root)
    for k in range(len(sizes)):
        sizes[k] = 1 / sizes[k]
    return reduction


@compiled(allocates=False)
def _extend_krylov_basis(Y: Matrix, count: int, basis: Matrix, projected: Matrix) -> None:
    """Make the rows of `basis` an orthonormal basis of the block Krylov space of YᵀY and its first `count`.

    The other rows must be zero. A linearly dependent vector gives a zero row. `projected` receives basis·Yᵀ.
    """
    for step in range(len(basis)):
        vector = basis[step]
        initial_norm = compute_dot_product(vector, vector)
        # Gram-Schmidt runs twice, to remove the rounding errors of the first pass.
        for earlier in range(2 * step):
            row = basis[earlier % step]
            overlap = compute_dot_product(row, vector)
            for j in range(len(vector)):
                vector[j] -= overlap * row[j]
        remaining_norm = compute_dot_product(vector, vector)
        scale = 1 / math.sqrt(remaining_norm) if remaining_norm > SQRT_EPSILON**3 * initial_norm else 0.0
        for j in range(len(vector)):
            vector[j] *= scale
        for i in range(len(Y)):
            projected[step, i] = product = compute_dot_product(Y[i], vector)
            if step + count < len(basis):
                for j in range(len(vector)):
                    basis[step + count, j] += product * Y[i, j]


def optimize_scales(Q: Matrix, start: Vector, resolution: float) -> Vector:
    """Return the positive g that minimizes ½gᵀQg − Σ log g, by damped Newton steps from `start`.

    The scaled Hessian diag(g)·Q·diag(g) + I has no eigenvalue below 1, and is solved by conjugate gradients.
    """
    g = start.copy()
    _run_newton_steps(Q, g, resolution, np.empty((5, len(Q))))
    return g


@compiled(allocates=False)
def _run_newton_steps(Q: Matrix, g: Vector, resolution: float, buffers: Matrix) -> None:
    n, total = len(Q), 0.0
    step, residual, direction, scaled, product = buffers[0], buffers[1], buffers[2], buffers[3], buffers[4]
    for i in range(n):
        total += g[i] * compute_dot_product(Q[i], g)
    for i in range(n):
        g[i] /= math.sqrt(abs(total) / n)
    for _ in range(tuning.MAX_ITERATIONS):
        for i in range(n):
            step[i] = 0.0
            residual[i] = direction[i] = g[i] * compute_dot_product(Q[i], g) - 1
        size = first = compute_dot_product(residual, residual)
        for _ in range(2 * n):
            if not size > min(tuning.NEWTON_TOLERANCE, first) * first:
                break
            for i in range(n):
                scaled[i] = g[i] * direction[i]
            for i in range(n):
                product[i] = g[i] * compute_dot_product(Q[i], scaled) + direction[i]
            length = size / compute_dot_product(direction, product)
            for i in range(n):
                step[i] += length * direction[i]
                residual[i] -= length * product[i]
            last, size = size, compute_dot_product(residual, residual)
            for i in range(n):
                direction[i] = residual[i] + size / last * direction[i]
        max_step = 0.0
        for i in range(n):
            max_step = max(max_step, abs(step[i]))
        for i in range(n):
            g[i] *= 1 - step[i] / (1 + max_step)
        # Convergence is quadratic, so the next squared gradient norm would be about first².
        if not first**2 > resolution:
            break
