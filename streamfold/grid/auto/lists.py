"""Nearest centroids in many dimensions, where cuts along the axes no longer keep neighbours together."""

import numpy as np

from streamfold.grid.auto.kd_tree import keep_nearest
from streamfold.kernels import summing_kernel

#: The centroids in a list, on average.
LIST = 32
#: A search for one centroid reads at most this many lists.
PROBES = 5


class Lists:
    """Points filed under the nearest of a few heads, with the interface of `auto_tree.Tree`."""

    def __init__(self, points: np.ndarray, exact: bool = False) -> None:
        heads, filed = points[:1], np.zeros(len(points), np.int64)
        if len(points) > 2 * LIST and not exact:
            heads = settled(points, points[::LIST])
            used, filed = np.unique(Lists(heads).nearest(points, 1)[0][:, 0], return_inverse=True)
            heads = heads[used]
        self.order = np.argsort(filed, kind="stable")
        ends = np.cumsum(np.bincount(filed))
        self.regions = np.stack([np.append(0, ends[:-1]), ends], axis=1)
        self._heads, self._points = _padded(heads), _padded(points[self.order])

    def nearest(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        found, squares = np.zeros((len(queries), k), np.int64), np.full((len(queries), k), np.inf)
        probes = min(len(self.regions), PROBES) if k == 1 else len(self.regions)
        query = np.zeros(self._points.shape[1], np.float32)
        gaps, near = np.empty(len(self._heads), np.float32), np.empty(len(self._points), np.float32)
        _scan(self._heads, self.regions, self._points, self.order, queries, probes, query, gaps, near, found, squares)
        return found, squares


def settled(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Centroids after two rounds of k-means, less those that were left with no point."""
    for _ in range(2):
        cells = np.unique(Lists(centroids).nearest(points, 1)[0][:, 0], return_inverse=True)[1]
        centroids = moments(points, cells)[0]
    return centroids


def moments(points: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's mean, the mean squared distance from that, and its count. No cell is empty."""
    counts = np.bincount(cells)
    means, variances = np.zeros((len(counts), points.shape[1])), np.zeros(len(counts))
    _moments(points, cells, 1 / counts, means, variances)
    return means, variances, counts


@summing_kernel
def _moments(
    points: np.ndarray, cells: np.ndarray, shares: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> None:
    for i in range(len(points)):
        cell = cells[i]
        for j in range(points.shape[1]):
            means[cell, j] += points[i, j] * shares[cell]
    for i in range(len(points)):
        cell, square = cells[i], 0.0
        for j in range(points.shape[1]):
            square += (points[i, j] - means[cell, j]) ** 2
        variances[cell] += square * shares[cell]


def _padded(points: np.ndarray) -> np.ndarray:
    """With zeros that spare `_measure` the odd rows and columns at the end."""
    padded = np.zeros((len(points) + 3, points.shape[1] + -points.shape[1] % 16), np.float32)
    padded[: len(points), : points.shape[1]] = points
    return padded


@summing_kernel
def _measure(query: np.ndarray, points: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """Squared distances to a range of points, four at a time, since one sum would wait on itself."""
    one = np.uint64(1)
    for first in range(start, stop, 4):
        i = np.uint64(first)
        a = b = c = d = np.float32(0)
        for j in range(np.uint64(len(query))):
            a += (query[j] - points[i, j]) ** 2
            b += (query[j] - points[i + one, j]) ** 2
            c += (query[j] - points[i + one + one, j]) ** 2
            d += (query[j] - points[i + one + one + one, j]) ** 2
        out[i], out[i + one], out[i + one + one], out[i + one + one + one] = a, b, c, d


@summing_kernel
def _scan(
    heads: np.ndarray,
    regions: np.ndarray,
    points: np.ndarray,
    order: np.ndarray,
    queries: np.ndarray,
    probes: int,
    query: np.ndarray,
    gaps: np.ndarray,
    near: np.ndarray,
    found: np.ndarray,
    squares: np.ndarray,
) -> None:
    for q in range(len(queries)):
        for j in range(queries.shape[1]):
            query[j] = queries[q, j]
        _measure(query, heads, 0, len(regions), gaps)
        worst = limit = np.inf
        for _ in range(probes):
            best, gap = 0, gaps[0]
            for head in range(len(regions)):
                best, gap = head if gaps[head] < gap else best, min(gap, gaps[head])
            if probes < len(regions) and gaps[best] > limit:  # A head that is much farther leads to another group.
                break
            limit, gaps[best] = min(limit, 2.0 * gaps[best]), np.inf
            _measure(query, points, regions[best, 0], regions[best, 1], near)
            for i in range(np.uint64(regions[best, 0]), np.uint64(regions[best, 1])):
                if near[i] < worst:
                    worst = keep_nearest(found, squares, q, order[i], np.float64(near[i]))
