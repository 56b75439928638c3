"""numpy's files, npy and npz, read a few rows at a time. Pickled content is refused."""

import zipfile
from collections.abc import Iterator
from pathlib import PurePath
from typing import cast

import numpy as np
import scipy.sparse as sp

from streamfold.errors import InputError
from streamfold.tuples.files.streams import Stream
from streamfold.tuples.limits import CHUNK_BYTES
from streamfold.tuples.records import Records
from streamfold.tuples.values.arrays import from_array, from_columns


class _Rows:
    """The rows of one npy stream."""

    def __init__(self, stream: Stream) -> None:
        version = np.lib.format.read_magic(stream)[0]
        header = np.lib.format.read_array_header_1_0 if version == 1 else np.lib.format.read_array_header_2_0
        self.shape, by_column, self.dtype = header(stream)
        if version == 3 and self.dtype.names:
            # It differs from version 2 in that names are UTF-8.
            self.dtype.names = tuple(name.encode("latin-1").decode() for name in self.dtype.names)
        if self.dtype.hasobject or not self.shape:
            raise InputError("it holds Python objects or a lone value, not an array of tuples.")
        self.stream, self.whole = stream, None
        self.row_bytes = self.dtype.itemsize * int(np.prod(self.shape[1:]))
        if by_column:
            self.whole = self._read(self.shape[0]).reshape(self.shape, order="F")

    def take(self, start: int, count: int) -> np.ndarray:
        """Rows must be taken in order."""
        count = min(count, self.shape[0] - start)
        return self._read(count).reshape(count, *self.shape[1:]) if self.whole is None else self.whole[start:][:count]

    def _read(self, count: int) -> np.ndarray:
        """In pieces, so that a header which overstates the shape takes no memory."""
        pieces, lacking = [np.zeros(0, np.uint8)], count * self.row_bytes
        while lacking > 0:
            if not (more := self.stream.read(min(lacking, 4 * CHUNK_BYTES))):
                raise InputError("it ends before its array does. The file may have been cut short.")
            pieces.append(np.frombuffer(more, np.uint8))
            lacking -= len(more)
        return np.concatenate(pieces).view(self.dtype)


def from_npy(stream: Stream) -> Iterator[Records]:
    """Arrays that were saved to one file, one after another, are all read."""
    while True:
        rows = _Rows(stream)
        step = max(4 * CHUNK_BYTES // max(rows.row_bytes, 1), 1)
        for start in range(0, rows.shape[0], step):
            yield from from_array(rows.take(start, step))
        if not stream.peek(1).startswith(b"\x93"):
            return


def from_npz(archive: zipfile.ZipFile, stream: Stream) -> Iterator[Records]:
    """A matrix saved by scipy; or arrays of one length, where those beside a matrix are its labels."""
    names = archive.namelist()
    if {"format.npy", "shape.npy", "data.npy"} <= set(names):
        stream.seek(0)
        yield from from_array(sp.load_npz(stream))
        return
    if len(names) == 1:
        yield from from_npy(cast(Stream, archive.open(names[0])))
        return
    arrays = {PurePath(name).stem: _Rows(cast(Stream, archive.open(name))) for name in names}
    if len({rows.shape[0] for rows in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} {rows.shape}" for name, rows in arrays.items())
        raise InputError(f"its arrays differ in length: {shapes}. Save the tuples in a file of their own.")
    flat = tuple(name for name, rows in arrays.items() if len(rows.shape) == 1)
    step = max(4 * CHUNK_BYTES // max(sum(rows.row_bytes for rows in arrays.values()), 1), 1)
    for start in range(0, next(iter(arrays.values())).shape[0], step):
        for part in from_columns({name: rows.take(start, step) for name, rows in arrays.items()}):
            yield part.hinted(labels=flat if len(flat) < len(arrays) else ())
