"""The first messages of a stream: held until there are enough for a profile that one bad message cannot decide."""

import asyncio
import time
from itertools import chain, zip_longest

from streamfold.grid.engine import Grid
from streamfold.kafka.fetches import BACKLOG_BYTES, Fetch
from streamfold.kafka.schemas.reader import schemas_for
from streamfold.timers import seconds
from streamfold.tuples.messages.decoding import Message, infer_profile
from streamfold.tuples.profile import Profile

from ..runtime.context import Config, off_loop
from ..runtime.task import TICK, Task

_AMPLE_BYTES = 16 << 10
_FEW = 3


async def find_profile(task: Task, fetch: Fetch) -> None:
    """Extend `fetch` until a profile is agreed on, or until it is clear that these messages give none."""
    context, agreement = task.context, task.context.agreement
    context.samples[task.where.partition] = fetch
    began = looked = time.monotonic()
    while agreement.profile is None and not task.finishing and time.monotonic() - began < _patience(task):
        await asyncio.sleep(TICK / 2)
        await task.cursor.extend(fetch, 0)
        task.progressed()
        if time.monotonic() - looked > 1:
            await agreement.refresh()
            looked = time.monotonic()
    async with context.proposing:
        if agreement.profile is None and not task.finishing:
            await agreement.refresh()
        if agreement.profile is None and not task.finishing:
            # In turn from each partition, since a keyed topic's partitions may differ.
            turns = chain.from_iterable(zip_longest(*(each.records for each in context.samples.values())))
            sample = [record for record in turns if record is not None]
            if profile := await off_loop(context.decoding, _usable_profile, sample, task.config):
                await agreement.propose(profile, task.producer)
    context.samples.pop(task.where.partition, None)


def _usable_profile(sample: list[Message], config: Config) -> Profile | None:
    """Settings that do not fit the stream must fail before they are agreed on, or they could not be corrected."""
    if profile := infer_profile(sample, config.reading, schemas_for(config.reading)):
        Grid(config.grid, profile, stream="", run="")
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
