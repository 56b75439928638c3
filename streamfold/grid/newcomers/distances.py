"""The loops that measure distances. Columns of points lie side by side in single precision, so that they vectorise."""

import numpy as np

from streamfold.kernels import kernel, summing_kernel

#: Far enough for any stray, and near enough for sums of squares to stay finite in single precision.
_LIMIT = 1e15
#: Points are measured so many at a time.
LANES = 64
#: The cells that have a hint of their own; and of tuples that are in a cluster, one in so many is looked at.
_HINTS, _SAMPLED = 4096, 4


@kernel
def _scale(point: np.ndarray, space: np.ndarray, scaled: np.ndarray) -> None:
    for j in range(len(scaled)):
        scaled[j] = min(max((point[j] - space[0, j]) * space[1, j], -_LIMIT), _LIMIT)


@kernel
def in_blocks(points: np.ndarray, space: np.ndarray) -> np.ndarray:
    """`points` in a `space`, which is an origin and a factor for each coordinate. The last block is filled far away."""
    blocks = np.full(((len(points) + LANES - 1) // LANES, points.shape[1], LANES), 4 * _LIMIT, np.float32)
    for i in range(len(points)):
        _scale(points[i], space, blocks[i // LANES, :, i % LANES])
    return blocks


@kernel
def _measure(point: np.ndarray, block: np.ndarray, squares: np.ndarray, limit: np.float32) -> np.int32:
    """Fill in `squares`, and return how many are within `limit`. It gives up as soon as none can be."""
    for k in range(len(squares)):
        squares[k] = 0
    count, last = np.int32(0), len(point) - 1
    for j in range(0, len(point), 4):
        # Past the last coordinate, that one is taken again with no weight.
        j1, j2, j3 = min(j + 1, last), min(j + 2, last), min(j + 3, last)
        w1, w2, w3 = np.float32(j1 > j), np.float32(j2 > j1), np.float32(j3 > j2)
        v0, v1, v2, v3, count = point[j], point[j1], point[j2], point[j3], np.int32(0)
        for k in range(len(squares)):
            a, b, c, d = v0 - block[j, k], v1 - block[j1, k], v2 - block[j2, k], v3 - block[j3, k]
            squares[k] += (a * a + w1 * b * b) + (w2 * c * c + w3 * d * d)
            count = np.int32(count + (squares[k] <= limit))
        if not count:
            break
    return count


@kernel
def nearest(points: np.ndarray, space: np.ndarray, blocks: np.ndarray, other: bool) -> np.ndarray:
    """The distance from each point to the nearest in `blocks`; with `other`, to the nearest but itself."""
    found, point, squares = np.empty(len(points)), np.empty(points.shape[1], np.float32), np.empty(LANES, np.float32)
    least = np.empty(LANES, np.float32)
    for i in range(len(points)):
        _scale(points[i], space, point)
        least.fill(np.inf)
        for block in range(len(blocks)):
            _measure(point, blocks[block], squares, np.float32(np.inf))
            if other and block == i // LANES:
                squares[i % LANES] = np.inf
            for k in range(len(squares)):
                least[k] = squares[k] if squares[k] < least[k] else least[k]
        best = least[0]
        for k in range(len(least)):
            best = least[k] if least[k] < best else best
        found[i] = best**0.5
    return found


@kernel
def neighbours(points: np.ndarray, space: np.ndarray, blocks: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """For each point, how many in `blocks` are within its radius."""
    counts = np.zeros(len(points), np.int64)
    point, squares = np.empty(points.shape[1], np.float32), np.empty(LANES, np.float32)
    for i in range(len(points)):
        _scale(points[i], space, point)
        for block in blocks:
            counts[i] += _measure(point, block, squares, np.float32(radii[i] ** 2))
    return counts


@summing_kernel
def _square(points: np.ndarray, i: int, center: np.ndarray, factors: np.ndarray) -> float:
    total = 0.0
    for j in range(len(center)):
        total += ((points[i, j] - center[j]) * factors[j]) ** 2
    return total


@kernel
def distances(points: np.ndarray, center: np.ndarray, factors: np.ndarray) -> np.ndarray:
    found = np.empty(len(points))
    for i in range(len(points)):
        found[i] = _square(points, i, center, factors) ** 0.5
    return found


@kernel
def within(
    points: np.ndarray, placed: np.ndarray, center: np.ndarray, factors: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """The `placed` points within `radius` of `center`, and their distances."""
    rows, found, count = np.empty(len(placed), np.int32), np.empty(len(placed)), 0
    for i in range(len(placed)):
        square = _square(points, i, center, factors)
        if square <= radius**2 and placed[i]:
            rows[count], found[count] = i, square**0.5
            count += 1
    return rows[:count], found[:count]


@kernel
def beyond(
    points: np.ndarray,
    cells: np.ndarray,
    doubtful: np.ndarray,
    space: np.ndarray,
    rows: np.ndarray,
    blocks: np.ndarray,
    radius: float,
) -> np.ndarray:
    """Which points have none of `rows` within the radius.

    Those not `doubtful` are only sampled, until one of their cell proves far. The row that last served a cell is
    tried first.
    """
    far, hints = np.zeros(len(points), np.bool_), np.zeros(_HINTS, np.int16)
    point, squares = np.empty(points.shape[1], np.float32), np.empty(LANES, np.float32)
    suspect, hint = np.zeros(_HINTS, np.bool_), 0
    for again in (False, True):
        for i in range(len(points)):
            cell = cells[i] & (_HINTS - 1)
            sampled = doubtful[i] or np.uint32(i * 0x9E3779B9) < 2**32 // _SAMPLED
            if sampled == again or (again and not suspect[cell]):
                continue
            hint = hints[cell]
            if _square(points, i, rows[hint], space[1]) <= radius**2:
                continue
            _scale(points[i], space, point)
            far[i] = True
            for turn in range(len(blocks)):
                block = (hint // LANES + turn) % len(blocks)
                if _measure(point, blocks[block], squares, np.float32(radius**2)):
                    best = 0
                    for k in range(min(LANES, len(rows) - block * LANES)):
                        best = k if squares[k] < squares[best] else best
                    far[i], hints[cell] = False, block * LANES + best
                    break
            suspect[cell] |= far[i]
    return far


@kernel
def balls_of(points: np.ndarray, balls: np.ndarray) -> np.ndarray:
    """For each point the first ball that holds it, or -1. A ball is a centre and the factors that make its radius 1."""
    found = np.full(len(points), -1, np.int32)
    for ball in range(len(balls) - 1, -1, -1):
        center, factors = balls[ball, 0], balls[ball, 1]
        for i in range(len(points)):
            if _square(points, i, center, factors) <= 1:
                found[i] = ball
    return found
