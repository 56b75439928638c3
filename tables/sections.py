"""The Faust table `sections`: the archive, by source partition."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import faust

from streamfold.archive.format.manifest import Entry
from streamfold.archive.format.stored import StoredSection
from streamfold.archive.write.writer import Writer
from streamfold.kafka.connection import Connection
from streamfold.tuples.batch import Matrix

from .table import JournalTable


class SectionKey(NamedTuple):
    """Where a section's first tuple is in the source."""

    partition: int
    offset: int
    row: int


class SectionFactors(NamedTuple):
    #: The centroids, a row each, and the loadings, a row for each tuple: the tuples' features are about Z @ C.
    C: Matrix
    Z: Matrix


class SectionsTable(JournalTable[SectionKey, SectionFactors]):
    irreplaceable = True

    def __init__(self, app: faust.App, changelog: str, connection: Connection) -> None:
        super().__init__(app, "sections", changelog, connection, "Each section's centroids C and loadings Z.")

    def show(self, writer: Writer) -> None:
        """Make a partition's sections readable, as of a commit that has landed."""
        self.shown[writer.journal.partition] = _Sections(writer, list(writer.entries))


class _Sections(Mapping[SectionKey, SectionFactors]):
    """A section is read from the disk when it is asked for."""

    def __init__(self, writer: Writer, entries: list[Entry]) -> None:
        self._writer, self._entries = writer, entries

    @cached_property
    def _sections(self) -> dict[SectionKey, StoredSection]:
        stored = self._writer.stored(self._entries)
        return {SectionKey(each.partition, *each.entry.extent.first): each for each in stored}

    def __getitem__(self, key: SectionKey) -> SectionFactors:
        return SectionFactors(*self._sections[key].read_factors().factors())

    def __contains__(self, key: object) -> bool:
        return key in self._sections

    def __iter__(self) -> Iterator[SectionKey]:
        return iter(self._sections)

    def __len__(self) -> int:
        return len(self._sections)
