"""The window's clusters: each tuple's way through the mode, the cells' totals and the tracker."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamfold.errors import SettingError
from streamfold.grid.coordinates.axes import Axes, Move
from streamfold.grid.coordinates.points import Legend, widened
from streamfold.grid.coordinates.sphere import on_sphere
from streamfold.grid.mode import Grouping, Labeller, Mode, groups_at
from streamfold.grid.modes import labeller_of, mode_for
from streamfold.grid.publish.ages import Ages
from streamfold.grid.publish.drawing import drawer
from streamfold.grid.publish.novel import farthest
from streamfold.grid.publish.tallies import Tallies
from streamfold.grid.publish.tracking import Groups, Overlaps, Tracker
from streamfold.grid.publish.updates import Cluster, Event, Novel
from streamfold.grid.settings import GridSettings
from streamfold.grid.snapshot import State, grown
from streamfold.grid.traits.window import describe_window
from streamfold.grid.traits.wording import Description
from streamfold.grid.window.sliding import TIME, Arrivals, Departures, SlidingWindow
from streamfold.tuples.profile import Profile

_EXAMPLES = 3
#: Cells that stand for the clusters when novelty is measured.
_ANCHORS = 256


class Findings(NamedTuple):
    clusters: list[Cluster]
    events: list[Event]
    novel: list[Novel]
    labeller: Labeller


class Clusters:
    """For each slide the calls are `enter`, `leave` and `close`; the rest describe the slide that closed."""

    def __init__(self, settings: GridSettings, layout: Axes, legend: Legend) -> None:
        if isinstance(sizes := settings.cell_size, tuple) and len(sizes) not in (1, len(layout.places)):
            raise SettingError(
                f"cell_size has {len(sizes)} sides, but the grid has {len(layout.places)} numeric columns. "
                "Give one side for all, or one for each."
            )
        self._settings, self._layout, self._legend = settings, layout, legend
        self._first_layout = layout
        self.window = SlidingWindow(layout, settings.suppress_duplicates, settings.timed)
        self.mode = self._new_mode()
        self.tallies = self._tallies()
        self.tracker = Tracker(settings.turnover)
        #: The group of each cell when the last slide closed, and then -1, for cell -1.
        self.groups = np.full(1, -1, np.int32)
        #: The last slide's group of each slot, while the cells that it was for are gone.
        self._earlier: np.ndarray | None = None
        #: The slides that have closed.
        self.slides = 0
        #: The last slide's.
        self.labeller: Labeller | None = None

    @property
    def width(self) -> int:
        return self.window.coordinates.shape[1]

    @property
    def layout(self) -> Axes:
        return self._layout

    def learn(self, profile: Profile) -> None:
        before, self._layout = self._layout, self._layout.grown(profile)
        if move := self._layout.move_from(before):
            self._move(move)
        elif not np.array_equal(before.own_units(self.width), self._layout.own_units(self.width)):
            # The coordinates have become a sketch with no change of width, so `enter` will not make a new mode.
            self._load_mode(self.mode.state())

    def state(self) -> State:
        return {
            "window": self.window.state(),
            "mode": self.mode.state(),
            "tallies": self.tallies.state(),
            "tracker": self.tracker.state(),
            "groups": self.groups,
            "slides": self.slides,
            "labeller": self.labeller.state() if self.labeller else None,
        }

    def load(self, state: State) -> None:
        self.window.load(state["window"])
        self._load_mode(state["mode"])
        self.slides, self.tallies = state["slides"], self._tallies()
        self.tallies.load(state["tallies"])
        self.tracker.load(state["tracker"])
        self.groups = state["groups"]
        self.labeller = state["labeller"] and labeller_of(state["labeller"], self.layout.fixed)

    def enter(self, arrivals: Arrivals) -> tuple[np.ndarray, np.ndarray]:
        """Return the slot of each arrival, and the slots of the tuples that are new."""
        window, former = self.window, None
        if arrivals.coordinates.shape[1] > self.width:
            # Ids must have something to follow even if no tuple stays in the window.
            if self.labeller:
                former = groups_at(self.labeller, arrivals.coordinates, self.width, self.layout.limit)
            self._earlier = self._place_anew(widened(window.coordinates, arrivals.coordinates.shape[1]))
        slots, new = window.enter(arrivals, self.slides)
        if former is not None and self._earlier is not None:
            self._earlier = grown(self._earlier, len(window.cells), -1)
            self._earlier[slots] = former
        came = new[window.placed.take(new)]
        self._place(came)
        self.tallies.count(window, came, 1)
        self.tallies.count_copies(window, slots, np.ones(len(slots), np.int64))
        return slots, new

    def leave(self, departures: list[Departures]) -> None:
        window = self.window
        for slots, copies, _ in departures:
            self.tallies.count_copies(window, slots, -copies)
        freed = np.concatenate([np.zeros(0, np.int32), *(departure.freed for departure in departures)])
        went = freed[window.placed.take(freed)]
        self.mode.remove(window.contents, went)
        self.tallies.count(window, went, -1)
        went = went.astype(np.intp)
        window.cells[went], window.placed[went] = -1, False

    def close(self, new: np.ndarray, repeated: np.ndarray) -> Findings:
        """`new` are the slots of the slide's new tuples, and `repeated` those of a flood that begins, most first."""
        grouping = self.mode.close(self.window.contents)
        grouping = grouping._replace(cells=grouping.cells.astype(np.int64), groups=grouping.groups.astype(np.int32))
        moves, self.labeller = self._regroup(grouping), grouping.labeller
        summary = self.tallies.summary(grouping)
        strays, distances = self._strays(new)
        singles = np.concatenate([strays, repeated[:1]]).astype(np.int32)
        told = describe_window(self.window, self.groups, summary, singles, self.layout, self._legend)
        told, alone = told[: len(summary.distinct)], told[len(summary.distinct) :]
        examples = self.window.examples(summary.landmarks[:, :_EXAMPLES])
        landmarks = np.where(summary.landmarks >= 0, summary.landmarks, summary.landmarks[:, :1])
        count = len(examples)
        groups = Groups(
            sizes=summary.distinct,
            firm=np.ones(count, bool) if grouping.firm is None else grouping.firm[:count],
            apart=grouping.apart,
            examples=examples,
            descriptions=told,
            landmarks=self.window.at(np.maximum(landmarks, 0)),
            label=grouping.labeller.label,
            new=grouping.new,
            ages=Ages(self.window, self.groups, self.slides, self._settings),
        )
        events = self.tracker.follow(moves, groups, self.slides)
        self.slides += 1
        ids = self.tracker.ids[:-1]
        shapes = self.layout.to_values(summary.shapes.reshape(-1, self.width))
        rows = list(zip(*shapes.T.tolist(), strict=True))
        totals = ids.tolist(), summary.tuples.tolist(), summary.distinct.tolist()
        found = list(
            map(
                Cluster,
                *totals,
                rows[::3],
                zip(rows[1::3], rows[2::3], strict=True),
                examples,
                *zip(*told, strict=True),
            )
        )
        by_id = np.argsort(ids)[np.count_nonzero(ids < 0) :]
        sources = self.window.sources[strays, :TIME].tolist()
        novel = [
            Novel(partition, offset, row, far, *own)
            for (partition, offset, row), far, own in zip(sources, distances.tolist(), alone, strict=False)
        ]
        if len(repeated):
            events.append(self._flood(repeated, alone[-1]))
        return Findings([found[group] for group in by_id.tolist()], events, novel, grouping.labeller)

    def cell_ids(self) -> np.ndarray:
        """The cluster id of each cell, and then -1."""
        return self.tracker.ids.take(self.groups)

    def _new_mode(self) -> Mode:
        return mode_for(self._settings, self.layout, self.width, self._first_layout)

    def _load_mode(self, state: State) -> None:
        self.mode = self._new_mode()
        self.mode.load(state)

    def _place_anew(self, coordinates: np.ndarray) -> np.ndarray:
        """Give the window's tuples these coordinates, and new cells. Return the last slide's group of each slot."""
        window = self.window
        window.coordinates = coordinates
        self.mode = self._new_mode()
        earlier, window.cells = self.groups[window.cells], np.full_like(window.cells, -1)
        self.tallies = self._tallies()
        self._place(np.flatnonzero(window.placed).astype(np.int32))
        self._recount()
        return earlier

    def _move(self, move: Move) -> None:
        """The same tuples share a cell as before, so each cell keeps its group."""
        earlier = self._place_anew(move(self.window.coordinates))
        self.groups, self.labeller = np.full(len(self.tallies.distinct) + 1, -1, np.int32), None
        self.groups[self.window.cells] = earlier
        self.tracker.move(move)

    def _flood(self, repeated: np.ndarray, description: Description) -> Event:
        """Its examples are the tuples that came most often, and it is `to` the clusters that those are in."""
        ids = sorted(set(self.cell_ids()[self.window.cells[repeated]].tolist()) - {-1})
        [examples] = self.window.examples(repeated[None])
        return Event("flood", [], ids, examples=examples, description=description.text, traits=description.traits)

    def _strays(self, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slots of the `new` noise tuples that are farthest from any cluster, and their distances."""
        window = self.window
        noise = new.compress(self.groups.take(window.cells.take(new)) < 0)
        noise = noise.compress(window.placed.take(noise))
        cells = np.flatnonzero(self.groups[:-1] >= 0)
        cells = cells[self.tallies.distinct.take(cells) > 0]
        if len(cells) > _ANCHORS:
            one_each = np.full(self.groups.max() + 1, -1)
            one_each[self.groups.take(cells)] = cells
            cells = np.concatenate([cells[:: len(cells) // _ANCHORS + 1], one_each[one_each >= 0]])
        points, anchors = window.at(noise), self.tallies.means(cells)
        if (latitude := self._latitude) is not None:
            points, anchors = on_sphere(points, latitude), on_sphere(anchors.copy(), latitude)
        rows, distances = farthest(points, anchors)
        return noise[rows], distances

    def drawer(self) -> Callable[[], list]:
        """A function that draws the window as it is now."""
        return drawer(self.window, self.cell_ids(), self.tallies.distinct, self.layout, self._legend)

    def _tallies(self) -> Tallies:
        return Tallies(self.width, None if self._latitude is None else 1 - self._latitude)

    @property
    def _latitude(self) -> int | None:
        """Fixed mode's cells are in the tuples' own units, also for places."""
        return None if self.layout.fixed else self.layout.latitude(self.width)

    def _place(self, slots: np.ndarray) -> None:
        cells = self.mode.add(self.window.contents._replace(boxes=self.tallies.boxes), slots)
        self.window.cells.put(slots, cells)
        self.tallies.reserve(cells)

    def _recount(self) -> None:
        window = self.window
        slots = np.flatnonzero(window.placed).astype(np.int32)
        self.tallies = self._tallies()
        self.tallies.reserve(window.cells)
        self.tallies.count(window, slots, 1)
        self.tallies.count_copies(window, slots, window.copies.take(slots))

    def _regroup(self, grouping: Grouping) -> Overlaps:
        """Take on the new groups, and return their overlaps with the old: by cell or, if cells are new, by tuple."""
        window, earlier, before = self.window, self._earlier, self.groups
        before = grown(before, len(self.tallies.distinct) + 1, -1)
        if grouping.moved is not None:
            earlier = before.take(window.cells) if earlier is None else earlier
            window.cells = grouping.moved.astype(np.int32)
            self._recount()
        self.tallies.reserve(grouping.cells)
        self.groups = np.full(len(self.tallies.distinct) + 1, -1, np.int32)
        self.groups[grouping.cells] = grouping.groups
        self._earlier = None
        if earlier is not None:
            slots = np.flatnonzero(window.placed[: len(earlier)])
            return Overlaps.of(earlier.take(slots), self.groups.take(window.cells.take(slots)), None)
        cells = np.flatnonzero(before >= 0)
        return Overlaps.of(before.take(cells), self.groups.take(cells), self.tallies.distinct.take(cells))
