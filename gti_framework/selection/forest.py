"""Maximum spanning forests, for the constraint that a graph has no cycle."""

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from gti_framework.base.arrays import Mask, Matrix


def find_maximum_forest(strengths: Matrix) -> Mask:
    """Return the symmetric mask of the spanning forest that maximizes the sum of `strengths`.

    Only the upper triangle is read, and pairs of strength −∞ are excluded.
    """
    pairs = np.nonzero(np.triu(strengths > -np.inf, 1))
    # Only the order matters, and SciPy takes positive finite costs.
    costs = np.zeros(strengths.shape)
    costs[pairs] = np.argsort(np.argsort(-strengths[pairs], kind="stable")) + 1
    forest = minimum_spanning_tree(costs).toarray() != 0
    return forest | forest.T


def restrict_to_forest(support: Mask, strengths: Matrix, node_count: int, is_symmetric: bool) -> Mask:
    """Return `support` with only its maximum forest by `strengths` among the first `node_count` nodes.

    Of two opposite directed edges the stronger is kept. Edges from regressors are not restricted.
    """
    block, restricted = np.s_[:node_count, :node_count], support.copy()
    strengths = np.where(support[block], strengths[block], -np.inf)
    restricted[block] &= find_maximum_forest(np.maximum(strengths, strengths.T))
    if not is_symmetric:
        restricted[block] &= (strengths > strengths.T) | np.tril(strengths == strengths.T)
    return restricted
