"""One source partition's side of NAME-points: its points, and word of when it falls idle and wakes."""

from __future__ import annotations

import asyncio
import time

from streamfold.archive.format.manifest import Position
from streamfold.grid.coordinates.placing import points_of
from streamfold.timers import seconds

from ..runtime.context import off_loop
from ..runtime.figures import PartitionFigures
from ..runtime.task import TICK, Task
from ..source.reader import Decoded
from . import records
from .pace import Pace, pace_group
from .records import Awake, Idle, LogEntry, PointBlock, Resume

#: The most seconds that a partition, as it wakes, gives senders to reach the other partitions too.
_WAKING_SECONDS = 1.0


class PointSender:
    def __init__(self, task: Task[PartitionFigures], start: Position, pace: Pace | None) -> None:
        self._task, self._pace = task, pace
        self._quiet_seconds = seconds(task.config.worker.quiet_after)
        #: The points of all tuples before this are sent.
        self._sent = start
        self._told_idle: Position | None = None
        #: Whether the grid may hold this partition, and so the others too, to be idle.
        self._asleep = True

    @staticmethod
    async def opened(task: Task[PartitionFigures], start: Position) -> PointSender:
        pace = None
        if task.config.grid.timed:
            pace = Pace(await task.resources.enter_async_context(pace_group(task.config)), task.where)
        sender = PointSender(task, start, pace)
        task.figures.last_tuple = time.monotonic()
        await sender._tell(Resume(task.where.partition, start))
        return sender

    async def may_send(self) -> bool:
        """False, after a short wait, while the partition is too far ahead of the others in time."""
        figures = self._task.figures
        figures.paused = self._pace is not None and not await self._pace.allows()
        if figures.paused:
            self._task.progressed()
            await asyncio.sleep(TICK / 4)
        return not figures.paused

    async def send(self, decoded: Decoded) -> None:
        """Even with no tuples there is a block, so that the grid sees no hole."""
        task, partitions = self._task, self._task.context.app.placement.partitions
        whole = PointBlock(task.where.partition, self._sent, Position(decoded.end), None, decoded.version, partitions)
        blocks = await off_loop(task.context.decoding, self._encode, decoded, whole)
        if self._pace and self._asleep and decoded.tuples:
            await self._wake(self._pace, partitions)
        for block in blocks:
            await task.writes.send(task.context.topics.points, 0, None, block)
        self._sent = whole.end
        if self._pace:
            self._pace.sent(decoded.end, decoded.tuples)

    async def tell_if_idle(self) -> None:
        """A time window does not wait for a partition that is read to its end and quiet."""
        task = self._task
        quiet = task.cursor.at_end and time.monotonic() - task.figures.last_tuple > self._quiet_seconds
        if self._pace and quiet and self._told_idle != self._sent:
            await self._tell(Idle(task.where.partition, self._sent))
            self._told_idle, self._asleep = self._sent, True

    def _encode(self, decoded: Decoded, whole: PointBlock) -> list[bytes]:
        points = points_of(decoded.batch, self._task.config.grid) if decoded.batch else None
        return [records.encode(block) for block in records.blocks(points, whole)]

    async def _wake(self, pace: Pace, partitions: int) -> None:
        """Tell the grid of every partition that has messages, or it would close slides by whichever is read first."""
        for pause in (0, min(_WAKING_SECONDS, self._quiet_seconds / 2)) if partitions > 1 else ():
            await asyncio.sleep(pause)
            await self._tell(Awake(await pace.ends(partitions)))
        self._asleep = False

    async def _tell(self, entry: LogEntry) -> None:
        await self._task.writes.send(self._task.context.topics.points, 0, None, records.encode(entry))
        await self._task.writes.finish()
