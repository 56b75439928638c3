"""Automatic mode: it draws a map of the window, and keeps it for as long as it fits.

Between drawings a tuple costs one search for its cell, and the clusters cannot change, so a steady stream is both
quick and free of flicker.
"""

from functools import cache

import numpy as np

from streamfold.grid.auto.centroids import most_cells
from streamfold.grid.auto.draw import draw_map, drawn_from, survey_of
from streamfold.grid.auto.map import Map
from streamfold.grid.auto.staleness import counts_by_region, is_stale
from streamfold.grid.mode import Grouping, WindowContents
from streamfold.grid.snapshot import State


@cache
def _blank_map(width: int) -> Map:
    """The map before the first: one cell, which is noise."""
    return draw_map(survey_of(np.zeros((1, width)), np.zeros(width, bool), 1.0), np.full(1, -1), 1.0).map


class Automatic:
    def __init__(self, own_units: np.ndarray, detail: float) -> None:
        """`own_units` has an entry for each coordinate: True for a named number, whose scale means nothing."""
        self._own_units, self._detail = np.asarray(own_units, bool), detail
        self._map = _blank_map(len(own_units))
        #: The tuples in each cell.
        self.counts = np.zeros(2, np.int64)
        #: The tuples in the window, and in each region, when the map was drawn.
        self.drawn_tuples, self.drawn_regions = 0, counts_by_region(self._map, self.counts)
        #: For each cluster, whether it is beyond doubt more than noise, and no part of a larger one.
        self.firm, self.apart = np.zeros((2, 0), bool)
        #: Since the map was drawn: the tuples that came or went, and the slides.
        self.changes = self.slides = 0
        #: Whether no tuple has left yet.
        self.filling = True

    def add(self, window: WindowContents, slots: np.ndarray) -> np.ndarray:
        cells = self._map.cells(window.coordinates, slots)
        self._count(cells, 1)
        return cells

    def remove(self, window: WindowContents, slots: np.ndarray) -> None:
        self._count(window.cells[slots], -1)
        self.filling = self.filling and not len(slots)

    def close(self, window: WindowContents) -> Grouping:
        self.slides += 1
        stale = is_stale(self._map, self.counts, self.drawn_regions, self.changes, self.slides, self._detail)
        moved = self._redraw(window) if stale else None
        cells = np.flatnonzero(self._map.clusters >= 0)
        return Grouping(cells, self._map.clusters[cells].astype(np.int64), self._map, self.firm, moved, self.apart.copy)

    def state(self) -> State:
        return {
            "map": self._map.state(),
            "counts": self.counts,
            "drawn_tuples": self.drawn_tuples,
            "drawn_regions": self.drawn_regions,
            "firm": self.firm,
            "apart": self.apart,
            "changes": self.changes,
            "slides": self.slides,
            "filling": self.filling,
        }

    def load(self, state: State) -> None:
        self.counts, self.drawn_tuples = state["counts"], state["drawn_tuples"]
        self.drawn_regions = state["drawn_regions"]
        self.firm, self.apart, self.changes = state["firm"], state["apart"], state["changes"]
        self.slides, self.filling = state["slides"], state["filling"]
        self._map = Map.from_state(state["map"])

    @staticmethod
    def labeller(state: State) -> Map:
        return Map.from_state(state)

    def _count(self, cells: np.ndarray, sign: int) -> None:
        self.counts = self.counts + sign * np.bincount(cells, minlength=len(self.counts))
        self.changes += len(cells)

    def _redraw(self, window: WindowContents) -> np.ndarray:
        slots = np.flatnonzero(window.placed)
        # A new map leans towards the last one's clusters, unless those came from far fewer tuples.
        early = self.filling and self.drawn_tuples < max(2 * most_cells(len(self._own_units)), len(slots) / 2)
        some = drawn_from(slots, len(self._own_units))
        before = np.full(len(some), -1) if early else self._map.clusters_of(window.cells[some])
        survey = survey_of(window.at(some), self._own_units, self._detail)
        self._map, self.firm, self.apart = draw_map(survey, before, self._detail)
        cells = self._map.cells(window.coordinates, slots)
        self.counts = np.bincount(cells, minlength=2 * len(self._map))
        self.drawn_tuples, self.drawn_regions = len(slots), counts_by_region(self._map, self.counts)
        self.changes = self.slides = 0
        moved = np.full(len(window.placed), -1, np.int32)
        moved[slots] = cells
        return moved
