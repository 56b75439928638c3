"""Adds a range of a topic to an archive that has other ranges of it, while an application may go on writing there."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from streamfold.archive.erasure.matching import erasures_in, screened
from streamfold.archive.folder import Folder
from streamfold.archive.format.files import FileStore, Superseded
from streamfold.archive.format.manifest import Position
from streamfold.archive.format.store import Commit
from streamfold.archive.write.repair import damaged_in, mended
from streamfold.archive.write.sealing import Sealed, seal
from streamfold.archive.write.sectioning import Sectioner, after, end_of
from streamfold.archive.write.tier import SharedWriters, is_history
from streamfold.archive.write.writer import Gap, Writer
from streamfold.errors import ArchiveError
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.batch import Batch

_END = Position(2**62)
_TRIES = 20


class GapFiller:
    """One partition's. `source` gives the tuples of a range of offsets."""

    def __init__(
        self, folder: Folder, partition: int, settings: FactorSettings, source: Callable[[range], Iterable[Batch]]
    ) -> None:
        self.added = self.repaired = 0
        self._folder, self._partition, self._settings, self._source = folder, partition, settings, source
        self._writers = SharedWriters()

    def fill(self, offsets: range) -> None:
        """Add those of the offsets that were never read, and repair the damaged sections among the rest."""
        with self._opened() as (store, writer):
            gaps, damaged, erasures = _gaps(store, writer), damaged_in(writer, [offsets]), erasures_in(store)
        for entry in (stored.entry for stored in damaged):
            first, last = entry.extent.first, entry.extent.last
            if first.offset in offsets and last.offset in offsets:
                batches = [after(batch, first) for batch in self._source(range(first.offset, last.offset + 1))]
                batches = [batch[: len(batch) - len(after(batch, last.following))] for batch in batches]
                batches = [screened(batch, erasures) for batch in batches]
                if (found := sum(map(len, batches))) < entry.tuples:
                    raise ArchiveError(
                        f"A damaged section of partition {self._partition} had {entry.tuples:,} tuples, and its "
                        f"offsets now give only {found:,}, so it was not repaired. Give the settings that they were "
                        "first read with. If Kafka has dropped some of them, give the section up with "
                        "`streamfold verify --drop-damaged`."
                    )
                sealed = mended(entry, batches, self._settings)
                self._commit(lambda _, writer, entry=entry, sealed=sealed: writer.swap(entry, sealed))
                self.repaired += 1
        for start, stop in gaps:
            start, stop = max(start, Position(offsets.start)), min(stop, Position(offsets.stop))
            if start < stop:
                self._fill(start, stop)

    def _fill(self, start: Position, stop: Position) -> None:
        sectioner = Sectioner(self._settings.section_size, start)
        for batch in self._source(range(start.offset, stop.reached)):
            for section in sectioner.add(batch[: len(batch) - len(after(batch, stop))]):
                start = self._insert(section, start, end_of(section))
        self._insert(next(iter(sectioner.drain()), None), start, stop)

    def _insert(self, section: Batch | None, start: Position, stop: Position) -> Position:
        """`section` has the tuples from `start` up to `stop`."""
        sealed: dict[int, Sealed | None] = {}

        def commit(store: FileStore, writer: Writer) -> Commit:
            gaps, erasures = _gaps(store, writer), erasures_in(store)
            at = next((at for at, gap in enumerate(gaps) if gap[0] <= start and stop <= gap[1]), None)
            if at is None:
                raise ArchiveError(f"Another process is adding the same offsets to {self._folder.path}.")
            if len(erasures) not in sealed:
                left = screened(section, erasures) if section else None
                sealed[len(erasures)] = seal(left, self._settings) if left else None
            gaps[at : at + 1] = (gaps[at][0], start), (stop, gaps[at][1])
            writer.gaps = [gap for gap in gaps if gap[0] < gap[1] < _END]
            writer.position, writer.notes["backfilled"] = max(writer.position, stop), True
            return writer.insert(sealed[len(erasures)])

        if start < stop:
            self._commit(commit)
            self.added += last.extent.outline.tuples if (last := sealed[max(sealed)]) else 0
        return stop

    def _commit(self, make: Callable[[FileStore, Writer], Commit]) -> None:
        for _ in range(_TRIES):
            with suppress(Superseded), self._opened() as (store, writer):
                return store.apply(make(store, writer))
        raise ArchiveError(f"{self._folder.path} changes too quickly to be added to. Try again.")

    @contextmanager
    def _opened(self) -> Iterator[tuple[FileStore, Writer]]:
        with self._writers.opened(self._folder) as store:
            yield store, self._writers.of(store, self._partition)


def _gaps(store: FileStore, writer: Writer) -> list[Gap]:
    """What comes after an application's start is its workers' to add."""
    if "application" in writer.notes:
        return list(writer.gaps)
    if writer.journal.state is None and is_history(store):
        raise ArchiveError(
            f"No worker has yet noted in {store.place} where partition {writer.journal.partition} began. "
            "Try again after their next round of compaction."
        )
    gaps = writer.gaps
    if writer.entries and "backfilled" not in writer.notes:
        gaps = [(Position(0), writer.entries[0].extent.first)]
    return [*gaps, (writer.position, _END)]
