"""From the live clusters back to the archive: a cluster's tuples, and the grid run again."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Mapping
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
from streamfold.grid.coordinates.placing import points_of
from streamfold.grid.coordinates.points import Points
from streamfold.grid.host import GridHost, check_fit
from streamfold.grid.publish.updates import Update, WantedGroup, in_group
from streamfold.grid.settings import GridSettings
from streamfold.settings import build, refuse_unknown

#: A cell's side must be this many times the error that its column may have.
_CELL_TO_ERROR = 4
#: Partitions take turns, in time order, with so many points.
_TURN = 1024


def find(
    folder: Folder | None, cluster: int, seq: int | None, run: str | None, group: WantedGroup = None
) -> tuple[Update, Cells]:
    """The last update of the `group` that has this `cluster`, `seq` and `run`, with its cells."""
    found = last = None
    keys: set[str] = set()
    for update in read_updates(folder) if folder else ():
        if seq in (None, update.seq) and run in (None, update.run) and in_group(update.group, group):
            if last and last.run != update.run:
                keys.clear()
            keys.add(update.key)
            last = update
            found = update if any(each.id == cluster for each in update.clusters) else found
    if folder is None or last is None:
        named = ("group", group), ("seq", seq), ("run", run)
        which = " and".join(f" with the {name} {value}" for name, value in named if value is not None)
        raise SettingError(f"This archive has no cluster update{which}. `streamfold run` and `pull` store them.")
    if len(keys) > 1:
        raise SettingError(f"Each group numbers its own clusters. Name a group: {', '.join(sorted(keys)[:8])}.")
    if found is None:
        ids = ", ".join(str(each.id) for each in last.clusters[:30]) or "none"
        fault = f"No update has a cluster {cluster}" if seq is None else f"There is no cluster {cluster}"
        raise SettingError(f"{fault}. Those of update {last.seq} are: {ids}.")
    for own_run, own_seq, stored in read_cells(folder):
        if (own_run, own_seq) == (found.run, found.seq) and (cells := Cells.from_bytes(stored)).key == found.key:
            return found, cells
    raise ArchiveError(f"{folder.path} lacks the cells of update {found.seq}. If a run is under way, try again.")


def members(parts: Parts, update: Update, cells: Cells, cluster: int) -> Parts:
    """The tuples of the update's window that its cells put in the `cluster`, as they were stored."""
    window = update.window
    ranges = {each.partition: (Position(*each.first), Position(*each.last)) for each in window.ranges}
    if window.timed:
        parts = selection.between(parts, window.start, window.end)
    return selection.chosen(selection.positioned(parts, ranges), lambda part: cells.label(part.batch()) == cluster)


def regrid(parts: Parts, given: Mapping[str, Any], group: WantedGroup = None) -> Iterator[Update]:
    """Settings are checked at once; the updates come as they are asked for."""
    refuse_unknown(given, GridSettings)
    settings = build(GridSettings, given)
    partitions = 1 + max((part.stored.partition for part in parts), default=0)
    host = GridHost(settings, stream="regrid", run=secrets.token_hex(4), partitions=partitions, sort=True, group=group)
    if not parts:
        return iter(())
    if settings.timed and not parts.source.timed:
        raise SettingError("These tuples have no time, so the window must be a count.")
    check_fit(settings, parts.layout.profile)
    if settings.cell_size is not None:
        _refuse_small_cells(parts, settings)
    return _updates(parts, host, group)


def _updates(parts: Parts, host: GridHost, group: WantedGroup) -> Iterator[Update]:
    done, profile, settings, partitions = 0, parts.layout.profile, host.settings, host.partitions

    def turns(partition: int) -> Iterator[Points]:
        nonlocal done
        for part in parts:
            if part.stored.partition == partition:
                points = points_of(part.batch().conformed(profile), settings)
                size = _TURN if partitions > 1 else len(points)
                yield from (points[start : start + size] for start in range(0, len(points), size))
                parts.report(done := done + len(part))

    with host:
        yield from (slide.update for slide in host.add_in_turns(list(map(turns, range(partitions))), profile))
        yield from (slide.update for slide in host.finish())
    if group is not None and not host.slides:
        raise SettingError(f"No tuple is in the group {group}. The groups go by {', '.join(settings.group_by)}.")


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
        error = max(error, parts.layout.summary.rounding.get(column.name, 0.0))
        if size < _CELL_TO_ERROR * error:
            raise SettingError(
                f"cell_size {size:g} is too near the stored error of {column.name!r}, which is up to {error:.3g}. "
                f"Give {1.01 * _CELL_TO_ERROR * error:.3g} or more, or archive the stream with a smaller max_error."
            )
