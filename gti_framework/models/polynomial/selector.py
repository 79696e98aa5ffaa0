"""Edge selection by continuation over likelihoods with decreasing ridges."""

from collections.abc import Sequence

import numpy as np

from gti_framework.base.arrays import Mask, Matrix
from gti_framework.models.polynomial.equivalent_graphs import keep_largest_edges
from gti_framework.selection import tuning
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.constraints import EdgeConstraints
from gti_framework.selection.criterion import InformationCriterion
from gti_framework.selection.likelihood import Likelihood
from gti_framework.selection.operation_budget import OperationBudget
from gti_framework.selection.selector import Selector


class ContinuationSelector(Selector):
    """Selects edges under each of `stages` in turn, from the smoothest to the exact likelihood."""

    def __init__(self, stages: Sequence[Likelihood], priors: EdgeConstraints, work: OperationBudget) -> None:
        super().__init__(InformationCriterion(stages[-1], priors), work)
        self._stages = [Selector(InformationCriterion(stage, priors), work) for stage in stages]
        self.max_edges = min(
            self.likelihood.n_pairs,
            max(tuning.MAX_FILTER_EDGES_PER_NODE * stages[0].n_nodes, tuning.MAX_DENSE_PAIRS),
        )

    def select_edges(self, shift: Matrix, support: Mask | None = None) -> Candidate:
        """Return the best fit near `shift`. Only the last stage prunes a complete graph.

        The smoothed likelihoods have less power, and would drop true edges.
        """
        shift = keep_largest_edges(shift, self.max_edges)
        edge_count = int(np.count_nonzero(shift)) // 2
        for stage in self._stages:
            # A start that needs twice its edges is in the wrong basin, and more edges slow each step.
            stage.max_edges = min(self.max_edges, 2 * max(edge_count, len(shift)))
            keep_all = edge_count == self.likelihood.n_pairs and stage is not self._stages[-1]
            fit = stage.fit_weights(shift) if keep_all else stage.select_edges(shift)
            shift = fit.shift
        return fit
