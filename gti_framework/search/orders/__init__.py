"""Kernels that search node orders for the best DAG."""
