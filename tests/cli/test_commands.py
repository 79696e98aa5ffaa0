import io
import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.cli import COMMANDS, fit, main, plugins
from gti_framework.cli.flags import parse_component_options, parse_literal
from gti_framework.cli.process import COMPILATION_MESSAGE
from gti_framework.core import registry
from gti_framework.core.settings import Settings
from gti_framework.study import generators

GTI = [sys.executable, "-m", "gti_framework"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a directory that holds data.csv and its truth.csv."""

    def run_command(line, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(line.split())
        output = capsys.readouterr()
        assert exit_info.value.code == status, output.err
        return output

    monkeypatch.chdir(tmp_path)
    run_command("simulate --names a,b,c,d,e --edges 4 --weights 0.3 0.5 -o data.csv --truth truth.csv")
    return run_command


def read_weights(text):
    table = pd.read_csv(io.StringIO(text) if "\n" in text else text)
    return {(row.source, row.target): row.weight for row in table.itertuples()}


def run_python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, env=os.environ | environment
    )


def test_fit_finds_the_simulated_graph(run):
    output = run("fit data.csv")
    assert read_weights(output.out) == pytest.approx(read_weights("truth.csv"), abs=0.06)
    assert all(words in output.err for words in ("Model:", "4 undirected edges", "Fit:"))


def test_simulated_edges_point_from_cause_to_effect(run):
    run("simulate --graph dag --nodes 2 --edges 1 --weights 2 2 -o two.tsv --truth truth.csv")
    ((cause, effect),) = read_weights("truth.csv")
    variances = pd.read_csv("two.tsv", sep="\t").var()
    assert (variances[cause], variances[effect]) == pytest.approx((1, 5), rel=0.2)


def test_every_setting_and_model_option_has_a_flag(run):
    text = run("fit --help").out
    fields = {
        *Settings.model_fields,
        *gti.SEM.Options.model_fields,
        *gti.PolynomialModel.Options.model_fields,
    }
    assert [name for name in fields - {"options"} if f"--{name.replace('_', '-')}" not in text] == []


def test_flags_override_the_config_whose_files_are_beside_it(run, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/noise.csv").write_text("e,5\nd,4\nc,3\nb,2\na,1\n")
    (tmp_path / "project/gti.toml").write_text(
        'refine = false\nseed = 3\n[options.sem]\nnoise = "noise.csv"\n'
    )
    run("fit data.csv --config project/gti.toml --seed 4 -o result.json")
    result = gti.load("result.json")
    assert (result.settings["seed"], result.settings["refine"]) == (4, False)
    expected = gti.fit("data.csv", model=gti.SEM(noise=[1, 2, 3, 4, 5]), refine=False)
    np.testing.assert_allclose(result.shift, expected.shift)
    for same in ("--noise 1,2,3,4,5", "--noise project/noise.csv", "--option sem.noise=[1,2,3,4,5]"):
        assert (
            run(f"fit data.csv --no-refine {same}").out == run("fit data.csv --config project/gti.toml").out
        )


@pytest.mark.parametrize(("flag", "value"), [("", True), ("false", False), ("auto", "auto")])
def test_boolean_flag_accepts_auto(run, flag, value):
    run(f"fit data.csv --stable {flag} -o result.json")
    assert gti.load("result.json").settings["options"]["sem"].get("stable", "auto") == value


def test_edge_constraint_flags(run, tmp_path):
    first, second, *_ = read_weights("truth.csv")
    (tmp_path / "no.csv").write_text("source,target\n" + ",".join(first))
    absent = next(
        (i, j) for i in "abcde" for j in "abcde" if i < j and (i, j) not in read_weights("truth.csv")
    )
    found = read_weights(
        run(
            f"fit data.csv --forbidden no.csv --forbidden {'->'.join(second)} --required {','.join(absent)}"
        ).out
    )
    assert absent in found
    assert not {first, second} & found.keys()


def test_a_polynomial_model_from_moments_in_files(run):
    rng = np.random.default_rng(1)
    shift, names = generators.undirected_graph(rng, 5, 7), list("abcde")
    H, noise, mean = (
        generators.polynomial_filter(shift, [1, 0.5, 0.2]),
        generators.coloured_noise(rng, 5),
        rng.random(5),
    )
    pd.DataFrame(H @ noise @ H, names, names).to_csv("c.csv")
    pd.DataFrame(noise, names, names).iloc[::-1, ::-1].to_csv("noise.csv")
    pd.Series(H @ mean, names)[::-1].to_csv("m.csv")
    np.save("mu.npy", mean)
    pd.DataFrame(H, names, names).to_csv("h.csv")
    moments = (
        "--covariance c.csv --n-samples inf --mean m.csv --input-covariance noise.csv --input-mean mu.npy"
    )
    for data in (moments, "--filter-matrix h.csv"):
        run(f"fit {data} --coefficients 1,.5,.2 -o result.json")
        np.testing.assert_allclose(gti.load("result.json").shift, shift, atol=1e-6)


def test_measured_inputs(run):
    rng = np.random.default_rng(2)
    shift, inputs = (
        generators.cyclic_graph(rng, 4, 5),
        pd.DataFrame(rng.standard_normal((99, 4))).add_prefix("x"),
    )
    (inputs @ generators.sem_filter(shift).T).add_prefix("x").to_csv("y.csv", index=False)
    inputs.iloc[:, ::-1].to_csv("u.csv", index=False)
    run("fit y.csv --inputs u.csv --estimator exogenous -o result.json")
    np.testing.assert_allclose(gti.load("result.json").shift, shift, atol=1e-3)


def test_bootstrap_windows_and_plot(run, tmp_path):
    assert "frequency" in run("fit data.csv --bootstrap 3 --workers 1").out
    assert "3 windows" in run("fit data.csv --window 500 --step 250").err
    assert run("fit data.csv --format graphml --plot graph.svg -q").out.startswith("<?xml")
    assert "<svg" in (tmp_path / "graph.svg").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fitt", "did you mean 'fit'"),
        ("fit", "FILE"),
        ("fit .", "directory"),
        ("fit data.csv --direct", "--directed"),
        ("fit data.csv --seed x", "--seed"),
        ("fit data.csv --backend natve", "did you mean 'native'"),
        ("fit data.csv --noise loud", "noise"),
        ("fit data.csv --noise absent.csv", "absent.csv"),
        ("fit data.csv --option noise=1", "PART.KEY=VALUE"),
        ("fit data.csv --option sem.nois=1", "did you mean 'noise'"),
        ("fit data.csv --measurement-noise --stable", "--stable is no option of the model 'filter'"),
        ("fit data.csv --model sem --coefficients 1,2", "no option of the model 'sem'"),
        ("fit data.csv --forbidden a", "SOURCE,TARGET"),
        ("fit data.csv --config data.csv", "not TOML"),
        ("fit data.csv --encoding klingon", "unknown encoding"),
        ("fit data.csv -o ./data.csv", "is an input"),
        ("fit data.csv --forbidden truth.csv -o truth.csv", "is an input"),
        ("fit data.csv --noise truth.csv -o truth.csv", "is an input"),
        ("fit data.csv -o no/edges.csv", "directory does not exist"),
        ("fit data.csv --plot graph.doc", "format"),
        ("fit data.csv --step 5", "needs --window"),
        ("fit data.csv --bootstrap 0", "greater than"),
        ("fit data.csv --bootstrap 5 --window 50", "either"),
        ("simulate --nodes 3 --edges 9", "at most 3 edges"),
        ("simulate --names a,a", "different names"),
        ("simulate --coefficients x", "--coefficients"),
        ("simulate -o data.xlsx", ".csv or .tsv"),
    ],
)
def test_usage_error_is_one_line(run, line, message):
    output = run(line, status=2)
    assert message in output.err
    assert (output.out, output.err.count("\n")) == ("", 1)


def test_values_of_flags():
    assert [parse_literal(text) for text in ("1", ".5", "1,.5", "true", "auto", "a,b")] == [
        1,
        0.5,
        [1, 0.5],
        True,
        "auto",
        "a,b",
    ]
    assert parse_component_options(["g.params.A=1", "g.params.B=x"]) == {"g": {"params": {"A": 1, "B": "x"}}}


def test_plugins_lists_unavailable_and_faulty_plugins(run, monkeypatch):
    class Absent(gti.Backend):
        @classmethod
        def availability(cls):
            return gti.Availability(False, "no licence", "buy one")

    parts = registry.Registry([])
    parts.entries["backend"]["absent"] = registry.RegistryEntry(Absent, "vendor")
    parts.failures.append(registry.PluginFailure("odd", "stranger", "ImportError: nothing"))
    assert "native" in run("plugins").out
    monkeypatch.setattr(plugins, "get_registry", lambda: parts)
    text = run("plugins").out
    assert "unusable  no licence; buy one (from vendor)" in text
    assert "odd (from stranger): ImportError: nothing" in text


def list_imported_modules(*arguments):
    code = f"""
import atexit, sys
from gti_framework.cli import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main({list(arguments)})"""
    return set(run_python(code).stderr.split())


def test_startup_skips_slow_imports(run):
    assert all(name in run("--help").out for name in COMMANDS)
    assert not list_imported_modules("--help") & {"numpy", "pydantic", "rich"}
    assert not list_imported_modules("fit", "data.csv") & {
        "scipy.stats",
        "matplotlib",
        "networkx",
        "cvxpy",
        "rich",
        "joblib",
    }


def test_compilation_is_reported_on_first_run_only(tmp_path):
    (tmp_path / "gti_kernel.py").write_text(
        "import numba\n\n@numba.njit(cache=True)\ndef one():\n    return 1\n"
    )
    code = """
from gti_framework.cli.process import report_compilation
with report_compilation():
    import gti_kernel
    gti_kernel.one()"""
    message_counts = [
        run_python(code, PYTHONPATH=str(tmp_path)).stderr.count(COMPILATION_MESSAGE) for _ in range(2)
    ]
    assert message_counts == [1, 0]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_one_line():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*GTI, "simulate"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No space" in done.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs signals and named pipes")
def test_an_interrupt_leaves_the_old_result(tmp_path):
    (old := tmp_path / "edges.csv").write_text("old")
    os.mkfifo(pipe := tmp_path / "pipe")
    process = subprocess.Popen(
        [*GTI, "fit", pipe, "-o", old],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    # Opening returns once the fit has begun to read.
    with pipe.open("w"):
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1] == b""
    assert (process.returncode, old.read_text()) == (-signal.SIGINT, "old")


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("sachs/sachs.2005.continuous.txt", 11),
        ("stocks/stock_prices.csv", 20),
        ("fmri_roi/fmri_timeseries.csv", 31),
        ("fmri_feedbacks/Network6_amp/sim-01.Network6_amp.continuous.txt", 8),
    ],
)
def test_real_tables_fit_as_saved(run, shared_data, tmp_path, name, nodes):
    (tmp_path / "table").symlink_to(shared_data / name)
    assert f"{nodes} nodes" in run("fit table").err


def test_a_closed_standard_output(run, monkeypatch):
    monkeypatch.setattr("sys.stdout", None)
    assert "5 nodes" in run("fit data.csv -o edges.csv").err
    assert "standard output is closed" in run("fit data.csv", 2).err


@pytest.mark.filterwarnings("default")
def test_missing_glyphs_give_one_note(run):
    run("simulate --names 温度,湿度,風速 -o cjk.csv")
    assert run("fit cjk.csv --plot cjk.png").err.count("font lacks") == 1


def test_the_flags_of_a_plugins_model(run, monkeypatch):
    class Heat(gti.PolynomialModel):
        name, Options = "heat", gti.Options

    models = registry.get_registry().entries["model"]
    monkeypatch.setitem(models, "heat", replace(models["sem"], component=Heat))
    error = run("fit data.csv --model heat --forbidden 0,1", 2).err
    assert error == "Error: --forbidden is no option of the model 'heat'\n"


def test_groups_in_several_files_are_compared(run):
    run(
        "simulate --nodes 4 --edges 3 --weights 0.3 0.4 --groups 12 --samples 200 --differing 1 "
        "--difference 0.25 -o all.csv --sets sets.csv --truth planted.csv"
    )
    files = []
    for label, rows in pd.read_csv("all.csv").groupby("group", sort=False):
        files.append(f"{label}.csv")
        rows.drop(columns="group").to_csv(files[-1], index=False)
    output = run(f"fit {' '.join(files)} --compare sets.csv")
    table, planted = pd.read_csv(io.StringIO(output.out)), pd.read_csv("planted.csv").query("difference != 0")
    found = table.query("p_adjusted < 0.05")
    assert (
        found[["source", "target"]].to_numpy().tolist() == planted[["source", "target"]].to_numpy().tolist()
    )
    assert found["difference"].item() == pytest.approx(planted["difference"].item(), abs=0.1)
    assert "Differences: 1 of" in output.err
    run("fit all.csv --groups group --compare sets.csv -o tests.tsv")
    pd.testing.assert_frame_equal(pd.read_csv("tests.tsv", sep="\t"), table, atol=1e-6)
    assert "needs groups" in run("fit data.csv --compare sets.csv", 2).err
    assert "is an input" in run("fit all.csv --groups group --compare sets.csv -o sets.csv", 2).err
    assert "table of tests" in run("fit all.csv --groups group --compare sets.csv -o tests.json", 2).err


def test_targets_and_lagged_edges_as_flags_and_files(tmp_path):
    def parse_arguments(*arguments):
        return fit.command.make_context("fit", ["data.csv", *map(str, arguments)]).params

    (tmp_path / "targets.csv").write_text("condition,target\nrest,\ndrug,a\ndrug,b\n")
    (tmp_path / "edges.csv").write_text("source,target,lag,weight\na,b,0,0.5\na,a,2,0.1\n")
    targets = parse_arguments("--interventions", tmp_path / "targets.csv", "--interventions", "dose=2=c, d")
    assert targets["interventions"] == {"rest": [], "drug": ["a", "b"], "dose=2": ["c", "d"]}
    texts = ["a,b,1", "a->b,2", "0,1", '"a,b",3', tmp_path / "edges.csv"]
    edges = parse_arguments(*(part for text in texts for part in ("--forbidden", text)))["forbidden"]
    expected = (("a", "b", 1), ("a", "b", 2), ("0", "1"), ("a,b", "3"), ("a", "b"), ("a", "a", 2))
    assert gti.SEM(lags=2, forbidden=edges).options.forbidden == expected
