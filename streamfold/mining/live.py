"""From the live clusters back to the archive: a cluster's tuples, and the grid run again."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from streamfold.archive.folder import Folder
from streamfold.archive.format.manifest import Position
from streamfold.archive.history import read_cells, read_updates
from streamfold.archive.read import selection
from streamfold.archive.read.parts import Parts
from streamfold.errors import ArchiveError, SettingError
from streamfold.grid.cells import Cells
from streamfold.grid.coordinates.axes import axes_of
from streamfold.grid.coordinates.ordering import Spool, in_turns
from streamfold.grid.coordinates.points import Points, points_of
from streamfold.grid.engine import Grid
from streamfold.grid.publish.updates import Update
from streamfold.grid.settings import GridSettings
from streamfold.settings import build, refuse_unknown

#: A cell's side must be this many times the error that its column may have.
_CELL_TO_ERROR = 4
#: Partitions take turns, in time order, with so many points.
_TURN = 1024


def find(folder: Folder | None, cluster: int, seq: int | None, run: str | None) -> tuple[Update, Cells]:
    """The last update that has this `cluster`, `seq` and `run`, with its cells."""
    found = last = None
    for update in read_updates(folder) if folder else ():
        if seq in (None, update.seq) and run in (None, update.run):
            last = update
            found = update if any(each.id == cluster for each in update.clusters) else found
    if folder is None or last is None:
        which = "".join(
            f" with the {name} {value}" for name, value in (("seq", seq), ("run", run)) if value is not None
        )
        raise SettingError(f"This archive has no cluster update{which}. `streamfold run` and `pull` store them.")
    if found is None:
        ids = ", ".join(str(each.id) for each in last.clusters[:30]) or "none"
        fault = f"No update has a cluster {cluster}" if seq is None else f"There is no cluster {cluster}"
        raise SettingError(f"{fault}. Those of update {last.seq} are: {ids}.")
    for own_run, own_seq, cells in read_cells(folder):
        if (own_run, own_seq) == (found.run, found.seq):
            return found, Cells.from_bytes(cells)
    raise ArchiveError(f"{folder.path} lacks the cells of update {found.seq}. If a run is under way, try again.")


def members(parts: Parts, update: Update, cells: Cells, cluster: int) -> Parts:
    """The tuples of the update's window that its cells put in the `cluster`, as they were stored."""
    window = update.window
    ranges = {each.partition: (Position(*each.first), Position(*each.last)) for each in window.ranges}
    if window.timed:
        parts = selection.between(parts, window.start, window.end)
    return selection.chosen(selection.positioned(parts, ranges), lambda part: cells.label(part.batch()) == cluster)


def regrid(parts: Parts, given: Mapping[str, Any]) -> Iterator[Update]:
    """Settings are checked at once; the updates come as they are asked for."""
    refuse_unknown(given, GridSettings)
    settings = build(GridSettings, given)
    if not parts:
        return iter(())
    if settings.timed and not parts.source.timed:
        raise SettingError("These tuples have no time, so the window must be a count.")
    partitions = 1 + max(part.stored.partition for part in parts)
    grid = Grid(settings, parts.layout.profile, stream="regrid", run=secrets.token_hex(4), partitions=partitions)
    if settings.cell_size is not None:
        _refuse_small_cells(parts, settings)
    return _updates(parts, grid, settings, partitions)


def _updates(parts: Parts, grid: Grid, settings: GridSettings, partitions: int) -> Iterator[Update]:
    done, profile = 0, parts.layout.profile

    def turns(stream: Iterable[Points]) -> Iterator[Points]:
        nonlocal done
        for points in stream:
            yield from (points[start : start + _TURN] for start in range(0, len(points), _TURN))
            parts.report(done := done + len(points))

    own = (Parts(parts.source, [part for part in parts if part.stored.partition == p]) for p in range(partitions))
    streams: list[Iterator[Points]] = [
        (points_of(part.batch().conformed(profile), settings) for batch in each.batches() for part in batch)
        for each in own
    ]
    with Spool() as spool:
        if settings.timed:
            for points in chain(*streams):
                if points.times is not None:
                    spool.add(points)
            streams = list(map(spool.drain, range(partitions)))
        yield from (slide.update for slide in in_turns(grid, list(map(turns, streams))))
    yield from (slide.update for slide in grid.flush(final=True))


def _refuse_small_cells(parts: Parts, settings: GridSettings) -> None:
    """Cells near the stored error would show how the tuples were rounded, and not where they lay."""
    columns = axes_of(parts.layout.profile, True, settings.distinct_by).direct
    sizes, place = np.atleast_1d(np.array(settings.cell_size, float)), 0
    for column in columns:
        size = sizes[place : place + column.width].min(initial=np.inf) if len(sizes) > 1 else sizes[0]
        place += column.width
        error = max(part.stored.summary.bounds.get(column.name, 0.0) for part in parts)
        statistics = parts.layout.summary.numbers.get(column.name)
        if column.transform == "asinh":
            # The error grows with the value: take it at a typical one.
            error *= column.knee * np.cosh(statistics.mean if statistics else 0.0)
        error = max(error, column.precision or 0.0)
        if size < _CELL_TO_ERROR * error:
            raise SettingError(
                f"cell_size {size:g} is too near the stored error of {column.name!r}, which is up to {error:.3g}. "
                f"Give {1.01 * _CELL_TO_ERROR * error:.3g} or more, or archive the stream with a smaller max_error "
                "or with grid_columns, which are stored exactly."
            )
