"""A column as its source gave it, and its views as single values and as text.

Every view is worked out value by value. So `1`, `1.0` and `"1"` are the same whatever else is in the column, and the
result does not depend on where a stream is cut into batches.
"""

from __future__ import annotations

import datetime
import decimal
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute
import scipy.sparse as sp

if TYPE_CHECKING:
    from typing_extensions import TypeIs


class ArrowArray(Protocol):
    """What is used of a `pa.Array`. pyarrow ships no types, so a union with its own class would admit anything."""

    @property
    def type(self) -> pa.DataType: ...
    @property
    def null_count(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[pa.Scalar]: ...
    def __getitem__(self, rows: slice, /) -> ArrowArray: ...
    def take(self, rows: np.ndarray | ArrowArray, /) -> ArrowArray: ...
    def is_valid(self) -> ArrowArray: ...
    def drop_null(self) -> ArrowArray: ...
    def to_pylist(self) -> list[Any]: ...


class ChunkedArrowArray(Protocol):
    """The same for a `pa.ChunkedArray`, which is a table's column."""

    @property
    def num_chunks(self) -> int: ...
    def chunk(self, number: int, /) -> ArrowArray: ...
    def combine_chunks(self) -> pa.Array: ...


Objects: TypeAlias = list[Any] | tuple[Any, ...]
#: An Arrow array of single values; a dense or CSR matrix of vectors; or decoded objects.
RawColumn: TypeAlias = ArrowArray | np.ndarray | sp.csr_array | Objects
#: Arrow makes its kernels at run time, so a type checker cannot see them.
pc: Any = pyarrow.compute

#: float64 holds every whole number below this.
WHOLE_LIMIT = 2**53

#: It holds signed and unsigned whole numbers alike.
ANY_64_BITS = pa.decimal128(20, 0)

#: The types to try for a column whose values are of just these kinds. None leaves the choice to Arrow.
_ARROW_TYPES: dict[frozenset[type], tuple[pa.DataType | None, ...]] = {
    frozenset([str]): (pa.string(),),
    frozenset([float]): (pa.float64(),),
    frozenset([int, float]): (pa.float64(),),
    frozenset([int]): (pa.int64(), pa.uint64(), ANY_64_BITS),
    frozenset([bool]): (pa.bool_(),),
    frozenset([bytes]): (pa.binary(),),
    frozenset([decimal.Decimal]): (None,),
    frozenset([datetime.datetime]): (None,),
    frozenset([datetime.date]): (pa.date32(),),
    frozenset([datetime.timedelta]): (pa.duration("us"),),
}
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def is_arrow(cells: object) -> TypeIs[ArrowArray]:
    return isinstance(cells, pa.Array)


def is_chunked(cells: object) -> TypeIs[ChunkedArrowArray]:
    return isinstance(cells, pa.ChunkedArray)


def is_objects(cells: RawColumn) -> TypeIs[Objects]:
    return isinstance(cells, list | tuple)


def is_matrix(cells: RawColumn | None) -> TypeIs[np.ndarray | sp.csr_array]:
    return isinstance(cells, np.ndarray) or sp.issparse(cells)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def is_whole(values: np.ndarray) -> bool:
    return bool((values == np.floor(values)).all() and np.abs(values).max(initial=0) <= WHOLE_LIMIT)


def to_mask(condition: pa.Array) -> np.ndarray:
    """An Arrow condition for numpy. Null is false."""
    return (condition.fill_null(False) if condition.null_count else condition).to_numpy(zero_copy_only=False)


def present(cells: RawColumn) -> np.ndarray:
    """Which records have a value."""
    if is_objects(cells):
        return np.array([value is not None for value in cells], bool)
    if is_matrix(cells):
        return np.ones(cells.shape[0], bool)
    return to_mask(cells.is_valid()) if cells.null_count else np.ones(len(cells), bool)


def take(cells: RawColumn, rows: slice | np.ndarray) -> RawColumn:
    if isinstance(rows, slice):
        return cells[rows]
    if is_matrix(cells):
        return cells[rows]
    return [cells[row] for row in rows.tolist()] if is_objects(cells) else cells.take(rows)


def to_objects(cells: RawColumn) -> list[Any]:
    if sp.issparse(cells):
        rows = map(slice, cells.indptr[:-1], cells.indptr[1:])
        width = cells.shape[1]
        return [{"indices": cells.indices[r].tolist(), "values": cells.data[r].tolist(), "dim": width} for r in rows]
    if is_arrow(cells):
        return (to_text(cells) if pa.types.is_temporal(cells.type) else cells).to_pylist()
    return cells.tolist() if is_matrix(cells) else list(cells)


def to_scalars(cells: RawColumn) -> pa.Array:
    """An Arrow array that loses nothing. Values of mixed kinds become text, and arrays become JSON."""
    if isinstance(cells, pa.Array):
        return cells
    values = cells if is_objects(cells) else to_objects(cells)
    kinds = set(map(type, values)) - {type(None)}
    if numpys := {kind for kind in kinds if issubclass(kind, np.generic) and np.dtype(kind).kind in "biuf"}:
        values = [cast(np.generic, value).item() if type(value) in numpys else value for value in values]
        kinds = set(map(type, values)) - {type(None)}
    for kind in _ARROW_TYPES.get(frozenset(kinds), ()):
        try:
            array = pa.array(values, kind)
        except (OverflowError, ValueError, TypeError):
            continue  # A number is too large for the type.
        if kind == pa.float64() and pc.any(nan := pc.is_nan(array)).as_py():
            return pc.if_else(nan, None, array)
        return array
    return pa.array(list(map(_spelled, values)), pa.string())


def to_text(cells: RawColumn | ChunkedArrowArray) -> pa.Array:
    """A duration is its seconds, and bytes are base64."""
    array = cells.combine_chunks() if is_chunked(cells) else to_scalars(cells)
    kind = array.type
    if pa.types.is_duration(kind):
        ticks = array.view(pa.int64()).to_pylist()
        seconds = (None if tick is None else decimal.Decimal(tick).scaleb(-_DIGITS[kind.unit]) for tick in ticks)
        return pa.array([None if each is None else f"{each.normalize():f}" for each in seconds], pa.string())
    if pa.types.is_floating(kind) or pa.types.is_binary(kind):
        return pa.array(list(map(_spelled, array.to_pylist())), pa.string())
    return array.cast(pa.string())


def text_bytes(text: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bytes of all strings, and where each starts and ends in them."""
    _, offsets, data = text.buffers()
    edges = np.frombuffer(offsets or bytes(4), np.int32)[text.offset : text.offset + len(text) + 1]
    return np.frombuffer(data or b"", np.uint8), edges[:-1], edges[1:]


def to_json(value: Any) -> str:
    """Infinities and NaN are spelled as Python's own encoder spells them, since JSON has no words for them."""
    try:
        text = msgspec.json.encode(value, enc_hook=_encodable).decode()
    except TypeError:
        return repr(value)  # A map of msgpack's may have any key.
    if "null" in text:
        plain = msgspec.to_builtins(value, enc_hook=_encodable, str_keys=True)
        other = json.dumps(plain, ensure_ascii=False, separators=(",", ":"))
        return text if other.count("null") == text.count("null") else other
    return text


def _encodable(value: Any) -> Any:
    if isinstance(value, msgspec.msgpack.Ext):
        return {"type": value.code, "data": value.data}
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def _spelled(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, np.datetime64 | datetime.date):
        return None if value != value else str(value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return None if value != value else str(int(value)) if value.is_integer() and abs(value) < 2**63 else repr(value)
    return str(value) if isinstance(value, decimal.Decimal) else to_json(value).strip('"')
