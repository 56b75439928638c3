"""Arrays and matrices of small integers: what a section is made of, in memory and on disk alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, overload

import msgspec
import numpy as np
import scipy.sparse as sp

from streamfold.factors.matrices import (
    csr,
    entries,
    find,
    for_entries,
    greatest_in_rows,
    place_rows,
    scaled_rows,
    take_columns,
    with_entries,
)
from streamfold.tuples.batch import Matrix

#: Sixteen rungs to each of sixteen halvings, from 1 down; the last is 0. All are exact in binary on any machine.
LADDER = np.append(np.ldexp(1 - np.arange(255) % 16 / 32, -(np.arange(255) // 16)), 0.0)


class Packed(msgspec.Struct, frozen=True, eq=False, array_like=True):
    """A part of a section. The order of its fields is the stored format."""

    @property
    def nbytes(self) -> int:
        return sum(_held(field) for field in msgspec.structs.astuple(self))


def _held(field: Any) -> int:
    if isinstance(field, list):
        return sum(map(_held, field))
    if isinstance(field, np.ndarray) and not any(field.strides):
        return field.itemsize
    return getattr(field, "nbytes", 0)


def shared(array: np.ndarray) -> np.ndarray:
    """`array`, in the memory of one value if all of its values are the same."""
    if array.size > 1 and array.flat[0] == array.flat[-1] and (array == array.flat[0]).all():
        return np.broadcast_to(array.flat[0], array.shape)
    return array


def narrow(integers: np.ndarray) -> np.ndarray:
    """Whole numbers in the least memory that holds them."""
    least, greatest = int(integers.min(initial=0)), int(integers.max(initial=0))
    return shared(integers.astype(np.min_scalar_type(min(least, -greatest - 1) if least < 0 else greatest)))


class Magnitudes(Packed, frozen=True):
    """Numbers from 0 up in a byte each, as rungs of the ladder that hangs from `top`."""

    top: float
    rungs: np.ndarray

    @classmethod
    def above(cls, values: np.ndarray, top: float | None = None) -> Magnitudes:
        """The least rungs that are no less than `values`, as far as a given `top` allows."""
        top = float(values.max(initial=0)) if top is None else top
        return cls(top, narrow(255 - np.searchsorted((top * LADDER)[:0:-1], values)))

    def take(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return (self.top * LADDER)[self.rungs[rows]]


class Quanta(Packed, frozen=True):
    """A matrix whose every row is whole multiples of that row's step.

    It is the sum of a sparse matrix and a `block` of bytes for the rows that are cheaper so. What does not fit a byte
    stays in the sparse matrix, so one large value does not widen the rest.
    """

    steps: Magnitudes
    counts: np.ndarray
    columns: np.ndarray
    multiples: np.ndarray
    block_rows: np.ndarray
    block: np.ndarray

    @classmethod
    def of(cls, multiples: Matrix, steps: Magnitudes, rows: np.ndarray | None = None) -> Quanta:
        """Pack `multiples`: all rows of the matrix, or only its `rows`, which rise."""
        height, width = len(steps.rungs), multiples.shape[1]
        rows = np.arange(height) if rows is None else rows
        if sp.issparse(multiples):
            full, block = np.zeros(len(rows), bool), np.zeros((0, width), np.int8)
            rest = place_rows(multiples.copy(), rows, height)
            rest.eliminate_zeros()
        else:
            block = multiples.astype(np.int8)
            block *= block == multiples
            full = 3 * (block != 0).sum(axis=1, dtype=np.int32) > width
            block[~full] = 0
            stored, block = block != multiples, block[full]
            places, columns = np.divmod(np.flatnonzero(stored), width)
            rest = csr(multiples[places, columns], columns, np.bincount(rows[places], minlength=height), width)
        parts = np.diff(rest.indptr), rest.indices, rest.data, rows[full]
        return cls._narrowed(steps, parts, block)

    @classmethod
    def rounded(cls, matrix: Matrix, steps: np.ndarray, most: int, top: float | None = None) -> Quanta:
        """`matrix` to the nearest of about `steps`, or of larger ones in rows that would need over `most` of them."""
        rungs = Magnitudes.above(np.maximum(steps, greatest_in_rows(matrix) / most), top)
        scaled = scaled_rows(matrix, 1 / np.maximum(rungs.take(), 1e-300))
        return cls.of(with_entries(scaled, np.rint(entries(scaled)).astype(np.int32)), rungs)

    @classmethod
    def stacked(cls, parts: Sequence[Quanta]) -> Quanta:
        """The rows of all `parts`. Those that store anything must have one ladder."""
        top = next((part.steps.top for part in parts if part.size), 1.0)
        firsts = np.cumsum([0] + [part.shape[0] for part in parts])
        fields = [
            (part.steps.rungs, part.counts, part.columns, part.multiples, part.block_rows + first)
            for part, first in zip(parts, firsts, strict=False)
        ]
        rungs, *rest = (np.concatenate(arrays) for arrays in zip(*fields, strict=True))
        return cls._narrowed(Magnitudes(top, narrow(rungs)), rest, np.concatenate([part.block for part in parts]))

    @classmethod
    def _narrowed(cls, steps: Magnitudes, integers: Sequence[np.ndarray], block: np.ndarray) -> Quanta:
        counts, columns, multiples, block_rows = map(narrow, integers)
        return cls(steps, counts, columns, multiples, block_rows, block)

    @classmethod
    def empty(cls, height: int, width: int) -> Quanta:
        nothing = np.zeros(0, np.uint8)
        zeros = np.broadcast_to(np.uint8(0), height)
        return cls(Magnitudes(1.0, zeros), zeros, nothing, nothing, nothing, np.zeros((0, width), np.int8))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.counts), self.block.shape[1]

    @property
    def size(self) -> int:
        """How many values it stores."""
        return len(self.multiples) + self.block.size

    def only_rows(self, rows: np.ndarray) -> Quanta:
        """The matrix of just these `rows`, which rise."""
        stored = np.repeat(np.isin(np.arange(self.shape[0]), rows), self.counts)
        found, places = find(rows, self.block_rows)
        parts = self.counts[rows], self.columns[stored], self.multiples[stored], found
        return self._narrowed(Magnitudes(self.steps.top, narrow(self.steps.rungs[rows])), parts, self.block[places])

    def only_columns(self, columns: np.ndarray) -> Quanta:
        """The matrix of just these `columns`, which rise."""
        rest = take_columns(csr(self.multiples, self.columns, self.counts, self.shape[1]), columns)
        parts = np.diff(rest.indptr), rest.indices, rest.data, self.block_rows
        return self._narrowed(self.steps, parts, self.block[:, columns])

    def cleared(self, rows: np.ndarray) -> Quanta:
        """The matrix with zeros in the `rows` of a mask."""
        stored, full = np.repeat(~rows, self.counts), ~rows[self.block_rows]
        parts = self.counts * ~rows, self.columns[stored], self.multiples[stored], self.block_rows[full]
        return self._narrowed(self.steps, parts, self.block[full])

    def renumbered(self, places: np.ndarray, width: int) -> Quanta:
        """A matrix that has no block, with each column moved to its place among `width`."""
        return msgspec.structs.replace(self, columns=narrow(places[self.columns]), block=np.zeros((0, width), np.int8))

    def sparse_part(self, rows: np.ndarray) -> sp.csr_array:
        if not len(self.multiples):
            return csr(np.zeros(0), self.columns, np.zeros(len(rows), np.int32), self.shape[1])
        counts, first = self.counts.take(rows), rows.min(initial=self.shape[0])
        starts, before = np.append(0, np.cumsum(counts, dtype=np.int64)), int(self.counts[:first].sum())
        if (np.diff(rows) == 1).all():
            places = slice(before, before + starts[-1])
        else:
            ends = before + np.cumsum(self.counts[first : rows.max() + 1], dtype=np.int64).take(rows - first)
            places = np.arange(starts[-1]) + for_entries(ends - starts[1:], starts)
        data = for_entries(self.steps.take(rows), starts)
        data *= self.multiples[places]
        return csr(data, self.columns[places].astype(np.int32), counts, self.shape[1])

    def dense_part(self, rows: np.ndarray, dtype: Any = np.float64) -> tuple[np.ndarray, np.ndarray]:
        """Which of `rows` are in the block, and their values there."""
        found, places = find(rows, self.block_rows)
        return found, scaled_rows(self.block[places], self.steps.take(rows[found]).astype(dtype))

    @overload
    def matrix(self, sparse: Literal[True], rows: np.ndarray | None = None) -> sp.csr_array: ...
    @overload
    def matrix(self, sparse: bool, rows: np.ndarray | None = None) -> Matrix: ...
    def matrix(self, sparse: bool, rows: np.ndarray | None = None) -> Matrix:
        rows = np.arange(self.shape[0]) if rows is None else rows
        rest, (found, block) = self.sparse_part(rows), self.dense_part(rows)
        if sparse:
            return rest + place_rows(block, found, len(rows)) if len(found) else rest
        whole = rest.toarray()
        whole[found] += block
        return whole
