"""The grid as a function of NAME-points: whoever reads the log from a snapshot on makes the same updates."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from streamfold.archive.format.manifest import Position
from streamfold.grid.coordinates.points import Points
from streamfold.grid.host import GridHost
from streamfold.grid.single import Slide

from ...tables.terms import Terms
from .records import Awake, Idle, LogEntry, PointBlock, Quiet, Resume, Retire, Tick, encode


class _Snapshot(msgspec.Struct):
    """It is stored after its length, and before the host's own snapshot."""

    #: For each source partition, the position before which every tuple is counted.
    marks: dict[int, Position] = {}
    #: The partitions that are read to their end and quiet.
    resting: set[int] = set()
    #: The version of the terms that the run began with or, before it has, the first that may begin one.
    version: int = 0
    #: The updates of earlier runs.
    earlier_slides: int = 0


class Follower:
    def __init__(self, stream: str, versions: Sequence[Terms], snapshot: bytes = b"", first_version: int = 0) -> None:
        end = 4 + int.from_bytes(snapshot[:4])
        self._stream = stream
        self._state = (
            msgspec.msgpack.decode(snapshot[4:end], type=_Snapshot) if snapshot else _Snapshot(version=first_version)
        )
        self.host: GridHost | None = None
        if len(snapshot) > end:
            self.host = GridHost.restore(snapshot[end:], versions[self._state.version].settings.grid)

    @property
    def marks(self) -> dict[int, Position]:
        return self._state.marks

    @property
    def slides(self) -> int:
        """The updates made so far, in all runs and groups."""
        return self._state.earlier_slides + (self.host.slides if self.host else 0)

    @property
    def version(self) -> int:
        """It rises when a run ends."""
        return self._state.version

    def all_rest(self, partitions: int) -> bool:
        return self._state.resting.issuperset(range(partitions))

    def snapshot(self) -> bytes:
        own = encode(self._state)
        # Unlike an encoder, `join` lets other threads run while it copies.
        return b"".join([len(own).to_bytes(4), own, self.host.snapshot() if self.host else b""])

    def apply(self, entry: LogEntry, versions: Sequence[Terms]) -> Iterator[Slide]:
        match entry:
            case PointBlock():
                yield from self._add(entry, versions)
            case Resume(partition, start):
                self.marks[partition] = max(self._mark(partition), start)
            case Quiet(slides, partitions) if self.host and slides == self.slides and self.all_rest(partitions):
                yield from self.host.flush()
            case Tick() if self.host:
                yield from self.host.tick()
            case Retire(version) if version > self.version and self.host and self.host.run != versions[version].run:
                yield from self._end_run(version)
            case Idle(partition, end) if end == self._mark(partition):
                self._state.resting.add(partition)
                yield from self.host.idle(partition) if self.host else ()
            case Awake(ends):
                for partition in (number for number, end in ends.items() if Position(end) > self._mark(number)):
                    self._state.resting.discard(partition)
                    if self.host:
                        self.host.wake(partition)

    def _mark(self, partition: int) -> Position:
        return self.marks.get(partition, Position(0))

    def _end_run(self, next_version: int) -> Iterator[Slide]:
        yield from self.host.finish() if self.host else ()
        self._state.earlier_slides, self._state.version, self.host = self.slides, next_version, None

    def _add(self, block: PointBlock, versions: Sequence[Terms]) -> Iterator[Slide]:
        """A block after a hole is skipped: the write before it failed, and its sender is going to send both again."""
        state, mark = self._state, self._mark(block.partition)
        if not block.start <= mark < block.end:
            return
        self.marks[block.partition] = block.end
        if block.points is None:
            return
        terms, own = versions[block.version], versions[state.version]
        is_straggler = terms.run != own.run and terms.version < own.version
        if is_straggler and not (self.host and own.makes_points_as(terms)):
            return
        state.resting.discard(block.partition)
        if self.host is None or (terms.run != own.run and not is_straggler):
            yield from self._end_run(max(terms.version, own.version))
            self.host = GridHost(terms.settings.grid, stream=self._stream, run=terms.run, partitions=block.partitions)
            for partition in sorted(state.resting):
                yield from self.host.idle(partition)
        yield from self.host.add(unseen(Points.from_bytes(block.points), mark), terms.profile)


def unseen(points: Points, mark: Position) -> Points:
    """Points that are sent again after a crash are cut differently, so a block may begin before the mark."""
    seen = (points.offsets < mark.offset) | ((points.offsets == mark.offset) & (points.rows < mark.row))
    return points[int(np.count_nonzero(seen)) :]
