import tomllib
from pathlib import Path

import numpy as np
import pytest

import gti_framework as gti
from gti_framework import testing
from gti_framework.core.registry import get_registry
from gti_framework.study.generators import dag, polynomial_filter, sem_covariance, undirected_graph

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
PARTS = [
    entry.component
    for kind in get_registry().entries.values()
    for entry in kind.values()
    if entry.is_built_in
]
COEFFICIENTS = (1, 0.5, 0.1)


@pytest.mark.parametrize("plugin", PROJECT["entry-points"]["gti_framework"])
def test_every_built_in_plugin_is_registered(plugin):
    testing.check_registration(plugin)


@pytest.mark.parametrize("part", PARTS, ids=lambda part: f"{part.kind}-{part.name}")
def test_every_built_in_part_conforms(part):
    if part.name == "genie3":
        # Its directions carry information only for nonlinear effects, which the kit's own data lack.
        X, truth = np.random.default_rng(0).standard_normal((300, 4)), np.zeros((4, 4))
        X[:, 2:], truth[2:, :2] = np.abs(X[:, :2]) + 0.2 * X[:, 2:], np.eye(2)
        testing.check_estimator(part(tree_count=10), gti.Samples(X), truth)
        return
    if part is gti.PolynomialModel:
        # No graph explains the kit's own data under this model, so each fit would exhaust its restarts.
        rng = np.random.default_rng(0)
        truth = undirected_graph(rng, 6, 8)
        X = rng.standard_normal((5000, 6)) @ polynomial_filter(truth, COEFFICIENTS)
        testing.check_model(part(COEFFICIENTS), gti.Samples(X).moments, truth)
        return
    testing.check_part(part)


@pytest.mark.parametrize(("draw", "directed"), [(undirected_graph, False), (dag, True)])
def test_the_sem_finds_its_own_graph(draw, directed):
    shift = draw(np.random.default_rng(0), 5, 5)
    testing.check_model(gti.SEM(directed, noise=1.0), gti.Moments(sem_covariance(shift), np.inf), shift)


def test_the_polynomial_model_finds_its_own_graph():
    shift = undirected_graph(np.random.default_rng(0), 6, 8)
    data = gti.FilterMatrix(polynomial_filter(shift, COEFFICIENTS))
    testing.check_model(gti.PolynomialModel(COEFFICIENTS), data, shift)
