"""Formatting of counts, edges and user-supplied text for display."""

import re
from collections.abc import Hashable

# Terminal control characters, and code points that XML or UTF-8 cannot encode.
UNPRINTABLE_PATTERN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def escape_unprintable(text: str) -> str:
    """Replace each unprintable character by its escape sequence, so that distinct names stay distinct."""
    return UNPRINTABLE_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def format_count(count: float, noun: str) -> str:
    """Format as "1 edge" or "1,200 edges"."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def format_edge(source: Hashable, target: Hashable, directed: bool, lag: int = 0) -> str:
    """Format as "a – b", "a → b" or "a → b at lag 1"."""
    edge = escape_unprintable(f"{source} {'→' if directed or lag else '–'} {target}")
    return edge + (f" at lag {lag}" if lag else "")
