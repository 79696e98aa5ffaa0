"""The result of the screened search, as the inference stage takes it."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.base.notes import Note
from gti_framework.core.estimate import Estimate
from gti_framework.inference.averaging.averagers import Averager, average_screened_pairs
from gti_framework.inference.orientation import Competitor, OrientationEvidence
from gti_framework.inference.selected_graph import SelectedGraph
from gti_framework.search.move import SEARCH_ORIGIN
from gti_framework.search.schedule import NO_IMPROVEMENT, TIME_LIMIT_REACHED
from gti_framework.search.screened.parameterization import AcyclicParameterization
from gti_framework.search.screened.selector import ScreenedCandidate
from gti_framework.selection.gaussian import GaussianLikelihood

# Above this size the implied covariance would cost more than the search, and is left out.
COVARIANCE_MAX_NODES = 1000


class ScreenedResult(SelectedGraph):
    """The graph `best`, refitted to full precision. Its estimate holds SciPy sparse arrays.

    `is_only_search` says that no dense search covered the graphs that screening leaves out.
    """

    candidate: ScreenedCandidate

    def __init__(self, best: ScreenedCandidate, is_only_search: bool) -> None:
        self.selector, self._is_only_search = best.point.selector, is_only_search
        self.stop_reason = TIME_LIMIT_REACHED if self.selector.budget.expired else NO_IMPROVEMENT
        self.candidate, self._information, self._reversal_costs = self.selector.finalize_candidate(best)
        self._has_timed_out = self.selector.budget.expired
        self.weights, self.data = self.candidate.point.graph.weights, self.selector.problem.data

    def build_matrix(self, values: Any) -> Any:
        return self.selector.build_matrix(self.candidate.edges, values)

    def compute_variances(self) -> Vector:
        return 1 / (self.candidate.dimensions.n_samples * self._information)

    def create_averager(self) -> Averager:
        evidence = []
        if (costs := self._reversal_costs) is not None:
            competitor = Competitor(self.candidate.edges, self.selector.has_free_variances)
            evidence.append(OrientationEvidence([competitor], lambda: costs))
        test_pairs = partial(self.selector.test_pairs, self.candidate.point.graph, self._information)
        return partial(average_screened_pairs, test_pairs, evidence)

    def create_dense_start(self) -> Estimate:
        """Return the shift, as a dense array, and the loadings."""
        return Estimate(self.build_matrix(self.weights).toarray(), parameters=self._parameters)

    def create_estimate(self, **fields: Any) -> Estimate:
        form = self.selector.form
        fields["notes"] = [*fields["notes"], *self._iterate_notes()]
        return Estimate(
            **fields,
            noise=self.candidate.point.graph.gains**-2,
            covariance=self._compute_covariance() if self.selector.n_nodes <= COVARIANCE_MAX_NODES else None,
            alternatives=[],
            description=form.description,
            parameters=self._parameters,
            stopped=self.stop_reason,
            origin=SEARCH_ORIGIN,
            arrows_rest_on=None if form.symmetric else cast(AcyclicParameterization, form).arrows_rest_on,
        )

    @cached_property
    def _factor_root(self) -> Matrix:
        """B, shape (N, factor count), where the factors add BBᵀ to the covariance."""
        return self.candidate.point.graph.factors.covariance_root

    @property
    def _parameters(self) -> dict[str, Matrix]:
        if not self._factor_root.size:
            return {}
        selector, graph = self.selector, self.candidate.point.graph
        loadings = selector.form.loadings(selector.build_operator(graph), graph.gains, self._factor_root)
        return {"loadings": GaussianLikelihood.oriented(loadings)}

    def _compute_covariance(self) -> Matrix:
        selector, graph = self.selector, self.candidate.point.graph
        std = selector.problem.variances**0.5
        _, _, a, b, _ = selector.form.rows(selector.build_operator(graph), graph.gains, np.diag(std))
        return np.linalg.inv(a.T @ b) * np.outer(std, std) + self._factor_root @ self._factor_root.T

    def _iterate_notes(self) -> Iterator[Note]:
        form = self.selector.form
        if not form.symmetric and self._has_timed_out:
            message = "No time was left to test the directions, so they are all marked as undetermined."
            yield Note("untested_directions", message)
        if self._is_only_search and not form.exhaustive:
            searched = "stable graphs" if form.symmetric else "graphs without cycles"
            yield Note("restricted_search", f"With so many nodes, only {searched} were searched.")
