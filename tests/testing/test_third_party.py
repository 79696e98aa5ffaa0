"""Third-party plugins, discovered through entry points and run from the command line."""

import os
import shutil
import subprocess
import sys
import textwrap
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework import testing
from gti_framework.core.registry import Registry
from gti_framework.study.generators import sem_samples

EXAMPLE = Path(__file__).parents[2] / "plugins" / "example"
SHIFT = np.array([[0, 0.3, 0], [0.3, 0, -0.4], [0, -0.4, 0]])

TOYS = '''
import cvxpy as cp
import numpy as np
import scipy.linalg

import gti_framework as gti


class Diffusion(gti.Model):
    """x = exp(rate · S)e."""

    name = "diffusion"

    class Options(gti.Options):
        rate: float = 1.0

    def estimate(self, data, solve):
        return gti.Estimate(scipy.linalg.logm(data.covariance) / (2 * self.options.rate), directed=False)


class Box(gti.Relaxation):
    """Lets each variable range between its candidates, then rounds."""

    name = "box"
    accepts = (gti.DiscreteLeastSquares,)
    produces = gti.ConicProgram

    def solve(self, problem, solve_convex):
        x, size = cp.Variable(len(problem.candidates)), np.linalg.norm(problem.matrix)
        misfit = cp.norm(problem.matrix / size @ x - problem.target / size)
        box = [x >= problem.table[:, 0], x <= problem.table[:, -1]]
        answer = solve_convex(gti.ConicProgram(cp.Problem(cp.Minimize(misfit), box), x))
        return problem.solution(problem.nearest(answer.x), 0, answer.status == "time_limit")


@gti.hookimpl
def gti_models():
    return [Diffusion]


@gti.hookimpl
def gti_relaxations():
    return [Box]
'''

EMPTY = """
    import numpy as np
    import gti_framework as gti

    class Empty(gti.Estimator):
        name = {name!r}
        def fit(self, data, context):
            return gti.Estimate(np.zeros_like(data.covariance))

    {marker}
    def {hook}():
        return [Empty]
"""
FAULTY = {
    "broken": ("import no_such_library", "no_such_library"),
    "exits": ("raise SystemExit('no licence')", "no licence"),
    "duplicate": (EMPTY.format(name="covmatch", marker="@gti.hookimpl", hook="gti_estimators"), "duplicate"),
    "misspelt": (EMPTY.format(name="a", marker="@gti.hookimpl", hook="gti_estimater"), "gti_estimater"),
    "unmarked": (EMPTY.format(name="b", marker="", hook="gti_estimators"), "@gti.hookimpl"),
    "misfiled": (EMPTY.format(name="c", marker="@gti.hookimpl", hook="gti_models"), "subclass of Model"),
}


def write_distribution(site, name, source):
    """Lay out a one-module distribution as pip would."""
    (site / f"gti_{name}.py").write_text(textwrap.dedent(source), encoding="utf-8")
    (info := site / f"gti_{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: gti-{name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[gti_framework]\n{name} = gti_{name}\n")


def run_python(site, *arguments):
    environment = os.environ | {"PYTHONPATH": str(site), "COLUMNS": "300"}
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, cwd=site, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_gti(site, *arguments):
    return run_python(site, "-c", "from gti_framework.cli import main; main()", *arguments)


def fit_with_cli(site, *flags):
    table = pd.DataFrame(sem_samples(np.random.default_rng(0), SHIFT, 5000), columns=list("abc"))
    table.to_csv(site / "data.csv", index=False)
    run_gti(site, "fit", "data.csv", "-o", "result.json", *flags)
    return gti.load(site / "result.json")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The example plugin, installed by pip without a network, among toy and faulty plugins."""
    site = tmp_path_factory.mktemp("site")
    source = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("source") / "example")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    run_python(site, "-m", "pip", "install", *offline, "--target", site, source)
    write_distribution(site, "toys", TOYS)
    for name, (text, _) in FAULTY.items():
        write_distribution(site, name, text)
    return site


@pytest.fixture
def registry(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    return Registry(point for found in distributions(path=[str(site)]) for point in found.entry_points)


def test_the_example_passes_its_own_tests(site):
    tests = shutil.copy(EXAMPLE / "test_gti_example.py", site)
    assert "3 passed" in run_python(site, "-m", "pytest", tests)


def test_the_example_estimator_is_selected_and_configured(site):
    (site / "gti.toml").write_text("[options.partial-correlation]\nthreshold = 0.2\n")
    result = fit_with_cli(site, "--estimator", "partial-correlation", "--config", "gti.toml")
    assert result.description == "partial-correlation"
    np.testing.assert_array_equal(np.sign(result.shift), np.sign(SHIFT))


def test_the_example_backend_is_selected(site):
    result = fit_with_cli(site, "--backend", "rounding", "--no-refine", "--noise", "1")
    assert [solution.backend for solution in result.solutions] == ["rounding"]


def test_a_toy_relaxation_goes_with_a_built_in_model_and_backend(site):
    result = fit_with_cli(site, "--relaxation", "box", "--backend", "clarabel", "--no-refine", "--noise", "1")
    assert [(solution.relaxation, solution.backend) for solution in result.solutions] == [("box", "clarabel")]
    np.testing.assert_allclose(result.shift, SHIFT, atol=0.05)


def test_a_toy_model_is_selected(site):
    np.testing.assert_allclose(fit_with_cli(site, "--model", "diffusion").shift, SHIFT, atol=0.1)


def test_the_toys_conform(registry):
    model = registry.find_component(gti.Model, "diffusion")
    spectrum, basis = np.linalg.eigh(SHIFT)
    testing.check_model(model(rate=0.5), gti.Moments(basis * np.exp(spectrum) @ basis.T, np.inf), SHIFT)
    testing.check_relaxation(registry.find_component(gti.Relaxation, "box"))


def test_faulty_plugins_are_listed_with_the_working_ones(site):
    lines = run_gti(site, "plugins").splitlines()
    for name, (_, reason) in FAULTY.items():
        assert any(name in line and reason in line for line in lines), name
    for name in ("covmatch", "native", "partial-correlation", "rounding", "diffusion", "box"):
        assert any(name in line.split() for line in lines), name


def test_faulty_plugins_do_not_affect_the_default_fit(site):
    np.testing.assert_allclose(fit_with_cli(site).shift, SHIFT, atol=0.05)
