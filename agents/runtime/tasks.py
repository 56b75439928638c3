"""Keeps a task running for each partition that the worker has."""

import asyncio
import gc
import logging
import time
from collections.abc import AsyncIterable, Awaitable, Callable, Collection, Coroutine
from typing import Any, TypeVar

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from streamfold.errors import ArchiveError, BrokerError
from streamfold.kafka import administration
from streamfold.kafka.fetches import Fetch
from streamfold.kafka.topics import grids_for

from ...tables.replica import Fenced
from .context import Context
from .figures import GridFigures, PartitionFigures
from .settings_change import settle_settings
from .task import Task

log = logging.getLogger("streamfold.worker")

_LONGEST_PAUSE = 10.0

Own = TypeVar("Own", bound=Task)
FaustAgent = Callable[[AsyncIterable[Fetch]], Coroutine[Any, Any, None]]


class Tasks:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._tasks: dict[TopicPartition, Task] = {}
        #: By topic: how a partition's task is made, and what runs on it.
        self._agents: dict[str, tuple[Callable[[Context, TopicPartition], Task], Callable[..., Awaitable[None]]]] = {}
        self._keepers: list[asyncio.Task[None]] = []
        self._finishing = False
        #: The source's partitions when the topics were last checked.
        self._checked = 0
        self._checking = asyncio.Lock()
        self._waiting_settings: dict[str, object] = {}

    def for_each_partition(
        self, topic: str, kind: Callable[[Context, TopicPartition], Own]
    ) -> Callable[[Callable[[Own], Awaitable[None]]], FaustAgent]:
        """Make a Faust agent of a coroutine that handles one partition of `topic`.

        A copy of it runs for each partition that the worker has, with that partition's part of the agent's stream.
        """

        def decorate(agent: Callable[[Own], Awaitable[None]]) -> FaustAgent:
            async def deal(stream: AsyncIterable[Fetch]) -> None:
                async for fetch in stream:
                    fetch.cursor.deliver(fetch)

            self._agents[topic], deal.__doc__ = (kind, agent), agent.__doc__
            return deal

        return decorate

    def running(self, kind: type[Own]) -> list[Own]:
        return [task for task in self._tasks.values() if isinstance(task, kind) and task.running]

    async def check_topics(self) -> None:
        config = self.context.config
        options = {"may_create": config.worker.create_topics, "grouped": bool(config.grid.group_by)}
        self._checked = await administration.ensure(config.connection, config.topic, config.name, **options)
        self.context.agreement.own_grids = grids_for(self._checked, grouped=options["grouped"])

    async def settle_settings(self) -> None:
        async with self.context.app.producer.lease() as producer:
            waiting = await settle_settings(self.context, producer)
        if waiting and waiting != self._waiting_settings:
            log.warning("New settings wait until every worker has them", extra={"settings": waiting})
        self._waiting_settings = waiting

    def assign(self, assigned: Collection[tuple[str, int]]) -> None:
        self.revoke()
        figures, source = self.context.figures, self.context.config.topic
        mine = sorted(partition for topic, partition in assigned if topic == source)
        figures.partitions = {number: figures.partitions.get(number) or PartitionFigures() for number in mine}
        grids = sorted(partition for topic, partition in assigned if topic != source)
        figures.grids = {number: figures.grids.get(number) or GridFigures() for number in grids}
        for each in figures.tasks.values():
            each.trouble, each.progressed = "restoring", time.monotonic()
        self.context.sections.hold(mine)
        self.context.cells.hold(grids)
        figures.unassigned_since = None
        figures.rebalances += 1
        log.info("Assigned", extra={"partitions": mine, "grid": bool(grids), "grids": grids})
        self._keepers = [asyncio.create_task(self._keep(TopicPartition(*where))) for where in assigned]

    def revoke(self) -> None:
        """Drop every task where it stands. To the protocol that is a crash, so a rebalance has nothing to wait for."""
        for keeper in self._keepers:
            keeper.cancel()
        self._keepers, self._tasks = [], {}
        _free_soon()
        self.context.app.consumer.cursors.clear()
        self.context.samples.clear()
        for table in (self.context.sections, self.context.cells):
            table.hold([])
        figures = self.context.figures
        figures.unassigned_since = figures.unassigned_since or time.monotonic()

    async def finish(self, timeout: float) -> None:
        """End for good. If storing what waits takes too long, the next owner reads it again."""
        self._finishing = True
        await self.store_waiting(timeout)
        self.revoke()

    async def store_waiting(self, timeout: float) -> None:
        """Have each task store what it holds, and end."""
        tasks, deadline = list(self._tasks.values()), time.monotonic() + timeout
        for task in tasks:
            task.finishing = True
        while any(task.running for task in tasks) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    async def _keep(self, where: TopicPartition) -> None:
        pause, (kind, agent) = 0.25, self._agents[where.topic]
        while not self._finishing:
            task = self._tasks[where] = kind(self.context, where)
            started = time.monotonic()
            try:
                async with self._checking:
                    if where.topic == self.context.config.topic and where.partition >= self._checked:
                        await self.check_topics()
                    await self.settle_settings()
                await task.run(agent)
            except Exception as raised:
                error = raised
                while isinstance(error, ExceptionGroup):
                    error = error.exceptions[0]
                if self._tasks.get(where) is not task or not await self._can_reload(task, error):
                    return
                _free_soon(_LONGEST_PAUSE + 1)
                pause = 0.25 if time.monotonic() - started > 2 * _LONGEST_PAUSE else min(2 * pause, _LONGEST_PAUSE)
                await asyncio.sleep(0.2 if isinstance(error, Fenced) else pause)

    async def _can_reload(self, task: Task, error: Exception) -> bool:
        context = self.context
        place = {"topic": task.where.topic, "partition": task.where.partition}
        task.figures.trouble = f"reloading: {error}"
        if isinstance(error, Fenced):
            context.figures.fenced_commits += 1
            log.warning("Reloading, since %s", error, extra=place)
        elif isinstance(error, KafkaError | BrokerError):
            context.figures.kafka_failures += 1
            log.error("Reloading after a failed request: %s", error, extra=place)
        elif isinstance(error, ArchiveError) and not task.replica.fresh:
            log.error("Restoring from the changelog, since the local copy failed: %s", error, extra=place)
            try:
                await task.replica.wipe()
            except Exception as failure:
                await context.app.crash(failure)
                return False
        else:
            await context.app.crash(error)
            return False
        return True


def _free_soon(seconds: float = 1) -> None:
    """A dropped task holds whole sections in reference cycles, and the collector seldom runs by itself."""
    asyncio.get_running_loop().call_later(seconds, gc.collect)
