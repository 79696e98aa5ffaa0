"""Parameter sweeps: the expansion of lists in a study's tables into one table per combination of values."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from types import GenericAlias
from typing import Any

import pydantic

from gti_framework.base.credentials import remove_credentials
from gti_framework.base.errors import ConfigError
from gti_framework.base.options import Options

# The keys that lead to a value in nested tables.
type KeyPath = tuple[str, ...]


def expand_sweeps(
    table: Mapping[str, Any], is_sweep: Callable[[KeyPath, list[Any]], bool], owner: str
) -> Iterator[tuple[dict[str, Any], dict[KeyPath, Any]]]:
    """Yield (variant of `table`, values that vary) for each combination of its swept values.

    A list is swept if it is under the key "sweep", or if `is_sweep(path, values)` is true. `owner` names the
    table in error messages.
    """
    explicit_sweeps = table.get("sweep", {})
    if not isinstance(explicit_sweeps, dict):
        raise ConfigError(f"sweep of {owner} is a table of lists, such as sweep.nodes = [10, 20]")
    fixed = {key: value for key, value in table.items() if key != "sweep"}
    axes = {
        path: value
        for path, value in _iterate_leaves(fixed)
        if isinstance(value, list) and is_sweep(path, value)
    } | dict(_iterate_leaves(explicit_sweeps))
    for path, values in axes.items():
        if not isinstance(values, list) or not values:
            problem = "an empty list" if values == [] else "no list"
            raise ConfigError(f"{owner} has {problem} to sweep for {'.'.join(path)}")
    for choice in itertools.product(*axes.values()):
        chosen = dict(zip(axes, choice, strict=True))
        variant = reduce(
            lambda partial_table, item: _set_nested_value(partial_table, *item), chosen.items(), fixed
        )
        yield (
            variant,
            {
                path: value
                for path, value in chosen.items()
                if len(axes[path]) > 1 and _is_public_setting(path, value)
            },
        )


def is_implicit_sweep(options: type[Options], path: KeyPath, values: list[Any]) -> bool:
    """Return whether the field of `options` at `path` rejects the list `values` but accepts each element."""
    if (field := options.model_fields.get(path[0])) is None:
        return False
    kind: Any = GenericAlias(list, field.rebuild_annotation())
    adapter = pydantic.TypeAdapter[Any](kind, config={"arbitrary_types_allowed": True})

    def accepts_all(candidates: list[Any]) -> bool:
        try:
            adapter.validate_python([_set_nested_value({}, path, value)[path[0]] for value in candidates])
        except pydantic.ValidationError:
            return False
        return True

    return not accepts_all([values]) and accepts_all(values)


def format_swept_value(path: KeyPath, value: Any) -> str:
    """Format a swept `value` as "key=value" for a label."""
    return (
        f"{path[-1]}={value:g}"
        if isinstance(value, float) and float(f"{value:g}") == value
        else f"{path[-1]}={value}"
    )


def _is_public_setting(path: KeyPath, value: Any) -> bool:
    return bool(remove_credentials({path[-1]: value}))


def _iterate_leaves(table: Mapping[str, Any], prefix: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _iterate_leaves(value, (*prefix, key))
        else:
            yield (*prefix, key), value


def _set_nested_value(table: Mapping[str, Any], path: KeyPath, value: Any) -> dict[str, Any]:
    key, *subpath = path
    inner = table.get(key)
    return {
        **table,
        key: _set_nested_value(inner if isinstance(inner, dict) else {}, tuple(subpath), value)
        if subpath
        else value,
    }
