"""How a profile's columns become the grid's coordinates.

Columns take coordinates in their order, so a new column only adds coordinates at the end. In automatic mode there are
at most 64: a column that is sparse, or for which no room is left, is sketched over all of them. In fixed mode a sparse
column that widens shifts those after it, and `move_from` takes coordinates to their new places.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from streamfold.errors import InputError, SettingError
from streamfold.grid.coordinates.details import DetailPlaces
from streamfold.tuples.features import to_values
from streamfold.tuples.inference.roles import positions
from streamfold.tuples.profile import Column, Profile, element_names

SKETCH_WIDTH = 64
#: All categories share this many coordinates in automatic mode, and one in fixed mode.
CATEGORY_WIDTH = 16
_WIDEST_FIXED = 1024

#: Takes coordinates, along the last axis, from one layout to another.
Move = Callable[[np.ndarray], np.ndarray]


class Axes:
    def __init__(self, profile: Profile, fixed: bool, distinct_by: tuple[str, ...], group_by: tuple[str, ...]) -> None:
        self.profile, self.fixed, self.distinct_by, self.group_by = profile, fixed, distinct_by, group_by
        if any(column.role == "vector" for column in _named(profile, group_by, "group_by")):
            raise SettingError("group_by names a vector. Name columns that hold one value, or key.")
        #: A tuple with a coordinate this large is noise. Automatic mode must be able to square distances.
        self.limit = np.inf if fixed else 1e150
        #: The columns that place a tuple, and those that tell tuples apart.
        self.columns = _grid_columns(profile, distinct_by, group_by)
        self.identity = self.columns + [
            column for column in _named(profile, distinct_by, "distinct_by") if column not in self.columns
        ]
        names = [column.name for column in self.columns if column.role == "number"]
        #: The latitude and the longitude, if the grid is just those. They stay in degrees, which share one scale.
        marked = tuple(
            column.name for kind in ("latitude", "longitude") for column in self.columns if column.degrees == kind
        )
        self.position = (
            (marked if len(marked) == 2 else next(iter(positions(names)), ())) if len(self.columns) == 2 else ()
        )
        self.direct: list[Column] = []
        self.sketched: list[Column] = []
        self.categories = [column for column in self.columns if not column.numeric]
        self.dense = [column for column in self.columns if column.numeric and not column.sparse]
        self.sparse = [column for column in self.columns if column.sparse]
        self.category_span = slice(0, 0)
        #: Where `Points.details` has what the coordinates do not show.
        self.details = DetailPlaces()
        #: The coordinates of each direct column, and under None those of the categories.
        self._spans: dict[str | None, slice] = {}
        places: list[int] = []
        width = 0
        for column in self.columns:
            if not column.numeric:
                if column is self.categories[0]:
                    size = 1 if fixed else CATEGORY_WIDTH
                    start = width if fixed else min(width, SKETCH_WIDTH - size)
                    self.category_span, width = slice(start, start + size), max(width, start + size)
                    self._spans[None] = self.category_span
            elif fixed or (not column.sparse and width + column.width <= SKETCH_WIDTH):
                if width + column.width > _WIDEST_FIXED:
                    raise SettingError(
                        f"Fixed mode takes up to {_WIDEST_FIXED:,} dimensions, and these tuples have more. "
                        "Name grid_columns, or leave out cell_size and min_density."
                    )
                self.direct.append(column)
                self._spans[column.name] = slice(width, width + column.width)
                places += range(width, width + column.width)
                width += column.width
            else:
                self.sketched.append(column)
                width = SKETCH_WIDTH
            #: Whether, at full width, something else is added to the direct columns' coordinates.
            self.mixed = bool(self.sketched) or (
                bool(self.details.categories or not column.numeric) and self.category_span.start in places
            )
            self.details.allot(column, self.mixed)
        self.width = width
        #: Wide tuples are most of what crosses Kafka, and are measured from their centre, where float32 is ample.
        self.dtype = np.float32 if not fixed and (self.sketched or self.categories) else np.float64
        #: The coordinate of each element of the direct columns, and its column.
        self.places = np.array(places, np.int64)
        self.owners = [column for column in self.direct for _ in range(column.width)]
        self._direct_profile = Profile(columns=tuple(self.direct))

    def grown(self, profile: Profile) -> "Axes":
        return axes_of(profile, self.fixed, self.distinct_by, self.group_by)

    def move_from(self, other: "Axes", absent: float = 0.0) -> Move | None:
        """None if the columns that both layouts have begin at the same coordinates."""
        pairs = [
            (span, other._spans[name]) for name, span in self._spans.items() if self.fixed and name in other._spans
        ]
        return partial(_moved, pairs, self.width, absent) if any(own.start != its.start for own, its in pairs) else None

    def latitude(self, width: int) -> int | None:
        """Which coordinate is the latitude, if the first `width` are a place that is known to be in degrees."""
        degrees = [column.degrees for column in self.columns]
        return degrees.index("latitude") if width == 2 and self.position and all(degrees) else None

    def own_units(self, width: int) -> np.ndarray:
        """Which of the first `width` coordinates are named numbers."""
        own = np.zeros(self.width, bool)
        if self.readable(width):
            own[self.places] = [column.role == "number" and not self.position for column in self.owners]
        return own[:width]

    def measures(self, columns: list[Column]) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the scale of each of `columns`."""
        if self.fixed or self.position:
            return np.zeros(len(columns)), np.ones(len(columns))
        return np.array([column.center for column in columns]), np.array([column.scale for column in columns])

    def readable(self, width: int) -> bool:
        """Whether the first `width` coordinates can be given in the user's own columns."""
        return len(self.places) > 0 and width > self.places[0] and (width < self.width or not self.mixed)

    def names(self, width: int) -> list[str] | None:
        if not self.readable(width):
            return None
        names = [name for column in self.direct for name in element_names(column, self.profile)]
        return names[: np.searchsorted(self.places, width)]

    def to_values(self, coordinates: np.ndarray) -> np.ndarray:
        """Rows of coordinates in the columns that `names` gives; unchanged if there are none."""
        if not self.readable(coordinates.shape[1]):
            return coordinates
        owners = self.owners[: np.searchsorted(self.places, coordinates.shape[1])]
        centers, scales = self.measures(owners)
        values = coordinates[:, self.places[: len(owners)]] * scales + centers
        return values if self.fixed else to_values(values, self._direct_profile)


@lru_cache(maxsize=8)
def axes_of(profile: Profile, fixed: bool, distinct_by: tuple[str, ...], group_by: tuple[str, ...] = ()) -> Axes:
    return Axes(profile, fixed, distinct_by, group_by)


def _moved(pairs: list[tuple[slice, slice]], width: int, absent: float, coordinates: np.ndarray) -> np.ndarray:
    moved = np.full((*coordinates.shape[:-1], width), absent, coordinates.dtype)
    for target, source in pairs:
        part = coordinates[..., source][..., : target.stop - target.start]
        moved[..., target.start : target.start + part.shape[-1]] = part
    return moved


def _grid_columns(profile: Profile, distinct_by: tuple[str, ...], group_by: tuple[str, ...]) -> list[Column]:
    if profile.grid_columns:
        return _named(profile, profile.grid_columns, "grid_columns")
    features = [column for column in profile.columns if column.numeric or column.role == "category"]
    features = [column for column in features if column.name not in group_by]
    if not features:
        raise InputError("The tuples have no numbers or categories to cluster on. Check keep and columns.")
    return [column for column in features if column.name not in distinct_by] or features


def _named(profile: Profile, names: tuple[str, ...], setting: str) -> list[Column]:
    for name in names:
        if name not in profile.by_name:
            known = ", ".join(list(profile.by_name)[:20])
            raise SettingError(f"{setting} names {name!r}, but the tuples have no such column. They have: {known}.")
    return [profile.by_name[name] for name in dict.fromkeys(names)]
