"""The spike-and-slab prior on edges, whose density and slab variance are estimated by empirical Bayes."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.likelihood import Edges

EM_ITERATIONS = 30
# The pairs of a very small graph are too few to estimate the density, and at a density of ½ the complete
# DAGs would outweigh a collider.
MAX_DENSITY = 1 / 3


class EdgePrior(NamedTuple):
    """A pair has an edge with probability `density`, and then a z-score of variance 1 + `slab_variance`."""

    density: float
    slab_variance: float

    @classmethod
    def from_edge_count(cls, edge_count: float, pair_count: float, slab_variance: float) -> Self:
        return cls(min((edge_count + 1) / (pair_count + 2), MAX_DENSITY), slab_variance)

    @classmethod
    def from_statistics(cls, present: Vector, absent: Vector, pair_count: int, sample_count: float) -> Self:
        """Estimate the prior from the χ² statistics of the `present` edges and of the `absent` pairs.

        The slab variance is the mean statistic of the present edges, at most that of the unit-information
        prior for `sample_count` samples. The density is the EM fixed point among `pair_count` pairs; those
        without a statistic count as absent.
        """
        selected = present[np.isfinite(present)]
        slab_variance = float(np.clip(selected.mean() if selected.size else np.inf, 1, max(sample_count, 1)))
        statistics, edge_count = np.concatenate([present, absent]), float(present.size)
        for _ in range(EM_ITERATIONS):
            prior = cls.from_edge_count(edge_count, pair_count, slab_variance)
            previous_count, edge_count = edge_count, float(prior.compute_probabilities(statistics).sum())
            if math.isclose(edge_count, previous_count, rel_tol=0.01):
                break
        return prior

    @property
    def shrinkage(self) -> float:
        """The factor on a χ² statistic in twice the log Bayes factor."""
        return self.slab_variance / (1 + self.slab_variance)

    @property
    def penalty(self) -> float:
        """The shrunken statistic at which an edge has probability ½."""
        return math.log1p(self.slab_variance) + 2 * math.log(1 / self.density - 1)

    def compute_probabilities(self, statistics: Any) -> Any:
        """Return the probabilities of edges with these χ² `statistics`, each given all other edges."""
        return expit((self.shrinkage * statistics - self.penalty) / 2)


def compute_pair_dispersions(candidate: Candidate[Any], extra_penalties: Matrix) -> Matrix:
    """Return the factor by which each pair's χ² statistic exceeds its nominal size, if it has no edge.

    It is the factor by which the criterion of `candidate` raises the pair's threshold with `extra_penalties`:
    ∞ if the pair is forbidden, and 0 if it is required. A `penalty` below 1 asks for more edges, and does not
    make them more probable.
    """
    factors = np.maximum(1 + extra_penalties / candidate.criterion.edge_penalty, 0)
    return max(candidate.dispersion, 1) * factors


def compute_effect_probabilities(candidate: Candidate[Any], pairs: Edges) -> Vector | float:
    """Return the probability that each of `pairs` has a direct effect, from the `edge_evidence` alone.

    Such an effect, with prior odds of 1/N, is an edge whose weight in the likelihood may be zero. It is thus
    a second component of the prior, which the pair's statistic does not weigh against.
    """
    constraints = candidate.criterion.constraints
    if constraints.edge_evidence is None:
        return 0.0
    absences = expit(np.log(candidate.dimensions.n_nodes) - constraints.edge_evidence / 2)
    absences[constraints.forbidden] = 1
    return 1 - absences[pairs] * absences.T[pairs]


def scale_statistics(statistics: Matrix, dispersions: Matrix) -> Matrix:
    """Return `statistics` divided by the `dispersions` of their pairs; ∞ for a required pair."""
    return np.divide(statistics, dispersions, out=np.full(statistics.shape, np.inf), where=dispersions > 0)
