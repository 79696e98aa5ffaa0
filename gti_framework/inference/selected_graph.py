"""The interface between a finished search and the inference stage."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from gti_framework.base.arrays import Vector
from gti_framework.core.estimate import Estimate
from gti_framework.data.base import Data
from gti_framework.data.moments import GroupMoments
from gti_framework.inference.averaging.averagers import Averager
from gti_framework.selection.candidate import Candidate


class SelectedGraph(ABC):
    """The graph that a search chose, with the numerical kernels that inference needs for it.

    Every vector has one entry for each of the E edges of `candidate`, in the data's units.

    Attributes
    ----------
    candidate : Candidate
        The graph, scored by the objective that chose it.
    weights : array, shape (E,)
        The fitted weights.
    data : Data
        What was fitted, in the node order of `candidate`.
    is_unstable : bool
        Whether the feedback in the graph would amplify a disturbance.
    are_groups_sampled : bool
        Whether the groups are draws from a population, as subjects are and experimental conditions are not.
    """

    candidate: Candidate[Any]
    weights: Vector
    data: Data
    is_unstable: bool = False
    are_groups_sampled: bool = True

    @property
    def gaussian_candidate(self) -> Candidate[Any]:
        """The same edges under the Gaussian likelihood, whose scores are comparable between fits."""
        return self.candidate

    @abstractmethod
    def build_matrix(self, values: Any) -> Any:
        """Return the dense or sparse matrix with `values` on the edges, mirrored if undirected."""

    @abstractmethod
    def compute_variances(self) -> Vector | None:
        """Return the sampling variance of each weight, without dispersion; None if that is too expensive."""

    @abstractmethod
    def create_averager(self) -> Averager:
        """Return the average over graphs. It runs on first use, and must not keep the search alive."""

    def fit_groups(self) -> Sequence[tuple[GroupMoments, Vector]] | None:
        """Return each group with its own weights, NaN where unidentified; None if they are not fitted."""
        return None

    @abstractmethod
    def create_estimate(self, **fields: Any) -> Estimate:
        """Return the estimate with the inferred `fields` and the model's own, in the user's node order."""
