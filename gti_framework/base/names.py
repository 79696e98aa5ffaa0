"""Names of columns and nodes. Two names are equal if their string forms are."""

import difflib
from collections.abc import Hashable, Iterable, Sequence

from gti_framework.base.errors import InputError
from gti_framework.base.notes import Note
from gti_framework.base.text import escape_unprintable

MAX_LISTED_NAMES = 8


def format_names(names: Iterable[object]) -> str:
    """Join the first `MAX_LISTED_NAMES` of `names` on one line, and count the rest."""
    texts = [" ".join(escape_unprintable(str(name)).split()) for name in names]
    omitted_count = len(texts) - MAX_LISTED_NAMES
    return ", ".join(texts[:MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def deduplicate_names(names: Iterable[Hashable]) -> tuple[tuple[Hashable, ...], tuple[Note, ...]]:
    """Return `names` with the second "a" renamed to "a (2)", and a note if any name was changed."""
    result = list(names)
    reserved, visited, renamed = set(map(str, result)), set(), []
    for index, text in enumerate(map(str, result if len(reserved) < len(result) else ())):
        if text in visited:
            suffix = 2
            while (new_name := f"{text} ({suffix})") in reserved:
                suffix += 1
            reserved.add(new_name)
            renamed.append(new_name)
            result[index] = new_name
        visited.add(text)
    if not renamed:
        return tuple(result), ()
    return tuple(result), (
        Note("duplicate_names", f"Duplicate names were numbered: {format_names(renamed)}."),
    )


def resolve_column_names(names: Iterable[Hashable]) -> tuple[tuple[Hashable, ...], tuple[Note, ...]]:
    """Like `deduplicate_names`, after replacing each empty name by "column k", with k counted from 1."""
    return deduplicate_names(
        f"column {number}" if name == "" else name for number, name in enumerate(names, 1)
    )


def find_column_indices(requested: Sequence[Hashable], names: Sequence[Hashable]) -> list[int]:
    """Return the index in `names` of each `requested` name. "a,b" means a and b, unless it is a name."""
    index_by_name = {str(name): index for index, name in enumerate(names if requested else ())}
    indices = []
    for text in map(str, requested):
        for name in [text] if text in index_by_name else map(str.strip, text.split(",")):
            if name not in index_by_name:
                folded = {other.casefold(): other for other in index_by_name}
                (nearest,) = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0)
                raise InputError(f"there is no column {name!r}; did you mean {folded[nearest]!r}?")
            indices.append(index_by_name[name])
    return list(dict.fromkeys(indices))
