"""The moves for undirected graphs: the stable fit, and searches over the eigenvalue signs of I − S."""

from collections.abc import Iterator

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.core.graph_structure import invert_edge_weight
from gti_framework.inference.fit_test import is_dense
from gti_framework.inference.ties import MAX_ALTERNATIVES, TIE_MARGIN, are_distinct
from gti_framework.models.sem.branch import SEMBranch
from gti_framework.search.move import SOLVER_START_ORIGIN, Move, Proposal, Rule, SurrogateImprovement
from gti_framework.search.whitening.perturbation import (
    exchange_rows,
    optimize_perturbed,
    rotate_neighborhoods,
)
from gti_framework.search.whitening.problem import Iterate
from gti_framework.selection.candidate import Candidate, select_best_candidate
from gti_framework.selection.likelihood import SQRT_EPSILON

# An iterate is clearly sparser than another below this ratio of edge counts, give or take this many edges.
SPARSER_EDGE_RATIO, EDGE_COUNT_TOLERANCE = 0.8, 4
# A dominant weight below this is not worth inverting.
MIN_INVERTED_WEIGHT = 0.3
# A rotated block of rows is fitted even if it has this many more edges in the iterate.
ROTATION_MARGIN_EDGES = 6.0


class ExactStart(Move[SEMBranch]):
    """Select edges from the solver's `shift` if it matches exact moments."""

    stage = "start"
    origin = SOLVER_START_ORIGIN

    def __init__(self, shift: Matrix) -> None:
        self.shift = shift

    def applies(self, branch: SEMBranch) -> bool:
        return branch.likelihood.exact and branch.likelihood.at(self.shift).loss < SQRT_EPSILON

    def propose(self, branch: SEMBranch) -> Iterator[Candidate]:
        support = np.abs(self.shift) > SQRT_EPSILON * np.abs(self.shift).max()
        if support.sum() <= 2 * branch.selector.max_edges:
            yield branch.selector.select_edges(self.shift, support)


class StableFit(Move[SEMBranch]):
    """Select edges from the empty graph subject to I − S ≻ 0.

    Runs last, because it converges slowly if the true graph is unstable.
    """

    stage = "finish"
    activity = "fitting a stable graph"
    rule = Rule.STABLE_FIT

    def applies(self, branch: SEMBranch) -> bool:
        return True

    def propose(self, branch: SEMBranch) -> Iterator[Candidate]:
        yield branch.selector.restrict_to_stable().select_edges(np.zeros_like(branch.likelihood.data.matrix))


class SignSearch(Move[SEMBranch]):
    """Run one restart of Douglas–Rachford splitting, and recombine its result with the best graph."""

    rule = Rule.SIGN_SEARCH

    def applies(self, branch: SEMBranch) -> bool:
        return True

    def propose(self, branch: SEMBranch) -> Iterator[Proposal]:
        optimizer, count_edges = branch.optimizer, branch.factorization.estimate_edge_count
        if branch.fits and not is_dense(branch.best):
            optimizer.update_incumbent(branch.best_iterate)
        previous_count = np.inf if optimizer.incumbent is None else count_edges(optimizer.incumbent)
        if (iterate := optimizer.run_next_restart()) is None:
            return
        if branch.run_options.is_thorough or _is_plausible(branch, iterate):
            yield branch.select_from_iterate(iterate)
        elif count_edges(iterate) < min(SPARSER_EDGE_RATIO * previous_count, branch.stable_edge_count):
            yield SurrogateImprovement()


def _is_plausible(branch: SEMBranch, iterate: Iterate) -> bool:
    """Return whether `iterate` is sparse enough to have the right signs. Wrong ones are slow to fit."""
    problem = branch.factorization
    if not problem.manifold.has_exact_rows:
        return True
    smooth_count = problem.estimate_edge_count(iterate)
    if problem.noise.is_per_node:
        return smooth_count < SPARSER_EDGE_RATIO * branch.stable_edge_count
    magnitudes = np.triu(problem.extract_graph(iterate)[1]) * problem.noise_level
    max_count = min(
        branch.stable_edge_count, np.count_nonzero(magnitudes > problem.threshold) / SPARSER_EDGE_RATIO
    )
    return bool(smooth_count < max_count + EDGE_COUNT_TOLERANCE)


class Perturbation(Move[SEMBranch]):
    """With free variances, splitting leaves small subgraphs with wrong signs. Subclasses perturb those."""

    rule = Rule.SIGN_SEARCH

    def applies(self, branch: SEMBranch) -> bool:
        """Only a graph that is mostly right can be completed in this way."""
        if not (branch.fits and branch.traits.has_node_variances) or is_dense(branch.best):
            return False
        problem = branch.factorization
        edge_count = problem.estimate_edge_count(branch.best_iterate)
        return problem.manifold.has_exact_rows and edge_count < SPARSER_EDGE_RATIO * branch.stable_edge_count

    def select_from_perturbed(
        self, branch: SEMBranch, start: tuple[Matrix, Vector] | None, margin: float
    ) -> Iterator[Candidate]:
        """Optimize from `start`, and select edges if a row block then costs at most `margin` edges more."""
        problem, budget = branch.factorization, branch.selector.budget
        if start and (iterate := optimize_perturbed(problem, branch.best_iterate, *start, margin, budget)):
            yield branch.select_from_iterate(iterate)


class RowExchange(Perturbation):
    """Exchange the rows of strong edges, each edge in turn."""

    def __init__(self, node_count: int) -> None:
        self._exchange_counts = np.zeros((node_count, node_count))

    def propose(self, branch: SEMBranch) -> Iterator[Candidate]:
        is_strong = np.abs(branch.best_graph) > MIN_INVERTED_WEIGHT
        start = exchange_rows(is_strong, branch.best_iterate, self._exchange_counts, branch.rng)
        return self.select_from_perturbed(branch, start, 0.0)


class RandomRotation(Perturbation):
    """Rotate at random the rows around nodes in triangles."""

    def propose(self, branch: SEMBranch) -> Iterator[Candidate]:
        for _ in range(branch.run_options.restart_count):
            start = rotate_neighborhoods(
                branch.factorization, branch.best_graph, branch.best_iterate, branch.rng
            )
            yield from self.select_from_perturbed(branch, start, ROTATION_MARGIN_EDGES)


class ReciprocalEdges(Move[SEMBranch]):
    """Invert the weight of an isolated or dominant edge. With free variances w and 1/w tie, or nearly so."""

    stage = "finish"
    rule = Rule.RECIPROCAL_EDGES

    def applies(self, branch: SEMBranch) -> bool:
        return branch.traits.has_node_variances and not branch.likelihood.n_regressors

    def propose(self, branch: SEMBranch) -> Iterator[Candidate]:
        best, magnitudes = branch.best, np.abs(branch.best.shift)
        second_largest = np.partition(magnitudes, -2, axis=1)[:, -2]
        adjacent = np.maximum.outer(second_largest, second_largest)[best.edges]
        is_dominant = best.point.unstable & (
            magnitudes[best.edges] > np.maximum(adjacent, MIN_INVERTED_WEIGHT)
        )
        for pair in np.transpose(best.edges)[(adjacent == 0) | is_dominant][: 2 * MAX_ALTERNATIVES].tolist():
            best = select_best_candidate(branch.fits)
            yield (trial := branch.selector.fit_weights(invert_edge_weight(best.shift, pair)))
            is_near = best.base_score + TIE_MARGIN < trial.base_score < 2 * best.base_score
            if is_near and are_distinct(trial.shift, best.shift):
                yield branch.selector.select_edges(trial.shift)


class RandomRestarts(Move[SEMBranch]):
    """Select edges from random whitening matrices, sparse or not, to find the ties of a small graph."""

    stage = "finish"
    rule = Rule.RANDOM_RESTARTS

    def applies(self, branch: SEMBranch) -> bool:
        return True

    def propose(self, branch: SEMBranch) -> Iterator[Candidate]:
        for _ in range(branch.run_options.restart_count):
            yield branch.select_from_iterate(branch.optimizer.run_from_random_start())
