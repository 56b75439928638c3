"""Choosing tuples by time or by source position. Sections that cannot hold any are never read."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamfold.archive.format.manifest import Position
from streamfold.archive.read.parts import Part, Parts
from streamfold.errors import SettingError
from streamfold.tuples.values.times import to_microseconds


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
        own: Any = part.times()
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
        offsets, rows = part.positions()
        after = (offsets > first.offset) | ((offsets == first.offset) & (rows >= first.row))
        return after & ((offsets < last.offset) | ((offsets == last.offset) & (rows <= last.row)))

    return chosen(parts, test)


def row_at(parts: Parts, partition: int, position: Position) -> int:
    for part, start in zip(parts, parts.starts, strict=False):
        extent = part.stored.entry.extent
        if part.stored.partition == partition and extent.first <= position <= extent.last:
            offsets, rows = part.positions()
            if len(found := np.flatnonzero((offsets == position.offset) & (rows == position.row))):
                return int(start + found[0])
    row = f", row {position.row}" if position.row else ""
    raise SettingError(f"There is no tuple at partition {partition}, offset {position.offset}{row}.")


def rows_of(parts: Parts, some: Parts) -> np.ndarray:
    """The rows among `parts` of a selection from them."""
    homes = {part.stored.entry.key: (part, start) for part, start in zip(parts, parts.starts, strict=False)}
    rows = [np.arange(0)]
    for part in some:
        every, (home, start) = np.arange(part.stored.entry.tuples), homes.get(part.stored.entry.key, (None, 0))
        same = home is not None and part.stored.entry == home.stored.entry
        found = np.flatnonzero(np.isin(home.of(every), part.of(every))) if home and same else every[:0]
        if len(found) < len(np.unique(part.of(every))):
            raise SettingError("That selection has tuples which are not in this archive.")
        rows.append(start + found)
    return np.concatenate(rows)
