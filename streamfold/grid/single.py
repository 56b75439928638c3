"""One grid: points in, an update for each slide out. It has no clock, and is a function of the calls that it gets."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamfold.grid.cells import Cells
from streamfold.grid.clusters import Clusters
from streamfold.grid.coordinates.axes import Move, axes_of
from streamfold.grid.coordinates.points import NO_GROUP, Legend, Points
from streamfold.grid.publish.floods import Floods, most_repeated
from streamfold.grid.publish.updates import Update, Window, group_key
from streamfold.grid.settings import GridSettings
from streamfold.grid.snapshot import State
from streamfold.grid.window.eventtime import ByTime
from streamfold.grid.window.schedule import ByCount, Parts, Schedule
from streamfold.grid.window.sliding import Arrivals
from streamfold.grid.window.watermarks import NEVER
from streamfold.tuples.profile import Profile
from streamfold.tuples.values.times import to_iso


class Slide(NamedTuple):
    update: Update
    cells: Cells


class Origin(NamedTuple):
    """What all the grids of one host have in common."""

    settings: GridSettings
    #: The first profile, which the settings must fit.
    profile: Profile
    stream: str
    run: str
    partitions: int
    legend: Legend
    #: The length of a count window's first slide, if it is not as the settings say.
    first_slide: int | None = None


class Grid:
    #: Only grids for groups ever leave tuples out for want of room.
    overflow = 0
    live_groups = 1

    def __init__(self, origin: Origin, code: int = NO_GROUP) -> None:
        """`code` is that of its group, in the legend."""
        self._origin, self._code = origin, code
        settings = self._settings = origin.settings
        self._group = dict(zip(settings.group_by, origin.legend[code], strict=True)) if code else None
        #: The seq of the next update.
        self.seq = 0
        #: Copies of a tuple that was in the window, so far.
        self.duplicates = 0
        self.late_told = 0
        self.schedule: Schedule = (
            ByTime(settings, origin.partitions) if settings.timed else ByCount(settings, origin.first_slide)
        )
        self.floods = Floods(settings.turnover, settings.timed)
        self.clusters = Clusters(
            settings, axes_of(origin.profile, settings.fixed, settings.distinct_by, settings.group_by), origin.legend
        )

    @property
    def late(self) -> int:
        """Tuples that came after their window had gone, so far."""
        return self.schedule.late

    @property
    def ahead(self) -> int:
        """Tuples that are in no window because their time is too far ahead to be believed."""
        return self.schedule.ahead

    @property
    def pending(self) -> bool:
        """Whether tuples have come that a `flush` would publish."""
        return self.schedule.pending

    def runs_ahead(self, partition: int) -> bool:
        """Whether a partition is over a window ahead of the slowest active one, so that its points would only wait."""
        return self.schedule.runs_ahead(partition)

    def learn(self, profile: Profile) -> None:
        """Take a profile that has grown, at any time before its points are added."""
        self.clusters.learn(profile)

    def move_held(self, move: Move) -> None:
        """Take the tuples that wait for their slide to the layout that `learn` has shifted."""
        self.schedule.move_held(move)

    def add(self, points: Points) -> Iterator[Slide]:
        """Like `flush` and `idle`, it must run to its end before the grid takes another call."""
        return map(self.close, self.schedule.add(points))

    def flush(self, final: bool = False) -> Iterator[Slide]:
        """Close the open slide, if it holds anything. `final` says that the input has ended, and is not just quiet."""
        return map(self.close, self.schedule.flush(final))

    def open_slides(self) -> dict[int, int]:
        """For each group whose open slide holds anything, that slide's seq."""
        return {self._code: self.seq} if self.pending else {}

    def flush_groups(self, codes: list[int]) -> Iterator[Slide]:
        return self.flush() if codes else iter(())

    def idle(self, partition: int) -> Iterator[Slide]:
        """A partition is read to its end and quiet: slides do not wait for it until it has points again."""
        return map(self.close, self.schedule.idle(partition))

    def wake(self, partition: int) -> None:
        """A partition has messages that are not read yet: slides wait for it again."""
        self.schedule.wake(partition)

    @property
    def key(self) -> str:
        return group_key(self._group)

    @property
    def live(self) -> dict[int, Grid]:
        return {self._code: self}

    def codes(self) -> list[np.ndarray]:
        """Arrays that hold every code which the legend must keep."""
        window, places = self.clusters.window, self.clusters.layout.details.categories
        held = [window.details, *(part[-1] for part in self.schedule.held())]
        return [words[:, place] for words in held for place in places if place < words.shape[1]]

    def state(self) -> State:
        return {
            "seq": self.seq,
            "duplicates": self.duplicates,
            "late_told": self.late_told,
            "schedule": self.schedule.state(),
            "floods": self.floods.state(),
            "clusters": self.clusters.state(),
        }

    def load(self, state: State) -> None:
        self.schedule.load(state["schedule"])
        self.floods.load(state["floods"])
        self.clusters.load(state["clusters"])
        self.seq = state["seq"]
        self.duplicates, self.late_told = state["duplicates"], state["late_told"]

    def close(self, parts: Parts, overflow: int = 0) -> Slide:
        """Make a slide of these arrivals."""
        clusters, schedule = self.clusters, self.schedule
        arrivals = schedule.ordered(Arrivals.joined(parts, clusters.width))
        slots, new = clusters.enter(arrivals)
        flood = self.floods.begins(slots, len(new))
        clusters.leave(schedule.turn(clusters.window, arrivals, slots))
        found, events, novel, labeller = clusters.close(new, most_repeated(slots) if flood else slots[:0])
        copies = len(slots) - len(new)
        if flood:
            events[-1].copies = copies
        window = Window(
            start=to_iso(schedule.start) if schedule.start > NEVER else None,
            end=to_iso(schedule.end) if schedule.end > NEVER else None,
            tuples=clusters.window.tuples,
            distinct=len(clusters.window),
            noise=len(clusters.window) - sum(cluster.distinct for cluster in found),
            timed=self._settings.timed,
            ranges=schedule.ranges(),
            arrived=len(slots),
            duplicates=copies,
            late=self.late - self.late_told,
            overflow=overflow,
        )
        update = Update(
            stream=self._origin.stream,
            run=self._origin.run,
            seq=self.seq,
            window=window,
            columns=clusters.layout.names(clusters.width),
            clusters=found,
            events=events,
            novel=novel,
            group=self._group,
        )
        cells = Cells(
            update.run,
            self.seq,
            clusters.layout,
            clusters.width,
            labeller,
            clusters.tracker.ids,
            clusters.drawer(),
            self._group,
            self._code,
        )
        self.seq, self.duplicates, self.late_told = self.seq + 1, self.duplicates + copies, self.late
        return Slide(update, cells)
