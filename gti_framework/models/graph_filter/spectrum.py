"""The Box-Cox family of power spectra, which holds the Markov network, the SEM and heat diffusion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.models.graph_filter.options import MAX_EXPONENT, MIN_EXPONENT
from gti_framework.models.spectral_likelihood import PowerSpectrum
from gti_framework.selection.likelihood import EPSILON

# An intrinsic spectrum needs a positive exponent, and overflows as it approaches zero.
MIN_INTRINSIC_EXPONENT = 0.1
# The bound on a fitted noise variance relative to h(0). Beyond it the loss is too flat to return from.
MAX_NOISE = 100.0
# The exponents that cost no parameter penalty.
NAMED_EXPONENTS = {1.0: "Markov network", 0.5: "SEM", 0.0: "heat diffusion"}
# An exponent outside the domain of a new shift restarts at this fraction of the domain's boundary.
BOUNDARY_FRACTION = 0.95


@dataclass(frozen=True)
class BoxCoxSpectrum(PowerSpectrum):
    """h(λ) = gain·(1 − κλ)^(−1/κ) + noise, for κ = `exponent`. θ holds those of the three that are fitted.

    Attributes
    ----------
    exponent, gain, noise : float
        The fixed or initial values.
    fits_exponent, fits_noise : bool
        Whether these are in θ.
    is_intrinsic : bool
        Whether (−λ)^(−1/κ) replaces (1 − κλ)^(−1/κ): the limit of strong Laplacian weights, for κ > 0.
    """

    exponent: float
    gain: float = 1.0
    noise: float = 0.0
    fits_exponent: bool = False
    fits_noise: bool = False
    is_intrinsic: bool = False

    def __post_init__(self) -> None:
        min_exponent = MIN_INTRINSIC_EXPONENT if self.is_intrinsic else MIN_EXPONENT
        vars(self).update(
            # A known noise variance fixes the scale, so the gain is fitted instead.
            has_scale=self.fits_noise or not self.noise,
            is_scale_free=self.is_intrinsic,
        )
        vars(self).update(
            start=np.array([self.exponent, self.gain, self.noise])[self._is_fitted],
            bounds=np.array([[min_exponent, EPSILON, 0], [MAX_EXPONENT, math.inf, MAX_NOISE]])[
                :, self._is_fitted
            ],
        )

    @cached_property
    def _is_fitted(self) -> Mask:
        return np.array([self.fits_exponent, not self.has_scale, self.fits_noise])

    def with_values(self, values: Vector) -> BoxCoxSpectrum:
        """Return this spectrum with θ = `values` as its initial values."""
        exponent, gain, noise = self._unpack_values(values)
        return replace(self, exponent=exponent, gain=gain, noise=noise)

    def compute_variances(self, eigenvalues: Vector, values: Vector) -> Vector:
        exponent, gain, noise = self._unpack_values(values)
        return gain * np.exp(self._compute_log_response(eigenvalues, exponent)) + noise

    def compute_derivatives(self, eigenvalues: Vector, values: Vector) -> tuple[Vector, Matrix]:
        x, (exponent, gain, _) = eigenvalues, self._unpack_values(values)
        log_response = self._compute_log_response(x, exponent)
        log_slopes = 1 / ((not self.is_intrinsic) - exponent * x)
        if self.is_intrinsic:
            by_exponent = -log_response / exponent
        else:
            # The quotient cancels near κ = 0, where its limit is x²/2.
            by_exponent = (x * log_slopes - log_response) / exponent if abs(exponent) > 1e-6 else x**2 / 2
        response = np.exp(log_response)
        jacobian = np.array([gain * response * by_exponent, response, np.ones_like(x)])
        return gain * response * log_slopes, jacobian[self._is_fitted]

    def list_starts(self, eigenvalues: Vector, observed: Vector, previous: Vector) -> Sequence[Vector]:
        starts = [previous.copy()] + [self.start.copy()] * (previous is not self.start and len(previous) > 0)
        for values in starts if self.fits_exponent and not self.is_intrinsic else ():
            if (reach := (values[0] * eigenvalues).max()) >= 1:
                values[0] *= BOUNDARY_FRACTION / reach
        return starts

    def _unpack_values(self, values: Vector) -> list[float]:
        unpacked = np.array([self.exponent, self.gain, self.noise], float)
        unpacked[self._is_fitted] = values
        return unpacked.tolist()

    def _compute_log_response(self, x: Vector, exponent: float) -> Vector:
        if self.is_intrinsic:
            return -np.log(-x) / exponent
        return -np.log1p(-exponent * x) / exponent if exponent else x
