import pytest

from streamfold.archive.format import journal
from streamfold.archive.format.journal import CHUNK_BYTES, Journal, is_checkpoint, partitions
from streamfold.archive.format.store import MemoryStore
from streamfold.errors import ArchiveError


def test_a_blob_larger_than_a_kafka_message_is_cut_and_comes_back():
    store, data = MemoryStore(), bytes(range(256)) * (CHUNK_BYTES // 100)
    writing = Journal(store, 3)
    blob = writing.put(data)
    commit = writing.commit(b"state")
    store.apply(commit)
    assert max(len(value) for _, value in commit.chunks) == CHUNK_BYTES
    assert blob.read(store) == data
    assert Journal(store, 3).state == b"state"
    assert [key for key in store.records if is_checkpoint(key)] == [commit.checkpoint[0]]


def test_partitions_do_not_see_each_other():
    store = MemoryStore()
    for partition in (11, 1, 99_999, 100):
        store.apply(Journal(store, partition).commit(b"%d" % partition))
    assert list(partitions(store)) == [1, 11, 100, 99_999]
    assert [Journal(store, partition).state for partition in (0, 1, 11)] == [None, b"1", b"11"]


def test_a_stale_writer_neither_reuses_a_key_nor_rolls_the_state_back():
    store = MemoryStore()
    stale, owner = Journal(store, 0), Journal(store, 0)
    commits = [owner.commit(b"first"), owner.commit(b"second"), stale.commit(b"stale")]
    for commit in commits:
        store.apply(commit)
    keys = [key for commit in commits for key, _ in (*commit.chunks, commit.checkpoint)]
    assert len(set(keys)) == len(keys)
    assert Journal(store, 0).state == b"second"


def test_a_newer_format_is_refused_with_the_remedy(monkeypatch):
    store = MemoryStore()
    with monkeypatch.context() as patch:
        patch.setattr(journal, "FORMAT", journal.FORMAT + 1)
        store.apply(Journal(store, 0).commit(b"state"))
    with pytest.raises(ArchiveError, match="Upgrade streamfold"):
        Journal(store, 0)


@pytest.mark.parametrize("spoil", [lambda value: value[:-3], lambda value: b"", lambda value: value[:-1] + b"?"])
def test_a_damaged_checkpoint_is_an_error_and_not_an_empty_partition(spoil):
    store = MemoryStore()
    commit = Journal(store, 0).commit(b"state")
    store.apply(commit)
    store.records[commit.checkpoint[0]] = spoil(commit.checkpoint[1])
    with pytest.raises(ArchiveError, match="partition 0 is damaged"):
        Journal(store, 0)


def test_ranges_of_a_blob_may_cross_its_chunks():
    store, data = MemoryStore(), bytes(range(251)) * (CHUNK_BYTES // 100)
    writing = Journal(store, 0)
    blob = writing.put(data)
    store.apply(writing.commit(b"state"))
    ranges = [(5, 5), (CHUNK_BYTES - 3, 2 * CHUNK_BYTES + 9), (0, 7), (len(data) - 1, len(data))]
    assert blob.read_ranges(store, ranges) == [data[start:stop] for start, stop in ranges]
    del store.records[blob.chunk_keys()[1]]
    assert blob.read_ranges(store, [(0, 7)]) == [data[:7]]
    with pytest.raises(ArchiveError, match="cut short"):
        blob.read_ranges(store, ranges)
