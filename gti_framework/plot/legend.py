"""The legend below a network panel."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from gti_framework.plot.context import FigureContext
from gti_framework.plot.style import (
    FONT_SIZE,
    FOREGROUND_COLOUR,
    LITERAL_TEXT,
    format_label,
    get_axes_size,
    measure_text_width,
)

MAX_GROUPS = 24
# In multiples of the font size.
HANDLE_LENGTH, HANDLE_PADDING, COLUMN_SPACING = 1.8, 0.5, 1.2


def draw_legend(axes: Axes, context: FigureContext, lines: dict[str, Line2D]) -> float:
    """Draw the legend of `lines` and node groups at the bottom of `axes`; return its height in points."""
    groups = []
    for group, name in enumerate(context.group_names[:MAX_GROUPS]):
        fill, marker, scale = context.palette.get_group_style(group)
        handle = Line2D(
            [], [], linewidth=0, marker=marker, markersize=8 * scale, mfc=fill, mec=FOREGROUND_COLOUR, mew=0.6
        )
        groups.append((format_label(name), handle))
    if (unlisted := len(context.group_names) - MAX_GROUPS) > 0:
        groups.append((f"and {unlisted:,} more", Line2D([], [], linewidth=0)))
    height = 0.0
    for entries in filter(None, (list(lines.items()), groups)):
        height += _add_legend(axes, entries, height)
    return height


def _add_legend(axes: Axes, entries: list[tuple[str, Line2D]], bottom: float) -> float:
    """Add `entries` in as few rows as fit, as a plain artist that does not replace the legend of `axes`."""
    names, handles = zip(*entries, strict=True)
    frame = get_axes_size(axes)
    size = min(FONT_SIZE, max(frame.real / 40, 6))
    widths = size * (
        np.array(list(map(measure_text_width, names))) + HANDLE_LENGTH + HANDLE_PADDING + COLUMN_SPACING
    )
    columns = len(names)
    while columns > 1 and sum(column.max() for column in np.array_split(widths, columns)) > frame.real:
        columns -= 1
    legend = Legend(
        axes,
        handles,
        names,
        loc="lower center",
        bbox_to_anchor=(0.5, bottom / frame.imag),
        ncols=columns,
        fontsize=size,
        frameon=False,
        borderaxespad=0,
        handlelength=HANDLE_LENGTH,
        handletextpad=HANDLE_PADDING,
        columnspacing=COLUMN_SPACING,
    )
    for text in legend.get_texts():
        text.set(**LITERAL_TEXT)
    axes.add_artist(legend).set_in_layout(False)
    return legend.get_window_extent().height * 72 / axes.figure.dpi
