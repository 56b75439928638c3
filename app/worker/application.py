"""The Faust application."""

import asyncio
import gc
import logging
import os
import signal
import threading
from contextlib import suppress
from typing import Any

import mode
from aiokafka.errors import KafkaError
from threadpoolctl import threadpool_limits

from streamfold.archive.folder import Folder
from streamfold.archive.settings import ArchiveSettings
from streamfold.errors import BrokerError
from streamfold.factors.settings import FactorSettings
from streamfold.grid.settings import GridSettings
from streamfold.kafka.clients import explained
from streamfold.kafka.connection import Connection, NameSettings, TopicSettings
from streamfold.kafka.patches.faust_app import PatchedApp
from streamfold.kafka.pulses import PULSE_SECONDS
from streamfold.settings import build
from streamfold.timers import seconds
from streamfold.tuples.settings import InputSettings

from ...agents.compaction import add_compaction_agent
from ...agents.factor import FactorTask, add_factor_agent
from ...agents.grid import add_grid_agent
from ...agents.runtime.context import Config, Context
from ...agents.runtime.heartbeat import Heartbeat
from ...agents.runtime.settings import WorkerSettings
from ...agents.runtime.settings_change import profile_to_propose
from ...agents.runtime.tasks import Tasks
from ..options import given
from . import log_lines, web
from .placement import Placement, grid_slot
from .state_folder import StateFolder

log = logging.getLogger("streamfold.worker")

#: After a signal: seconds to store the tuples that wait, and until the process ends whatever Kafka does.
_FINISH_SECONDS = 15
_EXIT_SECONDS = 25


class App(PatchedApp):
    def __init__(self, config: Config, **options: Any) -> None:
        super().__init__(
            config.name,
            # It is only shown: the transport takes the connection from `config`.
            broker=[f"kafka://{server}" for server in config.connection.servers],
            store="rocksdb://",
            datadir=config.worker.state_dir,
            agent_supervisor=mode.CrashingSupervisor,
            worker_redirect_stdouts=False,
            **options,
        )
        self.config = config
        self.context = Context(config, self)
        self.tasks = Tasks(self.context)
        self.placement = Placement(
            config.topic, self.context.topics.points, self._holdings, self.context.agreement.own.digest
        )
        self._last_resort = threading.Timer(_EXIT_SECONDS, os._exit, [1])
        for add_agent in (add_factor_agent, add_grid_agent, add_compaction_agent):
            add_agent(self, self.tasks)
        self._heartbeat = Heartbeat(self.context)
        self.on_partitions_revoked.connect(self._revoked)
        self.on_partitions_assigned.connect(self._assigned)

    async def on_first_start(self) -> None:
        """All that can be wrong with the cluster or the settings shows here, before the worker joins the group."""
        config, context = self.config, self.context
        log_lines.set_up(config.worker, log_failure=self.in_worker)
        # Sections are factored side by side, each on one thread, so that workers on one host do not fight for cores.
        threadpool_limits(1)
        # Each record is a few short-lived objects with no cycles. By default the collector would take a quarter of the
        # time looking at them, and at all that the imports have made.
        gc.freeze()
        gc.set_threshold(50_000)
        if config.worker.archive_url:
            Folder(config.worker.archive_url)  # a wrong URL is refused; a bucket that is away is waited for
        await self.tasks.check_topics()
        with explained(config.connection):
            async with context.app.producer.lease() as producer:
                await self.async_exit_stack.enter_async_context(context.agreement.joined(producer))
        profile_to_propose(context)
        self.folder = StateFolder(config.worker.state_dir, config.name)
        for table in (context.sections, context.cells):
            await table.open(self.folder.for_run(context.agreement.origin))
        address = await self.async_exit_stack.enter_async_context(web.serving(context))
        fields = {"application": config.name, "run": context.agreement.run, "state": str(self.folder.path)}
        log.info("Started", extra=fields | {"web": address, "pid": os.getpid()})

    async def on_stop(self) -> None:
        self._last_resort.start()
        await self.tasks.finish(0 if self.crash_reason else _FINISH_SECONDS)
        await self.context.app.consumer.beat(self._heartbeat.pulses(last=True))
        await super().on_stop()

    @mode.Service.task
    async def _beat(self) -> None:
        while not self.should_stop:
            if self.context.figures.unassigned_since is None:
                await self.context.app.consumer.beat(self._heartbeat.pulses())
            await self.sleep(PULSE_SECONDS)

    async def on_shutdown(self) -> None:
        self._last_resort.cancel()

    async def _revoked(self, *_: Any, **__: Any) -> None:
        session = seconds(self.config.worker.session_timeout)
        if not await self._can_read_again(session / 4):
            await self.tasks.store_waiting(session / 2)
        self.tasks.revoke()

    async def _can_read_again(self, patience: float) -> bool:
        """Whether the source is known still to be the topic that the waiting tuples came from."""
        read = {task.source.topic_id for task in self.tasks.running(FactorTask)}
        if not read:
            return True
        # The consumer's own view of the topics is kept up to date only in the group's leader.
        with suppress(TimeoutError, KafkaError, BrokerError):
            async with asyncio.timeout(patience):
                await self.context.agreement.refresh()
            return "" not in read and read == {self.context.agreement.source_id}
        return False

    async def _assigned(self, *_: Any, **__: Any) -> None:
        self.tasks.assign(self.consumer.assignment())

    def _holdings(self) -> dict[int, int]:
        replicas = self.context.sections.replicas | {
            grid_slot(n): each for n, each in self.context.cells.replicas.items()
        }
        return {partition: replica.offset for partition, replica in replicas.items() if replica.offset}


def from_environment() -> App:
    """For `faust -A streamfold.app worker`, whose settings come from STREAMFOLD_* and the file in STREAMFOLD_CONFIG."""
    values = given({})
    source = build(Connection, values), build(TopicSettings, values).topic, build(NameSettings, values).name
    groups: Any = (InputSettings, FactorSettings, ArchiveSettings, GridSettings, WorkerSettings)
    return App(Config(*source, *(build(group, values) for group in groups)))


async def serve(config: Config) -> None:
    """Run a worker until a signal, or raise what stopped it."""
    loop = asyncio.get_running_loop()
    app = App(config, loop=loop)

    async def run() -> None:
        await app.start()
        await app.wait_until_stopped()

    running = asyncio.create_task(run())
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, running.cancel)
    await asyncio.wait([running])
    await app.stop()
    if failure := app.crash_reason or (not running.cancelled() and running.exception()):
        raise failure
    log.info("Stopped")
