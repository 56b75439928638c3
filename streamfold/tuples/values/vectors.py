"""Columns whose values are arrays, dense or sparse, as matrices."""

import struct
from collections import Counter
from collections.abc import Sequence
from itertools import chain, starmap
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from streamfold.tuples.batch import Matrix
from streamfold.tuples.limits import MAX_DENSE_WIDTH, MAX_SPARSE_WIDTH
from streamfold.tuples.profile import Column
from streamfold.tuples.values.numbers import packed, to_floats, unmarked
from streamfold.tuples.values.raw import WHOLE_LIMIT, RawColumn, is_arrow, is_matrix, to_objects

Faults = dict[int, str]

SPARSE_KEYS = ("indices", "values", "dim")


class Sparse(msgspec.Struct, gc=False):
    indices: list[Annotated[int, msgspec.Meta(ge=0, lt=MAX_SPARSE_WIDTH)]]
    values: list[float | None]
    dim: Annotated[int, msgspec.Meta(ge=0, le=MAX_SPARSE_WIDTH)] | None = None

    def __post_init__(self) -> None:
        needed = max(self.indices, default=-1) + 1
        self.dim = needed if self.dim is None else self.dim
        if len(self.indices) != len(self.values) or needed > self.dim:
            raise ValueError("it needs as many indices as values, each below dim")


def is_sparse_form(value: Any) -> bool:
    return type(value) is dict and type(value.get("indices")) is list and "values" in value


def beside_sparse(value: Any) -> dict[Any, Any]:
    """The fields of an object in the sparse form that are no part of its vector."""
    return {key: item for key, item in value.items() if key not in SPARSE_KEYS} if type(value) is dict else {}


def as_arrays(cells: RawColumn) -> RawColumn:
    """A matrix or Python objects. Arrow's text, which is how a table spells arrays, is decoded if it holds some."""
    if not is_arrow(cells) or cells.type != pa.string():
        return cells
    starts = any(value.startswith(("[", '{"')) for value in cells.drop_null()[:20].to_pylist())
    return list(map(_decoded, cells.to_pylist())) if starts else cells


def element_type(cells: RawColumn) -> str | None:
    """The type of the elements of dense arrays. None unless most of the arrays hold nothing but numbers."""
    if is_matrix(cells):
        return str(cells.dtype)
    kinds = [set(map(type, row)) - {type(None)} for row in cells[:200] if type(row) is list]
    numbers = [each for each in kinds if each <= {int, float, bool}]
    if 2 * len(numbers) < len(kinds):
        return None
    return {frozenset([int]): "int64", frozenset([bool]): "bool"}.get(frozenset().union(*numbers), "float64")


def usual_shape(cells: RawColumn) -> tuple[int, bool, float] | None:
    """The commonest width, whether it is sparse, and the share of values like that. None if most are no arrays."""
    if is_matrix(cells):
        return cells.shape[1], sp.issparse(cells), 1.0
    if is_arrow(cells):
        return None
    if not set(map(type, cells[:: len(cells) // 500 + 1])) & {list, dict, type(None)}:
        return None
    values = [value for value in cells if value is not None]
    sparse = [row.dim or 0 for row in map(_sparse, filter(is_sparse_form, values)) if isinstance(row, Sparse)]
    widths = Counter(len(value) for value in values if type(value) is list and 0 < len(value) <= MAX_DENSE_WIDTH)
    if 2 * (len(sparse) + widths.total()) <= len(values) and not (widths and len(values) < 3):
        return None
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    if len(sparse) >= count:
        return max(*sparse, 1), True, len(sparse) / len(values)
    return width, False, count / len(values)


def to_matrix(cells: RawColumn, column: Column, markers: Sequence[str] = ()) -> tuple[Matrix, Faults]:
    """The vectors in their own number type, and the rows of another shape. Sparse ones may be wider.

    An element that is no number is infinite.
    """
    if not is_matrix(cells):
        matrix, faults = (_sparse_rows if column.sparse else _dense_rows)(to_objects(cells), column.width)
    else:
        matrix, faults = _shaped(cells, column)
    if markers:
        matrix = matrix.astype(np.result_type(matrix.dtype, np.float32))
        stored_values(matrix)[:] = unmarked(stored_values(matrix), markers)
    return matrix, faults


def finite(matrix: Matrix) -> tuple[Matrix, list[int]]:
    """The matrix with NaN in place of infinities, and the rows that had one."""
    stored = stored_values(matrix)
    with np.errstate(all="ignore"):
        # A finite sum clears the whole matrix in one pass, with no copy.
        if stored.dtype.kind != "f" or (stored.dtype.itemsize > 2 and np.isfinite(stored.sum())):
            return matrix, []
    if rows := _rows_with(matrix, infinite := np.isinf(stored)):
        matrix = matrix.copy()
        stored_values(matrix)[infinite] = np.nan
    return matrix, rows


def inexact_rows(cells: RawColumn, matrix: Matrix, text: bool) -> list[int]:
    """The rows with a whole number that float64 would round; and with `text`, those that spell a number as text."""
    if is_matrix(cells):
        stored = stored_values(cells)
        if stored.dtype.kind not in "iu" or stored.dtype.itemsize < 8 or not stored.size:
            return []
        large = max(int(stored.max()), -int(stored.min())) > WHOLE_LIMIT
        return _rows_with(cells, (stored > WHOLE_LIMIT) | (stored < -WHOLE_LIMIT)) if large else []
    values = to_objects(cells)
    rows = _rows_with(matrix, np.abs(stored_values(matrix)) >= WHOLE_LIMIT)
    items = {row: values[row]["values"] if type(values[row]) is dict else values[row] for row in rows}
    rows = [row for row in rows if any(map(_may_be_rounded, items[row]))]
    if text and not _are_plain(values):
        rows += [row for row, value in enumerate(values) if type(value) is list and str in map(type, value)]
    return rows


def _may_be_rounded(item: object) -> bool:
    return type(item) is str or (type(item) is int and abs(item) > WHOLE_LIMIT)


def _are_plain(values: list[Any]) -> bool:
    try:
        sum(map(sum, filter(None, values)))
    except (TypeError, ArithmeticError):
        return False
    return True


def _rows_with(matrix: Matrix, marked: np.ndarray) -> list[int]:
    """The rows in which one of the stored values is marked."""
    if sp.issparse(matrix):
        return np.unique(np.searchsorted(matrix.indptr, np.flatnonzero(marked), "right") - 1).tolist()
    return np.flatnonzero(marked.any(axis=1)).tolist() if marked.any() else []


def _shaped(matrix: Matrix, column: Column) -> tuple[Matrix, Faults]:
    length, width = matrix.shape
    if column.sparse and (sp.issparse(matrix) or width <= column.width):
        return sp.csr_array(matrix.astype(np.float32) if matrix.dtype == np.float16 else matrix), {}
    if sp.issparse(matrix):
        beyond = _rows_with(matrix, matrix.indices >= column.width)
        matrix = matrix.copy()
        matrix.resize(length, column.width)
        return matrix.toarray(), dict.fromkeys(beyond, f"is wider than the stream's {column.width} numbers")
    if width == column.width:
        return matrix, {}
    nothing = sp.csr_array((length, 1)) if column.sparse else np.full((length, column.width), np.nan, np.float32)
    return nothing, dict.fromkeys(range(length), _wrong_width(width, column.width))


def _dense_rows(values: list[Any], width: int) -> tuple[np.ndarray, Faults]:
    if set(map(type, values)) == {list}:
        try:
            return np.frombuffer(b"".join(starmap(struct.Struct(f"{width}d").pack, values))).reshape(-1, width), {}
        except (struct.error, OverflowError):
            pass
    matrix, faults, irregular = np.full((len(values), width), np.nan), {}, []
    for row, value in enumerate(values):
        if is_sparse_form(value):
            sparse, fault = _sparse_rows([value], width)
            if not fault and sparse.shape[1] > width:
                fault = {0: _wrong_width(sparse.shape[1], width)}
            faults |= {row: fault[0]} if fault else {}
            matrix[row] = np.nan if fault else sparse.toarray()
        elif type(value) is not list:
            faults |= {} if value is None else {row: "is not an array"}
        elif len(value) != width:
            faults[row] = _wrong_width(len(value), width)
        elif (numbers := packed(value)) is not None:
            matrix[row] = numbers
        else:
            irregular.append(row)
    if irregular:
        matrix[irregular] = to_floats([item for row in irregular for item in values[row]]).reshape(-1, width)
    return matrix, faults


def _sparse_rows(values: list[Any], width: int) -> tuple[sp.csr_array, Faults]:
    rows, faults = [], {}
    for row, value in enumerate(values):
        if type(value) is list and len(value) == width:
            value = {"indices": list(range(width)), "values": value}
        sparse = Sparse([], []) if value is None else _sparse(value)
        if isinstance(sparse, str):
            faults[row], sparse = _wrong_width(len(value), width) if type(value) is list else sparse, Sparse([], [])
        rows.append(sparse)
    starts = np.cumsum([0, *(len(row.indices) for row in rows)], dtype=np.int32)
    indices = np.fromiter(chain.from_iterable(row.indices for row in rows), np.int32, starts[-1])
    data = to_floats(list(chain.from_iterable(row.values for row in rows)))
    shape = len(rows), max([width, *(row.dim or 0 for row in rows)])
    return canonical(sp.csr_array((data, indices, starts), shape)), faults


def stored_values(matrix: Matrix) -> np.ndarray:
    return matrix.data if sp.issparse(matrix) else matrix


def canonical(matrix: sp.csr_array) -> sp.csr_array:
    """CSR with sorted indices, none twice and no stored zero, so that equal tuples are stored alike."""
    matrix = sp.csr_array(matrix)
    if matrix.has_canonical_format and matrix.data.all():
        return matrix
    matrix = matrix.copy()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _sparse(value: Any) -> Sparse | str:
    try:
        return msgspec.convert(value, Sparse, strict=False)
    except (msgspec.ValidationError, OverflowError) as error:
        return f"is not a sparse vector of up to {MAX_SPARSE_WIDTH:,} columns ({str(error).replace('`', '')})"


def _decoded(value: Any) -> Any:
    if type(value) is str and value.startswith(("[", '{"')):
        try:
            return msgspec.json.decode(value)
        except (ValueError, msgspec.DecodeError, RecursionError):
            pass
    return value


def _wrong_width(width: int, wanted: int) -> str:
    return f"has {width:,} numbers, but the stream's tuples have {wanted:,}"
