"""The few operations that are spelled differently for dense and for sparse matrices."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import scipy.sparse as sp

from streamfold.kernels import kernel, summing_kernel
from streamfold.tuples.batch import Matrix, SameKind


def csr(data: np.ndarray, columns: np.ndarray, counts: np.ndarray, width: int) -> sp.csr_array:
    """A CSR matrix from its entries and how many of them each row has."""
    index = np.int32 if max(len(data), width) < 2**31 else np.int64
    starts = np.zeros(len(counts) + 1, index)
    np.cumsum(counts, dtype=index, out=starts[1:])
    return sp.csr_array((data, columns.astype(index, copy=False), starts), shape=(len(counts), width))


def with_entries(matrix: SameKind, data: np.ndarray) -> SameKind:
    """A matrix that has `data` where `matrix` has its `entries`."""
    if sp.issparse(matrix):
        return cast(SameKind, sp.csr_array((data, matrix.indices.copy(), matrix.indptr.copy()), shape=matrix.shape))
    return cast(SameKind, data.reshape(matrix.shape))


def as_type(matrix: SameKind, dtype: Any) -> SameKind:
    """`matrix`, or a copy of it in `dtype`. Unlike scipy's `astype`, it does not sort a sparse one."""
    return matrix if matrix.dtype == dtype else with_entries(matrix, entries(matrix).astype(dtype))


def entries(matrix: Matrix) -> np.ndarray:
    """The stored values, row after row."""
    return matrix.data if sp.issparse(matrix) else matrix.reshape(-1)


def row_starts(matrix: Matrix) -> np.ndarray:
    """Where each row starts among the `entries`, and where the last one ends."""
    return matrix.indptr.astype(np.int64) if sp.issparse(matrix) else np.arange(len(matrix) + 1) * matrix.shape[1]


def dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sp.issparse(matrix) else matrix


def zeros(shape: tuple[int, int], dtype: Any, sparse: bool) -> Matrix:
    return sp.csr_array(shape, dtype=dtype) if sparse else np.zeros(shape, dtype)


def for_entries(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each row's value, once for each of its entries. `np.repeat` is slower, and stops all other threads."""
    values = np.ascontiguousarray(values)
    out, words = np.empty(starts[-1], values.dtype), f"u{values.itemsize}"
    _repeat(values.view(words), starts.astype(np.int64), out.view(words))
    return out


def scaled_rows(matrix: SameKind, factors: np.ndarray) -> SameKind:
    if sp.issparse(matrix):
        return with_entries(matrix, matrix.data * for_entries(factors, matrix.indptr))
    return matrix * factors[:, None]


def scaled_columns(matrix: SameKind, factors: np.ndarray) -> SameKind:
    return with_entries(matrix, matrix.data * factors[matrix.indices]) if sp.issparse(matrix) else matrix * factors


def squared_norms(matrix: Matrix) -> np.ndarray:
    if sp.issparse(matrix):
        return with_entries(matrix, np.square(matrix.data, dtype=np.float64)).sum(axis=1)
    return np.einsum("ij,ij->i", matrix, matrix, dtype=np.float64)


def greatest_in_rows(matrix: Matrix) -> np.ndarray:
    """The greatest magnitude in each row, missing values aside."""
    greatest = np.empty(matrix.shape[0])
    _greatest(np.abs(entries(matrix), dtype=np.float64), row_starts(matrix), greatest)
    return greatest.clip(max=np.finfo(np.float64).max)


def take_columns(matrix: SameKind, columns: np.ndarray) -> SameKind:
    """The `columns`, which rise. Unlike scipy's indexing, it takes no memory for those of a million that it skips."""
    if len(columns) == matrix.shape[1]:
        return matrix
    if not sp.issparse(matrix):
        return matrix.take(columns, axis=1)
    if matrix.shape[1] <= matrix.nnz:
        places = np.searchsorted(columns, np.arange(matrix.shape[1]))[matrix.indices]
    else:
        places = np.searchsorted(columns, matrix.indices)
    taken = np.append(columns, -1)[places] == matrix.indices
    counts = np.diff(np.append(0, np.cumsum(taken))[matrix.indptr])
    return csr(matrix.data[taken], places[taken], counts, len(columns))


def place_columns(matrix: SameKind, columns: np.ndarray, width: int) -> SameKind:
    """The inverse of `take_columns`, with zeros in the other columns."""
    if len(columns) == width:
        return matrix
    if sp.issparse(matrix):
        return cast(SameKind, csr(matrix.data, columns[matrix.indices], np.diff(matrix.indptr), width))
    wide = np.zeros((len(matrix), width), matrix.dtype)
    wide[:, columns] = matrix
    return cast(SameKind, wide)


def place_rows(matrix: Matrix, rows: np.ndarray, height: int) -> sp.csr_array:
    """A CSR matrix of `height` rows, with those of `matrix` at `rows`, which rise."""
    matrix = sp.csr_array(matrix)
    counts = np.zeros(height, np.int64)
    counts[rows] = np.diff(matrix.indptr)
    return csr(matrix.data, matrix.indices, counts, matrix.shape[1])


def repeated_row(row: np.ndarray, height: int) -> sp.csr_array:
    """A CSR matrix with `row` in every row."""
    columns = np.flatnonzero(row)
    return csr(np.tile(row[columns], height), np.tile(columns, height), np.full(height, len(columns)), len(row))


def find(rows: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of `rows` are `among` these, which rise; and where they are there."""
    if not len(among):
        return rows[:0], rows[:0]
    places = np.minimum(rows if among[-1] == len(among) - 1 else np.searchsorted(among, rows), len(among) - 1)
    found = np.flatnonzero(among[places] == rows)
    return found, places[found]


def blocks(height: int, width: int, cells: int = 1 << 18) -> Iterator[slice]:
    """Runs of rows whose working arrays stay in the processor's cache."""
    size = max(64, cells // max(width, 1))
    return (slice(start, min(start + size, height)) for start in range(0, height, size))


@np.errstate(over="ignore")
def differences(matrix: Matrix, other: Matrix, scales: np.ndarray) -> tuple[Matrix, np.ndarray]:
    """(`matrix` − `other`) / `scales` as float32, and each row's squared norm. `other` may be one dense row.

    A missing value of `matrix` differs by 0. The norms are float64, and stay right where float32 overflows.
    """
    if sp.issparse(matrix):
        other = other if sp.issparse(other) else repeated_row(other[0], matrix.shape[0])
        result = scaled_columns(as_type(matrix, np.float64) - other, 1 / scales)
        result.data[np.isnan(result.data)] = 0
        return as_type(result, np.float32), squared_norms(result)
    result, norms = np.empty(matrix.shape, np.float32), np.empty(len(matrix))
    _subtract(np.ascontiguousarray(matrix), np.ascontiguousarray(other), 1 / scales, result, norms)
    return result, norms


@kernel
def _repeat(values: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(values)):
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            out[entry] = values[row]


@kernel
def _greatest(values: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        greatest = 0.0
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            greatest = values[entry] if values[entry] > greatest else greatest
        out[row] = greatest


@summing_kernel
def _subtract(matrix: np.ndarray, other: np.ndarray, factors: np.ndarray, out: np.ndarray, norms: np.ndarray) -> None:
    for row in range(len(matrix)):
        these, those, result = matrix[row], other[min(row, len(other) - 1)], out[row]
        norm = 0.0
        for column in range(len(these)):
            value = np.float64(these[column])
            difference = (value - those[column]) * factors[column]
            difference = difference if value == value else 0.0
            result[column] = difference
            norm += difference * difference
        norms[row] = norm
