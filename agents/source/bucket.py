"""With `archive_url`: a partition's finished sections move to the bucket, and only then leave the changelog."""

import logging
import time
from collections.abc import Sequence

from streamfold.archive.erasure.record import Erasure
from streamfold.archive.write.tier import Moved, Recent, Tier
from streamfold.errors import ArchiveError

from ..runtime.context import on_own_thread
from ..runtime.figures import PartitionFigures
from ..runtime.task import Task
from .shelf import Shelf

log = logging.getLogger("streamfold.worker")


class BucketMover:
    def __init__(self, task: Task[PartitionFigures], shelf: Shelf) -> None:
        self._task, self._shelf = task, shelf
        # A worker that lacks the setting, as in a rolling restart, goes on with the bucket that has the history.
        moved = Moved.noted_by(shelf.writer)
        url = task.config.worker.archive_url or (moved and moved.url)
        self._tier = Tier(url, task.where.partition, task.context.agreement.origin) if url else None

    async def round(self, erasures: Sequence[Erasure]) -> None:
        """Tend what the bucket has, and then move sections there. While it is away, they wait."""
        task, shelf, tier = self._task, self._shelf, self._tier
        if tier is None:
            return
        async with shelf.turn:
            recent = Recent.of(shelf.writer)
        try:
            settings = task.config.kept_for, task.config.factoring
            position = await on_own_thread(tier.round, recent, *settings, time.time_ns() // 1000, erasures)
        except ArchiveError as error:
            task.figures.bucket_failures += 1
            log.error("Sections stay in Kafka for now: %s", error, extra={"partition": tier.partition})
            return
        async with shelf.turn:
            if commit := tier.free(shelf.writer, position):
                await shelf.commit(commit)
            task.figures.bucket_tuples, task.figures.bucket_bytes = tier.totals
        if commit:
            await task.replica.reclaim()
