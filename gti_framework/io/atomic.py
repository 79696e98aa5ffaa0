"""Atomic file writes."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gti_framework.base.errors import GTIError

type PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Raise a `GTIError` if `write_atomically(path)` would fail. Call it before a long computation."""
    target = os.path.realpath(path)
    directory = os.path.dirname(target)
    if os.path.isdir(target) or os.fspath(path).endswith(os.sep):
        reason = "it is a directory"
    elif os.path.exists(path) and not os.access(path, os.W_OK):
        reason = "it is read-only"
    elif _is_stream(path):
        return
    elif not os.path.isdir(directory):
        reason = "its directory does not exist"
    elif not os.access(directory, os.W_OK):
        reason = "its directory is read-only"
    else:
        return
    raise GTIError(f"cannot write {os.fspath(path)}: {reason}")


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same file name, which replaces `path` when the block succeeds.

    If the block raises, `path` is unchanged. Symbolic links are followed, and a replaced file keeps its
    permissions. An `OSError`, such as a full disk, is raised as a `GTIError`.
    """
    check_writable(path)
    try:
        if _is_stream(path):
            yield Path(path)
            return
        target = Path(path).resolve()
        # A rename is atomic only within one file system, so write in the target's directory.
        with tempfile.TemporaryDirectory(prefix=".gti-", dir=target.parent) as directory:
            temporary_path = Path(directory, Path(path).name)
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
    except OSError as error:
        raise GTIError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from None


def _is_stream(path: PathLike) -> bool:
    """Whether `path` is a pipe or a device, which is written directly and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path)
