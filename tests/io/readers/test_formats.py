"""Each binary format is written by its own library, and must give the table that was written."""

import gzip
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import io, sparse

import gti_framework as gti
from gti_framework.data.preparation import Preparation
from gti_framework.io.inputs import prepare_data

NAMES = ["ash", "elm", "fir"]
FRAME = pd.DataFrame(np.random.default_rng(0).standard_normal((30, 3)).round(3), columns=NAMES)
SITES = np.repeat([7, 3, 9], 10)


def prepare_file(path, **settings):
    return prepare_data(path, Preparation(**settings))


def write_hdf5(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file["run/values"], file["run/names"], file["run/rate"] = FRAME.to_numpy(), NAMES, [1.0, 2.0]


def write_pandas_hdf5(path):
    pytest.importorskip("tables")
    FRAME.set_axis(pd.date_range("2020", periods=30)).to_hdf(path, key="speeds")


def write_matlab_73(path):
    """MATLAB 7.3 is HDF5 in column-major order, after a 512-byte header that ends with the version."""
    pytest.importorskip("pymatreader")
    with pytest.importorskip("h5py").File(path, "w", userblock_size=512) as file:
        file["X"] = FRAME.to_numpy().T
        file["X"].attrs["MATLAB_class"] = np.bytes_("double")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_anndata(path):
    obs = pd.DataFrame({"site": pd.Categorical(SITES), "depth": 0.5}, index=map(str, range(30)))
    anndata = pytest.importorskip("anndata")
    anndata.AnnData(sparse.csr_matrix(FRAME), obs, pd.DataFrame(index=NAMES)).write_h5ad(path)


def write_compressed_matrix_market(path):
    with gzip.open(path, "wb") as file:
        io.mmwrite(file, sparse.coo_array(FRAME.to_numpy()))


WRITERS = {
    "data.feather": FRAME.to_feather,
    "data.sav": lambda path: pytest.importorskip("pyreadstat").write_sav(FRAME, path),
    "data.xpt": lambda path: pytest.importorskip("pyreadstat").write_xport(FRAME, path),
    "data.rds": lambda path: pytest.importorskip("rdata").write_rds(path, FRAME),
    "data.RData": lambda path: pytest.importorskip("rdata").write_rda(path, {"trees": FRAME, "n": 3}),
    "data.h5": write_hdf5,
    "frame.h5": write_pandas_hdf5,
    "data.h5ad": write_anndata,
    "objects.npz": lambda path: np.savez(path, X=FRAME, names=NAMES, info=np.array([{}, None])),
    "unnamed-73.mat": write_matlab_73,
    "unnamed-sparse.mat": lambda path: io.savemat(path, {"X": sparse.csc_array(FRAME.to_numpy())}),
    "unnamed-sparse.npz": lambda path: sparse.save_npz(path, sparse.csc_array(FRAME.to_numpy())),
    "unnamed.mtx": lambda path: io.mmwrite(path, sparse.coo_array(FRAME.to_numpy())),
    "unnamed.mtx.gz": write_compressed_matrix_market,
}


@pytest.mark.filterwarnings("ignore:serializing objects with pickle")
@pytest.mark.parametrize("name", WRITERS)
def test_file_gives_the_table_that_was_written(tmp_path, name):
    WRITERS[name](tmp_path / name)
    samples = prepare_file(tmp_path / name)
    assert list(samples.nodes) == ([0, 1, 2] if name.startswith("unnamed") else NAMES)
    np.testing.assert_allclose(samples.values, FRAME)
    np.testing.assert_allclose(gti.read(tmp_path / name), FRAME)


@pytest.mark.parametrize("levels", [["site"], ["day"], ["site", "visit"]])
def test_parquet_index_serves_as_that_of_the_frame(tmp_path, levels):
    labels = {"site": SITES, "day": pd.to_datetime(SITES, unit="D"), "visit": np.arange(30) % 10}
    frame = FRAME.assign(**{level: labels[level] for level in levels}).set_index(levels)
    frame.to_parquet(path := tmp_path / "data.parquet")
    pd.testing.assert_frame_equal(gti.read(path), frame)
    samples, expected = (prepare_file(data, groups=levels[0]) for data in (path, frame))
    assert (list(samples.nodes), list(samples.groups)) == (NAMES, list(expected.groups))


def test_partitioned_parquet_directory(tmp_path):
    FRAME.assign(site=SITES).to_parquet(tmp_path / "parts", partition_cols=["site"])
    samples = prepare_file(tmp_path / "parts", groups="site")
    assert (list(samples.nodes), sorted(samples.groups)) == (NAMES, [3, 7, 9])


def test_anndata_annotation_names_the_groups(tmp_path):
    write_anndata(tmp_path / "data.h5ad")
    assert list(prepare_file(tmp_path / "data.h5ad", groups="site").groups) == [7, 3, 9]


def test_missing_library_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    (tmp_path / "data.sav").touch()
    with pytest.raises(gti.InputError, match=r"pyreadstat; install gti-framework\[formats\]"):
        gti.read(tmp_path / "data.sav")


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_arrow_tables_keep_their_column_names(library):
    from gti_framework.sklearn import GraphLearner

    table = pa.table(FRAME) if library == "pyarrow" else pytest.importorskip("polars").from_pandas(FRAME)
    learner = GraphLearner().fit(table)
    assert gti.fit(table).nodes == learner.result_.nodes == NAMES
    assert learner.score(table) == learner.score(FRAME)
