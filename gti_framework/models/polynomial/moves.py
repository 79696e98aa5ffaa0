"""The moves of the polynomial model. They generate graphs cheaply, and fit only the sparsest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.core.estimate import SOLVER_ORIGIN
from gti_framework.inference.fit_test import passes_fit_test
from gti_framework.inference.ties import are_distinct
from gti_framework.models.polynomial.equivalent_graphs import (
    find_equivalent_shifts,
    keep_largest_edges,
    run_beam_search,
)
from gti_framework.models.polynomial.filter import PolynomialFilter
from gti_framework.models.polynomial.likelihood import DeconvolutionLikelihood, MomentLikelihood
from gti_framework.models.polynomial.root_projection import RootManifold
from gti_framework.models.polynomial.signs import SignLikelihood
from gti_framework.models.polynomial.spectral_estimator import SpectralTemplate
from gti_framework.search.branch import Branch
from gti_framework.search.config import DEFAULT_CONFIG
from gti_framework.search.move import Move, Rule, StartingMove
from gti_framework.search.noise import KnownNoise
from gti_framework.search.whitening.douglas_rachford import run_douglas_rachford
from gti_framework.search.whitening.problem import Iterate, SparseFactorizationProblem
from gti_framework.search.whitening.tuning import DEFAULT_NOISE_LEVEL, DouglasRachfordSchedule
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.likelihood import SQRT_EPSILON
from gti_framework.selection.tuning import MAX_DENSE_PAIRS, MAX_ROOT_CHOICES

NO_SIGNS = np.empty(0)
# Thresholds are in units of a typical weight.
ROOT_SCHEDULE = DouglasRachfordSchedule(final_threshold=0.13, relaxation=0.7, projection_steps=20)
# The error of a weight that corresponds to one standard error of the filter; twice this without signs.
WEIGHT_TOLERANCE = 0.07
# Repeated runs draw that tolerance and the initial threshold log-uniformly from these ranges.
WEIGHT_TOLERANCE_RANGE, INITIAL_THRESHOLD_RANGE = (0.03, 0.6), (ROOT_SCHEDULE.initial_threshold, 2.0)
# The first runs take their signs from the ranking by the mean.
RANKED_SIGN_RUNS = 5
# A graph with at most this many edges per node is cheap enough to fit at once.
CHEAP_EDGES_PER_NODE = 2.5


class PolynomialBranch(Branch):
    """The view of the polynomial model's only branch."""

    @property
    def has_free_eigenvectors(self) -> bool:
        """Whether the data are exact and |h(S)| has a repeated eigenvalue at the best graph."""
        if not self.likelihood.exact:
            return False
        h = cast(MomentLikelihood | DeconvolutionLikelihood, self.likelihood).h
        eigenvalues = np.sort(np.abs(h(np.linalg.eigvalsh(self.best.shift))))
        return bool(np.diff(eigenvalues).min() < SQRT_EPSILON * eigenvalues[-1])


class ScoreSolverAnswer(StartingMove[Branch]):
    """Score the solver's `shift` without refitting it, after projecting it on the constraints."""

    activity = "selecting edges"
    origin = SOLVER_ORIGIN

    def __init__(self, shift: Matrix) -> None:
        self.shift = shift

    def propose(self, branch: Branch) -> Iterator[Candidate]:
        threshold = SQRT_EPSILON * np.abs(self.shift).max()
        yield branch.selector.evaluate_shift(keep_largest_edges(self.shift, threshold=threshold))


@dataclass(frozen=True, eq=False)
class SplittingResult:
    """The graph at which a splitting run ended. A low `edge_count` means that signs and roots were right."""

    shift: Matrix
    signs: Vector
    edge_count: float


class RootSearch(Move[Branch]):
    """Run Douglas–Rachford splitting for one choice of signs, start and thresholds.

    The sparsest result so far guides the later choices.

    Parameters
    ----------
    template : SpectralTemplate, optional
        An estimate of h(S) that needs no signs.
    sign_likelihood : SignLikelihood, optional
        Gives an estimate of h(S) for each sign vector. At least one of the two is needed.
    h : PolynomialFilter
        The known filter.

    Attributes
    ----------
    hollow_shifts : list of (float, array)
        The published objective and the shift of the choices of signs and roots with the smallest diagonal.
    """

    activity = "searching signs and roots"
    rule = Rule.ROOT_SEARCH

    def __init__(
        self, template: SpectralTemplate | None, sign_likelihood: SignLikelihood | None, h: PolynomialFilter
    ) -> None:
        self.template, self.sign_likelihood, self.h = template, sign_likelihood, h
        self.hollow_shifts: list[tuple[float, Matrix]] = []
        self._sparsest, self._sparsest_age = SplittingResult(np.empty((0, 0)), NO_SIGNS, math.inf), 0
        self._proposed_shifts: list[Matrix] = []
        self._tried_signs: set[tuple[float, ...]] = set()
        self._weight_scale = 0.0

    def propose(self, branch: Branch) -> Iterator[Matrix]:
        result, n = self._run_splitting(branch), branch.likelihood.n_nodes
        self._sparsest_age += 1
        if result.edge_count < self._sparsest.edge_count:
            self._sparsest, self._sparsest_age = result, 0
        # A wrong basin is dense and expensive to fit, so a dense result must stay the sparsest for some runs.
        is_cheap = self._sparsest.edge_count <= CHEAP_EDGES_PER_NODE * n
        is_due = is_cheap or self._sparsest_age >= MAX_ROOT_CHOICES or branch.run_options.is_thorough
        may_tie = n <= DEFAULT_CONFIG.small_graph_max_nodes or (
            is_cheap and result.edge_count < self._sparsest.edge_count + 1 and branch.has_free_eigenvectors
        )
        for proposal in [self._sparsest] * is_due + [result] * may_tie:
            is_new = all(are_distinct(proposal.shift, other) for other in self._proposed_shifts)
            if is_new and proposal.edge_count <= branch.selector.max_edges:
                self._proposed_shifts.append(proposal.shift)
                yield proposal.shift

    def _run_splitting(self, branch: Branch) -> SplittingResult:
        rng, n, constraints, schedule = (
            branch.rng,
            branch.likelihood.n_nodes,
            branch.selector.constraints,
            ROOT_SCHEDULE,
        )
        template, signs = self._select_template(branch.run_counts[self] - 1, branch.best.shift)
        if tuple(signs) not in self._tried_signs:
            self._tried_signs.add(tuple(signs))
            start, tolerance = (
                self._compute_hollow_start(template),
                WEIGHT_TOLERANCE * (1 if template.is_signed else 2),
            )
        else:
            start = keep_largest_edges(rng.normal(0, self._weight_scale / math.sqrt(n), (n, n)))
            start += rng.integers(2) * self._sparsest.shift
            tolerance, threshold = np.exp(
                rng.uniform(*np.log([WEIGHT_TOLERANCE_RANGE, INITIAL_THRESHOLD_RANGE]).T)
            )
            schedule = schedule._replace(initial_threshold=threshold)

        manifold, scale = RootManifold(template, self.h, tolerance, self._weight_scale), self._weight_scale
        problem = SparseFactorizationProblem(
            manifold,
            True,
            KnownNoise(np.ones(n)),
            DEFAULT_NOISE_LEVEL,
            ~constraints.forbidden,
            constraints.nonnegative,
        )
        iterate = run_douglas_rachford(
            problem, Iterate(np.eye(n) - start / scale, np.ones(n)), schedule, branch.selector.budget
        )
        shift = keep_largest_edges(problem.extract_graph(iterate)[0], threshold=problem.threshold) * scale
        return SplittingResult(shift, signs, problem.estimate_edge_count(iterate))

    def _compute_hollow_start(self, template: SpectralTemplate) -> Matrix:
        problem = template.build_root_problem(self.h)
        choices = run_beam_search(problem, MAX_ROOT_CHOICES // 2)
        self.hollow_shifts += [
            (problem.objective(choice), template.build_shift(choice)) for choice in choices
        ]
        self.hollow_shifts = sorted(self.hollow_shifts, key=lambda entry: entry[0])[:MAX_ROOT_CHOICES]
        # The typical weight if each node had four edges. It makes the thresholds dimensionless.
        self._weight_scale = self._weight_scale or math.sqrt(np.mean(choices[0] ** 2)) / 2 or 1.0
        return template.build_shift(choices[0])

    def _select_template(self, run_index: int, best_shift: Matrix) -> tuple[SpectralTemplate, Vector]:
        """Alternate between the ranking of signs by the mean and the neighbors of the best graphs' signs."""
        likelihood, sparsest_signs = self.sign_likelihood, self._sparsest.signs
        # With white input every third run ignores the signs, because the mean may miss most eigenvectors.
        if self.template is not None and (likelihood is None or run_index % 3 == 1):
            return self.template, NO_SIGNS
        assert likelihood is not None
        if run_index < RANKED_SIGN_RUNS or run_index % 2 or not len(sparsest_signs):
            choices = likelihood.rank_signs(len(self._tried_signs) + 1)
        elif (run_index + 2) % MAX_ROOT_CHOICES == 0:
            choices = [sparsest_signs]
        else:
            nearest = likelihood.find_nearest_signs(self.h.compute_horner_terms(best_shift)[0])
            choices = [nearest, *likelihood.rank_neighbors(sparsest_signs)]
        signs = next((signs for signs in choices if tuple(signs) not in self._tried_signs), choices[0])
        return likelihood.build_template(signs), signs


class AllPairsFit(Move[Branch]):
    """Fit all pairs, from the choices of signs and roots with the smallest diagonal."""

    stage = "finish"
    activity = "fitting dense graphs"
    rule = Rule.ALL_PAIRS

    def __init__(self, roots: RootSearch) -> None:
        self.roots = roots

    def applies(self, branch: Branch) -> bool:
        return True

    def propose(self, branch: Branch) -> Iterator[Matrix]:
        max_start_count = min(MAX_DENSE_PAIRS // branch.likelihood.n_pairs, MAX_ROOT_CHOICES // 2)
        starts: list[Matrix] = []
        for _, shift in self.roots.hollow_shifts:
            if len(starts) < max_start_count and all(are_distinct(shift, other) for other in starts):
                starts.append(shift)
                yield shift


class EquivalentGraphs(Move[Branch]):
    """Fit the graphs that have the same filter as the best one, through other roots or a change of sign."""

    stage = "finish"

    def __init__(self, roots: RootSearch) -> None:
        self.h, self.is_signed = roots.h, roots.template is None or roots.template.is_signed

    def applies(self, branch: Branch) -> bool:
        return bool(branch.fits) and (
            passes_fit_test(branch.best) or branch.best.n_edges <= branch.selector.max_edges
        )

    def propose(self, branch: Branch) -> Iterator[Candidate]:
        best, selector = branch.best, branch.selector
        fit_shift = selector.fit_weights if best.n_edges <= selector.max_edges else selector.evaluate_shift
        for shift in find_equivalent_shifts(best.shift, self.h, self.is_signed):
            if are_distinct(shift, best.shift):
                yield fit_shift(shift)
