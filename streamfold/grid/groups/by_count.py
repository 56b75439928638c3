"""Groups under a count window: each group's slides close by its own arrivals."""

from collections.abc import Iterator

import numpy as np

from streamfold.grid.coordinates.axes import Move
from streamfold.grid.coordinates.points import Points
from streamfold.grid.groups.live import GroupGrids
from streamfold.grid.groups.waiting import WaitingRoom
from streamfold.grid.single import Origin, Slide
from streamfold.grid.snapshot import State, grown
from streamfold.grid.window.hash_table import Table
from streamfold.grid.window.sliding import GROUP, Arrivals

#: Idle groups are looked for so many times in `group_idle` arrivals.
_ROUNDS = 8


def _round_of(group_idle: int) -> int:
    return -(-group_idle // _ROUNDS)


class GroupsByCount(GroupGrids):
    late = ahead = 0

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        self._round = _round_of(origin.settings.group_idle)
        #: Numbers the live groups, by their codes.
        self._table = Table(1)
        self._waiting = WaitingRoom()
        self._arrived = 0
        #: By number, the round in which the group last had a tuple.
        self._heard = np.zeros(0, np.int64)

    @property
    def pending(self) -> bool:
        return bool(self._waiting.counts.any())

    @property
    def live_groups(self) -> int:
        return len(self._table)

    def move_held(self, move: Move) -> None:
        self._waiting.move_held(move)

    def add(self, points: Points) -> Iterator[Slide]:
        while len(points):
            room = self._round - self._arrived % self._round
            arrivals, points = Arrivals.of(points[:room]), points[room:]
            numbers = self._numbers(arrivals.sources[:, GROUP:])
            self._waiting.add(arrivals.ungrouped(), numbers)
            while (number := self._waiting.next_full()) is not None:
                yield self._close(number)
            self._arrived += len(numbers)
            if not self._arrived % self._round:
                yield from self._retire_idle()

    def flush(self, final: bool = False) -> Iterator[Slide]:
        if final:  # a first slide of its own length is only for the input that has ended
            self._origin = self._origin._replace(first_slide=None)
        return map(self._close, np.flatnonzero(self._waiting.counts).tolist())

    def open_slides(self) -> dict[int, int]:
        codes = self._table.keys[np.flatnonzero(self._waiting.counts), 0].tolist()
        return {code: self.live[code].seq if code in self.live else -1 for code in codes}

    def flush_groups(self, codes: list[int]) -> Iterator[Slide]:
        return map(self._close, self._table.find(np.array(codes, np.int64).reshape(-1, 1)).tolist())

    def idle(self, partition: int) -> Iterator[Slide]:
        return iter(())

    def wake(self, partition: int) -> None:
        pass

    def runs_ahead(self, partition: int) -> bool:
        return False

    def codes(self) -> list[np.ndarray]:
        return [*super().codes(), self._table.keys[self._table.counts > 0], self._waiting.held().details]

    def state(self) -> State:
        own = {"table": self._table.state(), "waiting": self._waiting.state()}
        return super().state() | own | {"arrived": self._arrived, "heard": self._heard}

    def load(self, state: State) -> None:
        super().load(state)
        self._table.load(state["table"])
        self._waiting.load(state["waiting"])
        self._arrived, self._heard = state["arrived"], state["heard"]

    def recount(self, group_idle: int) -> None:
        """The state that was loaded counted its rounds under this `group_idle`."""
        self._heard = np.minimum((self._heard + 1) * _round_of(group_idle) - 1, self._arrived) // self._round

    def _numbers(self, codes: np.ndarray) -> np.ndarray:
        """The number of each tuple's group, or -1 if there is no room for that group."""
        numbers, settings = self._table.find(codes), self._origin.settings
        if len(unknown := codes[numbers < 0]):
            new = unknown[Table(1).add(unknown)[1][: max(settings.max_groups - len(self._table), 0)]]
            if len(new):
                self._waiting.expect(self._table.add(new)[0], self._origin.first_slide or settings.slide_after(0))
                self._heard = grown(self._heard, len(self._table.counts))
                numbers = self._table.find(codes)
        known = numbers[numbers >= 0]
        self._heard[known] = self._arrived // self._round
        self.overflow += len(numbers) - len(known)
        return numbers

    def _close(self, number: int) -> Slide:
        grid = self.grid(int(self._table.keys[number, 0]))
        slide = grid.close([self._waiting.take(number)], self.untold_overflow())
        self._waiting.expect(number, grid.schedule.room()[0] + 1)
        return slide

    def _retire_idle(self) -> Iterator[Slide]:
        numbers = np.flatnonzero(self._table.counts)
        idle = numbers[self._heard[numbers] < self._arrived // self._round - _ROUNDS]
        for number in idle.tolist():
            if self._waiting.counts[number]:
                yield self._close(number)
            self.retire(int(self._table.keys[number, 0]))
        self._table.remove(idle.astype(np.int32))
