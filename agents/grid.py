"""The grid agent: reads NAME-points, publishes each slide, and checkpoints only what has been published."""

import time
from collections.abc import AsyncIterator, Iterator

import faust
import msgspec
import numpy as np
from aiokafka import TopicPartition

from streamfold.grid.single import Slide
from streamfold.kafka import wire
from streamfold.kafka.fetches import Fetch
from streamfold.timers import Timer, seconds

from .points import records
from .points.checkpoints import GridCheckpoints
from .points.pace import Releases, pace_group
from .points.records import LogEntry, PointBlock, Quiet, Retire, Tick
from .runtime.context import Context, off_loop
from .runtime.figures import GridFigures
from .runtime.task import TICK, Task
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
        number = where.partition
        super().__init__(context, where, context.cells.replica(number), context.figures.grids[number])

    async def load(self) -> int:
        self.checkpoints = GridCheckpoints(self)
        offset = await self.checkpoints.load()
        self._follower = self.checkpoints.follower
        self._quiet = Timer(self.config.worker.quiet_after)
        self._releases: Releases | None = None
        self.context.cells.show(self.where.partition, self._densities)
        self._show_marks()
        return offset

    async def decode(self, fetch: Fetch) -> list[LogEntry]:
        # The task that follows finds out whether another worker has deleted the points, or they are lost.
        self.finishing |= fetch.missing
        agreement = self.context.agreement
        entries = [records.decode(record.value) for record in fetch.records]
        if any(isinstance(each, PointBlock | Retire) and each.version >= len(agreement.versions) for each in entries):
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
        for record in wire.split(slide.update.run, slide.update.seq, message, slide.update.key):
            await self.writes.send(topic, 0, *record)

    def count(self, slide: Slide) -> None:
        update, figures = slide.update, self.figures
        self.checkpoints.published += 1
        figures.updates += 1
        figures.duplicates += update.window.duplicates
        figures.late_tuples += update.window.late
        self.progressed()

    async def close_quiet_slide(self) -> None:
        """Ask, through the log, for a slide to be closed: a slow one, or the last of a stream that has stopped."""
        follower, host, terms = self._follower, self._follower.host, self.context.agreement.terms
        if host is None or terms is None:
            return
        request, sooner = None, None
        if host.run != terms.run:
            request = Retire(terms.version)
        elif host.settings.timed:
            # An idle partition has been quiet for long enough already.
            partitions, sooner = self.context.app.placement.partitions, TICK
            request = Quiet(follower.slides, partitions) if follower.all_rest(partitions) and host.pending else None
        elif host.settings.group_by:
            request, sooner = Tick() if host.pending else None, seconds(self.config.worker.quiet_after) / 2
        elif host.pending:
            request = Quiet(follower.slides)
        if self._quiet.rings(request, time.monotonic(), sooner):
            await self.writes.send(*self.where, None, records.encode(request))
            await self.writes.finish()

    async def release_partitions(self) -> None:
        """Let those partitions of the source go on that are not far ahead of the others in time."""
        host = self._follower.host
        if host and host.settings.timed and self.where.partition == 0:
            if self._releases is None:
                self._releases = Releases(await self.resources.enter_async_context(pace_group(self.config)))
            marks = {number: mark for number, mark in self._follower.marks.items() if not host.runs_ahead(number)}
            await self._releases.set({TopicPartition(self.config.topic, n): mark.offset for n, mark in marks.items()})

    def _slides(self, entries: list[LogEntry]) -> Iterator[Encoded]:
        follower = self._follower
        for entry in entries:
            for number, slide in enumerate(follower.apply(entry, self.context.agreement.versions), follower.slides):
                self.figures.show(slide.update)
                if number >= self.checkpoints.published:
                    yield slide, slide.cells.to_bytes(), msgspec.json.encode(slide.update)
            self._show_marks()

    def _timed_next(self, slides: Iterator[Encoded]) -> Encoded | None:
        started = time.thread_time()
        closed = next(slides, None)
        self.checkpoints.since.seconds += time.thread_time() - started
        return closed

    def _show_marks(self) -> None:
        shift = self.context.agreement.shift
        self.figures.reached = sum(max(0, mark.offset - shift) for mark in self._follower.marks.values())
        self.figures.show_host(self._follower.host)

    def _densities(self) -> dict[str, np.ndarray]:
        """They are copied only when someone reads the table, and on the grid's thread, between two of its steps."""
        host = self._follower.host
        return self.context.clustering.submit(host.densities).result() if host else {}
