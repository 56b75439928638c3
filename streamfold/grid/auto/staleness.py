"""When a map no longer fits the window."""

import numpy as np

from streamfold.grid.auto.centroids import most_cells, unit_of_mass
from streamfold.grid.auto.map import Map
from streamfold.grid.auto.merge import LEAST_MASS

#: A region has changed when its count has moved by this many standard errors, and by this factor.
_SURPRISE, _FACTOR = 4.6, 1.8
#: A map lasts until this share of the window is new: if it only fits less well, and if it leaves tuples out of reach.
_TURNOVER, _LEAST_TURNOVER = 0.5, 0.02
#: After this many slides a stream is slow. A map of such a stream, or of a small window, is cheap and need not last.
_PATIENCE = 10


def counts_by_region(drawn: Map, counts: np.ndarray) -> np.ndarray:
    """Counts within reach and beyond it, at every scale: for each cell, and for each region of the index."""
    counts, (starts, ends) = counts.reshape(2, -1).take(drawn.index.order, axis=1), drawn.index.regions.T
    running = np.zeros((2, counts.shape[1] + 1), np.int64)
    np.cumsum(counts, axis=1, out=running[:, 1:])
    return np.hstack([counts, running.take(ends, axis=1) - running.take(starts, axis=1)])


def is_stale(drawn: Map, counts: np.ndarray, then: np.ndarray, changes: int, slides: int, detail: float) -> bool:
    """`counts` are by cell, and `then` by region when the map was drawn. `changes` tuples have since come or gone."""
    tuples, drawn_tuples, width = int(counts.sum()), int(then[:, : len(drawn)].sum()), len(drawn.space.origin)
    if not tuples:
        return False
    (fewer, more), slow = sorted([tuples, drawn_tuples]), slides >= _PATIENCE
    # Until there are a few tuples to a cell, further tuples tell much more.
    if more >= fewer * (1.1 if slow and more <= 4 * most_cells(width) else 2 if fewer <= most_cells(width) else 6):
        return True
    turnover = 1.0 if slow or more <= most_cells(width) // 2 else (changes + more - fewer) / (2 * more)
    least_cluster = LEAST_MASS * unit_of_mass(tuples, width, detail)
    if turnover < _LEAST_TURNOVER or (turnover < _TURNOVER and counts[len(drawn) :].sum() < least_cluster):
        return False
    (inside, beyond), (expected, expected_beyond) = counts_by_region(drawn, counts), then * (tuples / drawn_tuples)
    if (beyond - expected_beyond >= least_cluster + 0.03 * expected).any():
        return True
    if turnover < _TURNOVER:
        return False
    moved = np.flatnonzero(np.abs(inside - expected) >= least_cluster)
    low, high = np.sort([inside[moved], expected[moved]], axis=0)
    error = 0.5 * (1 + tuples / drawn_tuples) ** 0.5  # of the difference between the roots of two such counts
    return bool(((np.sqrt(high) - np.sqrt(low) > _SURPRISE * error) & (high > _FACTOR * low)).any())
