"""Records from what is already in memory: arrays, sparse matrices, data frames, Arrow tables, lists and dicts."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from streamfold.errors import InputError
from streamfold.tuples.batch import Matrix
from streamfold.tuples.limits import CHUNK_CELLS, MAX_CATEGORIES, MAX_DENSE_WIDTH, MAX_SPARSE_WIDTH
from streamfold.tuples.profile import VECTOR, Levels
from streamfold.tuples.records import Hints, Records
from streamfold.tuples.values.nesting import Fields
from streamfold.tuples.values.objects import Unreadable, decode_msgpack, from_objects, uniform
from streamfold.tuples.values.raw import RawColumn, is_number, pc, to_mask, to_text
from streamfold.tuples.values.vectors import canonical


def from_array(array: Matrix) -> Iterator[Records]:
    """Rows are tuples. One that needs no conversion is cut into few, large views."""
    if not sp.issparse(array):
        if array.dtype.names:
            yield from from_columns({name: array[name] for name in array.dtype.names})
            return
        masked = np.ma.is_masked(array) and array.dtype.kind in "biuf"
        array = np.asarray(array.astype(np.result_type(array.dtype, np.float32)).filled(np.nan) if masked else array)
    array = array.reshape(-1, 1) if array.ndim == 1 else array
    if array.ndim == 2 and array.dtype.kind in "OUS":
        yield from from_python(array.astype(str).tolist() if array.dtype.kind == "S" else array.tolist(), Fields())
        return
    check_matrix(array.shape, array.dtype, sp.issparse(array))
    if sp.issparse(array):
        array = sp.csr_array(array)
    ready = isinstance(array, np.ndarray) and array.flags.carray and array.dtype in (np.float32, np.float64)
    # The size of a sparse matrix counts its stored values.
    width = array.size // max(array.shape[0], 1)
    step = int(np.clip(CHUNK_CELLS * (16 if ready else 1) // max(width, 1), 1, 1 << 20))
    for start in range(0, array.shape[0], step):
        part = as_matrix(array if step >= array.shape[0] else array[start : start + step])
        yield Records(part.shape[0], {VECTOR: part})


def check_matrix(shape: tuple[int, ...], dtype: np.dtype, sparse: bool) -> None:
    if len(shape) != 2 or not shape[1]:
        raise InputError(f"Tuples must be the rows of a two-dimensional array, and its shape is {shape}.")
    if dtype.kind not in "biuf":
        raise InputError(f"An array of {dtype} cannot be read: tuples are real numbers.")
    if shape[1] > (widest := MAX_SPARSE_WIDTH if sparse else MAX_DENSE_WIDTH):
        raise InputError(f"The tuples have {shape[1]:,} numbers each, and the limit is {widest:,}.")


def as_matrix(matrix: Matrix) -> Matrix:
    """In a number type that Arrow has too, in this machine's byte order."""
    if matrix.dtype.itemsize > 8 or not matrix.dtype.isnative:
        with np.errstate(over="ignore"):
            matrix = matrix.astype(np.float64 if matrix.dtype.itemsize > 8 else matrix.dtype.newbyteorder("="))
    return canonical(matrix) if sp.issparse(matrix) else matrix


def from_columns(arrays: dict[str, np.ndarray]) -> Iterator[Records]:
    """Named arrays of one length. A matrix among them is a vector column."""
    if len(lengths := {len(array) for array in arrays.values()}) != 1:
        raise InputError(f"The columns {', '.join(arrays)} differ in length.")
    length, step = lengths.pop(), max(CHUNK_CELLS // sum(array[:1].size or 1 for array in arrays.values()), 1)
    for start in range(0, length, step):
        columns = {name: from_numpy(array[start : start + step]) for name, array in arrays.items()}
        yield Records(min(step, length - start), columns, hints=Hints(typed=True))


def from_frame(frame: Any) -> Iterator[Records]:
    """A pandas, polars or Arrow table, or anything else that Arrow can stream."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(frame, pandas.DataFrame | pandas.Series):
        return _from_pandas(pandas.DataFrame(frame))
    if isinstance(frame, pa.RecordBatch):
        return from_arrow([frame])
    try:
        return from_arrow(
            _large_batches(frame) if isinstance(frame, pa.Table) else pa.RecordBatchReader.from_stream(frame)
        )
    except pa.ArrowInvalid:
        return from_frame(pa.table({getattr(frame, "name", None) or VECTOR: pa.chunked_array(frame)}))


def _large_batches(table: pa.Table) -> Iterator[pa.RecordBatch]:
    """Small chunks are joined, since each has a cost of its own."""
    small = table.num_columns and len(table) < 4096 * (table[0].num_chunks - 1)
    step = max(CHUNK_CELLS * 8 * len(table) // max(table.nbytes, 1), 1) if small else max(len(table), 1)
    for start in range(0, len(table), step):
        yield from (table.slice(start, step).combine_chunks() if small else table).to_batches()


def from_arrow(batches: Any) -> Iterator[Records]:
    for batch in batches:
        step = max(CHUNK_CELLS * 8 * len(batch) // max(batch.nbytes, 1), 1)
        for start in range(0, len(batch), step):
            part = batch.slice(start, step)
            yield _table(len(part), part.schema.names, part.columns)


def from_python(records: Sequence[Any], fields: Fields) -> Iterator[Records]:
    """A caller's own records go by way of msgpack, so that they are read just as their messages would be."""
    encoded: list[Any] = list(map(_encoded, records))
    same = uniform(encoded, msgspec.msgpack, fields) if Unreadable not in map(type, encoded) else None
    start = 0
    objects = (each if isinstance(each, Unreadable) else decode_msgpack(each) for each in encoded)
    for part in [same] if same else from_objects(list(objects), fields):
        columns = _with_own_types(part, records[start : start + part.length])
        yield replace(part, columns=columns, source=lambda row, start=start: (None, repr(records[start + row])))
        start += part.length


def to_msgpack(record: Any) -> bytes:
    return _encode(record._asdict() if hasattr(record, "_asdict") else record)


def plain_tuple(one: Any) -> Any:
    """A row of a data frame as a record or, if its labels are not names, as an array. Anything else as it is."""
    if not hasattr(one, "iloc") or one.ndim != 1:
        return one
    return one.to_dict() if one.index.inferred_type == "string" else one.to_numpy()


def _with_own_types(part: Records, records: Sequence[Any]) -> dict[str, RawColumn]:
    """The columns, with the caller's decimals and durations in place of the text that msgpack makes of them."""
    columns = dict(part.columns)
    for name, cells in part.columns.items():
        row = next((row for row, value in enumerate(cells) if value is not None), 0)
        if isinstance(records[row], dict) and type(records[row].get(name)) in (Decimal, timedelta):
            own = (record.get(name) if isinstance(record, dict) else None for record in records)
            pairs = zip(own, cells, strict=True)
            columns[name] = [value if type(value) in (Decimal, timedelta) else cell for value, cell in pairs]
    return columns


def unique_names(names: Sequence[Any]) -> list[str]:
    """Trimmed names. A column with none is named by its position, and a repeated one gets .1, .2, ..."""
    found: dict[str, None] = {}
    for at, name in enumerate(names):
        name = candidate = str(name).strip() or str(at)
        while candidate in found:
            suffix = int(candidate[len(name) + 1 :] or 0) + 1
            candidate = f"{name}.{suffix}"
        found[candidate] = None
    return list(found)


def _from_pandas(frame: Any) -> Iterator[Records]:
    """An index that is more than the row numbers is a column too."""
    if any(frame.index.names) or frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(allow_duplicates=True)
    names = [".".join(filter(None, map(str, name))) if type(name) is tuple else name for name in frame.columns]
    step = max(CHUNK_CELLS // max(len(names), 1), 1)
    for start in range(0, len(frame), step):
        part = frame.iloc[start : start + step]
        yield _table(len(part), names, [_from_series(series) for _, series in part.items()])


def _from_series(series: Any) -> Any:
    series = series.dt.to_timestamp() if str(series.dtype).startswith("period") else series
    try:
        array = pa.array(series.sparse.to_dense() if hasattr(series, "sparse") else series)
    except (pa.ArrowException, OverflowError, TypeError):
        return [None if absent else value for value, absent in zip(series.tolist(), series.isna(), strict=True)]
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def from_numpy(array: np.ndarray, missing: np.ndarray | None = None) -> RawColumn:
    """One column."""
    if array.ndim > 1:
        check_matrix(array.shape, array.dtype, sparse=False)
        return as_matrix(array)
    if array.dtype.kind in "OUSc":
        return (array if array.dtype.kind == "O" else array.astype(str)).tolist()
    coarse = array.dtype.kind in "Mm" and np.datetime_data(array.dtype)[0] not in ("s", "ms", "us", "ns")
    return _cells(pa.array(array.astype(f"{array.dtype.kind}8[s]") if coarse else as_matrix(array), mask=missing))


def _table(length: int, names: Sequence[str], arrays: Sequence[Any]) -> Records:
    leaves = list(_leaves(unique_names(names), arrays))
    columns = dict(zip(unique_names([name for name, _ in leaves]), (array for _, array in leaves), strict=True))
    levels = {name: _levels(array) for name, array in columns.items() if isinstance(array, pa.DictionaryArray)}
    cells = {name: _cells(array) if isinstance(array, pa.Array) else array for name, array in columns.items()}
    return Records(length, cells, hints=Hints(typed=True, levels=levels))


def _levels(array: pa.DictionaryArray) -> Levels:
    values = tuple(to_text(_cells(array.dictionary[: MAX_CATEGORIES + 1])).drop_null().to_pylist())
    return msgspec.convert({"ordered": array.type.ordered, "index": str(array.type.index_type)}, Levels).holding(values)


def _leaves(names: Sequence[str], arrays: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """The columns, with the fields of structs under dotted names."""
    for name, array in zip(names, arrays, strict=True):
        fields = [field.name for field in array.type] if isinstance(array, pa.StructArray) else []
        if fields and not {"indices", "values"} <= set(fields):
            yield from _leaves([f"{name}.{field}" for field in fields], array.flatten())
        else:
            yield name, array


def _cells(array: Any) -> RawColumn:
    """Single values in their own type, though with one layout for text and one for bytes; a matrix; or objects."""
    kind, types = array.type, pa.types
    if types.is_dictionary(kind):
        values = array.dictionary.cast(pa.string()) if _is_text(kind.value_type) else array.dictionary
        return _cells(values.take(array.indices))
    if isinstance(array, pa.ExtensionArray) and not types.is_fixed_size_binary(kind.storage_type):
        return _cells(array.storage)
    if _is_text(kind) or types.is_null(kind):
        return array.cast(pa.string())
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(kind):
        return array.cast(pa.binary())
    if types.is_decimal(kind):
        return array if kind.bit_width >= 128 else array.cast(pa.decimal128(kind.precision, kind.scale))
    if is_number(kind) or types.is_boolean(kind) or (types.is_temporal(kind) and not types.is_interval(kind)):
        return array
    listed = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    if listed and is_number(kind.value_type):
        lengths, items = pc.min_max(pc.list_value_length(array)).as_py(), array.flatten()
        # Only floats have a way to say that a value is missing.
        complete = types.is_floating(kind.value_type) or not (array.null_count or items.null_count)
        if complete and 0 < (lengths["min"] or 0) == lengths["max"] <= MAX_DENSE_WIDTH:
            rows = items.to_numpy(zero_copy_only=False).reshape(-1, lengths["max"])
            if not array.null_count:
                return rows
            matrix = np.full((len(array), rows.shape[1]), np.nan, rows.dtype)
            matrix[to_mask(array.is_valid())] = rows
            return matrix
    return array.to_pylist() if types.is_nested(kind) else to_text(array.to_pylist())


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _encoded(record: Any) -> bytes | Unreadable:
    try:
        return to_msgpack(record)
    except (TypeError, OverflowError, ValueError, RecursionError) as error:
        return Unreadable(f"it cannot be read ({error})")


def _builtin(value: Any) -> Any:
    """numpy's arrays, numbers and times, and pandas' times and missing values."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return (value.astype(np.float64) if value.dtype.itemsize > 8 else value).tolist()
    if isinstance(value, np.ndarray) and value.dtype.kind in "OUS":
        return value.tolist()
    if str(value) in ("NaT", "<NA>"):
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if type(value).__str__ is object.__str__ and not hasattr(value, "dtype"):
        raise TypeError(f"{type(value).__name__} is not a number, a string, a time or an array")
    return value.isoformat() if isinstance(value, datetime) else str(value)


_encode = msgspec.msgpack.Encoder(enc_hook=_builtin).encode
