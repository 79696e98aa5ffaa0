import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.core.registry import get_registry
from gti_framework.study import generators, runner, worker
from gti_framework.study.comparison import compute_shifted_geometric_mean
from gti_framework.study.figures import assign_method_styles
from gti_framework.study.scoring import compute_sign_margin
from gti_framework.study.solver_figures import compute_time_ratios, create_solver_figures
from gti_framework.study.summary import summarize_table


class SuboptimalBackend(gti.Backend):
    """Returns the empty graph, or a local optimum if `local_search`, and may falsely claim optimality."""

    name, accepts = "suboptimal", (gti.BestDAG,)

    class Options(gti.Options):
        local_search: bool = False
        claims_optimal: bool = False

    def solve(self, problem, budget):
        x = np.zeros(problem.prices.shape)
        while self.options.local_search and (better := problem.nudged(x)).tolist() != x.tolist():
            x = better
        return gti.Solution(
            x, problem.objective(x), status="optimal" if self.options.claims_optimal else "feasible"
        )


class ScaledNoiseModel(gti.Model):
    """x = Sx + e with noise variance `variance`, with its own `simulate`."""

    name = "scaled"

    class Options(gti.Options):
        variance: float

    def simulate(self, shift, n_samples, rng):
        return gti.Moments(generators.sem_covariance(shift, self.options.variance), n_samples)

    def estimate(self, data, solve):
        return gti.SEM(noise=self.options.variance).estimate(data, solve)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Return a function that runs a study in this process, with the components above registered."""
    entries = get_registry().entries
    for component, template_name in ((SuboptimalBackend, "native"), (ScaledNoiseModel, "sem")):
        entry = entries[component.kind][template_name]
        monkeypatch.setitem(entries[component.kind], component.name, replace(entry, component=component))
    monkeypatch.setattr(
        runner, "execute_runs", lambda runs, *_: ((run.key, worker.execute_run(run)) for run in runs)
    )

    def run_study_text(text, report=False):
        if not report:
            monkeypatch.setattr(runner, "render_report", lambda *_, **__: "")
        (tmp_path / "study.toml").write_text(text)
        return gti.run_study(tmp_path / "study.toml", tmp_path / "out")

    return run_study_text


def test_suboptimal_solutions_have_gaps_and_false_claims_are_refuted(run):
    table = run("""
        seeds = 1
        workloads.dags = { kind = "best-dag", nodes = 8, edges = 12 }
        methods.exact = {}
        methods.suboptimal.backend = "suboptimal"
        methods.suboptimal.options.suboptimal.local_search = [false, true]
        methods.suboptimal.options.suboptimal.claims_optimal = [false, true]
    """)
    assert list(table["status"]) == ["ok", "ok", "refuted", "ok", "refuted"]
    assert list(table["backend"]) == ["native", *["suboptimal"] * 4]
    assert list(table["proved"]) == [1, 0, 0, 0, 0]
    assert (table["best_known"] == table["objective"][0]).all()
    np.testing.assert_allclose(table["gap"], (table["objective"] - table["objective"][0]) / 8000)
    assert "optimal, but" in table["reason"][2]
    assert "exceeds the objective" in table["reason"][4]
    summary = summarize_table(table)
    assert (list(summary["at_best"]), list(summary["failed"])) == ([1, 0, 0, 0, 0], [0, 0, 1, 0, 1])


def test_unproved_solution_without_comparison_has_no_gap(run):
    table = run("seeds = 1\nworkloads.dags.kind = 'best-dag'\nmethods.m.backend = 'suboptimal'")
    assert table[["gap", "best_known"]].isna().all(axis=None)


def test_a_model_makes_its_own_workload(run):
    study = """
        seeds = 2
        workloads.own = { kind = "model", model = "scaled", options.variance = 0.5, n_samples = inf }
        methods.fitted.model = "scaled"
    """
    table = run(study)
    assert (table["nse"] < 1e-12).all()
    assert set(table["relaxation"]) == {"none"}
    with pytest.raises(gti.ConfigError, match="no method simulate"):
        type("Mute", (gti.Model,), {"name": "mute", "estimate": None})().simulate(np.eye(2), 10, None)


def test_each_figure_is_saved_and_no_credential_is(run, tmp_path):
    run(
        """
        seeds = 1
        workloads."../dags" = { kind = "best-dag", nodes = [4, 5], edges = 4 }
        methods.both = { backend = ["native", "suboptimal"], options.gurobi.params.WLSSecret = "s3cr3t" }
        """,
        report=True,
    )
    figures = {path.name for path in (tmp_path / "out" / "report-figures").iterdir()}
    kinds = ["profile", "proof-profile", "tolerance", "mean-time", "gap-by-size", "time-by-size"]
    stems = [*kinds, "nodes-4", "nodes-5"]
    assert figures == {f"dags-{stem}.{suffix}" for stem in stems for suffix in ("pdf", "png")}
    assert not any(b"s3cr3t" in path.read_bytes() for path in (tmp_path / "out").glob("*.*"))


def test_a_profile_counts_only_successes():
    runs = pd.DataFrame({"workload": "w", "n_samples": np.nan, "seed": [0, 0, 0, 1, 1, 1]})
    runs = runs.assign(solver_seconds=[1, 2, 6, 1, 1, 1], reached=[False, True, True, False, False, False])
    assert list(compute_time_ratios(runs, "reached")) == [np.inf, 1, 3, np.inf, np.inf, np.inf]
    assert compute_shifted_geometric_mean(pd.Series([0, 3]), shift=1) == pytest.approx(1)


def test_the_sign_margin_is_that_of_enumeration():
    shift = generators.undirected_graph(np.random.default_rng(0), 7, 10)
    spectrum, basis = np.linalg.eigh(shift)
    signs = np.array(list(itertools.product([-1, 1], repeat=7)))
    residuals = np.linalg.norm(signs * np.abs(1 - spectrum) @ (basis**2).T - 1, axis=1)
    assert compute_sign_margin(shift) == pytest.approx(np.sort(residuals)[1])


def test_only_a_graph_that_is_the_solution_counts_as_proved(run):
    table = run("""
        seeds = 1
        workloads.small = { nodes = 5, edges = 5 }
        methods.published.refine = false
        methods.searched.model = "sem"
        methods.named.backend = "exhaustive"
    """)
    assert table["proved"].fillna(0).tolist() == [1, 0, 0]
    assert table["objective"].notna().tolist() == [True, False, True]
    assert (table["cpu_seconds"] > 0).all()
    assert (table["processor"] != "").all()


def test_tightness_shows_the_bound_gaps_of_the_relaxations_only(run):
    table = run("""
        seeds = 4
        workloads.signs = { nodes = 8, edges = 12 }
        methods.solver = { refine = false, known_noise = true, relaxation = ["none", "sdr"] }
    """)
    figures = create_solver_figures(table, assign_method_styles(table["method"].unique()))
    (axes,) = figures["tightness"].axes
    relaxed = table[table["relaxation"] == "sdr"]
    assert axes.get_title().endswith("(4 instances)")
    assert [line.get_xdata()[1:-1].tolist() for line in axes.lines] == [
        sorted(gap for gap in relaxed["bound_gap"] if gap > 1e-8)
    ]
