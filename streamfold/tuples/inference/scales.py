"""How a number becomes a feature: where it lies, how widely, and whether its tail is heavy."""

import numpy as np
from msgspec.structs import replace

from streamfold.tuples.features import asinh
from streamfold.tuples.inference.roles import is_named_as_place, words
from streamfold.tuples.profile import Column

_SIZES = {"bytes", "octets", "packets", "pkts"}


def measured(column: Column, values: np.ndarray) -> Column:
    """The column with the transform and the scale that suit `values`, which may have NaN."""
    values = np.sort(values[np.isfinite(values)])
    knee = _knee(column.name, values)
    center, scale = _center_and_scale(values if knee is None else asinh(values, knee))
    transform = "none" if knee is None else "asinh"
    return replace(column, transform=transform, knee=knee or 1.0, center=center, scale=scale, unmeasured=False)


def _knee(name: str, values: np.ndarray) -> float | None:
    """For a heavy-tailed column of these sorted values, the size from which differences should be relative; else None.

    Its sizes must span orders of magnitude and fill them. Two distant groups, or one wild value, are not a tail.
    """
    positive, negative = values[np.searchsorted(values, 0, "right") :], -values[: np.searchsorted(values, 0)][::-1]
    crossing = min(len(positive), len(negative)) > 0.05 * len(values)
    # A few values of the other sign are markers, such as -1.
    sizes = np.sort(np.concatenate([positive, negative])) if crossing else max(positive, negative, key=len)
    if is_named_as_place(name):
        return None
    if len(sizes) < 20:
        # Too few to judge by. The name must do, and smaller values must be expected.
        least = float(sizes[0]) / 100 if len(sizes) else 0
        return (least or 1.0) if _SIZES & set(words(name)) else None
    least, low, median, high, top = (float(sizes[int(q * (len(sizes) - 2))]) for q in (0.01, 0.1, 0.5, 0.9, 0.998))
    if _SIZES & set(words(name)) and top > 10 * least:
        return least
    if crossing:
        # Sizes near zero say nothing where the values cross it.
        return low if top > 5 * high > 40 * median else None
    middle = least ** (2 / 3) * top ** (1 / 3), least ** (1 / 3) * top ** (2 / 3)
    filled = np.searchsorted(sizes, middle[1]) - np.searchsorted(sizes, middle[0], "right") > 0.02 * len(sizes)
    # Where most values are alike, a tail is thin, and shows by going on far past its quantile.
    tail = top > 20 * median or (top > 10 * median and sizes[-2] > 40 * median)
    return least if filled and (tail or high > 1000 * low) else None


def _center_and_scale(features: np.ndarray) -> tuple[float, float]:
    """The median of sorted features, and a robust deviation. Where most values are equal, it is that of the others."""
    if not len(features):
        return 0.0, 1.0
    with np.errstate(over="ignore"):
        center = float(features[(len(features) - 1) // 2])
        deviations = np.sort(np.abs(features - center))
        scale = 1.4826 * _median(deviations) or _median(deviations[np.searchsorted(deviations, 0, "right") :])
    return center, float(scale if 0 < scale < np.inf else abs(center) or 1.0)


def _median(ordered: np.ndarray) -> float:
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2 if len(ordered) else 0.0
