"""Pieces made from features themselves: for exact columns, whose factors are too coarse to mine, and for new records.

Such a piece has no centroids. Its numbers are a block about their centre, and its categories are entries.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from streamfold.factors.matrices import squared_norms, take_columns
from streamfold.factors.section.copies import Copies
from streamfold.kernels import summing_kernel
from streamfold.mining.pieces.loops import DenseBlock, Entries
from streamfold.mining.pieces.piece import Piece, counting, narrow_entries
from streamfold.tuples.batch import Matrix

#: Squared norms that float32 can hold, with room to spare.
_SINGLE = 1e-30, 1e30


def piece_of(numbers: Matrix, categories: sp.csr_array | None = None) -> Piece:
    """`numbers` are the first features, scaled, and may be written to. `categories` is CSR, of full width."""
    width = (numbers if categories is None else categories).shape[1]
    if sp.issparse(numbers):
        matrix = numbers if categories is None else numbers + categories
        columns, rows = np.unique(matrix.indices).astype(np.int64), matrix.shape[0]
        entries, nothing = narrow_entries(take_columns(matrix, columns), np.float64), sp.csr_array((0, len(columns)))
        order = counting(rows + 1, np.uint32), counting(rows, np.uint32)
        return Piece(
            columns,
            np.zeros(len(columns)),
            nothing,
            entries,
            DenseBlock.empty(),
            *order,
            squared_norms(matrix),
            plain=True,
        )
    numbers = np.ascontiguousarray(numbers, np.float64)
    leaders, firsts, members = _distinct(numbers, categories)
    if leaders is not None:
        numbers, categories = numbers[leaders], None if categories is None else categories[leaders]
    rows, covered = numbers.shape
    centre, norms = np.zeros(width), np.empty(rows)
    centre[:covered] = np.median(numbers[:: rows // 63 + 1], axis=0)
    _centre(numbers, centre[:covered], norms)
    entries = Entries(counting(rows + 1, np.uint32, step=0), np.zeros(0, np.uint16), np.zeros(0, np.float32))
    if categories is not None and categories.nnz:
        entries = narrow_entries(categories, np.float32)
        norms += squared_norms(categories)
        if (entries.weights == 1).all():
            entries = entries._replace(weights=counting(categories.nnz, np.float32, 1, 0))
        if np.array_equal(entries.starts, even := counting(rows + 1, np.uint32, step=categories.nnz // rows)):
            entries = entries._replace(starts=even)
    block = DenseBlock(numbers, counting(rows, np.float64, 1, 0), np.ones(covered)) if covered else DenseBlock.empty()
    return Piece(np.arange(width), centre, np.zeros((0, covered)), entries, block, firsts, members, norms, plain=True)


def rounded(piece: Piece) -> Piece:
    """The dense `piece` with a byte for each number, in steps of its row's own; or itself, if that saves little."""
    numbers = piece.block.values
    if piece.sparse or 2 * numbers.nbytes < piece.nbytes or not _SINGLE[0] < piece.norms.max() < _SINGLE[1]:
        return piece
    # A vector's elements may be far smaller than the numbers beside them.
    scales = np.abs(numbers[:: len(numbers) // 255 + 1]).mean(axis=0)
    scales = np.maximum(scales, scales.max() / 16) / scales.max() if scales.any() else np.ones(len(scales))
    values, steps, norms = np.empty(numbers.shape, np.int8), np.empty(len(numbers), np.float32), piece.norms.copy()
    _round(numbers, scales, values, steps, norms)
    slack = 0.51 * float(np.linalg.norm(scales))
    return replace(piece, block=DenseBlock(values, steps, scales), norms=norms.astype(np.float32), slack=slack)


def _distinct(numbers: np.ndarray, categories: sp.csr_array | None) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """The first tuple of each kind, or None if there are few repeats; and a piece's `firsts` and `members`."""
    tuples, kinds = len(numbers), None
    if numbers.shape[1]:
        copies, _ = Copies.of(numbers)
        kinds = copies.rows_of() if copies.rows < tuples else None
    elif categories is not None:
        kinds = np.zeros(tuples, np.int64)
    if kinds is None:
        return None, counting(tuples + 1, np.uint32), counting(tuples, np.uint32)
    if categories is not None and categories.nnz:
        keys = np.append(kinds[:, None], np.full((tuples, np.diff(categories.indptr).max()), -1), axis=1)
        rows = categories.tocoo().row
        keys[rows, 1 + np.arange(len(rows)) - categories.indptr[rows]] = categories.indices
        kinds = Copies.of(keys.astype(np.float64))[0].rows_of()
    index = np.uint16 if tuples < 1 << 16 else np.uint32
    members, firsts = np.argsort(kinds.astype(index), kind="stable"), np.append(0, np.cumsum(np.bincount(kinds)))
    return members[firsts[:-1]], firsts.astype(index), members.astype(index)


@summing_kernel
def _centre(numbers: np.ndarray, centre: np.ndarray, norms: np.ndarray) -> None:
    for row in range(len(numbers)):
        norm = 0.0
        for column in range(np.uint64(len(centre))):
            numbers[row, column] -= centre[column]
            norm += numbers[row, column] ** 2
        norms[row] = norm


@summing_kernel
def _round(numbers: np.ndarray, scales: np.ndarray, values: np.ndarray, steps: np.ndarray, norms: np.ndarray) -> None:
    """Fill `values` and `steps`, and change the `norms` to those of the rounded rows."""
    for row in range(len(numbers)):
        greatest, change = 1e-30, 0.0
        for column in range(np.uint64(len(scales))):
            greatest = max(greatest, abs(numbers[row, column]) / scales[column])
        steps[row] = greatest / 127
        for column in range(np.uint64(len(scales))):
            step = steps[row] * scales[column]
            count = np.rint(numbers[row, column] / step)
            values[row, column] = np.int8(count)
            change += (count * step) ** 2 - numbers[row, column] ** 2
        norms[row] += change
