"""Figures that compare solvers: performance profiles, solved fractions, mean times, and scaling."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gti_framework.study.comparison import compute_shifted_geometric_mean, estimate_mean, estimate_median
from gti_framework.study.figures import (
    STYLE,
    Styles,
    add_bottom_legend,
    assign_method_styles,
    draw_interval_curve,
    format_instance_counts,
    format_log_axis,
)
from gti_framework.study.table import OPTIMAL_GAP, SCORED_STATUSES

INSTANCE_COLUMNS = ["workload", "n_samples", "seed"]
SHIFT_SECONDS = 0.01
# In a mean time, an unsolved instance counts as this multiple of the slowest run.
UNSOLVED_TIME_FACTOR = 2


def create_solver_figures(runs: pd.DataFrame, styles: Styles) -> dict[str, Figure]:
    """Return the figures by name for the methods of `runs` that have a gap; empty for fewer than two."""
    runs = runs[runs["method"].isin(runs.dropna(subset="gap")["method"])]
    if runs["method"].nunique() < 2:
        return {}
    scored = runs["status"].isin(SCORED_STATUSES)
    runs = runs.assign(
        gap=runs["gap"].where(scored),
        reached=scored & (runs["gap"] <= OPTIMAL_GAP),
        proved=scored & (runs["proved"] == 1),
    )
    if len({styles[name]["color"] for name in runs["method"].unique()}) < runs["method"].nunique():
        styles = assign_method_styles(runs["method"].unique())
    # The curves of solvers often coincide, so they also differ in line style.
    dashes = itertools.cycle(["-", "--", "-.", ":"])
    styles = {
        name: styles[name] | {"linestyle": next(dashes), "fillstyle": "none"}
        for name in runs["method"].unique()
    }
    panels: dict[str, Callable[[Axes, pd.DataFrame, Styles], None]] = {
        "profile": partial(draw_profile, success="reached", goal="reach the best known value"),
        "proof-profile": partial(draw_profile, success="proved", goal="prove the optimum"),
        "tolerance": draw_solved_fraction,
        "tightness": draw_tightness,
        "mean-time": draw_mean_times,
        "gap-by-size": draw_gaps,
        "time-by-size": draw_times,
    }
    if not runs["proved"].any():
        del panels["proof-profile"]
    if runs["nodes"].nunique() < 2:
        del panels["gap-by-size"], panels["time-by-size"]
    is_relaxed = (runs["relaxation"] != "none") & np.isfinite(runs["bound_gap"])
    relaxed_runs = runs[runs["method"].isin(runs["method"][is_relaxed])]
    if relaxed_runs.empty:
        del panels["tightness"]
    figures = {}
    with mpl.rc_context(STYLE):
        for name, draw in panels.items():
            drawn_runs = relaxed_runs if draw is draw_tightness else runs
            is_by_size = name.endswith("by-size")
            counts = drawn_runs.groupby(["method", "nodes"] if is_by_size else "method").size()
            figures[name] = figure = Figure((5.5, 3.3 + 0.1 * len(styles)), layout="constrained")
            draw(axes := figure.subplots(), drawn_runs, styles)
            axes.set_title(
                f"{axes.get_title()} ({format_instance_counts(counts)}{' each' * is_by_size})", fontsize=10
            )
            if draw is not draw_mean_times:
                methods = drawn_runs["method"].unique()
                add_bottom_legend(figure, {method: Line2D([], [], **styles[method]) for method in methods})
    return figures


def compute_time_ratios(runs: pd.DataFrame, success: str) -> pd.Series:
    """Return each run's time over the fastest on its instance, among runs with `success`; else inf."""
    seconds = runs["solver_seconds"].where(runs[success])
    fastest = seconds.groupby([runs[name] for name in INSTANCE_COLUMNS], dropna=False).transform("min")
    return (seconds / fastest).fillna(np.inf)


def draw_profile(axes: Axes, runs: pd.DataFrame, styles: Styles, success: str, goal: str) -> None:
    """Draw the performance profile (Dolan and Moré, 2002) for the boolean column `success`."""
    ratios = compute_time_ratios(runs, success)
    end = max([2.0, *(2 * ratios[np.isfinite(ratios)])])
    for method, method_values in ratios.groupby(runs["method"], sort=False):
        _draw_empirical_cdf(axes, method_values, 1.0, end, styles[method])
    axes.set(title=f"Time to {goal}", xlabel="time over that of the fastest solver (performance profile)")
    if end < 10:
        axes.xaxis.set_minor_formatter("{x:g}")


def draw_solved_fraction(axes: Axes, runs: pd.DataFrame, styles: Styles) -> None:
    for method, method_values in runs.groupby("method", sort=False)["gap"]:
        _draw_empirical_cdf(
            axes, method_values.fillna(np.inf), OPTIMAL_GAP, max(1.0, 2 * runs["gap"].max()), styles[method]
        )
    axes.set(title="Fraction solved to a tolerance", xlabel="gap to the best known value")


def draw_mean_times(axes: Axes, runs: pd.DataFrame, styles: Styles) -> None:
    penalized_seconds = runs["solver_seconds"].where(
        runs["reached"], UNSOLVED_TIME_FACTOR * runs["solver_seconds"].max()
    )
    means = penalized_seconds.groupby(runs["method"], sort=False).agg(
        compute_shifted_geometric_mean, SHIFT_SECONDS
    )
    fractions = runs.groupby("method", sort=False)["reached"].mean()
    bars = axes.barh(means.index, means, color=[styles[method]["color"] for method in means.index])
    axes.bar_label(
        bars, [f"{mean:.2g} s, {fractions[method]:.0%} solved" for method, mean in means.items()], padding=3
    )
    axes.invert_yaxis()
    axes.set(
        xlim=(0, 1.7 * means.max()),
        title="Shifted geometric mean time",
        xlabel=f"seconds; unsolved counts as {UNSOLVED_TIME_FACTOR} × the slowest run",
    )


def draw_tightness(axes: Axes, runs: pd.DataFrame, styles: Styles) -> None:
    """Draw the distribution of the distance between each relaxation's lower bound and the best objective."""
    end = max(1.0, 2 * runs["bound_gap"].max())
    for method, gaps in runs.groupby("method", sort=False)["bound_gap"]:
        _draw_empirical_cdf(axes, gaps.fillna(np.inf), OPTIMAL_GAP, end, styles[method])
    axes.set(
        title="Tightness of the relaxations", xlabel="best known value minus lower bound, over the scale"
    )


def draw_gaps(axes: Axes, runs: pd.DataFrame, styles: Styles) -> None:
    _draw_by_size(axes, runs.assign(gap=runs["gap"].clip(lower=OPTIMAL_GAP)), "gap", estimate_mean, styles)
    axes.set(title="Gap against size", ylabel=f"mean gap, at least {OPTIMAL_GAP:g}")


def draw_times(axes: Axes, runs: pd.DataFrame, styles: Styles) -> None:
    _draw_by_size(axes, runs, "solver_seconds", estimate_median, styles)
    axes.set(title="Time against size", ylabel="median seconds in the solver")


def _draw_empirical_cdf(
    axes: Axes, values: pd.Series, start: float, end: float, style: dict[str, Any]
) -> None:
    """Draw the empirical distribution function of `values` on a logarithmic axis from `start` to `end`."""
    levels = np.unique([start, *values[values.between(start, end)], end])
    fractions = np.searchsorted(np.sort(values), levels, side="right") / len(values)
    axes.step(levels, fractions, where="post", markevery=[0, -1], clip_on=False, **style)
    axes.set(xscale="log", ylabel="fraction of instances")
    format_log_axis(axes.xaxis)
    axes.set(xlim=(start, end), ylim=(-0.03, 1.03))
    axes.grid(alpha=0.25)


def _draw_by_size(
    axes: Axes,
    runs: pd.DataFrame,
    column: str,
    estimate: Callable[[pd.Series], tuple[float, float, float]],
    styles: Styles,
) -> None:
    for method, method_runs in runs.groupby("method", sort=False):
        draw_interval_curve(axes, method_runs, "nodes", column, estimate, styles[method])
    sizes = runs["nodes"].dropna().unique()
    axes.set(xscale="log", yscale="log", xlabel="nodes")
    axes.set_xticks(sizes, [f"{size:.0f}" for size in sizes])
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    format_log_axis(axes.yaxis)
    axes.grid(alpha=0.25)
