"""What a model contributes to the search on one data set."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gti_framework.core.components import Context
from gti_framework.core.estimate import Estimate
from gti_framework.data.base import Data
from gti_framework.data.moments import GroupMoments
from gti_framework.inference.selected_graph import SelectedGraph
from gti_framework.search.branch import Branch
from gti_framework.search.dense_graph import DenseGraph
from gti_framework.search.driver import Search
from gti_framework.search.screened.parameterization import PrecisionParameterization
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.constraints import EdgeConstraints
from gti_framework.selection.criterion import InformationCriterion
from gti_framework.selection.likelihood import Likelihood


@dataclass(frozen=True)
class Stages:
    """The optional stages of a dense search that the plan has chosen.

    Attributes
    ----------
    solver_start : Estimate, optional
        The result of `SearchStrategy.compute_start`.
    screened_start : Estimate, optional
        The result of the screened search, with a dense shift, if it found latent factors.
    solves_exact_dag : bool
        Whether the choice of parents is posed to the solver as a `BestDAG`.
    orients_by_noise : bool
        Whether the non-Gaussian stage may follow the Gaussian search.
    """

    solver_start: Estimate | None = None
    screened_start: Estimate | None = None
    solves_exact_dag: bool = False
    orients_by_noise: bool = False


class SearchStrategy[D: Data](ABC):
    """The likelihoods and moves of one model on `data`, and the properties that `plan_search` routes by.

    The constructor must be cheap, because the screened search of a wide table needs no dense likelihood.

    Attributes
    ----------
    factors : int or "auto"
        The number of latent factors that was asked for.
    fits_regressors : bool
        Whether the likelihoods include the lags of `data`. If not, `LaggedStrategy` adds them.
    """

    factors: int | Literal["auto"] = 0
    fits_regressors = False

    def __init__(self, data: D, context: Context) -> None:
        self.data, self.context = data, context

    @cached_property
    def parameterizations(self) -> Sequence[PrecisionParameterization]:
        """The forms in which the screened search can fit `data`, simplest first."""
        return ()

    @property
    def has_likelihood(self) -> bool:
        """Whether there is anything to search. If not, the result of `compute_start` is the fit."""
        return True

    @property
    def needs_solver_start(self) -> bool:
        """Whether the moves may miss a graph that `compute_start` finds."""
        return True

    @property
    def accepts_screened_start(self) -> bool:
        """Whether the dense search can start from the result of the screened search."""
        return False

    @property
    def has_weak_feedback(self) -> bool:
        """Whether the data rule out strong feedback, which the screened search cannot represent."""
        return False

    @property
    def is_decomposable(self) -> bool:
        """Whether the score is a sum over the nodes of a DAG, as a `BestDAG` requires."""
        return False

    @property
    def non_gaussian_conflict(self) -> str | None:
        """Why the distribution of the noise cannot orient the edges, or None if it can."""
        return "the model has no non-Gaussian likelihood"

    @abstractmethod
    def create_constraints(self, is_directed: bool) -> EdgeConstraints:
        """Return the constraints in the node order of `data`."""

    def create_criterion(self, likelihood: Likelihood, constraints: EdgeConstraints) -> InformationCriterion:
        """Return the criterion that scores the graphs of one branch."""
        return InformationCriterion(likelihood, constraints)

    @abstractmethod
    def compute_start(self) -> Estimate | None:
        """Return the estimate of the model's direct method, or None if it does not apply to `data`."""

    @abstractmethod
    def iterate_branches(self, search: Search, stages: Stages) -> Iterator[Branch]:
        """Yield the branches of `search`. Each one is searched before the next is requested."""

    @abstractmethod
    def create_group_likelihood(self, candidate: Candidate, group: GroupMoments) -> Likelihood:
        """Return the likelihood of `group` under the assumptions of `candidate`, or raise `GTIError`."""

    def finalize_estimate(self, candidate: Candidate, estimate: Estimate) -> Estimate:
        """Return `estimate`, that of `candidate`, with the model's own description and notes."""
        return estimate

    def select_graph(self, search: Search, best: Candidate, stages: Stages) -> SelectedGraph:
        """Return the graph to report, given the `best` candidate of `search`."""
        return DenseGraph(search, best, self.data, self.create_group_likelihood, self.finalize_estimate)
