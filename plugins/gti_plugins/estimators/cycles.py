"""Removal of the cycles that a continuous acyclicity constraint leaves."""

import numpy as np

import gti_framework as gti


def remove_cycles(shift: gti.Matrix) -> gti.Matrix:
    """Zero the weakest edge on a cycle of `shift`, in place, until no cycle is left. Return `shift`."""
    from scipy.sparse.csgraph import connected_components

    while True:
        component = connected_components(shift != 0, connection="strong")[1]
        on_cycle = (shift != 0) & (component[:, None] == component)
        if not on_cycle.any():
            return shift
        shift.flat[np.argmin(np.where(on_cycle, np.abs(shift), np.inf))] = 0
