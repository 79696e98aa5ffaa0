"""Douglas–Rachford splitting between the whitening manifold and the sparse matrices with a unit diagonal."""

import numpy as np

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.base.compiling import compiled
from gti_framework.search.whitening import tuning
from gti_framework.search.whitening.problem import Iterate, SparseFactorizationProblem
from gti_framework.search.whitening.tuning import DouglasRachfordSchedule
from gti_framework.selection.operation_budget import OperationBudget


def run_douglas_rachford(
    problem: SparseFactorizationProblem,
    start: Iterate,
    schedule: DouglasRachfordSchedule,
    operation_budget: OperationBudget,
) -> Iterate:
    """Run the reflection steps and the final projections of `schedule` from `start`."""
    manifold, noise, h, g = (
        problem.manifold,
        problem.noise,
        problem.manifold.column_scale,
        start.inverse_noise_std,
    )
    X, Z, Y = start.Z.copy(), start.Z, np.empty_like(start.Z)
    imbalance, weight = np.empty((2, len(X)))
    project = manifold.build_projector(X, schedule.relaxation)
    reflection_thresholds = (
        np.geomspace(schedule.initial_threshold, schedule.final_threshold, schedule.steps)
        if schedule.initial_threshold
        else np.zeros(schedule.steps)
    )
    projection_thresholds = min(schedule.final_threshold, problem.threshold) * np.geomspace(
        1, 1 / 2, schedule.projection_steps
    )
    for step, threshold in enumerate(np.concatenate([reflection_thresholds, projection_thresholds])):
        if operation_budget.time_budget.expired:
            break
        operation_budget.record_projection(len(X))
        if not (is_reflection_step := step < schedule.steps):
            X = Z
        if (
            not problem.symmetric
            and step % tuning.ROW_ASSIGNMENT_PERIOD == 0
            and manifold.is_rotation_invariant
        ):
            X = assign_rows(problem, X, Z, g, threshold)
        _shrink_entries(
            X,
            Y,
            imbalance,
            weight,
            *noise.get_scale_vectors(g, h),
            threshold,
            float(schedule.diagonal_rate),
            problem.allowed,
            problem.symmetric,
            problem.nonnegative,
        )
        Z = project(2 * Y - X if is_reflection_step else Y)
        X = X + schedule.relaxation * (Z - Y)
        g = noise.update_inverse_std(
            g, h, Z.diagonal(), imbalance, schedule, max(1 - step / max(schedule.steps, 1), 0)
        )
    return Iterate(Z, g)


def assign_rows(
    problem: SparseFactorizationProblem, X: Matrix, Z: Matrix, inverse_noise_std: Vector, threshold: float
) -> Matrix:
    """Permute and sign the rows of `X` by the assignment of the rows of `Z` that best fits the diagonal."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and only directed graphs need it

    magnitudes = np.abs(Z)
    if problem.noise.is_per_node:
        cost = -np.log(magnitudes + np.finfo(float).tiny)
    else:
        cost = (magnitudes - inverse_noise_std * problem.manifold.column_scale) ** 2 - np.minimum(
            magnitudes, threshold
        ) ** 2
    order = linear_sum_assignment(cost.T)[1]
    return X[order] * np.where(Z[order, np.arange(len(Z))] < 0, -1.0, 1.0)[:, None]


@compiled(allocates=False)
def _shrink_entries(
    X: Matrix,
    Y: Matrix,
    imbalance: Vector,
    weight: Vector,
    g: Vector,
    h: Vector,
    threshold: float,
    diagonal_rate: float,
    allowed: Mask,
    symmetric: bool,
    nonnegative: bool,
) -> None:
    """Write into `Y` the nonnegative garrote of `X`: each entry z times (1 − threshold²/z²)₊.

    If `symmetric`, each pair of entries is first projected onto the line on which A is symmetric. `imbalance`
    receives the relative change of each g that would reduce the distance to those lines.
    `weight` is a buffer.
    """
    n, squared_threshold = len(X), threshold * threshold
    for i in range(n):
        imbalance[i], weight[i] = 0.0, 1 / 4
    for i in range(n):
        Y[i, i] = X[i, i] + diagonal_rate * (g[i] * h[i] - X[i, i])
        for j in range(i if symmetric else n):
            if j == i:
                continue
            entry = mirror = X[i, j]
            if symmetric:
                a, b = g[i] * h[j], g[j] * h[i]
                common = (a * X[i, j] + b * X[j, i]) / (a * a + b * b)
                entry, mirror = a * common, b * common
            square = (entry * entry + mirror * mirror) / 2
            shrinkage = 0.0
            if square > squared_threshold and allowed[i, j] and not (nonnegative and entry > 0):
                shrinkage = 1 - squared_threshold / square
            Y[i, j] = shrinkage * entry
            if symmetric:
                Y[j, i] = shrinkage * mirror
                imbalance[i] += Y[i, j] * (X[i, j] - entry)
                imbalance[j] += Y[j, i] * (X[j, i] - mirror)
                weight[i] += Y[i, j] * entry
                weight[j] += Y[j, i] * mirror
    for i in range(n):
        imbalance[i] /= weight[i]
