"""The host of a stream's grids: what the worker, `run`, `regrid` and `GridClusterer` all drive."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import msgspec
import numpy as np

from streamfold.errors import SettingError
from streamfold.grid import migration
from streamfold.grid.coordinates.axes import Move, axes_of
from streamfold.grid.coordinates.ordering import Spool, in_turns
from streamfold.grid.coordinates.placing import points_of
from streamfold.grid.coordinates.points import Legend, Points, used
from streamfold.grid.groups.by_count import GroupsByCount
from streamfold.grid.groups.by_time import GroupsByTime
from streamfold.grid.publish.updates import WantedGroup, in_group
from streamfold.grid.settings import GridSettings
from streamfold.grid.single import Grid, Origin, Slide
from streamfold.grid.snapshot import pack, unpack_versioned
from streamfold.tuples.batch import Batch
from streamfold.tuples.profile import Profile

#: The legend is cleared of values that have left the windows once it has doubled, and has gained so many.
_SPARE_CODES = 20_000


def check_fit(settings: GridSettings, profile: Profile) -> None:
    """Raise the error that these tuples would meet under these settings, if there is one."""
    Grid(Origin(settings, profile, "", "", 1, {}))


class GridHost:
    """One grid or, with `group_by`, one for each group. It has no clock, and is a function of the calls that it gets.

    A method that returns slides makes them one at a time, and must run to its end before the next call. With `sort`,
    for an input that ends, a time window gets its tuples at `finish`, in order; use the host in a `with` block then.
    With a `group`, the tuples of other groups are passed over.
    """

    def __init__(
        self,
        settings: GridSettings,
        *,
        stream: str,
        run: str,
        partitions: int = 1,
        sort: bool = False,
        first_slide: int | None = None,
        group: WantedGroup = None,
    ) -> None:
        if group is not None and not settings.group_by:
            raise SettingError("A group needs group_by, the columns that make the groups.")
        self.settings, self.stream, self.run, self.partitions = settings, stream, run, partitions
        #: The updates made so far, of all groups.
        self.slides = 0
        self.profile: Profile | None = None
        self.grids: Grid | GroupsByCount | GroupsByTime | None = None
        self._first_slide, self._group = first_slide, group
        self._spool = Spool() if sort and settings.timed else None
        self._first_profile: Profile | None = None
        self._learned: Profile | None = None
        #: What the points of that profile need to lie as those of `profile` do.
        self._move: Move | None = None
        #: Partitions that fell idle before there was a grid to tell.
        self._idle: set[int] = set()
        self._legend: Legend = {}
        self._legend_limit = _SPARE_CODES
        #: The slides that were open at the last tick, and whether a tuple has come since.
        self._aging: dict[int, int] = {}
        self._heard = False
        #: `late`, `ahead` and `overflow` of the runs before this one.
        self._left_out = 0, 0, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._spool:
            self._spool.close()

    @property
    def pending(self) -> bool:
        """Whether tuples have come that a `flush` would publish."""
        return bool(self.grids and self.grids.pending)

    @property
    def late(self) -> int:
        """Tuples that came after their window had gone, so far."""
        return self._left_out[0] + (self.grids.late if self.grids else 0)

    @property
    def ahead(self) -> int:
        """Tuples that are in no window because their time is too far ahead to be believed."""
        return self._left_out[1] + (self.grids.ahead if self.grids else 0)

    @property
    def overflow(self) -> int:
        """Tuples that are in no window because `max_groups` other groups were live."""
        return self._left_out[2] + (self.grids.overflow if self.grids else 0)

    @property
    def live_groups(self) -> int:
        return self.grids.live_groups if self.grids else 0

    def densities(self) -> dict[str, np.ndarray]:
        """By each group's key, the distinct tuples in each of its cells."""
        grids = self.grids.live.values() if self.grids else ()
        return {grid.key: grid.clusters.tallies.distinct.copy() for grid in grids}

    def add_batch(self, batch: Batch) -> Iterator[Slide]:
        """A batch of a revised profile ends the run, and begins one whose name has the revision after it."""
        if not len(batch):
            return
        if self.profile and batch.profile.revision > self.profile.revision:
            yield from self.finish()
            self._start_again(batch.profile.revision)
        elif self.profile and batch.profile.revision < self.profile.revision:
            batch = batch.conformed(self.profile.merged(batch.profile))
        yield from self.add(points_of(batch, self.settings), batch.profile)

    def add(self, points: Points, profile: Profile) -> Iterator[Slide]:
        """`profile` is the one that the points were made with."""
        self._learn(profile)
        if self._move:
            points = points.moved(self._move)
        if self._group is not None and points.groups is not None:
            names = self.settings.group_by
            groups = (
                (code, dict(zip(names, points.legend[code], strict=True))) for code in np.unique(points.groups).tolist()
            )
            points = points[np.isin(points.groups, [code for code, group in groups if in_group(group, self._group)])]
        if self._spool:
            self._spool.add(points)
            return iter(())
        return self._add(points)

    def add_in_turns(self, partitions: Sequence[Iterable[Points]], profile: Profile) -> Iterator[Slide]:
        """All the points of all partitions, the earliest batch first."""
        for turn in in_turns(partitions):
            if isinstance(turn, Points):
                yield from self.add(turn, profile)
            elif not self._spool:
                yield from self.idle(turn)

    def tick(self) -> Iterator[Slide]:
        """Call it at a steady pace on a live stream, and slides close that have waited for a whole interval.

        Under a count window, a slide waits from its first tuple. Under a time window it waits from the stream's last.
        """
        if self.grids:
            aging, quiet = self._aging, not (self._heard and self.settings.timed)
            due = [code for code, seq in self.grids.open_slides().items() if quiet and aging.get(code) == seq]
            yield from self._counted(self.grids.flush_groups(due))
            self._aging, self._heard = self.grids.open_slides(), False

    def flush(self) -> Iterator[Slide]:
        """Close every open slide that holds anything."""
        return self._counted(self.grids.flush() if self.grids else ())

    def finish(self) -> Iterator[Slide]:
        """The input has ended."""
        spool = self._spool
        for turn in in_turns(list(map(spool.drain, range(self.partitions)))) if spool else ():
            yield from self._add(turn) if isinstance(turn, Points) else self.idle(turn)
        yield from self._counted(self.grids.flush(final=True) if self.grids else ())

    def idle(self, partition: int) -> Iterator[Slide]:
        """A partition is read to its end and quiet: slides do not wait for it until it has points again."""
        if not self.grids:
            self._idle.add(partition)
        return self._counted(self.grids.idle(partition) if self.grids else ())

    def wake(self, partition: int) -> None:
        """A partition has messages that are not read yet: slides wait for it again."""
        self._idle.discard(partition)
        self._heard = True
        if self.grids:
            self.grids.wake(partition)

    def runs_ahead(self, partition: int) -> bool:
        """Whether a partition is over a window ahead of the slowest active one, so that its points would only wait."""
        return bool(self.grids and self.grids.runs_ahead(partition))

    def snapshot(self) -> bytes:
        return pack(
            {
                "settings": self.settings,
                "stream": self.stream,
                "run": self.run,
                "partitions": self.partitions,
                "idle": sorted(self._idle),
                "slides": self.slides,
                "profiles": [self._first_profile, self.profile] if self.grids else [],
                "aging": self._aging,
                "heard": self._heard,
                "legend": self._legend,
                "legend_limit": self._legend_limit,
                "grids": self.grids.state() if self.grids else None,
            }
        )

    @staticmethod
    def restore(snapshot: bytes, settings: GridSettings | None = None) -> GridHost:
        """The host that gave `snapshot`. If `settings` are given, they must be the ones that it had, but for limits."""
        state = migration.host(*unpack_versioned(snapshot))
        saved = msgspec.convert(state["settings"], GridSettings)
        for name in GridSettings.__struct_fields__ if settings else ():
            if getattr(settings, name) != getattr(saved, name) and name not in ("max_groups", "group_idle"):
                raise SettingError(
                    f"The grid was started with {name} {getattr(saved, name)!r}, not {getattr(settings, name)!r}. "
                    "Go back to that, use a new name, or reset the application."
                )
        host = GridHost(settings or saved, stream=state["stream"], run=state["run"], partitions=state["partitions"])
        host._legend, host._legend_limit = state["legend"], state["legend_limit"]
        for profile in state["profiles"]:
            host._learn(msgspec.convert(profile, Profile))
        if host.grids:
            host.grids.load(state["grids"])
        if isinstance(host.grids, GroupsByCount):
            host.grids.recount(saved.group_idle)
        host.slides, host._idle = state["slides"], set(state["idle"])
        host._aging, host._heard = state["aging"], state["heard"]
        return host

    def _learn(self, profile: Profile) -> None:
        if profile is self._learned:
            return
        if self.grids is None or self.profile is None:
            self._start(profile)
        elif (merged := self.profile.merged(profile)) is not self.profile:
            self.grids.learn(merged)
            if move := self._between(self.profile, merged):
                self.grids.move_held(move)
                if self._spool:
                    self._spool.move_held(move)
            self.profile = merged
        self._learned, self._move = profile, self._between(profile, self.profile or profile)

    def _between(self, source: Profile, target: Profile) -> Move | None:
        settings = self.settings
        if not settings.fixed or not target.sparse:
            return None
        before, after = (axes_of(each, True, settings.distinct_by, settings.group_by) for each in (source, target))
        return after.move_from(before)

    def _start_again(self, revision: int) -> None:
        self._left_out = self.late, self.ahead, self.overflow
        self.grids, self.profile, self._aging = None, None, {}
        self.run = f"{self.run.partition('.r')[0]}.r{revision}"
        if self._spool:
            self._spool.close()
            self._spool = Spool()

    def _start(self, profile: Profile) -> None:
        settings = self.settings
        origin = Origin(settings, profile, self.stream, self.run, self.partitions, self._legend, self._first_slide)
        if settings.group_by:
            check_fit(settings, profile)
        self.grids = (Grid if not settings.group_by else GroupsByTime if settings.timed else GroupsByCount)(origin)
        self._first_profile = self.profile = profile
        for partition in sorted(self._idle):
            self.grids.idle(partition)
        self._idle.clear()

    def _add(self, points: Points) -> Iterator[Slide]:
        assert self.grids
        if len(self._legend) > self._legend_limit:
            kept = used(self._legend, self.grids.codes())
            self._legend.clear()
            self._legend.update(kept)
            self._legend_limit = 2 * len(kept) + _SPARE_CODES
        # A code keeps its first value: 7 and "7" share one, and a group's key must outlast its column's type.
        self._legend.update({code: value for code, value in points.legend.items() if code not in self._legend})
        self._heard |= len(points) > 0
        return self._counted(self.grids.add(points))

    def _counted(self, slides: Iterable[Slide]) -> Iterator[Slide]:
        for slide in slides:
            self.slides += 1
            yield slide
