"""The variants of the graph filter that the options admit, and an initial graph for each form."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any, cast

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.base.errors import ConfigError
from gti_framework.core.estimate import Estimate
from gti_framework.models.graph_filter.likelihood import FilterEvaluation, FilterForm, FilterLikelihood
from gti_framework.models.graph_filter.options import GraphFilterOptions
from gti_framework.models.graph_filter.spectrum import MIN_INTRINSIC_EXPONENT, NAMED_EXPONENTS, BoxCoxSpectrum
from gti_framework.models.graph_filter.starts import SampleSpectrum
from gti_framework.search.move import shrink_into_domain
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.constraints import EdgeConstraints
from gti_framework.selection.covariance import Covariance
from gti_framework.selection.criterion import InformationCriterion
from gti_framework.selection.likelihood import Likelihood
from gti_framework.selection.operation_budget import OperationBudget
from gti_framework.selection.selector import Selector


class FilterVariants:
    """Creates the likelihoods of `data` that `options` admit, and their selectors under `constraints`."""

    def __init__(self, data: Covariance, options: GraphFilterOptions, constraints: EdgeConstraints) -> None:
        self.data, self.options, self.constraints = data, options, constraints
        self._mean_variance = float(data.matrix.diagonal().mean()) - data.row_mean_variance
        if isinstance(noise := options.measurement_noise, float) and noise >= self._mean_variance:
            raise ConfigError(
                f"measurement_noise={noise:g} is too large: the mean variance is {self._mean_variance:.3g}"
            )
        # The covariances that a spanning tree leaves must determine the optional parameters.
        self._has_spare_moments = math.comb(data.n_nodes - 1, 2) > 2

    def create_likelihood(self, form: FilterForm, spectrum: BoxCoxSpectrum) -> FilterLikelihood:
        return FilterLikelihood(self.data, form, spectrum, self.options.factors)

    def create_selector(self, likelihood: Likelihood, budget: OperationBudget) -> Selector:
        assert isinstance(likelihood, FilterLikelihood)
        is_nonnegative = self.constraints.nonnegative or likelihood.is_laplacian
        return Selector(
            InformationCriterion(likelihood, replace(self.constraints, nonnegative=is_nonnegative)), budget
        )

    def rank_starts(self, budget: OperationBudget, factor_count: int) -> list[Candidate]:
        """Return each form's best unfitted graph with `factor_count` latent factors, lowest score first."""
        starts, samples, data = [], {}, self._deflate_covariance(factor_count)
        for form in self._list_forms():
            key = form.is_laplacian, form is FilterForm.SCALED_ADJACENCY
            if key not in samples:
                samples[key] = SampleSpectrum(data, *key)
            candidates = self._iterate_starts(form, samples[key], factor_count, budget)
            if (best := min(candidates, key=lambda one: one.score, default=None)) is not None:
                # The exponents are ranked at their initial parameters, which are then fitted for the best.
                cast(FilterLikelihood, best.likelihood).fits_spectrum = True
                starts.append(self.create_selector(best.likelihood, budget).evaluate_shift(best.shift))
            if starts and budget.time_budget.expired:
                break
        return sorted(starts, key=lambda one: one.score)

    def add_noise(self, evaluation: FilterEvaluation) -> FilterLikelihood | None:
        """Return the likelihood of `evaluation` with measurement noise, if it has none and may have some."""
        spectrum, likelihood = evaluation.fitted_spectrum, evaluation.likelihood
        if self.options.measurement_noise != "auto" or spectrum.fits_noise or not self._has_spare_moments:
            return None
        extended = self.create_likelihood(likelihood.form, replace(spectrum, fits_noise=True))
        return extended.with_factors(likelihood.n_latent_factors)

    def list_restrictions(self, evaluation: FilterEvaluation) -> list[FilterLikelihood]:
        """Return the likelihood of `evaluation` with a named exponent and no noise, then with either."""
        spectrum, general = evaluation.fitted_spectrum, evaluation.likelihood
        exponents: list[dict[str, Any]] = [{}]
        noises: list[dict[str, Any]] = [{}]
        if spectrum.fits_exponent:
            nearest = min(self._list_exponents(general.form), key=lambda one: abs(one - spectrum.exponent))
            exponents.insert(0, {"exponent": nearest, "fits_exponent": False})
        if self.options.measurement_noise == "auto" and spectrum.fits_noise:
            noises.insert(0, {"noise": 0.0, "fits_noise": False})
        spectra = [replace(spectrum, **exponent, **noise) for exponent, noise in product(exponents, noises)]
        likelihoods = [self.create_likelihood(general.form, one) for one in spectra[:-1]]
        return [other for one in likelihoods if (other := one.with_factors(general.n_latent_factors))]

    def estimate_dense_graph(self) -> Estimate:
        """Return the Box-Cox transform of the covariance, with the form and exponent of the best start."""
        if not (starts := self.rank_starts(OperationBudget(), 0)):
            raise ConfigError("no graph was found that the filter allows with these options")
        likelihood = starts[0].likelihood
        assert isinstance(likelihood, FilterLikelihood)
        form, exponent = likelihood.form, likelihood.spectrum.exponent
        sample = SampleSpectrum(
            self._deflate_covariance(0), likelihood.is_laplacian, likelihood.has_node_scales
        )
        shift = sample.invert_filter(exponent, likelihood.spectrum.is_intrinsic)[0]
        if form is FilterForm.INTRINSIC:
            shift *= self._mean_variance**-exponent
        description = f"graph filter {form.value}, exponent {exponent:.2g}"
        return Estimate(shift, directed=False, description=description, parameters={"exponent": exponent})

    def _deflate_covariance(self, factor_count: int) -> Covariance:
        """Return the covariance without the factors of a factor analysis, which would make starts dense."""
        data, spectrum = self.data, BoxCoxSpectrum(0.0)
        likelihood = FilterLikelihood(data, FilterForm.SCALED_ADJACENCY, spectrum).with_factors(factor_count)
        if not (likelihood and likelihood.n_factors):
            return data
        evaluation = likelihood.at(np.zeros_like(data.matrix))
        root = evaluation.deflated_root if math.isfinite(evaluation.loss) else data.root
        return Covariance(root @ root.T, data.n_samples, data.n_rows)

    def _list_forms(self) -> list[FilterForm]:
        laplacian, noise = self.options.laplacian, self.options.measurement_noise
        forms = [form for form in FilterForm if laplacian in ("auto", form.is_laplacian)]
        # One known noise variance cannot be proportional to every node's scale.
        has_known_noise = isinstance(noise, float) and noise > 0
        return [form for form in forms if not (has_known_noise and form is FilterForm.SCALED_ADJACENCY)]

    def _list_exponents(self, form: FilterForm) -> list[float]:
        exponents = list(NAMED_EXPONENTS) if self.options.exponent == "auto" else [self.options.exponent]
        return [one for one in exponents if form is not FilterForm.INTRINSIC or one >= MIN_INTRINSIC_EXPONENT]

    def _create_spectrum(self, form: FilterForm, exponent: float) -> BoxCoxSpectrum:
        """Return the spectrum with which `form` is first searched, started at `exponent`."""
        noise, has_spare_moments = self.options.measurement_noise, self._has_spare_moments
        return BoxCoxSpectrum(
            exponent,
            noise=noise / self._mean_variance if isinstance(noise, float) else 0.0,
            fits_exponent=self.options.exponent == "auto" and has_spare_moments,
            fits_noise=noise is True
            or (noise == "auto" and has_spare_moments and form is not FilterForm.SCALED_ADJACENCY),
            is_intrinsic=form is FilterForm.INTRINSIC,
        )

    def _iterate_starts(
        self, form: FilterForm, sample: SampleSpectrum, factor_count: int, budget: OperationBudget
    ) -> Iterator[Candidate]:
        for exponent in (exponents := self._list_exponents(form)):
            spectrum = self._create_spectrum(form, exponent)
            shifts: list[Matrix] = [sample.build_sparse_shift(exponent, spectrum.is_intrinsic)]
            shifts += [sample.build_spanning_tree(exponent)] if spectrum.is_intrinsic else []
            if form is FilterForm.SCALED_ADJACENCY and exponent == exponents[0]:
                # The threshold assumes Gaussian tails, so with rare values it can pass only false edges.
                shifts.append(np.zeros_like(shifts[0]))
            for shift in shifts:
                if not (likelihood := self.create_likelihood(form, spectrum).with_factors(factor_count)):
                    return
                likelihood.fits_spectrum = False
                selector = self.create_selector(likelihood, budget)
                if math.isfinite((candidate := shrink_into_domain(selector, shift)).score):
                    yield candidate
