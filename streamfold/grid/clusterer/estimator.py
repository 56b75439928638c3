"""The grid for Python callers: arrays and data frames in, updates out."""

from __future__ import annotations

import secrets
import warnings
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any

import msgspec
import numpy as np

from streamfold.errors import InputError
from streamfold.grid.cells import Cells
from streamfold.grid.clusterer import arrays
from streamfold.grid.clusterer.singles import Singles
from streamfold.grid.coordinates.ordering import in_time_order
from streamfold.grid.coordinates.points import Points, points_of
from streamfold.grid.engine import Grid, Slide
from streamfold.grid.publish.updates import Update
from streamfold.grid.settings import GridSettings
from streamfold.settings import build, refuse_unknown
from streamfold.tuples.settings import InputSettings


class GridClusterer:
    """Density clusters of a sliding window, with ids that last and events that tell how they change.

    Give `cell_size` and `min_density` for fixed mode, or neither for automatic mode. `window` and `slide` are counts,
    or times such as "10m". Further settings are the grid's (`detail`, `distinct_by`, `grace`) and, for data with
    named columns, the readers' (`grid_columns`, `time_column`, `keep`).

    >>> points = np.random.default_rng(0).normal(size=(600, 2)) + np.repeat([[0, 0], [20, 0]], 300, axis=0)
    >>> labels = GridClusterer().fit_predict(points)
    """

    def __init__(
        self,
        window: int | str = 100_000,
        slide: int | str | None = None,
        cell_size: Any = None,
        min_density: int | None = None,
        suppress_duplicates: bool = True,
        **settings: Any,
    ) -> None:
        refuse_unknown(settings, GridSettings, InputSettings)
        settings |= {"window": window, "slide": slide, "cell_size": cell_size, "min_density": min_density}
        settings = {name: _spelled(value) for name, value in settings.items()}
        self.settings = build(GridSettings, settings | {"suppress_duplicates": suppress_duplicates})
        given = build(InputSettings, settings)
        # What only tells tuples apart is read exactly. Naming it also gives an array the columns 0, 1, ...
        used = (*given.grid_columns, *given.columns, *given.categories, *given.keep, given.time_column)
        keep = (*given.keep, *(name for name in self.settings.distinct_by if name not in used))
        self._input = msgspec.structs.replace(given, keep=keep)
        self._named = self._input != InputSettings()
        self._reset()

    def __repr__(self) -> str:
        values = ((name, getattr(self.settings, name)) for name in GridSettings.__struct_fields__)
        given = (f"{name}={value!r}" for name, value in values if value != getattr(GridSettings(), name))
        return f"GridClusterer({', '.join(given)})"

    def update(self, X: Any, times: Any = None) -> list[Update]:
        """Add tuples, and return an update for each slide that closed.

        `X` is an array, a sparse matrix, a data frame or records. `times` are datetimes, or seconds since 1970. An
        example's `offset` is the tuple's number among all those given.
        """
        self._previewing = False
        moments = None if times is None else arrays.microseconds(times)
        single = moments is None or len(moments) == 1
        if single and self._singles and self._singles.take(X, None if moments is None else int(moments[0])):
            return []
        return self._publish(self._gathered()) + self._publish(list(self._points(X, moments)))

    def flush(self) -> list[Update]:
        """Close the open slide, if it holds anything."""
        self._previewing = False
        return self._publish(self._gathered(), flush=True)

    def predict(self, X: Any) -> np.ndarray:
        """Each tuple's cluster id, or -1 for noise: as of the last update, or after `partial_fit` of all the data."""
        if self._previewing and self._grid and not self._preview:
            self._publish(self._gathered())
            slides = Grid.restore(self._grid.snapshot()).flush(final=True)
            self._preview = slides[-1].cells if slides else self.cells
        if cells := self._preview if self._previewing else self.cells:
            return cells.label(X)
        matrix = arrays.as_matrix(X, self._grid.profile.width if self._grid else None)
        count = sum(map(len, arrays.read(X, self._input, None))) if matrix is None else matrix.shape[0]
        return np.full(count, -1)

    def partial_fit(self, X: Any, y: Any = None, times: Any = None) -> GridClusterer:
        self.update(X, times)
        self._previewing, self._preview = True, None
        return self

    def fit(self, X: Any, y: Any = None, times: Any = None) -> GridClusterer:
        """Start afresh from `X`, in time order if the window is a time. `labels_` are by the last window's clusters."""
        self._reset()
        X = X[:, None] if isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind in "fiu" else X
        parts = list(self._points(X, None if times is None else arrays.microseconds(times)))
        self._publish(parts, flush=True, final=True)
        labels = (
            self.cells.label_coordinates(part.coordinates) if self.cells else np.full(len(part), -1) for part in parts
        )
        self.labels_ = np.concatenate([np.zeros(0, np.int64), *labels])
        return self

    def fit_predict(self, X: Any, y: Any = None, times: Any = None) -> np.ndarray:
        return self.fit(X, y, times).labels_

    @property
    def _plain(self) -> bool:
        """Whether an array is just numbers, and need not go through the readers."""
        return not self._named and not (self._grid and self._grid.profile.kept)

    def _reset(self) -> None:
        #: The last slide's cells, for `density_map()` or to pass on.
        self.cells: Cells | None = None
        self._grid: Grid | None = None
        self._seen = 0
        self._singles: Singles | None = None
        #: After `partial_fit`, `predict` goes by what a flush would publish.
        self._previewing = False
        self._preview: Cells | None = None

    def _gathered(self) -> list[Points]:
        singles, self._singles = self._singles, None
        if not singles or not singles.rows:
            return []
        return list(self._points(singles.rows, np.array(singles.times) if singles.times else None))

    def _points(self, X: Any, times: np.ndarray | None) -> Iterator[Points]:
        profile = self._grid.profile if self._grid else None
        matrix = arrays.as_matrix(X, profile.width if profile else None) if self._plain else None
        if matrix is None:
            batches = list(arrays.read(X, self._input, profile))
        else:
            batches = [arrays.batch_of(matrix, profile or arrays.plain_profile(matrix))] if matrix.shape[0] else []
        count = sum(map(len, batches))
        if times is not None and len(times) != count:
            raise InputError(f"There are {count:,} tuples but {len(times):,} times. Give one time for each tuple.")
        start = 0
        for batch in batches:
            stop = start + len(batch)
            own = batch.times if times is None else times[start:stop]
            offsets, rows = np.arange(self._seen, self._seen + len(batch)), np.zeros(len(batch), np.int32)
            points = points_of(replace(batch, times=own, offsets=offsets, rows=rows, partition=0), self.settings)
            self._grid = self._grid or Grid(self.settings, batch.profile, stream="python", run=secrets.token_hex(2))
            self._grid.learn(batch.profile)
            start, self._seen = stop, self._seen + len(batch)
            yield points

    def _publish(self, parts: list[Points], flush: bool = False, final: bool = False) -> list[Update]:
        if not (grid := self._grid):
            return []
        updates, late = [], grid.late
        for slide in _slides(grid, parts, flush, final):
            updates.append(slide.update)
            self.cells = slide.cells
        self._singles = Singles(grid, self._plain)
        if grid.late > late:
            warnings.warn(
                f"{grid.late - late:,} tuples were older than the window when they came, and are in no update. "
                "Sort the tuples by time, raise grace, or use fit(), which sorts them.",
                stacklevel=3,
            )
        if flush and grid.ahead:
            warnings.warn(
                f"{grid.ahead:,} tuples have a time far ahead of the rest, and are in no update.", stacklevel=3
            )
        return updates


def _spelled(value: Any) -> Any:
    return f"{value.total_seconds():f}s" if isinstance(value, timedelta) else value


def _slides(grid: Grid, parts: list[Points], flush: bool, final: bool) -> Iterator[Slide]:
    if final and parts and grid.settings.timed:
        parts = [in_time_order(parts)]
    for points in parts:
        yield from grid.adding(points)
    if flush:
        yield from grid.flush(final)
