"""The result of the dense search, as the inference stage takes it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.base.errors import GTIError
from gti_framework.base.notes import Note
from gti_framework.core.estimate import Estimate
from gti_framework.data.base import Data
from gti_framework.data.moments import GroupMoments, Moments
from gti_framework.inference.averaging.averagers import Averager, average_subsets
from gti_framework.inference.group_weights import fit_group_weights
from gti_framework.inference.orientation import REVERSAL_MARGIN, Competitor, OrientationEvidence
from gti_framework.inference.selected_graph import SelectedGraph
from gti_framework.inference.ties import find_alternatives, is_tied
from gti_framework.search.driver import Search
from gti_framework.selection.candidate import Candidate, compute_inverse_information
from gti_framework.selection.likelihood import Likelihood
from gti_framework.selection.selector import Selector


class DenseGraph(SelectedGraph):
    """The best `candidate` of `search`, which ran on `data`.

    Parameters
    ----------
    create_group_likelihood : callable
        Returns the likelihood of one group under the assumptions of `candidate`, or raises `GTIError`.
    finalize_estimate : callable
        Adds the model's description and notes to the estimate, and restores the user's node order.
    """

    candidate: Candidate
    # As in `OrientationEvidence`.
    identified_directions: Mask | bool = False

    def __init__(
        self,
        search: Search,
        candidate: Candidate,
        data: Data,
        create_group_likelihood: Callable[[Candidate, GroupMoments], Likelihood],
        finalize_estimate: Callable[[Candidate, Estimate], Estimate],
    ) -> None:
        self.search, self.candidate, self.branch = search, candidate, search.find_branch(candidate)
        self.create_group_likelihood, self.finalize_estimate = create_group_likelihood, finalize_estimate
        self.data, self._shift = data, candidate.shift * candidate.likelihood.weight_units
        self.weights, self.is_unstable = self._shift[candidate.edges], candidate.point.unstable
        self.are_groups_sampled = search.context.has_sampled_groups
        # The factor between the inverse information per sample and the sampling variance.
        self.variance_scale = 1 / candidate.likelihood.n_samples

    def build_matrix(self, values: Any) -> Matrix:
        return self.candidate.likelihood.spread(values, self.candidate.edges).astype(values.dtype, copy=False)

    def compute_variances(self) -> Vector | None:
        candidate, budget = self.candidate, self.search.budget
        if candidate.n_edges > self.branch.selector.max_edges:
            return None
        if not budget.can_finish_before_deadline(candidate.n_edges):
            return None
        units = np.broadcast_to(candidate.likelihood.weight_units, self._shift.shape)[candidate.edges]
        return compute_inverse_information(candidate) * units**2 * self.variance_scale

    def create_averager(self) -> Averager:
        return partial(average_subsets, self.list_orientation_evidence())

    def list_orientation_evidence(self) -> Sequence[OrientationEvidence]:
        """Return the evidence on the directions from competing graphs and from single reversals."""
        best = self.candidate
        competitors = [
            Competitor(other.edges, branch.traits.has_node_variances)
            for branch in self.search.schedule.branches
            for other in branch.fits
            if other.score < best.score + REVERSAL_MARGIN or (branch is self.branch and is_tied(other, best))
        ]
        compute_costs = partial(_compute_reversal_costs, self.branch.selector, best)
        return [OrientationEvidence(competitors, compute_costs, self.identified_directions)]

    def fit_groups(self) -> Sequence[tuple[GroupMoments, Vector]] | None:
        assert isinstance(self.data, Moments)
        candidate, budget, fitted = self.candidate, self.search.budget, []
        for group in self.data.groups:
            if budget.time_budget.expired or not self.search.schedule.can_be_result():
                return None
            try:
                likelihood = self.create_group_likelihood(candidate, group)
            except GTIError:
                fitted.append((group, np.full(candidate.n_edges, np.nan)))
            else:
                fitted.append(
                    (group, fit_group_weights(likelihood, group, candidate.edges, self._shift, budget))
                )
        return fitted

    def create_estimate(self, **fields: Any) -> Estimate:
        best = self.candidate
        # A graph of another branch is an alternative only if it lost by the penalty for instability.
        unstable = [
            branch.best
            for branch in self.search.schedule.branches
            if branch.fits and branch.best.point.unstable > best.point.unstable
        ]
        fields |= {
            "alternatives": find_alternatives(best, [*self.branch.fits, *unstable]),
            "notes": [*fields["notes"], *self._iterate_notes()],
            "stopped": self.search.stop_reason,
            "origin": self.search.get_origin(best),
        }
        estimate = Estimate(**fields | best.point.findings())
        if estimate.stderr is not None:
            scale = max(best.dispersion, 1) / best.likelihood.n_samples
            variances = best.point.compute_parameter_variances(best.edges)
            errors = {f"{name}_stderr": np.sqrt(scale * variance) for name, variance in variances.items()}
            estimate = replace(estimate, parameters={**estimate.parameters, **errors})
        return self.finalize_estimate(best, estimate)

    def _iterate_notes(self) -> Iterator[Note]:
        edge_count, max_edges = self.candidate.n_edges, self.branch.selector.max_edges
        if edge_count == max_edges < self.candidate.likelihood.n_pairs / 2:
            yield Note("edge_limit", f"Selection stopped at its limit of {edge_count:,} edges.")
        if edge_count > max_edges:
            yield Note(
                "untested_edges",
                f"No graph of up to {max_edges:,} edges fits better than this one, whose edges were "
                "therefore not tested.",
            )


def _compute_reversal_costs(selector: Selector, candidate: Candidate) -> Vector:
    costs = selector.create_edge_tests(candidate).compute_reversal_costs()
    # An edge of a 2-cycle has no reverse to be exchanged for.
    return np.where(candidate.shift.T[candidate.edges] != 0, np.inf, costs)
