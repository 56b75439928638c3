"""The changelog is written here commit by commit, by the archive's own writer, so that each case is exact."""

import asyncio
import json
import signal
import subprocess
from contextlib import closing

import msgspec
import numpy as np
import pyarrow as pa
import pytest

import streamfold as sf
from streamfold.app.pull.partition_copy import Selection
from streamfold.app.pull.puller import Puller, connected
from streamfold.archive.folder import Folder
from streamfold.archive.format.store import MemoryStore
from streamfold.archive.history import read_cells, read_updates
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write.resealing import merge
from streamfold.archive.write.sealing import seal
from streamfold.archive.write.tier import Recent, Tier
from streamfold.archive.write.writer import Writer
from streamfold.errors import ArchiveError, BrokerError
from streamfold.factors.settings import FactorSettings
from streamfold.kafka import administration, topics
from streamfold.tables.fencing import landing_at
from streamfold.tuples.batch import Batch
from streamfold.tuples.profile import Column, Profile
from tests.tools.support import (
    administer,
    application,
    command,
    connect,
    consume,
    on_wire,
    produce,
    running,
    until,
    update,
)

PROFILE = Profile(columns=(Column(name="vector", role="vector", width=4),))
SETTINGS = FactorSettings()
SECOND = 1_000_000


class Changelog:
    """Partition 0 of an application. Tuple i has the offset i, the time i seconds, and i as its first number."""

    def __init__(self, broker, name):
        self.broker, self.name = broker, name
        self.topics = application(broker, name)
        self.store = MemoryStore()
        self.writer = Writer(self.store, 0, SETTINGS)
        self.end, self.provisional = 0, True

    def section(self, count):
        offsets = np.arange(count) + (self.writer.position.offset + 1 if self.end else 0)
        values = np.c_[offsets, np.random.default_rng(0).random((count, 3))]
        batch = Batch(PROFILE, values, pa.table({}), offsets * SECOND, offsets, np.zeros(count, np.int32))
        return seal(batch, SETTINGS, provisional=self.provisional)

    def append(self, *counts, **faults):
        for count in counts:
            self.write(self.writer.append(self.section(count)), **faults)

    def merge(self, start, stop, **faults):
        run = self.writer.stored(self.writer.entries[start:stop])
        self.write(self.writer.replace(run, merge(run, SETTINGS, "hybrid", on_request=True)), **faults)

    def move(self, url, *, free=True):
        tier = Tier(url, 0, self.name)
        position = tier.round(Recent.of(self.writer), ArchiveSettings(), FactorSettings(section_size=1000), 0)
        if free:
            self.write(tier.free(self.writer, position))

    @property
    def size(self):
        return sum(len(each.value or b"") for each in consume(self.broker, self.topics.sections_changelog))

    def expire(self, sections):
        self.write(self.writer.rewrite(self.writer.entries[sections:]))

    def write(self, commit, *, tombstones=True, checkpoint=True, chunks=slice(None), misses=0):
        records = [{"key": key, "value": value} for key, value in commit.chunks[chunks]]
        key, value = commit.checkpoint
        records += [{"key": key, "value": value, "headers": landing_at(self.end + len(records) + misses)}] * checkpoint
        records += [{"key": key} for key in commit.garbage] * (tombstones and checkpoint and not misses)
        self.end = produce(self.broker, self.topics.sections_changelog, records)[-1] + 1
        if checkpoint and not misses:
            self.store.apply(commit)
        else:
            self.writer = Writer(self.store, 0, SETTINGS)

    def pull(self, out, **selection):
        async def run():
            async with connected(connect(self.broker), self.name) as logs:
                with Folder(out).write("append") as store:
                    with closing(Puller(Folder(out), store, self.name, Selection(**selection))) as puller:
                        await puller.pull(logs)
                    return puller

        self.puller = asyncio.run(run())
        return held(out)


def held(out):
    with sf.open(out) as archive:
        return archive.reconstruct()[:, 0].astype(int).tolist() if len(archive) else []


def stored_bytes(out):
    return sum(file.stat().st_size for file in (out / "store").rglob("*") if file.is_file())


@pytest.fixture
def log(broker, name):
    return Changelog(broker, name)


def test_a_second_pull_fetches_only_what_is_new(log, tmp_path):
    log.append(30_000, 10)
    assert log.pull(tmp_path) == list(range(30_010))
    first = log.puller.fetched
    log.append(10)
    assert log.pull(tmp_path) == list(range(30_020))
    assert log.puller.added == 10
    assert log.puller.fetched < first / 20


@pytest.mark.parametrize("tombstones", [True, False])
def test_sections_compacted_between_pulls_are_not_doubled(log, tmp_path, tombstones):
    log.append(3000, 3000, 3000)
    log.pull(tmp_path)
    log.append(3000)
    log.merge(1, 4, tombstones=tombstones)
    assert log.pull(tmp_path) == list(range(12_000))
    assert stored_bytes(tmp_path) < sum(entry.size for entry in log.writer.entries) + 4000


def test_a_checkpoint_that_did_not_land_and_an_unfinished_commit_do_not_count(log, tmp_path):
    log.append(10)
    log.append(20, misses=1)
    log.append(30, checkpoint=False)
    assert log.pull(tmp_path) == list(range(10))
    log.append(5)
    assert log.pull(tmp_path) == list(range(15))


def test_a_pull_in_the_middle_of_a_commit_loses_none_of_its_chunks(log, tmp_path):
    log.append(10)
    commit = log.writer.append(log.section(10))
    log.write(commit, checkpoint=False, chunks=slice(2))
    assert log.pull(tmp_path) == list(range(10))
    log.write(commit, chunks=slice(2, None))
    assert log.pull(tmp_path) == list(range(20))


def test_a_checkpoint_whose_chunks_are_gone_fails_and_leaves_the_copy_as_it_was(log, tmp_path):
    log.append(10)
    log.pull(tmp_path)
    log.append(10, chunks=slice(1, None))
    with pytest.raises(BrokerError, match="lacks records"):
        log.pull(tmp_path)
    assert held(tmp_path) == list(range(10))


def test_the_copy_keeps_what_retention_dropped_unless_it_is_a_mirror(log, tmp_path):
    log.append(10, 10)
    log.pull(tmp_path)
    log.append(10)
    log.expire(1)
    assert log.pull(tmp_path) == list(range(30))
    assert log.pull(tmp_path, mirror=True) == list(range(10, 30))


def test_a_time_range_brings_only_its_sections_and_can_be_widened(log, tmp_path):
    log.append(5000, 5000, 5000)
    assert log.pull(tmp_path, start=5000 * SECOND, end=10_000 * SECOND) == list(range(5000, 10_000))
    assert stored_bytes(tmp_path) < log.writer.entries[1].size + 4000
    assert log.puller.fetched <= log.size
    assert log.pull(tmp_path, end=1 * SECOND) == list(range(10_000))
    assert log.pull(tmp_path) == list(range(15_000))


def test_both_tiers_are_pulled_and_a_time_range_fetches_only_its_own_from_the_bucket(log, tmp_path, bucket):
    log.provisional = False
    log.append(12_000)
    assert log.pull(tmp_path / "early") == list(range(12_000))
    log.append(12_000)
    log.move(bucket)
    log.append(12_000)
    log.move(bucket, free=False)
    log.append(10)
    assert log.pull(tmp_path / "early") == log.pull(tmp_path / "late") == list(range(36_010))
    assert log.pull(tmp_path / "range", start=12_000 * SECOND, end=12_010 * SECOND) == list(range(12_000, 24_000))
    assert log.puller.fetched - log.size < stored_bytes(tmp_path / "late") / 2
    Folder(bucket).write("overwrite").close()
    with pytest.raises(ArchiveError, match="lacks partition 0's history"):
        log.pull(tmp_path / "none")


def test_chunks_that_no_checkpoint_accounts_for_are_not_an_empty_archive(log, tmp_path):
    log.store.apply(log.writer.append(log.section(10)))
    log.append(10, checkpoint=False)
    with pytest.raises(BrokerError, match="no valid checkpoint accounts for"):
        log.pull(tmp_path)


def test_a_damaged_section_of_the_copy_is_fetched_again(log, tmp_path):
    log.append(3000, 10)
    log.pull(tmp_path)
    max((tmp_path / "store" / "00000").iterdir(), key=lambda file: file.stat().st_size).write_bytes(b"?")
    assert log.pull(tmp_path, repair=True) == list(range(3010))


def test_an_erasure_reaches_a_copy_before_the_workers_and_also_in_what_kafka_has_dropped(log, tmp_path):
    log.append(10, 10)
    log.pull(tmp_path)
    log.expire(1)
    log.append(10)
    flags = ["--name", log.name, "--where", "offset!=12", "--where", "offset>=5", "--where", "offset<25"]
    assert "Found 14 tuples in 2 sections" in command(log.broker, "erase", *flags).stdout
    assert "is recorded" in command(log.broker, "erase", *flags, "--yes", "--wait", 0, status=1).stderr
    left = [*range(5), 12, *range(25, 30)]
    assert log.pull(tmp_path) == log.pull(tmp_path) == left
    log.append(5)
    log.merge(0, 3)
    assert log.pull(tmp_path) == [*left, *range(30, 35)]
    log.append(1)
    assert log.pull(tmp_path) == [*left, *range(30, 36)]
    assert log.puller.fetched < log.size / 2


def test_a_list_of_sections_that_spans_pages_is_followed_from_pull_to_pull(log, tmp_path):
    log.append(*[1] * 70)
    assert log.pull(tmp_path) == list(range(70))
    log.append(1)
    assert log.pull(tmp_path) == list(range(71))


def test_a_copy_that_was_compacted_locally_neither_doubles_nor_loses(log, tmp_path):
    log.append(3000, 3000)
    log.pull(tmp_path)
    with sf.open(tmp_path) as archive:
        archive.compact()
        assert len(archive.sections) == 1
    log.append(10)
    assert log.pull(tmp_path) == list(range(6010))
    with sf.open(tmp_path) as archive:
        archive.compact()
    log.expire(1)
    with pytest.raises(ArchiveError, match="--mirror"):
        log.pull(tmp_path)
    assert held(tmp_path) == list(range(6010))


def test_an_open_reader_keeps_its_view_through_a_pull(log, tmp_path):
    log.append(100, 100)
    log.pull(tmp_path)
    with sf.open(tmp_path) as before:
        log.append(100)
        log.merge(0, 3)
        log.pull(tmp_path)
        assert before.reconstruct()[:, 0].tolist() == list(range(200))


def test_updates_and_cells_come_once_each(log, tmp_path):
    def publish(*seqs):
        for seq in seqs:
            produce(log.broker, log.topics.cells, on_wire("r1", seq, bytes([seq]) * 1_000_000))
            produce(log.broker, log.topics.clusters, on_wire("r1", seq, msgspec.json.encode(update(seq))))

    publish(0, 1, 1, 2)
    log.pull(tmp_path)
    publish(1, 2, 3)
    log.pull(tmp_path)
    assert [each.seq for each in read_updates(Folder(tmp_path))] == [0, 1, 2, 3]
    assert list(read_cells(Folder(tmp_path))) == [("r1", seq, bytes([seq]) * 1_000_000) for seq in range(4)]


def test_another_archive_is_never_mixed_with_the_copy(log, tmp_path):
    log.append(10)
    sf.fold(np.eye(3), tmp_path / "files").close()
    with pytest.raises(ArchiveError, match="--overwrite"):
        log.pull(tmp_path / "files")
    assert held(tmp_path / "files") == [1, 0, 0]

    log.pull(tmp_path / "copy")
    administer(log.broker, lambda admin: administration.delete(admin, log.topics.names))
    after_reset = Changelog(log.broker, log.name)
    after_reset.append(5, 5, 5)
    with pytest.raises(ArchiveError, match="before a reset"):
        after_reset.pull(tmp_path / "copy")
    command(log.broker, "pull", "--name", log.name, "--out", tmp_path / "copy", "--overwrite")
    assert held(tmp_path / "copy") == list(range(15))


def test_a_changelog_that_kafka_has_cleaned_gives_the_same_copy(broker, name, tmp_path):
    eager = {
        "cleanup.policy": "compact",
        "segment.ms": "1",
        "min.cleanable.dirty.ratio": "0",
    }
    administer(
        broker, lambda admin: administration.create(admin, [topics.Topic(f"{name}-sections-changelog", 1, eager)])
    )
    log = Changelog(broker, name)
    log.append(100, 100)
    log.pull(tmp_path / "old")
    log.append(100)
    log.merge(0, 3)
    log.append(1, 1)
    until(lambda: not any(each.value for each in consume(broker, log.topics.sections_changelog) if each.offset < 10))
    assert log.pull(tmp_path / "old") == log.pull(tmp_path / "new") == list(range(302))


def test_follow_keeps_a_readable_copy_up_to_date_until_ctrl_c(log, tmp_path):
    log.append(10)
    flags = ["--broker", log.broker.address, "--name", log.name, "--out", tmp_path, "--follow", "--json"]
    with running("pull", *flags, stdout=subprocess.PIPE) as follower:
        assert json.loads(follower.stdout.readline())["tuples"] == 10
        log.append(5)
        assert json.loads(follower.stdout.readline())["new_tuples"] == 5
        assert held(tmp_path) == list(range(15))
        follower.send_signal(signal.SIGINT)
        assert follower.wait(60) == 0


def test_a_pull_that_goes_on_copies_a_partition_that_is_added_meanwhile(log, tmp_path):
    async def run():
        async with connected(connect(log.broker), log.name) as logs:
            with Folder(tmp_path).write("append") as store:
                puller = Puller(Folder(tmp_path), store, log.name, Selection())
                await puller.pull(logs)
                await asyncio.to_thread(add_partition)
                await puller.pull(logs)

    def add_partition():
        changelog = log.topics.sections_changelog
        administer(log.broker, lambda admin: administration.create(admin, [topics.Topic(changelog, 2, grows=True)]))
        commit = Writer(MemoryStore(), 1, SETTINGS).append(log.section(5))
        records = [{"key": key, "value": value, "partition": 1} for key, value in [*commit.chunks, commit.checkpoint]]
        records[-1]["headers"] = landing_at(len(commit.chunks))
        produce(log.broker, changelog, records)

    log.append(10)
    asyncio.run(run())
    assert held(tmp_path) == list(range(15))


def test_a_size_that_is_mostly_provisional_sections_is_explained(log, tmp_path):
    pull = ["pull", "--name", log.name, "--out", tmp_path]
    log.append(10)
    assert "10 tuples in provisional sections" in command(log.broker, *pull).stderr
    log.provisional = False
    log.append(3000)
    assert "provisional" not in command(log.broker, *pull).stderr
    assert json.loads(command(log.broker, *pull, "--json").stdout)["provisional_tuples"] == 10


def test_wait_fails_when_no_worker_stores_the_source(log, tmp_path):
    produce(log.broker, log.name, [b"[1]", b"[2]"])
    done = command(log.broker, "pull", "--name", log.name, "--out", tmp_path, "--wait", 0.1, status=1)
    assert "yet to store 2 messages" in done.stderr


def test_an_unknown_name_makes_no_folder(broker, name, tmp_path):
    assert "has no topic" in command(broker, "pull", "--name", name, "--out", tmp_path / "copy", status=1).stderr
    assert not (tmp_path / "copy").exists()


def test_a_folder_that_is_refused_as_soon_as_kafka_is_reached_is_one_message(log, tmp_path):
    sf.fold(np.eye(3), tmp_path / "files").close()
    (tmp_path / "file").touch()
    for out, complaint in [("files", "not a copy of"), ("file", "Not a directory")]:
        assert complaint in command(log.broker, "pull", "--name", log.name, "--out", tmp_path / out, status=1).stderr
