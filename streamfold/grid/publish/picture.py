"""A two-dimensional picture of a window, drawn from a sample of its tuples."""

from typing import NamedTuple

import numpy as np

from streamfold.grid.coordinates.axes import Axes
from streamfold.kernels import summing_kernel

_SIDE = 64
_ROUNDS = 6


class DensityMap(NamedTuple):
    """Boxes that hold tuples. Counts are estimates where the window is larger than the sample."""

    #: Each box's centre; all have the same width and height.
    x: np.ndarray
    y: np.ndarray
    size: tuple[float, float]
    counts: np.ndarray
    #: The cluster that most of the box's tuples are in, or -1.
    ids: np.ndarray
    axes: tuple[str, str]


def draw(sample: np.ndarray, ids: np.ndarray, distinct: int, layout: Axes) -> list:
    """The picture as it is stored: its low corner, the size of a box, two rasters and the axes' names."""
    plane, axes = _plane(sample, layout)
    side = int(np.clip(np.sqrt(len(sample)), 8, _SIDE))
    low, high = _extent(plane, ids >= 0)
    size = (high - low) / side
    x, y = np.floor((plane - low[:, None]) / size[:, None])
    inside = (x >= 0) & (x < side) & (y >= 0) & (y < side)
    boxes, ids = (y[inside] * side + x[inside]).astype(np.int64), ids[inside]
    counts = np.bincount(boxes, minlength=side * side).astype(np.uint16)
    span = int(ids.max(initial=0)) + 2
    pairs, votes = np.unique(boxes * span + ids + 1, return_counts=True)
    best = np.full(side * side, 0)
    np.maximum.at(best, pairs // span, votes * span + pairs % span)
    owners = (best % span).astype(np.min_scalar_type(span))
    return [low, size, counts.reshape(side, side), owners, distinct / max(len(sample), 1), axes]


def boxes_of(picture: list) -> DensityMap:
    low, size, counts, owners, weight, axes, *_ = picture
    y, x = np.nonzero(counts)
    return DensityMap(
        x=low[0] + (x + 0.5) * size[0],
        y=low[1] + (y + 0.5) * size[1],
        size=(float(size[0]), float(size[1])),
        counts=np.rint(counts[y, x] * weight).astype(np.int64),
        ids=owners.reshape(counts.shape)[y, x].astype(np.int64) - 1,
        axes=tuple(axes),
    )


def _plane(sample: np.ndarray, layout: Axes) -> tuple[np.ndarray, list[str]]:
    """Two rows of coordinates, and their names."""
    names = layout.names(sample.shape[1])
    if names is None or len(names) > 3:
        return components(sample), ["component 1", "component 2"]
    values = layout.to_values(sample).T
    if len(names) == 1:
        return np.stack([values[0], np.zeros(len(sample))]), [names[0], ""]
    order = [1, 0] if layout.position[:1] == (names[0],) else [0, 1]
    return values[order], [names[i] for i in order]


def components(sample: np.ndarray) -> np.ndarray:
    """The sample along its two main directions, by power iteration from a fixed start, so that pictures do not flip."""
    few = sample[:: len(sample) // 500 + 1]
    if not len(few):
        return np.zeros((2, 0))
    center = np.sort(few, axis=0)[len(few) // 2]
    few = few - center
    lengths = np.abs(few).sum(axis=1)
    few /= np.maximum(lengths, np.sort(lengths)[9 * len(few) // 10] or 1)[:, None]  # so that outliers do not decide
    directions, plane = np.cos(np.outer([1.0, 2.0], np.arange(sample.shape[1]))), np.empty((2, len(sample)))
    _iterate(few, directions, np.empty_like(directions))
    _project(sample, center, directions, plane)
    return plane


@summing_kernel
def _iterate(rows: np.ndarray, directions: np.ndarray, sums: np.ndarray) -> None:
    width = rows.shape[1]
    for _ in range(_ROUNDS):
        sums.fill(0)
        for row in rows:
            first, second = _dot(row, directions[0]), _dot(row, directions[1])
            for j in range(width):
                sums[0, j] += first * row[j]
                sums[1, j] += second * row[j]
        for k in range(2):
            overlap = _dot(sums[1], directions[0]) if k else 0.0
            for j in range(width):
                sums[k, j] -= overlap * directions[0, j]
            length = _dot(sums[k], sums[k]) ** 0.5 or 1.0
            for j in range(width):
                directions[k, j] = sums[k, j] / length


@summing_kernel
def _project(rows: np.ndarray, center: np.ndarray, directions: np.ndarray, plane: np.ndarray) -> None:
    for i in range(len(rows)):
        x = y = 0.0
        for j in range(len(center)):
            x += (rows[i, j] - center[j]) * directions[0, j]
            y += (rows[i, j] - center[j]) * directions[1, j]
        plane[0, i], plane[1, i] = x, y


@summing_kernel
def _dot(one: np.ndarray, other: np.ndarray) -> float:
    total = 0.0
    for j in range(len(one)):
        total += one[j] * other[j]
    return total


def _extent(plane: np.ndarray, clustered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Corners round the clusters and most of the noise."""
    if not plane.size:
        return np.zeros(2), np.ones(2)
    ordered = np.sort(plane[:, :: plane.shape[1] // 1000 + 1])
    skipped = ordered.shape[1] // 100
    shown = np.concatenate([ordered[:, [skipped, -1 - skipped]], plane.compress(clustered, axis=1)], axis=1)
    low, high = shown.min(axis=1), shown.max(axis=1)
    margin = np.where(high > low, 0.03 * (high - low), np.maximum(np.abs(low) * 1e-6, 0.5))
    return low - margin, high + margin
