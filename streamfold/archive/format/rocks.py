"""RocksDB as a store: a worker's copy of a table, where a commit is one atomic, synced write."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import rocksdict

from streamfold.archive.format.store import Commit, Record, WritableStore
from streamfold.errors import ArchiveError, DamageError


def options() -> rocksdict.Options:
    """Small caches, and no compression, since the records are compressed already."""
    chosen = rocksdict.Options(raw_mode=True)
    chosen.create_if_missing(True)
    chosen.set_compression_type(rocksdict.DBCompressionType.none())
    chosen.set_write_buffer_size(8 << 20)
    chosen.set_max_write_buffer_number(8)  # a write that waits for a buffer stops all of Python's threads
    chosen.set_keep_log_file_num(1)
    chosen.set_max_manifest_file_size(32 << 10)  # each `reclaim` adds to it
    chosen.set_stats_dump_period_sec(0)
    table = rocksdict.BlockBasedOptions()
    table.disable_cache()
    table.set_block_size(1)  # a block for each record, so that a damaged byte spoils no other
    chosen.set_block_based_table_factory(table)
    return chosen


def _unchecked() -> rocksdict.ReadOptions:
    """Listing keys passes over values, and a damaged one must not stop it."""
    chosen = rocksdict.ReadOptions()
    chosen.set_verify_checksums(False)
    return chosen


class RocksStore(WritableStore):
    """There is one writer at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._failures("open"):
            self._db = self._open()

    def get(self, key: bytes) -> bytes | None:
        with self._failures("read"):
            return self._db.get(key)

    def keys(self, start: bytes, stop: bytes) -> Iterator[bytes]:
        with self._failures("read"):
            cursor = self._db.iter(_unchecked())
            cursor.seek(start)
            while cursor.valid() and (key := cursor.key()) < stop:
                yield key
                cursor.next()
            cursor.status()

    def apply(self, commit: Commit) -> None:
        self.write([*commit.chunks, commit.checkpoint], commit.garbage)

    def write(self, records: Iterable[Record], deleted: Iterable[bytes] = ()) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in records:
            batch.put(key, value)
        for key in deleted:
            batch.delete(key)
        synced = rocksdict.WriteOptions()
        synced.sync = True
        with self._failures("write to"):
            self._db.write(batch, synced)

    def reclaim(self) -> None:
        """Give the space of deleted records back now. It rewrites every file; RocksDB gets there by itself in time."""
        with self._failures("write to"):
            self._db.compact_range(None, None)
        # RocksDB's own limit on its diagnostics crashes a process that exits with the store open.
        (self.path / "LOG").write_bytes(b"")

    def close(self) -> None:
        # What was committed is in the synced log, so it is safe even if a full disk makes closing fail.
        with suppress(Exception):
            self._db.close()

    def __enter__(self) -> RocksStore:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> rocksdict.Rdict:
        return rocksdict.Rdict(str(self.path), options())

    @contextmanager
    def _failures(self, action: str) -> Iterator[None]:
        """rocksdict raises plain `Exception` for all that RocksDB reports."""
        try:
            yield
        except Exception as error:
            if type(error) is not Exception:
                raise
            if "While lock file" in str(error) or "lock hold by current process" in str(error):
                raise ArchiveError(f"Another process is writing to {self.path}. Wait for it to end.") from None
            kind = DamageError if str(error).startswith("Corruption") else ArchiveError
            raise kind(f"Cannot {action} {self.path}: {error}") from None
