"""The `Model` class."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.base.errors import ConfigError
from gti_framework.base.options import Options as BaseOptions
from gti_framework.core.components import Component, Context, Solve
from gti_framework.core.estimate import Estimate
from gti_framework.core.features import FEATURES, FeatureTable
from gti_framework.core.graph_options import FactorOptions, GraphOptions
from gti_framework.core.parameter import Parameter
from gti_framework.data.base import Data, FilterMatrix
from gti_framework.data.moments import Moments
from gti_framework.data.samples import Samples
from gti_framework.selection.constraints import EdgeConstraints

# Every fit loads the built-in models, so the search, which loads numba, is imported where it is used.
if TYPE_CHECKING:
    from gti_framework.search.move import Move
    from gti_framework.search.screened.parameterization import PrecisionParameterization
    from gti_framework.search.strategy import SearchStrategy
    from gti_framework.selection.likelihood import Likelihood


class Model(Component, ABC):
    """How a graph determines the distribution of the data.

    Only `estimate` is required. With `covariance` or `likelihood` too, the model gets edge selection, edge
    constraints, standard errors, the fit test, group weights and warm starts between windows.

    Its constructor, `name`, `accepts` and `Options` are those of every `Component`.

    Attributes
    ----------
    assumptions : str, optional
        What the model assumes, and what an absent edge means, in a sentence for the summary.
    features : mapping of str to True or str
        For each feature, True or the reason why it is unsupported. The core refuses a request for an
        unsupported feature with that reason. `list_features` infers the entries that are left out.
    parameters : mapping of str to Parameter
        The keywords of `covariance` that are fitted beside the graph. If there are any, a fitted scale also
        multiplies the covariance. `result.parameters` reports them, with standard errors.
    """

    kind = "model"
    accepts: ClassVar[tuple[type, ...]] = (Moments,)
    Options: ClassVar[type[BaseOptions]] = GraphOptions
    assumptions: ClassVar[str | None] = None
    features: ClassVar[FeatureTable] = {}
    parameters: Mapping[str, Parameter] = MappingProxyType({})

    @abstractmethod
    def estimate(self, data: Any, solve: Solve) -> Estimate:
        """Return the graph behind `data` by the direct method, which hands any problems to `solve`."""

    def start(self, data: Any, solve: Solve) -> Estimate:
        """Return the starting point of the search for `data`; by default `estimate`, with the same `solve`.

        Override it if the search covers cases that `estimate` refuses.
        """
        return self.estimate(data, solve)

    def covariance(self, shift: Matrix, **parameters: Any) -> Matrix:
        """Return the covariance, shape (N, N), for the undirected `shift` and the values of `parameters`."""
        raise NotImplementedError

    def likelihood(self, data: Any) -> Likelihood | None:
        """Return the likelihood of `data`; by default that of `covariance`, differentiated numerically."""
        if not self.is_overridden("covariance") or not isinstance(data, Moments):
            return None
        from gti_framework.selection.numerical import NumericalLikelihood

        factors = self.options.factors if isinstance(self.options, FactorOptions) else 0
        return NumericalLikelihood(data, self.covariance, factors, self.parameters)

    def proposals(self, data: Any) -> Iterable[Matrix | Move]:
        """Return the shifts and moves to try on `data`, beside `start` and the empty graph."""
        return ()

    def sparse_forms(self, data: Moments) -> Sequence[PrecisionParameterization]:
        """Return the forms in which the screened search can fit `data`, simplest first; by default none."""
        return ()

    def simulate(self, shift: Matrix, n_samples: float, rng: np.random.Generator) -> Any:
        """Return a table or moments of `n_samples` from the graph `shift`, drawn with `rng`, for studies."""
        raise ConfigError(f"the model {self.name!r} cannot generate data: it has no method simulate")

    def prepared(self, samples: Samples) -> Samples:
        """Return `samples` as the search should see them; by default with lags and inputs as regressors."""
        options = self.options if isinstance(self.options, GraphOptions) else GraphOptions()
        min_lag_count = max([int(not options.contemporaneous), *(sum(edge[2:]) for edge in options.required)])
        if (lag_count := options.lags) == "auto":
            from gti_framework.models.lags import select_lag_count

            lag_count = max(select_lag_count(samples), min_lag_count)
        takes_inputs = self.list_features()["inputs"] is True and not isinstance(samples, self.accepts)
        if samples.inputs is not None and not takes_inputs and not lag_count:
            return samples
        samples = samples.with_regressors(lag_count)
        if lag_count and self.selects_factor_count:
            from gti_framework.models.dynamic_factors import remove_dynamic_factors

            return remove_dynamic_factors(samples, min_lag_count if options.lags == "auto" else None)
        return samples

    @property
    def selects_factor_count(self) -> bool:
        """Whether the options leave the latent factors to the fit."""
        return isinstance(self.options, FactorOptions) and self.options.factors == "auto"

    def create_strategy(self, data: Any, context: Context, start: Estimate | None = None) -> SearchStrategy:
        """Return the likelihoods and moves to search on `data` within `context`.

        By default they are `likelihood` and `proposals`. Override it if several likelihoods compete. A given
        `start` replaces the result of the method `start`.
        """
        from gti_framework.models.likelihood_strategy import LikelihoodStrategy

        return LikelihoodStrategy(self, data, context, start)

    def refine(self, data: Any, start: Estimate, context: Context) -> Estimate:
        """Return the graph of lowest score for `data` that the dense search from `start` finds in `context`.

        Without a likelihood it is `start`. A plugin may override this to replace the search and the inference
        stage; the core calls it only then.
        """
        if not self.is_overridden("create_strategy") and self.likelihood(data) is None:
            return start
        from gti_framework.inference.stage import compute_inference
        from gti_framework.search.execution import run_search
        from gti_framework.search.plan import Decision, Kernels, plan_search

        kernels = Decision(Kernels.DENSE, "Model.refine was called")
        return compute_inference(run_search(plan_search(self.create_strategy(data, context, start), kernels)))

    @property
    def refines(self) -> bool:
        """Whether a search follows the direct method, so that the solver's answer is only a start."""
        return any(map(self.is_overridden, ("refine", "create_strategy", "likelihood", "covariance")))

    @property
    def uses_group_means(self) -> bool:
        """Whether the groups' means are evidence, so that a group may be a single row."""
        return False

    def priors(self, data: Data, directed: bool, context: Context | None = None) -> EdgeConstraints:
        """Return the constraints on `data` from the options and from the previous window in `context`.

        Unless the graph is `directed`, a constraint on an edge also holds for its reverse.
        """
        options = self.options if isinstance(self.options, GraphOptions) else GraphOptions()
        previous = context.previous.shift != 0 if context and context.previous else None
        return replace(EdgeConstraints.from_options(options, data, directed), previous=previous)

    def violation(self, data: Data, estimate: Estimate) -> str | None:
        """Return which of the model's constraints `estimate` breaks on `data`, if any."""
        lag_count = 0 if estimate.lagged is None else len(estimate.lagged)
        if isinstance(self.options, GraphOptions) and self.options.lags not in (0, lag_count, "auto"):
            return "its graph has no lags"
        return self.priors(data, bool(estimate.directed)).find_violation(estimate.shift, data)

    @classmethod
    def list_features(cls) -> FeatureTable:
        """Return `features` for every feature. A missing entry is inferred from `Options` and `accepts`."""
        inferred: dict[str, Any] = dict.fromkeys(FEATURES, True)
        for name, feature in FEATURES.items():
            if feature.options and cls.Options.model_fields.keys().isdisjoint(feature.options):
                inferred[name] = f"it has no option {feature.options[0]!r}"
        if not (issubclass(Samples, cls.accepts) or cls.is_overridden("prepared")):
            inferred["inputs"] = (
                "it takes only moments; the model 'sem' and the estimator 'exogenous' use inputs"
            )
        if cls.is_overridden("refine") or not any(
            map(cls.is_overridden, ("create_strategy", "likelihood", "covariance"))
        ):
            inferred["lags"] = "lags extend the default search of a likelihood, which it does not use"
        if not issubclass(FilterMatrix, cls.accepts):
            inferred["filter_matrix"] = "it takes no FilterMatrix; the model 'polynomial' does"
        return inferred | dict(cls.features)

    @classmethod
    def check_option(cls, name: str, value: Any) -> None:
        """Raise `ConfigError` if the option `name` with this `value` requests an unsupported feature."""
        if value is False or value is None or (isinstance(value, int) and not value):
            return
        for feature_name, feature in FEATURES.items():
            if name in feature.options:
                cls._check_feature(feature_name)

    @classmethod
    def check_data(cls, data: Data) -> None:
        """Raise `ConfigError` if `data` need an unsupported feature."""
        for name, feature in FEATURES.items():
            if feature.is_in_data and feature.is_in_data(data):
                cls._check_feature(name)

    @classmethod
    def _check_feature(cls, name: str) -> None:
        if (reason := cls.list_features()[name]) is not True:
            raise ConfigError(
                f"the model {cls.name!r} does not support {FEATURES[name].description}: {reason}"
            )

    @classmethod
    def is_overridden(cls, method: str) -> bool:
        """Return whether this class overrides the `method` of `Model`."""
        return getattr(cls, method) is not getattr(Model, method)
