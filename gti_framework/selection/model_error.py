"""The allowance for model error: how strong a false edge can be, given the edges at its two nodes.

Nonlinearity and measurement noise leave spurious partial correlations in proportion to the strong edges that
they distort. A pair without such edges has none, so a weak edge there needs only the usual evidence.
"""

import math

import numpy as np

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.selection.dimensions import ModelDimensions
from gti_framework.selection.likelihood import Edges

# The partial correlation that model error explains, over the geometric mean of the strongest edges at the two
# nodes. An undirected graph needs more, because it also omits the dependence between common parents.
DIRECTED_ERROR_RATIO, UNDIRECTED_ERROR_RATIO = 0.2, 0.45


class ModelErrorAllowance:
    """A dispersion for each pair, estimated from a pilot graph and its misfit.

    Parameters
    ----------
    dimensions : ModelDimensions
    edges : pair of int ndarrays
        The edges of the pilot graph.
    squared_effects : ndarray of shape (n_edges,)
        Their Wald statistics per sample.
    residuals : ndarray of shape (N, N)
        The standardized misfit of each pair, up to a common factor; 0 for edges and forbidden pairs.
    dispersion : float
        The common dispersion of the pilot graph. It bounds that of each pair in an undirected model. A
        directed model can absorb model error in its order and extra edges, so there it is no bound.
    """

    def __init__(
        self,
        dimensions: ModelDimensions,
        edges: Edges,
        squared_effects: Vector,
        residuals: Matrix,
        dispersion: float,
    ) -> None:
        partial_correlations = np.sqrt(squared_effects / (1 + squared_effects))
        self._strengths = np.zeros(dimensions.width)
        np.maximum.at(self._strengths, np.concatenate(edges), np.tile(partial_correlations, 2))
        self._node_dispersions = dispersion * _compute_relative_misfits(residuals)
        self._dimensions, self._max_dispersion = dimensions, dispersion if dimensions.symmetric else math.inf

    def compute_dispersions(self, rows: Indices, columns: Indices, edge_penalty: float) -> Matrix:
        """Return the factor on `edge_penalty` of each pair (`rows`, `columns`): 1 + T·ratio²·sᵢsⱼ/p.

        Model error may also be diffuse. So a pair of weakly connected nodes gets the factor of an average
        pair, as far as the misfit at those nodes supports it.
        """
        dimensions = self._dimensions
        # Edges from regressors are directed in every model.
        is_undirected = dimensions.symmetric & (np.maximum(rows, columns) < dimensions.n_nodes)
        ratios = np.where(is_undirected, UNDIRECTED_ERROR_RATIO, DIRECTED_ERROR_RATIO)
        scale, strengths = dimensions.n_samples * ratios**2 / edge_penalty, self._strengths
        local = 1 + scale * strengths[rows] * strengths[columns]
        observed = np.sqrt(self._node_dispersions[rows] * self._node_dispersions[columns])
        diffuse = np.minimum(observed, 1 + scale * strengths.mean() ** 2)
        return np.minimum(np.maximum(local, diffuse), self._max_dispersion)


def _compute_relative_misfits(residuals: Matrix) -> Vector:
    """Return each node's sum of squared `residuals` over the mean of those sums, shape (N,).

    A node's largest residual is left out, because it may be a missing edge.
    """
    squares = np.maximum(residuals**2, residuals.T**2)
    sums = np.maximum(squares.sum(axis=1, dtype=float) - squares.max(axis=1), 0)
    return sums / (sums.mean() or 1.0)
