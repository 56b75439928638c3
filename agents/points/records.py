"""The records of NAME-points.

Whatever depends on a clock enters the log as a record, so a crash can repeat an update but never change one.
"""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from streamfold.archive.format.manifest import Position
from streamfold.grid.coordinates.points import Points
from streamfold.kafka.topics import MESSAGE_BYTES


class PointBlock(msgspec.Struct, tag=0, array_like=True):
    """The points of every tuple of a partition from `start` up to `end`."""

    partition: int
    start: Position
    end: Position
    points: bytes | None
    #: The version of the terms that they were made with, and the source's partitions at the time.
    version: int
    partitions: int


class Idle(msgspec.Struct, tag=1, array_like=True):
    """A partition ends at `end`, and has been quiet."""

    partition: int
    end: Position


class Quiet(msgspec.Struct, tag=2, array_like=True):
    """The slide that follows so many has been open for long enough."""

    slides: int
    #: Under a time window it closes only if so many partitions, which are all, are still idle.
    partitions: int = 0


class Awake(msgspec.Struct, tag=3, array_like=True):
    """Where the source's partitions end. One that has not been read so far is not idle."""

    ends: dict[int, int]


class Resume(msgspec.Struct, tag=4, array_like=True):
    """A partition goes on at `start`, and no earlier point will be sent."""

    partition: int
    start: Position


class Retire(msgspec.Struct, tag=5, array_like=True):
    """A run has ended before this version of the terms, and no point of the next has come to show it."""

    version: int


class Tick(msgspec.Struct, tag=6, array_like=True):
    """With groups and a count window: each slide that was open at the last of these closes."""


LogEntry = PointBlock | Idle | Quiet | Awake | Resume | Retire | Tick
encode = msgspec.msgpack.encode
decode = msgspec.msgpack.Decoder(LogEntry).decode


def blocks(points: Points | None, whole: PointBlock) -> Iterator[PointBlock]:
    """`whole` with `points` in it, cut into as many blocks as Kafka's message size calls for."""
    if points is None or not len(points):
        yield whole
        return
    step = max(1, int(0.95 * MESSAGE_BYTES) // points.row_bytes)
    start = whole.start
    for first in range(0, len(points), step):
        after = first + step
        end = Position(int(points.offsets[after]), int(points.rows[after])) if after < len(points) else whole.end
        yield msgspec.structs.replace(whole, start=start, end=end, points=points[first:after].to_bytes())
        start = end
