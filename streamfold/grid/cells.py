"""A slide's cells, whole: what a subscriber needs to label its own tuples and to draw the window."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from streamfold.errors import InputError
from streamfold.grid import migration
from streamfold.grid.clusterer.arrays import batches_like
from streamfold.grid.coordinates.axes import Axes, axes_of
from streamfold.grid.coordinates.placing import coordinates_of, groups_of
from streamfold.grid.coordinates.points import NO_GROUP
from streamfold.grid.mode import Labeller, groups_at
from streamfold.grid.modes import labeller_of
from streamfold.grid.publish import picture
from streamfold.grid.publish.picture import DensityMap
from streamfold.grid.publish.sample import WindowSample
from streamfold.grid.publish.updates import Value, group_key
from streamfold.grid.snapshot import pack, unpack, unpack_versioned
from streamfold.tuples.batch import Batch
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
    #: With `group_by`: the group, as in its updates, and its code in `Points.groups`.
    group: dict[str, Value] | None = None
    code: int = NO_GROUP

    @property
    def key(self) -> str:
        return group_key(self.group)

    def label(self, data: Any) -> np.ndarray:
        """The cluster id of each tuple, or -1 for noise.

        `data` is in the stream's own units: a `Batch`, records, a data frame, or an array with either all the numbers
        of a tuple or only its `grid_columns`. With `group_by`, tuples that name another group get -1.
        """
        labels = [np.zeros(0, np.int64)]
        for batch in batches_like(data, self.layout):
            layout = self.layout.grown(batch.profile)
            found = self.label_coordinates(coordinates_of(batch, layout), layout)
            if self.group is not None and (isinstance(data, Batch) or self._names_groups(batch)):
                found[groups_of(batch, self.layout.group_by)[0] != self.code] = -1
            labels.append(found)
        return np.concatenate(labels)

    def label_coordinates(self, coordinates: np.ndarray, layout: Axes) -> np.ndarray:
        """`layout` is the one that they were made in."""
        if move := self.layout.move_from(layout):
            coordinates = move(coordinates)
        return self.ids[groups_at(self.labeller, coordinates, self.width, self.layout.limit)]

    def density_map(self) -> DensityMap:
        return picture.boxes_of(self._picture)

    def sample(self) -> WindowSample | None:
        """None where the density map shows all: the window has one or two plain columns."""
        return next(map(WindowSample.of, self._picture[6:]), None)

    def to_bytes(self) -> bytes:
        """What seldom changes comes first and is packed apart, so that a store can leave out what slides share."""
        own = {
            "run": self.run,
            "seq": self.seq,
            "group": self.group,
            "code": self.code,
            "width": self.width,
            "ids": self.ids,
            "picture": self._picture,
        }
        return msgspec.msgpack.encode([_packed(self.layout, self.labeller), pack(own, _LEVEL)])

    @staticmethod
    def from_bytes(data: bytes) -> Cells:
        try:
            lasting, own = msgspec.msgpack.decode(data, type=tuple[bytes, bytes])
        except msgspec.DecodeError as error:
            raise InputError(f"These are not a slide's cells, or they are damaged: {error}") from None
        saved = migration.cells(*unpack_versioned(lasting), unpack(own))
        profile, fixed = msgspec.convert(saved["profile"], Profile), saved["fixed"]
        layout = axes_of(profile, fixed, tuple(saved["distinct_by"]), tuple(saved["group_by"]))
        labeller = labeller_of(saved["labeller"], fixed)
        drawn, group = saved["picture"].copy, (saved["group"], saved["code"])
        return Cells(saved["run"], saved["seq"], layout, saved["width"], labeller, saved["ids"], drawn, *group)

    def _names_groups(self, batch: Batch) -> bool:
        table = batch.table
        return any(name in table.column_names and table[name].null_count < len(batch) for name in self.layout.group_by)

    @cached_property
    def _picture(self) -> list:
        return self.draw()


@lru_cache(maxsize=1)
def _packed(layout: Axes, labeller: Labeller) -> bytes:
    # A category's declared values are no part of the cells, from which they could not be erased.
    columns = tuple(replace(column, levels=None) for column in layout.profile.columns)
    lasting = {
        "profile": replace(layout.profile, columns=columns),
        "fixed": layout.fixed,
        "distinct_by": layout.distinct_by,
        "group_by": layout.group_by,
        "labeller": labeller.state(),
    }
    return pack(lasting, _LEVEL)
