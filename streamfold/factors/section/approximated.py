"""The features of a section that are approximated: long vectors within their bound, or all under pure factors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import scipy.sparse as sp
from msgspec.structs import replace

from streamfold.factors.factored import Factored
from streamfold.factors.matrices import as_type, blocks, entries, find, place_columns, place_rows, with_entries
from streamfold.factors.section.approximation import Approximation
from streamfold.factors.section.copies import Copies
from streamfold.factors.section.exact import Exact
from streamfold.factors.section.packing import Magnitudes, Packed
from streamfold.factors.section.ranges import Ranges
from streamfold.factors.section.refinement import Refinement
from streamfold.tuples.batch import Matrix, SameKind, stack
from streamfold.tuples.features import to_features, to_values
from streamfold.tuples.profile import Profile

#: The share of all values that a refinement may change, for mining still to hold those changes.
_FEW_CHANGES = 0.02
#: So many changes are few however small the section is.
_ALWAYS_FEW = 4096
#: The rows on which that is judged.
_TRIED = 256

#: Nothing; only the clipping of each element to its range; or corrections too. Markers are never left out.
Left: TypeAlias = Literal["nothing", "clipping", "more"]


class Contents(Packed, frozen=True):
    """All that is stored of them. Each row is in either `approximation` or `verbatim`."""

    copies: Copies
    ranges: Ranges
    #: What each number's or vector's features are measured in; 0 for a number that is constant.
    scales: np.ndarray
    #: For each part of `copies`; infinite for pure factors.
    tolerances: np.ndarray
    #: For each row.
    errors: Magnitudes
    approximation: Approximation
    #: The few rows that lie too far out to approximate, in the user's own units.
    verbatim_rows: np.ndarray
    verbatim: Exact
    #: None for pure factors and in format 1.
    refinement: Refinement | None


@dataclass(frozen=True, eq=False)
class Approximated:
    """Where a method takes `rows`, those are tuples, or None for all; `distinct` are rows of `copies`."""

    profile: Profile
    contents: Contents

    def __len__(self) -> int:
        return self.copies.tuples

    def with_contents(self, **changes: object) -> Approximated:
        return Approximated(self.profile, replace(self.contents, **changes))

    @property
    def copies(self) -> Copies:
        return self.contents.copies

    @property
    def nbytes(self) -> int:
        return self.contents.nbytes

    @property
    def sparse(self) -> bool:
        return self.contents.verbatim.starts is not None

    @property
    def dtype(self) -> np.dtype:
        """That of `values()`."""
        return self.contents.verbatim.values.floats.dtype

    @property
    def errors(self) -> np.ndarray:
        """An upper bound on each tuple's error, in scaled units."""
        return np.minimum(self.contents.errors.take(self.copies.rows_of()), self.tolerances)

    @property
    def tolerances(self) -> np.ndarray:
        return np.repeat(self.contents.tolerances, self.copies.part_tuples)

    @property
    def is_pure(self) -> bool:
        return bool(np.isinf(self.contents.tolerances.max()))

    @property
    def column_scales(self) -> dict[str, float]:
        """What each number or vector is divided by when an error is measured."""
        return {name: float(scale) or 1.0 for name, scale in zip(self.profile.spans, self.contents.scales, strict=True)}

    @property
    def centroids(self) -> int:
        return self.contents.approximation.centroids.shape[0]

    def features(self, rows: np.ndarray | None = None) -> Matrix:
        return self._each_once(self.distinct_features, rows)

    def values(self, rows: np.ndarray | None = None) -> Matrix:
        """In the user's own units: whole numbers whole, and every value inside its range."""
        return self._each_once(self.distinct_values, rows)

    def factors(self) -> tuple[Matrix, sp.csr_array]:
        """C, and Z in CSR. Unless it is all zeros, the first row of C is the centre, on which every tuple loads 1."""
        factored = self._unrefined(np.arange(self.copies.rows), 0.0, quantised=False)
        first = 0 if abs(factored.centroids[:1]).sum() else 1
        loadings = factored.loadings[:, first:][self.copies.rows_of()]
        loadings.sort_indices()
        return factored.centroids[first:], loadings

    def residuals(self) -> sp.csr_array:
        """`features()` − Z·C, in CSR, with NaN for missing values."""
        distinct = np.arange(self.copies.rows)
        residuals = self._unrefined(distinct, np.nan, quantised=True).all_residuals()
        if self.contents.refinement or self.contents.approximation.missing.size:
            residuals = residuals + stack([self._changes(rows, True) for rows in self._runs(distinct)])
        return residuals[self.copies.rows_of()]

    def factored(self, distinct: np.ndarray | None = None, quantised: bool = True) -> Factored:
        """The features of the `distinct` rows, or of all, as Z·C + R. Row 0 of C is the centre, with a loading of 1.

        A missing value is at or near the centre. The block has the features' type; all else is float64. Unless
        `quantised`, R lacks the approximation's block of bytes, for a caller that reads it in place.
        R lacks the `refinements`, but the rows are within their tolerance without those, markers aside.
        """
        return self._unrefined(np.arange(self.copies.rows) if distinct is None else distinct, 0.0, quantised)

    def refinements(self, distinct: np.ndarray) -> tuple[sp.csr_array, Left]:
        """What the `distinct` rows' features have beyond `factored`, in CSR; and what that leaves out to stay small."""
        refinement = self.contents.refinement
        nothing = sp.csr_array((len(distinct), self.profile.width))
        if refinement is None or not len(distinct):
            return nothing, "nothing"
        room = max(_FEW_CHANGES * self.contents.approximation.row_size(self.sparse), _ALWAYS_FEW / len(distinct))
        sample = distinct[:: len(distinct) // _TRIED + 1]
        if _filled(self._changes(sample, True), 0.0).nnz <= room * len(sample):
            return stack([_filled(self._changes(rows, True), 0.0) for rows in self._runs(distinct)]), "nothing"
        if len(refinement.markers):
            return stack([_filled(self._changes(rows, False), 0.0) for rows in self._runs(distinct)]), "more"
        if self.sparse or refinement.corrections.size > room * self.copies.rows:
            return nothing, "more"
        corrected = sp.csr_array(refinement.corrections.matrix(True, distinct))
        if not len(rows := np.flatnonzero(np.diff(corrected.indptr))):
            return nothing, "clipping"
        cells = place_columns(corrected[rows], refinement.columns.astype(np.int64), self.profile.width) != 0
        changed = _filled(self._changes(distinct[rows], True), 0.0) * cells
        return place_rows(changed, rows, len(distinct)), "clipping"

    def distinct_features(self, distinct: np.ndarray) -> Matrix:
        return self._with_verbatim(self._approximate(distinct), distinct, lambda rows: to_features(rows, self.profile))

    def distinct_values(self, distinct: np.ndarray) -> Matrix:
        with np.errstate(over="ignore"):
            values = as_type(to_values(self._approximate(distinct), self.profile), self.dtype)
        return self.contents.ranges.restore(self._with_verbatim(values, distinct, lambda rows: rows), self.profile)

    @property
    def _feature_type(self) -> np.dtype:
        return self.dtype if all(column.transform == "none" for column in self.profile.numeric) else np.dtype("f8")

    def _each_once(self, read: Callable[[np.ndarray], Matrix], rows: np.ndarray | None) -> Matrix:
        distinct = self.copies.rows_of(rows)
        if len(distinct) > 1.5 * self.copies.rows:
            return read(np.arange(self.copies.rows))[distinct]
        return read(distinct)

    def _runs(self, distinct: np.ndarray) -> list[np.ndarray]:
        return [distinct[part] for part in blocks(len(distinct), self.contents.approximation.row_size(self.sparse))]

    def _unrefined(self, distinct: np.ndarray, missing: float, quantised: bool) -> Factored:
        """With `missing` for the gaps of verbatim rows."""
        approximation = self.contents.approximation
        base = approximation.factored(distinct, self.sparse, self._feature_type, block=quantised)
        centroids, residuals, block = (
            self._placed(base.centroids),
            self._placed(base.residuals),
            self._placed(base.block),
        )
        found, verbatim = self._verbatim(distinct)
        if verbatim is not None:
            offsets = sp.csr_array(to_features(verbatim, self.profile)) - centroids[np.zeros(len(found), int)]
            residuals = residuals + place_rows(_filled(sp.csr_array(offsets), missing), found, len(distinct))
        return Factored(base.loadings, centroids, residuals, base.block_rows, block)

    def _product(self, distinct: np.ndarray) -> Matrix:
        return self._placed(self.contents.approximation.features(distinct, self.sparse, self._feature_type))

    def _approximate(self, distinct: np.ndarray) -> Matrix:
        """The features of all but the verbatim rows, which are zeros."""
        return self._blanked(self._finished(self._product(distinct), distinct, True), distinct)

    @np.errstate(over="ignore", invalid="ignore")
    def _changes(self, distinct: np.ndarray, refined: bool) -> sp.csr_array:
        """What gaps, markers and perhaps the refinement add to Z·C + R, in CSR."""
        product = self._product(distinct)
        return sp.csr_array(self._blanked(self._finished(product.copy(), distinct, refined) - product, distinct))

    def _finished(self, features: Matrix, distinct: np.ndarray, refined: bool) -> Matrix:
        approximation, refinement = self.contents.approximation, self.contents.refinement
        if refinement and refined:
            features = refinement.applied(features, distinct, self.profile)
        if not approximation.missing.size:
            return features
        gaps = self._placed(approximation.missing.matrix(True, distinct))
        gaps.sort_indices()
        fills = np.append(np.nan, refinement.markers if refinement else [])[gaps.data.astype(np.int64) - 1]
        if sp.issparse(features):
            features = features + with_entries(gaps, np.full(gaps.nnz, np.nan, features.dtype))
            features.sort_indices()
            features.data[np.isnan(features.data)] = fills
        else:
            features[gaps.tocoo().coords] = fills
        return features

    def _blanked(self, matrix: Matrix, distinct: np.ndarray) -> Matrix:
        found = find(distinct, self.contents.verbatim_rows)[0]
        if not sp.issparse(matrix):
            matrix[found] = 0
            return matrix
        if len(found):
            matrix.data[np.repeat(np.isin(np.arange(len(distinct)), found), np.diff(matrix.indptr))] = 0
        matrix.eliminate_zeros()
        return matrix

    def _with_verbatim(self, matrix: Matrix, distinct: np.ndarray, convert: Callable[[Matrix], Matrix]) -> Matrix:
        found, verbatim = self._verbatim(distinct)
        if sp.issparse(matrix):
            matrix = matrix if verbatim is None else matrix + place_rows(convert(verbatim), found, len(distinct))
            matrix.sort_indices()
        elif verbatim is not None:
            matrix[found] = convert(verbatim)
        return matrix

    def _verbatim(self, distinct: np.ndarray) -> tuple[np.ndarray, Matrix | None]:
        found, places = find(distinct, self.contents.verbatim_rows)
        return found, self._placed(self.contents.verbatim.take(places)) if len(found) else None

    def _placed(self, matrix: SameKind) -> SameKind:
        return place_columns(matrix, self.contents.approximation.columns, self.profile.width)


def _filled(matrix: sp.csr_array, missing: float) -> sp.csr_array:
    stored = entries(matrix)
    stored[np.isnan(stored)] = missing
    matrix.eliminate_zeros()
    return matrix
