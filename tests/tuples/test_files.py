import bz2
import gzip
import io
import json
import lzma
import os
import threading
import tracemalloc
import zipfile
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import scipy.sparse as sp
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file

from streamfold.errors import InputError
from streamfold.tuples.files import streams
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.sources import read
from tests.support import public_data
from tests.tuples.helpers import columns, dense, roles, whole, written

RECORDS = [{"x": at * 7 % 11 / 2, "pos": {"y": at % 5}, "kind": "ab"[at % 2], "id": 2**60 + at} for at in range(50)]
EXPECTED = {
    "x": [record["x"] for record in RECORDS],
    "pos.y": [record["pos"]["y"] for record in RECORDS],
    "kind": [record["kind"] for record in RECORDS],
    "id": [record["id"] for record in RECORDS],
}
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS).encode()
X = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)


def saved(save, *arguments, **named):
    save(file := io.BytesIO(), *arguments, **named)
    return file.getvalue()


def zipped(**members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._a", b"\x00\x05\x16\x07")
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


PARQUET = saved(lambda file: pyarrow.parquet.write_table(pa.Table.from_pylist(RECORDS), file, row_group_size=20))
FORMS = {
    "lines": LINES,
    "lines from Windows": b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n\r\n"),
    "array": json.dumps(RECORDS).encode(),
    "indented array": json.dumps(RECORDS, indent=2).encode(),
    "indented objects": "\n".join(json.dumps(record, indent=1) for record in RECORDS).encode(),
    "gzip": gzip.compress(LINES[:999]) + gzip.compress(LINES[999:]),
    "zstd": zstandard.compress(LINES),
    "bzip2": bz2.compress(LINES, 5),
    "xz": lzma.compress(LINES),
    "zip": zipped(a=b"".join(LINES.splitlines(True)[:9]), b=gzip.compress(b"".join(LINES.splitlines(True)[9:]))),
    "parquet": PARQUET,
    "parquet in gzip": gzip.compress(PARQUET),
    "arrow": saved(lambda file: pyarrow.feather.write_feather(pa.Table.from_pylist(RECORDS), file)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_same_tuples_whatever_the_name(tmp_path, small_chunks, form):
    batch = whole(written(tmp_path, FORMS[form], "data"))
    assert columns(batch) == EXPECTED
    assert batch.offsets.tolist() == list(range(50))


@pytest.mark.parametrize("form", ["array", "gzip", "zstd", "xz", "zip", "parquet", "arrow"])
def test_a_file_that_was_cut_short_is_not_taken_for_whole(tmp_path, form):
    with pytest.raises(InputError, match=r"Cannot read .*data"):
        whole(written(tmp_path, FORMS[form][:-30], "data"))


@pytest.mark.parametrize(
    "data",
    [saved(np.save, X), saved(np.save, np.asfortranarray(X)), saved(np.save, X.astype(">f4")), saved(np.savez, X)],
    ids=["npy", "by column", "big-endian", "npz"],
)
def test_an_array_file_is_one_vector(tmp_path, data):
    batch = whole(written(tmp_path, data, "data"))
    assert batch.values.dtype == np.float32
    assert np.array_equal(batch.values, X)


def test_arrays_beside_a_matrix_are_its_labels(tmp_path):
    batch = whole(written(tmp_path, saved(np.savez_compressed, X=X, y=np.arange(30) % 3), "data.npz"))
    assert roles(batch.profile) == {"X": "vector", "y": "kept"}
    assert np.array_equal(batch.values, X)


def test_a_scipy_file_stays_sparse(tmp_path):
    matrix = sp.random_array((20, 10**6), density=1e-5, format="csc", rng=0)
    assert (whole(written(tmp_path, saved(sp.save_npz, matrix), "m.npz")).values != matrix).nnz == 0


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (saved(np.save, np.array([{}, []], object)), "Python objects"),
        (saved(np.save, np.zeros((2, 2, 2))), "two-dimensional"),
        (saved(np.save, X).replace(b"(30, 4), }      ", b"(99999999, 4), }"), "cut short"),
        (zipped(**{"[Content_Types].xml": "<a/>"}), "Save the table as CSV"),
        (b"\x89PNG\r\n\x1a\n\x00\x00", "no format"),
        (b"note\nsome words\nother words\n" + b"".join(b"w%dx\n" % at for at in range(40)), "nothing to factor"),
    ],
    ids=["pickle", "cube", "lying header", "spreadsheet", "picture", "prose"],
)
def test_what_is_not_tuples_is_refused_with_the_cause(tmp_path, data, cause):
    with pytest.raises(InputError, match=cause):
        whole(written(tmp_path, data, "data"))


def test_a_missing_second_file_stops_before_the_first_is_read(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        next(read([written(tmp_path, LINES, "a"), tmp_path / "b"], InputSettings()))


def test_a_bad_first_line_does_not_hide_the_format(tmp_path):
    rejects = []
    assert (
        columns(whole(written(tmp_path, LINES[20:40] + b"\n\n" + LINES + b"[1", "data"), rejects=rejects)) == EXPECTED
    )
    assert [(reject.line, reject.offset) for reject in rejects] == [(1, 0), (53, 51)]


@pytest.mark.parametrize("zero_based", [False, True])
def test_svmlight_matches_what_scikit_learn_wrote(tmp_path, small_chunks, zero_based):
    matrix = np.triu(np.tril(np.arange(1, 1601).reshape(40, 40) / 4, 2), -1)
    matrix[:, 0], matrix[-1, 0] = 0, 1
    data = saved(
        lambda f: dump_svmlight_file(matrix, np.arange(40) % 2 * 2 - 1, f, zero_based=zero_based, comment="hi")
    )
    batch = whole(written(tmp_path, data.replace(b"\n1 ", b"\n+1 "), "data"))
    assert sp.issparse(batch.values)
    assert np.array_equal(batch.values.toarray(), matrix)
    assert batch.table.to_pydict() == {"label": [-1, 1] * 20}


def test_an_appended_svmlight_file_keeps_the_first_index_of_the_archive(tmp_path):
    profile = whole(written(tmp_path, "1 0:5 2:1\n", "a.svm")).profile
    assert dense(whole(written(tmp_path, "1 1:7\n", "b.svm"), profile).values).tolist() == [[0, 7, 0]]


def test_svmlight_keeps_queries_and_comments_and_rejects_bad_pairs(tmp_path):
    rejects = []
    text = "3 qid:1 2:1.5 1:2 # doc a\n1 qid:1 x:1\n1 qid:2 1:\n0 qid:2\n2 qid:2 99999999999:1\n"
    assert columns(whole(written(tmp_path, text, "a.svm"), rejects=rejects)) == {
        "vector": [[2, 1.5], [0, 0]],
        "label": [3, 0],
        "qid": [1, 2],
        "comment": ["doc a", None],
    }
    assert [reject.line for reject in rejects] == [2, 3, 5]


def test_progress_rises_to_the_size_of_the_files(tmp_path, small_chunks):
    paths, seen = [written(tmp_path, FORMS[form], form) for form in ("lines", "gzip", "zip", "parquet")], []
    assert sum(map(len, read(paths, InputSettings(), on_progress=seen.append))) == 200
    assert seen == sorted(seen)
    assert seen[-1] == sum(path.stat().st_size for path in paths)


def test_a_slow_pipe_yields_what_it_has(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    seen = threading.Event()

    def feed():
        with open(path, "wb", buffering=0) as pipe:
            pipe.write(b"x,y\n1,2\n3,4\n5,")
            seen.wait(60)
            pipe.write(b"6\n")

    threading.Thread(target=feed, daemon=True).start()
    batches = read(path, InputSettings())
    assert next(batches).values.tolist() == [[1, 2], [3, 4]]
    seen.set()
    assert [batch.values.tolist() for batch in batches] == [[[5, 6]]]


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 1 << 16)
    peaks = []
    for rows in (40_000, 400_000):
        path, arrow = written(tmp_path, "x,y,kind\n" + "1.5,2,a\n3,4.25,b\n" * (rows // 2)), 0
        tracemalloc.start()
        for _ in read(path, InputSettings()):
            arrow = max(arrow, pa.total_allocated_bytes())
        peaks.append(tracemalloc.get_traced_memory()[1] + arrow)
        tracemalloc.stop()
    assert peaks[1] < 1.25 * peaks[0]


SEEDS = [*FORMS.values(), saved(np.save, X), saved(np.savez, a=X, b=X[:, 0]), b"1 1:2 3:4\n0 2:1\n"]
SEEDS += [b'when;x;note\n13/01/2024 10:00;1,5;"a\nb"\n14/01/2024 11:00;2 W;c\n', b"1 2\n3 4\n", b"[1,2]\n[3,4]\n"]


@settings(max_examples=300)
@given(st.sampled_from(SEEDS), st.lists(st.tuples(st.integers(0, 9999), st.binary(max_size=3)), max_size=4))
def test_damaged_files_give_tuples_or_a_message(tmp_path_factory, data, edits):
    for at, replacement in edits:
        at %= len(data)
        data = data[:at] + replacement + data[at + 1 :]
    path, rejects = written(tmp_path_factory.getbasetemp(), data, "damaged"), []
    with suppress(InputError):
        batches = list(read(path, InputSettings(), on_reject=rejects.append))
        offsets = [*(offset for batch in batches for offset in batch.offsets), *(reject.offset for reject in rejects)]
        assert sorted(offsets) == list(range(len(offsets)))


def test_air_quality_has_decimal_commas_empty_rows_and_a_marker():
    batch = whole(public_data("messy/AirQualityUCI.csv"), missing=-200)
    found = columns(batch)
    assert (len(batch), len(found), found["CO(GT)"][0], found["AH"][0]) == (9357, 15, 2.6, 0.7578)
    assert found["NMHC(GT)"].count(None) == 8443
    assert batch.times[0] == np.datetime64("2004-03-10T18:00", "us").astype(int)


def test_the_gpu_log_has_units_and_no_header():
    found = columns(whole(public_data("messy/nvidia_smi_gpu_log.csv")))
    assert len(found["6"]) == 1923
    assert [found[name][0] for name in "046"] == [datetime(2026, 4, 25, 16, 6, 6, 780000), 20146, 11.64]


def test_the_telemetry_is_nested():
    batch = whole(public_data("messy/m5stick_telemetry.jsonl"))
    assert (len(batch), columns(batch)["metrics.pressure_hpa"][0], batch.times[0]) == (732, 831.8125, 1756014855e6)


def test_public_files_run_as_they_are():
    uber = whole(public_data("uber/uber-raw-data-apr14.csv.zip"))
    assert (len(uber), uber.profile.grid_columns, uber.values[0].tolist()) == (
        564_516,
        ("Lat", "Lon"),
        [40.769, -73.9549],
    )
    assert uber.times.max() < np.datetime64("2014-05-01", "us").astype(int)
    cover = whole(public_data("covertype/covertype-15k.csv.gz"))
    assert (cover.values.shape, [column.name for column in cover.profile.kept]) == ((15_120, 54), ["Id", "Cover_Type"])
    assert whole(public_data("gas-drift/gas-drift.svm.gz")).values.shape == (6697, 128)
    kdd = next(read(public_data("kdd99/kddcup.data_10_percent.gz"), InputSettings(keep=("41",)))).profile
    assert ([column.name for column in kdd.categories], kdd.width) == (["1", "2", "3"], 38)


@pytest.mark.parametrize("name", ["./a.csv", "licenses.csv", "license_plates/a.txt", "readme_scores.csv.gz"])
def test_a_table_in_a_zip_is_not_taken_for_a_hidden_file_or_a_licence(tmp_path, name):
    members = {name: "x,y\n1,2\n0,5\n", "./.hidden": "?", "LICENSE-MIT": "Free", "doc/README.first.txt": "Hello"}
    assert columns(whole(written(tmp_path, zipped(**members), "a.zip"))) == {"x": [1, 0], "y": [2, 5]}


def test_arrays_saved_one_after_another_are_all_read(tmp_path):
    data = saved(np.save, X[:10]) + saved(np.save, np.asfortranarray(X[10:20])) + saved(np.save, X[20:])
    assert np.array_equal(whole(written(tmp_path, data, "a.npy")).values, X)


def test_an_npy_file_keeps_names_in_any_script(tmp_path):
    data = saved(np.lib.format.write_array, np.array([(1.5,), (0.5,)], [("温度", "f8")]), version=(3, 0))
    assert columns(whole(written(tmp_path, data, "a.npy"))) == {"温度": [1.5, 0.5]}


def test_a_dense_svmlight_row_may_leave_out_its_last_zero_wherever_the_file_is_cut(tmp_path, small_chunks):
    path = written(tmp_path, "1 1:0.25 2:2.5 3:75\n" * 40 + "0 1:4 2:5\n", "a.svm")
    assert whole(path).values[-2:].tolist() == [[0.25, 2.5, 75], [4, 5, 0]]
