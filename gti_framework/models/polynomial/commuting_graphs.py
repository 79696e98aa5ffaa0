"""Sparse graphs that commute with the sample covariance, as the shift does under filtered white noise."""

import math
from collections.abc import Iterator

import numpy as np

from gti_framework.base.arrays import Mask, Matrix
from gti_framework.search.branch import Branch
from gti_framework.search.move import Move, Rule, StartingMove
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.covariance import Covariance
from gti_framework.selection.likelihood import SQRT_EPSILON

# One run iterates this many random starts together, and proposes the best.
BATCH_SIZE, ITERATION_COUNT = 8, 100
# Iterates are scaled to the norm of a graph with two unit weights per node. The following are in those
# units: the first and the last threshold, and the weight errors that count as one standard error.
THRESHOLD_RANGE, WEIGHT_TOLERANCE_RANGE = (0.5, 0.25), (0.03, 0.2)


class ScoreEmptyGraph(StartingMove[Branch]):
    """Score the empty graph, which selection cannot reach while the mean weight is fixed."""

    def propose(self, branch: Branch) -> Iterator[Candidate]:
        yield branch.selector.evaluate_shift(np.zeros_like(branch.selector.constraints.required, float))


class CommutingGraphSearch(Move[Branch]):
    """Douglas-Rachford splitting between sparse, zero-diagonal matrices and those that commute with `data`.

    In the eigenbasis of C, entry (a, b) of the true shift has a standard error proportional to
    √(c_a c_b / T) / |c_a − c_b|. So it is free where the filter maps two eigenvalues to one variance.
    """

    activity = "searching the eigenvectors of the covariance"
    rule = Rule.COMMUTING_GRAPH

    def __init__(self, data: Covariance) -> None:
        c, self._U = np.linalg.eigh(data.matrix)
        c = c.clip(SQRT_EPSILON**2 * c[-1])
        self._precisions = (
            min(data.n_samples, 1 / SQRT_EPSILON) * np.subtract.outer(c, c) ** 2 / np.outer(c, c)
        )

    def applies(self, branch: Branch) -> bool:
        return True

    def propose(self, branch: Branch) -> Iterator[Matrix]:
        yield self.find_graph(branch.rng, ~branch.selector.constraints.forbidden)

    def find_graph(self, rng: np.random.Generator, is_allowed: Mask) -> Matrix:
        """Return the best of one batch of runs, with a nonnegative sum and edges only where `is_allowed`."""
        U, n = self._U, len(self._U)
        tolerances = np.geomspace(*WEIGHT_TOLERANCE_RANGE, BATCH_SIZE)[:, None, None]
        damping = 1 / (1 + self._precisions * tolerances**2)
        iterates = rng.standard_normal((BATCH_SIZE, 1, n)) * U @ U.T
        for threshold in np.geomspace(*THRESHOLD_RANGE, ITERATION_COUNT):
            commuting = U @ (damping * (U.T @ iterates @ U)) @ U.T
            norms = np.linalg.norm(commuting * is_allowed, axis=(1, 2), keepdims=True)
            commuting *= math.sqrt(4 * n) / norms.clip(SQRT_EPSILON)
            reflected = (2 * commuting - iterates) * is_allowed
            iterates += reflected * (np.abs(reflected) > threshold) - commuting
        upper = np.triu(commuting * is_allowed * (np.abs(commuting) > threshold), 1)
        shifts = upper + upper.mT
        # The proximal objective of the strictest tolerance: the commutator, plus the number of entries.
        residuals = ((U.T @ shifts @ U) ** 2 * (1 - damping[-1])).sum(axis=(1, 2)) / threshold**2
        best = shifts[(residuals + np.count_nonzero(shifts, axis=(1, 2))).argmin()]
        return best if best.sum() >= 0 else -best
