"""The space in which an archive is mined, and how a section becomes a piece in it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from streamfold.archive.parts import Part, Parts
from streamfold.errors import SettingError
from streamfold.factors.matrices import (
    blocks,
    csr,
    dense,
    entries,
    find,
    place_rows,
    repeated_row,
    scaled_columns,
    take_columns,
    with_entries,
)
from streamfold.mining import loops
from streamfold.mining.loops import Entries
from streamfold.mining.piece import Piece
from streamfold.tuples.batch import Matrix

#: Exact values in up to so many columns are cheaper as entries than as a block.
_NARROW = 2
#: Beyond this, squares overflow. A value so far out is mined as if it lay here.
_FARTHEST = 1e140


class Space:
    """Each feature is divided by its archive-wide scale. The `ignored` features count for nothing."""

    def __init__(self, parts: Parts, ignored: np.ndarray | None = None) -> None:
        self.parts, self.layout = parts, parts.layout
        self._factors = self.layout.factors if ignored is None else np.where(ignored, 0.0, self.layout.factors)
        self._shared = ignored is None

    def __iter__(self) -> Iterator[tuple[int, Piece]]:
        """Each piece, after the row of its first tuple."""
        self.parts.source.require_open()
        for part, start in zip(self.parts, self.parts.starts.tolist(), strict=False):
            yield start, self.piece(part)
            self.parts.report(start + len(part))

    def piece(self, part: Part) -> Piece:
        if not self._shared:
            return self._made(part)
        return part.source.cache.get(part, "piece", lambda: self._made(part), hold=True)

    def require(self, count: int, name: str) -> None:
        """`count` of the tuples are asked for, as the argument of this `name`."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise SettingError(f"{name} cannot be {count!r}: give a whole number from 1 up.")
        if not self.parts.tuples:
            raise SettingError("There are no tuples to mine: the archive, or the selection from it, is empty.")
        if count > self.parts.tuples:
            raise SettingError(f"{name} cannot be {count:,}: there are only {self.parts.tuples:,} tuples.")
        if not self.layout.width:
            raise SettingError("The archive has no features to mine: all of its columns are kept.")

    def scaled(self, features: Matrix) -> Matrix:
        """`features` in scaled units and float64, with typical values for missing ones."""
        if sp.issparse(features) and self.layout.sparse:
            features = sp.csr_array(features, dtype=np.float64)
            features = with_entries(features, np.nan_to_num(features.data))
        else:
            features = dense(features)
            features = np.where(np.isnan(features), self.layout.typical, features)
        scaled = scaled_columns(features, self._factors)
        _bring_near(scaled)
        return scaled

    def unscaled(self, vectors: np.ndarray, columns: np.ndarray) -> Matrix:
        """Vectors in scaled units and some `columns`, as features. They are dense unless that would be huge."""
        values, width = (vectors * self.layout.scales[columns]).astype(self.layout.dtype), self.layout.width
        wide = csr(values.reshape(-1), np.tile(columns, len(values)), np.full(len(values), len(columns)), width)
        wide.eliminate_zeros()
        return wide if self.layout.sparse and len(values) * width > 1 << 25 else wide.toarray()

    def _made(self, part: Part) -> Piece:
        section, layout = part.section(), self.layout
        profile, numeric = section.profile, layout.profile.width
        approximation = None if layout.sparse else section.contents.approximation
        quantised = approximation.residuals.block_rows if approximation else np.arange(0)
        distinct, codes, firsts, members = _distinct(section.copies.rows_of(part.tuples), part.codes(), quantised)
        factored = section.factored(distinct, quantised=not len(quantised))

        # A feature that has no value in this section stays at its typical one.
        factors = self._factors.copy()
        factors[layout.absent(part.stored.summary)] = 0.0

        def scaled(matrix: Matrix) -> Matrix:
            with np.errstate(over="ignore"):
                return _bring_near(scaled_columns(layout.placed(matrix, profile, absent=0.0), factors))

        centroids = scaled(sp.csr_array(factored.centroids) if layout.sparse else factored.centroids)
        centre = dense(centroids[:1])[0] + (self._factors - factors) * layout.typical
        rest = scaled(factored.residuals)
        if codes.size:
            rest = rest + scaled_columns(layout.one_hot(codes), factors)
        block, steps, scales = np.zeros((0, 0), np.int8), np.zeros(0), np.zeros(0)
        if len(factored.block):
            if layout.sparse or len(quantised) or factored.block.any(axis=0).sum() <= _NARROW:
                rest = rest + scaled(place_rows(factored.block, factored.block_rows, len(distinct)))
            else:
                block = np.ascontiguousarray(scaled(factored.block)[:, :numeric], layout.dtype)
                steps, scales = np.ones(len(block)), np.ones(numeric)
        if approximation and len(quantised):
            found, places = find(distinct, quantised)
            columns, block = layout.places(profile)[approximation.columns], approximation.residuals.block
            block = block if np.array_equal(places, np.arange(len(block))) else block[places]
            if not np.array_equal(columns, np.arange(len(columns))):
                block, narrow = np.zeros((len(block), numeric), np.int8), block
                block[:, columns] = narrow
            steps, scales = approximation.residuals.steps.take(distinct[found]), np.zeros(block.shape[1])
            scales[columns] = approximation.scales * factors[columns]

        loadings, centroids, columns = factored.loadings[:, 1:], centroids[1:], np.arange(layout.width)
        if layout.sparse:
            if centre.any():
                loadings = sp.hstack([loadings, repeated_row(np.ones(1), len(distinct))], format="csr")
                centroids = sp.vstack([centroids, sp.csr_array(centre[None])], format="csr")
            columns = np.union1d(centroids.indices, rest.indices).astype(np.int64)
            centroids, rest, centre = (
                take_columns(centroids, columns),
                take_columns(rest, columns),
                np.zeros(len(columns)),
            )
        else:
            centroids = np.ascontiguousarray(centroids[:, :numeric])
        arrays = _entries(sp.hstack([loadings, rest], format="csr"), layout.dtype)
        piece = Piece(
            columns, centre, centroids.astype(layout.dtype), arrays, block, steps, scales, steps, firsts, members, False
        )
        norms = _norms(piece)
        rounded = layout.dtype == np.float32 and centre @ centre > 400 * np.median(norms[:1000])
        piece = replace(piece, norms=norms, delicate=bool(rounded or section.contents.exact.width))
        if piece.unfactored and self._shared:
            # Its block is the section's own, which neighbours will want again.
            part.section(hold=True)
        return piece


def _distinct(
    rows: np.ndarray, codes: np.ndarray, leading: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Tuples are alike if they share a row of the section and all `codes`. Those with the `leading` rows come first.

    Returns each kind's row and codes, and a piece's `firsts` and `members`.
    """
    later = np.ones(rows.max() + 1, bool)
    later[leading[leading < len(later)]] = False
    ranks = np.argsort(np.argsort(later, kind="stable"))
    # numpy sorts keys of 16 bits in linear time.
    keys = [key.astype(np.min_scalar_type(key.max())) for key in (*(codes - codes.min(axis=0)).T, ranks[rows])]
    members = np.lexsort(keys)
    fresh = np.zeros(len(rows) + 1, bool)
    fresh[[0, -1]] = True
    for key in keys:
        fresh[1:-1] |= np.diff(key[members]) != 0
    firsts, index = np.flatnonzero(fresh), np.uint16 if len(rows) < 1 << 16 else np.uint32
    leaders = members[firsts[:-1]]
    return rows[leaders], codes[leaders], firsts.astype(index), members.astype(index)


def _entries(matrix: Matrix, dtype: np.dtype) -> Entries:
    picks = matrix.indices.astype(np.uint16 if matrix.shape[1] < 1 << 16 else np.uint32)
    return Entries(matrix.indptr.astype(np.uint32), picks, matrix.data.astype(dtype))


def _norms(piece: Piece) -> np.ndarray:
    norms, rows = np.empty(len(piece)), piece.rows
    if piece.sparse:
        centroids = _entries(piece.centroids, piece.centroids.dtype)
        loops.sparse_norms(piece.entries, centroids, np.zeros(len(piece.columns)), norms)
        return norms
    for run in blocks(len(piece), len(piece.columns), 1 << 15):
        formed = piece.formed(rows[run])
        np.vecdot(formed, formed, out=norms[run])
    return norms


def _bring_near(matrix: Matrix) -> Matrix:
    stored = entries(matrix)
    np.clip(stored, -_FARTHEST, _FARTHEST, out=stored)
    return matrix
