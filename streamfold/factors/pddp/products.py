"""Products of some rows of a matrix with a vector, for kernels that must treat dense and sparse rows alike."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from streamfold.kernels import kernel, summing_kernel
from streamfold.tuples.batch import Matrix


def contiguous(array: np.ndarray, dtype: Any) -> np.ndarray:
    """`array` in the one form that the kernels are compiled for."""
    return np.require(array, dtype, ["C", "W"])


class Rows(NamedTuple):
    """The sum of a CSR matrix and a dense block that some rows have a place in."""

    starts: np.ndarray
    columns: np.ndarray
    data: np.ndarray
    #: Each row's place in the block, or -1.
    places: np.ndarray
    block: np.ndarray

    @classmethod
    def of(cls, matrix: Matrix, block_rows: np.ndarray | None = None, block: np.ndarray | None = None) -> "Rows":
        """A dense or CSR `matrix`; to a CSR one, `block` is added at `block_rows`."""
        height, width = matrix.shape
        if not sp.issparse(matrix):
            return cls.of(sp.csr_array((height, width), dtype=np.float32), np.arange(height), matrix)
        places = np.full(height, -1, np.int32)
        if block is None:
            block = np.zeros((0, width))
        else:
            places[block_rows] = np.arange(len(block))
        # Unsigned indices spare the kernels numba's check for negative ones.
        starts, columns = (contiguous(part, np.int32).view(np.uint32) for part in (matrix.indptr, matrix.indices))
        return cls(starts, columns, contiguous(matrix.data, "f4"), places, contiguous(block, "f4"))


@summing_kernel
def project(rows: Rows, members: np.ndarray, vector: np.ndarray, out: np.ndarray, keep: float) -> None:
    """out[i] = keep × out[i] + rows[i] · vector, for each i of `members`."""
    starts, columns, data, places, block = rows
    for row in members:
        total = out[row] if keep else 0.0
        for entry in range(starts[row], starts[row + 1]):
            total += data[entry] * vector[columns[entry]]
        place = places[row]
        if place >= 0:
            for column in range(block.shape[1]):
                total += block[np.uint32(place), column] * vector[column]
        out[row] = total


@summing_kernel
def accumulate(rows: Rows, members: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    """out += factors[i] × rows[i], for each i of `members`."""
    starts, columns, data, places, block = rows
    for row in members:
        factor, place = factors[row], places[row]
        for entry in range(starts[row], starts[row + 1]):
            out[columns[entry]] += factor * data[entry]
        if place >= 0:
            for column in range(block.shape[1]):
                out[column] += factor * block[np.uint32(place), column]


@kernel
def touch(rows: Rows, members: np.ndarray, touched: np.ndarray, found: np.ndarray, count: int) -> int:
    """Append to the first `count` of `found` the columns that `members` use and that are not yet `touched`."""
    starts, columns, _, _, block = rows
    if len(block):
        for column in range(len(touched)):
            found[column], touched[column] = column, True
        return len(touched)
    for row in members:
        if count == len(touched):
            break
        for entry in range(starts[row], starts[row + 1]):
            column = columns[entry]
            if not touched[column]:
                found[count], touched[column] = column, True
                count += 1
    return count
