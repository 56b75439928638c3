"""The grid as a function of NAME-points: whoever reads the log from a snapshot on makes the same updates."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from streamfold.archive.format.manifest import Position
from streamfold.grid.coordinates.points import Points
from streamfold.grid.engine import Grid, Slide
from streamfold.grid.settings import GridSettings
from streamfold.tuples.profile import Profile

from .records import Awake, LogEntry, PointBlock, Quiet, Resume, encode


class _Snapshot(msgspec.Struct):
    """It is stored after its length, and before the grid's own snapshot."""

    marks: dict[int, Position]
    idle: list[int]


class Follower:
    """The grid, and for each partition the mark before which it has counted every tuple."""

    def __init__(self, settings: GridSettings, stream: str, run: str, snapshot: bytes = b"") -> None:
        end = 4 + int.from_bytes(snapshot[:4])
        saved = msgspec.msgpack.decode(snapshot[4:end], type=_Snapshot) if snapshot else _Snapshot({}, [])
        self.grid = Grid.restore(snapshot[end:], settings) if len(snapshot) > end else None
        self.marks = saved.marks
        #: Partitions that fell idle before there was a grid to tell.
        self._idle = set(saved.idle)
        self._settings, self._stream, self._run = settings, stream, run
        self._learned: Profile | None = None

    def snapshot(self) -> bytes:
        own = encode(_Snapshot(self.marks, sorted(self._idle)))
        # Unlike an encoder, `join` lets other threads run while it copies.
        return b"".join([len(own).to_bytes(4), own, self.grid.snapshot() if self.grid else b""])

    def apply(self, entry: LogEntry, profiles: Sequence[Profile]) -> Iterator[Slide]:
        if isinstance(entry, PointBlock):
            yield from self._add(entry, profiles)
        elif isinstance(entry, Resume):
            self.marks[entry.partition] = max(self.marks.get(entry.partition, Position(0)), entry.start)
        elif isinstance(entry, Quiet):
            if self.grid and entry.seq == self.grid.seq:
                yield from self.grid.flush()
        elif isinstance(entry, Awake):
            for partition, end in entry.ends.items():
                if Position(end) > self.marks.get(partition, Position(0)):
                    self._idle.discard(partition)
                    if self.grid:
                        self.grid.wake(partition)
        elif entry.end == self.marks.get(entry.partition, Position(0)):
            if self.grid:
                yield from self.grid.idle(entry.partition)
            else:
                self._idle.add(entry.partition)

    def _add(self, block: PointBlock, profiles: Sequence[Profile]) -> Iterator[Slide]:
        """A block after a hole is skipped: the write before it failed, and its sender is going to send both again."""
        mark = self.marks.get(block.partition, Position(0))
        if not block.start <= mark < block.end:
            return
        self.marks[block.partition] = block.end
        if block.points is None:
            return
        points = unseen(Points.from_bytes(block.points), mark)
        grid = self._grid_for(profiles[block.version], block.partitions)
        if len(points):
            yield from grid.adding(points)

    def _grid_for(self, profile: Profile, partitions: int) -> Grid:
        if self.grid is None:
            self.grid = Grid(self._settings, profile, stream=self._stream, run=self._run, partitions=partitions)
            for partition in sorted(self._idle):
                self.grid.idle(partition)
        elif profile is not self._learned:
            self.grid.learn(profile)
        self._learned = profile
        return self.grid


def unseen(points: Points, mark: Position) -> Points:
    """Points that are sent again after a crash are cut differently, so a block may begin before the mark."""
    seen = (points.offsets < mark.offset) | ((points.offsets == mark.offset) & (points.rows < mark.row))
    return points[int(np.count_nonzero(seen)) :]
