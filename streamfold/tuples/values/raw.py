"""A column as its source gave it, and its views as single values and as text.

Every view is worked out value by value. So `1`, `1.0` and `"1"` are the same whatever else is in the column, and the
result does not depend on where a stream is cut into batches.
"""

import datetime
import decimal
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute
import scipy.sparse as sp

#: An Arrow array of single values; a dense or CSR matrix of vectors; or a list or tuple of decoded objects.
RawColumn: TypeAlias = Any
#: Arrow makes its kernels at run time, so a type checker cannot see them.
pc: Any = pyarrow.compute

#: float64 holds every whole number below this.
WHOLE_LIMIT = 2**53

#: The type for a column whose values are of just these kinds.
_ARROW_TYPES = {
    frozenset([str]): pa.string(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
    frozenset([int]): pa.int64(),
    frozenset([bool]): pa.bool_(),
}


def is_objects(cells: RawColumn) -> bool:
    return isinstance(cells, list | tuple)


def is_matrix(cells: RawColumn) -> bool:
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
    return np.ones(cells.shape[0], bool) if is_matrix(cells) else to_mask(cells.is_valid())


def take(cells: RawColumn, rows: slice | np.ndarray) -> RawColumn:
    if isinstance(rows, slice) or is_matrix(cells):
        return cells[rows]
    return [cells[row] for row in rows.tolist()] if is_objects(cells) else cells.take(rows)


def to_objects(cells: RawColumn) -> list[Any]:
    if sp.issparse(cells):
        rows = map(slice, cells.indptr[:-1], cells.indptr[1:])
        width = cells.shape[1]
        return [{"indices": cells.indices[r].tolist(), "values": cells.data[r].tolist(), "dim": width} for r in rows]
    if isinstance(cells, pa.Array):
        return (to_text(cells) if pa.types.is_timestamp(cells.type) else cells).to_pylist()
    return cells.tolist() if is_matrix(cells) else list(cells)


def to_scalars(cells: RawColumn) -> pa.Array:
    """An Arrow array that loses nothing. Values of mixed kinds become text, and arrays become JSON."""
    if isinstance(cells, pa.Array):
        return cells
    values = cells if is_objects(cells) else to_objects(cells)
    kinds = set(map(type, values)) - {type(None)}
    if (kind := _ARROW_TYPES.get(frozenset(kinds))) is not None:
        try:
            return pa.array(values, kind)
        except (OverflowError, ValueError):
            pass  # A whole number is too large for the type.
    return pa.array(list(map(_spelled, values)), pa.string())


def to_text(cells: RawColumn) -> pa.Array:
    array = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else to_scalars(cells)
    if pa.types.is_floating(array.type):
        return pa.array(list(map(_spelled, array.to_pylist())), pa.string())
    return array.cast(pa.string())


def to_json(value: Any) -> str:
    return msgspec.json.encode(value, enc_hook=_encodable).decode()


def _encodable(value: Any) -> Any:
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
