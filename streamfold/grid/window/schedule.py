"""When slides close and copies leave: what count windows and time windows both offer, and count windows."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Protocol

import numpy as np

from streamfold.grid.coordinates.axes import Move
from streamfold.grid.coordinates.points import Points
from streamfold.grid.publish.updates import Range
from streamfold.grid.settings import GridSettings
from streamfold.grid.snapshot import State
from streamfold.grid.window.sliding import OFFSET, PARTITION, ROW, TIME, Arrivals, Departures, SlidingWindow
from streamfold.grid.window.watermarks import FOREVER, NEVER
from streamfold.kernels import kernel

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

    def held(self) -> Parts:
        """The arrivals that wait for their slide."""
        ...

    def move_held(self, move: Move) -> None: ...

    def state(self) -> State: ...

    def load(self, state: State) -> None: ...


class ByCount:
    """The window is the longest run of latest arrivals that has no more than `window` distinct tuples."""

    late = ahead = 0

    def __init__(self, settings: GridSettings, first_slide: int | None = None) -> None:
        self._settings, self._window = settings, settings.window_length
        #: The length of the open slide, and the tuples before it. None is for a stream that began in format 1.
        self.length = first_slide or settings.slide_after(0)
        self.closed: int | None = 0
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
        return self.length - self.waiting - 1, NEVER, FOREVER

    def add(self, points: Points) -> Iterator[Parts]:
        if points.details is None and self.closed == self.waiting == 0:
            # Format 1 had no short slides, and updates of these points may have been published already.
            self.length, self.closed = self._settings.slide_length, None
        start = 0
        while start < len(points):
            part = points[start : start + self.length - self.waiting]
            start += len(part)
            self.open.append(Arrivals.of(part))
            self.waiting += len(part)
            if self.waiting == self.length:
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
        if self.closed is not None:
            self.closed += len(slots)
            self.length = self._settings.slide_after(self.closed)
        for partition, *ends in _ends(arrivals.sources).tolist():
            self.first.setdefault(partition, ends[:2])
            self.last[partition] = ends[2:]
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

    def held(self) -> Parts:
        return self.open

    def move_held(self, move: Move) -> None:
        self.open = Arrivals.moved(self.open, move)

    def state(self) -> State:
        return {
            "length": self.length,
            "closed": self.closed,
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
        self.length, self.closed = state["length"], state["closed"]
        self.open, self.waiting, self.queue = state["open"], state["waiting"], state["queue"]
        self.entries, self.first, self.last = state["entries"], state["first"], state["last"]
        self.start, self.end = state["start"], state["end"]

    def _drop(self, count: int) -> None:
        sources = self.queue[0][2]
        for partition, _, _, offset, row in _ends(sources[:count]).tolist():
            self.first[partition] = [offset, row + 1]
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


@kernel
def _ends(sources: np.ndarray) -> np.ndarray:
    """A row for each partition in `sources`: its number, its first offset and row, and its last."""
    most = 0
    for i in range(len(sources)):
        most = max(most, sources[i, PARTITION])
    ends, places, count = np.empty((most + 1, 5), np.int64), np.full(most + 1, -1), 0
    for i in range(len(sources)):
        partition = sources[i, PARTITION]
        if i + 1 < len(sources) and sources[i + 1, PARTITION] == partition and places[partition] >= 0:
            continue
        if places[partition] < 0:
            places[partition], count = count, count + 1
            ends[count - 1, 0], ends[count - 1, 1], ends[count - 1, 2] = partition, sources[i, OFFSET], sources[i, ROW]
        ends[places[partition], 3], ends[places[partition], 4] = sources[i, OFFSET], sources[i, ROW]
    return ends[:count]


def _squashed(slides: list[list[np.ndarray]], latest: np.ndarray) -> list[np.ndarray]:
    slots, copies, sources = (np.concatenate(part) for part in zip(*slides, strict=True))
    np.maximum.at(latest, slots, np.arange(len(slots)))
    totals = np.bincount(latest[slots], copies).astype(np.int64)
    latest[slots] = 0
    kept = np.flatnonzero(totals)
    return [slots[kept], totals[kept], sources[kept]]
