"""New noise tuples that are far from every cluster: behaviour too rare, so far, to be a cluster."""

import numpy as np

from streamfold.kernels import kernel

_COUNT = 5
_BLOCK = 64


def farthest(points: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The few `points` whose nearest anchor is farthest, farthest first, and those distances."""
    rows, squares = np.full(_COUNT, -1), np.zeros(_COUNT)
    if len(anchors):
        padded = anchors.take(np.arange(len(anchors) + -len(anchors) % _BLOCK), axis=0, mode="wrap")
        _farthest(points, padded.reshape(-1, _BLOCK, anchors.shape[1]).transpose(0, 2, 1).copy(), rows, squares)
    return rows[rows >= 0], np.minimum(np.sqrt(squares[rows >= 0]), np.finfo(np.float64).max)


@kernel
def _farthest(points: np.ndarray, blocks: np.ndarray, rows: np.ndarray, squares: np.ndarray) -> None:
    """Anchors come in blocks, each coordinate by coordinate. Most points are ruled out by the first block."""
    sums = np.empty(blocks.shape[2])
    for i in range(len(points)):
        nearest, bar = np.inf, squares[-1]
        for block in range(len(blocks)):
            for k in range(len(sums)):
                sums[k] = 0.0
            for j in range(points.shape[1]):
                value = points[i, j]
                for k in range(len(sums)):
                    sums[k] += (value - blocks[block, j, k]) ** 2
            near = 0
            for k in range(len(sums)):
                near += sums[k] <= bar
            if near:
                nearest = 0.0
                break
            for k in range(len(sums)):
                nearest = min(nearest, sums[k])
        rank = len(rows)
        while rank > 0 and squares[rank - 1] < nearest:
            if rank < len(rows):
                rows[rank], squares[rank] = rows[rank - 1], squares[rank - 1]
            rank -= 1
        if rank < len(rows):
            rows[rank], squares[rank] = i, nearest
