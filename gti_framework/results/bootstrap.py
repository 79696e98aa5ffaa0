"""The result of `gti.bootstrap`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.base.errors import ConfigError
from gti_framework.base.text import format_count
from gti_framework.base.thresholds import (
    SIGNIFICANCE_LEVEL,
    STABLE_CORRELATION,
    STABLE_FREQUENCY,
    UNSTABLE_FREQUENCY,
)
from gti_framework.io.tagged_json import encode_tagged
from gti_framework.results.base import BaseResult
from gti_framework.results.formatting import format_notes
from gti_framework.results.result import Result
from gti_framework.results.views import get_lag_matrix, populate_graph, sort_edge_indices

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

COVERAGE = 0.95


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(BaseResult):
    """A fitted graph, with the edge weights of each bootstrap resample.

    Attributes
    ----------
    result : Result
        The fit of the original data.
    positions : int array, shape (E,)
        The entries that any resample selected, as flat indices into `shift` stacked on `lagged`.
    weights : array, shape (B, E)
        The weights of those entries in each of B resamples; zero if not selected.
    block_length : int
        The number of consecutive rows in each resampled block.
    notes : list of str
        Notes on the resampling, such as the number of failed resamples.
    predictability : array, shape (B, N), optional
        Each node's R² given the others, in each resample. None if the fits have no covariance.
    subsamples : array, shape (K, 6), optional
        The values of `list_subsamples`. None without `case_dropping`.
    """

    result: Result
    positions: Indices
    weights: Matrix
    block_length: int
    notes: list[str]
    predictability: Matrix | None = None
    subsamples: Matrix | None = None

    def __repr__(self) -> str:
        return f"<Bootstrap: {format_count(self.n_resamples, 'resample')}; {self.result.format_size()}>"

    @property
    def n_resamples(self) -> int:
        """The number of resamples whose fit completed."""
        return len(self.weights)

    @property
    def frequency(self) -> Matrix:
        """The fraction of resamples that selected each edge, shape (N, N), indexed like `result.shift`."""
        return np.asarray(self._frequencies[0])

    @property
    def lagged_frequency(self) -> Matrix:
        """The fraction of resamples that selected each lagged edge, shape (L, N, N)."""
        return self._frequencies[1:]

    def interval(self, coverage: float = COVERAGE, lag: int = 0) -> tuple[Matrix, Matrix]:
        """The lower and upper percentile bounds of each weight at `lag`, both of shape (N, N).

        `coverage` is in (0, 1). A resample that omits an edge contributes the weight 0.
        """
        self.result._validate_lag(lag)
        lower, upper = _compute_percentile_interval(self.weights, coverage)
        return self._scatter_to_matrices(lower)[lag], self._scatter_to_matrices(upper)[lag]

    def edges(self) -> pd.DataFrame:
        """Every edge of the fit or of any resample, sorted by lag and then by decreasing frequency.

        To the columns of `Result.edges` it adds `frequency`, the 95% interval `lower` to `upper` and, if
        directed, `pair_frequency`: the fraction of resamples with an edge in either direction. An edge
        that only resamples selected has the weight 0.
        """
        import pandas as pd

        result, tables = self.result, []
        for lag, frequency in enumerate(self._frequencies):
            weights = get_lag_matrix(result.estimate, lag)
            indices = sort_edge_indices(
                (weights != 0) | (frequency > 0), result.directed or lag > 0, frequency, weights
            )
            table = result.edges_at(indices, lag)
            table["stderr"] = table["stderr"].where(weights[indices] != 0)
            lower, upper = self.interval(lag=lag)
            table = table.assign(frequency=frequency[indices], lower=lower[indices], upper=upper[indices])
            if result.directed:
                # A lagged edge has no reverse.
                table["pair_frequency"] = (frequency if lag else self._compute_pair_frequency())[indices]
            tables.append(table)
        return pd.concat(tables, ignore_index=True)

    def compute_centrality(self, lag: int = 0, coverage: float = COVERAGE) -> pd.DataFrame:
        """The table of `Result.compute_centrality` at `lag`, with percentile intervals of this `coverage`.

        Each index is followed by its bounds, such as `strength_lower` and `strength_upper`. They show its
        variation between resamples; as edge selection biases the indices, they are not confidence intervals.
        """
        import pandas as pd

        from gti_framework.results.centrality import compute_indices_for_weights

        table, result = self.result.compute_centrality(lag), self.result
        lags, targets, sources = np.unravel_index(
            self.positions, (len(result.lagged) + 1, *result.shift.shape)
        )
        is_listed = (lags == lag) & ((targets > sources) | result.directed | (lag > 0))
        indices = targets[is_listed], sources[is_listed]
        values = np.full((self.n_resamples, *table.shape), np.nan)
        values[..., :-1] = [
            compute_indices_for_weights(result, indices, row, lag) for row in self.weights[:, is_listed]
        ]
        if self.predictability is not None:
            values[..., -1] = self.predictability
        lower, upper = _compute_percentile_interval(values, coverage)
        columns = [name + suffix for name in table for suffix in ("", "_lower", "_upper")]
        return pd.DataFrame(np.dstack([table, lower, upper]).reshape(len(table), -1), table.index, columns)

    def list_subsamples(self) -> pd.DataFrame:
        """A row for each subsample of `case_dropping`: the fraction `dropped`, then a column for each index.

        A value is the correlation, over the nodes, of that index in the subsample and in the full data. It is
        0 if the subsample could not be fitted, and NaN if the index does not vary in the full data.
        """
        import pandas as pd

        from gti_framework.results.centrality import CENTRALITY_INDICES

        if self.subsamples is None:
            raise ConfigError("this bootstrap has no subsamples: repeat it with case_dropping=True")
        return pd.DataFrame(self.subsamples, columns=["dropped", *CENTRALITY_INDICES], copy=True)

    def compute_stability(self) -> pd.Series:
        """The correlation-stability (CS) coefficient of each centrality index, from `list_subsamples`.

        It is the largest fraction of cases that can be dropped while 95% of the subsamples keep a correlation
        of at least 0.7 with the full data.
        """
        subsamples = self.list_subsamples().set_index("dropped")
        failure_rates = (subsamples < STABLE_CORRELATION).groupby("dropped").mean()
        is_stable = (failure_rates <= SIGNIFICANCE_LEVEL).cummin()
        return (
            is_stable.mul(is_stable.index, axis=0).max().where(subsamples.notna().any()).rename("stability")
        )

    def to_frame(self) -> pd.DataFrame:
        """The frequencies, labelled as in `Result.to_frame`."""
        frequencies = replace(self.result.estimate, shift=self.frequency, lagged=self.lagged_frequency)
        return replace(self.result, estimate=frequencies).to_frame()

    def to_networkx(self) -> nx.Graph:
        """The graph of `result`, whose edges also carry their frequency and interval."""
        return populate_graph(self.result.to_networkx(), self.result.nodes, self.edges().query("weight != 0"))

    def summary(self) -> str:
        edges = self.edges()
        frequencies = edges["frequency"][edges["weight"] != 0]
        unselected_count = int(np.sum(edges["frequency"][edges["weight"] == 0] >= UNSTABLE_FREQUENCY))
        blocks = f" in blocks of {self.block_length} rows" if self.block_length > 1 else ""
        line = (
            f"Bootstrap: {format_count(self.n_resamples, 'resample')}{blocks}; "
            f"of {format_count(len(frequencies), 'edge')}, "
            f"{np.sum(frequencies >= STABLE_FREQUENCY)} selected in at least "
            f"{STABLE_FREQUENCY:.0%} of them "
            f"and {np.sum(frequencies < UNSTABLE_FREQUENCY)} in under {UNSTABLE_FREQUENCY:.0%}"
        )
        if unselected_count:
            others = format_count(unselected_count, "other edge")
            line += f"; {others} selected in at least {UNSTABLE_FREQUENCY:.0%}"
        if self.subsamples is not None:
            coefficients = (f"{name} {value:g}" for name, value in self.compute_stability().dropna().items())
            line += (
                f"\nStability (CS coefficient): {', '.join(coefficients) or 'no index varies between nodes'}"
            )
        return "\n".join([self.result.summary(), line, *format_notes(self.notes)])

    def _encode_document(self) -> dict[str, Any]:
        fields = {name: encode_tagged(value) for name, value in vars(self).items() if name != "result"}
        return {"result": self.result._encode_document(), **fields}

    @property
    def _frequencies(self) -> Matrix:
        return self._scatter_to_matrices((self.weights != 0).mean(axis=0))

    def _scatter_to_matrices(self, values: Vector) -> Matrix:
        """Scatter one value per entry of `positions` into zeros of shape (L + 1, N, N)."""
        matrices = np.zeros((len(self.result.lagged) + 1, *self.result.shift.shape))
        matrices.flat[self.positions] = values
        return matrices

    def _compute_pair_frequency(self) -> Matrix:
        adjacency_counts = np.zeros(self.result.shift.shape)
        for weights in self.weights:
            shift = self._scatter_to_matrices(weights)[0]
            adjacency_counts += (shift != 0) | (shift.T != 0)
        return adjacency_counts / self.n_resamples


def _compute_percentile_interval(values: Matrix, coverage: float) -> Matrix:
    """Return the lower and upper bounds over the first axis of `values`."""
    if not 0 < coverage < 1:
        raise ConfigError(f"the coverage must lie between 0 and 1, not {coverage}")
    # NumPy's default, linear interpolation, undercovers with few resamples.
    return np.quantile(values, [(1 - coverage) / 2, (1 + coverage) / 2], axis=0, method="weibull")
