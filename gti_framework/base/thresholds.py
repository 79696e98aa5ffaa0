"""Reporting thresholds that summaries and figures share. None of them affects a fit."""

from statistics import NormalDist

SIGNIFICANCE_LEVEL = 0.05
# The half-width of a 95% interval, in standard errors.
CRITICAL_Z = NormalDist().inv_cdf(1 - SIGNIFICANCE_LEVEL / 2)
# An edge is reported as stable from this bootstrap frequency on, and as unstable below the second.
STABLE_FREQUENCY, UNSTABLE_FREQUENCY = 0.9, 0.5
# A centrality index is stable in a subsample if it has at least this correlation with its full-data value.
STABLE_CORRELATION = 0.7
