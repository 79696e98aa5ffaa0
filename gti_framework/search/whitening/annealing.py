"""Simulated annealing over Givens rotations of two rows, which keep the iterate on the whitening manifold."""

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.base.compiling import compiled
from gti_framework.search.whitening import tuning
from gti_framework.search.whitening.problem import Iterate, SparseFactorizationProblem
from gti_framework.search.whitening.tuning import AnnealingSchedule
from gti_framework.selection.operation_budget import OperationBudget

MAX_FLOAT32 = np.finfo(np.float32).max


def run_annealing(
    problem: SparseFactorizationProblem,
    start: Iterate,
    sweep_count: int,
    schedule: AnnealingSchedule,
    rng: np.random.Generator,
    operation_budget: OperationBudget,
) -> Iterate:
    """Minimize a smoothed edge count of a directed graph, decreasing the temperature and the width."""
    Z, inverse_noise_std, h = (
        start.Z.astype(np.float32),
        start.inverse_noise_std,
        problem.manifold.column_scale,
    )
    widths = np.geomspace(
        schedule.width,
        min(schedule.width, (problem.threshold + tuning.EDGE_THRESHOLD_RANGE[0]) / 2),
        sweep_count,
    )
    temperatures = np.geomspace(schedule.temperature, schedule.cooling * schedule.temperature, sweep_count)
    cost_parameters = np.float32(schedule.slope), np.float32(schedule.diagonal), problem.noise.is_per_node
    for first_sweep in range(0, sweep_count, tuning.ANNEALING_BATCH_SIZE):
        if operation_budget.time_budget.expired:
            break
        batch = slice(first_sweep, first_sweep + tuning.ANNEALING_BATCH_SIZE)
        _run_sweeps(
            Z,
            (inverse_noise_std * h).astype(np.float32),
            *cost_parameters,
            widths[batch],
            temperatures[batch],
            int(rng.integers(2**31)),
        )
        if not problem.noise.is_known:
            inverse_noise_std = problem.noise.pool_inverse_std(
                np.maximum(np.abs(Z.diagonal()), tuning.MIN_DIAGONAL) / h
            )
    return Iterate(Z * np.where(Z.diagonal() < 0, -1.0, 1.0)[:, None], inverse_noise_std)


@compiled(allocates=False, fastmath=True)
def _compute_smooth_indicator(z: np.float32, squared_width: np.float32) -> np.float32:
    return z * z / (z * z + squared_width)


@compiled(allocates=False, fastmath=True)
def _compute_edge_cost(z: np.float32, squared_width: np.float32, slope: np.float32) -> np.float32:
    """Return the cost of an off-diagonal entry; `slope` gives a gradient where the indicator is flat."""
    return _compute_smooth_indicator(z, squared_width) + slope * abs(z)


@compiled(allocates=False, fastmath=True)
def _compute_diagonal_cost(
    z: np.float32,
    target: np.float32,
    has_free_diagonal: bool,
    squared_width: np.float32,
    slope: np.float32,
    diagonal_weight: np.float32,
) -> np.float32:
    """Penalize the distance of a diagonal entry from `target` or, if it is free, its closeness to zero."""
    one, magnitude = np.float32(1), abs(z)
    if has_free_diagonal:
        return one - _compute_smooth_indicator(z, squared_width) - slope * magnitude
    shortfall = np.maximum(one - magnitude / target, np.float32(0))
    return (
        diagonal_weight * _compute_smooth_indicator(magnitude - target, diagonal_weight * squared_width)
        + slope * shortfall**2
    )


@compiled(fastmath=True)
def _run_sweeps(
    Z: Matrix,
    targets: Vector,
    slope: np.float32,
    diagonal_weight: np.float32,
    has_free_diagonal: bool,
    widths: Vector,
    temperatures: Vector,
    seed: int,
) -> None:
    """For each adjacent pair of rows of `Z`, apply a rotation that zeroes an entry, by Boltzmann sampling."""
    np.random.seed(seed)  # noqa: NPY002  (numba's own generator; NumPy's is untouched)
    n = len(Z)
    upper, lower = np.empty(n, np.float32), np.empty(n, np.float32)
    cosines, sines = np.empty(n + 1, np.float32), np.empty(n + 1, np.float32)
    costs, weights = np.empty(n + 1, np.float32), np.empty(2 * n + 2)
    for sweep in range(len(widths)):
        squared_width = np.float32(widths[sweep] ** 2)
        for i in range(n):
            random_row = np.random.randint(n)  # noqa: NPY002
            for j in range(n):
                is_adjacent = Z[i, j] ** 2 > squared_width and (j > i or Z[j, i] ** 2 <= squared_width)
                if j == i or not (is_adjacent or j == random_row):
                    continue
                active_count, angle_count = 0, 1
                cosines[0], sines[0] = 1, 0
                for t in range(n):
                    squared_length = Z[i, t] ** 2 + Z[j, t] ** 2
                    if squared_length > 2 * slope * squared_width:
                        if t != i and t != j:
                            upper[active_count], lower[active_count] = Z[i, t], Z[j, t]
                            active_count += 1
                        if squared_length > squared_width:
                            length = np.sqrt(squared_length)
                            cosines[angle_count], sines[angle_count] = Z[i, t] / length, Z[j, t] / length
                            angle_count += 1
                for a in range(angle_count):
                    costs[a] = 0
                for t in range(active_count):
                    u, v = upper[t], lower[t]
                    for a in range(angle_count):
                        c, s = cosines[a], sines[a]
                        costs[a] += _compute_edge_cost(
                            c * u + s * v, squared_width, slope
                        ) + _compute_edge_cost(c * v - s * u, squared_width, slope)

                # Each angle gives two candidates: the rotation, and the rotation with its rows swapped.
                min_cost = MAX_FLOAT32
                for a in range(angle_count):
                    c, s = cosines[a], sines[a]
                    for is_swapped in range(2):
                        cost = (
                            costs[a]
                            + _compute_diagonal_cost(
                                c * Z[i, i] + s * Z[j, i],
                                targets[i],
                                has_free_diagonal,
                                squared_width,
                                slope,
                                diagonal_weight,
                            )
                            + _compute_diagonal_cost(
                                c * Z[j, j] - s * Z[i, j],
                                targets[j],
                                has_free_diagonal,
                                squared_width,
                                slope,
                                diagonal_weight,
                            )
                            + _compute_edge_cost(c * Z[i, j] + s * Z[j, j], squared_width, slope)
                            + _compute_edge_cost(c * Z[j, i] - s * Z[i, i], squared_width, slope)
                        )
                        weights[2 * a + is_swapped], min_cost = cost, min(min_cost, cost)
                        c, s = -s, c
                total = 0.0
                for k in range(2 * angle_count):
                    excess = (weights[k] - min_cost) / temperatures[sweep]
                    if excess < 10:
                        total += np.exp(-excess)
                    weights[k] = total
                draw, k = total * np.random.random(), 0  # noqa: NPY002
                while weights[k] < draw:
                    k += 1
                if k:
                    c, s = cosines[k // 2], sines[k // 2]
                    if k % 2:
                        c, s = -s, c
                    for t in range(n):
                        Z[i, t], Z[j, t] = c * Z[i, t] + s * Z[j, t], c * Z[j, t] - s * Z[i, t]
