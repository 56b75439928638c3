"""The grid's checkpoints: how far its updates are published, and now and then a snapshot of all its state."""

import asyncio
import copy
import logging
import time
from dataclasses import dataclass

import msgspec
from aiokafka.admin import RecordsToDelete

from streamfold.archive.format.journal import Blob, Journal
from streamfold.errors import BrokerError
from streamfold.kafka import clients

from ...tables.changelog import differ, opened
from ...tables.replica import Fenced
from ..runtime.context import off_loop
from ..runtime.figures import GridFigures
from ..runtime.task import Task
from .follower import Follower

log = logging.getLogger("streamfold.worker")

#: Seconds between checkpoints that only say how far the updates have come.
_CHECKPOINT_EVERY = 5.0


class Checkpoint(msgspec.Struct):
    snapshot: Blob | None = None
    #: The offset in NAME-points that follows the snapshot.
    offset: int = 0
    #: So many updates are published, so reading the log again need not repeat them.
    published: int = 0
    #: The id of that topic, and the first version of the terms under which its points count.
    points_id: str = ""
    first_version: int = 0


@dataclass
class Cost:
    """Of a snapshot, or of the log since. A snapshot is renewed when the log outweighs it many times over, so its cost
    for each tuple does not grow with the window, and a restart has only so much to read again."""

    size: int = 0
    seconds: float = 0

    def outweighs(self, snapshot: "Cost") -> bool:
        return self.size > 8 * max(snapshot.size, 1 << 19) or self.seconds > 12 * max(snapshot.seconds, 0.1)


class GridCheckpoints:
    """`load` restores the `follower`. Save only when every update of what it has read is acknowledged."""

    def __init__(self, task: Task[GridFigures]) -> None:
        self._task = task
        self._saving: asyncio.Task[None] | None = None
        self._saved_at = time.monotonic()

    async def load(self) -> int:
        """Returns the offset at which the follower goes on."""
        task, agreement = self._task, self._task.context.agreement
        self._journal = journal = await task.replica.on_disk(Journal, task.replica.store, task.where.partition)
        journal.sweep()
        self._saved = Checkpoint(first_version=agreement.first_here)
        if journal.state:
            self._saved = msgspec.msgpack.decode(journal.state, type=Checkpoint)
        await agreement.refresh()
        async with opened(task.config.connection, task.where) as points:
            extent = await points.extent()
        is_copy = task.replica.adopted or differ(self._saved.points_id, agreement.points_id)
        if is_copy or not extent.start <= self._saved.offset <= extent.stop:
            await self._start_again(extent.start)
        self._saved.points_id, self.published = agreement.points_id, self._saved.published
        await off_loop(task.context.clustering, self._restore)
        return self._saved.offset

    async def save_if_due(self, read_bytes: int) -> None:
        self.since.size += read_bytes
        if self._saving is None or self._saving.done():
            # A run that has ended may hold erased keys, so its snapshot and its points go at once.
            if self.since.outweighs(self._snapshot) or self.follower.version > self._version:
                self.since = Cost()
                # Packing takes ten times as long as copying, and updates need not wait for it.
                self._begin(await off_loop(self._task.context.clustering, copy.deepcopy, self.follower))
            elif time.monotonic() - self._saved_at > _CHECKPOINT_EVERY:
                self._begin()

    async def save_last(self) -> None:
        await self._saved_all()
        self._begin()
        await self._saved_all()

    async def _start_again(self, offset: int) -> None:
        """The points since the snapshot are gone, so the same updates cannot be made. Only a new run can go on."""
        task, agreement, known = self._task, self._task.context.agreement, self._task.replica.offset
        await task.replica.catch_up(task.progressed)
        if task.replica.offset != known:
            raise Fenced("another worker has moved the grid on")
        log.warning("The grid starts a new run, since %s is not the topic that it read, or was cut", task.where.topic)
        first = agreement.first_here
        if first <= self._saved.first_version:  # otherwise the move to this cluster has begun one
            await agreement.start_run(task.producer)
            first = max(0, len(agreement.versions) - 1)
        if self._saved.snapshot:
            self._journal.drop(self._saved.snapshot)
        self._saved = Checkpoint(None, offset, 0, agreement.points_id, first)
        await task.commit(self._journal.commit(msgspec.msgpack.encode(self._saved)))

    def _restore(self) -> None:
        started, saved, context = time.thread_time(), self._saved, self._task.context
        snapshot = saved.snapshot.read(self._journal.store) if saved.snapshot else b""
        self.follower = Follower(context.config.name, context.agreement.versions, snapshot, saved.first_version)
        self._version = self.follower.version
        self.since, self._snapshot = Cost(), Cost(len(snapshot), min(time.thread_time() - started, 0.1))

    async def _saved_all(self) -> None:
        if self._saving:
            await self._saving

    def _begin(self, copied: Follower | None = None) -> None:
        if copied or self.published != self._saved.published:
            self._saved_at = time.monotonic()
            self._saving = self._task.spawn(self._save(copied, self._task.cursor.position, self.published))

    async def _save(self, copied: Follower | None, offset: int, published: int) -> None:
        task, saved = self._task, self._saved
        saved.published = published
        if copied:
            if saved.snapshot:
                self._journal.drop(saved.snapshot)
            saved.snapshot, saved.offset = await off_loop(task.context.sealing, self._take_snapshot, copied), offset
        await task.commit(self._journal.commit(msgspec.msgpack.encode(saved)))
        task.context.app.consumer.report(task.where, offset)
        if copied:
            if copied.version > self._version:
                self._version = copied.version
                await task.replica.reclaim()
            try:
                async with clients.admin(task.config.connection) as admin:
                    await admin.delete_records({task.where: RecordsToDelete(before_offset=offset)})
            except BrokerError as error:
                log.warning("%s grows until old points can be deleted: %s", task.where.topic, error)

    def _take_snapshot(self, copied: Follower) -> Blob:
        started = time.thread_time()
        blob = self._journal.put(copied.snapshot())
        self._snapshot = Cost(blob.size, time.thread_time() - started)
        return blob
