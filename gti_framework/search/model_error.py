"""The second pass of a search, which selects edges again with an allowance for model error in each pair."""

from collections.abc import Callable
from typing import Any

from gti_framework.inference.fit_test import compute_fit_test, passes_fit_test
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.criterion import InformationCriterion
from gti_framework.selection.model_error import ModelErrorAllowance


def has_model_error(candidate: Candidate[Any]) -> bool:
    """Return whether `candidate`, the best of a first pass under `penalty="auto"`, shows model error."""
    low, high = candidate.criterion.dispersion_bounds
    if low == high:
        return False
    # The allowance of an undirected graph is bounded by its dispersion, so at 1 it would change nothing.
    is_testable = not candidate.dimensions.symmetric and compute_fit_test(candidate).p_value is not None
    return candidate.dispersion > low or (is_testable and not passes_fit_test(candidate))


def run_second_pass[C: Candidate[Any]](
    pilot: C,
    allowance: ModelErrorAllowance,
    rescore: Callable[[C, InformationCriterion], C],
    improve: Callable[[C], C],
) -> C:
    """Return the best graph near `pilot` under `allowance`.

    `rescore` makes a criterion the search's own and applies it to a candidate. `improve` minimizes it.
    """

    def apply_allowance(candidate: C) -> C:
        # The allowance differs between models, so only the score of `pilot` is comparable with theirs.
        base_score = pilot.terms.base - candidate.terms.two_cycles
        criterion = pilot.criterion.with_allowance(allowance, candidate.loss, candidate.edges, base_score)
        return rescore(candidate, criterion)

    # The dispersion scales the standard errors, so it is estimated again from the final graph.
    return apply_allowance(improve(apply_allowance(pilot)))
