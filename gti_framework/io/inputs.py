"""Resolution of the `data` argument of a fit. Lower layers never open files."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from gti_framework.base.errors import ConfigError, InputError
from gti_framework.data.base import Data
from gti_framework.data.groups import find_group_tables
from gti_framework.data.preparation import Preparation, apply_steps
from gti_framework.io.read import is_path, open_table, open_tables, read
from gti_framework.io.readers.streams import COMPRESSED_SUFFIXES
from gti_framework.io.tables.read_options import ReadOptions
from gti_framework.io.values import read_array


@dataclass(frozen=True)
class ValidatedInput:
    """`data`, with a callback that receives them after preprocessing and may raise before the fit starts."""

    data: Any
    validate: Callable[[Data], None]


def prepare_data(data: Any, steps: Preparation) -> Data:
    """Open `data` (one or more paths, or any input of `apply_steps`) and preprocess it by `steps`."""
    if isinstance(data, ValidatedInput):
        data.validate(prepared := prepare_data(data.data, steps))
        return prepared
    # For example `Path.glob(...)` or `dict.values()`.
    data = list(data) if isinstance(data, Iterator | ValuesView) else data
    resolved_settings: dict[str, Any] = {}
    if is_path(steps.mean):
        resolved_settings["mean"] = read_array(steps.mean)
    if is_path(steps.inputs):
        resolved_settings["inputs"] = read(steps.inputs, encoding=steps.encoding, missing=steps.missing)
    if is_path(data):
        data = (read_array if steps.covariance or steps.filter_matrix else open_tables)(data, steps)
        resolved_settings |= dict(ReadOptions(missing=steps.missing))
    elif (tables := find_group_tables(data)) and any(map(is_path, tables.values())):
        if steps.covariance or steps.filter_matrix:
            raise ConfigError("several files must each be a table of samples, not a matrix")
        if not isinstance(data, Mapping) and all(map(is_path, data)):
            tables = dict(zip(derive_file_labels(data), data, strict=True))
        data = {label: open_table(item, steps) if is_path(item) else item for label, item in tables.items()}
        resolved_settings |= dict(ReadOptions(missing=steps.missing))
    return apply_steps(data, steps.model_copy(update=resolved_settings))


def derive_file_labels(paths: Sequence[str | os.PathLike[str]]) -> list[Hashable]:
    """Return unique group labels: the file stems, or else the directories, or else the relative paths."""
    absolute_paths = [PurePath(os.path.abspath(path)) for path in paths]
    if repeated := [
        path
        for absolute_path, path in zip(absolute_paths, paths, strict=True)
        if absolute_paths.count(absolute_path) > 1
    ]:
        raise InputError(f"{os.fspath(repeated[0])} is named twice")
    relative_paths = [
        path.relative_to(os.path.commonpath([path.parent for path in absolute_paths]))
        for path in absolute_paths
    ]
    stems = [
        (path.with_suffix("") if path.suffix.lower() in COMPRESSED_SUFFIXES else path).stem
        for path in relative_paths
    ]
    choices = (
        stems,
        [path.parent.as_posix() for path in relative_paths],
        [path.as_posix() for path in relative_paths],
    )
    return next(list[Hashable](labels) for labels in choices if len(set(labels)) == len(paths))
