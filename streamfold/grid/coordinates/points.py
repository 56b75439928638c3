"""Points: all that the grid needs to know of a batch of tuples. They are made beside the factoring, with no state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from streamfold.errors import InputError
from streamfold.grid.coordinates import hashing
from streamfold.grid.coordinates.axes import CATEGORY_WIDTH, Axes, axes_of
from streamfold.grid.settings import GridSettings
from streamfold.grid.snapshot import pack, unpack
from streamfold.grid.window.hash_table import Table
from streamfold.tuples.batch import Batch, Matrix
from streamfold.tuples.features import to_features
from streamfold.tuples.profile import Column, Profile

#: Up to so many coordinates cost less than finding out which tuples are copies.
_NARROW = 8


@dataclass(frozen=True)
class Points:
    #: float32 or float64, a row for each tuple. A row with NaN has no place, and is noise.
    coordinates: np.ndarray
    #: Equal for tuples that count as one (uint64). Those have the same coordinates.
    fingerprints: np.ndarray
    #: As in `Batch`.
    times: np.ndarray | None
    offsets: np.ndarray
    rows: np.ndarray
    partition: int = 0

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, part: slice | np.ndarray) -> Points:
        times = None if self.times is None else self.times[part]
        return Points(
            self.coordinates[part], self.fingerprints[part], times, self.offsets[part], self.rows[part], self.partition
        )

    @property
    def event_times(self) -> np.ndarray:
        """The times, for a time window."""
        if self.times is None:
            raise InputError("A time window needs each tuple's time. Give time_column or times, or use a count window.")
        return self.times

    def to_bytes(self) -> bytes:
        """Without loss. Copies go once, rising numbers as differences, coordinates as float32 where that is exact."""
        kinds, firsts = _copies(self.fingerprints, self.coordinates.shape[1])
        coordinates = self.coordinates[firsts]
        with np.errstate(over="ignore"):
            narrow = coordinates.astype(np.float32, copy=False)
        if narrow is not coordinates and np.array_equal(narrow, coordinates, equal_nan=True):
            coordinates = narrow
        rising = (self.times, self.offsets, self.rows)
        steps = [None if part is None else np.diff(part, prepend=part.dtype.type(0)) for part in rising]
        return pack([coordinates, self.fingerprints[firsts], kinds, steps, self.partition])

    @staticmethod
    def from_bytes(data: bytes) -> Points:
        coordinates, fingerprints, kinds, (times, offsets, rows), partition = unpack(data)
        if kinds is not None:
            coordinates, fingerprints = coordinates.take(kinds, axis=0), fingerprints.take(kinds)
        times = None if times is None else times.cumsum()
        return Points(coordinates, fingerprints, times, offsets.cumsum(), rows.cumsum(dtype=rows.dtype), partition)


def concatenate(parts: Sequence[Points]) -> Points:
    """Join points of one partition."""
    width = max(part.coordinates.shape[1] for part in parts)
    times = [part.times for part in parts if part.times is not None]
    return replace(
        parts[0],
        coordinates=np.concatenate([widened(part.coordinates, width) for part in parts]),
        fingerprints=np.concatenate([part.fingerprints for part in parts]),
        times=np.concatenate(times) if len(times) == len(parts) else None,
        offsets=np.concatenate([part.offsets for part in parts]),
        rows=np.concatenate([part.rows for part in parts]),
    )


def widened(coordinates: np.ndarray, width: int) -> np.ndarray:
    """Coordinates from before the profile grew: in its new columns they lie at the centre."""
    missing = width - coordinates.shape[1]
    return np.pad(coordinates, ((0, 0), (0, missing))) if missing else coordinates


def points_of(batch: Batch, settings: GridSettings) -> Points:
    layout = axes_of(batch.profile, settings.fixed, settings.distinct_by)
    numeric = [column for column in layout.identity if column.numeric]
    if numeric:
        fingerprints = hashing.fingerprints(_selected(batch.values, batch.profile, numeric), numeric)
    else:
        fingerprints = np.zeros(len(batch), np.uint64)
    for column in layout.identity:
        if not column.numeric:
            hashes, kinds = hashing.hash_texts(column.name, batch.table[column.name])
            fingerprints += hashes[kinds]
    kinds, firsts = _copies(fingerprints, layout.width if layout.sketched or layout.categories else 0)
    if kinds is None:
        coordinates = coordinates_of(batch.values, batch.table, layout)
    else:
        kept = batch.table.select([column.name for column in layout.categories]).take(firsts)
        coordinates = coordinates_of(batch.values[firsts], kept, layout).take(kinds, axis=0)
    return Points(coordinates, fingerprints, batch.times, batch.offsets, batch.rows, batch.partition)


def coordinates_of(values: Matrix, kept: pa.Table, layout: Axes) -> np.ndarray:
    """Where tuples lie in the grid, given their `Batch.values` and `Batch.table`."""
    if layout.sketched:
        wide = _selected(values, layout.profile, layout.sketched)
        coordinates = hashing.sketch(_measured(wide, layout, layout.sketched), layout.sketched)
        if layout.direct:
            coordinates[:, layout.places] += _direct(values, layout)
    elif layout.categories:
        coordinates = np.zeros((values.shape[0], layout.width))
        if layout.direct:
            coordinates[:, layout.places] = _direct(values, layout)
    else:
        return _direct(values, layout)
    for column in layout.categories:
        hashes, kinds = hashing.hash_texts(column.name, kept[column.name])
        coordinates[:, layout.category_span] += _directions(hashes, layout.fixed).take(kinds, axis=0)
    return coordinates if layout.fixed else coordinates.clip(-3e38, 3e38).astype(layout.dtype, copy=False)


def _copies(fingerprints: np.ndarray, width: int) -> tuple[np.ndarray | None, np.ndarray | slice]:
    """Each tuple's kind, and the first tuple of each kind; or None and all, if that would save little."""
    if width > _NARROW and len(fingerprints) > 100:
        kinds, firsts = Table(1).add(fingerprints.reshape(-1, 1))
        if len(firsts) < 0.8 * len(kinds):
            return kinds, firsts
    return None, slice(None)


def _directions(hashes: np.ndarray, fixed: bool) -> np.ndarray:
    """A place for each value of a category: a unit vector, as in one-hot; in fixed mode, a cell by itself."""
    if fixed:
        return 2.0 * (hashes[:, None] >> np.uint64(24))
    bits = (hashes[:, None] >> np.arange(CATEGORY_WIDTH, dtype=np.uint64)) & np.uint64(1)
    return (2.0 * bits - 1) * (hashes[:, None] != 0) / np.sqrt(CATEGORY_WIDTH)


def _direct(values: Matrix, layout: Axes) -> np.ndarray:
    """The columns that have coordinates of their own.

    A missing value is put at its column's centre. In a plane or in named `grid_columns` that would draw false lines, so
    there it stays NaN.
    """
    part = _selected(values, layout.profile, layout.direct)
    part = _measured(part.toarray() if sp.issparse(part) else part, layout, layout.direct)
    if not layout.profile.grid_columns and layout.width > 2 and (missing := np.isnan(part)).any():
        missing[:, : 2 if layout.width == 3 else 0] = False
        part = np.where(missing, 0, part)
    return part


def _measured(part: Matrix, layout: Axes, columns: list[Column]) -> Matrix:
    if layout.fixed:
        return part
    part = to_features(part, Profile(columns=tuple(columns)))
    centers, scales = layout.measures(columns)
    if not centers.any() and (scales == 1).all():
        return part
    widths = [column.width for column in columns]
    if not sp.issparse(part):
        return (part - np.repeat(centers, widths)) / np.repeat(scales, widths)
    # Centring would fill the zeros in, and moves no tuple relative to another.
    owners = np.searchsorted(np.cumsum(widths), part.indices, "right")
    return sp.csr_array((part.data / scales[owners], part.indices, part.indptr), shape=part.shape)


def _selected(values: Matrix, profile: Profile, columns: list[Column]) -> Matrix:
    spans: list[slice] = []
    for span in (profile.spans[column.name] for column in columns):
        spans.append(slice(spans.pop().start, span.stop) if spans and spans[-1].stop == span.start else span)
    if spans == [slice(0, values.shape[1])]:
        return values
    parts = [values[:, span] for span in spans]
    return sp.hstack(parts, format="csr") if sp.issparse(values) else np.concatenate(parts, axis=1)
