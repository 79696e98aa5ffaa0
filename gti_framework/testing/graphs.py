"""Conformance checks for estimators and models."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from gti_framework.api.calls import fit
from gti_framework.base.arrays import Matrix
from gti_framework.base.errors import ConfigError, GTIError, InputError
from gti_framework.core.budget import Budget
from gti_framework.core.components import Context, Estimator
from gti_framework.core.estimate import Estimate, FitTest
from gti_framework.data.base import Data, FilterMatrix
from gti_framework.data.moments import Moments
from gti_framework.data.samples import Samples
from gti_framework.io.config import gather_settings
from gti_framework.models.base import Model
from gti_framework.optimization.dispatch import Dispatcher
from gti_framework.results.result import Result
from gti_framework.testing.likelihoods import check_likelihood, check_sparse_form
from gti_framework.testing.options import check_own_options, check_shared_options
from gti_framework.testing.rules import (
    call_silently,
    check_declaration,
    prefix_errors,
    require_that,
    require_unmodified,
)

SAMPLE_COUNT = 5000
# The test data need not follow the component's model, so its standard errors may be off by this factor.
STDERR_FACTOR = 3
# Six nodes, not in topological order, with two colliders, so that the covariance determines orientations.
PLANTED_EDGES = {(3, 0): 0.45, (5, 0): 0.35, (0, 4): 0.4, (1, 4): 0.3, (4, 2): 0.35}


def check_estimator(estimator: Any, data: Data | None = None, truth: Matrix | None = None) -> None:
    """Check that an estimator prints nothing, is deterministic, and recovers a small planted graph.

    Its `Estimate` must be well-formed, and any standard errors must match the sampling error.

    Parameters
    ----------
    estimator : Estimator, or its class
        The component to check.
    data : Data, optional
        By default, each type of data that it accepts, simulated from a six-node SEM with positive weights.
    truth : array, shape (N, N), optional
        The graph that generated `data`. Its edges must get twice the mean weight of the other pairs.
    """
    part = check_declaration(estimator, Estimator, Data)
    with prefix_errors(part.name):
        require_that(part.recovers in ("weights", "shape", "support"), "`recovers` has an unknown value")
        _check_fits(part, {"estimator": part}, _make_planted_cases() if data is None else [(data, truth)])


def check_model(
    model: Any, data: Data | None = None, truth: Matrix | None = None, unused_options: Collection[str] = ()
) -> None:
    """Check a model's derivatives numerically, that it applies its options, and its fits.

    The fits, with and without refinement, must pass the checks of `check_estimator`.

    Parameters
    ----------
    model : Model, or its class
        The component to check.
    data : Data, optional
        By default, each type of data that it accepts, simulated from a six-node SEM.
    truth : array, shape (N, N), optional
        The graph that generated `data`. The fit is compared with it only if both are given.
    unused_options : collection of str
        The model's own options that have no effect on these data.
    """
    part = check_declaration(model, Model, Data)
    cases = [(example, None) for example, _ in _make_planted_cases()] if data is None else [(data, truth)]
    # Wrong derivatives also break the fits, with less specific symptoms, so they are checked first.
    with prefix_errors(part.name):
        _check_model_members(part, [example for example, _ in cases], unused_options)
    for refine in (True, False):
        with prefix_errors(f"{part.name}, refine={refine}"):
            _check_fits(part, {"model": part, "refine": refine}, cases)


def _check_model_members(model: Model, examples: list[Data], unused_options: Collection[str]) -> None:
    """Check the likelihood, the sparse forms and the options on the first of `examples` that `model` fits."""

    def run_model(model: Model, data: Data, refine: bool) -> Estimate:
        return _run_estimator({"model": model, "refine": refine}, data)

    for data in examples:
        data = data.moments if isinstance(data, Samples) and not isinstance(data, model.accepts) else data
        if model.refusal(data) is not None:
            continue
        try:
            shift = run_model(model, data, True).shift
        except ConfigError, InputError:
            continue
        check_likelihood(model, data, shift)
        if isinstance(data, Moments):
            for form in model.sparse_forms(data):
                check_sparse_form(form, data)
        check_shared_options(model, data, shift, run_model)
        check_own_options(model, data, run_model, unused_options)
        return


def _check_fits(part: Estimator | Model, keywords: dict[str, Any], cases: list[tuple[Data, Any]]) -> None:
    recoveries, refusals, coverage_checked = [], [], False
    for data, truth in cases:
        if part.refusal(data) is None:
            with prefix_errors(f"on {type(data).__name__}"), require_unmodified(data):
                try:
                    result = _fit_and_check(keywords, data)
                    recoveries.append(truth is None or _is_recovered(result.shift, np.asarray(truth)))
                    if result.stderr is not None and not coverage_checked:
                        coverage_checked = _check_coverage(keywords, result, data)
                except (ConfigError, InputError) as error:
                    refusals.append(f" ({error})")
    require_that(
        recoveries, f"it took none of the data{''.join(refusals[:1])}; pass the check some that it takes"
    )
    # A method assumes either the directed or the undirected model, so one recovery suffices.
    require_that(any(recoveries), "the true edges must be twice as strong as the other pairs, on average")


def _check_coverage(keywords: dict[str, Any], result: Result, data: Data) -> bool:
    """Compare `result.stderr` with the change in the weights on resampled `data`.

    Returns False if `data` cannot be resampled or the two fits share no edge.
    """
    assert result.stderr is not None
    if (resampled := _resample_data(data)) is None:
        return False
    other = fit(resampled, **keywords).shift
    if not (edges := (result.shift != 0) & (other != 0) & (result.stderr > 0)).any():
        return False
    distances = np.abs(result.shift - other)[edges] / result.stderr[edges]
    covered = np.mean(distances <= 2 * STDERR_FACTOR)
    require_that(
        covered >= 0.5, f"`stderr` is too small: a typical error is {np.median(distances):.0f} times as large"
    )
    require_that(distances.max() > 0.1 / STDERR_FACTOR, "`stderr` is far larger than the real errors")
    return True


def _resample_data(data: Data) -> Data | None:
    """Return a bootstrap resample of `data`, or None if its type or sample size does not allow one."""
    rng = np.random.default_rng(1)
    if isinstance(data, Samples):
        rows = rng.integers(len(data.values), size=len(data.values))
        return Samples(data.values[rows], inputs=None if data.inputs is None else data.inputs[rows])
    if isinstance(data, Moments) and data.n_samples <= 10**6:
        mean = np.zeros(len(data.nodes)) if data.mean is None else data.mean
        X = rng.multivariate_normal(mean, data.covariance, int(data.n_samples))
        return Moments(np.cov(X, rowvar=False), len(X), X.mean(axis=0))
    return None


def _run_estimator(keywords: dict[str, Any], data: Data, seconds: float | None = None) -> Estimate:
    """Return the well-formed `Estimate` of the estimator that `keywords` select, before the core edits it."""
    settings, budget = gather_settings(**keywords), Budget.of(seconds, "bounded")
    model, rng = settings.create_selected_component(Model), np.random.default_rng(settings.seed)
    context = Context(model, Dispatcher(settings, budget), rng, budget, refine=settings.refine)
    estimate = call_silently(lambda: settings.create_selected_component(Estimator).fit(data, context))
    _check_estimate(estimate, len(data.nodes))
    return estimate


def _fit_and_check(keywords: dict[str, Any], data: Data) -> Result:
    first, second = (_run_estimator(keywords, data).shift for _ in range(2))
    require_that(np.allclose(first, second), "it must be deterministic: draw only from `context.rng`")
    # With an expired budget a component may fail, but only with a GTIError.
    with prefix_errors("with no time left"), suppress(GTIError):
        _run_estimator(keywords, data, seconds=0)
    return fit(data, **keywords)


def _check_estimate(estimate: Estimate, n: int) -> None:
    require_that(isinstance(estimate, Estimate), f"it must return an Estimate, not {type(estimate).__name__}")
    arrays = {name: getattr(estimate, name) for name in ("shift", "stderr", "determined", "covariance")}
    arrays |= {f"alternatives[{k}]": shift for k, shift in enumerate(estimate.alternatives or ())}
    for name, array in arrays.items():
        if array is not None or name == "shift":
            square = isinstance(array, np.ndarray) and array.shape == (n, n)
            require_that(square and np.isrealobj(array), f"`{name}` must be a real array of shape ({n}, {n})")
    shift, covariance = estimate.shift, estimate.covariance
    require_that(np.isfinite(shift).all(), "`shift` must be finite")
    if estimate.directed is not None and not estimate.directed:
        require_that(
            np.allclose(shift, shift.T, atol=1e-4 * np.abs(shift).max()),
            "an undirected `shift` must be symmetric",
        )
    if estimate.stderr is not None:
        require_that(not (estimate.stderr < 0).any(), "`stderr` must not be negative")
    if covariance is not None:
        valid = np.allclose(covariance, covariance.T) and np.linalg.eigvalsh(covariance)[0] > 0
        require_that(valid, "`covariance` must be symmetric and positive definite")
    require_that(
        estimate.noise is None or np.shape(estimate.noise) in ((n,), (n, n)), "`noise` has the wrong shape"
    )
    require_that(isinstance(estimate.fit_test, FitTest | None), "`fit_test` must be a FitTest")
    require_that(not isinstance(estimate.notes, str), "`notes` must be a sequence of strings, not one string")


def _is_recovered(shift: Matrix, truth: Matrix) -> bool:
    """Return whether true edges have twice the mean weight of other pairs. Raise if they are reversed."""
    strength, adjacent = np.abs(shift) + np.abs(shift.T), (truth != 0) | (truth.T != 0)
    others = strength[~adjacent & ~np.eye(len(truth), dtype=bool)]
    directed_edges = (truth != 0) & (truth.T == 0)
    forwards, backwards = np.abs(shift[directed_edges]), np.abs(shift.T[directed_edges])
    transposed = directed_edges.any() and (backwards > 2 * forwards)[forwards + backwards > 0].all()
    diagnosis = (
        "its edges point from effect to cause: shift[i, j] is the edge j → i"
        if transposed
        else f"{np.sum(backwards > forwards)} of its {directed_edges.sum()} directed edges are reversed"
    )
    require_that(backwards.sum() <= 2 * forwards.sum(), diagnosis)
    return bool(strength[adjacent].mean() > 2 * others.sum() / max(len(others), 1))


def _make_planted_cases() -> list[tuple[Data, Matrix]]:
    """Return (data, true shift) for each type of data, simulated from a DAG and from its skeleton."""
    rng = np.random.default_rng(0)
    dag = np.zeros((6, 6))
    for (source, target), weight in PLANTED_EDGES.items():
        dag[target, source] = weight
    cases: list[tuple[Data, Matrix]] = []
    for shift in (dag + dag.T, dag):
        mixing = np.linalg.inv(np.eye(len(shift)) - shift)
        # Skewed and heavy-tailed, for methods that require non-Gaussian noise.
        noise = rng.exponential(size=(SAMPLE_COUNT, len(shift))) - 1
        inputs = rng.standard_normal(noise.shape)
        samples = Samples(noise @ mixing.T)
        moments = Moments(np.cov(samples.values, rowvar=False), SAMPLE_COUNT, samples.values.mean(axis=0))
        with_inputs = Samples((inputs + 0.1 * noise) @ mixing.T, inputs=inputs)
        cases += [(moments, shift), (samples, shift), (with_inputs, shift)]
        if shift is not dag:
            cases.append((FilterMatrix(shift @ mixing), shift))
    return cases
