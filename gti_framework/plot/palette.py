"""The colours of signs and of node groups, with the caller's overrides."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import Colormap, LinearSegmentedColormap, ListedColormap, is_color_like, to_hex

from gti_framework.base.errors import ConfigError, make_unknown_name_error
from gti_framework.plot.style import (
    COLOUR_MAP,
    DEFAULT_FILL,
    FILLS,
    MARKERS,
    NEGATIVE_COLOUR,
    POSITIVE_COLOUR,
)

SIGN_NAMES = ("positive", "negative")


class Palette:
    """The colours of one figure. `colours` is the argument of `plot`, whose keys may be `group_names`."""

    def __init__(self, colours: Any = None, group_names: Sequence[str] = ()) -> None:
        self._colours, self._group_names = parse_colours(colours, group_names), group_names
        self.positive = self._colours.get("positive", POSITIVE_COLOUR)
        self.negative = self._colours.get("negative", NEGATIVE_COLOUR)

    def get_sign_colour(self, weight: float) -> str:
        return self.negative if weight < 0 else self.positive

    def get_group_style(self, group: int) -> tuple[str, str, float]:
        """Return the (fill colour, marker, marker scale) of the node `group`; -1 is ungrouped."""
        if group < 0:
            return DEFAULT_FILL, *MARKERS[0]
        fill = self._colours.get(self._group_names[group], FILLS[group % len(FILLS)])
        return fill, *MARKERS[group % len(MARKERS)]

    def create_colour_map(self) -> Colormap:
        """Return the diverging colour map of weights, which omits the shades nearest to white."""
        if self._colours.keys().isdisjoint(SIGN_NAMES):
            return COLOUR_MAP
        diverging = LinearSegmentedColormap.from_list("signs", [self.negative, "white", self.positive])
        return ListedColormap(diverging(np.r_[0:0.38:128j, 0.62:1:128j]))


def parse_colours(colours: Any, group_names: Sequence[str]) -> dict[str, str]:
    """Return hex colours by name, from a mapping, a (positive, negative) pair, or comma-separated text."""
    if isinstance(colours, str):
        items = [item.strip().rpartition("=") for item in colours.split(",")]
        is_named = all(name for name, _, _ in items)
        colours = (
            {name: colour for name, _, colour in items} if is_named else ["".join(item) for item in items]
        )
    if isinstance(colours, list | tuple) and len(colours) == len(SIGN_NAMES):
        colours = dict(zip(SIGN_NAMES, colours, strict=True))
    if not isinstance(colours, Mapping | None):
        raise ConfigError(
            f"colours must be a (positive, negative) pair or a mapping by name, not {colours!r}"
        )
    for name, colour in (colours or {}).items():
        if str(name) not in (valid_names := [*SIGN_NAMES, *group_names]):
            raise make_unknown_name_error("key of colours", str(name), valid_names)
        if not is_color_like(colour):
            raise ConfigError(f"colours has {colour!r} for {name!r}, which is not a matplotlib colour")
    return {str(name): to_hex(colour) for name, colour in (colours or {}).items()}
