"""From tuples, or from sections to be merged, to the bytes of a section. This is the heavy work, and has no state."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from streamfold.archive.format.journal import pack
from streamfold.archive.format.kept import Kept
from streamfold.archive.format.manifest import Extent, Position, Times
from streamfold.archive.format.stored import StoredSection
from streamfold.archive.format.summary import Summary
from streamfold.factors.coding.fold import final_section, fold_section
from streamfold.factors.compaction.compact import Method, compact
from streamfold.factors.section.codec import encode
from streamfold.factors.section.contents import Section
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.batch import Batch


@dataclass(frozen=True)
class Sealed:
    """A section ready to be committed."""

    extent: Extent
    summary: bytes
    factors: bytes
    kept: bytes


def seal(batch: Batch, settings: FactorSettings, *, provisional: bool = False, now: int | None = None) -> Sealed:
    """Factor `batch` as one section. A provisional one is stored exactly, until compaction merges it with others."""
    section = fold_section(batch.values, batch.profile, settings, provisional=provisional)
    table = batch.table.select([column.name for column in batch.profile.kept])
    return _sealed(section, Summary.of(batch), Kept(table, batch.times, batch.offsets, batch.rows))


def merge(
    run: Sequence[StoredSection], settings: FactorSettings, method: Method = "hybrid", *, on_request: bool = False
) -> Sealed | None:
    """Compact neighbouring sections into one; None if that would gain nothing or break a tuple's bound."""
    section = compact([stored.read_factors() for stored in run], settings, method, on_request=on_request)
    if section is None:
        return None
    summary = Summary.merged([stored.summary for stored in run])
    return _sealed(section, summary, Kept.joined([stored.read_kept() for stored in run]))


def finalized(stored: StoredSection, settings: FactorSettings) -> Sealed:
    """A provisional section, factored whether or not that pays."""
    section = stored.read_factors()
    return _sealed(final_section(section.values(), section.profile, settings), stored.summary, stored.read_kept())


def _sealed(section: Section, summary: Summary, kept: Kept) -> Sealed:
    first, last = (Position(int(kept.offsets[end]), int(kept.rows[end])) for end in (0, -1))
    times = None
    if kept.times is not None:
        middle = len(kept.times) // 2
        times = Times(int(kept.times.min()), int(np.partition(kept.times, middle)[middle]), int(kept.times.max()))
    # Tuples with times and without do not share a section.
    kind = xxhash.xxh3_64_intdigest(pack((summary.profile, times is None)))
    extent = Extent(section.outline, first, last, times, kind)
    return Sealed(extent, pack(summary.bounded_as(section)), encode(section), kept.to_bytes(summary.profile))
