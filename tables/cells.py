"""The Faust table `cells`: the grid's state, which readers see as the density of each cell."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import faust
import numpy as np

from streamfold.kafka.connection import Connection

from .table import JournalTable


class CellKey(NamedTuple):
    #: The `key` of the group's updates; "" without `group_by`.
    group: str
    #: Numbers are reused, so one names a cell only until the next slide closes.
    cell: int


class CellsTable(JournalTable[CellKey, int]):
    def __init__(self, app: faust.App, changelog: str, connection: Connection) -> None:
        super().__init__(app, "cells", changelog, connection, "The distinct tuples in each cell of the window.")

    def show(self, partition: int, densities: Callable[[], Mapping[str, np.ndarray]]) -> None:
        """Make a partition's cells readable. `densities` gives those of each group, as of its last slide."""
        self.shown[partition] = _Densities(densities)


class _Densities(Mapping[CellKey, int]):
    """Empty cells are left out. One copy of the densities serves until the reader next awaits."""

    def __init__(self, densities: Callable[[], Mapping[str, np.ndarray]]) -> None:
        self._densities = densities

    @cached_property
    def _groups(self) -> Mapping[str, np.ndarray]:
        asyncio.get_running_loop().call_soon(delattr, self, "_groups")
        return self._densities()

    def __getitem__(self, key: CellKey) -> int:
        match key:
            case str(group), int(cell) if group in self._groups and cell >= 0:
                if density := self._groups[group][cell : cell + 1].sum():
                    return int(density)
        raise KeyError(key)

    def __iter__(self) -> Iterator[CellKey]:
        for group, densities in self._groups.items():
            yield from (CellKey(group, cell) for cell in np.flatnonzero(densities).tolist())

    def __len__(self) -> int:
        return sum(int(np.count_nonzero(densities)) for densities in self._groups.values())
