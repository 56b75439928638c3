import threading

import numpy as np
import pytest
import rocksdict

import streamfold as sf
from streamfold.archive.folder import Folder
from streamfold.archive.format.files import file_of
from streamfold.archive.write.writer import Writer
from streamfold.errors import ArchiveError, InputError, SettingError

from .support import groups


def within_bound(archive, X):
    return archive.shape == X.shape and np.all(np.linalg.norm(archive.reconstruct() - X, axis=1) <= archive.errors)


def files(folder):
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in folder.rglob("*") if file.is_file()}


def test_reading_writes_nothing_so_the_folder_may_be_read_only(tmp_path, monkeypatch):
    X = groups(2500)
    sf.fold(X, tmp_path / "out", section_size=1000).close()
    before = files(tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    with sf.open("out") as archive:
        assert within_bound(archive, X)
    assert files(tmp_path / "out") == before


def test_an_archive_on_disk_equals_the_one_in_memory(tmp_path):
    X = groups(2500)
    sf.fold(X, tmp_path, section_size=1000)
    assert np.array_equal(sf.open(tmp_path).reconstruct(), sf.fold(X, section_size=1000).reconstruct())


def test_an_archive_is_not_overwritten_unasked_nor_for_unreadable_data(tmp_path):
    X = groups(500)
    sf.fold(X, tmp_path)
    with pytest.raises(ArchiveError, match="holds an archive already"):
        sf.fold(groups(9), tmp_path)
    with pytest.raises(InputError):
        sf.fold(tmp_path / "absent.csv", tmp_path, overwrite=True)
    with pytest.raises(SettingError):
        sf.fold(groups(9), tmp_path, overwrite=True, section_size=0)
    assert within_bound(sf.open(tmp_path), X)
    assert len(sf.fold(groups(9), tmp_path, overwrite=True)) == 9


def test_a_file_of_the_users_is_not_taken_for_ours(tmp_path):
    (tmp_path / "clusters.jsonl").write_text("mine")
    with pytest.raises(ArchiveError, match="not part of an archive"):
        sf.fold(groups(9), tmp_path, overwrite=True)
    assert (tmp_path / "clusters.jsonl").read_text() == "mine"


@pytest.mark.parametrize(
    ("key", "family"), [(b"user:1", None), (b"2024-01-31", None), (b"\0\1", None), (b"\xff\1", None), (b"a", "users")]
)
def test_another_programs_database_is_refused_and_left_as_it_was(tmp_path, key, family):
    options = rocksdict.Options(raw_mode=True)
    with rocksdict.Rdict(str(tmp_path / "store"), options) as database:
        (database.create_column_family(family, options) if family else database).put(key, b"theirs")
    before = files(tmp_path)
    for asked in ({}, {"append": True}, {"overwrite": True}):
        with pytest.raises(ArchiveError, match="another program's database"):
            sf.fold(groups(9), tmp_path, **asked)
    with pytest.raises(ArchiveError, match="another program's database"):
        sf.open(tmp_path)
    assert files(tmp_path) == before


def test_appending_keeps_the_order_and_the_archives_bound(tmp_path):
    X = groups(2000)
    tolerance = sf.fold(X[:1000], tmp_path, max_error=0.01).sections[0].tolerance
    archive = sf.fold(X[1000:], tmp_path, append=True)
    assert within_bound(archive, X)
    assert archive.table()["offset"].to_pylist() == list(range(2000))
    assert archive.sections[1].tolerance == pytest.approx(tolerance, rel=0.3)


@pytest.mark.parametrize("later", [0.5, None])
@pytest.mark.parametrize("first", [0, 0.001])
def test_a_looser_bound_for_later_tuples_does_not_reach_provisional_ones(tmp_path, first, later):
    X = groups(300)
    sf.fold(X[:100], tmp_path, max_error=first).close()
    archive = sf.fold(X[100:], tmp_path, append=True, max_error=later)
    archive.compact()
    spread = np.sqrt(np.mean(np.sum((X[:100] - np.median(X[:100], axis=0)) ** 2, axis=1)))
    assert within_bound(archive, X)
    assert archive.errors[:100].max() <= first * spread


def test_a_generator_may_reuse_its_buffer():
    X, buffer = groups(1000), np.empty((100, 12), np.float32)

    def batches():
        for start in range(0, 1000, 100):
            buffer[:] = X[start : start + 100]
            yield buffer

    assert within_bound(sf.fold(batches()), X)


def test_a_second_writer_is_refused(tmp_path):
    sf.fold(groups(9), tmp_path)
    with Folder(tmp_path).write("append"), pytest.raises(ArchiveError, match="Another process is writing"):
        sf.fold(groups(9), tmp_path, overwrite=True)
    assert len(sf.open(tmp_path)) == 9


def test_a_reader_keeps_its_view_through_compaction_and_overwriting(tmp_path):
    X = groups(1000)
    sf.fold(X, tmp_path, section_size=100)
    reader = sf.open(tmp_path)
    sf.open(tmp_path).compact()
    sf.fold(groups(5, seed=1), tmp_path, overwrite=True)
    assert np.array_equal(reader.reconstruct(), X)


def test_readers_see_whole_sections_while_a_writer_runs(tmp_path):
    X = groups(3000)
    sf.fold(X[:100], tmp_path)

    def write():
        for start in range(100, 3000, 100):
            sf.fold(X[start : start + 100], tmp_path, append=True).compact()

    writer = threading.Thread(target=write)
    writer.start()
    lengths = []
    while writer.is_alive():
        with sf.open(tmp_path) as archive:
            lengths.append(len(archive))
            assert within_bound(archive, X[: len(archive)])
    assert lengths == sorted(lengths)
    assert len(sf.open(tmp_path)) == 3000


@pytest.mark.parametrize("part", ["summary", "factors", "columns"])
@pytest.mark.parametrize("spoil", [lambda value: value[:-9], lambda value: b"?" + value[1:], lambda value: b""])
def test_a_damaged_record_is_reported_by_section_and_the_others_open(tmp_path, part, spoil):
    X = groups(300)
    sf.fold(X, tmp_path, section_size=100)
    with Folder(tmp_path).read() as store:
        file = tmp_path / file_of(getattr(Writer(store, 0).entries[1], part).chunk_keys()[0])
    file.write_bytes(spoil(file.read_bytes()))
    archive = sf.open(tmp_path)
    assert np.array_equal(archive.reconstruct(slice(200, 300)), X[200:])
    with pytest.raises(ArchiveError, match=r"offsets 100 to 199 .* is damaged"):
        archive.table(), archive.factors()
    assert np.array_equal(sf.open(tmp_path, skip_damaged=True).reconstruct(), np.r_[X[:100], X[200:]])


def test_a_folder_with_no_archive_says_so(tmp_path):
    with pytest.raises(ArchiveError, match="no archive in"):
        sf.open(tmp_path / "absent")
    assert not (tmp_path / "absent").exists()


def test_a_folder_that_cannot_be_meant_or_made_is_refused(tmp_path):
    with pytest.raises(SettingError, match="empty"):
        sf.fold(groups(9), "")
    (tmp_path / "file").touch()
    with pytest.raises(ArchiveError, match="Cannot write an archive to"):
        sf.fold(groups(9), tmp_path / "file")
