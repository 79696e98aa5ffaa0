"""The graph filter with an unknown exponent."""

from gti_framework.core.hookspecs import hookimpl
from gti_framework.models.base import Model
from gti_framework.models.graph_filter.model import GraphFilter

__all__ = ["GraphFilter"]


@hookimpl
def gti_models() -> list[type[Model]]:
    return [GraphFilter]
