"""The search strategies of the polynomial model, for moments and for an observed filter matrix."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gti_framework.base.notes import Note
from gti_framework.core.components import Context
from gti_framework.core.estimate import Estimate
from gti_framework.data.base import FilterMatrix
from gti_framework.data.moments import GroupMoments, Moments
from gti_framework.inference.fit_test import passes_fit_test
from gti_framework.inference.selected_graph import SelectedGraph
from gti_framework.models.likelihood_strategy import LikelihoodStrategy, ModelMethods
from gti_framework.models.polynomial.commuting_graphs import CommutingGraphSearch, ScoreEmptyGraph
from gti_framework.models.polynomial.filter import PolynomialFilter
from gti_framework.models.polynomial.likelihood import DeconvolutionLikelihood, MomentLikelihood
from gti_framework.models.polynomial.moves import (
    AllPairsFit,
    EquivalentGraphs,
    PolynomialBranch,
    RootSearch,
    ScoreSolverAnswer,
)
from gti_framework.models.polynomial.selector import ContinuationSelector
from gti_framework.models.polynomial.signs import SignLikelihood
from gti_framework.models.polynomial.spectral_estimator import (
    FilterFamily,
    InputDistribution,
    SpectralTemplate,
)
from gti_framework.models.polynomial.unknown_coefficients import CoefficientLikelihood
from gti_framework.search.branch import Branch
from gti_framework.search.dense_graph import DenseGraph
from gti_framework.search.driver import Search
from gti_framework.search.move import SOLVER_START_ORIGIN, Move, StartFromShift
from gti_framework.search.strategy import SearchStrategy, Stages
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.constraints import EdgeConstraints
from gti_framework.selection.criterion import MAX_FILTER_RELATIVE_ERROR
from gti_framework.selection.forest import restrict_to_forest
from gti_framework.selection.likelihood import Likelihood

# The ridges of the smoothed likelihoods, as fractions of the mean variance.
SMOOTHING_RIDGES = (1e-1, 1e-3, 1e-6)


def list_ridges(data: Moments) -> list[float]:
    """Return decreasing ridges. The last is near rounding, because its bias grows with T."""
    last = float(np.clip(1e-16 * data.n_samples, 1e-11, 1e-4)) if data.n_samples > len(data.nodes) else 1e-2
    return [*(ridge for ridge in SMOOTHING_RIDGES if ridge > last), last]


def create_ridge_likelihoods(
    data: Moments, inputs: InputDistribution, h: PolynomialFilter
) -> list[MomentLikelihood]:
    """Return the likelihoods of the continuation, the smoothest first."""
    return [MomentLikelihood(data, inputs, h, ridge) for ridge in list_ridges(data)]


class PolynomialStrategy(LikelihoodStrategy):
    """One branch, which selects edges by continuation and searches the roots of the polynomial."""

    @abstractmethod
    def list_likelihoods(self) -> Sequence[Likelihood]:
        """Return the likelihoods of the continuation, the smoothest first."""

    @abstractmethod
    def create_root_search(self) -> RootSearch:
        """Return the move that proposes graphs from the spectrum of the data."""

    def iterate_branches(self, search: Search, stages: Stages) -> Iterator[Branch]:
        shift, previous, roots = self.compute_start().shift, self.context.previous, self.create_root_search()
        moves: list[Move] = [ScoreSolverAnswer(shift)]
        if self.context.refine == "local":
            moves.append(StartFromShift(shift, SOLVER_START_ORIGIN))
        else:
            moves += [StartFromShift(previous.shift)] if previous else []
            moves += [roots, AllPairsFit(roots), EquivalentGraphs(roots)]
        selector = ContinuationSelector(
            self.list_likelihoods(), self.create_constraints(False), search.budget
        )
        yield search.create_branch(PolynomialBranch, selector, moves)


class MomentStrategy(PolynomialStrategy):
    """Fits x = h(S)e to the moments `data`, where e has the distribution `inputs`."""

    data: Moments

    def __init__(
        self,
        model: ModelMethods,
        data: Moments,
        context: Context,
        start: Estimate | None,
        h: PolynomialFilter,
        inputs: InputDistribution,
    ) -> None:
        super().__init__(model, data, context, start)
        self.h, self.inputs = h, inputs

    def list_likelihoods(self) -> Sequence[Likelihood]:
        return create_ridge_likelihoods(self.data, self.inputs, self.h)

    def create_root_search(self) -> RootSearch:
        family, inputs = FilterFamily(self.data, self.inputs), self.inputs
        template = family.build_template() if inputs.is_white else None
        return RootSearch(template, None if inputs.mean is None else SignLikelihood(family), self.h)

    def create_group_likelihood(self, candidate: Candidate, group: GroupMoments) -> Likelihood:
        return create_ridge_likelihoods(group.moments, self.inputs, self.h)[-1]

    def finalize_estimate(self, candidate: Candidate, estimate: Estimate) -> Estimate:
        estimate = super().finalize_estimate(candidate, estimate)
        notes = list(estimate.notes)
        if self.data.n_samples <= len(self.data.nodes):
            message = "There are no more samples than nodes: under this model the graph is then often wrong."
            notes.append(Note("polynomial_few_samples", message))
        elif not passes_fit_test(candidate) and not self.context.budget.expired:
            message = (
                "No graph was found that explains the data. Check the coefficients and the input's mean and "
                "covariance, whose scale is taken as given; if they are right, another seed may find one."
            )
            notes.append(Note("polynomial_rejected", message))
        covariance = self.inputs.compute_output_covariance(self.h, candidate.shift)
        return replace(estimate, noise=self.compute_start().noise, covariance=covariance, notes=notes)


class DeconvolutionStrategy(PolynomialStrategy):
    """Least squares on the entries of H = h(S), with independent errors of one unknown variance."""

    data: FilterMatrix

    def __init__(
        self,
        model: ModelMethods,
        data: FilterMatrix,
        context: Context,
        start: Estimate | None,
        h: PolynomialFilter,
    ) -> None:
        super().__init__(model, data, context, start)
        self.h = h

    def list_likelihoods(self) -> Sequence[Likelihood]:
        return [DeconvolutionLikelihood(self.data.matrix, self.h)]

    def create_root_search(self) -> RootSearch:
        return RootSearch(SpectralTemplate.from_filter_matrix(self.data.matrix), None, self.h)

    def select_graph(self, search: Search, best: Candidate, stages: Stages) -> SelectedGraph:
        graph = DenseGraph(search, best, self.data, self.create_group_likelihood, self.finalize_estimate)
        # As in a regression, the residual estimates the variance of the errors.
        graph.variance_scale = 2 * best.loss / (best.likelihood.n_moments - best.n_edges)
        return graph

    def finalize_estimate(self, candidate: Candidate, estimate: Estimate) -> Estimate:
        if (relative_error := math.sqrt(candidate.loss)) <= MAX_FILTER_RELATIVE_ERROR:
            return replace(super().finalize_estimate(candidate, estimate), fit_test=None)
        message = (
            f"No graph was found whose filter is near this matrix (the best misses by {relative_error:.0%}), "
            "so no edges were selected: read the weights as a ranking."
        )
        start, constraints = self.compute_start(), self.create_constraints(False)
        shift = constraints.project_shift(start.shift)
        if constraints.tree:
            strengths = np.where(constraints.required, np.inf, np.abs(shift))
            shift = shift * restrict_to_forest(shift != 0, strengths, len(shift), is_symmetric=True)
        return replace(start, shift=shift, notes=[*start.notes, Note("filter_not_matched", message)])


class CoefficientStrategy(SearchStrategy[Moments]):
    """Fits the graph and the coefficients of a polynomial of `degree` to `data`, for white input."""

    def __init__(
        self,
        data: Moments,
        context: Context,
        constraints: EdgeConstraints,
        degree: int,
        input_variance: float,
    ) -> None:
        super().__init__(data, context)
        self.constraints, self.degree, self.input_variance = constraints, degree, input_variance

    def create_constraints(self, is_directed: bool) -> EdgeConstraints:
        return self.constraints

    def compute_start(self) -> None:
        return None

    def iterate_branches(self, search: Search, stages: Stages) -> Iterator[Branch]:
        likelihoods = [self._create_likelihood(self.data, ridge) for ridge in list_ridges(self.data)]
        selector = ContinuationSelector(likelihoods, self.constraints, search.budget)
        previous = self.context.previous
        moves: list[Move] = [CommutingGraphSearch(likelihoods[-1].data), ScoreEmptyGraph()]
        moves += [StartFromShift(previous.shift)] if previous else []
        yield search.create_branch(Branch, selector, moves)

    def create_group_likelihood(self, candidate: Candidate, group: GroupMoments) -> Likelihood:
        return self._create_likelihood(group.moments, list_ridges(group.moments)[-1])

    def finalize_estimate(self, candidate: Candidate, estimate: Estimate) -> Estimate:
        message = (
            "The scale and the sign of the weights are not identified under unknown coefficients: the "
            "weights have a mean absolute value of 1."
        )
        return replace(estimate, notes=[*estimate.notes, Note("normalized_weights", message)])

    def _create_likelihood(self, data: Moments, ridge: float) -> CoefficientLikelihood:
        return CoefficientLikelihood(data, self.degree, ridge, self.input_variance)
