"""The declaration of a model parameter that is fitted beside the graph."""

import math
from dataclasses import dataclass

from gti_framework.base.errors import ConfigError


@dataclass(frozen=True)
class Parameter:
    """A real parameter of a model's `covariance`, which the core fits by maximum likelihood.

    Attributes
    ----------
    start : float
        The initial value.
    lower, upper : float
        The bounds, which the estimate may attain.
    """

    start: float
    lower: float = -math.inf
    upper: float = math.inf

    def __post_init__(self) -> None:
        if not (
            math.isfinite(self.start) and self.lower <= self.start <= self.upper and self.lower < self.upper
        ):
            raise ConfigError(f"{self!r} needs a finite start within its bounds, and lower < upper")
