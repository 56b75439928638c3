"""The grids of the groups that are live, and the little that is kept of the others."""

import numpy as np

from streamfold.grid.single import Grid, Origin
from streamfold.grid.snapshot import State
from streamfold.tuples.profile import Profile

#: For so many idle groups the next seq and id are kept. Any other starts above those of all that were forgotten.
_REMEMBERED = 100_000


class GroupGrids:
    """A grid is made when its group's first slide closes. It holds no tuple that is waiting for its slide."""

    def __init__(self, origin: Origin) -> None:
        self._origin, self._profile = origin, origin.profile
        self.live: dict[int, Grid] = {}
        #: Tuples that were left out because `max_groups` were live, and how many of them updates have told of.
        self.overflow = self.overflow_told = 0
        self._retired: dict[int, list[int]] = {}
        self._floor = [0, 0]

    def learn(self, profile: Profile) -> None:
        self._profile = profile
        for grid in self.live.values():
            grid.learn(profile)

    def grid(self, code: int) -> Grid:
        if code not in self.live:
            grid = self.live[code] = Grid(self._origin, code)
            grid.learn(self._profile)
            grid.seq, grid.clusters.tracker.next_id = self._retired.pop(code, self._floor)
        return self.live[code]

    def retire(self, code: int) -> None:
        """Free a group's memory. If it comes back, its seq goes on and its ids are new."""
        grid = self.live.pop(code)
        self._retired[code] = [grid.seq, grid.clusters.tracker.next_id]
        if len(self._retired) > _REMEMBERED:
            self._floor = list(map(max, self._floor, self._retired.pop(next(iter(self._retired)))))

    def untold_overflow(self) -> int:
        untold, self.overflow_told = self.overflow - self.overflow_told, self.overflow
        return untold

    def codes(self) -> list[np.ndarray]:
        return [np.array(list(self.live), np.int64), *(part for grid in self.live.values() for part in grid.codes())]

    def state(self) -> State:
        return {
            "live": {code: grid.state() for code, grid in self.live.items()},
            "overflow": [self.overflow, self.overflow_told],
            "retired": self._retired,
            "floor": self._floor,
        }

    def load(self, state: State) -> None:
        for code, saved in state["live"].items():
            self.grid(code).load(saved)
        self.overflow, self.overflow_told = state["overflow"]
        self._retired, self._floor = state["retired"], state["floor"]
