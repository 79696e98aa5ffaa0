"""The conformance checks detect each documented violation."""

import os
import unittest
from dataclasses import replace

import numpy as np
import pytest

import gti_framework as gti
from gti_framework import testing
from gti_framework.core.registry import get_registry


class Correlation(gti.Estimator):
    name = "correlation"

    def fit(self, data, context):
        return gti.Estimate(-np.linalg.inv(data.covariance))


def make_subclass(base, **members):
    return type("Faulty", (base,), members)


def make_faulty_estimator(change):
    return make_subclass(
        Correlation, fit=lambda self, data, context: change(Correlation().fit(data, context))
    )


def make_faulty_backend(backend, change):
    backend_class = get_registry().find_component(gti.Backend, backend)

    def solve(self, problem, budget):
        return change(backend_class().solve(problem, budget), problem)

    return make_subclass(backend_class, name="faulty", solve=solve)


def overwrite_input(self, data, context):
    data.covariance.flags.writeable = True
    data.covariance[:] *= 2
    return gti.Estimate(-np.linalg.inv(data.covariance) / np.linalg.inv(data.covariance).max())


def fit_transposed(self, data, context):
    shift = np.zeros((6, 6))
    shift[[3, 5, 0], [0, 0, 4]] = 1
    return gti.Estimate(shift)


def flip_first_sign(solution, problem):
    x = solution.x.copy()
    if len(x) > 3:
        x[0] = -x[0]
    return gti.Solution(x, problem.objective(x), status="optimal")


FAULTS = {
    "not an Estimator": object,
    "abstract": make_subclass(gti.Estimator, name="unfinished"),
    "`name`": make_subclass(Correlation, name="auto"),
    "`accepts` must be a tuple": make_subclass(Correlation, accepts=gti.Moments),
    "subclasses of Data": make_subclass(Correlation, accepts=(np.ndarray,)),
    "reason and a remedy": make_subclass(
        Correlation, availability=classmethod(lambda cls: gti.Availability(False))
    ),
    "pass the check an instance": gti.PolynomialModel,
    "took none of the data": make_subclass(Correlation, refusal=lambda self, task: "never"),
    "must return an Estimate": make_faulty_estimator(lambda estimate: estimate.shift),
    "wrote 'hello": make_faulty_estimator(lambda estimate: print("hello") or estimate),  # noqa: T201
    "wrote 'from C": make_faulty_estimator(lambda estimate: os.write(1, b"from C") and estimate),
    "must be finite": make_faulty_estimator(lambda estimate: gti.Estimate(estimate.shift * np.nan)),
    "`stderr` must be a real array": make_faulty_estimator(
        lambda estimate: replace(estimate, stderr=np.ones(6))
    ),
    "positive definite": make_faulty_estimator(lambda estimate: replace(estimate, covariance=-np.eye(6))),
    "must be symmetric": make_faulty_estimator(
        lambda estimate: gti.Estimate(np.tril(estimate.shift), directed=False)
    ),
    "be deterministic": make_faulty_estimator(
        lambda estimate: gti.Estimate(np.random.default_rng().random((6, 6)))
    ),
    "twice as strong": make_faulty_estimator(lambda estimate: gti.Estimate(np.ones((6, 6)))),
    "change its input": make_subclass(Correlation, fit=overwrite_input),
    "from effect to cause": make_subclass(Correlation, fit=fit_transposed),
    "too small": make_faulty_estimator(lambda estimate: replace(estimate, stderr=np.full((6, 6), 2e-5))),
    "far larger": make_faulty_estimator(lambda estimate: replace(estimate, stderr=np.full((6, 6), 20.0))),
    "has a cycle": make_faulty_backend(
        "exhaustive", lambda s, _: replace(s, x=s.x + s.x.T) if s.x.ndim == 2 else s
    ),
    "must return a Solution": make_faulty_backend("exhaustive", lambda solution, _: solution.x),
    "one of its candidates": make_faulty_backend(
        "exhaustive", lambda solution, _: replace(solution, x=0.999 * solution.x)
    ),
    "the objective at `x`": make_faulty_backend(
        "exhaustive", lambda solution, _: replace(solution, objective=0.0)
    ),
    "lower bound": make_faulty_backend(
        "exhaustive", lambda s, _: replace(s, lower_bound=1.001 * s.objective)
    ),
    "unknown status": make_faulty_backend(
        "exhaustive", lambda solution, _: replace(solution, status="solved")
    ),
    "but the optimum is": make_faulty_backend("exhaustive", flip_first_sign),
    "optimum of this simple": make_faulty_backend(
        "exhaustive", lambda s, problem: gti.Solution(-s.x, problem.objective(-s.x))
    ),
    "check its signs": make_faulty_backend(
        "scs", lambda s, _: s if s.dual is None else replace(s, dual=-s.dual)
    ),
    "meet the constraints": make_faulty_backend(
        "scs", lambda s, _: s if s.dual is None else replace(s, x=2 * s.x)
    ),
}


def test_correct_estimator_passes():
    testing.check_part(Correlation)


@pytest.mark.parametrize("rule", FAULTS)
def test_a_fault_is_caught_and_named(rule):
    with pytest.raises(testing.ConformanceError, match=rule):
        testing.check_part(FAULTS[rule])


def test_a_part_that_cannot_run_here_is_skipped():
    absent = classmethod(lambda cls: gti.Availability.of_package("no_such_package", "install it"))
    with pytest.raises(unittest.SkipTest, match="no_such_package is not installed"):
        testing.check_part(make_subclass(Correlation, availability=absent))


def test_a_model_whose_standard_errors_are_too_small_is_caught():
    def refine(self, data, start, context):
        estimate = gti.SEM.refine(self, data, start, context)
        return replace(estimate, stderr=estimate.stderr / 1000)

    with pytest.raises(testing.ConformanceError, match="`stderr` is too small"):
        testing.check_model(make_subclass(gti.SEM, refine=refine))


def test_a_method_that_needs_skewed_noise_passes():
    class Lingam(gti.Estimator):
        """Takes next the node that is most nearly independent of what it leaves of the others."""

        name, accepts = "lingam", (gti.Samples,)

        def fit(self, data, context):
            X = data.values - data.values.mean(axis=0)
            left, order, shift = X, [], np.zeros((6, 6))
            while rest := [node for node in range(6) if node not in order]:
                units = {j: left[:, j] / left[:, j].std() for j in rest}
                others = {j: left - np.outer(z, z @ left) / len(z) for j, z in units.items()}
                node = min(rest, key=lambda j: np.linalg.norm(units[j] ** 2 @ others[j]))
                shift[node, order] = np.linalg.lstsq(X[:, order], X[:, node])[0]
                left, order = others[node], [*order, node]
            return gti.Estimate(shift)

    testing.check_estimator(Lingam)
