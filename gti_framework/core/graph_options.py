"""The options that every model with a likelihood shares."""

import math
from numbers import Real
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, field_validator, model_validator

from gti_framework.base.options import Options
from gti_framework.core.edge_lists import Edge, parse_edges
from gti_framework.io.tables.read_options import Names


class GraphOptions(Options):
    """Edge constraints, lags and the edge penalty. Derive a model's options from this class.

    Attributes
    ----------
    forbidden, required : pairs of node names
        Edges, as (source, target), that must be absent or present; a third entry names a lag. A
        DataFrame of edges, a networkx graph or its edges, and a 0/1 matrix with a row for each target
        serve too.
    nonnegative : bool
        Whether to allow no negative weight.
    penalty : "auto" or float
        A factor on the edge penalty. "auto" estimates it from the deviance that no sparse graph explains.
    tree : bool
        Whether the graph must be a forest, ignoring directions and lagged edges.
    sources : node names, optional
        The only nodes that may have edges to other nodes, such as candidate regulators. An undirected edge
        needs one of them as an endpoint.
    tiers : sequence of sequences of node names, optional
        A causal order: no contemporaneous edge may point into an earlier tier. It makes an SEM directed.
    lags : int or "auto"
        The number of earlier rows that act on each row.
    contemporaneous : bool
        Whether to allow edges within a row. False needs lags.
    """

    forbidden: tuple[Edge, ...] = Field(
        default=(), description="Edges that must be absent: source, target and any lag."
    )
    required: tuple[Edge, ...] = Field(
        default=(), description="Edges that must be present: source, target and any lag."
    )
    nonnegative: bool = Field(default=False, description="Allow no negative weight.")
    penalty: Literal["auto"] | float = Field(
        default="auto", description="A factor on the edge penalty; 'auto' estimates it from the deviance."
    )
    tree: bool = Field(default=False, description="Allow no cycle, whatever the directions: a forest.")
    sources: Names | None = Field(
        default=None, description="The only nodes that may have edges to other nodes."
    )
    tiers: tuple[Names, ...] | None = Field(
        default=None, description="Groups of nodes in causal order; no edge points into an earlier one."
    )
    lags: Literal["auto"] | int = Field(default=0, description="The lag order: a count, or 'auto'.")
    contemporaneous: bool = Field(default=True, description="Allow edges within a row; false needs lags.")

    @field_validator("lags", mode="before")
    @classmethod
    def _check_lag_count(cls, lags: Any) -> Any:
        return validate_count_or_auto(lags)

    @model_validator(mode="after")
    def _check_edge_kinds(self) -> Self:
        if not (self.contemporaneous or self.lags):
            raise ValueError("contemporaneous=False leaves only lagged edges, but lags=0")
        return self

    @field_validator("forbidden", "required", mode="before")
    @classmethod
    def _parse_edge_list(cls, edges: Any) -> Any:
        return parse_edges(edges)

    @field_validator("forbidden", "required")
    @classmethod
    def _check_lags(cls, edges: tuple[Edge, ...]) -> tuple[Edge, ...]:
        for _, _, *lag in edges:
            if lag and not str(lag[0]).strip().isdecimal():
                raise ValueError(
                    f"the third entry of an edge is its lag, a whole number from 0, not {lag[0]!r}"
                )
        return tuple((*edge[:2], *(int(lag) for lag in edge[2:] if int(lag))) for edge in edges)

    @field_validator("penalty", mode="before")
    @classmethod
    def _check_penalty(cls, penalty: Any) -> Any:
        if isinstance(penalty, bool | str) or not hasattr(penalty, "real"):
            is_valid = isinstance(penalty, str) and penalty == "auto"
        else:
            is_valid = 1e-6 <= penalty <= 1e6
        if not is_valid:
            raise ValueError(f"it must be 'auto' or a number from 1e-6 to 1e6, not {penalty!r}")
        return penalty


class FactorOptions(GraphOptions):
    """The options of a model that can have latent common factors.

    Attributes
    ----------
    factors : "auto" or int
        Their number; "auto" selects it by the score, with a penalty for each factor.
    """

    factors: Literal["auto"] | int = Field(
        default="auto", description="Latent common factors: a count, or 'auto'."
    )

    @field_validator("factors", mode="before")
    @classmethod
    def _check_factors(cls, factors: Any) -> Any:
        return validate_count_or_auto(factors)


def validate_count_or_auto(value: Any) -> Any:
    is_count = hasattr(value, "__index__") and not isinstance(value, bool) and np.ndim(value) == 0
    if not (value >= 0 if is_count else isinstance(value, str) and value == "auto"):
        raise ValueError(f"it must be 'auto' or a whole number from 0, not {value!r}")
    return value


def _validate_measurement_noise(value: Any) -> Any:
    if not (0 <= float(value) < math.inf if isinstance(value, Real) else str(value) == "auto"):
        raise ValueError(f"it must be 'auto', true, false or a finite variance from 0, not {value!r}")
    return value if isinstance(value, bool | str) else float(value)


MeasurementNoise = Annotated[
    Literal["auto"] | bool | float,
    BeforeValidator(_validate_measurement_noise),
    Field(description="White noise on the signal: true, false, its variance, or 'auto'."),
]
