"""The estimate for rows that sum to a constant, which were fitted with an artificial row mean."""

from dataclasses import replace

from gti_framework.core.estimate import Estimate
from gti_framework.data.collinearity import project_on_contrasts
from gti_framework.selection.dimensions import ModelDimensions
from gti_framework.selection.gaussian import GaussianLikelihood


def remove_row_mean(estimate: Estimate, likelihood: ModelDimensions) -> Estimate:
    """Return `estimate` without what `likelihood` fitted to the `row_mean_variance` of its data, if any."""
    if not (isinstance(likelihood, GaussianLikelihood) and likelihood.data.row_mean_variance):
        return estimate
    parameters = dict(estimate.parameters)
    if "loadings" in parameters:
        parameters["loadings"] = parameters["loadings"][
            :, likelihood.n_factors - likelihood.n_latent_factors :
        ]
    covariance = None if estimate.covariance is None else project_on_contrasts(estimate.covariance)
    return replace(estimate, covariance=covariance, parameters=parameters)
