"""The part of a result's predictor that is estimated by cross-validation."""

from dataclasses import dataclass

from gti_framework.base.arrays import Matrix, Vector


@dataclass(frozen=True, eq=False)
class Calibration:
    """The covariance used for prediction, and the distribution of its held-out residuals.

    Attributes
    ----------
    covariance : array, shape ((L + 1)·N, (L + 1)·N), or None
        Of a row and its L lags. None if it equals the covariance that the graph implies.
    sample_weight : float
        The weight of the sample covariance in `covariance`; the rest is on the implied one.
    residual_scales : array, shape (N,)
        The root mean square of each node's standardized held-out residuals.
    thresholds, tail_probabilities : arrays, shape (K,)
        The fraction `tail_probabilities[k]` of the rescaled residuals exceeds `thresholds[k]` in magnitude.
    """

    covariance: Matrix | None
    sample_weight: float
    residual_scales: Vector
    thresholds: Vector
    tail_probabilities: Vector
