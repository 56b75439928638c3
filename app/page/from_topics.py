"""The live page of an application, fed from its topics, so that any worker can serve it, and `watch` too.

Kafka is read only while someone is looking, and a slide's cells only when its picture is asked for.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Self

import msgspec
from aiokafka.errors import ConsumerStoppedError, KafkaError
from cachetools import LRUCache

from streamfold.errors import StreamfoldError
from streamfold.grid.publish.updates import Update
from streamfold.kafka import update_feed, wire
from streamfold.kafka.connection import Connection
from streamfold.kafka.examples import record_of
from streamfold.tuples.settings import InputSettings

from .chronicle import Frame
from .detail import detail_of
from .records import TextTable, table_of
from .server import listening, page_routes
from .show import Show
from .status import Gauges
from .survey import Survey

logger = logging.getLogger("streamfold.page")

#: Seconds: between readings; from the last look until Kafka is let go; and that Kafka has to answer.
_INTERVAL = 1.0
_LINGER = 10.0
_PATIENCE = 15.0
#: An update of many clusters is several records, but no more than this.
_MOST_PARTS = 8
_MOST_RECORDS = 2000
_HELD_DETAILS = 64
#: Milliseconds by which a slide's cells usually precede its update, at most.
_CELLS_LEAD = 50
_FAILURES = (StreamfoldError, TimeoutError, KafkaError, ConsumerStoppedError)
_decode = msgspec.json.Decoder(Update).decode


class KafkaShow(Show):
    """Use it in an `async with` block. `share` is the part of a core that reading may take, and so may drawing."""

    def __init__(
        self,
        connection: Connection,
        name: str,
        reading: InputSettings,
        share: float,
        problems: Callable[[], list[str]] = list,
    ) -> None:
        super().__init__(name, [["streamfold", "pull", "--name", name, "--out", name], ["streamfold", "members", name]])
        self._survey, self._reading, self._share, self._problems = Survey(connection, name), reading, share, problems
        self._following: asyncio.Task[None] | None = None
        self._looked_at = self._rested_at = 0.0
        self._gauges = Gauges()
        self._trouble: str | None = None
        #: The work that a record of NAME-clusters took, when last measured.
        self._record_seconds = share / 100
        #: Each log reads one stretch at a time.
        self._updates_turn, self._drawing = asyncio.Lock(), asyncio.Lock()
        self.loading = True

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.wait([self._following])

    def clear(self) -> None:
        super().clear()
        #: The stretches of NAME-clusters that are not read yet, in order, and where it ended when last asked.
        self._unread: list[range] = []
        self._end = 0
        self._details: LRUCache[int, bytes] = LRUCache(_HELD_DETAILS)

    async def look(self) -> Gauges:
        self._looked_at = time.monotonic()
        if self._following is None or self._following.done():
            self._following, self._gauges = asyncio.create_task(self._follow()), Gauges()
        # The cause may name a broker or a user, which is for the log alone.
        problems = ["The updates cannot be read from Kafka. The server's log has the cause."] * bool(self._trouble)
        return msgspec.structs.replace(self._gauges, problems=problems + self._gauges.problems + self._problems())

    async def detail(self, frame: Frame) -> bytes | None:
        if frame.at not in self._details:
            # The frame is left without one. If Kafka is the cause, `_follow` says so.
            with suppress(*_FAILURES):
                async with self._drawing:
                    if frame.at not in self._details and (drawn := await self._draw(frame)):
                        self._details[frame.at] = drawn
        return self._details.get(frame.at)

    async def records(self, frame: Frame, cluster: int) -> TextTable | None:
        with suppress(*_FAILURES):
            async with self._drawing, asyncio.timeout(_PATIENCE):
                update, _ = await self._update_at(frame.at)
                examples = [example for each in update.clusters if each.id == cluster for example in each.examples]
                source, shift = await self._survey.source(), await self._survey.shift()
                found = [await record_of(source, each, shift, self._reading) for each in examples] if source else []
                return table_of([record for record in found if record is not None])
        return None

    async def _follow(self) -> None:
        try:
            async with self._survey:
                while time.monotonic() - self._looked_at < _LINGER:
                    async with asyncio.timeout(_PATIENCE):
                        spent = await self._catch_up()
                        self._gauges = await self._survey.gauges()
                    self.loading, self._trouble = False, None
                    await asyncio.sleep(max(_INTERVAL, spent / self._share))
        except _FAILURES as error:
            cause = str(error) or f"no answer in {_PATIENCE:.0f} s"
            if cause != self._trouble:
                logger.warning("The page cannot read the updates: %s", cause)
            self.loading, self._trouble, self._gauges = False, cause, Gauges()

    async def _catch_up(self) -> float:
        """Read as many updates as its share allows, the newest first. Returns the seconds of work that took."""
        extent = (await (await self._survey.log(self._survey.topics.clusters)).extents())[0]
        if await self._survey.was_reset() or extent.stop < self._end:
            self.clear()
        unread = [
            range(max(each.start, extent.start), each.stop) for each in (*self._unread, range(self._end, extent.stop))
        ]
        self._unread, self._end = [each for each in unread if each], extent.stop
        left = int(min(_MOST_RECORDS, max(_MOST_PARTS, _INTERVAL * self._share / self._record_seconds)))
        spent = count = 0
        while self._unread and left > 0:
            stretch = self._unread[-1]
            seconds, updates = await self._read(stretch[-left:])
            for update, at, sent_at in updates:
                self.add(update, at, sent_at / 1000)
            self._unread[-1:] = [stretch[:-left]] if stretch[:-left] else []
            spent, count, left = spent + seconds, count + len(stretch[-left:]), left - len(stretch)
        self.unread = sum(map(len, self._unread))
        self._record_seconds = spent / count if spent else self._record_seconds
        return spent

    async def _read(self, stretch: range) -> tuple[float, list[tuple[Update, int, int]]]:
        """The seconds of work, and each update whose last record is in `stretch` with that offset and its timestamp."""
        log, joiner, found, spent = await self._survey.log(self._survey.topics.clusters), wire.Joiner(), [], 0.0
        async with self._updates_turn:
            start = max((await log.extents())[0].start, stretch.start - _MOST_PARTS)
            async for records in log.read({0: range(start, stretch.stop)}):
                started = time.thread_time()
                for record in records:
                    try:
                        message = joiner.add(record.key, record.value, record.headers)
                        if message and record.offset >= stretch.start:
                            found.append((_decode(message.value), record.offset, record.timestamp))
                    except (ValueError, msgspec.DecodeError) as error:
                        logger.warning("Offset %d of %s is not an update: %s", record.offset, record.topic, error)
                spent += time.thread_time() - started
            log.pause()
        return spent, found

    async def _update_at(self, offset: int) -> tuple[Update, int]:
        for update, _, sent_at in (await self._read(range(offset, offset + 1)))[1]:
            return update, sent_at
        raise StreamfoldError("The update has expired.")

    async def _draw(self, frame: Frame) -> bytes | None:
        await asyncio.sleep(self._rested_at - time.monotonic())
        async with asyncio.timeout(_PATIENCE):
            update, sent_at = await self._update_at(frame.at)
            log = await self._survey.log(self._survey.topics.cells)
            cells = await update_feed.find(log, update.run, update.seq, sent_at - _CELLS_LEAD, update.key)
            log.pause()
        detail, spent = await asyncio.to_thread(_drawn, update, cells)
        self._rested_at = time.monotonic() + spent / self._share
        return detail


@asynccontextmanager
async def serving(connection: Connection, name: str, port: int | None, reading: InputSettings) -> AsyncIterator[str]:
    """Serve an application's page to this machine, at the address that this yields."""
    async with KafkaShow(connection, name, reading, share=0.4) as show, listening(page_routes(show), port) as address:
        yield address


def _drawn(update: Update, cells: bytes | None) -> tuple[bytes, float]:
    """With the seconds that it took."""
    from streamfold.grid.cells import Cells

    started = time.thread_time()
    return detail_of(update, Cells.from_bytes(cells) if cells else None), time.thread_time() - started
