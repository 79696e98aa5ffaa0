"""The covariance-matching estimator: the model's direct method, or the search and the inference stage."""

from dataclasses import replace
from functools import partial

from gti_framework.base.errors import ConfigError
from gti_framework.core.components import Context, Estimator
from gti_framework.core.estimate import SOLVER_ORIGIN, Estimate
from gti_framework.core.graph_options import GraphOptions
from gti_framework.core.hookspecs import hookimpl
from gti_framework.data.base import Data
from gti_framework.data.moments import Moments
from gti_framework.data.samples import Samples
from gti_framework.models.base import Model
from gti_framework.search.plan import Kernels, check_dense_size, plan_search, select_kernels


class CovarianceMatching(Estimator):
    """Covariance matching: the graph whose model reproduces the data's covariance."""

    name = "covmatch"
    accepts = (Data,)

    def fit(self, data: Data, context: Context) -> Estimate:
        model = context.model
        assert isinstance(model, Model)
        data = _convert_for_model(data, model)
        if context.refine:
            estimate = _refine_estimate(data, model, context)
        else:
            if isinstance(model.options, GraphOptions) and model.options.lags:
                raise ConfigError("the published estimator (refine=False) cannot honour: lags")
            check_dense_size(data, "the published estimator (refine=False)")
            estimate = model.estimate(data, context.solve)
        if not isinstance(estimate, Estimate):
            return estimate
        if context.refine and context.samples and _could_add_lags(model, context.samples):
            from gti_framework.models.lags import describe_lag_benefit

            estimate = replace(estimate, notes=[*estimate.notes, *describe_lag_benefit(context.samples)])
        if context.samples and context.samples.dynamic_factors:
            from gti_framework.models.dynamic_factors import restore_dynamic_factors

            estimate = restore_dynamic_factors(estimate, context.samples.dynamic_factors)
        return replace(
            estimate,
            description=estimate.description or model.name,
            origin=estimate.origin or (None if context.refine and model.refines else SOLVER_ORIGIN),
            assumptions=estimate.assumptions or model.assumptions,
        )


def _could_add_lags(model: Model, samples: Samples) -> bool:
    is_unused = isinstance(model.options, GraphOptions) and not (
        model.options.lags or samples.moments.has_regressors
    )
    return is_unused and model.list_features()["lags"] is True


def _convert_for_model(data: Data, model: Model) -> Data:
    model.check_data(data)
    if isinstance(data, Samples) and not isinstance(data, model.accepts):
        if data.inputs is not None:
            raise ConfigError(
                f"the direct method of the model {model.name!r} has no use for inputs; the estimator "
                "'exogenous' does"
            )
        data = data.moments
    if reason := model.refusal(data):
        raise ConfigError(f"the model {model.name!r} cannot fit these data: {reason}")
    return data


def _refine_estimate(data: Data, model: Model, context: Context) -> Estimate:
    from gti_framework.inference.contrasts import remove_row_mean
    from gti_framework.inference.stage import compute_inference
    from gti_framework.search.execution import run_search

    strategy = model.create_strategy(data, context)
    if isinstance(options := model.options, GraphOptions) and options.lags:
        if context.samples is None:
            raise ConfigError(f"lags={options.lags!r} needs the rows of a time series, not a covariance")
        if isinstance(data, Moments) and data.lag_count and not strategy.fits_regressors:
            from gti_framework.models.lagged_strategy import LaggedStrategy

            strategy = LaggedStrategy(data, context, options, partial(model.create_strategy, context=context))
    kernels = select_kernels(strategy)
    if kernels.value is not Kernels.SCREENED:
        check_dense_size(data, f"the model {model.name!r} with these options")
        if not model.refines and getattr(model.options, "penalty", "auto") != "auto":
            raise ConfigError(f"the model {model.name!r} has no likelihood, so `penalty` has no effect")
        if model.is_overridden("refine") or not strategy.has_likelihood:
            return model.refine(data, model.start(data, context.solve), context)
    graph = run_search(plan_search(strategy, kernels))
    return remove_row_mean(compute_inference(graph), graph.candidate.dimensions)


@hookimpl
def gti_estimators() -> list[type[Estimator]]:
    return [CovarianceMatching]
