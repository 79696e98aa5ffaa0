"""Repeated fits on subsets of one table's rows, and permutation tests."""
