"""Which mode clusters a window: fixed, or automatic with its newcomers and, for places, on the sphere."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamfold.grid.auto.automatic import Automatic
from streamfold.grid.coordinates.axes import Axes
from streamfold.grid.coordinates.sphere import on_sphere
from streamfold.grid.fixed import Fixed
from streamfold.grid.mode import Grouping, Labeller, Mode, WindowContents
from streamfold.grid.newcomers.overlay import BallsOver, WithNewcomers
from streamfold.grid.settings import GridSettings
from streamfold.grid.snapshot import State


def mode_for(settings: GridSettings, layout: Axes, width: int) -> Mode:
    """The mode for the first `width` of the layout's coordinates."""
    if settings.cell_size is None or settings.min_density is None:
        latitude = layout.latitude(width)
        own_units = layout.own_units(width) if latitude is None else np.zeros(3, bool)
        mode = WithNewcomers(Automatic(own_units, settings.detail), own_units)
        return mode if latitude is None else _OnSphere(mode, latitude)
    sides, sizes = np.atleast_1d(settings.cell_size), np.ones(layout.width)
    # A column that came after each had been given its side does not divide cells.
    later = [np.inf] * (len(layout.places) - len(sides))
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


class _Places(NamedTuple):
    """A window of places, as points in space."""

    window: WindowContents
    latitude: int

    @property
    def cells(self) -> np.ndarray:
        return self.window.cells

    @property
    def placed(self) -> np.ndarray:
        return self.window.placed

    @property
    def entered(self) -> np.ndarray:
        return self.window.entered

    @property
    def coordinates(self) -> np.ndarray:
        return on_sphere(self.window.coordinates, self.latitude)

    def at(self, slots: np.ndarray) -> np.ndarray:
        return on_sphere(self.window.at(slots), self.latitude)


class _OnSphere(NamedTuple):
    """The window keeps degrees, and the mode beneath measures true distances."""

    under: Mode
    latitude: int

    def add(self, window: WindowContents, slots: np.ndarray) -> np.ndarray:
        return self.under.add(_Places(window, self.latitude), slots)

    def remove(self, window: WindowContents, slots: np.ndarray) -> None:
        self.under.remove(_Places(window, self.latitude), slots)

    def close(self, window: WindowContents) -> Grouping:
        grouping = self.under.close(_Places(window, self.latitude))
        return grouping._replace(labeller=_PlaceLabeller(grouping.labeller, self.latitude))

    def state(self) -> State:
        return self.under.state()

    def load(self, state: State) -> None:
        self.under.load(state)
