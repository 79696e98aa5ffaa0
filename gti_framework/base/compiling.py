"""Just-in-time compilation of inner loops, with a disk cache."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any


def compiled[F: Callable[..., Any]](*, allocates: bool = True, **options: Any) -> Callable[[F], F]:
    """Return a decorator that applies ``numba.njit`` with `options`.

    The machine code is cached on disk if a cache directory is writable. A cache entry is invalidated when the
    function, a compiled function that it calls, or a global constant that either reads changes.

    Parameters
    ----------
    allocates : bool, default True
        If False, the function can neither create nor return an array. It then needs no reference counting,
        and compiles faster.
    **options
        The keywords of ``numba.njit``.
    """
    from numba import njit

    from gti_framework.base.compilation_cache import DependencyAwareCache

    defaults: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
        "_nrt": allocates,
    }

    def compile_function(function: F) -> F:
        dispatcher: Any = njit(**defaults | options)(function)
        # numba raises RuntimeError if no cache directory is writable.
        with suppress(RuntimeError):
            dispatcher._cache = DependencyAwareCache(function)
        return dispatcher

    return compile_function
