"""Kernels that search the whitening matrices of a covariance for a sparse one."""
