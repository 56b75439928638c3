"""NAME-clusters and NAME-cells as their readers want them: whole messages, each once."""

import logging
from collections.abc import Iterable, Iterator
from typing import Protocol, TypeVar

from streamfold.kafka import wire
from streamfold.kafka.reading import Log

logger = logging.getLogger(__name__)

#: How many milliseconds before its update a slide's cells are looked for, in turn.
_MARGINS = (0, 1_000, 60_000, 1 << 60)


class Consumed(Protocol):
    """A record as aiokafka or Faust gives it."""

    topic: str
    offset: int
    key: bytes | None
    value: bytes | None

    @property
    def headers(self) -> wire.Headers: ...


Fed = TypeVar("Fed", bound=Consumed)


class UpdateFeed:
    """Give it a topic's records in order. `last` is the run and the `seq` of the last message that was delivered."""

    def __init__(self, last: tuple[str, int] | None = None) -> None:
        self.last = last
        self._joiner = wire.Joiner()

    def add(self, records: Iterable[Fed]) -> Iterator[tuple[wire.Joined, Fed]]:
        """Each new message, with the record that completed it."""
        for record in records:
            try:
                message = self._joiner.add(record.key, record.value, record.headers)
            except ValueError as error:
                logger.warning("Offset %d of %s is not streamfold's: %s", record.offset, record.topic, error)
                continue
            if message and not (self.last and message.run == self.last[0] and message.seq <= self.last[1]):
                self.last = message.run, message.seq
                yield message, record


async def source_of(profile: Log) -> str | None:
    """The topic that an application reads, from its NAME-profile; None until a worker has started."""
    first = await profile.record_at(0, 0)
    return dict(first.headers).get("topic", b"").decode() or None if first else None


async def newest_offset(log: Log, extent: range) -> int:
    """Where the last message of `extent` starts."""
    last = await log.record_at(0, extent.stop - 1)
    return max(extent.start, last.offset - wire.parts_before(last.headers)) if last else extent.stop


async def find(log: Log, run: str, seq: int, before: int) -> bytes | None:
    """The message that was sent shortly `before` a timestamp; None if it has expired."""
    extent = (await log.extents())[0]
    for margin in _MARGINS:
        start = (await log.offsets_at(before - margin)).get(0, extent.stop)
        if value := await _read_to(log, range(start, extent.stop), run, seq):
            return value
    return None


async def _read_to(log: Log, stretch: range, run: str, seq: int) -> bytes | None:
    feed = UpdateFeed()
    async for records in log.read({0: stretch}):
        for message, _ in feed.add(records):
            if message.run == run and message.seq >= seq:
                return message.value if message.seq == seq else None
    return None
