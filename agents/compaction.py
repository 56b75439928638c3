"""The compaction agent: retention, compaction and the move to a bucket of each partition, while tuples keep flowing."""

import logging
import time
from contextlib import suppress

import faust
from aiokafka.errors import KafkaError

from streamfold.archive.write import upkeep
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
        """Merges neighbouring sections, drops those that retention no longer keeps, and moves finished ones away."""
        async for _ in rounds:
            # A worker with no messages, or no partitions, learns only here of what the others have agreed on.
            with suppress(KafkaError, BrokerError):
                await tasks.settle_settings()
            for task in tasks.running(FactorTask):
                task.begin_chore(_round)
            await context.sections.tidy()
            await context.cells.tidy()


async def _round(task: FactorTask) -> None:
    await _tend(task)
    await task.bucket.round()


async def _tend(task: FactorTask) -> None:
    shelf, config = task.shelf, task.config
    steps = upkeep.steps(shelf.writer, config.kept_for, config.factoring, time.time_ns() // 1000)
    rewritten = False
    while True:
        async with shelf.turn:
            before = len(shelf.writer.entries)
            if (step := next(steps, None)) is None:
                return
            if not isinstance(step, upkeep.Rewrite):
                await shelf.commit(step)
                task.figures.compactions += rewritten
                task.figures.dropped_sections += 0 if rewritten else before - len(shelf.writer.entries)
        # Only this agent removes sections, so the run stays in the store while it is merged outside the lock.
        if rewritten := isinstance(step, upkeep.Rewrite):
            await off_loop(task.context.compacting, _work, step, task.where.partition)


def _work(rewrite: upkeep.Rewrite, partition: int) -> None:
    try:
        rewrite.work()
    except ArchiveError:
        raise
    except Exception:
        # The sections are whole as they are, so this is no reason to stop archiving.
        log.exception("Compaction failed, and leaves these sections alone", extra={"partition": partition})
