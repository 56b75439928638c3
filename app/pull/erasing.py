"""`streamfold erase --name`: count in both tiers, ask the workers, and wait until their checkpoints say it is done."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import closing
from tempfile import TemporaryDirectory

from streamfold.archive.erasure.cleaning import ErasedSoFar
from streamfold.archive.erasure.matching import schema_of
from streamfold.archive.erasure.record import Erasure
from streamfold.archive.folder import Folder
from streamfold.archive.write.tier import FILES_PARTITION, Moved
from streamfold.archive.write.writer import Writer
from streamfold.errors import ArchiveError, BrokerError
from streamfold.kafka import clients
from streamfold.kafka.connection import Connection
from streamfold.kafka.deliveries import Deliveries

from ...tables.erasures import ERASURE, erasures_of
from ..local.erasing import Erased, count_in
from ..replay.publishing import is_complete
from .partition_copy import Selection
from .puller import Logs, Puller, connected

_PAUSE_SECONDS = 1.0


async def erase_from_application(
    connection: Connection, name: str, conditions: Sequence[str], wait: float | None
) -> Erased:
    """Without `wait`, only count."""
    async with connected(connection, name) as logs:
        if await is_complete(logs.profile) is not None:
            raise ArchiveError(f"{name} is a replay, and has no workers. Remove it with `streamfold reset`.")
        # The copy keeps no section. It only saves reading the changelog from its start each time.
        with (
            TemporaryDirectory(prefix="streamfold-") as scratch,
            Folder(scratch).write() as store,
            closing(Puller(Folder(scratch), store, name, Selection(nothing=True))) as puller,
        ):
            until = await logs.source_ends(connection) or {}
            async with puller.survey(logs) as copies:
                sections = [stored for copy in copies.values() for stored in copy.upstream_sections]
                if not sections:
                    raise ArchiveError(f"{name} has stored no tuples yet. Try again once it has.")
                until |= {p: max(until.get(p, 0), copy.writer.position.reached) for p, copy in copies.items()}
                erasure = Erasure.of(conditions, schema_of(sections), until)
                erased = await asyncio.to_thread(count_in, sections, erasure)
            if wait is not None:
                async with clients.producer(connection) as producer:
                    deliveries = Deliveries(producer)
                    await deliveries.send(logs.profile.topic, 0, None, erasure.to_bytes(), [ERASURE])
                    await deliveries.finish()
                await _until_done(puller, logs, erasure, wait)
    return erased


async def _until_done(puller: Puller, logs: Logs, erasure: Erasure, wait: float) -> None:
    count, deadline = (await erasures_of(logs.profile)).index(erasure) + 1, time.monotonic() + wait
    # The worker of partition 0 also tends the tuples of files.
    waiting = {0 if p == FILES_PARTITION else p for p, offset in erasure.until.items() if offset}
    while waiting:
        if time.monotonic() >= deadline:
            raise BrokerError(
                f"The erasure is recorded, but after {wait:g} s the workers have yet to finish it in partition "
                f"{min(waiting)}. Are they running, and can they reach archive_url? They will do it when they can."
            )
        await asyncio.sleep(_PAUSE_SECONDS)
        async with puller.survey(logs) as copies:
            recent = {partition: copy.upstream for partition, copy in copies.items() if copy.upstream}
            waiting -= {p for p, writer in recent.items() if _is_done(writer, count, erasure.until.get(p, 0))}


def _is_done(recent: Writer, count: int, until: int) -> bool:
    progress, moved = ErasedSoFar.of(recent), Moved.noted_by(recent)
    return progress.count >= count and progress.position.offset >= until and (not moved or moved.erasures >= count)
