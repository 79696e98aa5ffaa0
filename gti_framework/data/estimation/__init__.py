"""Estimation of moments from rows: missing values, outliers, effective sample size and low rank."""
