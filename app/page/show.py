"""A live stream as the page is told of it. Where the updates come from is left to a subclass."""

import time
from abc import ABC, abstractmethod
from collections import deque

import msgspec

from streamfold.grid.publish.updates import Update

from .frames import Frame, Reel

#: A live frame stands for at most so many slides.
_LONGEST_STRIDE = 32
#: The rate is taken over the updates of so many seconds.
_RATE_SECONDS = 10


class Gauges(msgspec.Struct, kw_only=True):
    """The figures that updates do not carry. None is for one that is not known here."""

    lag: int | None = None
    lag_unit: str = "messages"
    rejects: int | None = None
    bytes_per_tuple: float | None = None
    mean_error: float | None = None
    #: The greatest error over its tolerance.
    error_ratio: float | None = None
    #: What they cover, if not the whole stream, and why some are not known.
    note: str = ""
    problems: list[str] = []


class State(msgspec.Struct):
    stream: str
    #: Changes when `frames` do. A viewer that has this version is not sent them again.
    version: str
    frames: list[Frame] | None
    rate: float | None
    gauges: Gauges
    loading: bool
    ended: bool


class Show(ABC):
    def __init__(self, stream: str) -> None:
        self.stream = stream
        self.loading = self.ended = False
        self.clear()

    @abstractmethod
    async def look(self) -> Gauges:
        """Called whenever someone is looking."""

    @abstractmethod
    async def picture(self, run: str, seq: int) -> bytes | None:
        """The `picture_of` a frame, or None if it is not to be had."""

    def clear(self) -> None:
        self.reel = Reel(_LONGEST_STRIDE)
        self._arrivals: deque[tuple[float, int]] = deque(maxlen=1000)

    def add(self, update: Update, sent_at: float, source: object) -> None:
        """`sent_at` is in seconds of Unix time. `source` is kept with the frame."""
        if self.reel.frames:
            last = self.reel.frames[-1]
            if last.run != update.run:
                self.clear()
            elif update.seq != last.seq + 1:
                self._arrivals.clear()
        self.reel.add(update, source)
        self._arrivals.append((sent_at, update.window.arrived))
        while len(self._arrivals) > 2 and self._arrivals[1][0] < sent_at - _RATE_SECONDS:
            self._arrivals.popleft()

    async def state(self, known: str | None) -> State:
        gauges, frames = await self.look(), self.reel.frames
        version = f"{frames[-1].run}/{frames[0].seq}/{frames[-1].seq}" if frames else "empty"
        news = None if version == known else frames
        return State(self.stream, version, news, self.rate(time.time()), gauges, self.loading, self.ended)

    def rate(self, now: float) -> float | None:
        """Tuples a second in the latest updates, or 0 once the next is long overdue."""
        if len(self._arrivals) < 2:
            return None
        (first, earlier), (last, _) = self._arrivals[0], self._arrivals[-1]
        if self.ended or now - last > _RATE_SECONDS + 2 * (last - first) / (len(self._arrivals) - 1):
            return 0
        return (sum(arrived for _, arrived in self._arrivals) - earlier) / (last - first) if last > first else None
