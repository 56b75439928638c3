"""What the agents need of the Faust application, whose consumer and producer are streamfold's own."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from aiokafka import AIOKafkaProducer, TopicPartition

from .fetches import Cursor


class Cursors(Protocol):
    cursors: dict[TopicPartition, Cursor]

    def follow(self, where: TopicPartition, position: int) -> Cursor:
        """Read an assigned partition from `position`, in place of any earlier cursor."""
        ...

    def report(self, where: TopicPartition, offset: int) -> None:
        """Commit an offset, for tools that show a group's lag."""
        ...


class Leases(Protocol):
    def lease(self) -> AbstractAsyncContextManager[AIOKafkaProducer]: ...


class Assignment(Protocol):
    #: The source's partitions, as of the last assignment.
    partitions: int


class AgentsApp(Protocol):
    consumer: Cursors
    producer: Leases
    placement: Assignment

    async def crash(self, reason: BaseException) -> None: ...
