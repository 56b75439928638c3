"""Cuts a partition's batches into sections, the same way however the batches themselves were cut."""

import numpy as np

from streamfold.archive.format.manifest import Position
from streamfold.factors.settings import SECTION_SIZE
from streamfold.tuples.batch import Batch, concatenate

#: Very wide tuples make shorter sections, so that the memory for one stays bounded.
_MOST_VALUES = 2**25
#: Sparse values and kept text have no fixed size a tuple. A section is cut early when they come to this much.
_MOST_BYTES = 2**28
#: Batches of a few tuples each are joined this many at a time, since each costs more than its tuples do.
_MOST_PIECES = 256
#: A table's section ends at midnight if tuples have come at so many a day, and it has at least the fewest.
_BUSY_DAY, _FEWEST = SECTION_SIZE // 2, 64
_DAY = 86_400 * 10**6


def after(batch: Batch, position: Position) -> Batch:
    """The tuples of `batch` at or past `position`."""
    start, end = np.searchsorted(batch.offsets, [position.offset, position.offset + 1])
    start += np.searchsorted(batch.rows[start:end], position.row)
    return batch[start:] if start else batch


def end_of(batch: Batch) -> Position:
    """The place just after its last tuple."""
    return Position(int(batch.offsets[-1]), int(batch.rows[-1])).following


class Sectioner:
    def __init__(self, section_size: int, position: Position) -> None:
        self.section_size = section_size
        #: Where the next tuple is expected. Tuples before it have been seen, and are dropped.
        self.position = position
        self._clear()

    def __len__(self) -> int:
        """The tuples that wait for their section to fill."""
        return self._tuples

    def add(self, batch: Batch) -> list[Batch]:
        """The sections that `batch` completes."""
        batch = after(batch, self.position)
        if not len(batch):
            return []
        self.position = end_of(batch)
        size = self.section_size
        if not batch.profile.sparse:
            size = min(size, max(1, _MOST_VALUES // max(1, batch.profile.width)))
        sections, start = [], 0
        while start < len(batch):
            piece = batch[start : start + max(0, size - self._tuples)]
            midnight = self._midnight(piece)
            piece = piece if midnight is None else piece[:midnight]
            start += len(piece)
            if len(piece) or midnight is None:
                self._hold(piece)
            if midnight is not None or self._tuples >= size or self._bytes >= _MOST_BYTES:
                sections += self.drain()
        return sections

    def drain(self) -> list[Batch]:
        """The waiting tuples, if there are any, as a last, short section."""
        held = self._joined + self._pieces
        self._clear()
        return [concatenate(held)] if held else []

    def _midnight(self, piece: Batch) -> int | None:
        """Where in `piece` a busy table's day ends, in UTC. A query for a day then reads no tuple of another."""
        if piece.times is None or not len(piece) or piece.profile.width > len(piece.profile.numeric):
            return None
        first = self._first_time if self._tuples else int(piece.times[0])
        midnight = (first // _DAY + 1) * _DAY
        later = np.flatnonzero(piece.times >= midnight)
        if self._last_time >= midnight or not len(later):
            return None
        busy = self._tuples + later[0] >= max(_BUSY_DAY * (midnight - first) / _DAY, _FEWEST)
        return int(later[0]) if busy else None

    def _hold(self, piece: Batch) -> None:
        if piece.times is not None and len(piece):
            self._first_time = self._first_time if self._tuples else int(piece.times[0])
            self._last_time = max(self._last_time, int(piece.times.max()))
        self._pieces.append(piece)
        self._tuples += len(piece)
        self._bytes += piece.table.nbytes + (piece.values.data.nbytes if piece.profile.sparse else 0)
        if len(self._pieces) == _MOST_PIECES:
            self._joined.append(concatenate(self._pieces))
            self._pieces = []

    def _clear(self) -> None:
        self._joined: list[Batch] = []
        self._pieces: list[Batch] = []
        self._tuples = self._bytes = 0
        #: The time of the first waiting tuple, and the greatest of all.
        self._first_time, self._last_time = 0, -(2**63)
