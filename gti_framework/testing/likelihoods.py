"""Finite-difference checks of a model's likelihood and of its sparse forms."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.data.base import Data
from gti_framework.data.moments import Moments
from gti_framework.models.base import Model
from gti_framework.search.screened.parameterization import PrecisionParameterization
from gti_framework.selection.likelihood import Edges, Evaluation, Likelihood
from gti_framework.testing.rules import prefix_errors, require_that

# The step of central differences, relative to the largest weight, and the relative error that is accepted.
# Both allow for a loss whose other parameters are optimized only approximately.
RELATIVE_STEP, RELATIVE_TOLERANCE = 1e-3, 0.03
# An evaluation is repeated at most this often, until the loss changes by less than the tolerance.
MAX_EVALUATION_COUNT, LOSS_TOLERANCE = 500, 1e-13
# At most this many pairs are differentiated.
MAX_PAIR_COUNT = 30
# Without an implied covariance, the Hessian approximates the information only if the loss is below
# MAX_MATCHED_LOSS, and then only to this relative error.
MAX_MATCHED_LOSS, SAMPLED_TOLERANCE = 0.01, 0.3


class _UnconvergedError(Exception):
    """The loss keeps changing at a fixed shift, as with an unidentified latent factor."""


def check_likelihood(model: Model, data: Data, shift: Matrix) -> None:
    """Check the loss, gradient and information of `model.likelihood(data)` near the fitted `shift`."""
    if (likelihood := model.likelihood(data)) is not None:
        with suppress(_UnconvergedError):
            _check_derivatives(model, likelihood, data, shift)


def _check_derivatives(model: Model, likelihood: Likelihood, data: Data, shift: Matrix) -> None:
    shift = shift / likelihood.weight_units
    fitted = likelihood.at(shift)
    require_that(
        isinstance(fitted, Evaluation), f"`at` must return an Evaluation, not {type(fitted).__name__}"
    )
    if not math.isfinite(fitted.loss):
        return
    edges, step = _select_pairs(likelihood), RELATIVE_STEP * (np.abs(shift).max() or 1.0)
    # The gradient vanishes on the edges of the fit, so move away from it, by a different amount on each pair.
    offset = likelihood.spread(30 * step * np.random.default_rng(0).uniform(-1, 1, len(edges[0])), edges)
    _check_gradient(likelihood, shift + offset, edges, step)
    _check_information_shape(fitted, edges)

    covariance, tolerance = fitted.findings().get("covariance"), SAMPLED_TOLERANCE
    if isinstance(data, Moments) and covariance is not None:
        # If the model matches the data exactly, the loss is zero and its Hessian is the Fisher information.
        likelihood = model.likelihood(Moments(covariance, data.n_samples, data.mean)) or likelihood
        fitted, tolerance = _evaluate_at(likelihood, shift), RELATIVE_TOLERANCE
        require_that(
            abs(fitted.loss) < 1e-3 or likelihood.n_moments > likelihood.n_covariances + likelihood.n_nodes,
            f"`loss` must be 0 on the covariance that `findings` reports, but it is {fitted.loss:.3g}",
        )
    if fitted.loss < MAX_MATCHED_LOSS:
        information = fitted.information(edges, edges)
        hessian = _compute_differences(
            lambda S: _evaluate_at(likelihood, S).gradient[edges], likelihood, shift, edges, step
        )
        _require_match("`information`", information, hessian, "the Hessian of `loss` at a match", tolerance)


def check_sparse_form(form: PrecisionParameterization, data: Moments) -> None:
    """Check the derivatives that `form.rows` returns against ½ tr(aᵀb), at a random graph and gains."""
    from scipy.sparse import csr_array

    n, rng, step = len(data.nodes), np.random.default_rng(0), 1e-5
    root, gains = rng.standard_normal((n, 3)), rng.uniform(0.5, 2, n)
    if isinstance(form.gains, str) and form.gains == "shared":
        gains = np.full(n, gains[0])
    lower = np.tril(rng.uniform(-1, 1, (n, n)), -1) / n
    A = np.eye(n) - lower - form.symmetric * lower.T

    def compute_half_trace(A: Matrix, gains: Vector) -> float:
        return float(np.vdot(*form.rows(csr_array(A), gains, root)[2:4])) / 2

    with prefix_errors("its sparse form"):
        terms = form.rows(csr_array(A), gains, root)
        has_shapes = len(terms) == 5 and all(np.shape(term) == root.shape for term in terms)
        require_that(has_shapes, "`rows` must return five arrays with the shape of `root`")
        x, u, a, b, _ = terms
        expected = compute_half_trace(A, gains * (1 + step)) - compute_half_trace(A, gains * (1 - step))
        _require_match("Σ aᵢ·bᵢ", float(np.vdot(a, b)), expected / (2 * step), "the derivative by log g")
        if form.symmetric:
            change = step * (lower + lower.T)
            expected = compute_half_trace(A - change, gains) - compute_half_trace(A + change, gains)
            derivative = -float(np.vdot(lower + lower.T, u @ x.T))
            _require_match("−(uᵢ·xⱼ + uⱼ·xᵢ)", derivative, expected / (2 * step), "the derivative by S[i, j]")


def _evaluate_at(likelihood: Likelihood, shift: Matrix) -> Evaluation:
    """Evaluate `likelihood` at `shift` until the loss converges. A call may resume an inner iteration."""
    evaluation = likelihood.at(shift)
    for _ in range(MAX_EVALUATION_COUNT):
        previous_loss, evaluation = evaluation.loss, likelihood.at(shift)
        if not abs(evaluation.loss - previous_loss) > LOSS_TOLERANCE:
            return evaluation
    raise _UnconvergedError


def _select_pairs(likelihood: Likelihood) -> Edges:
    rows, columns = likelihood.edges_of(~np.eye(likelihood.n_nodes, dtype=bool))
    selected = np.sort(np.random.default_rng(0).permutation(len(rows))[:MAX_PAIR_COUNT])
    return rows[selected], columns[selected]


def _compute_differences(
    function: Callable[[Matrix], float | Vector],
    likelihood: Likelihood,
    shift: Matrix,
    edges: Edges,
    step: float,
) -> Matrix:
    """Return the central differences of `function` with respect to the weights of `edges`, one per row."""
    changes = [likelihood.spread(weights, edges) for weights in step * np.eye(len(edges[0]))]
    return np.array([function(shift + change) - function(shift - change) for change in changes]) / (2 * step)


def _check_gradient(likelihood: Likelihood, shift: Matrix, edges: Edges, step: float) -> None:
    expected = _compute_differences(
        lambda S: _evaluate_at(likelihood, S).loss, likelihood, shift, edges, step
    )
    # The model may exclude some of these graphs, such as those with a cycle.
    if not (is_finite := np.isfinite(expected)).any():
        return
    gradient = _evaluate_at(likelihood, shift).gradient
    require_that(np.shape(gradient) == shift.shape, f"`gradient` must have shape {shift.shape}")
    expected, forward, backward = (
        expected[is_finite],
        gradient[edges][is_finite],
        gradient.T[edges][is_finite],
    )
    if not likelihood.symmetric and not _is_close(forward, expected):
        message = "`gradient` is transposed: gradient[i, j] is the derivative by the edge j → i"
        require_that(not _is_close(backward, expected), message)
    _require_match("`gradient`", forward, expected, "the numerical derivative of `loss`")


def _check_information_shape(evaluation: Evaluation, edges: Edges) -> None:
    count, information = len(edges[0]), evaluation.information(edges, edges)
    require_that(np.shape(information) == (count, count), "`information` must have a row and column per edge")
    spectrum = np.linalg.eigvalsh(information)
    is_semidefinite = _is_close(information.T, information) and spectrum[0] >= -1e-6 * np.abs(spectrum).max()
    require_that(is_semidefinite, "`information` must be symmetric and positive semidefinite")
    last_row = evaluation.information((edges[0][-1:], edges[1][-1:]), edges)
    require_that(
        np.shape(last_row) == (1, count) and _is_close(last_row, information[-1:]),
        "`information` must have a row for each edge of `rows` and a column for each edge of `columns`",
    )


def _is_close(
    actual: Matrix | float, expected: Matrix | float, tolerance: float = RELATIVE_TOLERANCE
) -> bool:
    return bool(np.linalg.norm(np.subtract(actual, expected)) <= tolerance * np.linalg.norm(expected))


def _require_match(
    name: str,
    actual: Matrix | float,
    expected: Matrix | float,
    reference: str,
    tolerance: float = RELATIVE_TOLERANCE,
) -> None:
    """Require that `actual` is close to `expected`, and name a wrong sign or factor if that explains it."""
    if not np.isfinite(expected).all() or _is_close(actual, expected, tolerance):
        return
    require_that(np.isfinite(actual).all(), f"{name} must be finite")
    factor = np.vdot(actual, expected) / np.vdot(expected, expected)
    if _is_close(actual, factor * np.asarray(expected), tolerance):
        require_that(factor > 0, f"{name} has the wrong sign: it is {factor:.2g} times {reference}")
        require_that(False, f"{name} has the wrong scale: it is {factor:.2g} times {reference}")
    error = np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected)
    require_that(False, f"{name} differs from {reference} by {error:.0%}")
