"""Accuracy figures of a study: box plots, accuracy against sample size, and time against accuracy."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gti_framework.study.comparison import estimate_median
from gti_framework.study.summary import format_cell, pool_calibration_bins
from gti_framework.study.table import NSE_FLOOR

type Styles = dict[str, dict[str, Any]]

AXIS_LABELS = {
    "nse": "NSE",
    "filter_nse": "NSE of the filter",
    "f1": "skeleton F1",
    "arrow_f1": "arrow F1",
    "lagged_f1": "F1 of lagged edges",
    "aupr": "AUPR",
    "top_precision": "precision of the top pairs",
}
ORACLE_STYLE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1.0}
ERROR_METRICS = ("nse", "filter_nse")
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
# Labels are user-supplied text, so mathtext is disabled.
STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}


def assign_method_styles(methods: Sequence[str]) -> Styles:
    """Assign each of `methods` a colour and a marker, for use in every figure."""
    # The ten dark shades come first, then the light ones.
    shades = mpl.color_sequences["tab20"]
    colours, markers = itertools.cycle(shades[::2] + shades[1::2]), itertools.cycle("os^Dv<>")
    return {method: {"color": next(colours), "marker": next(markers)} for method in methods}


def create_workload_figure(runs: pd.DataFrame, styles: Styles) -> Figure | None:
    """Draw one row of panels for each applicable metric of one workload's `runs`; None if there is none."""
    scores = [name for name in AXIS_LABELS if runs[name].notna().any()]
    if not scores:
        return None
    panels = [draw_boxes, draw_curves, draw_time_against_accuracy]
    if runs["n_samples"].nunique() < 2:
        panels.remove(draw_curves)
    with mpl.rc_context(STYLE):
        figure = Figure((11, 2.8 * len(scores) + 0.5), layout="constrained")
        for score, row in zip(scores, figure.subplots(len(scores), len(panels), squeeze=False), strict=True):
            for draw, axes in zip(panels, row, strict=True):
                draw(axes, runs, score, styles)
        add_legend(figure, runs, styles)
    return figure


def draw_boxes(axes: Axes, runs: pd.DataFrame, score: str, styles: Styles) -> None:
    """Draw the distribution of `score` over seeds: one box per method, grouped by sample size."""
    runs, sizes = _index_sample_sizes(runs, score)
    methods = list(runs["method"].unique())
    width = 0.8 / len(methods)
    for (size_index, method), group in runs.groupby(["size_index", "method"]):
        colour, marker = styles[method]["color"], styles[method]["marker"]
        position = size_index - 0.4 + width * (methods.index(method) + 0.5)
        lines = {"color": colour}
        axes.boxplot(
            group[score],
            positions=[position],
            widths=0.7 * min(width, 0.3),
            manage_ticks=False,
            patch_artist=True,
            boxprops={"facecolor": (colour, 0.25), "edgecolor": colour},
            flierprops={"marker": ".", "markersize": 3, "markeredgecolor": colour},
            medianprops=lines,
            whiskerprops=lines,
            capprops=lines,
        )
        axes.plot(position, group[score].median(), color=colour, marker=marker, markersize=4)
    if score == "nse":
        for size_index, oracle_nse in _compute_oracle_medians(runs).items():
            axes.plot([size_index - 0.45, size_index + 0.45], [oracle_nse, oracle_nse], **ORACLE_STYLE)
    counts = runs.groupby(["size_index", "method"]).size()
    _label_axes(axes, score, f"Distribution over {format_instance_counts(counts)}", sizes)


def draw_curves(axes: Axes, runs: pd.DataFrame, score: str, styles: Styles) -> None:
    """Draw each method's median `score` against the sample size, with confidence intervals."""
    runs, sizes = _index_sample_sizes(runs, score)
    for method, group in runs.groupby("method", sort=False):
        draw_interval_curve(axes, group, "size_index", score, estimate_median, styles[method])
    if score == "nse":
        axes.plot(_compute_oracle_medians(runs), marker="_", **ORACLE_STYLE)
    _label_axes(axes, score, "Median against sample size", sizes)


def draw_time_against_accuracy(axes: Axes, runs: pd.DataFrame, score: str, styles: Styles) -> None:
    """Draw the median time against the median `score`: one point per method and sample size."""
    runs, _ = _index_sample_sizes(runs, score)
    for method, group in runs.groupby("method", sort=False):
        medians = group.groupby("size_index")[["seconds", score]].median()
        axes.plot(medians["seconds"], medians[score], linestyle="none", **styles[method])
    axes.set(xscale="log", xlabel="wall seconds")
    format_log_axis(axes.xaxis)
    _label_axes(axes, score, "Time against accuracy (medians)")


def create_calibration_figure(runs: pd.DataFrame, styles: Styles) -> Figure | None:
    """Draw the reliability diagram of one workload's `runs`, pooled over sample sizes; None without one."""
    runs = runs.dropna(subset="brier")
    if runs.empty:
        return None
    with mpl.rc_context(STYLE):
        figure = Figure((5.5, 3.8), layout="constrained")
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], **ORACLE_STYLE)
        entries = {}
        for method, group in runs.groupby("method", sort=False):
            bins = pool_calibration_bins(group)
            pair_counts, expected_counts, true_counts = bins[:, bins[0] > 0]
            axes.plot(expected_counts / pair_counts, true_counts / pair_counts, **styles[method])
            label = f"{method} ({' + '.join(f'{count:,.0f}' for count in bins[0])} pairs)"
            entries[label] = Line2D([], [], **styles[method])
        axes.set(
            title="Calibration", xlabel="mean edge probability in the bin", ylabel="fraction of true edges"
        )
        axes.grid(alpha=0.25)
        add_bottom_legend(figure, entries)
    return figure


def draw_interval_curve(
    axes: Axes,
    runs: pd.DataFrame,
    x: str,
    y: str,
    estimate: Callable[[pd.Series], tuple[float, float, float]],
    style: dict[str, Any],
) -> None:
    """Draw the (value, lower, upper) that `estimate` gives for the column `y`, at each value of `x`."""
    estimates = runs.dropna(subset=y).groupby(x)[y].apply(estimate)
    values, lower, upper = np.reshape(estimates.tolist(), (-1, 3)).T
    axes.plot(estimates.index, values, markersize=4, **style)
    axes.fill_between(estimates.index, lower, upper, color=style["color"], alpha=0.15, linewidth=0)
    axes.vlines(estimates.index, lower, upper, color=style["color"], linewidth=0.8)


def format_instance_counts(counts: pd.Series) -> str:
    """Format the range of `counts`, as in "10 instances" or "8–10 instances"."""
    prefix = f"{counts.min()}–" if counts.min() < counts.max() else ""
    return f"{prefix}{counts.max()} instance{'s' * int(counts.max() != 1)}"


def add_legend(figure: Figure, runs: pd.DataFrame, styles: Styles) -> None:
    entries = {method: styles[method] for method in runs.dropna(subset="seconds")["method"].unique()}
    labelled = [*entries.items(), *([("oracle", ORACLE_STYLE)] if runs["oracle_nse"].notna().any() else [])]
    add_bottom_legend(figure, {name: Line2D([], [], **style) for name, style in labelled})


def add_bottom_legend(figure: Figure, entries: dict[str, Line2D]) -> None:
    # The space keeps a name that starts with an underscore from being hidden.
    names = [f" {name}" for name in entries]
    max_column_count = int(figure.get_figwidth() / (0.6 + 0.06 * max(map(len, names))))
    columns = min(max(max_column_count, 1), len(names))
    figure.legend(entries.values(), names, loc="outside lower center", ncols=columns, frameon=False)


def _index_sample_sizes(runs: pd.DataFrame, score: str) -> tuple[pd.DataFrame, list[float]]:
    """Return the `runs` that have `score`, with a column `size_index`, and the sorted sample sizes."""
    runs = runs.dropna(subset=score)
    sizes, size_indices = np.unique(runs["n_samples"], return_inverse=True)
    floored = {name: runs[name].clip(lower=NSE_FLOOR) for name in ERROR_METRICS}
    return runs.assign(size_index=size_indices, **floored), list(sizes)


def _compute_oracle_medians(runs: pd.DataFrame) -> pd.Series:
    return runs.dropna(subset="oracle_nse").groupby("size_index")["oracle_nse"].median().clip(lower=NSE_FLOOR)


def _label_axes(axes: Axes, score: str, title: str, sizes: list[float] | None = None) -> None:
    axes.set(title=title, ylabel=AXIS_LABELS[score])
    axes.grid(axis="y", alpha=0.25)
    if score in ERROR_METRICS:
        axes.set_yscale("log")
        format_log_axis(axes.yaxis)
    else:
        axes.set_ylim(-0.03, 1.03)
    if sizes is not None:
        labels = [
            _format_power_of_ten(size) if np.log10(size) in range(20) else format_cell("n_samples", size)
            for size in sizes
        ]
        axes.set_xticks(range(len(sizes)), labels)
        axes.set(xlim=(-0.5, len(sizes) - 0.5), xlabel="samples" if any(labels) else "")


def format_log_axis(axis: Any) -> None:
    """Extend `axis` to whole powers of ten, and label its ticks without mathtext."""
    low, high = np.log10(axis.get_data_interval())
    axis.axes.set(**{f"{axis.axis_name}lim": (10 ** np.floor(low) / 1.5, 10 ** np.ceil(high) * 1.5)})
    axis.set_major_formatter(lambda value, _: _format_power_of_ten(value))
    axis.set_minor_formatter(ticker.NullFormatter())


def _format_power_of_ten(value: float) -> str:
    exponent = round(np.log10(value))
    return f"{value:g}" if abs(exponent) < 3 else f"10{str(exponent).translate(SUPERSCRIPTS)}"
