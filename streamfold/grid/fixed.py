"""Fixed mode, as in Laptev's GStream: a cluster is a set of dense cells joined by faces."""

from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from streamfold.grid.mode import Grouping, WindowContents
from streamfold.grid.snapshot import State, grown
from streamfold.grid.window.hash_table import Table

# A cluster is firm if it has so many standard deviations more tuples than its cells need; or so many more than they
# usually hold; or this share of the window.
_OVER_NEEDED, _OVER_USUAL, _SHARE = 8, 5, 0.05
# A cell that is fewer deviations than this short of dense may be dense at the next slide.
_NEARLY = 4


def cells_of(coordinates: np.ndarray, cell_size: np.ndarray) -> np.ndarray:
    """Each point's cell, as whole floats: unlike packed integers they have no bounds. Adding 0 turns -0.0 into 0."""
    with np.errstate(over="ignore"):
        cells = coordinates / (cell_size[0] if (cell_size == cell_size[0]).all() else cell_size)
    np.floor(cells, out=cells)
    cells += 0.0
    return cells


@dataclass(frozen=True, eq=False)
class DenseCells:
    cell_size: np.ndarray
    cells: np.ndarray
    groups: np.ndarray

    def label(self, coordinates: np.ndarray) -> np.ndarray:
        return np.append(self.groups, -1)[self._table.find(cells_of(coordinates, self.cell_size))]

    def state(self) -> State:
        order = np.lexsort(self.cells.T)  # sorted cells compress to a fraction
        return {"cell_size": self.cell_size, "cells": self.cells[order], "groups": self.groups[order]}

    @cached_property
    def _table(self) -> Table:
        table = Table(len(self.cell_size))
        table.add(self.cells)
        return table


class Fixed:
    def __init__(self, cell_size: np.ndarray, min_density: int, turnover: int) -> None:
        """`turnover` is the number of slides in a window."""
        self._turnover = turnover
        self._cell_size = cell_size
        self._min_density = min_density
        self.table = Table(len(cell_size))
        #: Each cell's share of the window, averaged over the last two windows.
        self.usual = np.zeros(0)
        self.slides = 0

    def add(self, window: WindowContents, slots: np.ndarray) -> np.ndarray:
        return self.table.add(cells_of(window.at(slots), self._cell_size))[0]

    def remove(self, window: WindowContents, slots: np.ndarray) -> None:
        self.table.remove(window.cells.take(slots))

    def close(self, window: WindowContents) -> Grouping:
        counts = self.table.counts
        dense = np.flatnonzero(counts >= self._min_density)
        groups = self.table.components(dense)
        held = np.bincount(groups, counts[dense])
        apart = cache(partial(self._apart, groups, held))
        needed, usual = np.bincount(groups) * self._min_density, np.bincount(groups, self._usual_counts(dense))
        clear = (held >= needed + _OVER_NEEDED * np.sqrt(needed)) | (held >= usual + _OVER_USUAL * np.sqrt(usual + 1))
        firm = clear | (held >= _SHARE * counts.sum())
        cells = self.table.keys.take(dense, axis=0).view(np.float64)
        return Grouping(dense, groups, DenseCells(self._cell_size, cells, groups), firm, apart=apart)

    def state(self) -> State:
        return {"table": self.table.state(), "usual": self.usual, "slides": self.slides}

    def load(self, state: State) -> None:
        self.table.load(state["table"])
        self.usual, self.slides = state["usual"], state["slides"]

    def _usual_counts(self, cells: np.ndarray) -> np.ndarray:
        counts = self.table.counts
        total = max(int(counts.sum()), 1)
        self.slides += 1
        rate = 1 / min(self.slides, 2 * self._turnover + 2)
        self.usual = grown(self.usual, len(counts))[: len(counts)] * ((counts > 0) * (1 - rate)) + counts * (
            rate / total
        )
        return self.usual.take(cells) * total

    def _apart(self, groups: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Which groups would not join a larger one if the cells that only chance keeps from being dense were so."""
        least = self._min_density
        nearly = np.flatnonzero(self.table.counts >= max(least - _NEARLY * least**0.5, least / 2))
        families = np.zeros(len(held), np.int64)
        families[groups] = self.table.components(nearly)[self.table.counts.take(nearly) >= least]
        largest = np.zeros(len(nearly))
        np.maximum.at(largest, families, held)
        return held == largest[families]

    @staticmethod
    def labeller(state: State) -> DenseCells:
        return DenseCells(**state)
