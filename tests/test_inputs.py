"""What users bring, and the right outcome: each case through Python and through the command line."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import gti_framework as gti
from gti_framework.study import generators

RNG = np.random.default_rng(11)
NAMES = list("abcdef")
SHIFT = generators.undirected_graph(RNG, 6, 6, weights=(0.3, 0.5))
FRAME = pd.DataFrame(generators.sem_samples(RNG, SHIFT, 1000), columns=NAMES)


@pytest.fixture(scope="module")
def reference():
    shift = gti.fit(FRAME).shift
    np.testing.assert_array_equal(shift != 0, SHIFT != 0)
    return shift


def assert_same_graph(shift, expected):
    np.testing.assert_array_equal(shift != 0, expected != 0)
    np.testing.assert_allclose(shift, expected, atol=1e-4)


def to_skeleton(shift):
    return (shift != 0) | (shift.T != 0)


@pytest.mark.parametrize("frame", [FRAME * 1e-9, FRAME * 1e9, FRAME + 1e7, FRAME * 1e-90, FRAME * 1e90])
def test_scale_and_offset(fit, reference, frame):
    assert_same_graph(fit(frame).shift, reference)


def test_order_of_columns(fit, reference):
    order = [3, 0, 5, 1, 4, 2]
    assert_same_graph(fit(FRAME.iloc[:, order]).shift, reference[np.ix_(order, order)])


def test_units_of_a_directed_model(fit):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(generators.sem_samples(rng, generators.dag(rng, 6, 6), 1000), columns=NAMES)
    expected = gti.fit(frame, model=gti.SEM(directed=True, noise="unequal")).shift
    found = fit(frame * [1000, 1, 0.001, 1, 1000, 0.001], {"directed": True}).shift
    np.testing.assert_array_equal(to_skeleton(found), to_skeleton(expected))


def test_units_of_an_undirected_model(fit):
    frame = FRAME * [1000, 1, 0.001, 1, 100, 0.01]
    outcome = fit(frame)
    assert "unit-free" in outcome.words
    np.testing.assert_array_equal(outcome.shift != 0, gti.fit(FRAME).shift != 0)
    assert_same_graph(fit(frame, standardize=True).shift, gti.fit((FRAME - FRAME.mean()) / FRAME.std()).shift)


@pytest.mark.parametrize("dtype", ["int64", "float32", "Int64", "Float64"])
def test_types_of_number(fit, dtype):
    whole = (FRAME * 1000).round()
    frame = whole.astype(dtype)
    before = frame.copy()
    assert_same_graph(fit(frame).shift, gti.fit(whole).shift)
    pd.testing.assert_frame_equal(frame, before)


def test_read_only_data(reference):
    X = FRAME.to_numpy().copy()
    X.flags.writeable = False
    assert_same_graph(gti.fit(X).shift, reference)


def test_the_same_call_twice(fit):
    np.testing.assert_array_equal(fit(FRAME).shift, fit(FRAME).shift)


def test_independent_columns(fit):
    noise = np.random.default_rng(4).standard_normal((750, 30))
    assert np.count_nonzero(fit(pd.DataFrame(noise).add_prefix("x")).shift) <= 2
    slow = pd.DataFrame(lfilter([1], [1, -0.95], noise, axis=0)).add_prefix("x")
    outcome = fit(slow)
    assert np.count_nonzero(outcome.shift) <= 6
    assert "effective sample size" in outcome.words
    overridden = fit(slow.iloc[:, :8], {"penalty": 1}, n_samples=750)
    assert np.count_nonzero(overridden.shift) > 6
    assert "effective sample size" not in overridden.words


def test_a_latent_factor_of_a_few_columns_gives_no_edges():
    rng = np.random.default_rng(0)
    result = gti.fit(rng.standard_normal((500, 8)) + 4 * rng.standard_normal((500, 1)))
    assert (result.n_edges, result.loadings.shape) == (0, (8, 1))


def test_an_unrelated_column_does_not_invert_the_weights():
    rng = np.random.default_rng(0)
    pairs = np.kron(np.diag([0.4, 0.33]), [[0, 1], [1, 0]])
    X = rng.standard_normal((200, 4)) @ np.linalg.inv(np.eye(4) - pairs)
    result = gti.fit(np.column_stack([X, 2.8 * rng.standard_normal(200)]))
    assert np.allclose(result.shift, np.pad(pairs, (0, 1)), atol=0.1)


def test_a_measured_common_cause(fit, reference):
    market = 3 * np.random.default_rng(5).standard_normal(1000)
    frame = FRAME.add(market, axis=0).assign(market=market)
    np.testing.assert_array_equal(fit(frame, regress_out="market").shift != 0, reference != 0)


def test_a_constant_column(fit, reference):
    outcome = fit(FRAME.assign(level=0.1))
    assert_same_graph(outcome.shift, np.pad(reference, (0, 1)))
    assert "level" in outcome.words


@pytest.mark.parametrize(("column", "named"), [(FRAME.b, "b, g"), (0.3 * FRAME.a - FRAME.e + 7, "a, e, g")])
def test_collinear_columns(fit, column, named):
    with pytest.raises(gti.GTIError, match=f"columns {named} are collinear"):
        fit(FRAME.assign(g=column))


def test_fewer_samples_than_nodes(fit):
    rng = np.random.default_rng(6)
    frame = pd.DataFrame(
        generators.sem_samples(rng, generators.undirected_graph(rng, 20, 12), 17)
    ).add_prefix("x")
    outcome = fit(frame)
    assert np.count_nonzero(outcome.shift) <= 2 * 40
    assert re.search("17.*20|20.*17|[Ff]ewer samples", outcome.words)
    with pytest.raises(gti.GTIError, match=r"17.*20|20.*17"):
        fit(frame, refine=False)


def test_missing_cells(fit, reference):
    frame = FRAME.astype("Float64")
    frame.iloc[:30, 2] = pd.NA
    outcome = fit(frame)
    np.testing.assert_array_equal(outcome.shift != 0, reference != 0)
    np.testing.assert_allclose(outcome.shift, reference, atol=0.01)
    assert "Missing cells: 30 of 6000" in outcome.words
    frame.iloc[5:, 4] = pd.NA
    with pytest.raises(gti.GTIError, match=r"too few of the 1000 rows have a value in e \(5\)"):
        fit(frame)


@pytest.mark.parametrize("dtype", [object, "float32"])
def test_declared_sentinels_are_missing_values(fit, dtype):
    coded, incomplete = FRAME.astype(dtype), FRAME.copy()
    coded.iloc[5, 0], coded.iloc[9, 2] = np.array([-0.9, "lost" if dtype is object else 7], dtype)
    incomplete.iloc[5, 0] = incomplete.iloc[9, 2] = np.nan
    outcome, expected = fit(coded, missing="-0.9,lost,7"), fit(incomplete)
    assert_same_graph(outcome.shift, expected.shift)
    assert outcome.words == expected.words


@pytest.mark.parametrize("cell", [math.inf, "broken"])
def test_a_non_numeric_cell(fit, cell):
    frame = FRAME.astype(object)
    frame.iloc[41, 3] = cell
    with pytest.raises(gti.GTIError, match=rf"(row 42 \(index 41\)|row 43), column 'd': '{cell}'"):
        fit(frame)


def test_date_text_and_counter_columns(fit, reference):
    outcome = fit(FRAME.assign(when=pd.date_range("2020-01-01", periods=1000), site="north", n=range(1000)))
    assert_same_graph(outcome.shift, reference)
    assert "when, site" in outcome.words
    assert "identifier): n." in outcome.words


def test_a_first_row_of_numbers(fit, reference):
    body = FRAME.to_csv(index=False, header=False)
    outcome = fit(body)
    assert_same_graph(outcome.shift, reference)
    assert "--header" in outcome.words
    assert fit("6,5,4,3,2,1\n" + body, header=True).nodes == list("654321")


def test_duplicate_and_odd_names(fit, reference):
    outcome = fit(FRAME.set_axis(["a", "a", "NA", "7", "a (2)", "null"], axis=1))
    assert outcome.nodes == ["a", "a (3)", "NA", "7", "a (2)", "null"]
    assert "a (3)" in outcome.words
    assert_same_graph(outcome.shift, reference)


def test_names_that_look_like_markup(fit):
    names = ["=SUM(A1)", "<b>", "a,b", "$x", 'say "x"', "é"]
    assert fit(FRAME.set_axis(names, axis=1)).nodes == names


def test_logarithms_of_zeros(fit):
    with pytest.raises(gti.GTIError, match=r"in b, f; --log1p"):
        fit(np.exp(FRAME).assign(b=FRAME.b.clip(0), f=FRAME.f), log=True)


def test_nodes_in_rows(fit, reference):
    outcome = fit(FRAME.T, transpose=True)
    assert outcome.nodes == NAMES
    assert_same_graph(outcome.shift, reference)


def test_a_covariance_given_as_samples(fit):
    with pytest.raises(gti.GTIError, match="--covariance"):
        fit(FRAME.cov())


def test_the_sample_size_of_a_covariance(fit, reference):
    with pytest.raises(gti.GTIError, match="--n-samples"):
        fit(FRAME.cov(), covariance=True)
    assert_same_graph(fit(FRAME.cov().round(6), covariance=True, n_samples=1000).shift, reference)
    exact = pd.DataFrame(generators.sem_covariance(SHIFT), NAMES, NAMES)
    np.testing.assert_allclose(fit(exact, covariance=True, n_samples=math.inf).shift, SHIFT, atol=1e-7)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 0.5, 0], [0.25, 1, 0], [0, 0, 1]], "not symmetric.* 0.25"),
        ([[1, 1.5, 0], [1.5, 1, 0], [0, 0, 1]], "indefinite.* -0.5"),
        ([[1, 0, 0], [0, -2, 0], [0, 0, 1]], "indefinite.* b is -2"),
        ([[1, 0.5, 0], [0.5, 1, 0]], "2 rows and 3 columns"),
    ],
)
def test_an_invalid_covariance(fit, matrix, message):
    with pytest.raises(gti.GTIError, match=message):
        fit(pd.DataFrame(matrix, columns=list("abc")), covariance=True, n_samples=100)


@pytest.mark.parametrize(
    "text",
    [
        FRAME.to_csv(index=False, sep="\t"),
        FRAME.to_csv(index=False, sep=";", decimal=","),
        "\ufeff" + FRAME.to_csv(index=False, lineterminator="\r\n"),
        FRAME.to_csv(index=False, lineterminator="\n\n"),
        "Measurements of March\n\n" + FRAME.to_csv(index=False),
    ],
    ids=["tabs", "decimal commas", "Windows", "blank rows", "title"],
)
def test_files_as_they_are_saved(fit, reference, text):
    outcome = fit(text)
    assert outcome.nodes == NAMES
    assert_same_graph(outcome.shift, reference)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FRAME[["a"]], "at least 2 columns"),
        (FRAME[:1], "at least 3 rows"),
        ("", "empty"),
        (None, "No such file"),
    ],
)
def test_insufficient_data(fit, data, message):
    with pytest.raises(gti.GTIError, match=message):
        fit(data)


@pytest.mark.parametrize("width", [20_001, 21_000])
def test_too_many_nodes(fit, width):
    with pytest.raises(gti.GTIError, match="limit is 20,000"):
        fit(pd.DataFrame(np.random.default_rng(0).random((4, width)).round(3)).add_prefix("x"))


def test_too_large_an_enumeration(fit):
    frame = pd.DataFrame(np.random.default_rng(0).random((200, 70))).add_prefix("x")
    with pytest.raises(gti.GTIError, match="exhaustive"):
        fit(frame, backend="exhaustive", refine=False)
