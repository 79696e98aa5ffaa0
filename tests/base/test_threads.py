from itertools import permutations

import pytest
import scipy.linalg  # noqa: F401  (loads the second BLAS)
from threadpoolctl import threadpool_limits

from gti_framework.base import threads


def get_thread_counts():
    return {library.num_threads for library in threads._find_blas_libraries()}


@pytest.mark.parametrize("exit_order", list(permutations(range(3))))
def test_overlapping_limits_restore_the_thread_count(exit_order):
    sizes = [10, 10, threads.MULTITHREADING_MIN_SIZE]
    with threadpool_limits(2, "blas"):
        limits = {index: threads.limit_blas_threads(size) for index, size in enumerate(sizes)}
        for limit in limits.values():
            limit.__enter__()
        for index in exit_order:
            if limits.keys() & {0, 1}:
                assert get_thread_counts() == {1}
            limits.pop(index).__exit__(None, None, None)
        assert get_thread_counts() == {2}
