"""Which communities of cells are one cluster.

A window has many more communities than clusters. Neighbouring groups of cells are joined, likeliest pairs first, until
every pair that is left has more evidence for a boundary than against.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfold.grid.auto.centroids import NARROW
from streamfold.grid.auto.communities import communities_of
from streamfold.grid.auto.density import Density
from streamfold.grid.auto.evidence import BOUNDARY_TERMS, PROMINENCE, boundary_terms, window_terms
from streamfold.grid.auto.groups import MASS, WIDE_CONTACT, GroupTable, gather_boundaries, join_groups
from streamfold.grid.auto.network import Network, weigh
from streamfold.kernels import kernel

#: The least mass of a cluster.
LEAST_MASS = 6.0
#: The log odds that the last map's clusters add for themselves, so that a marginal boundary does not come and go.
_TOGETHER, _PARTED = 4.0, 3.0
#: Log odds, for a boundary or against it, that leave no doubt.
_BEYOND_DOUBT = 3.0
#: A group of under this mass, beside one this many times its size, must be apart beyond doubt: a large cluster's edge
#: has many places where chance can make a clump.
_CLUMP = 25.0
#: Real data has deeper valleys than the generated sets. Past this prominence, depth adds log odds at this rate.
_DEEP, _PER_DEPTH = 1.55, 14.0
#: The log odds for every boundary that `detail` adds, for each factor of e.
_LEAN = 2.5
#: And those that are always added. Real wide tables are lumpy, and would be taken for one cluster that wanders.
_NARROW_LEAN, _WIDE_LEAN = -0.25, 0.25


class Merging(NamedTuple):
    #: The group that each has joined, or its own number.
    into: np.ndarray
    #: The boundaries that are left, which are the table's first; and the log odds of each.
    pairs: np.ndarray
    evidence: np.ndarray
    #: For each join in turn, the group that stayed and the one that went; then -1.
    joins: np.ndarray
    #: The terms of each join, which fitting learns from.
    terms: np.ndarray


def merge_communities(
    density: Density, before: np.ndarray, detail: float, network: Network
) -> tuple[np.ndarray, np.ndarray]:
    """The group of each cell, numbered from 0, and whether that group is only just apart from a larger one.

    `before` is each cell's last cluster, or -1.
    """
    communities = communities_of(density)
    table = GroupTable.of(density, communities)
    owners, by_density = np.empty(len(table.columns), np.int64), np.argsort(-density.near, kind="stable")
    owners[communities[by_density]] = before[by_density]  # The densest cell is written last.
    lean = _LEAN * math.log(detail) + (_NARROW_LEAN if density.width <= NARROW else _WIDE_LEAN)
    into, pairs, evidence, _, _ = merged(table, window_terms(density), owners, lean, network)
    first, second = pairs[evidence < _BEYOND_DOUBT].T
    doubtful, groups = np.zeros(len(into), bool), into[communities]
    doubtful[np.where(table.columns[first, MASS] < table.columns[second, MASS], first, second)] = True
    return (np.cumsum(into == np.arange(len(into))) - 1)[groups], doubtful[groups]


def merged(table: GroupTable, window: np.ndarray, owners: np.ndarray, lean: float, network: Network) -> Merging:
    """Join groups, in `table` itself. `lean` is added to the evidence for every boundary."""
    groups, pairs = len(owners), len(table.pairs)
    terms = np.empty((groups, BOUNDARY_TERMS), np.float32)
    merging = Merging(np.arange(groups), table.pairs, np.empty(pairs), np.full((groups, 2), -1), terms)
    weakest, crossed = np.empty((2, groups), np.int64)
    scratch = _Scratch(np.ones(groups, bool), weakest, crossed, np.empty(4 * pairs + 1, np.int32))
    left = _merge(table, window, owners, float(lean), network, network.scratch(), scratch, merging)
    return merging._replace(pairs=table.pairs[:left], evidence=merging.evidence[:left])


class _Scratch(NamedTuple):
    #: For each group: whether it takes part in this round's joins, and its weakest boundary.
    changed: np.ndarray
    weakest: np.ndarray
    #: The boundary of each join.
    crossed: np.ndarray
    slots: np.ndarray


@kernel
def _merge(
    table: GroupTable,
    window: np.ndarray,
    owners: np.ndarray,
    lean: float,
    network: Network,
    units: np.ndarray,
    scratch: _Scratch,
    merging: Merging,
) -> int:
    """Each round weighs the boundaries of groups that have changed, and makes joins. Return the boundaries left."""
    columns, pairs, evidence, into = table.columns, table.pairs, merging.evidence, merging.into
    count, done = np.int64(len(pairs)), np.int64(0)
    while True:
        terms = merging.terms[done]
        for pair in range(count):
            a, b = pairs[pair, 0], pairs[pair, 1]
            if scratch.changed[a] or scratch.changed[b]:
                odds = np.inf  # if no tuple has any of its nearest on the other side
                if table.boundaries[pair, WIDE_CONTACT]:
                    boundary_terms(table, pair, window, terms)
                    odds = weigh(network, terms, units) + lean + _PER_DEPTH * max(0.0, terms[PROMINENCE] - _DEEP)
                if min(owners[a], owners[b]) >= 0:
                    odds += -_TOGETHER if owners[a] == owners[b] else _PARTED
                small, large = min(columns[a, MASS], columns[b, MASS]), max(columns[a, MASS], columns[b, MASS])
                if small < min(_CLUMP, large / _CLUMP):
                    odds -= _BEYOND_DOUBT
                if small < LEAST_MASS:  # It is no cluster, so it joins one.
                    odds = min(odds, -1 / (1 + math.exp(min(odds, 30.0))))
                evidence[pair] = odds
        chosen = _choose(columns, count, scratch, merging, done)
        if chosen == done:
            return int(count)
        for join in range(done, chosen):
            boundary_terms(table, scratch.crossed[join], window, merging.terms[join])
        for join in range(done, chosen):
            join_groups(table, merging.joins[join, 0], merging.joins[join, 1], scratch.crossed[join])
        for group in range(len(into)):
            into[group] = into[into[group]]
        count, done = gather_boundaries(table, count, into, evidence, scratch.slots), chosen


@kernel
def _choose(columns: np.ndarray, count: int, scratch: _Scratch, merging: Merging, done: int) -> int:
    """Add this round's joins to the `done` ones, and return how many there now are.

    A group joins a larger one across its own weakest boundary: if that is beyond doubt; or if it is likely, and the
    other's weakest too.
    """
    pairs, evidence, into, changed, weakest = (
        merging.pairs,
        merging.evidence,
        merging.into,
        scratch.changed,
        scratch.weakest,
    )
    for group in range(len(into)):
        changed[group], weakest[group] = False, -1
    for pair in range(count):
        for group in (pairs[pair, 0], pairs[pair, 1]):
            if weakest[group] < 0 or evidence[pair] < evidence[weakest[group]]:
                weakest[group] = pair
    for pair in range(count):
        a, b = pairs[pair, 0], pairs[pair, 1]
        if columns[a, MASS] < columns[b, MASS]:
            a, b = b, a
        wanted = weakest[b] == pair and evidence[pair] < (0 if weakest[a] == pair else -_BEYOND_DOUBT)
        if wanted and into[a] == a and not changed[b]:
            merging.joins[done, 0], merging.joins[done, 1], scratch.crossed[done], into[b] = a, b, pair, a
            changed[a] = changed[b] = True
            done += 1
    return done
