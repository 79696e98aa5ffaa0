"""Posterior probabilities of edges, and their deferred evaluation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector

# The direction of an edge is `determined` if it has at least this probability, given the adjacency.
DETERMINED_PROBABILITY = 0.95


@dataclass(frozen=True, eq=False)
class EdgeProbabilities:
    """The posterior probabilities of K candidate pairs.

    Two nodes form one pair at lag 0, in either order. At a positive lag each ordered pair is listed.

    Attributes
    ----------
    lags, targets, sources : int arrays, shape (K,)
        The pairs. A pair that is not listed is forbidden, or was screened out of a wide table.
    adjacency : array, shape (K,)
        The probability that an edge joins the pair, in either direction.
    forward, reverse : arrays, shape (K,), optional
        The probabilities of source → target and of target → source, given the adjacency; None if the model is
        undirected. Their sum exceeds 1 by the probability of a 2-cycle.
    """

    lags: Indices
    targets: Indices
    sources: Indices
    adjacency: Vector
    forward: Vector | None = None
    reverse: Vector | None = None

    def map_nodes(self, positions: Indices) -> Self:
        """Return the same probabilities with node k renumbered to `positions[k]`."""
        return replace(self, targets=positions[self.targets], sources=positions[self.sources])

    def get_adjacency(self, targets: Indices, sources: Indices, lag: int = 0) -> Vector:
        """Return the adjacency probability of each pair of `targets` and `sources` at `lag`, or 0."""
        return self._look_up(self.adjacency, self.adjacency, targets, sources, lag)

    def find_determined(self, shift: Matrix) -> Mask:
        """Return the edges of the directed `shift`, shape (N, N), whose direction is determined."""
        determined, (targets, sources) = np.zeros(shift.shape, bool), np.nonzero(shift)
        if self.forward is not None and self.reverse is not None:
            direction = self._look_up(self.forward, self.reverse, targets, sources)
            determined[targets, sources] = direction >= DETERMINED_PROBABILITY
        return determined

    def _look_up(
        self, forward: Vector, reverse: Vector, targets: Indices, sources: Indices, lag: int = 0
    ) -> Vector:
        from scipy.sparse import csr_array

        if not len(targets):
            return np.zeros(0)
        at_lag = self.lags == lag
        pairs = self.targets[at_lag], self.sources[at_lag]
        shape = (1 + int(np.concatenate([*pairs, targets, sources]).max()),) * 2
        matrix = csr_array((forward[at_lag], pairs), shape)
        if not lag:
            matrix += csr_array((reverse[at_lag], pairs[::-1]), shape)
        return matrix[targets, sources]


class Deferred[T]:
    """A value that `compute` returns on first use. Pickling evaluates it, as `compute` may be a closure."""

    def __init__(self, compute: Callable[[], T]) -> None:
        self._compute: Callable[[], T] | None = compute

    def get_value(self) -> T:
        if (compute := self._compute) is not None:
            self._value, self._compute = compute(), None
        return self._value

    def map_value[U](self, transform: Callable[[T], U]) -> Deferred[U]:
        """Return the deferred result of `transform` on this value."""
        return Deferred(lambda: transform(self.get_value()))

    def __getstate__(self) -> dict[str, Any]:
        self.get_value()
        return vars(self)
