"""Sampling designs for simulated SEM data: time series, groups and interventions."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from numpy.random import Generator
from pydantic import Field, NonNegativeInt, model_validator

from gti_framework.base.arrays import Matrix
from gti_framework.base.errors import ConfigError
from gti_framework.base.options import Options
from gti_framework.study import generators

MAX_LAGS = 100
SERIES_RADIUS = 0.6


@dataclass(frozen=True, eq=False)
class SampledData:
    """The samples of a `SamplingDesign`, with the ground truth other than the shift operator.

    Attributes
    ----------
    tables : dict of str to array, shape (T, N)
        One table for each group; a single table without groups.
    lagged : array, shape (L, N, N)
        The lagged weights.
    difference : array, shape (N, N)
        The mean shift operator of set "b" minus that of set "a".
    sets : dict of str to str
        The set of each group: "a" for the first half, "b" for the second.
    targets : dict of str to list of int
        The intervention target of each group that has one.
    """

    tables: dict[str, Matrix]
    lagged: Matrix
    difference: Matrix
    sets: dict[str, str]
    targets: dict[str, list[int]]


class SamplingDesign(Options):
    """The options shared by `gti simulate` and SEM workloads. The default is independent Gaussian rows."""

    distribution: Literal["gaussian", "uniform", "skewed", "laplace"] = "gaussian"
    lags: Annotated[int, Field(ge=0, le=MAX_LAGS)] = 0
    lagged_edges: NonNegativeInt | None = None
    groups: Annotated[int | None, Field(ge=2)] = None
    variation: Annotated[float, Field(ge=0, le=10)] = 0.1
    differing: NonNegativeInt = 0
    difference: Annotated[float, Field(ge=-1e6, le=1e6)] = 0.3
    interventions: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check_design(self) -> Self:
        explicit_keys = self.changed().keys()
        for required_key, keys in (
            ("lags", ["lagged_edges"]),
            ("groups", ["variation", "differing", "interventions"]),
            ("differing", ["difference"]),
        ):
            if not getattr(self, required_key) and (
                unused_keys := [key for key in keys if key in explicit_keys]
            ):
                raise ValueError(f"{unused_keys[0]} has no effect without {required_key}")
        if self.interventions > (self.groups or 0):
            raise ValueError(f"{self.interventions} interventions need as many groups, not {self.groups}")
        return self

    @property
    def has_independent_rows(self) -> bool:
        return not (self.lags or self.groups)

    def draw_shift(
        self, rng: Generator, family: str, n_nodes: int, n_edges: int, weights: generators.Range | None
    ) -> Matrix:
        """Draw a shift operator of the graph `family`.

        With lags and no `weights`, its spectral radius is capped at SERIES_RADIUS. With stronger
        feedback, stationarity would force the lagged weights to be undetectably small.
        """
        draw = generators.FAMILIES[family]
        if weights or not self.lags:
            return draw(rng, n_nodes, n_edges, *filter(None, [weights]))
        shift = draw(rng, n_nodes, n_edges, generators.SERIES_WEIGHTS)
        return shift * SERIES_RADIUS / max(np.abs(np.linalg.eigvals(shift)).max(), SERIES_RADIUS)

    def draw_samples(
        self,
        rng: Generator,
        sample_rng: Generator,
        shift: Matrix,
        noise: generators.Noise,
        n_rows: int,
        directed: bool,
    ) -> SampledData:
        """Draw `n_rows` rows for each group. `rng` draws the parameters, `sample_rng` the noise."""
        n, n_groups = len(shift), self.groups or 1
        labels = [f"g{group + 1}" for group in range(n_groups)]
        lagged = generators.lagged_graph(
            rng, n, n if self.lagged_edges is None else self.lagged_edges, self.lags
        )
        graphs = np.array([[shift, *lagged]] * n_groups)
        if self.groups:
            graphs *= 1 + self.variation * _draw_group_deviations(rng, graphs.shape, directed)
        difference, is_second_set = (
            self._draw_difference(rng, shift, directed),
            np.arange(n_groups) >= n_groups / 2,
        )
        graphs[:, 0] += np.multiply.outer(is_second_set - 0.5, difference)
        targets = self._draw_targets(rng, n, directed)
        for group, node in targets.items():
            graphs[group, :, node] = 0

        # Multiplying lag k by cᵏ multiplies the persistence by c.
        persistence = max(generators.persistence(graph[0], graph[1:]) for graph in graphs)
        damping = generators.MAX_PERSISTENCE / max(persistence, generators.MAX_PERSISTENCE)
        powers = damping ** np.arange(1, self.lags + 1)[:, None, None]
        tables = {}
        for label, graph in zip(labels, graphs, strict=True):
            rows = generators.sem_series(
                sample_rng, graph[0], graph[1:] * powers, n_rows, noise, self.distribution
            )
            tables[label] = rows + rng.standard_normal(n) * rows.std(axis=0) if self.groups else rows
        sets = {label: "b" if second else "a" for label, second in zip(labels, is_second_set, strict=True)}
        return SampledData(
            tables, lagged * powers, difference, sets, {labels[g]: [i] for g, i in targets.items()}
        )

    def _draw_difference(self, rng: Generator, shift: Matrix, directed: bool) -> Matrix:
        edges = np.flatnonzero(shift if directed else np.tril(shift))
        if self.differing > len(edges):
            raise ConfigError(f"differing={self.differing} exceeds the graph's {len(edges)} edges")
        difference = np.zeros_like(shift)
        difference.flat[rng.choice(edges, self.differing, replace=False)] = self.difference
        return difference if directed else difference + difference.T

    def _draw_targets(self, rng: Generator, n_nodes: int, directed: bool) -> dict[int, int]:
        """Map each of the last `interventions` group indices to a distinct random node."""
        if self.interventions and not directed:
            raise ConfigError("interventions require a directed graph: dag or cyclic")
        if self.interventions > n_nodes:
            raise ConfigError(f"{self.interventions} interventions need as many nodes, not {n_nodes}")
        nodes = rng.choice(n_nodes, self.interventions, replace=False).tolist()
        return dict(enumerate(nodes, (self.groups or 0) - self.interventions))


def _draw_group_deviations(rng: Generator, shape: tuple[int, ...], directed: bool) -> Matrix:
    """Draw standard normal values of `shape` (G, 1 + L, N, N), symmetric at lag 0 unless `directed`."""
    values = rng.standard_normal(shape)
    if not directed:
        values[:, 0] = np.tril(values[:, 0]) + np.tril(values[:, 0], -1).mT
    return values
