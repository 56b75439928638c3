"""A task: one assigned partition's state in memory, from its last checkpoint until it is revoked or fails.

A task never repairs itself. Whatever goes wrong, it is dropped and a new one is loaded from the changelog, so a crash,
a rebalance and a refused write all take the same path.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any, Generic, Self, TypeVar

from aiokafka import AIOKafkaProducer, TopicPartition

from streamfold.archive.format.store import Commit
from streamfold.kafka.deliveries import Deliveries
from streamfold.kafka.fetches import Cursor, Fetch

from ...tables.replica import Replica
from .context import Context
from .figures import TaskFigures

#: Seconds between looks at the clock while nothing arrives.
TICK = 0.2

Kind = TypeVar("Kind", bound=TaskFigures)


class Task(Generic[Kind]):
    producer: AIOKafkaProducer
    cursor: Cursor

    def __init__(self, context: Context, where: TopicPartition, replica: Replica, figures: Kind) -> None:
        self.context = context
        self.config = context.config
        self.where = where
        self.replica = replica
        self.figures = figures
        self.running = False
        #: Set it to have the task store what it holds and end.
        self.finishing = False
        self._chore: asyncio.Task[None] | None = None

    async def run(self, agent: Callable[[Self], Awaitable[None]]) -> None:
        await self.replica.catch_up(self.progressed)
        async with AsyncExitStack() as self.resources, asyncio.TaskGroup() as self._group:
            self.producer = await self.resources.enter_async_context(self.context.app.producer.lease())
            self.writes = Deliveries(self.producer)
            self.follow(await self.load())
            self.running, self.figures.trouble = True, None
            try:
                await agent(self)
            finally:
                self.running = False
                if self._chore:
                    self._chore.cancel()

    async def fetches(self) -> AsyncIterator[Fetch]:
        """What arrives, until the worker stops. While nothing does, an empty fetch comes every `TICK`, for timers."""
        while not self.finishing:
            fetch = await self.cursor.take(TICK) if await self.may_read() else None
            yield fetch or Fetch(self.cursor, [], self.cursor.position, self.cursor.position)
            if fetch or self.cursor.at_end:
                self.progressed()

    async def load(self) -> int:
        """Build the state from the replica, and return the offset at which to go on."""
        raise NotImplementedError

    async def may_read(self) -> bool:
        return True

    def follow(self, offset: int) -> None:
        self.cursor = self.figures.cursor = self.context.app.consumer.follow(self.where, offset)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` beside the task. If either fails, both end."""
        return self._group.create_task(work)

    def begin_chore(self, chore: Callable[[Self], Coroutine[Any, Any, None]]) -> None:
        """Unless the last is still at work, start `chore` as a part of the task, which ends it when it ends itself."""
        if self.running and not self.finishing and (self._chore is None or self._chore.done()):
            begun = chore(self)
            try:
                self._chore = self.spawn(begun)
            except RuntimeError:  # another part of the task has just failed
                begun.close()

    async def commit(self, commit: Commit) -> None:
        await self.replica.commit(commit, self.producer)

    def progressed(self) -> None:
        self.figures.progressed = time.monotonic()
