"""One partition of the archive on Kafka: sections are factored side by side, and committed in order by one writer."""

import asyncio
import time
from collections import deque

from streamfold.archive.format.manifest import Position
from streamfold.archive.format.store import Commit
from streamfold.archive.write.sealing import seal
from streamfold.archive.write.sectioning import Sectioner
from streamfold.archive.write.writer import Writer
from streamfold.factors.compaction.planning import ripe
from streamfold.tuples.batch import Batch

from .runtime.context import off_loop
from .runtime.figures import PartitionFigures
from .runtime.task import Task


class Shelf:
    """Give it only tuples whose points and rejects Kafka has acknowledged: a stored one is never read again."""

    def __init__(self, task: Task, figures: PartitionFigures, writer: Writer) -> None:
        self.writer = writer
        #: Held from a change to the writer until its commit has landed.
        self.turn = asyncio.Lock()
        #: Since when something that has been read is on its way to no checkpoint.
        self.waiting_since: float | None = None
        self._task, self._figures = task, figures
        self._sectioner = Sectioner(writer.settings.section_size, writer.position)
        self._read = writer.position
        self._storing: deque[asyncio.Task[None]] = deque()
        figures.waiting_tuples = 0
        self._measure()

    async def add(self, batch: Batch | None, end: int) -> None:
        """`batch` has all tuples up to the offset `end`."""
        self._read = max(self._read, Position(end))
        self.waiting_since = self.waiting_since or time.monotonic()
        if batch is not None:
            held = len(self._sectioner)
            sections = await off_loop(self._task.context.decoding, self._sectioner.add, batch)
            self._figures.waiting_tuples += len(self._sectioner) - held + sum(map(len, sections))
            for section in sections:
                self.waiting_since = time.monotonic()
                await self._queue(section, None)

    async def flush(self) -> None:
        """Store the waiting tuples, provisionally if they are few, and move the position past any rejects and gaps."""
        if self.waiting_since is not None:
            self.waiting_since = None
            await self._queue(next(iter(self._sectioner.drain()), None), self._read)

    async def stored(self, but: int = 0) -> None:
        while len(self._storing) > but:
            await self._storing.popleft()

    async def commit(self, commit: Commit | None) -> None:
        if commit:
            await self._task.commit(commit)
            self._task.context.app.consumer.report(self._task.where, self.writer.position.offset)
            self._measure()

    async def _queue(self, section: Batch | None, then: Position | None) -> None:
        """Waits while the partition has its share of the threads, which bounds the sections in memory."""
        context = self._task.context
        await self.stored(but=max(1, context.threads // len(context.figures.partitions)) - 1)
        before = self._storing[-1] if self._storing else None
        self._storing.append(self._task.spawn(self._store(section, then, before)))

    async def _store(self, section: Batch | None, then: Position | None, before: asyncio.Task[None] | None) -> None:
        pool, settings = self._task.context.sealing, self.writer.settings
        provisional = then is not None and len(section or ()) < ripe(settings)
        sealed = await off_loop(pool, seal, section, settings, provisional=provisional) if section else None
        del section
        if before:
            await before
        async with self.turn:
            if sealed:
                await self.commit(self.writer.append(sealed))
                self._figures.waiting_tuples -= sealed.extent.outline.tuples
            if then:
                self.writer.position = then
                await self.commit(self.writer.commit())

    def _measure(self) -> None:
        figures, entries = self._figures, self.writer.entries
        figures.sections = len(entries)
        figures.archived_tuples, figures.archived_bytes = self.writer.totals
        figures.bytes_per_tuple = figures.archived_bytes / max(1, figures.archived_tuples)
        outlines = (entry.extent.outline for entry in reversed(entries))
        if newest := next((outline for outline in outlines if not outline.provisional), None):
            figures.mean_error = newest.mean_error
            figures.error_ratio = newest.greatest_error / newest.tolerance if newest.tolerance else 0
