"""Conformance checks that apply to every kind of component."""

import inspect
import os
import pickle
import tempfile
import unittest
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from gti_framework.base.errors import ConfigError
from gti_framework.base.options import Options
from gti_framework.core.components import Availability, Component


class ConformanceError(AssertionError):
    """A component violates its interface. The message names the component, the case and the violation."""


def require_that(condition: object, message: str) -> None:
    if not condition:
        raise ConformanceError(message)


@contextmanager
def prefix_errors(subject: str) -> Iterator[None]:
    """Prefix the message of any `ConformanceError` raised in the block with `subject`."""
    try:
        yield
    except ConformanceError as error:
        error.args = (f"{subject}: {error}",)
        raise


def check_declaration[P: Component](part: Any, interface: type[P], task_type: type) -> P:
    """Check the class attributes and availability of `part`, and return an instance of it."""
    cls: Any = part if isinstance(part, type) else type(part)
    with prefix_errors(cls.__name__):
        require_that(issubclass(cls, interface), f"it must subclass {interface.__name__}")
        require_that(not inspect.isabstract(cls), "it must implement every abstract method")
        name = getattr(cls, "name", None)
        require_that(
            isinstance(name, str) and name not in ("", "auto", "none"), "it needs a `name` of its own"
        )
        require_that(
            isinstance(cls.accepts, tuple) and cls.accepts, "`accepts` must be a tuple, and not empty"
        )
        require_that(
            all(isinstance(kind, type) and issubclass(kind, task_type) for kind in cls.accepts),
            f"`accepts` must hold subclasses of {task_type.__name__}",
        )
        require_that(issubclass(cls.Options, Options), "`Options` must subclass gti.Options")
        availability = call_silently(cls.availability)
        require_that(isinstance(availability, Availability), "`availability` must return an Availability")
        if not availability:
            require_that(
                availability.reason and availability.remedy, "if unusable, it must give a reason and a remedy"
            )
            raise unittest.SkipTest(f"{name} cannot run here: {availability.reason}")
        try:
            return part() if isinstance(part, type) else part
        except ConfigError as error:
            raise ConformanceError(
                f"pass the check an instance, as the class needs options: {error}"
            ) from None


def call_silently[T](call: Callable[[], T]) -> T:
    """Return `call()`, and require that it writes nothing to file descriptors 1 and 2. It may warn."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(record=True))
            stack.enter_context(redirect_stdout(log))
            stack.enter_context(redirect_stderr(log))
            for descriptor in (1, 2):
                original = os.dup(descriptor)
                stack.callback(os.close, original)
                stack.callback(os.dup2, original, descriptor)
                os.dup2(log.fileno(), descriptor)
            answer = call()
        log.seek(0)
        printed = log.read(80)
    require_that(not printed, f"it must not print, but wrote {printed!r}")
    return answer


@contextmanager
def require_unmodified(task: object) -> Iterator[None]:
    """Require that the block does not modify the arrays of `task`, a data object or a problem."""

    def serialize_arrays() -> dict[str, bytes]:
        return {name: pickle.dumps(value) for name, value in vars(task).items() if hasattr(value, "dtype")}

    before = serialize_arrays()
    yield
    require_that(before.items() <= serialize_arrays().items(), "it must not change its input")
