"""The moves for directed graphs that may have cycles."""

from collections.abc import Iterator

import numpy as np

from gti_framework.models.sem.branch import SEMBranch
from gti_framework.search.move import Move, Rule, mask_largest
from gti_framework.selection.candidate import Candidate

# A block of rows is fitted even if it has this many more edges in the iterate.
TRIAL_MARGIN_EDGES = 1.5
# The standard deviation of the noise that randomizes the ranking of absent edges, in noise levels.
RANKING_NOISE = 0.5


class RotationSearch(Move[SEMBranch]):
    """Run one restart of annealing or Douglas–Rachford splitting from the best graph."""

    rule = Rule.CYCLE_SEARCH

    def propose(self, branch: SEMBranch) -> Iterator[Candidate]:
        # An iterate cannot tell a weak edge from its reverse, so the likelihood's choice is the incumbent.
        branch.optimizer.incumbent = branch.best_iterate
        if iterate := branch.optimizer.run_next_restart(TRIAL_MARGIN_EDGES):
            yield branch.select_from_iterate(iterate)


class AddEdgesAndPrune(Move[SEMBranch]):
    """Add about 2N edges at once and select again: among collinear nodes, edges help only in sets."""

    rule = Rule.CYCLE_SEARCH

    def applies(self, branch: SEMBranch) -> bool:
        return bool(branch.fits) and not branch.selector.constraints.acyclic and branch.best.point.cyclic

    def propose(self, branch: SEMBranch) -> Iterator[Candidate]:
        graph, significance = branch.best_graph, branch.factorization.extract_graph(branch.best_iterate)[1]
        priorities = np.abs(significance + RANKING_NOISE * branch.rng.normal(size=graph.shape)) * (graph == 0)
        added = branch.likelihood.pad_matrix(mask_largest(priorities, 2 * len(graph) - 1)) != 0
        yield branch.selector.select_edges(branch.best.shift, (branch.best.shift != 0) | added)
