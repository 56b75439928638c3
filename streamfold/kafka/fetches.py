"""How records get from the consumer's thread to a task: a whole fetch at a time, and only as fast as it takes them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aiokafka import TopicPartition

#: A task's backlog in memory. It counts decompressed bytes, where Faust would count messages of any size.
BACKLOG_BYTES = 8 << 20
#: News of a partition's end that is older than this says nothing: the broker may be gone.
_FRESH_SECONDS = 3.0


@dataclass
class Fetch:
    """All that is committed in the offsets from `start` up to `end`. Transactions and compaction leave gaps."""

    cursor: Cursor
    records: list[Any]
    start: int
    end: int
    size: int = 0
    #: Kafka does not have the offset `start`, and the cursor has stopped.
    missing: bool = False


class Cursor:
    """A task's place in its partition. The consumer seeks to it, so Kafka's committed offset plays no part."""

    def __init__(self, where: TopicPartition, position: int, wake: Callable[[], None]) -> None:
        self.where = where
        #: The task has been given all before this.
        self.position = position
        self._wake = wake
        self._fetches: list[Fetch] = []
        self._arrived = asyncio.Event()
        self._taken_bytes = 0
        # The consumer's thread writes these, and no others.
        self.fetched = position
        self.fetched_bytes = 0
        self.stopped = False
        self.end: int | None = None
        self.heard = 0.0

    @property
    def room(self) -> int:
        return 0 if self.stopped else BACKLOG_BYTES - self.fetched_bytes + self._taken_bytes

    @property
    def lag(self) -> int:
        return max(0, (self.end or 0) - self.position)

    @property
    def at_end(self) -> bool:
        return self.end is not None and not self.lag and time.time() - self.heard < _FRESH_SECONDS

    def deliver(self, fetch: Fetch) -> None:
        self._fetches.append(fetch)
        self._arrived.set()

    async def take(self, timeout: float) -> Fetch | None:
        """All that has arrived, as one fetch: the further behind a task is, the less each record costs it."""
        joined = Fetch(self, [], self.position, self.position)
        await self.extend(joined, timeout)
        if joined.end > joined.start:
            return joined
        return self._fetches.pop() if self._fetches and self._fetches[0].missing else None

    async def extend(self, joined: Fetch, timeout: float) -> None:
        """Add to the fetch that was last taken whatever arrives within `timeout`."""
        if not self._fetches:
            self._arrived.clear()
            alarm = asyncio.get_running_loop().call_later(timeout, self._arrived.set)
            await self._arrived.wait()
            alarm.cancel()
        while self._fetches and not self._fetches[0].missing:
            fetch = self._fetches.pop(0)
            assert fetch.start == self.position, "a fetch was dropped"
            joined.records += fetch.records
            joined.size += fetch.size
            joined.end = self.position = fetch.end
            self._taken_bytes += fetch.size
            self._wake()
