"""Scaling of a covariance or precision matrix to a unit diagonal."""

import numpy as np

import gti_framework as gti


def normalize_diagonal(covariance: gti.Matrix) -> gti.Matrix:
    deviations = np.sqrt(np.diag(covariance))
    return covariance / np.outer(deviations, deviations)
