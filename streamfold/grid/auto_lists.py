"""Nearest centroids in many dimensions, where cuts along the axes no longer keep neighbours together."""

import numpy as np

from streamfold.grid.auto_tree import keep_nearest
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
        self._heads, self._points = heads.astype(np.float32), points[self.order].astype(np.float32)

    def nearest(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        found, squares = np.zeros((len(queries), k), np.int64), np.full((len(queries), k), np.inf)
        probes = min(len(self._heads), PROBES if k == 1 else len(self._heads))
        query, gaps = np.empty(queries.shape[1], np.float32), np.empty(len(self._heads), np.float32)
        _scan(self._heads, self.regions, self._points, self.order, queries, probes, query, gaps, found, squares)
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


@summing_kernel
def _square(query: np.ndarray, points: np.ndarray, i: int) -> np.float32:
    square = np.float32(0)
    for j in range(len(query)):
        difference = query[j] - points[i, j]
        square += difference * difference
    return square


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
    found: np.ndarray,
    squares: np.ndarray,
) -> None:
    for q in range(len(queries)):
        for j in range(len(query)):
            query[j] = queries[q, j]
        for head in range(len(heads)):
            gaps[head] = _square(query, heads, head)
        worst = limit = np.inf
        for _ in range(probes):
            best = 0
            for head in range(len(heads)):
                if gaps[head] < gaps[best]:
                    best = head
            if probes < len(heads) and gaps[best] > limit:  # A head that is much farther leads to another group.
                break
            limit, gaps[best] = min(limit, 2.0 * gaps[best]), np.inf
            for i in range(regions[best, 0], regions[best, 1]):
                square = float(_square(query, points, i))
                if square < worst:
                    worst = keep_nearest(found, squares, q, order[i], np.float64(square))
