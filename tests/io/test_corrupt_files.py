"""Files of earlier versions load without loss. Corrupt and oversized ones load, or raise a one-line error."""

import copy
import gzip
import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.io import archive
from gti_framework.io.readers import delimited
from gti_framework.io.write import FORMATS, write_result

# Written by earlier releases, and never edited.
SAVED = Path(__file__).with_name("saved")
KINDS = ("fit", "bootstrap", "windows")
OLD = {kind: SAVED / f"{kind}_version_1.json" for kind in KINDS}
NEW = SAVED / "result_version_2.json"
TRIAL_COUNT = 60
INVALID_VALUES = [
    None,
    True,
    -1,
    2.5,
    10**400,
    "",
    "nan",
    "\ud800",
    [],
    [[]],
    [None],
    [1, 2, 3],
    {},
    {"$tuple": 1},
]


def list_results(loaded):
    return list(loaded) if isinstance(loaded, gti.Windows) else [getattr(loaded, "result", loaded)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("version", [1, 2])
def test_earlier_file_loads_without_loss(tmp_path, kind, version):
    path = SAVED / f"{kind}_version_{version}.json"
    loaded, old = gti.load(path), json.loads(path.read_text())
    assert loaded.summary().startswith("Model: ")
    for result in list_results(loaded) if version == 1 else ():
        assert (result.parameters, result.score, result.stopped, result.dispersion) == ({}, None, None, None)
    loaded.save(tmp_path / "again.json")
    new = json.loads((tmp_path / "again.json").read_text())
    assert (old.pop("version"), new["version"]) == (version, archive.VERSION)

    def is_preserved(old_value, new_value):
        if isinstance(old_value, dict):
            return all(
                is_preserved(old_value[key], new_value[key]) for key in old_value.keys() - {"written_by"}
            )
        return (
            len(old_value) == len(new_value) and all(map(is_preserved, old_value, new_value, strict=True))
            if isinstance(old_value, list)
            else old_value == new_value
        )

    assert is_preserved(old, new)


def test_every_field_of_a_result_is_described():
    assert archive.FIELDS.keys() == {field.name for field in fields(gti.Result) + fields(gti.Estimate)} - {
        "estimate",
        "is_oriented_by_noise",
        "group_mean_fit",  # Saved as the nested result "between_groups".
    }


def corrupt_document(document, rng):
    """Return a copy of `document` in which one value, at any depth, is replaced or removed."""
    container = document = copy.deepcopy(document)
    while True:
        keys = list(container) if isinstance(container, dict) else range(len(container))
        key = keys[rng.integers(len(keys))]
        if not (container[key] and isinstance(container[key], dict | list)) or rng.random() < 0.3:
            break
        container = container[key]
    container[key] = INVALID_VALUES[rng.integers(len(INVALID_VALUES))]
    if rng.random() < 0.1:
        del container[key]
    return document


@pytest.mark.parametrize("path", [*OLD.values(), NEW], ids=[*OLD, "lags and groups"])
def test_corrupt_result_is_rejected_or_usable(tmp_path, capsys, path):
    gti.load(path).save(saved := tmp_path / "saved.json")
    document, rng, refused = json.loads(saved.read_text()), np.random.default_rng(0), 0
    for _ in range(TRIAL_COUNT):
        saved.write_text(json.dumps(corrupt_document(document, rng)))
        try:
            loaded = gti.load(saved)
        except gti.InputError as error:
            refused += "\n" not in str(error)
            continue
        assert "Model" in loaded.summary()
        for format in FORMATS:
            write_result(loaded, None, format)
    assert refused > TRIAL_COUNT / 3


def test_corrupt_preprocessing_record_is_rejected_or_usable(tmp_path):
    document, rng = json.loads((SAVED / "fit_version_3.json").read_text()), np.random.default_rng(0)
    rejected_count = 0
    for _ in range(TRIAL_COUNT):
        parts = corrupt_document({name: document[name] for name in ("steps", "calibration")}, rng)
        (tmp_path / "saved.json").write_text(json.dumps(document | parts))
        try:
            assert gti.load(tmp_path / "saved.json").score_anomalies(1 + rng.random((9, 3))).shape == (9, 3)
        except gti.GTIError:
            rejected_count += 1
    assert rejected_count > TRIAL_COUNT / 3


@pytest.mark.parametrize("depth", [101, 10**5])
def test_nesting_has_a_limit(tmp_path, depth):
    path, nested = tmp_path / "deep", "[" * depth + "]" * depth
    for text in (f"seed = {nested}", "a." * depth + "a = 1"):
        path.write_text(text)
        with pytest.raises(gti.ConfigError, match="limit of 100 levels"):
            gti.fit(np.eye(3), config=path)
    path.write_text(nested)
    with pytest.raises(gti.InputError, match="limit of 100 levels"):
        gti.load(path)


@pytest.mark.parametrize("rows_above", [0, 3000])
def test_a_line_has_a_limit(tmp_path, monkeypatch, rows_above):
    monkeypatch.setattr(delimited, "MAX_LINE_LENGTH", 1000)
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 500)
    (path := tmp_path / "long.csv.gz").write_bytes(gzip.compress(b"1.5,2\n" * rows_above + b"1," * 501))
    with pytest.raises(gti.InputError, match="limit of 1,000 characters"):
        gti.fit(path)
