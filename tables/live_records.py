"""Where a changelog's oldest live record is, so that restoring skips what Kafka has yet to clean away.

The last tombstone of each commit names that offset. Like a checkpoint, it counts only where it was meant to land.
"""

from collections.abc import Collection, Iterable

from streamfold.archive.format.journal import partition_keys
from streamfold.archive.format.store import Store
from streamfold.kafka.wire import Headers
from streamfold.tuples.messages.envelope import Message

from .fencing import counts, landing_at

_HEADER = "live-from"


class LiveRecords:
    def __init__(self, partition: int, inherited_from: int | None) -> None:
        """`inherited_from` is an offset before all records that the store has already; None if it has none."""
        self._partition = partition
        self._inherited_from = inherited_from
        #: Those seen since, in the order of their offsets.
        self._offsets: dict[bytes, int] = {}

    def read(self, records: Iterable[Message]) -> None:
        for record in filter(counts, records):
            self.note(record.key or b"", None if record.value is None else record.offset)

    def note(self, key: bytes, offset: int | None) -> None:
        if offset is None:
            self._offsets.pop(key, None)
        else:
            self._offsets.setdefault(key, offset)

    def first(self, store: Store, deleted: Collection[bytes] = ()) -> int:
        """An offset before every record of `store` but for the `deleted`, and every one that was noted."""
        if self._inherited_from is not None:
            keys = partition_keys(store, self._partition)
            if any(key not in self._offsets and key not in deleted for key in keys):
                return self._inherited_from
            self._inherited_from = None
        return next(iter(self._offsets.values()), 0)


def naming(first: int, landing: int) -> Headers:
    return [(_HEADER, b"%d" % first), *landing_at(landing)]


def named_by(record: Message | None) -> int:
    """The offset from which a log that ends in `record` must be read."""
    if record and landing_at(record.offset)[0] in record.headers:
        return int(dict(record.headers).get(_HEADER, 0))
    return 0
