"""Re-openable, decompressed byte streams over a file, a pipe or standard input."""

import lzma
import mmap
import os
import re
import shutil
import sys
import tempfile
import weakref
import zipfile
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

from gti_framework.base.errors import InputError

STANDARD_INPUT = "-"
# The Arrow codec for each suffix.
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
COMPRESSED_SUFFIXES = {*CODECS, ".xz", ".zip"}


def make_opener(name: str) -> Callable[[], IO[bytes]]:
    """Return a function that opens `name` at its first byte on every call."""
    return (
        partial(_open_decompressed, name)
        if name != STANDARD_INPUT and os.path.isfile(name)
        else _spool_stream(name)
    )


def _open_decompressed(name: str) -> Any:
    import pyarrow as pa

    if (suffix := Path(name).suffix.lower()) == ".zip":
        with zipfile.ZipFile(name) as archive:
            members = [path for path in archive.namelist() if not re.search(r"/$|^__MACOSX|(^|/)\.", path)]
            if len(members) != 1:
                raise InputError(f"it holds {len(members)} files; unpack it, and name one")
            return archive.open(members[0])
    return lzma.open(name) if suffix == ".xz" else pa.input_stream(name, CODECS.get(suffix))


def _spool_stream(name: str) -> Callable[[], IO[bytes]]:
    """Copy standard input or a pipe to an anonymous temporary file, and return an opener of the copy."""
    if name == STANDARD_INPUT and sys.stdin is None:
        raise InputError("it is closed")
    with tempfile.TemporaryFile() as copy:
        with nullcontext(sys.stdin.buffer) if name == STANDARD_INPUT else open(name, "rb") as pipe:
            shutil.copyfileobj(pipe, copy)
        descriptor = os.dup(copy.fileno())

    def open_copy() -> IO[bytes]:
        import pyarrow as pa

        # Each stream over a memory map has its own position, so several passes can be interleaved.
        is_empty = os.fstat(descriptor).st_size == 0
        return pa.BufferReader(b"" if is_empty else mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))

    weakref.finalize(open_copy, os.close, descriptor)
    return open_copy
