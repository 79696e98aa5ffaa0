"""Heatmap panels: the weight matrix and the factor loadings."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PatchCollection
from matplotlib.patches import Rectangle
from matplotlib.transforms import offset_copy

from gti_framework.base.arrays import Matrix
from gti_framework.data.covariance import compute_standard_deviations
from gti_framework.plot.context import FigureContext
from gti_framework.plot.style import (
    FONT_SIZE,
    FOREGROUND_COLOUR,
    LITERAL_TEXT,
    MUTED_COLOUR,
    WEIGHT_NAMES,
    format_label,
    get_axes_size,
    measure_text_width,
)

# A larger matrix is downsampled by maximum absolute weight, so that single edges remain visible.
MAX_CELLS = 150
# Both in typographic points.
MIN_FONT_SIZE, MIN_MARKED_CELL_SIZE = 4.5, 5


def draw_matrix(axes: Axes, context: FigureContext) -> None:
    """Draw the shift operator with shaded diagonal blocks, followed by the matrix of each lag."""
    edges, result = context.edges, context.result
    n_nodes, n_matrices = len(context.names), context.n_lags + 1
    rank, mirrored = np.argsort(context.order), ~edges.get_directed_mask(result.directed)
    rows = rank[np.r_[edges.targets, edges.sources[mirrored]]]
    columns = np.r_[rank[edges.sources] + n_nodes * edges.lags, rank[edges.targets[mirrored]]]
    weights = np.r_[edges.weights, edges.weights[mirrored]]
    cell_count = min(n_nodes, MAX_CELLS)
    image, weakest_first = np.zeros((cell_count, cell_count * n_matrices)), np.argsort(np.abs(weights))
    cell_indices = np.array([rows, columns])[:, weakest_first] * cell_count // n_nodes
    image[cell_indices[0], cell_indices[1]] = weights[weakest_first]

    frame = get_axes_size(axes)
    cell_size = 0.8 * min(frame.imag, frame.real / n_matrices) / n_nodes
    extent = (-0.5, n_nodes * n_matrices - 0.5, n_nodes - 0.5, -0.5)
    draw_cells(
        axes,
        image,
        WEIGHT_NAMES[result.recovers],
        cell_size,
        cmap=context.palette.create_colour_map(),
        aspect="equal",
        extent=extent,
    )
    if (
        undetermined := np.flatnonzero(context.get_undetermined_mask(edges))
    ).size and cell_size >= MIN_MARKED_CELL_SIZE:
        properties: dict[str, Any] = {
            "facecolors": "none",
            "edgecolors": _choose_marker_colours(weights)[undetermined],
            "linewidths": min(cell_size / 12, 1.2),
        }
        axes.scatter(
            columns[undetermined], rows[undetermined], s=min(0.65 * cell_size, 14) ** 2, **properties
        )

    corners = [
        (start + n_nodes * lag, start, size)
        for start, size, _ in _list_blocks(context)
        for lag in range(n_matrices)
    ]
    squares = [Rectangle((x, y), size, size) for x, y, size in corners]
    axes.add_collection(PatchCollection(squares, facecolor="#f3f3f3", linewidth=0, zorder=0), autolim=False)
    _label_rows(axes, context, cell_size)
    if _can_label_cells(cell_size):
        names = [context.names[node] for node in context.order] * n_matrices
        set_tick_labels(axes.xaxis, range(len(names)), names, cell_size, rotate=True)
    else:
        axes.set_xticks([])
    if context.n_lags:
        axes.vlines(
            n_nodes * np.arange(1, n_matrices) - 0.5, *extent[2:], color=FOREGROUND_COLOUR, linewidth=0.6
        )
        top = axes.secondary_xaxis("top")
        top.set_ticks(
            n_nodes * (np.arange(n_matrices) + 0.5) - 0.5, [f"lag {lag}" for lag in range(n_matrices)]
        )
        top.tick_params(length=0, labelsize=FONT_SIZE)
        top.spines["top"].set_visible(False)
    if result.directed or context.n_lags:
        axes.set_xlabel("source (cause)", fontsize=FONT_SIZE)
        axes.set_ylabel("target (effect)", fontsize=FONT_SIZE)


def draw_factors(axes: Axes, context: FigureContext) -> None:
    """Draw the loadings, divided by each node's implied standard deviation if the result has a covariance."""
    loadings, covariance = context.result.loadings, context.result.covariance
    name = "loading" if covariance is None else "loading, in standard deviations"
    if covariance is not None:
        loadings = loadings / compute_standard_deviations(covariance)[:, None]
    cell_size = 0.8 * get_axes_size(axes).imag / len(loadings)
    draw_cells(axes, loadings[context.order], name, cell_size, cmap="RdBu_r", interpolation="nearest")
    axes.set_xticks(
        range(loadings.shape[1]), [str(k + 1) for k in range(loadings.shape[1])], fontsize=FONT_SIZE
    )
    axes.set_xlabel("latent factor", fontsize=FONT_SIZE)
    _label_rows(axes, context, cell_size)


def draw_cells(axes: Axes, values: Matrix, name: str | None, cell_size: float, **properties: Any) -> None:
    """Draw `values` as a heatmap with blank zeros and a colour bar labelled `name`.

    Negative cells get a minus sign if `cell_size`, in points, is at least MIN_MARKED_CELL_SIZE.
    """
    limit = np.abs(values).max(initial=0) or 1
    properties = {
        "aspect": "auto",
        "interpolation": "none",
        "origin": "upper",
        **properties,
    }
    image = axes.imshow(np.ma.masked_equal(values, 0), vmin=-limit, vmax=limit, zorder=1, **properties)
    if cell_size >= MIN_MARKED_CELL_SIZE:
        rows, columns = np.nonzero(values < 0)
        shades = _choose_marker_colours(values)[rows, columns]
        axes.scatter(columns, rows, s=min(0.35 * cell_size, 7) ** 2, c=shades, marker="_", linewidths=0.8)
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set(color=MUTED_COLOUR, linewidth=0.6)
    if name is not None:
        bar = axes.figure.colorbar(image, ax=axes, shrink=0.6, aspect=30, pad=10 / get_axes_size(axes).real)
        bar.set_label(name, fontsize=FONT_SIZE)
        bar.ax.tick_params(labelsize=FONT_SIZE - 1, length=2)
        bar.ax.spines[:].set_visible(False)


def set_tick_labels(
    axis: Axis, ticks: Sequence[float], names: Sequence[str], spacing: float, rotate: bool = False
) -> None:
    """Label `ticks` that are `spacing` points apart. If `rotate`, labels wider than that are vertical."""
    size = min(FONT_SIZE, 0.9 * spacing)
    rotate = rotate and size * max(map(measure_text_width, names)) > 0.9 * spacing
    axis.set_ticks(ticks, names, fontsize=size, rotation=90 * rotate, **LITERAL_TEXT)


def _choose_marker_colours(values: Matrix) -> np.ndarray:
    """Return a marker colour for each cell of `values` that contrasts with its fill."""
    return np.where(np.abs(values) > np.abs(values).max() / 2, "white", FOREGROUND_COLOUR)


def _can_label_cells(cell_size: float) -> bool:
    return 0.9 * cell_size >= MIN_FONT_SIZE


def _list_blocks(context: FigureContext) -> list[tuple[float, int, int]]:
    """Return the (top coordinate, row count, block number) of each diagonal block."""
    numbers, starts, sizes = np.unique(context.blocks[context.order], return_index=True, return_counts=True)
    return [block for block in zip(starts - 0.5, sizes, numbers, strict=True) if block[2] >= 0]


def _label_rows(axes: Axes, context: FigureContext, cell_size: float) -> None:
    """Label every row, or if `cell_size` is too small, each block with its group name or its hub."""
    blocks = _list_blocks(context)
    if _can_label_cells(cell_size):
        set_tick_labels(
            axes.yaxis, range(len(context.order)), [context.names[node] for node in context.order], cell_size
        )
    else:
        strengths = context.affinities.sum(axis=0)[context.order]
        ticks, names = list[float](), list[str]()
        for start, size, number in blocks:
            hub = math.ceil(start) + int(strengths[math.ceil(start) :][:size].argmax())
            tick = start + size / 2 if context.group_names else hub
            if not ticks or (tick - ticks[-1]) * cell_size >= FONT_SIZE:
                ticks.append(tick)
                names.append(
                    format_label(context.group_names[number])
                    if context.group_names
                    else context.names[context.order[hub]]
                )
        set_tick_labels(axes.yaxis, ticks, names, FONT_SIZE)
    if context.group_names:
        starts, sizes, numbers = np.transpose(blocks)
        fills = [context.palette.get_group_style(int(number))[0] for number in numbers]
        strip = offset_copy(axes.get_yaxis_transform(), axes.figure.figure, x=-4, units="points")
        axes.vlines(
            [0] * len(blocks), starts, starts + sizes, fills, linewidth=5, transform=strip, clip_on=False
        )
        axes.tick_params("y", pad=9)
