"""The formats of an export. Each is written a batch at a time, so that memory does not grow with the archive."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import scipy.sparse as sp

from streamfold.archive.export.plain import plain_values, with_ends
from streamfold.archive.query.conditions import column as column_named
from streamfold.archive.read import arrow
from streamfold.archive.read.parts import Parts
from streamfold.errors import SettingError
from streamfold.tuples.files.exported import defused
from streamfold.tuples.profile import Profile, element_names
from streamfold.tuples.values.raw import is_number, pc, to_json, to_text


def with_durations(table: pa.Table) -> pa.Table:
    """SQL gives a duration back as an interval, which neither Parquet nor CSV holds."""
    for place, field in enumerate(table.schema):
        if pa.types.is_interval(field.type):
            cells = table[place].combine_chunks()
            absent = cells.is_null().to_numpy(zero_copy_only=False)
            parts = np.frombuffer(cells.buffers()[1] or b"", "i4,i4,i8")[cells.offset :][: len(cells)]
            months, days, nanoseconds = (parts[name].astype(np.int64) for name in ("f0", "f1", "f2"))
            if months[~absent].any():
                raise SettingError(
                    f"The column {field.name!r} has months, which have no fixed length. Cast it to text."
                )
            durations = pa.array(days * 86_400 * 10**6 + nanoseconds // 1000, pa.duration("us"), mask=absent)
            table = table.set_column(place, field.name, durations)
    return table


def write_parquet(tables: Iterator[pa.Table], file: Any) -> None:
    first = next(tables)
    coded = [field.name for field in first.schema if not pa.types.is_nested(field.type)]
    with pq.ParquetWriter(file, first.schema, compression="zstd", use_dictionary=coded) as writer:  # type: ignore
        for table in chain([first], tables):
            writer.write_table(table)


def write_csv(tables: Iterator[pa.Table], profile: Profile, file: Any) -> None:
    for number, table in enumerate(_flattened(table, profile) for table in tables):
        names = defused(pa.array(table.column_names, pa.string())).to_pylist()
        columns = [defused(column) if pa.types.is_string(column.type) else column for column in table.columns]
        pyarrow.csv.write_csv(pa.table(columns, names), file, pyarrow.csv.WriteOptions(include_header=not number))


def _flattened(table: pa.Table, profile: Profile) -> pa.Table:
    """A column for each element of a dense vector. Other nested values are written as JSON, as messages spell them."""
    names, columns = [], []
    for name, column in zip(table.column_names, table.columns, strict=True):
        own = profile.by_name.get(name)
        if own and own.role == "vector" and not own.sparse:
            lists = column.combine_chunks().cast(pa.list_(column.type.value_type))
            values = lists.flatten()
            values = values.cast(pa.float32()) if pa.types.is_float16(values.type) else values
            firsts, absent = lists.offsets.to_numpy()[:-1], lists.is_null().to_numpy(zero_copy_only=False)
            firsts = firsts - lists.offsets[0].as_py()
            names += element_names(own, profile)
            columns += [values.take(pa.array(firsts + place, mask=absent)) for place in range(own.width)]
            continue
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_binary(column.type) or pa.types.is_duration(column.type) or pa.types.is_float16(column.type):
            column = to_text(column)
        if pa.types.is_nested(column.type):
            column = pa.array([None if cell is None else to_json(cell) for cell in plain_values(column)], pa.string())
        if pa.types.is_temporal(column.type):
            column = with_ends(column)
        names.append(name)
        columns.append(column)
    return pa.table(columns, names)


def write_npy(parts: Parts, file: Any) -> None:
    layout = parts.layout
    header = {"descr": layout.dtype.str, "fortran_order": False, "shape": (parts.tuples, layout.width)}
    np.lib.format.write_array_header_1_0(file, header)
    for batch in parts.batches():
        file.write(np.ascontiguousarray(batch.features()).reshape(-1).view(np.uint8).data)


def write_svmlight(parts: Parts, file: Any, label: str | None) -> None:
    """Indices start as they did in the file that the tuples came from, or else at 1."""
    profile = parts.layout.profile
    first = next((column.first_index for column in profile.numeric if column.first_index is not None), 1)
    usual = "label" if "label" in profile.by_name and not profile.by_name["label"].numeric else None
    column = column_named(arrow.schema(parts), name) if (name := label or usual) else None
    if label and column and not is_number(column.type):
        raise SettingError(f"An svmlight label is a number, and {label!r} is not. Use Parquet or CSV.")
    wanted = pa.schema([column]) if column and is_number(column.type) else None
    for batch in parts.batches():
        features = sp.csr_array(batch.features())
        features.sort_indices()
        indices, values = (pa.array(part).cast(pa.string()) for part in (features.indices + first, features.data))
        pairs = pa.ListArray.from_arrays(
            features.indptr.astype(np.int32), pc.binary_join_element_wise(indices, values, ":")
        )
        labels = arrow.table(batch, wanted)[0].combine_chunks().cast(pa.string()).fill_null("nan") if wanted else "0"
        lines = pc.binary_join_element_wise(labels, " ", pc.binary_join(pairs, " "), "\n", "")
        file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
