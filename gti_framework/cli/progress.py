"""The progress bar on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import rich.progress

    from gti_framework.core.components import Progress

# A command that ends within this delay shows no bar, and does not import rich.
DISPLAY_DELAY_SECONDS = 0.3


class _ProgressBar:
    """A bar for the current stage. It appears at the first report after `DISPLAY_DELAY_SECONDS`."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._display_time = time.monotonic() + DISPLAY_DELAY_SECONDS
        self._display: rich.progress.Progress | None = None
        self._stage: tuple[str, int | None] | None = None

    def __call__(self, stage: str, done: int = 0, total: int | None = None, /) -> None:
        if time.monotonic() < self._display_time:
            return
        if self._display is None:
            self._display = self._stack.enter_context(_create_rich_display())
            # SIGINT may terminate the process before rich restores the cursor.
            self._display.console.show_cursor(True)
        if self._stage != (stage, total):
            self._stage = stage, total
            for task in self._display.task_ids:
                self._display.remove_task(task)
            self._display.add_task(stage, total=total)
        count = f"{done:,}/{total:,}" if total else f"{done:,}" if done else ""
        self._display.update(self._display.task_ids[0], completed=done, count=count)


def _create_rich_display() -> rich.progress.Progress:
    from rich import console, progress

    class CountColumn(progress.ProgressColumn):
        def render(self, task: progress.Task) -> str:
            return str(task.fields.get("count", ""))

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        CountColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a `Progress` that draws a bar if standard error is a terminal, and otherwise does nothing."""
    from gti_framework.core.components import ignore_progress

    with ExitStack() as stack:
        yield _ProgressBar(stack) if sys.stderr.isatty() else ignore_progress
