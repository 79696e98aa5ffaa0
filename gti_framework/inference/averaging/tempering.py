"""How much of a fit's excess deviance is model error, and how much is due to edges too weak to select."""

import copy
from typing import Any

from scipy.special import chdtri

from gti_framework.inference.fit_test import ACCEPTANCE_P_VALUE, compute_fit_test
from gti_framework.selection.candidate import Candidate

# True edges below the selection threshold raise the deviance too. They may explain this many edge penalties
# for each selected edge, and only the excess beyond that counts as model error.
WEAK_EDGE_DEVIANCE = 0.75
# They explain no dispersion at which the excess deviance equals the sampling error.
WEAK_EDGE_MAX_DISPERSION = 2.0
# The errors that mimic edges are this many times the mean squared model error, since a fit absorbs the
# largest ones as false edges.
MODEL_ERROR_FACTOR = 8.0
# Tempering leaves at least this effective sample size, below which strong edges are no longer ranked first.
MIN_TEMPERED_SAMPLE_COUNT = 30.0


def estimate_temperature(candidate: Candidate[Any]) -> float:
    """Return the divisor of the log-likelihood that allows for the model error of a Gaussian `candidate`."""
    dimensions, test = candidate.dimensions, compute_fit_test(candidate)
    if dimensions.exact or test.p_value is None:
        return 1.0
    weak_edge_deviance = WEAK_EDGE_DEVIANCE * candidate.criterion.edge_penalty * candidate.n_edges
    excess = test.statistic - max(test.dof + weak_edge_deviance, chdtri(test.dof, ACCEPTANCE_P_VALUE))
    temperature = 1 + MODEL_ERROR_FACTOR * excess / test.dof
    return float(max(min(temperature, dimensions.n_samples / MIN_TEMPERED_SAMPLE_COUNT), 1))


def discount_weak_edges(candidate: Candidate[Any]) -> Candidate[Any]:
    """Return `candidate` without its dispersion and allowance for model error, if weak edges explain them.

    The score cannot tell the two causes apart. The average over graphs includes the weak edges, and would
    count them twice. A directed graph keeps its allowance, since extra edges hide most of its model error.
    """
    criterion = candidate.criterion
    is_mild = criterion.constraints.penalty == "auto" and 1 < candidate.dispersion < WEAK_EDGE_MAX_DISPERSION
    if not (is_mild and candidate.dimensions.symmetric) or estimate_temperature(candidate) > 1:
        return candidate
    plain = type(criterion)(criterion.dimensions, criterion.constraints)
    return copy.replace(candidate, criterion=plain, terms=candidate.terms._replace(dispersion=1.0))
