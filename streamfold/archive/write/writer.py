"""The one writer of a partition: each change to its sections, as a commit for the host to store."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import msgspec
from msgspec.structs import replace

from streamfold.archive.format.journal import Blob, Journal, partitions
from streamfold.archive.format.manifest import Entry, Manifest, Page, Position
from streamfold.archive.format.store import Commit, Store
from streamfold.archive.format.stored import StoredSection
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write import retention
from streamfold.archive.write.sealing import Sealed
from streamfold.errors import DamageError
from streamfold.factors.compaction.planning import plan
from streamfold.factors.settings import FactorSettings

#: From a position up to but not including another.
Gap = tuple[Position, Position]


class _State(msgspec.Struct, omit_defaults=True):
    root: Page
    position: Position
    settings: dict[str, Any]
    notes: dict[str, Any]
    attached: Blob | None = None
    gaps: list[Gap] = []


class Writer:
    """Loads a partition's checkpoint. The host stores each commit before it asks for the next, or drops the writer."""

    def __init__(self, store: Store, partition: int, settings: FactorSettings | None = None) -> None:
        self.journal = Journal(store, partition)
        state = _State(Page(), Position(0), {}, {})
        if self.journal.state is not None:
            state = msgspec.msgpack.decode(self.journal.state, type=_State)
        try:
            self._manifest = Manifest(self.journal, state.root)
        except DamageError as error:
            raise DamageError(f"The list of partition {partition}'s sections is damaged: {error}.") from None
        #: All tuples before this position are stored. A host that skips messages moves it on.
        self.position = state.position
        #: Those given, or else those that the partition was last written with.
        self.settings = settings or FactorSettings.stored(state.settings)
        #: Whatever small values the host wants back after a restart. Each commit stores them.
        self.notes = state.notes
        #: What the host wants back, and is too large to be stored with each commit.
        self.attached = state.attached
        #: Ranges before `position` that were never read, and that a backfill may fill. No section spans one.
        self.gaps = state.gaps
        self._refused: set[tuple[bytes, ...]] = set()

    @property
    def entries(self) -> Sequence[Entry]:
        return self._manifest.entries

    @property
    def totals(self) -> tuple[int, int]:
        """The tuples and the bytes of all its sections."""
        return self._manifest.tuples, self._manifest.size

    def own_blobs(self) -> list[Blob]:
        """Those that hold its state, and no section."""
        return [*filter(None, (self.journal.head, self.attached)), *self._manifest.pages]

    def blobs(self) -> list[Blob]:
        return [*self.own_blobs(), *(blob for entry in self.entries for blob in entry.blobs)]

    def attach(self, data: bytes | None) -> None:
        if self.attached:
            self.journal.drop(self.attached)
        self.attached = None if data is None else self.journal.put(data)

    def copy(self, stored: StoredSection) -> Entry:
        """Stage a section of another store, for `rewrite` to list."""
        return stored.entry.with_blobs([self.journal.put(blob.read(stored.store)) for blob in stored.entry.blobs])

    def stored(self, entries: Sequence[Entry]) -> list[StoredSection]:
        return [StoredSection(self.journal.store, self.journal.partition, entry) for entry in entries]

    def append(self, sealed: Sealed | None, then: Position | None = None) -> Commit:
        """Add a section, and move the position past it, or on to `then`."""
        if sealed:
            self._manifest.append(self._put(sealed))
            self.position = sealed.extent.last.following
        self.position = then or self.position
        return self.commit()

    def append_copy(self, stored: StoredSection) -> Commit:
        """`append` a section of another store."""
        self._manifest.append(self.copy(stored))
        return self.append(None, stored.entry.extent.last.following)

    def runs(
        self,
        kept_for: ArchiveSettings,
        settings: FactorSettings | None = None,
        *,
        on_request: bool = False,
        paused: bool = False,
    ) -> Iterator[list[StoredSection]]:
        """The runs of sections that are worth compacting now: give each to `resealing.merge`, then to `replace`."""
        groups = [list(group) for _, group in groupby(self.entries, key=self._kind)]
        for entries in groups:
            outlines, followed = [entry.extent.outline for entry in entries], entries is not groups[-1]
            for span in plan(
                outlines, settings or self.settings, on_request=on_request, followed=followed, paused=paused
            ):
                for run in _within_retention(entries[span.start : span.stop], kept_for):
                    if on_request or _keys(run) not in self._refused:
                        yield self.stored(run)

    def replace(self, run: Sequence[StoredSection], merged: Sealed | None) -> Commit | None:
        """Put `merged` in the place of `run`, unless there is none or the run has changed since it was planned."""
        keys, entries = _keys([stored.entry for stored in run]), self._manifest.entries
        if merged is None:
            self._refused.add(keys)
            return None
        start = next((i for i in reversed(range(len(entries))) if entries[i].key == keys[0]), len(entries))
        if _keys(entries[start : start + len(keys)]) != keys:
            return None
        return self.rewrite([*entries[:start], self._put(merged), *entries[start + len(keys) :]])

    def stage(self, sealed: Sealed, old: Entry) -> Entry:
        """A section to list in the place of `old`. It keeps that range of positions, which still counts as read."""
        return replace(self._put(sealed), extent=replace(sealed.extent, first=old.extent.first, last=old.extent.last))

    def swap(self, old: Entry, new: Sealed | None) -> Commit:
        """Put `new`, or nothing, in the place of `old`."""
        at, entries = [entry.key for entry in self.entries].index(old.key), list(self.entries)
        entries[at : at + 1] = [self.stage(new, old)] if new else []
        return self.rewrite(entries)

    def insert(self, sealed: Sealed | None) -> Commit:
        """Add a section in a gap."""
        entries = [*self.entries, *([self._put(sealed)] if sealed else [])]
        return self.rewrite(sorted(entries, key=lambda entry: entry.extent.first))

    def expire(self, kept_for: ArchiveSettings, now: int | None = None) -> Commit | None:
        """Drop the sections that retention no longer keeps, if there are any. `now` is in microseconds."""
        gone = set(_keys(retention.expired(self.entries, kept_for, now)))
        return self.rewrite([entry for entry in self.entries if entry.key not in gone]) if gone else None

    def rewrite(self, entries: Sequence[Entry]) -> Commit:
        """Make `entries`, whose blobs are stored or staged, the partition's sections. The others are deleted."""
        remaining = set(_keys(entries))
        for entry in self.entries:
            if entry.key not in remaining:
                for blob in entry.blobs:
                    self.journal.drop(blob)
        self._manifest.replace(entries)
        self._refused = {keys for keys in self._refused if remaining.issuperset(keys)}
        return self.commit()

    def commit(self) -> Commit:
        """A checkpoint of things as they stand."""
        settings = msgspec.structs.asdict(self.settings)
        state = _State(self._manifest.save(), self.position, settings, self.notes, self.attached, self.gaps)
        return self.journal.commit(msgspec.msgpack.encode(state))

    def _kind(self, entry: Entry) -> tuple[int, int, int]:
        """Only sections of one kind can be merged."""
        return entry.extent.profile, entry.extent.promise, bisect_right(self.gaps, (entry.extent.first,))

    def _put(self, sealed: Sealed) -> Entry:
        return Entry(sealed.extent, *map(self.journal.put, (sealed.summary, sealed.factors, sealed.columns)))


def writers_of(store: Store) -> list[Writer]:
    """One for each partition that the store has, in order."""
    return [Writer(store, partition) for partition in partitions(store)]


def _keys(entries: Sequence[Entry]) -> tuple[bytes, ...]:
    return tuple(entry.key for entry in entries)


def _within_retention(run: list[Entry], kept_for: ArchiveSettings) -> Iterator[list[Entry]]:
    """`run`, or those of its halves, quarters and so on that retention lets be merged."""
    if len(run) == 1 or retention.may_merge(run, kept_for):
        yield run
    else:
        for half in (run[: len(run) // 2], run[len(run) // 2 :]):
            if len(half) > 1:
                yield from _within_retention(half, kept_for)
