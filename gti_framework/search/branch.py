"""A branch of the search: one likelihood, its best candidates, and the read-only view that moves receive."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from types import MappingProxyType
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.core.components import Solve
from gti_framework.selection.candidate import Candidate

if TYPE_CHECKING:
    from gti_framework.selection.selector import Selector


class SearchPhase(IntEnum):
    """INITIAL runs only the starting moves. LONG begins once every branch has had its SHORT phase."""

    INITIAL = 0
    SHORT = 1
    LONG = 2


@dataclass(frozen=True)
class BranchTraits:
    """The constant properties of a branch that the schedule reads.

    Attributes
    ----------
    has_node_variances : bool
        Whether each node has a free noise variance, so that Markov-equivalent graphs tie.
    is_scale_invariant : bool
        Whether an undirected fit is independent of the units of the columns.
    is_most_general : bool
        Whether no other noise model of the search has more parameters.
    is_stable_only : bool
        Whether unstable graphs have an infinite loss.
    has_few_rows : bool
        Whether the sample covariance is singular, or has fewer than two rows per column.
    has_feedback_evidence : bool
        Whether the data or the options call for a full search for strong feedback.
    factor_count : int
        The number of latent factors, fixed or selected.
    """

    has_node_variances: bool = True
    is_scale_invariant: bool = False
    is_most_general: bool = True
    is_stable_only: bool = False
    has_few_rows: bool = False
    has_feedback_evidence: bool = False
    factor_count: int = 0


@dataclass(frozen=True)
class RunOptions:
    """What the schedule grants one run of a move.

    Attributes
    ----------
    restart_count : int
        The number of restarts or random draws.
    is_thorough : bool
        Whether to run the expensive variant of the move.
    may_add_cycles : bool
        Whether a DAG that fails the fit test may be extended by edges that close cycles.
    warm_start : Candidate, optional
        A candidate of another branch to start from.
    max_base_score : float
        Edge selection is not worth running from a candidate with a higher `base_score`.
    operation_limit : float
        The operation count of the search's budget beyond which no further restart begins.
    """

    restart_count: int = 1
    is_thorough: bool = False
    may_add_cycles: bool = True
    warm_start: Candidate | None = None
    max_base_score: float = math.inf
    operation_limit: float = math.inf


@dataclass(eq=False)
class BranchState:
    """The mutable state of a branch. Only the driver writes to it; see `Branch` for the fields."""

    rng: np.random.Generator
    solve: Solve
    phase: SearchPhase = SearchPhase.SHORT
    candidates: tuple[Candidate, ...] = ()
    explains_data: bool = False
    run_options: RunOptions = RunOptions()
    run_counts: Counter[Hashable] = field(default_factory=Counter)
    stall_counts: Counter[Hashable] = field(default_factory=Counter)
    origins: WeakKeyDictionary[Candidate, str] = field(default_factory=WeakKeyDictionary)


class Branch:
    """The search under one likelihood, as a `Move` sees it: read-only, and without the other branches.

    Parameters
    ----------
    state : BranchState
        The state that the driver updates.
    selector : Selector
        Selects and fits the edges of each proposal.
    traits : BranchTraits
        The properties that the schedule reads.

    Attributes
    ----------
    likelihood : Likelihood
        The likelihood of `selector`.
    """

    def __init__(self, state: BranchState, selector: Selector, traits: BranchTraits) -> None:
        self._state, self.selector, self.likelihood, self.traits = (
            state,
            selector,
            selector.likelihood,
            traits,
        )

    @property
    def rng(self) -> np.random.Generator:
        """The only source of randomness for a move."""
        return self._state.rng

    @property
    def solve(self) -> Solve:
        """Solves a problem with the user's relaxation and backend."""
        return self._state.solve

    @property
    def fits(self) -> tuple[Candidate, ...]:
        """The candidates of lowest `base_score` and of lowest `score`, and those that tie with them."""
        return self._state.candidates

    @property
    def best(self) -> Candidate:
        """The candidate of lowest `base_score`.

        Moves start from it, because the model-class penalties would block intermediate graphs.
        """
        return self.fits[0]

    @property
    def explains_data(self) -> bool:
        """Whether `best` passes the fit test and is sparse enough to have failed it."""
        return self._state.explains_data

    @property
    def phase(self) -> SearchPhase:
        """The current phase of this branch."""
        return self._state.phase

    @property
    def run_counts(self) -> Mapping[Hashable, int]:
        """The number of runs of each move on this branch, the current run included."""
        return MappingProxyType(self._state.run_counts)

    @property
    def run_options(self) -> RunOptions:
        """What the schedule grants the current run."""
        return self._state.run_options

    @property
    def stable_edge_count(self) -> float:
        """The estimated number of edges that a stable graph needs to match the data; infinite if unknown."""
        return math.inf

    @property
    def acyclic_base_score(self) -> float:
        """The lowest `base_score` of a DAG that the moves have reported; infinite if there is none."""
        return math.inf

    @property
    def has_free_eigenvectors(self) -> bool:
        """Whether the data leave eigenvectors of `best` undetermined, so that other graphs tie with it."""
        return False

    def convert_shift(self, candidate: Candidate) -> Matrix:
        """Return the shift of `candidate`, which may belong to another branch, in this branch's units."""
        return candidate.shift * candidate.likelihood.weight_units / self.likelihood.weight_units
