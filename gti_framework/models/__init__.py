"""The `Model` class, the covariance-matching estimator and the built-in models."""
