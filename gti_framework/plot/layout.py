"""Graph layout: community detection, and the packing of embedded components. Points are complex numbers."""

import math

import networkx as nx
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from gti_framework.base.arrays import Indices
from gti_framework.plot.edges import EdgeList
from gti_framework.plot.embedding import MAX_STRESS_NODES, embed_component
from gti_framework.plot.geometry import Points, compute_box_center, compute_extent
from gti_framework.plot.routing import separate_nodes

# The maximum factors on the target length of a weak edge, and of an edge between communities.
MAX_WEAK_EDGE_FACTOR, MAX_BRIDGE_FACTOR = 3.0, 2.2
# The embedding of N nodes uses min(STARTS_TIMES_NODES / N, MAX_STARTS) starting points.
STARTS_TIMES_NODES, MAX_STARTS = 400, 12
NODE_AREA, MAX_STRETCH = 1.5, 1.5


def compute_layout(affinities: csr_array, communities: Indices, aspect: float = 1) -> Points:
    """Return node positions, shape (N,), for a frame of this `aspect`; isolated nodes go below."""
    n_nodes = len(communities)
    pairs = affinities.tocoo()
    bridges = communities[pairs.row] != communities[pairs.col]
    # The separation of communities grows with the mean degree; a tree needs none.
    bridge_factor = np.clip((affinities.nnz / n_nodes / 2) ** 0.75, 1, MAX_BRIDGE_FACTOR)
    pairs.data = (
        np.where(bridges, bridge_factor, 1)
        * MAX_WEAK_EDGE_FACTOR
        / (1 + (MAX_WEAK_EDGE_FACTOR - 1) * np.minimum(pairs.data, 1))
    )
    lengths = pairs.tocsr()

    _, component = connected_components(affinities, directed=False)
    members = np.split(np.argsort(component, kind="stable"), np.cumsum(np.bincount(component))[:-1])
    linked = sorted((nodes for nodes in members if len(nodes) > 1), key=len, reverse=True)
    isolated = [nodes[0] for nodes in members if len(nodes) == 1]
    n_starts = int(np.clip(STARTS_TIMES_NODES // n_nodes, 1, MAX_STARTS))
    components = [_compute_component_layout(lengths[nodes][:, nodes], n_starts) for nodes in linked]

    points = np.zeros(n_nodes, complex)
    per_row = math.ceil(math.sqrt(n_nodes * aspect))
    width = float(per_row)
    if linked:
        # Reserve a proportional part of the height for the isolated nodes.
        linked_nodes, frame = np.concatenate(linked), aspect / (1 - len(isolated) / n_nodes / NODE_AREA)
        points[linked_nodes] = separate_nodes(
            _stretch_to_aspect(_find_best_packing(components, frame), frame),
            affinities[linked_nodes][:, linked_nodes],
        )
        box = compute_extent(points[linked_nodes])
        width = max(box.real + 1, math.sqrt(n_nodes * aspect))
        points[linked_nodes] += 1j * (box.imag / 2 + width / per_row) - compute_box_center(
            points[linked_nodes]
        )
    points[isolated] = _compute_grid_positions(len(isolated), width, per_row)
    return points


def _compute_component_layout(lengths: csr_array, n_starts: int) -> Points:
    """Embed one component, rotate it to a small, wide bounding box, and scale it to NODE_AREA per node."""
    points = embed_component(lengths, n_starts)
    long_axis = np.angle(np.sum((points - points.mean()) ** 2)) / 2
    rotated = np.outer(np.exp(1j * (np.radians(np.arange(0, 180, 5)) - long_axis)), points)
    widths, heights = np.ptp(rotated.real, axis=1), np.ptp(rotated.imag, axis=1)
    points = rotated[np.argmin(np.maximum(widths, heights) * (heights + 0.1 * widths))]
    # The root s of (s · width + 1)(s · height + 1) = 1 + extra_area.
    box, extra_area = compute_extent(points), NODE_AREA * len(points) - 2
    sides = box.real + box.imag
    points *= 2 * extra_area / (sides + math.sqrt(sides**2 + 4 * box.real * box.imag * extra_area))
    # Separating the nodes of dense communities enlarges the bounding box, so it must precede the packing.
    return separate_nodes(points, lengths) if len(points) > MAX_STRESS_NODES else points


def _find_best_packing(components: list[Points], aspect: float) -> Points:
    """Return the packing of `components`, among several widths, with the smallest frame of this `aspect`."""
    area = sum(
        (compute_extent(component_points).real + 1) * (compute_extent(component_points).imag + 1)
        for component_points in components
    )
    packings = [
        _pack_components(components, factor * math.sqrt(area * aspect)) for factor in (1, 1.1, 1.2, 1.35)
    ]
    return min(
        packings,
        key=lambda points: max(compute_extent(points).real + 1, aspect * (compute_extent(points).imag + 1)),
    )


def _pack_components(components: list[Points], width: float) -> Points:
    """Pack the bounding boxes of `components` into a strip of `width` by the top-left skyline heuristic."""
    cells = 4  # For each unit of length.
    boxes = [cells * (compute_extent(component_points) + 1 + 1j) for component_points in components]
    depths = np.zeros(math.ceil(max(cells * width, *(box.real for box in boxes))))
    placed = []
    for component_points, box in zip(components, boxes, strict=True):
        span = math.ceil(box.real)
        tops = sliding_window_view(depths, span).max(axis=1)
        left = int(tops.argmin())
        placed.append(
            component_points
            - compute_box_center(component_points)
            + complex(left + span / 2, -tops[left] - box.imag / 2) / cells
        )
        depths[left : left + span] = tops[left] + box.imag
    return np.concatenate(placed)


def _stretch_to_aspect(points: Points, aspect: float) -> Points:
    """Stretch `points` towards the ratio `aspect`, by a factor of at most MAX_STRETCH."""
    box = compute_extent(points) + 1 + 1j
    stretch = np.clip(aspect * box.imag / box.real, 1 / MAX_STRETCH, MAX_STRETCH)
    return points.real * max(stretch, 1) + 1j * points.imag / min(stretch, 1)


def _compute_grid_positions(count: int, width: float, per_row: int) -> Points:
    """Return `count` positions in centred rows of about equal length, from y = 0 downwards."""
    spacing = width / per_row
    per_row = math.ceil(count / math.ceil(count / per_row)) if count else 1
    rows, columns = np.divmod(np.arange(count), per_row)
    return (columns - (per_row - 1) / 2) * width / per_row - 0.7j * rows * spacing


def compute_affinities(edges: EdgeList, n_nodes: int) -> csr_array:
    """Return the symmetric (N, N) sum of edge strengths over directions and lags, without self-loops."""
    edges = edges[edges.targets != edges.sources]
    affinities = csr_array((edges.strengths, (edges.targets, edges.sources)), shape=(n_nodes, n_nodes))
    return affinities + affinities.T


def detect_communities(affinities: csr_array) -> Indices:
    """Return each node's Louvain community, numbered by descending size; -1 for an isolated node."""
    communities = np.full(affinities.shape[0], -1)
    partition = nx.community.louvain_communities(nx.from_scipy_sparse_array(affinities), seed=0)
    linked = (members for members in partition if len(members) > 1)
    for number, members in enumerate(sorted(linked, key=lambda members: (-len(members), min(members)))):
        communities[list(members)] = number
    return communities
