"""The interface through which edge selection and inference use a model."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix
from gti_framework.selection import tuning
from gti_framework.selection.dimensions import ModelDimensions

# Row and column indices into the shift. An undirected edge is listed once, above the diagonal.
type Edges = tuple[Indices, Indices]

# The relative size of accumulated rounding errors, and approximately its square root.
EPSILON, SQRT_EPSILON = 1e-13, 1e-7


class Evaluation(ABC):
    """The profile likelihood at one shift: all other parameters take their optimal values.

    Derivatives are per sample and with respect to edge weights, so an undirected edge moves two entries.

    Attributes
    ----------
    shift : ndarray of shape (N, N)
        The shift at which the likelihood is evaluated.
    loss : float
        The negative log-likelihood per sample, minus that of the saturated model. It is infinite if the
        model does not allow `shift`.
    """

    shift: Matrix
    loss: float

    @property
    @abstractmethod
    def gradient(self) -> Matrix:
        """The derivative of `loss` with respect to the weight of every pair, shape (N, N)."""

    @abstractmethod
    def information(self, rows: Edges, columns: Edges) -> Matrix:
        """Return the Fisher information between the edges `rows` and the edges `columns`.

        The other parameters are profiled out, which gives a Schur complement of the full information.
        """

    def compute_marginal_information(self, edges: Edges) -> Matrix:
        """Return the information among `edges` that gives the standard errors; by default `information`."""
        return self.information(edges, edges)

    def hessian(self, edges: Edges, definite: bool = False) -> Matrix:
        """Return the Hessian of `loss` on `edges` or, if `definite`, a semidefinite approximation.

        Only the upper triangle is read.
        """
        return self.information(edges, edges)

    def information_diagonal(self) -> Matrix:
        """Return the information of each pair, shape (N, N). It only ranks pairs, so may be approximate."""
        return np.ones_like(self.shift)

    def compute_parameter_variances(self, edges: Edges) -> dict[str, Any]:
        """Return the variances per sample of entries of `parameters`, if the weights of `edges` are fitted.

        The result reports their standard errors under the same names, with the suffix "_stderr".
        """
        return {}

    def apply_step(self, step: Matrix) -> Matrix:
        """Return the shift that a Newton `step` of the weights leads to; by default `shift + step`.

        A model that is convex in other coordinates can follow a line in those, with the same tangent.
        """
        return self.shift + step

    def findings(self) -> dict[str, Any]:
        """Return the model-specific fields of an `Estimate`, such as `covariance` and `parameters`."""
        return {}

    @property
    def unstable(self) -> bool:
        """Whether the feedback in the graph amplifies a disturbance without bound."""
        return False

    @property
    def cyclic(self) -> bool:
        """Whether the graph has a directed cycle."""
        return False

    @property
    def noise_spread(self) -> float:
        """The variance of the log noise variances, if those are fitted and share one unit; otherwise 0."""
        return 0.0


class Likelihood(ModelDimensions, ABC):
    """A model's likelihood for one data set. Its parameters and counts are those of `ModelDimensions`.

    Attributes
    ----------
    weight_units : float or ndarray of shape (N, N)
        The factors that convert weights to the data's units, if the likelihood rescales the columns.
    cut_off : bool ndarray
        The entries of the shift on which the loss does not depend, such as edges into an intervened node.
    max_trials : int
        The maximum number of evaluations of the loss in one run of stepwise selection.
    converges_steadily : bool
        Whether small Newton steps mean that little is left to gain, so that a fit far behind the best score
        may stop early. An unstable SEM can gain thousands after many small steps.
    """

    max_trials = tuning.MAX_EVALUATIONS
    converges_steadily = False
    weight_units: Matrix | float = 1.0
    cut_off: Mask = np.zeros((1, 1), bool)

    @abstractmethod
    def at(self, shift: Matrix) -> Evaluation:
        """Return the evaluation of the loss and its derivatives at `shift`, shape (N, N)."""

    def rough_loss(self, shift: Matrix) -> float:
        """Return the loss at `shift`, or a close upper bound that is faster to compute."""
        return self.at(shift).loss

    def has_factor_proxy(self) -> bool:
        """Return whether a node is nearly a copy of a latent factor of the latest evaluation."""
        return False

    def estimate_factor_loss(self) -> float:
        """Return the approximate loss of the graph without edges, or infinity if it is unknown."""
        return math.inf

    def richer(self) -> Likelihood | None:
        """Return the next larger model in a nested sequence, such as one more latent factor, or None."""
        return None
