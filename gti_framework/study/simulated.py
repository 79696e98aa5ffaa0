"""Workloads on random graphs."""

import math
from abc import ABC
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.random import Generator
from pydantic import Field, PositiveFloat, model_validator

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.core.registry import get_registry
from gti_framework.data.covariance import to_correlation
from gti_framework.data.moments import Moments
from gti_framework.data.samples import Samples
from gti_framework.io.tables.raw_table import MAX_NODES
from gti_framework.models.base import Model
from gti_framework.optimization.best_dag import BestDAG
from gti_framework.study import generators, signals
from gti_framework.study.sampling import SamplingDesign
from gti_framework.study.workload import Case, SampleSizes, Workload, create_random_streams

type UndirectedFamily = Literal[
    "undirected", "small-world", "block-model", "barabasi-albert", "rewired-ring", "geometric"
]


class RandomGraphWorkload(Workload, ABC):
    """The base of simulated workloads: options of the random graph and of the sample size."""

    graph: UndirectedFamily | Literal["dag", "cyclic"] = "undirected"
    nodes: Annotated[int, Field(ge=2, le=MAX_NODES)] = 20
    edges: Annotated[int, Field(ge=1)] = 20
    edges_per_node: PositiveFloat | None = None
    radius: PositiveFloat | None = None
    weights: tuple[PositiveFloat, PositiveFloat] | None = None
    positive: bool = False
    rank: int | None = None
    hadamard_rank: Literal["full", "deficient"] | None = None
    noise: Literal["white", "coloured"] = "white"
    n_samples: SampleSizes = (1000,)
    moments_only: bool = False

    @model_validator(mode="before")
    @classmethod
    def _count_edges(cls, values: dict[str, Any]) -> dict[str, Any]:
        nodes, density = values.get("nodes", cls.model_fields["nodes"].default), values.get("edges_per_node")
        if not isinstance(nodes, int) or not isinstance(density, int | float) or not 0 < density < math.inf:
            return values
        if "edges" in values:
            raise ValueError("give either edges or edges_per_node")
        return values | {"edges": round(density * nodes), "edges_per_node": None}

    @model_validator(mode="after")
    def _check_graph(self) -> Self:
        if self.edges > (pairs := math.comb(self.nodes, 2)):
            raise ValueError(f"{self.nodes} nodes hold at most {pairs} edges, not {self.edges}")
        if self.weights and self.weights[0] > self.weights[1]:
            raise ValueError("weights must be [low, high] with low <= high")
        if self.directed and (self.hadamard_rank or isinstance(self, PolynomialWorkload)):
            raise ValueError("hadamard_rank and polynomial filters need an undirected graph")
        if self.radius and self.graph == "dag":
            raise ValueError("the spectral radius of a DAG is always zero")
        return self

    @property
    def directed(self) -> bool:
        return self.graph in ("dag", "cyclic")

    def _get_sampling_design(self) -> SamplingDesign:
        return self if isinstance(self, SamplingDesign) else SamplingDesign()

    def _draw_accepted_shift(self, rng: Generator) -> Matrix:
        def draw_candidate() -> Matrix:
            shift = self._get_sampling_design().draw_shift(
                rng, self.graph, self.nodes, self.edges, self.weights
            )
            return np.abs(shift) if self.positive else shift

        def has_required_rank(shift: Matrix) -> bool:
            if not shift.any() or (self.rank is not None and np.linalg.matrix_rank(shift) != self.rank):
                return False
            if self.hadamard_rank is None:
                return True
            return (generators.hadamard_rank(shift) == self.nodes - 1) == (self.hadamard_rank == "full")

        shift = generators.draw_until(draw_candidate, has_required_rank, "that rank")
        return shift * self.radius / np.abs(np.linalg.eigvals(shift)).max() if self.radius else shift


class SEMWorkload(RandomGraphWorkload, SamplingDesign):
    """x = Sx + e. `spread` makes the noise variances unequal; `any_scale` multiplies x by 10^U(−3, 3)."""

    spread: Annotated[float, Field(ge=1)] = 1.0
    any_scale: bool = False
    inputs: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        if self.noise == "coloured" and self.spread > 1:
            raise ValueError("spread applies to white noise only")
        sample_keys = [key for key in ("inputs", "distribution", "lags", "groups") if self.changed().get(key)]
        if sample_keys and (self.moments_only or math.inf in self.n_samples):
            raise ValueError(
                f"{sample_keys[0]} need{'s' * (sample_keys[0] == 'distribution')} samples, not moments"
            )
        if self.inputs and not self.has_independent_rows:
            raise ValueError("inputs cannot be combined with lags or groups")
        return self

    def generate_case(self, n_samples: float, seed: int) -> Case:
        rng, sample_rng = create_random_streams(seed, n_samples)
        shift = self._draw_accepted_shift(rng)
        noise: Any = 1.0
        if self.noise == "coloured":
            noise = generators.coloured_noise(rng, self.nodes)
        elif self.spread > 1:
            noise = generators.spread_variances(rng, self.nodes, self.spread)
        scale = 10 ** rng.uniform(-3, 3) if self.any_scale else 1.0
        noise = noise * scale**2
        if not self.has_independent_rows:
            drawn = self.draw_samples(rng, sample_rng, shift, noise, int(n_samples), self.directed)
            tables = drawn.tables if self.groups else drawn.tables["g1"]
            model_options, targets = {"sem": {"noise": noise}}, drawn.targets or None
            return Case(
                tables,
                shift,
                self.directed,
                model_options=model_options,
                lagged=drawn.lagged,
                targets=targets,
            )
        mixing, mean = generators.sem_filter(shift, noise), np.zeros(self.nodes)
        data: Any = simulate_observations(
            sample_rng, mixing, mean, n_samples, self.moments_only, self.distribution
        )
        if self.inputs is None:
            return build_sem_case(data, shift, noise, self.directed)
        inputs = sample_rng.standard_normal(data.shape)
        response = inputs @ generators.sem_filter(shift, (self.inputs * scale) ** 2).T
        return Case(Samples(data + response, inputs), shift, self.directed)


class SeriesWorkload(Workload):
    """The time series of `generators.lagged_series`. `edges` and `lagged_edges` default to `nodes`."""

    nodes: Annotated[int, Field(ge=2, le=MAX_NODES)] = 20
    edges: Annotated[int | None, Field(ge=1)] = None
    lagged_edges: Annotated[int | None, Field(ge=0)] = None
    n_samples: SampleSizes = (1000,)

    @model_validator(mode="after")
    def _check_samples(self) -> Self:
        if math.inf in self.n_samples:
            raise ValueError("a series needs a finite sample size")
        return self

    def generate_case(self, n_samples: float, seed: int) -> Case:
        edges, lagged_edges = (
            self.nodes if count is None else count for count in (self.edges, self.lagged_edges)
        )
        rows, shift, lagged = generators.lagged_series(
            create_random_streams(seed, n_samples)[0], self.nodes, edges, lagged_edges, int(n_samples)
        )
        return Case(rows, shift, directed=True, lagged=lagged[None])


class PolynomialWorkload(RandomGraphWorkload):
    """x = h(S)e. Coefficients, and the mean of coloured e, are uniform on [−1, 1]; white e has mean zero."""

    edges: Annotated[int, Field(ge=1)] = 40
    noise: Literal["white", "coloured"] = "coloured"
    degree: Annotated[int, Field(ge=1)] = 3
    coefficients: Annotated[tuple[float, ...], Field(min_length=2)] | None = None

    def generate_case(self, n_samples: float, seed: int) -> Case:
        rng, sample_rng = create_random_streams(seed, n_samples)
        shift = self._draw_accepted_shift(rng)
        coefficients = np.array(self.coefficients or rng.uniform(-1, 1, self.degree + 1))
        model_options: dict[str, Any] = {"coefficients": coefficients}
        mixing, mean = generators.polynomial_filter(shift, coefficients), np.zeros(self.nodes)
        if self.noise == "coloured":
            model_options["input_covariance"] = generators.coloured_noise(rng, self.nodes)
            model_options["input_mean"] = rng.uniform(-1, 1, self.nodes)
            mean = mixing @ model_options["input_mean"]
            mixing = mixing @ np.linalg.cholesky(model_options["input_covariance"])
        data = simulate_observations(sample_rng, mixing, mean, n_samples, self.moments_only)
        oracle = (
            None if math.isinf(n_samples) else partial(_fit_polynomial_oracle, data, shift, **model_options)
        )
        compute_filter = partial(generators.polynomial_filter, coefficients=coefficients)
        return Case(
            data,
            shift,
            model_options={"polynomial": model_options},
            oracle=oracle,
            compute_filter=compute_filter,
        )


class FilterWorkload(Workload):
    """Signals of the standard graph `filter` on a nonnegative graph, by default with two edges per node."""

    filter: signals.FilterName = "heat"
    measurement_noise: Annotated[float, Field(ge=0, le=1e6)] = 0.0
    graph: UndirectedFamily = signals.GRAPH_FAMILY
    nodes: Annotated[int, Field(ge=2, le=MAX_NODES)] = 20
    edges: Annotated[int | None, Field(ge=1)] = None
    weights: tuple[PositiveFloat, PositiveFloat] | None = None
    n_samples: SampleSizes = (1000,)

    def generate_case(self, n_samples: float, seed: int) -> Case:
        rng, sample_rng = create_random_streams(seed, n_samples)
        adjacency = signals.draw_adjacency(rng, self.filter, self.graph, self.nodes, self.edges, self.weights)
        mixing = signals.draw_filter_mixing(rng, adjacency, self.filter, self.measurement_noise)
        data = simulate_observations(sample_rng, mixing, np.zeros(self.nodes), n_samples)
        return Case(data, adjacency, has_scale=False)


class BestDAGWorkload(SEMWorkload):
    """A `BestDAG` problem on SEM samples, for a solver alone, with edge penalty `penalty` · log T."""

    graph: Literal["dag"] = "dag"
    inputs: None = None
    penalty: PositiveFloat = 2.0
    max_parents: Annotated[int | None, Field(ge=0)] = None

    @model_validator(mode="after")
    def _check_samples(self) -> Self:
        if math.inf in self.n_samples:
            raise ValueError("the score of a DAG needs a finite sample size")
        if not self.has_independent_rows:
            raise ValueError("the best DAG takes no lags or groups")
        return self

    def generate_case(self, n_samples: float, seed: int) -> Case:
        drawn = super().generate_case(n_samples, seed)
        correlation = to_correlation(_compute_iid_moments(drawn.data).covariance)
        edge_penalty = self.penalty * math.log(n_samples)
        problem = BestDAG(correlation, n_samples, edge_penalty, max_parents=self.max_parents)
        return Case(problem, drawn.truth, directed=True)


class ModelWorkload(RandomGraphWorkload):
    """Data from the `simulate` method of the installed `model`, constructed with `options`."""

    model: str
    options: dict[str, Any] = Field(default={})

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        if self.noise != "white" or self.moments_only:
            raise ValueError("the model generates the data, so noise and moments_only do not apply")
        if type(self._create_model()).simulate is Model.simulate:
            raise ValueError(f"the model {self.model!r} cannot generate data: it has no method simulate")
        return self

    def list_model_names(self) -> list[str]:
        return [self.model]

    def generate_case(self, n_samples: float, seed: int) -> Case:
        rng, sample_rng = create_random_streams(seed, n_samples)
        shift = self._draw_accepted_shift(rng)
        data = self._create_model().simulate(
            shift.copy(), n_samples if n_samples == math.inf else int(n_samples), sample_rng
        )
        return Case(data, shift, self.directed, model_options={self.model: self.options})

    def _create_model(self) -> Model:
        return get_registry().find_component(Model, self.model)(**self.options)


def simulate_observations(
    rng: Generator,
    mixing: Matrix,
    mean: Vector,
    n_samples: float,
    moments_only: bool = False,
    distribution: str = "gaussian",
) -> Moments | Matrix:
    """Draw x = `mean` + `mixing` · e for white e: rows, or moments if `moments_only` or exact."""
    if math.isinf(n_samples):
        return Moments(mixing @ mixing.T, n_samples, mean)
    if moments_only:
        covariance, deviation = generators.sample_moments(rng, mixing, int(n_samples))
        return Moments(covariance, n_samples, mean + deviation)
    return generators.white_noise(rng, (int(n_samples), len(mixing)), distribution) @ mixing.T + mean


def build_sem_case(data: Moments | Matrix, shift: Matrix, noise: Any, directed: bool) -> Case:
    """Return the case of SEM `data`. Exact moments get no oracle, because its error would be zero."""
    exact = isinstance(data, Moments) and data.exact
    oracle = None if exact else partial(_fit_sem_oracle, data, shift, noise, directed)
    return Case(data, shift, directed, model_options={"sem": {"noise": noise}}, oracle=oracle)


def _fit_sem_oracle(data: Moments | Matrix, shift: Matrix, noise: Any, directed: bool) -> Matrix:
    from gti_framework.models.sem.oracle import fit_oracle

    return fit_oracle(_compute_iid_moments(data), shift, noise, directed)


def _fit_polynomial_oracle(
    data: Moments | Matrix,
    shift: Matrix,
    coefficients: Any,
    input_covariance: Matrix | None = None,
    input_mean: Vector | None = None,
) -> Matrix:
    from gti_framework.models.polynomial import PolynomialModel
    from gti_framework.selection.criterion import InformationCriterion
    from gti_framework.selection.selector import Selector

    model, moments = PolynomialModel(coefficients, input_covariance, input_mean), _compute_iid_moments(data)
    return (
        Selector(InformationCriterion(model.likelihood(moments), model.priors(moments, directed=False)))
        .fit_weights(shift)
        .shift
    )


def _compute_iid_moments(data: Moments | Matrix) -> Moments:
    """Return the moments of `data`, treating all rows as independent."""
    return data if isinstance(data, Moments) else Moments(np.cov(data, rowvar=False), len(data), data.mean(0))
