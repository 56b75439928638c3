"""From a partition's fetches to tuples and rejects, under the terms that all workers have agreed on."""

import logging
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from streamfold.errors import StreamfoldError
from streamfold.kafka.fetches import Fetch
from streamfold.kafka.schemas.reader import schemas_for
from streamfold.tuples.batch import Batch
from streamfold.tuples.messages.decoding import Message, decode, first_problem
from streamfold.tuples.profile import Profile
from streamfold.tuples.records import Reject

from ...tables.changelog import differ, opened
from ...tables.terms import Terms
from ..runtime.context import off_loop
from ..runtime.figures import PartitionFigures
from ..runtime.task import Task
from .places import SourcePlace
from .profiling import find_profile, revision_for

log = logging.getLogger("streamfold.worker")

#: Messages are decoded so many values at a time, since a short message of a wide stream takes a whole row.
_MOST_VALUES = 1 << 22
#: While messages come, seconds between looks at what is agreed, and at whether the topic is still the same.
_LOOK_EVERY = 0.25
#: More messages a second than a partition takes. A topic that is made anew cannot reach an offset sooner than this.
_MOST_RATE = 5e6


class Decoded(NamedTuple):
    """All that a partition holds up to the position `end`, since the last of these."""

    messages: Sequence[Message]
    #: Its offsets are positions. Those of `messages` and `rejects` are Kafka's, which are less by `shift`.
    batch: Batch | None
    rejects: list[Reject]
    end: int
    shift: int
    terms: Terms | None

    @property
    def tuples(self) -> int:
        return len(self.batch) if self.batch else 0


class SourceReader:
    def __init__(self, task: Task[PartitionFigures], place: SourcePlace) -> None:
        self._task, self._place = task, place
        #: Of the topic that it reads; empty if the broker gives none.
        self.topic_id = place.topic_id

    async def lots(self, fetch: Fetch) -> AsyncIterator[tuple[Sequence[Message], int]]:
        """The fetch's messages in lots that are small enough to decode, each with the offset after it."""
        task, agreement = self._task, self._task.context.agreement
        if fetch.missing or fetch.records:
            await agreement.refresh(unless_within=0 if fetch.missing else min(_LOOK_EVERY, fetch.start / _MOST_RATE))
        if agreement.shift > self._place.shift or differ(agreement.source_id, self._place.topic_id):
            task.finishing = True  # the task that follows finds its place in the new topic
        elif fetch.missing:
            yield [], await self._skip_expired(fetch.start)
        elif agreement.terms is None and fetch.records:
            await find_profile(task, fetch)
        if task.finishing or fetch.end == fetch.start:
            return
        records = fetch.records
        step = max(1, _MOST_VALUES // (agreement.terms.profile.row_size if agreement.terms else 1))
        for first in range(0, max(1, len(records)), step):
            end = records[first + step].offset if first + step < len(records) else fetch.end
            yield records[first : first + step], end

    async def decode(self, messages: Sequence[Message], end: int) -> Decoded:
        """If the messages bring a new field, or show that the profile was wrong, the workers first agree on another."""
        context, may_revise = self._task.context, True
        while True:
            terms = context.agreement.terms
            decoded = await off_loop(context.decoding, self._decode, messages, end, terms)
            other: Profile | None = None
            if terms and decoded.batch and terms.profile.merged(decoded.batch.profile) is not terms.profile:
                other = decoded.batch.profile
            elif terms and decoded.batch and may_revise:
                other, may_revise = await off_loop(context.decoding, revision_for, decoded.batch, terms, context), False
            if other is None:
                break
            await context.agreement.propose(other, self._task.producer)
        self._task.figures.read(decoded.tuples)
        if decoded.batch:
            counts = await off_loop(context.decoding, decoded.batch.not_numbers)
            self._task.figures.not_numbers += sum(counts.values())
        return decoded

    def _decode(self, messages: Sequence[Message], end: int, terms: Terms | None) -> Decoded:
        reading, shift = (terms.settings if terms else self._task.context.agreement.own).reading, self._place.shift
        schemas, batch = schemas_for(reading), None
        if terms is None or not messages:
            rejects = [first_problem([each], schemas) or _no_tuple(each) for each in messages]
        else:
            batch, rejects = decode(messages, self._task.where.partition, terms.profile, reading, schemas)
            batch = replace(batch, offsets=batch.offsets + shift) if shift else batch
        return Decoded(messages, batch, rejects, end + shift, shift, terms)

    async def _skip_expired(self, offset: int) -> int:
        """Go on from the first offset that Kafka has, and return it."""
        task = self._task
        topic, partition = task.where
        async with opened(task.config.connection, task.where) as source:
            extent, topic_id = await source.extent(), await source.log.topic_id()
        if offset > extent.stop and topic_id and topic_id == self._place.topic_id:
            raise StreamfoldError(
                f"Partition {partition} of {topic} ends at offset {extent.stop}, but has been read up to {offset}: "
                "Kafka has lost its end. Save the archive with `streamfold pull`, then start under a new --name."
            )
        if offset > extent.stop or differ(topic_id, self._place.topic_id):
            task.finishing = True
            return offset
        if offset < extent.start:
            fields = {"topic": topic, "partition": partition, "first": offset, "last": extent.start - 1}
            text = "Data is lost: Kafka deleted offsets %d to %d of %s partition %d before they were read"
            log.error(text + ". Raise its retention.", offset, extent.start - 1, topic, partition, extra=fields)
            task.figures.expired_offsets += extent.start - offset
        task.follow(max(offset, extent.start))
        return max(offset, extent.start)


def _no_tuple(message: Message) -> Reject:
    cause = "it has no feature, and the stream has no tuples yet"
    return Reject(cause, message.value or b"", message.offset, key=message.key, headers=tuple(message.headers or ()))
