import gzip
import io
import math
import os
import re
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import gti_framework as gti
from gti_framework.data.preparation import Preparation
from gti_framework.io import read as reading
from gti_framework.io.inputs import prepare_data
from gti_framework.io.readers import delimited
from gti_framework.io.tables import subsample
from gti_framework.io.tables.cells import parse_number
from gti_framework.io.values import read_array

VALUES = np.random.default_rng(0).standard_normal((30, 3)) * [1, 1, 5000]
FRAME = pd.DataFrame(VALUES.round(2), columns=["a", "b", "c"])
DATED = FRAME.set_axis(pd.date_range("2024-01-01", periods=30, name="day"))
CLEAN = FRAME.to_csv(index=False)
HEADER, _, BODY = CLEAN.partition("\n")


def prepare_file(path, **steps):
    return prepare_data(path, Preparation(**steps))


@pytest.fixture
def save(tmp_path):
    def write_file(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write_file


SAVED = {
    "old line ends": CLEAN.replace("\n", "\r"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned with blanks": FRAME.to_string(index=False),
    "numpy header": "# " + CLEAN.replace(",", " "),
    "blanks after commas": CLEAN.replace(",", ", "),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "trailing separators": CLEAN.replace("\n", ",\n") + ",,,\n,,,\n",
    "pandas index": FRAME.to_csv(),
    "shuffled pandas index": FRAME.set_axis(np.random.default_rng(0).permutation(30)).to_csv(),
    "R row names": FRAME.to_csv(sep="\t", index_label=False),
    "export details": "Exported,2024-01-31\nRows,30\n\n" + CLEAN,
    "title with commas": "Results, March, all sites\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "units": f"{HEADER}\nkg,m,s\n{BODY}",
    "groups": f"left,left,right\n{CLEAN}",
    "labelled mean": DATED.to_csv() + "Mean,1,2,3\n",
    "thousands": FRAME.map("{:,.2f}".format).to_csv(index=False),
    "German": DATED.map(lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,"))).to_csv(sep=";"),
    "French": FRAME.map(lambda x: f"{x:,.2f}".translate(str.maketrans(",.", " ,"))).to_csv(sep="\t"),
    "accounting": FRAME.map(lambda x: f"(${-x})" if x < 0 else f"${x}").to_csv(index=False),
    "remarks over two lines": FRAME.assign(remark='said "no",\ntwice').to_csv(index=False),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("chunk", [64, 2**20])
def test_a_saved_file_reads_as_the_clean_one(save, monkeypatch, text, chunk):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", chunk)
    samples = prepare_file(save(text))
    assert samples.nodes == ("a", "b", "c")
    np.testing.assert_array_equal(samples.values, FRAME)


@pytest.mark.parametrize(
    ("cell", "value"),
    [("12%", 0.12), ("−1.5e3", -1500), ("3.5-", -3.5), ("1'234", 1234), ("１２．５", 12.5), ("TRUE", 1)]
    + [(word, None) for word in ("1_2", "2024-01-31", "31.01.2024", "1,23", "(5", "5 kg", "e5", "$")],
)
def test_cells(cell, value):
    assert parse_number(cell) == value


@pytest.mark.parametrize("names", [["NA", "7", "x"], ["time", "400.5", "401.5", "402.5"], ["1", "2", "c"]])
def test_names_that_look_like_values(save, names):
    frame = pd.DataFrame(np.random.default_rng(0).random((9, len(names))), columns=names)
    assert prepare_file(save(frame.to_csv(index=False))).nodes == tuple(names)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tb\n1,234\t2,345\n3,456\t1,111\n9,876\t5,555\n", "--decimal"),
        (CLEAN + "1,2,3,4\n", "row 32 has 4 cells"),
        ("0.5,oops,0.25\n" + BODY, "row 1, column '1': 'oops'"),
        (CLEAN.replace("a", "é").encode("cp1252"), "--encoding cp1252"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        ("a,b\n", "no column of numbers"),
    ],
)
def test_unreadable_file_error_names_the_cause(save, content, message):
    with pytest.raises(gti.InputError, match=message):
        prepare_file(save(content))


@pytest.mark.parametrize("ending", ["xlsx", "parquet", "npy", "npz", "mat", "csv.gz", "xls"])
def test_a_damaged_file_is_one_line(save, ending):
    with pytest.raises(gti.InputError, match=r"\Acannot read .*data[^\n]*\Z"):
        prepare_file(save(b"\x01\x02 no such format" * 20, f"data.{ending}"))


def test_settings_of_the_reader(save):
    path = save(CLEAN.replace("a", "é").replace(",", ":").encode("utf-16"))
    assert prepare_file(path, encoding="utf-16", delimiter=":").nodes == ("é", "b", "c")
    with pytest.raises(gti.ConfigError, match="--variable does not apply"):
        prepare_file(path, variable="x")


def test_compressed_text(save):
    pd.testing.assert_frame_equal(gti.read(save(gzip.compress(CLEAN.encode()), "data.csv.gz")), FRAME)


def test_standard_input_and_pipes_can_be_read_twice(monkeypatch, tmp_path):
    monkeypatch.setattr(reading, "MAX_CACHED_CELL_COUNT", 0)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    np.testing.assert_array_equal(prepare_file("-").values, FRAME)
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[CLEAN], daemon=True).start()
    np.testing.assert_array_equal(prepare_file(pipe).values, FRAME)


def test_workbook(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "data.xlsx") as book:
        pd.DataFrame({"About": ["made up", "for a test"]}).to_excel(book, sheet_name="cover")
        DATED.to_excel(book, sheet_name="data", startrow=2, startcol=1)
        (FRAME * 2).map(lambda x: str(x).replace(".", ",")).to_excel(book, sheet_name="text", index=False)
    samples = prepare_file(path)
    assert samples.nodes == ("a", "b", "c")
    np.testing.assert_array_equal(samples.values, FRAME)
    assert any("'data', one of 3" in note for note in samples.notes)
    np.testing.assert_array_equal(prepare_file(path, sheet="text").values, FRAME * 2)


def test_a_hidden_worksheet_and_formulas_without_values(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "data.xlsx") as book:
        (-FRAME).to_excel(book, sheet_name="lookup", index=False)
        FRAME.mask(FRAME > 9000).to_excel(book, sheet_name="data", index=False)
        FRAME.assign(d="=A2*B2").to_excel(book, sheet_name="derived", index=False)
        book.sheets["lookup"].sheet_state = "hidden"
    pd.testing.assert_frame_equal(gti.read(path), FRAME.mask(FRAME > 9000))
    with pytest.raises(gti.InputError, match="derived!D2 has no saved value"):
        gti.read(path, sheet="derived")


def test_covariance_file_of_text_is_rejected(save):
    with pytest.raises(gti.InputError):
        prepare_file(save("x  :\n\n1,234:\n"), covariance=True, n_samples=9)


def test_stata(tmp_path):
    FRAME.to_stata(tmp_path / "data.dta")
    np.testing.assert_array_equal(prepare_file(tmp_path / "data.dta").values, FRAME)


def test_parquet(tmp_path):
    DATED.to_parquet(tmp_path / "data.parquet")
    np.testing.assert_array_equal(prepare_file(tmp_path / "data.parquet").values, FRAME)
    FRAME.T.to_parquet(tmp_path / "rows.parquet")
    assert prepare_file(tmp_path / "rows.parquet", transpose=True).nodes == ("a", "b", "c")


def test_numpy_files(tmp_path):
    np.save(tmp_path / "one.npy", VALUES)
    np.savez(tmp_path / "two.npz", X=VALUES, Y=-VALUES, names=["a", "b", "c"])
    np.save(tmp_path / "pickled.npy", VALUES.astype(object))
    np.testing.assert_array_equal(gti.read(tmp_path / "one.npy"), VALUES)
    pd.testing.assert_frame_equal(
        gti.read(tmp_path / "two.npz", variable="Y"), pd.DataFrame(-VALUES, columns=FRAME.columns)
    )
    with pytest.raises(gti.InputError, match=r"--variable from X \(30×3\), Y"):
        gti.read(tmp_path / "two.npz")
    with pytest.raises(gti.InputError, match="pickle"):
        gti.read(tmp_path / "pickled.npy")


@pytest.mark.parametrize("variable", ["study.runs{2}", "study.runs(2)", "study.runs[1]", "runs{2}"])
def test_matlab_structs(tmp_path, variable):
    runs = np.empty(2, object)
    runs[:] = [-VALUES.T, VALUES.T]
    savemat(tmp_path / "data.mat", {"study": {"runs": runs, "names": np.array(["a", "b", "c"], object)}})
    samples = prepare_file(tmp_path / "data.mat", variable=variable, transpose=True)
    assert samples.nodes == ("a", "b", "c")
    np.testing.assert_array_equal(samples.values, VALUES)


@pytest.mark.parametrize("names", [["a", "b", "c"], ["NA", "007", "total"], ["7", "3", "9"], ["0", "1", "2"]])
@pytest.mark.parametrize(
    "csv_options", [{}, {"index": False}, {"index_label": "node"}, {"sep": ";", "decimal": ","}]
)
def test_saved_matrices_keep_their_names(save, names, csv_options):
    covariance = FRAME.set_axis(names, axis=1).cov()
    moments = prepare_file(save(covariance.to_csv(**csv_options)), covariance=True, n_samples=math.inf)
    assert list(map(str, moments.nodes)) == names
    np.testing.assert_allclose(moments.covariance, covariance)


@pytest.mark.parametrize(
    "text",
    [
        "c,3\nb,2\na,1\n",
        "node,mean\nb,2\nc,3\na,1\n",
        ",0\nb,2.0\nc,3.5e0\na,1\n",
        "c,a,b\n3,1,2\n",
        "1\n2\n3\n",
        "1,2,3",
    ],
)
def test_saved_vectors(save, text):
    assert gti.Samples(FRAME).align(read_array(save(text)), "x").astype(int).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "steps", [{}, {"diff": True, "standardize": True}, {"prewhiten": True, "regress_out": "x0"}]
)
def test_a_streamed_file_gives_what_its_frame_gives(save, monkeypatch, steps):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.standard_normal((400, 4)).cumsum(axis=0)).add_prefix("x")
    frame = frame.mask(rng.random(frame.shape) < 0.02)
    # The top of the file misleads about each of these.
    frame["late"] = np.where(np.arange(400) < 250, np.nan, rng.standard_normal(400))
    frame["ramp"] = np.where(np.arange(400) < 260, np.arange(400), rng.standard_normal(400))
    frame["remark"] = [""] * 300 + ["checked"] * 100
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 2000)
    monkeypatch.setattr(reading, "MAX_CACHED_CELL_COUNT", 0)
    streamed, whole = (
        prepare_file(data, **steps).moments for data in (save(frame.to_csv(index=False)), frame)
    )
    assert (streamed.nodes, streamed.n_samples) == (whole.nodes, whole.n_samples)
    # In the file, the header is row 1.
    lowered = [re.sub(r"row (\d+)", lambda row: f"row {int(row[1]) - 1}", note) for note in streamed.notes]
    assert lowered == list(whole.notes)
    assert whole.nodes[-2:] == ("late", "ramp")
    np.testing.assert_allclose(streamed.covariance, whole.covariance, rtol=1e-9)


def test_parse_error_in_streamed_file_reports_its_row(save, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 200)
    with pytest.raises(gti.InputError, match="row 363, column 'b': 'x'"):
        prepare_file(save(CLEAN + "\n" + BODY * 11 + "1,x,2\n" + BODY))


def test_memory_does_not_grow_with_the_rows(save, monkeypatch):
    monkeypatch.setattr(subsample, "MAX_SUBSAMPLE_CELLS", 2**14)
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 2**15)
    monkeypatch.setattr(delimited, "HEAD_CHARACTERS", 2**12)
    monkeypatch.setattr(reading, "MAX_CACHED_CELL_COUNT", 2**12)
    peaks = []
    for copies in (1000, 8000):
        path = save(CLEAN + BODY * copies)
        tracemalloc.start()
        assert prepare_file(path).moments.n_rows == 30 * (copies + 1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
