"""The stream's profile: its first messages are held so that one bad one cannot decide it, and later ones revise it."""

import asyncio
import logging
import time
from itertools import chain, zip_longest

from streamfold.errors import SettingError
from streamfold.grid.host import check_fit
from streamfold.kafka.fetches import BACKLOG_BYTES, Fetch
from streamfold.kafka.schemas.reader import schemas_for
from streamfold.timers import seconds
from streamfold.tuples.batch import Batch
from streamfold.tuples.messages.decoding import Message, infer_profile
from streamfold.tuples.profile import Profile

from ...tables.terms import Shared, Terms
from ..runtime.context import Context, off_loop
from ..runtime.task import TICK, Task

log = logging.getLogger("streamfold.worker")

_AMPLE_BYTES = 16 << 10
_FEW = 3


async def find_profile(task: Task, fetch: Fetch) -> None:
    """Extend `fetch` until a profile is agreed on, or until it is clear that these messages give none."""
    context, agreement = task.context, task.context.agreement
    context.samples[task.where.partition] = fetch
    began = looked = time.monotonic()
    while agreement.terms is None and not task.finishing and time.monotonic() - began < _patience(task):
        await asyncio.sleep(TICK / 2)
        await task.cursor.extend(fetch, 0)
        task.progressed()
        if time.monotonic() - looked > 1:
            await agreement.refresh()
            looked = time.monotonic()
    async with context.proposing:
        if agreement.terms is None and not task.finishing:
            await agreement.refresh()
        if agreement.terms is None and not task.finishing:
            # In turn from each partition, since a keyed topic's partitions may differ.
            turns = chain.from_iterable(zip_longest(*(each.records for each in context.samples.values())))
            sample = [record for record in turns if record is not None]
            if profile := await off_loop(context.decoding, _usable_profile, sample, agreement.own):
                await agreement.propose(profile, task.producer)
    context.samples.pop(task.where.partition, None)


def revision_for(batch: Batch, terms: Terms, context: Context) -> Profile | None:
    """The profile to propose, if the tuples so far settle a provisional one, or show that its guesses were wrong."""
    revised = context.reviser(terms.settings.reading).see(batch)
    if revised and revised.revision != terms.profile.revision:
        try:
            check_fit(terms.settings.grid, revised)
        except SettingError as error:
            log.error("The stream has changed, but the grid keeps its columns: %s", error)
            return None
        log.info("The stream is not what its first tuples suggested, so the grid starts a new run")
    return revised


def _usable_profile(sample: list[Message], settings: Shared) -> Profile | None:
    """Settings that do not fit the stream must fail before they are agreed on, or they could not be corrected."""
    if profile := infer_profile(sample, settings.reading, schemas_for(settings.reading)):
        check_fit(settings.grid, profile)
    return profile


def _patience(task: Task) -> float:
    """The fewer messages there are, the longer it is worth waiting for more."""
    settings, samples = task.config.worker, task.context.samples.values()
    size = sum(each.size for each in samples)
    if task.config.reading.profile or size >= BACKLOG_BYTES:
        return 0
    if size >= _AMPLE_BYTES:
        return min(1, seconds(settings.quiet_after))
    return seconds(settings.quiet_after if sum(len(each.records) for each in samples) >= _FEW else settings.flush_after)
