"""One variant of the graph filter: its likelihood, and the parameters and the description that it reports."""

from enum import Enum
from functools import cached_property
from typing import Any, Literal

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.models.graph_filter.spectrum import NAMED_EXPONENTS, BoxCoxSpectrum
from gti_framework.models.spectral_likelihood import SpectralEvaluation, SpectralLikelihood
from gti_framework.selection.covariance import Covariance
from gti_framework.selection.likelihood import Edges


class FilterForm(Enum):
    """The operator that is filtered, and the scales D."""

    ADJACENCY = "of the adjacency matrix"
    SCALED_ADJACENCY = "of the adjacency matrix, with a scale for each node"
    LAPLACIAN = "of the Laplacian"
    INTRINSIC = "of the Laplacian, for smooth signals"

    @property
    def is_laplacian(self) -> bool:
        return self in (FilterForm.LAPLACIAN, FilterForm.INTRINSIC)


class FilterLikelihood(SpectralLikelihood):
    """The likelihood of one `form` and one `spectrum`."""

    spectrum: BoxCoxSpectrum
    converges_steadily = True

    def __init__(
        self, data: Covariance, form: FilterForm, spectrum: BoxCoxSpectrum, factors: int | Literal["auto"] = 0
    ) -> None:
        self.form = form
        super().__init__(data, spectrum, form.is_laplacian, form is FilterForm.SCALED_ADJACENCY, factors)

    def at(self, shift: Matrix) -> FilterEvaluation:
        return FilterEvaluation(self, shift)


class FilterEvaluation(SpectralEvaluation):
    """`FilterLikelihood` at one shift."""

    likelihood: FilterLikelihood

    @cached_property
    def fitted_spectrum(self) -> BoxCoxSpectrum:
        """The spectrum with the fitted values."""
        return self.likelihood.spectrum.with_values(self.spectrum_point.values)

    @property
    def weight_scale(self) -> float:
        """The factor on the shift that absorbs the scale of an intrinsic filter, so that Σ = L^(−1/κ)."""
        spectrum = self.fitted_spectrum
        return float(spectrum.gain * self.scales[0]) ** -spectrum.exponent if spectrum.is_intrinsic else 1.0

    def compute_parameter_variances(self, edges: Edges) -> dict[str, Any]:
        spectrum, variances = self.fitted_spectrum, {}
        if spectrum.fits_exponent or spectrum.fits_noise:
            covariance = self.compute_parameter_covariance(edges)
        if spectrum.fits_exponent:
            variances["exponent"] = covariance[0, 0]
        if spectrum.fits_noise:
            # The delta method: the reported variance is the fitted ratio times the mean scale.
            scales, count = self.scales, len(spectrum.start)
            by_scales = 2 * scales / len(scales) if self.likelihood.has_node_scales else scales[:1]
            gradient = np.zeros(len(covariance))
            gradient[count - 1 : count + len(by_scales)] = [scales.mean(), *(spectrum.noise * by_scales)]
            variances["measurement_noise"] = gradient @ covariance @ gradient
        return variances

    def findings(self) -> dict[str, Any]:
        spectrum, form, findings = self.fitted_spectrum, self.likelihood.form, super().findings()
        name = None if spectrum.fits_exponent else NAMED_EXPONENTS.get(spectrum.exponent)
        description = f"graph filter {form.value}, exponent {spectrum.exponent:.2g}" + f" ({name})" * bool(
            name
        )
        parameters = {
            "exponent": spectrum.exponent,
            "laplacian": form.is_laplacian,
            "measurement_noise": spectrum.noise * self.scales.mean(),
        }
        return findings | {
            "description": description + ", with measurement noise" * (spectrum.noise > 0),
            "noise": np.ones(len(self.shift)) if spectrum.is_intrinsic else spectrum.gain * self.scales,
            "parameters": parameters | findings["parameters"],
        }
