"""Edge orientation from non-Gaussian noise: the last stage of a directed fit."""
