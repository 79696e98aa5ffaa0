"""The default strategy: one likelihood, extended by latent factors, and the model's own proposals."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.base.errors import ConfigError, InputError, SolverError
from gti_framework.core.components import Context, Solve
from gti_framework.core.estimate import Estimate
from gti_framework.core.graph_options import FactorOptions
from gti_framework.data.base import Data
from gti_framework.data.moments import GroupMoments, Moments
from gti_framework.search.branch import Branch
from gti_framework.search.driver import Search
from gti_framework.search.move import SOLVER_START_ORIGIN, Move, StartFromShift, WarmStartFromFactorCount
from gti_framework.search.screened.parameterization import PrecisionParameterization
from gti_framework.search.strategy import SearchStrategy, Stages
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.constraints import EdgeConstraints
from gti_framework.selection.covariance import Covariance
from gti_framework.selection.gaussian import GaussianLikelihood
from gti_framework.selection.likelihood import Likelihood
from gti_framework.selection.selector import Selector


class ModelMethods(Protocol):
    """The members of `Model` that the strategy calls."""

    options: Any

    def start(self, data: Any, solve: Solve) -> Estimate: ...
    def likelihood(self, data: Any) -> Likelihood | None: ...
    def proposals(self, data: Any) -> Iterable[Matrix | Move]: ...
    def sparse_forms(self, data: Moments) -> Sequence[PrecisionParameterization]: ...
    def priors(self, data: Data, directed: bool, context: Context | None = None) -> EdgeConstraints: ...


class LikelihoodStrategy(SearchStrategy[Data]):
    """Searches `model.likelihood(data)` from `start`, by default `model.start`, and from the empty graph."""

    def __init__(
        self, model: ModelMethods, data: Data, context: Context, start: Estimate | None = None
    ) -> None:
        super().__init__(data, context)
        self.model, self._start = model, start
        self.factors = model.options.factors if isinstance(model.options, FactorOptions) else 0

    @cached_property
    def parameterizations(self) -> Sequence[PrecisionParameterization]:
        return self.model.sparse_forms(self.data) if isinstance(self.data, Moments) else ()

    @cached_property
    def likelihood(self) -> Likelihood | None:
        likelihood = self.model.likelihood(self.data)
        if isinstance(likelihood, GaussianLikelihood) and self.factors not in (
            "auto",
            likelihood.n_latent_factors,
        ):
            raise ConfigError(
                f"factors={self.factors}, but the likelihood of the model {self.context.model.name!r} has "
                f"{likelihood.n_latent_factors} latent factors; it must pass options.factors to "
                "GaussianLikelihood"
            )
        return likelihood

    @property
    def has_likelihood(self) -> bool:
        return self.likelihood is not None

    def create_constraints(self, is_directed: bool) -> EdgeConstraints:
        return self.model.priors(self.data, is_directed, self.context)

    def compute_start(self) -> Estimate:
        data = self.data
        if (
            isinstance(data, Moments)
            and data.has_constant_row_sum
            and isinstance(self.likelihood, GaussianLikelihood)
        ):
            data = data.with_row_mean_variance()
        self._start = self._start or self.model.start(data, self.context.solve)
        return self._start

    def iterate_branches(self, search: Search, stages: Stages) -> Iterator[Branch]:
        assert self.likelihood is not None
        constraints = self.create_constraints(not self.likelihood.symmetric)
        moves = self.list_moves(self._read_start(self.likelihood))

        def create_branch(likelihood: Likelihood) -> Branch:
            if math.isinf(likelihood.dependence) and isinstance(self.data, Moments):
                likelihood.dependence = compute_dependence(self.data)
            selector = Selector(self.create_criterion(likelihood, constraints), search.budget)
            warm_starts = [WarmStartFromFactorCount()] if likelihood.n_chosen_factors else []
            return search.create_branch(Branch, selector, [*warm_starts, *moves])

        yield create_branch(self.likelihood)
        yield from search.search_factor_counts(self.likelihood, create_branch)

    def list_moves(self, start: Matrix) -> list[Move]:
        """Return the moves of every branch, given the shift `start` of the model's direct method."""
        from_start, previous = StartFromShift(start, SOLVER_START_ORIGIN), self.context.previous
        if self.context.refine == "local":
            return [from_start]
        return [
            *([StartFromShift(previous.shift)] if previous else []),
            *([from_start] if start.any() else []),
            StartFromShift(np.zeros_like(start)),
            *(
                one if isinstance(one, Move) else StartFromShift(one)
                for one in self.model.proposals(self.data)
            ),
        ]

    def create_group_likelihood(self, candidate: Candidate, group: GroupMoments) -> Likelihood:
        likelihood = self.model.likelihood(group.moments)
        for _ in range(candidate.likelihood.n_chosen_factors):
            likelihood = likelihood and likelihood.richer()
        if likelihood is None:
            raise InputError(f"the group {group.label!r} has too few rows for the latent factors")
        return likelihood

    def finalize_estimate(self, candidate: Candidate, estimate: Estimate) -> Estimate:
        start = self.compute_start()
        return replace(
            estimate,
            description=estimate.description or start.description,
            notes=[*start.notes, *estimate.notes],
            parameters={**start.parameters, **estimate.parameters},
        )

    def _read_start(self, likelihood: Likelihood) -> Matrix:
        shift, shape = np.array(self.compute_start().shift, dtype=float), (len(self.data.nodes),) * 2
        if shift.shape != shape or not np.isfinite(shift).all():
            raise SolverError(f"the model {self.context.model.name!r} gave no finite shift of shape {shape}")
        return (shift + shift.T) / 2 if likelihood.symmetric else shift


def compute_dependence(data: Moments) -> float:
    """Return the Gaussian loss of independent nodes, for a likelihood that does not state its own."""
    covariance = Covariance(data.covariance, data.n_samples, data.n_rows)
    return max(float(np.log(covariance.deviations).sum()) - covariance.log_det / 2, 0)
