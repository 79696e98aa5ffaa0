"""Selection and arrangement of the panels of a figure."""

import textwrap
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from gti_framework.base.errors import ConfigError
from gti_framework.base.text import escape_unprintable
from gti_framework.plot.context import FigureContext
from gti_framework.plot.heatmaps import draw_factors, draw_matrix
from gti_framework.plot.networks import draw_differences, draw_graph, draw_lags
from gti_framework.plot.options import PlotOptions
from gti_framework.plot.palette import Palette
from gti_framework.plot.protocols import GraphSequence, Plottable
from gti_framework.plot.style import FONT_SIZE, LITERAL_TEXT, NotebookFigure
from gti_framework.plot.uncertainty import draw_centrality, draw_intervals, draw_stability
from gti_framework.plot.variation import WindowHistory, draw_groups

# The maximum ratio of width to height of a row of panels.
MAX_ROW_ASPECT = 3.25
NETWORK_PANELS = ("graph", "lags", "differences")


class Panel(NamedTuple):
    draw: Callable[[Axes], None]
    width: float  # As a multiple of its height.
    heading: str = ""


def create_figure(plotted: Plottable, options: PlotOptions) -> Figure:
    """Draw the selected panels in a new figure or on `options.ax`, and return the figure."""
    if options.ax is not None and not isinstance(options.ax, Axes):
        raise ConfigError(f"ax must be one matplotlib Axes, not {type(options.ax).__name__}")
    options.validate_before_fit(windows=isinstance(plotted, GraphSequence))
    if isinstance(plotted, GraphSequence):
        history = WindowHistory(plotted, Palette(options.colours))
        height = max(0.16 * len(history.keys), 2.5) + 0.6
        panels, title = {"windows": Panel(history.draw_heatmap, 9 / height)}, history.title
    else:
        context = FigureContext(plotted, options)
        result = context.result
        height = float(np.interp(len(result.nodes), [8, 30, 90], [4.4, 6.2, 8]))
        panels, title = (
            _list_panels(context, height),
            f"{result.format_size()}: {result.description}",
        )
    selected = {name: panels[name] for name in options.select_panels(list(panels))}
    if options.title is not None:
        title = escape_unprintable(str(options.title))
    if options.ax is None:
        return _arrange_panels(selected, height, title)
    if options.title is not None:
        options.ax.set_title(title, **LITERAL_TEXT)
    selected.popitem()[1].draw(options.ax)
    return cast(Figure, options.ax.figure.figure)


def _list_panels(context: FigureContext, height: float) -> dict[str, Panel]:
    """Return the panels that apply to `context`, by name, for a row of `height` inches."""
    heading = "Contemporaneous edges" if context.n_lags else "The shared graph" if context.differences else ""
    panels = {"graph": Panel(partial(draw_graph, context=context), 1.1, heading)}
    if context.n_lags:
        heading = "Lagged edges" + ", with their lags" * (context.n_lags > 1)
        panels["lags"] = Panel(partial(draw_lags, context=context), 1.1, heading)
    if context.differences:
        panels["differences"] = Panel(
            partial(draw_differences, context=context), 1.1, "Differences between the sets"
        )
    panels["matrix"] = Panel(
        partial(draw_matrix, context=context), min(1.1 + 0.55 * context.n_lags, MAX_ROW_ASPECT)
    )
    if n_factors := context.result.loadings.shape[1]:
        panels["factors"] = Panel(partial(draw_factors, context=context), (2.6 + 0.3 * n_factors) / height)
    if context.result.by_group:
        panels["groups"] = Panel(partial(draw_groups, context=context), 1.0)
    panels["centrality"] = Panel(partial(draw_centrality, context=context), 7 / height)
    if context.bootstrap or context.result.stderr is not None:
        panels["intervals"] = Panel(partial(draw_intervals, context=context), 4.5 / height)
    if context.bootstrap and context.bootstrap.subsamples is not None:
        panels["stability"] = Panel(partial(draw_stability, context=context), 4.5 / height)
    return panels


def _arrange_panels(panels: dict[str, Panel], height: float, title: str) -> Figure:
    """Draw `panels` in one row, or in two with the networks on top if one would exceed MAX_ROW_ASPECT."""
    rows = [list(panels)]
    if sum(panel.width for panel in panels.values()) > MAX_ROW_ASPECT:
        rows = [
            row for upper in (True, False) if (row := [n for n in panels if (n in NETWORK_PANELS) == upper])
        ]
    widths = [[panels[name].width for name in row] for row in rows]
    width = height * max(map(sum, widths))
    figure = NotebookFigure(figsize=(width, height * len(rows) + 0.3 * bool(title)), layout="constrained")
    if title:
        lines = (textwrap.fill(line, int(11 * width)) for line in title.splitlines())
        figure.suptitle("\n".join(lines), fontsize=FONT_SIZE + 2, **LITERAL_TEXT)
    axes = {}
    for row, ratios, row_figure in zip(
        rows, widths, figure.subfigures(len(rows), squeeze=False).flat, strict=True
    ):
        subfigures = row_figure.subfigures(1, len(row), squeeze=False, width_ratios=ratios).flat
        for name, subfigure in zip(row, subfigures, strict=True):
            axes[name] = subfigure.subplots()
            axes[name].set_title(panels[name].heading, fontsize=FONT_SIZE + 1)
            axes[name].set_axis_off()
    # Marker sizes depend on the size of the axes, so the layout must be final before drawing.
    ConstrainedLayoutEngine().execute(figure)
    for name, panel in panels.items():
        axes[name].set_axis_on()
        panel.draw(axes[name])
    return figure
