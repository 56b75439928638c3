"""What the tasks of one worker share."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, ParamSpec, TypeVar, cast

import faust

from streamfold.archive.settings import ArchiveSettings
from streamfold.factors.settings import FactorSettings
from streamfold.grid.settings import GridSettings
from streamfold.kafka.connection import Connection
from streamfold.kafka.fetches import Fetch
from streamfold.kafka.topics import Topics
from streamfold.tuples.inference.revision import Reviser
from streamfold.tuples.settings import InputSettings

from ...tables.agreement import Agreement
from ...tables.cells import CellsTable
from ...tables.sections import SectionsTable
from ...tables.terms import Shared
from .figures import Figures
from .seams import AgentsApp

if TYPE_CHECKING:
    from .settings import WorkerSettings

_MOST_THREADS = 8

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Config:
    """All of a worker's settings. For `reading` and `grid`, those in force are the agreement's."""

    connection: Connection
    topic: str
    name: str
    reading: InputSettings
    factoring: FactorSettings
    kept_for: ArchiveSettings
    grid: GridSettings
    worker: WorkerSettings


class Context:
    def __init__(self, config: Config, app: faust.App) -> None:
        self.config = config
        self.app = cast(AgentsApp, app)
        self.topics = Topics(config.name)
        self.figures = Figures()
        self.agreement = Agreement(config.connection, config.topic, config.name, Shared(config.reading, config.grid))
        self.sections = SectionsTable(app, self.topics.sections_changelog, config.connection)
        self.cells = CellsTable(app, self.topics.cells_changelog, config.connection)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.threads = config.worker.threads or min(cores, _MOST_THREADS)
        # A pool for each kind of work, so that an update never queues behind a section or a compaction.
        self.decoding = ThreadPoolExecutor(max(1, self.threads // 2), "decode")
        self.sealing = ThreadPoolExecutor(self.threads, "seal")
        self.compacting = ThreadPoolExecutor(1, "compact")
        self.clustering = ThreadPoolExecutor(1, "grid")
        #: Until there is a profile: the first messages of each partition.
        self.samples: dict[int, Fetch] = {}
        self.proposing = asyncio.Lock()
        #: The one `Reviser` that sees all of the worker's tuples, for as long as the settings stay the same.
        self.reviser = lru_cache(maxsize=1)(Reviser)


def off_loop(
    pool: Executor, job: Callable[Arguments, Result], *arguments: Arguments.args, **options: Arguments.kwargs
) -> asyncio.Future[Result]:
    return asyncio.get_running_loop().run_in_executor(pool, partial(job, *arguments, **options))


def on_own_thread(
    job: Callable[Arguments, Result], *arguments: Arguments.args, **options: Arguments.kwargs
) -> asyncio.Future[Result]:
    """For a job that may hang on the network. Unlike a pool's thread, it holds up neither other jobs nor the exit."""
    done: Future[Result] = Future()

    def run() -> None:
        try:
            done.set_result(job(*arguments, **options))
        except BaseException as error:
            done.set_exception(error)

    done.set_running_or_notify_cancel()
    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(done)
