"""Which mode clusters a window: fixed, or automatic with its newcomers and, for places, on the sphere."""

from dataclasses import dataclass

import numpy as np

from streamfold.grid.auto.automatic import Automatic
from streamfold.grid.coordinates.axes import Axes
from streamfold.grid.coordinates.sphere import on_sphere
from streamfold.grid.fixed import Fixed
from streamfold.grid.mode import Grouping, Labeller, Mode, WindowContents
from streamfold.grid.newcomers.overlay import BallsOver, WithNewcomers
from streamfold.grid.settings import GridSettings
from streamfold.grid.snapshot import State, grown


def mode_for(settings: GridSettings, layout: Axes, width: int, first: Axes) -> Mode:
    """The mode for the first `width` of the layout's coordinates. The settings were given for the `first` layout."""
    if settings.cell_size is None or settings.min_density is None:
        latitude = layout.latitude(width)
        own_units = layout.own_units(width) if latitude is None else np.zeros(3, bool)
        mode = WithNewcomers(Automatic(own_units, settings.detail), own_units)
        return mode if latitude is None else _OnSphere(mode, latitude)
    sides, sizes = np.atleast_1d(settings.cell_size), np.ones(layout.width)
    # A column that came after each had been given its side does not divide cells.
    later = [np.inf] * (len(layout.places) - len(sides))
    if len(sides) > 1 and (move := layout.move_from(first, np.inf)):
        sizes[first.places] = sides
        sizes = move(sizes)
        sizes[layout.category_span] = 1
    else:
        sizes[layout.places] = sides if len(sides) == 1 else [*sides, *later]
    return Fixed(sizes[:width], settings.min_density, settings.turnover)


def labeller_of(state: State, fixed: bool) -> Labeller:
    """The labeller that gave `state`."""
    if "latitude" in state:
        return _PlaceLabeller(labeller_of(state["under"], fixed), state["latitude"])
    if "balls" in state:
        return BallsOver(state["balls"], labeller_of(state["under"], fixed))
    return (Fixed if fixed else Automatic).labeller(state)


@dataclass(frozen=True)
class _PlaceLabeller:
    under: Labeller
    latitude: int

    def label(self, coordinates: np.ndarray) -> np.ndarray:
        return self.under.label(on_sphere(coordinates, self.latitude))

    def state(self) -> State:
        return {"under": self.under.state(), "latitude": self.latitude}


class _OnSphere:
    """The window keeps degrees, and the mode beneath measures true distances."""

    def __init__(self, under: Mode, latitude: int) -> None:
        self._under, self._latitude = under, latitude
        #: Each slot's point in space. It is not stored, since it follows from the window.
        self._points = np.zeros((0, 3))

    def add(self, window: WindowContents, slots: np.ndarray) -> np.ndarray:
        places = self._in_space(window)
        places.coordinates[slots] = on_sphere(window.at(slots), self._latitude)
        return self._under.add(places, slots)

    def remove(self, window: WindowContents, slots: np.ndarray) -> None:
        self._under.remove(self._in_space(window), slots)

    def close(self, window: WindowContents) -> Grouping:
        grouping = self._under.close(self._in_space(window))
        return grouping._replace(labeller=_PlaceLabeller(grouping.labeller, self._latitude))

    def state(self) -> State:
        return self._under.state()

    def load(self, state: State) -> None:
        self._under.load(state)

    def _in_space(self, window: WindowContents) -> WindowContents:
        if not len(self._points):
            self._points = on_sphere(window.coordinates, self._latitude)
        self._points = grown(self._points, len(window.placed))
        return window._replace(coordinates=self._points, boxes=None)
