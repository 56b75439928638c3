"""Which files an archive was made from, and how far each got, so that reading one again never doubles a tuple."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import xxhash

from streamfold.archive.format.manifest import Position
from streamfold.archive.write.archiver import Archived
from streamfold.archive.write.sectioning import after
from streamfold.errors import ArchiveError
from streamfold.tuples.batch import Batch
from streamfold.tuples.files.streams import unpacked

_READ_BYTES = 1 << 20
_HEAD_BYTES = 4096


class Mark(NamedTuple):
    """A file is known by its content, since names and dates change when it is copied."""

    size: int
    digest: int
    #: Of its first bytes, which spares comparing most files.
    head: int


class Reading(msgspec.Struct):
    """Files that were read together."""

    files: list[Mark]
    #: For each file, how many of its first records the archive had before.
    known: list[int]
    #: For each file that was begun, the offset in the archive of its first new record.
    starts: list[int]
    #: The offset that the archive reached; None while the reading is the last thing that happened to it.
    end: int | None = None
    finished: bool = False

    def holdings(self) -> Iterator[tuple[Mark, int, bool]]:
        """Each file, how many of its records the archive has dealt with, and whether those are all."""
        end = self.end or 0
        for at, (file, known) in enumerate(zip(self.files, self.known, strict=True)):
            start, stop = [*self.starts[at : at + 2], end + 1, end + 1][:2]
            yield file, known + max(min(stop, end) - start, 0), self.finished or stop <= end


def mark(path: str) -> Mark:
    size = os.path.getsize(path)
    return Mark(size, _digest(path, size), _digest(path, min(size, _HEAD_BYTES)))


class Ledger:
    """Numbers new records after those that the archive has. Commit `notes` with every section."""

    def __init__(self, archived: Archived) -> None:
        if archived.positions and "ledger" not in archived.notes:
            raise ArchiveError("This archive comes from a Kafka topic, and files cannot be added to it.")
        offset, row = archived.positions.get(0, (0, 0))
        #: The offset after the archive's last tuple, and the one that the input's first new record gets.
        self.reached = self.start = offset + (row > 0)
        #: What is added to a record's number in the input to give its offset.
        self.shift = self.start
        #: The input's first record that the archive lacks, in the file that is being read.
        self.first = 0
        self._readings = msgspec.convert(archived.notes.get("ledger", []), list[Reading])
        self._current: Reading | None = None
        if self._readings and self._readings[-1].end is None:
            self._readings[-1].end = self.reached
        self.notes: dict[str, Any] = archived.notes | {"ledger": self._readings}

    def resume(self, files: Sequence[Mark]) -> list[Mark] | None:
        """If the last reading was of these files and was interrupted, take it up. The result is those that it reads."""
        if not self._readings:
            return None
        *earlier, last = self._readings
        if last.finished or last.end != self.reached or _lacking(files, earlier) != last.files:
            return None
        self._current, last.end = last, None
        self.shift = self.start = last.starts[0]
        return last.files

    def lacking(self, files: Sequence[Mark]) -> list[Mark]:
        """Those of which the archive does not hold every record."""
        return _lacking(files, self._readings)

    def begin(self, paths: Sequence[str], files: Sequence[Mark]) -> list[str]:
        """Of a file that was read in part, or has grown since, only the rest will be new.

        The result is the files whose last line was only half written when they were read.
        """
        held = [(file, count) for reading in self._readings for file, count, _ in reading.holdings() if count]
        known, torn = [], []
        for path, file in zip(paths, files, strict=True):
            earlier = [(count, start.size) for start, count in held if _begins(path, file, start)]
            known.append(max(earlier, default=(0, 0))[0])
            if earlier and _is_inside_line(path, max(size for _, size in earlier)):
                torn.append(path)
        self._current = Reading(list(files), known, [self.start])
        self._readings.append(self._current)
        return torn

    def enter(self, file: int, record: int) -> None:
        """The input's records from this one on are those of the file at this position."""
        if reading := self._current:
            self.first = record + reading.known[file]
            self.shift = self.start - sum(reading.known[: file + 1])
            reading.starts += [self.first + self.shift] * (file + 1 - len(reading.starts))

    def finish(self) -> None:
        if self._current:
            self._current.finished = True

    def numbered(self, batch: Batch) -> Batch:
        """The batch's new tuples, with their offsets in the archive."""
        batch = after(batch, Position(self.first)) if self.first else batch
        return replace(batch, offsets=batch.offsets + self.shift) if self.shift else batch


def _lacking(files: Sequence[Mark], readings: Iterable[Reading]) -> list[Mark]:
    whole = {file for reading in readings for file, _, complete in reading.holdings() if complete}
    return [file for file in files if file not in whole]


def _begins(path: str, file: Mark, start: Mark) -> bool:
    alike = start.size < file.size and (start.head == file.head or start.size < _HEAD_BYTES)
    return file == start or (alike and _digest(path, start.size) == start.digest)


def _is_inside_line(path: str, position: int) -> bool:
    with open(path, "rb") as file:
        if unpacked(file) is not file:
            return False
        file.seek(position - 1)
        around = file.read(2)
    return len(around) == 2 and set(around).isdisjoint(b"\r\n\0")


def _digest(path: str, size: int) -> int:
    digest = xxhash.xxh3_64()
    with open(path, "rb") as file:
        for start in range(0, size, _READ_BYTES):
            digest.update(file.read(min(_READ_BYTES, size - start)))
    return digest.intdigest()
