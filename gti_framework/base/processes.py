"""The lifetime of worker processes."""

import os
import threading
import time

PARENT_POLL_SECONDS = 0.2


def exit_with_parent(parent_pid: int) -> None:
    """Start a daemon thread that ends this worker process once the process `parent_pid` has died.

    A parent that receives SIGKILL cannot stop its workers, so each worker polls its parent process ID.
    """

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    # On Windows the parent process ID never changes, and may be that of a launcher.
    if os.name == "posix":
        threading.Thread(target=poll_parent, daemon=True).start()
