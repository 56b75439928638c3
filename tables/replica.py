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

from streamfold.archive.format.rocks import RocksStore
from streamfold.archive.format.store import Commit, Record
from streamfold.kafka.connection import Connection
from streamfold.kafka.deliveries import Deliveries
from streamfold.kafka.wire import Headers

from .changelog import opened
from .fencing import changes, landing_at

_MARK = b"changelog"
_MOST_BYTES = 1 << 20
#: By default Kafka forgets a tombstone after a day. A copy that is behind for longer could keep deleted sections.
_STALE_SECONDS = 20 * 3600

Result = TypeVar("Result")


class Fenced(Exception):
    """Another worker has written to the changelog, so what this one holds in memory may be out of date."""


class Replica:
    def __init__(self, path: Path, changelog: TopicPartition, connection: Connection) -> None:
        self.path = path
        self.changelog = changelog
        #: The end of the changelog, as far as the store has it.
        self.offset = 0
        #: Whether all that it holds was read from Kafka or written by this process.
        self.fresh = not path.exists()
        self._connection = connection
        self._written = 0.0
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
        async with opened(self._connection, self.changelog) as log:
            extent = await log.extent()
            beginning, end = extent.start, extent.stop
            stale = self.offset < end and time.time() - self._written > _STALE_SECONDS
            if self.offset and (stale or not beginning <= self.offset <= end):
                await self.wipe()
                await self.open()
            self.offset = max(self.offset, beginning)
            async for records, position in log.to_end(self.offset):
                if position > self.offset:
                    await self.on_disk(self._write, *changes(records), position)
                    progressed()

    async def commit(self, commit: Commit, producer: AIOKafkaProducer) -> None:
        """Chunks, checkpoint, tombstones, disk: each step only once the one before has landed where it should."""
        while self.changelog.partition not in await producer.partitions_for(self.changelog.topic):
            await asyncio.sleep(0.1)  # the partition was added a moment ago
            await producer.client.force_metadata_update()
        writes, start = Deliveries(producer), self.offset
        landing = start + len(commit.chunks)
        try:
            await self._append(writes, commit.chunks, start)
        except Fenced:
            # No checkpoint will ever name these chunks, and the other worker cannot know that.
            await self._append(writes, [(key, None) for key, _ in commit.chunks], None)
            raise
        await self._append(writes, [commit.checkpoint], landing, landing_at(landing))
        await self._append(writes, [(key, None) for key in commit.garbage], landing + 1)
        end = landing + 1 + len(commit.garbage)
        await self.on_disk(self._write, [commit.checkpoint], commit.garbage, end, commit.chunks)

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
        receipts = [await writes.send(*self.changelog, key, value, headers) for key, value in records]
        await writes.finish()
        offsets = [receipt.result().offset for receipt in receipts]
        if expected is not None and offsets != list(range(expected, expected + len(records))):
            raise Fenced(f"another worker has written to {self.changelog.topic}")

    def _open(self) -> None:
        if self._store is None:
            self.path.mkdir(parents=True, exist_ok=True)
            self._store = RocksStore(self.path, writable=True)
        mark = self._store.get(_MARK)
        self.offset, self._written = msgspec.json.decode(mark) if mark else (0, 0.0)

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
        self.store.write([*held, *records, (_MARK, msgspec.json.encode([offset, time.time()]))], deleted)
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
