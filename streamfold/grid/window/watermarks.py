"""How far each partition has come in event time, judged from the data alone.

A time that leaps ahead by more than a window may be a broken clock or a stream that resumes after a pause. It is
believed only when the tuples after it bear it out, and a long leap takes more of them than a short one.
"""

import numpy as np

from streamfold.grid.snapshot import State
from streamfold.kernels import kernel

#: Before any time, and after all; far enough from the ends of int64 that sums do not overflow.
NEVER, FOREVER = -(1 << 61), 1 << 61
_HOUR = 3600 * 10**6
# A long leap is up to this much more than a short one.
_LONG = 400 * 24 * _HOUR
# Tuples in a row that bear out a short leap; a long one, if their own times span a window; and any leap.
_FEW, _MANY, _PLENTY = 3, 100, 10_000
# At the end of the input no more are coming, so this many must do for a long leap.
_AT_THE_END = 10
# A partition's row: the latest time believed and on how many tuples; the run of tuples that leapt: its length, its
# earliest time and its last.
_HIGH, _BELIEVED, _RUN, _EARLIEST, _LAST = range(5)


class Watermarks:
    def __init__(self, partitions: int, window: int, slide: int, grace: int) -> None:
        self._lengths = window, slide, grace
        self._grace = grace
        #: A time that is further ahead than this is a leap.
        self._horizon = window + grace
        self._short = max(10 * self._horizon, _HOUR)
        self.rows = np.zeros((0, 5), np.int64)
        self.active = np.zeros(0, bool)
        self._include(partitions - 1)

    @property
    def passed(self) -> int:
        """The time that every active partition has passed by the grace. If all are idle, the latest that any has."""
        return (int(self.rows[self.active, _HIGH].min()) if self.active.any() else self.highest) - self._grace

    @property
    def highest(self) -> int:
        return int(self.rows[:, _HIGH].max())

    def advance(self, partition: int, times: np.ndarray, closed: int, due: int) -> int:
        """Take `times` up to the one that closes a slide, and return how many that was.

        Slides are closed up to the time `closed`. The next ends at `due`, unless one of `times` opens an earlier one.
        """
        self.rest(partition)
        others = int(self.rows[self.active, _HIGH].min(initial=FOREVER))
        self.active[partition] = True
        return _advance(times, self.rows[partition], others, closed, due, *self._lengths, self._short)

    def rest(self, partition: int) -> None:
        self._include(partition)
        self.active[partition] = False

    def wake(self, partition: int) -> None:
        self._include(partition)
        self.active[partition] = True

    def runs_ahead(self, partition: int) -> bool:
        return partition < len(self.rows) and bool(
            self.rows[partition, _HIGH] > self.passed + self._grace + self._horizon
        )

    def settled(self, closed: int, final: bool = False) -> int:
        """The latest time to believe once the stream is quiet. Nothing will bear a leap out then: short ones count."""
        high, run, last = self.rows[:, [_HIGH, _RUN, _LAST]].T
        believed = last <= np.maximum(high, closed) + self._short + _LONG * (final & (run >= _AT_THE_END))
        return int(np.where((run > 0) & believed, last, high).max())

    def state(self) -> State:
        return {"rows": self.rows, "active": self.active}

    def load(self, state: State) -> None:
        self.rows, self.active = state["rows"], state["active"]

    def _include(self, partition: int) -> None:
        if (missing := partition + 1 - len(self.rows)) > 0:
            self.rows = np.concatenate([self.rows, np.tile(np.array([NEVER, 0, 0, 0, 0]), (missing, 1))])
            self.active = np.concatenate([self.active, np.ones(missing, bool)])


@kernel
def _advance(
    times: np.ndarray,
    row: np.ndarray,
    others: int,
    closed: int,
    due: int,
    window: int,
    slide: int,
    grace: int,
    short: int,
) -> int:
    for i in range(len(times)):
        time, known = times[i], max(row[_HIGH], closed)
        if known == NEVER or (closed == NEVER and row[_BELIEVED] < _FEW and time < known - short):
            # The very first time may be the broken one.
            row[_HIGH], row[_BELIEVED], row[_RUN] = time, 1, 0
        elif time <= known + window + grace:
            row[_HIGH], row[_BELIEVED], row[_RUN] = max(row[_HIGH], time), row[_BELIEVED] + 1, 0
        else:
            row[_EARLIEST] = min(row[_EARLIEST], time) if row[_RUN] else time
            row[_RUN] += 1
            twice = min(time, row[_LAST])
            row[_LAST] = time
            ticking = twice <= known + short + _LONG and twice >= row[_EARLIEST] + window
            needed = _FEW if twice <= known + short else _MANY if ticking else _PLENTY
            if closed == NEVER:  # a clock that rests on few tuples yields to as many
                needed = min(needed, max(row[_BELIEVED], _FEW))
            if row[_RUN] >= needed:
                alone = time > twice + window + grace  # this one leaps yet again
                row[_HIGH], row[_RUN], row[_EARLIEST] = twice if alone else time, alone, time
        if time >= closed - window and max(time, closed) < due - slide:
            due = (max(time, closed) // slide + 1) * slide
        if min(row[_HIGH], others) >= due + grace:
            return i + 1
    return len(times)
