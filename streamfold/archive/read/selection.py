"""Choosing tuples by time, by exact value or by source position. Sections that cannot hold any are never read."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from streamfold.archive.format.manifest import Position
from streamfold.archive.read.parts import Part, Parts
from streamfold.errors import SettingError
from streamfold.tuples.batch import table_of
from streamfold.tuples.profile import Column, Profile
from streamfold.tuples.values.raw import pc, to_mask, to_text
from streamfold.tuples.values.times import to_microseconds, to_tick


def chosen(parts: Parts, test: Callable[[Part], Any]) -> Parts:
    """`test` says which of a part's tuples stay: a mask, or True or False for all."""
    answers = ((part, test(part)) for part in parts)
    kept = [part if mask is True else part.take(np.flatnonzero(mask)) for part, mask in answers if np.any(mask)]
    return Parts(parts.source, kept)


def between(parts: Parts, start: Any, end: Any) -> Parts:
    """From `start` up to but not including `end`. Either may be None."""
    if start is None and end is None:
        return parts
    low, high = (limit if time is None else to_microseconds(time) for time, limit in ((start, -np.inf), (end, np.inf)))
    if parts.source.sections and not parts.source.timed:
        raise SettingError("These tuples have no time. Archive them with time_column, or choose them by `where`.")

    def test(part: Part) -> Any:
        times = part.stored.entry.extent.times
        if times is None or times.last < low or times.first >= high:
            return False
        if low <= times.first and times.last < high:
            return True
        own: Any = part.kept(()).times
        return (low <= own) & (own < high)

    return chosen(parts, test)


def positioned(parts: Parts, ranges: Mapping[int, tuple[Position, Position]]) -> Parts:
    """For each partition, the tuples from one position to another, both included."""

    def test(part: Part) -> Any:
        if part.stored.partition not in ranges:
            return False
        (first, last), extent = ranges[part.stored.partition], part.stored.entry.extent
        if extent.last < first or extent.first > last:
            return False
        kept = part.kept(())
        after = (kept.offsets > first.offset) | ((kept.offsets == first.offset) & (kept.rows >= first.row))
        return after & ((kept.offsets < last.offset) | ((kept.offsets == last.offset) & (kept.rows <= last.row)))

    return chosen(parts, test)


def row_at(parts: Parts, partition: int, position: Position) -> int:
    for part, start in zip(parts, parts.starts, strict=False):
        extent = part.stored.entry.extent
        if part.stored.partition == partition and extent.first <= position <= extent.last:
            kept = part.kept(())
            if len(found := np.flatnonzero((kept.offsets == position.offset) & (kept.rows == position.row))):
                return int(start + found[0])
    row = f", row {position.row}" if position.row else ""
    raise SettingError(f"There is no tuple at partition {partition}, offset {position.offset}{row}.")


def where(parts: Parts, name: str, wanted: Any) -> Parts:
    """The tuples whose column has the `wanted` value, or one of a list of them. None stands for missing."""
    values = list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str | bytes) else [wanted]
    profile = parts.layout.profile
    if name == "partition" and name not in profile.by_name:
        numbers = _typed(values, Column(name=name, role="kept", type="int64")).to_pylist()
        return chosen(parts, lambda part: part.stored.partition in numbers)
    column = exact_column(profile, name)
    if column.blank:
        return chosen(parts, lambda part: any(value is None for value in values))
    typed = _typed(values, column)

    def test(part: Part) -> Any:
        if not typed.null_count and not _may_hold(part, column, typed.to_pylist()):
            return False
        return to_mask(pc.is_in(_values(part, column), typed))

    return chosen(parts, test)


def column_of(parts: Parts, name: str) -> pa.ChunkedArray:
    """Every tuple's value in a kept column or a category."""
    column = exact_column(parts.layout.profile, name)
    return pa.chunked_array([_values(part, column) for part in parts], column.arrow_type)


def exact_column(profile: Profile, name: str) -> Column:
    """A category, the time column or a kept column."""
    column, names = profile.by_name.get(name), [column.name for column in profile.kept]
    if column and not column.numeric:
        return column
    listed = ", ".join(difflib.get_close_matches(name, names, 1) or names[:20]) or "none in this archive"
    fault = f"{name!r} is a {column.role}, stored among the factors" if column else f"There is no column {name!r}"
    raise SettingError(f"{fault}. Name a kept column or a category: {listed}.")


def _values(part: Part, column: Column) -> pa.Array:
    table = part.kept((column.name,)).table
    own = {column.name: table[column.name]} if column.name in table.column_names else {}
    return table_of(own, Profile(columns=(column,)), len(part))[0].combine_chunks()


def _typed(values: list[Any], column: Column) -> pa.Array:
    """Values as Python or a flag gives them, in the column's type."""
    kind = column.arrow_type
    if pa.types.is_timestamp(kind):
        unit = "ns" if kind.unit == "ns" else "us"
        times = [None if value is None else to_tick(value, unit) for value in values]
        return pa.array(times, pa.timestamp(unit, kind.tz)).cast(kind, safe=False)
    try:
        return to_text(values).cast(kind)
    except pa.ArrowException:
        shown = ", ".join(map(repr, values[:5]))
        raise SettingError(f"The column {column.name!r} holds values of type {kind}, which {shown} is not.") from None


def _may_hold(part: Part, column: Column, values: list[Any]) -> bool:
    summary = part.stored.summary
    own = summary.profile.by_name.get(column.name)
    if own is None or own.type != column.type:
        return own is not None
    if column.name in summary.categories:
        return not {value for value, _ in summary.categories[column.name]}.isdisjoint(values)
    limits = summary.ranges.get(column.name)
    return limits is None or any(limits[0] <= value <= limits[1] for value in values)
