"""Columns in the form that their source declared, where `Batch` holds them in a plainer one."""

import json
from contextlib import suppress

import numpy as np
import pyarrow as pa

from streamfold.tuples.profile import Column
from streamfold.tuples.values.lists import as_lists, shaped_type
from streamfold.tuples.values.numbers import cast
from streamfold.tuples.values.raw import pc, to_mask


def declared_type(column: Column) -> pa.DataType:
    """The type in which a column that is no vector comes back."""
    if column.lists and not column.blank:
        return shaped_type(column.lists)
    levels = column.levels
    if levels is None:
        return column.arrow_type
    return pa.dictionary(pa.type_for_alias(levels.index), column.arrow_type, levels.ordered)


def as_declared(array: pa.Array | pa.ChunkedArray, column: Column) -> pa.Array | pa.ChunkedArray:
    """A column of `Batch.table` in its `declared_type`."""
    if declared_type(column) == array.type:
        return array
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    if column.levels is None or column.lists:
        return as_lists(array, column.lists) if column.lists else array
    present = array.unique().drop_null().sort()
    # The listed values may not be of the type that the column has come to have.
    listed = cast(pa.array(column.levels.values, pa.string()), array.type)
    values = present if listed is None else pa.concat_arrays([listed, present]).unique()
    codes = pc.index_in(array, values).cast(column.levels.index)
    return pa.DictionaryArray.from_arrays(codes, values, ordered=column.levels.ordered)


def with_others(vectors: pa.Array, others: pa.Array, column: Column) -> pa.Array:
    """Dense `vectors` with the infinities and large whole numbers that only their column of other values holds."""
    rows, exact = [], []
    for row, text in zip(np.flatnonzero(to_mask(others.is_valid())), others.drop_null().to_pylist(), strict=True):
        with suppress(ValueError, TypeError, OverflowError, pa.ArrowException):
            if type(value := json.loads(text)) is list and len(value) == column.width:
                exact.append(pa.array([value], vectors.type))
                rows.append(row)
    places = np.arange(len(vectors))
    places[rows] = len(vectors) + np.arange(len(rows))
    return pa.concat_arrays([vectors, *exact]).take(places) if rows else vectors
