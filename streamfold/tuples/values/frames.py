"""Records from data frames and Arrow tables."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress
from typing import Any

import msgspec
import pyarrow as pa

from streamfold.errors import InputError
from streamfold.tuples.limits import CHUNK_CELLS, MAX_CATEGORIES, MAX_DENSE_WIDTH
from streamfold.tuples.profile import VECTOR, Levels
from streamfold.tuples.records import Hints, Records
from streamfold.tuples.values.lists import list_shape
from streamfold.tuples.values.nesting import hold_maps
from streamfold.tuples.values.raw import RawColumn, is_number, pc, present, to_text
from streamfold.tuples.values.vectors import SPARSE_KEYS


def from_frame(frame: Any) -> Iterator[Records]:
    """A pandas, polars or Arrow table, or anything else that Arrow can stream."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(frame, pandas.DataFrame | pandas.Series):
        return _from_pandas(pandas.DataFrame(frame))
    if isinstance(frame, pa.RecordBatch):
        return from_arrow([frame])
    _check_polars(frame)
    try:
        return from_arrow(
            _large_batches(frame) if isinstance(frame, pa.Table) else pa.RecordBatchReader.from_stream(frame)
        )
    except pa.ArrowInvalid:
        return from_frame(pa.table({getattr(frame, "name", None) or VECTOR: pa.chunked_array(frame)}))


def _check_polars(frame: Any) -> None:
    """Arrow has no type for its widest integers, and of its objects would get the addresses."""
    polars = sys.modules.get("polars")
    if polars and isinstance(frame, polars.DataFrame | polars.Series):
        for name, kind in polars.DataFrame(frame).schema.items():
            if re.search(r"^Object$|Int128", str(kind)):
                raise InputError(f"Cannot read the column {name!r} of type {kind}. Convert it to Decimal or String.")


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


def unique_names(names: Sequence[Any]) -> list[str]:
    """Trimmed names. A column with none is named by its position, and a repeated one gets .1, .2, ..."""
    found: dict[str, int] = {}  # with the last suffix that each has given out
    for at, name in enumerate(names):
        name = candidate = str(name).strip() or str(at)
        while candidate in found:
            found[name] += 1
            candidate = f"{name}.{found[name]}"
        found[candidate] = 0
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


def from_column(column: Any) -> Any:
    """A column of pandas, polars or Arrow as one Arrow array, or as objects."""
    if hasattr(column, "iloc"):
        return _from_series(column)
    _check_polars(column)
    return column if isinstance(column, pa.Array) else pa.chunked_array(column).combine_chunks()


def _from_series(series: Any) -> Any:
    """Objects stay objects where Arrow would change one to suit the others, or give each key of a map a column."""

    def objects() -> list[Any]:
        return [None if absent else value for value, absent in zip(series.tolist(), series.isna(), strict=True)]

    series = series.dt.to_timestamp() if str(series.dtype).startswith("period") else series
    untyped = series.dtype == object
    if untyped and dict in map(type, series.to_numpy()) and hold_maps(series.tolist()):
        return objects()
    try:
        array = pa.array(series.sparse.to_dense() if hasattr(series, "sparse") else series)
    except UnicodeEncodeError as error:
        raise InputError(f"The column {series.name!r} holds {error.object[:40]!r}, which is not valid text.") from None
    except (pa.ArrowException, OverflowError, TypeError):
        return objects()
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return objects() if untyped and not _holds(array, series.to_numpy()) else array


def _holds(array: Any, values: Iterable[Any]) -> bool:
    """Whether the type that Arrow has guessed leaves the values as they are, also inside lists and dicts."""
    listed = pa.types.is_list(array.type)
    if _is_text(array.type) or (listed and is_number(array.type.value_type)):
        return True
    values, array = list(compress(values, present(array))), array.drop_null()
    if listed:
        return _holds(array.flatten(), chain.from_iterable(values))
    if pa.types.is_struct(array.type):
        fields = zip(array.type, array.flatten(), strict=True)
        dicts = all(isinstance(value, dict) for value in values)
        return dicts and all(_holds(inner, [value.get(field.name) for value in values]) for field, inner in fields)
    return array.to_pylist() == values


def _table(length: int, names: Sequence[str], arrays: Sequence[Any]) -> Records:
    leaves = list(_leaves(unique_names(names), arrays))
    columns = dict(zip(unique_names([name for name, _ in leaves]), (array for _, array in leaves), strict=True))
    levels = {name: _levels(array) for name, array in columns.items() if isinstance(array, pa.DictionaryArray)}
    shapes = ((name, list_shape(array.type)) for name, array in columns.items() if isinstance(array, pa.Array))
    lists = {name: shape for name, shape in shapes if shape}
    cells = {name: _cells_of(name, array) if isinstance(array, pa.Array) else array for name, array in columns.items()}
    return Records(length, cells, hints=Hints(typed=True, levels=levels, lists=lists))


def _cells_of(name: str, array: pa.Array) -> RawColumn:
    try:
        return plain_cells(array)
    except OverflowError:
        raise InputError(f"A list in the column {name!r} holds a time that is too far off. Cast it to int64.") from None


def _levels(array: pa.DictionaryArray) -> Levels:
    values = tuple(to_text(plain_cells(array.dictionary[: MAX_CATEGORIES + 1])).drop_null().to_pylist())
    return msgspec.convert({"ordered": array.type.ordered, "index": str(array.type.index_type)}, Levels).holding(values)


def _leaves(names: Sequence[str], arrays: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """The columns, with the fields of structs under dotted names."""
    for name, array in zip(names, arrays, strict=True):
        fields = [field.name for field in array.type] if isinstance(array, pa.StructArray) else []
        sparse = {"indices", "values"} <= set(fields)
        if sparse or not fields:
            yield name, array
        for field, inner in zip(fields, array.flatten() if fields else (), strict=True):
            if not (sparse and field in SPARSE_KEYS):
                yield from _leaves([f"{name}.{field}"], [inner])


def plain_cells(array: Any) -> RawColumn:
    """Single values in their own type, though with one layout for text and one for bytes; a matrix; or objects."""
    kind, types = array.type, pa.types
    if types.is_dictionary(kind):
        values = array.dictionary.cast(pa.string()) if _is_text(kind.value_type) else array.dictionary
        return plain_cells(values.take(array.indices))
    if isinstance(array, pa.ExtensionArray) and not types.is_fixed_size_binary(kind.storage_type):
        return plain_cells(array.storage)
    if _is_text(kind) or types.is_null(kind):
        return array.cast(pa.string())
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(kind):
        return array.cast(pa.binary())
    if types.is_decimal(kind):
        return array if kind.bit_width >= 128 else array.cast(pa.decimal128(kind.precision, kind.scale))
    if is_number(kind) or types.is_boolean(kind) or (types.is_temporal(kind) and not types.is_interval(kind)):
        return array
    listed = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    if listed and is_number(kind.value_type) and not array.null_count:
        lengths, items = pc.min_max(pc.list_value_length(array)).as_py(), array.flatten()
        if not items.null_count and 0 < (lengths["min"] or 0) == lengths["max"] <= MAX_DENSE_WIDTH:
            return items.to_numpy().reshape(len(array), -1)
    return array.to_pylist() if types.is_nested(kind) else to_text(array.to_pylist())


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())
