"""A piece: a section's distinct tuples in the form in which they are mined. All algorithms but PDDP work on this.

In the archive's scaled units, a row is  centre + entries · [centroids; identity] + step × block row × scales.
The entries are thus its loadings, and then its residual and its categories, as loadings on unit centroids.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from streamfold.factors.matrices import dense, entries, place_columns, scaled_columns
from streamfold.mining.pieces import loops
from streamfold.mining.pieces.loops import DenseBlock, Entries
from streamfold.tuples.batch import Matrix, SameKind

#: Beyond this, squares overflow. A value so far out is mined as if it lay here.
FARTHEST = 1e140


@dataclass(frozen=True, eq=False)
class Piece:
    #: The features that it uses, which rise: all, unless they are sparse. Everything below is in these columns.
    columns: np.ndarray
    #: Zero for sparse data.
    centre: np.ndarray
    #: Dense centroids and the block stop short of the categories' columns.
    centroids: Matrix
    entries: Entries
    block: DenseBlock
    #: The tuples of row i are `members[firsts[i] : firsts[i + 1]]`.
    firsts: np.ndarray
    members: np.ndarray
    #: Each row's squared distance from the centre.
    norms: np.ndarray = field(default_factory=lambda: np.zeros(0))
    #: Whether rounding, in a score or in `reconstruct`, may exceed the distance between neighbours.
    delicate: bool = False
    #: Whether it was made from the features themselves, and has no centroids.
    plain: bool = False
    #: If it is a rounded copy: how far a row can be from its tuples, in steps of that row of the block.
    slack: float = 0.0
    #: How far a row can be from its reconstructed tuples, where it lacks their refinement.
    blur: float = 0.0
    #: If all that it lacks is their clipping: each feature's least and greatest value, less the centre.
    limits: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.firsts) - 1

    @property
    def nbytes(self) -> int:
        C = self.centroids
        centroids = (C.data, C.indices, C.indptr) if sp.issparse(C) else (C,)
        small = self.columns, self.centre, self.norms, self.firsts, self.members
        return sum(map(_own_bytes, (*centroids, *self.entries, *self.block, *small)))

    @cached_property
    def sparse(self) -> bool:
        return not isinstance(self.centroids, np.ndarray)

    @cached_property
    def unfactored(self) -> bool:
        """Whether quantised residuals are the bulk of the work. Float32 is far finer than their steps."""
        return 4 * len(self.block.steps) > len(self) and self.block.values.dtype == np.int8

    @cached_property
    def typical_norm(self) -> float:
        return float(np.median(self.norms[:: len(self) // 100 + 1]))

    @cached_property
    def in_order(self) -> bool:
        """Whether the rows are simply the tuples."""
        return np.array_equal(self.members, self.rows)

    @cached_property
    def rows(self) -> np.ndarray:
        return counting(len(self))

    @property
    def weights(self) -> np.ndarray:
        """How many tuples each row stands for."""
        return np.diff(self.firsts).astype(np.float64)

    def for_tuples(self, values: np.ndarray) -> np.ndarray:
        """From a value for each row, one for each tuple."""
        if self.in_order:
            return values
        spread = np.empty((len(self.members), *values.shape[1:]), values.dtype)
        spread[self.members] = np.repeat(values, np.diff(self.firsts), axis=0)
        return spread

    def for_rows(self, values: np.ndarray) -> np.ndarray:
        """From a value for each tuple, their sum for each row."""
        return values if self.in_order else np.add.reduceat(values[self.members], self.firsts[:-1], axis=0)

    def tuples_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tuples of `rows`, after the place of each one's row among them."""
        ends = self.firsts[rows + 1].astype(np.int64)
        copies = ends - self.firsts[rows]
        places = np.repeat(np.arange(len(rows)), copies)
        return places, self.members[np.arange(len(places)) + (ends - np.cumsum(copies))[places]].astype(np.int64)

    def take(self, rows: np.ndarray) -> Piece:
        """Some `rows`, which rise, each as one tuple."""
        values, steps, scales = self.block
        own = rows[rows < len(values)]
        return replace(
            self,
            entries=narrow_entries(self.matrix()[rows], self.entries.weights.dtype),
            block=DenseBlock(values[own], steps[own], scales),
            firsts=counting(len(rows) + 1, np.uint32),
            members=counting(len(rows), np.uint32),
            norms=self.norms[rows],
        )

    def tuples(self, tuples: np.ndarray, width: int) -> Matrix:
        """Some tuples of a piece that is `plain` or has `limits`, less the centre, with all `width` features."""
        rows = tuples
        if not self.in_order:
            loops.rows_of(self.firsts, self.members, tuples, rows := np.empty(len(tuples), np.int64))
        if self.limits is not None:
            return self.formed(rows).clip(*self.limits)
        return place_columns(self.matrix()[rows], self.columns, width) if self.sparse else self.formed(rows)

    def matrix(self) -> sp.csr_array:
        """The entries, for scipy."""
        starts, picks, weights = self.entries
        shape = len(self), self.centroids.shape[0] + len(self.columns)
        return sp.csr_array((weights, picks.astype(np.int32), starts.astype(np.int32)), shape=shape)

    def gram(self) -> np.ndarray:
        """The sparse centroids' products with each other."""
        centroids = self.centroids.astype(np.float64)
        return dense(centroids @ centroids.T)

    def formed(self, rows: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """The `rows`, less the centre, as a dense array."""
        if self.sparse:
            return self.sums(rows, np.arange(len(rows)), np.ones(len(rows)), len(rows)).astype(dtype)
        out = np.empty((len(rows), len(self.columns)), dtype)
        loops.form(self.entries, rows, self.centroids, self.block, out)
        return out

    def sums(self, rows: np.ndarray, labels: np.ndarray, factors: np.ndarray, count: int) -> np.ndarray:
        """For each of `count` labels, the sum of its `rows`, less the centre, times their `factors`."""
        atoms, covered = self.centroids.shape[0], len(self.block.scales)
        loads, of_block = np.zeros((count, atoms + len(self.columns))), np.zeros((count, covered))
        loops.add_up(self.entries, self.block, rows, labels.astype(np.int64, copy=False), factors, loads, of_block)
        sums = loads[:, atoms:]
        sums[:, : self.centroids.shape[1]] += loads[:, :atoms] @ self.centroids
        sums[:, :covered] += of_block * self.block.scales
        return sums


def scaled(matrix: SameKind, factors: np.ndarray) -> SameKind:
    with np.errstate(over="ignore"):
        matrix = scaled_columns(matrix, factors)
    np.clip(entries(matrix), -FARTHEST, FARTHEST, out=entries(matrix))
    return matrix


def narrow_entries(matrix: sp.csr_array, dtype: DTypeLike) -> Entries:
    picks = matrix.indices.astype(np.uint16 if matrix.shape[1] < 1 << 16 else np.uint32)
    return Entries(matrix.indptr.astype(np.uint32), picks, matrix.data.astype(dtype))


def counting(length: int, dtype: type = np.int64, first: int = 0, step: int = 1) -> np.ndarray:
    """By default 0, 1, 2 and so on. Do not write into it."""
    return _shared(1 << length.bit_length(), first, step, dtype)[:length]


class _Shared(bytearray):
    """Memory that all pieces use, and none counts as its own. It would otherwise be a third of theirs."""


@lru_cache(maxsize=16)
def _shared(length: int, first: int, step: int, dtype: type) -> np.ndarray:
    array = (first + step * np.arange(length)).astype(dtype)
    return np.ndarray(length, dtype, _Shared(array.data))


def _own_bytes(array: np.ndarray) -> int:
    return 0 if isinstance(getattr(array.base, "base", None), _Shared) else array.nbytes
