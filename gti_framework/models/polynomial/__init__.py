"""The polynomial model x = h(S)e."""

from gti_framework.core.hookspecs import hookimpl
from gti_framework.models.base import Model
from gti_framework.models.polynomial.model import PolynomialModel

__all__ = ["PolynomialModel"]


@hookimpl
def gti_models() -> list[type[Model]]:
    return [PolynomialModel]
