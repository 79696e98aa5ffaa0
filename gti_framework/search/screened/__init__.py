"""The search for large graphs, which uses a root of the covariance and tests only screened pairs."""
