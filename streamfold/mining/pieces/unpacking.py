"""From a section to a piece, in the archive's layout and scaled units."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from streamfold.archive.read.layout import Layout
from streamfold.archive.read.parts import Part
from streamfold.factors.matrices import (
    blocks,
    csr,
    dense,
    find,
    place_rows,
    repeated_row,
    take_columns,
)
from streamfold.factors.section.approximated import Approximated
from streamfold.factors.section.approximation import Approximation
from streamfold.mining.pieces import loops
from streamfold.mining.pieces.loops import DenseBlock
from streamfold.mining.pieces.piece import Piece, narrow_entries, scaled
from streamfold.tuples.batch import SameKind

#: Exact values in up to so many columns are cheaper as entries than as a block.
_NARROW = 2
#: Up to so many sparse centroids, norms come from their Gram matrix.
_FEW_CENTROIDS = 1024


def is_factored(part: Part) -> bool:
    """Whether the section's factors and residuals are all that there is to its features."""
    return bool(part.stored.summary.bounds and part.section().approximated and not part.section().exact)


def unpack(part: Part, factors: np.ndarray) -> Piece:
    """`factors` take each feature to scaled units."""
    section, layout = part.section().approximated, part.source.layout
    assert section is not None
    approximation = section.contents.approximation
    quantised = approximation if len(approximation.residuals.block) and not layout.sparse else None
    distinct, codes, firsts, members = _distinct(section, part.tuples, part.codes())
    refinements, left = section.refinements(distinct)
    factored = section.factored(distinct, quantised=not quantised).plus(refinements)
    # A number that has no value in this section stays at its typical one.
    absent, present = layout.absent(part.stored.summary), factors
    typical = csr(layout.typical[absent] * factors[absent], absent, np.array([len(absent)]), layout.width)
    if len(absent):
        present = factors.copy()
        present[absent] = 0.0

    def placed(matrix: SameKind) -> SameKind:
        return scaled(layout.placed(matrix, section.profile, absent=0.0), present)

    centroids = placed(sp.csr_array(factored.centroids) if layout.sparse else factored.centroids)
    centre, centroids, loadings = centroids[:1] + typical, centroids[1:], factored.loadings[:, 1:]
    rest = placed(factored.residuals)
    if codes.size:
        rest = rest + scaled(layout.one_hot(codes), present)
    block = DenseBlock.empty()
    if quantised:
        block = _quantised(quantised, distinct, layout.places(section.profile), present, layout)
    if len(factored.block) and (layout.sparse or quantised or factored.block.any(axis=0).sum() <= _NARROW):
        rest = rest + placed(place_rows(factored.block, factored.block_rows, len(distinct)))
    elif len(factored.block):
        values = np.ascontiguousarray(placed(factored.block)[:, : layout.profile.width], layout.dtype)
        block = DenseBlock(values, np.ones(len(values)), np.ones(values.shape[1]))

    if layout.sparse:
        if centre.nnz:
            loadings = sp.hstack([loadings, repeated_row(np.ones(1), len(distinct))], format="csr")
            centroids = sp.vstack([centroids, centre], format="csr")
        columns = np.union1d(sp.csr_array(centroids).indices, rest.indices).astype(np.int64)
        centre, centroids, rest = np.zeros(len(columns)), take_columns(centroids, columns), take_columns(rest, columns)
    else:
        columns, centre = np.arange(layout.width), dense(centre)[0]
        centroids = np.ascontiguousarray(centroids[:, : layout.profile.width])
    joined = narrow_entries(sp.hstack([loadings, rest], format="csr"), layout.dtype)
    piece = Piece(columns, centre, centroids.astype(layout.dtype), joined, block, firsts, members)
    piece = replace(piece, norms=_norms(piece))
    rounded = layout.dtype == np.float32 and centre @ centre > 400 * piece.typical_norm
    if left == "nothing":
        return replace(piece, delicate=bool(rounded))
    blur = 2 * float(
        section.contents.tolerances.max() * present[layout.places(section.profile, approximation.columns)].max()
    )
    refinement = section.contents.refinement
    if rounded or left == "more" or layout.sparse or refinement is None:
        return replace(piece, delicate=True, blur=blur)
    limits, places = np.outer([-np.inf, np.inf], np.ones(layout.width)), layout.places(section.profile)
    limits[:, places] = np.array([refinement.least, refinement.greatest]) * present[places] - centre[places]
    return replace(piece, limits=limits, blur=blur)


def _distinct(
    section: Approximated, tuples: np.ndarray | None, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Tuples are alike if they share a row of the section and all `codes`. Returns each kind's row and codes, and a
    piece's `firsts` and `members`.

    The rows of the block come first, in its order. The others go by their number of entries: loops over them then
    have lengths that the processor foresees, and take half the time.
    """
    rows, lengths = section.copies.rows_of(tuples), np.zeros(section.copies.rows, np.uint8)
    approximation = section.contents.approximation
    lengths += 1 + 16 * (approximation.residuals.counts > 0).view(np.uint8)
    lengths += np.minimum(approximation.loadings.counts, 15).astype(np.uint8)
    lengths[approximation.residuals.block_rows] = 0
    ranks = np.empty(len(lengths), np.int64)
    ranks[np.argsort(lengths, kind="stable")] = np.arange(len(lengths))
    # numpy sorts keys of 16 bits in linear time.
    keys = [key.astype(np.min_scalar_type(key.max())) for key in (*(codes - codes.min(axis=0)).T, ranks[rows])]
    members, fresh = np.lexsort(keys), np.zeros(len(rows) + 1, bool)
    fresh[[0, -1]] = True
    for key in keys:
        fresh[1:-1] |= np.diff(key[members]) != 0
    firsts, index = np.flatnonzero(fresh), np.uint16 if len(rows) < 1 << 16 else np.uint32
    leaders = members[firsts[:-1]]
    return rows[leaders], codes[leaders], firsts.astype(index), members.astype(index)


def _quantised(
    approximation: Approximation, distinct: np.ndarray, places: np.ndarray, factors: np.ndarray, layout: Layout
) -> DenseBlock:
    """The section's own bytes, which are copied only if rows or columns must move."""
    residuals, columns = approximation.residuals, places[approximation.columns]
    found, rows = find(distinct, residuals.block_rows)
    values = residuals.block if np.array_equal(rows, np.arange(len(residuals.block))) else residuals.block[rows]
    if not np.array_equal(columns, np.arange(len(columns))):
        values, narrow = np.zeros((len(values), layout.profile.width), np.int8), values
        values[:, columns] = narrow
    scales = np.zeros(values.shape[1])
    scales[columns] = approximation.scales * factors[columns]
    return DenseBlock(values, residuals.steps.take(distinct[found]), scales)


def _norms(piece: Piece) -> np.ndarray:
    norms, rows, atoms = np.empty(len(piece)), piece.rows, piece.centroids.shape[0]
    if piece.sparse:
        pure = atoms <= _FEW_CENTROIDS and piece.entries.picks.max(initial=0) < atoms
        gram = piece.gram() if pure else np.zeros((0, 0))
        assert sp.issparse(piece.centroids)
        centroids = narrow_entries(piece.centroids, piece.centroids.dtype)
        loops.sparse_norms(piece.entries, centroids, gram, np.zeros(len(piece.columns)), norms)
        return norms
    for run in blocks(len(piece), len(piece.columns), 1 << 15):
        formed = piece.formed(rows[run])
        norms[run] = np.einsum("ij,ij->i", formed, formed)
    return norms
