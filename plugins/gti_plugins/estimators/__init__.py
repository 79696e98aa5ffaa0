"""Baseline estimators for comparison with covariance matching, one per module."""
