"""A slide's cells, whole: what a subscriber needs to label its own tuples and to draw the window."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import msgspec
import numpy as np

from streamfold.errors import InputError
from streamfold.grid.auto.automatic import Automatic
from streamfold.grid.clusterer.arrays import batches_like
from streamfold.grid.coordinates.axes import Axes, axes_of
from streamfold.grid.coordinates.points import coordinates_of, widened
from streamfold.grid.fixed import Fixed
from streamfold.grid.mode import Labeller
from streamfold.grid.publish import picture
from streamfold.grid.publish.picture import DensityMap
from streamfold.grid.snapshot import pack, unpack
from streamfold.tuples.profile import Profile

_LEVEL = 1


@dataclass(frozen=True)
class Cells:
    run: str
    seq: int
    layout: Axes
    #: The number of coordinates that `labeller` takes.
    width: int
    labeller: Labeller
    #: The cluster id of each of the labeller's groups, and then -1.
    ids: np.ndarray
    #: The picture is drawn only if someone asks for it.
    draw: Callable[[], list]

    def label(self, data: Any) -> np.ndarray:
        """The cluster id of each tuple, or -1 for noise.

        `data` is in the stream's own units: a `Batch`, records, a data frame, or an array with either all the numbers
        of a tuple or only its `grid_columns`.
        """
        labels = [np.zeros(0, np.int64)]
        for batch in batches_like(data, self.layout):
            layout = axes_of(batch.profile, self.layout.fixed, self.layout.distinct_by)
            labels.append(self.label_coordinates(coordinates_of(batch.values, batch.table, layout)))
        return np.concatenate(labels)

    def label_coordinates(self, coordinates: np.ndarray) -> np.ndarray:
        coordinates = np.array(widened(coordinates[:, : self.width], self.width), np.float64, order="C")
        placed = (np.abs(coordinates) < self.layout.limit).all(axis=1)
        labels = np.full(len(coordinates), -1)
        labels[placed] = self.ids[self.labeller.label(coordinates[placed])]
        return labels

    def density_map(self) -> DensityMap:
        return picture.boxes_of(self._picture)

    def to_bytes(self) -> bytes:
        """What seldom changes comes first and is packed apart, so that a store can leave out what slides share."""
        return msgspec.msgpack.encode(
            [
                _packed(self.layout, self.labeller),
                pack([self.run, self.seq, self.width, self.ids, self._picture], _LEVEL),
            ]
        )

    @staticmethod
    def from_bytes(data: bytes) -> Cells:
        try:
            lasting, own = msgspec.msgpack.decode(data, type=tuple[bytes, bytes])
        except msgspec.DecodeError as error:
            raise InputError(f"These are not a slide's cells, or they are damaged: {error}") from None
        run, seq, width, ids, drawn = unpack(own)
        profile, fixed, distinct_by, labeller = unpack(lasting)
        layout = axes_of(msgspec.convert(profile, Profile), fixed, tuple(distinct_by))
        return Cells(run, seq, layout, width, (Fixed if fixed else Automatic).labeller(labeller), ids, drawn.copy)

    @cached_property
    def _picture(self) -> list:
        return self.draw()


@lru_cache(maxsize=1)
def _packed(layout: Axes, labeller: Labeller) -> bytes:
    return pack([layout.profile, layout.fixed, layout.distinct_by, labeller.state()], _LEVEL)
