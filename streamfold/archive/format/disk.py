"""A folder on a disk as a `Place`."""

from __future__ import annotations

import fcntl
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from io import BytesIO, FileIO
from pathlib import Path
from typing import IO, TYPE_CHECKING

from obstore.store import LocalStore

from streamfold.archive.format.place import Listed, Place
from streamfold.archive.format.store import ByteRange
from streamfold.errors import ArchiveError

if TYPE_CHECKING:
    from obstore.store import ObjectStore

#: The ending of a file that has yet to take its name.
DRAFT = ".draft"


class Disk(Place):
    """obstore does not sync what it writes and has no locks, so this adds both."""

    remote = False

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.path = path
        self._absolute = path.absolute()

    @cached_property
    def _objects(self) -> ObjectStore:
        return LocalStore(self._absolute)

    def file(self, name: str) -> Path:
        return self._absolute / name

    def get_ranges(self, name: str, ranges: Sequence[ByteRange]) -> list[bytes] | None:
        """A query reads many small ranges, and obstore would hand each to another thread."""
        with self._failures("read"), suppress(FileNotFoundError), FileIO(self._at(name)) as file:
            return [os.pread(file.fileno(), stop - start, start) for start, stop in ranges]
        return None

    def listing(self, folder: str = "") -> dict[str, Listed]:
        return super().listing(folder) if os.path.isdir(self._at(folder)) else {}

    def names(self, folder: str = "") -> list[str]:
        """obstore would fail on any file of the user's whose name it cannot spell."""
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._at(folder)) as entries:
            return [os.path.join(folder, entry.name) for entry in entries if entry.is_file()]
        return []

    def put(self, files: Sequence[tuple[str, bytes | IO[bytes]]]) -> None:
        folders = {self._folder_for(name) for name, _ in files}
        super().put(files)
        with self._failures("write to"):
            for path in (*(self._at(name) for name, _ in files), *folders):
                sync(path)

    def replace(self, name: str, data: bytes | IO[bytes]) -> None:
        folder = self._folder_for(name)
        with self._failures("write to"):
            with open(self._at(draft := name + DRAFT), "wb") as file:
                shutil.copyfileobj(BytesIO(data) if isinstance(data, bytes) else data, file)
            sync(self._at(draft))
            self.move(draft, name)
            sync(folder)

    def create(self, name: str, data: bytes) -> bool:
        """The `lock` keeps other writers out."""
        self.replace(name, data)
        return True

    def move(self, name: str, new: str) -> None:
        self._folder_for(new)
        with self._failures("write to"):
            os.replace(self._at(name), self._at(new))

    def drop_unfinished(self, folder: str) -> None:
        """Delete the files that a killed writer had not yet renamed. obstore does not list its own."""
        for pattern in ("*/*#*", f"*/*{DRAFT}"):
            for path in self.file(folder).glob(pattern):
                path.unlink()

    def lock(self, name: str, *, wait: bool) -> int:
        """Take the write lock on this file. Closing the descriptor lets go, as does the end of the process."""
        try:
            made = [path for path in self.file(name).parents if not path.exists()]
            self.file(name).parent.mkdir(parents=True, exist_ok=True)
            for path in made:
                sync(path.parent)
            descriptor = os.open(self.file(name), os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise ArchiveError(f"Cannot write an archive to {self}: {error.strerror}.") from None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            os.close(descriptor)
            raise ArchiveError(f"Another process is writing to {self}. Wait for it to end.") from None
        return descriptor

    def pin(self, name: str) -> FileIO | None:
        """Until the result is closed, the file `is_pinned`, under whatever name. It needs no right to write."""
        with suppress(OSError):
            fcntl.flock(file := FileIO(self.file(name)), fcntl.LOCK_SH)
            return file
        return None

    def is_pinned(self, name: str) -> bool:
        with FileIO(self._at(name), "r+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def _at(self, name: str) -> str:
        return os.path.join(self._absolute, name)

    def _folder_for(self, name: str) -> str:
        """The file's folder, which is made durably if it is not there."""
        if not os.path.isdir(folder := os.path.dirname(self._at(name))):
            with self._failures("write to"):
                os.mkdir(folder)
                sync(os.path.dirname(folder))
        return folder

    def _delete(self, name: str) -> None:
        os.unlink(self._at(name))


def sync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
