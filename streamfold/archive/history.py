"""The cluster updates beside an archive, and the cells of each: two files that only grow."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import BinaryIO

import msgpack
import msgspec

from streamfold.archive.folder import Folder
from streamfold.errors import ArchiveError
from streamfold.grid.updates import Update


class HistoryWriter:
    """Appends to both files. `sizes`, taken from an earlier `sync`, first cuts them back to that moment."""

    def __init__(self, folder: Folder, sizes: tuple[int, int] | None = None) -> None:
        self._files: list[BinaryIO] = [folder.clusters.open("ab"), folder.cells.open("ab")]
        for file, size in zip(self._files, sizes or (), strict=False):
            file.truncate(min(size, file.tell()))

    def add_update(self, update: bytes) -> None:
        """`update` is the JSON of one message."""
        self._files[0].write(update + b"\n")
        self._files[0].flush()

    def add_cells(self, run: str, seq: int, cells: bytes) -> None:
        msgpack.pack((run, seq, cells), self._files[1])

    def sync(self) -> tuple[int, int]:
        """Make all that was added durable, and return the files' sizes."""
        for file in self._files:
            file.flush()
            os.fsync(file.fileno())
        clusters, cells = (os.fstat(file.fileno()).st_size for file in self._files)
        return clusters, cells

    def close(self) -> None:
        for file in self._files:
            file.close()


def read_updates(folder: Folder) -> Iterator[Update]:
    """The updates in order. A last line that a writer has not finished is left out."""
    if not folder.clusters.exists():
        return
    with folder.clusters.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.endswith(b"\n"):
                    yield msgspec.json.decode(line, type=Update)
            except msgspec.DecodeError as error:
                raise ArchiveError(f"Line {number} of {folder.clusters} is not a cluster update: {error}.") from None


def read_cells(folder: Folder) -> Iterator[tuple[str, int, bytes]]:
    """The run, the `seq` and the bytes of the `Cells` of each update, in order."""
    if not folder.cells.exists():
        return
    with folder.cells.open("rb") as file:
        try:
            yield from msgpack.Unpacker(file, use_list=False)
        except ValueError as error:
            raise ArchiveError(f"{folder.cells} is damaged: {error}.") from None
