"""Cells that fit the data: the sets of tuples nearest to each of a few thousand centroids.

Boxes of one size are too coarse where tuples crowd and too fine where they are rare, and past a few dimensions nearly
all of them are empty. These cells are small where the window is dense, in any number of dimensions.
"""

from typing import NamedTuple

import numpy as np

from streamfold.grid.auto_lists import Lists, moments, settled
from streamfold.grid.auto_tree import Tree, box_means

#: The most coordinates for which cuts along the axes serve.
NARROW = 8


class Cells(NamedTuple):
    means: np.ndarray
    #: The mean squared distance of a cell's tuples from their mean.
    variances: np.ndarray
    #: A cell's tuples, in units of `unit` tuples. A large window is weighed in large units, so that it is judged by
    #: the same rules as a small one, and detail that only its size makes significant is passed over.
    masses: np.ndarray
    unit: float

    @classmethod
    def of(cls, points: np.ndarray, cells: np.ndarray, unit: float) -> "Cells":
        """`cells` gives each point's cell, and leaves no cell empty."""
        means, variances, counts = moments(points, cells)
        return cls(means, variances, counts / unit, unit)


def most_cells(width: int) -> int:
    """Wide tuples get fewer cells, because each costs more to search and to publish."""
    return 4096 if width <= 4 else 2048 if width <= NARROW else 1024


def index_of(points: np.ndarray) -> Tree | Lists:
    return Tree.for_search(points) if points.shape[1] <= NARROW else Lists(points)


def choose_centroids(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centroids, which are the points themselves if those are few; and the squared distance to a near other one."""
    most = most_cells(points.shape[1])
    if len(points) <= most:
        centroids = points
    elif points.shape[1] <= NARROW:
        centroids = box_means(sample(points, 12 * most), most)
    else:
        centroids = settled(sample(points, 8 * most), sample(points, most))
    squares = index_of(centroids).nearest(centroids, min(4, len(centroids)))[1]
    spacings = np.maximum(squares[:, -1], 1e-200)
    # Digits that tell no centroid from its neighbours would only make the map larger to publish.
    closest = np.where(squares > 0, squares, spacings[:, None]).min(axis=1, keepdims=True)
    steps = 2.0 ** np.floor(0.5 * np.log2(closest / centroids.shape[1]) - 1)
    return np.round(centroids / steps) * steps, spacings


def sample(rows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` rows: one from each equal stretch, at a random place, so as to keep time with no period."""
    if len(rows) <= most:
        return rows
    bounds = np.arange(most + 1) * len(rows) // most
    return rows.take(bounds[:-1] + (np.random.default_rng(0).random(most) * np.diff(bounds)).astype(np.int64), axis=0)
