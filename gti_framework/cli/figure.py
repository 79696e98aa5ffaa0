"""The plotting flags of `gti fit`."""

from typing import Any

import click

from gti_framework.base.errors import ConfigError
from gti_framework.core.settings import Settings
from gti_framework.data.base import Data
from gti_framework.data.samples import Samples
from gti_framework.plot import check_plot_destination
from gti_framework.plot.options import PANEL_REQUIREMENTS, PlotOptions

FILE_FLAGS = ("positions", "node_groups")
OPTIONS = [
    click.Option(["--plot"], metavar="FILE", help="Draw the result, as .png, .svg or .pdf."),
    click.Option(
        ["--panel"],
        metavar="NAME,...",
        help=f"Of {', '.join(PANEL_REQUIREMENTS)}; by default the first seven, where they apply.",
    ),
    click.Option(["--positions"], metavar="FILE", help="Each row has a node, its x and its y."),
    click.Option(["--node-groups"], metavar="FILE", help="Each row has a node and its group, for colours."),
    click.Option(
        ["--colours"], metavar="POSITIVE,NEGATIVE", help="Or NAME=COLOUR,... for signs and node groups."
    ),
    click.Option(["--title"], metavar="TEXT", help="In place of the graph's size and model."),
]


def parse_plot_flags(path: str | None, flags: dict[str, Any]) -> PlotOptions:
    """Return the validated plot options in `flags`, for the figure at `path`."""
    plot_flags = {name: flags[name] for name in ("panel", *FILE_FLAGS, "title", "colours") if name in flags}
    if path is not None:
        check_plot_destination(path)
    elif plot_flags:
        raise ConfigError(f"--{next(iter(plot_flags)).replace('_', '-')} needs --plot")
    plot_options = PlotOptions(**plot_flags)
    plot_options.validate_before_fit(windows="window" in flags)
    return plot_options


def validate_plot_options(
    plot_options: PlotOptions, data: Data, settings: Settings, has_comparison: bool
) -> None:
    """Reject options that no fit of `data` could satisfy. The factors panel is checked after the fit."""
    if plot_options.positions is not None or plot_options.node_groups is not None:
        from gti_framework.plot.node_values import parse_node_groups, parse_positions

        for source, match_nodes in (
            (plot_options.positions, parse_positions),
            (plot_options.node_groups, parse_node_groups),
        ):
            if source is not None:
                match_nodes(source, data.nodes)
    if plot_options.colours is not None:
        from gti_framework.plot.node_values import parse_node_groups
        from gti_framework.plot.palette import parse_colours

        groups = plot_options.node_groups
        parse_colours(
            plot_options.colours, [] if groups is None else parse_node_groups(groups, data.nodes)[1]
        )
    possible = {
        "lags": settings.options.get("sem", {}).get("lags")
        or settings.changed().keys() & {"estimator", "model"},
        "differences": has_comparison,
        "groups": isinstance(data, Samples) and data.table.group_slices,
        "windows": False,
    }
    plot_options.select_panels([name for name in PANEL_REQUIREMENTS if possible.get(name, True)])
