"""One partition of a pulled copy: from the changelog's records to a commit of the copy's own.

Chunks are stored under the keys that the worker gave them, and count for nothing until the copy's checkpoint lists
their section. The worker's checkpoints are never stored, and its tombstones never touch what the copy lists.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import msgspec

from streamfold.archive.format.journal import is_checkpoint
from streamfold.archive.format.manifest import Entry
from streamfold.archive.format.rocks import RocksStore
from streamfold.archive.format.store import Commit, Record, Store
from streamfold.archive.write.writer import Writer
from streamfold.errors import ArchiveError

from ...tables.fencing import Logged, counts

#: With a time range, a larger chunk is stored only once it is known to be wanted, which takes a second reading.
_SMALL_BYTES = 16 * 1024


@dataclass(frozen=True)
class Selection:
    #: In microseconds, from `start` up to but not including `end`.
    start: int | None = None
    end: int | None = None
    #: Drop from the copy what Kafka no longer has, and what is outside the times.
    mirror: bool = False

    @property
    def is_all(self) -> bool:
        return self.start is None and self.end is None

    def wants(self, entry: Entry) -> bool:
        times = entry.extent.times
        if times is None:
            return True
        return (self.start is None or times.last >= self.start) and (self.end is None or times.first < self.end)


class _Mark(msgspec.Struct):
    """What the copy remembers of the changelog, in the notes of its checkpoint."""

    #: The offset of the last checkpoint that was copied. No later commit has a chunk before it.
    offset: int = 0
    #: The chunks of that checkpoint's head and pages, which later checkpoints build on.
    pages: list[bytes] = []
    #: All tuples before this offset of the source were in the archive then.
    stored: int = 0


class _Upstream(Store):
    """The store as the worker had it at one checkpoint. It notes which keys are asked for."""

    def __init__(self, store: RocksStore, checkpoint: Record) -> None:
        self._store = store
        self._checkpoint = checkpoint
        self.found: list[bytes] = []
        self.missing: set[bytes] = set()

    def get(self, key: bytes) -> bytes | None:
        if key == self._checkpoint[0]:
            return self._checkpoint[1]
        value = self._store.get(key)
        (self.missing.add if value is None else self.found.append)(key)
        return value

    def keys(self, start: bytes, stop: bytes) -> Iterator[bytes]:
        return iter([self._checkpoint[0]] if start <= self._checkpoint[0] < stop else [])


class PartitionCopy:
    """Give `add` the records from `resume` on, until `settle` is true or there are no more; then apply `commit`."""

    def __init__(self, store: RocksStore, partition: int, selection: Selection) -> None:
        self.writer = Writer(store, partition)
        self.mark = msgspec.convert(self.writer.notes.get("changelog", {}), _Mark)
        #: Where to read from next.
        self.resume = self.mark.offset
        self._store = store
        self._selection = selection
        self._entries = list(self.writer.entries)
        self._listed = set(_chunks(self._entries))
        self._before = self.mark.offset, self._entries
        self._held = self._listed | set(self.mark.pages)
        self._offsets: dict[bytes, int] = {}
        self._needed: set[bytes] = set()
        self._checkpoint: tuple[int, Record] | None = None

    def add(self, records: Sequence[Logged]) -> None:
        written, dead = {}, []
        for record in filter(counts, records):
            key, value = record.key or b"", record.value
            if is_checkpoint(key):
                if value is not None and record.offset >= (self._checkpoint or (self.mark.offset,))[0]:
                    self._checkpoint = record.offset, (key, value)
            elif value is None:
                if key in self._held and key not in self._listed and key not in self.mark.pages:
                    self._held.remove(key)
                    dead.append(key)
                self._offsets.pop(key, None)
            elif key not in self._held:
                self._offsets[key] = record.offset
                if self._selection.is_all or len(value) <= _SMALL_BYTES or key in self._needed:
                    self._held.add(key)
                    written[key] = value
        if written or dead:
            self._store.write(written.items(), dead)

    def settle(self, end: int) -> bool:
        """Whether the newest checkpoint before `end` is complete. If not, read again from `resume`, to the new end.

        A record is missing if it was passed over, or if Kafka cleaned it away, for a newer commit, during the reading.
        """
        if self._checkpoint is None:
            self.resume = end
            return False
        offset, checkpoint = self._checkpoint
        view = _Upstream(self._store, checkpoint)
        missing = view.missing
        try:
            upstream = Writer(view, self.writer.journal.partition)
        except ArchiveError:
            if not missing:
                raise
        else:
            entries = _reconciled(self.writer.entries, upstream.entries, self._selection)
            missing = set(_chunks(entries)) - self._held
            if not missing:
                self._entries, self.writer.settings, self.writer.position = (
                    entries,
                    upstream.settings,
                    upstream.position,
                )
                self.mark = _Mark(offset, view.found, upstream.position.offset)
                return True
        self._needed |= missing
        self.resume = min(self._offsets.get(key, 0) for key in missing)
        return False

    def commit(self, *, always: bool = False) -> Commit | None:
        """None if nothing has changed."""
        garbage = self._held - self._listed - set(_chunks(self._entries)) - set(self.mark.pages)
        if (self.mark.offset, self._entries) == self._before and not garbage and not always:
            return None
        self.writer.notes["changelog"] = self.mark
        commit = self.writer.rewrite(self._entries)
        return replace(commit, garbage=[*commit.garbage, *garbage])


def _reconciled(held: Sequence[Entry], upstream: Sequence[Entry], selection: Selection) -> list[Entry]:
    """The copy's next sections. Each tuple is in one of them, however either side has merged sections meanwhile."""
    if selection.mirror:
        return [entry for entry in upstream if selection.wants(entry)]
    firsts = [entry.extent.first for entry in upstream]
    chosen = {i for i, entry in enumerate(upstream) if selection.wants(entry)}
    expired = []
    for entry in held:
        first, last = entry.extent.first, entry.extent.last
        span = range(max(bisect_right(firsts, first) - 1, 0), bisect_right(firsts, last))
        overlapping = [i for i in span if upstream[i].extent.last >= first]
        if not overlapping:
            expired.append(entry)
        elif firsts[overlapping[0]] <= first and last <= upstream[overlapping[-1]].extent.last:
            chosen.update(overlapping)
        else:
            raise ArchiveError(
                f"This copy was compacted, and part of its section at offsets {first.offset} to {last.offset} has "
                "since expired in Kafka. Pull into a new folder, or add --mirror to drop what Kafka has dropped."
            )
    return sorted(chain(expired, (upstream[i] for i in chosen)), key=lambda entry: entry.extent.first)


def _chunks(entries: Sequence[Entry]) -> Iterator[bytes]:
    return (key for entry in entries for blob in entry.blobs for key in blob.chunk_keys())
