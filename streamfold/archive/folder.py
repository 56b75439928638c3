"""The folder, on a disk or in a bucket, that holds an archive and what was made beside it."""

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal

from streamfold.archive.format.disk import DRAFT, Disk
from streamfold.archive.format.files import STORE, FileStore, files_of
from streamfold.archive.format.growing import DAMAGED, WHOLE
from streamfold.archive.format.journal import partitions
from streamfold.archive.format.place import bucket_at
from streamfold.archive.format.rocks_folder import RocksFolder, holds_records, rocks_files
from streamfold.archive.format.roots import ROOTS, numbered
from streamfold.archive.format.spares import bad_copies
from streamfold.archive.format.trash import GRACE
from streamfold.archive.write import migration
from streamfold.archive.write.writer import Writer, writers_of
from streamfold.errors import ArchiveError, DamageError, SettingError

#: What a writer does about an archive that is already there.
Existing = Literal["refuse", "append", "overwrite"]

CLUSTERS, CELLS, REJECTED, REPORT = BESIDE = "clusters.jsonl", "cells.msgpack", "rejected.jsonl", "report.html"


def existing_policy(append: bool, overwrite: bool) -> Existing:
    if append and overwrite:
        raise SettingError("Choose one of append and overwrite.")
    return "append" if append else "overwrite" if overwrite else "refuse"


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path):
            raise SettingError("The folder's name is empty. Give . for the current one.")
        self.place = bucket_at(os.fspath(path)) or Disk(Path(path).expanduser())
        #: The path or the URL, as it is shown.
        self.path = str(self.place)

    def path_of(self, name: str) -> str:
        return os.path.join(self.path, name)

    @property
    def exists(self) -> bool:
        """Whether it holds an archive, whole or damaged."""
        return bool(numbered(self.place.listing(ROOTS)) or self._is_format_1 or FileStore(self.place).chunk_files())

    def read(self, *, skip_damaged: bool = False) -> FileStore | RocksFolder:
        store = FileStore(self.place)
        if store.load(pin=True):
            return store
        if not self._is_format_1:
            self._require_no_chunks(store)
            raise ArchiveError(f"There is no archive in {self.path}. `streamfold run` or `streamfold pull` makes one.")
        assert isinstance(self.place, Disk)
        old = RocksFolder(self.place.file(STORE))
        if store.load(pin=True):  # it was migrated meanwhile
            old.close()
            return store
        if old.doubt and not skip_damaged:
            old.close()
            raise DamageError(
                f"{old.doubt}, and its newest tuples may be lost. --skip-damaged (skip_damaged=True) reads what is "
                "left, and `streamfold run --append` with the same files adds what is missing."
            )
        return old

    def write(self, existing: Existing = "refuse", *, shared: bool = False) -> FileStore:
        """Become the folder's writer. Nothing is deleted before that, and never a file that is not ours.

        A `shared` writer is one of several, each with its own partition: it waits for the lock, and does not tidy up.
        """
        store = FileStore(self.place)
        if not self.exists:
            self._require_vacant()
        elif isinstance(self.place, Disk) and self._is_format_1 and not numbered(self.place.listing(ROOTS)):
            self._require_replaceable(self.place, existing)
        with ExitStack() as stack:
            stack.callback(store.close)
            store.lock(wait=shared)
            self._load(store, existing)
            if store.root.checkpoints and existing == "refuse":
                raise self.refusal()
            if not shared:
                self._mend(store)
            stack.pop_all()
        return store

    def files_beside(self) -> list[str]:
        """The updates, cells, rejects and report, with their parts and any copies that were set aside."""
        return [name for name in self.place.names() if name.startswith(BESIDE) and _is_ours(name)]

    def drop_set_aside(self) -> None:
        if isinstance(self.place, Disk):
            shutil.rmtree(self.place.file(migration.SET_ASIDE), ignore_errors=True)

    def refusal(self) -> ArchiveError:
        return ArchiveError(
            f"{self.path} holds an archive already. Choose another folder, "
            "add to it with --append (append=True), or replace it with --overwrite (overwrite=True)."
        )

    @property
    def _is_format_1(self) -> bool:
        return isinstance(self.place, Disk) and holds_records(self.place.file(STORE))

    def _load(self, store: FileStore, existing: Existing) -> None:
        place, replace = self.place, existing == "overwrite"
        try:
            found = store.load()
        except DamageError:
            if not replace:
                raise
            found = True
        with ExitStack() as stack:
            if not found and isinstance(place, Disk) and self._is_format_1:
                stack.enter_context(migration.rocks_lock(place.file(STORE)))
                if not replace:
                    migration.migrate(place, store)
            elif not found and not replace:
                self._require_no_chunks(store)
            if replace or store.root.number < 0:
                store.clear()
                self.drop_set_aside()
            if not store.root.checkpoints:
                place.delete(self.files_beside())
            if isinstance(place, Disk):
                migration.remove_rocks(place)

    def _require_replaceable(self, disk: Disk, existing: Existing) -> None:
        """Opening it refuses another program's database."""
        with suppress(DamageError), RocksFolder(disk.file(STORE)) as old:
            if existing == "refuse" and next(partitions(old), None) is not None:
                raise self.refusal()

    def _require_no_chunks(self, store: FileStore) -> None:
        if store.chunk_files() and not store.load():
            raise DamageError(f"{self.path_of(ROOTS)} has lost both copies of the list of the archive's sections.")

    def _require_vacant(self) -> None:
        """What a writer leaves that dies before its first root does not count."""
        place = self.place
        left = {f"{STORE}/{file.name}" for file in rocks_files(place.file(STORE))} if isinstance(place, Disk) else set()
        taken = [STORE for name in place.listing(STORE) if name not in left and not name.startswith(ROOTS)]
        if (taken := taken or self.files_beside()) and not self.exists:
            raise ArchiveError(
                f"{self.path_of(taken[0])} is there already, and is not part of an archive. Choose another folder."
            )

    def tidy(self, store: FileStore, writers: Sequence[Writer], *, at_once: bool = False) -> None:
        """Throw away what earlier writers of these partitions left in the middle of a commit.

        In a bucket, recent files may be on their way to a commit. `at_once` takes them too, and fences their writer.
        """
        if isinstance(self.place, Disk):
            self.place.drop_unfinished(STORE)
        files = store.chunk_files([writer.journal.partition for writer in writers])
        if files and self.place.remote and not at_once:
            newest = max(listed.modified for listed in files.values())
            files = [name for name, listed in files.items() if listed.modified < newest - GRACE]
        keys = (key for writer in writers for blob in writer.blobs() for key in blob.chunk_keys())
        if strays := set(files).difference(name for key in keys for name in files_of(key)):
            store.apply(*(writer.commit() for writer in writers), strays=strays)

    def _mend(self, store: FileStore) -> None:
        writers = writers_of(store)
        for name, data in bad_copies(store, (blob for writer in writers for blob in writer.own_blobs())):
            self.place.replace(name, data)
        if not writers and not self.place.remote:
            self.place.delete(list(store.chunk_files()))
        self.tidy(store, writers)


def _is_ours(name: str) -> bool:
    ending = next(name.removeprefix(start) for start in BESIDE if name.startswith(start))
    return ending in ("", DAMAGED, DRAFT, WHOLE) or (len(ending) == 7 and ending[1:].isdigit())
