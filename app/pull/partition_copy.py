"""One partition of a pulled copy: from the changelog's records to a commit of the copy's own."""

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import msgspec

from streamfold.archive.erasure.cleaning import Cleaning
from streamfold.archive.erasure.matching import erasures_in, reaching
from streamfold.archive.erasure.record import Erasure
from streamfold.archive.format.files import FileStore
from streamfold.archive.format.journal import pack, unpack
from streamfold.archive.format.manifest import Entry
from streamfold.archive.format.store import Commit
from streamfold.archive.format.stored import StoredSection
from streamfold.archive.write.repair import damaged_in
from streamfold.archive.write.writer import Writer
from streamfold.errors import ArchiveError, DamageError

from .changelog_view import ChangelogView
from .staging import Staging
from .upstream import Bucket, sections_of


@dataclass(frozen=True)
class Selection:
    #: In microseconds, from `start` up to but not including `end`.
    start: int | None = None
    end: int | None = None
    #: Drop from the copy what Kafka no longer has, and what is outside the times.
    mirror: bool = False
    #: Only follow the checkpoints.
    nothing: bool = False
    #: Fetch again the sections that are damaged in the copy.
    repair: bool = False

    def wants(self, entry: Entry) -> bool:
        times = entry.extent.times
        if times is None or self.nothing:
            return not self.nothing
        return (self.start is None or times.last >= self.start) and (self.end is None or times.first < self.end)


class _Mark(msgspec.Struct, omit_defaults=True):
    """What the copy remembers of the changelog, in the notes of its checkpoint."""

    #: The offset of the last checkpoint that was copied. No later commit has a chunk before it.
    offset: int = 0
    #: All tuples before this offset of the source were in the archive then.
    stored: int = 0
    #: The content of each section from which the copy erased tuples before the workers did, and of what was left.
    cleaned: dict[int, int | None] = {}


class PartitionCopy:
    """Give `view` the records from `resume` on, until `settle` is true; then apply `commit`."""

    def __init__(self, store: FileStore, partition: int, selection: Selection, extent: range, bucket: Bucket) -> None:
        self.writer = Writer(store, partition)
        self.mark = self._before = msgspec.convert(self.writer.notes.get("changelog", {}), _Mark)
        #: Where to read from next.
        self.resume = self.mark.offset
        self.staging = Staging(store)
        self._pages: dict[bytes, bytes] = {}
        with suppress(DamageError):
            self._pages = unpack(self.writer.attached.read(store), dict[bytes, bytes]) if self.writer.attached else {}
        self.view = ChangelogView(partition, self.staging, self._pages)
        self._store, self._selection, self._bucket = store, selection, bucket
        self._from_start = self.resume <= extent.start
        self._held = {entry.content: entry for entry in self.writer.entries}
        for stored in damaged_in(self.writer, [range(2**62)]) if selection.repair else ():
            del self._held[stored.entry.content]
        #: The application's side, once it is settled.
        self.upstream: Writer | None = None
        self.upstream_sections: Sequence[StoredSection] = ()
        self._entries = list(self.writer.entries)
        self._new: dict[int, StoredSection] = {}

    def settle(self, extent: range) -> bool:
        """Whether all that the newest checkpoint lists was read. If not, read on from `resume`, to the new end.

        A record is missing if an earlier pull passed over it, or Kafka cleaned it away, for a newer commit, meanwhile.
        """
        if self.view.accounted_for:
            if (
                self.view.checkpoint is None
                and self._from_start
                and not extent.start
                and (self.view.begun or not extent)
            ):
                return True
            if self.view.checkpoint and (upstream := self.view.load()):
                if (sections := sections_of(upstream, self._bucket)) is None:
                    self.resume = extent.stop
                    return False
                if self.adopt(upstream, sections):
                    return True
        self.resume, self._from_start = extent.stop if self._from_start else 0, True
        return False

    def commit(self, *, always: bool = False) -> Commit | None:
        """None if nothing has changed."""
        erasures = erasures_in(self._store)
        entries = [own for entry in self._entries if (own := self._own(entry, erasures))]
        self.staging.clear()
        if (self.mark, entries) == (self._before, self.writer.entries) and not always:
            return None
        if self.view.pages != self._pages:
            self.writer.attach(pack(self.view.pages) if self.view.pages else None)
        self.writer.notes["changelog"] = self.mark
        return self.writer.rewrite(entries)

    def adopt(self, upstream: Writer, sections: Sequence[StoredSection]) -> bool:
        """Choose the copy's next sections from these. False if the changelog's have not all been read."""
        offered, cleaned = [], {}
        for entry in (stored.entry for stored in sections):
            left = self._before.cleaned.get(entry.content, entry.content)
            if left != entry.content and (left is None or left in self._held):
                cleaned[entry.content] = left
            if left is not None:
                offered.append(self._held.get(left, entry))
        entries = _reconciled(self.writer.entries, offered, self._selection)
        wanted = {entry.content for entry in entries} - self._held.keys()
        new = {stored.entry.content: stored for stored in sections if stored.entry.content in wanted}
        blobs = (blob for stored in new.values() if stored.store is self.view for blob in stored.entry.blobs)
        if not all(key in self.staging for blob in blobs for key in blob.chunk_keys()):
            return False
        self._entries, self._new, self.mark = entries, new, _Mark(self.view.offset, upstream.position.offset, cleaned)
        self.upstream, self.upstream_sections = upstream, sections
        self.writer.settings, self.writer.position = upstream.settings, upstream.position
        return True

    def _own(self, entry: Entry, erasures: Sequence[Erasure]) -> Entry | None:
        if (stored := self._new.get(entry.content)) is None:
            return self._held.get(entry.content, entry)
        if erasures := reaching(erasures, stored.partition, entry.extent.first.offset):
            (cleaning := Cleaning(stored, erasures)).work()
            if cleaning.changed:
                own = cleaning.left and self.writer.stage(cleaning.left, entry)
                self._store.stage(self.writer.journal.take_chunks())
                self.mark.cleaned[entry.content] = own and own.content
                return own
        if stored.store is self.view:
            return entry.with_blobs([self.staging.keep(blob) for blob in entry.blobs])
        own = self.writer.copy(stored)
        self._store.stage(self.writer.journal.take_chunks())
        self._bucket.fetched += entry.size
        return own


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
