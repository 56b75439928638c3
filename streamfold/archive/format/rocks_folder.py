"""Reads a folder of format 1, whose store is a RocksDB, without changing a byte of it."""

import mmap
import re
from collections.abc import Iterator
from contextlib import suppress
from heapq import merge
from pathlib import Path
from tempfile import TemporaryDirectory

import rocksdict

from streamfold.archive.format.journal import checkpoint_keys, partitions
from streamfold.archive.format.rocks import RocksStore, options
from streamfold.errors import ArchiveError

_OWN_FILE = re.compile(
    r"\d+\.(sst|log|dbtmp)|(MANIFEST|OPTIONS)-\d+(\.dbtmp)?|CURRENT|IDENTITY|LOCK|LOG(\.old\.\d+)?|rocksdict-config\.json"
)
_OPEN_TRIES = 20
_KEY = re.compile(rb"\d{5,}/[bc]/")
#: After a key, its kind and its sequence number; after a block's one record, its restart point and checksum.
_KEY_TAIL, _BLOCK_TAIL = 8, 13


def rocks_files(store: Path) -> list[Path]:
    return sorted(file for file in store.iterdir() if _OWN_FILE.fullmatch(file.name)) if store.is_dir() else []


def holds_records(store: Path) -> bool:
    """False if its writer died while making it."""
    return any(file.suffix in (".sst", ".log") and file.stat().st_size for file in rocks_files(store))


class RocksFolder(RocksStore):
    """It shows the store as it was when opened.

    RocksDB takes a list of its files that is cut short for an earlier list. No key is written twice here, so if the
    list is in doubt, all files that are there are read together.
    """

    def __init__(self, path: Path) -> None:
        self._families = 1
        #: Records of the tables that RocksDB cannot open.
        self._salvaged: dict[bytes, memoryview] = {}
        super().__init__(path)
        first = (next(self.keys(start, b"\xff" * 256), None) for start in (b"", b":"))
        if self._families > 1 or any(key is not None and not _KEY.match(key) for key in first):
            self.close()
            raise ArchiveError(f"{path} is another program's database, not an archive. Choose another folder.")
        if not self.doubt and any(not self._has_checkpoint(partition) for partition in partitions(self)):
            self.doubt = f"{path} has sections and no checkpoint that lists them"

    def get(self, key: bytes) -> bytes | None:
        found = super().get(key)
        return bytes(self._salvaged[key]) if found is None and key in self._salvaged else found

    def keys(self, start: bytes, stop: bytes) -> Iterator[bytes]:
        return merge(super().keys(start, stop), sorted(key for key in self._salvaged if start <= key < stop))

    def _has_checkpoint(self, partition: int) -> bool:
        return next(checkpoint_keys(self, partition), None) is not None

    def _open(self) -> rocksdict.Rdict:
        """Opening is not atomic: if a writer changed the set of files meanwhile, some records may have been missed."""
        for last in [False] * _OPEN_TRIES + [True]:
            before, self.doubt = rocks_files(self.path), None
            try:
                db = self._open_whole(before)
            except Exception:
                if last or rocks_files(self.path) == before:
                    raise
            else:
                if rocks_files(self.path) == before:
                    return db
        raise ArchiveError(f"{self.path} changes too quickly to be opened. Try again.")

    def _open_whole(self, files: list[Path]) -> rocksdict.Rdict:
        tables = {file.name for file in files if file.suffix == ".sst"}
        try:
            db = self._open_links(files, repair=False)
        except Exception as error:
            if type(error) is not Exception or "Permission denied" in str(error):
                raise
            db = self._open_links(files, repair=True)
            only_the_list = re.search("MANIFEST|CURRENT", str(error)) and ".sst" not in str(error)
            if not only_the_list or not tables <= _live(db):
                self.doubt = f"{self.path} is damaged ({' '.join(str(error).split())})"
            self._salvaged = dict(record for name in tables - _live(db) for record in _records_in(self.path / name))
            return db
        return db if tables <= _live(db) or self._families > 1 else self._open_links(files, repair=True)

    def _open_links(self, files: list[Path], *, repair: bool) -> rocksdict.Rdict:
        """rocksdict writes even to read, so it gets a folder of links. It keeps the files open."""
        chosen = options()
        chosen.set_wal_recovery_mode(rocksdict.DBRecoveryMode.tolerate_corrupted_tail_records())
        with TemporaryDirectory(prefix="streamfold-") as links:
            for file in files:
                if file.suffix in (".sst", ".log") or (not repair and file.name.startswith(("CURRENT", "MANIFEST"))):
                    Path(links, file.name).symlink_to(file.absolute())
            try:
                if repair:
                    rocksdict.Rdict.repair(links, chosen)
                self._families = len(rocksdict.Rdict.list_cf(links, chosen))
                return rocksdict.Rdict(links, chosen, access_type=rocksdict.AccessType.read_only())
            except Exception as error:
                raise type(error)(str(error).replace(links, str(self.path))) from None


def _live(db: rocksdict.Rdict) -> set[str]:
    return {file["name"].lstrip("/") for file in db.live_files()}


def _records_in(table: Path) -> Iterator[tuple[bytes, memoryview]]:
    """A table that has lost its index, read from its start. `options` gave each record a plain block of its own."""
    with table.open("rb") as file, suppress(IndexError, ValueError):
        data, at = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)), 0
        while data[at] == 0:
            key_size, at = _varint(data, at + 1)
            value_size, at = _varint(data, at)
            key, start = bytes(data[at : at + key_size]), at + key_size
            at = start + value_size + _BLOCK_TAIL
            if not _KEY.match(key) or data[at - _BLOCK_TAIL : at - 5] != b"\0\0\0\0\1\0\0\0":
                return
            if key[-_KEY_TAIL] == 1:  # 0 is a deletion
                yield key[:-_KEY_TAIL], data[start : start + value_size]


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    size = next(size for size in range(1, 6) if data[at + size - 1] < 128 or size == 5)
    return sum((data[at + i] & 127) << 7 * i for i in range(size)), at + size
