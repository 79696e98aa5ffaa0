"""The order in which the variants of the graph filter are searched."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import cast

from gti_framework.base.arrays import Matrix
from gti_framework.core.components import Context
from gti_framework.core.estimate import Estimate
from gti_framework.data.moments import GroupMoments, Moments
from gti_framework.inference.fit_test import passes_fit_test
from gti_framework.models.graph_filter.likelihood import FilterEvaluation, FilterLikelihood
from gti_framework.models.graph_filter.options import GraphFilterOptions
from gti_framework.models.graph_filter.variants import FilterVariants
from gti_framework.search.branch import Branch
from gti_framework.search.driver import Search
from gti_framework.search.move import Rule, SelectFromVariant, WarmStartFromVariant, fit_variant
from gti_framework.search.schedule import Schedule
from gti_framework.search.strategy import SearchStrategy, Stages
from gti_framework.selection.candidate import Candidate, select_best_candidate
from gti_framework.selection.constraints import EdgeConstraints
from gti_framework.selection.covariance import Covariance
from gti_framework.selection.likelihood import Likelihood


class FilterStrategy(SearchStrategy[Moments]):
    """Searches each form with all open parameters free, then latent factors, then simpler spectra."""

    def __init__(
        self, data: Moments, context: Context, options: GraphFilterOptions, constraints: EdgeConstraints
    ) -> None:
        super().__init__(data, context)
        self.options, self.constraints, self.factors = options, constraints, options.factors

    @cached_property
    def variants(self) -> FilterVariants:
        return FilterVariants(Covariance.from_moments(self.data), self.options, self.constraints)

    def create_constraints(self, is_directed: bool) -> EdgeConstraints:
        return self.constraints

    def compute_start(self) -> None:
        return None

    def iterate_branches(self, search: Search, stages: Stages) -> Iterator[Branch]:
        schedule = search.schedule
        yield from self._iterate_forms(search, 0 if self.factors == "auto" else self.factors)
        other_factor_count = schedule.find_other_models().factor_count
        if self.factors == "auto" and other_factor_count and not _can_win(schedule):
            yield from self._iterate_forms(search, other_factor_count)
        if not _can_win(schedule):
            return
        yield from self._iterate_factor_counts(search)
        # Latent factors distort the comparison of the forms, so it is repeated with the selected count.
        best = select_best_candidate(schedule.candidates)
        likelihood = _get_likelihood(best)
        # The free row mean of a Laplacian form can win by standing in for a factor.
        may_hide_factor = (
            likelihood.is_laplacian and self.factors == "auto" and schedule.should_retry_with_factor()
        )
        if factor_count := max(likelihood.n_chosen_factors, int(may_hide_factor)):
            yield from self._iterate_forms(search, factor_count)
        best = select_best_candidate(schedule.candidates)
        if schedule.should_add_noise(best) and (noisy := self.variants.add_noise(_get_evaluation(best))):
            yield self._create_branch(search, noisy, best.shift)
        for branch in sorted(filter(lambda one: one.fits, schedule.branches), key=lambda one: one.best.score):
            yield from self._iterate_restrictions(search, branch.best)

    def _iterate_factor_counts(self, search: Search) -> Iterator[Branch]:
        """Add factors only while each one wins, because every evaluation with factors is expensive."""
        schedule, best = search.schedule, select_best_candidate(search.schedule.candidates)
        while schedule.can_add_factors(best.likelihood.n_chosen_factors) and (
            extended := best.likelihood.richer()
        ):
            branch = self._create_branch(search, extended, best.shift)
            if not schedule.can_reach_score(branch) or schedule.is_dominated(branch):
                return
            yield branch
            if branch is not schedule.best_branch:
                return
            best = branch.best

    def _iterate_restrictions(self, search: Search, general: Candidate) -> Iterator[Branch]:
        """Restrictions are restricted in turn, since the nearest named exponent depends on the noise."""
        parents, visited = [general], set()
        for parent in parents:
            for restricted in self.variants.list_restrictions(_get_evaluation(parent)):
                spectrum = restricted.spectrum
                key = None if spectrum.fits_exponent else spectrum.exponent, spectrum.fits_noise
                branch = self._create_branch(
                    search, restricted, parent.shift, rule=Rule.RESTRICTION_SELECTION
                )
                if key not in visited and search.schedule.should_open_restriction(branch, general):
                    visited.add(key)
                    yield branch
                    parents += branch.fits[:1]

    def _iterate_forms(self, search: Search, factor_count: int) -> Iterator[Branch]:
        variants, schedule, previous = self.variants, search.schedule, self.context.previous
        if not (starts := variants.rank_starts(search.budget, factor_count)):
            return
        scaled_scores = [start.excess_score for start in starts if _get_likelihood(start).has_node_scales]
        schedule.find_models_beside_filter(starts[0], min(scaled_scores, default=0.0))
        starts = [start for start in starts if _can_form_win(schedule, start)]
        # The scores of unfitted starts are too rough to order the forms that are close to the best.
        starts = sorted(
            (
                fit_variant(variants.create_selector(start.likelihood, search.budget), start.shift)
                if schedule.should_fit_form(start, starts)
                else start
                for start in starts
            ),
            key=lambda start: start.score,
        )
        for start in starts:
            if schedule.should_open_form(start, starts[0]) and _can_form_win(schedule, start):
                shifts = [previous.shift, start.shift] if previous else [start.shift]
                yield self._create_branch(search, start.likelihood, *shifts)

    def _create_branch(
        self, search: Search, likelihood: Likelihood, *shifts: Matrix, rule: Rule = Rule.VARIANT_SELECTION
    ) -> Branch:
        moves = [*map(WarmStartFromVariant, shifts), SelectFromVariant(rule)]
        return search.create_branch(Branch, self.variants.create_selector(likelihood, search.budget), moves)

    def create_group_likelihood(self, candidate: Candidate, group: GroupMoments) -> Likelihood:
        evaluation = _get_evaluation(candidate)
        likelihood, spectrum = evaluation.likelihood, evaluation.fitted_spectrum
        # The groups share the exponent, so that their weights are comparable.
        spectrum = replace(spectrum, fits_exponent=False)
        return FilterLikelihood(
            Covariance.from_moments(group.moments), likelihood.form, spectrum, likelihood.n_latent_factors
        )

    def finalize_estimate(self, candidate: Candidate, estimate: Estimate) -> Estimate:
        scale, by_group = _get_evaluation(candidate).weight_scale, estimate.by_group
        return replace(
            estimate,
            shift=estimate.shift * scale,
            stderr=None if estimate.stderr is None else estimate.stderr * scale,
            alternatives=[shift * scale for shift in estimate.alternatives or ()],
            by_group=by_group and replace(by_group, weights=by_group.weights * scale),
        )


def _can_form_win(schedule: Schedule, start: Candidate) -> bool:
    likelihood = _get_likelihood(start)
    return schedule.can_form_win(start, likelihood.has_node_scales, likelihood.is_laplacian)


def _can_win(schedule: Schedule) -> bool:
    # `model="auto"` may waive the model-class penalty of a Laplacian form that passes the fit test.
    return any(
        schedule.can_filter_win(
            one, is_penalized=not (_get_likelihood(one).is_laplacian and passes_fit_test(one))
        )
        for one in schedule.candidates
    )


def _get_likelihood(candidate: Candidate) -> FilterLikelihood:
    return cast(FilterLikelihood, candidate.likelihood)


def _get_evaluation(candidate: Candidate) -> FilterEvaluation:
    return cast(FilterEvaluation, candidate.point)
