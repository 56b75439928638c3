"""Under a time window, keeps a partition from running far ahead of the others, whose slides the grid must wait for.

The grid commits, in the group NAME-pace, how far it has taken each partition that is not more than a window ahead of
the slowest. A partition may send only so many points past that offset. The slowest is never held, so all move on.
"""

import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from aiokafka import TopicPartition

from streamfold.kafka import clients
from streamfold.kafka.patches.clients import KafkaConsumer
from streamfold.kafka.topics import Topics

from ..runtime.context import Config

ALLOWANCE = 250_000
#: Seconds between the grid's commits.
_RELEASE_EVERY = 0.1


@asynccontextmanager
async def pace_group(config: Config) -> AsyncIterator[KafkaConsumer]:
    options = {"group_id": Topics(config.name).pace_group, "enable_auto_commit": False, "auto_offset_reset": "none"}
    client = KafkaConsumer(**config.connection.options(), **options, isolation_level="read_committed")
    try:
        await client.start()
        yield client
    finally:
        await clients.close(client.stop())


class Releases:
    """The grid's side: how far it has taken each partition."""

    def __init__(self, group: KafkaConsumer) -> None:
        self._group = group
        self._released: dict[TopicPartition, int] = {}
        self._released_at = 0.0

    async def set(self, offsets: Mapping[TopicPartition, int]) -> None:
        group = self._group
        if offsets != self._released and time.monotonic() - self._released_at > _RELEASE_EVERY:
            if not group.assignment().issuperset(offsets):
                group.assign([*group.assignment().union(offsets)])
                group.pause(*group.assignment())
            await group.commit(dict(offsets))
            self._released, self._released_at = dict(offsets), time.monotonic()


class Pace:
    """One partition's points that the grid has not released yet."""

    def __init__(self, group: KafkaConsumer, where: TopicPartition) -> None:
        self._group = group
        self._where = where
        self._sent: deque[tuple[int, int]] = deque()
        self._points = 0

    def sent(self, end: int, points: int) -> None:
        if points:
            self._sent.append((end, points))
            self._points += points

    async def ends(self, partitions: int) -> dict[int, int]:
        """Where each of the source's `partitions` ends now."""
        ends = await self._group.end_offsets([self._where._replace(partition=number) for number in range(partitions)])
        return {where.partition: end for where, end in ends.items()}

    async def allows(self) -> bool:
        if self._points >= ALLOWANCE:
            released = await self._group.committed(self._where) or 0
            while self._sent and self._sent[0][0] <= released:
                self._points -= self._sent.popleft()[1]
        return self._points < ALLOWANCE
