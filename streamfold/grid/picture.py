"""A two-dimensional picture of a window, drawn from a sample of its tuples."""

from typing import NamedTuple

import numpy as np

from streamfold.grid.layout import Layout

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


def draw(sample: np.ndarray, ids: np.ndarray, distinct: int, layout: Layout) -> list:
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
    low, size, counts, owners, weight, axes = picture
    y, x = np.nonzero(counts)
    return DensityMap(
        x=low[0] + (x + 0.5) * size[0],
        y=low[1] + (y + 0.5) * size[1],
        size=(float(size[0]), float(size[1])),
        counts=np.rint(counts[y, x] * weight).astype(np.int64),
        ids=owners.reshape(counts.shape)[y, x].astype(np.int64) - 1,
        axes=tuple(axes),
    )


def _plane(sample: np.ndarray, layout: Layout) -> tuple[np.ndarray, list[str]]:
    """Two rows of coordinates, and their names."""
    names = layout.names(sample.shape[1])
    if names is None or sample.shape[1] > 3:
        return _components(sample), ["component 1", "component 2"]
    values = layout.to_values(sample).T
    if len(names) == 1:
        return np.stack([values[0], np.zeros(len(sample))]), [names[0], ""]
    order = [1, 0] if layout.position[:1] == (names[0],) else [0, 1]
    return values[order], [names[i] for i in order]


def _components(sample: np.ndarray) -> np.ndarray:
    """The sample along its two main directions, by power iteration from a fixed start, so that pictures do not flip."""
    few = sample[:: len(sample) // 500 + 1]
    if not len(few):
        return np.zeros((2, 0))
    center = np.median(few, axis=0)
    few = few - center
    lengths = np.abs(few).sum(axis=1)
    few = few / np.maximum(lengths, np.quantile(lengths, 0.9) or 1)[:, None]  # so that outliers do not decide
    directions = np.cos(np.outer([1.0, 2.0], np.arange(sample.shape[1])))
    for _ in range(_ROUNDS):
        directions = np.einsum("ik,ij->kj", np.einsum("ij,kj->ik", few, directions), few)
        directions[0] /= np.sqrt((directions[0] ** 2).sum()) or 1
        directions[1] -= directions[0] * (directions[0] * directions[1]).sum()
        directions[1] /= np.sqrt((directions[1] ** 2).sum()) or 1
    return np.einsum("ij,kj->ki", sample - center, directions)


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
