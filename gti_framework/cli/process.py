"""Process-wide state that the command line may change and the library may not."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

COMPILATION_MESSAGE = "Compiling numerical kernels; later runs load them from the cache."


@contextmanager
def use_default_sigint_handler() -> Iterator[None]:
    """Let SIGINT terminate the process immediately, even in compiled code. The block must write no file."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


class _CompilationListener:
    """Prints one message when numba compiles. As a meta path finder, it subscribes once numba is imported."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._listening = self._has_printed = False

    def find_spec(self, *request: Any) -> None:
        event = sys.modules.get("numba.core.event")
        if self._listening or event is None or not hasattr(event, "install_listener"):
            return
        self._listening = True
        methods = {"on_start": self._print_message, "on_end": lambda *_: None}
        listener = type(event.Listener)("Listener", (event.Listener,), methods)()
        self._stack.enter_context(event.install_listener("numba:compile", listener))

    def _print_message(self, event: Any) -> None:
        # Ignore numba's internal functions, which it compiles quickly on every run.
        if not self._has_printed and event.data["dispatcher"].py_func.__module__.startswith("gti"):
            self._has_printed = True
            print(COMPILATION_MESSAGE, file=sys.stderr, flush=True)  # noqa: T201  (a progress bar redirects this stream)


@contextmanager
def report_compilation() -> Iterator[None]:
    """Print `COMPILATION_MESSAGE` if the block triggers compilation."""
    with ExitStack() as stack:
        notice: Any = _CompilationListener(stack)
        notice.find_spec()
        sys.meta_path.insert(0, notice)
        stack.callback(sys.meta_path.remove, notice)
        yield
