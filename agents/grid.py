"""The grid agent: reads NAME-points, publishes each slide, and checkpoints only what has been published."""

import time
from collections.abc import AsyncIterator, Iterator

import faust
import msgspec
import numpy as np
from aiokafka import TopicPartition

from streamfold.grid.engine import Slide
from streamfold.kafka import wire
from streamfold.kafka.fetches import Fetch
from streamfold.timers import Timer

from .points import records
from .points.checkpoints import GridCheckpoints
from .points.pace import Releases, pace_group
from .points.records import LogEntry, PointBlock, Quiet
from .runtime.context import Context, off_loop
from .runtime.figures import GridFigures
from .runtime.task import Task
from .runtime.tasks import Tasks

#: A slide, with its cells and its update as they are sent.
Encoded = tuple[Slide, bytes, bytes]


def add_grid_agent(app: faust.App, tasks: Tasks) -> None:
    topics = tasks.context.topics

    @app.agent(app.topic(topics.points, acks=False), name="grid")
    @tasks.for_each_partition(topics.points, GridTask)
    async def grid(task: GridTask) -> None:
        """Clusters the points of all partitions, and publishes an update for each slide."""
        async for fetch in task.fetches():
            entries = await task.decode(fetch)
            async for slide, cells, update in task.cluster(entries):
                await task.publish(topics.cells, slide, cells)
                await task.publish(topics.clusters, slide, update)
                task.count(slide)
            await task.writes.finish()
            await task.close_quiet_slide()
            await task.release_partitions()
            await task.checkpoints.save_if_due(fetch.size)
        await task.checkpoints.save_last()


class GridTask(Task[GridFigures]):
    """What the agent holds for one partition of NAME-points."""

    def __init__(self, context: Context, where: TopicPartition) -> None:
        assert context.figures.grid
        super().__init__(context, where, context.cells.replica(0), context.figures.grid)

    async def load(self) -> int:
        self.checkpoints = await off_loop(self.context.clustering, GridCheckpoints, self)
        self._follower = self.checkpoints.follower
        self._quiet = Timer(self.config.worker.quiet_after)
        self._releases = None
        if self.config.grid.timed:
            self._releases = Releases(await self.resources.enter_async_context(pace_group(self.config)))
        self._densities: dict[str, np.ndarray] = {}
        self.context.cells.show(self.where.partition, self._densities)
        self._show_cells()
        self._show_marks()
        return self.checkpoints.offset

    async def decode(self, fetch: Fetch) -> list[LogEntry]:
        if fetch.missing:
            await self.checkpoints.explain_missing(fetch.start)
        agreement = self.context.agreement
        entries = [records.decode(record.value) for record in fetch.records]
        if any(isinstance(each, PointBlock) and each.version >= len(agreement.profiles) for each in entries):
            await agreement.refresh()
        return entries

    async def cluster(self, entries: list[LogEntry]) -> AsyncIterator[Encoded]:
        """The slides that `entries` close and that are not published yet, one in memory at a time."""
        slides = self._slides(entries)
        while entries and (closed := await off_loop(self.context.clustering, self._timed_next, slides)):
            yield closed

    async def publish(self, topic: str, slide: Slide, message: bytes) -> None:
        """Each message waits for the one before, so that a refused write leaves no gap, and no update without cells."""
        await self.writes.finish()
        for record in wire.split(slide.update.run, slide.update.seq, message):
            await self.writes.send(topic, 0, *record)

    def count(self, slide: Slide) -> None:
        update, figures = slide.update, self.figures
        self.checkpoints.published = update.seq + 1
        figures.updates += 1
        figures.duplicates += update.window.duplicates
        figures.late_tuples += update.window.late
        self.progressed()

    async def close_quiet_slide(self) -> None:
        grid = self._follower.grid
        waiting = grid.seq if grid and grid.pending and not self.config.grid.timed else None
        if self._quiet.rings(waiting, time.monotonic()) and waiting is not None:
            await self.writes.send(*self.where, None, records.encode(Quiet(waiting)))
            await self.writes.finish()

    async def release_partitions(self) -> None:
        """Let those partitions of the source go on that are not far ahead of the others in time."""
        if self._releases and (grid := self._follower.grid):
            marks = {number: mark for number, mark in self._follower.marks.items() if not grid.runs_ahead(number)}
            await self._releases.set({TopicPartition(self.config.topic, n): mark.offset for n, mark in marks.items()})

    def _slides(self, entries: list[LogEntry]) -> Iterator[Encoded]:
        for entry in entries:
            for slide in self._follower.apply(entry, self.context.agreement.profiles):
                self.figures.show(slide.update)
                self._show_cells()
                if slide.update.seq >= self.checkpoints.published:
                    yield slide, slide.cells.to_bytes(), msgspec.json.encode(slide.update)
            self._show_marks()

    def _timed_next(self, slides: Iterator[Encoded]) -> Encoded | None:
        started = time.thread_time()
        closed = next(slides, None)
        self.checkpoints.since.seconds += time.thread_time() - started
        return closed

    def _show_marks(self) -> None:
        self.figures.reached = sum(mark.offset for mark in self._follower.marks.values())

    def _show_cells(self) -> None:
        if grid := self._follower.grid:
            self._densities[""] = grid.clusters.tallies.distinct.copy()
