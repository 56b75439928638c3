"""The loops that measure distances. Columns of points lie side by side in single precision, so that they vectorise."""

import numpy as np

from streamfold.kernels import kernel, summing_kernel

#: Far enough for any stray, and near enough for sums of squares to stay finite in single precision.
_LIMIT = 1e15
#: Points are measured so many at a time.
LANES = 64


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
def _measure(point: np.ndarray, block: np.ndarray, squares: np.ndarray) -> None:
    for k in range(len(squares)):
        squares[k] = 0
    for j in range(len(point)):
        value = point[j]
        for k in range(len(squares)):
            squares[k] += (value - block[j, k]) * (value - block[j, k])


@kernel
def _within(squares: np.ndarray, limit: np.float32) -> int:
    count = np.int32(0)
    for k in range(len(squares)):
        count += np.int32(squares[k] <= limit)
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
            _measure(point, blocks[block], squares)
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
            _measure(point, block, squares)
            counts[i] += _within(squares, np.float32(radii[i] ** 2))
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
def beyond(
    points: np.ndarray, cells: np.ndarray, space: np.ndarray, rows: np.ndarray, blocks: np.ndarray, radius: float
) -> np.ndarray:
    """Which points have none of `rows` within the radius. The row that served a point's cell last is tried first."""
    far, hints = np.zeros(len(points), np.bool_), np.zeros(4096, np.int64)
    point, squares = np.empty(points.shape[1], np.float32), np.empty(LANES, np.float32)
    for i in range(len(points)):
        hint = hints[cells[i] & 4095]
        if _square(points, i, rows[hint], space[1]) <= radius**2:
            continue
        _scale(points[i], space, point)
        far[i] = True
        for turn in range(len(blocks)):
            block = (hint // LANES + turn) % len(blocks)
            _measure(point, blocks[block], squares)
            if _within(squares, np.float32(radius**2)):
                best = 0
                for k in range(min(LANES, len(rows) - block * LANES)):
                    best = k if squares[k] < squares[best] else best
                far[i], hints[cells[i] & 4095] = False, block * LANES + best
                break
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
