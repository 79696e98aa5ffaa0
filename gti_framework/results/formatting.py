"""Text fragments that the summaries share."""

from collections.abc import Iterable

from gti_framework.base.text import escape_unprintable, format_count

MAX_LISTED_ITEMS = 3
RECOVERY_WARNINGS = {
    "shape": "identified only up to one common factor; comparable within this fit, not between fits",
    "support": "not estimated; only the presence of an edge is meaningful",
}


def format_edge_count(count: int, directed: bool) -> str:
    return format_count(count, "directed edge" if directed else "undirected edge")


def format_recovery_warning(recovers: str) -> list[str]:
    """Return a warning line unless `recovers` is "weights"."""
    return [f"Weights: {RECOVERY_WARNINGS[recovers]}"] if recovers in RECOVERY_WARNINGS else []


def format_notes(notes: Iterable[str]) -> list[str]:
    """Return one line for each distinct note."""
    return [f"Note: {escape_unprintable(note)}" for note in dict.fromkeys(notes)]
