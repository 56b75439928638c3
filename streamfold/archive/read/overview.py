"""An archive in figures, from its manifest and its sections' summaries alone."""

import math
from contextlib import suppress

import msgspec

from streamfold.archive.format.journal import partitions
from streamfold.archive.format.store import Store
from streamfold.archive.format.stored import StoredSection
from streamfold.archive.format.summary import Summary
from streamfold.archive.write.writer import Writer
from streamfold.errors import ArchiveError
from streamfold.tuples.profile import Column
from streamfold.tuples.values.times import to_iso


class ColumnBound(msgspec.Struct, omit_defaults=True):
    """How far off a value of the column can come back: by `within` + `relative` × its size."""

    name: str
    role: str
    within: float
    relative: float = 0.0


class Overview(msgspec.Struct):
    tuples: int
    #: Those that are stored exactly, until there are enough to factor.
    provisional_tuples: int
    sections: int
    partitions: int
    start: str | None
    end: str | None
    #: Of the sections' records, and the part of that which holds categories, kept columns, times and positions.
    bytes: int
    kept_bytes: int
    bytes_per_tuple: float
    max_error: float | None
    #: In scaled units: vectors as they are, numbers in their robust deviations.
    mean_error: float
    greatest_error: float
    tolerance: float | None
    columns: list[ColumnBound]
    damaged: list[str]


def overview(store: Store, *, verify: bool = False) -> Overview:
    """With `verify` every record is read, and checked against its checksum."""
    writers = [Writer(store, partition) for partition in partitions(store)]
    sections = [stored for writer in writers for stored in writer.stored(writer.entries)]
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
        kept_bytes=sum(entry.kept.size for entry in entries),
        bytes_per_tuple=size / max(tuples, 1),
        max_error=writers[0].settings.max_error if writers else None,
        mean_error=sum(outline.mean_error * (outline.tuples / tuples) for outline in outlines),
        greatest_error=max((outline.greatest_error for outline in outlines), default=0.0),
        tolerance=max(tolerances, default=0.0) if len(tolerances) == len(outlines) else None,
        columns=_bounds(sections),
        damaged=[damage for stored in sections if verify and (damage := stored.damage())],
    )


def _bounds(sections: list[StoredSection]) -> list[ColumnBound]:
    summaries = []
    for stored in sections:
        with suppress(ArchiveError):
            summaries.append(stored.summary)
    if not summaries:
        return []
    summary = Summary.merged(summaries)
    return [_bound(column, summary) for column in summary.profile.columns]


def _bound(column: Column, summary: Summary) -> ColumnBound:
    bound = summary.bounds.get(column.name, column.precision or 0.0)
    if known := summary.numbers.get(column.name):
        bound = min(bound, known.greatest - known.least)
    if column.transform == "asinh" and column.precision is None:
        # sinh(a + e) - sinh(a) is at most |sinh(a)| (exp(e) - 1) + sinh(e).
        bound = min(bound, 700)
        return ColumnBound(column.name, column.role, column.knee * math.sinh(bound), math.expm1(bound))
    return ColumnBound(column.name, column.role, bound)
