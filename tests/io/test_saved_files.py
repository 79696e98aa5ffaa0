"""Files as other programs save them, and the right outcome: through Python and through the command line."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.data.preparation import Preparation
from gti_framework.io.inputs import prepare_data
from gti_framework.io.readers import delimited
from gti_framework.io.values import read_edges
from gti_framework.study import generators

RNG = np.random.default_rng(8)
NAMES, ROWS = ["ash", "elm", "fir", "oak"], 120
SHIFT = np.kron(np.diag([0.4, -0.35]), [[0, 1], [1, 0]])
FRAME = pd.DataFrame(generators.sem_samples(RNG, SHIFT, ROWS), columns=NAMES).round(3)
DATED = FRAME.set_axis(pd.date_range("2019-03-01", periods=ROWS, name="date"))
CLEAN, BLANKS = FRAME.to_csv(index=False), FRAME.to_csv(index=False, header=False, sep=" ")
DATED_BODY, NUMBERS = DATED.to_csv(header=False), [501, 77, 3090, 12]
COUNTS = (FRAME * 1000).round().astype(int).set_axis(NUMBERS, axis=1)


@pytest.fixture(scope="module")
def reference():
    shift = gti.fit(FRAME).shift
    np.testing.assert_array_equal(shift != 0, SHIFT != 0)
    return shift


def prepend_columns(**columns):
    return pd.DataFrame(columns).join(FRAME).to_csv(index=False)


def prefix_lines(text, mark):
    return "".join(mark + line for line in text.splitlines(keepends=True))


# The text, the names of the nodes, what a note says, and the settings.
READABLE = {
    "comment": ("# regional means\n" + BLANKS, range(4), "row 1"),
    "sentence of four words": ("# means of four regions\n" + BLANKS, range(4), "row 1"),
    "comments all over": (
        f'% 5" of rain\n{BLANKS[:-1].replace(chr(10), chr(10) + "# 7 8 9" + chr(10), 3)}\n# end\n',
        range(4),
        "",
    ),
    "long preamble": ("# a, b, 1, 2\n" * 300 + CLEAN, NAMES, "292 more"),
    "commented names": ("# trees\n#" + CLEAN, NAMES, "from the comment"),
    "commented sample": (
        DATED.to_csv().replace("\n2019-04-01", "\n#2019-03-32,9,9,9,9\n2019-04-01"),
        NAMES,
        "",
    ),
    "marked labels": (
        FRAME.add_prefix("% ").T.to_csv(),
        [f"% {name}" for name in NAMES],
        "",
        {"transpose": True},
    ),
    "annotated series": (
        prefix_lines(FRAME.T.round().to_csv(sep="\t"), "!")
        + FRAME.T.add_prefix("s").to_csv(sep="\t")
        + "!end\n",
        NAMES,
        "Skipped",
        {"transpose": True},
    ),
    "logger": (
        "LOG,plot,X1,4410,v2,prog,17\nstamp,ash,elm,fir,oak\nTS,mm,mm,mm,V\n" + DATED_BODY,
        NAMES,
        "row 1, 3",
    ),
    "details as wide as the table": ("site,Oslo,by,Ann\nfrom,2020,to,2021\n" + CLEAN, NAMES, "row 1, 2"),
    "skipped rows": ('9,9,"9,9\nw,x,y,z\n' + CLEAN, NAMES, "", {"skip_rows": 2}),
    "sizes above": (f"{ROWS} 4\n{BLANKS}", range(4), "row 1"),
    "codes": ("date,ash,elm,fir,oak\nfactors,1,0,0,1\ntcode,5,2,5,1\n" + DATED_BODY, NAMES, "row 2, 3"),
    "codes above months": (
        prepend_columns(ym=200001 + np.arange(ROWS)).replace("\n", "\nScale,1,1,1,1\n", 1),
        NAMES,
        "row 2",
    ),
    "bare codes": (
        (FRAME + 500).round(3).to_csv(index=False).replace("\n", "\n5,2,5,1\n", 1),
        NAMES,
        "row 2",
    ),
    "numbers as names": (COUNTS.rename("s{}".format).to_csv(), NUMBERS, ""),
    "numbers on both sides": (COUNTS.T.rename(columns=np.sqrt).to_csv(), NUMBERS, "", {"transpose": True}),
    "numbered rows": (FRAME.T.set_axis(NUMBERS).to_csv(index_label="REF"), NUMBERS, "", {"transpose": True}),
    "numbered rows of counts": (
        COUNTS.rename("s{}".format).T.to_csv(index_label="Entrez"),
        NUMBERS,
        "",
        {"transpose": True},
    ),
    "source below rows": (FRAME.T.to_csv() + "\nSource: ours, 2020\n", NAMES, "Source", {"transpose": True}),
    "no corner": (FRAME.set_axis(RNG.random(ROWS)).to_csv(sep="\t", index_label=False), NAMES, "column 1"),
    "no corner, numbers": (COUNTS.to_csv(sep=" ", index_label=False), NUMBERS, "column 1"),
    "two headers": (
        ",in,in,out,out\n,x,y,x,y\ndate,,,,\n" + DATED_BODY,
        ["in x", "in y", "out x", "out y"],
        "",
    ),
    "merged headers": (",in,,out,\ndate,x,y,x,y\n" + DATED_BODY, ["in x", "in y", "out x", "out y"], ""),
    "footer": (
        CLEAN + "\nSource: census, 2021\nFigures are, in part, rounded, or, estimated\n",
        NAMES,
        "row 123, 124",
    ),
    "footer below dates": (DATED.to_csv() + "Rows,120,,,\nCopyright 2021,,,,\n", NAMES, "row 122, 123"),
    "footer between blanks": (BLANKS + "N = 120\n", range(4), "row 121"),
    "identifier": (prepend_columns(RespondentId=RNG.integers(10**6, size=ROWS)), NAMES, "RespondentId"),
    "identifier of any name": (prepend_columns(seqn=RNG.permutation(ROWS) + 7000), NAMES, "seqn"),
    "design": (prepend_columns(rat=np.arange(ROWS) // 8 + 1, lap=np.arange(ROWS) % 8), NAMES, "--groups rat"),
    "calendar": (
        prepend_columns(YEAR=1990 + np.arange(ROWS) // 12, MO=np.arange(ROWS) % 12 + 1),
        NAMES,
        "YEAR, MO",
    ),
    "rounds": (
        prepend_columns(rat=np.repeat([412, 87, 903], 40), lap=np.arange(ROWS) % 40),
        NAMES,
        "rat, lap",
    ),
    "identifier in words": (
        prepend_columns(**{"Subject.No.": RNG.integers(10**6, size=ROWS)}),
        NAMES,
        "Subject.No.",
    ),
    "decimal year": (prepend_columns(when=(1990.04 + np.arange(ROWS) / 12).round(2)), NAMES, "when"),
    "codes among the values": (CLEAN.replace("\n", "\n1,0,2,1\n", 1), NAMES, "row 2"),
    "numbers above dates": (COUNTS.set_axis(DATED.index).to_csv(), NUMBERS, ""),
    "wavelengths": (DATED.set_axis([0.25, 0.5, 1.5, 9.5], axis=1).to_csv(), [0.25, 0.5, 1.5, 9.5], ""),
    "depths": (",T,T,RH,RH\ndepth,5,20,5,20\n" + DATED_BODY, ["T 5", "T 20", "RH 5", "RH 20"], ""),
    "uneven groups": (",in,in,in,out\ndate,x,y,z,x\n" + DATED_BODY, ["in x", "in y", "in z", "out x"], ""),
    "padded logger": (
        "LOG,plot,X1,4410,v2,prog,17\n" + DATED.to_csv().replace("\n", ",,\n"),
        NAMES,
        "row 1;",
    ),
    "counter named #": (prepend_columns(**{"#": np.arange(ROWS), "Time, GMT": DATED.index}), NAMES, "#"),
    "statistics": (FRAME.rename("s{}".format).to_csv() + FRAME.describe().to_csv(header=False), NAMES, "122"),
    "colons": (CLEAN + ":,\\N,:,:\n", NAMES, "120"),
    "blanks in labels": (FRAME.rename("day {}".format).to_csv(sep="\t"), NAMES, ""),
    "stars": (CLEAN + "*,**,*,*\n", NAMES, "120"),
    "declared": (CLEAN.replace("\n", "\nx,x,-9,x\n", 1), NAMES, "120", {"missing": "x,-9"}),
}


@pytest.mark.parametrize("case", READABLE.values(), ids=READABLE)
def test_a_file_gives_the_graph_of_the_clean_one(fit, reference, case):
    text, nodes, note, settings = (*case, {})[:4]
    outcome = fit(text, **settings)
    assert list(map(str, outcome.nodes)) == list(map(str, nodes))
    np.testing.assert_allclose(outcome.shift, reference, atol=2e-3)
    assert note in outcome.words


LONG = DATED.reset_index().melt("date", var_name="tree")
SHARES = FRAME.abs().div(FRAME.abs().sum(axis=1), axis=0)
COVARIANCE = {"covariance": True, "n_samples": ROWS}
REFUSED = {
    "second table": (f"{CLEAN}\n{CLEAN}", "second table .* row 123"),
    "second table below dates": (f"{DATED.to_csv()}\nYearly\n{DATED.to_csv()}", "second table .* row 123"),
    "second table with a title only": (f"{DATED.to_csv()}\nYearly\n{DATED_BODY}", "second table .* row 123"),
    "long, by the clock": (
        pd.DataFrame({"elapsed": LONG.index // 4 / 2, "tree": NAMES * ROWS, "uV": LONG.value}),
        "long format",
    ),
    "long, with flags": (
        LONG.assign(ok=LONG.index % 7 % 2).rename(columns={"value": "Reading"}),
        "long format",
    ),
    "a triangle as samples": (FRAME.cov().where(np.tri(4, dtype=bool)), "--covariance"),
    "wider second table": (CLEAN + FRAME[:9].add_prefix("x").join(FRAME).to_csv(), "second table .* row 122"),
    "narrower first table": (
        FRAME.iloc[:9, :2].to_csv(index=False) + pd.concat([FRAME] * 3, axis=1).to_csv(),
        "row 11",
    ),
    "letter in a code": (
        prepend_columns(litter=[*np.arange(ROWS - 2) // 3, "39b", 40]),
        "row 120, .*'39b'.* --drop",
    ),
    "long": (LONG.to_csv(index=False), "long format"),
    "long, with errors": (LONG.rename(columns={"value": "mm"}).assign(se=LONG.value**2), "long format"),
    "long, all numbers": (
        LONG.assign(date=LONG.index // 4, tree=LONG.index % 4).to_csv(index=False),
        "long format",
    ),
    "long, with places": (
        LONG.assign(north=LONG.tree.map(dict(zip(NAMES, [0.5, 2.5, 1.1, 0.7], strict=True)))),
        "long format",
    ),
    "mean score": (FRAME.assign(z=FRAME[["ash", "oak"]].mean(axis=1).round(2)), "ash, oak, z are collinear"),
    "shares": (SHARES.to_csv(index=False, float_format="%.3g"), "ash, elm, fir, oak are collinear"),
    "zero diagonal": ((FRAME.corr() - np.eye(4)).round(9), "diagonal", COVARIANCE),
    "no diagonal": (FRAME.corr().where(np.tri(4, k=-1, dtype=bool)), "diagonal", COVARIANCE),
    "a category for each row": (DATED.to_csv(), "text in date as categories", {"regress_out": "date"}),
}


@pytest.mark.parametrize("case", REFUSED.values(), ids=REFUSED)
def test_a_file_is_refused_with_the_cause(fit, case):
    data, message, settings = (*case, {})[:3]
    with pytest.raises(gti.GTIError, match=message):
        fit(data, **settings)


def test_measurements_that_only_resemble_labels_or_totals_stay():
    frame = FRAME.assign(
        lipid=RNG.integers(90, size=ROWS),
        rare=np.arange(ROWS) % 37 == 5,
        near=FRAME.ash + RNG.normal(0, 0.01, ROWS),
    )
    for table in (frame.round(3), frame.iloc[:, ::-1], (FRAME + 3).round().sort_values("ash")):
        assert gti.fit(table).nodes == list(table)
    assert gti.fit(SHARES.round(4) + 0.01, log=True).nodes == NAMES


RATINGS = (FRAME + 3).round().clip(1, 5).astype(int)
MEASURED = {
    "items named as identifiers": RATINGS.set_axis(["PID", "ethnic_id", "day", "q4"], axis=1),
    "sorted by a rating": RATINGS[["ash"]].join(FRAME.iloc[:, 1:]).sort_values("ash"),
    "sorted by an amount": FRAME.rename(columns={"ash": "year_income"}).sort_values("year_income"),
    "no first name": FRAME.rename(columns={"ash": ""}),
    "no first name, ratings": RATINGS.rename(columns={"ash": ""}),
    "a base row": pd.concat([FRAME[:1] * 0, FRAME]) + 100,
}


@pytest.mark.parametrize("table", MEASURED.values(), ids=MEASURED)
def test_measurements_are_kept_whatever_their_name_and_order(tmp_path, table):
    table.to_csv(path := tmp_path / "data.csv", index=False)
    np.testing.assert_array_equal(prepare_data(path, Preparation()).values, table)


@pytest.mark.parametrize("labels", [["control"] * 20 + ["5 mg"] * 100, ["good", "poor", "average"] * 40])
def test_label_values_drop_no_rows(tmp_path, labels):
    (path := tmp_path / "data.csv").write_text(prepend_columns(label=labels))
    np.testing.assert_array_equal(prepare_data(path, Preparation()).values, FRAME)


def test_a_rare_flag_ahead_of_a_counter_is_kept(fit):
    assert fit(prepend_columns(holiday=(np.arange(ROWS) % 37 == 5) * 1, n=range(ROWS))).nodes == [
        "holiday",
        *NAMES,
    ]


@pytest.mark.parametrize(("table", "code"), [(RATINGS, -9), ((80 + 9 * FRAME).round(), -1)])
def test_a_negative_code_among_positive_values(table, code):
    coded = table.mask(is_missing := np.arange(table.size).reshape(-1, 4) % 31 == 0, code)
    np.testing.assert_array_equal(np.isnan(prepare_data(coded, Preparation()).table.to_array()), is_missing)


def test_two_groups_coded_from_zero_go_with_logarithms():
    frame = FRAME.assign(site=np.arange(ROWS) ** 2 % 7 % 2)
    logged = gti.fit(np.exp(FRAME).assign(site=frame.site), regress_out="site", log=True)
    np.testing.assert_allclose(logged.shift, gti.fit(frame, regress_out="site").shift, atol=1e-6)


@pytest.mark.parametrize("labels", [["west", "east", "north"], [3, 1, 2]])
@pytest.mark.parametrize("log", [False, True])
def test_categories_are_regressed_out_as_groups(fit, labels, log):
    site = np.arange(ROWS) ** 2 % 7 % 3
    frame = FRAME + np.array([[0, 0, 0, 0], [0, 1, 0, 1], [9, 0, 7, 0]])[site]
    outcome = fit(
        (np.exp(frame) if log else frame).assign(site=np.take(labels, site)), regress_out="site", log=log
    )
    expected = gti.fit(frame - frame.groupby(site).transform("mean")).shift
    np.testing.assert_allclose(outcome.shift, expected, atol=2e-3)
    assert "3 categories" in outcome.words


def format_triangle(side):
    return "".join(" ".join(map(str, side(row, at))) + "\n" for at, row in enumerate(FRAME.cov().to_numpy()))


LOWER = format_triangle(lambda row, at: row[: at + 1])
TRIANGLES = {
    "bare": LOWER,
    "with a count and names": f"{ROWS}\n{' '.join(NAMES)}\n{LOWER}",
    "labelled": "".join(f"{name} {line}\n" for name, line in zip(NAMES, LOWER.splitlines(), strict=True)),
    "upper": format_triangle(lambda row, at: row[at:]),
    "padded": FRAME.cov().where(np.tri(4, dtype=bool)).to_csv(index=False, header=False),
    "padded upper, with a remark": FRAME.cov().where(np.tri(4, dtype=bool).T).to_csv() + "\nNote: N is 120\n",
    "frame": FRAME.cov().where(np.tri(4, dtype=bool)),
}


@pytest.mark.parametrize("triangle", TRIANGLES.values(), ids=TRIANGLES)
def test_a_triangle_is_mirrored(fit, reference, triangle):
    np.testing.assert_allclose(fit(triangle, **COVARIANCE).shift, reference, atol=1e-4)


def test_numbered_columns_take_the_names_of_the_rows(fit):
    assert fit("Variable 1. 2. 3. 4.\n" + TRIANGLES["labelled"], **COVARIANCE).nodes == NAMES


def test_a_triangle_longer_than_the_head_of_a_file(monkeypatch, tmp_path):
    monkeypatch.setattr(delimited, "HEAD_ROWS", 8)
    matrix = np.cov(np.random.default_rng(0).random((12, 99))).round(6)
    (path := tmp_path / "lower.txt").write_text(
        "\n".join(" ".join(map("{:.6f}".format, row[: at + 1])) for at, row in enumerate(matrix))
    )
    np.testing.assert_array_equal(prepare_data(path, Preparation(**COVARIANCE)).covariance, matrix)


def test_a_few_of_very_many_rows(fit, reference):
    genes = pd.concat([pd.DataFrame(np.ones((5200, ROWS), int)).rename("g{}".format), FRAME.T])
    outcome = fit(genes.to_csv(), transpose=True, columns=",".join(NAMES))
    np.testing.assert_allclose(outcome.shift, reference, atol=1e-4)


MASK = pd.DataFrame([[0, 0, 0], [1, 0, 0], [0, 1, 0]], list("abc"), list("abc"))
EDGES = pd.DataFrame({"weight": [0.5, 2], "Target": ["b", "c"], "Source": ["a", "b"]})
ARROWS = nx.DiGraph([("a", "b"), ("b", "c")])


@pytest.mark.parametrize(
    "edges",
    [
        MASK,
        MASK * 0.3,
        EDGES,
        pd.DataFrame(list(ARROWS.edges)),
        ARROWS,
        ARROWS.edges,
        ARROWS.edges(data=True),
    ],
)
def test_edges_become_pairs_of_names(edges):
    assert gti.GraphOptions(required=edges).required == (("a", "b"), ("b", "c"))


@pytest.mark.parametrize(
    "text",
    [
        MASK.to_csv(),
        MASK.to_csv(index=False, sep=" "),
        EDGES.to_csv(),
        "a b\nb c\n",
        "# known\na;b\nb;c",
        MASK.set_axis([1, 2, 3]).to_csv(),
        MASK.astype(bool).to_csv(sep=";"),
    ],
)
def test_edges_in_files(tmp_path, text):
    (tmp_path / "edges.txt").write_text(text)
    result = gti.fit(
        FRAME.set_axis(list("abcd"), axis=1), options={"sem": {"required": tmp_path / "edges.txt"}}
    )
    assert result.settings["options"]["sem"]["required"] == [("a", "b"), ("b", "c")]


def test_a_list_of_edges_between_numbers_is_no_matrix(tmp_path):
    (path := tmp_path / "edges.csv").write_text("0,1,1\n2,1,1\n3,0,1\n4,1,1\n")
    assert read_edges(path) == [("0", "1"), ("2", "1"), ("3", "0"), ("4", "1")]


def test_a_bare_matrix_of_forbidden_edges(fit, tmp_path):
    np.savetxt(path := tmp_path / "forbidden.csv", mask := np.eye(4, k=-1) * [0, 0, 1, 0], "%d", ",")
    with pytest.raises(gti.ConfigError, match="4 rows, but there are 3 nodes"):
        gti.fit(FRAME.iloc[:, 1:], model=gti.SEM(forbidden=mask))
    (config := tmp_path / "fit.toml").write_text(f"[options.sem]\nforbidden = '{path.name}'")
    for text in (BLANKS, CLEAN, DATED_BODY):
        shift = fit(text, config=config).shift
        assert shift[0, 1] != 0 == shift[2, 3]
