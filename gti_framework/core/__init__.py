"""Components, the registry, hooks, settings, problems and `Estimate`."""
