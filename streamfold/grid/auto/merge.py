"""Which peaks of density are one cluster.

A sample has many more peaks than clusters. Neighbouring groups of cells are joined, likeliest pair first, until every
pair that is left has more evidence for a boundary than against. The depth of the valley alone cannot decide that:
chance cuts deeper into a long thin cluster than the valley between two round ones that overlap.
"""

import math

import numpy as np

from streamfold.grid.auto.density import CLOSE, NEAR, WIDE, Density
from streamfold.kernels import kernel

#: The least mass of a cluster.
LEAST_MASS = 6.0
#: The evidence that the last clusters give for themselves, so that a marginal boundary does not come and go.
_TOGETHER, _PARTED = 8.0, 4.0
_BEYOND_DOUBT = 10.0

#: A group's columns. Up to CORE they are sums. The rest are means, with the weight CORE, which favours dense cells so
#: that the noise round a cluster does not count as its shape.
MASS, SLOPE, CORE, CLOSE_LEVEL, NEAR_LEVEL, WIDE_LEVEL, VARIANCE, CENTRE = range(8)
#: A boundary's columns: the levels at its densest crossing, the pairs of neighbours that lie across it, and the sum of
#: the differences of level within those pairs.
CLOSE_PASS, WIDE_PASS, CLOSE_CONTACT, WIDE_CONTACT, STEPS = range(5)


def merge_peaks(density: Density, before: np.ndarray, detail: float) -> tuple[np.ndarray, np.ndarray]:
    """The group of each cell, numbered from 0, and whether that group is only just apart from a larger one.

    `before` is each cell's last cluster, or -1.
    """
    basins = density.basins()
    groups = summarise(density, basins)
    pairs, boundaries = _boundaries(density, basins)
    owners, by_density = np.empty(len(groups), np.int64), np.argsort(-density.near, kind="stable")
    owners[basins[by_density]] = before[by_density]  # The densest cell is written last.
    # Finer is the shorter way: past the shallowest true valleys there is only chance.
    lean = (2.5 if detail > 1 else 6) * math.log(detail) - 10 * math.log(density.roughness)
    into = np.arange(len(groups))
    evidence, slots = np.full(len(pairs), np.nan), np.empty_like(into)
    _merge(groups, owners, pairs, boundaries, 1 / density.dimension, lean, evidence, slots, into)
    first, second = pairs[evidence < _BEYOND_DOUBT].T
    doubtful = np.isin(into, np.where(groups[first, MASS] < groups[second, MASS], first, second))
    return np.unique(into, return_inverse=True)[1][basins], doubtful[basins]


def summarise(density: Density, basins: np.ndarray) -> np.ndarray:
    """A row of a group's columns for each set of cells."""
    means, variances, masses, _ = density.cells
    weights = masses * np.exp(-2 * np.clip(density.near - np.median(density.near), -100, 100))
    core = np.bincount(basins, weights)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(basins, weights * values) / core

    centres = np.stack([mean(column) for column in means.T], axis=1)
    variances = variances + ((means - centres[basins]) ** 2).sum(axis=1)
    sums = np.bincount(basins, masses), np.bincount(basins, masses * density.slopes), core
    return np.column_stack([*sums, *map(mean, (density.close, density.near, density.wide, variances)), centres])


def _boundaries(density: Density, basins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    links, count = np.flatnonzero(basins.take(density.neighbours) != basins[:, None]), basins.max() + 1
    here, there = links // density.neighbours.shape[1], density.neighbours.take(links)
    keys = np.minimum(basins[here], basins[there]) * count + np.maximum(basins[here], basins[there])
    keys, crossed = np.unique(keys, return_inverse=True)
    # A long link crosses empty space, so its length adds to its level. In many dimensions all links are about as
    # long as the level says, and one that is longer counts as it is.
    added = 0.3 * min(1, 2 / density.dimension) * density.gaps.take(links)
    length = max(0, 1 - 4 / density.dimension) * density.around.squares.take(links)
    # A sparse cell has dense neighbours merely for want of others, so such a touch counts for little.
    rise = density.near[there] - density.near[here]
    weights = density.cells.masses[here] * np.exp(2 * np.minimum(0, rise))
    close, wide = (density.around.shares(mass).take(links) * weights for mass in (CLOSE + 1, WIDE))
    passes = np.full((2, len(keys)), np.inf)
    for least, squares in zip(passes, np.exp(2 * np.stack([density.close, density.wide])), strict=True):
        np.minimum.at(least, crossed, np.maximum(np.maximum(squares[here], squares[there]) + added, length))
    sums = (np.bincount(crossed, each, len(keys)) for each in (close, wide, wide * np.abs(rise)))
    boundaries = np.column_stack([*(0.5 * np.log(passes)), *sums])
    return np.stack([keys // count, keys % count], axis=1), boundaries


@kernel
def _evidence(groups: np.ndarray, a: int, b: int, boundaries: np.ndarray, pair: int, usual_slope: float) -> float:
    """The log odds that two groups are different clusters.

    Every term is free of units. The weights began as a logistic regression on labelled shapes. docs/automatic-mode.md
    says what each term is for.
    """
    slope = (groups[a, SLOPE] + groups[b, SLOPE] + 50 * usual_slope) / (groups[a, MASS] + groups[b, MASS] + 50)
    # Dividing a difference of levels by the slope makes it the logarithm of a ratio of densities.
    close_dip = (boundaries[pair, CLOSE_PASS] - max(groups[a, CLOSE_LEVEL], groups[b, CLOSE_LEVEL])) / slope
    wide_dip = (boundaries[pair, WIDE_PASS] - max(groups[a, WIDE_LEVEL], groups[b, WIDE_LEVEL])) / slope
    contrast = min(3.0, abs(groups[a, NEAR_LEVEL] - groups[b, NEAR_LEVEL]) / slope)
    thinner = a if groups[a, NEAR_LEVEL] > groups[b, NEAR_LEVEL] else b
    size = math.log(min(groups[a, MASS], groups[b, MASS]))
    elongation = apart = 0.0
    for group in (a, b):
        ball = groups[group, NEAR_LEVEL] + min(0.5, slope) * math.log(groups[group, MASS] / NEAR)
        elongation += min(max(-1.0, 0.5 * math.log(groups[group, VARIANCE]) - ball), 2.0)
    for j in range(CENTRE, groups.shape[1]):
        apart += (groups[a, j] - groups[b, j]) ** 2
    end_to_end = min(1.1, 0.5 * math.log(1 + apart / (groups[a, VARIANCE] + groups[b, VARIANCE])))
    close_contact = boundaries[pair, CLOSE_CONTACT] + 0.2
    # Thin strands side by side share many wide neighbours, which mean nothing without close ones.
    wide_contact = min(boundaries[pair, WIDE_CONTACT], 60 * close_contact) + 1
    step = min(2.0, boundaries[pair, STEPS] / (boundaries[pair, WIDE_CONTACT] + 1e-9) / max(slope, 0.3))
    # Contrast counts for less in a long arm or a small piece of a tail, which thin out by themselves.
    return (
        2.6 * math.asinh(2 * close_dip)
        + 4.05 * math.asinh(2 * wide_dip)
        + 5.0 * max(0.0, min(close_dip, wide_dip) - 1) ** 2
        + 3.0 * step
        + contrast * (max(0.0, 7.0 - 2.0 * elongation) - 5.7 * max(0.0, 3.5 - math.log(groups[thinner, MASS])))
        + 3.2 * size
        - 1.5 * math.log(close_contact) * min(slope, 1.0)
        - 2.8 * math.log(wide_contact)
        - 6.9 * elongation
        - 8.0 * end_to_end
    )


@kernel
def _merge(
    groups: np.ndarray,
    owners: np.ndarray,
    pairs: np.ndarray,
    boundaries: np.ndarray,
    usual_slope: float,
    lean: float,
    evidence: np.ndarray,
    slots: np.ndarray,
    into: np.ndarray,
) -> None:
    """Join groups until no pair's evidence is negative. Evidence is NaN where it must be weighed again."""
    count, hurry = len(pairs), 3 / usual_slope
    while True:
        weakest, least = -1, np.inf
        for pair in range(count):
            if math.isnan(evidence[pair]):
                a, b = pairs[pair, 0], pairs[pair, 1]
                if min(groups[a, MASS], groups[b, MASS]) < LEAST_MASS:  # A scrap joins its best neighbour at once.
                    odds = boundaries[pair, CLOSE_PASS] - 1e4 if boundaries[pair, CLOSE_CONTACT] else np.inf
                else:
                    odds = _evidence(groups, a, b, boundaries, pair, usual_slope) + lean
                    if min(owners[a], owners[b]) >= 0:
                        odds += -_TOGETHER if owners[a] == owners[b] else _PARTED
                evidence[pair] = odds
            # Dense boundaries go first, or a cluster's flank could join the clutter and lead it in.
            turn = evidence[pair] + hurry * boundaries[pair, WIDE_PASS]
            if turn < least and evidence[pair] < 0:
                weakest, least = pair, turn
        if weakest < 0:
            return
        a, b = pairs[weakest, 0], pairs[weakest, 1]
        if groups[b, CORE] > groups[a, CORE]:
            a, b = b, a

        share, apart = groups[b, CORE] / (groups[a, CORE] + groups[b, CORE]), 0.0
        for j in range(groups.shape[1]):
            difference = groups[b, j] - groups[a, j]
            groups[a, j] += groups[b, j] if j <= CORE else share * difference
            if j >= CENTRE:
                apart += difference * difference
        groups[a, VARIANCE] += share * (1 - share) * apart

        for group in range(len(groups)):
            slots[group] = -1
            if into[group] == b:
                into[group] = a
        pair = 0
        while pair < count:
            first, second = pairs[pair, 0], pairs[pair, 1]
            other = second if first in (a, b) else first
            if first != a and first != b and second != a and second != b:
                pair += 1
            elif other != a and other != b and slots[other] < 0:
                slots[other], pairs[pair, 0], pairs[pair, 1], evidence[pair] = pair, a, other, np.nan
                pair += 1
            else:  # The boundary is gone, or is one with another. The last pair takes its place.
                count -= 1
                for j in range(boundaries.shape[1]):
                    if slots[other] >= 0:
                        one, two = boundaries[slots[other], j], boundaries[pair, j]
                        boundaries[slots[other], j] = min(one, two) if j <= WIDE_PASS else one + two
                    boundaries[pair, j] = boundaries[count, j]
                pairs[pair, 0], pairs[pair, 1], evidence[pair] = pairs[count, 0], pairs[count, 1], evidence[count]
                evidence[count] = np.inf
