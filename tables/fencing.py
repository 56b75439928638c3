"""Which changelog records count. It needs no Faust, so that every reader of a changelog applies the same rule.

A checkpoint names the offset at which it must land: the end of the log as its writer knew it, plus the commit's own
chunks. If it lands anywhere else, someone wrote in between, and it is void. Kafka's order thus decides between two
workers that both believe a partition is theirs, and a store never holds a checkpoint built on a stale state.

In a copy of a changelog the offsets are others, so no checkpoint counts. `standing` finds the one that did.
"""

from collections.abc import Iterable

from streamfold.archive.format.journal import commit_of, is_checkpoint
from streamfold.archive.format.store import Record
from streamfold.tuples.messages.envelope import Message

_HEADER = "lands-at"


def landing_at(offset: int) -> list[tuple[str, bytes]]:
    """The headers of a checkpoint that counts only at `offset`."""
    return [(_HEADER, b"%d" % offset)]


def counts(record: Message) -> bool:
    """False for a checkpoint that did not land. Chunks and tombstones always count."""
    if record.key is None:
        return False
    return record.value is None or not is_checkpoint(record.key) or landing_at(record.offset)[0] in record.headers


def standing(record: Message) -> tuple[int, int, int]:
    """The greatest among a log's checkpoints is its newest sound one, whatever their offsets are.

    Of two for one commit, the one that counted knew of the other's chunks, or else was the first to name its offset.
    A void one with no rival is sound too: it was built on the state before, of which nothing has been deleted since.
    """
    if record.key is None or record.value is None or not is_checkpoint(record.key):
        return 0, 0, 0
    return commit_of(record.key), int(dict(record.headers).get(_HEADER, 0)), -record.offset


def changes(records: Iterable[Message]) -> tuple[list[Record], list[bytes]]:
    """What consecutive records write and what they delete, as `RocksStore.write` takes them."""
    last = {record.key: record.value for record in records if record.key is not None and counts(record)}
    written = [(key, value) for key, value in last.items() if value is not None]
    return written, [key for key, value in last.items() if value is None]
