"""Drawing a map: cells, their density, peaks joined into clusters, and noise taken out."""

import math
from typing import NamedTuple

import numpy as np

from streamfold.grid.auto.centroids import CellFinder, choose_centroids, index_of, nearest_in, sample, unit_of_mass
from streamfold.grid.auto.density import Density
from streamfold.grid.auto.map import REACH_STEP, Map
from streamfold.grid.auto.merge import LEAST_MASS, merge_peaks
from streamfold.grid.auto.noise import without_noise
from streamfold.grid.auto.seams import without_seams
from streamfold.grid.auto.space import MapSpace, lattice_steps
from streamfold.grid.auto.specks import join_specks
from streamfold.grid.auto.topics import with_topics

#: The tuples from which the window's place, scale and extent are read.
_SAMPLE = 2048


class Drawing(NamedTuple):
    map: Map
    #: The cell of each tuple.
    cells: np.ndarray
    #: For each cluster, whether it is beyond doubt that it is more than noise, and that it is no part of a larger one.
    firm: np.ndarray
    apart: np.ndarray


def draw_map(coordinates: np.ndarray, before: np.ndarray, own_units: np.ndarray, detail: float) -> Drawing:
    """The map of one or more tuples. `before` is each tuple's last cluster, or -1."""
    some = sample(coordinates, _SAMPLE)
    space, steps = MapSpace.learn(some, own_units), lattice_steps(some)
    # Rounding stacks tuples in rows with nothing between. Spreading each over its step undoes that.
    spread = steps * (np.random.default_rng(0).random(coordinates.shape) - 0.5) if steps.any() else None
    points = space.place(coordinates if spread is None else coordinates + spread)
    centroids, spacings = choose_centroids(points)
    nearest, squares = nearest_in(index_of(centroids.places()), points)
    inside = _typical(nearest, squares + spacings[nearest], points.shape[1])
    filled = np.bincount(nearest[inside], minlength=len(spacings)) > 0

    reaches, clusters = 0.5 * np.log(spacings), np.full(len(spacings), -1, np.int16)
    faint, doubtful = np.zeros((2, len(spacings)), bool)
    if filled.sum() > 1:
        cells, points = (np.cumsum(filled) - 1)[nearest[inside]], points.take(inside, axis=0)
        density = Density(CellFinder.of(points, cells, unit_of_mass(len(coordinates), len(own_units), detail)))
        owners = np.full(filled.sum(), -1)
        owners[cells] = before[inside]
        groups, doubtful[filled] = merge_peaks(density, owners, detail)
        groups = without_seams(density, groups, points, cells)
        if not own_units.any():
            groups = with_topics(density, groups, points, cells, owners, detail)
        groups, faint[filled] = without_noise(density, groups, sample(points, _SAMPLE), owners)
        clusters[filled] = join_specks(density, groups, detail)
        off_centre = np.sqrt(((centroids.places()[filled] - density.cells.means) ** 2).sum(axis=1))
        reaches[filled] = np.log(np.exp(density.close) * (1 + 3 / density.dimension) + off_centre)
    elif len(points) >= LEAST_MASS:  # All tuples are at one place.
        clusters[filled] = 0

    drawn = Map(space, centroids, np.ceil(reaches / REACH_STEP).astype(np.int16), clusters)
    placed = drawn.cells_by_distance(nearest, squares) if spread is None else drawn.cells(coordinates)
    return Drawing(drawn, placed, *(np.bincount(clusters + 1, ~flags)[1:] > 0 for flags in (faint, doubtful)))


def _typical(nearest: np.ndarray, squares: np.ndarray, width: int) -> np.ndarray:
    """The tuples about as near to their centroid as its others are. A stray would make its whole cell look sparse."""
    logarithms = np.log(squares)
    usual = np.bincount(nearest, logarithms) / np.maximum(np.bincount(nearest), 1)
    return np.flatnonzero(logarithms - usual[nearest] <= 2 * math.log(1.2 + 3 / width))
