"""Which files an archive was made from, and how far each got, so that reading one again never doubles a tuple."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from streamfold.archive.format.manifest import Position
from streamfold.archive.write.marks import Mark, SourceFile
from streamfold.archive.write.sectioning import after
from streamfold.tuples.batch import Batch


class Segment(NamedTuple):
    """Consecutive records of a file that the archive has dealt with, under consecutive offsets."""

    file: Mark
    name: str
    #: The first record, counted from 0 in the file.
    record: int
    offsets: range
    #: Whether the file has no more records.
    complete: bool
    #: As in its reading.
    erasures: int
    sample: list[int]

    @property
    def end(self) -> int:
        return self.record + len(self.offsets)

    def records(self, start: int, stop: int) -> range:
        """Those that have the offsets from `start` up to `stop`."""
        shift = self.record - self.offsets.start
        return range(max(start, self.offsets.start) + shift, min(stop, self.offsets.stop) + shift)


class Reading(msgspec.Struct, omit_defaults=True):
    """Files that were read together."""

    files: list[Mark]
    #: For each file, how many of its first records the archive had before.
    known: list[int]
    #: For each file that was begun, the offset in the archive of its first new record.
    starts: list[int]
    #: The offset that the archive reached; None while the reading is the last thing that happened to it.
    end: int | None = None
    finished: bool = False
    names: list[str] = []
    #: The offsets of half-written last lines that this reading read again, each with its file's place.
    replaced: list[tuple[int, int]] = []
    #: By the place of each file that had a bad record: hashes of some of its tuples, to know it by once it is mended.
    samples: dict[int, list[int]] = {}
    #: How many erasures the archive had had when it began. The later ones hold for all its records.
    erasures: int = 0

    def name(self, place: int) -> str:
        return self.names[place] if self.names else f"a file of {self.files[place].size:,} bytes"

    def segments(self, reached: int) -> Iterator[Segment]:
        end = reached if self.end is None else self.end
        for at, (file, known) in enumerate(zip(self.files, self.known, strict=True)):
            start, stop = [*self.starts[at : at + 2], end + 1, end + 1][:2]
            offsets, complete = range(start, min(stop, end)), self.finished or stop <= end
            yield Segment(file, self.name(at), known, offsets, complete, self.erasures, self.samples.get(at, []))


def readings_of(notes: Mapping[str, Any]) -> list[Reading]:
    return msgspec.convert(notes.get("ledger", []), list[Reading])


def segments_of(readings: Iterable[Reading], position: Position) -> list[Segment]:
    return [segment for reading in readings for segment in reading.segments(position.reached)]


class Ledger:
    """Numbers new records after those that the archive has. Commit `notes` with every section."""

    def __init__(self, notes: Mapping[str, Any], position: Position) -> None:
        #: The offset after the archive's last tuple, and the one that the input's first new record gets.
        self.reached = self.start = position.reached
        #: What is added to a record's number in the input to give its offset.
        self.shift = self.start
        #: The place of the file that is being read, and the input's first record in it that the archive lacks.
        self.file = self.first = 0
        self.readings = readings_of(notes)
        self.current: Reading | None = None
        if self.readings and self.readings[-1].end is None:
            self.readings[-1].end = self.reached
        self.notes: dict[str, Any] = {**notes, "ledger": self.readings}

    @property
    def segments(self) -> list[Segment]:
        return segments_of(self.readings, Position(self.reached))

    def resume(self, files: Sequence[SourceFile]) -> list[SourceFile] | None:
        """If the last reading was of these files and was interrupted, take it up. The result is those that it reads."""
        if not self.readings or not files:
            return None
        *earlier, last = self.readings
        lacking = _lacking(files, segments_of(earlier, Position(self.reached)))
        if last.finished or last.end != self.reached or [file.mark for file in lacking] != last.files:
            return None
        self.current, last.end = last, None
        self.shift = self.start = last.starts[0]
        return lacking

    def lacking(self, files: Sequence[SourceFile]) -> list[SourceFile]:
        """Those of which the archive does not hold every record."""
        return _lacking(files, self.segments)

    def begin(self, files: Sequence[SourceFile]) -> Reading:
        """Of a file that was read in part, or has grown since, only the rest will be new.

        If it was read in the middle of a line, the rest starts a record earlier: remove the tuples that are `replaced`.
        """
        held = [segment for segment in self.segments if segment.end]
        known, replaced = [], []
        for place, file in enumerate(files):
            earlier = [(each, file.was_torn_at(each.file.size)) for each in held if file.begins_with(each.file)]
            known.append(max((each.end - torn for each, torn in earlier), default=0))
            replaced += [(each.offsets[-1], place) for each, _ in earlier if each.end > known[-1] and each.offsets]
        marks, names = [file.mark for file in files], [file.name for file in files]
        self.current = Reading(marks, known, [self.start], names=names, replaced=replaced)
        self.readings.append(self.current)
        return self.current

    def enter(self, file: int, record: int) -> None:
        """The input's records from this one on are those of the file at this position."""
        if reading := self.current:
            self.file, self.first = file, record + reading.known[file]
            self.shift = self.start - sum(reading.known[: file + 1])
            reading.starts += [self.first + self.shift] * (file + 1 - len(reading.starts))

    def finish(self) -> None:
        if self.current:
            self.current.finished = True

    def numbered(self, batch: Batch) -> Batch:
        """The batch's new tuples, with their offsets in the archive."""
        batch = after(batch, Position(self.first)) if self.first else batch
        return replace(batch, offsets=batch.offsets + self.shift) if self.shift else batch


def _lacking(files: Sequence[SourceFile], segments: Iterable[Segment]) -> list[SourceFile]:
    whole = {segment.file for segment in segments if segment.complete}
    return [file for file in files if file.mark not in whole]
