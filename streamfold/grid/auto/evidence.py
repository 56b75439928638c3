"""The terms from which a network tells whether two groups are different clusters. None has units.

The depth of the valley alone cannot tell: chance cuts deeper into a long thin cluster than the valley between two
round ones that overlap. So the terms also give the groups' sizes, shapes and contact.
"""

import math

import numpy as np

from streamfold.grid.auto import groups as g
from streamfold.grid.auto.density import NEAR, Density
from streamfold.grid.auto.groups import GroupTable
from streamfold.kernels import kernel, summing_kernel

#: What is known of the whole window. The first `WINDOW_TERMS` are terms as they stand.
WINDOW_TERMS = 7
_SLOPE, _USUAL, _BACKGROUND = range(WINDOW_TERMS, WINDOW_TERMS + 3)
_GROUP_TERMS = 10
BOUNDARY_TERMS = WINDOW_TERMS + 2 * _GROUP_TERMS + 22
#: The depth of the valley below the lower of the two peaks.
PROMINENCE = WINDOW_TERMS + 2 * _GROUP_TERMS + 4


def window_terms(density: Density) -> np.ndarray:
    sizes = density.mass, density.dimension, density.free_width, min(density.cells.tuples.mean(), 12)
    ripples = (np.abs(fine - coarse) for fine, coarse in ((density.near, density.wide), (density.wide, density.broad)))
    texture = min(density.roughness, 1.0), *(squashed(density.mean(ripple) * density.dimension) for ripple in ripples)
    return np.array([*map(math.log, sizes), *texture, 1 / density.dimension, density.usual, density.background])


@kernel
def squashed(value: float) -> float:
    """Like the value near 0, and never beyond 4."""
    return value / (1 + abs(value) / 4)


@kernel
def _log(value: float) -> float:
    return math.log(min(max(value, 1e-3), 1e3))


@summing_kernel
def _shapes(table: GroupTable, a: int, b: int) -> tuple[float, float, float, float]:
    """The squared distance between the centres, each group's variance along that line, and how alike they lie."""
    one, other, line = table.covariances[a], table.covariances[b], table.covariances[-1]
    scales = 1 / table.columns[a, g.VARIANCE], 1 / table.columns[b, g.VARIANCE]
    apart, first, second, alike = 1e-200 + g.line_between(table, table.centres[a], table.centres[b]), 0.0, 0.0, 0.0
    for i in range(len(line)):
        first += one[i] * line[i]
        second += other[i] * line[i]
        alike += (one[i] * scales[0]) * (other[i] * scales[1])
    alike /= math.sqrt(table.columns[a, g.FLATNESS] * table.columns[b, g.FLATNESS])
    return apart, max(first / apart, 1e-200), max(second / apart, 1e-200), alike


@kernel
def boundary_terms(table: GroupTable, pair: int, window: np.ndarray, terms: np.ndarray) -> None:
    a, b = table.pairs[pair, 0], table.pairs[pair, 1]
    if table.columns[a, g.MASS] < table.columns[b, g.MASS]:
        a, b = b, a
    large, small, boundary = table.columns[a], table.columns[b], table.boundaries[pair]
    slope = (large[g.SLOPE] + small[g.SLOPE] + 50 * window[_SLOPE]) / (large[g.MASS] + small[g.MASS] + 50)
    apart, along_large, along_small, alike = _shapes(table, a, b)
    contact = boundary[g.WIDE_CONTACT] + 1e-9

    for j in range(WINDOW_TERMS):
        terms[j] = window[j]
    at = WINDOW_TERMS
    for group, along in ((large, along_large), (small, along_small)):
        size = math.log(group[g.MASS])
        ball = group[g.NEAR_LEVEL] + min(0.5, slope) * (size - math.log(NEAR))
        terms[at] = size
        terms[at + 1] = group[g.SLOPE] / group[g.MASS]
        terms[at + 2] = squashed(0.5 * math.log(group[g.VARIANCE]) - ball)  # elongation
        terms[at + 3] = math.log(group[g.FLATNESS])
        terms[at + 4] = _log(along / group[g.VARIANCE])
        terms[at + 5] = squashed(math.sqrt(max(group[g.WIDE_SQUARED] - group[g.WIDE_LEVEL] ** 2, 0.0)) / slope)
        terms[at + 6] = contact / (group[g.OUTSIDE] + contact * 0.01 + 1)
        terms[at + 7] = _log(group[g.OUTSIDE] / group[g.MASS] + 0.01)
        terms[at + 8] = group[g.INNER_CONTACT] / (group[g.JOINS] + 4)
        terms[at + 9] = squashed(group[g.INNER_DIP] / (group[g.JOINS] + 4) / slope)
        at += _GROUP_TERMS

    close, wide = 0.5 * math.log(boundary[g.CLOSE_PASS]), 0.5 * math.log(boundary[g.WIDE_PASS])
    broad = 0.5 * math.log(boundary[g.BROAD_PASS])
    crossing = (boundary[g.CROSSING] + 1e-9 * broad) / contact
    differences = (
        close - max(large[g.CLOSE_LEVEL], small[g.CLOSE_LEVEL]),
        wide - max(large[g.WIDE_LEVEL], small[g.WIDE_LEVEL]),
        broad - max(large[g.BROAD_LEVEL], small[g.BROAD_LEVEL]),
        crossing - max(large[g.BROAD_LEVEL], small[g.BROAD_LEVEL]),
        wide - max(large[g.WIDE_PEAK], small[g.WIDE_PEAK]),
        broad - max(large[g.BROAD_PEAK], small[g.BROAD_PEAK]),
        small[g.NEAR_LEVEL] - large[g.NEAR_LEVEL],
        small[g.BROAD_PEAK] - large[g.BROAD_PEAK],
        boundary[g.STEPS] / contact,
        small[g.WIDE_LEVEL] - window[_USUAL],
        window[_BACKGROUND] - wide,
    )
    for difference in differences:
        terms[at] = squashed(difference / slope)
        at += 1
    gap = boundary[g.GAP]
    for term in (
        math.log(slope),
        math.log(boundary[g.CLOSE_CONTACT] + 0.2),
        math.log(contact + 1),
        math.log(boundary[g.MUTUAL_CONTACT] + 0.2),
        _log(gap * math.exp(-2 * max(large[g.CLOSE_LEVEL], small[g.CLOSE_LEVEL])) + 0.02),
        _log(gap * math.exp(-2 * min(large[g.CLOSE_LEVEL], small[g.CLOSE_LEVEL])) + 0.02),
        _log(apart / (large[g.VARIANCE] + small[g.VARIANCE])),
        _log(math.sqrt(apart) / (math.sqrt(along_large) + math.sqrt(along_small))),
        _log(along_small / along_large),
        _log(small[g.VARIANCE] / large[g.VARIANCE]),
        alike,
    ):
        terms[at] = term
        at += 1
