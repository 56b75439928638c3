"""The table in which a section stores all that is exact: named columns, exact elements, times, positions and Z."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from streamfold.factors.matrices import csr
from streamfold.factors.rule import float_type, span_of
from streamfold.factors.section.share import Share
from streamfold.tuples.batch import Batch, Matrix, columns_of, numbers_of, side_by_side
from streamfold.tuples.profile import Column, Profile

OFFSET, ROW, TIME, LEAF = "offset", "row", "time", "leaf"

#: Columns of that table, by their stored names.
Stored: TypeAlias = Mapping[str, pa.ChunkedArray]


def stored_name(name: str) -> str:
    """The user's names get a prefix, so that none meets one of ours."""
    return f".{name}"


def stored_names(columns: Iterable[Column]) -> list[str]:
    """A sparse vector takes two columns: its values, and their indices."""
    return [name for c in columns for name in (stored_name(c.name), f":{c.name}")[: 1 + c.sparse]]


def known_names(profile: Profile) -> list[str]:
    return [*stored_names(profile.columns), OFFSET, ROW, TIME, LEAF]


def to_table(batch: Batch, approximated: Share, exact: Profile, values: Matrix, labels: np.ndarray | None) -> pa.Table:
    """`values` are those of the `exact` features."""
    named = columns_of(batch.table)
    arrays = {stored_name(name): array for name, array in named.items() if name not in approximated.elements}
    for column in exact.numeric:
        if column.role == "vector":
            arrays |= zip(stored_names([column]), vector_arrays(span_of(values, exact, column), column), strict=True)
    arrays |= {OFFSET: pa.array(batch.offsets, pa.int64()), ROW: pa.array(batch.rows, pa.int32())}
    held = times_in(arrays, batch.profile)
    if batch.times is not None and (held is None or not np.array_equal(batch.times, held)):
        arrays[TIME] = pa.array(batch.times, pa.int64())
    if labels is not None:
        arrays[LEAF] = pa.array(labels)
    return pa.table(arrays)


def vector_arrays(vector: Matrix, column: Column) -> list[pa.Array]:
    if not column.sparse:
        elements = np.ascontiguousarray(vector, float_type(column)).reshape(-1)
        return [pa.FixedSizeListArray.from_arrays(pa.array(elements), column.width)]
    assert sp.issparse(vector)
    parts, starts = (vector.data.astype(float_type(column)), vector.indices), pa.array(vector.indptr, pa.int32())
    return [pa.ListArray.from_arrays(starts, pa.array(part)) for part in parts]


def vector_in(stored: Stored, column: Column) -> Matrix:
    """The inverse of `vector_arrays`."""
    lists = [stored[name].combine_chunks() for name in stored_names([column])]
    values = lists[0].flatten().to_numpy(zero_copy_only=False)
    if not column.sparse:
        return values.reshape(-1, column.width)
    return csr(values.copy(), np.array(lists[1].flatten()), lists[0].value_lengths().to_numpy(), column.width)


def values_in(stored: Stored, exact: Profile, tuples: int) -> Matrix:
    """The values of the `exact` features."""
    parts = {
        column.name: vector_in(stored, column)
        if column.role == "vector"
        else numbers_of(stored[stored_name(column.name)], column, exact.missing)[:, None]
        for column in exact.numeric
    }
    return side_by_side(parts, exact, tuples)


def times_in(stored: Mapping[str, pa.Array | pa.ChunkedArray], profile: Profile) -> np.ndarray | None:
    """Times are stored by themselves only where the time column does not hold them."""
    if TIME in stored:
        return np.asarray(stored[TIME])
    column = stored.get(stored_name(profile.time.name)) if profile.time else None
    if column is None or not pa.types.is_timestamp(column.type):
        return None
    return np.asarray(column).astype("datetime64[us]", copy=False).view(np.int64)


def number_array(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    """Floats in a column's own type, with null for NaN."""
    missing = np.isnan(values)
    return pa.array(values, mask=missing if missing.any() else None).cast(kind, safe=False)
