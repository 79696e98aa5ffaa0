"""The contents of an HDF5 file as nested dicts, including the DataFrames that pandas stored in it."""

from typing import Any

import h5py
import numpy as np
import pandas as pd

from gti_framework.base.errors import InputError


def load_group(group: h5py.Group) -> dict[str, Any]:
    """Map each member's name to a dict, a DataFrame, an array of strings, or an unread numeric dataset."""
    members: dict[str, Any] = {}
    for name in group:
        # Soft and external links may form cycles, or lead to other files.
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            continue
        member = group[name]
        if isinstance(member, h5py.Dataset):
            members[name] = _read_labels(member) if h5py.check_string_dtype(member.dtype) else member
        elif isinstance(member, h5py.Group):
            members[name] = _read_frame(member) if "pandas_type" in member.attrs else load_group(member)
    return members


def _read_frame(group: h5py.Group) -> pd.DataFrame:
    """Read the numeric columns of a frame. `pandas.read_hdf` is avoided, because it unpickles attributes."""
    if group.attrs["pandas_type"] != b"frame" or "axis0" not in group or "axis1" not in group:
        raise InputError(
            f"{group.name} is not a DataFrame in the fixed format with single-level axes; save it as Parquet"
        )
    blocks = [
        pd.DataFrame(values[()], columns=_read_labels(group[f"block{block}_items"]))
        for block in range(group.attrs["nblocks"])
        if (values := group[f"block{block}_values"]).dtype.kind in "biuf" and "value_type" not in values.attrs
    ]
    frame = pd.concat(blocks, axis=1)
    columns = [name for name in _read_labels(group["axis0"]) if name in frame]
    return frame[columns].set_axis(_read_labels(group["axis1"]))


def _read_labels(dataset: h5py.Dataset) -> np.ndarray:
    if h5py.check_string_dtype(dataset.dtype):
        return np.array(dataset.asstr("utf-8")[()], str)
    kind = dataset.attrs.get("kind", b"")
    if isinstance(kind, bytes) and kind.startswith(b"datetime64"):
        return dataset[()].astype(kind.decode() if kind.endswith(b"]") else "datetime64[ns]")
    return dataset[()]
