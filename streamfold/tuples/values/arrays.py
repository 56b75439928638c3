"""Records from numpy's arrays and scipy's matrices."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from streamfold.errors import InputError
from streamfold.tuples.batch import Matrix, SameKind
from streamfold.tuples.limits import CHUNK_CELLS, MAX_DENSE_WIDTH, MAX_SPARSE_WIDTH
from streamfold.tuples.profile import VECTOR
from streamfold.tuples.records import Hints, Records
from streamfold.tuples.values.frames import plain_cells
from streamfold.tuples.values.nesting import Fields
from streamfold.tuples.values.own_records import from_python
from streamfold.tuples.values.raw import RawColumn
from streamfold.tuples.values.vectors import canonical


def from_array(array: Matrix) -> Iterator[Records]:
    """Rows are tuples. One that needs no conversion is cut into few, large views."""
    if not sp.issparse(array):
        if array.dtype.names:
            yield from from_columns({name: array[name] for name in array.dtype.names})
            return
        array = _unmasked(array)
    array = array.reshape(-1, 1) if array.ndim == 1 else array
    if not sp.issparse(array) and array.ndim == 2 and array.dtype.kind in "OUS":
        yield from from_python(_objects(array), Fields())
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


def _unmasked(array: np.ndarray) -> np.ndarray:
    if np.ma.is_masked(array) and array.dtype.kind in "biuf":
        array = np.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan)
    return np.asarray(array)


def _objects(array: np.ndarray) -> list[Any]:
    """Bytes are text, if they all can be."""
    with suppress(UnicodeDecodeError):
        array = np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array
    return (array.astype(str) if array.dtype.kind == "c" else array).tolist()


def check_matrix(shape: tuple[int, ...], dtype: np.dtype, sparse: bool) -> None:
    if len(shape) != 2 or not shape[1]:
        raise InputError(f"Tuples must be the rows of a two-dimensional array, and its shape is {shape}.")
    if dtype.kind not in "biuf":
        raise InputError(f"An array of {dtype} cannot be read: tuples are real numbers.")
    if shape[1] > (widest := MAX_SPARSE_WIDTH if sparse else MAX_DENSE_WIDTH):
        raise InputError(f"The tuples have {shape[1]:,} numbers each, and the limit is {widest:,}.")


def as_matrix(matrix: SameKind) -> SameKind:
    """In a number type that Arrow has too, in this machine's byte order."""
    if matrix.dtype.itemsize > 8 or not matrix.dtype.isnative:
        with np.errstate(over="ignore"):
            matrix = matrix.astype(np.float64 if matrix.dtype.itemsize > 8 else matrix.dtype.newbyteorder("="))
    return cast(SameKind, canonical(matrix)) if sp.issparse(matrix) else matrix


def from_columns(arrays: dict[str, Any]) -> Iterator[Records]:
    """Named arrays of one length, numpy's or Arrow's. A matrix among them is a vector column."""
    if len(lengths := {len(array) for array in arrays.values()}) != 1:
        raise InputError(f"The columns {', '.join(arrays)} differ in length.")
    width = sum(array[:1].size or 1 if isinstance(array, np.ndarray) else 1 for array in arrays.values())
    length, step = lengths.pop(), max(CHUNK_CELLS // width, 1)
    for start in range(0, length, step):
        parts = ((name, array[start : start + step]) for name, array in arrays.items())
        columns = {
            name: from_numpy(part) if isinstance(part, np.ndarray) else plain_cells(part) for name, part in parts
        }
        yield Records(min(step, length - start), columns, hints=Hints(typed=True))


def from_numpy(array: np.ndarray, missing: np.ndarray | None = None) -> RawColumn:
    """One column."""
    if array.ndim > 1:
        check_matrix(array.shape, array.dtype, sparse=False)
        return as_matrix(_unmasked(array))
    if array.dtype.kind in "OUSc":
        return _objects(array)
    unit = np.datetime_data(array.dtype)[0] if array.dtype.kind in "Mm" else None
    if array.dtype.kind == "V" or unit in ("ps", "fs", "as"):
        raise InputError(f"A column of {array.dtype} cannot be read. Convert it to numbers, text or nanoseconds.")
    if unit:
        # Arrow has only these units, and would take steps of 10 ms for milliseconds.
        array = array.astype(f"{array.dtype.kind}8[{unit if unit in ('ms', 'us', 'ns') else 's'}]", copy=False)
    return plain_cells(pa.array(as_matrix(array), mask=missing))
