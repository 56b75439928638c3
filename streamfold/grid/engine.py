"""The grid: points in, an update for each slide out. It has no clock, and is a function of the calls that it gets."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from streamfold.errors import SettingError
from streamfold.grid.cells import Cells
from streamfold.grid.clusters import Clusters
from streamfold.grid.coordinates.axes import axes_of
from streamfold.grid.coordinates.points import Points
from streamfold.grid.publish.floods import Floods
from streamfold.grid.publish.updates import Event, Update, Window
from streamfold.grid.settings import GridSettings
from streamfold.grid.snapshot import State, pack, unpack
from streamfold.grid.window.eventtime import ByTime
from streamfold.grid.window.schedule import ByCount, Parts, Schedule
from streamfold.grid.window.sliding import Arrivals
from streamfold.grid.window.watermarks import NEVER
from streamfold.tuples.profile import Profile
from streamfold.tuples.values.times import to_iso


class Slide(NamedTuple):
    update: Update
    cells: Cells


class Grid:
    def __init__(self, settings: GridSettings, profile: Profile, *, stream: str, run: str, partitions: int = 1) -> None:
        self._settings = settings
        self._first_profile = profile
        self.stream, self.run = stream, run
        #: The seq of the next update.
        self.seq = 0
        #: Copies of a tuple that was in the window, so far.
        self.duplicates = 0
        self.late_told = 0
        window, slide = settings.window_length, settings.slide_length
        self.schedule: Schedule = (
            ByTime(window, slide, settings.grace_length, partitions) if settings.timed else ByCount(window, slide)
        )
        self.floods = Floods(settings.turnover)
        self.clusters = Clusters(settings, axes_of(profile, settings.fixed, settings.distinct_by))

    @property
    def settings(self) -> GridSettings:
        return self._settings

    @property
    def profile(self) -> Profile:
        return self.clusters.layout.profile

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

    def add(self, points: Points) -> list[Slide]:
        return list(self.adding(points))

    def adding(self, points: Points) -> Iterator[Slide]:
        """As `add`, with one slide in memory at a time. The grid takes no other call until this has run to its end."""
        if points.coordinates.shape[1] > self.clusters.layout.width:
            raise ValueError("These points are of a grown profile, which the grid must `learn` first.")
        return map(self._close, self.schedule.add(points))

    def flush(self, final: bool = False) -> list[Slide]:
        """Close the open slide, if it holds anything. `final` says that the input has ended, and is not just quiet."""
        return list(map(self._close, self.schedule.flush(final)))

    def idle(self, partition: int) -> list[Slide]:
        """A partition is read to its end and quiet: slides do not wait for it until it has points again."""
        return list(map(self._close, self.schedule.idle(partition)))

    def wake(self, partition: int) -> None:
        """A partition has messages that are not read yet: slides wait for it again."""
        self.schedule.wake(partition)

    def snapshot(self) -> bytes:
        return pack([self._settings, self._first_profile, self.profile, self.state()])

    @staticmethod
    def restore(snapshot: bytes, settings: GridSettings | None = None) -> Grid:
        """The grid that gave `snapshot`. If `settings` are given, they must be the ones that it had."""
        saved, first, profile, state = unpack(snapshot)
        saved = msgspec.convert(saved, GridSettings)
        for name in GridSettings.__struct_fields__ if settings else ():
            if getattr(settings, name) != getattr(saved, name):
                raise SettingError(
                    f"The grid was started with {name} {getattr(saved, name)!r}, not {getattr(settings, name)!r}. "
                    "Go back to that, use a new name, or reset the application."
                )
        grid = Grid(saved, msgspec.convert(first, Profile), stream="", run="")
        grid.learn(msgspec.convert(profile, Profile))
        grid.load(state)
        return grid

    def state(self) -> State:
        return {
            "stream": self.stream,
            "run": self.run,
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
        self.stream, self.run, self.seq = state["stream"], state["run"], state["seq"]
        self.duplicates, self.late_told = state["duplicates"], state["late_told"]

    def _close(self, parts: Parts) -> Slide:
        clusters, schedule = self.clusters, self.schedule
        arrivals = schedule.ordered(Arrivals.joined(parts, clusters.width))
        slots, new = clusters.enter(arrivals, self.seq)
        flood = self.floods.begins(slots, len(new))
        clusters.leave(schedule.turn(clusters.window, arrivals, slots))
        found, events, labeller = clusters.close(self.seq)
        copies = len(slots) - len(new)
        if flood:
            events.append(self._flood(slots, copies))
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
        )
        update = Update(
            stream=self.stream,
            run=self.run,
            seq=self.seq,
            window=window,
            columns=clusters.layout.names(clusters.width),
            clusters=found,
            events=events,
            novel=clusters.novel(new),
        )
        cells = Cells(
            self.run, self.seq, clusters.layout, clusters.width, labeller, clusters.tracker.ids, clusters.drawer()
        )
        self.seq, self.duplicates, self.late_told = self.seq + 1, self.duplicates + copies, self.late
        return Slide(update, cells)

    def _flood(self, slots: np.ndarray, copies: int) -> Event:
        """Its examples are the tuples that came most often, and it is `to` the clusters that those are in."""
        repeated, counts = np.unique(slots, return_counts=True)
        order = np.argsort(-counts, kind="stable")[:3]
        most = repeated[order[4 * counts[order] >= counts.max()]]
        ids = sorted(set(self.clusters.cell_ids()[self.clusters.window.cells[most]].tolist()) - {-1})
        return Event("flood", [], ids, copies=copies, examples=self.clusters.window.examples(most[None])[0])
