"""Mending chains of noisy vectors.

Where noise in many dimensions is wider than the spacing of the tuples, cells are uneven and their density shows valleys
that are not there. Along the line between two groups that noise is one dimension's worth, so a valley is looked for
again in the counts of the tuples themselves.
"""

import math

import numpy as np

from streamfold.grid.auto.centroids import NARROW
from streamfold.grid.auto.density import CLOSE, Density
from streamfold.grid.auto.merge import CENTRE, NEAR_LEVEL, summarise


def without_seams(density: Density, groups: np.ndarray, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """`groups`, with neighbours of like density joined unless a valley parts them. `cells` gives each point's cell."""
    if points.shape[1] <= NARROW:
        return groups
    cores, count = summarise(density, groups), groups.max() + 1
    others = groups[density.neighbours[:, :CLOSE]]
    pairs = np.unique(np.minimum(groups[:, None], others) * count + np.maximum(groups[:, None], others))
    members = np.split(np.argsort(groups[cells], kind="stable"), np.cumsum(np.bincount(groups[cells]))[:-1])
    into = np.arange(count)
    for a, b in zip(*np.divmod(pairs, count), strict=True):
        if into[a] != into[b] and abs(cores[a, NEAR_LEVEL] - cores[b, NEAR_LEVEL]) < math.log(1.3):
            start, line = cores[a, CENTRE:], cores[b, CENTRE:] - cores[a, CENTRE:]
            both = points[np.concatenate([members[a], members[b]])]
            if _is_even(((both - start) * line).sum(axis=1) / max((line**2).sum(), 1e-200)):
                into[into == into[b]] = into[a]
    return np.unique(into, return_inverse=True)[1][groups]


def _is_even(places: np.ndarray) -> bool:
    """Whether tuples lie all the way from 0 to 1, nowhere at under half the density of the thinner end."""
    counts = np.histogram(places, bins=5, range=(-0.125, 1.125))[0]
    return bool(2 * counts[1:-1].min() > min(counts[0], counts[-1]) >= CLOSE)
