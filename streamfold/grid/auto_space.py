"""The space in which automatic mode measures distances: free of the origin and the units, and not too wide."""

from typing import NamedTuple

import numpy as np

from streamfold.kernels import summing_kernel

#: Wider tuples are reduced to this many numbers.
WIDEST = 16
#: Far enough for any stray, and near enough for sums of squares to stay finite.
_LIMIT = 1e30


class Space(NamedTuple):
    origin: np.ndarray
    scales: np.ndarray
    #: For wide tuples, the directions in which the window varies most, as rows. Otherwise there are none.
    axes: np.ndarray

    @classmethod
    def learn(cls, sample: np.ndarray, own_units: np.ndarray) -> "Space":
        """Each coordinate with its own units gets its own scale. The others share one."""
        low, origin, high = np.quantile(sample, [0.01, 0.5, 0.99], axis=0, method="nearest")
        spreads = _deviations(np.clip(sample, low, high) - origin)
        spreads = np.where(spreads > 0, spreads, _deviations(sample - origin))
        # Beside named numbers, the shared coordinates together weigh half as much as those do.
        shared = np.hypot.reduce(spreads[~own_units], initial=0) / np.sqrt(max(1, own_units.sum() / 2))
        scales = np.where(own_units, spreads, shared)
        space = cls(origin, np.where(scales > 0, scales, scales.max() or 1), np.zeros((0, len(origin)), np.float32))
        return space._replace(axes=_principal_axes(space.place(sample))) if len(origin) > WIDEST else space

    def place(self, coordinates: np.ndarray) -> np.ndarray:
        """A wide tuple's last number is its distance from the axes' span, so a new direction still shows."""
        points = np.empty((len(coordinates), len(self.axes) + 1 if len(self.axes) else len(self.origin)))
        _place(coordinates, self.origin, self.scales, self.axes, np.empty(len(self.origin)), points)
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


def _principal_axes(points: np.ndarray) -> np.ndarray:
    """Subspace iteration. LAPACK would be shorter, but its rounding may change with the number of threads."""
    lengths = np.sqrt((points**2).sum(axis=1, keepdims=True))
    limit = np.quantile(lengths, 0.99) or 1
    points = points / np.maximum(lengths, limit)  # A few far strays must not take all the axes.
    points -= points.mean(axis=0)
    covariance = np.einsum("ij,ik->jk", points, points)
    covariance += np.eye(len(covariance)) * (1e-6 * np.trace(covariance) or 1)
    axes = np.random.default_rng(0).standard_normal((WIDEST - 1, len(covariance)))
    for _ in range(12):
        axes = np.einsum("ij,jk->ik", axes, covariance)
        for i, axis in enumerate(axes):
            axis /= np.sqrt((axis**2).sum())
            axes[i + 1 :] -= (axes[i + 1 :] * axis).sum(axis=1, keepdims=True) * axis
    return axes.astype(np.float32)


@summing_kernel
def _place(coordinates, origin, scales, axes, scaled, points):
    for i in range(len(coordinates)):
        for j in range(len(origin)):
            scaled[j] = min(max((coordinates[i, j] - origin[j]) / scales[j], -_LIMIT), _LIMIT)
        if not len(axes):
            for j in range(len(origin)):
                points[i, j] = scaled[j]
            continue
        rest = 0.0
        for j in range(len(origin)):
            rest += scaled[j] * scaled[j]
        for k in range(len(axes)):
            along = 0.0
            for j in range(len(origin)):
                along += axes[k, j] * scaled[j]
            points[i, k] = along
            rest -= along * along
        points[i, len(axes)] = max(rest, 0.0) ** 0.5
