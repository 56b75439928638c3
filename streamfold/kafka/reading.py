"""Reading stretches of a topic's partitions: committed data only, and in no consumer group."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager

from aiokafka import ConsumerRecord, TopicPartition, errors

from streamfold.errors import BrokerError
from streamfold.kafka import administration, clients
from streamfold.kafka.connection import Connection
from streamfold.kafka.patches.clients import PATIENCE_SECONDS, PassiveConsumer

#: A record as a `Log` gives it.
Polled = ConsumerRecord[bytes, bytes]

_POLL_MS = 100


class OffsetsGoneError(BrokerError):
    """What was to be read next has expired, or its topic was deleted and made anew."""


class Log:
    """A topic. `seek` chooses what to read, and `poll` returns the next of it until `unfinished` is empty."""

    def __init__(self, consumer: PassiveConsumer, topic: str, partitions: Iterable[int]) -> None:
        self.topic = topic
        #: The next offset of each partition that is being read.
        self.positions: dict[int, int] = {}
        self._consumer = consumer
        self._keys = {partition: TopicPartition(topic, partition) for partition in partitions}
        self._stops: dict[int, float] = {}
        #: Seconds spent waiting since anything last came.
        self._waited = 0.0

    async def extents(self) -> dict[int, range]:
        """The offsets that each partition holds, up to its first open transaction."""
        keys = list(self._keys.values())
        starts, ends = await self._consumer.beginning_offsets(keys), await self._consumer.end_offsets(keys)
        return {key.partition: range(starts[key], max(starts[key], ends[key])) for key in keys}

    async def topic_id(self) -> str:
        """It is new if the topic is made anew; empty if the broker gives none."""
        return (await self._consumer.topic_ids([self.topic])).get(self.topic, "")

    async def offsets_at(self, milliseconds: int) -> dict[int, int]:
        """The first offset with this timestamp or a later one, in each partition that has such a record."""
        found = await self._consumer.offsets_for_times(dict.fromkeys(self._keys.values(), max(milliseconds, 0)))
        return {key.partition: at.offset for key, at in found.items() if at}

    def seek(self, starts: Mapping[int, int], stops: Mapping[int, int] | None = None) -> None:
        """Read these partitions from now on, each up to but not including its stop, or with no stops for ever."""
        self.positions = dict(starts)
        self._stops = {partition: float("inf") if stops is None else stops[partition] for partition in starts}
        self._waited = 0.0
        if unfinished := self.unfinished:
            self._consumer.assign([self._keys[partition] for partition in unfinished])
        for partition in unfinished:
            self._consumer.seek(self._keys[partition], starts[partition])

    @property
    def unfinished(self) -> list[int]:
        return [partition for partition, stop in self._stops.items() if self.positions[partition] < stop]

    async def poll(self, only: list[int] | None = None) -> dict[int, list[Polled]]:
        """Waits a moment at most. Partitions that are not among `only` are left for later."""
        wanted = {self._keys[partition] for partition in (self.unfinished if only is None else only)}
        if not wanted:
            return {}  # a consumer with no partitions would wait for some for ever
        self._consumer.pause(*(self._consumer.assignment() - wanted))
        self._consumer.resume(*(self._consumer.paused() & wanted))
        asked = time.monotonic()
        try:
            fetched = await self._consumer.getmany(*wanted, timeout_ms=_POLL_MS)
        except errors.OffsetOutOfRangeError as error:
            ((key, offset),) = error.args[0].items()
            raise OffsetsGoneError(
                f"Offset {offset} of {self.topic}, partition {key.partition}, is no longer in Kafka."
            ) from None
        found, self._waited = {}, self._waited + min(time.monotonic() - asked, 1)
        for key in wanted:
            # Transaction markers and compaction leave gaps, so only the consumer knows how far it has come.
            position, stop = await self._consumer.position(key), self._stops[key.partition]
            if position != self.positions[key.partition] or stop == float("inf"):
                self._waited = 0.0
            self.positions[key.partition] = int(min(position, stop))
            if position >= stop:
                # A fetch past the stop may wait for records, and would hold up the requests behind it.
                self._consumer.pause(key)
            if records := [record for record in fetched.get(key, ()) if record.offset < stop]:
                found[key.partition] = records
        if self._waited > PATIENCE_SECONDS:
            raise BrokerError(f"Kafka has sent nothing of {self.topic} for {PATIENCE_SECONDS} s. Is it down?")
        return found

    def pause(self) -> None:
        """Fetch nothing until the next `poll`. Left alone, the consumer goes on asking for more."""
        self._consumer.pause(*self._consumer.assignment())

    async def read(self, stretches: Mapping[int, range]) -> AsyncGenerator[list[Polled], None]:
        """The records of the stretches, a fetch of one partition at a time."""
        self.seek({p: each.start for p, each in stretches.items()}, {p: each.stop for p, each in stretches.items()})
        while self.unfinished:
            for records in (await self.poll()).values():
                yield records

    async def record_at(self, partition: int, offset: int) -> Polled | None:
        """None if Kafka no longer has it."""
        if offset in (await self.extents()).get(partition, ()):
            async for records in self.read({partition: range(offset, offset + 1)}):
                return records[0]
        return None


class _WholeTopic(Log):
    """Its `extents` include the partitions that have been added since it was opened, and raise if it was deleted."""

    async def extents(self) -> dict[int, range]:
        if not (count := await self._consumer.partition_count(self.topic)):
            raise BrokerError(f"The topic {self.topic} has been deleted, as by `streamfold reset`.")
        self._keys |= {number: TopicPartition(self.topic, number) for number in range(count)}
        return await super().extents()


@asynccontextmanager
async def open_log(
    connection: Connection, topic: str, *, wait: float = 0, fetch_bytes: int = 1 << 20
) -> AsyncIterator[Log]:
    """`wait` is how many seconds the topic is given to appear."""
    async with clients.admin(connection) as admin:
        deadline = time.monotonic() + wait
        while not (counts := await administration.partition_counts(admin, [topic])):
            if time.monotonic() >= deadline:
                raise BrokerError(
                    f"Kafka at {connection.broker} has no topic {topic}. Check the name. "
                    "An application's own topics appear when its first worker starts."
                )
            await asyncio.sleep(0.2)
    async with clients.consumer(connection, max_partition_fetch_bytes=fetch_bytes) as consumer:
        yield _WholeTopic(consumer, topic, range(counts[topic]))
