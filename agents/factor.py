"""A source partition's task: messages become points for the grid, rejects, and sections, in that order."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import Any

from aiokafka import TopicPartition

from streamfold.archive.format.manifest import Position
from streamfold.archive.write.writer import Writer
from streamfold.errors import StreamfoldError
from streamfold.grid.coordinates.points import points_of
from streamfold.kafka.schemas.reader import schemas_for
from streamfold.tuples.batch import Batch
from streamfold.tuples.messages.decoding import decode, first_problem
from streamfold.tuples.profile import Profile
from streamfold.tuples.records import Reject

from ..tables.changelog import opened
from . import points_log
from .pace import Pace, pace_group
from .points_log import Awake, Idle, PointBlock
from .profiling import find_profile
from .rejects import Rejects
from .runtime.context import off_loop
from .runtime.fetches import Fetch
from .runtime.figures import PartitionFigures
from .runtime.settings import seconds
from .runtime.task import TICK, Task
from .shelf import Shelf

log = logging.getLogger("streamfold.worker")

#: Messages are decoded so many values at a time, since a short message of a wide stream takes a whole row.
_MOST_VALUES = 1 << 22
#: The most seconds that a partition, as it wakes, gives senders to reach the other partitions too.
_WAKING_SECONDS = 1.0


class FactorTask(Task[PartitionFigures]):
    async def load(self) -> int:
        writer = await self.replica.on_disk(Writer, self.replica.store, self.where.partition, self.config.factoring)
        writer.journal.sweep()
        self.shelf = Shelf(self, self.figures, writer)
        self._rejects = Rejects(self)
        self._points = TopicPartition(self.context.topics.points, 0)
        #: The points of all tuples before this are with Kafka.
        self._sent = Position(writer.position.offset)
        self._last_tuple = time.monotonic()
        self._told_idle: Position | None = None
        #: Whether the grid may hold this partition, and so the others too, to be idle.
        self._asleep = True
        self._pace = None
        if self.config.grid.timed:
            self._pace = Pace(await self.resources.enter_async_context(pace_group(self.config)), self.where)
        if writer.journal.state is None:
            # A new application starts where the topic does. Data is lost only if it expires from now on.
            await self._pass_on([], (await self._ends())[0])
            await self.finish()
        return writer.position.offset

    async def may_read(self) -> bool:
        self.figures.paused = self._pace is not None and not await self._pace.allows()
        if self.figures.paused:
            self.progressed()
            await asyncio.sleep(TICK / 4)
        return not self.figures.paused

    async def step(self, fetch: Fetch | None) -> None:
        if fetch and fetch.missing:
            await self._skip_expired(fetch.start)
        elif fetch:
            await self._read(fetch)
        self.figures.lag = self.cursor.lag
        settings, now = self.config.worker, time.monotonic()
        quiet = (now - self._last_tuple) / seconds(settings.quiet_after) if self.cursor.at_end else 0
        waiting = now - (self.shelf.waiting_since or now)
        if waiting > seconds(settings.flush_after) or (quiet > 0.5 and waiting > seconds(settings.quiet_after) / 2):
            await self.shelf.flush()
        if self._pace and quiet > 1 and self._told_idle != self._sent:
            await self.writes.send(self._points, None, points_log.encode(Idle(self.where.partition, self._sent)))
            await self.writes.landed()
            self._told_idle, self._asleep = self._sent, True

    async def finish(self) -> None:
        await self.shelf.flush()
        await self.shelf.stored()

    async def _read(self, fetch: Fetch) -> None:
        if self.context.agreement.profile is None and fetch.records:
            await find_profile(self, fetch)
            if self.finishing:
                return
        profile, records = self.context.agreement.profile, fetch.records
        step = max(1, _MOST_VALUES // (profile.row_size if profile else 1))
        for first in range(0, max(1, len(records)), step):
            end = records[first + step].offset if first + step < len(records) else fetch.end
            await self._pass_on(records[first : first + step], end)

    async def _pass_on(self, messages: Sequence[Any], end: int) -> None:
        """Even with no tuples there is a block, so that the grid sees no hole."""
        agreement, context = self.context.agreement, self.context
        while True:
            profile, version = agreement.profile, len(agreement.profiles) - 1
            partitions = context.app.placement.partitions
            whole = PointBlock(self.where.partition, self._sent, Position(end), None, version, partitions)
            batch, rejects, blocks = await off_loop(context.decoding, self._decode, messages, profile, whole)
            if blocks:
                break
            assert batch is not None
            await agreement.propose(batch.profile, self.producer)
        tuples = len(batch) if batch else 0
        if self._pace and self._asleep and tuples:
            await self._wake(self._pace, partitions)
        for block in blocks:
            await self.writes.send(self._points, None, block)
        await self._rejects.send(rejects, tuples)
        await self.writes.landed()
        self._sent = whole.end
        self.figures.tuples += tuples
        self.figures.rejects += len(rejects)
        if tuples:
            self._last_tuple = time.monotonic()
        if self._pace:
            self._pace.sent(end, tuples)
        await self.shelf.add(batch, end)

    async def _wake(self, pace: Pace, partitions: int) -> None:
        """Tell the grid of every partition that has messages, or it would close slides by whichever is read first."""
        wait = min(_WAKING_SECONDS, seconds(self.config.worker.quiet_after) / 2)
        for pause in (0, wait) if partitions > 1 else ():
            await asyncio.sleep(pause)
            await self.writes.send(self._points, None, points_log.encode(Awake(await pace.ends(partitions))))
            await self.writes.landed()
        self._asleep = False

    def _decode(
        self, messages: Sequence[Any], profile: Profile | None, whole: PointBlock
    ) -> tuple[Batch | None, list[Reject], list[bytes]]:
        """There are no blocks if the batch has grown the profile, which must then be agreed on first."""
        schemas = schemas_for(self.config.reading)
        if profile is None or not messages:
            rejects = [first_problem([each], schemas) or _no_tuple(each) for each in messages]
            return None, rejects, [points_log.encode(whole)]
        batch, rejects = decode(messages, self.where.partition, profile, self.config.reading, schemas)
        if profile.merged(batch.profile) is not profile:
            return batch, [], []
        points = points_of(batch, self.config.grid) if len(batch) else None
        return batch, rejects, [points_log.encode(block) for block in points_log.blocks(points, whole)]

    async def _ends(self) -> tuple[int, int]:
        async with opened(self.config.connection, self.where) as source:
            extent = await source.extent()
        return extent.start, extent.stop

    async def _skip_expired(self, offset: int) -> None:
        topic, partition = self.where
        beginning, end = await self._ends()
        if offset > end:
            raise StreamfoldError(
                f"Partition {partition} of {topic} ends at offset {end}, but has been read up to {offset}: the topic "
                "was cut or made anew. Save the archive with `streamfold pull`, then start under a new --name."
            )
        if offset < beginning:
            fields = {"topic": topic, "partition": partition, "first": offset, "last": beginning - 1}
            text = "Data is lost: Kafka deleted offsets %d to %d of %s partition %d before they were read"
            log.error(text + ". Raise its retention.", offset, beginning - 1, topic, partition, extra=fields)
            self.figures.expired_offsets += beginning - offset
            await self._pass_on([], beginning)
        self.follow(max(offset, beginning))


def _no_tuple(message: Any) -> Reject:
    return Reject("it has no number, and the stream has no tuples yet", message.value or b"", message.offset)
