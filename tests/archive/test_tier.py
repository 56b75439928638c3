from dataclasses import replace

import pyarrow as pa
import pytest

import streamfold as sf
from streamfold.archive.erasure.record import Erasure
from streamfold.archive.format.place import Place
from streamfold.archive.format.store import MemoryStore
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write.sealing import seal
from streamfold.archive.write.tier import Moved, Recent, Tier
from streamfold.archive.write.writer import Writer
from streamfold.errors import ArchiveError
from streamfold.factors.settings import FactorSettings

from .support import batch_of, groups
from .traces import holders

SETTINGS = FactorSettings(section_size=300)


def numbered(first, count, partition=0):
    return replace(batch_of(groups(count), first), partition=partition)


class Partition:
    """A worker's side of one partition, with its changelog in memory."""

    def __init__(self, url, partition=0, application="first", start=0):
        self.store, self.partition, self.next = MemoryStore(), partition, start
        self.writer = Writer(self.store, partition, SETTINGS)
        self.tier = Tier(str(url), partition, application)

    def append(self, *counts, provisional=False):
        for count in counts:
            batch, self.next = numbered(self.next, count, self.partition), self.next + count
            self.store.apply(self.writer.append(seal(batch, SETTINGS, provisional=provisional)))

    def move(self, *, free=True, recent=None, erasures=(), **kept_for):
        position = self.tier.round(recent or Recent.of(self.writer), ArchiveSettings(**kept_for), SETTINGS, 0, erasures)
        if free and (commit := self.tier.free(self.writer, position)):
            self.store.apply(commit)


def offsets(url):
    with sf.open(url) as archive:
        return archive.table()["offset"].to_pylist() if len(archive) else []


def test_finished_sections_move_and_are_then_freed(bucket):
    partitions = Partition(bucket), Partition(bucket, 1)
    for partition in partitions:
        partition.append(300, 300)
        partition.append(10, provisional=True)
        partition.move()
    assert offsets(bucket) == [*range(600), *range(600)]
    (left,) = partitions[0].writer.entries
    assert sum(map(len, partitions[0].store.records.values())) < left.size + 1000


def test_a_crash_before_the_freeing_and_a_stale_worker_neither_double_nor_lose(tmp_path):
    worker = Partition(tmp_path)
    worker.append(300)
    stale = Recent.of(worker.writer)
    worker.move(free=False)
    worker.append(300)
    run = worker.writer.stored(worker.writer.entries)
    worker.store.apply(worker.writer.replace(run, seal(numbered(0, 600), SETTINGS)))
    worker.move()
    worker.append(300)
    worker.move()
    Partition(tmp_path).move(recent=stale, free=False)
    assert offsets(tmp_path) == list(range(900))


def test_retention_counts_both_tiers(tmp_path):
    worker = Partition(tmp_path)
    worker.append(300, 300, 300)
    worker.move()
    worker.append(200, 200, provisional=True)
    worker.move(retention=650)
    assert offsets(tmp_path) == list(range(600, 900))


def test_another_archive_and_a_place_that_lacks_the_history_are_refused(tmp_path):
    worker = Partition(tmp_path / "history")
    worker.append(300)
    worker.move()
    for partition in (0, 1):
        with pytest.raises(ArchiveError, match="before a reset"):
            Partition(tmp_path / "history", partition, "second").move()
    worker.append(300)
    worker.tier = Tier(str(tmp_path / "elsewhere"), 0, "first")
    with pytest.raises(ArchiveError, match="lacks partition 0's history before offset 299"):
        worker.move()
    assert len(worker.writer.entries) == 1


def test_an_erasure_reaches_the_bucket_and_sections_that_arrive_there_later(tmp_path):
    worker = Partition(tmp_path)
    erasures = [Erasure.of(["offset>=100"], pa.schema({"offset": pa.int64()}), {0: 700})]
    worker.append(300)
    worker.move()
    reader = sf.open(tmp_path)
    for _ in range(3):
        worker.append(300)
        worker.move(erasures=erasures)
    assert offsets(tmp_path) == [*range(100), *range(700, 1200)]
    assert Moved.noted_by(worker.writer).erasures == 1
    assert holders(tmp_path, "no such text") == []
    reader.close()


def test_a_round_reads_no_more_files_as_history_grows(tmp_path, monkeypatch):
    def requests():
        worker.move()
        worker.append(300)
        with monkeypatch.context() as patch:
            asked, get = [], Place.get
            patch.setattr(Place, "get", lambda place, name: asked.append(name) or get(place, name))
            worker.move()
        return len(asked)

    worker = Partition(tmp_path)
    worker.append(*[300] * 4)
    worker.move()
    few = requests()
    worker.append(*[300] * 40)
    worker.move()
    assert requests() <= few
