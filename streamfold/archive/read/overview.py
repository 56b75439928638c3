"""An archive in figures, from its manifest and its sections' summaries alone."""

import msgspec

from streamfold.archive.format.store import Store
from streamfold.archive.format.stored import damage_of
from streamfold.archive.format.summary import Summary
from streamfold.archive.read.bounds import ColumnBound, bound_of
from streamfold.archive.read.opening import readable, summaries_of
from streamfold.factors.settings import MaxError
from streamfold.tuples.profile import Profile
from streamfold.tuples.values.times import to_iso


class Overview(msgspec.Struct):
    tuples: int
    #: Those that are stored exactly, until there are enough to factor.
    provisional_tuples: int
    sections: int
    partitions: int
    start: str | None
    end: str | None
    #: Of the sections' records, and the part of that which holds the exact columns, times and positions.
    bytes: int
    kept_bytes: int
    bytes_per_tuple: float
    max_error: MaxError
    #: In the sections' scales.
    mean_error: float
    greatest_error: float
    tolerance: float | None
    #: Whether any error is more than that of rounded columns, which `columns` tell better.
    approximated: bool
    columns: list[ColumnBound]
    damaged: list[str]


def overview(store: Store, *, verify: bool = False) -> Overview:
    """With `verify` every record is read, and checked against its checksum."""
    damaged: list[str] = []
    writers = readable(store, damaged if verify else None)
    sections = [stored for writer in writers for stored in writer.stored(writer.entries)]
    damaged += filter(None, damage_of(sections if verify else []))
    summary = Summary.merged(summaries_of(sections) or [Summary(Profile(columns=()))])
    entries = [stored.entry for stored in sections]
    outlines = [entry.extent.outline for entry in entries]
    times = [entry.extent.times for entry in entries if entry.extent.times]
    tolerances = [outline.tolerance for outline in outlines if outline.tolerance is not None]
    tuples, size = sum(entry.tuples for entry in entries), sum(entry.size for entry in entries)
    return Overview(
        tuples=tuples,
        provisional_tuples=sum(outline.tuples for outline in outlines if outline.provisional),
        sections=len(entries),
        partitions=len(writers),
        start=to_iso(min(each.first for each in times)) if times else None,
        end=to_iso(max(each.last for each in times)) if times else None,
        bytes=size,
        kept_bytes=sum(entry.columns.size for entry in entries),
        bytes_per_tuple=size / max(tuples, 1),
        max_error=writers[0].settings.max_error if writers else None,
        mean_error=sum(outline.mean_error * (outline.tuples / tuples) for outline in outlines),
        greatest_error=max((outline.greatest_error for outline in outlines), default=0.0),
        tolerance=max(tolerances, default=0.0) if len(tolerances) == len(outlines) else None,
        approximated=bool(summary.bounds),
        columns=[bound_of(column, summary) for column in summary.profile.columns],
        damaged=damaged,
    )
