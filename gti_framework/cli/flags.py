"""Generation of flags from typed options, so that keywords, flags and TOML keys have one definition."""

import csv
import os
import re
import tomllib
import typing
from collections.abc import Iterable, Iterator
from typing import Any

import click
from pydantic.fields import FieldInfo

from gti_framework.base.errors import ConfigError
from gti_framework.base.parallel import ParallelOptions
from gti_framework.io.config import is_file_reference
from gti_framework.io.labels import read_targets
from gti_framework.io.nesting import MAX_DEPTH, parse_with_depth_limit
from gti_framework.io.values import read_edges

# The flags whose value is passed on unparsed.
METAVARS = {"mean": "FILE", "inputs": "FILE", "groups": "COLUMN"}
# The key in `click.Context.meta` for the paths that flag callbacks have read.
FILES_READ = "gti.files_read"


def parse_literal(text: str) -> Any:
    """Parse `text` as a TOML value or a comma-separated list of numbers; otherwise return it unchanged."""
    for source in (text, f"[{text}]") if "," in text else (text,):
        try:
            return parse_with_depth_limit(tomllib.loads, f"value = {source}")["value"]
        except tomllib.TOMLDecodeError:
            pass
        except ValueError as error:
            raise ConfigError(f"cannot read the value {text[:20]!r}: {error}") from None
    # TOML rejects ".5" and "5.".
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        return text
    return numbers if "," in text else numbers[0]


def build_flag(name: str, field: FieldInfo) -> click.Option:
    """Build the click option for a pydantic `field`. Its value is None unless the flag is passed."""
    flag_name, types = "--" + name.replace("_", "-"), list(_iterate_types(field.annotation))
    shared: dict[str, Any] = {"help": field.description, "default": None}
    if isinstance(field.default, str):
        shared["help"] = f"{field.description or ''}  [default: {field.default}]"
    if bool in types and str in types:
        return click.Option(
            [flag_name],
            is_flag=False,
            flag_value="true",
            metavar="[VALUE]",
            callback=_convert_literal,
            **shared,
        )
    if bool in types:
        if field.default is not False:
            default = "on" if field.default else "found"
            shared["help"] = f"{field.description or ''}  [or --no-{flag_name[2:]}; default: {default}]"
        return click.Option([f"{flag_name}/--no-{flag_name[2:]}"], **shared)
    if name == "sources":
        return click.Option(
            [flag_name], multiple=True, metavar="A,B,...", callback=_convert_sources, **shared
        )
    if name == "tiers":
        shared["help"] += " Repeat it for each tier."
        return click.Option([flag_name], multiple=True, metavar="A,B,...", callback=_convert_tiers, **shared)
    if name == "levels":
        metavar = "[COLUMN=]A,B,..."
        return click.Option([flag_name], multiple=True, metavar=metavar, callback=_convert_multiple, **shared)
    if name == "interventions":
        return click.Option(
            [flag_name], multiple=True, metavar="GROUP=A,B|FILE", callback=_convert_targets, **shared
        )
    if types.count(tuple) > 1:
        return click.Option([flag_name], multiple=True, metavar="A,B|FILE", callback=_convert_edges, **shared)
    if types[0] is tuple and float not in types:
        return click.Option(
            [flag_name], multiple=True, metavar="A,B,...", callback=_convert_multiple, **shared
        )
    if types[0] is str and {int, float} & set(types):
        return click.Option([flag_name], metavar="VALUE", callback=_convert_literal, **shared)
    if types[0] in (int, float):
        return click.Option([flag_name], type=types[0], **shared)
    if types[0] is str or name in METAVARS:
        return click.Option([flag_name], metavar=METAVARS.get(name, "TEXT"), **shared)
    metavar = "X,Y,..." if types[0] is tuple else "VALUE|FILE"
    return click.Option([flag_name], metavar=metavar, callback=_convert_literal, **shared)


def build_parallel_flags() -> list[click.Option]:
    """Return the flags of `ParallelOptions`."""
    fields = ParallelOptions.model_fields
    return [
        click.Option(["-j", "--workers"], type=int, metavar="N", help=fields["workers"].description),
        click.Option(["--scheduler"], metavar="ADDRESS", help=fields["scheduler"].description),
    ]


def parse_component_options(assignments: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Parse assignments such as "gurobi.params.Threads=1" into {"gurobi": {"params": {"Threads": 1}}}."""
    options: dict[str, Any] = {}
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        if not equals or not 2 <= len(keys := path.strip().split(".")) <= MAX_DEPTH or not all(keys):
            raise ConfigError(f"--option takes PART.KEY=VALUE, such as sem.noise=1, not {assignment!r}")
        value = parse_literal(text.strip())
        for key in reversed(keys):
            value = {key: value}
        options = merge_nested(options, value)
    return options


def merge_nested(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` updated by `changes`, merging nested dicts recursively."""
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merge_nested(base[key], value) if nested else value
    return result


def _iterate_types(annotation: Any) -> Iterator[Any]:
    """Yield the types that occur in `annotation`, outermost first."""
    while isinstance(annotation, typing.TypeAliasType):
        annotation = annotation.__value__
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        yield from map(type, arguments)
        return
    if origin in (None, tuple, list):
        yield annotation if origin is None else tuple
    for argument in arguments[:1] if origin is typing.Annotated else arguments:
        yield from _iterate_types(argument)


def _convert_literal(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    return None if text is None else parse_literal(text)


def _convert_multiple(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> Any:
    return texts or None


def _convert_sources(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> Any:
    return [name for text in texts for name in _split_names(text)] or None


def _convert_tiers(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> Any:
    return list(map(_split_names, texts)) or None


def _convert_edges(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> Any:
    edges: list[tuple[Any, ...]] = []
    for text in texts:
        lagged = re.fullmatch(r"(.*(?:,|->).*),\s*(\d+)\s*", text)
        endpoints, *lag = lagged.groups() if lagged and len(_split_names(lagged[1])) == 2 else [text]
        if len(pair := _split_names(endpoints)) == 2:
            edges.append((*pair, *map(int, lag)))
        elif is_file_reference(text):
            edges += read_edges(text)
            context.meta.setdefault(FILES_READ, []).append(text)
        else:
            raise click.BadParameter(f"{text!r} is neither SOURCE,TARGET[,LAG] nor a file of such rows")
    return edges if texts else None


def _split_names(text: str) -> list[str]:
    names = text.split("->") if "->" in text else next(csv.reader([text], skipinitialspace=True), [])
    return [name.strip() for name in names]


def _convert_targets(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> Any:
    targets: dict[str, list[str]] = {}
    for text in texts:
        group, equals, nodes = text.rpartition("=")
        if equals and not os.path.isfile(text):
            new_targets = {group.strip(): _split_names(nodes)}
        elif is_file_reference(text):
            new_targets = read_targets(text)
            context.meta.setdefault(FILES_READ, []).append(text)
        else:
            raise click.BadParameter(
                f"{text!r} is neither GROUP=NODE nor a file with a group and a node in each row"
            )
        for group, named in new_targets.items():
            targets.setdefault(group, []).extend(named)
    return targets if texts else None
