"""The compaction agent: erasure, retention, compaction and the move to a bucket, while tuples keep flowing."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress

import faust
from aiokafka.errors import KafkaError

from streamfold.archive.erasure import cleaning
from streamfold.archive.erasure.cleaning import Cleaning, Purge
from streamfold.archive.format.store import Commit
from streamfold.archive.write import upkeep
from streamfold.archive.write.upkeep import Rewrite
from streamfold.errors import ArchiveError, BrokerError
from streamfold.timers import seconds

from .factor import FactorTask
from .runtime.context import off_loop
from .runtime.tasks import Tasks

log = logging.getLogger("streamfold.worker")


def add_compaction_agent(app: faust.App, tasks: Tasks) -> None:
    context, triggers = tasks.context, app.channel(maxsize=1)

    @app.timer(seconds(context.config.worker.compact_every))
    async def trigger() -> None:
        await triggers.send(value=b"")

    @app.agent(triggers, name="compaction")
    async def compaction(rounds: faust.StreamT[bytes]) -> None:
        """Erases tuples on request, drops old sections, merges small ones, and moves finished ones to the bucket."""
        async for _ in rounds:
            # A worker with no messages, or no partitions, learns only here of what the others have agreed on.
            with suppress(KafkaError, BrokerError):
                await tasks.settle_settings()
            for task in tasks.running(FactorTask):
                task.begin_chore(_round)
            await context.sections.tidy()
            await context.cells.tidy()


async def _round(task: FactorTask) -> None:
    writer, config, erasures = task.shelf.writer, task.config, list(task.context.agreement.erasures)
    began = time.monotonic()
    await _carry_out(task, cleaning.steps(writer, erasures))
    await _carry_out(task, upkeep.steps(writer, config.kept_for, config.factoring, time.time_ns() // 1000))
    await task.bucket.round(erasures)
    task.figures.round_seconds = time.monotonic() - began


async def _carry_out(task: FactorTask, steps: Iterator[Commit | Rewrite | Cleaning | Purge]) -> None:
    shelf, step = task.shelf, None
    while True:
        async with shelf.turn:
            before, sections = step, len(shelf.writer.entries)
            if isinstance(step := next(steps, None), Commit):
                await shelf.commit(step)
                task.figures.compactions += isinstance(before, Rewrite)
                task.figures.dropped_sections += sections - len(shelf.writer.entries) if before is None else 0
        # Only this agent removes sections, so they stay in the store while they are worked on outside the lock.
        match step:
            case Rewrite() | Cleaning():
                await off_loop(task.context.compacting, _work, step, task.where.partition)
                if isinstance(step, Cleaning) and step.tuples:
                    log.info("Erasing", extra={"partition": task.where.partition, "tuples": step.tuples})
            case Purge():
                await task.replica.reclaim()
            case None:
                return


def _work(step: Rewrite | Cleaning, partition: int) -> None:
    try:
        step.work()
    except ArchiveError:
        raise
    except Exception:
        # The sections are whole as they are, so this is no reason to stop archiving.
        log.exception("%s failed, and leaves its sections alone", type(step).__name__, extra={"partition": partition})
