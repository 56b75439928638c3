"""The loops that measure distances."""

import numpy as np

from streamfold.grid.lanes import LANES, blocks_of, lanes_within, least_lane, measure
from streamfold.grid.mode import WindowContents
from streamfold.kernels import kernel, summing_kernel

#: Far enough for any stray, and near enough for sums of squares to stay finite in single precision.
_LIMIT = 1e15
#: The cells that have a hint of their own; and of tuples that are in a cluster, one in so many is looked at.
_HINTS, _SAMPLED = 4096, 4


def in_blocks(points: np.ndarray, space: np.ndarray) -> np.ndarray:
    """`points` in a `space`, which is an origin and a factor for each coordinate."""
    return blocks_of(_scaled(points, space), np.arange(len(points)))


def nearest(points: np.ndarray, space: np.ndarray, blocks: np.ndarray, other: bool) -> np.ndarray:
    """The distance from each point to the nearest in `blocks`; with `other`, to the nearest but itself."""
    least = np.full(len(points), np.inf)
    _nearest(_scaled(points, space), blocks, other, np.empty((len(points), LANES), np.float32), least)
    return np.sqrt(least)


def neighbours(points: np.ndarray, space: np.ndarray, blocks: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """For each point, how many in `blocks` are within its radius."""
    counts = np.zeros(len(points), np.int64)
    _neighbours(_scaled(points, space), blocks, np.minimum(radii, 100 * _LIMIT) ** 2, _row(LANES), counts)
    return counts


def beyond(
    points: np.ndarray,
    cells: np.ndarray,
    doubtful: np.ndarray,
    space: np.ndarray,
    rows: np.ndarray,
    blocks: np.ndarray,
    radius: float,
) -> np.ndarray:
    """Which points have none of `rows` within the radius. `blocks` are those rows.

    Those not `doubtful` are only sampled, until one of their cell proves far. The row that last served a cell is
    tried first.
    """
    far, scratch = np.zeros(len(points), bool), (_row(points.shape[1]), _row(LANES))
    hints, suspect = np.zeros(_HINTS, np.int16), np.zeros(_HINTS, bool)
    _beyond(points, cells, doubtful, space, rows, blocks, radius**2, *scratch, hints, suspect, far)
    return far


def distances(
    points: np.ndarray, center: np.ndarray, factors: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    rows = np.arange(len(points)) if rows is None else rows
    squares = np.empty(len(rows))
    _squares(points, rows, center, factors, squares)
    return np.sqrt(squares, out=squares)


def within(
    window: WindowContents, center: np.ndarray, factors: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """The slots of the tuples within `radius` of `center`, and their distances."""
    wanted = window.placed
    if window.boxes is not None:
        gaps = distances(np.minimum(np.maximum(center, window.boxes[:, 0]), window.boxes[:, 1]), center, factors)
        # Tuples that are just coming are in cell -1.
        wanted = wanted & np.append(gaps <= 1.01 * radius, True).take(window.cells)
    slots = np.flatnonzero(wanted)
    away = distances(window.coordinates, center, factors, slots)
    return slots[away <= radius], away[away <= radius]


def balls_of(points: np.ndarray, balls: np.ndarray) -> np.ndarray:
    """For each point the first ball that holds it, or -1. A ball is a centre and the factors that make its radius 1."""
    found = np.full(len(points), -1, np.int32)
    for ball in reversed(range(len(balls))):
        found[distances(points, balls[ball, 0], balls[ball, 1]) <= 1] = ball
    return found


def _row(length: int) -> np.ndarray:
    return np.empty((1, length), np.float32)


def _scaled(points: np.ndarray, space: np.ndarray) -> np.ndarray:
    scaled = np.empty(points.shape, np.float32)
    _scale(points, 0, space, scaled)
    return scaled


@kernel
def _scale(points: np.ndarray, start: int, space: np.ndarray, scaled: np.ndarray) -> None:
    for i in range(len(scaled)):
        for j in range(np.uint64(scaled.shape[1])):
            scaled[i, j] = min(max((points[start + i, j] - space[0, j]) * space[1, j], -_LIMIT), _LIMIT)


@kernel
def _nearest(points: np.ndarray, blocks: np.ndarray, other: bool, squares: np.ndarray, least: np.ndarray) -> None:
    for block in range(len(blocks)):
        for i in range(len(points)):
            measure(points, i, blocks, block, squares, i)
        for i in range(block * LANES, min((block + 1) * LANES, len(points) * other)):
            squares[i, i % LANES] = np.inf
        for i in range(len(points)):
            square = squares[i, least_lane(squares, i)]
            least[i] = square if square < least[i] else least[i]


@kernel
def _neighbours(
    points: np.ndarray, blocks: np.ndarray, limits: np.ndarray, squares: np.ndarray, counts: np.ndarray
) -> None:
    for block in range(len(blocks)):
        for i in range(len(points)):
            measure(points, i, blocks, block, squares, 0)
            counts[i] += lanes_within(squares, 0, np.float32(limits[i]))


@summing_kernel
def _square(points: np.ndarray, i: int, center: np.ndarray, factors: np.ndarray) -> float:
    total = 0.0
    for j in range(np.uint64(len(center))):
        total += ((points[i, j] - center[j]) * factors[j]) ** 2
    return total


@kernel
def _squares(
    points: np.ndarray, rows: np.ndarray, center: np.ndarray, factors: np.ndarray, squares: np.ndarray
) -> None:
    for i in range(len(squares)):
        squares[i] = _square(points, rows[i], center, factors)


@kernel
def _beyond(
    points: np.ndarray,
    cells: np.ndarray,
    doubtful: np.ndarray,
    space: np.ndarray,
    rows: np.ndarray,
    blocks: np.ndarray,
    limit: float,
    point: np.ndarray,
    squares: np.ndarray,
    hints: np.ndarray,
    suspect: np.ndarray,
    far: np.ndarray,
) -> None:
    for again in (False, True):
        for i in range(len(points)):
            cell = cells[i] & (_HINTS - 1)
            sampled = doubtful[i] or np.uint32(i * 0x9E3779B9) < 2**32 // _SAMPLED
            if sampled == again or (again and not suspect[cell]):
                continue
            if _square(points, i, rows[hints[cell]], space[1]) <= limit:
                continue
            _scale(points, i, space, point)
            far[i], block = True, hints[cell] // LANES
            for _ in range(len(blocks)):
                measure(point, 0, blocks, block, squares, 0)
                if lanes_within(squares, 0, np.float32(limit)):
                    far[i], hints[cell] = False, block * LANES + np.int64(least_lane(squares, 0))
                    break
                block = block + 1 if block + 1 < len(blocks) else 0
            suspect[cell] |= far[i]
