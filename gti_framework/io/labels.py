"""Group metadata: the set of each group (patient or control), and its intervention targets."""

import os
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names
from gti_framework.io.read import is_path, is_text, read_rows
from gti_framework.io.tables.cells import MISSING_LABELS, is_number, parse_number

# The minimum for a sample variance.
MIN_GROUPS_PER_SET = 2
# Matches the header of a column of targets, but not a node name such as "node3".
TARGET_HEADER_PATTERN = re.compile(
    r"(?i)([a-z]+[ _.-])?((target(ed)?|node|variable|interven[a-z]+)s?[ _.-]?(name|id|on)?)+"
)


def read_labels(path: str | os.PathLike[str]) -> list[tuple[str, str]]:
    """Read the (group, label) rows of a text file, including any header row."""
    name = os.fspath(path)
    if not is_text(name):
        raise InputError(f"cannot read {name}: save the labels as .csv")
    rows = read_rows(name)
    if overlong_rows := [row for row in rows if any(row[2:])]:
        raise InputError(
            f"{name} must have two columns, a group and its label, "
            f"unlike {format_names(overlong_rows[0])[:60]!r}"
        )
    return [(row[0], "".join(row[1:])) for row in rows]


def read_targets(path: str | os.PathLike[str]) -> dict[str, list[str]]:
    """Read each group's intervention targets from a file with a header and (group, node) rows."""
    rows = read_labels(path)
    headers = (
        index for index, row in enumerate(rows) if all(row) and any(map(TARGET_HEADER_PATTERN.fullmatch, row))
    )
    if (header_index := next(headers, None)) is None:
        raise InputError(f"{os.fspath(path)} must start with a header such as group,target")
    first, second = rows[header_index]
    # A first column named "intervention" holds the groups, not the targets.
    are_columns_swapped = not TARGET_HEADER_PATTERN.fullmatch(second) and not first.lower().startswith(
        "interven"
    )
    targets: dict[str, list[str]] = {}
    for group, node in (row[::-1] if are_columns_swapped else row for row in rows[header_index + 1 :]):
        targets.setdefault(group, []).extend([node] * bool(node and node != "NA"))
    return targets


def partition_groups(
    groups: Sequence[Hashable], labels: Any, allow_two_samples: bool = False
) -> dict[Hashable, list[int]]:
    """Map each of the two distinct `labels`, in sorted order, to the indices of its members in `groups`.

    Each set needs MIN_GROUPS_PER_SET members, or if `allow_two_samples`, both may have exactly one.
    """
    import pandas as pd

    index_by_group = {group: index for index, group in enumerate(groups)}
    index_by_text = {str(group): index for index, group in enumerate(groups)}

    def find_group_index(key: Any) -> int | None:
        # The group column may have been parsed as numbers, turning "007" into 7.
        return index_by_group.get(
            key, index_by_text.get(str(key), index_by_group.get(parse_number(str(key))))
        )

    pairs = list(_list_label_pairs(groups, labels))
    if is_path(labels):
        # Choose the column order that matches more groups.
        orders = pairs, [pair[::-1] for pair in pairs]
        pairs = max(orders, key=lambda rows: len({find_group_index(key) for key, _ in rows} - {None}))
    label_by_index: dict[int, Hashable] = {}
    for key, label in pairs:
        if not pd.api.types.is_hashable(label):
            raise InputError(f"the label of a set must be a string or a number, not {label!r:.40}")
        if (index := find_group_index(key)) is None or label is None or str(label).lower() in MISSING_LABELS:
            continue
        if label_by_index.setdefault(index, label) != label:
            raise InputError(
                f"the group {format_names([key])} has two labels: "
                f"{format_names([label_by_index[index], label])}"
            )
    order = list(getattr(getattr(labels, "dtype", None), "categories", ()))
    names = sorted(set(label_by_index.values()), key=order.index if order else _get_sort_key)
    sets = {
        name: sorted(index for index in label_by_index if label_by_index[index] == name) for name in names
    }
    if not sets:
        raise InputError(f"the labels name none of the groups, which are {format_names(groups)}")
    if len(sets) != 2:
        raise InputError(
            f"a comparison needs 2 sets of groups, but the labels give {len(sets)}: {format_names(sets)}"
        )
    if allow_two_samples and len(label_by_index) == len(sets):
        return sets
    if undersized_sets := [name for name, members in sets.items() if len(members) < MIN_GROUPS_PER_SET]:
        raise InputError(
            f"each set needs at least {MIN_GROUPS_PER_SET} groups, "
            f"but {format_names(undersized_sets[:1])} has 1"
        )
    return sets


def _list_label_pairs(groups: Sequence[Hashable], labels: Any) -> Iterable[tuple[Any, Any]]:
    if is_path(labels):
        return read_labels(labels)
    if getattr(labels, "ndim", 1) != 1 or not isinstance(labels, Iterable):
        raise InputError(
            "the labels must be a mapping, a Series, a sequence or a file, with one for each group"
        )
    if hasattr(labels, "items"):
        return list(labels.items())
    if len(values := labels.tolist() if hasattr(labels, "tolist") else list(labels)) != len(groups):
        raise InputError(f"there are {len(values)} labels for {len(groups)} groups")
    return zip(groups, values, strict=True)


def _get_sort_key(label: Hashable) -> tuple[float | None, str]:
    """Sort numeric labels by value, and others alphabetically."""
    value = parse_number(str(label))
    return value if is_number(value) else 0, str(label).casefold()
