"""Readers of files that hold several named arrays: NumPy, MATLAB, HDF5, R and Matrix Market."""

import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names
from gti_framework.base.notes import Note
from gti_framework.io.tables.raw_table import RawTable, to_raw_table
from gti_framework.io.tables.read_options import ReadOptions


def open_numpy(path: str, read_options: ReadOptions) -> RawTable | list[RawTable]:
    """Open a .npy or .npz file. Object arrays are never loaded, because unpickling executes code."""
    stored = np.load(path, allow_pickle=False)
    if isinstance(stored, np.ndarray):
        return (
            _open_variable({"array": stored}, read_options)
            if read_options.variable
            else _split_groups(stored, {})
        )
    arrays, pickled = {}, []
    with stored:
        if {"format", "shape", "data"} <= set(stored):
            from scipy.sparse import load_npz

            return to_raw_table(load_npz(path))
        for name in stored:
            try:
                arrays[name] = stored[name]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                pickled.append(name)
    if pickled and (not arrays or read_options.variable in pickled):
        raise InputError(
            f"{format_names(pickled)} would have to be unpickled; save numbers or strings instead"
        )
    tables = _open_variable(arrays, read_options)
    if not pickled:
        return tables
    notes = (Note("pickled_arrays", f"Skipped the pickled object arrays: {format_names(pickled)}."),)
    return (
        [replace(table, notes=notes) for table in tables]
        if isinstance(tables, list)
        else replace(tables, notes=notes)
    )


def open_matlab(path: str, read_options: ReadOptions) -> RawTable:
    from scipy.io import loadmat
    from scipy.io.matlab import matfile_version

    if matfile_version(path)[0] < 2:
        stored = loadmat(path, simplify_cells=True, spmatrix=False)
    else:
        from pymatreader import read_mat

        stored = read_mat(path)
    variables = {name: value for name, value in stored.items() if not name.startswith("__")}
    array, struct = _select_array(variables, read_options.variable)
    # The group axis is ambiguous: last by MATLAB's convention, first in files that NumPy wrote.
    if array.ndim == 3:
        raise InputError(
            f"an array of shape {array.shape} does not say which axis holds the groups; save a file for "
            "each group, or a .npy file of groups × rows × nodes"
        )
    return _build_labelled_table(array, struct)


def open_hdf5(path: str, read_options: ReadOptions) -> RawTable | list[RawTable]:
    import h5py

    from gti_framework.io.readers.hdf5 import load_group

    with h5py.File(path, "r") as file:
        variable = read_options.variable and read_options.variable.strip("/").replace("/", ".")
        array, struct = _select_array(load_group(file), variable)
        return _split_groups(array[()] if isinstance(array, h5py.Dataset) else array, struct)


def open_r(path: str, read_options: ReadOptions) -> RawTable:
    """Open a data frame or a matrix in an .rds, .rda or .RData file."""
    import rdata

    # The warnings name the R classes, such as tbl_df, that are converted as their base class.
    with warnings.catch_warnings(action="ignore"):
        stored = rdata.read_rds(path) if path.lower().endswith(".rds") else rdata.read_rda(path)
    array, struct = _select_array(
        stored if isinstance(stored, dict) else {"data": stored}, read_options.variable
    )
    if hasattr(array, "iloc"):
        # R's automatic row names count from 1, and are no labels.
        array = (
            array.rename(columns=str).reset_index(drop=True)
            if array.index.dtype.kind in "iu"
            else array.rename(columns=str)
        )
    return _build_labelled_table(array, struct)


def open_matrix_market(path: str, read_options: ReadOptions) -> RawTable:
    from scipy.io import mmread

    return to_raw_table(mmread(path, spmatrix=False))


def _open_variable(stored: Mapping[str, Any], read_options: ReadOptions) -> RawTable | list[RawTable]:
    return _split_groups(*_select_array(stored, read_options.variable))


def _split_groups(array: Any, struct: Mapping[str, Any]) -> RawTable | list[RawTable]:
    """Return the table of `array`, or one table for each group if its shape is (G, T, N)."""
    if array.ndim == 3:
        return [_build_labelled_table(table, struct) for table in array]
    return _build_labelled_table(array, struct)


def _iterate_arrays(
    value: Any, path: str, struct: Mapping[str, Any]
) -> Iterator[tuple[str, Any, Mapping[str, Any]]]:
    """Yield each numeric array or DataFrame in `value`, with its MATLAB-style path and enclosing struct."""
    if isinstance(value, Mapping):
        for field, item in value.items():
            yield from _iterate_arrays(item, f"{path}.{field}".lstrip("."), value)
    elif hasattr(value, "columns"):
        yield path, value, {}
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        for position, item in enumerate(value if isinstance(value, list) else value.ravel(order="F"), 1):
            yield from _iterate_arrays(item, f"{path}{{{position}}}", struct)
    elif hasattr(value, "_fieldnames"):
        yield from _iterate_arrays(vars(value), path, struct)
    elif getattr(value, "ndim", 0) and value.dtype.kind in "biufcV" and 0 not in value.shape:
        yield path, value, struct


def _select_array(stored: Mapping[str, Any], variable: str | None) -> tuple[Any, Mapping[str, Any]]:
    """Return the array at the path `variable`, or the only matrix below it, and its enclosing struct."""
    variable_path = re.sub(r"\((\d+)\)", r"{\1}", variable or "")
    variable_path = re.sub(r"\[(\d+)\]", lambda index: f"{{{int(index[1]) + 1}}}", variable_path)
    all_arrays = list(_iterate_arrays(stored, "", stored))
    matches = [
        entry
        for entry in all_arrays
        if not variable_path or re.match(re.escape(variable_path) + r"($|[.{])", entry[0])
    ]
    matches = matches or [entry for entry in all_arrays if entry[0].endswith(f".{variable_path}")]
    tables = [entry for entry in matches if entry[1].ndim > 1] or matches
    if len(tables) != 1:
        choices = sorted(tables or all_arrays, key=lambda entry: -np.prod(entry[1].shape))
        listing = format_names(f"{path} ({'×'.join(map(str, array.shape))})" for path, array, _ in choices)
        problem = f"there is no variable {variable!r}" if not tables else "there are several arrays"
        raise InputError(
            f"{problem}; choose with --variable from {listing}" if choices else "it holds no array"
        )
    return tables[0][1:]


def _build_labelled_table(array: Any, struct: Mapping[str, Any]) -> RawTable:
    raw_table = to_raw_table(array)
    names, labels = (_find_sibling_names(struct, count) for count in (len(raw_table.names), array.shape[0]))
    return replace(
        raw_table, names=names or raw_table.names, index=raw_table.index if labels is None else labels
    )


def _find_sibling_names(struct: Mapping[str, Any], count: int) -> list[str] | None:
    """Return the list of `count` names in `struct`, or None unless there is exactly one such list."""
    lists = [
        [text.strip() for text in map(str, value)]
        for field, value in struct.items()
        if re.search("name|label|node|column", field, re.IGNORECASE)
        and (len(value) == count if isinstance(value, list) else getattr(value, "shape", None) == (count,))
        and all(isinstance(text, str) for text in value)
    ]
    return lists[0] if len(lists) == 1 else None
