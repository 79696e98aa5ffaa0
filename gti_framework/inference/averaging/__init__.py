"""Bayesian model averaging over graphs: the posterior probabilities of edges and of their directions."""
