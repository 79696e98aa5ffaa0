"""Greedy placement of node labels."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from gti_framework.base.arrays import Vector
from gti_framework.plot.geometry import Points, to_coordinates

# In order of preference.
LABEL_DIRECTIONS = np.array([1j, -1j, 1, -1, 1 + 1j, -1 + 1j, 1 - 1j, -1 - 1j])
LABEL_PADDING = 2.5


def compute_label_positions(
    points: Points, radii: Vector, boxes: dict[int, complex], edge_points: Points, frame: complex
) -> Iterator[tuple[int, complex]]:
    """Yield (node, label centre), choosing for each label the direction that overlaps nodes and edges least.

    `boxes` maps nodes to label sizes, in descending priority. `edge_points` sample the edges, and the panel
    extends from 0 to `frame`. A label that would overlap an earlier one in every direction is omitted.
    """
    lines = KDTree(to_coordinates(edge_points))
    label_centres, sizes = np.zeros(0, complex), np.zeros(0, complex)
    for node, box in boxes.items():
        candidates = points[node] + np.sign(LABEL_DIRECTIONS) * (radii[node] + LABEL_PADDING)
        candidates += (LABEL_DIRECTIONS.real * box.real + 1j * LABEL_DIRECTIONS.imag * box.imag) / 2
        # Keep the label inside the panel.
        candidates.real = candidates.real.clip(box.real / 2, frame.real - box.real / 2)
        candidates.imag = candidates.imag.clip(box.imag / 2, frame.imag - box.imag / 2)
        text_points = candidates[:, None] + np.linspace(-0.5, 0.5, 7) * (box.real - box.imag)
        on_edges = (lines.query(to_coordinates(text_points))[0] < 0.6 * box.imag).mean(axis=1)
        on_nodes = _compute_overlap_areas(candidates, box, points, radii * (2 + 2j)) / box.imag**2
        free = (
            _compute_overlap_areas(candidates, box + LABEL_PADDING * (1.5 + 0.6j), label_centres, sizes) == 0
        )
        if free.any():
            costs = 4 * on_nodes + on_edges + 0.01 * np.arange(len(LABEL_DIRECTIONS))
            position = candidates[free][costs[free].argmin()]
            label_centres, sizes = np.append(label_centres, position), np.append(sizes, box)
            yield node, position


def _compute_overlap_areas(candidates: Points, box: complex, centres: Points, sizes: Points) -> Vector:
    """Return the total overlap of `box`, centred at each of `candidates`, with the given boxes."""
    depths = to_coordinates(sizes + box) / 2 - np.abs(to_coordinates(candidates[:, None] - centres))
    return depths.clip(0, np.minimum(to_coordinates(sizes), [box.real, box.imag])).prod(axis=2).sum(axis=1)
