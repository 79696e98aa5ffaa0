"""The options of `SEM`."""

import os
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from gti_framework.base.arrays import Matrix, to_readonly_array, to_symmetric_matrix
from gti_framework.base.errors import InputError, make_unknown_name_error
from gti_framework.core.graph_options import FactorOptions, MeasurementNoise
from gti_framework.data.moments import Moments
from gti_framework.io.labels import read_targets
from gti_framework.io.tables.read_options import Names
from gti_framework.search.noise import (
    CorrelatedNoise,
    EqualNoise,
    KnownNoise,
    NoiseModel,
    UnequalNoise,
    UnitFreeNoise,
)

NOISE_MODEL_NAMES = ("auto", "equal", "unequal", "unit-free")


class SEMOptions(FactorOptions):
    directed: bool = Field(default=False, description="Fit directed edges, which may form cycles.")
    acyclic: bool = Field(default=False, description="Allow no directed cycle; implies directed.")
    noise: Any = Field(
        default="auto",
        description="'auto', 'equal', 'unequal', 'unit-free', or a known number, vector or matrix.",
    )
    stable: bool | Literal["auto"] = Field(
        default="auto",
        description="Allow only stable graphs (true), any graph (false), or penalize instability ('auto').",
    )
    non_gaussian: bool | Literal["auto"] = Field(
        default="auto",
        description="Orient edges by non-Gaussianity: always (true), never (false), or if tested ('auto').",
    )
    interventions: dict[Any, Names] = Field(
        default={}, description="The intervention targets of each group; implies directed."
    )
    measurement_noise: MeasurementNoise = False

    @field_validator("interventions", mode="before")
    @classmethod
    def _convert_interventions(cls, targets: Any) -> Any:
        """Convert a table or a file with one row per group and target. A missing target means none."""
        if isinstance(targets, str | os.PathLike):
            return read_targets(targets)
        if not hasattr(targets, "iloc"):
            return targets or {}
        column = targets if targets.ndim == 1 else targets.set_index(targets.columns[0]).iloc[:, 0]
        return column.dropna().groupby(level=0, sort=False).agg(list).to_dict()

    @field_validator("noise")
    @classmethod
    def _validate_noise(cls, noise: Any) -> Any:
        if isinstance(noise, str):
            if noise not in NOISE_MODEL_NAMES:
                raise make_unknown_name_error("kind of noise", noise, NOISE_MODEL_NAMES)
            return noise
        values = to_readonly_array(noise, "the noise")
        if values.ndim > 2 or not values.size or isinstance(noise, bool):
            raise ValueError("noise must be a number, a vector of variances or a covariance matrix")
        if values.ndim < 2 and values.min() <= 0:
            raise ValueError(f"a noise variance must be positive, not {values.min():g}")
        return noise

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        self.__dict__["directed"] |= self.acyclic or bool(self.interventions or self.tiers)
        if self.interventions and self.factors not in ("auto", 0):
            raise ValueError(f"factors={self.factors} cannot be combined with interventions")
        if self.interventions and not (isinstance(self.noise, str) and self.noise != "equal"):
            raise ValueError("interventions need a free variance for each node; use noise='auto'")
        if self.non_gaussian is True and self.non_gaussian_conflict:
            raise ValueError(f"non_gaussian=True cannot orient edges {self.non_gaussian_conflict}")
        if self.measurement_noise and (conflict := self._find_measurement_noise_conflict()):
            raise ValueError(f"measurement_noise cannot be combined with {conflict}")
        return self

    @property
    def known_measurement_noise(self) -> float | None:
        """The variance of the measurement noise if it was given as a number, or None."""
        return self.measurement_noise if isinstance(self.measurement_noise, float) else None

    def _find_measurement_noise_conflict(self) -> str | None:
        conflicts = {
            "an undirected SEM; add directed=True, or use the model 'filter'": not self.directed,
            "interventions": self.interventions,
            f"lags={self.lags!r}": self.lags,
            f"factors={self.factors}": self.factors not in ("auto", 0),
            "non_gaussian=True": self.non_gaussian is True,
        }
        return next((reason for reason, holds in conflicts.items() if holds), None)

    @property
    def non_gaussian_conflict(self) -> str | None:
        """The option that excludes orientation by non-Gaussianity, as a phrase for the error, or None."""
        conflicts = {
            "in an undirected graph; add directed=True": not self.directed,
            "together with interventions": self.interventions,
            "together with latent factors": self.factors not in ("auto", 0),
            "under equal or known noise; use noise='auto'": (
                not isinstance(self.noise, str) or self.noise == "equal"
            ),
        }
        return next((reason for reason, holds in conflicts.items() if holds), None)


def build_noise_models(options: SEMOptions, data: Moments) -> list[NoiseModel]:
    """Return the noise models that `options` allow, simplest first."""
    if not isinstance(options.noise, str):
        return [_build_known_noise(options.noise, data)]
    if options.interventions or (options.directed and options.noise == "auto" and data.has_discrete_noise):
        return [UnequalNoise()]
    # In a directed graph, an unknown unit is equivalent to an unknown variance.
    classes: dict[str, Callable[[], NoiseModel]] = {
        "equal": EqualNoise,
        "unequal": UnequalNoise,
        "unit-free": UnequalNoise if options.directed else UnitFreeNoise,
    }
    return [
        noise_class()
        for noise_class in dict.fromkeys(classes[name] for name in classes if options.noise in (name, "auto"))
    ]


def _build_known_noise(noise: Any, data: Moments) -> KnownNoise:
    values = np.full(len(data.nodes), float(noise)) if np.ndim(noise) == 0 else data.align(noise, "the noise")
    known = KnownNoise(np.array(values)) if values.ndim == 1 else _build_correlated_noise(values)
    ratios = known.variances / data.covariance.diagonal()
    if ratios.max() > 1e6:
        raise InputError(
            f"the known noise variance of {data.nodes[ratios.argmax()]} is {ratios.max():.0e} times its "
            "variance in the data; check the units, or use noise='auto'"
        )
    return known


def _build_correlated_noise(values: Matrix) -> KnownNoise:
    matrix = np.array(to_symmetric_matrix(values, "the noise covariance"))
    try:
        noise = CorrelatedNoise(matrix)
    except np.linalg.LinAlgError:
        min_eigenvalue = np.linalg.eigvalsh(matrix)[0]
        raise InputError(
            f"the noise covariance must be positive definite, but has the eigenvalue {min_eigenvalue:.3g}"
        ) from None
    return noise if np.count_nonzero(matrix) > len(matrix) else KnownNoise(matrix.diagonal().copy())


def describe_model(options: SEMOptions, noise: NoiseModel, lag_count: int = 0) -> str:
    graph_type = "acyclic" if options.acyclic else "directed" if options.directed else "undirected"
    return (
        f"{graph_type} SEM with {noise.description}"
        + f" and {lag_count} lag{'s' * (lag_count > 1)}" * bool(lag_count)
    )
