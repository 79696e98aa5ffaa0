"""The average over DAGs, and over undirected neighbourhoods, for node-wise linear regressions."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.inference.averaging import parent_sets
from gti_framework.inference.averaging.order_sampler import Neighbors, sample_orders
from gti_framework.inference.averaging.regressions import RegressionData, Regressions, screen_sources

# The tables of all nodes hold about this many parent sets, for between 8 and 12 candidates per node.
PARENT_SET_COUNT, CANDIDATE_COUNT_RANGE = 2**16, (8, 12)
CHAIN_COUNT, MIN_SWEEP_COUNT = 12, 24
# Probabilities are averaged over this many states of each chain.
STATES_PER_CHAIN = 40
# The log weight that keeps a fixed parent before its child at every temperature.
PRECEDENCE_GAIN = 1e9


class NoisePrior(NamedTuple):
    """A normal prior on the log noise variance of each standardised node, with `means` of shape (N,).

    Its standard deviation, `spread`, is 0 for equal or known variances. Without `means` it is flat.
    """

    means: Vector | None
    spread: float


FREE_NOISE = NoisePrior(None, 2.0)


class DagAverage:
    """The posterior over parent sets, restricted to a few candidate parents per node.

    Parameters
    ----------
    data : RegressionData
    penalties : array, shape (N, D)
        The χ² statistic at which an edge has probability ½; ∞ if it is forbidden, and −∞ if required.
    priorities : array, shape (N, D)
        Positive for the sources that should be candidates in any case, and highest for the most important.
    parents : bool array, shape (N, D)
        A DAG of high posterior. A node's parents beyond the number of candidates are held fixed.
    noise_priors : sequence of NoisePrior
        The noise models, with equal prior probabilities.
    """

    def __init__(
        self,
        data: RegressionData,
        penalties: Matrix,
        priorities: Matrix,
        parents: Mask,
        noise_priors: Sequence[NoisePrior] = (FREE_NOISE,),
    ) -> None:
        self._data, self._noise_priors = data, noise_priors
        node_count, width = penalties.shape
        count = min(int(np.clip(np.log2(PARENT_SET_COUNT / node_count), *CANDIDATE_COUNT_RANGE)), width)
        is_required = np.isneginf(penalties)
        penalties = np.where(is_required, np.inf, penalties)
        self._log_odds = screen_sources(data, penalties, min(count, data.max_parent_count))

        def rank_sources(scores: Matrix) -> Indices:
            return np.argsort(-np.where(np.isinf(penalties), -np.inf, scores), axis=1, kind="stable")

        ranking = rank_sources(np.where(priorities > 0, 1 + priorities, self._log_odds))
        self._nodes, self._candidates = np.arange(node_count)[:, None], ranking[:, :count]
        self._is_fixed = is_required | parents
        self._is_fixed[self._nodes, self._candidates] = is_required[self._nodes, self._candidates]
        self._penalties = penalties[self._nodes, self._candidates]

    def average_neighborhoods(self) -> Matrix:
        """Return the probability, shape (N, D), of each source if all other columns may be parents."""
        table = self._log_sums[-1]
        every_candidate = np.full((1, len(table)), table.shape[1] - 1)
        return self._merge_probabilities(
            parent_sets.compute_parent_probabilities(table, every_candidate)[0], expit(self._log_odds / 2)
        )

    def average_dags(
        self,
        rng: np.random.Generator,
        update_count: int,
        temperature: float = 1.0,
        order: Indices | None = None,
        fallback: Matrix | None = None,
    ) -> tuple[Matrix, float]:
        """Return the probability of each directed edge, shape (N, D), and that of the last noise model.

        The chains make about `update_count` node updates, with the log weights divided by `temperature`. The
        first starts from `order`, and the others from it after heating, to reach other modes. A source
        that is no candidate has the probability `fallback` wherever it precedes its target.
        """
        node_count, width = self._is_fixed.shape
        order = np.argsort(self._is_fixed[:, :node_count].sum(axis=1)) if order is None else order
        sweep_count = max(update_count // (CHAIN_COUNT * max(node_count, 25)), MIN_SWEEP_COUNT)
        # No edge is significant at the highest initial temperature.
        starts = np.geomspace(
            temperature, max(float(self._data.sample_counts.max()), temperature), CHAIN_COUNT
        )
        chains = [self._run_chain(rng, order, start, temperature, sweep_count) for start in starts]
        positions, allowed_sets, noise_models, log_weights = map(np.array, zip(*chains, strict=True))
        # A chain that ended in an inferior mode is discounted, on the scale of the variation within chains.
        weights = softmax(
            log_weights.mean(axis=1) / max(2 * float(np.median(log_weights.std(axis=1))), temperature)
        )
        state_weights = np.broadcast_to(weights[:, None] / log_weights.shape[1], log_weights.shape)

        probabilities = np.zeros(self._candidates.shape)
        for model, table in enumerate(self._log_sums):
            is_current = noise_models == model
            conditionals = parent_sets.compute_parent_probabilities(table, allowed_sets[is_current])
            probabilities += np.tensordot(state_weights[is_current], conditionals, 1)
        precedes = np.ones((node_count, width))
        precedes[:, :node_count] = sum(
            weight * (position[:, None] > position)
            for weight, position in zip(weights, positions[:, -1], strict=True)
        )
        others = precedes * (expit(self._log_odds / 2) if fallback is None else fallback)
        return self._merge_probabilities(probabilities, others), float(state_weights[is_current].sum())

    def _merge_probabilities(self, candidate_probabilities: Matrix, others: Matrix) -> Matrix:
        others[self._nodes, self._candidates] = candidate_probabilities
        return np.where(self._is_fixed, 1.0, others)

    def _run_chain(
        self,
        rng: np.random.Generator,
        order: Indices,
        initial_temperature: float,
        temperature: float,
        sweep_count: int,
    ) -> tuple[Matrix, Indices, Indices, Vector]:
        """Anneal for two thirds of the sweeps, and return states of the last third with their log weights."""
        node_count, width = self._is_fixed.shape
        sampled_count = sweep_count // 3
        inverse_temperatures = np.full(sweep_count, 1 / temperature)
        inverse_temperatures[:-sampled_count] = np.geomspace(
            1 / initial_temperature, 1 / temperature, sweep_count - sampled_count
        )
        # Regressors precede every node.
        initial = np.full(width, -1.0)
        initial[order] = np.sort(rng.random(node_count))
        positions = np.empty((sweep_count + 1, node_count))
        allowed_sets = np.empty(positions.shape, np.int64)
        positions[0] = initial[:node_count]
        allowed_sets[0] = (initial[self._candidates] < initial[self._nodes]) @ self._bits
        noise_models = np.empty(sweep_count + 1, np.int64)
        noise_models[0] = self._log_sums[:, self._nodes[:, 0], allowed_sets[0]].sum(axis=1).argmax()
        uniforms = rng.random((sweep_count, 2 * node_count + 1))
        log_weights = sample_orders(
            self._log_sums,
            self._neighbors,
            positions,
            allowed_sets,
            noise_models,
            inverse_temperatures,
            uniforms,
        )
        kept = np.arange(-sampled_count, 0, max(sampled_count // STATES_PER_CHAIN, 1))
        return positions[kept], allowed_sets[kept], noise_models[kept], log_weights[kept]

    @property
    def _bits(self) -> Indices:
        return 1 << np.arange(self._candidates.shape[1])

    @cached_property
    def _neighbors(self) -> Neighbors:
        node_count = len(self._nodes)
        bits = np.zeros(self._is_fixed.shape, np.int64)
        bits[self._nodes, self._candidates] = self._bits * np.isfinite(self._penalties)
        bits, is_fixed = bits[:, :node_count], self._is_fixed[:, :node_count]
        is_linked = (bits != 0) | is_fixed
        v, u = np.array(np.nonzero(is_linked | is_linked.T))
        gains = PRECEDENCE_GAIN * (is_fixed[v, u].astype(float) - is_fixed[u, v])
        return Neighbors(
            np.searchsorted(v, np.arange(node_count + 1)), u.copy(), bits[v, u], bits[u, v], gains
        )

    @cached_property
    def _log_sums(self) -> Matrix:
        """The tables of `sum_over_subsets`, shape (M, N, 2^K), under each noise model."""
        regressions, sample_counts = Regressions(self._data), self._data.sample_counts[:, None]
        regressions.add_parents(self._is_fixed)
        log_variances = parent_sets.tabulate_log_variances(
            regressions.compute_partial_covariances(np.hstack([self._candidates, self._nodes]))
        )
        deviances = sample_counts * log_variances + parent_sets.tabulate_penalties(self._penalties)
        deviances[:, np.bitwise_count(np.arange(deviances.shape[1])) > self._data.max_parent_count] = np.inf
        tables = []
        for means, spread in self._noise_priors:
            # The estimate of a log variance has the sampling variance 2/T.
            variances = spread**2 + 2 / sample_counts
            distances = 0 if means is None else (log_variances - means[:, None]) ** 2 / variances
            tables.append(parent_sets.sum_over_subsets(-(deviances + distances + np.log(variances)) / 2))
        return np.array(tables)
