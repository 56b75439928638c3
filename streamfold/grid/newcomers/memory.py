"""A small sample of all that the stream has brought, which says what is familiar."""

import numpy as np

from streamfold.grid.newcomers import distances
from streamfold.grid.snapshot import State

_SIZE = 512
#: The sample favours nothing older than about so many tuples.
_HORIZON = 2_000_000
#: The share of ordinary tuples that have one of the sample within its radius.
_COVERED = 0.98
#: The distance from a named number's low values to its high ones. Two values of a category are 1.4 apart.
_SPAN = 4
#: The rarer a column's other values, the farther off they are, up to so many times.
_RARE = 3
#: Far is at most so many radii, and fewer where the distances between tuples vary little.
_FAR = 2.5
#: A rare value counts once so many tuples have it; and the reach of a column that has had none.
_FEW, _FLAT = 3, 1e-6


class Memory:
    def __init__(self, own_units: np.ndarray) -> None:
        """`own_units` has an entry for each coordinate: True for a named number, which gets a scale of its own."""
        self._own_units = own_units
        self.points = np.zeros((0, len(own_units)))
        #: The origin, and the factor of each coordinate.
        self.space = np.ones((2, len(own_units)))
        #: Most ordinary tuples have one of the sample within `radius`. Hardly any is as `far` from all of it.
        self.radius = self.far = 0.0
        #: The distance from the origin within which nearly all of the sample lies.
        self.extent = 0.0
        #: For a named number that is mostly constant, how far its other values reach; 0 for other coordinates.
        self._reaches = np.zeros(len(own_units))
        #: The tuples that it is a sample of, and the points that are new since the space and the radius were learnt.
        self._seen = self._changes = 0
        self._blocks = distances.in_blocks(self.points, self.space)

    @property
    def concentrated(self) -> bool:
        """Whether all tuples are about equally far from each other, as they are in many dimensions."""
        return self.far == self.radius

    def strange(self, points: np.ndarray, cells: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Which points are beyond the radius of the whole sample. Points of one cell tend to be near each other."""
        return distances.beyond(points, cells, noise, self.space, self.points, self._blocks, self.radius)

    def nearest(self, points: np.ndarray) -> np.ndarray:
        return distances.nearest(points, self.space, self._blocks, False)

    def stretch(self, points: np.ndarray) -> None:
        """A column that is mostly constant is measured by its rare values, which these unusual `points` may have."""
        if len(points) > _FEW and len(flat := np.flatnonzero(self._reaches)):
            reaches = np.sort(np.abs(points[:, flat] - self.space[0, flat]), axis=0)[-_FEW]
            if (reaches > 1.5 * self._reaches[flat]).any():
                self._reaches[flat] = np.maximum(self._reaches[flat], reaches)
                self._learn()

    def see(self, points: np.ndarray, rows: np.ndarray) -> None:
        """Give these `rows` of `points` their fair share of the sample."""
        before, self._seen = self._seen, self._seen + len(rows)
        share = _SIZE * len(rows) / max(min(self._seen, max(_HORIZON, len(rows))), 1)
        count = min(int(share + draws(before, 1)[0]), len(rows))
        if count:
            self.keep(points[rows[((np.arange(count) + draws(before, count)) * (len(rows) / count)).astype(np.int64)]])

    def keep(self, points: np.ndarray) -> None:
        """Put all of `points` in the sample, in place of any others."""
        room = _SIZE - len(self.points)
        self.points = np.concatenate([self.points, points[:room]])
        self.points[(draws(self._seen + self._changes, len(points[room:])) * _SIZE).astype(np.int64)] = points[room:]
        self._changes += len(points)
        if 3 * self._changes < len(self.points):
            self._blocks = distances.in_blocks(self.points, self.space)
        else:
            self._learn()

    def state(self) -> State:
        counts = [self._seen, self._changes]
        return {
            "points": self.points,
            "space": self.space,
            "radii": [self.radius, self.far, self.extent],
            "reaches": self._reaches,
            "counts": counts,
        }

    def load(self, state: State) -> None:
        self.points, self.space, (self.radius, self.far, self.extent) = state["points"], state["space"], state["radii"]
        self._reaches, (self._seen, self._changes) = state["reaches"], state["counts"]
        self._blocks = distances.in_blocks(self.points, self.space)

    def _learn(self) -> None:
        ordered, count = np.sort(self.points, axis=0), len(self.points)
        origin, spans = ordered[count // 2], ordered[-1 - count // 200] - ordered[count // 200]
        flat = self._own_units & (ordered[count // 4] == ordered[-1 - count // 4])
        self._reaches = flat * np.maximum(self._reaches, np.maximum(ordered[-1] - ordered[0], _FLAT))
        rarity = np.sqrt(0.1 * count / (1 + np.count_nonzero(ordered != origin, axis=0))).clip(1, _RARE)
        swings = np.maximum((ordered[-1] - ordered[0]) / rarity, self._reaches / _RARE)
        shared = 1.0 if self._own_units.any() else spans.max()
        scales = np.where(flat, swings / _SPAN, np.where(self._own_units, spans / _SPAN, shared))
        self.space = np.stack([origin, 1 / np.where(scales > 1e-150, scales, 1)])
        self._blocks = distances.in_blocks(self.points, self.space)
        self.extent = float(np.sort(distances.distances(self.points, *self.space))[int(_COVERED * (count - 1))])
        gaps = np.sort(distances.nearest(self.points, self.space, self._blocks, True))
        self.radius, self._changes = float(gaps[int(_COVERED * (len(gaps) - 1))]), 0
        self.far = self.radius * min(max(self.radius / max(2 * float(gaps[len(gaps) // 2]), 1e-150), 1), _FAR)


def draws(seed: int, count: int) -> np.ndarray:
    """Numbers from 0 up to 1, evenly scattered."""
    return (seed * 0.7548776662466927 % 1 + 0.6180339887498949 * np.arange(count)) % 1
