"""Cells that fit the data: the sets of tuples nearest to each of a few thousand centroids.

Boxes of one size are too coarse where tuples crowd and too fine where they are rare, and past a few dimensions nearly
all of them are empty. These cells are small where the window is dense, in any number of dimensions.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from streamfold.grid.auto.kd_tree import KdTree, box_means
from streamfold.grid.auto.lists import Lists, moments, moved_to_means

#: The most coordinates for which cuts along the axes serve.
NARROW = 4

Index = KdTree | Lists


class CellMoments(NamedTuple):
    means: np.ndarray
    #: The mean squared distance of a cell's tuples from their mean.
    variances: np.ndarray
    #: The tuples that it was measured from.
    tuples: np.ndarray
    #: The same, in units of mass. A large window is weighed in large units, so that it is judged by the same rules as
    #: a small one, and detail that only its size makes significant is passed over.
    masses: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, cells: np.ndarray, unit: float) -> "CellMoments":
        """`cells` gives each point's cell, and leaves no cell empty. A unit of mass is `unit` points."""
        means, variances, counts = moments(points, cells)
        return cls(means, variances, counts, counts / unit)


def most_cells(width: int) -> int:
    """Wide tuples get fewer cells, because each costs more to search and to publish."""
    return 4096 if width <= NARROW else 1024


def unit_of_mass(tuples: int, width: int, detail: float) -> float:
    """The tuples in a unit of mass: half of an average cell, or more where clusters are to be coarser."""
    return max(1.0, tuples / (2 * most_cells(width) * min(detail, 1)))


def index_of(points: np.ndarray) -> Index:
    return KdTree.for_search(points) if points.shape[1] <= NARROW else Lists(points)


def nearest_in(index: Index, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    found, squares = index.nearest(points, 1)
    return found[:, 0], squares[:, 0]


class Centroids(NamedTuple):
    """Each is whole numbers times a power of 2. More digits would only make a map larger to publish."""

    digits: np.ndarray
    powers: np.ndarray

    def places(self) -> np.ndarray:
        return np.ldexp(self.digits, self.powers[:, None])


def choose_centroids(points: np.ndarray) -> tuple[Centroids, np.ndarray]:
    """Centroids, which are the points themselves if those are few; and the squared distance to a near other one."""
    most = most_cells(points.shape[1])
    if len(points) <= most:
        centroids = points
    elif points.shape[1] <= NARROW:
        centroids = box_means(sample(points, 8 * most), most)
    else:
        centroids = moved_to_means(sample(points, 6 * most), sample(points, most))
    squares = index_of(centroids).nearest(centroids, min(4, len(centroids)))[1]
    spacings = np.maximum(squares[:, -1], 1e-200)
    closest = np.where(squares > 0, squares, spacings[:, None]).min(axis=1)
    steps = np.maximum(np.sqrt(closest / centroids.shape[1]) / 2, np.abs(centroids).max(axis=1) * 2.0**-52)
    powers = np.floor(np.log2(steps)).astype(np.int16)
    return Centroids(np.rint(np.ldexp(centroids, -powers[:, None])).astype(np.int64), powers), spacings


def fractions(*shape: int) -> np.ndarray:
    """Random numbers from 0 to 1, the same at every call."""
    count = math.prod(shape)
    return _fractions(count.bit_length())[:count].reshape(shape)


@cache
def _fractions(bits: int) -> np.ndarray:
    return np.random.default_rng(0).random(1 << bits)


def sample(rows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` rows: one from each equal stretch, at a random place, so as to keep time with no period."""
    if len(rows) <= most:
        return rows
    bounds = np.arange(most + 1) * len(rows) // most
    return rows.take(bounds[:-1] + (fractions(most) * np.diff(bounds)).astype(np.int64), axis=0)
