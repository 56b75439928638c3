"""Distances and products between a piece's rows and some vectors, without forming the rows.

Each centroid meets each vector once, in a table. A row then costs an addition for each of its entries.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from streamfold.factors.matrices import dense, squared_norms, take_columns
from streamfold.mining.pieces import loops
from streamfold.mining.pieces.piece import Piece
from streamfold.tuples.batch import Matrix

#: Scores are made in runs of about so many, which stay in the processor's cache.
_SCORES = 1 << 16
#: The most numbers in a table.
_TABLE = 1 << 20


def most_vectors(piece: Piece) -> int:
    """How many vectors to give a probe at once."""
    height = piece.centroids.shape[0] + (0 if piece.sparse else len(piece.columns))
    return min(max(_TABLE // (height + 1), 64), 256)


def distances(piece: Piece, vectors: Matrix, *, rough: bool = False) -> Probe:
    """Squared distances to `vectors`, which have all features. `rough` lets the block be taken in float32."""
    if piece.sparse:
        return Probe(piece, -2 * take_columns(vectors, piece.columns), piece.norms, squared_norms(vectors), rough)
    offsets = vectors - piece.centre
    return Probe(piece, -2 * offsets, piece.norms, np.vecdot(offsets, offsets), rough)


def nearest(piece: Piece, centroids: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centroid, and its squared distance from it."""
    labels, squares = np.empty(len(piece), np.int32), np.empty(len(piece))
    for run, scores in distances(piece, centroids, rough=True).scores():
        loops.least(scores, labels[run], squares[run])
    squares[squares < 1e-14 * piece.norms] = 0  # all rounding
    return labels, squares


def products(piece: Piece, vectors: Matrix, *, rough: bool = False) -> Probe:
    vectors = take_columns(vectors, piece.columns)
    return Probe(piece, vectors, np.zeros(len(piece)), vectors @ piece.centre, rough)


class Probe:
    """A score is (row − centre) · vector + the row's base + the vector's shift."""

    def __init__(self, piece: Piece, vectors: Matrix, bases: np.ndarray, shifts: np.ndarray, rough: bool) -> None:
        self._piece, self._bases, self._shifts, self._width = piece, bases, shifts, vectors.shape[0]
        self._products = np.empty((0, 0))
        centroids, scales = piece.centroids, piece.block.scales
        if not isinstance(vectors, np.ndarray):
            if self._width * len(piece.columns) > _TABLE:
                self._table = sp.vstack([centroids @ vectors.T, vectors.T], format="csr")
                return
            vectors = vectors.toarray()
        atoms = centroids.shape[0]
        self._table = np.empty((atoms + len(piece.columns), self._width))
        self._table[atoms:] = vectors.T
        if self._width == 1 and not piece.sparse:
            loops.dots(centroids, self._table[atoms:, 0], self._table[:atoms, 0])
        else:
            self._table[:atoms] = centroids @ self._table[atoms : atoms + centroids.shape[1]]
        if len(scales):
            self._for_block = self._table[atoms : atoms + len(scales)] * scales[:, None]
            if rough and piece.unfactored and 1e-18 < np.abs(self._for_block).max() < 1e18:
                self._for_block = self._for_block.astype(np.float32)

    def scores(self, rows: np.ndarray | None = None) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of `rows`, which rise, or of all; each with its scores, which are good until the next run."""
        piece, width = self._piece, self._width
        rows = piece.rows if rows is None else rows
        if width == 1 and rows is piece.rows and len(rows) <= _SCORES and not piece.sparse:
            yield slice(0, len(rows)), self._run(rows, np.empty((len(rows), 1)))  # the commonest case, kept short
            return
        # For several vectors, a run's rows of the block are widened for BLAS, and must stay in the cache too.
        size = min(_SCORES if width == 1 else max(_SCORES // max(width, len(piece.block.scales) // 2), 64), len(rows))
        runs = [slice(start, min(start + size, len(rows))) for start in range(0, len(rows), size or 1)]
        if not isinstance(self._table, np.ndarray):
            entries = piece.matrix()
            for run in runs:
                yield run, dense(entries[rows[run]] @ self._table) + self._bases[rows[run], None] + self._shifts
            return
        space = np.empty((size, width))
        for run in runs:
            yield run, self._run(rows[run], space[: run.stop - run.start])

    def _run(self, rows: np.ndarray, out: np.ndarray) -> np.ndarray:
        piece, extra = self._piece, self._block_products(rows)
        loops.combine(*piece.entries, rows, self._table, self._bases, self._shifts, piece.block.steps, extra, out)
        return out

    def all(self, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty((len(self._piece), self._width)) if out is None else out
        for run, scores in self.scores():
            out[run] = scores
        return out

    def _block_products(self, rows: np.ndarray) -> np.ndarray:
        block = self._piece.block.values
        if rows[0] >= len(block):
            return np.empty((0, self._width))
        rows = rows[: rows.searchsorted(len(block))]
        taken = block[rows[0] : rows[-1] + 1] if rows[-1] - rows[0] < len(rows) else block[rows]
        if self._width > 1:
            if len(self._products) < len(rows):
                self._products = np.empty((len(rows), self._width), self._for_block.dtype)
            widened = taken.astype(self._for_block.dtype, copy=False)
            return np.matmul(widened, self._for_block, self._products[: len(rows)])
        out = np.empty((len(rows), 1), self._for_block.dtype)
        loops.dots(taken, self._for_block[:, 0], out[:, 0])
        return out
