"""The block: many tuples in one msgpack message, as a dense matrix, a CSR matrix or named fields."""

from __future__ import annotations

import base64
import re
from typing import Annotated, Any, Literal, cast

import msgspec
import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from streamfold.errors import InputError
from streamfold.tuples.batch import Matrix
from streamfold.tuples.limits import MAX_BLOCK_BYTES, MAX_BLOCK_TUPLES, MAX_COLUMNS
from streamfold.tuples.profile import VECTOR
from streamfold.tuples.records import Hints, Records
from streamfold.tuples.values.arrays import as_matrix, check_matrix, from_numpy
from streamfold.tuples.values.frames import unique_names
from streamfold.tuples.values.nesting import is_too_deep
from streamfold.tuples.values.objects import Unreadable, decode_json
from streamfold.tuples.values.raw import (
    RawColumn,
    is_arrow,
    is_matrix,
    is_number,
    is_objects,
    take,
    to_json,
    to_mask,
    to_text,
)
from streamfold.tuples.values.times import UNREADABLE, to_ticks
from streamfold.tuples.values.types import named_type, type_name
from streamfold.tuples.values.vectors import Faults

Count = Annotated[int, msgspec.Meta(ge=0)]
_JSON = "json"
_DTYPE = re.compile(r"[<>|=]?([iu][1248]|f[248]|b1|[Mm]8\[[mun]?s\])|u?int(8|16|32|64)|float(16|32|64)|bool")


class Values(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Numbers of one type, row after row. With `indptr` and `indices`, which are int32, they are a CSR matrix."""

    dtype: str = ""
    data: bytearray = msgspec.field(default_factory=bytearray)
    indptr: bytearray | list[int] | None = None
    indices: bytearray | list[int] | None = None


class Field(Values, kw_only=True, omit_defaults=True):
    name: str
    #: Set for a vector.
    width: Count | None = None
    #: Set for text: `data` holds positions in this list.
    words: list[str] | None = None
    #: A bit for each tuple, the first in the lowest bit, set where the value is missing.
    missing: bytes | None = None
    zone: str | None = None
    #: The Arrow type of the values in `words` or `data`, such as decimal128(10, 2); or "json". Whole numbers are int64.
    type: str | None = None


class Block(Values, kw_only=True, omit_defaults=True):
    v: int
    shape: tuple[Count, Count]
    columns: list[str] | None = None
    fields: list[Field] | None = None
    #: Since 1970, as a list or as int64. With no `time_unit`, their size tells it.
    times: bytearray | list[int | float | str] | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    hints: Hints = Hints()


class _Outline(msgspec.Struct):
    v: msgspec.Raw
    shape: msgspec.Raw
    data: msgspec.Raw = msgspec.Raw()
    fields: msgspec.Raw = msgspec.Raw()


def is_block(message: bytes) -> bool:
    """A record that merely has a field called shape is not one."""
    if len(message) < 4096 and b"\xa5shape" not in message:
        return False
    try:
        outline = msgspec.msgpack.decode(message, type=_Outline)
    except (msgspec.DecodeError, RecursionError, ValueError):
        return False
    return bool(len(outline.data) or len(outline.fields))


def encode_block(records: Records) -> bytes:
    block = Block(v=1, shape=(records.length, len(records.columns)), hints=records.hints)
    if list(records.columns) == [VECTOR] and is_matrix(matrix := records.columns[VECTOR]):
        block = Block(v=1, shape=matrix.shape, hints=Hints(missing=records.hints.missing), **_matrix_parts(matrix))
    else:
        block.fields = [_field(name, cells) for name, cells in records.columns.items()]
    if records.times is not None:
        block.times, block.time_unit = _bytes(records.times.astype("<i8")), "us"
    return msgspec.msgpack.encode(block)


def decode_block(message: bytes) -> Records:
    """Raises InputError. Nothing is made room for until the bytes are known to bear out the declared shape."""
    if len(message) > MAX_BLOCK_BYTES:
        raise InputError(f"it is over {MAX_BLOCK_BYTES >> 20} MiB, the limit for a block")
    try:
        if (version := msgspec.msgpack.decode(msgspec.msgpack.decode(message, type=_Outline).v, type=int)) != 1:
            raise ValueError(f"it has version {version}, which needs a newer streamfold")
        return _records(msgspec.msgpack.decode(message, type=Block))
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError, pa.ArrowException) as error:
        raise InputError(f"it is not a valid block: {str(error).replace('`', '').rstrip('.')}") from None


def _records(block: Block) -> Records:
    length, width = block.shape
    if length > MAX_BLOCK_TUPLES:
        raise ValueError(f"it declares {length:,} tuples, and the limit is {MAX_BLOCK_TUPLES:,}")
    named = block.columns if block.fields is None else [field.name for field in block.fields]
    if named is not None and not 0 < len(named) == width <= MAX_COLUMNS:
        raise ValueError(f"it names {len(named):,} columns and declares {width:,}; the limit is {MAX_COLUMNS:,}")
    if block.fields is not None:
        if sum(map(_text_bytes, block.fields)) > MAX_BLOCK_BYTES:
            raise ValueError(f"its text is over {MAX_BLOCK_BYTES >> 20} MiB")
        cells = [_cells(field, length) for field in block.fields]
    elif named is None:
        cells = [_matrix(block, length, width)]
    elif block.indptr is None:
        cells = [from_numpy(column) for column in np.ascontiguousarray(_matrix(block, length, width).T)]
    else:
        raise ValueError("a CSR block cannot name its columns")
    times, faults = _times(block)
    return Records(length, dict(zip(unique_names(named or [VECTOR]), cells, strict=True)), faults, block.hints, times)


def _times(block: Block) -> tuple[np.ndarray | None, Faults]:
    if block.times is None:
        return None, {}
    given = block.times if isinstance(block.times, list) else pa.array(np.frombuffer(block.times, "<i8"))
    if len(given) != block.shape[0]:
        raise ValueError(f"it has {len(given):,} times for {block.shape[0]:,} tuples")
    times = to_ticks(given, time_format=block.time_unit)
    return times, dict.fromkeys(np.flatnonzero(times == UNREADABLE).tolist(), "its time is not a time")


def _numbers(values: Values, count: int | None = None) -> np.ndarray:
    if not _DTYPE.fullmatch(values.dtype):
        raise ValueError(f"its dtype is {values.dtype[:20]!r}, not a number type such as '<f4'")
    dtype = np.dtype(values.dtype)
    if count is not None and len(values.data) != count * dtype.itemsize:
        raise ValueError(f"its shape needs {count * dtype.itemsize:,} bytes of data, and it has {len(values.data):,}")
    return np.frombuffer(values.data, np.uint8) > 0 if dtype.kind == "b" else np.frombuffer(values.data, dtype)


def _matrix(values: Values, length: int, width: int) -> Matrix:
    data = _numbers(values, length * width if values.indptr is None else None)
    check_matrix((length, width), data.dtype, sparse=values.indptr is not None)
    if values.indptr is None:
        return as_matrix(data.reshape(length, width))
    indices, indptr = (
        np.frombuffer(part, "<i4") if isinstance(part, bytearray) else np.array(part or [], np.int32)
        for part in (values.indices, values.indptr)
    )
    if len(indptr) != length + 1 or indptr[-1] != len(data) or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(
            "its indptr must rise from 0 to the number of values, with an entry for each tuple and one more"
        )
    data = as_matrix(data).astype(np.float32 if data.dtype.itemsize < 4 else data.dtype.newbyteorder("="), copy=False)
    matrix = sp.csr_array((data, indices, indptr), (length, width))
    matrix.check_format(full_check=True)
    return as_matrix(matrix)


def _text_bytes(field: Field) -> int:
    if field.words is None:
        return 0
    codes = _numbers(field)
    if codes.dtype.kind not in "iu" or (len(codes) and not 0 <= codes.min() <= codes.max() < len(field.words)):
        raise ValueError(f"the field {field.name[:40]!r} has a code that is not among its words")
    return int(np.array([len(word.encode()) for word in field.words], np.int64)[codes].sum())


def _cells(field: Field, length: int) -> RawColumn:
    if field.width is not None:
        return _matrix(field, length, field.width)
    numbers, mask = as_matrix(_numbers(field, length)), None
    if field.missing is not None:
        mask = np.unpackbits(np.frombuffer(field.missing, np.uint8), count=length, bitorder="little").view(bool)
    if field.words is not None:
        words = _from_words(field.words, field.type)
        return words.take(pa.array(numbers, mask=mask)) if is_arrow(words) else take(words, numbers)
    array = cast(pa.Array, from_numpy(numbers, mask))
    if field.type or pa.types.is_signed_integer(array.type):
        array = _as_type(array, field.type or "int64")
    if field.zone and pa.types.is_timestamp(array.type):
        array = array.cast(pa.timestamp(array.type.unit, field.zone))
        pa.array([0], array.type).cast(pa.string())  # Fails if there is no such zone.
    return array


def _from_words(words: list[str], kind: str | None) -> RawColumn:
    if kind == _JSON:
        values = [decode_json(word.encode()) for word in words]
        if any(isinstance(value, Unreadable) or is_too_deep(value, 1) for value in values):
            raise ValueError("one of its words is not JSON, or is nested too deep")
        return values
    if kind == "binary":
        return pa.array(map(base64.b64decode, words), pa.binary())
    return _as_type(pa.array(words, pa.string()), kind or "string")


def _as_type(array: pa.Array, name: str) -> pa.Array:
    kind = named_type(name)
    if pa.types.is_date(kind) or pa.types.is_time(kind):
        array = array.cast(f"int{kind.bit_width}")
    elif not (pa.types.is_decimal(kind) or is_number(kind) or kind == pa.string()):
        raise ValueError(f"a field cannot have the type {name[:40]!r}")
    array = array.cast(kind)
    array.validate(full=True)
    return array


def _field(name: str, cells: RawColumn) -> Field:
    if is_matrix(cells):
        return Field(name=name, width=cells.shape[1], **_matrix_parts(cells))
    if is_objects(cells):
        return _filled(Field(name=name, type=_JSON), pa.array(map(to_json, cells), pa.string()))
    return _filled(Field(name=name), cells)


def _filled(field: Field, cells: pa.Array) -> Field:
    """`field`, with a column of single values in it."""
    if pa.types.is_decimal(cells.type) or pa.types.is_binary(cells.type):
        field.type, cells = type_name(cells.type), to_text(cells)
    elif pa.types.is_date(cells.type) or pa.types.is_time(cells.type):
        field.type, cells = type_name(cells.type), cells.view(f"int{cells.type.bit_width}")
    elif pa.types.is_signed_integer(cells.type) and cells.type != pa.int64():
        field.type = type_name(cells.type)
    if cells.null_count:
        field.missing = np.packbits(to_mask(cells.is_null()), bitorder="little").tobytes()
    if cells.type == pa.string():
        coded = cells.dictionary_encode()
        field.words, cells = coded.dictionary.to_pylist() or ["AA==" if field.type == "binary" else "0"], coded.indices
    elif pa.types.is_timestamp(cells.type):
        field.zone = cells.type.tz
    numbers = (cells.fill_null(pa.scalar(0).cast(cells.type)) if cells.null_count else cells).to_numpy(False)
    if numbers.dtype.kind == "i":
        numbers = numbers.astype(np.min_scalar_type(-max(-int(numbers.min()), int(numbers.max()) + 1)))
    field.dtype, field.data = numbers.dtype.str, _bytes(numbers)
    return field


def _matrix_parts(matrix: Matrix) -> dict[str, Any]:
    if not sp.issparse(matrix):
        return {"dtype": matrix.dtype.str, "data": _bytes(matrix)}
    places = {"indices": _bytes(matrix.indices.astype("<i4")), "indptr": _bytes(matrix.indptr.astype("<i4"))}
    return _matrix_parts(matrix.data) | places


def _bytes(array: np.ndarray) -> Any:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
