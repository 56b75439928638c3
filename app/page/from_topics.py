"""The live page of an application, fed from its topics, so that any worker can serve it, and `watch` too.

Kafka is read only while someone is looking, and a slide's cells only when its picture is asked for.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Self

import msgspec
from aiokafka.errors import ConsumerStoppedError, KafkaError

from streamfold.errors import StreamfoldError
from streamfold.grid.publish.updates import Range, Update
from streamfold.kafka import update_feed
from streamfold.kafka.connection import Connection
from streamfold.kafka.reading import Log, open_log
from streamfold.kafka.topics import Topics

from .frames import MOST_FRAMES, picture_of
from .server import listening, page_routes
from .show import Gauges, Show

logger = logging.getLogger("streamfold.page")

#: Seconds: between readings; from the last look until Kafka is let go; and that Kafka has to answer.
_INTERVAL = 1.0
_LINGER = 10.0
_PATIENCE = 15.0
#: After each piece of work the page rests so many times as long, which bounds its share of the process.
_REST = 50
#: An update of many clusters is several records.
_FEWEST_RECORDS = 8
_HELD_PICTURES = 64
_FETCH_BYTES = 1 << 17
#: Milliseconds by which a slide's cells usually precede its update, at most.
_CELLS_LEAD = 50


class KafkaShow(Show):
    """Its gauges are those that the topics tell. Use it in an `async with` block."""

    def __init__(self, connection: Connection, name: str) -> None:
        super().__init__(name)
        self._connection, self._topics = connection, Topics(name)
        self._following: asyncio.Task[None] | None = None
        self._looked_at = self._rested_at = 0.0
        self._gauges = Gauges()
        self._trouble: str | None = None
        self._logs: dict[str, Log] = {}
        self._stack = AsyncExitStack()
        self._feed, self._offset = update_feed.UpdateFeed(), 0
        #: The work that a record of NAME-clusters took, when last measured.
        self._record_seconds = 1e-6
        self._skipping = False
        self._ranges: list[Range] = []
        self._topic: str | None = None
        self._pictures: dict[tuple[str, int], bytes | None] = {}
        self._drawing = asyncio.Lock()
        self.loading = True

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.wait([self._following])

    async def look(self) -> Gauges:
        self._looked_at = time.monotonic()
        if self._following is None or self._following.done():
            self._following = asyncio.create_task(self._follow())
        # The cause may name a broker or a user, which is for the log alone.
        problems = ["The updates cannot be read from Kafka. The server's log has the cause."] * bool(self._trouble)
        note = self._gauges.note + " Some slides, and their events, are skipped to keep up." * self._skipping
        return msgspec.structs.replace(self._gauges, note=note, problems=problems + self._gauges.problems)

    async def picture(self, run: str, seq: int) -> bytes | None:
        if (run, seq) not in self._pictures and (sent_at := self.reel.source(run, seq)) is not None:
            async with self._drawing:
                if (run, seq) not in self._pictures and (log := self._logs.get(self._topics.cells)):
                    # The frame is left without a picture. If Kafka is the cause, `_follow` says so.
                    with suppress(StreamfoldError, TimeoutError, KafkaError, ConsumerStoppedError):
                        self._pictures[run, seq] = await self._draw(log, run, seq, sent_at)
                    if len(self._pictures) > _HELD_PICTURES:
                        del self._pictures[next(iter(self._pictures))]
        return self._pictures.get((run, seq))

    async def measure(self) -> Gauges:
        gauges = Gauges(note="Lag is counted from the newest window. Bytes and error are on each worker's own page.")
        # A subscriber may have no right to these topics.
        with suppress(StreamfoldError, KafkaError):
            rejected = await (await self._log(self._topics.rejected)).extents()
            gauges.rejects = sum(extent.stop for extent in rejected.values())
            if self._ranges and (source := await self._source()):
                ends = await (await self._log(source)).extents()
                ranges = (each for each in self._ranges if each.partition in ends)
                gauges.lag = sum(max(0, ends[each.partition].stop - 1 - each.last[0]) for each in ranges)
        return gauges

    async def _follow(self) -> None:
        try:
            async with self._stack:
                while time.monotonic() - self._looked_at < _LINGER:
                    async with asyncio.timeout(_PATIENCE):
                        await self._log(self._topics.cells)
                        await self._catch_up(await self._log(self._topics.clusters))
                        self._gauges = await self.measure()
                    self.loading, self._trouble = False, None
                    await asyncio.sleep(max(_INTERVAL, _REST * _FEWEST_RECORDS * self._record_seconds))
        except (StreamfoldError, TimeoutError) as error:
            cause = str(error) or f"no answer in {_PATIENCE:.0f} s"
            if cause != self._trouble:
                logger.warning("The page cannot read the updates: %s", cause)
            self.loading, self._trouble = False, cause
        finally:
            self._logs.clear()
            self._topic = None  # after a reset it may be another

    async def _catch_up(self, log: Log) -> None:
        """Read the new updates or, if that would take too much of the process, only the newest of them."""
        extent, spent = (await log.extents())[0], 0.0
        if not 0 <= extent.stop - self._offset <= MOST_FRAMES * self.reel.stride:
            self.clear()
            self._offset = 0
        affordable = int(min(MOST_FRAMES, max(_FEWEST_RECORDS, _INTERVAL / _REST / self._record_seconds)))
        stretch = range(max(extent.start, extent.stop - affordable, self._offset), extent.stop)
        self._skipping = 0 < self._offset < stretch.start
        async for records in log.read({0: stretch}):
            started = time.thread_time()
            for message, record in self._feed.add(records):
                try:
                    update = msgspec.json.decode(message.value, type=Update)
                except msgspec.DecodeError as error:
                    logger.warning("Offset %d of %s is not an update: %s", record.offset, record.topic, error)
                else:
                    self.add(update, record.timestamp / 1000, record.timestamp)
                    self._ranges = update.window.ranges
            spent += time.thread_time() - started
        log.pause()
        self._offset = extent.stop
        if spent:
            self._record_seconds = spent / len(stretch)

    async def _draw(self, log: Log, run: str, seq: int, sent_at: int) -> bytes | None:
        await asyncio.sleep(self._rested_at - time.monotonic())
        async with asyncio.timeout(_PATIENCE):
            cells = await update_feed.find(log, run, seq, sent_at - _CELLS_LEAD)
            log.pause()
        picture, spent = await asyncio.to_thread(_picture_from, cells) if cells else (None, 0)
        self._rested_at = time.monotonic() + _REST * spent
        return picture

    async def _source(self) -> str | None:
        if self._topic is None:
            profile = await self._log(self._topics.profile)
            self._topic = await update_feed.source_of(profile)
            profile.pause()
        return self._topic

    async def _log(self, topic: str) -> Log:
        if topic not in self._logs:
            opening = open_log(self._connection, topic, fetch_bytes=_FETCH_BYTES)
            self._logs[topic] = await self._stack.enter_async_context(opening)
        return self._logs[topic]


@asynccontextmanager
async def serving(connection: Connection, name: str, port: int | None) -> AsyncIterator[str]:
    """Serve an application's page to this machine, at the address that this yields."""
    async with KafkaShow(connection, name) as show, listening(page_routes(show), port) as address:
        yield address


def _picture_from(cells: bytes) -> tuple[bytes, float]:
    """With the seconds that it took."""
    from streamfold.grid.cells import Cells

    started = time.thread_time()
    return picture_of(Cells.from_bytes(cells)), time.thread_time() - started
