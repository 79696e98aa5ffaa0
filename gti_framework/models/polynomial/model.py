"""The `PolynomialModel` component."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pydantic

from gti_framework.base.arrays import to_readonly_array, to_symmetric_matrix
from gti_framework.base.errors import ConfigError, InputError
from gti_framework.core.components import Context, Solve
from gti_framework.core.estimate import Estimate
from gti_framework.core.graph_options import GraphOptions
from gti_framework.data.base import FilterMatrix
from gti_framework.data.moments import Moments
from gti_framework.models.base import Model
from gti_framework.models.polynomial import spectral_estimator
from gti_framework.models.polynomial.filter import PolynomialFilter
from gti_framework.models.polynomial.spectral_estimator import InputDistribution, SpectralTemplate
from gti_framework.selection.likelihood import Likelihood

if TYPE_CHECKING:
    from gti_framework.search.strategy import SearchStrategy

NO_DIRECTED_METHOD = (
    "a directed graph does not share its eigenvectors with the covariance, and no method is known that finds "
    "one under a polynomial filter; the model 'sem' fits directed graphs"
)


class PolynomialModel(Model):
    """x = h(S)e: a polynomial h of an undirected graph S filters an input e of known distribution.

    It fits samples or their moments, or deconvolves an observed `FilterMatrix` H = h(S). An option that is
    a Series or DataFrame is matched to the nodes by name.

    Parameters
    ----------
    coefficients : sequence of float, optional
        Those of h, the constant term first. Either they or `degree` must be given.
    input_covariance : float, array of shape (N,) or (N, N), optional
        The variance, variances or covariance of e; by default 1. Unless it is white, it needs a mean.
    input_mean : float or array of shape (N,), optional
        The mean of e. Without one, or with zeros, the mean of the data is ignored.
    degree : int, optional
        The degree of an unknown h, from 1 to N − 2. The input must be white. `result.parameters` then holds
        "coefficients" and "coefficients_stderr", and the weights have a mean absolute value of 1.
    forbidden, required, nonnegative, penalty
        As in `GraphOptions`.
    """

    name = "polynomial"
    accepts = (Moments, FilterMatrix)
    assumptions = "a polynomial of the graph filters an input whose scale is as given"
    features: ClassVar = {
        "constraints": True,
        "directed": NO_DIRECTED_METHOD,
        "acyclic": NO_DIRECTED_METHOD,
        "factors": "its known filter fixes the whole covariance; the models 'sem' and 'markov' fit factors",
        "lags": True,
        "interventions": NO_DIRECTED_METHOD,
        "non_gaussian": NO_DIRECTED_METHOD,
        "inputs": "it takes only input_mean and input_covariance; the model 'sem' uses measured inputs",
        "groups": True,
        "unobserved_pairs": True,
        "exact_moments": True,
        "filter_matrix": True,
    }

    class Options(GraphOptions):
        coefficients: tuple[float, ...] | None = None
        input_covariance: Any = None
        input_mean: Any = None
        directed: bool = False
        degree: int | None = pydantic.Field(
            default=None,
            ge=1,
            description="The degree of a polynomial filter whose coefficients are unknown.",
        )

        @pydantic.model_validator(mode="after")
        def _validate_filter(self) -> Self:
            if (self.coefficients is None) == (self.degree is None):
                raise ValueError("give either coefficients, if the filter is known, or degree, to fit it")
            return self

        @pydantic.field_validator("coefficients", mode="before")
        @classmethod
        def _validate_coefficients(cls, values: Any) -> tuple[float, ...] | None:
            if values is None:
                return None
            coefficients = to_readonly_array(values, "the list", ndim=1)
            if not coefficients[1:].any():
                raise ValueError("a constant says nothing of the graph; give h0, h1, ..., the constant first")
            return tuple(coefficients.tolist())

    def estimate(self, data: Moments | FilterMatrix, solve: Solve) -> Estimate:
        if unsupported := sorted(self.options.changed().keys() & GraphOptions.model_fields.keys()):
            raise ConfigError(
                f"the published estimator (refine=False) cannot honour: {', '.join(unsupported)}"
            )
        if isinstance(data, Moments) and data.n_samples <= len(data.nodes):
            raise InputError(
                f"the published estimator needs more samples than nodes, but there are {data.n_samples:g} "
                f"samples of {len(data.nodes)} nodes"
            )
        return self.start(data, solve)

    def start(self, data: Moments | FilterMatrix, solve: Solve) -> Estimate:
        h = self._get_known_filter()
        if isinstance(data, FilterMatrix):
            if self.options.input_covariance is not None or self.options.input_mean is not None:
                raise ConfigError("a filter matrix has no input: leave out input_covariance and input_mean")
            shift = spectral_estimator.estimate_shift_from_template(
                SpectralTemplate.from_filter_matrix(data.matrix), h, solve
            )
            return Estimate(shift, directed=False, description=f"deconvolution by h(x) = {h}")

        inputs = self._build_input_distribution(data)
        shift = spectral_estimator.estimate_shift_from_moments(data, inputs, h, solve)
        kind = (
            ("white" if inputs.is_white else "coloured")
            + " input"
            + " with a mean" * (inputs.mean is not None)
        )
        return Estimate(
            shift,
            directed=False,
            noise=inputs.cholesky_factor @ inputs.cholesky_factor.T,
            covariance=inputs.compute_output_covariance(h, shift),
            description=f"undirected polynomial model, h(x) = {h}, {kind}",
        )

    def likelihood(self, data: Moments | FilterMatrix) -> Likelihood:
        from gti_framework.models.polynomial import likelihood, strategy

        h = self._get_known_filter()
        if isinstance(data, FilterMatrix):
            return likelihood.DeconvolutionLikelihood(data.matrix, h)
        return strategy.create_ridge_likelihoods(data, self._build_input_distribution(data), h)[-1]

    def create_strategy(
        self, data: Moments | FilterMatrix, context: Context, start: Estimate | None = None
    ) -> SearchStrategy:
        from gti_framework.models.polynomial.strategy import (
            CoefficientStrategy,
            DeconvolutionStrategy,
            MomentStrategy,
        )

        if (degree := self.options.degree) and isinstance(data, Moments):
            if degree > len(data.nodes) - 2:
                raise ConfigError(
                    f"{len(data.nodes)} nodes cannot determine a polynomial of degree={degree}; "
                    f"that needs at least {degree + 2}"
                )
            inputs = self._build_input_distribution(data)
            variance = float(inputs.cholesky_factor[0, 0] ** 2)
            return CoefficientStrategy(data, context, self.priors(data, False, context), degree, variance)
        h = self._get_known_filter()
        if isinstance(data, FilterMatrix):
            return DeconvolutionStrategy(self, data, context, start, h)
        return MomentStrategy(self, data, context, start, h, self._build_input_distribution(data))

    def _get_known_filter(self) -> PolynomialFilter:
        if self.options.coefficients is None:
            raise ConfigError("refine=False and a filter matrix need known coefficients, not degree")
        return PolynomialFilter(self.options.coefficients)

    def _build_input_distribution(self, data: Moments) -> InputDistribution:
        """Return the distribution of e over the nodes of `data`."""

        def align_option(option: str, default: float) -> np.ndarray:
            values = getattr(self.options, option)
            array = to_readonly_array(default if values is None else values, option)
            return data.align(values, option) if array.ndim else np.full(len(data.nodes), array)

        covariance, mean = align_option("input_covariance", 1), align_option("input_mean", 0)
        if mean.ndim != 1:
            raise InputError(f"input_mean must be a vector, not of shape {mean.shape}")
        covariance = to_symmetric_matrix(
            np.diag(covariance) if covariance.ndim == 1 else covariance, "input_covariance"
        )
        try:
            inputs = InputDistribution(np.linalg.cholesky(covariance), mean if mean.any() else None)
        except np.linalg.LinAlgError:
            min_eigenvalue = np.linalg.eigvalsh(covariance)[0]
            raise InputError(
                f"input_covariance must be positive definite, but has the eigenvalue {min_eigenvalue:.3g}"
            ) from None

        if self.options.degree and (inputs.mean is not None or not inputs.is_white):
            raise ConfigError("degree needs white input: no input_mean, and one variance as input_covariance")
        if inputs.mean is None and not inputs.is_white:
            raise ConfigError(
                "coloured input needs a non-zero input_mean: the covariance fixes the filter only up to "
                "one sign for each node, and the mean is what chooses them"
            )
        if inputs.mean is not None and (data.mean is None or not data.mean.any()):
            raise InputError(
                "input_mean needs the mean of the data too: give samples without groups or lags, "
                "or Moments with a mean"
            )
        return inputs
