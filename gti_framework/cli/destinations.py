"""Checks that a command's output files overwrite neither each other nor its inputs."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from gti_framework.base.errors import ConfigError


def check_no_overwrite(paths_by_flag: Mapping[str, str | None], input_paths: Sequence[Any] = ()) -> None:
    """Raise `ConfigError` if two flags name one file, or one names any of `input_paths`. None is skipped."""
    flags_by_path: dict[str, str] = {}
    for flag, path in paths_by_flag.items():
        if not path:
            continue
        if (first_flag := flags_by_path.setdefault(os.path.realpath(path), flag)) != flag:
            raise ConfigError(f"{first_flag} and {flag} name the same file")
        if os.path.isfile(path) and any(
            source and os.path.isfile(source) and os.path.samefile(source, path) for source in input_paths
        ):
            raise ConfigError(f"{path} is an input of this command; write to another file")
