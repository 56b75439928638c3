"""A piece: a section's distinct tuples in the form in which they are mined. All algorithms but PDDP work on this.

In the archive's scaled units, a row is  centre + entries · [centroids; identity] + step × block row × scales.
The entries are thus its loadings, and then its residual and its categories, as loadings on unit centroids.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from streamfold.factors.matrices import blocks, dense, squared_norms, take_columns
from streamfold.mining import loops
from streamfold.mining.loops import Entries
from streamfold.tuples.batch import Matrix

#: Scores are made in runs of about so many, which stay in the processor's cache.
_SCORES = 1 << 16
#: The most numbers in a table of centroids against vectors.
_TABLE = 1 << 20


@dataclass(frozen=True, eq=False)
class Piece:
    #: The features that it uses, which rise: all, unless they are sparse. Everything below is in these columns.
    columns: np.ndarray
    #: Zero for sparse data.
    centre: np.ndarray
    #: Dense centroids and the block stop short of the categories' columns.
    centroids: Matrix
    entries: Entries
    #: The dense residuals of the first rows. Quantised ones are the section's own bytes.
    block: np.ndarray
    steps: np.ndarray
    scales: np.ndarray
    #: Each row's squared distance from the centre.
    norms: np.ndarray
    #: The tuples of row i are `members[firsts[i] : firsts[i + 1]]`.
    firsts: np.ndarray
    members: np.ndarray
    #: Whether rounding, in a score or in `reconstruct`, may exceed the distance between neighbours.
    delicate: bool

    def __len__(self) -> int:
        return len(self.firsts) - 1

    @property
    def nbytes(self) -> int:
        C = self.centroids
        centroids = (C.data, C.indices, C.indptr) if self.sparse else (C,)
        small = self.columns, self.centre, self.steps, self.scales, self.norms, self.firsts, self.members
        return sum(array.nbytes for array in (*centroids, *self.entries, self.block, *small))

    @property
    def sparse(self) -> bool:
        return not isinstance(self.centroids, np.ndarray)

    @property
    def unfactored(self) -> bool:
        """Whether the block is the bulk of the work, which BLAS then does in float32 where that is allowed."""
        return 4 * len(self.block) > len(self) and self.block.dtype != np.float64

    @property
    def rows(self) -> np.ndarray:
        return np.arange(len(self))

    @property
    def weights(self) -> np.ndarray:
        """How many tuples each row stands for."""
        return np.diff(self.firsts).astype(np.float64)

    @property
    def most_vectors(self) -> int:
        """How many vectors to give a `Probe` at once."""
        return int(
            np.clip(_TABLE // (self.centroids.shape[0] + (0 if self.sparse else len(self.columns)) + 1), 64, 256)
        )

    def for_tuples(self, values: np.ndarray) -> np.ndarray:
        """From a value for each row, one for each tuple."""
        spread = np.empty((len(self.members), *values.shape[1:]), values.dtype)
        spread[self.members] = values if len(values) == len(spread) else np.repeat(values, np.diff(self.firsts), axis=0)
        return spread

    def tuples_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tuples of `rows`, after the place of each one's row among them."""
        ends = self.firsts[rows + 1].astype(np.int64)
        copies = ends - self.firsts[rows]
        places = np.repeat(np.arange(len(rows)), copies)
        return places, self.members[np.arange(len(places)) + (ends - np.cumsum(copies))[places]].astype(np.int64)

    def matrix(self) -> Matrix:
        """The entries, for scipy."""
        starts, picks, weights = self.entries
        shape = len(self), self.centroids.shape[0] + len(self.columns)
        return sp.csr_array((weights, picks.astype(np.int32), starts.astype(np.int32)), shape=shape)

    def formed(self, rows: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """The `rows`, less the centre, as a dense array."""
        if self.sparse:
            return self.sums(rows, np.arange(len(rows)), np.ones(len(rows)), len(rows)).astype(dtype)
        out = np.empty((len(rows), len(self.columns)), dtype)
        loops.form(self.entries, rows, self.centroids, self.block, self.steps, self.scales, out)
        return out

    def sums(self, rows: np.ndarray, labels: np.ndarray, factors: np.ndarray, count: int) -> np.ndarray:
        """For each of `count` labels, the sum of its `rows`, less the centre, times their `factors`."""
        atoms, covered = self.centroids.shape[0], self.block.shape[1]
        loads, of_block = np.zeros((count, atoms + len(self.columns))), np.zeros((count, covered))
        loops.add_up(self.entries, self.block, self.steps, rows, labels.astype(np.int64), factors, loads, of_block)
        sums = loads[:, atoms:]
        sums[:, : self.centroids.shape[1]] += loads[:, :atoms] @ self.centroids
        sums[:, :covered] += of_block * self.scales
        return sums

    def distances(self, vectors: Matrix, *, rough: bool = False) -> Probe:
        """Squared distances to `vectors`, which have all features. `rough` allows float32, as the peers use."""
        if self.sparse:
            return Probe(self, -2 * take_columns(vectors, self.columns), self.norms, squared_norms(vectors), rough)
        offsets = vectors - self.centre
        return Probe(self, -2 * offsets, self.norms, np.vecdot(offsets, offsets), rough)

    def products(self, vectors: Matrix, *, rough: bool = False) -> Probe:
        vectors = take_columns(vectors, self.columns)
        return Probe(self, vectors, np.zeros(len(self)), vectors @ self.centre, rough)


class Probe:
    """Scores of a piece's rows against some vectors: (row − centre) · vector + the row's base + the vector's shift.

    Each centroid meets each vector once, in a table. A row then costs an addition for each of its entries.
    """

    def __init__(self, piece: Piece, vectors: Matrix, bases: np.ndarray, shifts: np.ndarray, rough: bool) -> None:
        self._piece, self._bases, self._shifts = piece, bases, shifts
        self._width = vectors.shape[0]
        centroids = piece.centroids
        atoms = centroids.shape[0]
        if piece.sparse and sp.issparse(vectors):
            if self._width * len(piece.columns) > _TABLE:
                self._table = sp.vstack([centroids @ vectors.T, vectors.T], format="csr")
                return
            vectors = dense(vectors)
        self._table = np.empty((atoms + len(piece.columns), self._width))
        self._table[atoms:] = vectors.T
        if self._width == 1 and not piece.sparse:
            loops.dots(centroids, np.arange(atoms), vectors[0], self._table[:atoms, 0])
        else:
            self._table[:atoms] = centroids @ self._table[atoms : atoms + centroids.shape[1]]
        if len(piece.block):
            self._for_block = self._table[atoms : atoms + len(piece.scales)] * piece.scales[:, None]
            if rough and piece.unfactored and self._width > 1 and 1e-18 < np.abs(self._for_block).max() < 1e18:
                self._for_block = self._for_block.astype(np.float32)

    def scores(self, rows: np.ndarray | None = None) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of `rows`, which rise, or of all; each with its scores, which are good until the next run."""
        piece = self._piece
        rows = piece.rows if rows is None else rows
        runs = list(blocks(len(rows), self._width, _SCORES if self._width == 1 else self._run_cells()))
        if not isinstance(self._table, np.ndarray):
            entries = piece.matrix()
            for run in runs:
                yield run, dense(entries[rows[run]] @ self._table) + self._bases[rows[run], None] + self._shifts
            return
        space = np.empty((runs[0].stop if runs else 0, self._width))
        for run in runs:
            these, out = rows[run], space[: run.stop - run.start]
            extra = self._block_products(these)
            loops.combine(piece.entries, these, self._table, self._bases, self._shifts, piece.steps, extra, out)
            yield run, out

    def all(self, rows: np.ndarray | None = None) -> np.ndarray:
        out = np.empty((len(self._piece if rows is None else rows), self._width))
        for run, scores in self.scores(rows):
            out[run] = scores
        return out

    def _run_cells(self) -> int:
        """A run's rows of the block are widened for BLAS, and must stay in the cache too."""
        widened = len(self._piece.scales) if len(self._piece.block) else 0
        return _SCORES * self._width // max(self._width, widened // 2)

    def _block_products(self, rows: np.ndarray) -> np.ndarray:
        block = self._piece.block
        if rows[0] >= len(block):
            return np.empty((0, self._width))
        rows = rows[: rows.searchsorted(len(block))]
        if self._width == 1:
            out = np.empty((len(rows), 1))
            loops.dots(block, rows, self._for_block[:, 0], out[:, 0])
            return out
        taken = block[rows[0] : rows[-1] + 1] if rows[-1] - rows[0] < len(rows) else block[rows]
        return taken.astype(self._for_block.dtype, copy=False) @ self._for_block
