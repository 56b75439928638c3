"""A map of the window: its cells and the cluster of each. It is drawn once, then only read, here and by subscribers."""

import numpy as np

from streamfold.grid.auto.centroids import Centroids, Index, nearest_in
from streamfold.grid.auto.kd_tree import KdTree
from streamfold.grid.auto.lists import Lists
from streamfold.grid.auto.space import MapSpace
from streamfold.grid.snapshot import State

#: A reach is kept as the logarithm of a distance, in whole steps of this size.
REACH_STEP = 0.125
#: The coordinates that are placed in one step.
_CACHED = 1 << 17


class Map:
    """Cell `i` holds what is nearest to centroid `i` and within its reach. Beyond the reach lies cell `i + len(map)`,
    which is noise.
    """

    def __init__(
        self, space: MapSpace, centroids: Centroids, index: Index, reaches: np.ndarray, clusters: np.ndarray
    ) -> None:
        self.space, self.centroids, self.reaches, self.clusters = space, centroids, reaches, clusters
        self.index = index
        self._limits = np.exp(2 * REACH_STEP * reaches)

    def __len__(self) -> int:
        return len(self.clusters)

    def cells(self, coordinates: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Of these `rows`. A few go at a time, so that they stay in the processor's cache."""
        cells, step = np.empty(len(rows), np.int32), _CACHED // coordinates.shape[1]
        for at in range(0, len(rows), step):
            points = self.space.place(coordinates, rows[at : at + step], self.index.dtype)
            nearest, squares = nearest_in(self.index, points)
            cells[at : at + step] = nearest + len(self) * (squares > self._limits.take(nearest))
        return cells

    def clusters_of(self, cells: np.ndarray) -> np.ndarray:
        return np.append(self.clusters.astype(np.int64), -1)[np.minimum(cells, len(self))]

    def label(self, coordinates: np.ndarray) -> np.ndarray:
        return self.clusters_of(self.cells(coordinates, np.arange(len(coordinates))))

    def state(self) -> State:
        digits, powers = self.centroids
        # With the sign in the lowest bit and like bytes side by side, the high bytes compress away.
        folded = np.ascontiguousarray((digits << 1) ^ (digits >> 63), "<i8")
        planes = np.ascontiguousarray(folded[:, :, None].view(np.uint8).T)
        cells = {"digits": planes, "powers": powers, "reaches": self.reaches, "clusters": self.clusters}
        return self.space._asdict() | cells | {"probes": self.index.probes if isinstance(self.index, Lists) else 0}

    @classmethod
    def from_state(cls, state: State) -> "Map":
        folded = np.ascontiguousarray(state["digits"].T).view("<i8")[:, :, 0]
        centroids = Centroids((folded >> 1) ^ -(folded & 1), state["powers"])
        # No probes means a tree. A map of format 1 does not say how it is searched: that went by its width.
        probes = state.get("probes", 5 if len(state["origin"]) > 8 else 0)
        index = Lists(centroids.places(), probes) if probes else KdTree.for_search(centroids.places())
        return cls(MapSpace(state["origin"], state["scales"]), centroids, index, state["reaches"], state["clusters"])
