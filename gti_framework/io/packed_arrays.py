"""Long vectors in JSON, as base64 text of their zlib-compressed little-endian bytes."""

import base64
import zlib
from typing import Any

import numpy as np

# Level 1 compresses index vectors almost as well as the default, several times faster.
COMPRESSION_LEVEL = 1


def pack_vector(values: np.ndarray, dtype: str) -> dict[str, str]:
    data = zlib.compress(values.astype(dtype).tobytes(), COMPRESSION_LEVEL)
    return {"dtype": dtype, "zlib_base64": base64.b64encode(data).decode("ascii")}


def unpack_vector(packed: Any, dtype: str, max_length: int) -> np.ndarray:
    """Invert `pack_vector`. Raise a `ValueError` unless the vector has `dtype` and at most `max_length`."""
    if packed["dtype"] != dtype:
        raise ValueError(f"expected dtype {dtype!r}")
    decompressor = zlib.decompressobj()
    try:
        data = decompressor.decompress(
            base64.b64decode(packed["zlib_base64"], validate=True), max_length * np.dtype(dtype).itemsize + 1
        )
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if not decompressor.eof:
        raise ValueError(f"truncated, or longer than {max_length:,} values")
    return np.frombuffer(data, dtype)
