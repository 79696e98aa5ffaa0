"""The sample, moment and parameter counts of a model on one data set."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import digamma

from gti_framework.base.arrays import Indices, Mask, Matrix

# The rounding error of a loss, for each node.
LOSS_RESOLUTION = 1e-13


class ModelDimensions:
    """The numbers that the information criterion and the fit test need, without any loss function.

    Parameters
    ----------
    n_nodes : int
        The number of nodes, N.
    n_samples : float
        The effective sample size, T; infinite for exact moments.
    n_regressors : int, default 0
        The number of exogenous columns. The shift has a row and a column for each, after those of the
        nodes; only the nodes' rows hold edges.

    Attributes
    ----------
    symmetric : bool
        Whether the graph is undirected.
    n_moments : int
        The number of moments to match: N(N + 1)/2, and N more with a mean.
    n_covariances : int
        The number of those moments that are covariances of two different columns.
    n_parameters : int
        The number of fitted parameters other than edge weights.
    n_chosen_factors : int
        The number of latent factors that were selected from the data, as opposed to set by the user.
    n_rows : float
        The number of rows behind the moments, as in `Moments`.
    has_inputs : bool
        Whether the regressors include a measured input for each node.
    resolution : float
        The rounding error of the loss at a perfect match.
    dependence : float
        The loss of the model in which all nodes are independent; infinite if unknown.
    error_inflation : float
        The variance inflation of the moments, as in `Moments`.
    """

    symmetric = True
    n_parameters = 0
    n_chosen_factors = 0
    has_inputs = False
    error_inflation = 1.0
    dependence = math.inf

    def __init__(self, n_nodes: int, n_samples: float, n_regressors: int = 0) -> None:
        self.n_nodes, self.n_samples, self.n_regressors = n_nodes, n_samples, n_regressors
        self.n_rows = n_samples
        self.n_covariances = math.comb(n_nodes, 2) + n_nodes * n_regressors
        self.n_moments = self.n_covariances + n_nodes
        self.resolution = LOSS_RESOLUTION * n_nodes

    @property
    def exact(self) -> bool:
        """Whether the moments have no sampling error."""
        return math.isinf(self.n_samples)

    @property
    def width(self) -> int:
        """The number of rows and of columns of a shift: nodes plus regressors."""
        return self.n_nodes + self.n_regressors

    @property
    def testable(self) -> bool:
        """Whether `n_samples` exceeds `width`, which the likelihood-ratio test of fit requires."""
        return self.n_samples > self.width

    @cached_property
    def chance_excess(self) -> float:
        """The Bartlett factor: the expected deviance at the true covariance, over its limit as T → ∞.

        The expectation is −T Σᵢ [ψ((T − i)/2) + log(2/T)], where i is the column index of each node.
        """
        T, column_indices = self.n_samples, np.arange(self.n_regressors, self.width)
        if not self.width < T < 1e6 * self.width:
            return 1.0
        terms = digamma((T - column_indices) / 2) + math.log(2 / T)
        return -T * float(np.sum(terms) / np.sum(column_indices + 1))

    @property
    def n_pairs(self) -> int:
        """The number of edges of a complete graph."""
        n = self.n_nodes
        return n * (n - 1) // (2 if self.symmetric else 1) + n * self.n_regressors

    @property
    def max_degree(self) -> int:
        """The most neighbors or parents of a node. As they approach `n_rows`, the likelihood is unbounded."""
        return int(min(self.n_rows / 3 + 1, max(self.n_rows - 2, 0), self.width))

    @property
    def universal(self) -> bool:
        """Whether the complete graph is a saturated model, and so can be neither identified nor tested."""
        return self.n_pairs + self.n_parameters >= self.n_moments

    def sharpness(self, loss: float) -> float:
        """Return the factor that converts a change of `loss` to χ² units in convergence tests.

        It is `n_samples`, or less where `loss` exceeds the sampling error.
        """
        return min(self.n_samples, self.n_moments / (2 * max(loss, self.resolution)))

    def edges_of(self, mask: Mask) -> tuple[Indices, Indices]:
        """Return the row and column indices of the edges in `mask`. An undirected edge is listed once."""
        rows, columns = np.nonzero(mask)
        is_listed = rows < columns if self.symmetric else ...
        return rows[is_listed], columns[is_listed]

    def spread(self, weights: Any, edges: tuple[Indices, Indices]) -> Matrix:
        """Return the (width, width) matrix with `weights` at `edges`, mirrored if `symmetric`."""
        matrix = np.zeros((self.width, self.width))
        matrix[edges] = weights
        if self.symmetric:
            matrix[edges[::-1]] = weights
        return matrix
