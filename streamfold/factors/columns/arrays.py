"""An Arrow array of any type as a form and its series of integers, and back."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa
import zstandard

from streamfold.factors.columns.forms import (
    DictionaryForm,
    ElementsForm,
    Form,
    ListForm,
    Nested,
    NullForm,
    NumberForm,
    OpaqueForm,
    TextForm,
)
from streamfold.factors.columns.integers.series import NULL, Series, fill_holes
from streamfold.factors.columns.numbers import join_numbers, nest, nested_series, split_numbers
from streamfold.factors.columns.text import compress, distinct_text, join_text, split_text

_TEXT = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def split(column: pa.Array | pa.ChunkedArray) -> tuple[Form, list[Series]]:
    kind = column.type
    if not _supported(kind):
        return _opaque(column), []
    if column.null_count == len(column) and not pa.types.is_dictionary(kind):
        return NullForm(), []
    try:
        array = _whole(column)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowCapacityError):
        return _opaque(column), []  # too much for one array, or dictionaries that Arrow cannot unify
    if pa.types.is_dictionary(kind):
        indices, series = split_numbers(_numbers(array.indices), _marks(array.indices))
        return DictionaryForm(indices, _nest(array.dictionary)), series
    marks = _marks(array)
    if _is_text(kind):
        form, codes = split_text(array.cast(_VIEWS[kind]) if kind in _VIEWS else array, marks)
        return form, [codes]
    if pa.types.is_fixed_size_list(kind) and 0 < kind.list_size <= _most_elements(len(array)):
        flat, size = array.values.slice(array.offset * kind.list_size), kind.list_size
        places = np.arange(len(array)) * size
        parts = [split(flat.take(pa.array(places + i, mask=None if marks is None else marks > 0))) for i in range(size)]
        series = [Series(np.zeros(len(array), np.int64), marks), *(one for _, some in parts for one in some)]
        return ElementsForm([form for form, _ in parts]), series
    if _is_list(kind):
        lengths = array.value_lengths().fill_null(0).to_numpy().astype(np.int64)
        if marks is not None:
            fill_holes(lengths, marks)
        flat = array.flatten()
        transposed = pa.types.is_fixed_size_list(kind) and _steadier_down(flat, kind.list_size)
        form = ListForm(_nest(_transposed(flat, len(flat) // kind.list_size) if transposed else flat), transposed)
        return form, [Series(lengths, marks)]
    values = _numbers(array)
    if values.ndim > 1:
        if ((values[:, 1:] != values[:, :1] >> 63).any(axis=1) & (True if marks is None else marks == 0)).any():
            return _opaque(column), []
        values = values[:, 0]
    return split_numbers(values, marks)


def join(form: Form, kind: pa.DataType, size: int, series: Iterator[Series]) -> pa.Array | pa.ChunkedArray:
    match form:
        case NullForm():
            return pa.nulls(size, kind)
        case OpaqueForm():
            return pa.ipc.open_stream(zstandard.decompress(form.data)).read_all()[0]
        case NumberForm():
            values, marks = join_numbers(form, _dtype(kind), series)
            if kind.bit_width == 1:
                values = np.packbits(values, bitorder="little")
            elif kind.bit_width > 64:
                values = np.stack([values, *[values >> 63] * (kind.bit_width // 64 - 1)], axis=1)
            return pa.Array.from_buffers(kind, size, [_validity(marks), pa.py_buffer(values)])
        case TextForm():
            codes, plain = next(series), _VIEWS.get(kind, kind)
            text = pa.Array.from_buffers(plain, size, [_validity(codes.marks), *join_text(form, plain, codes)])
            return text.cast(kind) if kind in _VIEWS else text
        case DictionaryForm():
            indices, dictionary = join(form.indices, kind.index_type, size, series), _unnest(form.dictionary, kind)
            return pa.DictionaryArray.from_arrays(indices, dictionary, ordered=kind.ordered, safe=False)
        case ElementsForm():
            validity = _validity(next(series).marks)
            elements = [_whole(join(element, kind.value_type, size, series)) for element in form.elements]
            flat = _transposed(pa.concat_arrays(elements), len(elements))
            return pa.Array.from_buffers(kind, size, [validity], children=[flat])
        case ListForm():
            lengths, flat = next(series), _unnest(form.values, kind)
            present = np.ones(size, bool) if lengths.marks is None else lengths.marks != NULL
            buffers = [_validity(lengths.marks)]
            if pa.types.is_fixed_size_list(kind):
                flat, held = (
                    _transposed(flat, kind.list_size) if form.transposed else flat,
                    present.repeat(kind.list_size),
                )
                flat = flat if present.all() else flat.take(pa.array(np.cumsum(held) - 1, mask=~held))
            else:
                offsets = np.append(0, np.cumsum(lengths.values * present))
                buffers.append(pa.py_buffer(offsets if pa.types.is_large_list(kind) else offsets.astype(np.int32)))
            return pa.Array.from_buffers(kind, size, buffers, children=[flat])


def _most_elements(size: int) -> int:
    """The longest lists that get a column for each element: each costs some bytes, and some time to plan."""
    return max(16, min(size, 256), size // 32)


def _steadier_down(flat: pa.Array, width: int) -> bool:
    """Whether a number is more like the same element of the list before than like the element before it."""
    if (
        flat.null_count
        or not 0 < 4 * width <= len(flat)
        or not (pa.types.is_floating(flat.type) or pa.types.is_integer(flat.type))
    ):
        return False
    grid = _numbers(flat).reshape(-1, width)[:64].astype(np.float64)
    with np.errstate(all="ignore"):
        down, along = np.abs(grid[1:, 1:] - grid[:-1, 1:]), np.abs(grid[1:, 1:] - grid[1:, :-1])
    return bool(np.count_nonzero(down < along) > 1.2 * np.count_nonzero(along < down))


def _transposed(flat: pa.Array, rows: int) -> pa.Array:
    return flat.take(np.arange(len(flat)).reshape(rows, -1).T.ravel())


def join_coded(form: Form, kind: pa.DataType, size: int, series: Iterator[Series]) -> pa.Array | pa.ChunkedArray:
    """As `join`, but strings stay as they are stored: codes into a dictionary."""
    if not isinstance(form, TextForm) or kind != pa.string():
        return join(form, kind, size, series)
    codes = next(series)
    indices = codes.values.astype(np.int32)
    if codes.marks is not None:
        indices[codes.marks == NULL] = 0
    buffers = [_validity(codes.marks), pa.py_buffer(indices)]
    return pa.DictionaryArray.from_buffers(pa.dictionary(pa.int32(), kind), size, buffers, distinct_text(form, kind))


def _is_text(kind: pa.DataType) -> bool:
    return kind in _TEXT or kind in _VIEWS or pa.types.is_fixed_size_binary(kind)


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _supported(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _supported(kind.value_type)
    if _is_list(kind):
        return _supported(kind.value_type) and not (
            pa.types.is_dictionary(kind.value_type) or kind.value_type in _VIEWS
        )
    primitive = pa.types.is_primitive(kind) and not pa.types.is_interval(kind)
    return primitive or pa.types.is_decimal(kind) or _is_text(kind)


def _whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks or [pa.nulls(0, column.type)])


def _nest(array: pa.Array) -> Nested:
    return nest(len(array), *split(array))


def _unnest(nested: Nested, outer: pa.DataType) -> pa.Array:
    return _whole(join(nested.form, outer.value_type, nested.size, nested_series(nested)))


def _opaque(column: pa.Array | pa.ChunkedArray) -> OpaqueForm:
    sink, alone = pa.BufferOutputStream(), pa.table({"": column})
    with pa.ipc.new_stream(sink, alone.schema) as writer:
        writer.write_table(alone)
    return OpaqueForm(compress(sink.getvalue().to_pybytes()))


@lru_cache
def _dtype(kind: pa.DataType) -> np.dtype:
    letter = "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    return np.dtype(np.uint8 if kind == pa.bool_() else f"{letter}{min(kind.bit_width // 8, 8)}")


def _numbers(array: pa.Array) -> np.ndarray:
    """The stored numbers, whatever is under a null included. Wide decimals have a column for each 64 bits."""
    kind, data = array.type, array.buffers()[1] or b""
    if kind == pa.bool_():
        return _unpacked(data, array)
    limbs = max(kind.bit_width // 64, 1)
    values = np.frombuffer(data, _dtype(kind), len(array) * limbs, array.offset * kind.bit_width // 8)
    return values if limbs == 1 else values.reshape(-1, limbs)


def _unpacked(bitmap: pa.Buffer | bytes, array: pa.Array) -> np.ndarray:
    packed, skipped = np.frombuffer(bitmap, np.uint8)[array.offset // 8 :], array.offset % 8
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:]


def _marks(array: pa.Array) -> np.ndarray | None:
    return _unpacked(array.buffers()[0], array) ^ NULL if array.null_count else None


def _validity(marks: np.ndarray | None) -> pa.Buffer | None:
    return None if marks is None else pa.py_buffer(np.packbits(marks != NULL, bitorder="little"))
