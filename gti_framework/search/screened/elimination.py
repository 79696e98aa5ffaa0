"""The log-determinant and selected entries of the inverse of a sparse positive definite matrix.

Independent sets of low-degree nodes are eliminated in turn. The remaining Schur complement fills in
quickly, so LAPACK factorizes it as a dense core.
"""

import math

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.base.compiling import compiled
from gti_framework.search.screened import tuning

GOLDEN_RATIO_CONJUGATE = (math.sqrt(5) - 1) / 2


class SparseElimination:
    """The factorization A⁻¹ = FᵀF + UᵀM⁻¹U, where F and U are sparse and M is the dense core.

    Attributes
    ----------
    log_det : float
        log det A, or −∞ if A is not positive definite.
    """

    def __init__(self, A: sparse.csr_array) -> None:
        self.log_det, log_det = -math.inf, 0.0
        U = sparse.eye_array(A.shape[0], format="csr")
        F = [U[:0]]
        while (n := A.shape[0]) > tuning.DENSE_CORE_SIZE:
            if (diagonal := A.diagonal()).min() <= 0:
                return
            # A low-discrepancy sequence breaks ties in degree, so that a path graph loses many nodes.
            keys = np.diff(A.indptr) + np.arange(n) * GOLDEN_RATIO_CONJUGATE % 1
            chosen = (keys == np.minimum.reduceat(keys[A.indices], A.indptr[:-1])) & (
                keys < tuning.MAX_ELIMINATED_DEGREE
            )
            if chosen.sum() < tuning.MIN_ELIMINATED_FRACTION * n:
                break
            scale, kept = sparse.diags_array(diagonal[chosen] ** -0.5), A[~chosen]
            L = kept[:, chosen] @ scale
            F.append(scale @ U[chosen])
            A, U = kept[:, ~chosen] - L @ L.T, U[~chosen] - L @ F[-1]
            log_det += np.log(diagonal[chosen]).sum()
        root, failed = lapack.dpotrf(A.toarray().T, overwrite_a=True)
        if not failed:
            self.log_det = log_det + 2 * np.log(root.diagonal()).sum()
            self._core = lapack.dpotri(root, overwrite_c=True)[0].T if root.size else root
            self._columns = sparse.vstack([U, *F], format="csr").tocsc()

    def compute_inverse_entries(self, rows: Indices, columns: Indices) -> Vector:
        """Return A⁻¹[rows, columns]."""
        starts, indices = (index.astype(np.int64) for index in (self._columns.indptr, self._columns.indices))
        return _compute_inverse_entries(starts, indices, self._columns.data, self._core, rows, columns)


@compiled()
def _compute_inverse_entries(
    starts: Indices, indices: Indices, values: Vector, core: Matrix, rows: Indices, columns: Indices
) -> Vector:
    entries, size = np.zeros(len(rows)), len(core)
    for e in range(len(rows)):
        for p in range(starts[rows[e]], starts[rows[e] + 1]):
            k, total = indices[p], 0.0
            for q in range(starts[columns[e]], starts[columns[e] + 1]):
                m = indices[q]
                if k < size and m < size:
                    total += core[max(k, m), min(k, m)] * values[q]
                elif k == m:
                    total += values[q]
            entries[e] += values[p] * total
    return entries
