import gc
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from sklearn.cluster import MiniBatchKMeans

import streamfold as sf
from streamfold.archive.format.stored import StoredSection
from streamfold.archive.read.layout import MOST_VALUES
from streamfold.errors import ArchiveError, SettingError
from tests.mining.archives import START, archive_of, as_array, blobs, documents, flows, fold_flows, partitioned


def test_factors_and_residuals_do_not_add_up_to_the_features(archive):
    (C, Z), X = archive.factors(), archive.reconstruct()
    assert X.shape == archive.shape == (len(archive.errors), len(archive.columns))
    assert sp.issparse(X) == sp.issparse(C) == archive.profile.sparse
    np.testing.assert_allclose(as_array(Z @ C) + as_array(archive.residuals()), as_array(X), rtol=1e-5, atol=1e-4)


def test_some_rows_differ_from_those_of_the_whole(archive):
    X, table, n = as_array(archive.reconstruct()), archive.table(), len(archive)
    for rows in (slice(5, n - 3, 7), slice(None, None, -1), [n - 1, 0, 3, 3, -2], np.arange(n) % 5 == 1, []):
        numbers = np.arange(n)[rows]
        np.testing.assert_array_equal(as_array(archive.reconstruct(rows)), X[numbers])
        assert archive.table(rows).equals(table.take(numbers))


def test_batches_lose_or_repeat_tuples(archive):
    batches = list(archive.batches(170))
    assert {batch.shape[0] for batch in batches[:-1]} == {170}
    np.testing.assert_array_equal(np.vstack([as_array(batch) for batch in batches]), as_array(archive.reconstruct()))
    assert pa.concat_tables(archive.tables(170)).equals(archive.table())


def test_an_array_does_not_come_back_as_it_went_in_within_its_bound():
    X, archive = blobs()[0], archive_of("blobs")
    back = archive.reconstruct()
    assert back.dtype == np.float32
    assert (np.linalg.norm(back - X, axis=1) <= archive.errors * (1 + 1e-6)).all()
    for section in archive.sections:
        assert archive.errors[section.rows].max() <= section.tolerance == section["tolerance"]
    assert [section.offsets for section in archive.sections] == [(0, 599), (600, 1199), (1200, 1499)]
    np.testing.assert_array_equal(np.asarray(archive), back)
    model = MiniBatchKMeans(5, n_init=1, random_state=0)
    for batch in archive.batches(500):
        model.partial_fit(batch)
    assert model.cluster_centers_.shape == (5, 24)


@pytest.mark.parametrize("rows", [[1500], [-1501], [0.5], np.ones(3, bool), "a"])
def test_wrong_rows_are_not_refused(rows):
    with pytest.raises((IndexError, SettingError), match=r"row|mask"):
        archive_of("blobs").reconstruct(rows)


def test_the_table_is_not_in_the_users_own_columns():
    given, archive = flows(), archive_of("flows")
    table = archive.table()
    assert table.column_names == [*given.column_names, "partition", "offset", "row"]
    assert table["size"].type == pa.int64()
    for name in ("device", "protocol"):
        assert table[name].equals(given[name])
    np.testing.assert_array_equal(table["when"].to_numpy(), given["when"].to_numpy())
    assert table["offset"].to_pylist() == list(range(len(given)))
    hot = archive.reconstruct()[:, archive.columns.index("protocol=udp")]
    np.testing.assert_array_equal(hot, np.equal(given["protocol"].to_pylist(), "udp"))
    assert pl.DataFrame(archive).shape == archive.to_pandas().shape == table.shape


def test_the_users_own_offset_column_is_lost():
    frame = pd.DataFrame({"offset": [7.5, 8.5], "_offset": [1.5, 2.5], "row": [3.5, 4.5]})
    assert sf.fold(frame).table().to_pydict() == frame.to_dict("list") | {
        "partition": [0, 0],
        "__offset": [0, 1],
        "_row": [0, 0],
    }


def test_a_field_that_came_later_is_not_missing_in_earlier_sections(tmp_path):
    sf.fold([{"a": i, "b": i / 7} for i in range(100)], tmp_path).close()
    later = [{"a": i + 0.5, "b": i / 7, "c": 5000.5 + i, "v": [1.0, i], "kind": "xy"[i % 2]} for i in range(100)]
    with sf.fold(later, tmp_path, append=True) as archive:
        assert archive.table([3]).to_pylist()[0].items() >= {"a": 3.0, "c": None, "v": None, "kind": None}.items()
        assert archive.table([3]).schema == archive.table([103]).schema
        assert archive.table([103])["a"].to_pylist() == [3.5]
        X, (C, Z) = archive.reconstruct(), archive.factors()
        assert np.isnan(X[:100, archive.columns.index("c")]).all()
        np.testing.assert_allclose(Z @ C + archive.residuals().toarray(), X, atol=1e-9)
        # Were it taken for 0, the missing column would lie 170 deviations out and decide everything.
        assert abs(archive.cluster(2).centroids[:, archive.columns.index("c")] - 5050).max() < 60
        assert archive.neighbors(X[3], 1)[0][0] == 0


def test_a_sparse_vector_that_grew_is_not_read_at_its_full_width(tmp_path):
    sf.fold([{"indices": [1], "values": [2.0], "dim": 100}], tmp_path, max_error=0).close()
    with sf.fold([{"indices": [3_999_999], "values": [3.0], "dim": 4_000_000}], tmp_path, append=True) as archive:
        assert archive.shape == (2, 4_000_000)
        assert archive.table()[0].to_pylist()[0] == {"indices": [1], "values": [2.0], "dim": 4_000_000}
        assert archive.neighbors(archive.reconstruct([1]), 2)[1].tolist() == [[1, 0]]
        assert sorted(archive.cluster(2, "kmeans").centroids.sum(axis=1)) == [2, 3]


def test_memory_grows_with_the_width_of_sparse_tuples(tmp_path):
    X = documents(200)[0]
    archive = sf.fold(sp.csr_array((X.data, X.indices * 20_000, X.indptr), shape=(200, 1 << 26)), section_size=100)

    def mine():
        for method in ("pddp", "kmeans"):
            archive.cluster(3, method)
        archive.neighbors(archive.reconstruct([1, 2]), 3, metric="cosine")
        archive.outliers(3)
        archive.export(tmp_path / "out.svm", overwrite=True)

    mine()
    archive.cache_bytes = 0
    tracemalloc.start()
    mine()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 25


def test_a_category_with_many_values_makes_the_features_huge():
    ports = np.append(np.arange(9_000), np.full(500, 443))
    archive = sf.fold(pa.table({"port": ports, "size": np.arange(len(ports)) / 3}), categories=["port"])
    assert archive.shape[1] == 1 + MOST_VALUES
    assert (archive.columns[1], archive.columns[-1]) == ("port=443", "port=(other)")
    assert archive.table()["port"].to_pylist() == ports.tolist()
    assert (archive.reconstruct(slice(None, None, 50))[:, 1:].sum(axis=1) == 1).all()
    assert len(archive.where(port=8_999)) == 1


def test_partitions_are_not_one_after_another_in_source_order():
    table = archive_of("partitions").table()
    assert table["partition"].to_pylist() == [0] * 400 + [2] * 400 + [5] * 400
    assert table["offset"].to_pylist() == list(range(400)) * 3
    assert archive_of("partitions").row_at(2, 300) == 700
    assert len(archive_of("partitions").where(partition=[2, 5])) == 800
    with pytest.raises(SettingError, match="no tuple at partition 1"):
        archive_of("partitions").row_at(1, 0)


@pytest.fixture
def reads(monkeypatch):
    """The first offset of each section whose factors or columns are read."""
    seen = []
    for name in ("read_factors", "read_columns", "read_times", "read_positions", "read_vector"):
        original = getattr(StoredSection, name)

        def spy(stored, *arguments, original=original):
            seen.append(stored.entry.extent.first.offset)
            return original(stored, *arguments)

        monkeypatch.setattr(StoredSection, name, spy)
    return seen


def test_between_gives_other_tuples_or_reads_other_sections(reads):
    chosen = fold_flows().between("2024-05-01T00:07:00", START + np.timedelta64(500, "s"))
    assert chosen.table()["offset"].to_pylist() == list(range(420, 500))
    assert chosen.cluster(2).labels.shape == (80,)
    assert set(reads) == {400}
    assert len(chosen.whole.between(end="2024-05-01T02:00:10+02:00")) == 10


def test_a_time_in_years_or_nanoseconds_chooses_other_tuples():
    times = START + np.arange(50) * np.timedelta64(1_000_000_001, "ns")
    archive = sf.fold({"when": times, "x": np.arange(50) % 7})
    assert [len(archive.between(np.datetime64(start))) for start in ("2024", "2024-06", "2025")] == [50, 0, 0]
    assert len(archive.between("2025.0")) == 50
    for time in (times[7], str(times[7]), archive.table()["when"][7].as_py()):
        assert archive.where(when=time).table()["offset"].to_pylist() == [7]


def test_where_gives_other_tuples_or_reads_other_sections(reads):
    table = flows().append_column("job", pa.array(np.arange(1200) // 100))
    table = table.set_column(2, "protocol", pa.array(["tcp", "udp"] * 500 + ["gre", None] * 100))
    archive = sf.fold(table, keep=["device", "job"], section_size=400)
    assert archive.where(job="5", protocol="udp").table()["offset"].to_pylist() == list(range(501, 600, 2))
    assert set(reads) == {400}
    reads.clear()
    assert len(archive.where({"protocol": ["gre", "sctp"]})) == 100
    assert set(reads) == {800}
    assert len(archive.where(protocol=None)) == 100
    assert archive.where(job=5).columns == archive.columns


@pytest.mark.parametrize(
    ("choose", "message"),
    [
        (lambda archive: archive.where(devise="a7"), "no column 'devise'.*device"),
        (lambda archive: archive.where(partition="x"), "holds values of type"),
        (lambda archive: archive.between("yesterday"), "as a time"),
        (lambda archive: archive.between("2025"), "a year or seconds"),
        (lambda archive: archive_of("blobs").between("2024-05-01"), "no time"),
        (lambda archive: archive.where(device="a7").compact(), "selection"),
    ],
)
def test_a_wrong_selection_is_not_explained(choose, message):
    with pytest.raises(SettingError, match=message):
        choose(archive_of("flows"))


def test_an_empty_range_gives_neither_an_empty_result_nor_a_clear_error():
    whole = archive_of("flows")
    empty, query = whole.between("2030-01-01", "2031-01-01"), whole.reconstruct(0)[0]
    assert empty.reconstruct().shape == empty.as_operator().shape == (0, whole.shape[1])
    assert (empty.as_operator().T @ np.zeros(0) == 0).all()
    assert empty.table().schema == whole.table().schema
    assert empty.factors()[1].shape[0] == empty.residuals().shape[0] == empty.nbytes == len(empty.errors) == 0
    assert [len(part) for part in (*empty.outliers(5), *empty.neighbors(query, radius=1))] == [0] * 4
    assert "0 of 1,200 tuples" in repr(empty)
    assert not list(empty.regrid())
    for mine in (empty.cluster, empty.components, lambda: empty.neighbors(query, 1)):
        with pytest.raises(SettingError, match="no tuples"):
            mine()


@pytest.mark.parametrize("blob", ["summary", "columns"])
def test_a_damaged_section_spoils_the_others(blob):
    whole = fold_flows()
    store, stored = whole.parts[1].stored.store, whole.parts[1].stored
    expected = whole.table().filter(np.arange(1200) // 400 != 1)
    store.records[getattr(stored.entry, blob).chunk_keys()[0]] = b"damage"
    archive = sf.Archive(store)
    assert archive.table(slice(400)).equals(expected[:400])
    with pytest.raises(ArchiveError, match="offsets 400 to 799"):
        archive.table()
    rest = sf.Archive(store, skip_damaged=True)
    assert rest.table().equals(expected)
    assert len(rest.skipped) == 1


def test_a_reader_sees_what_a_writer_does_later(tmp_path):
    X = blobs()[0]
    with sf.fold(X[:600], tmp_path, section_size=50) as expected, sf.open(tmp_path) as reader:
        before = expected.reconstruct()
        with sf.fold(X[600:], tmp_path, append=True) as writer:
            writer.compact(section_size=1000)
        np.testing.assert_array_equal(reader.reconstruct(), before)


@pytest.mark.parametrize("on_disk", [False, True])
def test_compaction_is_not_in_place(tmp_path, on_disk):
    X = blobs()[0]
    with sf.fold(X, tmp_path if on_disk else None, section_size=50) as archive:
        stale = archive.select(slice(10))
        archive.compact(section_size=1000)
        assert len(archive.sections) < 30
        tolerances = np.concatenate([section.tolerances for section in archive.sections])
        assert (np.linalg.norm(archive.reconstruct() - X, axis=1) <= tolerances).all()
        assert archive.neighbors(archive.reconstruct(777), 1)[0] < 1e-4
        with pytest.raises(ArchiveError, match="compacted after"):
            stale.reconstruct()
    with pytest.raises(ArchiveError, match="closed"):
        archive.cluster(2)


def test_the_cache_outgrows_its_bound_or_changes_the_answers():
    X = np.random.default_rng(0).normal(size=(3000, 64)).astype(np.float32)
    archive = sf.fold(X, section_size=300)
    expected, cache = archive.neighbors(X[:5], 7), archive.parts.source.cache
    archive.cache_bytes = 60_000
    for _ in range(2):
        np.testing.assert_array_equal(archive.neighbors(X[:5], 7), expected)
    held = [cache.held(part, "piece") for part in archive.parts]
    assert 0 < sum(piece.nbytes for piece in held if piece) <= 60_000


def test_exact_values_that_are_held_are_read_again_or_change_the_answers(monkeypatch):
    X = np.random.default_rng(0).normal(size=(3000, 12))
    archive = sf.fold(X, section_size=500)
    expected, rounded = archive.neighbors(X[7]), archive.nbytes
    archive.hold_exact = True
    archive.neighbors(X[0])
    monkeypatch.setattr(type(archive.parts[0]), "numbers", None)
    np.testing.assert_allclose(archive.neighbors(X[7]), expected)
    assert 4 * rounded < X.nbytes <= archive.nbytes


def test_selections_that_are_gone_keep_their_share_of_the_cache():
    archive = fold_flows()
    archive.cache_bytes = 100_000
    for _ in range(30):
        chosen = archive.where(device=["a1", "a2", "a3"])
        chosen.cluster(2)
        gc.collect(0)
    assert archive.parts.source.cache.held(chosen.parts[2], "piece")


def test_a_name_is_markup_in_a_notebook():
    archive = sf.fold(pd.DataFrame({"<script>": [1.5, 2.5], "b": [1.0, 3.5]}))
    assert "<script>" not in archive._repr_html_()
    assert "2 tuples × 2 features" in repr(archive)
    assert "'<script>'" in repr(archive)


def test_sparse_tuples_are_densified():
    with pytest.raises(TypeError, match="sparse"):
        np.asarray(sf.fold(documents(20)[0]))


def test_a_category_that_turned_to_text_gets_two_features_for_a_value(tmp_path):
    sf.fold(pa.table({"code": [1, 2] * 20, "x": np.arange(40) / 3}), tmp_path, categories=["code"]).close()
    with sf.fold(pa.table({"code": ["1", "b"] * 20, "x": np.arange(40) / 3}), tmp_path, append=True) as archive:
        assert archive.columns == ["x", "code=1", "code=2", "code=b"]
        assert len(archive.where(code=1)) == archive.reconstruct()[:, 1].sum() == 40


def test_times_of_partitions_are_not_selected_alike():
    archive = partitioned(flows(), [0, 1], keep=("device",))
    assert len(archive.between(START, START + np.timedelta64(101, "s"))) == 101
