"""Turns a folder of format 1 into plain files, when it is first written to.

The files count from the moment that the first root is stored. Until then the RocksDB is the archive, untouched.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamfold.archive.format.disk import Disk
from streamfold.archive.format.files import STORE, FileStore
from streamfold.archive.format.journal import partitions
from streamfold.archive.format.rocks_folder import RocksFolder, rocks_files
from streamfold.archive.write.writer import Writer
from streamfold.errors import ArchiveError, DamageError

#: Where a damaged RocksDB is kept, since it may hold more than could be read.
SET_ASIDE = f"{STORE}/damaged"


def migrate(disk: Disk, store: FileStore) -> None:
    with RocksFolder(disk.file(STORE)) as old:
        commits, damaged = [], old.doubt is not None
        for partition in list(partitions(old)):
            try:
                source = Writer(old, partition)
            except DamageError:
                damaged = True
                continue
            for key in (key for entry in source.entries for blob in entry.blobs for key in blob.chunk_keys()):
                value = None
                with suppress(DamageError):
                    value = old.get(key)
                damaged |= value is None
                store.stage([] if value is None else [(key, value)])
            if source.journal.state is not None:
                writer = Writer(store, partition, source.settings)
                writer.position, writer.notes = source.position, source.notes
                commits.append(writer.rewrite(source.entries))
    if damaged:
        disk.file(SET_ASIDE).mkdir(exist_ok=True)
    store.apply(*commits)


def remove_rocks(disk: Disk) -> None:
    """Call it once there is a root."""
    aside = disk.file(SET_ASIDE)
    for file in rocks_files(disk.file(STORE)):
        if aside.is_dir():
            file.rename(aside / file.name)
        else:
            file.unlink()


@contextmanager
def rocks_lock(store: Path) -> Iterator[None]:
    """Keep out a writer of the earlier release."""
    with (store / "LOCK").open("a") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise ArchiveError(f"Another process is writing to {store}. Wait for it to end.") from None
        yield
