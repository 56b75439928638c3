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
    def learn(cls, sample: np.ndarray, own_units: np.ndarray) -> "MapSpace":
        """Each coordinate with its own units gets its own scale. The others share one."""
        low, origin, high = np.quantile(sample, [0.01, 0.5, 0.99], axis=0, method="nearest")
        spreads = _deviations(np.clip(sample, low, high) - origin)
        spreads = np.where(spreads > 0, spreads, _deviations(sample - origin))
        # Beside named numbers, the shared coordinates together weigh half as much as those do.
        shared = np.hypot.reduce(spreads[~own_units], initial=0) / np.sqrt(max(1, own_units.sum() / 2))
        scales = np.where(own_units, spreads, shared)
        return cls(origin, np.where(scales > 0, scales, scales.max() or 1))

    def place(self, coordinates: np.ndarray) -> np.ndarray:
        points = np.empty(coordinates.shape)
        _place(coordinates, self.origin, self.scales, points)
        return points


def lattice_steps(sample: np.ndarray) -> np.ndarray:
    """The step of each coordinate that was rounded to a run of evenly spaced values; 0 for the others."""
    steps = np.zeros(sample.shape[1])
    for axis, values in enumerate(np.sort(sample, axis=0).T):
        gaps = np.diff(values)
        gaps = gaps[gaps > 0]
        if 5 <= len(gaps) <= len(values) / 8 and np.mean(gaps < 1.01 * gaps.min()) >= 0.7:
            steps[axis] = gaps.min()
    return steps


def _deviations(offsets: np.ndarray) -> np.ndarray:
    largest = np.abs(offsets).max(axis=0)
    return largest * (offsets / np.where(largest > 0, largest, 1)).std(axis=0)


@kernel
def _place(coordinates: np.ndarray, origin: np.ndarray, scales: np.ndarray, points: np.ndarray) -> None:
    for i in range(len(coordinates)):
        for j in range(len(origin)):
            points[i, j] = min(max((coordinates[i, j] - origin[j]) / scales[j], -_LIMIT), _LIMIT)
