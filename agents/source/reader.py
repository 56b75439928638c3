"""From a partition's fetches to tuples and rejects, under the profile that all workers have agreed on."""

import logging
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from streamfold.errors import StreamfoldError
from streamfold.kafka.fetches import Fetch
from streamfold.kafka.schemas.reader import schemas_for
from streamfold.tuples.batch import Batch
from streamfold.tuples.messages.decoding import Message, decode, first_problem
from streamfold.tuples.profile import Profile
from streamfold.tuples.records import Reject

from ...tables.changelog import opened
from ..runtime.context import off_loop
from ..runtime.figures import PartitionFigures
from ..runtime.task import Task
from .profiling import find_profile

log = logging.getLogger("streamfold.worker")

#: Messages are decoded so many values at a time, since a short message of a wide stream takes a whole row.
_MOST_VALUES = 1 << 22


class Decoded(NamedTuple):
    """All that a partition holds up to the offset `end`, since the last of these."""

    batch: Batch | None
    rejects: list[Reject]
    end: int
    #: The version of the batch's profile.
    version: int

    @property
    def tuples(self) -> int:
        return len(self.batch) if self.batch else 0


class SourceReader:
    def __init__(self, task: Task[PartitionFigures]) -> None:
        self._task = task

    async def extent(self) -> range:
        async with opened(self._task.config.connection, self._task.where) as source:
            return await source.extent()

    async def lots(self, fetch: Fetch) -> AsyncIterator[tuple[Sequence[Message], int]]:
        """The fetch's messages in lots that are small enough to decode, each with the offset after it."""
        task, agreement = self._task, self._task.context.agreement
        if fetch.missing:
            yield [], await self._skip_expired(fetch.start)
            return
        if agreement.profile is None and fetch.records:
            await find_profile(task, fetch)
            if task.finishing:
                return
        records, profile = fetch.records, agreement.profile
        step = max(1, _MOST_VALUES // (profile.row_size if profile else 1))
        for first in range(0, max(1, len(records)) if fetch.end > fetch.start else 0, step):
            end = records[first + step].offset if first + step < len(records) else fetch.end
            yield records[first : first + step], end

    async def decode(self, messages: Sequence[Message], end: int) -> Decoded:
        """If the messages bring a new field, the workers agree on it, and the messages are decoded again."""
        task, agreement = self._task, self._task.context.agreement
        while True:
            profile, version = agreement.profile, len(agreement.profiles) - 1
            batch, rejects = await off_loop(task.context.decoding, self._decode, messages, profile)
            if profile is None or batch is None or profile.merged(batch.profile) is profile:
                decoded = Decoded(batch, rejects, end, version)
                task.figures.read(decoded.tuples)
                return decoded
            await agreement.propose(batch.profile, task.producer)

    def _decode(self, messages: Sequence[Message], profile: Profile | None) -> tuple[Batch | None, list[Reject]]:
        reading = self._task.config.reading
        schemas = schemas_for(reading)
        if profile is None or not messages:
            return None, [first_problem([each], schemas) or _no_tuple(each) for each in messages]
        return decode(messages, self._task.where.partition, profile, reading, schemas)

    async def _skip_expired(self, offset: int) -> int:
        """Go on from the first offset that Kafka has, and return it."""
        task = self._task
        topic, partition = task.where
        extent = await self.extent()
        if offset > extent.stop:
            raise StreamfoldError(
                f"Partition {partition} of {topic} ends at offset {extent.stop}, but has been read up to {offset}: the "
                "topic was cut or made anew. Save the archive with `streamfold pull`, then start under a new --name."
            )
        if offset < extent.start:
            fields = {"topic": topic, "partition": partition, "first": offset, "last": extent.start - 1}
            text = "Data is lost: Kafka deleted offsets %d to %d of %s partition %d before they were read"
            log.error(text + ". Raise its retention.", offset, extent.start - 1, topic, partition, extra=fields)
            task.figures.expired_offsets += extent.start - offset
        task.follow(max(offset, extent.start))
        return max(offset, extent.start)


def _no_tuple(message: Message) -> Reject:
    return Reject("it has no number, and the stream has no tuples yet", message.value or b"", message.offset)
