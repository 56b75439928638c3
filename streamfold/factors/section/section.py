"""A section: consecutive tuples of one partition. Each feature is either approximated or stored exactly."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

from streamfold.factors.matrices import as_type, dense, zeros
from streamfold.factors.section.approximated import Approximated
from streamfold.factors.section.leaves import Leaves
from streamfold.factors.section.share import Share
from streamfold.tuples.batch import Matrix, stack
from streamfold.tuples.features import to_features
from streamfold.tuples.profile import Profile

#: Tuples of a section, as a slice, a mask or indices; None for all.
Tuples: TypeAlias = slice | npt.ArrayLike | None


@dataclass(frozen=True, eq=False)
class Section:
    tuples: int
    #: The features that `approximated` stands for, in the layout of `share.profile`.
    share: Share
    approximated: Approximated | None
    #: The values of all other features, in the layout of `exact.profile`, and their C and Z. Each call may read them.
    exact_values: Callable[[], Matrix]
    leaves: Callable[[], Leaves]
    #: The numbers that `max_error` has rounded, each with the scale in which it moved by at most `rounding`.
    rounded: Mapping[str, float] = field(default_factory=dict)
    rounding: float = 0.0

    def __len__(self) -> int:
        return self.tuples

    @property
    def profile(self) -> Profile:
        return self.share.whole

    @cached_property
    def exact(self) -> Share:
        return self.share.rest()

    @property
    def nbytes(self) -> int:
        """What it holds in memory. Exact values are not held."""
        return self.approximated.nbytes if self.approximated else 0

    @property
    def errors(self) -> np.ndarray:
        """An upper bound on each tuple's error, in scaled units."""
        return error_bounds(self.tuples, self.approximated, self.rounded, self.rounding)[0]

    @property
    def tolerances(self) -> np.ndarray:
        """What each tuple's error may never exceed; infinite for pure factors."""
        return error_bounds(self.tuples, self.approximated, self.rounded, self.rounding)[1]

    @property
    def tolerance(self) -> float | None:
        greatest = float(self.tolerances.max())
        return greatest if greatest < np.inf else None

    @property
    def scales(self) -> np.ndarray:
        """What each feature is divided by when an error is measured."""
        own = self.approximated.column_scales if self.approximated else {}
        if not self.rounded and all(scale == 1 for scale in own.values()):
            return np.broadcast_to(1.0, self.profile.width)
        scales = np.ones(self.profile.width)
        for name, scale in {**own, **self.rounded}.items():
            scales[self.profile.spans[name]] = scale
        return scales

    @property
    def dtype(self) -> np.dtype:
        """That of `features()`."""
        plain = all(column.transform == "none" for column in self.profile.numeric)
        return np.dtype(self.profile.dtype if plain else np.float64)

    def features(self, rows: Tuples = None) -> Matrix:
        """The tuples' features, in the features' own units: CSR if the profile is sparse, NaN where missing."""
        rows = _numbered(rows, self.tuples)
        approximated = self.approximated.features(rows) if self.approximated else None
        return self._joined(approximated, to_features(self._exact_rows(rows), self.exact.profile), self.dtype)

    def values(self, rows: Tuples = None) -> Matrix:
        """The tuples in the user's own units."""
        rows = _numbered(rows, self.tuples)
        approximated = self.approximated.values(rows) if self.approximated else None
        return self._joined(approximated, self._exact_rows(rows), np.dtype(self.profile.dtype))

    def factors(self) -> tuple[Matrix, sp.csr_array]:
        """C, and Z in CSR: the centroids of the approximated features, and then those of the exact ones."""
        centroids = [zeros((0, self.profile.width), self.dtype, self.profile.sparse)]
        loadings = [sp.csr_array((self.tuples, 0), dtype=self.dtype)]
        pairs = [(self.share, self.approximated.factors())] if self.approximated else []
        pairs += [(self.exact, self.leaves().factors(self.exact.profile))] if self.exact else []
        for share, (C, Z) in pairs:
            centroids.append(share.placed(C if self.profile.sparse else dense(C)))
            loadings.append(Z)
        return as_type(stack(centroids), self.dtype), as_type(sp.hstack(loadings, format="csr"), self.dtype)

    def residuals(self) -> sp.csr_array:
        """`features()` − Z·C, in CSR, with NaN for missing values."""
        residuals = sp.csr_array((self.tuples, self.profile.width), dtype=self.dtype)
        if self.approximated:
            residuals = self.share.placed(self.approximated.residuals())
        if self.exact:
            C, Z = self.leaves().factors(self.exact.profile)
            features = to_features(self.exact_values(), self.exact.profile)
            residuals = residuals + self.exact.placed(sp.csr_array(features - Z @ as_type(C, self.dtype)))
        return as_type(residuals, self.dtype)

    def _exact_rows(self, rows: np.ndarray | None) -> Matrix:
        if not self.exact:
            return np.zeros((self.tuples if rows is None else len(rows), 0))
        return self.exact_values().copy() if rows is None else self.exact_values()[rows]

    def _joined(self, approximated: Matrix | None, exact: Matrix, dtype: np.dtype) -> Matrix:
        if self.profile.sparse:
            joined = self.exact.placed(exact)
            if approximated is not None:
                joined = self.share.placed(approximated) + joined if self.exact else self.share.placed(approximated)
            assert sp.issparse(joined)
            joined.sort_indices()
        elif approximated is None or not self.exact:
            joined = exact if approximated is None else dense(approximated)
        else:
            joined = np.empty((exact.shape[0], self.profile.width), dtype)
            joined[:, self.share.places()], joined[:, self.exact.places()] = dense(approximated), exact
        return as_type(joined, dtype)


def error_bounds(
    tuples: int, approximated: Approximated | None, rounded: Mapping[str, float], rounding: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each tuple's stored error and its tolerance, given those fields of a `Section`."""
    errors, tolerances = (approximated.errors, approximated.tolerances) if approximated else np.zeros((2, tuples))
    more = rounding * math.sqrt(len(rounded))
    return (np.hypot(errors, more), np.hypot(tolerances, more)) if more else (errors, tolerances)


def _numbered(rows: Tuples, tuples: int) -> np.ndarray | None:
    if rows is None or isinstance(rows, slice):
        return rows and np.arange(*rows.indices(tuples))
    rows = np.asarray(rows)
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64).reshape(-1)
    if len(rows) and not -tuples <= rows.min() <= rows.max() < tuples:
        raise IndexError(f"The section has only {tuples} tuples.")
    return np.where(rows < 0, rows + tuples, rows)
