"""New noise tuples that are far from every cluster: behaviour too rare, so far, to be a cluster."""

import numpy as np

from streamfold.kernels import kernel

_COUNT = 5


def farthest(points: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The few `points` whose nearest anchor is farthest, farthest first, and those distances."""
    rows, squares = np.full(_COUNT, -1), np.zeros(_COUNT)
    if len(anchors):
        _farthest(points, anchors, rows, squares)
    return rows[rows >= 0], np.sqrt(squares[rows >= 0]).clip(max=np.finfo(np.float64).max)


@kernel
def _farthest(points: np.ndarray, anchors: np.ndarray, rows: np.ndarray, squares: np.ndarray) -> None:
    for i in range(len(points)):
        nearest = np.inf
        for k in range(len(anchors)):
            square = 0.0
            for j in range(points.shape[1]):
                square += (points[i, j] - anchors[k, j]) ** 2
            nearest = min(nearest, square)
            if nearest <= squares[-1]:  # most points are ruled out by one of the first anchors
                break
        rank = len(rows)
        while rank > 0 and squares[rank - 1] < nearest:
            if rank < len(rows):
                rows[rank], squares[rank] = rows[rank - 1], squares[rank - 1]
            rank -= 1
        if rank < len(rows):
            rows[rank], squares[rank] = i, nearest
