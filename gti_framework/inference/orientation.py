"""The probability of each edge's direction from local evidence: competing graphs and single reversals."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from gti_framework.base.arrays import Mask, Vector
from gti_framework.core.probabilities import DETERMINED_PROBABILITY
from gti_framework.selection.constraints import EdgeConstraints
from gti_framework.selection.likelihood import Edges

# The difference of scores at which the odds between two graphs determine a direction.
REVERSAL_MARGIN = 2 * math.log(DETERMINED_PROBABILITY / (1 - DETERMINED_PROBABILITY))


class Competitor(NamedTuple):
    """A graph within `REVERSAL_MARGIN`. With free variances its whole equivalence class competes."""

    edges: Edges
    has_node_variances: bool


@dataclass(frozen=True, eq=False)
class OrientationEvidence:
    """What one objective says of the directions of a graph with E edges.

    Attributes
    ----------
    competitors : sequence of Competitor
        The graphs within `REVERSAL_MARGIN`, the selected one included.
    compute_reversal_costs : callable
        Returns the increase of the score if each edge is reversed, shape (E,).
    identified : bool array of shape (D, D), or False
        The directions that something other than the covariance identifies, such as an intervention.
    """

    competitors: Sequence[Competitor]
    compute_reversal_costs: Callable[[], Vector]
    identified: Mask | bool = False


def compute_direction_probabilities(
    edges: Edges, constraints: EdgeConstraints, evidence: Iterable[OrientationEvidence]
) -> Vector:
    """Return the probability of the direction of each of `edges`, given the adjacency, shape (E,).

    It is 1 if `constraints` fix the direction, and ½ if a competitor lacks it. Otherwise it follows from the
    reversal cost, under the strongest item of `evidence`.
    """
    costs = np.where(find_fixed_directions(edges, constraints), np.inf, 0)
    for item in evidence:
        is_shared = np.logical_and.reduce(
            [find_shared_edges(edges, constraints, other, item.identified) for other in item.competitors]
        )
        if is_shared.any():
            costs = np.maximum(costs, np.where(is_shared, item.compute_reversal_costs(), 0))
    return expit(costs / 2)


def find_fixed_directions(edges: Edges, constraints: EdgeConstraints) -> Mask:
    """Return which of `edges` cannot be reversed under `constraints`, shape (E,)."""
    return constraints.required[edges] | constraints.forbidden[edges[::-1]]


def find_shared_edges(
    edges: Edges, constraints: EdgeConstraints, competitor: Competitor, identified: Mask | bool
) -> Mask:
    """Return which of `edges` have their direction in `competitor` and in every graph equivalent to it."""
    from gti_framework.core.graph_structure import find_compelled_edges

    adjacency, known = np.zeros((2, *constraints.required.shape), bool)
    adjacency[competitor.edges], known[edges] = True, find_fixed_directions(edges, constraints)
    if competitor.has_node_variances:
        adjacency = find_compelled_edges(adjacency, known | identified)
    return adjacency[edges]
