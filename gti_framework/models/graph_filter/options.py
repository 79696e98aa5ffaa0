"""The options of `GraphFilter`."""

from numbers import Real
from typing import Any, Literal

from pydantic import Field, field_validator

from gti_framework.core.graph_options import FactorOptions, MeasurementNoise

MIN_EXPONENT, MAX_EXPONENT = -1.0, 1.5


class GraphFilterOptions(FactorOptions):
    """See `GraphFilter`."""

    exponent: Literal["auto"] | float = Field(
        default="auto",
        description="The filter's exponent: 1 for a Markov network, 0 for heat diffusion, or 'auto'.",
    )
    laplacian: Literal["auto"] | bool = Field(
        default="auto", description="Filter the Laplacian of a graph with nonnegative weights."
    )
    measurement_noise: MeasurementNoise = "auto"

    @field_validator("exponent", mode="before")
    @classmethod
    def _check_exponent(cls, value: Any) -> Any:
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if not (MIN_EXPONENT <= value <= MAX_EXPONENT if is_number else str(value) == "auto"):
            raise ValueError(
                f"it must be 'auto' or a number from {MIN_EXPONENT:g} to {MAX_EXPONENT:g}, not {value!r}"
            )
        return value
