"""Which files an archive was made from, and how far each got, so that reading one again never doubles a tuple."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import xxhash

from streamfold.archive.archiver import Archived
from streamfold.errors import ArchiveError
from streamfold.tuples.batch import Batch

_READ_BYTES = 1 << 20


class Mark(NamedTuple):
    """A file is known by its content, since names and dates change when it is copied."""

    size: int
    digest: int


class Reading(msgspec.Struct):
    """Files that were read together, or none for a pipe. Their records are numbered from 0."""

    files: list[Mark]
    #: How many of the records the archive has dealt with.
    stored: int = 0
    finished: bool = False


class _Notes(msgspec.Struct):
    readings: list[Reading] = []
    #: While the last reading is under way, what is added to its records' numbers to give their offsets.
    shift: int | None = None


def mark(path: str, size: int | None = None) -> Mark:
    """That of a file, or of its first `size` bytes."""
    size = os.path.getsize(path) if size is None else size
    digest = xxhash.xxh3_64()
    with open(path, "rb") as file:
        for start in range(0, size, _READ_BYTES):
            digest.update(file.read(min(_READ_BYTES, size - start)))
    return Mark(size, digest.intdigest())


class Ledger:
    """Numbers new records after those that the archive has. Commit `notes` with every section."""

    def __init__(self, archived: Archived) -> None:
        if archived.positions and "ledger" not in archived.notes:
            raise ArchiveError("This archive comes from a Kafka topic, and files cannot be added to it.")
        offset, row = archived.positions.get(0, (0, 0))
        self.shift = self._records = offset + (row > 0)
        self._notes = msgspec.convert(archived.notes.get("ledger", {}), _Notes)
        self._settle(self._records)
        self.notes: dict[str, Any] = archived.notes | {"ledger": self._notes}

    def has(self, file: Mark) -> bool:
        """Whether the archive holds all of this file."""
        return any(reading.finished and file in reading.files for reading in self._notes.readings)

    def earlier(self, paths: Sequence[str], files: Sequence[Mark]) -> Reading | None:
        """The reading that these files go on from: they begin with its files, of which the last may have grown."""
        for reading in reversed([reading for reading in self._notes.readings if reading.files]):
            *whole, last = reading.files
            count = len(whole)
            if len(files) > count and list(files[:count]) == whole and _begins(paths[count], files[count], last):
                return reading
        return None

    def begin(self, files: Sequence[Mark], earlier: Reading | None) -> None:
        reading = Reading(list(files), earlier.stored if earlier else 0)
        self._notes.readings = [*(each for each in self._notes.readings if each.files and each is not earlier), reading]
        self.shift = self._notes.shift = self._records - reading.stored

    def finish(self, records: int) -> None:
        """The reading that was begun has ended, with `records` in all."""
        self._settle(self.shift + records)
        self._notes.readings[-1].finished = True

    def numbered(self, batch: Batch) -> Batch:
        return replace(batch, offsets=batch.offsets + self.shift) if self.shift else batch

    def _settle(self, records: int) -> None:
        if self._notes.shift is not None:
            self._notes.readings[-1].stored = records - self._notes.shift
            self._notes.shift = None


def _begins(path: str, file: Mark, start: Mark) -> bool:
    return file == start or (0 < start.size < file.size and mark(path, start.size) == start)
