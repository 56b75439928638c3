"""An application as its topics and its consumer group show it: the same to every worker, and to `watch`."""

import time
from collections import defaultdict
from contextlib import AsyncExitStack, suppress
from typing import Self

from aiokafka import TopicPartition, errors

from streamfold.errors import BrokerError, StreamfoldError
from streamfold.kafka import administration, clients, update_feed
from streamfold.kafka.connection import Connection
from streamfold.kafka.pulses import Pulse, read_pulses
from streamfold.kafka.reading import Log, open_log
from streamfold.kafka.topics import Topics

from .status import Gauges, Monitor

_FETCH_BYTES = 1 << 17
#: So many rejects are read at a time to find the repeats. Any before them count as they are.
_MOST_REJECTS = 5000


class Survey:
    """It is connected only inside an `async with` block, and may be entered again."""

    def __init__(self, connection: Connection, name: str) -> None:
        self.topics = Topics(name)
        self._connection, self._stack = connection, AsyncExitStack()
        self._logs: dict[str, Log] | None = None
        self._first_record: int | None = None
        self._forget()

    async def __aenter__(self) -> Self:
        self._admin = await self._stack.enter_async_context(clients.admin(self._connection))
        self._logs, self._checked = {}, False
        return self

    async def __aexit__(self, *_: object) -> None:
        self._logs = None
        await self._stack.aclose()

    async def log(self, topic: str) -> Log:
        if (logs := self._logs) is None:
            raise BrokerError("The page is not connected.")
        if topic not in logs:
            logs[topic] = await self._stack.enter_async_context(
                open_log(self._connection, topic, fetch_bytes=_FETCH_BYTES)
            )
        return logs[topic]

    async def source(self) -> Log | None:
        return await self.log(self._source) if self._source else None

    async def shift(self) -> int:
        async with open_log(self._connection, self.topics.profile) as profile:
            return await update_feed.shift_of(profile)

    async def was_reset(self) -> bool:
        """Whether the application was made anew while this was not connected. Deleting its topics ends a connection."""
        if self._checked and self._source:
            return False
        with suppress(BrokerError, errors.TopicAuthorizationFailedError):  # a subscriber may have no right to it
            profile = await self.log(self.topics.profile)
            first = await profile.record_at(0, 0)
            before, self._first_record, self._checked = self._first_record, first and first.timestamp, True
            if reset := before not in (None, self._first_record):
                self._forget()
            self._source = await update_feed.source_of(profile)
            profile.pause()
            return reset
        return False

    async def gauges(self) -> Gauges:
        gauges = Gauges(note="Status, rate and lag need the right to describe the source topic and the consumer group.")
        with suppress(StreamfoldError, errors.GroupAuthorizationFailedError, errors.TopicAuthorizationFailedError):
            gauges = await self._from_pulses()
        with suppress(StreamfoldError, errors.TopicAuthorizationFailedError):
            gauges.rejects = await self._count_rejects()
        return gauges

    async def _from_pulses(self) -> Gauges:
        if (source := await self.source()) is None:
            return Gauges(condition="stopped")
        extents, points = await source.extents(), self.topics.points
        grids = range((await administration.partition_counts(self._admin, [points])).get(points, 1))
        places = [TopicPartition(source.topic, n) for n in extents], [TopicPartition(points, n) for n in grids]
        pulses = await read_pulses(self._admin, self.topics.name, [*places[0], *places[1]])
        sources, grids = ({where.partition: pulses[where] for where in each} for each in places)
        grids = {number: pulse for number, pulse in grids.items() if number < (grids[0] or Pulse()).grids}
        return self._monitor.gauges(sources, grids, sum(extent.stop for extent in extents.values()), time.time())

    async def _count_rejects(self) -> int:
        """A reject is sent again after a crash, and is then no later in its partition than one that came before."""
        log = await self.log(self.topics.rejected)
        extent = (await log.extents())[0]
        start = max(extent.start, extent.stop - _MOST_REJECTS, self._rejects_read)
        async for records in log.read({0: range(start, extent.stop)}):
            for record in records:
                partition, *numbers = (record.key or b"").split(b"/")
                place = tuple(int(number) for number in numbers if number.isdigit())
                self._repeats += () < place <= self._last_rejects[partition]
                self._last_rejects[partition] = max(place, self._last_rejects[partition])
                self._rejects_read = record.offset + 1
        log.pause()
        return extent.stop - self._repeats

    def _forget(self) -> None:
        self._source: str | None = None
        self._monitor = Monitor()
        self._rejects_read = self._repeats = 0
        self._last_rejects: dict[bytes, tuple[int, ...]] = defaultdict(tuple)
