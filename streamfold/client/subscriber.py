"""Following an application's cluster updates, from asyncio."""

from __future__ import annotations

import time
from collections import deque
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, Literal, get_args

import msgspec

from streamfold.errors import BrokerError, SettingError
from streamfold.grid.publish.updates import Example, Update, WantedGroup, in_group
from streamfold.kafka import clients, update_feed, wire
from streamfold.kafka.connection import NameSettings, connection_of
from streamfold.kafka.reading import Log, OffsetsGoneError, open_log
from streamfold.kafka.topics import Topics
from streamfold.settings import build
from streamfold.tuples.settings import InputSettings

if TYPE_CHECKING:
    import numpy as np

    from streamfold.grid.cells import Cells
    from streamfold.kafka.connection import Connection

Start = Literal["earliest", "newest", "next"]

#: A subscriber is often started together with the first worker, which has yet to create the topics.
_WAIT_SECONDS = 8
#: The updates among which a group's newest is first looked for.
_LOOK_BACK = 256


class AsyncSubscriber:
    """Yields each `Update` of the application `name` once, in order. Use it in an `async with` block.

    It starts at the `earliest` update that Kafka has, at the `newest`, or with the `next` one to come. Unless it is to
    `follow`, it ends at what was the last when it was opened. With `group_by`, a `group` such as "tenant=t7" leaves out
    the others' updates. `connection` takes the keywords of `Connection`.
    """

    def __init__(
        self,
        name: str,
        broker: str | Connection | None = None,
        *,
        start: Start = "newest",
        follow: bool = True,
        group: WantedGroup = None,
        **connection: Any,
    ) -> None:
        if start not in get_args(Start):
            raise SettingError(f"start cannot be {start!r}: use 'earliest', 'newest' or 'next'.")
        #: The update that was yielded last.
        self.update: Update | None = None
        self._topics = Topics(NameSettings(name=name).name)
        self._connection = connection_of(broker, connection)
        self._start, self._follow, self._group = start, follow, group
        self._feed = update_feed.UpdateFeed()
        self._waiting: deque[tuple[bytes, int]] = deque()
        self._sent_at = 0
        self._cells: Cells | None = None
        self._runs: set[str] = set()
        #: The id of NAME-clusters, which a reset changes; empty if the broker gives none.
        self._topic_id = ""
        #: The source topic of the run in hand.
        self._source: str | None = None
        self._logs: dict[str, Log] = {}
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> AsyncSubscriber:
        async with AsyncExitStack() as self._stack:
            log = self._updates = await self._log(self._topics.clusters, _WAIT_SECONDS if self._follow else 0)
            self._topic_id, extent = await log.topic_id(), (await log.extents())[0]
            starts = {"earliest": extent.start, "next": extent.stop}
            start = starts[self._start] if self._start in starts else await self._newest(extent)
            log.seek({0: start}, None if self._follow else {0: extent.stop})
            self._stack = self._stack.pop_all()
        return self

    async def __aexit__(self, *failure: Any) -> None:
        self._logs.clear()
        await self._stack.__aexit__(*failure)

    def __aiter__(self) -> AsyncSubscriber:
        return self

    async def __anext__(self) -> Update:
        if (update := await self.poll(float("inf"))) is None:
            raise StopAsyncIteration
        return update

    async def poll(self, timeout: float = 0) -> Update | None:
        """The next update, or None if there is none within `timeout` seconds."""
        if not self._logs:
            raise SettingError("An AsyncSubscriber is connected only inside its `async with` block.")
        deadline = time.monotonic() + timeout
        while not self._waiting and self._updates.unfinished:
            await self._fetch()
            if time.monotonic() >= deadline:
                break
        if not self._waiting:
            return None
        value, self._sent_at = self._waiting.popleft()
        try:
            update = msgspec.json.decode(value, type=Update)
        except msgspec.DecodeError as error:
            raise BrokerError(f"{self._topics.clusters} holds a message that is not an update: {error}.") from None
        if self.update is None or self.update.run != update.run:
            self._source = None
        self.update = update
        return update

    async def cells(self) -> Cells:
        """The cells of the update that was yielded last. If there is none yet, this takes the first."""
        from streamfold.grid.cells import Cells

        update = self.update or await anext(self, None)
        if update is None:
            raise BrokerError(f"{self._topics.name} has published no update yet.")
        if self._cells is None or (self._cells.run, self._cells.key, self._cells.seq) != (
            update.run,
            update.key,
            update.seq,
        ):
            with clients.explained(self._connection):
                value = await update_feed.find(
                    await self._log(self._topics.cells), update.run, update.seq, self._sent_at, update.key
                )
            if value is None:
                raise BrokerError(f"The cells of update {update.seq} have expired from {self._topics.cells}.")
            self._cells = Cells.from_bytes(value)
        return self._cells

    async def label(self, data: Any) -> np.ndarray:
        """For each of your own tuples, the id of its cluster in the update that was yielded last, or -1 for noise."""
        return (await self.cells()).label(data)

    async def record(self, example: Example, **reading: Any) -> Any:
        """An example's tuple, as plain values; None if it has expired from the source. Avro needs `schema_registry`."""
        from streamfold.kafka.examples import record_of

        with clients.explained(self._connection):
            self._source = self._source or await update_feed.source_of(await self._log(self._topics.profile))
            if self._source is None:
                return None
            shift = await update_feed.shift_of(await self._log(self._topics.profile))
            return await record_of(await self._log(self._source), example, shift, build(InputSettings, reading))

    async def _fetch(self) -> None:
        log = self._updates
        with clients.explained(self._connection):
            try:
                records = (await log.poll()).get(0, [])
            except OffsetsGoneError:
                # After a reset or a long pause. The `run` or the `seq` of the next update shows which.
                await self._rewind()
                return
            for message, record in self._feed.add(records):
                # After a reset the topic may already be longer than it was, and then Kafka reports nothing.
                skipped = bool(self._runs) and message.run not in self._runs and message.seq > 0
                self._runs.add(message.run)
                # In the same topic it is a late update of an earlier run, as from a grid that is behind the others.
                if skipped and not (self._topic_id and self._topic_id == await log.topic_id()):
                    self._feed = update_feed.UpdateFeed()
                    await self._rewind()
                    return
                if self._wants(message.key):
                    self._waiting.append((message.value, record.timestamp))

    def _wants(self, key: str) -> bool:
        if self._group is not None and not key:
            raise SettingError(f"{self._topics.name} has no groups: its workers were started without group_by.")
        return self._group is None or in_group(msgspec.json.decode(key), self._group)

    async def _newest(self, extent: range) -> int:
        """Where the last wanted update starts. A group's is looked for in ever longer stretches from the end."""
        if self._group is None:
            return await update_feed.newest_offset(self._updates, extent)
        length = 0
        while length < len(extent):
            length, newest, feed = 8 * length or _LOOK_BACK, None, update_feed.UpdateFeed()
            async for records in self._updates.read({0: extent[-length:]}):
                for message, record in feed.add(records):
                    newest = record.offset - wire.parts_before(record.headers) if self._wants(message.key) else newest
            if newest is not None:
                return max(newest, extent.start)
        return extent.stop

    async def _rewind(self) -> None:
        self._topic_id, extent = await self._updates.topic_id(), (await self._updates.extents())[0]
        self._updates.seek({0: extent.start}, None if self._follow else {0: extent.stop})

    async def _log(self, topic: str, wait: float = 0) -> Log:
        if topic not in self._logs:
            self._logs[topic] = await self._stack.enter_async_context(open_log(self._connection, topic, wait=wait))
        return self._logs[topic]
