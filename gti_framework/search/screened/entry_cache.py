"""The entries of a covariance that the search has needed so far, each computed once."""

import numpy as np
from scipy import sparse

from gti_framework.base.arrays import Indices, Vector
from gti_framework.base.compiling import compiled
from gti_framework.data.covariance import LowRankCovariance
from gti_framework.selection.likelihood import Edges

# The number of missing entries that are collected before they are computed.
MAX_MISSING_ENTRIES = 2**22

type CsrArrays = tuple[Indices, Indices, Vector]


class EntryCache:
    """Entries (i, j) of `covariance` with i ≤ j, sorted by the key i·N + j."""

    def __init__(self, covariance: LowRankCovariance) -> None:
        self._covariance, n = covariance, len(covariance)
        # One tuple, which is replaced as a whole, so that concurrent fits read consistent arrays.
        self._arrays: CsrArrays = np.arange(n + 1), np.arange(n) * (n + 1), covariance.diagonal()

    def compute_products(self, left: sparse.csr_array, right: sparse.csr_array, pairs: Edges) -> Vector:
        """Return (`left` C `right`ᵀ)[pairs] for the covariance C."""
        products, missing = np.empty(len(pairs[0])), np.empty(MAX_MISSING_ENTRIES, np.int64)
        first, second = ((M.indptr.astype(int), M.indices.astype(int), M.data) for M in (left, right))
        pending, cache = np.arange(len(products)), self._arrays
        while len(pending):
            products[pending], count = _sum_products(
                first, second, cache, pairs[0][pending].astype(int), pairs[1][pending].astype(int), missing
            )
            if not count:
                break
            cache = self._arrays = self._insert_entries(cache, missing[:count])
            pending = pending[np.isnan(products[pending])]
        return products

    def _insert_entries(self, cache: CsrArrays, new_keys: Indices) -> CsrArrays:
        new_keys.sort()
        (_, keys, values), n = cache, len(self._covariance)
        new_keys = new_keys[np.diff(new_keys, prepend=-1) > 0]
        positions = np.searchsorted(keys, new_keys)
        values = np.insert(values, positions, self._covariance.compute_entries(*np.divmod(new_keys, n)))
        keys = np.insert(keys, positions, new_keys)
        return np.searchsorted(keys, np.arange(n + 1) * n), keys, values


@compiled()
def _sum_products(
    left: CsrArrays, right: CsrArrays, cache: CsrArrays, rows: Indices, columns: Indices, missing: Indices
) -> tuple[Vector, int]:
    """Return the products, and the number of keys written to `missing`. A product that lacks one is NaN."""
    (starts, keys, values), products, count = cache, np.full(len(rows), np.nan), 0
    n = len(starts) - 1
    for pair in range(len(rows)):
        total = 0.0
        for p in range(left[0][rows[pair]], left[0][rows[pair] + 1]):
            for q in range(right[0][columns[pair]], right[0][columns[pair] + 1]):
                i, j = min(left[1][p], right[1][q]), max(left[1][p], right[1][q])
                # Binary search. Each row begins with its diagonal entry.
                key, position = i * n + j, starts[i]
                length = starts[i + 1] - position if i != j else 1
                while length > 1:
                    half = length >> 1
                    position += half * (keys[position + half] <= key)
                    length -= half
                if keys[position] == key:
                    total += left[2][p] * values[position] * right[2][q]
                elif count == len(missing):
                    return products, count
                else:
                    total, missing[count], count = np.nan, key, count + 1
        products[pair] = total
    return products, count
