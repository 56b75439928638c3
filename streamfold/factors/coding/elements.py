"""The guarantee for each element of a vector: it stays in its range, and its error is small beside its deviation."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from msgspec.structs import replace

from streamfold.factors.coding.spread import moments
from streamfold.factors.matrices import dense, find, take_columns
from streamfold.factors.section.approximated import Approximated
from streamfold.factors.section.packing import Quanta, narrow, shared
from streamfold.factors.section.refinement import Refinement, range_ends
from streamfold.kernels import kernel
from streamfold.tuples.batch import Matrix
from streamfold.tuples.profile import Profile

#: The greatest RMS error of an element of a dense vector, as a share of its standard deviation. A `max_error` so
#: large that this would undo it raises it in proportion.
_SHARE, _SHARE_TO_MAX_ERROR = 0.25, 1.25
#: Steps for an element's corrections, tried in turn, in units of its allowed error. Rounding to a step leaves an RMS
#: error of about 0.29 of it, and never over half of it.
_STEPS = 3.3, 2.7, 1.9, 0.5


class Elements:
    """Measures the elements of `rows`, which have NaN for markers, and then their errors as the rows are fitted."""

    def __init__(self, rows: Matrix, weights: np.ndarray, profile: Profile, max_error: float) -> None:
        self._rows, self._weights, ends = rows, weights.astype(np.float64), range_ends(profile)
        self.least, self.greatest, deviations = np.zeros((3, len(ends)))
        alone = np.repeat(
            [not column.sparse for column in profile.numeric], [1 if c.sparse else c.width for c in profile.numeric]
        )
        #: The elements of the dense vectors, and their places among the ranges.
        self._columns, self._places = ends[alone] - 1, np.flatnonzero(alone)
        found = moments(dense(take_columns(rows, self._columns)), self._weights)
        self.least[alone], self.greatest[alone], deviations = found.least, found.greatest, found.deviations
        for place, column in zip(np.flatnonzero(~alone), (c for c in profile.numeric if c.sparse), strict=True):
            stored = rows[:, profile.spans[column.name]].data
            self.least[place], self.greatest[place] = (f.reduce(stored, initial=0) for f in (np.fmin, np.fmax))
        blank = self.least > self.greatest
        self.least[blank] = self.greatest[blank] = 0
        # Rounding to a whole number or to float16 afterwards can double an error.
        coarse = [column.type not in ("float32", "float64") for column in profile.numeric if not column.sparse]
        halved = np.repeat(np.array(coarse, bool), [column.width for column in profile.numeric if not column.sparse])
        self._allowed = 0.999 * max(_SHARE, _SHARE_TO_MAX_ERROR * max_error) * np.nan_to_num(deviations) / (1 + halved)
        self._inverses = np.where(self._allowed > 1e-300, 1 / np.maximum(self._allowed, 1e-300), 0)
        self._counts, self._squares = found.counts, np.zeros(len(self._columns))

    def add(self, rows: np.ndarray, truth: Matrix, features: Matrix, final: np.ndarray) -> None:
        """Count the errors of those `rows` whose `features` are `final`."""
        if sp.issparse(truth):
            self._squares[:] = np.inf
        else:
            weights = self._weights[rows] * final
            _add_squares(truth, features, self.least, self.greatest, self._inverses, weights, self._squares)

    def refined(self, approximated: Approximated, markers: np.ndarray) -> Approximated:
        """`approximated` with its refinement."""
        height, limits = approximated.copies.rows, (self.least, self.greatest)
        least, greatest = (shared(limit.astype(approximated.dtype)) for limit in limits)
        refinement = Refinement(least, greatest, np.zeros(0, np.uint8), np.zeros(0), Quanta.empty(height, 0), markers)
        clipped = approximated.with_contents(refinement=refinement)
        suspects = np.flatnonzero(~(self._squares <= self._counts) & (self._inverses > 0))
        if not len(suspects):
            return clipped
        columns, approximation = self._columns[suspects], approximated.contents.approximation
        truth = dense(take_columns(self._rows, columns))
        found, (present, places) = np.zeros_like(truth), find(columns, approximation.columns)
        formed = approximation.only_columns(places).features(np.arange(height), approximated.sparse, truth.dtype)
        found[:, present] = dense(formed)
        np.clip(found, least[self._places[suspects]], greatest[self._places[suspects]], out=found)
        found[approximated.contents.verbatim_rows] = truth[approximated.contents.verbatim_rows]
        steps, multiples = self._corrections(truth, found, suspects)
        used = multiples.any(axis=0)
        corrections = Quanta.of(multiples[:, used], refinement.corrections.steps) if used.any() else None
        changes = {"columns": narrow(columns[used]), "steps": steps[used], "corrections": corrections}
        return clipped.with_contents(refinement=replace(refinement, **changes)) if corrections else clipped

    @np.errstate(over="ignore", invalid="ignore")
    def _corrections(self, truth: np.ndarray, found: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of `which` elements the largest step that will do, and each row's multiple of it."""
        allowed, steps, multiples = self._allowed[which], np.zeros(len(which)), np.zeros(truth.shape, np.int32)
        misses = np.nan_to_num((truth.astype(np.float64) - found) / allowed, posinf=0, neginf=0)
        left, pending = misses, np.arange(len(which))
        for size in _STEPS:
            pending = pending[self._weights @ left**2 > self._counts[which[pending]]]
            steps[pending] = size * allowed[pending]
            tried = np.rint(misses[:, pending] / size)
            corrected = (found[:, pending] + tried * steps[pending]).astype(found.dtype)
            left = np.nan_to_num((truth[:, pending].astype(np.float64) - corrected) / allowed[pending])
            better = np.abs(left) < np.abs(misses[:, pending])
            multiples[:, pending], left = tried * better, np.where(better, left, misses[:, pending])
        return steps, multiples


@kernel
def _add_squares(
    truth: np.ndarray,
    features: np.ndarray,
    least: np.ndarray,
    greatest: np.ndarray,
    inverses: np.ndarray,
    weights: np.ndarray,
    squares: np.ndarray,
) -> None:
    """squares += each row's weight × (its clipped errors × `inverses`)², missing values aside."""
    for row in range(len(truth)):
        if weights[row] > 0:
            these, those, weight = truth[row], features[row], weights[row]
            for column in range(len(these)):
                value = np.float64(those[column])
                value = value if value > least[column] else least[column]
                value = value if value < greatest[column] else greatest[column]
                miss = (these[column] - value) * inverses[column]
                squares[column] += weight * miss * miss if miss == miss else 0.0
