"""What the agents need of the Faust application, whose consumer and producer are streamfold's own."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from aiokafka import AIOKafkaProducer, TopicPartition

from streamfold.kafka.fetches import Cursor
from streamfold.kafka.pulses import Pulse


class Cursors(Protocol):
    cursors: dict[TopicPartition, Cursor]

    def follow(self, where: TopicPartition, position: int) -> Cursor:
        """Read an assigned partition from `position`, in place of any earlier cursor."""
        ...

    def report(self, where: TopicPartition, offset: int) -> None:
        """All before `offset` is stored. Tools that show a group's lag see it after the next `beat`."""
        ...

    async def beat(self, pulses: Mapping[TopicPartition, Pulse]) -> None: ...


class Leases(Protocol):
    def lease(self) -> AbstractAsyncContextManager[AIOKafkaProducer]: ...


class Assignment(Protocol):
    #: The source's partitions, as of the last assignment.
    partitions: int

    def all_have_own_settings(self, members: Sequence[bytes]) -> bool:
        """Whether the group's members, by their metadata, all have this worker's settings."""
        ...


class AgentsApp(Protocol):
    consumer: Cursors
    producer: Leases
    placement: Assignment

    async def crash(self, reason: BaseException) -> None: ...
