"""A map of the window: its cells and the cluster of each. It is drawn once and then only read."""

import math
from typing import Any

import numpy as np

from streamfold.grid.auto_cells import Cells, choose_centroids, index_of, most_cells, sample
from streamfold.grid.auto_density import Density
from streamfold.grid.auto_lists import Lists
from streamfold.grid.auto_merge import LEAST_MASS, merge_peaks
from streamfold.grid.auto_noise import without_noise
from streamfold.grid.auto_space import Space, lattice_steps
from streamfold.grid.auto_specks import join_specks
from streamfold.grid.auto_topics import with_topics
from streamfold.grid.auto_tree import Tree

_REACH_STEP = 0.125


class Map:
    """Cell `i` holds what is nearest to centroid `i` and within its reach. Beyond the reach lies cell `i + len(map)`,
    which is noise.
    """

    def __init__(self, space: Space, centroids: np.ndarray, reaches: np.ndarray, clusters: np.ndarray) -> None:
        """`reaches` are the logarithms of distances, in whole steps."""
        self.space, self.centroids, self.reaches, self.clusters = space, centroids, reaches, clusters
        self.index = index_of(centroids)
        self._limits = np.exp(2 * _REACH_STEP * reaches)

    def __len__(self) -> int:
        return len(self.centroids)

    def cells(self, coordinates: np.ndarray) -> np.ndarray:
        return self.cells_by_distance(*_nearest(self.index, self.space.place(coordinates)))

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


def unit_of_mass(tuples: int, width: int, detail: float) -> float:
    return max(1.0, tuples / (2 * most_cells(width) * min(detail, 1)))


def draw_map(
    coordinates: np.ndarray, before: np.ndarray, own_units: np.ndarray, detail: float
) -> tuple[Map, np.ndarray, np.ndarray]:
    """The map of one or more tuples, and the cell of each. `before` is each tuple's last cluster, or -1."""
    some = sample(coordinates, 2048)
    space, steps = Space.learn(some, own_units), lattice_steps(some)
    # Rounding stacks tuples in rows with nothing between. Spreading each over its step undoes that.
    spread = steps * (np.random.default_rng(0).random(coordinates.shape) - 0.5) if steps.any() else None
    points = space.place(coordinates if spread is None else coordinates + spread)
    centroids, spacings = choose_centroids(points)
    nearest, squares = _nearest(index_of(centroids), points)

    # A stray that the sample missed would pull at a cell that is far from it.
    excess = np.log(squares + spacings[nearest])
    excess -= (np.bincount(nearest, excess) / np.maximum(np.bincount(nearest), 1))[nearest]
    inside = np.flatnonzero(excess <= 2 * math.log(1.2 + 3 / points.shape[1]))
    filled = np.bincount(nearest[inside], minlength=len(centroids)) > 0
    reaches, clusters = 0.5 * np.log(spacings), np.full(len(centroids), -1, np.int16)
    doubtful = np.zeros(len(centroids), bool)
    if filled.sum() > 1:
        cells, points = (np.cumsum(filled) - 1)[nearest[inside]], points.take(inside, axis=0)
        density = Density(Cells.of(points, cells, unit_of_mass(*coordinates.shape, detail)))
        owners = np.full(filled.sum(), -1)
        owners[cells] = before[inside]
        groups, doubtful[filled] = merge_peaks(density, owners, detail)
        if not own_units.any():
            groups = with_topics(density, groups, points, cells, owners, detail)
        clusters[filled] = join_specks(density.cells, without_noise(density, groups, sample(points, 2048), owners), detail)
        reaches[filled] = density.close + math.log(1 + 3 / density.dimension)
    elif len(points) >= LEAST_MASS:  # All tuples are at one place.
        clusters[filled] = 0
    drawn = Map(space, centroids, np.ceil(reaches / _REACH_STEP).astype(np.int16), clusters)
    apart = np.bincount(clusters + 1, ~doubtful)[1:] > 0
    return drawn, drawn.cells_by_distance(nearest, squares) if spread is None else drawn.cells(coordinates), apart


def _nearest(index: Tree | Lists, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    found, squares = index.nearest(points, 1)
    return found[:, 0], squares[:, 0]
