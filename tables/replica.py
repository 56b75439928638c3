"""One partition of a table: a RocksDB that holds exactly what its changelog holds, up to a known offset."""

import asyncio
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from aiokafka import AIOKafkaProducer, TopicPartition

from streamfold.archive.format.journal import checkpoint_keys, chunk_keys_from, commit_of
from streamfold.archive.format.rocks import RocksStore
from streamfold.archive.format.store import Commit, Record
from streamfold.errors import StreamfoldError
from streamfold.kafka.connection import Connection
from streamfold.kafka.deliveries import Deliveries
from streamfold.kafka.wire import Headers

from .changelog import Reader, differ, opened, wait_for_partition
from .fencing import changes, landing_at, standing
from .live_records import LiveRecords, named_by, naming

_MARK = b"changelog"
_MOST_BYTES = 1 << 20
#: By default Kafka forgets a tombstone after a day. A copy that is behind for longer could keep deleted sections.
_STALE_SECONDS = 20 * 3600

Result = TypeVar("Result")


class Fenced(Exception):
    """Another worker has written to the changelog, so what this one holds in memory may be out of date."""


class _Mark(msgspec.Struct, array_like=True):
    offset: int = 0
    written: float = 0
    topic_id: str = ""
    live_from: int = 0


class Replica:
    def __init__(self, path: Path, changelog: TopicPartition, connection: Connection, *, irreplaceable: bool) -> None:
        self.path = path
        self.changelog = changelog
        #: The end of the changelog, as far as the store has it.
        self.offset = 0
        #: Whether all that it holds was read from Kafka or written by this process.
        self.fresh = not path.exists()
        #: Whether its checkpoint is from a copy of the changelog, where it counts for others only after a commit.
        self.adopted = False
        self._connection, self._irreplaceable = connection, irreplaceable
        self._written, self._topic_id, self._live_from = 0.0, "", 0
        self._store: RocksStore | None = None
        # One thread, so that a write whose task was cancelled is still done before the next task reads.
        self._disk = ThreadPoolExecutor(1, "disk")

    @property
    def store(self) -> RocksStore:
        assert self._store is not None
        return self._store

    async def on_disk(self, job: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._disk, job, *arguments)

    async def open(self) -> None:
        await self.on_disk(self._open)

    async def catch_up(self, progressed: Callable[[], None]) -> None:
        """Apply what the changelog has gained. That is nothing after a restart, and all of it on an empty disk."""
        await self.open()
        async with opened(self._connection, self.changelog) as reader:
            extent, topic_id = await reader.extent(), await reader.log.topic_id()
            stale = self.offset < extent.stop and time.time() - self._written > _STALE_SECONDS
            continues = extent.start <= self.offset <= extent.stop and not differ(self._topic_id, topic_id)
            # Without a checkpoint, an earlier reading may have passed the one that is to be adopted.
            if self.offset and (stale or not continues or not await self.on_disk(self._committed)):
                await self._start_again(reader, extent.start)
            self._live = LiveRecords(self.changelog.partition, self._live_from if self.offset else None)
            if not self.offset and extent:
                self.offset = named_by(await reader.log.record_at(self.changelog.partition, extent.stop - 1))
            self.offset, self._topic_id, newest = max(self.offset, extent.start), topic_id, []
            async for records, position in reader.to_end(self.offset):
                if position > self.offset:
                    newest = sorted([*newest, *records], key=standing)[-1:]
                    self._live.read(records)
                    await self.on_disk(self._write, *changes(records), position)
                    progressed()
        committed = await self.on_disk(self._committed)
        copied = 0 if committed or not newest else standing(newest[0])[0]
        await self.on_disk(self._account_for_chunks, committed or copied)
        if copied:
            self._live = LiveRecords(self.changelog.partition, 0)
            await self.on_disk(self._write, [(newest[0].key, newest[0].value)], [], self.offset)
            self.adopted = True

    async def commit(self, commit: Commit, producer: AIOKafkaProducer) -> None:
        """Chunks, checkpoint, tombstones, disk: each step only once the one before has landed where it should."""
        await wait_for_partition(producer, *self.changelog)
        writes, start = Deliveries(producer), self.offset
        landing = start + len(commit.chunks)
        try:
            await self._append(writes, commit.chunks, start)
        except Fenced:
            # No checkpoint will ever name these chunks, and the other worker cannot know that.
            await self._append(writes, [(key, None) for key, _ in commit.chunks], None)
            raise
        await self._append(writes, [commit.checkpoint], landing, landing_at(landing))
        for offset, (key, _) in enumerate([*commit.chunks, commit.checkpoint], start):
            self._live.note(key, offset)
        for key in commit.garbage:
            self._live.note(key, None)
        first, end = (
            await self.on_disk(self._live.first, self.store, set(commit.garbage)),
            landing + 1 + len(commit.garbage),
        )
        await self._append(writes, [(key, None) for key in commit.garbage], landing + 1, naming(first, end - 1))
        self._live_from = first
        await self.on_disk(self._write, [commit.checkpoint], commit.garbage, end, commit.chunks)
        self.adopted = False

    async def reclaim(self) -> None:
        """Give the disk space of deleted records back now."""
        await self.on_disk(self.store.reclaim)

    async def wipe(self) -> None:
        await self.on_disk(self._wipe)

    async def close(self) -> None:
        await self.on_disk(self._close)

    async def _append(
        self,
        writes: Deliveries,
        records: Sequence[tuple[bytes, bytes | None]],
        expected: int | None,
        headers: Headers = (),
    ) -> None:
        """The last record gets the `headers`."""
        receipts = [
            await writes.send(*self.changelog, key, value, headers if number == len(records) else ())
            for number, (key, value) in enumerate(records, 1)
        ]
        await writes.finish()
        offsets = [receipt.result().offset for receipt in receipts]
        if expected is not None and offsets != list(range(expected, expected + len(records))):
            raise Fenced(f"another worker has written to {self.changelog.topic}")

    async def _start_again(self, reader: Reader, beginning: int) -> None:
        """Delete a local copy that the changelog does not continue, but only if the changelog has all that it has."""
        held, newest = await self.on_disk(self._committed) if self._irreplaceable else 0, 0
        if held:
            async for records, _ in reader.to_end(beginning):
                newest = max([newest, *(standing(record)[0] for record in records)])
        if newest < held:
            raise StreamfoldError(
                f"{self._named} ends at commit {newest}, but {self.path} has commit {held}: the topic was cut, made "
                "anew or not copied to its end. Nothing is deleted. Make the topic whole; or, to give up what only "
                "that folder has, move the folder away."
            )
        await self.wipe()
        await self.open()

    @property
    def _named(self) -> str:
        return f"Partition {self.changelog.partition} of {self.changelog.topic}"

    def _committed(self) -> int:
        """The number of the store's newest checkpoint, or 0."""
        return max(map(commit_of, checkpoint_keys(self.store, self.changelog.partition)), default=0)

    def _account_for_chunks(self, committed: int) -> None:
        """A writer deletes the chunks of one unfinished commit. Any later ones show that a checkpoint is missing."""
        later = chunk_keys_from(self.store, self.changelog.partition, committed + 2)
        if self._irreplaceable and (key := next(later, None)):
            raise StreamfoldError(
                f"{self._named} has records of commit {commit_of(key)}, but no checkpoint after commit {committed}. "
                "Nothing is deleted. If the topic is a copy, let the copying reach its end, and start again."
            )

    def _open(self) -> None:
        if self._store is None:
            self.path.mkdir(parents=True, exist_ok=True)
            self._store = RocksStore(self.path)
        mark = msgspec.json.decode(self._store.get(_MARK) or b"[]", type=_Mark)
        self.offset, self._written, self._topic_id, self._live_from = msgspec.structs.astuple(mark)

    def _write(
        self, records: Iterable[Record], deleted: Iterable[bytes], offset: int, chunks: Iterable[Record] = ()
    ) -> None:
        """A write stops all other threads, so `chunks`, which mean nothing without their checkpoint, go in lots."""
        held, size = [], 0
        for chunk in chunks:
            held.append(chunk)
            if (size := size + len(chunk[1])) > _MOST_BYTES:
                self.store.write(held)
                held, size = [], 0
        mark = _Mark(offset, time.time(), self._topic_id, self._live_from)
        self.store.write([*held, *records, (_MARK, msgspec.json.encode(mark))], deleted)
        self.offset = offset

    def _wipe(self) -> None:
        self._close()
        # Renamed first, since half a RocksDB may open as if it were whole.
        doomed = self.path.with_name("deleted-" + self.path.name)
        shutil.rmtree(doomed, ignore_errors=True)
        if self.path.exists():
            shutil.rmtree(self.path.rename(doomed))
        self.offset, self.fresh = 0, True

    def _close(self) -> None:
        if self._store is not None:
            self._store.close()
            self._store = None
