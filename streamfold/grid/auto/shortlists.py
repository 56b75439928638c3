"""A short cut through a k-d tree: most queries have their nearest point among the few round their own leaf."""

from typing import NamedTuple

import numpy as np

from streamfold.grid.lanes import LANES, blocks_of, lanes_within, least_lane, measure
from streamfold.kernels import kernel

#: The queries that go down the tree side by side.
_LOT = 256
#: Well above the error of single precision, in a shortlist's radii.
_BLUR = 1e-5


class Shortlists(NamedTuple):
    """For each leaf, the points that are nearest to its centre."""

    #: By box: its first half, or itself if it is a leaf; the axis and the place of its cut; and its shortlist.
    halves: np.ndarray
    axes: np.ndarray
    cuts: np.ndarray
    lists: np.ndarray
    #: By shortlist: its centre, one over its radius, its points as seen from there, and their numbers.
    centres: np.ndarray
    scales: np.ndarray
    blocks: np.ndarray
    numbers: np.ndarray
    points: np.ndarray

    @classmethod
    def of(
        cls, points: np.ndarray, halves: np.ndarray, axes: np.ndarray, means: np.ndarray, numbers: np.ndarray
    ) -> "Shortlists":
        """The tree's boxes have `halves` (0 in a leaf), `axes` and `means`; and its leaves, in order, `numbers`."""
        leaf, boxes = halves == 0, np.arange(len(halves))
        offsets = points[numbers] - means[leaf, None]
        scales = 1 / np.maximum(np.sqrt((offsets[:, -1] ** 2).sum(axis=1)), 1e-100)
        blocks = blocks_of((offsets * scales[:, None, None]).reshape(numbers.size, -1), np.arange(numbers.size))
        cuts = np.where(leaf, np.inf, means[boxes, axes])
        halves, axes, lists = np.array([np.where(leaf, boxes, halves), axes, np.cumsum(leaf) - 1], np.uint32)
        return cls(halves, axes, cuts, lists, means[leaf], scales, blocks, numbers, points)

    def nearest(self, queries: np.ndarray, found: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """Fill in each query's nearest point and squared distance, but for those in doubt, which are returned."""
        doubted, seen = np.empty(len(queries), np.int64), np.empty((_LOT, queries.shape[1]), np.float32)
        scratch = np.empty(_LOT, np.uint32), seen, np.empty(_LOT), np.empty((_LOT, LANES), np.float32)
        return doubted[: _nearest(self, queries, *scratch, found, squares, doubted)]


@kernel
def _nearest(
    tree: Shortlists,
    queries: np.ndarray,
    at: np.ndarray,
    seen: np.ndarray,
    away: np.ndarray,
    near: np.ndarray,
    found: np.ndarray,
    squares: np.ndarray,
    doubted: np.ndarray,
) -> int:
    """Each step is taken for a whole lot, so that none waits for the one before, and none needs a branch."""
    halves, axes, cuts, lists, centres, scales, blocks, numbers, points = tree
    count, width = 0, np.uint64(queries.shape[1])
    for start in range(0, len(queries), _LOT):
        lot, moved = queries[start : start + _LOT], True
        for i in range(len(lot)):
            at[i] = 0
        while moved:
            moved = False
            for i in range(len(lot)):
                box = at[i]
                at[i] = halves[box] + np.uint32(lot[i, axes[box]] >= cuts[box])
                moved |= at[i] != box
        for i in range(len(lot)):
            own = at[i] = lists[at[i]]
            away[i] = 0.0
            for j in range(width):
                seen[i, j] = offset = (lot[i, j] - centres[own, j]) * scales[own]
                away[i] += offset * offset
        for i in range(len(lot)):
            measure(seen, i, blocks, at[i], near, i)
        for i in range(len(lot)):
            lane = least_lane(near, i)
            reach, number, square = np.sqrt(near[i, lane]) + _BLUR, np.uint64(numbers[at[i], lane]), 0.0
            for j in range(width):
                square += (lot[i, j] - points[number, j]) ** 2
            found[start + i], squares[start + i], doubted[count] = number, square, start + i
            count += (reach + np.sqrt(away[i]) >= 1) | (lanes_within(near, i, np.float32(reach * reach)) != 1)
    return count
