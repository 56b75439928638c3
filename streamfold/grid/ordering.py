"""Putting a file's points in time order in bounded memory, so that its windows are those of the sorted file."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, Self

import numpy as np

from streamfold.grid.points import Points, concatenate

# Numbers (coordinates and the rest) that are sorted in memory at a time, and the pieces that such a run is cut into.
_RUN = 1 << 22
_PIECES = 128


def in_time_order(parts: Sequence[Points]) -> Points:
    points = concatenate(parts)
    return points[np.argsort(points.event_times, kind="stable")]


class Spool:
    """An external merge sort of one partition's points by time.

    What does not fit in memory goes to a temporary file in `folder`, which has no name and so is never left behind.
    """

    def __init__(self, folder: str | None = None, run: int = _RUN) -> None:
        self._folder, self._run = folder, run
        self._file: IO[bytes] | None = None
        self._held: list[Points] = []
        self._numbers = 0
        #: For each piece in the file: its first time, its place and its length.
        self._pieces: list[tuple[int, int, int]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def add(self, points: Points) -> None:
        if len(points.event_times):
            self._held.append(points)
            self._numbers += points.coordinates.size + 4 * len(points)
        if self._numbers >= self._run:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._spill(self._file)

    def drain(self) -> Iterator[Points]:
        """All the points, in batches. About one piece of each run is in memory at a time."""
        if not (file := self._file):
            yield from self._sorted()
            return
        self._spill(file)
        pieces, held, fresh = sorted(self._pieces), [], 0
        for (_, place, length), following in zip(pieces, [*pieces[1:], None], strict=True):
            file.seek(place)
            held.append(Points.from_bytes(file.read(length)))
            fresh += len(held[-1])
            if following is None:
                yield in_time_order(held)
            elif fresh >= len(held[0]):  # sorting only once as much is new as was left over keeps the work linear
                points = in_time_order(held)
                ready = int(points.event_times.searchsorted(following[0], "right"))
                yield points[:ready]
                held, fresh = [points[ready:]], 0

    def _sorted(self) -> Iterator[Points]:
        held, self._held, self._numbers = self._held, [], 0
        if held:
            points = in_time_order(held)
            step = max(self._run // _PIECES // (points.coordinates.shape[1] + 4), 1)
            yield from (points[start : start + step] for start in range(0, len(points), step))

    def _spill(self, file: IO[bytes]) -> None:
        for piece in self._sorted():
            self._pieces.append((int(piece.event_times[0]), file.tell(), file.write(piece.to_bytes())))
