"""Optimization problems, their dispatch to solvers, verification and relaxations."""
