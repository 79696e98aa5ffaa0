"""The search for a directed SEM under measurement noise.

The ordinary search on C − τI proposes graphs. The exact likelihood selects their edges and updates τ.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.base.errors import ConfigError, InputError
from gti_framework.core.components import Context
from gti_framework.core.estimate import Estimate
from gti_framework.data.moments import Moments
from gti_framework.inference.selected_graph import SelectedGraph
from gti_framework.models.sem.noisy_likelihood import NoisySEMEvaluation, NoisySEMLikelihood
from gti_framework.models.sem.options import SEMOptions
from gti_framework.models.sem.selector import SEMSelector
from gti_framework.models.sem.strategy import SEMStrategy
from gti_framework.search.branch import Branch, BranchTraits
from gti_framework.search.dense_graph import DenseGraph
from gti_framework.search.driver import Search
from gti_framework.search.execution import run_search
from gti_framework.search.move import Move, StartingMove, WarmStartFromNoiseModel
from gti_framework.search.plan import START_TIME_FRACTION, plan_search
from gti_framework.search.strategy import Stages
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.covariance import Covariance

# The subtracted τ is a multiple of 1/LEVEL_COUNT of the smallest eigenvalue of C, and less than all of it.
LEVEL_COUNT = 10
# Two nodes have three moments, which two variances and an edge use up.
MIN_NODE_COUNT = 3


class NoiseFreeStrategy(SEMStrategy):
    """The ordinary search, whose result reports τ = 0."""

    def finalize_estimate(self, candidate: Candidate, estimate: Estimate) -> Estimate:
        parameters = {**estimate.parameters, "measurement_noise": 0.0}
        return super().finalize_estimate(candidate, replace(estimate, parameters=parameters))


class NoisySEMStrategy(SEMStrategy):
    """Opens a branch for each structural noise model. Under "auto", the best competes with τ = 0."""

    def __init__(self, options: SEMOptions, data: Moments, context: Context) -> None:
        super().__init__(options, data, context)
        _check_data(options, data)
        self._eigenvalues = np.linalg.eigvalsh(data.covariance)
        self._graphs: dict[int, Matrix] = {}

    def compute_start(self) -> None:
        """Return None: each ordinary search calls the solver itself."""

    def compute_level(self, variance: float) -> int:
        """Return the index of the subtracted τ that is nearest to `variance`."""
        return min(round(LEVEL_COUNT * variance / self._eigenvalues[0]), LEVEL_COUNT - 1)

    def find_graph(self, level: int) -> Matrix:
        """Return the shift, in the canonical order, that the ordinary search finds at this `level` of τ."""
        if level not in self._graphs:
            data, variance = self.data, level / LEVEL_COUNT * self._eigenvalues[0]
            # The subtraction keeps the sampling error but lowers the eigenvalues, as fewer samples would.
            denoised = data.with_changes(
                storage=data.covariance - variance * np.eye(len(data.nodes)),
                n_samples=max(data.n_samples * np.mean(1 - variance / self._eigenvalues) ** 2, 1),
            )
            options = self.options.model_copy(update={"factors": 0, "non_gaussian": False})
            strategy = SEMStrategy(options, denoised, self._share_budget())
            self._graphs[level] = self._convert_graph(strategy, run_search(plan_search(strategy)))
        return self._graphs[level]

    @cached_property
    def noise_free_graph(self) -> SelectedGraph:
        """The ordinary fit, with any latent factors and non-Gaussian orientation."""
        strategy = NoiseFreeStrategy(self.options, self.data, self._share_budget())
        graph = run_search(plan_search(strategy))
        self._graphs[0] = self._convert_graph(strategy, graph)
        return graph

    def iterate_branches(self, search: Search, stages: Stages) -> Iterator[Branch]:
        if self.options.measurement_noise == "auto":
            _ = self.noise_free_graph
        problem, known = self.problem, self.options.known_measurement_noise
        levels = (0, LEVEL_COUNT // 2) if known is None else (self.compute_level(known),)
        data = Covariance.from_moments(problem.data)
        for noise_free in problem.likelihoods:
            noise = noise_free.noise
            likelihood = NoisySEMLikelihood(data, noise, known, noise_free.stable_only)
            selector = SEMSelector(self.create_criterion(likelihood, problem.constraints), search.budget)
            moves = [
                *(SearchAtLevel(self, level) for level in levels),
                WarmStartFromNoiseModel(),
                SearchAtFittedLevel(self),
            ]
            yield search.create_branch(Branch, selector, moves, BranchTraits(noise.is_per_node))

    def select_graph(self, search: Search, best: Candidate, stages: Stages) -> SelectedGraph:
        if self.options.measurement_noise == "auto":
            noise_free = self.noise_free_graph
            if noise_free.gaussian_candidate.score <= best.score:
                return noise_free
        return DenseGraph(
            search, best, self.problem.data, self.create_group_likelihood, self.finalize_estimate
        )

    def finalize_estimate(self, candidate: Candidate, estimate: Estimate) -> Estimate:
        estimate = super().finalize_estimate(candidate, estimate)
        variance = float(estimate.parameters["measurement_noise"])
        suffix = f", with measurement noise of variance {variance:.3g}" * (variance > 0)
        return replace(estimate, description=f"{estimate.description}{suffix}")

    def _share_budget(self) -> Context:
        return replace(self.context, budget=self.context.budget.share(START_TIME_FRACTION))

    def _convert_graph(self, strategy: SEMStrategy, graph: SelectedGraph) -> Matrix:
        """Return the shift of `graph`, which `strategy` found, in the canonical order of this search."""
        indices = np.argsort(strategy.problem.columns)[self.problem.columns]
        return graph.build_matrix(graph.weights)[np.ix_(indices, indices)]


class SearchAtLevel(StartingMove[Branch]):
    """Select edges from the graph that the ordinary search finds at one `level` of τ."""

    activity = "fitting measurement noise"

    def __init__(self, strategy: NoisySEMStrategy, level: int) -> None:
        self.strategy, self.level = strategy, level

    def propose(self, branch: Branch) -> Iterator[Matrix]:
        yield self.strategy.find_graph(self.level) / branch.likelihood.weight_units


class SearchAtFittedLevel(Move[Branch]):
    """Like `SearchAtLevel`, at the τ of the best graph."""

    activity = SearchAtLevel.activity

    def __init__(self, strategy: NoisySEMStrategy) -> None:
        self.strategy = strategy

    def propose(self, branch: Branch) -> Iterator[Matrix]:
        variance = cast(NoisySEMEvaluation, branch.best.point).point.measurement_variance
        return SearchAtLevel(self.strategy, self.strategy.compute_level(variance)).propose(branch)


def _check_data(options: SEMOptions, data: Moments) -> None:
    if data.has_regressors:
        raise ConfigError("measurement_noise cannot be combined with inputs")
    if data.has_constant_row_sum or Covariance.from_moments(data).singular:
        raise InputError(
            "measurement_noise needs a covariance of full rank: more rows than nodes, and columns that do "
            "not sum to a constant"
        )
    noise, index = options.known_measurement_noise, data.variances.argmin()
    if noise is None and len(data.nodes) < MIN_NODE_COUNT:
        raise InputError(f"measurement_noise is not identifiable from fewer than {MIN_NODE_COUNT} nodes")
    if noise and noise >= data.variances[index]:
        raise InputError(
            f"measurement_noise={noise:g} is too large: the variance of {data.nodes[index]} is "
            f"{data.variances[index]:.3g}"
        )
