"""A nesting limit for TOML and JSON documents, which are processed recursively."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

MAX_DEPTH = 100
# tomllib takes time quadratic in the number of segments of a dotted key.
DEEP_KEY_PATTERN = re.compile(rf"""^[ \t\[]*+(?:[\w"' -]++\.){{{MAX_DEPTH}}}""", re.MULTILINE)


def parse_with_depth_limit(loads: Callable[[str], Any], text: str) -> Any:
    """Return `loads(text)`, or raise a `ValueError` if it is nested deeper than `MAX_DEPTH`."""
    with suppress(RecursionError):
        if not DEEP_KEY_PATTERN.search(text) and _measure_depth(document := loads(text)) <= MAX_DEPTH:
            return document
    raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")


def _measure_depth(value: Any) -> int:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max((_measure_depth(item) for item in items if isinstance(item, dict | list)), default=0)
