import csv
import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import load_svmlight_file

import streamfold as sf
from streamfold.errors import ArchiveError, SettingError
from tests.mining.archives import archive_of, as_array, fold_flows


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("streamfold.archive.read.parts._BATCH_CELLS", 8000)


def test_parquet_differs_from_the_table(archive, tmp_path):
    archive.export(tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == archive.table().to_pydict()


def test_svmlight_or_npy_differs_from_the_features(archive, tmp_path):
    X = archive.reconstruct()
    archive.export(tmp_path / "out.svm")
    back, _ = load_svmlight_file(tmp_path / "out.svm", n_features=X.shape[1], dtype=X.dtype.type, zero_based=False)
    np.testing.assert_array_equal(as_array(back), as_array(X))
    if archive.profile.sparse:
        with pytest.raises(SettingError, match="sparse"):
            archive.export(tmp_path / "out.npy")
    else:
        archive.export(tmp_path / "out.npy")
        np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), X, strict=True)


def test_parquet_is_wrapped_in_gzip(tmp_path):
    archive_of("flows").export(tmp_path / "out.parquet.gz")
    assert len(pq.read_table(tmp_path / "out.parquet.gz")) == 1200


def test_an_svmlight_file_does_not_come_back(tmp_path):
    (tmp_path / "in.svm").write_text(text := "1 0:0.5 70:2\n-1 3:4\n")
    sf.fold(tmp_path / "in.svm", max_error=0).export(tmp_path / "out.svm.gz")
    assert gzip.decompress((tmp_path / "out.svm.gz").read_bytes()).decode() == text


def test_csv_differs_from_the_tuples(tmp_path):
    archive_of("blobs").export(tmp_path / "blobs.csv")
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "blobs.csv", dtype="f4").values[:, :24], archive_of("blobs"))
    archive_of("sparse").export(tmp_path / "sparse.csv")
    assert json.loads(pd.read_csv(tmp_path / "sparse.csv")["vector"][500])["dim"] == 3000
    sf.fold([{"x": 1, "v": [1.5, 2]}, {"x": 2}, {"v": [3, None]}], max_error=0).export(tmp_path / "gaps.csv")
    rows = [line.split(",")[:3] for line in (tmp_path / "gaps.csv").read_text().splitlines()]
    assert rows == [['"x"', '"v[0]"', '"v[1]"'], ["1", "1.5", "2"], ["2", "", ""], ["", "3", ""]]


def test_text_becomes_a_formula_in_csv(tmp_path):
    notes = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", " =1", "-5", "plain", 'a,"b"\nc']
    sf.fold(pa.table({"=note": notes, "x": [-1.5] * 9}), keep=["=note"]).export(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        first, second, *_ = zip(*csv.reader(file), strict=True)
    assert list(first) == ["'=note", *("'" + note for note in notes[:6]), *notes[6:]]
    assert set(second[1:]) == {"-1.5"}


def test_an_empty_range_loses_its_columns(tmp_path):
    empty = archive_of("flows").between("2030-01-01")
    for ending in ("csv", "parquet", "npy", "svm"):
        empty.export(tmp_path / f"out.{ending}")
    assert list(pd.read_csv(tmp_path / "out.csv")) == pq.read_table(tmp_path / "out.parquet").column_names
    assert np.load(tmp_path / "out.npy").shape == empty.shape


def test_a_file_is_overwritten_unasked_or_by_a_failed_export(tmp_path):
    archive, path = fold_flows(), tmp_path / "out.csv"
    path.write_text("mine")
    with pytest.raises(SettingError, match="there already"):
        archive.export(path)
    stored = archive.parts[2].stored
    key = stored.entry.columns.chunk_keys()[0]
    whole, stored.store.records[key] = stored.store.records[key], b""
    with pytest.raises(ArchiveError):
        archive.export(path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
    stored.store.records[key] = whole
    archive.export(path, overwrite=True)
    assert len(pd.read_csv(path)) == 1200


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.xlsx", {}, "does not show a format"),
        ("out", {"format": "xml"}, "no format 'xml'"),
        ("absent/out.csv", {}, "no folder"),
        ("out.svm", {"label": "device"}, "label is a number"),
    ],
)
def test_a_wrong_export_is_not_explained(tmp_path, name, options, message):
    with pytest.raises(SettingError, match=message):
        archive_of("flows").export(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_an_export_that_is_archived_again_has_other_features(tmp_path, ending):
    archive = archive_of("partitions")
    archive.export(tmp_path / f"out.{ending}")
    assert sf.fold(tmp_path / f"out.{ending}", keep=["device"]).columns == archive.columns


def test_many_columns_make_short_batches_and_so_a_quadratic_export(monkeypatch):
    monkeypatch.setattr("streamfold.archive.read.parts._BATCH_CELLS", 3000)
    archive = sf.fold(pa.table({f"c{i}": np.arange(50) / (i + 3) for i in range(300)}))
    assert list(map(len, archive.tables())) == [50]
