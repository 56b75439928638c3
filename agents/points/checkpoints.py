"""The grid's checkpoints: how far its updates are published, and now and then a snapshot of all its state."""

import asyncio
import copy
import logging
import time
from dataclasses import dataclass

import msgspec
from aiokafka.admin import RecordsToDelete

from streamfold.archive.format.journal import Blob, Journal
from streamfold.errors import BrokerError, StreamfoldError
from streamfold.kafka import clients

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


@dataclass
class Cost:
    """Of a snapshot, or of the log since. A snapshot is renewed when the log outweighs it many times over, so its cost
    for each tuple does not grow with the window, and a restart has only so much to read again."""

    size: int = 0
    seconds: float = 0

    def outweighs(self, snapshot: "Cost") -> bool:
        return self.size > 8 * max(snapshot.size, 1 << 19) or self.seconds > 12 * max(snapshot.seconds, 0.1)


class GridCheckpoints:
    """Making it restores the `follower`, which goes on at `offset`. Save only when every update is acknowledged."""

    def __init__(self, task: Task[GridFigures]) -> None:
        started, config = time.thread_time(), task.config
        self._task = task
        self._journal = journal = Journal(task.replica.store, task.where.partition)
        journal.sweep()
        self._saved = msgspec.msgpack.decode(journal.state, type=Checkpoint) if journal.state else Checkpoint()
        snapshot = self._saved.snapshot.read(journal.store) if self._saved.snapshot else b""
        self.follower = Follower(config.grid, config.name, task.context.agreement.run, snapshot)
        self.offset, self.published = self._saved.offset, self._saved.published
        self.since, self._snapshot = Cost(), Cost(len(snapshot), min(time.thread_time() - started, 0.1))
        self._saving: asyncio.Task[None] | None = None
        self._saved_at = time.monotonic()

    async def save_if_due(self, read_bytes: int) -> None:
        self.since.size += read_bytes
        if self._saving is None or self._saving.done():
            if self.since.outweighs(self._snapshot):
                self.since = Cost()
                # Packing takes ten times as long as copying, and updates need not wait for it.
                self._begin(await off_loop(self._task.context.clustering, copy.deepcopy, self.follower))
            elif time.monotonic() - self._saved_at > _CHECKPOINT_EVERY:
                self._begin()

    async def save_last(self) -> None:
        await self._saved_all()
        self._begin()
        await self._saved_all()

    async def explain_missing(self, offset: int) -> None:
        task = self._task
        await self._saved_all()
        known = task.replica.offset
        await task.replica.catch_up(task.progressed)
        if task.replica.offset != known:
            raise Fenced("another worker has moved the grid on")
        raise StreamfoldError(
            f"{task.where.topic} no longer has offset {offset}, which the grid needs: the topic was cut or made anew. "
            "Save the archive with `streamfold pull`, then start under a new --name or `streamfold reset` this one."
        )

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
