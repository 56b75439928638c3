"""Which peaks of density are one cluster.

A sample has many more peaks than clusters. Neighbouring groups of cells are joined, likeliest pair first, until every
pair that is left has more evidence for a boundary than against. The depth of the valley alone cannot decide that:
chance cuts deeper into a long thin cluster than the valley between two round ones that overlap.
"""

import math

import numpy as np

from streamfold.grid.auto_density import CLOSE, NEAR, Density
from streamfold.kernels import kernel

#: The least mass of a cluster.
LEAST_MASS = 6.0
#: The evidence that the last clusters give for themselves, so that a marginal boundary does not come and go.
LOYALTY = 4.0

#: A group's columns. Up to CORE they are sums. The rest are means, with the weight CORE, which favours dense cells so
#: that the noise round a cluster does not count as its shape.
MASS, SLOPE, CORE, CLOSE_LEVEL, NEAR_LEVEL, WIDE_LEVEL, VARIANCE, CENTRE = range(8)
#: A boundary's columns: the levels at its densest crossing, and the pairs of tuples that touch across it.
CLOSE_PASS, WIDE_PASS, CONTACT = range(3)


def merge_peaks(density: Density, before: np.ndarray, detail: float) -> np.ndarray:
    """The group of each cell, numbered from 0. `before` is each cell's last cluster, or -1."""
    basins = density.basins()
    groups = _groups(density, basins)
    pairs, boundaries = _boundaries(density, basins)
    owners = commonest(basins, before, density.cells.masses)
    lean = 6 * math.log(detail) - 8 * math.log(density.roughness)
    into = np.arange(len(groups))
    evidence, slots = np.full(len(pairs), np.nan), np.empty_like(into)
    _merge(groups, owners, pairs, boundaries, 1 / density.dimension, lean, evidence, slots, into)
    return np.unique(into, return_inverse=True)[1][basins]


def commonest(groups: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The label, -1 or more, with most weight in each group. No group is empty."""
    span = labels.max() + 2
    keys, places = np.unique(groups * span + labels + 1, return_inverse=True)
    keys = keys[np.lexsort((-np.bincount(places, weights), keys // span))]
    return keys[np.unique(keys // span, return_index=True)[1]] % span - 1


def _groups(density: Density, basins: np.ndarray) -> np.ndarray:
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
    here, rank = np.nonzero(basins[density.neighbours] != basins[:, None])
    there, count = density.neighbours[here, rank], basins.max() + 1
    keys = np.minimum(basins[here], basins[there]) * count + np.maximum(basins[here], basins[there])
    keys, crossed = np.unique(keys, return_inverse=True)
    boundaries = np.full((len(keys), 3), np.inf)
    # A long step crosses empty space, so its length adds to its level. In many dimensions all steps are long.
    length = 0.3 * min(1, 2 / density.dimension) * density.gaps[here, rank]
    for column, levels in ((CLOSE_PASS, density.close), (WIDE_PASS, density.wide)):
        squares, least = np.exp(2 * levels), np.full(len(keys), np.inf)
        np.minimum.at(least, crossed, np.maximum(squares[here], squares[there]) + length)
        boundaries[:, column] = 0.5 * np.log(least)
    # A sparse cell has dense neighbours merely for want of others, so such a touch counts for little.
    mutual = np.exp(2 * np.minimum(0, density.near[there] - density.near[here]))
    touches = density.around.shares(CLOSE + 1)[here, rank] * density.cells.masses[here] * mutual
    boundaries[:, CONTACT] = np.bincount(crossed, touches, len(keys))
    return np.stack([keys // count, keys % count], axis=1), boundaries


@kernel
def _evidence(groups, a, b, boundaries, pair, usual_slope):
    """The log odds that two groups are different clusters.

    Every term is free of units. The weights are those of a logistic regression on labelled shapes, rounded.
    """
    slope = (groups[a, SLOPE] + groups[b, SLOPE] + 50 * usual_slope) / (groups[a, MASS] + groups[b, MASS] + 50)
    # Dividing a difference of levels by the slope makes it the logarithm of a ratio of densities.
    close_dip = (boundaries[pair, CLOSE_PASS] - max(groups[a, CLOSE_LEVEL], groups[b, CLOSE_LEVEL])) / slope
    wide_dip = (boundaries[pair, WIDE_PASS] - max(groups[a, WIDE_LEVEL], groups[b, WIDE_LEVEL])) / slope
    contrast = min(3.0, abs(groups[a, NEAR_LEVEL] - groups[b, NEAR_LEVEL]) / slope)
    elongation = apart = 0.0
    for group in (a, b):
        ball = groups[group, NEAR_LEVEL] + min(0.5, slope) * math.log(groups[group, MASS] / NEAR)
        elongation += max(-1.0, 0.5 * math.log(groups[group, VARIANCE]) - ball)
    for j in range(CENTRE, groups.shape[1]):
        apart += (groups[a, j] - groups[b, j]) ** 2
    end_to_end = 0.5 * math.log(1 + min(30.0, apart / (groups[a, VARIANCE] + groups[b, VARIANCE])))
    return (
        3.2 * math.asinh(2 * close_dip)
        + 6.0 * math.asinh(2 * wide_dip)
        + 4.8 * contrast
        + 3.1 * math.log(min(groups[a, MASS], groups[b, MASS]))
        - 2.7 * math.log(boundaries[pair, CONTACT] + 0.2)
        - 6.8 * elongation
        - 6.2 * end_to_end
        - 11.0
    )


@kernel
def _merge(groups, owners, pairs, boundaries, usual_slope, lean, evidence, slots, into):
    """Join groups until no pair's evidence is negative. Evidence is NaN where it must be weighed again."""
    while True:
        weakest, least = -1, 0.0
        for pair in range(len(pairs)):
            if math.isnan(evidence[pair]):
                a, b = pairs[pair, 0], pairs[pair, 1]
                if min(groups[a, MASS], groups[b, MASS]) < LEAST_MASS:  # A scrap joins its best neighbour at once.
                    odds = boundaries[pair, CLOSE_PASS] - 1e4 if boundaries[pair, CONTACT] else np.inf
                else:
                    odds = _evidence(groups, a, b, boundaries, pair, usual_slope) + lean
                    if min(owners[a], owners[b]) >= 0:
                        odds += -LOYALTY if owners[a] == owners[b] else LOYALTY
                evidence[pair] = odds
            if evidence[pair] < least:
                weakest, least = pair, evidence[pair]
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
        for pair in range(len(pairs)):
            first, second = pairs[pair, 0], pairs[pair, 1]
            if first != a and first != b and second != a and second != b:
                continue
            other = second if first in (a, b) else first
            if pair != weakest and slots[other] < 0:
                slots[other], pairs[pair, 0], pairs[pair, 1], evidence[pair] = pair, a, other, np.nan
                continue
            if pair != weakest:  # Both halves bordered on the other group: the two boundaries become one.
                kept = slots[other]
                boundaries[kept, CLOSE_PASS] = min(boundaries[kept, CLOSE_PASS], boundaries[pair, CLOSE_PASS])
                boundaries[kept, WIDE_PASS] = min(boundaries[kept, WIDE_PASS], boundaries[pair, WIDE_PASS])
                boundaries[kept, CONTACT] += boundaries[pair, CONTACT]
            pairs[pair, 0], pairs[pair, 1], evidence[pair] = -1, -1, np.inf
