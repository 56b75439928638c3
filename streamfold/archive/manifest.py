"""The list of a partition's sections, kept as a tree of pages so that a commit rewrites only the pages that changed."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import xxhash

from streamfold.archive.journal import Blob, Journal, pack, unpack
from streamfold.factors.outline import Outline

_PAGE_ITEMS = 32


class Position(NamedTuple):
    """A place in a source partition: a message's offset, and a row in that message."""

    offset: int
    row: int = 0


class Times(NamedTuple):
    """Event times in microseconds since 1970."""

    first: int
    median: int
    last: int


class Extent(msgspec.Struct, frozen=True, array_like=True):
    """What is known of a section without reading it."""

    outline: Outline
    first: Position
    last: Position
    times: Times | None
    #: A hash of the section's profile. Only sections that share one can be merged.
    profile: int


class Entry(msgspec.Struct, frozen=True, array_like=True):
    extent: Extent
    summary: Blob
    factors: Blob
    kept: Blob

    @property
    def key(self) -> bytes:
        """Names the section for good: a compacted section gets a new key."""
        return self.summary.key

    @property
    def blobs(self) -> tuple[Blob, Blob, Blob]:
        return self.summary, self.factors, self.kept

    @property
    def tuples(self) -> int:
        return self.extent.outline.tuples

    @property
    def size(self) -> int:
        return sum(blob.size for blob in self.blobs)


class Page(msgspec.Struct, frozen=True, omit_defaults=True):
    entries: Sequence[Entry] = ()
    pages: Sequence[Blob] = ()


class Manifest:
    def __init__(self, journal: Journal, root: Page) -> None:
        self._journal = journal
        #: Each stored page, by the keys of its items.
        self._stored: dict[tuple[bytes, ...], Blob] = {}
        self.entries: list[Entry] = list(self._read(root))

    def save(self) -> Page:
        """Stage the pages that have changed, drop those that they replace, and return the root."""
        old, self._stored = self._stored, {}
        items: list[Any] = self.entries
        field = "entries"
        while len(items) > _PAGE_ITEMS:
            pages = []
            for group in _groups(items):
                keys = tuple(item.key for item in group)
                self._stored[keys] = old.pop(keys, None) or self._journal.put(pack(Page(**{field: group})))
                pages.append(self._stored[keys])
            items, field = pages, "pages"
        for blob in old.values():
            self._journal.drop(blob)
        return Page(**{field: items})

    def _read(self, page: Page) -> Iterator[Entry]:
        yield from page.entries
        for blob in page.pages:
            child = unpack(blob.read(self._journal.store), Page)
            self._stored[tuple(item.key for item in (*child.entries, *child.pages))] = blob
            yield from self._read(child)


def _groups(items: list[Any]) -> Iterator[list[Any]]:
    """Cut where an item's key hashes to a multiple of the page size: a change then moves no cut elsewhere."""
    start = 0
    for end, item in enumerate(items, 1):
        if end == len(items) or xxhash.xxh3_64_intdigest(item.key) % _PAGE_ITEMS == 0:
            yield items[start:end]
            start = end
