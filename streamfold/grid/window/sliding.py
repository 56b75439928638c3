"""The sliding window: its distinct tuples, each in a numbered slot."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamfold.grid.coordinates.axes import Axes, Move
from streamfold.grid.coordinates.points import Points, stacked, widened
from streamfold.grid.mode import WindowContents
from streamfold.grid.publish.updates import Example
from streamfold.grid.snapshot import State, grown
from streamfold.grid.window.hash_table import Table
from streamfold.grid.window.watermarks import NEVER
from streamfold.kernels import kernel

#: The columns of `Arrivals.sources`. The last is there only until the arrivals reach their group's grid.
PARTITION, OFFSET, ROW, TIME, GROUP = range(5)
_LARGE = 16_000


class Arrivals(NamedTuple):
    """Points of any partitions, as the window takes them."""

    coordinates: np.ndarray
    fingerprints: np.ndarray
    sources: np.ndarray
    details: np.ndarray

    @staticmethod
    def of(points: Points) -> Arrivals:
        sources = np.empty((len(points), 4 if points.groups is None else 5), np.int64)
        sources[:, PARTITION], sources[:, OFFSET], sources[:, ROW] = points.partition, points.offsets, points.rows
        sources[:, TIME] = NEVER if points.times is None else points.times
        if points.groups is not None:
            sources[:, GROUP] = points.groups
        return Arrivals(points.coordinates.copy(), points.fingerprints.copy(), sources, points.words.copy())

    @staticmethod
    def joined(parts: Sequence[Sequence[np.ndarray]], width: int) -> Arrivals:
        """All of `parts`, with at least `width` coordinates."""
        if not parts:
            nothing = np.zeros(0, np.uint64), np.zeros((0, 4), np.int64), np.zeros((0, 0), np.uint32)
            return Arrivals(np.zeros((0, width), np.float32), *nothing)
        if len(parts) == 1:
            return Arrivals(widened(parts[0][0], width), *parts[0][1:])
        coordinates, fingerprints, sources, details = zip(*parts, strict=True)
        return Arrivals(
            widened(stacked(coordinates), width),
            np.concatenate(fingerprints),
            np.concatenate(sources),
            stacked(details),
        )

    @staticmethod
    def moved(parts: Sequence[Sequence[np.ndarray]], move: Move) -> list[Arrivals]:
        return [Arrivals(move(coordinates), *rest) for coordinates, *rest in parts]

    def ungrouped(self) -> Arrivals:
        return self._replace(sources=self.sources[:, :GROUP].copy())

    def take(self, rows: np.ndarray) -> Arrivals:
        return Arrivals(*(part.take(rows, axis=0) for part in self))


class Departures(NamedTuple):
    #: Copies that left: of which slots, and how many of each. A slot may be named more than once.
    slots: np.ndarray
    copies: np.ndarray
    #: The slots whose last copy that was. They keep their contents until tuples next enter.
    freed: np.ndarray


class SlidingWindow:
    """A tuple stays while any copy of it does, so a slot counts its copies, and copies leave oldest first."""

    def __init__(self, layout: Axes, suppress_duplicates: bool, timed: bool) -> None:
        self._limit = layout.limit
        self._suppress_duplicates, self._timed = suppress_duplicates, timed
        self.table = Table(1)
        self.coordinates = np.zeros((0, layout.width), layout.dtype)
        self.details = np.zeros((0, 0), np.uint32)
        self.cells = np.zeros(0, np.int32)
        self.placed = np.zeros(0, bool)
        #: Where each tuple's latest copy came from, and the slide in which its first one came. In a count window the
        #: column for time holds the copy's place in the stream, so that there too the lowest leaves first.
        self.sources = np.zeros((0, 4), np.int64)
        self.entered = np.zeros(0, np.int64)
        #: Copies that have entered, and those of them that are still here.
        self.arrived = 0
        self.tuples = 0

    def __len__(self) -> int:
        return len(self.table)

    @property
    def copies(self) -> np.ndarray:
        return self.table.counts

    def state(self) -> State:
        return {
            "table": self.table.state(),
            "coordinates": self.coordinates,
            "details": self.details,
            "cells": self.cells,
            "placed": self.placed,
            "sources": self.sources,
            "entered": self.entered,
            "arrived": self.arrived,
            "tuples": self.tuples,
        }

    def load(self, state: State) -> None:
        self.table.load(state["table"])
        self.details = state["details"]
        self.coordinates, self.cells, self.placed = state["coordinates"], state["cells"], state["placed"]
        self.sources, self.entered, self.arrived = state["sources"], state["entered"], state["arrived"]
        self.tuples = state["tuples"]

    @property
    def contents(self) -> WindowContents:
        return WindowContents(self.cells, self.placed, self.entered, self.coordinates)

    def at(self, slots: np.ndarray) -> np.ndarray:
        return self.contents.at(slots)

    def enter(self, arrivals: Arrivals, seq: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the slot of each arrival, and the slots of the tuples that are new."""
        keys, count = arrivals.fingerprints, len(arrivals.fingerprints)
        if not self._suppress_duplicates:
            keys = np.arange(self.arrived, self.arrived + count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        slots, firsts = self.table.add(keys.reshape(-1, 1))
        size = len(self.copies)
        self.cells = grown(self.cells, size, -1)
        self.coordinates, self.placed = _extended(self.coordinates, size), grown(self.placed, size)
        self.sources, self.entered = _extended(self.sources, size), _extended(self.entered, size)
        new = slots.take(firsts)
        self.entered[new] = seq
        self.details = _extended(widened(self.details, arrivals.details.shape[1]), size)
        if self.details.shape[1]:
            _copy_rows(widened(arrivals.details, self.details.shape[1]), firsts, self.details, new)
        order = arrivals.sources[:, TIME].copy() if self._timed else np.arange(self.arrived, self.arrived + count)
        _store(
            arrivals.coordinates,
            arrivals.sources,
            order,
            slots,
            firsts,
            self.coordinates,
            self.sources,
            self.placed,
            self._limit,
        )
        self.arrived += count
        self.tuples += count
        return slots, new

    def examples(self, slots: np.ndarray) -> list[tuple[Example, ...]]:
        """The tuples in each row of `slots`, leaving out -1."""
        known = slots >= 0
        examples = tuple(map(Example, *self.sources[slots[known], :TIME].T.tolist()))
        return [examples[a:b] for a, b in pairwise([0, *known.sum(axis=1).cumsum().tolist()])]

    def leave(self, slots: np.ndarray, copies: np.ndarray, keep: int = -1) -> Departures:
        """Copies leave in order, until `keep` distinct tuples are left."""
        used, freed = self.table.remove(slots, copies, keep)
        self.tuples -= int(copies[:used].sum())
        return Departures(slots[:used], copies[:used], freed)


def _extended(array: np.ndarray, rows: int) -> np.ndarray:
    """As `grown`. A large array is the start of a longer one, whose untouched pages cost neither memory nor time."""
    if rows <= len(array) or rows < _LARGE:
        return grown(array, rows)
    rows, whole = max(rows, len(array) * 3 // 2), array.base
    if not isinstance(whole, np.ndarray) or whole.shape[1:] != array.shape[1:] or len(whole) < rows:
        whole = np.zeros((8 * rows, *array.shape[1:]), array.dtype) if rows < 8 * _LARGE else grown(array, rows)
        whole[: len(array)] = array
    return whole[:rows]


@kernel
def _copy_rows(source: np.ndarray, rows: np.ndarray, target: np.ndarray, places: np.ndarray) -> None:
    for i in range(len(rows)):
        row, place = np.uint32(rows[i]), np.uint32(places[i])
        for j in range(np.uint64(source.shape[1])):
            target[place, j] = source[row, j]


@kernel
def _store(
    coordinates: np.ndarray,
    sources: np.ndarray,
    order: np.ndarray,
    slots: np.ndarray,
    firsts: np.ndarray,
    stored: np.ndarray,
    latest: np.ndarray,
    placed: np.ndarray,
    limit: float,
) -> None:
    for first in range(len(firsts)):
        i = np.uint32(firsts[first])
        slot, finite = np.uint32(slots[i]), True
        for j in range(np.uint64(coordinates.shape[1])):
            stored[slot, j] = coordinates[i, j]
            finite &= abs(coordinates[i, j]) < limit
        placed[slot] = finite
        latest[slot, TIME] = NEVER
    for at in range(len(slots)):
        own = np.uint32(slots[at])
        if order[at] >= latest[own, TIME]:
            latest[own, TIME] = order[at]
            for k in range(TIME):
                latest[own, k] = sources[at, k]
