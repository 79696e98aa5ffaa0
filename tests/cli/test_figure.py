from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest

from gti_framework.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs `gti fit` on 12 subjects, half of whom have a stronger edge. Returns the status and messages."""
    monkeypatch.chdir(tmp_path)
    rng, subject = np.random.default_rng(0), np.repeat(range(12), 100)
    a, b, c = rng.normal(size=(3, len(subject)))
    table = pd.DataFrame({"subject": subject, "a": a, "b": b + np.where(subject < 6, 1, 0.2) * a, "c": c})
    table.to_csv("data.csv", index=False)
    Path("sets.csv").write_text("".join(f"{k},{'ill' if k < 6 else 'well'}\n" for k in range(12)))
    Path("sides.csv").write_text("node,side\na,left\nb,right\n")
    Path("places.csv").write_text("a,2,0\nb,1,1\nc,0,0\n")

    def run_command(line):
        with pytest.raises(SystemExit) as exit_info, matplotlib.rc_context({"svg.fonttype": "none"}):
            main(["fit", "data.csv", "--groups", "subject", *line.split()])
        return exit_info.value.code, capsys.readouterr()

    return run_command


def test_the_flags_reach_the_figure(run):
    plot_flags = "--panel differences --positions places.csv --node-groups sides.csv --title Mine"
    assert run(f"--compare sets.csv --plot g.svg {plot_flags}")[0] == 0
    texts = {element.text: element.get("x") for element in ElementTree.parse("g.svg").iterfind(".//{*}text")}
    assert {"Mine", "left", "right", "higher in ill"} <= texts.keys()
    assert "weight" not in texts
    assert float(texts["c"]) < float(texts["b"]) < float(texts["a"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--node-groups sides.csv", "--node-groups needs --plot"),
        ("--plot g.svg --panel grpah", "did you mean 'graph'"),
        ("--plot g.svg --positions absent.csv", "cannot read absent.csv"),
        ("--plot g.svg --positions places.csv -o places.csv", "is an input"),
        ("--plot g.svg --positions places.csv --window 50", "does not support positions"),
        ("--plot g.svg --positions places.csv --drop c --node-groups sets.csv", "names none of the nodes"),
        ("--plot g.svg --positions sides.csv --bootstrap 2", "needs two numbers"),
        ("--plot g.svg --panel lags", "needs a fit with lags"),
        ("--plot g.svg --panel graph,differences", "--compare"),
        ("--compare sides.csv", "name none of the groups"),
        ("--compare sets.csv --no-refine", "cannot be combined with --no-refine"),
    ],
)
def test_bad_flags_are_refused_before_the_fit(run, flags, cause, monkeypatch):
    monkeypatch.delattr("gti_framework.api.pipeline.fit_with_unobserved_pairs")
    status, output = run(flags)
    assert (status, output.out, output.err.count("\n")) == (2, "", 1)
    assert cause in output.err


def test_panel_unavailable_after_fit_is_skipped(run):
    status, output = run("--plot g.svg --panel graph,factors")
    assert (status, Path("g.svg").exists()) == (0, True)
    assert "Note: The panel 'factors' needs a fit with latent factors" in output.err
