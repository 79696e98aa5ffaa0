"""The structural equation model x = Sx + e."""

from gti_framework.core.hookspecs import hookimpl
from gti_framework.models.base import Model
from gti_framework.models.sem.model import SEM

__all__ = ["SEM"]


@hookimpl
def gti_models() -> list[type[Model]]:
    return [SEM]
