"""Rendering of nodes, edges and labels on matplotlib axes. Lengths are in typographic points."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2D
from scipy.spatial import KDTree

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.plot.context import FigureContext
from gti_framework.plot.edges import EdgeList
from gti_framework.plot.geometry import Points, compute_box_center, compute_extent, to_coordinates
from gti_framework.plot.labels import compute_label_positions
from gti_framework.plot.legend import draw_legend
from gti_framework.plot.routing import choose_bends, sample_curves
from gti_framework.plot.style import (
    DASHES,
    FOREGROUND_COLOUR,
    LITERAL_TEXT,
    get_axes_size,
    measure_text_width,
)

# With more than MAX_LABELLED_NODES nodes, only the hubs are labelled.
MAX_LABELLED_NODES, LABELLED_HUB_COUNT = 100, 40
MAX_RADIUS, MIN_FONT_SIZE, MAX_FONT_SIZE = 17, 6.5, 10
# The fraction of the panel's area that labels outside the nodes may cover.
LABEL_AREA_FRACTION = 0.08


@dataclass
class EdgeStyles:
    """E edges in descending priority, with RGBA `colours`, shape (E, 4), and relative `widths` in [0, 1]."""

    edges: EdgeList
    colours: Matrix
    widths: Vector
    dashed: Mask
    hollow: Mask
    annotations: dict[int, str] = field(default_factory=dict)


class NetworkCanvas:
    """The nodes of `context`, scaled to the area of `axes` above the legend."""

    def __init__(self, axes: Axes, context: FigureContext, legend_entries: dict[str, Line2D]) -> None:
        self.axes, self.context = axes, context
        # Fixed positions may overlay existing content, such as a map, whose axis limits must be preserved.
        overlay = context.has_fixed_positions and axes.has_data()
        axes.apply_aspect()
        legend_height = draw_legend(axes, context, legend_entries)
        self.frame = get_axes_size(axes) - 1j * legend_height
        self.positions = context.get_positions(self.frame.real / max(self.frame.imag, 1))
        self.node_spacing = math.sqrt(abs(self.frame.real * self.frame.imag) / len(self.positions))
        if not overlay:
            self._set_limits(legend_height)
        axes.get_xlim()  # Applies any pending autoscaling.
        to_points = (
            Affine2D().translate(*-axes.bbox.p0).scale(72 / axes.figure.dpi).translate(0, -legend_height)
        )
        transform = axes.transData + to_points
        self.points, self._to_data = (
            transform.transform(to_coordinates(self.positions)) @ [1, 1j],
            transform.inverted(),
        )
        self.labelled_nodes = self._select_labelled_nodes()
        self.radii, self.inner_font_size = self._compute_node_sizes()

    def draw_network(self, styles: EdgeStyles) -> None:
        density_factor = max(len(styles.edges) / len(self.points) / 2, 1)
        widths = np.clip(self.node_spacing / 110 / density_factor, 0.03, 1) ** 0.7 * (
            0.6 + 3.9 * styles.widths
        )
        loops = styles.edges.targets == styles.edges.sources
        self._draw_nodes()
        if loops.any():
            self._draw_rings(styles, np.flatnonzero(loops), 0.7 * widths)
        # Draw in ascending priority, so that the strongest edges are on top.
        edge_points = self._draw_edges(styles, np.flatnonzero(~loops)[::-1], widths)
        self._draw_labels(edge_points)

    def _set_limits(self, legend_height: float) -> None:
        margin = np.clip(0.35 * self.node_spacing, 10, 34) * (2 + 2j)
        available_size, box = (
            np.maximum(to_coordinates(np.array(self.frame - margin)), 1),
            to_coordinates(np.array(compute_extent(self.positions))),
        )
        units_per_point = (box / available_size).max() or 1
        low = compute_box_center(self.positions) - (self.frame / 2 + 1j * legend_height) * units_per_point
        high = low + get_axes_size(self.axes) * units_per_point
        self.axes.set(xlim=(low.real, high.real), ylim=(low.imag, high.imag), aspect="equal")
        self.axes.set_axis_off()

    def _select_labelled_nodes(self) -> Indices:
        """Return the nodes to label, by descending strength divided by rank within the community."""
        strengths, communities = self.context.affinities.sum(axis=0), self.context.communities
        order = np.lexsort([-strengths, communities])
        ranks = 1 + np.arange(len(order)) - np.searchsorted(communities[order], communities[order])
        ranked = order[np.argsort(-strengths[order] / ranks, kind="stable")]
        return (
            ranked
            if len(ranked) <= MAX_LABELLED_NODES
            else ranked[strengths[ranked] > 0][:LABELLED_HUB_COUNT]
        )

    def _compute_node_sizes(self) -> tuple[Vector, float]:
        """Return the radii, shape (N,), and the font size of labels inside the nodes (or 0)."""
        n_nodes = len(self.points)
        neighbor_distances = KDTree(to_coordinates(self.points)).query(to_coordinates(self.points), k=2)[0][
            :, 1
        ]
        # Arrowheads and rings need extra space. The lower bound on the radius handles fixed positions
        # that nearly coincide.
        radius_fraction = 0.31 if self.context.n_lags or self.context.result.directed else 0.36
        largest = min(
            max(radius_fraction * neighbor_distances.min(), 0.09 * self.node_spacing),
            0.18 * self.node_spacing,
            MAX_RADIUS,
        )
        if n_nodes > MAX_LABELLED_NODES:
            strengths = self.context.affinities.sum(axis=0)
            radii = largest * (0.5 + 0.5 * np.sqrt(strengths / (strengths.max() or 1)))
            radii[self.labelled_nodes] = np.maximum(radii[self.labelled_nodes], 2.5)
            return radii, 0
        diagonal = math.hypot(max(map(measure_text_width, self.context.names)), 0.75) + 0.4
        if (size := min(2 * largest / diagonal, MAX_FONT_SIZE)) >= MIN_FONT_SIZE:
            return np.full(n_nodes, min(largest, size * (diagonal / 2 + 0.15))), size
        return np.full(n_nodes, min(largest, 0.07 * self.node_spacing + 1.5, 8)), 0

    def _draw_nodes(self) -> None:
        outline_widths = np.minimum(self.radii / 9, 0.8)
        if len(self.labelled_nodes) < len(outline_widths):
            outline_widths[self.labelled_nodes] = 1.1
        for group in np.unique(self.context.groups):
            is_member, (fill, marker, scale) = (
                self.context.groups == group,
                self.context.palette.get_group_style(group),
            )
            areas = (2 * scale * self.radii[is_member]) ** 2
            self._scatter_nodes(
                is_member,
                s=areas,
                c=fill,
                marker=marker,
                edgecolors=FOREGROUND_COLOUR,
                linewidths=outline_widths[is_member],
                gid="nodes",
            )

    def _draw_rings(self, styles: EdgeStyles, indices: Indices, widths: Vector) -> None:
        """Draw each self-loop as a ring around its node, and enlarge that node's radius to the ring's."""
        nodes, widths = styles.edges.targets[indices], widths[indices]
        ring_radii = 1.15 * self.radii[nodes] + widths / 2
        properties = {
            "edgecolors": styles.colours[indices],
            "linestyles": _get_line_styles(styles.dashed[indices]),
        }
        self._scatter_nodes(
            nodes, s=(2 * ring_radii) ** 2, facecolors="none", linewidths=widths, gid="rings", **properties
        )
        self.radii[nodes] = ring_radii + widths / 2

    def _draw_edges(self, styles: EdgeStyles, indices: Indices, widths: Vector) -> Points:
        """Draw the edges at `indices`, and return sample points along them for label placement."""
        edges, colours, widths = styles.edges[indices], styles.colours[indices], widths[indices]
        starts, ends = self.points[edges.sources], self.points[edges.targets]
        bends = choose_bends(
            self.points, self.radii + widths.max(initial=0) / 2, edges.sources, edges.targets
        )
        # An undirected edge ends inside its node's marker; a directed edge ends just outside it.
        arrows = edges.get_directed_mask(self.context.result.directed)
        start_offsets = 0.8 * self.radii[edges.sources]
        end_offsets = np.where(arrows, 1.1, 0.8) * self.radii[edges.targets]
        free_lengths = np.abs(np.abs(ends - starts) - 2 * end_offsets)
        heads = arrows * np.minimum(min(self.node_spacing / 9, 6) + 1.6 * widths, 0.6 * free_lengths)
        shafts = sample_curves(starts, ends, bends, start_offsets, end_offsets + heads)
        lines = LineCollection(
            [
                line if bend else line[[0, -1]]
                for line, bend in zip(self._to_data_coordinates(shafts), bends, strict=True)
            ],
            colors=colours,
            linewidths=widths,
            linestyles=_get_line_styles(styles.dashed[indices]),
            capstyle="butt",
            gid="edges",
        )
        self.axes.add_collection(lines, autolim=False)
        if arrows.any():
            tips = sample_curves(starts, ends, bends, start_offsets, end_offsets)[:, -1]
            self._draw_heads(
                shafts[arrows, -1], tips[arrows], colours[arrows], styles.hollow[indices][arrows]
            )
        for index, shaft in zip(indices, shafts, strict=True):
            if index in styles.annotations:
                self._draw_text(
                    styles.annotations[index], shaft[len(shaft) // 2], MIN_FONT_SIZE + 1, has_background=True
                )
        return shafts.ravel()

    def _draw_heads(self, bases: Points, tips: Points, colours: Matrix, hollow: Mask) -> None:
        heads = PolyCollection(
            list(self._to_data_coordinates(bases[:, None] + np.outer(tips - bases, [1, 0.42j, -0.42j]))),
            facecolors=np.where(hollow[:, None], 1, colours),
            edgecolors=colours,
            linewidths=hollow * np.abs(tips - bases) / 9,
            zorder=2.5,
            gid="heads",
        )
        self.axes.add_collection(heads, autolim=False)

    def _draw_labels(self, edge_points: Points) -> None:
        names = self.context.names
        if self.inner_font_size:
            for name, point in zip(names, self.points, strict=True):
                self._draw_text(name, point, self.inner_font_size, has_background=False)
            return
        # Font hinting makes small text up to 8% wider than its outline.
        label_sizes = {
            node: complex(1.08 * measure_text_width(names[node]), 1.1) for node in self.labelled_nodes
        }
        size = math.sqrt(
            LABEL_AREA_FRACTION * self.node_spacing**2 * len(names) / (sum(label_sizes.values()).real or 1)
        )
        size = float(np.clip(size, MIN_FONT_SIZE, MAX_FONT_SIZE if len(names) <= MAX_LABELLED_NODES else 8))
        boxes = {node: size * label_size for node, label_size in label_sizes.items()}
        for node, position in compute_label_positions(
            self.points, self.radii, boxes, edge_points, self.frame
        ):
            self._draw_text(names[node], position, size, has_background=True)

    def _draw_text(self, text: str, point: complex, size: float, has_background: bool) -> None:
        background = {"boxstyle": "round,pad=0.1", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
        properties = {
            "fontsize": size,
            "ha": "center",
            "va": "center_baseline",
            "in_layout": False,
            **LITERAL_TEXT,
        }
        x, y = self._to_data_coordinates(np.array(point))
        self.axes.text(
            x, y, text, color="black", zorder=4, bbox=background if has_background else None, **properties
        )

    def _scatter_nodes(self, nodes: Indices | Mask, **properties: Any) -> None:
        self.axes.scatter(self.positions[nodes].real, self.positions[nodes].imag, zorder=3, **properties)

    def _to_data_coordinates(self, points: Points) -> Matrix:
        """Convert complex `points` to data coordinates, with a trailing (x, y) axis."""
        return self._to_data.transform(to_coordinates(points).reshape(-1, 2)).reshape(*points.shape, 2)


def _get_line_styles(dashed: Mask) -> list[object]:
    return [DASHES if is_dashed else "solid" for is_dashed in dashed] or ["solid"]
