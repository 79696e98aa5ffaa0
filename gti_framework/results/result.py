"""The result of one fit."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.base.errors import ConfigError
from gti_framework.base.text import format_count
from gti_framework.core.calibration import Calibration
from gti_framework.core.components import Estimator
from gti_framework.core.estimate import Estimate
from gti_framework.core.probabilities import Deferred
from gti_framework.optimization.problems import Solution
from gti_framework.results.applicable import ApplicableResult
from gti_framework.results.base import BaseResult
from gti_framework.results.formatting import format_edge_count
from gti_framework.results.ranking import rank_edges
from gti_framework.results.settings_record import record_settings
from gti_framework.results.standardization import standardize_weights
from gti_framework.results.summary import Summary
from gti_framework.results.views import (
    build_edge_table,
    build_flat_index,
    build_labelled_matrix,
    create_empty_graph,
    get_lag_matrix,
    populate_graph,
    sort_edge_indices,
)

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from gti_framework.core.settings import Settings

ESTIMATE_FIELDS = frozenset(estimate_field.name for estimate_field in fields(Estimate))


@dataclass(frozen=True, eq=False, repr=False)
class Result(ApplicableResult, BaseResult):
    """A fitted graph: an `Estimate`, with the node names and the record of the fit.

    Every field of the estimate is also an attribute of the result: ``result.shift``, ``result.stderr``,
    ``result.notes`` and so on. A field that the estimator did not supply is None, except that `lagged` then
    has shape (0, N, N). ``copy.replace(result, ...)`` accepts the fields of both classes.

    Attributes
    ----------
    estimate : Estimate
        The graph and its statistics.
    nodes : list
        The node names, in the order of `shift`.
    n_samples : float or None
        The effective sample size that the fit assumed; infinite for exact moments.
    solutions : list of Solution
        One for each solver call.
    settings : dict
        The keywords that repeat the fit, with each component by name and its options under "options".
    recovers : {"weights", "shape", "support"}
        "shape" if the weights are identified only up to a common factor, "support" if only the edge set is.
    advice : str or None
        A preprocessing step that the diagnostics of the data suggest.
    mean : array, shape (N,), or None
        The mean of the nodes after preprocessing, in the units of `covariance`.
    steps : list of dict, or None
        The fitted parameters of each preprocessing step, with which new rows are transformed.
    calibration : Deferred[Calibration] or None
        The cross-validation behind imputation, forecasts and anomaly scores, computed on first use.
    group_mean_fit : Deferred[Result or None] or None
        The fit behind `between_groups`, computed on first use.
    """

    estimate: Estimate
    nodes: list[Hashable]
    n_samples: float | None = None
    solutions: list[Solution] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    recovers: Literal["weights", "shape", "support"] = "weights"
    advice: str | None = None
    mean: Vector | None = None
    steps: list[dict[str, Any]] | None = None
    calibration: Deferred[Calibration] | None = None
    group_mean_fit: Deferred[Result | None] | None = None

    def __post_init__(self) -> None:
        estimate = self.estimate
        has_lags = estimate.lagged is not None and len(estimate.lagged) > 0
        normalized = replace(
            estimate,
            directed=bool(estimate.directed),
            alternatives=None if estimate.alternatives is None else list(estimate.alternatives),
            notes=list(estimate.notes),
            lagged=estimate.lagged if has_lags else np.zeros((0, *estimate.shift.shape)),
        )
        object.__setattr__(self, "estimate", normalized)

    @classmethod
    def build(
        cls,
        estimate: Estimate,
        *,
        nodes: Sequence[Hashable],
        n_samples: float | None,
        estimator: Estimator,
        solutions: Sequence[Solution],
        settings: Settings,
        advice: str | None = None,
    ) -> Self:
        """The result that holds `estimate`, as `gti.fit` builds it.

        `nodes`, `n_samples`, `solutions` and `advice` become the attributes of those names. `settings` are
        recorded as keywords. `estimator` supplies `recovers` and the default description.
        """
        estimate = replace(
            estimate,
            description=estimate.description or estimator.name,
            parameters={name: np.array(values) for name, values in estimate.parameters.items()},
        )
        keywords = record_settings(settings)
        return cls(estimate, list(nodes), n_samples, list(solutions), keywords, estimator.recovers, advice)

    def __getattr__(self, name: str) -> Any:
        if name in ESTIMATE_FIELDS:
            return getattr(self.estimate, name)
        raise AttributeError(f"'Result' object has no attribute {name!r}", name=name, obj=self)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *ESTIMATE_FIELDS]

    def __replace__(self, **changes: Any) -> Self:
        estimate_changes = {name: changes.pop(name) for name in changes.keys() & ESTIMATE_FIELDS}
        estimate = replace(changes.pop("estimate", self.estimate), **estimate_changes)
        return replace(self, estimate=estimate, **changes)

    def __repr__(self) -> str:
        return f"<Result: {self.format_size()}; {self.description}>"

    @property
    def n_edges(self) -> int:
        """The number of edges of `shift`. An undirected edge counts once."""
        return len(self.edge_positions()[0])

    @property
    def n_lagged_edges(self) -> int:
        """The number of edges of `lagged`, autoregressive ones included."""
        return int(np.count_nonzero(self.lagged))

    @property
    def loadings(self) -> Matrix:
        """The loadings of the k latent factors, shape (N, k); k is 0 without factors."""
        return self.parameters.get("loadings", np.zeros((len(self.nodes), 0)))

    @cached_property
    def determined(self) -> Mask | None:
        """The directed edges whose orientation the data determine, shape (N, N); None if unknown."""
        estimate = self.estimate
        if estimate.determined is None and estimate.directed and estimate.probabilities is not None:
            return estimate.probabilities.get_value().find_determined(estimate.shift)
        return estimate.determined

    @property
    def between_groups(self) -> Result | None:
        """The graph of the groups' means, under the same model without lags.

        It is None with fewer than 8 groups, with interventions or `ranks`, and if the means cannot be fitted.
        """
        return self.group_mean_fit.get_value() if self.group_mean_fit else None

    @property
    def undetermined(self) -> Mask:
        """The directed edges whose orientation the data do not determine, shape (N, N)."""
        if not self.directed or self.determined is None:
            return np.zeros(self.shift.shape, dtype=bool)
        return (self.shift != 0) & np.logical_not(self.determined)

    def edge_positions(self, lag: int = 0) -> tuple[Indices, Indices]:
        """The row and column indices of the edges at `lag`, in the order of `edges()`. Lag 0 is `shift`."""
        weights = get_lag_matrix(self.estimate, lag)
        return sort_edge_indices(weights, self.directed or lag > 0, weights)

    def edges(self) -> pd.DataFrame:
        """The edges of the fitted graph, by decreasing absolute weight.

        A directed edge points from `source`, the cause, to `target`, the effect. An undirected edge appears
        once. With lags, a column `lag` follows `target`, and the rows are sorted by lag first. A lagged edge
        is always directed and determined.

        Returns
        -------
        DataFrame
            `source`, `target`, `weight`, `stderr`, `determined` (if known), `standardized_weight`, and
            `probability` (if known): the posterior probability of an edge in either direction.
        """
        import pandas as pd

        return pd.concat(
            [self.edges_at(self.edge_positions(lag), lag) for lag in self._lags], ignore_index=True
        )

    def edges_at(self, at: tuple[Indices, Indices], lag: int = 0) -> pd.DataFrame:
        """The columns of `edges()` for the entries `at`, a pair of row and column indices, at `lag`."""
        weights, stderr = get_lag_matrix(self.estimate, lag), self.stderr
        if lag:
            stderr = None if self.lagged_stderr is None else self.lagged_stderr[lag - 1]
        columns: dict[str, Any] = {"lag": lag} if len(self.lagged) else {}
        columns |= {"weight": weights[at], "stderr": np.nan if stderr is None else stderr[at]}
        if self.determined is not None:
            columns["determined"] = lag > 0 or self.determined[at]
        columns["standardized_weight"] = standardize_weights(self.estimate, at, lag)
        if self.estimate.probabilities is not None:
            columns["probability"] = self.estimate.probabilities.get_value().get_adjacency(*at, lag)
        return build_edge_table(self.nodes, at, **columns)

    def rank_edges(self, fdr: float | None = None) -> pd.DataFrame:
        """Every candidate pair, selected or not, by decreasing posterior probability of an edge.

        The probabilities are computed on first use, and saved with the result.

        Parameters
        ----------
        fdr : float, optional
            Return only the longest prefix whose expected fraction of false pairs is at most `fdr`.

        Returns
        -------
        DataFrame
            `source`, `target`, `lag` (with lags), `probability`, and `q_value`: the expected fraction of
            false pairs among this row and those above it. For a directed model, each pair is listed in its
            more probable direction, whose probability given an edge is `direction_probability`.

        Raises
        ------
        ConfigError
            If the result has no probabilities.
        """
        return rank_edges(self.estimate, self.nodes, fdr)

    def compute_centrality(self, lag: int = 0) -> pd.DataFrame:
        """The centrality indices of the graph at `lag`, from its standardized weights, without self-loops.

        Returns
        -------
        DataFrame
            A row for each node. `strength` and `expected_influence` sum the absolute and signed weights of
            its edges, in and out. With inverse weights as lengths, `closeness` is its mean inverse distance
            to the others, and `betweenness` counts the shortest paths through it. `predictability` is its
            R² given all other nodes under `covariance`, or NaN if the result has none.
        """
        from gti_framework.results.centrality import build_centrality_table

        self._validate_lag(lag)
        return build_centrality_table(self, lag)

    def group_weights(self) -> pd.DataFrame:
        """The weights of the shared graph's edges, estimated from each group's rows alone.

        Returns
        -------
        DataFrame
            A row for each group, and a column for each edge in the order of `edges()`. A column is named
            (source, target), or (source, target, lag) with lags. NaN marks an unidentified weight.
        """
        import pandas as pd

        if (groups := self.by_group) is None:
            raise ConfigError(
                "this result has no group weights: they require grouped rows (groups=), refine=True, a table "
                "that is not wide, and a fit that ends before time_limit"
            )
        weights = pd.DataFrame(groups.weights, columns=[groups.lags, groups.targets, groups.sources])
        keys = [(lag, *pair) for lag in self._lags for pair in zip(*self.edge_positions(lag), strict=True)]
        lags, targets, sources = np.array(keys, int).reshape(-1, 3).T
        columns = build_edge_table(
            self.nodes, (targets, sources), **{"lag": lags} if len(self.lagged) else {}
        )
        return pd.DataFrame(
            weights.reindex(columns=keys).to_numpy(float),
            index=build_flat_index(groups.labels).rename("group"),
            columns=pd.MultiIndex.from_frame(columns),
        )

    def to_frame(self) -> pd.DataFrame:
        """The labelled `shift`: a row for each target, and a column for each source.

        With lags, the matrices of `lagged` are stacked below it, and the rows are indexed by lag and target.
        """
        import pandas as pd

        frames = [build_labelled_matrix(self.nodes, weights) for weights in (self.shift, *self.lagged)]
        return pd.concat(frames, keys=self._lags, names=["lag"]) if len(self.lagged) else frames[0]

    def to_laplacian(self) -> Matrix:
        """The combinatorial Laplacian diag(S·1) − S of `shift`, shape (N, N). Its rows sum to zero.

        For a directed graph the diagonal holds the weighted in-degrees.
        """
        return np.diag(self.shift.sum(axis=1)) - self.shift

    def to_networkx(self) -> nx.Graph:
        """A `Graph`, or a `DiGraph` from cause to effect, whose edges carry the columns of `edges()`.

        With lags it is a `MultiDiGraph` keyed by lag, in which an undirected edge appears in both directions.
        """
        graph = create_empty_graph(
            self.directed, len(self.lagged) > 0, model=self.description, recovers=self.recovers
        )
        return populate_graph(graph, self.nodes, self.edges())

    def format_size(self) -> str:
        """The node and edge counts as text, such as "11 nodes, 17 directed edges, 14 lagged edges"."""
        counts = [format_count(len(self.nodes), "node"), format_edge_count(self.n_edges, self.directed)]
        if len(self.lagged):
            counts.append(format_count(self.n_lagged_edges, "lagged edge"))
        return ", ".join(counts)

    def summary(self) -> str:
        """A text report: the model, the graph's size, the fit test, the solvers and the notes."""
        return Summary(
            self.estimate,
            self.nodes,
            self.n_samples,
            self.solutions,
            self.recovers,
            self.advice,
            self.settings,
            self.edges(),
            self.format_size(),
        ).format_text()

    def _validate_lag(self, lag: int) -> None:
        if lag not in self._lags:
            raise ConfigError(f"the lag must lie between 0 and {len(self.lagged)}, not {lag}")

    def _encode_document(self) -> dict[str, Any]:
        from gti_framework.io.archive import FIELDS, encode_fields

        document, between = encode_fields({name: getattr(self, name) for name in FIELDS}), self.between_groups
        return document if between is None else document | {"between_groups": between._encode_document()}

    @property
    def _lags(self) -> range:
        return range(len(self.lagged) + 1)
