"""When slides close and copies leave: what count windows and time windows both offer, and count windows."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Protocol

import numpy as np

from streamfold.grid.coordinates.points import Points
from streamfold.grid.publish.updates import Range
from streamfold.grid.snapshot import State
from streamfold.grid.window.sliding import OFFSET, PARTITION, ROW, TIME, Arrivals, Departures, SlidingWindow
from streamfold.grid.window.watermarks import FOREVER, NEVER

# A count window knows when each copy came until it holds this many for each distinct tuple, and this many in all.
_COPIES = 8
_ENTRIES = 1 << 19

Parts = list[Arrivals]


class Schedule(Protocol):
    """`add`, `flush` and `idle` yield the arrivals of each slide that closes. `turn` must follow each at once."""

    #: The window's times in microseconds, or `NEVER`.
    start: int
    end: int
    #: Tuples that came after their window had gone.
    late: int

    @property
    def ahead(self) -> int: ...

    @property
    def pending(self) -> bool: ...

    def runs_ahead(self, partition: int) -> bool: ...

    def room(self) -> tuple[int, int, int]:
        """How many more tuples are sure to close no slide, if their times are from the second to before the third."""
        ...

    def add(self, points: Points) -> Iterator[Parts]: ...

    def flush(self, final: bool) -> Iterator[Parts]: ...

    def idle(self, partition: int) -> Iterator[Parts]: ...

    def wake(self, partition: int) -> None: ...

    def ordered(self, arrivals: Arrivals) -> Arrivals:
        """Those of a slide's arrivals that enter the window, in the order in which they do."""
        ...

    def turn(self, window: SlidingWindow, arrivals: Arrivals, slots: np.ndarray) -> list[Departures]:
        """Note that `arrivals` have entered `slots`, and make the oldest copies leave."""
        ...

    def ranges(self) -> list[Range]: ...

    def state(self) -> State: ...

    def load(self, state: State) -> None: ...


class ByCount:
    """The window is the longest run of latest arrivals that has no more than `window` distinct tuples."""

    late = ahead = 0

    def __init__(self, window: int, slide: int) -> None:
        self._window, self._slide = window, slide
        self.open: Parts = []
        self.waiting = 0
        #: For each slide, oldest first: the slots of its copies, how many each entry stands for, and their sources.
        self.queue: list[list[np.ndarray]] = []
        self.entries = 0
        #: For each partition, the first and the last position that may be in the window.
        self.first: dict[int, list[int]] = {}
        self.last: dict[int, list[int]] = {}
        self.start = self.end = NEVER

    @property
    def pending(self) -> bool:
        return self.waiting > 0

    def runs_ahead(self, partition: int) -> bool:
        return False

    def room(self) -> tuple[int, int, int]:
        return self._slide - self.waiting - 1, NEVER, FOREVER

    def add(self, points: Points) -> Iterator[Parts]:
        start = 0
        while start < len(points):
            part = points[start : start + self._slide - self.waiting]
            start += len(part)
            self.first.setdefault(part.partition, [int(part.offsets[0]), int(part.rows[0])])
            self.last[part.partition] = [int(part.offsets[-1]), int(part.rows[-1])]
            self.open.append(Arrivals.of(part))
            self.waiting += len(part)
            if self.waiting == self._slide:
                yield from self.flush(final=False)

    def flush(self, final: bool) -> Iterator[Parts]:
        if self.waiting:
            parts, self.open, self.waiting = self.open, [], 0
            yield parts

    def idle(self, partition: int) -> Iterator[Parts]:
        return iter(())

    def wake(self, partition: int) -> None:
        pass

    def ordered(self, arrivals: Arrivals) -> Arrivals:
        return arrivals

    def turn(self, window: SlidingWindow, arrivals: Arrivals, slots: np.ndarray) -> list[Departures]:
        self.queue.append([slots, np.ones(len(slots), np.int64), arrivals.sources])
        self.entries += len(slots)
        departures = []
        while len(window) > self._window:
            departures.append(window.leave(*self.queue[0][:2], keep=self._window))
            self._drop(len(departures[-1].slots))
        self.end = int(arrivals.sources[:, TIME].max())
        self.start = min(int(self.queue[0][2][:, TIME].min()), self.end)
        if self.entries > (most := max(_COPIES * self._window, _ENTRIES)):
            self._squash(window, most // 2)
        return departures

    def ranges(self) -> list[Range]:
        spans = ((partition, self.first[partition], last) for partition, last in sorted(self.last.items()))
        return [Range(partition, (a[0], a[1]), (b[0], b[1])) for partition, a, b in spans if a <= b]

    def state(self) -> State:
        return {
            "open": self.open,
            "waiting": self.waiting,
            "queue": self.queue,
            "entries": self.entries,
            "first": self.first,
            "last": self.last,
            "start": self.start,
            "end": self.end,
        }

    def load(self, state: State) -> None:
        self.open, self.waiting, self.queue = state["open"], state["waiting"], state["queue"]
        self.entries, self.first, self.last = state["entries"], state["first"], state["last"]
        self.start, self.end = state["start"], state["end"]

    def _drop(self, count: int) -> None:
        sources = self.queue[0][2]
        latest = np.full(max(self.last) + 1, -1)
        partitions = sources[:count, PARTITION]
        ends = np.append(np.flatnonzero(partitions[1:] != partitions[:-1]), count - 1)
        np.maximum.at(latest, partitions[ends], ends)
        for source in sources[latest[latest >= 0]].tolist():
            self.first[source[PARTITION]] = [source[OFFSET], source[ROW] + 1]
        self.entries -= count
        if count == len(sources):
            del self.queue[0]
        else:
            self.queue[0] = [part[count:] for part in self.queue[0]]

    def _squash(self, window: SlidingWindow, entries: int) -> None:
        """Bound the memory that a flood takes: within a stretch of the window, a tuple's copies leave with its last.

        Which distinct tuples are in the window stays exact. The stretches are as short as `entries` allows.
        """
        latest = np.zeros(len(window.copies), np.int64)
        stretches = 64
        while self.entries > entries:
            before = np.cumsum([0, *(copies.sum() for _, copies, _ in self.queue[:-1])])
            cuts = np.flatnonzero(np.diff(before * stretches // window.tuples, prepend=-1, append=stretches))
            self.queue = [_squashed(self.queue[a:b], latest) for a, b in pairwise(cuts)]
            self.entries = sum(len(slots) for slots, _, _ in self.queue)
            stretches //= 2


def _squashed(slides: list[list[np.ndarray]], latest: np.ndarray) -> list[np.ndarray]:
    slots, copies, sources = (np.concatenate(part) for part in zip(*slides, strict=True))
    np.maximum.at(latest, slots, np.arange(len(slots)))
    totals = np.bincount(latest[slots], copies).astype(np.int64)
    latest[slots] = 0
    kept = np.flatnonzero(totals)
    return [slots[kept], totals[kept], sources[kept]]
