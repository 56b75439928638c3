"""How crowded each cell is.

Density is told by a *level*: the logarithm of the root mean square distance to the nearest few tuples. A low level is
a high density. A level needs no volume, so it means the same in any number of dimensions. A difference of levels,
times the dimension, is the logarithm of a ratio of densities.
"""

import math

import numpy as np

from streamfold.grid.auto.centroids import CellMoments, fractions, index_of
from streamfold.kernels import kernel

#: Three sizes of neighbourhood, in units of mass.
CLOSE, NEAR, WIDE = 8, 14, 32
_PROBES = 256
#: A coordinate is free if over this share of the cells differ in it from their nearest.
_OFTEN = 0.1


class Density:
    """The levels of two or more cells. `points` are a sample of their tuples."""

    def __init__(self, cells: CellMoments, points: np.ndarray) -> None:
        count, self.width = cells.means.shape
        self.index = index_of(cells.means)
        #: Each cell's nearest cells, itself first, and the squared distances between their means.
        self.neighbours, self.gaps = self.index.nearest(cells.means, min(WIDE, count))
        # A cell of equal tuples is given a little room, or it would be infinitely dense.
        room = np.maximum(self.gaps[:, 1] * 1e-4, 1e-200)
        self.cells = cells = cells._replace(variances=np.maximum(cells.variances, room))
        self.mass = float(cells.masses.sum())

        steps = cells.means - cells.means.take(self.neighbours[:, 1], axis=0)
        differing = np.count_nonzero(steps * steps > 1e-12 * self.gaps[:, 1:2], axis=0)
        #: The coordinates in which neighbours differ. A category has many, and is mostly the same among neighbours.
        self.free_width = max(1, np.count_nonzero(differing > _OFTEN * count))

        #: One over the dimension that the tuples round each cell fill, and how fast their distances grow at first.
        self.slopes, growth = np.empty((2, count))
        _slopes(self.gaps, room, self.slopes, growth)
        self.dimension = 1 / self.mean(self.slopes)
        #: It is low where tuples are evenly spaced. Their levels then vary less by chance.
        self.roughness = float(growth.std() / max(growth.mean(), 1e-9))

        # A lone tuple is no evidence that its own place is crowded, so it counts as far off as its nearest neighbour.
        squares = self.gaps + cells.variances[:, None]
        squares[:, 0] = np.where(cells.tuples < 2, squares[:, 1], squares[:, 0])
        self.close, self.near, self.wide = (
            self._levels(self.neighbours, squares, mass, self.dimension) for mass in (CLOSE, NEAR, WIDE)
        )
        self.broad = self.smoothed(self.smoothed(self.wide, WIDE), WIDE)
        self.usual = self.mean(self.wide)
        self.background = self._background(points)

    def mean(self, values: np.ndarray) -> float:
        return float((values * self.cells.masses).sum()) / self.mass

    def smoothed(self, values: np.ndarray, mass: float) -> np.ndarray:
        """The mean of `values` over the nearest `mass` to each cell."""
        means = np.empty(len(values))
        _smooth(self.neighbours, self.cells.masses, values, float(mass), means)
        return means

    def _levels(self, neighbours: np.ndarray, squares: np.ndarray, mass: float, dimension: float) -> np.ndarray:
        levels = np.empty(len(neighbours))
        _levels(neighbours, squares, self.cells.masses, self.cells.variances, float(mass), float(dimension), levels)
        return levels

    def _background(self, points: np.ndarray) -> float:
        """The near level of the emptier places in the box that holds the tuples, measured at random probes."""
        ranked, tail = np.sort(points, axis=0), len(points) // 100
        low, high = ranked[tail], ranked[-1 - tail]
        held = np.abs(points - (low + high) / 2) <= 0.8 * (high - low)  # The tails, but not far strays.
        low, high = np.where(held, points, high).min(axis=0), np.where(held, points, low).max(axis=0)
        # A thin box is widened: tuples that fill it evenly are a chain or a sheet, not noise.
        sides = np.maximum(high - low, (high - low).max() / 8)
        count = min(_PROBES, 32 + len(points) // 4)
        probes = (low + high) / 2 + sides * (fractions(count, self.width) - 0.5)
        # Few neighbours, so that a probe between two clusters does not reach them. One probe in ten of a uniform
        # background finds its nearest 3 as far off as the nearest 6 usually are.
        levels = self._levels(*self.index.nearest(probes, min(4, len(self.close))), 3, self.width)
        return float(np.sort(levels)[count * 9 // 10]) + math.log(NEAR / 6) / self.width


@kernel
def _slopes(gaps: np.ndarray, room: np.ndarray, slopes: np.ndarray, growth: np.ndarray) -> None:
    last = min(NEAR, gaps.shape[1] - 1)
    for cell in range(len(gaps)):
        total = first = 0.0
        for rank in range(1, last + 1):
            total += gaps[cell, rank] + room[cell]
            first = total / rank if rank <= 3 else first
        slopes[cell] = min(max(((gaps[cell, last] + room[cell]) * last / total - 1) / 2, 0.01), 2.0)
        growth[cell] = math.log(total / last / first)


@kernel
def _levels(
    neighbours: np.ndarray,
    squares: np.ndarray,
    masses: np.ndarray,
    variances: np.ndarray,
    mass: float,
    dimension: float,
    levels: np.ndarray,
) -> None:
    """Where the neighbours hold less than `mass`, the distance that would hold it is extrapolated."""
    for place in range(len(neighbours)):
        held = total = 0.0
        for rank in range(neighbours.shape[1]):
            cell = neighbours[place, rank]
            share = min(masses[cell], mass - held)
            total += share * (squares[place, rank] + variances[cell])
            held += share
            if held >= mass:
                break
        levels[place] = 0.5 * math.log(total / held) + (math.log(mass / held) / dimension if held < mass else 0)


@kernel
def _smooth(neighbours: np.ndarray, masses: np.ndarray, values: np.ndarray, mass: float, means: np.ndarray) -> None:
    for place in range(len(neighbours)):
        held = total = 0.0
        for rank in range(neighbours.shape[1]):
            cell = neighbours[place, rank]
            share = min(masses[cell], mass - held)
            total += share * values[cell]
            held += share
            if held >= mass:
                break
        means[place] = total / held
