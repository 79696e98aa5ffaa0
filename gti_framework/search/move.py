"""The `Move` interface, and the starting moves that serve every model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, Literal

import numpy as np

from gti_framework.base.arrays import Mask, Matrix
from gti_framework.base.notes import Note
from gti_framework.search.branch import Branch
from gti_framework.selection import tuning
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.selector import Selector

SEARCH_ORIGIN = Note("local_search", "from local search")
SOLVER_START_ORIGIN = Note("solver_start", "selected from the solver's answer")


SHRINK_FACTORS = (1.0, 0.9, 0.7, 0.4, 0.1)


class Rule(Enum):
    """The names of the stopping rules. `Schedule` has one method for each."""

    DEFAULT = auto()
    ONCE = auto()
    UNTIL_EXPLAINED = auto()
    NOISE_MODEL_WARM_START = auto()
    FACTOR_COUNT_WARM_START = auto()
    RANDOM_RESTARTS = auto()
    STABLE_FIT = auto()
    SIGN_SEARCH = auto()
    RECIPROCAL_EDGES = auto()
    COMPLETE_GRAPH = auto()
    INITIAL_ORDER = auto()
    SIMPLER_NOISE_ORDER = auto()
    ORDER_RESTARTS = auto()
    CYCLE_SEARCH = auto()
    EXACT_DAG = auto()
    ROOT_SEARCH = auto()
    ALL_PAIRS = auto()
    COMMUTING_GRAPH = auto()
    VARIANT_SELECTION = auto()
    RESTRICTION_SELECTION = auto()


@dataclass(frozen=True)
class SurrogateImprovement:
    """Yielded by a move that improved its own objective, but has no graph that is worth fitting yet."""


@dataclass(frozen=True)
class Certificate:
    """Yielded by a move that proved `candidate` optimal. `statement` replaces its origin in the summary."""

    candidate: Candidate
    statement: str


type Proposal = Matrix | Candidate | SurrogateImprovement | Certificate


class Move[B: Branch](ABC):
    """A generator of graphs. The driver selects edges from each proposal, scores it and keeps the best.

    Attributes
    ----------
    stage : {"start", "round", "finish"}
        "start" moves run first. "round" moves then alternate while any of them lowers the score. "finish"
        moves run when no other move is due.
    activity : str
        The text of the progress display while the move runs.
    origin : str
        How the summary describes a graph that this move found.
    rule : Rule
        The rule of the schedule that limits the runs. The default rule calls `patience`.
    """

    stage: ClassVar[Literal["start", "round", "finish"]] = "round"
    activity: ClassVar[str] = "searching"
    origin: str = SEARCH_ORIGIN
    rule = Rule.DEFAULT

    def applies(self, branch: B) -> bool:
        """Return whether the move's preconditions hold on `branch`; by default, that it has a candidate."""
        return bool(branch.fits)

    def patience(self, branch: B) -> int:
        """Return the maximum number of consecutive runs on `branch` that do not lower the score."""
        return 1

    @abstractmethod
    def propose(self, branch: B) -> Iterable[Proposal]:
        """Yield the shifts to try on `branch`, each of shape (N, N) with zeros for absent edges.

        ``branch.best.shift`` is the best graph so far.
        """


class StartingMove[B: Branch](Move[B]):
    """A move that needs no candidate to start from."""

    stage = "start"

    def applies(self, branch: B) -> bool:
        return True


class StartFromShift(StartingMove[Branch]):
    """Select edges from `shift`, which is in the data's units."""

    activity = "selecting edges"

    def __init__(self, shift: Matrix, origin: str = SEARCH_ORIGIN, rule: Rule = Rule.DEFAULT) -> None:
        self.shift, self.origin, self.rule = shift, origin, rule

    def propose(self, branch: Branch) -> Iterator[Matrix]:
        shift = self.shift / branch.likelihood.weight_units
        yield shift * mask_largest(
            np.abs(shift), branch.selector.max_edges * (1 + branch.likelihood.symmetric)
        )


class WarmStartFromNoiseModel(StartingMove[Branch]):
    """Refit the best graph of a more general noise model, whose parameters cost a higher penalty."""

    rule = Rule.NOISE_MODEL_WARM_START

    def propose(self, branch: Branch) -> Iterator[Proposal]:
        options = branch.run_options
        if options.warm_start and options.warm_start.n_edges <= branch.selector.max_edges:
            yield (candidate := branch.selector.fit_weights(branch.convert_shift(options.warm_start)))
            if candidate.base_score < options.max_base_score:
                yield candidate.shift


class WarmStartFromVariant(StartingMove[Branch]):
    """Fit the weights of `shift`, which comes from another variant of the model."""

    rule = Rule.ONCE
    activity = "comparing filters"

    def __init__(self, shift: Matrix) -> None:
        self.shift = shift

    def propose(self, branch: Branch) -> Iterator[Candidate]:
        yield fit_variant(branch.selector, shrink_into_domain(branch.selector, self.shift).shift)


class SelectFromVariant(Move[Branch]):
    """Select edges from the best warm start. The schedule skips this if the variant cannot win."""

    stage = "finish"
    activity = "comparing filters"

    def __init__(self, rule: Rule) -> None:
        self.rule = rule

    def propose(self, branch: Branch) -> Iterator[Candidate]:
        yield branch.selector.improve_candidate(branch.best)


class WarmStartFromFactorCount(StartingMove[Branch]):
    """Select edges from the best stable graph with one latent factor fewer, or one more."""

    rule = Rule.FACTOR_COUNT_WARM_START
    activity = "selecting latent factors"

    def propose(self, branch: Branch) -> Iterator[Matrix]:
        if warm_start := branch.run_options.warm_start:
            yield branch.convert_shift(warm_start)


def fit_variant(selector: Selector, shift: Matrix) -> Candidate:
    """Fit the weights of `shift` in a bounded number of evaluations: a wrong variant converges slowly."""
    with selector.budget.limit_evaluations(tuning.MAX_VARIANT_EVALUATIONS):
        return selector.fit_weights(shift)


def shrink_into_domain(selector: Selector, shift: Matrix) -> Candidate:
    """Return the unfitted candidate of the first feasible multiple of `shift` by `SHRINK_FACTORS`."""
    for factor in SHRINK_FACTORS:
        if math.isfinite((candidate := selector.evaluate_shift(factor * shift)).score):
            break
    return candidate


def mask_largest(values: Matrix, count: int) -> Mask:
    """Return the mask of the at most `count` largest entries of `values`. Ties at the cutoff are dropped."""
    if count >= values.size:
        return np.ones_like(values, bool)
    return values > np.partition(values, -count - 1, axis=None)[-count - 1]
