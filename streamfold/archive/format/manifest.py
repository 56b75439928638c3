"""The list of a partition's sections, kept as a tree of pages so that a commit rewrites only the pages that changed."""

import operator
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from typing import Any, NamedTuple

import msgspec
import xxhash

from streamfold.archive.format.journal import Blob, Journal, pack, unpack
from streamfold.archive.format.store import map_requests
from streamfold.factors.section.outline import Outline

_PAGE_ITEMS = 32
#: A slow stream commits a few tuples at a time. Its last provisional sections are listed in small pages that are
#: written once, so that the root stays small.
_RECENT_ITEMS, _MOST_RECENT = 3, 64


class Position(NamedTuple):
    """A place in a source partition: a message's offset, and a row in that message."""

    offset: int
    row: int = 0

    @property
    def reached(self) -> int:
        """The first offset of which no tuple lies before this place."""
        return self.offset + (self.row > 0)

    @property
    def following(self) -> "Position":
        """The place just after the tuple at this one."""
        return Position(self.offset, self.row + 1)


class Times(NamedTuple):
    """Event times in microseconds since 1970."""

    first: int
    median: int
    last: int


class Extent(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What is known of a section without reading it."""

    outline: Outline
    first: Position
    last: Position
    times: Times | None
    #: A hash of the section's profile. Only sections that share one can be merged.
    profile: int
    #: That of its records.
    format: int = 1
    #: A hash of the promise that it was stored under, which merged sections share too; 0 if that is to stay exact.
    promise: int = 0
    #: When its last tuple had arrived, in microseconds since 1970, if the host said.
    arrived: int | None = None


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    extent: Extent
    summary: Blob
    factors: Blob
    columns: Blob

    @property
    def key(self) -> bytes:
        """Names the section for good: a compacted section gets a new key."""
        return self.summary.key

    @property
    def blobs(self) -> tuple[Blob, Blob, Blob]:
        return self.summary, self.factors, self.columns

    @property
    def content(self) -> int:
        """The same for a copy of the section in another store."""
        return xxhash.xxh3_64_intdigest(b"".join(blob.checksum.to_bytes(8) for blob in self.blobs))

    def with_blobs(self, blobs: Sequence[Blob]) -> "Entry":
        return Entry(self.extent, *blobs)

    @property
    def tuples(self) -> int:
        return self.extent.outline.tuples

    @property
    def size(self) -> int:
        return sum(blob.size for blob in self.blobs)


class Page(msgspec.Struct, frozen=True, omit_defaults=True):
    entries: Sequence[Entry] = ()
    pages: Sequence[Blob] = ()
    #: In the root only: the pages of the provisional sections at the end, and the entries after those.
    recent: Sequence[Blob] = ()
    latest: Sequence[Entry] = ()


class _Level(NamedTuple):
    """The stored pages at one height of the tree: each one's blob, its items' keys, and where those end."""

    blobs: list[Blob]
    keys: list[tuple[bytes, ...]]
    ends: list[int]

    def add(self, blob: Blob, keys: tuple[bytes, ...]) -> None:
        self.blobs.append(blob)
        self.keys.append(keys)
        self.ends.append(self.end + len(keys))

    @property
    def end(self) -> int:
        return self.ends[-1] if self.ends else 0

    def cut(self, count: int) -> dict[tuple[bytes, ...], Blob]:
        """Remove the pages after the first `count`, and return them by their keys."""
        removed = dict(zip(self.keys[count:], self.blobs[count:], strict=True))
        del self.blobs[count:], self.keys[count:], self.ends[count:]
        return removed


class Manifest:
    """Appending an entry and saving takes the same time however many there are."""

    def __init__(self, journal: Journal, root: Page) -> None:
        self._journal = journal
        #: From the leaves up.
        self._levels: list[_Level] = []
        pages = [root]
        while blobs := [blob for page in pages for blob in page.pages]:
            pages = self._read(blobs)
            self._levels.insert(0, level := _Level([], [], []))
            for blob, page in zip(blobs, pages, strict=True):
                level.add(blob, _keys([*page.entries, *page.pages]))
        settled, recent = [entry for page in pages for entry in page.entries], self._read(root.recent)
        self._recent = {_keys(page.entries): blob for page, blob in zip(recent, root.recent, strict=True)}
        self.entries: list[Entry] = []
        self._saved = 0
        self.replace([*settled, *(entry for page in recent for entry in page.entries), *root.latest])
        #: So many of the first entries are as they were last saved in the tree.
        self._saved = len(settled)

    @property
    def pages(self) -> list[Blob]:
        return [blob for level in self._levels for blob in level.blobs] + list(self._recent.values())

    def append(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.tuples, self.size = self.tuples + entry.tuples, self.size + entry.size

    def replace(self, entries: Sequence[Entry]) -> None:
        same = takewhile(bool, map(operator.is_, self.entries, entries))
        self.entries, self._saved = list(entries), min(self._saved, sum(same))
        self.tuples, self.size = sum(entry.tuples for entry in entries), sum(entry.size for entry in entries)

    def save(self) -> Page:
        """Stage the pages that have changed, drop those that they replace, and return the root."""
        entries, start = self.entries, len(self.entries)
        while (
            start > (len(entries) - 1) // _MOST_RECENT * _MOST_RECENT >= 0
            and entries[start - 1].extent.outline.provisional
        ):
            start -= 1
        tree = self._save_tree(entries[:start], _PAGE_ITEMS if start == len(entries) else 1)
        stop = len(entries) - (len(entries) - start) % _RECENT_ITEMS
        old, self._recent = self._recent, {}
        for group in (entries[at : at + _RECENT_ITEMS] for at in range(start, stop, _RECENT_ITEMS)):
            self._recent[_keys(group)] = old.pop(_keys(group), None) or self._put(Page(group))
        for blob in old.values():
            self._journal.drop(blob)
        return msgspec.structs.replace(tree, recent=list(self._recent.values()) or (), latest=entries[stop:] or ())

    def _save_tree(self, items: list[Any], most: int) -> Page:
        """Its root has at `most` so many items."""
        old, self._levels, dropped = self._levels, [], []
        field, same, self._saved = "entries", min(self._saved, len(items)), len(items)
        while len(items) > most:
            self._levels.append(level := old.pop(0) if old else _Level([], [], []))
            same = bisect_left(level.ends, same)
            later = level.cut(same)
            for group in _groups(items[level.end :]):
                keys = _keys(group)
                blob = later.pop(keys, None) or self._put(Page(**{field: group}))
                level.add(blob, keys)
            dropped += later.values()
            items, field = level.blobs, "pages"
        for blob in chain(dropped, *(level.blobs for level in old)):
            self._journal.drop(blob)
        return Page(**{field: items})

    def _put(self, page: Page) -> Blob:
        return self._journal.put(pack(page), spare=True)

    def _read(self, blobs: Sequence[Blob]) -> list[Page]:
        store = self._journal.store
        return map_requests(store.remote, lambda blob: unpack(blob.read(store), Page), blobs)


def _keys(items: Sequence[Entry | Blob]) -> tuple[bytes, ...]:
    return tuple(item.key for item in items)


def _groups(items: list[Any]) -> Iterator[list[Any]]:
    """Cut where an item's key hashes to a multiple of the page size: a change then moves no cut elsewhere."""
    start = 0
    for end, item in enumerate(items, 1):
        if end == len(items) or xxhash.xxh3_64_intdigest(item.key) % _PAGE_ITEMS == 0:
            yield items[start:end]
            start = end
