"""Compaction and retention of one partition, while its tuples keep flowing."""

import asyncio
import logging
import time

from streamfold.archive.format.stored import StoredSection
from streamfold.archive.write.sealing import Sealed, merge
from streamfold.errors import ArchiveError

from .factor import FactorTask
from .runtime.context import off_loop

log = logging.getLogger("streamfold.worker")


async def tend(task: FactorTask) -> None:
    """One round. It runs as part of the task, and so ends at once if the partition is revoked."""
    if task.running and not task.finishing:
        work = _round(task)
        try:
            spawned = task.spawn(work)
        except RuntimeError:  # another part of the task has just failed
            work.close()
        else:
            await asyncio.wait([spawned])


async def _round(task: FactorTask) -> None:
    shelf, kept_for = task.shelf, task.config.kept_for
    async with shelf.turn:
        before = len(shelf.writer.entries)
        await shelf.commit(shelf.writer.expire(kept_for, time.time_ns() // 1000))
        task.figures.dropped_sections += before - len(shelf.writer.entries)
        runs = list(shelf.writer.runs(kept_for))
    # Only this agent removes sections, so the runs stay in the store while they are merged outside the lock.
    for run in runs:
        merged = await off_loop(task.context.compacting, _merged, run, task)
        async with shelf.turn:
            commit = shelf.writer.replace(run, merged)
            await shelf.commit(commit)
        task.figures.compactions += commit is not None


def _merged(run: list[StoredSection], task: FactorTask) -> Sealed | None:
    try:
        return merge(run, task.config.factoring)
    except ArchiveError:
        raise
    except Exception:
        # The sections are whole as they are, so this is no reason to stop archiving.
        log.exception("Compaction failed, and leaves these sections alone", extra={"partition": task.where.partition})
        return None
