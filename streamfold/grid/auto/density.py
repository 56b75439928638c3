"""How crowded each cell is, and which peak of density it lies under.

Density is told by a *level*: the logarithm of the root mean square distance to the nearest few tuples. A low level is
a high density. A level needs no volume, so it means the same in any number of dimensions.
"""

import numpy as np

from streamfold.grid.auto.centroids import CellFinder, index_of

#: Neighbourhoods, in units of mass: the tuples that one touches, that give its level, and that smooth its level.
CLOSE, NEAR, WIDE = 8, 14, 32
#: How much the ratio of two levels varies in a random sample, as measured in 1 to 12 dimensions.
RANDOM_ROUGHNESS = 0.38


class Neighbourhoods:
    """The cells round each of some places, nearest first."""

    def __init__(self, cells: CellFinder, neighbours: np.ndarray, squares: np.ndarray) -> None:
        self.neighbours, self.squares = neighbours, squares + cells.variances.take(neighbours)
        self.masses = cells.masses.take(neighbours)
        self._nearer = np.cumsum(self.masses, axis=1) - self.masses

    def shares(self, mass: float) -> np.ndarray:
        """How much of the nearest `mass` each neighbour holds."""
        shares = mass - self._nearer
        return np.minimum(np.maximum(shares, 0, out=shares), self.masses, out=shares)

    def levels(self, mass: float, dimension: float) -> np.ndarray:
        """Where the neighbours hold less than `mass`, the distance that would hold it is extrapolated."""
        held = np.minimum(mass, self._nearer[:, -1] + self.masses[:, -1])
        return (
            0.5 * np.log(np.einsum("ij,ij->i", self.shares(mass), self.squares) / held)
            + np.log(mass / held) / dimension
        )


class Density:
    """The levels of two or more cells."""

    def __init__(self, cells: CellFinder) -> None:
        self.index = index_of(cells.means)
        self.neighbours, squares = self.index.nearest(cells.means, min(WIDE, len(cells.means)))
        #: Squared distances between means. A cell is its own first neighbour.
        self.gaps = squares
        # A cell of equal tuples is given a little room, or it would be infinitely dense.
        room = np.maximum(squares[:, 1] * 1e-4, 1e-200)
        self.cells = cells = cells._replace(variances=np.maximum(cells.variances, room))
        alone = cells.masses * cells.unit < 1.5
        squares = squares + cells.variances[:, None]
        squares[alone, 0] = squares[alone, 1]  # A lone tuple is no evidence that its own place is crowded.
        self.around = Neighbourhoods(cells, self.neighbours, squares)

        #: How fast the level grows with the logarithm of the mass: one over the dimension that the tuples fill.
        near = self.gaps[:, 1 : NEAR + 1] + room[:, None]
        self.slopes = np.clip((near[:, -1] / near.mean(axis=1) - 1) / 2, 0.01, 2)
        self.dimension = 1 / self.mean(self.slopes)
        self.close, self.near, self.wide = (self.around.levels(mass, self.dimension) for mass in (CLOSE, NEAR, WIDE))
        #: Levels of evenly spaced tuples vary less by chance than those of a random sample. This is the ratio.
        self.roughness = self._roughness() if alone.all() and len(alone) > NEAR else 1.0

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.cells.masses))

    def _roughness(self) -> float:
        growth = np.log(self.gaps[:, 1:13].mean(axis=1) / self.gaps[:, 1:4].mean(axis=1))
        return float(np.clip(growth.std() / max(growth.mean(), 1e-9) / RANDOM_ROUGHNESS, 0.3, 1))

    def basins(self) -> np.ndarray:
        """Number the peaks, and give each cell the one that it reaches by short steps to denser cells."""
        levels, steps = self.close + self.near + self.wide, self.neighbours[:, :7]
        short = self.gaps[:, :7] <= 1.2 * np.exp(2 * np.maximum(self.close[:, None], self.close[steps]))
        cells = np.arange(len(levels))
        above = steps[cells, np.argmax(short & (levels[steps] < levels[:, None]), axis=1)]
        for _ in range(len(levels).bit_length()):
            above = above[above]
        return np.unique(above, return_inverse=True)[1]
