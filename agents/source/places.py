"""Where a partition goes on in its source topic, which may have been made anew or copied to another cluster.

A position is an offset plus a shift. The shift is 0 at first and rises with each new topic, so no position is used
twice. In a copy, reading goes on after the last message that was stored; in any other topic, at the beginning.
"""

import logging

import msgspec
import xxhash
from msgspec.structs import replace

from streamfold.archive.format.manifest import Position
from streamfold.archive.write.writer import Writer
from streamfold.errors import BrokerError
from streamfold.tuples.messages.decoding import Message

from ...tables.changelog import Reader, differ, opened
from ..runtime.task import Task

log = logging.getLogger("streamfold.worker")

#: Shifts are multiples of this, so that a position's last digits are its offset.
SHIFT = 10**13
_NOTE = "source"


class Landmark(msgspec.Struct, frozen=True, array_like=True):
    """A message, by what a copy of it keeps."""

    offset: int
    timestamp: int
    digest: int

    @staticmethod
    def of(message: Message) -> "Landmark":
        return Landmark(message.offset, message.timestamp or 0, xxhash.xxh3_64_intdigest(message.value or b""))

    def matches(self, message: Message) -> bool:
        return (message.timestamp or 0) == self.timestamp and Landmark.of(message).digest == self.digest


class SourcePlace(msgspec.Struct, frozen=True, array_like=True):
    """It is stored with each checkpoint."""

    topic_id: str = ""
    shift: int = 0
    #: The last message that is stored, wholly or in part.
    landmark: Landmark | None = None

    def note_in(self, writer: Writer) -> None:
        writer.notes[_NOTE] = self


async def find_place(task: Task, writer: Writer) -> tuple[SourcePlace, Position]:
    """The place and the position at which to go on. They are the writer's own unless the topic is another."""
    agreement, position = task.context.agreement, writer.position
    noted = writer.notes.get(_NOTE)
    saved = msgspec.convert(noted, SourcePlace) if noted else SourcePlace()
    await agreement.refresh()
    async with opened(task.config.connection, task.where) as source:
        topic_id, extent = await source.log.topic_id(), await source.extent()
        if writer.journal.state is None:
            # A new application starts where the topic does. Data is lost only if it expires from now on.
            return SourcePlace(topic_id, agreement.shift), Position(agreement.shift + extent.start)
        if saved.topic_id and not topic_id and agreement.points_id:
            raise BrokerError(f"The topic {task.where.topic} has been deleted. Reading goes on when it is made anew.")
        offset = position.offset - saved.shift
        if saved.topic_id and topic_id:
            is_other = differ(saved.topic_id, topic_id)
        else:
            last = await source.log.record_at(task.where.partition, offset - (position.row == 0))
            saved = replace(saved, landmark=saved.landmark or (last and Landmark.of(last)))
            is_other = offset > extent.stop or _contradicts(saved.landmark, last) or agreement.shift > saved.shift
        if not is_other and agreement.shift <= saved.shift:
            return replace(saved, topic_id=topic_id), position
        if agreement.shift <= position.offset:
            await agreement.raise_shift((position.offset // SHIFT + 1) * SHIFT, task.producer)
        landmark, row = saved.landmark, position.row
        if is_other:
            landmark = await _copy_of(saved.landmark, source, task.where.partition)
            offset, row = (landmark.offset + (row == 0), row) if landmark else (extent.start, 0)
            way = "after the copy of the last stored message" if landmark else "from its beginning"
            fields = {"partition": task.where.partition, "offset": offset, "shift": agreement.shift}
            log.warning(
                "%s is not the topic that was read before. Reading goes on %s", task.where.topic, way, extra=fields
            )
    return SourcePlace(topic_id, agreement.shift, landmark), Position(agreement.shift + offset, row)


def _contradicts(landmark: Landmark | None, message: Message | None) -> bool:
    return bool(landmark and message and message.offset == landmark.offset and not landmark.matches(message))


async def _copy_of(landmark: Landmark | None, source: Reader, partition: int) -> Landmark | None:
    if landmark and (start := (await source.log.offsets_at(landmark.timestamp)).get(partition)) is not None:
        async for records in source.log.read({partition: range(start, (await source.extent()).stop)}):
            if copy := next(filter(landmark.matches, records), None):
                return Landmark.of(copy)
    return None
