"""Tables that are mostly zeros, and are kept as SciPy sparse matrices."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.base.errors import InputError
from gti_framework.io.tables.raw_table import BLOCK_CELLS

# Narrower tables can get the dense search, whose features need the dense moments.
SPARSE_MIN_COLUMNS = 1001
# Above this fraction of nonzero cells, dense matrix products are faster.
MAX_SPARSE_DENSITY = 0.25
MAX_SPARSE_ENTRIES = 100_000_000


@dataclass(frozen=True, eq=False)
class SparseBlocks:
    """The `Table.iterate_blocks` of a CSR `matrix`, shape (T, N)."""

    matrix: Any

    def __call__(self) -> Iterator[Matrix]:
        row_count, column_count = self.matrix.shape
        step = max(BLOCK_CELLS // column_count, 1)
        return (self.matrix[start : start + step].toarray() for start in range(0, row_count, step))


def is_mostly_zero(matrix: Any) -> bool:
    """Return whether the numeric array or SciPy `matrix` has few enough nonzero cells to be kept sparse."""
    count = np.count_nonzero(matrix) if isinstance(matrix, np.ndarray) else matrix.count_nonzero()
    return bool(0 < count <= MAX_SPARSE_DENSITY * math.prod(matrix.shape))


def convert_if_sparse(matrix: Any) -> Any:
    """Return a CSR copy of the array or SciPy `matrix` if it is wide, finite and mostly zeros; else None."""
    if matrix.shape[1] < SPARSE_MIN_COLUMNS or matrix.dtype.kind not in "biuf" or not is_mostly_zero(matrix):
        return None
    from scipy.sparse import csr_array

    # SciPy has no half precision.
    rows = csr_array(matrix, dtype=np.promote_types(matrix.dtype, np.float32))
    if rows.nnz > MAX_SPARSE_ENTRIES:
        raise InputError(
            f"the data have {rows.nnz:,} nonzero cells, but the limit is {MAX_SPARSE_ENTRIES:,}; "
            "select fewer rows, or a subset of the columns with --columns"
        )
    rows = rows.astype(float)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows if np.isfinite(rows.data).all() else None
