"""The plan routes a fit by its size and options, and gives a reason for every decision."""

import logging

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.search.plan import Kernels, plan_search


def create_plan(model, row_count, node_count, time_limit=None, **context_fields):
    samples = gti.Samples(np.random.default_rng(0).standard_normal((row_count, node_count)))
    budget = gti.Budget.of(time_limit)
    context = gti.Context(model, None, np.random.default_rng(0), budget, samples=samples, **context_fields)
    return plan_search(model.create_strategy(samples.moments, context))


@pytest.mark.parametrize(
    ("model", "row_count", "node_count", "expected"),
    [
        (gti.SEM(), 10, 15, Kernels.DENSE),
        (gti.SEM(), 400, 120, Kernels.DENSE),
        (gti.SEM(), 30, 40, Kernels.BOTH),
        (gti.SEM(), 100, 120, Kernels.BOTH),
        (gti.SEM(stable=True), 100, 120, Kernels.SCREENED),
        (gti.SEM(), 40, 120, Kernels.SCREENED),
        (gti.SEM(stable=False), 40, 120, Kernels.DENSE),
        (gti.Markov(), 40, 120, Kernels.SCREENED),
    ],
)
def test_the_kernels_follow_the_shape_of_the_table(model, row_count, node_count, expected):
    assert create_plan(model, row_count, node_count).kernels.value is expected


def test_a_named_solver_starts_the_search_unless_it_solves_the_best_dag():
    assert not create_plan(gti.SEM(), 100, 5).solver_start.value
    assert create_plan(gti.SEM(), 100, 5, named_solver=True).solver_start.value
    plan = create_plan(gti.SEM(acyclic=True), 100, 5, named_solver=True)
    assert plan.exact_dag.value
    assert not plan.solver_start.value


def test_a_time_limit_adds_a_screened_start():
    assert not create_plan(gti.SEM(noise=1.0), 300, 80).screened_start.value
    assert create_plan(gti.SEM(noise=1.0), 300, 80, time_limit=60).screened_start.value


def test_a_fit_logs_its_decisions_with_their_reasons(caplog):
    with caplog.at_level(logging.DEBUG, "gti_framework"):
        gti.fit(np.random.default_rng(0).standard_normal((100, 4)), model=gti.SEM(True, non_gaussian=False))
    assert "kernels: dense (there are fewer than 100 nodes)" in caplog.text
    assert "non_gaussian_stage: False (non_gaussian=False)" in caplog.text
