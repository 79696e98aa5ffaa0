"""Settings from a TOML file and from keywords, with the data files that they reference loaded."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gti_framework.base.errors import ConfigError
from gti_framework.core.graph_options import GraphOptions
from gti_framework.core.registry import get_registry
from gti_framework.core.settings import Settings
from gti_framework.io.labels import read_targets
from gti_framework.io.nesting import parse_with_depth_limit
from gti_framework.io.read import FORMATS, is_path
from gti_framework.io.values import read_array, read_edges

DATA_FILE_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", *FORMATS}
# The options of built-in models whose value may be the path of a vector or a matrix.
ARRAY_OPTIONS = {"sem": {"noise"}, "polynomial": {"input_covariance", "input_mean"}}


def gather_settings(config: str | os.PathLike[str] | None = None, **keywords: Any) -> Settings:
    """Return the settings of the TOML file `config`, overridden by the `keywords` that are not None."""
    file_settings = Settings.parse(
        {} if config is None else load_referenced_files(read_toml(config), Path(config).parent), "setting"
    )
    overrides = {
        key: value for key, value in keywords.items() if value is not None or key not in Settings.model_fields
    }
    return file_settings.with_overrides(load_referenced_files(overrides))


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return parse_with_depth_limit(tomllib.loads, file.read())
    except OSError as error:
        raise ConfigError(f"cannot read {os.fspath(path)}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"{os.fspath(path)} is not TOML in UTF-8: {error}") from None


def is_file_reference(value: Any, base_directory: str | os.PathLike[str] = "") -> bool:
    """Whether `value` is a path, as opposed to a keyword such as "auto"."""
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    exists = value != "" and not value.isalpha() and os.path.exists(Path(base_directory, value))
    return exists or Path(value).suffix.lower() in DATA_FILE_SUFFIXES


def load_referenced_files(
    settings: Mapping[str, Any], base_directory: str | os.PathLike[str] = ""
) -> dict[str, Any]:
    """Replace the paths in `settings` by the files' contents. Paths are relative to `base_directory`."""

    def load_value(key: str, value: Any, component_name: str = "") -> Any:
        if isinstance(value, Mapping) and (key == "options" or component_name == "options"):
            return {name: load_value(name, item, key) for name, item in value.items()}
        if not is_path(value):
            return value
        path = Path(base_directory, os.path.expanduser(value))
        if key in ARRAY_OPTIONS.get(component_name, ()) and is_file_reference(value, base_directory):
            return read_array(path)
        if (component_name, key) == ("sem", "interventions"):
            return read_targets(path)
        if key in ("forbidden", "required") and (
            entry := get_registry().entries["model"].get(component_name)
        ):
            return read_edges(path) if issubclass(entry.component.Options, GraphOptions) else value
        return path if key in ("mean", "inputs") and not component_name else value

    return {key: load_value(key, value) for key, value in settings.items()}
