"""What is computed once a graph is chosen: standard errors, the fit test, group weights and directions."""
