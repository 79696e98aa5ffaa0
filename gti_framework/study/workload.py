"""The `Workload` base class, and the `Case` that it generates: a data set with its true graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from gti_framework.base.arrays import Mask, Matrix
from gti_framework.base.errors import ConfigError
from gti_framework.base.options import Options
from gti_framework.study.metrics import nse


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _validate_sample_sizes(values: Any) -> Any:
    for size in as_list(values):
        if not isinstance(size, int | float) or not size >= 2 or not (size == np.inf or size == int(size)):
            raise ValueError(f"n_samples={size!r} must be a whole number of at least 2, or inf")
    return list(dict.fromkeys(as_list(values)))


Names = Annotated[tuple[str, ...], BeforeValidator(as_list), Field(min_length=1)]
SampleSizes = Annotated[tuple[float, ...], BeforeValidator(_validate_sample_sizes), Field(min_length=1)]


@dataclass(frozen=True, eq=False)
class Case:
    """One data set, shared by every method, with its ground truth.

    Attributes
    ----------
    data
        Any input of `gti.fit`, or a `BestDAG` for a study of solvers.
    truth : array, shape (N, N)
        The true shift operator.
    directed : bool
    weighted : bool
        False if only the support of `truth` is known.
    has_scale : bool
        False if the data determine `truth` only up to a factor, so that every estimate is rescaled.
    model_options : mapping
        By model name, the options that describe the true data-generating process.
    oracle : callable, optional
        Returns the maximum likelihood estimate given the true support and noise.
    ranking : (bool array of shape (N, N), int), optional
        The eligible pairs and the count k of `top_precision`.
    compute_filter : callable, optional
        Maps a shift operator S to the filter h(S).
    lagged : array, shape (L, N, N), optional
        The true lagged weights.
    targets : optional
        The intervention targets of each group, in the format of `SEM(interventions=)`.
    preprocessing : mapping
        The keywords with which every method reads and preprocesses `data`.
    """

    data: Any
    truth: Matrix
    directed: bool = False
    weighted: bool = True
    has_scale: bool = True
    model_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    oracle: Callable[[], Matrix] | None = None
    ranking: tuple[Mask, int] | None = None
    compute_filter: Callable[[Matrix], Matrix] | None = None
    lagged: Matrix | None = None
    targets: Any = None
    preprocessing: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def oracle_nse(self) -> float | None:
        return None if self.oracle is None else nse(self.oracle(), self.truth)


class Workload(Options, ABC):
    """A family of cases. `seeds`, `methods` and `n_samples` define the runs; other fields define the data."""

    seeds: Annotated[int | None, Field(ge=1)] = None
    methods: Names | None = None

    def get_sample_sizes(self) -> tuple[float | None, ...]:
        """Return `n_samples`, or (None,) for a data set of fixed size."""
        return getattr(self, "n_samples", (None,))

    def list_files(self) -> list[Path]:
        """Return the input files of this workload."""
        values = (item for _, value in self for item in as_list(value))
        return [value for value in values if isinstance(value, Path)]

    def list_model_names(self) -> list[str]:
        """Return the names of the installed models that generate the data."""
        return []

    @abstractmethod
    def generate_case(self, n_samples: Any, seed: int) -> Case:
        """Return the case for `n_samples` and `seed`."""


def reject_data_settings(settings: Mapping[str, Any], owner: str) -> None:
    """Raise `ConfigError` if the `settings` of `owner` supply data or change their kind."""
    if data_keys := sorted(settings.keys() & {"covariance", "filter_matrix", "mean", "inputs", "groups"}):
        raise ConfigError(f"{owner} cannot set {data_keys[0]}: in a study, the workload supplies the data")


def create_random_streams(seed: int, n_samples: float) -> tuple[np.random.Generator, np.random.Generator]:
    """Return independent generators for the graph, which depends only on `seed`, and for the samples."""
    spawn_keys = [(0,), (1, 0 if n_samples == np.inf else int(n_samples))]
    graph_rng, sample_rng = (
        np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key)) for key in spawn_keys
    )
    return graph_rng, sample_rng
