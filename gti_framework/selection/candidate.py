"""A fitted graph with its score: what the dense and the screened selectors return."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, cast

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.selection.criterion import SCORE_TOLERANCE, InformationCriterion
from gti_framework.selection.dimensions import ModelDimensions
from gti_framework.selection.likelihood import Edges, Evaluation, Likelihood
from gti_framework.selection.newton import Cholesky
from gti_framework.selection.score import Score, ScoreTerms


class FittedPoint(Protocol):
    """Fitted parameters: an `Evaluation` in the dense search, a `ScreenedPoint` in the screened one."""

    @property
    def shift(self) -> Any: ...

    @property
    def loss(self) -> float: ...


@dataclass(frozen=True, eq=False)
class Candidate[Point: FittedPoint = Evaluation]:
    """The maximum-likelihood parameters on one set of edges, and their score.

    Attributes
    ----------
    criterion : InformationCriterion
        The criterion that computed `terms`.
    point : FittedPoint
    edges : pair of int ndarrays
        The row and column indices of the edges.
    terms : ScoreTerms
    """

    criterion: InformationCriterion
    point: Point
    edges: Edges
    terms: ScoreTerms

    @cached_property
    def score(self) -> Score:
        """The sum of all terms. Lower is better."""
        return Score(self.terms.total, self.criterion.objective)

    @cached_property
    def base_score(self) -> Score:
        """The score without the penalties for latent factors, feedback and unequal noise variances."""
        return Score(self.terms.base, self.criterion.objective)

    @property
    def excess_score(self) -> float:
        """The part of `base_score` that a better graph could save; see `compute_excess_score`."""
        return self.criterion.compute_excess_score(self.terms.base, self.n_edges)

    @property
    def dispersion(self) -> float:
        return self.terms.dispersion

    @property
    def dimensions(self) -> ModelDimensions:
        return self.criterion.dimensions

    @property
    def likelihood(self: Candidate[Evaluation]) -> Likelihood:
        """The likelihood that `point` evaluates. Only a candidate of the dense search has one."""
        return cast(Likelihood, self.criterion.dimensions)

    @property
    def loss(self) -> float:
        return self.point.loss

    @property
    def shift(self) -> Matrix:
        """The weights, shape (N, N); a SciPy sparse array in the screened search."""
        return self.point.shift

    @property
    def n_edges(self) -> int:
        return len(self.edges[0])

    @cached_property
    def spectral_radius(self: Candidate[Evaluation]) -> float:
        """The spectral radius of `shift`, which is invariant to the columns' units."""
        return float(np.abs(np.linalg.eigvals(self.shift)).max())


def select_best_candidate(candidates: Sequence[Candidate]) -> Candidate:
    """Return the candidate of lowest score.

    Ties go to the smallest spectral radius, then to the largest sum of undirected weights, then to the first.
    """
    min_score = min(candidate.score for candidate in candidates)
    ties = [candidate for candidate in candidates if candidate.score <= min_score + SCORE_TOLERANCE]
    if len(ties) > 1:
        max_radius = min(tie.spectral_radius for tie in ties) * (1 + SCORE_TOLERANCE) + SCORE_TOLERANCE**2
        ties = [tie for tie in ties if tie.spectral_radius <= max_radius]
    return max(ties, key=lambda tie: tie.shift.sum() if tie.dimensions.symmetric else 0)


def compute_inverse_information(candidate: Candidate) -> Vector:
    """Return the diagonal of the inverse Fisher information per sample among the edges, shape (E,)."""
    if not candidate.n_edges:
        return np.empty(0)
    information = candidate.point.compute_marginal_information(candidate.edges)
    return Cholesky.factorize_with_ridge(information).compute_inverse().diagonal()
