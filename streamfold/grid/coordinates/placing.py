"""From a batch to its points. They are made beside the factoring, with no state."""

from collections.abc import Mapping
from functools import reduce
from typing import overload

import numpy as np
import scipy.sparse as sp

from streamfold.grid.coordinates import details, hashing
from streamfold.grid.coordinates.axes import CATEGORY_WIDTH, Axes, axes_of
from streamfold.grid.coordinates.hashing import CodedColumn
from streamfold.grid.coordinates.points import Legend, Points, kinds_of
from streamfold.grid.publish.updates import Value
from streamfold.grid.settings import GridSettings
from streamfold.grid.window.hash_table import Table
from streamfold.kernels import kernel
from streamfold.tuples.batch import Batch, Matrix
from streamfold.tuples.features import to_features
from streamfold.tuples.profile import Column, Profile

#: A category's value is cut to so many characters in traits.
_LONGEST_TEXT = 200


def points_of(batch: Batch, settings: GridSettings) -> Points:
    layout = axes_of(batch.profile, settings.fixed, settings.distinct_by, settings.group_by)
    numeric = [column for column in layout.identity if column.numeric]
    if numeric:
        fingerprints = hashing.fingerprints(selected(batch.values, batch.profile, numeric), numeric)
    else:
        fingerprints = np.zeros(len(batch), np.uint64)
    coded = coded_columns(batch, layout.identity)
    for column in coded.values():
        fingerprints += column.hashes.take(column.kinds)
    kinds, firsts = kinds_of(fingerprints, layout.width if layout.sketched or layout.categories else 0)
    values = batch.values[firsts]
    coded = {name: column._replace(kinds=column.kinds[firsts]) for name, column in coded.items()}
    coordinates = _coordinates(values, coded, layout)
    words, legend = _details(values, coded, fingerprints[firsts], layout)
    if kinds is not None:
        coordinates, words = coordinates.take(kinds, axis=0), words.take(kinds, axis=0)
    groups, named = groups_of(batch, settings.group_by) if settings.group_by else (None, {})
    where = batch.times, batch.offsets, batch.rows, batch.partition
    return Points(coordinates, fingerprints, *where, words, groups, legend | named)


def coordinates_of(batch: Batch, layout: Axes) -> np.ndarray:
    return _coordinates(batch.values, coded_columns(batch, layout.categories), layout)


def coded_columns(batch: Batch, columns: list[Column]) -> dict[str, CodedColumn]:
    names = (column.name for column in columns if not column.numeric)
    return {name: CodedColumn.of(name, batch.table[name]) for name in names}


def category_codes(column: CodedColumn) -> tuple[np.ndarray, dict[int, Value]]:
    """Each tuple's code, and the value that each code stands for."""
    codes = details.codes_of(column.hashes)
    values = (value[:_LONGEST_TEXT] if isinstance(value, str) else value for value in column.values)
    return codes.take(column.kinds), dict(zip(codes.tolist(), values, strict=True))


def groups_of(batch: Batch, group_by: tuple[str, ...]) -> tuple[np.ndarray, Legend]:
    """A code for each tuple's group, the same in every process and above those of categories; and their values."""
    columns = [CodedColumn.of(name, batch.table[name]) for name in group_by]
    hashes = reduce(np.add, (column.hashes.take(column.kinds) for column in columns))
    codes: np.ndarray = (hashes >> np.uint64(2)).view(np.int64) | 1 << 62
    firsts = Table(1).add(codes.reshape(-1, 1))[1]
    values = (map(column.values.__getitem__, column.kinds.take(firsts).tolist()) for column in columns)
    return codes, dict(zip(codes.take(firsts).tolist(), map(list, zip(*values, strict=True)), strict=True))


def dense_numbers(values: Matrix, layout: Axes) -> np.ndarray:
    """All of the layout's numbers that are not sparse, measured as its coordinates are. Missing ones are NaN."""
    part = selected(values, layout.profile, layout.dense)
    return measured(part.toarray() if sp.issparse(part) else part, layout, layout.dense)


def _coordinates(values: Matrix, coded: Mapping[str, CodedColumn], layout: Axes) -> np.ndarray:
    if layout.sketched:
        wide = selected(values, layout.profile, layout.sketched)
        coordinates = hashing.sketch(measured(wide, layout, layout.sketched), layout.sketched)
        if layout.direct:
            coordinates[:, layout.places] += _direct(values, layout)
    elif layout.categories:
        coordinates = np.empty((values.shape[0], layout.width), layout.dtype)
        directions = [_directions(coded[column.name].hashes, layout.fixed) for column in layout.categories]
        starts = np.cumsum([0, *map(len, directions)])
        kinds = np.stack(
            [
                coded[column.name].kinds + np.int32(start)
                for column, start in zip(layout.categories, starts, strict=False)
            ]
        )
        numbers = _direct(values, layout) if layout.direct else np.zeros((values.shape[0], 0))
        limit = np.inf if layout.fixed else 3e38
        _compose(
            numbers, layout.places, kinds, np.concatenate(directions), layout.category_span.start, limit, coordinates
        )
        return coordinates
    else:
        return _direct(values, layout)
    for column in layout.categories:
        hashes, _, kinds = coded[column.name]
        coordinates[:, layout.category_span] += _directions(hashes, layout.fixed).take(kinds, axis=0)
    return coordinates.clip(-3e38, 3e38, out=coordinates)


def _details(
    values: Matrix, coded: Mapping[str, CodedColumn], fingerprints: np.ndarray, layout: Axes
) -> tuple[np.ndarray, Legend]:
    places, legend = layout.details, {}
    words = np.empty((len(fingerprints), places.width), np.uint32)
    for column, place in zip(layout.categories, places.categories, strict=True):
        words[:, place], named = category_codes(coded[column.name])
        legend |= named
    if places.dense:
        words[:, places.dense] = details.dense_words(dense_numbers(values, layout), fingerprints)
    if places.sparse:
        sparse = selected(values, layout.profile, layout.sparse)
        assert sp.issparse(sparse)
        words[:, places.sparse] = details.sparse_words(sparse, [column.width for column in layout.sparse])
    return words, legend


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
    part = selected(values, layout.profile, layout.direct)
    part = measured(part.toarray() if sp.issparse(part) else part, layout, layout.direct)
    if not layout.profile.grid_columns and layout.width > 2 and (missing := np.isnan(part)).any():
        missing[:, : 2 if layout.width == 3 else 0] = False
        part = np.where(missing, 0, part)
    return part


@overload
def measured(part: np.ndarray, layout: Axes, columns: list[Column]) -> np.ndarray: ...
@overload
def measured(part: Matrix, layout: Axes, columns: list[Column]) -> Matrix: ...
def measured(part: Matrix, layout: Axes, columns: list[Column]) -> Matrix:
    if layout.fixed:
        return part
    part = to_features(part, Profile(columns=tuple(columns)))
    centers, scales = layout.measures(columns)
    if not centers.any() and (scales == 1).all():
        return part
    widths = [column.width for column in columns]
    if not sp.issparse(part):
        result = np.subtract(part, np.repeat(centers, widths), order="C")
        result /= np.repeat(scales, widths)
        return result
    # Centring would fill the zeros in, and moves no tuple relative to another.
    owners = np.searchsorted(np.cumsum(widths), part.indices, "right")
    return sp.csr_array((part.data / scales[owners], part.indices, part.indptr), shape=part.shape)


def selected(values: Matrix, profile: Profile, columns: list[Column]) -> Matrix:
    spans: list[slice] = []
    for span in (profile.spans[column.name] for column in columns):
        spans.append(slice(spans.pop().start, span.stop) if spans and spans[-1].stop == span.start else span)
    if spans == [slice(0, values.shape[1])]:
        return values
    if sp.issparse(values):
        return sp.hstack([values[:, span] for span in spans], format="csr")
    return np.concatenate([values[:, span] for span in spans], axis=1)


@kernel
def _compose(
    numbers: np.ndarray,
    places: np.ndarray,
    kinds: np.ndarray,
    directions: np.ndarray,
    start: int,
    limit: float,
    coordinates: np.ndarray,
) -> None:
    """Put `numbers` at their `places`, and add the `directions` of each category's `kinds` from `start` on."""
    row = np.empty(coordinates.shape[1])
    shared = row[start : start + directions.shape[1]]
    for i in range(len(coordinates)):
        for j in range(len(shared)):
            shared[j] = 0.0
        for j in range(len(places)):
            row[np.uint64(places[j])] = numbers[i, j]
        for column in range(len(kinds)):
            kind = np.uint32(kinds[column, i])
            for j in range(len(shared)):
                shared[j] += directions[kind, j]
        for j in range(len(row)):
            coordinates[i, j] = limit if row[j] > limit else -limit if row[j] < -limit else row[j]
