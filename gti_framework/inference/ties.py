"""Candidates that the data support as well as the best one."""

from collections.abc import Iterable

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.selection.candidate import Candidate

# A score difference of 2 is a Bayes factor of e.
TIE_MARGIN = 2.0
MAX_ALTERNATIVES = 10
# Two shifts are the same graph if no weight differs by this fraction of the largest.
DISTINCT_WEIGHT_TOLERANCE = 0.05


def are_distinct(first: Matrix, second: Matrix) -> bool:
    """Return whether the shifts `first` and `second` are different graphs."""
    scale = max(np.abs(first).max(), np.abs(second).max())
    return bool(np.abs(first - second).max() > DISTINCT_WEIGHT_TOLERANCE * scale)


def is_tied(candidate: Candidate, best: Candidate) -> bool:
    """Return whether `candidate` has a lower `base_score` than `best`, or an equal one and no more edges.

    Any match of exact moments ties, unless the model is saturated and so matches any moments.
    """
    likelihood = candidate.likelihood
    if likelihood.exact and not likelihood.universal and candidate.point.loss <= likelihood.resolution:
        return True
    margin = TIE_MARGIN if candidate.n_edges <= best.n_edges else -TIE_MARGIN
    return candidate.base_score <= best.base_score + margin


def find_alternatives(best: Candidate, candidates: Iterable[Candidate]) -> list[Matrix]:
    """Return the distinct shifts among `candidates` that tie with `best`, in the data's units."""
    shifts = [best.shift * best.likelihood.weight_units]
    for candidate in sorted(candidates, key=lambda other: other.score):
        shift = candidate.shift * candidate.likelihood.weight_units
        if is_tied(candidate, best) and all(are_distinct(shift, other) for other in shifts):
            shifts.append(shift)
    return shifts[1 : MAX_ALTERNATIVES + 1]
