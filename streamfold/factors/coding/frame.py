"""The frame in which a section's rows are factored: their centre, their scales and their spread."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from streamfold.factors.coding import spread
from streamfold.factors.coding.dictionary import Work
from streamfold.factors.coding.guarantee import FAR, Target
from streamfold.factors.matrices import dense, differences, repeated_row, scaled_columns, take_columns
from streamfold.factors.section.ranges import Ranges, owners
from streamfold.tuples.batch import Matrix
from streamfold.tuples.profile import Profile

#: In a frame's unit, float32 can factor rows whose spread lies between these.
_NARROWEST, _WIDEST = 1e-12, 1e12


class SectionFrame(NamedTuple):
    profile: Profile
    #: The features that the rows use, which are all unless they are sparse; and the rows in just those.
    columns: np.ndarray
    features: Matrix
    centre: np.ndarray
    #: What each number or vector is measured in; 0 for a number that is constant.
    scales: np.ndarray
    #: A power of two near the spread.
    unit: float
    work: Work[Matrix]
    #: Which rows lie too far out to approximate. They are zeros in `work`.
    far: np.ndarray
    #: In the unit; 0 if the rows have none that can be computed with.
    spread: float

    def target(self, ranges: Ranges, dtype: np.dtype) -> Target:
        scales = feature_scales(self.scales, self.profile, self.columns) * self.unit
        return Target(self.profile, ranges, dtype, self.columns, self.features, self.centre, scales, self.unit)


def feature_scales(scales: np.ndarray, profile: Profile, columns: np.ndarray) -> np.ndarray:
    """From the scale of each number or vector, that of each of some features."""
    return np.where(scales > 0, scales, 1)[owners(profile, columns)]


def for_a_bound(
    features: Matrix, weights: np.ndarray, profile: Profile
) -> tuple[SectionFrame | None, dict[str, float]]:
    """The frame and each vector's spread; no frame if one has none.

    Each vector is measured in its spread as a share of the greatest, so that one tolerance holds each to its own.
    """
    columns, features = _used(features)
    centre, one = spread.medians(features, weights), np.ones(len(profile.numeric))
    spreads, framed = {}, None
    for place, name in enumerate(profile.spans):
        own = np.flatnonzero(owners(profile, columns) == place)
        framed = _framed(profile, columns[own], take_columns(features, own), centre[own], one, weights, pure=False)
        spreads[name] = framed.spread * framed.unit if np.isfinite(framed.spread * framed.unit) else 0.0
    if not all(spreads.values()):
        return None, spreads
    if len(spreads) > 1:
        scales = np.array(list(spreads.values())) / max(spreads.values())
        framed = _framed(profile, columns, features, centre, scales, weights, pure=False)
    return framed, spreads


def for_pure_factors(features: Matrix, weights: np.ndarray, profile: Profile, centred: bool) -> SectionFrame:
    """Vectors are measured as they are, and each number in its robust deviation."""
    columns, features = _used(features)
    scales, centre, places = np.ones(len(profile.numeric)), np.zeros(len(columns)), owners(profile, columns)
    are_numbers = np.array([column.role == "number" for column in profile.numeric])
    numbers, scales[are_numbers] = are_numbers[places], 0
    if centred and not numbers.all():
        sample = _sample(weights)
        centre = spread.medians(features[sample], np.minimum(weights[sample], 8))
    if numbers.any():
        block = dense(take_columns(features, np.flatnonzero(numbers)))
        medians = spread.medians(block, weights)
        scales[places[numbers]] = deviations = spread.deviations(block, medians, weights)
        # A constant number has no deviation to measure an error in, so it must have no error.
        centre[numbers] = np.where(centred | (deviations == 0), medians, 0)
    return _framed(profile, columns, features, centre, scales, weights, pure=True)


def _used(features: Matrix) -> tuple[np.ndarray, Matrix]:
    columns = np.union1d(features.indices, [0]) if sp.issparse(features) else np.arange(features.shape[1])
    return columns, take_columns(features, columns)


def _sample(weights: np.ndarray) -> slice:
    return slice(None, None, len(weights) // 1024 + 1)


@np.errstate(all="ignore")
def _framed(
    profile: Profile,
    columns: np.ndarray,
    features: Matrix,
    centre: np.ndarray,
    scales: np.ndarray,
    weights: np.ndarray,
    pure: bool,
) -> SectionFrame:
    each, sample = feature_scales(scales, profile, columns), features[_sample(weights)]
    offsets = sample - (repeated_row(centre, sample.shape[0]) if sp.issparse(sample) else centre)
    unit = spread.unit(scaled_columns(offsets, 1 / each))
    rows, norms = differences(features, centre[None], each * unit)
    size = spread.spread(norms, weights)
    if pure and not size and norms.any():
        size = float(np.sqrt(np.median(norms[norms > 0])))
    size = size if _NARROWEST < size < _WIDEST else 0.0
    far = ~(norms <= (FAR * size) ** 2) | (size == 0)
    norms[far] = 0
    if sp.issparse(rows):
        rows.data[np.repeat(far, np.diff(rows.indptr))] = 0
    else:
        rows[far] = 0
    work = Work(rows, norms, weights.astype(np.float64))
    return SectionFrame(profile, columns, features, centre, scales, unit, work, far, size)
