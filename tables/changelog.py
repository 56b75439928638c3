"""Reading and writing one partition of a topic whose order matters."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaProducer, TopicPartition

from streamfold.kafka import clients
from streamfold.kafka.connection import Connection
from streamfold.kafka.patches.clients import PassiveConsumer
from streamfold.kafka.reading import Log, Polled


class Reader:
    """A `Log` of one partition, whose end may move on while it is read."""

    def __init__(self, consumer: PassiveConsumer, where: TopicPartition) -> None:
        self.consumer = consumer
        self.log = Log(consumer, where.topic, [where.partition])
        self._partition = where.partition

    async def extent(self) -> range:
        return (await self.log.extents())[self._partition]

    async def to_end(self, position: int) -> AsyncIterator[tuple[list[Polled], int]]:
        """The records from `position` on, each lot with the position after it, until a fresh look finds no more."""
        log, partition = self.log, self._partition
        while position < (end := (await self.extent()).stop):
            log.seek({partition: position}, {partition: end})
            while log.unfinished:
                records = (await log.poll()).get(partition, [])
                position = log.positions[partition]
                yield records, position


@asynccontextmanager
async def opened(connection: Connection, where: TopicPartition) -> AsyncIterator[Reader]:
    async with clients.consumer(connection) as consumer:
        yield Reader(consumer, where)


async def wait_for_partition(producer: AIOKafkaProducer, topic: str, partition: int) -> None:
    """It may have been added a moment ago."""
    while partition not in await producer.partitions_for(topic):
        await asyncio.sleep(0.1)
        await producer.client.force_metadata_update()


def differ(one: str, other: str) -> bool:
    """Whether two topic ids are known to be those of different topics."""
    return bool(one and other) and one != other
