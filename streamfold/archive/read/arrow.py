"""Tuples as an Arrow table, in the user's own columns, with their time and their position in the source."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import scipy.sparse as sp

from streamfold.archive.format.columns import number_array
from streamfold.archive.format.summary import Summary
from streamfold.archive.read.bounds import as_metadata
from streamfold.archive.read.opening import summaries_of
from streamfold.archive.read.parts import Part, Parts
from streamfold.factors.section.section import Tuples
from streamfold.tuples.batch import Matrix
from streamfold.tuples.declared import as_declared, declared_type, with_others
from streamfold.tuples.profile import Column, other_name
from streamfold.tuples.values.types import widened_to

#: What a table has beside the user's columns.
ADDED = {"time": pa.timestamp("us", "UTC"), "partition": pa.int32(), "offset": pa.int64(), "row": pa.int32()}
#: A column of text may be wanted in this type too.
CODED = pa.dictionary(pa.int32(), pa.string())


def free_name(name: str, taken: Container[str]) -> str:
    """`name`, with as many underscores before it as keep it apart from the user's own columns."""
    return free_name(f"_{name}", taken) if name in taken else name


def named_apart(table: pa.Table) -> pa.Table:
    """Of columns that share a name, as a query's may, the later ones get underscores."""
    names: dict[str, None] = {}
    for name in table.column_names:
        names[free_name(name, names)] = None
    return table.rename_columns(list(names))


def led_by(table: pa.Table, results: Mapping[str, npt.ArrayLike]) -> pa.Table:
    """`table`, after a column for each of `results`."""
    for name, values in reversed(list(results.items())):
        table = table.add_column(0, free_name(name, table.column_names), pa.array(values))
    return table


def schema(parts: Parts, *, numeric: bool = True) -> pa.Schema:
    """`bare_schema`, with metadata that says which columns of these tuples are approximate, and by how much."""
    bare, summaries = bare_schema(parts, numeric=numeric), summaries_of([part.stored for part in parts])
    inexact = [summary for summary in summaries if summary.bounds or summary.rounding]
    metadata = as_metadata(Summary.merged(inexact), set(bare.names)) if inexact else None
    return bare.with_metadata(metadata) if metadata else bare


def bare_schema(parts: Parts, *, numeric: bool = True) -> pa.Schema:
    """The same for every row of an archive. Without `numeric`, no numbers or vectors."""
    profile = parts.layout.profile
    fields = {column.name: _type(column) for column in (profile.columns if numeric else profile.kept)}
    shown = profile.time is not None and pa.types.is_timestamp(profile.time.arrow_type)
    timed = parts.source.timed and not shown
    fields |= {free_name(name, profile.by_name): kind for name, kind in ADDED.items() if timed or name != "time"}
    return pa.schema(fields)


def table(parts: Parts, wanted: pa.Schema, rows: Tuples = None) -> pa.Table:
    """Only the `wanted` columns are read."""
    parts, order = parts.take(rows)
    joined = pa.concat_tables([_table(part, wanted) for part in parts]) if parts else wanted.empty_table()
    return joined if order is None else joined.take(order)


def tables(parts: Parts, wanted: pa.Schema, size: int | None = None) -> Iterator[pa.Table]:
    """There is at least one, so that even an empty archive shows its columns."""
    return (table(batch, wanted) for batch in (parts.batches(size) if parts else [parts]))


def _table(part: Part, wanted: pa.Schema) -> pa.Table:
    named, own, names = part.source.layout.profile.by_name, part.stored.summary.profile.by_name, wanted.names
    vectors = [named[name] for name in names if name in own and named[name].role == "vector"]
    others = [other_name(column.name) for column in vectors if other_name(column.name) in own]
    # A column with declared levels has the same type at times, and must keep their order.
    coded = {field.name for field in wanted if field.type == CODED and not named[field.name].levels}
    found = part.columns(tuple(dict.fromkeys([*(name for name in names if name in own), *others])), bool(coded))
    arrays = {name: _in_type(array, named[name], name in coded) for name, array in found.items()}
    for column in vectors:
        arrays[column.name] = array = _vectors(part.vector(column.name), column)
        if other_name(column.name) in found and not column.sparse:
            arrays[column.name] = with_others(
                array, pa.chunked_array(found[other_name(column.name)]).combine_chunks(), column
            )
    arrays |= _added(part, {added: free for added in ADDED if (free := free_name(added, named)) in names})
    columns = [
        arrays[name] if name in arrays else pa.nulls(len(part), wanted[at].type) for at, name in enumerate(names)
    ]
    return pa.Table.from_arrays(columns, schema=wanted)


def _in_type(array: pa.Array | pa.ChunkedArray, column: Column, coded: bool) -> pa.Array | pa.ChunkedArray:
    if array.type == CODED and coded:
        return array
    array = widened_to(array.cast(pa.string()) if array.type == CODED else array, column.arrow_type)
    return array.dictionary_encode() if coded else as_declared(array, column)


def _added(part: Part, names: Mapping[str, str]) -> dict[str, pa.Array]:
    """`names` has the table's name for each of `ADDED` that is wanted."""
    found = {"time": part.times() if "time" in names else None}
    if "partition" in names:
        found["partition"] = np.full(len(part), part.stored.partition, np.int32)
    if "offset" in names or "row" in names:
        found["offset"], found["row"] = part.positions()
    return {names[name]: pa.array(found[name], ADDED[name]) for name in names if found[name] is not None}


def _type(column: Column) -> pa.DataType:
    if column.role != "vector":
        return declared_type(column)
    elements = pa.list_(column.arrow_type)
    sparse = {"indices": pa.list_(pa.int32()), "values": elements, "dim": pa.int64()}
    return pa.struct(sparse) if column.sparse else elements


def _vectors(block: Matrix, column: Column) -> pa.Array:
    if column.sparse:
        block = sp.csr_array(block)
        starts = pa.array(block.indptr, pa.int32())
        lists = pa.array(block.indices, pa.int32()), number_array(block.data, column.arrow_type)
        widths = pa.array(np.full(block.shape[0], column.width), pa.int64())
        children = [*(pa.ListArray.from_arrays(starts, each) for each in lists), widths]
        return pa.StructArray.from_arrays(children, ["indices", "values", "dim"])
    assert not sp.issparse(block)
    absent = np.isnan(block[:, 0])
    absent[absent] = np.isnan(block[absent]).all(axis=1)
    starts = pa.array(np.append(0, np.cumsum(~absent)) * block.shape[1], pa.int32())
    elements = number_array((block[~absent] if absent.any() else block).reshape(-1), column.arrow_type)
    return pa.ListArray.from_arrays(starts, elements, mask=pa.array(absent))
