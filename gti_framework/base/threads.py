"""The BLAS thread limit during a fit."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from threadpoolctl import LibController, ThreadpoolController

# Below this matrix dimension, multithreaded BLAS is slower than one thread.
MULTITHREADING_MIN_SIZE = 400

# A thread limit is process-wide, and fits in different threads may end in any order. So each library's
# limit is reference-counted: the first fit saves the thread count, and the last one restores it.
_lock = threading.Lock()
_reference_counts = Counter[LibController]()
_saved_thread_counts: dict[LibController, int] = {}


@contextmanager
def limit_blas_threads(size: int) -> Iterator[None]:
    """Limit BLAS to one thread while matrices of dimension `size` are processed.

    From `MULTITHREADING_MIN_SIZE` on, NumPy's BLAS keeps the caller's setting. The separate BLAS of SciPy's
    wheels is always limited, because the idle threads of one library spin on the cores of the other.
    """
    libraries = [
        library
        for library in _find_blas_libraries()
        if size < MULTITHREADING_MIN_SIZE or Path(library.filepath).parent.name == "scipy.libs"
    ]
    with _lock:
        for library in libraries:
            if not _reference_counts[library]:
                _saved_thread_counts[library] = library.num_threads
                library.set_num_threads(1)
        _reference_counts.update(libraries)
    try:
        yield
    finally:
        with _lock:
            _reference_counts.subtract(libraries)
            for library in libraries:
                if not _reference_counts[library]:
                    library.set_num_threads(_saved_thread_counts.pop(library))


def _find_blas_libraries() -> list[LibController]:
    # Under the lock, concurrent first calls share one set of controllers, which are the keys of the counts.
    with _lock:
        return _get_controller().lib_controllers


@cache
def _get_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (threadpoolctl finds only loaded libraries)

    return ThreadpoolController().select(user_api="blas")
