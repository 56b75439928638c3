"""The guarantee. Every row is decoded as a reader would decode it, and measured; those too far off are mended."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from msgspec.structs import replace

from streamfold.factors.coding import residuals
from streamfold.factors.coding.dictionary import Work
from streamfold.factors.coding.elements import Elements
from streamfold.factors.matrices import blocks, differences, entries, place_columns, take_columns, with_entries
from streamfold.factors.section.approximation import Approximation
from streamfold.factors.section.packing import Magnitudes, Quanta, narrow, shared
from streamfold.factors.section.ranges import Ranges
from streamfold.tuples.batch import Matrix, stack
from streamfold.tuples.features import to_features, to_values
from streamfold.tuples.profile import Profile

#: A row that lies this many spreads out is stored verbatim, so that it neither coarsens nor widens the others.
FAR = 4096
#: Left between a measured error and its tolerance, for whoever measures it again in float32.
SLACK = 1e-5
#: Shares of its tolerance that a row's residual aims at, in turn. Rounding to a whole number or to float32 can at most
#: double an error, so the last one fails only where float arithmetic itself is too coarse.
_AIMS = 0.999, 0.85, 0.48


class Fit(NamedTuple):
    approximation: Approximation
    #: For each row, in scaled units; 0 for those that must be stored verbatim.
    errors: np.ndarray
    verbatim_rows: np.ndarray


@dataclass(frozen=True)
class Target:
    """What to approximate: the rows' `features` in some `columns`, and the frame in which errors are measured."""

    profile: Profile
    ranges: Ranges
    #: That of the values.
    dtype: np.dtype
    columns: np.ndarray
    features: Matrix
    centre: np.ndarray
    #: Errors here are in units of these.
    scales: np.ndarray
    unit: float

    def fit(
        self,
        work: Work[Matrix],
        centroids: Quanta,
        loadings: Quanta,
        far: np.ndarray,
        tolerances: np.ndarray | None = None,
        top: float = 0.0,
        gaps: Matrix | None = None,
        elements: Elements | None = None,
    ) -> Fit:
        """Measure Z·C, and add the residuals that `tolerances` need. The `far` rows are left to be stored verbatim.

        `gaps` tells markers from missing values, and `elements` is shown each row as it will be read.
        """
        height, width = self.features.shape
        moved, missing = np.flatnonzero(self.centre), Quanta.empty(height, width)
        if gaps is not None:
            missing = Quanta.of(take_columns(gaps, self.columns), missing.steps)
        elif (absent := np.isnan(entries(self.features))).any():
            missing = Quanta.of(with_entries(self.features, absent.astype(np.int8)), missing.steps)
        frame = narrow(self.columns), narrow(moved), self.centre[moved], shared(self.scales), self.unit
        approximation = Approximation(*frame, centroids, loadings, Quanta.empty(height, width), missing)
        errors, pending = np.zeros(height), np.flatnonzero(~far)
        if loadings.size or tolerances is None:
            errors[pending] = self._errors(approximation, pending, tolerances, elements)
        else:
            errors[pending] = np.inf
        if tolerances is not None:
            approximation = self._mended(approximation, work, errors, tolerances, top, elements)
        failed = far | ~(errors <= (np.finfo(np.float32).max if tolerances is None else tolerances))
        if failed.any():
            errors[failed], approximation = 0, replace(approximation, loadings=loadings.cleared(failed))
        return Fit(approximation, errors * self.unit, np.flatnonzero(failed))

    def _mended(
        self,
        bare: Approximation,
        work: Work[Matrix],
        errors: np.ndarray,
        tolerances: np.ndarray,
        top: float,
        elements: Elements | None,
    ) -> Approximation:
        """`bare` with residuals for the rows whose `errors` are too great. Those are updated."""
        sparse = sp.issparse(work.rows)
        centroids = bare.centroids.matrix(sparse).astype(np.float32)
        rungs, kept_rows, kept_multiples = np.zeros(len(errors), np.uint8), [], []
        pending = np.flatnonzero(~(errors <= tolerances))
        for aim in _AIMS:
            if not len(pending):
                break
            misses = _take(work.rows, pending)
            if bare.loadings.size:
                misses = misses - bare.loadings.sparse_part(pending).astype(np.float32) @ centroids
            multiples, rungs[pending] = residuals.quantise(misses, aim * tolerances[pending], top)
            tried = replace(bare, residuals=Quanta.of(multiples, Magnitudes(top, narrow(rungs)), pending))
            errors[pending] = self._errors(tried, pending, tolerances, elements)
            passed = errors[pending] <= tolerances[pending]
            if passed.all() and not kept_rows:
                return tried
            kept_rows.append(pending[passed])
            kept_multiples.append(multiples[passed])
            pending = pending[~passed]
        if not kept_rows:
            return bare
        rows = np.concatenate(kept_rows)
        order = np.argsort(rows)
        return replace(
            bare, residuals=Quanta.of(stack(kept_multiples)[order], Magnitudes(top, narrow(rungs)), rows[order])
        )

    @np.errstate(all="ignore")
    def _errors(
        self, approximation: Approximation, rows: np.ndarray, tolerances: np.ndarray | None, elements: Elements | None
    ) -> np.ndarray:
        """The greater of the errors of each row's features and of its values."""
        profile, sparse, errors = self.profile, sp.issparse(self.features), np.empty(len(rows))
        rounded = self.ranges.alters(profile, self.dtype) or any(c.transform != "none" for c in profile.numeric)
        for part in blocks(len(rows), approximation.row_size(sparse), cells=1 << 20):
            truth = _take(self.features, rows[part])
            features = approximation.features(rows[part], sparse, self.features.dtype)
            squares = differences(truth, features, self.scales)[1]
            if rounded:
                values = to_values(place_columns(features, self.columns, profile.width), profile).astype(self.dtype)
                restored = take_columns(to_features(self.ranges.restore(values, profile), profile), self.columns)
                squares = np.maximum(squares, differences(truth, restored, self.scales)[1])
            # The addition covers squares that underflowed.
            errors[part] = np.sqrt(squares + 1e-300) * (1 + SLACK)
            if elements and tolerances is not None:
                elements.add(rows[part], truth, features, errors[part] <= tolerances[rows[part]])
        return errors


def _take(matrix: Matrix, rows: np.ndarray) -> Matrix:
    """The `rows`, which rise; with no copy where they are consecutive."""
    return matrix[rows[0] : rows[-1] + 1] if rows[-1] - rows[0] == len(rows) - 1 else matrix[rows]
