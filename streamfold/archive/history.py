"""The files beside an archive that only grow: cluster updates, the cells of each, and rejected records."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict

import msgpack
import msgspec
import numpy as np

from streamfold.archive.folder import CELLS, CLUSTERS, REJECTED, Folder
from streamfold.archive.format.files import FileStore
from streamfold.archive.format.growing import GrowingFile, opened
from streamfold.archive.format.place import Place
from streamfold.errors import DamageError
from streamfold.grid.publish.updates import Update
from streamfold.tuples.records import Reject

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
        self._rejected.end_line()

    def add_update(self, update: bytes) -> None:
        """`update` is the JSON of one message."""
        self._updates.write(update + b"\n", show=True)

    def add_cells(self, run: str, seq: int, cells: bytes) -> None:
        self._cells.write(cells_record(run, seq, cells, self._last_cells))
        self._last_cells = cells

    def add_reject(self, line: bytes) -> None:
        """As `reject_line` makes it."""
        self._rejected.write(line)

    def sync(self) -> list[int]:
        """Make all that was added durable, and return the files' sizes. The next commit records their checksums."""
        return [file.sync() for file in self._files]

    def close(self) -> None:
        for file in self._files:
            file.close(keep_empty=file is not self._rejected)


def reject_line(reject: Reject, partition: int) -> bytes:
    """A message's bytes, and a key that is not UTF-8, are in base64 under a name that ends so."""
    fields = asdict(reject) | {"partition": partition}
    fields["headers"] = {name: value.decode(errors="backslashreplace") for name, value in reject.headers} or None
    with suppress(UnicodeDecodeError):
        fields["key"] = reject.key and reject.key.decode()
    named = {name + "_base64" * isinstance(value, bytes): value for name, value in fields.items() if value is not None}
    return msgspec.json.encode(named) + b"\n"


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


def rejects_of(place: Place, name: str) -> Iterator[bytes]:
    """The lines for the bad records of files of this name, in whichever folder."""
    with opened(place, REJECTED) as file:
        for line in file:
            with suppress(msgspec.DecodeError):
                if os.path.basename(str(msgspec.json.decode(line, type=dict).get("file"))) == name:
                    yield line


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
