"""The grid for Python callers: arrays and data frames in, updates out."""

from __future__ import annotations

import secrets
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from numbers import Real
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from streamfold.errors import InputError
from streamfold.grid.cells import Cells
from streamfold.grid.clusterer import arrays
from streamfold.grid.clusterer.singles import Singles
from streamfold.grid.coordinates.axes import Axes, axes_of
from streamfold.grid.coordinates.ordering import in_time_order
from streamfold.grid.coordinates.placing import points_of
from streamfold.grid.coordinates.points import NO_GROUP, Points, concatenate
from streamfold.grid.host import GridHost
from streamfold.grid.publish.updates import Update
from streamfold.grid.settings import GridSettings
from streamfold.grid.single import Grid, Slide
from streamfold.grid.window.eventtime import runs
from streamfold.settings import build, refuse_unknown
from streamfold.tuples.profile import Profile
from streamfold.tuples.settings import InputSettings

if TYPE_CHECKING:
    from sklearn.utils import Tags

#: Points, each with the profile that they were made with.
_Parts = list[tuple[Points, Profile]]


class GridClusterer:
    """Density clusters of a sliding window, with ids that last and events that tell how they change.

    Give `cell_size` and `min_density` for fixed mode, or neither for automatic mode. `window` and `slide` are counts,
    or times such as "10m". Further settings are the grid's (`detail`, `group_by`, `grace`) and, for data with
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
        self._parameters = {
            "window": window,
            "slide": slide,
            "cell_size": cell_size,
            "min_density": min_density,
            "suppress_duplicates": suppress_duplicates,
        }
        self.set_params(**settings)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings as they were given, for `sklearn.clone`."""
        return dict(self._parameters)

    def set_params(self, **settings: Any) -> GridClusterer:
        """Change settings, and start afresh."""
        refuse_unknown(settings, GridSettings, InputSettings)
        spelled = {name: _spelled(value) for name, value in (self._parameters | settings).items()}
        grid, given = build(GridSettings, spelled), build(InputSettings, spelled)
        # What only tells tuples or groups apart is read exactly. Naming it also gives an array the columns 0, 1, ...
        used = (*given.grid_columns, *given.columns, *given.categories, *given.keep, given.time_column)
        keep = (*given.keep, *(name for name in dict.fromkeys(grid.distinct_by + grid.group_by) if name not in used))
        self.settings, self._input = grid, msgspec.structs.replace(given, keep=keep)
        self._named = self._input != InputSettings()
        self._parameters |= settings
        self._reset()
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self._host.profile is not None

    def __sklearn_tags__(self) -> Tags:
        from sklearn.utils import InputTags, Tags, TargetTags

        inputs = InputTags(sparse=True, allow_nan=True, categorical=True, string=True)
        return Tags(estimator_type="clusterer", target_tags=TargetTags(required=False), input_tags=inputs)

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
        return self._publish(self._gathered()) + self._publish(self._points(X, moments))

    def flush(self) -> list[Update]:
        """Close the open slide, if it holds anything."""
        self._previewing = False
        return self._publish(self._gathered(), self._host.flush)

    def predict(self, X: Any) -> np.ndarray:
        """Each tuple's cluster id, or -1 for noise: as of the last update, or after `partial_fit` of all the data.

        With `group_by`, each is labelled by the clusters of its own group.
        """
        if self._previewing and self._preview is None:
            self._publish(self._gathered())
            slides = GridHost.restore(self._host.snapshot()).finish()
            self._preview = self._latest | {slide.cells.code: slide.cells for slide in slides}
        latest, profile = self._preview if self._previewing else self._latest, self._host.profile
        if latest and self.settings.group_by:
            batches = arrays.read(X, self._input, profile)
            return self._labels(
                [(points_of(batch, self.settings), batch.profile) for batch in batches if len(batch)], latest
            )
        if latest:
            return latest[NO_GROUP].label(X)
        matrix = arrays.as_matrix(X, profile.width if profile else None)
        count = sum(map(len, arrays.read(X, self._input, None))) if matrix is None else matrix.shape[0]
        return np.full(count, -1)

    def partial_fit(self, X: Any, y: Any = None, times: Any = None) -> GridClusterer:
        self.update(X, times)
        self._previewing, self._preview = True, None
        return self

    def fit(self, X: Any, y: Any = None, times: Any = None) -> GridClusterer:
        """Start afresh from `X`, in time order if the window is a time. `labels_` are by the last window's clusters."""
        # Nobody sees the updates, so the first window may as well be one slide.
        self._reset(None if self.settings.slide else self.settings.window_length)
        X = np.asarray(X) if isinstance(X, list | tuple) and X and all(isinstance(each, Real) for each in X) else X
        X = X[:, None] if isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind in "fiu" else X
        parts = self._points(X, None if times is None else arrays.microseconds(times))
        ordered = [(in_time_order(self._alike(parts)), parts[-1][1])] if parts and self.settings.timed else parts
        self._publish(ordered, self._host.finish, forget=False)
        self.labels_ = self._labels(parts, self._latest)
        return self

    def fit_predict(self, X: Any, y: Any = None, times: Any = None) -> np.ndarray:
        return self.fit(X, y, times).labels_

    @property
    def _plain(self) -> bool:
        """Whether an array is just numbers, and need not go through the readers."""
        return not self._named and not (self._host.profile and self._host.profile.kept)

    def _reset(self, first_slide: int | None = None) -> None:
        #: The last slide's cells, for `density_map()` or to pass on.
        self.cells: Cells | None = None
        self._host = GridHost(self.settings, stream="python", run=secrets.token_hex(2), first_slide=first_slide)
        #: The last cells of each live group.
        self._latest: dict[int, Cells] = {}
        self._seen = 0
        self._singles: Singles | None = None
        #: After `partial_fit`, `predict` goes by what a flush would publish.
        self._previewing = False
        self._preview: dict[int, Cells] | None = None

    def _gathered(self) -> _Parts:
        singles, self._singles = self._singles, None
        if not singles or not singles.rows:
            return []
        return self._points(singles.rows, np.array(singles.times) if singles.times else None)

    def _points(self, X: Any, times: np.ndarray | None) -> _Parts:
        profile = self._host.profile
        matrix = arrays.as_matrix(X, profile.width if profile else None) if self._plain else None
        if matrix is None:
            batches = list(arrays.read(X, self._input, profile))
        else:
            batches = [arrays.batch_of(matrix, profile or arrays.plain_profile(matrix))] if matrix.shape[0] else []
        count = sum(map(len, batches))
        if times is not None and len(times) != count:
            raise InputError(f"There are {count:,} tuples but {len(times):,} times. Give one time for each tuple.")
        parts, start = [], 0
        for batch in batches:
            stop = start + len(batch)
            own = batch.times if times is None else times[start:stop]
            offsets, rows = np.arange(self._seen + start, self._seen + stop), np.zeros(len(batch), np.int32)
            points = points_of(replace(batch, times=own, offsets=offsets, rows=rows, partition=0), self.settings)
            parts.append((points, batch.profile))
            start = stop
        self._seen += count
        return parts

    def _layout(self, profile: Profile) -> Axes:
        return axes_of(profile, self.settings.fixed, self.settings.distinct_by, self.settings.group_by)

    def _alike(self, parts: _Parts) -> list[Points]:
        """All the points, in the layout of the last."""
        moves = ((points, self._layout(parts[-1][1]).move_from(self._layout(profile))) for points, profile in parts)
        return [points.moved(move) if move else points for points, move in moves]

    def _labels(self, parts: _Parts, latest: dict[int, Cells]) -> np.ndarray:
        """Each point's cluster, by the cells of its group."""
        if not parts:
            return np.zeros(0, np.int64)
        points, layout = concatenate(self._alike(parts)), self._layout(parts[-1][1])
        codes = np.full(len(points), NO_GROUP) if points.groups is None else points.groups
        order, labels = np.argsort(codes, kind="stable"), np.full(len(points), -1)
        for code, rows in runs(codes[order]):
            if code in latest:
                labels[order[rows]] = latest[code].label_coordinates(points.coordinates[order[rows]], layout)
        return labels

    def _publish(
        self, parts: _Parts, end: Callable[[], Iterator[Slide]] | None = None, forget: bool = True
    ) -> list[Update]:
        host = self._host
        updates, late, overflow = [], host.late, host.overflow
        for slide in _slides(host, parts, end):
            updates.append(slide.update)
            self.cells = self._latest[slide.cells.code] = slide.cells
        if forget and host.grids and len(self._latest) > len(host.grids.live):
            self._latest = {code: cells for code, cells in self._latest.items() if code in host.grids.live}
        if isinstance(host.grids, Grid):
            self._singles = Singles(host.grids, self._plain)
        if host.late > late:
            warnings.warn(
                f"{host.late - late:,} tuples were older than the window when they came, and are in no update. "
                "Sort the tuples by time, raise grace, or use fit(), which sorts them.",
                stacklevel=3,
            )
        if host.overflow > overflow:
            warnings.warn(
                f"{host.overflow - overflow:,} tuples are in no update, because {self.settings.max_groups:,} other "
                "groups were live. Raise max_groups, or lower group_idle.",
                stacklevel=3,
            )
        if end and host.ahead:
            warnings.warn(
                f"{host.ahead:,} tuples have a time far ahead of the rest, and are in no update.", stacklevel=3
            )
        return updates


def _spelled(value: Any) -> Any:
    return f"{value.total_seconds():f}s" if isinstance(value, timedelta) else value


def _slides(host: GridHost, parts: _Parts, end: Callable[[], Iterator[Slide]] | None) -> Iterator[Slide]:
    for points, profile in parts:
        yield from host.add(points, profile)
    if end:
        yield from end()
