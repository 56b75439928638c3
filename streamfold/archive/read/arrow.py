"""Tuples as an Arrow table, in the user's own columns, with their time and their position in the source."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from streamfold.archive.read.layout import Layout
from streamfold.archive.read.parts import Part, Parts
from streamfold.factors.matrices import dense
from streamfold.tuples.batch import Matrix, columns_of, table_of
from streamfold.tuples.features import to_values
from streamfold.tuples.profile import Column, Profile

#: What a table has beside the user's columns.
ADDED = {"time": pa.timestamp("us", "UTC"), "partition": pa.int32(), "offset": pa.int64(), "row": pa.int32()}


def free_name(name: str, taken: Container[str]) -> str:
    """`name`, with as many underscores before it as keep it apart from the user's own columns."""
    return free_name(f"_{name}", taken) if name in taken else name


def led_by(table: pa.Table, results: Mapping[str, Any]) -> pa.Table:
    """`table`, after a column for each of `results`."""
    for name, values in reversed(list(results.items())):
        table = table.add_column(0, free_name(name, table.column_names), pa.array(values))
    return table


def schema(parts: Parts, *, numeric: bool = True) -> pa.Schema:
    """The same for every row of an archive. Without `numeric`, only what is stored beside the factors."""
    layout = parts.layout
    profile = layout.profile
    fields = {column.name: _type(column, layout) for column in (profile.columns if numeric else profile.kept)}
    shown = profile.time is not None and pa.types.is_timestamp(profile.time.arrow_type)
    timed = parts.source.timed and not shown
    fields |= {free_name(name, profile.by_name): kind for name, kind in ADDED.items() if timed or name != "time"}
    return pa.schema(fields)


def table(parts: Parts, wanted: pa.Schema, rows: Any = None) -> pa.Table:
    parts, order = parts.take(rows)
    joined = pa.concat_tables([_table(part, wanted) for part in parts]) if parts else wanted.empty_table()
    return joined if order is None else joined.take(order)


def tables(parts: Parts, wanted: pa.Schema, size: int | None = None) -> Iterator[pa.Table]:
    """There is at least one, so that even an empty archive shows its columns."""
    return (table(batch, wanted) for batch in (parts.batches(size) if parts else [parts]))


def _table(part: Part, wanted: pa.Schema) -> pa.Table:
    profile, kept, length = part.source.layout.profile, part.kept(), len(part)
    own = table_of(columns_of(kept.table), profile, length).select([column.name for column in profile.kept])
    arrays: dict[str, Any] = columns_of(own)
    added = kept.times, np.full(length, part.stored.partition), kept.offsets, kept.rows
    for (name, kind), values in zip(ADDED.items(), added, strict=True):
        if values is not None:
            arrays[free_name(name, profile.by_name)] = pa.array(values, kind)
    if numeric := [column for column in part.stored.summary.profile.numeric if column.name in wanted.names]:
        section = part.section()
        values = section.values(part.tuples)
        for column in numeric:
            block = values if column.width == values.shape[1] else values[:, section.profile.spans[column.name]]
            arrays[column.name] = _array(block, profile.by_name[column.name], wanted.field(column.name).type)
    columns = [arrays[field.name] if field.name in arrays else pa.nulls(length, field.type) for field in wanted]
    return pa.table(columns, schema=wanted)


def _type(column: Column, layout: Layout) -> pa.DataType:
    kind = column.arrow_type
    if column.role == "vector":
        sparse = {"indices": pa.list_(pa.int32()), "values": pa.list_(kind), "dim": pa.int64()}
        return pa.struct(sparse) if column.sparse else pa.list_(kind)
    statistics = layout.summary.numbers.get(column.name)
    if column.role != "number" or pa.types.is_floating(kind) or statistics is None:
        return kind
    # The type is that of the first tuples. Later ones may have had fractions, or outgrown it.
    only = Profile(columns=(column,))
    least, greatest = np.rint(to_values(np.array([[statistics.least], [statistics.greatest]]), only)[:, 0])
    if column.name in layout.summary.fractional or max(-least, greatest) >= 2.0**62:
        return pa.float64()
    low, high = (0, 1) if pa.types.is_boolean(kind) else (np.iinfo(str(kind)).min, np.iinfo(str(kind)).max)
    return kind if low <= least and greatest <= high else pa.int64()


def _array(block: Matrix, column: Column, kind: Any) -> pa.Array:
    if column.role == "number":
        return _values(dense(block)[:, 0], kind)
    if column.sparse:
        block = sp.csr_array(block)
        starts = pa.array(block.indptr, pa.int32())
        lists = pa.array(block.indices, pa.int32()), _values(block.data, column.arrow_type)
        widths = pa.array(np.full(block.shape[0], column.width), pa.int64())
        return pa.StructArray.from_arrays(
            [*(pa.ListArray.from_arrays(starts, each) for each in lists), widths], fields=kind
        )
    block = dense(block)
    absent = np.isnan(block[:, 0])
    absent[absent] = np.isnan(block[absent]).all(axis=1)
    starts = pa.array(np.append(0, np.cumsum(~absent)) * block.shape[1], pa.int32())
    elements = _values((block[~absent] if absent.any() else block).reshape(-1), kind.value_type)
    return pa.ListArray.from_arrays(starts, elements, mask=pa.array(absent))


def _values(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    missing = np.isnan(values)
    return pa.array(values, mask=missing if missing.any() else None).cast(kind, safe=False)
