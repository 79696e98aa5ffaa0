"""Strict JSON for Python values. Other types become single-key objects, such as {"$float": "inf"}."""

import datetime
import math
import os
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def to_nested_lists(values: ArrayLike) -> Any:
    """Convert a numeric array to lists, with non-finite values as the strings "nan", "inf" and "-inf"."""
    array = np.asarray(values)
    is_non_finite = ~np.isfinite(array)
    if is_non_finite.any():
        array, texts = array.astype(object), array[is_non_finite].astype(str).tolist()
        array[is_non_finite] = texts
    return array.tolist()


def encode_tagged(value: Any) -> Any:
    """Convert `value` to JSON data. An object of an unsupported type becomes `str(value)`."""
    pandas = sys.modules.get("pandas")  # No pandas object exists before pandas is imported.
    match value:
        case np.datetime64():
            return {"$datetime64": str(value)}
        case np.generic():
            return encode_tagged(value.item())
        case float() if not math.isfinite(value):
            return {"$float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [encode_tagged(item) for item in value]
        case tuple() | range():
            return {"$tuple": encode_tagged(list(value))}
        case set() | frozenset():
            return {"$set": encode_tagged(sorted(value, key=repr))}
        case Mapping() if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: encode_tagged(item) for key, item in value.items()}
        case Mapping():
            return {"$dict": [encode_tagged([key, item]) for key, item in value.items()]}
        case np.ndarray() if value.dtype.kind in "biuf":
            return {"$array": [value.dtype.name, to_nested_lists(value)]}
        case np.ndarray():
            return encode_tagged(value.tolist())
        case os.PathLike():
            return os.fspath(value)
        case _ if pandas and isinstance(value, pandas.DataFrame):
            return {"$frame": encode_tagged([value.to_numpy(), list(value.index), list(value.columns)])}
        case _ if pandas and isinstance(value, pandas.Series):
            return {"$series": encode_tagged([value.to_numpy(), list(value.index)])}
        case _ if pandas and isinstance(value, pandas.Timestamp):
            return {"$timestamp": value.isoformat()}
        case datetime.datetime():
            return {"$datetime": value.isoformat()}
        case datetime.date():
            return {"$date": value.isoformat()}
    return str(value)


def decode_tagged(value: Any) -> Any:
    """Invert `encode_tagged`. Only arrays and the types in `DECODERS` are constructed, so no code runs."""
    if isinstance(value, list):
        return [decode_tagged(item) for item in value]
    if not isinstance(value, dict):
        return value
    match list(value.items()):
        case [("$array", [dtype, values])] if np.dtype(dtype).kind in "biuf":
            return np.array(values, dtype=dtype)
        case [(tag, content)] if tag.startswith("$"):
            return DECODERS[tag](decode_tagged(content))
    return {key: decode_tagged(item) for key, item in value.items()}


DECODERS: dict[str, Callable[[Any], Any]] = {
    "$float": float,
    "$tuple": tuple,
    "$set": frozenset,
    "$dict": dict,
    "$date": datetime.date.fromisoformat,
    "$datetime": datetime.datetime.fromisoformat,
    "$datetime64": np.datetime64,
    "$timestamp": lambda text: import_module("pandas").Timestamp(text),
    "$series": lambda parts: import_module("pandas").Series(*parts),
    "$frame": lambda parts: import_module("pandas").DataFrame(*parts),
}
