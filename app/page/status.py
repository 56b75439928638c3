"""Whether a live stream is being processed, and its figures of now."""

from collections import deque
from collections.abc import Mapping
from typing import Literal

import msgspec

from streamfold.kafka.pulses import Pulse

#: A task beats every second. One that has been silent for so long has stopped.
_SILENT_SECONDS = 6.0
#: Work that arrived this long ago and is not done is a backlog, unless it would take only a moment.
_BACKLOG_SECONDS, _MOMENT_SECONDS = 5.0, 2.0

Condition = Literal["live", "catching up", "partly stopped", "stopped", "ended", "unknown"]


class Gauges(msgspec.Struct, kw_only=True):
    """The figures that updates do not carry. None is for one that is not known."""

    condition: Condition = "unknown"
    #: Tuples read a second.
    rate: float | None = None
    lag: int | None = None
    lag_unit: str = "messages"
    rejects: int | None = None
    bytes_per_tuple: float | None = None
    mean_error: float | None = None
    #: The greatest error over its tolerance.
    error_ratio: float | None = None
    note: str = ""
    problems: list[str] = []


class Monitor:
    """Judges an application by its tasks' pulses. It is given the time, in seconds of Unix time."""

    def __init__(self) -> None:
        self._ends: deque[tuple[float, int]] = deque()
        #: Each task's last pulse, and when that was new: the clocks of two machines may differ.
        self._heard: dict[tuple[str, int], tuple[float, float]] = {}

    def gauges(
        self, sources: Mapping[int, Pulse | None], grids: Mapping[int, Pulse | None], end: int, now: float
    ) -> Gauges:
        """There is a pulse, or None, for each partition. `end` is the sum of the source's end offsets."""
        silent = [number for number, pulse in sources.items() if not self._beats(("source", number), pulse, now)]
        silent_grids = [number for number, pulse in grids.items() if not self._beats(("grid", number), pulse, now)]
        reading = [pulse for number, pulse in sources.items() if pulse and number not in silent]
        # A grid that has never had a pulse has counted nothing. One that is being restored cannot say.
        counting = [pulse or Pulse(reached=0) for pulse in grids.values()]
        slowest = min(counting, key=lambda pulse: -1 if pulse.reached is None else pulse.reached)
        reached = slowest.reached
        gauges = Gauges(
            rate=sum(pulse.rate for pulse in reading), lag=None if reached is None else max(0, end - reached)
        )
        _add_storage(gauges, [pulse for pulse in sources.values() if pulse])

        self._ends.append((now, end))
        while len(self._ends) > 1 and self._ends[1][0] <= now - _BACKLOG_SECONDS:
            self._ends.popleft()
        if not reading and len(silent_grids) == len(grids):
            gauges.condition = "stopped"
        elif silent or silent_grids:
            idle = [f"partition {number}" for number in silent[:8]] + ["the grid"] * bool(silent_grids)
            gauges.condition, gauges.problems = "partly stopped", [f"No worker is processing {', '.join(idle)}."]
        else:
            behind = reached is None or reached < min(self._ends[0][1], end - _MOMENT_SECONDS * slowest.rate)
            gauges.condition = "catching up" if behind else "live"
        return gauges

    def _beats(self, task: tuple[str, int], pulse: Pulse | None, now: float) -> bool:
        if pulse is None:
            return False
        sent, heard = self._heard.get(task, (pulse.at, min(pulse.at, now)))
        self._heard[task] = pulse.at, heard if sent == pulse.at else now
        return not pulse.last and now - self._heard[task][1] < _SILENT_SECONDS


def _add_storage(gauges: Gauges, pulses: list[Pulse]) -> None:
    if tuples := sum(pulse.archived_tuples for pulse in pulses):
        gauges.bytes_per_tuple = sum(pulse.archived_bytes for pulse in pulses) / tuples
        gauges.mean_error = sum(pulse.mean_error * pulse.archived_tuples for pulse in pulses) / tuples
        gauges.error_ratio = max(pulse.error_ratio for pulse in pulses)
