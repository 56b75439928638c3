"""Reading one partition of a topic whose order matters."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import TopicPartition

from streamfold.kafka import clients
from streamfold.kafka.connection import Connection
from streamfold.kafka.reading import Log, Record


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
