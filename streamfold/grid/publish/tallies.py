"""Running totals for each cell, from which clusters are described without going through the window."""

from typing import NamedTuple

import numpy as np

from streamfold.grid.coordinates.sphere import turned
from streamfold.grid.mode import Grouping
from streamfold.grid.snapshot import State, grown
from streamfold.grid.window.sliding import TIME, SlidingWindow
from streamfold.kernels import kernel

#: The cells of a cluster, fullest first, that its examples and its remembered place come from.
LANDMARKS = 8
_DISTINCT, _COPIES, _EXAMPLE = range(3)
_SUM, _LOW, _HIGH = range(3)


class CellTotals(NamedTuple):
    """A row for each group."""

    distinct: np.ndarray
    tuples: np.ndarray
    #: The centroid, the low corner and the high corner.
    shapes: np.ndarray
    #: The slot of the latest tuple in each of its fullest cells, then -1.
    landmarks: np.ndarray


class Tallies:
    """A cell's box only widens while it holds tuples, so it may be a little larger than the window needs."""

    def __init__(self, width: int, longitude: int | None = None) -> None:
        """A `longitude` among the coordinates is totalled twice: the second time on a scale that is cut elsewhere."""
        self._longitude = -1 if longitude is None else longitude
        self.counts = np.zeros((0, 3), np.int64)
        self.shapes = np.zeros((0, 3, width + (longitude is not None)))

    @property
    def distinct(self) -> np.ndarray:
        return self.counts[:, _DISTINCT]

    @property
    def boxes(self) -> np.ndarray:
        return self.shapes[:, _LOW:]

    def state(self) -> State:
        return {"counts": self.counts, "shapes": self.shapes}

    def load(self, state: State) -> None:
        self.counts, self.shapes = state["counts"], state["shapes"]

    def means(self, cells: np.ndarray) -> np.ndarray:
        return self._averaged(self.shapes.take(cells, axis=0), self.distinct.take(cells))[:, _SUM]

    def count(self, window: SlidingWindow, slots: np.ndarray, sign: int) -> None:
        """Distinct tuples came (1), to cells that are reserved, or went (-1)."""
        _count(slots, sign, window.cells, window.coordinates, self._longitude, self.counts, self.shapes)

    def count_copies(self, window: SlidingWindow, slots: np.ndarray, copies: np.ndarray) -> None:
        """Copies came or, if `copies` is negative, went. The latest to come is its cell's example, and leaves last."""
        _count_copies(slots, copies, window.cells, window.sources, self.counts)

    def reserve(self, cells: np.ndarray) -> None:
        size = int(cells.max(initial=-1)) + 1
        self.counts, self.shapes = grown(self.counts, size), grown(self.shapes, size)

    def summary(self, grouping: Grouping) -> CellTotals:
        self.reserve(grouping.cells)
        groups = int(grouping.groups.max(initial=-1)) + 1
        totals, landmarks = np.zeros((groups, 2), np.int64), np.full((groups, LANDMARKS), -1)
        shapes = np.zeros((groups, *self.shapes.shape[1:]))
        _summarise(grouping.cells, grouping.groups, self.counts, self.shapes, totals, shapes, landmarks)
        slots = np.where(landmarks >= 0, self.counts[landmarks, _EXAMPLE], -1)
        return CellTotals(totals[:, _DISTINCT], totals[:, _COPIES], self._averaged(shapes, totals[:, _DISTINCT]), slots)

    def _averaged(self, shapes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """`shapes` with means for sums. Across the date line, the low corner is the western one."""
        means = shapes[:, _SUM] / np.maximum(counts, 1)[:, None]
        shapes[:, _SUM] = np.minimum(np.maximum(means, shapes[:, _LOW]), shapes[:, _HIGH])
        if self._longitude < 0:
            return shapes
        widths = shapes[:, _HIGH] - shapes[:, _LOW]
        cut = (widths[:, self._longitude] > 180) & (widths[:, -1] < widths[:, self._longitude] - 1)
        shapes[cut, :, self._longitude] = turned(shapes[cut, :, -1])
        return shapes[:, :, :-1]


@kernel
def _count(
    slots: np.ndarray,
    sign: int,
    cells: np.ndarray,
    coordinates: np.ndarray,
    longitude: int,
    counts: np.ndarray,
    shapes: np.ndarray,
) -> None:
    for i in range(len(slots)):
        # Unsigned indices spare the checks for negative ones.
        slot = np.uint32(slots[i])
        if cells[slot] < 0:
            continue
        cell = np.uint32(cells[slot])
        if counts[cell, _DISTINCT] == 0:
            counts[cell, _EXAMPLE] = slot
            for j in range(shapes.shape[2]):
                shapes[cell, _SUM, j], shapes[cell, _LOW, j], shapes[cell, _HIGH, j] = 0.0, np.inf, -np.inf
        counts[cell, _DISTINCT] += sign
        if sign > 0:
            for j in range(np.uint64(coordinates.shape[1])):
                value = np.float64(coordinates[slot, j])
                low, high = shapes[cell, _LOW, j], shapes[cell, _HIGH, j]
                shapes[cell, _SUM, j] += value
                shapes[cell, _LOW, j] = value if value < low else low
                shapes[cell, _HIGH, j] = value if value > high else high
        else:
            for j in range(np.uint64(coordinates.shape[1])):
                shapes[cell, _SUM, j] -= coordinates[slot, j]
        if longitude >= 0:
            value = turned(coordinates[slot, longitude])
            shapes[cell, _SUM, 2] += sign * value
            shapes[cell, _LOW, 2], shapes[cell, _HIGH, 2] = (
                min(shapes[cell, _LOW, 2], value),
                max(shapes[cell, _HIGH, 2], value),
            )


@kernel
def _count_copies(
    slots: np.ndarray, copies: np.ndarray, cells: np.ndarray, sources: np.ndarray, counts: np.ndarray
) -> None:
    for i in range(len(slots)):
        slot = np.uint32(slots[i])
        if cells[slot] >= 0:
            cell = np.uint32(cells[slot])
            counts[cell, _COPIES] += copies[i]
            if copies[i] > 0 and sources[slot, TIME] >= sources[np.uint64(counts[cell, _EXAMPLE]), TIME]:
                counts[cell, _EXAMPLE] = slot


@kernel
def _summarise(
    cells: np.ndarray,
    groups: np.ndarray,
    counts: np.ndarray,
    shapes: np.ndarray,
    totals: np.ndarray,
    joined: np.ndarray,
    fullest: np.ndarray,
) -> None:
    for i in range(len(cells)):
        cell, group = cells[i], groups[i]
        distinct = counts[cell, _DISTINCT]
        if distinct == 0:
            continue
        first = totals[group, _DISTINCT] == 0
        totals[group, _DISTINCT] += distinct
        totals[group, _COPIES] += counts[cell, _COPIES]
        for j in range(shapes.shape[2]):
            low, high = shapes[cell, _LOW, j], shapes[cell, _HIGH, j]
            joined[group, _SUM, j] += shapes[cell, _SUM, j]
            joined[group, _LOW, j] = low if first else min(joined[group, _LOW, j], low)
            joined[group, _HIGH, j] = high if first else max(joined[group, _HIGH, j], high)
        rank = LANDMARKS
        while rank > 0 and (fullest[group, rank - 1] < 0 or counts[fullest[group, rank - 1], _DISTINCT] < distinct):
            if rank < LANDMARKS:
                fullest[group, rank] = fullest[group, rank - 1]
            rank -= 1
        if rank < LANDMARKS:
            fullest[group, rank] = cell
