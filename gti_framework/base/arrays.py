"""Array type aliases, and validation of user-supplied arrays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gti_framework.base.errors import InputError

type Matrix = NDArray[np.floating[Any]]
type Vector = NDArray[np.floating[Any]]
type Indices = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool_]

# Relative tolerance for the symmetry and semidefiniteness of a matrix that was saved with few digits.
SAVED_MATRIX_TOLERANCE = 1e-3
CHUNK_SIZE = 2**18


def to_readonly_array(values: ArrayLike, description: str, ndim: int | None = None) -> Matrix:
    """Return a read-only float64 copy of `values`, which must be real, finite and have `ndim` axes.

    `description` names the array in error messages.
    """
    try:
        if np.iscomplexobj(values):
            raise TypeError("complex numbers are not supported")
        array = np.array(values, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{description} must hold real numbers: {error}") from None
    if ndim is not None and array.ndim != ndim:
        raise InputError(
            f"{description} must be a {'vector' if ndim == 1 else 'matrix'}, not of shape {array.shape}"
        )
    if not np.isfinite(array).all():
        position = ", ".join(str(index + 1) for index in np.argwhere(~np.isfinite(np.atleast_1d(array)))[0])
        raise InputError(f"{description} has a missing or infinite value at position ({position})")
    array.flags.writeable = False
    return array


def to_symmetric_matrix(values: ArrayLike, description: str) -> Matrix:
    """Return the symmetric part of `values`, read-only; raise if the asymmetry exceeds rounding error."""
    matrix = to_readonly_array(values, description, ndim=2)
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(
            f"{description} must be square, but has {matrix.shape[0]} rows and {matrix.shape[1]} columns"
        )
    diagonal_scale = np.sqrt(np.abs(np.diag(matrix)))
    scale = (
        np.outer(diagonal_scale, diagonal_scale) if diagonal_scale.all() else np.abs(matrix).max(initial=0)
    )
    asymmetry = np.abs(matrix - matrix.T)
    if (asymmetry > SAVED_MATRIX_TOLERANCE * scale).any():
        i, j = np.unravel_index(np.argmax(asymmetry - SAVED_MATRIX_TOLERANCE * scale), asymmetry.shape)
        raise InputError(
            f"{description} is not symmetric: entry ({i + 1}, {j + 1}) "
            f"and its transpose differ by {asymmetry[i, j]:.3g}"
        )
    return to_readonly_array(matrix / 2 + matrix.T / 2, description)


def find_nonzero(values: Mask | Matrix) -> tuple[Indices, ...]:
    """`np.nonzero`, several times as fast, and with no temporary of the array's size."""
    flat = values.reshape(-1)
    found = [
        start + np.flatnonzero(flat[start : start + CHUNK_SIZE] != 0)
        for start in range(0, flat.size, CHUNK_SIZE)
    ]
    return np.unravel_index(np.concatenate([np.zeros(0, int), *found]), values.shape)
