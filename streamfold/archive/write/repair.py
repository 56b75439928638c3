"""Finds the damaged sections that some source could repair, and makes them anew from its tuples."""

from collections.abc import Sequence

from msgspec.structs import replace

from streamfold.archive.format.manifest import Entry
from streamfold.archive.format.stored import StoredSection, damage_of
from streamfold.archive.write.sealing import Sealed, digest, seal
from streamfold.archive.write.writer import Writer
from streamfold.factors.settings import EXACT, FactorSettings
from streamfold.tuples.batch import Batch, concatenate


def damaged_in(writer: Writer, offsets: Sequence[range]) -> list[StoredSection]:
    """Of the sections that overlap these ranges. No other is read."""

    def overlaps(entry: Entry) -> bool:
        return any(each.start <= entry.extent.last.offset and entry.extent.first.offset < each.stop for each in offsets)

    sections = writer.stored(list(filter(overlaps, writer.entries)))
    causes = damage_of(sections)
    return [stored for stored, cause in zip(sections, causes, strict=True) if cause]


def mended(old: Entry, batches: Sequence[Batch], settings: FactorSettings) -> Sealed | None:
    """The section to put in the place of a damaged one; None if the batches have no tuple.

    It is exact if the `old` one was stored under another promise, which the damage may have taken with it.
    """
    if old.extent.promise != digest(settings.promise):
        settings = replace(settings, max_error=EXACT.max_error, precision=EXACT.precision)
    batches = [batch for batch in batches if len(batch)]
    return seal(concatenate(batches), settings) if batches else None
