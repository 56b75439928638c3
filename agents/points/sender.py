"""One source partition's side of NAME-points: its points, and word of when it falls idle and wakes."""

import asyncio
import time

from streamfold.archive.format.manifest import Position
from streamfold.grid.coordinates.placing import points_of
from streamfold.timers import seconds

from ...tables.changelog import wait_for_partition
from ...tables.terms import Terms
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
    """With `group_by` there is a grid for each of several partitions of NAME-points, and each hears of everything."""

    def __init__(self, task: Task[PartitionFigures], start: Position) -> None:
        self._task = task
        self._quiet_seconds = seconds(task.config.worker.quiet_after)
        task.figures.last_tuple = time.monotonic()
        #: The points of all tuples before this are sent.
        self._sent = start
        #: The run that they were sent to, its number of grids, and whether it has a time window.
        self._run, self._grids, self._timed = "", 0, False
        self._pace: Pace | None = None
        self._told_idle: Position | None = None
        #: Whether the grid may hold this partition, and so the others too, to be idle.
        self._asleep = True

    async def may_send(self) -> bool:
        """False, after a short wait, while the partition is too far ahead of the others in time."""
        figures = self._task.figures
        figures.paused = self._timed and self._pace is not None and not await self._pace.allows()
        if figures.paused:
            self._task.progressed()
            await asyncio.sleep(TICK / 4)
        return not figures.paused

    async def send(self, decoded: Decoded) -> None:
        """Even with no tuples there is a block, so that the grid sees no hole."""
        task, terms, partitions = self._task, decoded.terms, self._task.context.app.placement.partitions
        await self._address(terms)
        version = terms.version if terms else -1
        whole = PointBlock(task.where.partition, self._sent, Position(decoded.end), None, version, partitions)
        blocks = await off_loop(task.context.decoding, self._encode, decoded, whole)
        if self._timed and self._pace and decoded.tuples:
            if self._asleep:
                await self._wake(self._pace, partitions, decoded.shift)
            self._pace.sent(decoded.end, decoded.tuples)
        for grid, block in blocks:
            await task.writes.send(task.context.topics.points, grid, None, block)
        self._sent = whole.end

    async def tell_if_idle(self) -> None:
        """A time window does not wait for a partition that is read to its end and quiet."""
        task = self._task
        await self._address(task.context.agreement.terms)
        quiet = task.cursor.at_end and time.monotonic() - task.figures.last_tuple > self._quiet_seconds
        if self._timed and quiet and self._told_idle != self._sent:
            await self._tell(Idle(task.where.partition, self._sent))
            self._told_idle, self._asleep = self._sent, True

    async def _address(self, terms: Terms | None) -> None:
        """At first, and when a run begins, its grids are told where this partition goes on."""
        task, agreement = self._task, self._task.context.agreement
        run, grids = (terms.run, terms.grids) if terms else (agreement.origin, 1)
        timed = (terms.settings if terms else agreement.own).grid.timed
        if (run, grids, timed) != (self._run, self._grids, self._timed):
            self._run, self._grids, self._timed, self._told_idle, self._asleep = run, grids, timed, None, True
            if timed and self._pace is None:
                self._pace = Pace(await task.resources.enter_async_context(pace_group(task.config)), task.where)
            await wait_for_partition(task.producer, task.context.topics.points, grids - 1)
            await self._tell(Resume(task.where.partition, self._sent))

    def _encode(self, decoded: Decoded, whole: PointBlock) -> list[tuple[int, bytes]]:
        shares = [None] * self._grids
        if decoded.batch and decoded.terms:
            shares = points_of(decoded.batch, decoded.terms.settings.grid).split(self._grids, self._timed)
        return [
            (grid, records.encode(block)) for grid, share in enumerate(shares) for block in records.blocks(share, whole)
        ]

    async def _wake(self, pace: Pace, partitions: int, shift: int) -> None:
        """Tell the grid of every partition that has messages, or it would close slides by whichever is read first."""
        for pause in (0, min(_WAKING_SECONDS, self._quiet_seconds / 2)) if partitions > 1 else ():
            await asyncio.sleep(pause)
            await self._tell(Awake({number: shift + end for number, end in (await pace.ends(partitions)).items()}))
        self._asleep = False

    async def _tell(self, entry: LogEntry) -> None:
        for grid in range(self._grids):
            await self._task.writes.send(self._task.context.topics.points, grid, None, records.encode(entry))
        await self._task.writes.finish()
