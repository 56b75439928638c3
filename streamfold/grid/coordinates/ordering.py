"""Putting a finite input's points in time order in bounded memory, so that it has the windows of sorted input."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import zip_longest
from typing import IO, Self

import numpy as np

from streamfold.grid.coordinates.axes import Move
from streamfold.grid.coordinates.points import Points, concatenate

# Numbers (coordinates and the rest) that are sorted in memory at a time, and the pieces that such a run is cut into.
_RUN = 1 << 22
_PIECES = 128


def in_time_order(parts: Sequence[Points]) -> Points:
    points = concatenate(parts)
    return points[np.argsort(points.event_times, kind="stable")]


def in_turns(partitions: Sequence[Iterable[Points]]) -> Iterator[Points | int]:
    """All points of all `partitions`, the earliest batch first; and a partition's number if it ends before the rest."""
    streams = [filter(len, each) for each in partitions]
    heads = {partition: head for partition, stream in enumerate(streams) if (head := next(stream, None)) is not None}
    yield from sorted(set(range(len(streams))) - heads.keys())
    while heads:
        points = min(heads.values(), key=lambda head: 0 if head.times is None else head.times[0])
        yield points
        if (head := next(streams[points.partition], None)) is not None:
            heads[points.partition] = head
            continue
        del heads[points.partition]
        if heads:
            yield points.partition


class Spool:
    """An external merge sort of each partition's points by time.

    What does not fit in memory goes to a temporary file in `folder`, which has no name and so is never left behind.
    """

    def __init__(self, folder: str | None = None, run: int = _RUN) -> None:
        self._folder, self._run = folder, run
        self._file: IO[bytes] | None = None
        self._held: defaultdict[int, list[Points]] = defaultdict(list)
        self._numbers = 0
        #: For each of a partition's pieces in the file: its first time, its place, its length and the moves before it.
        self._pieces: defaultdict[int, list[tuple[int, int, int, int]]] = defaultdict(list)
        self._moves: list[Move] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def add(self, points: Points) -> None:
        if len(points.event_times):
            self._held[points.partition].append(points)
            self._numbers += points.coordinates.size + points.words.size + 4 * len(points)
        if self._numbers >= self._run:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._spill(self._file)

    def move_held(self, move: Move) -> None:
        self._moves.append(move)
        for held in self._held.values():
            held[:] = [points.moved(move) for points in held]

    def drain(self, partition: int = 0) -> Iterator[Points]:
        """A partition's points, in batches, once all are added. About one piece of each run is in memory at a time."""
        if not (file := self._file):
            yield from self._sorted(partition, self._run)
            return
        self._spill(file)
        pieces, held, fresh = sorted(self._pieces[partition]), [], 0
        for (_, place, length, moves), following in zip_longest(pieces, pieces[1:]):
            file.seek(place)
            held.append(reduce(Points.moved, self._moves[moves:], Points.from_bytes(file.read(length))))
            fresh += len(held[-1])
            if following is None:
                yield in_time_order(held)
            elif fresh >= len(held[0]):  # sorting only once as much is new as was left over keeps the work linear
                points = in_time_order(held)
                ready = int(points.event_times.searchsorted(following[0], "right"))
                yield points[:ready]
                held, fresh = [points[ready:]], 0

    def _sorted(self, partition: int, run: int) -> Iterator[Points]:
        if held := self._held.pop(partition, None):
            points = in_time_order(held)
            step = max(run // _PIECES // (points.coordinates.shape[1] + 4), 1)
            yield from (points[start : start + step] for start in range(0, len(points), step))

    def _spill(self, file: IO[bytes]) -> None:
        partitions, self._numbers = list(self._held), 0
        for partition in partitions:
            for piece in self._sorted(partition, self._run // len(partitions)):
                where = file.tell(), file.write(piece.to_bytes())
                self._pieces[partition].append((int(piece.event_times[0]), *where, len(self._moves)))
