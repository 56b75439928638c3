"""Automatic mode: cells and densities chosen from the window."""

from typing import Any

import numpy as np

from streamfold.grid.fixed import DenseCells, cells_of
from streamfold.grid.mode import Contents, Grouping
from streamfold.grid.state import Stateful
from streamfold.grid.table import Table


class Automatic(Stateful):
    def __init__(self, own_units: np.ndarray, detail: float) -> None:
        """`own_units` has an entry for each coordinate: True for a named number, whose scale means nothing."""
        self._detail = detail

    def add(self, window: Contents, slots: np.ndarray) -> np.ndarray:
        return np.full(len(slots), -1, np.int32)

    def remove(self, window: Contents, slots: np.ndarray) -> None:
        pass

    def close(self, window: Contents) -> Grouping:
        points = window.coordinates[window.placed]
        width = points.shape[1]
        spread = np.sqrt(points.var(axis=0).mean()) if len(points) else 0
        size = np.full(width, (spread or 1) * 8 / self._detail / max(len(points), 1) ** (1 / (width + 1)))
        table = Table(width)
        moved = np.full(len(window.placed), -1, np.int32)
        moved[window.placed] = table.add(cells_of(points, size))[0]
        dense = np.flatnonzero(table.counts >= max(4, len(points) / max(len(table), 1) / 2))
        groups = table.components(dense)
        return Grouping(dense, groups, DenseCells(size, table.keys[dense].view(np.float64), groups), moved=moved)

    @staticmethod
    def labeller(state: dict[str, Any]) -> DenseCells:
        return DenseCells(**state)
