"""A map of the window: its cells and the cluster of each. It is drawn once, then only read, here and by subscribers."""

from typing import Any

import numpy as np

from streamfold.grid.auto.centroids import Centroids, index_of, nearest_in
from streamfold.grid.auto.space import MapSpace

#: A reach is kept as the logarithm of a distance, in whole steps of this size.
REACH_STEP = 0.125


class Map:
    """Cell `i` holds what is nearest to centroid `i` and within its reach. Beyond the reach lies cell `i + len(map)`,
    which is noise.
    """

    def __init__(self, space: MapSpace, centroids: Centroids, reaches: np.ndarray, clusters: np.ndarray) -> None:
        self.space, self.centroids, self.reaches, self.clusters = space, centroids, reaches, clusters
        self.index = index_of(centroids.places())
        self._limits = np.exp(2 * REACH_STEP * reaches)

    def __len__(self) -> int:
        return len(self.clusters)

    def cells(self, coordinates: np.ndarray) -> np.ndarray:
        return self.cells_by_distance(*nearest_in(self.index, self.space.place(coordinates)))

    def cells_by_distance(self, nearest: np.ndarray, squares: np.ndarray) -> np.ndarray:
        return (nearest + len(self) * (squares > self._limits[nearest])).astype(np.int32)

    def clusters_of(self, cells: np.ndarray) -> np.ndarray:
        return np.append(self.clusters.astype(np.int64), -1)[np.minimum(cells, len(self))]

    def label(self, coordinates: np.ndarray) -> np.ndarray:
        return self.clusters_of(self.cells(coordinates))

    def state(self) -> dict[str, Any]:
        digits, powers = self.centroids
        # With the sign in the lowest bit and like bytes side by side, the high bytes compress away.
        folded = np.ascontiguousarray((digits << 1) ^ (digits >> 63), "<i8")
        planes = np.ascontiguousarray(folded[:, :, None].view(np.uint8).T)
        cells = {"digits": planes, "powers": powers, "reaches": self.reaches, "clusters": self.clusters}
        return self.space._asdict() | cells

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Map":
        folded = np.ascontiguousarray(state["digits"].T).view("<i8")[:, :, 0]
        centroids = Centroids((folded >> 1) ^ -(folded & 1), state["powers"])
        return cls(MapSpace(state["origin"], state["scales"]), centroids, state["reaches"], state["clusters"])
