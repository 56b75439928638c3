"""The folder that holds an archive and what was made beside it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from streamfold.archive.format.journal import is_foreign, partitions
from streamfold.archive.format.rocks import RocksStore
from streamfold.errors import ArchiveError, SettingError

#: What a writer does about an archive that is already there.
Existing = Literal["refuse", "append", "overwrite"]


def existing_policy(append: bool, overwrite: bool) -> Existing:
    if append and overwrite:
        raise SettingError("Choose one of append and overwrite.")
    return "append" if append else "overwrite" if overwrite else "refuse"


@dataclass(frozen=True)
class Folder:
    path: Path

    @staticmethod
    def at(path: str | os.PathLike[str]) -> "Folder":
        if not os.fspath(path):
            raise SettingError("The folder's name is empty. Give . for the current one.")
        return Folder(Path(path).expanduser())

    @property
    def store(self) -> Path:
        return self.path / "store"

    @property
    def clusters(self) -> Path:
        return self.path / "clusters.jsonl"

    @property
    def cells(self) -> Path:
        return self.path / "cells.msgpack"

    @property
    def rejected(self) -> Path:
        return self.path / "rejected.jsonl"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def exists(self) -> bool:
        return (self.store / "CURRENT").exists()

    def read(self) -> RocksStore:
        if not self.exists:
            raise ArchiveError(f"There is no archive in {self.path}. `streamfold run` or `streamfold pull` makes one.")
        store = RocksStore(self.store)
        if store.has_families or is_foreign(store):
            store.close()
            raise ArchiveError(f"{self.store} is another program's database, not an archive. Choose another folder.")
        return store

    def write(self, existing: Existing = "refuse") -> RocksStore:
        """Take the folder's one write lock. Nothing is deleted before that, and never a file that is not ours."""
        beside = (self.clusters, self.cells, self.rejected, self.report)
        taken = next((path for path in (self.store, *beside) if path.exists() and not _empty(path)), None)
        if self.exists:
            # Merely opening another program's database for writing would change its files.
            self.read().close()
        elif taken:
            raise ArchiveError(f"{taken} is there already, and is not part of an archive. Choose another folder.")
        try:
            self.store.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ArchiveError(f"Cannot write an archive to {self.path}: {error.strerror}.") from None
        store = RocksStore(self.store, writable=True)
        holds_tuples = next(partitions(store), None) is not None
        if holds_tuples and existing == "refuse":
            store.close()
            raise self.refusal()
        if existing == "overwrite" or not holds_tuples:
            store.write([], list(store.keys(b"", b"\xff")))
            store.reclaim()
            for path in beside:
                path.unlink(missing_ok=True)
        return store

    def refusal(self) -> ArchiveError:
        return ArchiveError(
            f"{self.path} holds an archive already. Choose another folder, "
            "add to it with --append (append=True), or replace it with --overwrite (overwrite=True)."
        )


def _empty(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())
