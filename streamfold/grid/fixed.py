"""Fixed mode, as in Laptev's GStream: a cluster is a set of dense cells joined by faces."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamfold.grid.mode import Contents, Grouping
from streamfold.grid.state import Stateful
from streamfold.grid.table import Table

# A cluster is firm if it has this many standard deviations more tuples than its cells need, or this share of the window.
_DEVIATIONS = 4
_SHARE = 0.05


def cells_of(coordinates: np.ndarray, cell_size: np.ndarray) -> np.ndarray:
    """Each point's cell, as whole floats: unlike packed integers they have no bounds. Adding 0 turns -0.0 into 0."""
    with np.errstate(over="ignore"):
        cells = coordinates / (cell_size[0] if (cell_size == cell_size[0]).all() else cell_size)
    np.floor(cells, out=cells)
    cells += 0.0
    return cells


@dataclass(frozen=True)
class DenseCells:
    cell_size: np.ndarray
    cells: np.ndarray
    groups: np.ndarray

    def label(self, coordinates: np.ndarray) -> np.ndarray:
        return np.append(self.groups, -1)[self._table.find(cells_of(coordinates, self.cell_size))]

    def state(self) -> dict[str, Any]:
        order = np.lexsort(self.cells.T)  # sorted cells compress to a fraction
        return {"cell_size": self.cell_size, "cells": self.cells[order], "groups": self.groups[order]}

    @cached_property
    def _table(self) -> Table:
        table = Table(len(self.cell_size))
        table.add(self.cells)
        return table


class Fixed(Stateful):
    def __init__(self, cell_size: np.ndarray, min_density: int) -> None:
        self._cell_size = cell_size
        self._min_density = min_density
        self.table = Table(len(cell_size))

    def add(self, window: Contents, slots: np.ndarray) -> np.ndarray:
        return self.table.add(cells_of(window.coordinates.take(slots, axis=0), self._cell_size))[0]

    def remove(self, window: Contents, slots: np.ndarray) -> None:
        self.table.remove(window.cells.take(slots))

    def close(self, window: Contents) -> Grouping:
        counts = self.table.counts
        dense = np.flatnonzero(counts >= self._min_density)
        groups = self.table.components(dense)
        needed, held = np.bincount(groups) * self._min_density, np.bincount(groups, counts[dense])
        firm = (held >= needed + _DEVIATIONS * np.sqrt(needed)) | (held >= _SHARE * counts.sum())
        cells = self.table.keys.take(dense, axis=0).view(np.float64)
        return Grouping(dense, groups, DenseCells(self._cell_size, cells, groups), firm)

    @staticmethod
    def labeller(state: dict[str, Any]) -> DenseCells:
        return DenseCells(**state)
