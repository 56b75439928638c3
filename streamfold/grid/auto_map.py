"""A map of the window: its cells and the cluster of each. It is drawn once and then only read."""

import math
from typing import Any

import numpy as np

from streamfold.grid.auto_cells import Tree, choose_centroids
from streamfold.grid.auto_density import Cells, Density
from streamfold.grid.auto_merge import LEAST_MASS, merge_peaks
from streamfold.grid.auto_noise import without_noise
from streamfold.grid.auto_space import Space, lattice_steps


class Map:
    """Cell `i` holds what is nearest to centroid `i` and within its reach. Beyond the reach lies cell `i + len(map)`,
    which is noise.
    """

    def __init__(self, space: Space, centroids: np.ndarray, reaches: np.ndarray, clusters: np.ndarray) -> None:
        """A reach is given as a power of the square root of 2, to which the squared distance is compared."""
        self.space, self.centroids, self.reaches, self.clusters = space, centroids, reaches, clusters
        self.tree = Tree.for_search(centroids)
        self._limits = 2.0 ** (reaches / 2)

    def __len__(self) -> int:
        return len(self.centroids)

    def cells(self, coordinates: np.ndarray) -> np.ndarray:
        return self.cells_by_distance(*_nearest(self.tree, self.space.place(coordinates)))

    def cells_by_distance(self, nearest: np.ndarray, squares: np.ndarray) -> np.ndarray:
        return (nearest + len(self) * (squares > self._limits[nearest])).astype(np.int32)

    def clusters_of(self, cells: np.ndarray) -> np.ndarray:
        return np.append(self.clusters.astype(np.int64), -1)[np.minimum(cells, len(self))]

    def label(self, coordinates: np.ndarray) -> np.ndarray:
        return self.clusters_of(self.cells(coordinates))

    def state(self) -> dict[str, Any]:
        # With like bytes side by side, the zeros of the rounded centroids compress away.
        planes = np.ascontiguousarray(self.centroids.astype("<f8")[:, :, None].view(np.uint8).T)
        return {**self.space._asdict(), "centroids": planes, "reaches": self.reaches, "clusters": self.clusters}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Map":
        centroids = np.ascontiguousarray(state["centroids"].T).view("<f8")[:, :, 0]
        return cls(Space(*(state[name] for name in Space._fields)), centroids, state["reaches"], state["clusters"])


def most_cells(width: int) -> int:
    """Wide tuples get fewer cells, because each costs more to search and to publish."""
    return 4096 if width <= 4 else 2048 if width <= 8 else 1024


def unit_of_mass(tuples: int, width: int, detail: float) -> float:
    return max(1.0, tuples / (2 * most_cells(width) * min(detail, 1)))


def draw_map(
    coordinates: np.ndarray, before: np.ndarray, own_units: np.ndarray, detail: float
) -> tuple[Map, np.ndarray]:
    """The map of one or more tuples, and the cell of each. `before` is each tuple's last cluster, or -1."""
    most, unit = most_cells(coordinates.shape[1]), unit_of_mass(*coordinates.shape, detail)
    sample = _sample(coordinates, 2048)
    space, steps = Space.learn(sample, own_units), lattice_steps(sample)
    # Rounding stacks tuples in rows with nothing between. Spreading each over its step undoes that.
    spread = steps * (np.random.default_rng(0).random(coordinates.shape) - 0.5) if steps.any() else 0
    points = space.place(coordinates + spread)

    centroids, spacings = _rounded(choose_centroids(_sample(points, 12 * most), most))
    nearest, squares = _nearest(Tree.for_search(centroids), points)
    # A stray that the sample missed would pull at a cell that is far from it.
    inside = np.flatnonzero(squares <= 9 * spacings[nearest])
    filled = np.bincount(nearest[inside], minlength=len(centroids)) > 0
    reaches, clusters = np.log(spacings), np.full(len(centroids), -1, np.int16)
    if filled.sum() > 1:
        cells = (np.cumsum(filled) - 1)[nearest[inside]]
        density = Density(Cells.of(points[inside], cells, unit))
        owners = np.full(filled.sum(), -1)
        owners[cells] = before[inside]
        clusters[filled] = without_noise(density, merge_peaks(density, owners, detail))
        reaches[filled] = 2 * (density.close + math.log(1.2 + 3 / density.dimension))
    elif len(points) >= LEAST_MASS:  # All tuples are at one place.
        clusters[filled] = 0
    drawn = Map(space, centroids, np.ceil(reaches / math.log(2) * 2).astype(np.int16), clusters)
    return drawn, drawn.cells(coordinates) if steps.any() else drawn.cells_by_distance(nearest, squares)


def _nearest(tree: Tree, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    found, squares = tree.nearest(points, 1)
    return found[:, 0], squares[:, 0]


def _sample(rows: np.ndarray, most: int) -> np.ndarray:
    """About `most` rows. Steps of the golden ratio spread them evenly, and keep time with no period in the stream."""
    if len(rows) <= most:
        return rows
    return rows[(np.arange(most) * 0.6180339887498949 % 1 * len(rows)).astype(np.int64)]


def _rounded(centroids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centroids without the digits that tell none from its neighbours, and the squared distance to a near neighbour."""
    squares = Tree.for_search(centroids).nearest(centroids, min(4, len(centroids)))[1]
    spacings = np.maximum(squares[:, -1], 1e-200)
    closest = np.where(squares > 0, squares, spacings[:, None]).min(axis=1, keepdims=True)
    steps = 2.0 ** np.floor(0.5 * np.log2(closest / centroids.shape[1]) - 1)
    return np.round(centroids / steps) * steps, spacings
