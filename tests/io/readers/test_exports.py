"""Layouts of survey tools and statistical offices must give the table of the clean file."""

import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.data.preparation import Preparation
from gti_framework.io.inputs import prepare_data
from gti_framework.io.readers import delimited

NAMES = ["ash", "elm", "fir", "oak"]
FRAME = pd.DataFrame(np.random.default_rng(0).normal(20, 3, (40, 4)).round(1), columns=NAMES)
YEARS = FRAME.set_axis(range(1980, 2020)).T


@pytest.fixture
def prepare_text(tmp_path):
    def write_and_prepare(text, **settings):
        (tmp_path / "data.csv").write_text(text)
        return prepare_data(tmp_path / "data.csv", Preparation(**settings))

    return write_and_prepare


def assert_is_clean_table(samples):
    assert list(samples.nodes) == NAMES
    np.testing.assert_array_equal(samples.values, FRAME)


def test_survey_export_is_named_by_its_first_header_row(prepare_text):
    header, _, body = (
        FRAME.assign(why="no", how="so").to_csv(index=False).replace("how", "why").partition("\n")
    )
    identifiers = ",".join(f'"{{""ImportId"":""QID{column}""}}"' for column in range(6))
    assert_is_clean_table(prepare_text(f"{header}\n{'Rate it,' * 4}Why?,Why?\n{identifiers}\n{body}"))


@pytest.mark.parametrize("ending", ["\n", ",\n"])
def test_years_after_several_label_columns_are_a_header(prepare_text, ending):
    labels = pd.DataFrame({"Tree": NAMES, "Unit": "mm"}, NAMES)
    text = "Source,Ours\n\n" + labels.join(YEARS).to_csv(index=False).replace("\n", ending)
    assert_is_clean_table(prepare_text(text, transpose=True))
    with pytest.raises(gti.InputError, match=r"named by times \(1980 to 2019\).*--transpose"):
        prepare_text(text)


@pytest.mark.parametrize("flag", [" p", " be", " (e)", "*"])
@pytest.mark.parametrize("transpose", [False, True])
def test_flags_are_removed_with_a_note(prepare_text, monkeypatch, flag, transpose):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 100)
    texts = YEARS.T.astype(str).rename_axis("year")
    texts.iloc[-1] += flag
    texts.iloc[17, 2] += flag
    samples = prepare_text((texts.T if transpose else texts).to_csv(sep="\t"), transpose=transpose)
    assert_is_clean_table(samples)
    assert [note.code for note in samples.notes].count("value_flags") == 1


def test_multipliers_and_class_labels_are_not_flags(prepare_text):
    assert_is_clean_table(prepare_text(FRAME.assign(form=["1 b", "2 c"] * 20).to_csv(index=False)))
    with pytest.raises(gti.InputError, match=r"'2\.5 m' is not"):
        prepare_text(FRAME.to_csv(index=False) + "1,2.5 m,3,4\n" + FRAME.to_csv(index=False, header=False))


@pytest.mark.parametrize("chunk", [64, 2**20])
@pytest.mark.parametrize("second", [FRAME[:9], pd.concat([FRAME] * 2, axis=1)[:9]], ids=["same", "wider"])
def test_error_names_the_max_rows_that_reads_the_first_table(prepare_text, monkeypatch, chunk, second):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", chunk)
    text = f"{FRAME.to_csv()}\nYearly\n{second.to_csv()}"
    with pytest.raises(gti.InputError, match="--max-rows 42 reads the first"):
        prepare_text(text)
    assert_is_clean_table(prepare_text(text, max_rows=42))
    assert len(prepare_text(text, max_rows=21).values) == 20


def test_max_rows_of_a_worksheet(tmp_path):
    FRAME.to_excel(tmp_path / "data.xlsx", index=False, startrow=2)
    pd.testing.assert_frame_equal(gti.read(tmp_path / "data.xlsx", skip_rows=1, max_rows=13), FRAME[:10])
