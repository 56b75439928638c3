"""Summaries of groups of cells, and of the boundaries between them, which can be added up as groups are joined."""

import math
from typing import NamedTuple

import numpy as np

from streamfold.grid.auto.density import CLOSE, WIDE, Density
from streamfold.kernels import kernel, summing_kernel

#: A group's columns. The first are sums: over its cells; and over the joins that made it, weighted by JOINS, of the
#: contact and the dip at each. Then come means, with the weight CORE, which favours dense cells so that the noise round
#: a cluster does not count as its shape. Then its lowest levels. The last are worked out anew: the trace of its
#: covariance, the sum of squares once that trace is 1, and its wide contact with all other groups.
MASS, SLOPE, JOINS, INNER_CONTACT, INNER_DIP, CORE = range(6)
CLOSE_LEVEL, NEAR_LEVEL, WIDE_LEVEL, BROAD_LEVEL, WIDE_SQUARED = range(6, 11)
WIDE_PEAK, BROAD_PEAK, VARIANCE, FLATNESS, OUTSIDE = range(11, 16)
#: A boundary's columns. The first are minima, as squared distances: the levels at its densest crossing, and its
#: shortest link. The rest are sums over links: the mass that has close, wide and mutual neighbours across it and,
#: weighted as the wide contact is, the differences of level and the broad level.
CLOSE_PASS, WIDE_PASS, BROAD_PASS, GAP = range(4)
CLOSE_CONTACT, WIDE_CONTACT, MUTUAL_CONTACT, STEPS, CROSSING = range(4, 9)


class GroupTable(NamedTuple):
    """A row for each group."""

    columns: np.ndarray
    centres: np.ndarray
    #: The diagonal, and then what lies below it times √2, so that a plain dot product is that of the whole matrices.
    #: The last row is room for `line_between`.
    covariances: np.ndarray
    #: The pairs of groups that have neighbours in each other, and a row for the boundary of each pair.
    pairs: np.ndarray
    boundaries: np.ndarray

    @classmethod
    def of(cls, density: Density, groups: np.ndarray, shapes: bool = True) -> "GroupTable":
        """`groups` has each cell's group, numbered from 0. Without `shapes`, covariances are only their diagonals."""
        cells, count, width = density.cells, groups.max() + 1, density.width
        cores = cells.masses * np.exp(-2 * np.clip(density.near - density.usual, -100, 100))
        levels = np.stack([density.close, density.near, density.wide, density.broad, density.wide**2], axis=1)
        most = min(count * (count - 1), density.neighbours.size)
        table = cls(
            np.zeros((count, OUTSIDE + 1)),
            np.zeros((count, width)),
            np.zeros((count + 1, width * (width + 1) // 2 if shapes else width)),
            np.empty((most, 2), np.int64),
            np.empty((most, CROSSING + 1)),
        )
        _sum_cells(table, groups, cells.means, cells.variances, cells.masses, density.slopes, cores, levels)
        links = density.neighbours, density.gaps, cells.masses, levels, np.exp(2 * levels[:, :4])
        order = np.argsort(groups.astype(np.int16), kind="stable")
        found = _sum_links(table, groups, order, *links, density.dimension, np.full(count, -1))
        found = gather_boundaries(table, found, np.arange(count), np.zeros(found), np.empty(4 * found + 1, np.int32))
        return table._replace(pairs=table.pairs[:found], boundaries=table.boundaries[:found])


@summing_kernel
def line_between(table: GroupTable, start: np.ndarray, end: np.ndarray) -> float:
    """Make the last of the covariances the outer product of `end - start` with itself. Return its trace."""
    line, width, trace = table.covariances[-1], np.uint64(len(start)), 0.0
    for i in range(width):
        line[i] = (end[i] - start[i]) ** 2
        trace += line[i]
    at = width
    for i in range(width if len(line) > len(start) else np.uint64(0)):
        offset = 2**0.5 * (end[i] - start[i])
        for j in range(i):
            line[at + j] = offset * (end[j] - start[j])
        at += i
    return trace


@summing_kernel
def _describe_shape(table: GroupTable, group: int) -> None:
    covariance, width, trace, flatness = table.covariances[group], table.centres.shape[1], 1e-200, 0.0
    for i in range(width):
        trace += covariance[i]
    scale = 1 / trace
    for i in range(len(covariance)):
        flatness += (covariance[i] * scale) ** 2
    table.columns[group, VARIANCE], table.columns[group, FLATNESS] = trace, max(flatness, 1 / width)


@summing_kernel
def _sum_cells(
    table: GroupTable,
    groups: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    masses: np.ndarray,
    slopes: np.ndarray,
    cores: np.ndarray,
    levels: np.ndarray,
) -> None:
    columns, centres, width = table.columns, table.centres, np.uint64(means.shape[1])
    for group in range(len(columns)):
        columns[group, WIDE_PEAK] = columns[group, BROAD_PEAK] = np.inf
    for cell, group in enumerate(groups):
        columns[group, MASS] += masses[cell]
        columns[group, SLOPE] += masses[cell] * slopes[cell]
        columns[group, CORE] += cores[cell]
        columns[group, WIDE_PEAK] = min(columns[group, WIDE_PEAK], levels[cell, 2])
        columns[group, BROAD_PEAK] = min(columns[group, BROAD_PEAK], levels[cell, 3])
    for cell, group in enumerate(groups):
        share = cores[cell] / columns[group, CORE]
        for j in range(levels.shape[1]):
            columns[group, CLOSE_LEVEL + j] += share * levels[cell, j]
        for j in range(width):
            centres[group, j] += share * means[cell, j]
    line = table.covariances[-1]
    for cell, group in enumerate(groups):
        share, covariance = cores[cell] / columns[group, CORE], table.covariances[group]
        line_between(table, centres[group], means[cell])
        for i in range(len(line)):
            covariance[i] += share * line[i]
        for i in range(width):
            covariance[i] += share * variances[cell] / width
    for group in range(len(columns)):
        _describe_shape(table, group)


@kernel
def _sum_links(
    table: GroupTable,
    groups: np.ndarray,
    order: np.ndarray,
    neighbours: np.ndarray,
    gaps: np.ndarray,
    masses: np.ndarray,
    levels: np.ndarray,
    squares: np.ndarray,
    dimension: float,
    rows: np.ndarray,
) -> int:
    """Fill in each group's side of its boundaries, and return their count.

    `order` has the cells group by group, and `squares` are the levels as squared distances.
    """
    boundaries, count, last = table.boundaries, 0, gaps.shape[1] // 2
    # A long link crosses empty space, so its length adds to its level; less so where all links are long.
    stretch = 0.3 * min(1.0, 2 / dimension)
    for here in order:
        held = 0.0
        for rank in range(neighbours.shape[1]):
            there, gap, nearer = neighbours[here, rank], gaps[here, rank], held
            held += masses[there]
            a, b = groups[here], groups[there]
            if a == b:
                continue
            if rows[b] < 0 or table.pairs[rows[b], 0] != a:
                table.pairs[count, 0], table.pairs[count, 1] = a, b
                for j in range(boundaries.shape[1]):
                    boundaries[count, j] = np.inf if j <= GAP else 0.0
                rows[b], count = count, count + 1
            pair = rows[b]
            for column, j in ((CLOSE_PASS, 0), (WIDE_PASS, 2), (BROAD_PASS, 3)):
                crossing = max(squares[here, j], squares[there, j]) + stretch * gap
                boundaries[pair, column] = min(boundaries[pair, column], crossing)
            boundaries[pair, GAP] = min(boundaries[pair, GAP], gap)
            # A sparse cell has dense neighbours merely for want of others, so such a link counts for little.
            weight = masses[here] * min(1.0, squares[there, 1] / squares[here, 1])
            wide = weight * min(max(WIDE - nearer, 0.0), masses[there])
            boundaries[pair, CLOSE_CONTACT] += weight * min(max(CLOSE + 1 - nearer, 0.0), masses[there])
            boundaries[pair, WIDE_CONTACT] += wide
            boundaries[pair, MUTUAL_CONTACT] += wide * (rank <= last and gap <= gaps[there, last])
            boundaries[pair, STEPS] += wide * abs(levels[there, 1] - levels[here, 1])
            boundaries[pair, CROSSING] += wide * (levels[there, 3] + levels[here, 3]) / 2
    return count


@kernel
def gather_boundaries(table: GroupTable, count: int, into: np.ndarray, values: np.ndarray, slots: np.ndarray) -> int:
    """Make the first `count` boundaries those of the groups they have gone `into`, one for each pair. Return how many.

    Each one's entry of `values` moves with it. `slots` is room for a hash table, over four times `count`.
    """
    pairs, boundaries, kept, mask = table.pairs, table.boundaries, 0, 0
    while mask < 2 * count:
        mask = 2 * mask + 1
    for slot in range(mask + 1):
        slots[slot] = -1
    for group in range(len(into)):
        table.columns[group, OUTSIDE] = 0.0
    for pair in range(count):
        a, b = min(into[pairs[pair, 0]], into[pairs[pair, 1]]), max(into[pairs[pair, 0]], into[pairs[pair, 1]])
        if a == b:
            continue
        table.columns[a, OUTSIDE] += boundaries[pair, WIDE_CONTACT]
        table.columns[b, OUTSIDE] += boundaries[pair, WIDE_CONTACT]
        slot = ((a * 4099 + b) * 2654435761 >> 16) & mask
        while slots[slot] >= 0 and (pairs[slots[slot], 0] != a or pairs[slots[slot], 1] != b):
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot], pairs[kept, 0], pairs[kept, 1], values[kept] = kept, a, b, values[pair]
            for j in range(CROSSING + 1):
                boundaries[kept, j] = boundaries[pair, j]
            kept += 1
        else:
            for j in range(CROSSING + 1):
                one, other = boundaries[slots[slot], j], boundaries[pair, j]
                boundaries[slots[slot], j] = min(one, other) if j <= GAP else one + other
    return kept


@summing_kernel
def join_groups(table: GroupTable, a: int, b: int, pair: int) -> None:
    """Add group `b` to group `a`. `pair` is the boundary between them."""
    columns, centres, width = table.columns, table.centres, np.uint64(table.centres.shape[1])
    share = columns[b, CORE] / (columns[a, CORE] + columns[b, CORE])
    weight = min(columns[a, MASS], columns[b, MASS]) ** 2
    dip = 0.5 * math.log(table.boundaries[pair, CLOSE_PASS]) - max(columns[a, CLOSE_LEVEL], columns[b, CLOSE_LEVEL])
    columns[a, JOINS] += weight
    columns[a, INNER_CONTACT] += weight * math.log(table.boundaries[pair, WIDE_CONTACT] + 1)
    columns[a, INNER_DIP] += weight * dip
    for j in range(VARIANCE):
        one, other = columns[a, j], columns[b, j]
        columns[a, j] = one + other if j <= CORE else one + share * (other - one) if j < WIDE_PEAK else min(one, other)
    own, added, centre, far = table.covariances[a], table.covariances[b], centres[a], centres[b]
    line = table.covariances[-1]
    line_between(table, centre, far)
    for i in range(len(line)):
        own[i] = (1 - share) * (own[i] + share * line[i]) + share * added[i]
    for j in range(width):
        centre[j] += share * (far[j] - centre[j])
    _describe_shape(table, a)
