"""A section: consecutive tuples of one partition, factored, as they are held in memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from msgspec.structs import replace

from streamfold.factors.factored import Factored
from streamfold.factors.matrices import dense, find, place_columns, place_rows, repeated_row, zeros
from streamfold.factors.section.approximation import Approximation
from streamfold.factors.section.copies import Copies
from streamfold.factors.section.exact import Exact
from streamfold.factors.section.outline import Outline
from streamfold.factors.section.packing import Magnitudes, Packed
from streamfold.factors.section.ranges import Ranges, number_columns
from streamfold.tuples.batch import Matrix
from streamfold.tuples.features import to_features, to_values
from streamfold.tuples.profile import Profile


class Contents(Packed, frozen=True):
    """All that a section stores. Each value of each row is in just one of `approximation`, `exact` and `verbatim`."""

    provisional: bool
    copies: Copies
    ranges: Ranges
    #: What each number column's feature is measured in; 0 if it is constant.
    scales: np.ndarray
    #: For each part; infinite for pure factors.
    tolerances: np.ndarray
    #: For each row.
    errors: Magnitudes
    #: Every column, or those that have a `precision`. The user's own units, as in `verbatim`.
    exact: Exact
    approximation: Approximation | None
    #: The other columns of the few rows that lie too far out to approximate.
    verbatim_rows: np.ndarray
    verbatim: Exact


def own_precision_columns(profile: Profile) -> np.ndarray:
    spans = [profile.spans[column.name] for column in profile.numeric if column.precision is not None]
    return np.concatenate([np.arange(0), *(np.arange(span.start, span.stop) for span in spans)])


@dataclass(frozen=True, eq=False)
class Section:
    """Where a method takes `rows`, those are tuples, as a slice, mask or indices; `distinct` are rows of `copies`."""

    profile: Profile
    contents: Contents

    def __len__(self) -> int:
        return self.copies.tuples

    def with_contents(self, **changes: Any) -> Section:
        return Section(self.profile, replace(self.contents, **changes))

    @property
    def copies(self) -> Copies:
        return self.contents.copies

    @property
    def nbytes(self) -> int:
        return self.contents.nbytes

    @property
    def errors(self) -> np.ndarray:
        """An upper bound on each tuple's error, in scaled units."""
        return np.minimum(self.contents.errors.take(self.copies.rows_of()), self.tolerances)

    @property
    def tolerances(self) -> np.ndarray:
        """What each tuple's error may never exceed; infinite for pure factors."""
        return np.repeat(self.contents.tolerances, self.copies.part_tuples)

    @property
    def tolerance(self) -> float | None:
        greatest = float(self.contents.tolerances.max())
        return greatest if greatest < np.inf else None

    @property
    def scales(self) -> np.ndarray:
        """What each feature is divided by when an error is measured."""
        if not len(self.contents.scales):
            return np.broadcast_to(1.0, self.profile.width)
        scales = np.ones(self.profile.width)
        scales[number_columns(self.profile)] = np.where(self.contents.scales > 0, self.contents.scales, 1)
        return scales

    @property
    def whole(self) -> frozenset[str]:
        pairs = zip(self.profile.numeric, self.contents.ranges.whole, strict=True)
        return frozenset(column.name for column, whole in pairs if whole and column.role == "number")

    @cached_property
    def outline(self) -> Outline:
        errors, approximation = self.errors, self.contents.approximation
        loadings = approximation.loadings.counts @ self.copies.counts() if approximation else 0
        return Outline(
            tuples=len(self),
            centroids=approximation.centroids.shape[0] if approximation else 0,
            loadings=float(loadings / max(len(self), 1)),
            provisional=self.contents.provisional,
            tolerance=self.tolerance,
            mean_error=float((errors / max(len(self), 1)).sum()),
            greatest_error=float(errors.max(initial=0)),
        )

    @property
    def dtype(self) -> np.dtype:
        """That of `values()`."""
        return self.contents.exact.values.floats.dtype

    def features(self, rows: Any = None) -> Matrix:
        """The tuples' features, in the features' own units: CSR if the profile is sparse, NaN where missing."""
        return self._each_once(self.distinct_features, rows)

    def values(self, rows: Any = None) -> Matrix:
        """The tuples in the user's own units: whole numbers whole, and every number inside its column's range."""
        return self._each_once(self.distinct_values, rows)

    def factors(self) -> tuple[Matrix, Matrix]:
        """C, and Z in CSR. Unless it is all zeros, the first row of C is the centre, on which every tuple loads 1."""
        factored, dtype = self.factored(), self._feature_type
        first = 0 if abs(factored.centroids[:1]).sum() else 1
        loadings = factored.loadings[:, first:][self.copies.rows_of()].astype(dtype)
        loadings.sort_indices()
        return factored.centroids[first:].astype(dtype), loadings

    def residuals(self) -> Matrix:
        """`features()` − Z·C, in CSR. It holds the values that are stored exactly, and NaN for missing ones."""
        residuals = self.factored(missing=np.nan).all_residuals()
        return residuals[self.copies.rows_of()].astype(self._feature_type)

    def factored(self, distinct: np.ndarray | None = None, missing: float = 0.0, quantised: bool = True) -> Factored:
        """The features of the `distinct` rows, or of all, as Z·C + R. Row 0 of C is the centre, with a loading of 1.

        By default a missing value is at or near the centre. The block has the features' type; all else is float64.
        Unless `quantised`, R lacks the approximation's block of bytes, for a caller that reads it in place.
        """
        distinct = np.arange(self.copies.rows) if distinct is None else distinct
        height, width, sparse = len(distinct), self.profile.width, self.profile.sparse
        approximation, dtype = self.contents.approximation, self._feature_type
        if approximation:
            base = approximation.factored(distinct, sparse, dtype, missing, block=quantised)
            centroids, residuals, block = (
                place_columns(part, approximation.columns, width)
                for part in (base.centroids, base.residuals, base.block)
            )
            loadings, block_rows = base.loadings, base.block_rows
            found, verbatim = self._verbatim(distinct)
            if len(found):
                offsets = sp.csr_array(to_features(verbatim, self.profile)) - centroids[np.zeros(len(found), int)]
                residuals = residuals + place_rows(_filled(sp.csr_array(offsets), missing), found, height)
        else:
            loadings, centroids = repeated_row(np.ones(1), height), zeros((1, width), np.float64, sparse)
            residuals, block_rows, block = sp.csr_array((height, width)), np.arange(0), np.zeros((0, width), dtype)
        if self.contents.exact.width:
            exact = to_features(self.exact_values(distinct), self.profile)
            if sparse:
                if len(gaps := np.flatnonzero(np.isnan(exact.data))):
                    columns, places = np.unique(exact.indices[gaps], return_inverse=True)
                    exact.data[gaps] = self._middle(columns)[places] + missing
                residuals = residuals + exact
            else:
                middle = self._middle(np.arange(width))
                centroids[0] += middle
                exact = _filled(exact - middle, missing)
                exact[block_rows] += block
                block_rows, block = np.arange(height), exact
        return Factored(loadings, centroids, residuals, block_rows, block)

    def distinct_features(self, distinct: np.ndarray) -> Matrix:
        features = self._approximate(distinct, self._feature_type)
        return self._with_exact(features, distinct, lambda values: to_features(values, self.profile))

    def distinct_values(self, distinct: np.ndarray) -> Matrix:
        features = self._approximate(distinct, self._feature_type)
        with np.errstate(over="ignore"):
            values = to_values(features, self.profile).astype(self.dtype, copy=False)
        return self.contents.ranges.restore(self._with_exact(values, distinct, lambda values: values), self.profile)

    @property
    def _feature_type(self) -> np.dtype:
        return self.dtype if all(column.transform == "none" for column in self.profile.numeric) else np.dtype("f8")

    def _each_once(self, read: Any, rows: Any) -> Matrix:
        tuples = None if rows is None else _positions(rows, len(self))
        distinct = self.copies.rows_of(tuples)
        if len(distinct) > 1.5 * self.copies.rows:
            return read(np.arange(self.copies.rows))[distinct]
        return read(distinct)

    def _approximate(self, distinct: np.ndarray, dtype: np.dtype) -> Matrix:
        approximation, width = self.contents.approximation, self.profile.width
        if approximation is None:
            return zeros((len(distinct), width), dtype, self.profile.sparse)
        features = approximation.features(distinct, self.profile.sparse, dtype, self.contents.verbatim_rows)
        return place_columns(features, approximation.columns, width)

    def _with_exact(self, matrix: Matrix, distinct: np.ndarray, convert: Any) -> Matrix:
        """Add what is stored exactly, where `matrix` has zeros."""
        if self.contents.exact.width:
            matrix += convert(self.exact_values(distinct))
        found, verbatim = self._verbatim(distinct)
        if self.profile.sparse:
            matrix = matrix + place_rows(convert(verbatim), found, len(distinct)) if len(found) else matrix
            matrix.sort_indices()
        elif len(found):
            matrix[found] += convert(verbatim)
        return matrix

    def exact_values(self, distinct: np.ndarray) -> Matrix:
        """The columns that are stored exactly, with zeros in the others."""
        values, width = self.contents.exact.take(distinct), self.profile.width
        return values if values.shape[1] == width else place_columns(values, own_precision_columns(self.profile), width)

    def _middle(self, columns: np.ndarray) -> np.ndarray:
        """For each of `columns`, the median of its first exact features that are not missing; 0 if all are."""
        middle, unknown = np.zeros(len(columns), self._feature_type), np.arange(len(columns))
        start, size = 0, 63
        while len(unknown) and start < self.copies.rows:
            rows = np.arange(start, min(start + size, self.copies.rows))
            sample = dense(to_features(self.exact_values(rows), self.profile)[:, columns[unknown]])
            counts = (~np.isnan(sample)).sum(axis=0)
            middle[unknown] = np.nan_to_num(np.sort(sample, axis=0)[counts // 2, np.arange(len(unknown))])
            unknown, start, size = unknown[counts == 0], start + size, 4096
        return middle

    def _verbatim(self, distinct: np.ndarray) -> tuple[np.ndarray, Matrix]:
        found, places = find(distinct, self.contents.verbatim_rows)
        if not len(found) or not self.contents.approximation:
            return found, None
        values = self.contents.verbatim.take(places)
        return found, place_columns(values, self.contents.approximation.columns, self.profile.width)


def _filled(matrix: Matrix, missing: float) -> Matrix:
    stored = matrix.data if sp.issparse(matrix) else matrix
    stored[np.isnan(stored)] = missing
    return matrix


def _positions(rows: Any, tuples: int) -> np.ndarray:
    if isinstance(rows, slice):
        return np.arange(*rows.indices(tuples))
    rows = np.asarray(rows)
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64).reshape(-1)
    if len(rows) and not -tuples <= rows.min() <= rows.max() < tuples:
        raise IndexError(f"The section has only {tuples} tuples.")
    return np.where(rows < 0, rows + tuples, rows)
