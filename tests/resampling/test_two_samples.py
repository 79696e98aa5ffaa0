import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.cli import main

CHAIN = 0.35 * (np.eye(6, k=1) + np.eye(6, k=-1))
OPTIONS = {"options": {"markov": {"factors": 0}}}


def draw_rows(rng, shift, row_count):
    """Draw rows whose partial correlations are `shift`."""
    root = np.linalg.cholesky(np.linalg.inv(np.eye(len(shift)) - shift))
    return pd.DataFrame(rng.normal(size=(row_count, len(shift))) @ root.T, columns=list("abcdef"))


def set_edge(shift, i, j, weight):
    shift = shift.copy()
    shift[[i, j], [j, i]] = weight
    return shift


def test_an_edge_that_cancels_in_the_pooled_rows_is_found_in_any_units():
    rng = np.random.default_rng(0)
    X, Y = (draw_rows(rng, set_edge(CHAIN, 0, 4, weight), 1500) for weight in (-0.15, 0.15))
    table = gti.compare_samples(X, (Y * [1, 5, 0.1, 2, 30, 1] + 7).iloc[:, ::-1], **OPTIONS)
    assert list(table) == ["source", "target", "difference", "p_value", "p_adjusted"]
    assert table.query("p_adjusted <= 0.01")[["source", "target"]].to_numpy().tolist() == [["a", "e"]]
    assert table.loc[0, "difference"] == pytest.approx(0.3, abs=0.08)
    assert (len(table), table.attrs["structure_p_value"], table.attrs["difference"]) == (
        15,
        1 / 1001,
        "Y − X",
    )


def test_global_strength_detects_uniformly_weaker_edges():
    rng = np.random.default_rng(0)
    attrs = gti.compare_samples(
        draw_rows(rng, CHAIN, 2000), draw_rows(rng, 0.7 * CHAIN, 2000), **OPTIONS
    ).attrs
    assert attrs["strength_difference"] == pytest.approx(-0.3 * 5 * 0.35, abs=0.15)
    assert attrs["strength_p_value"] < 0.01


@pytest.mark.parametrize("case", ["unequal sizes", "missing values", "autocorrelation", "paired"])
def test_null_p_values_hold_their_level(case):
    p_values = []
    for rng in map(np.random.default_rng, range(20)):
        X, Y = draw_rows(rng, CHAIN, 600), draw_rows(rng, CHAIN, 60 if case == "unequal sizes" else 600)
        if case == "missing values":
            Y = Y.mask(rng.random(Y.shape) < 0.15)
        elif case == "autocorrelation":
            X, Y = X.ewm(alpha=0.3).mean(), Y.ewm(alpha=0.3).mean()
        elif case == "paired":
            Y = 0.9 * X + 0.44 * Y
        p_values += list(gti.compare_samples(X, Y, case == "paired", 199, **OPTIONS)["p_value"])
    assert np.mean(np.array(p_values) <= 0.05) <= 0.11
    assert np.mean(p_values) == pytest.approx(0.5, abs=0.1)


def test_pairing_detects_a_change_that_the_unpaired_test_misses():
    X, Y = (
        draw_rows(np.random.default_rng(0), set_edge(CHAIN, 0, 1, weight), 400) for weight in (0.35, 0.39)
    )
    paired, unpaired = (gti.compare_samples(X, Y, paired, **OPTIONS) for paired in (True, False))
    assert paired.loc[0, ["source", "target"]].tolist() == ["a", "b"]
    assert paired.attrs["structure_p_value"] < 0.01 < 0.5 < unpaired.attrs["structure_p_value"]


def test_a_column_that_is_constant_in_one_sample_is_not_tested():
    X, Y = (draw_rows(np.random.default_rng(seed), CHAIN, 200) for seed in (0, 1))
    table = gti.compare_samples(X.assign(f=1.0), Y, **OPTIONS)
    assert {*table["source"], *table["target"]} == set("abcde")


def test_invalid_comparisons_are_rejected():
    X = draw_rows(np.random.default_rng(0), CHAIN, 100)
    with pytest.raises(gti.InputError, match="equal row counts, not 100 and 50"):
        gti.compare_samples(X, X[:50], paired=True)
    with pytest.raises(gti.InputError, match=r"\bf\b"):
        gti.compare_samples(X, X.drop(columns="f"))
    with pytest.raises(gti.InputError, match="at least 5 rows"):
        gti.compare_samples(X, X[:4])
    with pytest.raises(gti.ConfigError, match="two tables of samples"):
        gti.compare_samples(X.cov(), X.cov(), covariance=True)
    with pytest.raises(gti.ConfigError, match="undirected model"):
        gti.compare_samples(X, X[:50], model=gti.SEM(acyclic=True))


@pytest.mark.parametrize(
    "arguments",
    [
        "x.csv y.csv --compare",
        "x.csv --compare y.csv --paired",
        "both.csv --groups arm --compare",
        "both.csv --groups arm --compare sets.csv --plot differences.svg",
    ],
)
def test_command_compares_two_samples(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    tables = {"x": draw_rows(rng, CHAIN, 500), "y": draw_rows(rng, set_edge(CHAIN, 2, 3, 0), 500)}
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    pd.concat(table.assign(arm=name) for name, table in tables.items()).to_csv("both.csv", index=False)
    (tmp_path / "sets.csv").write_text("x,control\ny,treated\n")
    with pytest.raises(SystemExit) as exit_info:
        main(["fit", *arguments.split()])
    output = capsys.readouterr()
    assert (exit_info.value.code, output.out.splitlines()[1][:8]) == (0, "c,d,-0.3")
    assert "Structure: p = 0.001" in output.err
