"""Random tables, written in random dialects, read back as they were."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pytest

from gti_framework.data.preparation import Preparation
from gti_framework.io.inputs import prepare_data
from gti_framework.io.readers import delimited

NAMES = ["rain", "Größe", "a,b", 'say "x"', "x;y", "=SUM(A1)", "two words", "温度", "p|q", "NA2", "$x", "b#"]


def compress_zip(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("data/table.csv", content)
        archive.writestr("__MACOSX/._table.csv", "")
    return file.getvalue()


COMPRESSORS = {".csv": bytes, ".TXT": bytes, ".CSV.GZ": gzip.compress, ".bz2": bz2.compress}
COMPRESSORS |= {".xz": lzma.compress, ".zip": compress_zip}


def generate_file(rng):
    """Its ending and content, the settings that it needs, and the names and values that it holds."""

    def choose_option(*options):
        return options[rng.integers(len(options))]

    width = rng.integers(2, 7)
    values = (rng.standard_normal((rng.integers(15, 40), width)) * choose_option(1, 300)).round(
        choose_option(2, 4)
    )
    values[1:][rng.random(values[1:].shape) < choose_option(0, 0.02)] = np.nan
    delimiter = choose_option(",", ";", "\t", "|", " ", "¦")
    decimal, missing_marker = (
        choose_option(".", ","),
        choose_option("NA", "*", "NaN", "NA" if delimiter == " " else ""),
    )
    names, label = rng.permutation(NAMES)[:width].tolist(), choose_option("", "2020-01-{:02}", "s{}", "{}")
    rows = [
        [missing_marker if np.isnan(x) else f"{x:.4f}".replace(".", decimal) for x in row] for row in values
    ]
    rows = [[label.format(index)] * bool(label) + row for index, row in enumerate(rows, 1)]
    if has_header := rng.random() < 0.8:
        rows.insert(0, ["key"] * bool(label) + names)
    text = io.StringIO()
    quoting = choose_option(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    text.write(choose_option("", "", "Results\n\n", "# made on 2020-02-02, by: me\n#\n"))
    writer.writerows(rows)
    text.write(choose_option("", "", "\n\n", "\nSource: ours\n", "# end\n"))
    encoding, suffix = choose_option("utf-8", "utf-8-sig", "utf-16"), choose_option(*COMPRESSORS)
    content = text.getvalue().replace("\n", choose_option("\n", "\r\n", "\r")).encode(encoding)
    settings = {"encoding": encoding} if encoding == "utf-16" else {}
    settings |= {"delimiter": delimiter} if delimiter == "¦" else {}
    names = names if has_header else list(range(bool(label), width + bool(label)))
    return suffix, COMPRESSORS[suffix](content), settings, names, values


@pytest.mark.parametrize("seed", range(3))
def test_table_round_trips(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        suffix, content, settings, names, values = generate_file(rng)
        monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", int(rng.choice([100, 10**6])))
        (path := tmp_path / f"table{suffix}").write_bytes(content)
        table = prepare_data(path, Preparation(**settings)).table
        assert list(table.nodes) == names
        # A row of empty cells is no sample.
        read, written = (rows[~np.isnan(rows).all(axis=1)] for rows in (table.to_array(), values))
        np.testing.assert_array_equal(read, written)
