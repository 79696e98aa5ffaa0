"""Panels with one row per edge, which show how its weight varies between groups or windows."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.base.text import format_count, format_edge
from gti_framework.plot.context import FigureContext
from gti_framework.plot.edges import EdgeKey, EdgeList
from gti_framework.plot.heatmaps import draw_cells, set_tick_labels
from gti_framework.plot.palette import Palette
from gti_framework.plot.protocols import GraphSequence
from gti_framework.plot.style import (
    FILLS,
    FONT_SIZE,
    FOREGROUND_COLOUR,
    LITERAL_TEXT,
    MUTED_COLOUR,
    WEIGHT_NAMES,
    format_label,
    get_axes_size,
)

MAX_GROUP_ROWS, MAX_WINDOW_ROWS = 30, 80


def draw_groups(axes: Axes, context: FigureContext) -> None:
    """Draw each group's weight as a dot and the shared weight as a bar, for the edges that vary most."""
    group_weights, tests = context.result.by_group, context.differences
    assert group_weights is not None
    keys = EdgeList(
        group_weights.lags, group_weights.targets, group_weights.sources, group_weights.weights[0]
    ).list_keys()
    tested = dict(zip(tests.edges.list_keys(), tests.p_values, strict=True)) if tests else {}
    p_values = np.array([tested.get(key, np.nan) for key in keys])
    deviations = np.ma.masked_invalid(group_weights.weights).std(axis=0).filled(0)
    shown = np.lexsort([-deviations, p_values])[:MAX_GROUP_ROWS]
    rows, spacing = range(len(shown)), 0.8 * get_axes_size(axes).imag / max(len(shown), 1)

    axes.hlines(rows, 0, 1, transform=axes.get_yaxis_transform(), color="#eeeeee", linewidth=0.6, zorder=0)
    axes.axvline(0, color=MUTED_COLOUR, linewidth=0.8, zorder=0)
    handles = _draw_dots(axes, context, group_weights.weights[:, shown])
    shared = dict(zip(context.edges.list_keys(), context.edges.weights, strict=True))
    bars = axes.scatter(
        [shared.get(keys[index], 0) for index in shown], rows, min(spacing, 11) ** 2, "black", marker="|"
    )
    legend = axes.legend(
        [*(dots for _, dots in handles), bars],
        [*(name for name, _ in handles), "shared"],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        frameon=False,
        fontsize=FONT_SIZE - 1,
        ncols=3,
        handletextpad=0.1,
    )
    for text in legend.get_texts():
        text.set(**LITERAL_TEXT)

    set_tick_labels(
        axes.yaxis,
        rows,
        [_format_edge_name(keys[index], context.names, context.result.directed) for index in shown],
        spacing,
    )
    suffix = f": the {len(shown)} of {len(keys):,} edges that differ most" if len(keys) > len(shown) else ""
    axes.set_xlabel(f"weight{suffix}", fontsize=FONT_SIZE)
    axes.set_ylim(max(len(shown), 1) - 0.5, -0.5)
    axes.spines[["left", "top", "right"]].set_visible(False)
    axes.tick_params("y", length=0)
    axes.tick_params("x", labelsize=FONT_SIZE)
    if tests:
        right = axes.secondary_yaxis("right")
        set_tick_labels(
            right.yaxis, rows, ["" if np.isnan(p) else f"{p:.2g}" for p in p_values[shown]], spacing
        )
        right.set_ylabel("adjusted p", fontsize=FONT_SIZE)
        right.tick_params(length=0)
        right.spines["right"].set_visible(False)


def _draw_dots(axes: Axes, context: FigureContext, weights: Matrix) -> list[tuple[str, PathCollection]]:
    """Draw `weights`, shape (G, E), with a marker for each compared set, or for each of at most 10 groups."""
    assert context.result.by_group is not None
    groups, sets = context.result.by_group.labels, context.differences.sets if context.differences else {}
    offsets = [-0.17, 0.17] if sets else [0.0] * len(groups)
    if not sets:
        sets = {group: [group] for group in groups} if len(groups) <= len(FILLS) else {"one group": groups}
    handles = []
    for number, ((name, members), offset) in enumerate(zip(sets.items(), offsets, strict=False)):
        values, (fill, marker, scale) = (
            weights[[group in members for group in groups]],
            Palette(None, list(map(str, sets))).get_group_style(number),
        )
        heights = np.broadcast_to(np.arange(weights.shape[1]) + offset, values.shape)
        area = (scale * (5.5 if len(members) == 1 else 4)) ** 2
        dots = axes.scatter(
            values,
            heights,
            area,
            fill,
            marker=marker,
            edgecolors=FOREGROUND_COLOUR,
            linewidths=0.3,
            alpha=0.8,
        )
        handles.append((format_label(name), dots))
    return handles


class WindowHistory:
    """The weight of each edge in each window, with the least consistently selected edges first."""

    def __init__(self, windows: GraphSequence, palette: Palette) -> None:
        self.windows, self.palette = windows, palette
        weights: dict[EdgeKey, Vector] = {}
        for window, edges in enumerate(map(EdgeList.from_result, windows)):
            for key, weight in zip(edges.list_keys(), edges.weights, strict=True):
                weights.setdefault(key, np.zeros(len(windows)))[window] = weight
        table, keys = np.reshape(list(weights.values()), (len(weights), len(windows))), list(weights)
        count = np.count_nonzero(table, axis=1)
        minority_count = np.minimum(count, len(windows) - count)
        shown = np.lexsort([-np.abs(table).sum(axis=1), -minority_count])[:MAX_WINDOW_ROWS]
        self.weights, self.keys = table[shown], [keys[index] for index in shown]
        self.title = format_count(len(keys), "edge")
        self.title += f" in {format_count(len(windows), 'window')}"
        if len(keys) > len(shown):
            self.title += f": the {len(shown)} that change most"

    def draw_heatmap(self, axes: Axes) -> None:
        windows, first, frame = self.windows, self.windows[0], 0.9 * get_axes_size(axes)
        if self.keys:
            spacing, names = frame.imag / len(self.keys), list(map(format_label, first.nodes))
            draw_cells(
                axes,
                self.weights,
                WEIGHT_NAMES[first.recovers],
                min(spacing, frame.real / len(windows)),
                cmap=self.palette.create_colour_map(),
            )
            names = [_format_edge_name(key, names, first.directed) for key in self.keys]
            set_tick_labels(axes.yaxis, range(len(names)), names, spacing)
        ticks = range(0, len(windows), math.ceil(len(windows) / 10))
        labels = format_window_labels(windows)[:: ticks.step]
        set_tick_labels(axes.xaxis, ticks, labels, frame.real / len(ticks), rotate=True)
        label = "start of the window" if windows.times else "first row of the window"
        axes.set_xlabel("group and " * bool(windows.groups) + label, fontsize=FONT_SIZE)


def format_window_labels(windows: GraphSequence) -> list[str]:
    """Label each window with its first time or else row, preceded by its group if there are groups."""
    starts = [format_label(time) for time, _ in windows.times] or [f"{row:,}" for row, _ in windows.spans]
    if not windows.groups:
        return starts
    return [f"{format_label(group)}: {start}" for group, start in zip(windows.groups, starts, strict=True)]


def _format_edge_name(key: EdgeKey, names: Sequence[str], directed: bool) -> str:
    lag, target, source = key
    return format_edge(names[source], names[target], directed or lag > 0) + f", lag {lag}" * (lag > 0)
