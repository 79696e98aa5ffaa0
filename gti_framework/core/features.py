"""The features that a model can support, and how the core recognizes a request for each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from gti_framework.data.base import Data, FilterMatrix
from gti_framework.data.moments import Moments
from gti_framework.data.samples import Samples

# From the name of a feature to True, or to the reason why the model does not support it.
type FeatureTable = Mapping[str, Literal[True] | str]


@dataclass(frozen=True)
class Feature:
    """A capability requested by any of the model `options`, or by data for which `is_in_data` holds."""

    description: str
    options: tuple[str, ...] = ()
    is_in_data: Callable[[Data], bool] | None = None


def _has_inputs(data: Data) -> bool:
    return isinstance(data, Samples) and (data.inputs is not None or data.moments.has_inputs)


def _has_groups(data: Data) -> bool:
    return isinstance(data, Samples) and bool(data.moments.group_count)


def _has_unobserved_pairs(data: Data) -> bool:
    return isinstance(data, Samples) and data.moments.has_unobserved_pairs


FEATURES = {
    "constraints": Feature(
        "edge constraints", ("forbidden", "required", "nonnegative", "tree", "penalty", "sources")
    ),
    "directed": Feature("directed graphs", ("directed",)),
    "acyclic": Feature("acyclic graphs", ("acyclic",)),
    "factors": Feature("latent factors", ("factors",)),
    "lags": Feature("lags", ("lags",)),
    "interventions": Feature("interventions", ("interventions",)),
    "non_gaussian": Feature("directions from non-Gaussian noise", ("non_gaussian",)),
    "inputs": Feature("measured inputs", is_in_data=_has_inputs),
    "groups": Feature("groups of rows", is_in_data=_has_groups),
    "unobserved_pairs": Feature("columns that are never observed together", is_in_data=_has_unobserved_pairs),
    "exact_moments": Feature(
        "exact moments", is_in_data=lambda data: isinstance(data, Moments) and data.exact
    ),
    "filter_matrix": Feature(
        "an observed filter matrix", is_in_data=lambda data: isinstance(data, FilterMatrix)
    ),
}


def list_undirected_features(no_directions: str, no_inputs: str) -> FeatureTable:
    """Return the features of an undirected model of covariances, given why it lacks directions and inputs."""
    reasons = dict.fromkeys(("directed", "acyclic", "interventions", "non_gaussian"), no_directions) | {
        "inputs": no_inputs,
        "filter_matrix": "it matches covariances; the model 'polynomial' deconvolves a filter matrix",
    }
    return {name: reasons.get(name) or True for name in FEATURES}
