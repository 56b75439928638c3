"""From the user's own units to features, and back."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from streamfold.tuples.batch import SameKind
from streamfold.tuples.profile import Profile


def to_features(values: SameKind, profile: Profile) -> SameKind:
    """`values` with the heavy-tailed columns through asinh; the same object if there is none."""
    return _transformed(values, profile, asinh)


def to_values(features: SameKind, profile: Profile) -> SameKind:
    """The inverse of `to_features`."""
    return _transformed(features, profile, _sinh)


def asinh(values: np.ndarray, knee: float) -> np.ndarray:
    """asinh(values / knee), also where that quotient overflows."""
    with np.errstate(over="ignore"):
        features = np.arcsinh(values / knee)
    if (vast := np.isinf(features)).any():
        features[vast] = np.sign(values[vast]) * (np.log(np.abs(values[vast])) - np.log(knee) + np.log(2))
    return features


def _sinh(features: np.ndarray, knee: float) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = np.sinh(features) * knee
        if (vast := np.isinf(values)).any():
            sizes = np.exp(np.abs(features[vast]) + np.log(knee) - np.log(2))
            values[vast] = np.sign(features[vast]) * np.minimum(sizes, np.finfo(np.float64).max)
    return values


def _transformed(matrix: SameKind, profile: Profile, function: Callable[[np.ndarray, float], np.ndarray]) -> SameKind:
    columns = [column for column in profile.numeric if column.transform == "asinh"]
    if not columns:
        return matrix
    result = matrix.astype(np.float64)
    for column in columns:
        span = profile.spans[column.name]
        if sp.issparse(result):
            inside = (result.indices >= span.start) & (result.indices < span.stop)
            result.data[inside] = function(result.data[inside], column.knee)
        else:
            result[:, span] = function(result[:, span], column.knee)
    return result
