"""The SEM's noise models as parameterizations for the screened search."""

from typing import Any, Literal

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.data.moments import Moments
from gti_framework.models.sem.options import SEMOptions, build_noise_models, describe_model
from gti_framework.search.noise import KnownNoise, NoiseModel
from gti_framework.search.screened.parameterization import PrecisionParameterization
from gti_framework.selection.constraints import EdgeConstraints


class SEMParameterization:
    """Adapts a `NoiseModel` and the options to `PrecisionParameterization`."""

    power = 1.0

    def __init__(self, options: SEMOptions, noise: NoiseModel) -> None:
        self.description, self.symmetric = describe_model(options, noise), not options.directed
        self.exhaustive = options.acyclic if options.directed else options.stable is True
        self.unit_bound = noise.needs_common_unit(self.symmetric)
        self.gains: Literal["each", "shared"] | Vector = "each" if noise.is_per_node else "shared"
        self._noise = noise
        self.arrows_rest_on = "the pattern of the covariance" + f", and on the {noise.description}" * (
            not self._noise.is_per_node
        )
        if isinstance(noise, KnownNoise):
            self.gains = noise.variances**-0.5

    def rows(self, A: Any, gains: Vector, root: Matrix) -> tuple[Matrix, Matrix, Matrix, Matrix, Matrix]:
        return self._noise.compute_row_terms(A, gains, root)

    def loadings(self, A: Any, gains: Vector, B: Matrix) -> Matrix:
        return self._noise.compute_loadings(A, gains, B)


def create_parameterizations(options: SEMOptions, data: Moments) -> list[PrecisionParameterization]:
    """Return a parameterization for each noise model, or none if `options` need the dense search."""
    unstable = options.stable is False and not options.acyclic
    if options.lags or options.interventions or options.non_gaussian is True or unstable:
        return []
    if options.measurement_noise:
        return []
    if options.directed and options.required:
        from gti_framework.core.graph_structure import find_cycle_nodes

        if find_cycle_nodes(EdgeConstraints.from_options(options, data, True).required).any():
            return []
    return [
        SEMParameterization(options, noise)
        for noise in build_noise_models(options, data)
        if not noise.is_correlated
    ]
