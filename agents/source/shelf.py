"""One partition of the archive on Kafka: tuples wait for their section, which is factored and then committed."""

import asyncio
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter

from msgspec.structs import replace

from streamfold.archive.format.manifest import Position
from streamfold.archive.format.store import Commit
from streamfold.archive.write.sealing_queue import SealingQueue
from streamfold.archive.write.sectioning import Sectioner, end_of
from streamfold.archive.write.writer import Writer
from streamfold.factors.compaction.planning import ripe
from streamfold.timers import Timer, seconds
from streamfold.tuples.batch import Batch
from streamfold.tuples.messages.decoding import Message

from ..runtime.context import off_loop
from ..runtime.figures import PartitionFigures
from ..runtime.task import Task
from .places import Landmark, SourcePlace
from .reader import Decoded


class Turn(asyncio.Lock):
    """Held from a change to the writer until its commit has landed.

    After a failure it stays held. The writer is then ahead of the changelog, and whoever waits would build on that in
    the moment before the task ends.
    """

    async def __aexit__(self, exc_type: type[BaseException] | None, exc: object, tb: object) -> None:
        if exc_type is None:
            self.release()


class Shelf:
    def __init__(self, task: Task[PartitionFigures], writer: Writer, place: SourcePlace, position: Position) -> None:
        self.writer = writer
        place.note_in(writer)
        self.turn = Turn()
        self._task, self._settings = task, task.config.factoring
        self._sectioner = Sectioner(self._settings.section_size, position)
        self._queue = SealingQueue(writer, self._settings, task.context.sealing)
        #: For each section that is being factored: its tuples, the place after it, and an event for its commit.
        self._uncommitted: deque[tuple[int, SourcePlace, asyncio.Event]] = deque()
        self._in_order = asyncio.Lock()
        #: The source is read up to `_read`. All before `_queued` is stored, or being factored.
        self._read = self._queued = position
        #: The latest messages, among which a section's last tuple is; and the place after the last of them.
        self._messages: Sequence[Message] = ()
        self._place = place
        self._flush = Timer(task.config.worker.flush_after)
        self._quiet_seconds = seconds(task.config.worker.quiet_after)
        task.figures.waiting_tuples = 0
        self._measure()

    @property
    def waiting(self) -> bool:
        return self._read > self._queued

    async def cut(self, decoded: Decoded) -> list[Batch]:
        """The sections that these tuples complete."""
        self._read = max(self._read, Position(decoded.end))
        self._messages = decoded.messages
        if decoded.messages:
            self._place = replace(self._place, landmark=Landmark.of(decoded.messages[-1]))
        if not decoded.batch:
            return []
        held = len(self._sectioner)
        sections = await off_loop(self._task.context.decoding, self._sectioner.add, decoded.batch)
        self._task.figures.waiting_tuples += len(self._sectioner) - held + sum(map(len, sections))
        return sections

    def flush_is_due(self) -> bool:
        """After `flush_after`, or sooner once the whole stream has stopped: each flush costs the changelog a commit."""
        task, now = self._task, time.monotonic()
        last_tuple = max(each.last_tuple for each in task.context.figures.partitions.values())
        stopped = task.cursor.at_end and now - last_tuple > self._quiet_seconds / 2
        waiting = self._queued if self.waiting else None
        return self._flush.rings(waiting, now, sooner=self._quiet_seconds / 2 if stopped else None)

    def drain(self) -> tuple[Batch | None, Position]:
        """The waiting tuples as a short section, and the position past them and any rejects and gaps."""
        return next(iter(self._sectioner.drain()), None), self._read

    async def factor(self, section: Batch | None, then: Position | None) -> None:
        """Start on a section, once the partition has a thread to spare. That bounds the sections in memory."""
        context, tuples = self._task.context, len(section or ())
        await self.stored(but=max(1, context.threads // len(context.figures.partitions)) - 1)
        provisional = then is not None and tuples < ripe(self._settings)
        self._queue.put(section, provisional=provisional, then=then, now=time.time_ns() // 1000)
        place = self._place
        if then:
            self._queued = then
        elif section:
            self._queued = end_of(section)
            last = bisect_left(self._messages, self._queued.offset - place.shift, key=attrgetter("offset"))
            place = replace(place, landmark=Landmark.of(self._messages[last]))
        self._uncommitted.append((tuples, place, asyncio.Event()))

    async def commit_next(self) -> None:
        """Commit the oldest section when it is factored."""
        async with self._in_order:
            await asyncio.wrap_future(self._queue.oldest)
            tuples, place, committed = self._uncommitted[0]
            async with self.turn:
                place.note_in(self.writer)
                await self.commit(self._queue.commit_oldest())
            self._uncommitted.popleft()
            self._task.figures.waiting_tuples -= tuples
            committed.set()

    async def stored(self, but: int = 0) -> None:
        while len(self._uncommitted) > but:
            await self._uncommitted[0][2].wait()

    async def commit(self, commit: Commit) -> None:
        """Call it with the `turn` held."""
        await self._task.commit(commit)
        self._task.figures.changelog_bytes += sum(map(len, chain(*commit.chunks, commit.checkpoint, commit.garbage)))
        self._task.context.app.consumer.report(self._task.where, self.writer.position.offset - self._place.shift)
        self._measure()

    def _measure(self) -> None:
        figures, entries = self._task.figures, self.writer.entries
        self._task.context.sections.show(self.writer)
        figures.sections = len(entries)
        figures.archived_tuples, figures.archived_bytes = self.writer.totals
        figures.bytes_per_tuple = figures.archived_bytes / max(1, figures.archived_tuples)
        outlines = (entry.extent.outline for entry in reversed(entries))
        if newest := next((outline for outline in outlines if not outline.provisional), None):
            figures.mean_error = newest.mean_error
            figures.error_ratio = newest.greatest_error / newest.tolerance if newest.tolerance else 0
