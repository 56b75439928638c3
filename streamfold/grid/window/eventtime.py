"""Time windows. Slides are counted from 1970, and slide `k` ends at `(k + 1) * slide`."""

from collections.abc import Iterator

import numpy as np

from streamfold.grid.coordinates.axes import Move
from streamfold.grid.coordinates.points import Points
from streamfold.grid.publish.updates import Range
from streamfold.grid.settings import GridSettings
from streamfold.grid.snapshot import State
from streamfold.grid.window.schedule import Parts
from streamfold.grid.window.sliding import TIME, Arrivals, Departures, SlidingWindow
from streamfold.grid.window.watermarks import FOREVER, NEVER, Watermarks

# Tuples with a far-future time wait for it to come, unless there are more of them than this.
_MOST_AHEAD = 100_000
# Each slide that they wait for counts as this many at least.
_LEAST_COST = 100


class ByTime:
    def __init__(self, settings: GridSettings, partitions: int) -> None:
        window, slide, grace = settings.window_length, settings.slide_length, settings.grace_length
        self._window, self._slide, self._grace = window, slide, grace
        self.watermarks = Watermarks(partitions, window, slide, grace)
        #: Arrivals by their slide, and those whose slide had closed: they enter with the next one.
        self.waiting: dict[int, Parts] = {}
        self.behind: Parts = []
        #: The slots and counts of the copies in the window, by the last slide whose window they are in.
        self.leaving: dict[int, list[list[np.ndarray]]] = {}
        #: The highest position taken from each partition.
        self.last: dict[int, list[int]] = {}
        self.start = self.end = NEVER
        self.late = self.discarded = 0

    @property
    def ahead(self) -> int:
        """Tuples whose time is too far ahead to be believed."""
        return self.discarded + sum(self._size(slide) for slide in self._far())

    @property
    def pending(self) -> bool:
        return (
            bool(self.behind) or min(self.waiting, default=FOREVER) <= self.watermarks.settled(self.end) // self._slide
        )

    def runs_ahead(self, partition: int) -> bool:
        return self.watermarks.runs_ahead(partition)

    def room(self) -> tuple[int, int, int]:
        due = self._due()
        return FOREVER, self.start if self.leaving else due - self._slide, due + self._grace

    def add(self, points: Points) -> Iterator[Parts]:
        times = points.event_times.clip(NEVER + 1, FOREVER - 1)
        start = 0
        while start < len(times):
            # Stop at each tuple that closes a slide, so that where the batches were cut makes no difference.
            stop = start + self.watermarks.advance(points.partition, times[start:], self.end, self._due())
            self._hold(points[start:stop], times[start:stop])
            yield from self._close(self.watermarks.passed)
            start = stop

    def flush(self, final: bool) -> Iterator[Parts]:
        latest = self.watermarks.settled(self.end, final) // self._slide
        if due := [slide for slide in self.waiting if slide <= latest]:
            yield from self._close((max(due) + 1) * self._slide)
        if self.behind:
            parts, self.behind = self.behind, []
            yield parts

    def idle(self, partition: int) -> Iterator[Parts]:
        self.watermarks.rest(partition)
        return self._close(self.watermarks.passed)

    def wake(self, partition: int) -> None:
        self.watermarks.wake(partition)

    def ordered(self, arrivals: Arrivals) -> Arrivals:
        """By time, then fingerprint: the order, and with it every sum, is the same for any number of partitions."""
        times = arrivals.sources[:, TIME]
        if (times[1:] > times[:-1]).all() and times[:1].min(initial=FOREVER) >= self.start:
            return arrivals
        order = np.lexsort((arrivals.fingerprints, times))
        late = int(np.count_nonzero(times < self.start))
        self.late += late
        return arrivals.take(order[late:])

    def turn(self, window: SlidingWindow, arrivals: Arrivals, slots: np.ndarray) -> list[Departures]:
        for slide, rows in runs((arrivals.sources[:, TIME] + self._window) // self._slide - 1):
            if window.tuples > 2 * len(window):  # a flood takes no more memory than its distinct tuples
                copies = list(np.unique(slots[rows], return_counts=True))
            else:
                copies = [slots[rows], np.ones(rows.stop - rows.start, np.int64)]
            self.leaving.setdefault(slide, []).append(copies)
        return [window.leave(held, copies) for held, copies in self.leaving.pop(self.end // self._slide - 2, [])]

    def ranges(self) -> list[Range]:
        return [Range(partition, (0, 0), (last[0], last[1])) for partition, last in sorted(self.last.items())]

    def held(self) -> Parts:
        return [*self.behind, *(part for parts in self.waiting.values() for part in parts)]

    def move_held(self, move: Move) -> None:
        self.behind = Arrivals.moved(self.behind, move)
        self.waiting = {slide: Arrivals.moved(parts, move) for slide, parts in self.waiting.items()}

    def follow(self, clock: "ByTime", late: int) -> None:
        """Stand where the `clock` stands that all groups share. It has left out so many of this group's tuples."""
        self.start, self.end, self.last = clock.start, clock.end, dict(clock.last)
        self.late += late

    def state(self) -> State:
        return {
            "watermarks": self.watermarks.state(),
            "waiting": self.waiting,
            "behind": self.behind,
            "leaving": self.leaving,
            "last": self.last,
            "start": self.start,
            "end": self.end,
            "late": self.late,
            "discarded": self.discarded,
        }

    def load(self, state: State) -> None:
        self.watermarks.load(state["watermarks"])
        self.waiting, self.behind, self.leaving = state["waiting"], state["behind"], state["leaving"]
        self.last, self.start, self.end = state["last"], state["start"], state["end"]
        self.late, self.discarded = state["late"], state["discarded"]

    def _due(self) -> int:
        """The end of the next slide to publish. Once the window is empty, those that hold nothing are skipped."""
        if self._occupied() or self.behind:
            return self.end + self._slide
        return (min(self.waiting) + 1) * self._slide if self.waiting else FOREVER

    def _occupied(self) -> bool:
        return bool(self.leaving)

    def _leave_out(self, points: Points) -> None:
        self.late += len(points)

    def _hold(self, points: Points, times: np.ndarray) -> None:
        offset = points.offsets.max()
        highest = [int(offset), int(points.rows[points.offsets == offset].max())]
        self.last[points.partition] = max(self.last.get(points.partition, highest), highest)
        arrivals, slides = Arrivals.of(points), np.maximum(times // self._slide, self.end // self._slide - 1)
        late = times < self.start
        if late.any() or (slides[1:] < slides[:-1]).any():
            order = np.argsort(slides, kind="stable")
            order = order[~late[order]]
            arrivals, slides = arrivals.take(order), slides[order]
            self._leave_out(points[late])
        for slide, rows in runs(slides):
            part = Arrivals(*(array[rows].copy() for array in arrivals))
            (self.waiting.setdefault(slide, []) if slide * self._slide >= self.end else self.behind).append(part)

    def _close(self, until: int) -> Iterator[Parts]:
        while (due := self._due()) <= until:
            self.start, self.end = due - self._window, due
            parts, self.behind = self.behind + self.waiting.pop(due // self._slide - 1, []), []
            held = 0
            for slide in self._far():
                held += max(self._size(slide), _LEAST_COST)
                if held > _MOST_AHEAD:
                    self.discarded += self._size(slide)
                    del self.waiting[slide]
            yield parts

    def _far(self) -> list[int]:
        nearest = (max(self.watermarks.highest, self.end) + self._window + self._grace) // self._slide
        return sorted(slide for slide in self.waiting if slide > nearest)

    def _size(self, slide: int) -> int:
        return sum(len(part[1]) for part in self.waiting[slide])


def runs(values: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Each value of a sorted array, and where it is."""
    starts = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist()] if len(values) else []
    for start, stop in zip(starts, [*starts[1:], len(values)], strict=False):
        yield int(values[start]), slice(start, stop)
