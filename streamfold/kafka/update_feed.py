"""NAME-clusters and NAME-cells as their readers want them: whole messages, each once."""

import logging
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Protocol, TypeVar

from streamfold.kafka import wire
from streamfold.kafka.reading import Log

logger = logging.getLogger(__name__)

#: How many milliseconds before its update a slide's cells are looked for, in turn.
_MARGINS = (0, 1_000, 60_000, 1 << 60)
#: Repeats are recognised among so many groups, and by a feed that takes over among so many.
_MOST_GROUPS, _RECENT_GROUPS = 200_000, 2_000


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
    """Give it a topic's records in order. `last` is the run and the `seq` of the last message that was delivered.

    To go on where another feed ended, give it that one's `last` and `recent`.
    """

    def __init__(self, last: tuple[str, int] | None = None, recent: Iterable[tuple[str, str, int]] = ()) -> None:
        self.last = last
        #: The last `seq` of each run and group, the longest silent first.
        self._seqs = OrderedDict([((last[0], ""), last[1])] if last else [])
        self._seqs.update(((run, key), seq) for run, key, seq in recent)
        self._joiner = wire.Joiner()

    @property
    def recent(self) -> list[tuple[str, str, int]]:
        """The run, the group and the `seq` of the latest messages, which are those that a worker may repeat."""
        return [(*name, seq) for name, seq in islice(reversed(self._seqs.items()), _RECENT_GROUPS)][::-1]

    def add(self, records: Iterable[Fed]) -> Iterator[tuple[wire.Joined, Fed]]:
        """Each new message, with the record that completed it."""
        for record in records:
            try:
                message = self._joiner.add(record.key, record.value, record.headers)
            except ValueError as error:
                logger.warning("Offset %d of %s is not streamfold's: %s", record.offset, record.topic, error)
                continue
            if message and message.seq > self._seqs.get(name := (message.run, message.key), -1):
                self.last, self._seqs[name] = (message.run, message.seq), message.seq
                self._seqs.move_to_end(name)
                if len(self._seqs) > _MOST_GROUPS:
                    self._seqs.popitem(last=False)
                yield message, record


async def source_of(profile: Log) -> str | None:
    """The topic that an application reads, from its NAME-profile; None until a worker has started."""
    first = await profile.record_at(0, 0)
    return dict(first.headers).get("topic", b"").decode() or None if first else None


async def shift_of(profile: Log) -> int:
    """What an application adds to its source's offsets to make positions. It rises when the source is made anew."""
    headers = [dict(each.headers) async for records in profile.read(await profile.extents()) for each in records]
    return max((int(each.get("shift", 0)) for each in headers), default=0)


async def newest_offset(log: Log, extent: range) -> int:
    """Where the last message of `extent` starts."""
    last = await log.record_at(0, extent.stop - 1)
    return max(extent.start, last.offset - wire.parts_before(last.headers)) if last else extent.stop


async def find(log: Log, run: str, seq: int, before: int, key: str = "") -> bytes | None:
    """The message that was sent shortly `before` a timestamp; None if it has expired."""
    extent = (await log.extents())[0]
    for margin in _MARGINS:
        start = (await log.offsets_at(before - margin)).get(0, extent.stop)
        if value := await _read_to(log, range(start, extent.stop), run, seq, key):
            return value
    return None


async def _read_to(log: Log, stretch: range, run: str, seq: int, key: str) -> bytes | None:
    feed = UpdateFeed()
    async for records in log.read({0: stretch}):
        for message, _ in feed.add(records):
            if (message.run, message.key) == (run, key) and message.seq >= seq:
                return message.value if message.seq == seq else None
    return None
