"""Network panels: the selection and styling of their edges."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from gti_framework.base.thresholds import SIGNIFICANCE_LEVEL, STABLE_FREQUENCY
from gti_framework.plot.canvas import EdgeStyles, NetworkCanvas
from gti_framework.plot.context import FigureContext
from gti_framework.plot.edges import EdgeList
from gti_framework.plot.palette import Palette
from gti_framework.plot.style import (
    DASHES,
    FOREGROUND_COLOUR,
    MUTED_COLOUR,
    compute_opacity,
    format_label,
)

type LegendEntries = dict[str, Line2D]
MIN_OPACITY = 0.3
# With more edges, the lag annotations would overlap.
MAX_ANNOTATED_EDGES = 60


def draw_graph(axes: Axes, context: FigureContext) -> None:
    """Draw the contemporaneous edges."""
    styles, legend_entries = _select_strongest_edges(context.edges[context.edges.lags == 0], context)
    styles.hollow = context.get_undetermined_mask(styles.edges)
    if styles.hollow.any():
        legend_entries["undetermined direction"] = _make_line_handle(
            FOREGROUND_COLOUR, linewidth=0, marker=">", mfc="white", markersize=7
        )
    NetworkCanvas(axes, context, legend_entries).draw_network(styles)


def draw_lags(axes: Axes, context: FigureContext) -> None:
    """Draw one directed edge for each pair with a lagged effect, styled by its strongest lag."""
    edges, lags = _merge_lags_by_pair(context.edges[context.edges.lags > 0])
    styles, legend_entries = _select_strongest_edges(edges, context)
    loops = edges.targets == edges.sources
    if loops.any():
        legend_entries["autoregressive"] = _make_line_handle(
            context.palette.positive, linewidth=0, marker="o", mfc="none", mew=1.8, markersize=10
        )
    if context.n_lags > 1 and np.sum(~loops) <= MAX_ANNOTATED_EDGES:
        styles.annotations = dict(enumerate(lags))
    NetworkCanvas(axes, context, legend_entries).draw_network(styles)


def draw_differences(axes: Axes, context: FigureContext) -> None:
    """Draw the significantly different edges in colour, above the other tested edges in grey."""
    assert context.differences is not None
    tested, sets = context.differences.edges, context.differences.sets
    significant, lags = _merge_lags_by_pair(tested[context.differences.p_values <= SIGNIFICANCE_LEVEL])
    styles = _make_signed_styles(
        _merge_lags_by_pair(tested)[0][: max(context.max_drawn_edges, len(significant))], context.palette
    )
    others = slice(len(significant), None)
    styles.colours[others], styles.widths[others], styles.dashed[others] = (
        to_rgba_array(MUTED_COLOUR),
        0.1,
        False,
    )
    if context.n_lags:
        styles.annotations = {index: f"lag {text}" for index, text in enumerate(lags)}
    negative_label, positive_label = [f"higher in {format_label(name)}" for name in sets] or [
        "difference < 0",
        "difference > 0",
    ]
    legend_entries = _make_sign_legend(significant, positive_label, negative_label, context.palette) | {
        f"adjusted p > {SIGNIFICANCE_LEVEL}": _make_line_handle(MUTED_COLOUR, linewidth=1)
    }
    NetworkCanvas(axes, context, legend_entries).draw_network(styles)


def _select_strongest_edges(edges: EdgeList, context: FigureContext) -> tuple[EdgeStyles, LegendEntries]:
    """Style the first `context.max_drawn_edges` of `edges`.

    Opacity encodes the bootstrap frequency, else the probability, else the absolute weight.
    """
    shown = edges[: context.max_drawn_edges]
    styles, legend_entries = (
        _make_signed_styles(shown, context.palette),
        _make_sign_legend(shown, "positive", "negative", context.palette),
    )
    if context.result.recovers == "support":
        styles.colours[:], styles.widths[:], styles.dashed[:], legend_entries = (
            to_rgba_array(FOREGROUND_COLOUR),
            0.3,
            False,
            {},
        )
    certainties, label = context.get_selection_frequencies(shown), "low bootstrap frequency"
    if certainties is None:
        certainties, label = context.get_probabilities(shown), "low probability"
    if certainties is not None:
        styles.colours[:, 3] = compute_opacity(certainties)
        if np.any(certainties < STABLE_FREQUENCY):
            legend_entries[label] = _make_line_handle(FOREGROUND_COLOUR, alpha=MIN_OPACITY)
    elif len(shown):
        median_width = float(np.median(styles.widths))
        styles.colours[:, 3] = np.interp(styles.widths / median_width, [0.5, 1.5], [MIN_OPACITY, 1])
        styles.colours[:, 3] /= styles.colours[:, 3].max()
    if len(shown) < len(edges):
        legend_entries[f"the strongest {len(shown):,} of {len(edges):,} edges"] = _make_line_handle("none")
    return styles, legend_entries


def _merge_lags_by_pair(edges: EdgeList) -> tuple[EdgeList, list[str]]:
    """Return the first edge of each (target, source) pair, and the comma-separated lags of that pair."""
    pairs: dict[tuple[int, int], list[int]] = {}
    for index, (_, target, source) in enumerate(edges.list_keys()):
        pairs.setdefault((target, source), []).append(index)
    firsts = np.array([indices[0] for indices in pairs.values()], int)
    return edges[firsts], [",".join(map(str, sorted(edges.lags[indices]))) for indices in pairs.values()]


def _make_signed_styles(edges: EdgeList, palette: Palette) -> EdgeStyles:
    """Encode the sign of each weight as colour and dashes, and its magnitude as width."""
    negative = edges.weights < 0
    colours = to_rgba_array([palette.positive, palette.negative])[negative.astype(int)]
    return EdgeStyles(edges, colours, edges.strengths, dashed=negative, hollow=np.zeros(len(edges), bool))


def _make_sign_legend(
    edges: EdgeList, positive_label: str, negative_label: str, palette: Palette
) -> LegendEntries:
    legend_entries = (
        {positive_label: _make_line_handle(palette.positive)} if np.any(edges.weights > 0) else {}
    )
    return legend_entries | (
        {negative_label: _make_line_handle(palette.negative, linestyle=DASHES)}
        if np.any(edges.weights < 0)
        else {}
    )


def _make_line_handle(colour: str, linewidth: float = 2.2, **properties: Any) -> Line2D:
    return Line2D([], [], color=colour, linewidth=linewidth, **properties)
