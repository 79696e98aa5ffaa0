"""Ranking of candidate edges by posterior probability, with control of the false discovery rate."""

from collections.abc import Hashable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from gti_framework.base.errors import ConfigError
from gti_framework.core.estimate import Estimate
from gti_framework.results.standardization import standardize_weights
from gti_framework.results.views import build_edge_table

if TYPE_CHECKING:
    import pandas as pd


def validate_fdr(fdr: Any) -> None:
    if fdr is not None and (isinstance(fdr, bool) or not isinstance(fdr, Real) or not 0 < float(fdr) <= 1):
        raise ConfigError(f"fdr={fdr!r} must be a fraction in (0, 1], such as 0.1")


def rank_edges(estimate: Estimate, nodes: Sequence[Hashable], fdr: float | None) -> pd.DataFrame:
    """Build the table of `Result.rank_edges`. The standardized weights break ties in probability."""
    validate_fdr(fdr)
    if estimate.probabilities is None:
        raise ConfigError(
            "this result has no edge probabilities: they require refine=True and a model with a "
            "likelihood, and files of format versions 1 and 2 do not hold them; fit the data again"
        )
    probabilities = estimate.probabilities.get_value()
    lag_count = 0 if estimate.lagged is None else len(estimate.lagged)
    lags, targets, sources = probabilities.lags, probabilities.targets, probabilities.sources
    direction = None
    if probabilities.forward is not None and probabilities.reverse is not None:
        is_reversed = probabilities.reverse > probabilities.forward
        direction = np.where(lags > 0, 1.0, np.maximum(probabilities.forward, probabilities.reverse))
    else:
        is_reversed = targets < sources
    is_reversed &= lags == 0
    targets, sources = np.where(is_reversed, [sources, targets], [targets, sources])

    strengths = np.zeros(len(lags))
    for lag in range(lag_count + 1):
        at_lag = lags == lag
        indices = targets[at_lag], sources[at_lag]
        strengths[at_lag] = np.abs(standardize_weights(estimate, indices, lag))
        if not lag:
            reverse_strengths = np.abs(standardize_weights(estimate, indices[::-1], 0))
            strengths[at_lag] = np.fmax(strengths[at_lag], reverse_strengths)
    order = np.lexsort([targets, sources, lags, -np.nan_to_num(strengths), -probabilities.adjacency])

    # The expected fraction of false pairs among the first k. It is nondecreasing in k, up to rounding.
    false_counts = np.cumsum(1 - probabilities.adjacency[order])
    q_values = np.maximum.accumulate(false_counts / np.arange(1, len(order) + 1))
    if fdr is not None:
        order, q_values = order[q_values <= fdr], q_values[q_values <= fdr]
    columns = {"lag": lags[order]} if lag_count else {}
    table = build_edge_table(
        nodes,
        (targets[order], sources[order]),
        **columns,
        probability=probabilities.adjacency[order],
        q_value=q_values,
    )
    return table if direction is None else table.assign(direction_probability=direction[order])
