"""All of an archive's pieces at once, for the algorithms that pass over them many times."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from streamfold.mining.pieces import probe
from streamfold.mining.pieces.piece import Piece
from streamfold.mining.pieces.space import Space
from streamfold.tuples.batch import Matrix


class Dataset:
    """Its rows are those of the pieces, one after another. Sparse features that no piece uses are left out."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.pieces: list[Piece] = []
        for part, end in zip(space.parts, space.parts.starts[1:].tolist(), strict=True):
            self.pieces.append(space.held(part))
            space.parts.report(end)
        self._exact = False
        if space.layout.sparse:
            self.columns = np.unique(np.concatenate([np.arange(1), *(piece.columns for piece in self.pieces)]))
            self.pieces = [replace(p, columns=np.searchsorted(self.columns, p.columns)) for p in self.pieces]
        else:
            self.columns = np.arange(space.layout.width)
        self.width = len(self.columns)
        self.firsts = np.cumsum([0, *map(len, self.pieces)])
        self.weights = np.concatenate([np.zeros(0), *(piece.weights for piece in self.pieces)])
        #: A point among the tuples. Sums are taken about it, so that a large offset costs no precision.
        self.origin = np.zeros(self.width)
        if self.pieces and not space.layout.sparse:
            self.origin = np.median([piece.centre for piece in self.pieces], axis=0)

    def exact(self, hold: bool = False) -> Dataset:
        """The same rows with no rounding. Unless told to `hold` them, each pass reads the rounded pieces anew."""
        if not any(piece.slack for piece in self.pieces):
            return self
        other = self._copy()
        other._exact = True
        if hold:
            other.pieces = [piece for piece, _ in other.spans()]
        return other

    def coreset(self, size: int) -> tuple[Dataset, np.ndarray]:
        """About `size` rows, weighted to stand for all; and which they are. It is for sums and distances only.

        As in Bachem, Lucic and Krause's lightweight coreset, far rows are likelier, so that small far groups stay.
        """
        chances = self.weights * (0.5 / self.weights.sum() + 0.5 * self.norms / (self.weights @ self.norms or 1.0))
        chances = np.minimum(size * chances, 1.0)
        rows = np.flatnonzero(np.random.default_rng(0).random(len(chances)) < chances)
        other, shares = self._copy(), np.split(rows, np.searchsorted(rows, self.firsts[1:-1]))
        taken = zip(self.pieces, shares, self.firsts, strict=False)
        other.pieces = [piece.take(own - first) for piece, own, first in taken if len(own)]
        other.firsts, other.weights = np.cumsum([0, *map(len, other.pieces)]), self.weights[rows] / chances[rows]
        return other, rows

    def _copy(self) -> Dataset:
        """Without the cached properties."""
        other = object.__new__(Dataset)
        vars(other).update({name: value for name, value in vars(self).items() if name not in vars(Dataset)})
        return other

    def spans(self) -> Iterator[tuple[Piece, slice]]:
        return ((self._piece(place), slice(*self.firsts[place : place + 2])) for place in range(len(self.pieces)))

    def _piece(self, place: int) -> Piece:
        piece = self.pieces[place]
        return self.space.exact(self.space.parts[place]) if self._exact and piece.slack else piece

    def distances(self, vectors: np.ndarray, rough: bool = True) -> np.ndarray:
        """Each row's squared distance from each of a few `vectors`."""
        return np.concatenate([probe.distances(piece, vectors, rough=rough).all() for piece, _ in self.spans()]).clip(0)

    def nearest(self, centroids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest centroid, and its squared distance from it."""
        labels, distances = np.empty(len(self.weights), np.int32), np.empty(len(self.weights))
        for piece, span in self.spans():
            labels[span], distances[span] = probe.nearest(piece, centroids)
        return labels, distances

    @cached_property
    def norms(self) -> np.ndarray:
        """Each row's squared distance from the origin."""
        return self.distances(self.origin[None], rough=False)[:, 0]

    @cached_property
    def transposed(self) -> list[sp.csc_array]:
        """Each piece's entries, transposed and in float64, for a solver that asks for many products."""
        return [piece.matrix().astype(np.float64).T for piece in self.pieces]

    @cached_property
    def mean(self) -> np.ndarray:
        return self.origin + self.sums(np.zeros(len(self.weights), np.int64), 1)[0] / self.weights.sum()

    @cached_property
    def scatter(self) -> float:
        offset = self.mean - self.origin
        return max(float(self.weights @ self.norms - self.weights.sum() * (offset @ offset)), 0.0)

    def sums(
        self, labels: np.ndarray, count: int, rows: np.ndarray | None = None, factors: np.ndarray | None = None
    ) -> np.ndarray:
        """For each label, the sum about the origin of its `rows`, which rise, times their `factors` or weights."""
        rows = np.arange(len(labels)) if rows is None else rows
        factors = self.weights[rows] if factors is None else factors
        sums, cuts = np.zeros((count, self.width)), np.searchsorted(rows, self.firsts)
        for place in np.flatnonzero(np.diff(cuts)):
            piece, run = self._piece(int(place)), slice(*cuts[place : place + 2])
            own = piece.sums(rows[run] - self.firsts[place], labels[run], factors[run], count)
            if piece.sparse:
                sums[:, piece.columns] += own
            else:
                totals = np.bincount(labels[run], factors[run], count)
                sums += own + np.outer(totals, piece.centre - self.origin)
        return sums

    def changes(self, former: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
        """How the `sums` change as rows move from their `former` labels. Only those that move are touched."""
        moved = np.flatnonzero(labels != former)
        moves = np.column_stack([labels[moved], former[moved]]).reshape(-1)
        return self.sums(moves, count, np.repeat(moved, 2), np.outer(self.weights[moved], [1, -1]).reshape(-1))

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        order = np.argsort(rows)
        return self.origin + self.sums(order, len(rows), rows[order], np.ones(len(rows)))

    def for_tuples(self, values: np.ndarray) -> np.ndarray:
        """From a value for each row, one for each tuple."""
        if all(piece.in_order for piece in self.pieces):
            return values
        return np.concatenate(
            [piece.for_tuples(own) for piece, own in zip(self.pieces, np.split(values, self.firsts[1:-1]), strict=True)]
        )

    def for_rows(self, values: np.ndarray) -> np.ndarray:
        """From a value for each tuple, their sum for each row."""
        if all(piece.in_order for piece in self.pieces):
            return values
        shares = zip(self.pieces, np.split(values, self.space.parts.starts[1:-1]), strict=False)
        return np.concatenate([piece.for_rows(share) for piece, share in shares])

    def features(self, vectors: np.ndarray) -> Matrix:
        return self.space.unscaled(vectors, self.columns)
