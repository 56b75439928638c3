"""The frame in which a section's rows are factored: their centre, their scales and their spread."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from streamfold.factors.coding import spread
from streamfold.factors.coding.dictionary import Work
from streamfold.factors.coding.guarantee import FAR, Target
from streamfold.factors.matrices import dense, differences, repeated_row, scaled_columns, take_columns
from streamfold.factors.section.contents import Section, own_precision_columns
from streamfold.factors.section.ranges import number_columns
from streamfold.tuples.batch import Matrix
from streamfold.tuples.profile import Profile

#: The greatest scale of a feature that went through asinh, where it means about a quarter of the value.
_LOGARITHMIC = 0.25
#: A column that mostly holds one value, as flags and rare counts do, is measured in this share of its deviation.
_MOSTLY_ONE_VALUE = 0.25
#: In the spread, a number counts for no more deviations than these: each value, and its column's root mean square.
#: Normal data stays below both.
_VALUE_CAP, _COLUMN_CAP = 6.0, 1.6


class Measures(NamedTuple):
    """Of each number column's feature. A constant one has a deviation and a scale of 0."""

    medians: np.ndarray
    deviations: np.ndarray
    #: What its errors are measured in: never more than its deviation.
    scales: np.ndarray

    @classmethod
    def of(cls, features: Matrix, weights: np.ndarray, profile: Profile) -> Measures:
        numbers = dense(take_columns(features, number_columns(profile)))
        if not numbers.size:
            return cls(*np.zeros((3, numbers.shape[1])))
        medians = spread.medians(numbers, weights)
        deviations, mostly_one = spread.deviations(numbers, medians, weights)
        scales = np.where(mostly_one, deviations * _MOSTLY_ONE_VALUE, deviations)
        logarithmic = np.array([column.transform == "asinh" for column in profile.numeric if column.role == "number"])
        return cls(medians, deviations, np.where(logarithmic, np.minimum(scales, _LOGARITHMIC), scales))


class SectionFrame(NamedTuple):
    target: Target
    work: Work
    #: Which rows lie too far out to approximate. They are zeros in `work`.
    far: np.ndarray
    #: What `max_error` is a share of, in the target's unit.
    spread: float


@np.errstate(all="ignore")
def frame(bare: Section, features: Matrix, measures: Measures, centred: bool) -> SectionFrame | None:
    """Centre and scale the rows' `features`; None if there is nothing to approximate."""
    profile, weights, bounded = bare.profile, bare.copies.counts(), bare.tolerance is not None
    used = np.unique(features.indices) if sp.issparse(features) else np.arange(profile.width)
    columns = np.setdiff1d(used, own_precision_columns(profile), assume_unique=True)
    if not len(columns) or len(weights) < 2:
        return None
    features, scales = take_columns(features, columns), bare.scales[columns]
    numbers = np.isin(columns, number_columns(profile))
    measures = Measures(*(array[np.isin(number_columns(profile), columns)] for array in measures))
    sample, centre = slice(None, None, len(weights) // 1024 + 1), np.zeros(len(columns))
    if centred and not numbers.all():
        # Only a tolerance needs the true median.
        chosen = (features, weights) if bounded else (features[sample], np.minimum(weights[sample], 8))
        centre = spread.medians(*chosen)
    # A constant number has no deviation to measure an error in, so it must have no error.
    centre[numbers] = np.where(centred | (measures.deviations == 0), measures.medians, 0)
    offsets = features[sample] - (repeated_row(centre, len(weights[sample])) if profile.sparse else centre)
    unit = spread.unit(scaled_columns(offsets, 1 / scales))
    rows, norms = differences(features, centre[None], scales * unit)
    size = capped = spread.spread(norms, weights)
    if bounded and numbers.any():
        vectors = differences(features, centre[None], np.where(numbers, np.inf, unit))[1] if not numbers.all() else 0
        counted = _capped_norms(dense(take_columns(features, np.flatnonzero(numbers))), weights, measures)
        capped = spread.spread(vectors + counted / unit / unit, weights)
    elif not bounded and not size and norms.any():
        size = capped = float(np.sqrt(np.median(norms[norms > 0])))
    if not (capped > 1e-12 and size < 1e12):
        return None
    far = ~(norms <= (FAR * size) ** 2)
    norms[far] = 0
    if profile.sparse:
        rows.data[np.repeat(far, np.diff(rows.indptr))] = 0
    else:
        rows[far] = 0
    target = Target(profile, bare.contents.ranges, bare.dtype, columns, features, centre, scales * unit, unit)
    return SectionFrame(target, Work(rows, norms, weights.astype(np.float64)), far, capped)


def _capped_norms(numbers: np.ndarray, weights: np.ndarray, measures: Measures) -> np.ndarray:
    """Squared distances from the median, in deviations, to which one wide column cannot add so much that it loosens
    the tolerance of all the others."""
    offsets = (numbers - measures.medians) / np.where(measures.deviations > 0, measures.deviations, 1)
    squares = np.minimum(np.square(offsets, out=offsets), _VALUE_CAP**2, out=offsets)
    squares[np.isnan(squares)] = 0
    return squares @ np.minimum(_COLUMN_CAP**2 * weights.sum() / (weights @ squares), 1)
