"""Tuples that come one at a time are gathered until one may close a slide, and only then go through the grid."""

import math
from typing import Any

import numpy as np

from streamfold.grid.single import Grid
from streamfold.grid.window.eventtime import ByTime

_MOST = 4096
_NUMBERS = {float, int, bool, np.float64, np.float32, np.int64, np.int32}


class Singles:
    """It takes only tuples that are sure to be read without an error, which would otherwise come at some later call."""

    def __init__(self, grid: Grid, arrays: bool) -> None:
        """`arrays` says whether the tuples may be plain arrays. The grid must not change while this one gathers."""
        profile = grid.clusters.layout.profile
        self._width = profile.width if arrays else 0
        self._fields = {column.name for column in profile.columns if column.role != "vector"}
        self._texts = {column.name for column in profile.kept if column.role != "time"}
        room, self._earliest, self._latest = grid.schedule.room()
        self._room, self._timed = min(room, _MOST), isinstance(grid.schedule, ByTime)
        self.rows: list[Any] = []
        self.times: list[int] = []

    def take(self, one: Any, time: int | None) -> bool:
        """Keep a copy of `one` and return True, if it is a single tuple like those before it and closes no slide."""
        rows = self.rows
        if len(rows) >= self._room or len(self.times) != (0 if time is None else len(rows)):
            return False
        if self._timed and (time is None or not self._earliest <= time < self._latest):
            return False
        row = self._record(one) if type(one) is dict else self._numbers(one)
        if not row or (rows and type(rows[0]) is not type(row)):
            return False
        rows.append(row)
        if time is not None:
            self.times.append(time)
        return True

    def _numbers(self, one: Any) -> list[float] | None:
        if type(one) is np.ndarray:
            if one.size != self._width or one.ndim > 2 or one.shape[-1:] != (one.size,) or one.dtype.kind not in "fiu":
                return None
            row = one.ravel().tolist()
        elif type(one) in (list, tuple):
            row = one[0] if len(one) == 1 and type(one[0]) in (list, tuple) else one
            if len(row) != self._width or not _NUMBERS.issuperset(map(type, row)):
                return None
            row = list(map(float, row))
        else:
            return None
        return None if math.inf in row or -math.inf in row else row

    def _record(self, one: dict[str, Any]) -> dict[str, Any] | None:
        for name, value in one.items():
            number = type(value) in _NUMBERS and abs(value) < 2**63 and name in self._fields
            if not number and not (type(value) is str and name in self._texts):
                return None
        return one.copy()
