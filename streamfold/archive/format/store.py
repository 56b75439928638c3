"""What the stored format needs from a key-value mapping, and the mapping of an archive that stays in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

Record = tuple[bytes, bytes]


@dataclass(frozen=True)
class Commit:
    """One atomic change to a partition. It takes effect when its checkpoint is stored.

    A host that cannot write it all at once writes the chunks, then the checkpoint, and only then deletes the garbage.
    """

    partition: int
    chunks: list[Record]
    checkpoint: Record
    garbage: list[bytes]


class Store(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def keys(self, start: bytes, stop: bytes) -> Iterator[bytes]:
        """The keys from `start` up to but not including `stop`, in order."""
        ...


class WritableStore(Store, Protocol):
    def apply(self, commit: Commit) -> None: ...


class MemoryStore:
    def __init__(self) -> None:
        self.records: dict[bytes, bytes] = {}

    def get(self, key: bytes) -> bytes | None:
        return self.records.get(key)

    def keys(self, start: bytes, stop: bytes) -> Iterator[bytes]:
        return iter(sorted(key for key in self.records if start <= key < stop))

    def apply(self, commit: Commit) -> None:
        self.records.update([*commit.chunks, commit.checkpoint])
        for key in commit.garbage:
            self.records.pop(key, None)
