"""Where the tuples of all groups wait for their slides, so that a group costs nothing until a slide of its closes."""

import numpy as np

from streamfold.grid.coordinates.axes import Move
from streamfold.grid.coordinates.points import widened
from streamfold.grid.snapshot import State, grown
from streamfold.grid.window.sliding import Arrivals
from streamfold.kernels import kernel

# A group's row: its latest tuple, how many are waiting, and how many make its slide.
_LATEST, _COUNT, _LENGTH = range(3)


class WaitingRoom:
    """Groups go by small numbers. A group's tuples form a chain, each pointing at the one before it."""

    def __init__(self) -> None:
        self._rows = Arrivals.joined([], 0)
        #: For each row its group, or -1 once it has left, and the row before it.
        self._owners, self._links = np.zeros((2, 0), np.int32)
        self._groups = np.zeros((0, 3), np.int64)
        #: The rows in use, and those of them that are in a chain.
        self._size = self._linked = 0

    @property
    def counts(self) -> np.ndarray:
        return self._groups[:, _COUNT]

    def expect(self, numbers: np.ndarray | int, length: int) -> None:
        """The next slide of these groups takes so many tuples."""
        self._groups = grown(self._groups, int(np.max(numbers)) + 1)
        self._groups[numbers, _LENGTH] = length

    def add(self, arrivals: Arrivals, numbers: np.ndarray) -> None:
        """Call `next_full` until it gives None before adding more. A tuple whose number is -1 is left out."""
        if self._size + len(numbers) > len(self._owners):
            self._compact(len(numbers))
        span = slice(self._size, self._size + len(numbers))
        self._rows = Arrivals(*(_written(rows, span, new) for rows, new in zip(self._rows, arrivals, strict=True)))
        self._owners[span], self._size = numbers, span.stop

    def next_full(self) -> int | None:
        """The next group that has all the tuples of its slide."""
        self._linked, number = _link(self._owners, self._links, self._groups, self._linked, self._size)
        return None if number < 0 else number

    def take(self, number: int) -> Arrivals:
        return self._rows.take(_unlink(self._owners, self._links, self._groups[number]))

    def held(self) -> Arrivals:
        return self._rows.take(np.flatnonzero(self._owners[: self._size] >= 0))

    def move_held(self, move: Move) -> None:
        [self._rows] = Arrivals.moved([self._rows], move)

    def state(self) -> State:
        owners = self._owners[: self._size]
        return {"rows": self.held(), "owners": owners[owners >= 0], "groups": self._groups}

    def load(self, state: State) -> None:
        self._rows, self._owners, self._groups = Arrivals(*state["rows"]), state["owners"], state["groups"]
        self._size = len(self._owners)
        self._compact(0)

    def _compact(self, more: int) -> None:
        owners = self._owners[: self._size]
        owners = owners[owners >= 0]
        room = 2 * (len(owners) + more)
        self._rows = Arrivals(*(grown(part, room) for part in self.held()))
        self._owners, self._links = grown(owners, room), np.empty(room, np.int32)
        self._size, self._linked, self._groups[:, _COUNT] = len(owners), 0, 0
        self.next_full()


def _written(rows: np.ndarray, span: slice, new: np.ndarray) -> np.ndarray:
    """`rows`, made wide and precise enough, with `new` in its `span`."""
    rows = rows.astype(np.result_type(rows, new), copy=False)
    if new.ndim == 2:
        rows, new = widened(rows, new.shape[1]), widened(new, rows.shape[1])
    rows[span] = new
    return rows


@kernel
def _link(owners: np.ndarray, links: np.ndarray, groups: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    for row in range(start, stop):
        number = owners[row]
        if number >= 0:
            links[row], groups[number, _LATEST] = groups[number, _LATEST], row
            groups[number, _COUNT] += 1
            if groups[number, _COUNT] == groups[number, _LENGTH]:
                return row + 1, number
    return stop, -1


@kernel
def _unlink(owners: np.ndarray, links: np.ndarray, group: np.ndarray) -> np.ndarray:
    rows, row = np.empty(group[_COUNT], np.int64), group[_LATEST]
    for place in range(len(rows) - 1, -1, -1):
        rows[place], owners[row] = row, -1
        row = links[row]
    group[_COUNT] = 0
    return rows
