"""Plane geometry on complex numbers."""

import numpy as np
from numpy.typing import NDArray

from gti_framework.base.arrays import Indices, Matrix

type Points = NDArray[np.complexfloating]


def to_coordinates(points: Points) -> Matrix:
    """Convert complex `points` to a real array with a trailing (x, y) axis."""
    return np.stack([points.real, points.imag], axis=-1)


def compute_extent(points: Points) -> complex:
    """Return the size of the bounding box of `points`, as width + i·height."""
    return complex(np.ptp(points.real), np.ptp(points.imag))


def compute_box_center(points: Points) -> complex:
    """Return the centre of the bounding box of `points`."""
    return complex(points.real.min(), points.imag.min()) + compute_extent(points) / 2


def to_edge_frames(points: Points, starts: Indices, ends: Indices) -> Points:
    """Express `points` in each edge's frame, which maps its start to 0 and its end to 1; shape (E, N)."""
    spans = points[ends] - points[starts]
    relative = (points - points[starts, None]) / np.where(spans == 0, 1, spans)[:, None]
    relative[np.arange(len(ends)), ends] = 1
    return relative


def count_crossings(points: Points, starts: Indices, ends: Indices) -> int:
    """Count the pairs of straight edges that intersect."""
    sides = to_edge_frames(points, starts, ends).imag
    straddles = sides[:, starts] * sides[:, ends] < 0
    return int(np.sum(straddles & straddles.T)) // 2
