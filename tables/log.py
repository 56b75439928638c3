"""Reading and writing one partition of a topic whose order matters."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition
from aiokafka.structs import RecordMetadata

from streamfold import kafka
from streamfold.connection import Connection

Headers = Sequence[tuple[str, bytes]]


class Reader:
    def __init__(self, consumer: AIOKafkaConsumer, where: TopicPartition) -> None:
        self._consumer = consumer
        self._where = where

    async def beginning(self) -> int:
        return (await self._consumer.beginning_offsets([self._where]))[self._where]

    async def end(self) -> int:
        return (await self._consumer.end_offsets([self._where]))[self._where]

    async def to_end(self, position: int) -> AsyncIterator[tuple[list[ConsumerRecord], int]]:
        """The records from `position` on, each lot with the position after it, until a fresh look finds no more.

        It goes by positions, since the last offset of a compacted topic need not hold a record.
        """
        self._consumer.seek(self._where, position)
        self._consumer.resume(self._where)
        while position < (end := await self.end()):
            while position < end:
                fetched = await self._consumer.getmany(timeout_ms=1000)
                position = await self._consumer.position(self._where)
                yield fetched.get(self._where, []), position


@asynccontextmanager
async def opened(connection: Connection, where: TopicPartition) -> AsyncIterator[Reader]:
    async with kafka.consumer(connection) as consumer:
        consumer.assign([where])
        consumer.pause(where)  # until `to_end` says where to start
        yield Reader(consumer, where)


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
