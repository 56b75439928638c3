"""What the stored format needs from a key-value mapping, and the mapping of an archive that stays in memory."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol, TypeVar

Record = tuple[bytes, bytes]
#: From a first byte up to but not including a last.
ByteRange = tuple[int, int]

_REQUESTS_AT_ONCE = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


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
    #: Whether each read is a request over the network.
    remote: bool = False
    #: Damage that may have hidden whole commits, so that what the store shows could be less than was stored.
    doubt: str | None = None

    def get(self, key: bytes) -> bytes | None: ...

    def get_spare(self, key: bytes) -> bytes | None:
        """A second copy of the record, if the store keeps one."""
        return None

    def get_ranges(self, key: bytes, ranges: Sequence[ByteRange]) -> list[bytes]:
        """Parts of a record. What is missing comes back short."""
        value = self.get(key) or b""
        return [value[start:stop] for start, stop in ranges]

    def keys(self, start: bytes, stop: bytes) -> Iterator[bytes]:
        """The keys from `start` up to but not including `stop`, in order."""
        ...


class WritableStore(Store, Protocol):
    def apply(self, commit: Commit, /) -> None: ...


def map_requests(remote: bool, job: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`job` of each item, in order: several at once if they wait for the network, as those of a `remote` store do."""
    if not remote or len(items) < 2:
        return list(map(job, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "request") as pool:
        return list(pool.map(job, items))


class MemoryStore(WritableStore):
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
