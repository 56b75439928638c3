"""Nearest centroids in many dimensions, where cuts along the axes no longer keep neighbours together."""

import numpy as np

from streamfold.grid.lanes import (
    LANES,
    NO_KEY,
    blocks_of,
    hand_over,
    keep_least,
    key_of,
    lanes_within,
    least_lane,
    measure,
    square_of,
)
from streamfold.kernels import kernel, summing_kernel

#: The centroids in a list, on average.
LIST = 32
#: A search for a few centroids reads at most this many lists, if they hold enough.
PROBES, _FEW = 3, 4
#: The search for one reads a further list if that begins within this share of the squared distance found so far.
_DOUBT = 0.2
#: The queries that are sorted by list at a time.
_LOT = 1024
#: Well above the relative error of single precision.
_BLUR = 1e-5


class Lists:
    """Points filed under the nearest of a few heads, with the interface of `KdTree`. They are at most `LIST` × `LANES`.

    A published map has only its centroids, so how they are filed and searched is part of its format.
    """

    dtype = np.float32

    def __init__(self, points: np.ndarray, probes: int = PROBES) -> None:
        self.probes = probes
        heads, filed = points[:1], np.zeros(len(points), np.int64)
        if len(points) > 2 * LIST:
            heads = moved_to_means(points, moved_to_means(points, points[::LIST]))
            filed, used = _renumbered(_nearest(heads, points))
            heads = heads[used]
        self.order, sizes = np.argsort(filed, kind="stable"), np.bincount(filed)
        ends = np.cumsum(sizes)
        self.regions = np.stack([ends - sizes, ends], axis=1)
        #: Each list starts a block of its own.
        self._starts = np.append(0, np.cumsum(-(-sizes // LANES)))
        places = np.arange(len(points)) + np.repeat(self._starts[:-1] * LANES - self.regions[:, 0], sizes)
        ordered = points.take(self.order, axis=0)
        self._heads, self._blocks = blocks_of(heads, np.arange(len(heads))), blocks_of(ordered, places)
        self._numbers = np.zeros((len(self._blocks), LANES), np.int64)
        self._numbers.put(places, self.order)
        offsets = ordered - heads.repeat(sizes, axis=0)
        farthest = np.maximum.reduceat(np.einsum("ij,ij->i", offsets, offsets), self.regions[:, 0])
        #: No point of a list is farther from its head.
        self._radii = np.sqrt(farthest) + _BLUR * np.abs(heads).sum(axis=1)

    def nearest(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's `k` nearest points, nearest first, and their squared distances. Exact if `k` is over `_FEW`."""
        found, squares = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
        lists, queries = (
            (self._heads, self._starts, self._blocks, self._numbers),
            queries.astype(self.dtype, "C", copy=False),
        )
        gaps, near = np.empty((2, min(len(queries), _LOT) if k == 1 else 1, LANES), np.float32)
        if k == 1:
            # Maps of format 1 have more probes, and read them all.
            doubt, queues = _DOUBT if self.probes == PROBES else np.inf, np.empty((LANES + 1, len(gaps)), np.uint16)
            scratch = gaps, near, np.empty(len(gaps)), queues, np.zeros(LANES, np.uint16)
            _scan_for_one(*lists, queries, self.probes, doubt, *scratch, found.ravel(), squares.ravel())
        else:
            keys = np.full((2, LANES), NO_KEY)
            _scan(*lists, self._radii, queries, self.probes if k <= _FEW else LANES, gaps, near, keys, found, squares)
        return found, squares


def _renumbered(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`cells` numbered without those that do not occur, and which do."""
    used = np.bincount(cells) > 0
    return (np.cumsum(used) - 1)[cells], np.flatnonzero(used)


def moved_to_means(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Centroids after a round of k-means, less those that were left with no point."""
    return moments(points, _renumbered(_nearest(centroids, points))[0])[0]


def _nearest(centroids: np.ndarray, points: np.ndarray) -> np.ndarray:
    if len(centroids) > LANES:
        return Lists(centroids).nearest(points, 1)[0][:, 0]
    found, block = np.empty(len(points), np.int64), blocks_of(centroids, np.arange(len(centroids)))
    _nearest_in_block(block, points.astype(np.float32), np.empty((1, LANES), np.float32), found)
    return found


@kernel
def _nearest_in_block(block: np.ndarray, points: np.ndarray, squares: np.ndarray, found: np.ndarray) -> None:
    for i in range(len(points)):
        measure(points, i, block, 0, squares, 0)
        found[i] = least_lane(squares, 0)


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
        for j in range(np.uint64(points.shape[1])):
            means[cell, j] += points[i, j] * shares[cell]
    for i in range(len(points)):
        cell, square = cells[i], 0.0
        for j in range(np.uint64(points.shape[1])):
            square += (points[i, j] - means[cell, j]) ** 2
        variances[cell] += square * shares[cell]


@kernel
def _scan_for_one(
    heads: np.ndarray,
    starts: np.ndarray,
    blocks: np.ndarray,
    numbers: np.ndarray,
    queries: np.ndarray,
    probes: int,
    doubt: float,
    gaps: np.ndarray,
    near: np.ndarray,
    firsts: np.ndarray,
    queues: np.ndarray,
    lengths: np.ndarray,
    found: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Every tuple comes this way. Queries queue at their next list, so that it stays in the cache and no branch is
    mispredicted. The last queue has those that are still searching.
    """
    lists, searching = len(starts) - 1, queues[LANES]
    for start in range(0, len(queries), _LOT):
        count, best, least = min(_LOT, len(queries) - start), found[start:], squares[start:]
        for i in range(count):
            measure(queries, start + i, heads, 0, gaps, i)
            searching[i], best[i], least[i] = i, 0, np.inf
        for probe in range(min(probes, lists)):
            left = 0
            for i in range(count):
                q = searching[i]
                head = least_lane(gaps, q)
                gap, gaps[q, head] = gaps[q, head], np.inf
                first = firsts[q] = firsts[q] if probe else gap
                # A head that is much farther than the nearest leads to another group.
                wanted = (gap <= 2 * first) & (not (gap - first) ** 2 > doubt * least[q] * (gap + first))
                wanted |= probes >= lists
                queues[head, lengths[head]] = searching[left] = q
                lengths[head] += wanted
                left += wanted
            count = left
            for list_ in range(lists):
                for block in range(starts[list_], starts[list_ + 1]):
                    for i in range(lengths[list_]):
                        measure(queries, start + queues[list_, i], blocks, block, near, i)
                    for i in range(lengths[list_]):
                        q, lane = queues[list_, i], least_lane(near, i)
                        number, square, before = numbers[block, lane], near[i, lane], least[q]
                        best[q] += (number - best[q]) * (square < before)
                        least[q] = square if square < before else before
                lengths[list_] = 0


@kernel
def _scan(
    heads: np.ndarray,
    starts: np.ndarray,
    blocks: np.ndarray,
    numbers: np.ndarray,
    radii: np.ndarray,
    queries: np.ndarray,
    probes: int,
    gaps: np.ndarray,
    near: np.ndarray,
    keys: np.ndarray,
    found: np.ndarray,
    squares: np.ndarray,
) -> None:
    lists, last = len(starts) - 1, found.shape[1] - 1
    for q in range(len(queries)):
        measure(queries, q, heads, 0, gaps, 0)
        limit, count = np.inf, np.int64(0)
        for probe in range(lists):
            head = np.int64(least_lane(gaps, 0))
            enough = count > last or keys[0, last] < NO_KEY
            if enough and probes < lists and (probe >= probes or gaps[0, head] > limit):
                break
            gap, gaps[0, head] = gaps[0, head], np.inf
            limit = min(limit, 2.0 * gap)
            if (1 - _BLUR) * np.sqrt(gap) - radii[head] > np.sqrt(square_of(keys[0, last])):
                continue
            for block in range(starts[head], starts[head + 1]):
                measure(queries, q, blocks, block, near, 0)
                bound = keys[0, last]
                if lanes_within(near, 0, np.float32(square_of(bound))):
                    for lane in range(LANES):
                        keys[1, count] = key = key_of(near[0, lane], numbers[block, lane])
                        count += key < bound
                        if count == LANES:
                            keep_least(keys, count)
                            count, bound = 0, keys[0, last]
        hand_over(keys, count, found, squares, q)
