"""Reading and writing one partition of a topic whose order matters."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.structs import RecordMetadata

from streamfold.kafka import clients
from streamfold.kafka.connection import Connection
from streamfold.kafka.reading import Log, Record
from streamfold.kafka.wire import Headers


class Reader:
    """A `Log` of one partition, whose end may move on while it is read."""

    def __init__(self, log: Log, partition: int) -> None:
        self._log = log
        self._partition = partition

    async def extent(self) -> range:
        return (await self._log.extents())[self._partition]

    async def to_end(self, position: int) -> AsyncIterator[tuple[list[Record], int]]:
        """The records from `position` on, each lot with the position after it, until a fresh look finds no more."""
        log, partition = self._log, self._partition
        while position < (end := (await self.extent()).stop):
            log.seek({partition: position}, {partition: end})
            while log.unfinished:
                records = (await log.poll()).get(partition, [])
                position = log.positions[partition]
                yield records, position


@asynccontextmanager
async def opened(connection: Connection, where: TopicPartition) -> AsyncIterator[Reader]:
    async with clients.consumer(connection) as consumer:
        yield Reader(Log(consumer, where.topic, [where.partition]), where.partition)


class Writes:
    """Records on their way to Kafka. No step that depends on them may be taken before `landed` has returned."""

    def __init__(self, producer: AIOKafkaProducer) -> None:
        self._producer = producer
        self._pending: list[asyncio.Future[RecordMetadata]] = []

    async def send(self, where: TopicPartition, key: bytes | None, value: bytes | None, headers: Headers = ()) -> None:
        """Queue a record. This waits only while the producer's buffer is full."""
        future = await self._producer.send(where.topic, value, key, where.partition, headers=list(headers))
        # A task that is stopped leaves its last records unasked after; their failure is then nobody's concern.
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._pending.append(future)

    async def landed(self) -> list[int]:
        """The offsets of the records sent since the last call. Raises if Kafka refused any."""
        pending, self._pending = self._pending, []
        return [(await future).offset for future in pending]
