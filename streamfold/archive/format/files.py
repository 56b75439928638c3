"""A store of plain files, in a folder or a bucket: a file for each chunk, and a root that makes a commit count."""

from __future__ import annotations

import os
import re
import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime

from streamfold.archive.format.disk import Disk
from streamfold.archive.format.journal import has_spare, is_checkpoint, partition_of
from streamfold.archive.format.place import Listed, Place
from streamfold.archive.format.roots import ROOTS, SPARE, Root, Written, numbered, root_names
from streamfold.archive.format.store import ByteRange, Commit, Record, WritableStore
from streamfold.archive.format.trash import Trash
from streamfold.errors import ArchiveError, DamageError

STORE = "store"
_CHUNK_FILE = re.compile(rf"{STORE}/\d{{5,}}/[0-9a-z-]+(\{SPARE})?")
_TRIES = 50
#: A long-lived writer empties the trash once in so many commits.
_EMPTY_EVERY = 32


class Superseded(ArchiveError):
    """Another writer has changed the archive since this one read it."""


class FileStore(WritableStore):
    """It shows the archive as it was when it was opened, and as its own commits have changed it since.

    A writer holds the lock of a folder. In a bucket, writers race to create the next root, and the loser is refused if
    the winner changed a partition that it means to change.
    """

    def __init__(self, place: Place) -> None:
        self.place, self.remote = place, place.remote
        #: Its number is -1 until there is one.
        self.root = Root(-1)
        #: What the next root will change in what is said of the files beside the archive.
        self.beside: dict[str, Written] = {}
        #: The erasures that the next root will add.
        self.new_erasures: list[bytes] = []
        self._committed: set[int] = set()
        self._trash = Trash(place)
        self._now: datetime | None = None
        self._held: list[weakref.finalize] = []

    def lock(self, *, wait: bool = False) -> None:
        if isinstance(self.place, Disk):
            self._held.append(weakref.finalize(self, os.close, self.place.lock(f"{ROOTS}/lock", wait=wait)))

    def load(self, *, pin: bool = False) -> bool:
        """Take the newest root; False if there is none. With `pin`, a writer on the same disk spares what it needs."""
        listed = self._roots()
        for _ in range(_TRIES):
            if not listed:
                return False
            number = max(numbered(listed).values())
            for name in root_names(number):
                if pin and isinstance(self.place, Disk) and (file := self.place.pin(name)):
                    self._held.append(weakref.finalize(self, file.close))
                if root := Root.from_bytes(self.place.get(name)):
                    self.root = root
                    return True
            if listed == (listed := self._roots()):
                self.root = Root(number)
                raise DamageError(f"Both copies of {self.place}/{root_names(number)[0]} are damaged.")
        raise ArchiveError(f"{self.place} changes too quickly to be opened. Try again.")

    def get(self, key: bytes) -> bytes | None:
        if is_checkpoint(key):
            return dict(self.root.checkpoints.values()).get(key)
        found = self.place.get(file_of(key))
        # A missing chunk is damage only if no later commit can have deleted it.
        if found is None and not has_spare(key):
            self.require_current(partition_of(key))
        return found

    def get_spare(self, key: bytes) -> bytes | None:
        if (found := self.place.get(file_of(key) + SPARE)) is None:
            self.require_current(partition_of(key))
        return found

    def get_ranges(self, key: bytes, ranges: Sequence[ByteRange]) -> list[bytes]:
        if (found := self.place.get_ranges(file_of(key), ranges)) is None:
            self.require_current(partition_of(key))
        return found or [b""] * len(ranges)

    def keys(self, start: bytes, stop: bytes) -> Iterator[bytes]:
        """Only checkpoints: listing the chunks would take longer as the archive grows."""
        return iter(sorted(key for key, _ in self.root.checkpoints.values() if start <= key < stop))

    def stage(self, chunks: Iterable[Record]) -> None:
        """Store chunks ahead of the commit that will name them."""
        self.place.put([(name, value) for key, value in chunks for name in files_of(key)])

    def unstage(self, keys: Iterable[bytes]) -> None:
        self.place.delete([name for key in keys for name in files_of(key)])

    def apply(self, *commits: Commit, strays: Collection[str] = ()) -> None:
        """All of them or none. `strays` are files to throw away with their garbage."""
        self.stage(chunk for commit in commits for chunk in commit.chunks)
        garbage = [key for commit in commits for key in commit.garbage]
        changed = {commit.partition: commit.checkpoint for commit in commits}
        for _ in range(_TRIES):
            current = {key for partition, (key, _) in self.root.checkpoints.items() if partition in changed}
            if current != set(filter(is_checkpoint, garbage)):
                break
            names = [name for key in garbage if not is_checkpoint(key) for name in files_of(key)]
            if self._advance(self.root, changed, [*names, *strays]):
                return
            self.load()
        raise self._superseded()

    def clear(self) -> None:
        """Begin an empty archive, in the place of whatever is there."""
        if not self._advance(Root(self.root.number), {}, list(self.chunk_files())):
            raise self._superseded()

    def chunk_files(self, partitions: Sequence[int] | None = None) -> dict[str, Listed]:
        """Of these partitions, or all; but not those in the trash."""
        folders = [STORE] if partitions is None else [f"{STORE}/{partition:05}" for partition in partitions]
        listed = {name: each for folder in folders for name, each in self.place.listing(folder).items()}
        discarded = self._trash.contents()
        return {name: listed[name] for name in filter(_CHUNK_FILE.fullmatch, listed) if name not in discarded}

    def empty_trash(self, *, at_once: bool = False) -> None:
        """`at_once` does not wait for readers."""
        if at_once or self._now:
            self._trash.empty(None if at_once else self._now)

    def require_current(self, partition: int | None = None) -> None:
        """Raises if another writer has committed to the partition; by default, to any that this one has."""
        newest = FileStore(self.place)
        for each in (self._committed if partition is None else [partition]) if newest.load() else ():
            if newest.root.checkpoints.get(each) != self.root.checkpoints.get(each):
                raise self._superseded()

    def close(self) -> None:
        for let_go in self._held:
            let_go()

    def __enter__(self) -> FileStore:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                self.empty_trash()
        finally:
            self.close()

    def _advance(self, base: Root, changed: dict[int, Record], unreachable: list[str]) -> bool:
        erasures = list(dict.fromkeys([*base.erasures, *self.new_erasures]))
        root = Root(base.number + 1, base.checkpoints | changed, base.beside | self.beside, erasures)
        (name, spare), data = root_names(root.number), root.to_bytes()
        if not self.place.create(name, data):
            return False
        listed = self._roots()
        numbers = numbered(listed)
        if max(numbers.values()) > root.number:
            # Either the number had been used and freed before, or another writer has built on this root already.
            self.load()
            if not changed or not changed.items() <= self.root.checkpoints.items():
                return False
            root = self.root
        else:
            self.place.replace(spare, data)
        self.root, self._now = root, max(each.modified for each in listed.values())
        self.beside, self.new_erasures = {}, []
        self._committed |= changed.keys()
        self._trash.add(numbers.get(name, root.number), unreachable, [n for n in numbers if numbers[n] < root.number])
        if root.number % _EMPTY_EVERY == 0:
            self.empty_trash()
        return True

    def _roots(self) -> dict[str, Listed]:
        listed = self.place.listing(ROOTS)
        return {name: listed[name] for name in numbered(listed)}

    def _superseded(self) -> Superseded:
        return Superseded(f"Another process has changed {self.place} since it was opened here. Try again.")


def file_of(key: bytes) -> str:
    partition, _, rest = key.decode().split("/", 2)
    return f"{STORE}/{partition}/{rest.replace('/', '-')}"


def files_of(key: bytes) -> list[str]:
    return [file_of(key), file_of(key) + SPARE] if has_spare(key) else [file_of(key)]
