"""Groups under a time window: all go by the stream's clock, so a quiet group's slides close and its window empties."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from streamfold.grid.coordinates.axes import Move
from streamfold.grid.coordinates.points import NO_GROUP, Points
from streamfold.grid.groups.live import GroupGrids
from streamfold.grid.single import Origin, Slide
from streamfold.grid.snapshot import State
from streamfold.grid.window.eventtime import ByTime, runs
from streamfold.grid.window.schedule import Parts
from streamfold.grid.window.sliding import GROUP, Arrivals


class _SharedClock(ByTime):
    """It holds the tuples of all groups until their slide closes. The windows are in the groups' own grids."""

    def __init__(self, origin: Origin, groups: GroupGrids) -> None:
        super().__init__(origin.settings, origin.partitions)
        self._groups = groups
        #: Tuples that were too late, of which no update has told yet, by live group.
        self.untold: Counter[int] = Counter()

    def _occupied(self) -> bool:
        return bool(self._groups.live)

    def _leave_out(self, points: Points) -> None:
        codes = [] if points.groups is None else points.groups[points.groups != NO_GROUP].tolist()
        self.late += len(codes)
        self.untold.update(filter(self._groups.live.__contains__, codes))


class GroupsByTime(GroupGrids):
    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        self._clock = _SharedClock(origin, self)
        #: The end of the last slide.
        self._end = self._clock.end

    @property
    def late(self) -> int:
        return self._clock.late

    @property
    def ahead(self) -> int:
        return self._clock.ahead

    @property
    def pending(self) -> bool:
        return self._clock.pending

    @property
    def live_groups(self) -> int:
        return len(self.live)

    def move_held(self, move: Move) -> None:
        self._clock.move_held(move)

    def add(self, points: Points) -> Iterator[Slide]:
        return self._close(self._clock.add(points))

    def flush(self, final: bool = False) -> Iterator[Slide]:
        return self._close(self._clock.flush(final))

    def open_slides(self) -> dict[int, int]:
        return {NO_GROUP: self._end} if self.pending else {}

    def flush_groups(self, codes: list[int]) -> Iterator[Slide]:
        return self.flush() if codes else iter(())

    def idle(self, partition: int) -> Iterator[Slide]:
        return self._close(self._clock.idle(partition))

    def wake(self, partition: int) -> None:
        self._clock.wake(partition)

    def runs_ahead(self, partition: int) -> bool:
        return self._clock.runs_ahead(partition)

    def codes(self) -> list[np.ndarray]:
        held = self._clock.held()
        return [*super().codes(), *(part[2][:, GROUP] for part in held), *(part[3] for part in held)]

    def state(self) -> State:
        return super().state() | {"clock": self._clock.state(), "untold": dict(self._clock.untold)}

    def load(self, state: State) -> None:
        super().load(state)
        self._clock.load(state["clock"])
        self._clock.untold, self._end = Counter(state["untold"]), self._clock.end

    def _close(self, slides: Iterator[Parts]) -> Iterator[Slide]:
        clock = self._clock
        for parts in slides:
            own = self._by_group(parts)
            # A slide that is closed again, for tuples that came after a flush, concerns only their groups.
            codes, self._end = [*(self.live if clock.end != self._end else ()), *own], clock.end
            for code in dict.fromkeys(codes):
                if code not in self.live and len(self.live) >= self._origin.settings.max_groups:
                    self.overflow += len(own[code].fingerprints)
                    continue
                grid = self.grid(code)
                assert isinstance(grid.schedule, ByTime)
                grid.schedule.follow(clock, clock.untold.pop(code, 0))
                late = grid.late
                slide = grid.close([own[code]] if code in own else [], self.untold_overflow())
                clock.late += grid.late - late
                if not slide.update.window.tuples:
                    self.retire(code)
                yield slide

    def _by_group(self, parts: Parts) -> dict[int, Arrivals]:
        if not parts:
            return {}
        arrivals = Arrivals.joined(parts, 0)
        order = np.argsort(arrivals.sources[:, GROUP], kind="stable")
        codes, arrivals = arrivals.sources[order, GROUP], arrivals.ungrouped()
        return {code: arrivals.take(order[rows]) for code, rows in runs(codes) if code != NO_GROUP}
