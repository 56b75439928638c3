"""A task: one assigned partition's state in memory, from its last checkpoint until it is revoked or fails.

A task never repairs itself. Whatever goes wrong, it is dropped and a new one is loaded from the changelog, so a crash,
a rebalance and a refused write all take the same path.
"""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from typing import Any, Generic, TypeVar

from aiokafka import AIOKafkaProducer, TopicPartition

from streamfold.archive.format.store import Commit

from ...tables.changelog import Writes
from ...tables.replica import Replica
from .context import Context
from .fetches import Cursor, Fetch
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

    async def run(self) -> None:
        await self.replica.catch_up(self.progressed)
        async with AsyncExitStack() as self.resources, asyncio.TaskGroup() as self._group:
            self.producer = await self.resources.enter_async_context(self.context.app.producer.lease())
            self.writes = Writes(self.producer)
            self.follow(await self.load())
            self.running, self.figures.trouble = True, None
            try:
                while not self.finishing:
                    fetch = await self.cursor.take(TICK) if await self.may_read() else None
                    await self.step(fetch)
                    if fetch or self.cursor.at_end:
                        self.progressed()
                await self.finish()
            finally:
                self.running = False

    async def load(self) -> int:
        """Build the state from the replica, and return the offset at which to go on."""
        raise NotImplementedError

    async def may_read(self) -> bool:
        return True

    async def step(self, fetch: Fetch | None) -> None:
        """Handle what has arrived, if anything, and what is due by the clock."""
        raise NotImplementedError

    async def finish(self) -> None:
        raise NotImplementedError

    def follow(self, offset: int) -> None:
        self.cursor = self.context.app.consumer.follow(self.where, offset)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` beside the task. If either fails, both end."""
        return self._group.create_task(work)

    async def commit(self, commit: Commit) -> None:
        await self.replica.commit(commit, self.producer)

    def progressed(self) -> None:
        self.figures.progressed = time.monotonic()
