"""Updates and cells as Kafka records. One that exceeds a message is cut into parts, and joined again by its reader.

The key is `RUN/SEQ`. With `group_by` the key is the group, as JSON, and `RUN/SEQ` is in the header `update`.
A part has the header `part: INDEX/COUNT`, counted from 0.
"""

from collections.abc import Sequence
from typing import NamedTuple

PART_BYTES = 900_000
#: A writer that dies leaves a message unfinished, and its successor sends it again in full. Each grid is a writer.
_MOST_UNFINISHED = 32

Headers = Sequence[tuple[str, bytes]]


class KafkaRecord(NamedTuple):
    key: bytes
    value: bytes
    headers: list[tuple[str, bytes]]


class Joined(NamedTuple):
    run: str
    seq: int
    value: bytes
    #: Its group; "" without `group_by`.
    key: str = ""


def split(run: str, seq: int, value: bytes, group: str = "") -> list[KafkaRecord]:
    """The records of one update or one snapshot of cells, to be sent in order to partition 0."""
    name = f"{run}/{seq}".encode()
    key, headers = (group.encode(), [("update", name)]) if group else (name, [])
    count = -(-len(value) // PART_BYTES)
    if count <= 1:
        return [KafkaRecord(key, value, headers)]
    return [
        KafkaRecord(key, value[i * PART_BYTES : (i + 1) * PART_BYTES], [*headers, ("part", b"%d/%d" % (i, count))])
        for i in range(count)
    ]


def parts_before(headers: Headers) -> int:
    """How many parts of its message precede a record."""
    return _part(headers)[0]


class Joiner:
    """Give it a topic's records in order. Parts may be repeated, or mixed with those of a stale writer."""

    def __init__(self) -> None:
        self._unfinished: dict[tuple[bytes, bytes], dict[int, bytes]] = {}

    def add(self, key: bytes | None, value: bytes | None, headers: Headers) -> Joined | None:
        """The message that this record completes, if any. Raises ValueError for a record that `split` did not make."""
        if key is None or value is None:
            raise ValueError("it has no key or no value")
        name = dict(headers).get("update", key)
        run, _, seq = name.decode().rpartition("/")
        index, count = _part(headers)
        parts = self._unfinished.setdefault((key, name), {})
        parts[index] = value
        if len(parts) < count:
            if len(self._unfinished) > _MOST_UNFINISHED:
                del self._unfinished[next(iter(self._unfinished))]
            return None
        del self._unfinished[key, name]
        return Joined(
            run, int(seq), b"".join(part for _, part in sorted(parts.items())), "" if name == key else key.decode()
        )


def _part(headers: Headers) -> tuple[int, int]:
    index, count = dict(headers).get("part", b"0/1").split(b"/")
    return int(index), int(count)
