"""The grid's task: reads NAME-points, publishes each slide, and checkpoints only what has been published."""

import asyncio
import copy
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from streamfold.archive.format.journal import Blob, Journal
from streamfold.errors import BrokerError, StreamfoldError
from streamfold.grid.engine import Slide
from streamfold.kafka import clients, wire

from ..tables.replica import Fenced
from . import points_log
from .pace import pace_group, release
from .points_log import Follower, LogEntry, PointBlock, Quiet
from .runtime.context import off_loop
from .runtime.fetches import Fetch
from .runtime.figures import GridFigures
from .runtime.settings import seconds
from .runtime.task import Task

log = logging.getLogger("streamfold.worker")

#: Seconds between checkpoints that only say how far the updates have come, and between releases of partitions.
_CHECKPOINT_EVERY = 5.0
_RELEASE_EVERY = 0.1


class Checkpoint(msgspec.Struct):
    snapshot: Blob | None = None
    #: The offset in NAME-points that follows the snapshot.
    offset: int = 0
    #: Updates before this seq are published, so reading the log again need not repeat them.
    published: int = 0


@dataclass
class Cost:
    """Of a snapshot, or of the log since. A snapshot is renewed when the log outweighs it many times over, so its cost
    for each tuple does not grow with the window, and a restart has only so much to read again."""

    size: int = 0
    seconds: float = 0

    def outweighs(self, snapshot: "Cost") -> bool:
        return self.size > 8 * max(snapshot.size, 1 << 19) or self.seconds > 12 * max(snapshot.seconds, 0.1)


class GridTask(Task[GridFigures]):
    async def load(self) -> int:
        await off_loop(self.context.clustering, self._restore)
        self._published = self._saved.published
        self._since = Cost()
        self._saving: asyncio.Task[None] | None = None
        self._saved_at = self._released_at = time.monotonic()
        #: The open slide's seq, and when to ask for it to be closed.
        self._open: tuple[int, float] | None = None
        self._released: dict[TopicPartition, int] = {}
        self._pace = None
        if self.config.grid.timed:
            self._pace = await self.resources.enter_async_context(pace_group(self.config))
        return self._saved.offset

    async def step(self, fetch: Fetch | None) -> None:
        if fetch:
            await self._apply(fetch)
        self.figures.grid_lag = self.cursor.lag
        await (self._release() if self._pace else self._close_quiet_slide())
        if self._saving is None or self._saving.done():
            if self._since.outweighs(self._snapshot):
                # Packing takes ten times as long as copying, and updates need not wait for it.
                self._checkpoint(await off_loop(self.context.clustering, copy.deepcopy, self._follower))
            elif time.monotonic() - self._saved_at > _CHECKPOINT_EVERY:
                self._checkpoint()

    async def finish(self) -> None:
        if self._saving:
            await self._saving
        self._checkpoint()
        if self._saving:
            await self._saving

    def _restore(self) -> None:
        started = time.thread_time()
        self._journal = journal = Journal(self.replica.store, 0)
        journal.sweep()
        self._saved = msgspec.msgpack.decode(journal.state, type=Checkpoint) if journal.state else Checkpoint()
        snapshot = self._saved.snapshot.read(journal.store) if self._saved.snapshot else b""
        self._follower = Follower(self.config.grid, self.config.name, self.context.agreement.run, snapshot)
        self._snapshot = Cost(len(snapshot), min(time.thread_time() - started, 0.1))

    async def _apply(self, fetch: Fetch) -> None:
        if fetch.missing:
            await self._explain_missing(fetch.start)
        agreement = self.context.agreement
        entries = [points_log.decode(record.value) for record in fetch.records]
        if any(isinstance(each, PointBlock) and each.version >= len(agreement.profiles) for each in entries):
            await agreement.refresh()
        slides = self._slides(entries)
        while closed := await off_loop(self.context.clustering, self._timed_next, slides):
            await self._publish(*closed)
        await self.writes.landed()
        self._since.size += fetch.size

    def _slides(self, entries: list[LogEntry]) -> Iterator[tuple[Slide, bytes, bytes]]:
        for entry in entries:
            for slide in self._follower.apply(entry, self.context.agreement.profiles):
                if slide.update.seq >= self._published:
                    yield slide, slide.cells.to_bytes(), msgspec.json.encode(slide.update)
                else:
                    self.figures.show(slide.update)

    def _timed_next(self, slides: Iterator[tuple[Slide, bytes, bytes]]) -> tuple[Slide, bytes, bytes] | None:
        started = time.thread_time()
        closed = next(slides, None)
        self._since.seconds += time.thread_time() - started
        return closed

    async def _publish(self, slide: Slide, cells: bytes, message: bytes) -> None:
        """Each record waits for the one before, so that a refused write leaves no gap, and no update without cells."""
        update, topics = slide.update, self.context.topics
        for topic, value in ((topics.cells, cells), (topics.clusters, message)):
            await self.writes.landed()
            for record in wire.split(update.run, update.seq, value):
                await self.writes.send(TopicPartition(topic, 0), *record)
        self._published = update.seq + 1
        self.figures.show(slide.update)
        self.figures.updates += 1
        self.figures.duplicates += update.window.duplicates
        self.figures.late_tuples += update.window.late
        self.progressed()

    async def _close_quiet_slide(self) -> None:
        grid, now = self._follower.grid, time.monotonic()
        if grid is None or not grid.pending:
            return
        if self._open is None or self._open[0] != grid.seq:
            self._open = grid.seq, now + seconds(self.config.worker.quiet_after)
        elif now >= self._open[1]:
            self._open = None
            await self.writes.send(self.where, None, points_log.encode(Quiet(grid.seq)))
            await self.writes.landed()

    async def _release(self) -> None:
        grid = self._follower.grid
        if self._pace and grid and time.monotonic() - self._released_at > _RELEASE_EVERY:
            self._released_at = time.monotonic()
            marks = {number: mark for number, mark in self._follower.marks.items() if not grid.runs_ahead(number)}
            offsets = {TopicPartition(self.config.topic, number): mark.offset for number, mark in marks.items()}
            if offsets != self._released:
                await release(self._pace, offsets)
                self._released = offsets

    def _checkpoint(self, copied: Follower | None = None) -> None:
        """Call it only when every update of what has been read is acknowledged."""
        if copied:
            self._since = Cost()
        if copied or self._published != self._saved.published:
            self._saved_at = time.monotonic()
            self._saving = self.spawn(self._save(copied, self.cursor.position, self._published))

    async def _save(self, copied: Follower | None, offset: int, published: int) -> None:
        saved = self._saved
        saved.published = published
        if copied:
            if saved.snapshot:
                self._journal.drop(saved.snapshot)
            saved.snapshot, saved.offset = await off_loop(self.context.sealing, self._take_snapshot, copied), offset
        await self.commit(self._journal.commit(msgspec.msgpack.encode(saved)))
        self.context.app.consumer.report(self.where, offset)
        if copied:
            try:
                async with clients.admin(self.config.connection) as admin:
                    await admin.delete_records({self.where: RecordsToDelete(before_offset=offset)})
            except BrokerError as error:
                log.warning("%s grows until old points can be deleted: %s", self.where.topic, error)

    def _take_snapshot(self, copied: Follower) -> Blob:
        started = time.thread_time()
        blob = self._journal.put(copied.snapshot())
        self._snapshot = Cost(blob.size, time.thread_time() - started)
        return blob

    async def _explain_missing(self, offset: int) -> None:
        if self._saving:
            await self._saving
        known = self.replica.offset
        await self.replica.catch_up(self.progressed)
        if self.replica.offset != known:
            raise Fenced("another worker has moved the grid on")
        raise StreamfoldError(
            f"{self.where.topic} no longer has offset {offset}, which the grid needs: the topic was cut or made anew. "
            "Save the archive with `streamfold pull`, then start under a new --name or `streamfold reset` this one."
        )
