"""The space in which automatic mode measures distances, free of the origin and the units."""

from typing import NamedTuple

import numpy as np

from streamfold.kernels import kernel

#: Far enough for any stray, and near enough for sums of squares to stay finite in single precision.
_LIMIT = 1e15


class MapSpace(NamedTuple):
    origin: np.ndarray
    scales: np.ndarray

    @classmethod
    def learn(cls, ranked: np.ndarray, own_units: np.ndarray) -> "MapSpace":
        """Each coordinate with its own units gets its own scale. The others share one.

        `ranked` is a sample of tuples, with each column sorted.
        """
        tail, origin = len(ranked) // 100, ranked[len(ranked) // 2]
        offsets = ranked - origin
        spreads = _deviations(np.minimum(np.maximum(offsets, offsets[tail]), offsets[-1 - tail]))
        if not spreads.all():
            spreads = np.where(spreads > 0, spreads, _deviations(offsets))
        # Beside named numbers, the shared coordinates together weigh half as much as those do.
        shared = np.hypot.reduce(spreads[~own_units], initial=0) / np.sqrt(max(1, own_units.sum() / 2))
        scales = np.where(own_units, spreads, shared)
        return cls(origin, np.where(scales > 0, scales, scales.max() or 1))

    def place(self, coordinates: np.ndarray, rows: np.ndarray | None = None, dtype: type = np.float64) -> np.ndarray:
        rows = np.arange(len(coordinates)) if rows is None else rows.astype(np.int64, copy=False)
        points = np.empty((len(rows), coordinates.shape[1]), dtype)
        _place(coordinates, rows, self.origin, self.scales, points)
        return points


def lattice_steps(ranked: np.ndarray) -> np.ndarray:
    """The step of each sorted column that was rounded to a run of evenly spaced values; 0 for the others."""
    gaps = np.diff(ranked, axis=0)
    gaps[gaps == 0] = np.inf
    steps, counts = gaps.min(axis=0, initial=np.inf), np.count_nonzero(gaps < np.inf, axis=0)
    even = np.count_nonzero(gaps < 1.01 * steps, axis=0) >= 0.7 * counts
    return np.where(even & (counts >= 5) & (counts <= len(ranked) / 8), steps, 0)


def _deviations(offsets: np.ndarray) -> np.ndarray:
    """Of sorted columns. They are scaled first, so that their squares neither overflow nor vanish."""
    largest = np.maximum(-offsets[0], offsets[-1])
    return largest * (offsets / np.where(largest > 0, largest, 1)).std(axis=0)


@kernel
def _place(
    coordinates: np.ndarray, rows: np.ndarray, origin: np.ndarray, scales: np.ndarray, points: np.ndarray
) -> None:
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        for j in range(np.uint64(len(origin))):
            points[i, j] = min(max((coordinates[row, j] - origin[j]) / scales[j], -_LIMIT), _LIMIT)
