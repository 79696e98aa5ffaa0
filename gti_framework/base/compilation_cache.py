"""A numba cache whose keys cover a function's callees and global constants.

numba inlines both into the machine code, but hashes only the file that defines the function.
"""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache
from numba.extending import is_jitted


class DependencyAwareCache(FunctionCache):
    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        digest = hashlib.sha256(b"".join(serialize_dependencies(self._py_func, set())))
        return *super()._index_key(signature, codegen), digest.hexdigest()


def serialize_dependencies(function: Callable[..., Any], visited: set[object]) -> Iterator[bytes]:
    """Yield the bytecode of `function`, the constants that it reads, and the same for its compiled callees.

    `visited` holds the functions that are already covered.
    """
    names: list[str] = []
    yield repr(function.__defaults__).encode()
    pending_code = [function.__code__]
    while pending_code:
        code = pending_code.pop()
        names += code.co_names
        pending_code += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        yield code.co_code
        yield repr([constant for constant in code.co_consts if not isinstance(constant, CodeType)]).encode()
    yield repr(names).encode()

    namespaces = [function.__globals__]
    for namespace in namespaces:
        for value in (namespace[name] for name in names if name in namespace):
            if isinstance(value, ModuleType) and not any(vars(value) is other for other in namespaces):
                namespaces.append(vars(value))
            elif is_jitted(value) and value not in visited:
                visited.add(value)
                yield from serialize_dependencies(value.py_func, visited)
            elif isinstance(value, int | float | complex | str | tuple | np.generic | np.ndarray):
                yield pickle.dumps(value)
