"""The compiled inner loops of the SEM's likelihood."""

import numpy as np

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.base.compiling import compiled


@compiled(fastmath={"contract"})
def multiply_sparse(A: Matrix, M: Matrix) -> Matrix:
    """Return A·M, skipping the zeros of `A`."""
    product = np.zeros((len(A), M.shape[1]))
    for i in range(len(A)):
        for j in range(len(M)):
            weight = A[i, j]
            if weight != 0:
                for k in range(M.shape[1]):
                    product[i, k] += weight * M[j, k]
    return product


@compiled()
def compute_curvature_block(
    P: Matrix,
    C: Matrix,
    H: Matrix,
    G: Matrix,
    row_i: Indices,
    row_j: Indices,
    column_k: Indices,
    column_m: Indices,
    symmetric: bool,
    shared_correction: float,
    node_correction: float,
    upper: bool,
) -> Matrix:
    """Return P_ik C_jm + H_jk H_mi − (shared + node·[i = k]) G_ij G_km for the entries (i, j) and (k, m).

    The last term, with `shared_correction` and `node_correction`, profiles out free noise variances. An
    undirected edge sums over both of its entries. With `upper`, the lower triangle is zero.
    """
    block = np.empty((len(row_i), len(column_k)))
    forward: Vector = np.empty(len(column_k))
    backward: Vector = np.empty(len(column_k))
    for b in range(len(column_k)):
        forward[b], backward[b] = G[column_k[b], column_m[b]], G[column_m[b], column_k[b]]
    for a in range(len(row_i)):
        block[a] = 0.0
        i, j = row_i[a], row_j[a]
        for _ in range(2 if symmetric else 1):
            H_i = H[:, i].copy()
            P_i, C_j, H_j, G_ij = P[i], C[j], H[j], G[i, j]
            for b in range(a if upper else 0, len(column_k)):
                k, m = np.uint64(column_k[b]), np.uint64(column_m[b])
                total = P_i[k] * C_j[m] + H_j[k] * H_i[m]
                total -= (shared_correction + node_correction * (column_k[b] == i)) * G_ij * forward[b]
                if symmetric:
                    total += P_i[m] * C_j[k] + H_j[m] * H_i[k]
                    total -= (shared_correction + node_correction * (column_m[b] == i)) * G_ij * backward[b]
                block[a, b] += total
            i, j = j, i
    return block


@compiled(fastmath={"contract", "reassoc"})
def add_determinant_curvature(
    block: Matrix, W: Matrix, row_i: Indices, row_j: Indices, column_k: Indices, column_m: Indices
) -> None:
    """Add Σ_c W[j, k, c]·W[m, i, c] to `block` for the entries (i, j) and (k, m) between nodes."""
    for a in range(len(row_i)):
        for b in range(len(column_k)):
            if max(row_i[a], row_j[a], column_k[b], column_m[b]) < len(W):
                forward, backward, total = W[row_j[a], column_k[b]], W[column_m[b], row_i[a]], 0.0
                for c in range(len(forward)):
                    total += forward[c] * backward[c]
                block[a, b] += total
