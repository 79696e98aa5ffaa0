"""Collision avoidance: the separation of nodes, and the routing of edges around them."""

import math

import numpy as np
from scipy.sparse import csr_array, triu
from scipy.spatial import KDTree

from gti_framework.base.arrays import Indices, Mask, Vector
from gti_framework.plot.geometry import Points, compute_extent, to_coordinates, to_edge_frames

# The leftward offset of a curve's midpoint from its chord, as a fraction of the chord's length.
CANDIDATE_BENDS = np.array([0, *(side * bend for bend in (0.04, 0.08, 0.12, 0.17, 0.23) for side in (1, -1))])
TWO_WAY_BEND = 0.12
POINTS_PER_CURVE = 17
# The minimum distance between nodes as a fraction of a uniform grid's spacing, interpolated by node count.
SPACING_BY_NODE_COUNT = {10: 0.74, 30: 0.58}
# The minimum distance between a node and an edge, as a fraction of that between nodes.
CLEARANCE = 0.5
SEPARATION_ITERATIONS = 80
# With more (node, edge) pairs, collisions between nodes and edges are not resolved.
MAX_NODE_EDGE_PAIRS = 150_000


def choose_bends(points: Points, radii: Vector, starts: Indices, ends: Indices) -> Vector:
    """Return each edge's smallest bend that avoids other nodes. Both edges of a 2-cycle bend left."""
    two_way: Mask = np.isin(starts * len(points) + ends, ends * len(points) + starts)
    if len(starts) * len(points) > MAX_NODE_EDGE_PAIRS:
        return TWO_WAY_BEND * two_way
    relative, lengths = to_edge_frames(points, starts, ends), np.abs(points[ends] - points[starts])
    along = relative.real.clip(0, 1)
    costs = []
    for bend in CANDIDATE_BENDS:
        distances = np.abs(relative.imag - 4 * bend * along * (1 - along)) * lengths[:, None]
        intrusions = np.maximum(1.25 - distances / radii, 0) * (along > 0) * (along < 1)
        # The same bend is a longer detour for a longer edge.
        costs.append(np.sqrt(intrusions).sum(axis=1) + abs(bend) * (1 + lengths / (6 * radii.mean())))
    allowed = ~two_way | (CANDIDATE_BENDS[:, None] >= TWO_WAY_BEND)
    return CANDIDATE_BENDS[np.argmin(np.where(allowed, costs, np.inf), axis=0)]


def sample_curves(
    starts: Points, ends: Points, bends: Vector, start_offsets: Vector, end_offsets: Vector
) -> Points:
    """Sample each parabolic edge, shortened at its ends by the offsets; shape (E, POINTS_PER_CURVE)."""
    spans = ends - starts
    speeds = np.maximum(np.abs(spans * (1 + 3.5j * bends)), start_offsets + end_offsets)
    along = np.linspace(start_offsets / speeds, 1 - end_offsets / speeds, POINTS_PER_CURVE, axis=1)
    return starts[:, None] + spans[:, None] * (along + 4j * bends[:, None] * along * (1 - along))


def separate_nodes(points: Points, affinities: csr_array) -> Points:
    """Displace `points` away from nearby nodes and edges. The last 10% of iterations ignore the edges."""
    box, edges = compute_extent(points), triu(affinities).tocoo()
    fraction = np.interp(len(points), list(SPACING_BY_NODE_COUNT), list(SPACING_BY_NODE_COUNT.values()))
    min_distance = fraction * math.sqrt((box.real + 1) * (box.imag + 1) / len(points))
    for step in range(SEPARATION_ITERATIONS):
        points = points + _compute_node_repulsion(points, min_distance)
        if step < 0.9 * SEPARATION_ITERATIONS and edges.nnz * len(points) <= MAX_NODE_EDGE_PAIRS:
            points += _compute_edge_repulsion(points, edges.row, edges.col, CLEARANCE * min_distance)
    return points


def _compute_node_repulsion(points: Points, min_distance: float) -> Points:
    """Return each node's displacement from those of its six nearest neighbours within `min_distance`."""
    distances, nearest = KDTree(to_coordinates(points)).query(
        to_coordinates(points), k=range(2, min(len(points), 7) + 1)
    )
    directions = np.sign(points[:, None] - points[nearest])
    return 0.45 * np.sum(directions * np.maximum(min_distance - distances, 0), axis=1)


def _compute_edge_repulsion(points: Points, starts: Indices, ends: Indices, clearance: float) -> Points:
    """Return displacements that separate nodes and non-incident edges that are closer than `clearance`."""
    relative, spans = to_edge_frames(points, starts, ends), points[ends] - points[starts]
    overlap = clearance - np.abs(relative.imag * np.abs(spans)[:, None])
    edge, node = np.nonzero((overlap > 0) & (relative.real > 0) & (relative.real < 1))
    along = relative.real[edge, node]
    displacement = 0.3j * np.sign(spans[edge]) * np.copysign(overlap[edge, node], relative.imag[edge, node])
    displacements = np.zeros_like(points)
    np.add.at(
        displacements,
        np.r_[node, starts[edge], ends[edge]],
        np.r_[displacement, (along - 1) * displacement, -along * displacement],
    )
    return displacements
