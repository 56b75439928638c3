"""A file that is appended to. The archive's root holds the size and the checksum of what was last synced.

A bucket cannot append, so there the file is worked on in a temporary copy, and stored in parts: NAME, NAME.000001, ...
"""

import io
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable
from itertools import count
from typing import IO

from streamfold.archive.format.disk import Disk, sync
from streamfold.archive.format.files import FileStore
from streamfold.archive.format.place import Place
from streamfold.archive.format.roots import Written

PART_BYTES = 4 << 20
#: The ending of a file that no longer had its checksum when a writer came to add to it.
DAMAGED = ".damaged"
#: Parts cannot all be replaced at once. Meanwhile a copy in one piece, with this ending, stands for them.
WHOLE = ".whole"


def opened(place: Place, name: str) -> IO[bytes]:
    """To be read. A file that is not there is empty."""
    if isinstance(place, Disk):
        return place.file(name).open("rb") if place.file(name).exists() else io.BytesIO()
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    if (whole := place.get(name + WHOLE)) is not None:
        copy.write(whole)
    else:
        for part in count():
            if copy.write(place.get(_part_name(name, part)) or b"") < PART_BYTES:
                break
    copy.seek(0)
    return copy


def measured(file: IO[bytes], size: int, start: Written | None = None) -> Written:
    """Of the file's first `size` bytes, or all if it has fewer."""
    done, crc = start or Written()
    file.seek(done)
    while done < size and (data := file.read(min(size - done, PART_BYTES))):
        done, crc = done + len(data), zlib.crc32(data, crc)
    return Written(done, crc)


class GrowingFile:
    def __init__(self, store: FileStore, name: str, *, editable: bool = False) -> None:
        self._store, self._place, self._name = store, store.place, name
        place = self._place
        self._file = place.file(name).open("a+b") if isinstance(place, Disk) else opened(place, name)
        #: How much of the file the bucket has.
        self._stored = size = self._file.seek(0, os.SEEK_END)
        vouched = store.root.beside.get(name, Written())
        found = measured(self._file, vouched.size)
        self._written = measured(self._file, size, found)
        if place.remote and name + WHOLE in place.names():
            self._upload_anew(0)
        if found != vouched and not editable:
            self._file.seek(0)
            if size:
                place.replace(name + DAMAGED, self._file.read())
            self.cut(0)

    def write(self, data: bytes, *, show: bool = False) -> None:
        """With `show`, a reader on the same disk sees it at once."""
        self._file.write(data)
        self._written = Written(self._written.size + len(data), zlib.crc32(data, self._written.crc))
        if show:
            self._file.flush()

    def end_line(self) -> None:
        """An editor may have saved the last line without its newline."""
        self._file.seek(max(self._written.size - 1, 0))
        if self._file.read(1) not in b"\n":
            self.write(b"\n")

    def cut(self, size: int) -> None:
        if size < self._written.size:
            self._written = measured(self._file, size)
            self._vouch(self._written)
            self._file.truncate(size)
            self._file.seek(size)
            if self._place.remote:
                self._upload_anew(size)

    def replace(self, pieces: Iterable[bytes]) -> None:
        """Make these the whole of the file, and close it. They may be read from the file meanwhile."""
        with tempfile.TemporaryFile() as draft:
            draft.writelines(pieces)
            self._written = measured(draft, draft.tell())
            self._vouch(Written())
            draft.seek(0)
            if isinstance(self._place, Disk):
                self._place.replace(self._name, draft)
            else:
                self._file.seek(0)
                shutil.copyfileobj(draft, self._file)
                self._file.truncate()
                self._file.seek(0)
                self._place.replace(self._name + WHOLE, self._file.read())
                self._upload_anew(0)
        self._store.beside[self._name] = self._written
        self.close(keep_empty=True)

    def sync(self) -> int:
        self._file.flush()
        if isinstance(self._place, Disk):
            os.fsync(self._file.fileno())
            if self._name not in self._store.root.beside:
                sync(self._place.file(""))
        elif self._stored < self._written.size:
            self._store.require_current()
            self._upload(self._stored)
        self._store.beside[self._name] = self._written
        return self._written.size

    def close(self, *, keep_empty: bool) -> None:
        self._file.close()
        if not self._written.size and not keep_empty and not self._place.remote:
            self._place.delete([self._name])

    def _vouch(self, written: Written) -> None:
        """Before the file shrinks, or a crash would look like damage."""
        self._store.beside[self._name] = written
        self._store.apply()

    @property
    def _parts(self) -> int:
        return -(-self._written.size // PART_BYTES)

    def _upload(self, start: int) -> None:
        for part in range(start // PART_BYTES, self._parts):
            self._file.seek(part * PART_BYTES)
            self._place.replace(_part_name(self._name, part), self._file.read(PART_BYTES))
        self._stored = self._file.seek(0, os.SEEK_END)

    def _upload_anew(self, start: int) -> None:
        """For a file that has changed from `start` on, and may have fewer parts than the bucket holds."""
        stored = (name for name in self._place.names() if re.fullmatch(rf"{re.escape(self._name)}(\.\d{{6}})?", name))
        self._place.delete([name for name in stored if name >= _part_name(self._name, self._parts)])
        self._upload(start)
        self._place.delete([self._name + WHOLE])


def _part_name(name: str, part: int) -> str:
    return f"{name}.{part:06}" if part else name
