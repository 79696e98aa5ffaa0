"""The keyword arguments of `plot`, and their validation."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gti_framework.base.errors import ConfigError, make_unknown_name_error

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The panels in drawing order, each with its requirement as error messages state it.
PANEL_REQUIREMENTS = {
    "graph": "a single graph; plot one of the windows",
    "lags": "a fit with lags",
    "differences": "the differences that gti.compare or --compare finds",
    "matrix": "a single graph; plot one of the windows",
    "factors": "a fit with latent factors",
    "groups": "a fit of several groups",
    "windows": "a fit of windows",
    "centrality": "a single graph; plot one of the windows",
    "intervals": "standard errors or a bootstrap",
    "stability": "a bootstrap with case dropping",
}
# These are drawn only on request.
OPTIONAL_PANELS = ("centrality", "intervals", "stability")


@dataclass(frozen=True)
class PlotOptions:
    """The keywords of `plot`. If `lenient`, an unavailable panel causes a warning instead of an error."""

    ax: Axes | None = None
    panel: str | Sequence[str] | None = None
    positions: Any = None
    node_groups: Any = None
    title: str | None = None
    differences: Any = None
    colours: Any = None
    lenient: bool = False

    def validate_before_fit(self, windows: bool) -> None:
        """Reject options that are invalid for every result. `windows` is True for a fit of windows."""
        if self.panel is not None:
            _parse_panel_names(self.panel)
        if windows:
            self.select_panels(["windows"])
            for keyword in ("positions", "node_groups", "differences"):
                if getattr(self, keyword) is not None:
                    raise ConfigError(
                        f"the windows panel does not support {keyword}; plot one of the windows"
                    )

    def select_panels(self, available: Sequence[str]) -> list[str]:
        """Return the names of the panels to draw, from those `available` for the result."""
        default_names = [name for name in available if name not in OPTIONAL_PANELS]
        if self.panel is None:
            return default_names if self.ax is None else [available[0]]
        names = _parse_panel_names(self.panel)
        if unavailable := [name for name in names if name not in available]:
            requirement = f"panel {unavailable[0]!r} needs {PANEL_REQUIREMENTS[unavailable[0]]}"
            if not self.lenient:
                raise ConfigError(f"the {requirement} (here: {', '.join(available)})")
            warnings.warn(f"The {requirement}, so it was left out.", stacklevel=1)
            names = [name for name in names if name in available] or default_names
        if self.ax is not None and len(names) > 1:
            raise ConfigError(f"ax supports one panel, not {len(names)}")
        return names


def _parse_panel_names(panel: Hashable | Sequence[str]) -> list[str]:
    """Parse `panel`: one name, a comma-separated string or a list."""
    parts = panel if isinstance(panel, list | tuple) and panel else str(panel).split(",")
    names = list(dict.fromkeys(str(part).strip() for part in parts))
    if unknown := [name for name in names if name not in PANEL_REQUIREMENTS]:
        raise make_unknown_name_error("panel", unknown[0], PANEL_REQUIREMENTS)
    return names
