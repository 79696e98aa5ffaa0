"""The exception hierarchy."""

import difflib
from collections.abc import Iterable


class GTIError(Exception):
    """The base class of this package's exceptions. The message is one line that names the cause."""


class InputError(GTIError, ValueError):
    """The data cannot be read or fitted."""


class ConfigError(GTIError, ValueError):
    """A setting is unknown or invalid, or two settings conflict."""


class BackendUnavailable(GTIError):
    """A component cannot run on this machine, because its package or its licence is missing."""


class SolverError(GTIError):
    """A solver failed, or terminated without a solution."""


class SolverRuntimeError(SolverError):
    """A solver raised an error of its own, such as out of memory. No fallback may hide it."""


def make_unknown_name_error(kind: str, name: object, valid_names: Iterable[object]) -> ConfigError:
    """Build the error for an unknown `name` of this `kind`, suggesting the closest of `valid_names`."""
    choices = sorted(map(str, valid_names))
    if not choices:
        return ConfigError(f"unknown {kind} {name!r}; there are none")
    choices_by_casefold = {choice.casefold(): choice for choice in choices}
    nearest = choices_by_casefold[
        difflib.get_close_matches(str(name).casefold(), choices_by_casefold, n=1, cutoff=0)[0]
    ]
    listing = f" (valid: {', '.join(choices)})" if 1 < len(choices) <= 12 else ""
    return ConfigError(f"unknown {kind} {name!r}; did you mean {nearest!r}?{listing}")
