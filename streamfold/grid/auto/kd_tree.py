"""A k-d tree, which both chooses centroids and finds the nearest ones in a few dimensions."""

from functools import cached_property

import numpy as np

from streamfold.grid.auto.shortlists import Shortlists
from streamfold.grid.lanes import LANES, NO_KEY, hand_over, keep_least, key_of, square_of
from streamfold.kernels import kernel

#: The most centroids in a leaf of the search tree.
LEAF = 16
#: The columns of a tree's `boxes`: a box's range of points, its first half (0 in a leaf), and its widest axis.
START, END, HALF, AXIS = range(4)
#: The most coordinates in which a search is exact.
_EXACT = 3
#: With fewer points or queries, shortlists cost more than they save.
_MANY = 500


def box_means(points: np.ndarray, most: int) -> np.ndarray:
    """The means of at most `most` boxes cut round the points.

    Half of the cuts even out the counts. The rest go to the boxes with most scatter, which parts stray tuples and
    small groups from the crowd beside them.
    """
    tree = KdTree(points, most)
    while (spare := most - len(tree.leaves)) and len(divisible := tree.leaves[tree.scatter[tree.leaves] > 0]):
        need = tree.counts(divisible) if spare > most // 2 else tree.scatter[divisible]
        count = min(spare, most // 8, (3 * len(divisible) + 3) // 4)
        tree.halve(divisible[np.argsort(need, kind="stable")[-count:]])
    return tree.means[tree.leaves]


class KdTree:
    """A k-d tree whose boxes are cut at the mean of their widest axis, in the order that the caller chooses."""

    #: What it measures in.
    dtype = np.float64

    def __init__(self, points: np.ndarray, most_leaves: int) -> None:
        self.points, self.order = points.copy(), np.arange(len(points))
        self.boxes = np.zeros((2 * most_leaves, 4), np.int64)
        self.means, self.scatter = np.zeros((2 * most_leaves, points.shape[1])), np.zeros(2 * most_leaves)
        self.boxes[0, END], self.leaves = len(points), np.zeros(1, np.int64)
        _describe(self.points, self.boxes, self.means, self.scatter, 0, 1)

    @classmethod
    def for_search(cls, points: np.ndarray) -> "KdTree":
        tree = cls(points, len(points))
        count = _halve_full(tree.points, tree.order, tree.boxes, tree.means, tree.scatter)
        tree.leaves = np.flatnonzero(tree.boxes[:count, HALF] == 0)
        return tree

    @property
    def regions(self) -> np.ndarray:
        """Ranges of `order` that hold points which lie together."""
        return self.boxes[: 2 * len(self.leaves) - 1, :HALF]

    def counts(self, boxes: np.ndarray) -> np.ndarray:
        return self.boxes[boxes, END] - self.boxes[boxes, START]

    def halve(self, chosen: np.ndarray) -> None:
        first = 2 * len(self.leaves) - 1
        last = first + 2 * len(chosen)
        self.boxes[chosen, HALF] = np.arange(first, last, 2)
        _halve_each(self.points, self.order, self.boxes, self.means, self.scatter, chosen)
        self.leaves = np.flatnonzero(self.boxes[:last, HALF] == 0)

    def nearest(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's `k` nearest points, nearest first, and their squared distances.

        Exact in up to three dimensions. In more, an exact search would visit most boxes, so it skips those that could
        bring a point only a little nearer.
        """
        if k > 1 or self.points.shape[1] > _EXACT or min(len(queries), len(self.points)) < _MANY:
            return self._searched(queries, k)
        found, squares = np.empty((len(queries), 1), np.int64), np.empty((len(queries), 1))
        doubted = self._shortlists.nearest(queries, found.ravel(), squares.ravel())
        found[doubted], squares[doubted] = self._searched(queries[doubted], 1)
        return found, squares

    @cached_property
    def _shortlists(self) -> Shortlists:
        count, points = 2 * len(self.leaves) - 1, np.empty_like(self.points)
        points[self.order] = self.points
        numbers = self._searched(self.means[self.leaves], LANES)[0]
        return Shortlists.of(points, self.boxes[:count, HALF], self.boxes[:count, AXIS], self.means[:count], numbers)

    def _searched(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        found, squares = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
        haste = max(1.0, self.points.shape[1] / _EXACT)
        scratch = np.empty(len(self.leaves), np.uint64), np.empty(len(self.leaves)), np.full((2, LANES), NO_KEY)
        _search(self.points, self.order, self.boxes, self.means, queries, haste, *scratch, found, squares)
        return found, squares


@kernel
def _describe(
    points: np.ndarray, boxes: np.ndarray, means: np.ndarray, scatter: np.ndarray, first: int, last: int
) -> None:
    """Fill in the mean, the scatter and the widest axis of some boxes. Equal points have no scatter at all."""
    for box in range(first, last):
        start, end = boxes[box, START], boxes[box, END]
        widest = 0.0
        for axis in range(points.shape[1]):
            origin, total, square = points[start, axis], 0.0, 0.0
            for i in range(start, end):
                offset = points[i, axis] - origin
                total += offset
                square += offset * offset
            means[box, axis] = origin + total / (end - start)
            square -= total * total / (end - start)
            scatter[box] += square
            if square > widest:
                widest = square
                boxes[box, AXIS] = axis


@kernel
def _halve(
    points: np.ndarray, order: np.ndarray, boxes: np.ndarray, means: np.ndarray, scatter: np.ndarray, box: int
) -> None:
    start, end, half, axis = boxes[box, START], boxes[box, END], boxes[box, HALF], boxes[box, AXIS]
    cut, middle = means[box, axis], start
    for i in range(start, end):  # Every point is swapped, because a branch here cannot be predicted.
        below = points[i, axis] < cut
        for j in range(points.shape[1]):
            points[i, j], points[middle, j] = points[middle, j], points[i, j]
        order[i], order[middle] = order[middle], order[i]
        middle += below
    middle = min(max(middle, start + 1), end - 1)  # The mean can round to the least or the greatest value.
    boxes[half, START], boxes[half, END] = start, middle
    boxes[half + 1, START], boxes[half + 1, END] = middle, end
    _describe(points, boxes, means, scatter, half, half + 2)


@kernel
def _halve_each(
    points: np.ndarray, order: np.ndarray, boxes: np.ndarray, means: np.ndarray, scatter: np.ndarray, chosen: np.ndarray
) -> None:
    for box in chosen:
        _halve(points, order, boxes, means, scatter, box)


@kernel
def _halve_full(
    points: np.ndarray, order: np.ndarray, boxes: np.ndarray, means: np.ndarray, scatter: np.ndarray
) -> int:
    """Halve boxes until no leaf is too full, and return the number of boxes."""
    box, count = np.int64(0), 1
    while box < count:
        if boxes[box, END] - boxes[box, START] > LEAF and scatter[box] > 0:
            boxes[box, HALF], count = count, count + 2
            _halve(points, order, boxes, means, scatter, box)
        box += 1
    return count


@kernel
def _search(
    points: np.ndarray,
    order: np.ndarray,
    boxes: np.ndarray,
    means: np.ndarray,
    queries: np.ndarray,
    haste: float,
    stack: np.ndarray,
    gaps: np.ndarray,
    keys: np.ndarray,
    found: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Indices are unsigned, which spares a test for negative ones at each use. The first two coordinates,
    which are often all, are kept out of the loop over the rest.
    """
    zero, one, single = np.uint64(0), np.uint64(1), found.shape[1] == 1
    second, enough = np.uint64(points.shape[1] > 1), min(LANES, found.shape[1] + 8)
    for q in range(np.uint64(len(queries))):
        box = depth = best = zero
        count, gap, worst, x, y = 0, 0.0, np.inf, queries[q, 0], queries[q, second]
        while True:
            while boxes[box, HALF]:
                half, axis = np.uint64(boxes[box, HALF]), np.uint64(boxes[box, AXIS])
                offset = queries[q, axis] - means[box, axis]
                above = np.uint64(offset >= 0)
                stack[depth], gaps[depth] = half + one - above, max(gap, haste * offset * offset)
                depth += one
                box = half + above
            for i in range(np.uint64(boxes[box, START]), np.uint64(boxes[box, END])):
                square = (x - points[i, 0]) ** 2 + (y - points[i, second]) ** 2 * second
                for j in range(one + one, np.uint64(points.shape[1])):
                    square += (queries[q, j] - points[i, j]) ** 2
                if single:  # Every tuple comes this way, so it has no branch to mispredict.
                    best, worst = i if square < worst else best, min(worst, square)
                else:
                    keys[1, count] = key_of(square, order[i])
                    count += square < worst
                    if count == enough:
                        keep_least(keys, count)
                        count, worst = 0, square_of(keys[0, found.shape[1] - 1])
            while depth and gaps[depth - one] >= worst:
                depth -= one
            if not depth:
                break
            depth -= one
            box, gap = stack[depth], gaps[depth]
        if single:
            found[q, 0], squares[q, 0] = order[best], worst
        else:
            hand_over(keys, count, found, squares, np.int64(q))
