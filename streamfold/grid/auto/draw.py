"""Drawing a map: cells, their density, communities joined into clusters, and noise taken out."""

import math
from typing import NamedTuple

import numpy as np

from streamfold.grid.auto.centroids import (
    CellMoments,
    Centroids,
    Index,
    choose_centroids,
    fractions,
    index_of,
    most_cells,
    nearest_in,
    sample,
    unit_of_mass,
)
from streamfold.grid.auto.density import Density
from streamfold.grid.auto.map import REACH_STEP, Map
from streamfold.grid.auto.merge import LEAST_MASS, merge_communities
from streamfold.grid.auto.network import fitted
from streamfold.grid.auto.noise import without_noise
from streamfold.grid.auto.space import MapSpace, lattice_steps
from streamfold.grid.auto.specks import join_specks
from streamfold.grid.auto.topics import with_topics

#: The tuples from which the window's place, scale and extent are read.
_SAMPLE = 2048
#: A map is drawn from at most this many tuples for each cell.
_DRAWN_FROM = 12


class CellSurvey(NamedTuple):
    """The cells of a window, and their density."""

    space: MapSpace
    centroids: Centroids
    search: Index
    #: The logarithm of each centroid's reach, and whether its cell holds tuples. Only such cells have a density.
    reaches: np.ndarray
    filled: np.ndarray
    #: The rows that the density is measured from, and the number of each one's cell among those that are filled.
    rows: np.ndarray
    cells: np.ndarray
    #: None if only one cell is filled.
    density: Density | None
    #: The places of those rows, if they are plain vectors. Named numbers have no topics.
    vectors: np.ndarray | None


class Drawing(NamedTuple):
    map: Map
    #: For each cluster, whether it is beyond doubt that it is more than noise, and that it is no part of a larger one.
    firm: np.ndarray
    apart: np.ndarray


def drawn_from(rows: np.ndarray, width: int) -> np.ndarray:
    """Those of a window's rows that its map is drawn from."""
    return sample(rows, _DRAWN_FROM * most_cells(width))


def survey_of(coordinates: np.ndarray, own_units: np.ndarray, detail: float) -> CellSurvey:
    width, ranked = len(own_units), np.sort(sample(coordinates, _SAMPLE), axis=0)
    space, steps = MapSpace.learn(ranked, own_units), lattice_steps(ranked)
    if steps.any():  # Rounding stacks tuples in rows with nothing between. Spreading each over its step undoes that.
        coordinates = coordinates + steps * (fractions(*coordinates.shape) - 0.5)
    points = space.place(coordinates)
    centroids, spacings = choose_centroids(points)
    places = centroids.places()
    index = index_of(places)
    nearest, squares = nearest_in(index, points)
    inside = _typical(nearest, squares + spacings[nearest], width)
    filled = np.bincount(nearest[inside], minlength=len(spacings)) > 0
    cells, reaches, density = (np.cumsum(filled) - 1)[nearest[inside]], 0.5 * np.log(spacings), None
    if filled.sum() > 1:
        unit, points = unit_of_mass(len(points), width, detail), points.take(inside, axis=0)
        density = Density(CellMoments.of(points, cells, unit), sample(points, _SAMPLE // 2))
        off_centre = np.sqrt(((places[filled] - density.cells.means) ** 2).sum(axis=1))
        reaches[filled] = np.log(np.exp(density.close) * (1 + 3 / density.dimension) + off_centre)
    return CellSurvey(
        space, centroids, index, reaches, filled, inside, cells, density, None if own_units.any() else points
    )


def draw_map(survey: CellSurvey, before: np.ndarray, detail: float) -> Drawing:
    """`before` is each tuple's last cluster, or -1."""
    weights, density, filled = fitted(), survey.density, survey.filled
    clusters, (faint, doubtful) = np.full(len(filled), -1, np.int16), np.zeros((2, len(filled)), bool)
    if density:
        owners = np.full(filled.sum(), -1)
        owners[survey.cells] = before[survey.rows]
        groups, doubtful[filled] = merge_communities(density, owners, detail, weights.boundary)
        if survey.vectors is not None:
            groups = with_topics(density, groups, survey.vectors, survey.cells, owners, detail)
        groups, faint[filled] = without_noise(density, groups, owners, weights.noise)
        clusters[filled] = join_specks(density, groups, detail)
    elif len(survey.rows) >= LEAST_MASS:  # All tuples are at one place.
        clusters[filled] = 0
    reaches = np.ceil(survey.reaches / REACH_STEP).astype(np.int16)
    drawn = Map(survey.space, survey.centroids, survey.search, reaches, clusters)
    return Drawing(drawn, *(np.bincount(clusters + 1, ~flags)[1:] > 0 for flags in (faint, doubtful)))


def _typical(nearest: np.ndarray, squares: np.ndarray, width: int) -> np.ndarray:
    """The tuples about as near to their centroid as its others are. A stray would make its whole cell look sparse."""
    logarithms = np.log(squares)
    usual = np.bincount(nearest, logarithms) / np.maximum(np.bincount(nearest), 1)
    return np.flatnonzero(logarithms - usual[nearest] <= 2 * math.log(1.2 + 3 / width))
