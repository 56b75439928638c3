"""The files beside an archive that only grow: cluster updates, the cells of each, and rejected records."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgpack
import msgspec
import numpy as np

from streamfold.archive.folder import Folder
from streamfold.errors import ArchiveError
from streamfold.grid.publish.updates import Update


class HistoryWriter:
    """Appends to the files. `sizes`, taken from an earlier `sync`, first cuts them back to that moment."""

    def __init__(self, folder: Folder, sizes: Sequence[int] | None = None) -> None:
        self._folder = folder
        self._last_cells = b""
        self._files = [path.open("ab") for path in (folder.clusters, folder.cells, folder.rejected)]
        self._updates, self._cells, self._rejected = self._files
        for file, size in zip(self._files, sizes or (), strict=False):
            file.truncate(min(size, file.tell()))

    def add_update(self, update: bytes) -> None:
        """`update` is the JSON of one message."""
        self._updates.write(update + b"\n")
        self._updates.flush()

    def add_cells(self, run: str, seq: int, cells: bytes) -> None:
        """Cells begin with what seldom changes, so only what follows the start they share with the last is stored."""
        length = min(len(cells), len(self._last_cells))
        differs = np.frombuffer(cells, np.uint8, length) != np.frombuffer(self._last_cells, np.uint8, length)
        shared = int(differs.argmax()) if differs.any() else length
        msgpack.pack((run, seq, shared, cells[shared:]), self._cells)
        self._last_cells = cells

    def add_reject(self, fields: Mapping[str, Any]) -> None:
        self._rejected.write(msgspec.json.encode(fields) + b"\n")

    def sync(self) -> list[int]:
        """Make all that was added durable, and return the files' sizes."""
        for file in self._files:
            file.flush()
            os.fsync(file.fileno())
        return [os.fstat(file.fileno()).st_size for file in self._files]

    def close(self) -> None:
        for file in self._files:
            file.close()
        if not self._folder.rejected.stat().st_size:
            self._folder.rejected.unlink()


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
            cells = b""
            for run, seq, shared, rest in msgpack.Unpacker(file):
                cells = cells[:shared] + rest
                yield run, seq, cells
        except (ValueError, TypeError) as error:
            raise ArchiveError(f"{folder.cells} is damaged: {error}.") from None
