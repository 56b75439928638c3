"""The files beside an archive that only grow: cluster updates, the cells of each, and rejected records."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import msgpack
import msgspec
import numpy as np

from streamfold.archive.folder import CELLS, CLUSTERS, REJECTED, Folder
from streamfold.archive.format.files import FileStore
from streamfold.archive.format.growing import GrowingFile, opened
from streamfold.errors import DamageError
from streamfold.grid.publish.updates import Update

GROWING = CLUSTERS, CELLS, REJECTED


class HistoryWriter:
    """Appends to the files. `sizes`, taken from an earlier `sync`, first cuts them back to that moment."""

    def __init__(self, store: FileStore, sizes: Sequence[int] = ()) -> None:
        self._last_cells = b""
        # People mend rejected records in place, so a change there is not damage.
        self._files = [GrowingFile(store, name, editable=name == REJECTED) for name in GROWING]
        self._updates, self._cells, self._rejected = self._files
        for file, size in zip(self._files, sizes, strict=False):
            file.cut(size)

    def add_update(self, update: bytes) -> None:
        """`update` is the JSON of one message."""
        self._updates.write(update + b"\n", show=True)

    def add_cells(self, run: str, seq: int, cells: bytes) -> None:
        self._cells.write(cells_record(run, seq, cells, self._last_cells))
        self._last_cells = cells

    def add_reject(self, fields: Mapping[str, object]) -> None:
        self._rejected.write(msgspec.json.encode(fields) + b"\n")

    def sync(self) -> list[int]:
        """Make all that was added durable, and return the files' sizes. The next commit records their checksums."""
        return [file.sync() for file in self._files]

    def close(self) -> None:
        for file in self._files:
            file.close(keep_empty=file is not self._rejected)


def cells_record(run: str, seq: int, cells: bytes, last: bytes) -> bytes:
    """Cells begin with what seldom changes, so only what follows the start they share with the last is stored."""
    length = min(len(cells), len(last))
    differs = np.frombuffer(cells, np.uint8, length) != np.frombuffer(last, np.uint8, length)
    shared = int(differs.argmax()) if differs.any() else length
    return msgspec.msgpack.encode((run, seq, shared, cells[shared:]))


def read_lines(folder: Folder, name: str) -> Iterator[bytes]:
    """A last line that a writer has not finished is left out."""
    with opened(folder.place, name) as file:
        yield from (line for line in file if line.endswith(b"\n"))


def read_updates(folder: Folder) -> Iterator[Update]:
    for number, line in enumerate(read_lines(folder, CLUSTERS), 1):
        try:
            yield msgspec.json.decode(line, type=Update)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise DamageError(
                f"Line {number} of {folder.path_of(CLUSTERS)} is not a cluster update: {error}."
            ) from None


def read_cells(folder: Folder) -> Iterator[tuple[str, int, bytes]]:
    """The run, the `seq` and the bytes of the `Cells` of each update, in order."""
    with opened(folder.place, CELLS) as file:
        try:
            cells = b""
            for run, seq, shared, rest in msgpack.Unpacker(file):
                cells = cells[:shared] + rest
                yield run, seq, cells
        except (ValueError, TypeError) as error:
            raise DamageError(f"{folder.path_of(CELLS)} is damaged: {error}.") from None
