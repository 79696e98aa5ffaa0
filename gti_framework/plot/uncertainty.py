"""Panels of centrality indices, of their case-dropping stability, and of the edges' intervals."""

import numpy as np
import pandas as pd
from matplotlib import color_sequences
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gti_framework.base.text import format_edge
from gti_framework.base.thresholds import CRITICAL_Z, SIGNIFICANCE_LEVEL, STABLE_CORRELATION
from gti_framework.plot.context import FigureContext
from gti_framework.plot.heatmaps import set_tick_labels
from gti_framework.plot.style import (
    FONT_SIZE,
    FOREGROUND_COLOUR,
    MARKERS,
    MUTED_COLOUR,
    format_label,
    get_axes_size,
)

MAX_ROWS = 40


def draw_centrality(axes: Axes, context: FigureContext) -> None:
    """Draw a column for each centrality index, with any bootstrap intervals, for the strongest nodes."""
    table = (context.bootstrap or context.result).compute_centrality()
    nodes = np.argsort(-table["strength"].to_numpy(), kind="stable")[:MAX_ROWS]
    table = table.iloc[nodes].dropna(axis="columns", how="all")
    names = [name for name in table if not name.endswith(("_lower", "_upper"))]
    _label_rows(axes, [context.names[node] for node in nodes])
    axes.set_xticks([])
    axes.spines[:].set_visible(False)
    for index, name in enumerate(names):
        column = axes.inset_axes((index / len(names), 0, 0.88 / len(names), 1))
        _draw_estimates(
            column, table[name], table.get(f"{name}_lower"), table.get(f"{name}_upper"), FOREGROUND_COLOUR
        )
        column.set(yticks=[], ylim=axes.get_ylim())
        column.xaxis.set_major_locator(MaxNLocator(3))
        column.set_xlabel(name.replace("_", "\n"), fontsize=FONT_SIZE)
    if len(nodes) < len(context.names):
        axes.set_ylabel(f"the {len(nodes)} strongest of {len(context.names):,} nodes", fontsize=FONT_SIZE)


def draw_intervals(axes: Axes, context: FigureContext) -> None:
    """Draw the strongest weights with 95% intervals, from the bootstrap or else from the standard errors."""
    edges = (context.bootstrap or context.result).edges().query("weight != 0")
    if context.bootstrap is None:
        margins = CRITICAL_Z * edges["stderr"]
        edges = edges.assign(lower=edges["weight"] - margins, upper=edges["weight"] + margins)
    shown = edges.sort_values("weight", key=abs, ascending=False).head(MAX_ROWS)
    shown = shown.sort_values("weight", ascending=False)
    labels = [
        format_edge(
            format_label(edge["source"]),
            format_label(edge["target"]),
            context.result.directed,
            edge.get("lag", 0),
        )
        for edge in shown.to_dict("records")
    ]
    _label_rows(axes, labels)
    colours = [context.palette.get_sign_colour(weight) for weight in shown["weight"]]
    _draw_estimates(axes, shown["weight"], shown["lower"], shown["upper"], colours)
    method = "standard errors" if context.bootstrap is None else "bootstrap"
    suffix = f"\nthe {len(shown)} strongest of {len(edges):,} edges" * (len(shown) < len(edges))
    axes.set_xlabel(f"weight, with its 95% interval ({method}){suffix}", fontsize=FONT_SIZE)


def draw_stability(axes: Axes, context: FigureContext) -> None:
    """Draw the correlation of each index with its full-data value, against the fraction of cases dropped."""
    assert context.bootstrap is not None
    by_fraction = context.bootstrap.list_subsamples().dropna(axis="columns", how="all").groupby("dropped")
    medians, lower_bounds = by_fraction.median(), by_fraction.quantile(SIGNIFICANCE_LEVEL, "lower")
    for name, colour, (marker, _) in zip(medians, color_sequences["tab10"], MARKERS, strict=False):
        axes.plot(medians[name], color=colour, marker=marker, markersize=4, label=name.replace("_", " "))
        axes.fill_between(
            medians.index, lower_bounds[name], medians[name], color=colour, alpha=0.15, linewidth=0
        )
    axes.axhline(STABLE_CORRELATION, color=MUTED_COLOUR, linestyle="--", linewidth=1, zorder=0)
    axes.set_ylim(min(axes.get_ylim()[0], 0), 1.02)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlabel("cases dropped", fontsize=FONT_SIZE)
    axes.set_ylabel("correlation with the full data: median, 5% quantile", fontsize=FONT_SIZE)
    axes.tick_params(labelsize=FONT_SIZE)
    axes.spines[["top", "right"]].set_visible(False)
    if len(medians.columns):
        axes.legend(frameon=False, fontsize=FONT_SIZE - 1, loc="lower left")


def _label_rows(axes: Axes, labels: list[str]) -> None:
    row_count = max(len(labels), 1)
    set_tick_labels(axes.yaxis, range(len(labels)), labels, 0.8 * get_axes_size(axes).imag / row_count)
    axes.set_ylim(row_count - 0.5, -0.5)
    axes.tick_params("y", length=0)


def _draw_estimates(
    axes: Axes, values: pd.Series, lower: pd.Series | None, upper: pd.Series | None, colours: str | list[str]
) -> None:
    """Draw one row for each of `values`: a dot, and a bar from `lower` to `upper` if they are given."""
    rows = np.arange(len(values))
    axes.hlines(rows, 0, 1, transform=axes.get_yaxis_transform(), color="#eeeeee", linewidth=0.6, zorder=0)
    axes.axvline(0, color=MUTED_COLOUR, linewidth=0.8, zorder=0)
    if lower is not None and upper is not None:
        axes.hlines(rows, lower, upper, colors=colours, alpha=0.45, linewidth=2.5, gid="intervals")
    axes.scatter(values, rows, 14, colours, zorder=2, gid="estimates")
    axes.spines[["left", "top", "right"]].set_visible(False)
    axes.tick_params("x", labelsize=FONT_SIZE - 1)
