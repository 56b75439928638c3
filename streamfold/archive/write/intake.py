"""What of some input is new to an archive. Files that it has had before repair the sections that came from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from streamfold.archive.erasure.matching import erasures_in, everywhere, screened
from streamfold.archive.erasure.record import Erasure
from streamfold.archive.format.files import FileStore
from streamfold.archive.format.manifest import Position
from streamfold.archive.format.store import WritableStore
from streamfold.archive.history import rejects_of
from streamfold.archive.write.archiver import Archived
from streamfold.archive.write.ledger import Ledger, Segment
from streamfold.archive.write.marks import SourceFile
from streamfold.archive.write.repair import damaged_in, mended
from streamfold.archive.write.resealing import without
from streamfold.archive.write.tier import FILES_PARTITION, is_history
from streamfold.archive.write.writer import Writer
from streamfold.errors import ArchiveError, InputError
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.batch import Batch
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.sources import read

_SAMPLED = 16


class Intake:
    """Call `resume` and then `choose`. Pass each batch through `admitted`. `tell` gets remarks."""

    def __init__(self, store: WritableStore, tell: Callable[[str], None] = lambda _: None) -> None:
        #: In an application's history, files have a partition of their own. Otherwise they have the only one.
        self.partition = FILES_PARTITION if is_history(store) else 0
        self.archived = archived = Archived(store, self.partition or None)
        if archived.positions and "ledger" not in archived.notes:
            raise ArchiveError(
                "This archive comes from a Kafka topic, and files cannot be added to it. "
                "They can be added to an application's own history, at its archive_url."
            )
        self.ledger = Ledger(archived.notes, archived.positions.get(self.partition, Position(0)))
        self._store, self._tell = store, tell
        self._erasures = everywhere(erasures_in(store), self.partition)
        self._files: Sequence[SourceFile] = ()
        self._reading = InputSettings()

    def resume(self, files: Sequence[SourceFile]) -> bool:
        """Whether these are the files of a reading that was interrupted."""
        self._files = self.ledger.resume(files) or ()
        return bool(self._files)

    def choose(
        self, files: Sequence[SourceFile], reading: InputSettings, factoring: FactorSettings
    ) -> Sequence[SourceFile]:
        """Those that must be read."""
        ledger, self._reading = self.ledger, reading
        self._repair(files, factoring)
        if self._files:
            self._tell(f"Going on from record {ledger.reached:,}, which the archive has reached.")
        elif lacking := ledger.lacking(files):
            self._refuse_mended(lacking)
            ledger.begin(lacking).erasures, self._files = len(self._erasures), lacking
        for file in files:
            if file not in self._files:
                self._tell(f"Skipping {file.path}: the archive holds all of it already.")
        for offset, _ in ledger.current.replaced if ledger.current else ():
            self._remove(offset)
        return self._files

    @property
    def erasures(self) -> Sequence[Erasure]:
        """Those that were made while this reading was interrupted."""
        return self._erasures[self.ledger.current.erasures :] if self.ledger.current else ()

    def admitted(self, batch: Batch) -> Batch:
        """The batch's new tuples, with their places in the archive."""
        ledger = self.ledger
        batch = screened(replace(ledger.numbered(batch), partition=self.partition), self.erasures)
        reading = ledger.current
        again = [reading.starts[file] for _, file in reading.replaced if file == ledger.file] if reading else []
        # A line that was half written may have been erased since.
        if len(batch) and batch.offsets[0] in again and not len(screened(batch[:1], self._erasures)):
            return batch[1:]
        return batch

    def note_reject(self) -> None:
        """The file that is being read has a bad record, so it may come back mended."""
        reading, place = self.ledger.current, self.ledger.file
        if reading and place not in reading.samples:
            hashes = self._files[place].first_tuples(self._reading, self.archived.profile)
            reading.samples[place] = hashes[:: len(hashes) // _SAMPLED + 1]

    def _refuse_mended(self, files: Sequence[SourceFile]) -> None:
        segments = [segment for segment in self.ledger.segments if segment.end]
        for file in files:
            if not any(file.begins_with(segment.file) for segment in segments) and (name := self._original(file)):
                raise InputError(
                    f"{file.path} looks like a mended copy of {name}, whose good records the archive has already, so "
                    "nothing was added. Put the header and only the mended records in a file of their own and append "
                    "that, or make the archive anew with --overwrite (overwrite=True). "
                    "To add the whole file regardless, give it on standard input."
                )

    def _original(self, file: SourceFile) -> str | None:
        """The name of a file with bad records that has most of its first tuples in common with this one."""
        flawed = [segment for segment in self.ledger.segments if segment.end and segment.sample]
        own = set(file.first_tuples(self._reading, self.archived.profile) if flawed else ())
        for segment in flawed:
            if 4 * len(own.intersection(segment.sample)) >= 3 * len(segment.sample):
                return segment.name
        # Format 1 kept no samples. There it is a file whose name the rejects give, and whose size has hardly changed.
        sizes = [mark.size for reading in self.ledger.readings if not reading.names for mark in reading.files]
        if sizes and isinstance(self._store, FileStore):
            room = sum(len(line) for line in rejects_of(self._store.place, file.name))
            return file.name if any(abs(size - file.mark.size) < room for size in sizes) else None
        return None

    def _remove(self, offset: int) -> None:
        writer = Writer(self._store, self.partition)
        around = [entry for entry in writer.entries if entry.extent.first.offset <= offset <= entry.extent.last.offset]
        for stored in writer.stored(around):
            if (gone := stored.read_positions()[0] == offset).any():
                self._store.apply(writer.swap(stored.entry, without(stored, gone)))

    def _repair(self, files: Sequence[SourceFile], factoring: FactorSettings) -> None:
        segments = [segment for segment in self.ledger.segments if segment.offsets]
        paths = {s.file: file.path for s in segments for file in files if file.begins_with(s.file)}
        writer = Writer(self._store, self.partition)
        for stored in damaged_in(writer, [segment.offsets for segment in segments if segment.file in paths]):
            extent = stored.entry.extent
            span = extent.first.offset, extent.last.offset + 1
            sources = [segment for segment in segments if segment.records(*span)]
            covered = sum(len(segment.records(*span)) for segment in sources if segment.file in paths)
            if covered < span[1] - span[0]:
                others = ", ".join(sorted({each.name for each in sources if each.file not in paths})) or "a pipe"
                self._tell(f"A damaged section cannot be repaired without its records from {others}.")
                continue
            batches = [batch for segment in sources for batch in self._again(paths[segment.file], segment, span)]
            if (found := sum(map(len, batches))) < stored.entry.tuples:
                raise InputError(
                    f"A damaged section had {stored.entry.tuples:,} tuples, and its records in {sources[0].name} now "
                    f"give only {found:,}, so it was not repaired. Give the settings that they were first read with, "
                    "such as --encoding or --delimiter."
                )
            self._store.apply(writer.swap(stored.entry, mended(stored.entry, batches, factoring)))
            self._tell(f"Repaired the section at offsets {span[0]:,} to {span[1] - 1:,}.")

    def _again(self, path: str, segment: Segment, span: tuple[int, int]) -> Iterator[Batch]:
        records, shift = segment.records(*span), segment.offsets.start - segment.record
        replaced = [offset for reading in self.ledger.readings for offset, _ in reading.replaced]
        for batch in read(path, self._reading, self.archived.profile, on_reject=lambda _: None):
            if len(batch) and batch.offsets[0] >= records.stop:
                return
            wanted = (batch.offsets >= records.start) & (batch.offsets < records.stop)
            batch = replace(batch, offsets=batch.offsets + shift, partition=self.partition)
            yield screened(batch.only(wanted & ~np.isin(batch.offsets, replaced)), self._erasures[segment.erasures :])
