"""A section as it lies in a store. Its three parts are read separately, and only when asked for."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from streamfold.archive.format.journal import Blob, unpack
from streamfold.archive.format.kept import Kept
from streamfold.archive.format.manifest import Entry
from streamfold.archive.format.store import Store
from streamfold.archive.format.summary import Summary
from streamfold.errors import ArchiveError
from streamfold.factors.section.codec import decode
from streamfold.factors.section.contents import Section


@dataclass(frozen=True, eq=False)
class StoredSection:
    store: Store
    partition: int
    entry: Entry

    @cached_property
    def summary(self) -> Summary:
        return unpack(self._read(self.entry.summary), Summary)

    def read_factors(self) -> Section:
        return decode(self._read(self.entry.factors), self.summary.profile)

    def read_kept(self, names: Collection[str] | None = None) -> Kept:
        return Kept.from_bytes(self._read(self.entry.kept), self.summary.profile, names)

    def damage(self) -> str | None:
        """What is wrong with the section's records, if anything."""
        try:
            for blob in self.entry.blobs:
                self._read(blob)
        except ArchiveError as error:
            return str(error)
        return None

    def _read(self, blob: Blob) -> bytes:
        try:
            return blob.read(self.store)
        except ArchiveError as error:
            extent = self.entry.extent
            raise ArchiveError(
                f"The section of partition {self.partition}, offsets {extent.first.offset} to {extent.last.offset} "
                f"({self.entry.tuples:,} tuples), is damaged: {error}."
            ) from None
