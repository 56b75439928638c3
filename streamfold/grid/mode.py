"""The seam between the window and a way of clustering it: fixed mode and automatic mode both implement `Mode`.

A mode sees only distinct tuples, as finite, C-ordered float64 coordinates. It sorts them into numbered cells and, when
a slide closes, says which cells belong together. Counts, centroids, ids and events are worked out from that. It must be
a function of the calls that it gets: no clock, no unseeded randomness, no BLAS.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from streamfold.grid.coordinates.points import widened
from streamfold.grid.snapshot import State
from streamfold.kernels import kernel


class Labeller(Protocol):
    """One slide's clusters, frozen: later slides do not change it."""

    def label(self, coordinates: np.ndarray) -> np.ndarray:
        """The group of each point, or -1 for noise."""
        ...

    def state(self) -> State:
        """Arrays and plain values, from which `modes.labeller_of` builds it again. It is published at every slide."""
        ...


def groups_at(labeller: Labeller, coordinates: np.ndarray, width: int, limit: float) -> np.ndarray:
    """The group of points of any width, for a labeller of this `width`. A point beyond `limit` has no place."""
    coordinates = np.array(widened(coordinates[:, :width], width), np.float64, order="C")
    placed, groups = (np.abs(coordinates) < limit).all(axis=1), np.full(len(coordinates), -1)
    groups[placed] = labeller.label(coordinates[placed])
    return groups


class WindowContents(NamedTuple):
    """The window's distinct tuples, each in a numbered slot. The arrays go by slot; a mode only reads them.

    Slot numbers do not depend on how the input was cut into batches or, in a time window, into partitions.
    """

    #: The cell that the mode gave each tuple; -1 in a free slot.
    cells: np.ndarray
    #: True for a slot that holds a tuple which the mode was told of.
    placed: np.ndarray
    #: The slide in which each tuple's first copy came.
    entered: np.ndarray
    #: float32 or float64.
    coordinates: np.ndarray
    #: For each cell, if they are known: the low and the high corner of a box that holds its tuples.
    boxes: np.ndarray | None = None

    def at(self, slots: np.ndarray) -> np.ndarray:
        """The coordinates of these tuples."""
        rows = np.empty((slots.size, self.coordinates.shape[1]))
        _gather(self.coordinates, slots.ravel().astype(np.int32, copy=False), rows)
        return rows.reshape(*slots.shape, rows.shape[1])


@kernel
def _gather(source: np.ndarray, rows: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(rows)):
        row = np.uint32(rows[i])
        for j in range(np.uint64(source.shape[1])):
            target[i, j] = source[row, j]


class Grouping(NamedTuple):
    #: The cells that are in a cluster, each once, and the group of each. Groups are numbered from 0; a group whose
    #: cells hold no tuple is ignored.
    cells: np.ndarray
    groups: np.ndarray
    labeller: Labeller
    #: For each group, whether it is clear of chance. Events tell only of firm groups. None means that all are.
    firm: np.ndarray | None = None
    #: If the mode has drawn new cells: the cell of every slot, -1 where none is placed. `cells` are then new too.
    moved: np.ndarray | None = None
    #: Tells for each group whether the gap between it and any larger one is clear of chance, as a split must be.
    apart: Callable[[], np.ndarray] | None = None
    #: Groups that are known to be new, whatever cluster their tuples were in.
    new: tuple[int, ...] = ()


class Mode(Protocol):
    """At each slide the calls are `add`, `remove` and `close`, in that order. Any of the arrays may be empty."""

    def add(self, window: WindowContents, slots: np.ndarray) -> np.ndarray:
        """Tuples came. Return the cell of each: a small number, which may be reused once its cell is empty, or -1."""
        ...

    def remove(self, window: WindowContents, slots: np.ndarray) -> None:
        """Tuples are going; their slots are still as they were. Some may have come in this same slide."""
        ...

    def close(self, window: WindowContents) -> Grouping: ...

    def state(self) -> State: ...

    def load(self, state: State) -> None:
        """Make a newly built mode go on as the one that gave `state` would have."""
        ...
