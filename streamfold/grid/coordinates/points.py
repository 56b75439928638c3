"""Points: all that the grid needs to know of a batch of tuples, and their form in Kafka."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import msgspec
import numpy as np

from streamfold.errors import InputError
from streamfold.grid import migration
from streamfold.grid.coordinates.axes import Move
from streamfold.grid.snapshot import pack, unpack_versioned
from streamfold.grid.window.hash_table import Table

#: What each code stands for: a category's value, or the list of a group's values.
Legend: TypeAlias = dict[int, Any]

#: The group of a point that is there only to tell the time.
NO_GROUP = 0
#: Up to so many coordinates cost less than finding out which tuples are copies.
_NARROW = 8
#: So many points in a row make the clock believe a short leap.
_TICKS = 3
#: A legend of up to so many bytes fits in the room that every message has to spare.
_SMALL_LEGEND = 20_000


@dataclass(frozen=True)
class Points:
    #: float32 or float64, a row for each tuple. A row with NaN has no place, and is noise.
    coordinates: np.ndarray
    #: Equal for tuples that count as one (uint64). Those have the same coordinates.
    fingerprints: np.ndarray
    #: As in `Batch`.
    times: np.ndarray | None
    offsets: np.ndarray
    rows: np.ndarray
    partition: int = 0
    #: A row of words for each tuple, as `details.py` lays them out. Points of format 1 have none.
    details: np.ndarray | None = None
    #: With `group_by`, the code of each tuple's group (int64).
    groups: np.ndarray | None = None
    legend: Legend = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, part: slice | np.ndarray) -> Points:
        times, details, groups = (
            None if each is None else each[part] for each in (self.times, self.details, self.groups)
        )
        where = times, self.offsets[part], self.rows[part], self.partition
        return Points(self.coordinates[part], self.fingerprints[part], *where, details, groups, self.legend)

    @property
    def event_times(self) -> np.ndarray:
        """The times, for a time window."""
        if self.times is None:
            raise InputError("A time window needs each tuple's time. Give time_column or times, or use a count window.")
        return self.times

    @property
    def words(self) -> np.ndarray:
        return np.zeros((len(self), 0), np.uint32) if self.details is None else self.details

    @property
    def row_bytes(self) -> int:
        """The most that a point adds to `to_bytes`."""
        sizes = sorted(len(msgspec.msgpack.encode(entry)) for entry in self.legend.items())
        named = sum(sizes[-1 - self.words.shape[1] :]) if sum(sizes) > _SMALL_LEGEND else 0
        return self.coordinates[:1].nbytes + self.words[:1].nbytes + 40 + named

    def moved(self, move: Move) -> Points:
        return replace(self, coordinates=move(self.coordinates))

    def split(self, shares: int, timed: bool = False) -> list[Points]:
        """The points of each of so many hosts. A group always falls to the same one; without groups, all to the first.

        Under a time window each share also has the last few points, in no group, so that its host's clock goes on.
        """
        if self.groups is None or shares == 1:
            return [self, *[self[:0]] * (shares - 1)]
        owners, ticks, parts = self.groups % shares, np.arange(len(self)) >= len(self) - _TICKS * timed, []
        for share in range(shares):
            rows = np.flatnonzero((owners == share) | ticks)
            parts.append(replace(self[rows], groups=np.where(owners[rows] == share, self.groups[rows], NO_GROUP)))
        return parts

    def to_bytes(self) -> bytes:
        """Without loss. Copies go once, rising numbers as differences, coordinates as float32 where that is exact."""
        kinds, firsts = kinds_of(self.fingerprints, self.coordinates.shape[1])
        coordinates, words = self.coordinates[firsts], self.words[firsts]
        with np.errstate(over="ignore"):
            narrow = coordinates.astype(np.float32, copy=False)
        if narrow is not coordinates and np.array_equal(narrow, coordinates, equal_nan=True):
            coordinates = narrow
        rising = (self.times, self.offsets, self.rows)
        codes = [words] if self.groups is None else [words, self.groups]
        return pack(
            {
                "coordinates": coordinates,
                "fingerprints": self.fingerprints[firsts],
                "kinds": kinds,
                "steps": [None if part is None else np.diff(part, prepend=part.dtype.type(0)) for part in rising],
                "partition": self.partition,
                "details": None if self.details is None else words.T,  # a column's words compress best side by side
                "groups": self.groups,
                "legend": used(self.legend, codes) if len(self.legend) > 64 else self.legend,
            }
        )

    @staticmethod
    def from_bytes(data: bytes) -> Points:
        saved = migration.points(*unpack_versioned(data))
        coordinates, fingerprints, kinds = saved["coordinates"], saved["fingerprints"], saved["kinds"]
        details = None if saved["details"] is None else np.ascontiguousarray(saved["details"].T)
        if kinds is not None:
            coordinates, fingerprints = coordinates.take(kinds, axis=0), fingerprints.take(kinds)
            details = None if details is None else details.take(kinds, axis=0)
        times, offsets, rows = saved["steps"]
        where = None if times is None else times.cumsum(), offsets.cumsum(), rows.cumsum(dtype=rows.dtype)
        return Points(coordinates, fingerprints, *where, saved["partition"], details, saved["groups"], saved["legend"])


def concatenate(parts: Sequence[Points]) -> Points:
    """Join points of one partition."""
    times = [part.times for part in parts if part.times is not None]
    groups = [part.groups for part in parts if part.groups is not None]
    legends = {id(part.legend): part.legend for part in parts}
    return replace(
        parts[0],
        coordinates=stacked([part.coordinates for part in parts]),
        fingerprints=np.concatenate([part.fingerprints for part in parts]),
        times=np.concatenate(times) if len(times) == len(parts) else None,
        offsets=np.concatenate([part.offsets for part in parts]),
        rows=np.concatenate([part.rows for part in parts]),
        details=stacked([part.words for part in parts]),
        groups=np.concatenate(groups) if groups else None,
        legend={code: value for legend in legends.values() for code, value in legend.items()},
    )


def stacked(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The rows of all `parts`, each as wide as the widest."""
    width = max(part.shape[1] for part in parts)
    return np.concatenate([widened(part, width) for part in parts])


def widened(coordinates: np.ndarray, width: int) -> np.ndarray:
    """Coordinates from before the profile grew: in its new columns they lie at the centre."""
    missing = width - coordinates.shape[1]
    return np.pad(coordinates, ((0, 0), (0, missing))) if missing > 0 else coordinates


def used(legend: Legend, codes: Sequence[np.ndarray]) -> Legend:
    """The entries of `legend` whose code is somewhere in `codes`."""
    known, table = np.fromiter(legend, np.int64, len(legend)), Table(1)
    table.add(known.reshape(-1, 1))
    found = np.zeros(len(known) + 1, bool)
    for part in codes:
        found[table.find(part.astype(np.int64).reshape(-1, 1))] = True
    return {code: legend[code] for code in known[found[:-1]].tolist()}


def kinds_of(fingerprints: np.ndarray, width: int) -> tuple[np.ndarray | None, np.ndarray | slice]:
    """Each tuple's kind, and the first tuple of each kind; or None and all, if that would save little."""
    if width > _NARROW and len(fingerprints) > 100:
        kinds, firsts = Table(1).add(fingerprints.reshape(-1, 1))
        if len(firsts) < 0.8 * len(kinds):
            return kinds, firsts
    return None, slice(None)
