"""Which cells are noise.

The thin edge of a cluster belongs to it, unless the space between clusters is as crowded. So a network weighs each
cell's density beside that of its group and that of the background.
"""

import math

import numpy as np

from streamfold.grid.auto import groups as g
from streamfold.grid.auto.density import CLOSE, Density
from streamfold.grid.auto.evidence import WINDOW_TERMS, window_terms
from streamfold.grid.auto.groups import GroupTable
from streamfold.grid.auto.merge import LEAST_MASS
from streamfold.grid.auto.network import Network

#: Log odds against noise: what a cluster of the last map adds for itself, what the core of a cluster needs, and what
#: the core of a firm one needs.
_KNOWN, _LIKELY, _BEYOND_DOUBT = 4.0, 1.0, 3.0
#: A cell is noise for sure if its neighbours are this many of its group's radii away. That term is `_REMOTENESS`.
_STRAY, _REMOTENESS = 20.0, -4


def without_noise(
    density: Density, groups: np.ndarray, before: np.ndarray, network: Network
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's cluster, numbered from 0, or -1; and whether its group only just stands out from the background.

    `before` is each cell's last cluster.
    """
    masses, terms = density.cells.masses, noise_terms(density, groups)
    odds = np.where(terms[:, _REMOTENESS] > _squashed(np.log(_STRAY)), np.inf, network.log_odds(terms))
    known = _KNOWN * (before >= 0)
    sizes, sure = (np.bincount(groups, masses * chosen) for chosen in (odds + _LIKELY < known, odds < -_BEYOND_DOUBT))
    stays = sizes >= LEAST_MASS
    return np.where((odds < known) & stays[groups], (np.cumsum(stays) - 1)[groups], -1), (sure < LEAST_MASS)[groups]


def noise_terms(density: Density, groups: np.ndarray) -> np.ndarray:
    """A row for each cell: terms of the window, of its group and of its own. None has units."""
    table, masses, dimension = GroupTable.of(density, groups, shapes=False), density.cells.masses, density.dimension
    columns, sizes = table.columns, table.columns[:, g.MASS]
    dense, median = _quantiles(groups, density.near, masses)
    excesses = (density.background - density.near) * dimension
    excess = np.maximum(np.bincount(groups, masses * excesses) / sizes, 0)
    thin, radii = excesses < 1.25, 0.5 * np.log(columns[:, g.VARIANCE])
    outside = columns[:, g.OUTSIDE] / sizes
    of_window = [
        *window_terms(density)[:WINDOW_TERMS],
        math.log(np.count_nonzero(sizes >= LEAST_MASS) + 1),
        math.log(density.mean(thin) + 0.003),
        math.log(density.mean(outside[groups]) + 0.01),
        math.log(min(max(density.mean(excesses), 0) + 0.3, 100)),
    ]
    of_groups = [
        np.log(sizes),
        np.log(outside + 0.01),
        columns[:, g.SLOPE] / sizes,
        np.bincount(groups, masses * thin) / sizes,
        np.log(np.minimum(sizes * (excess - 1 + np.exp(-excess)), 1e4) + 1),  # against its being a chance clump
        _squashed(excess),
        _squashed((median - dense) * dimension),
        _squashed((median - density.usual) * dimension),
        _squashed(radii - median),
    ]
    offsets = ((density.cells.means - table.centres[groups]) ** 2).sum(axis=1) + density.cells.variances
    around = density.smoothed(density.close, CLOSE)
    of_cells = [
        excesses,
        (density.close - median[groups]) * dimension,
        (density.near - median[groups]) * dimension,
        (density.wide - median[groups]) * dimension,
        (density.broad - median[groups]) * dimension,
        (density.close - around) * dimension,
        (density.near - median[groups]) / (median - dense + 0.05 / dimension)[groups] / 2,
        density.near - median[groups],
        density.close - radii[groups],  # _REMOTENESS
        0.5 * np.log(offsets) - radii[groups],
        0.5 * np.log(density.gaps[:, 1] + density.cells.variances) - density.close,
        density.slopes * dimension,
    ]
    terms = np.empty((len(groups), len(of_window) + len(of_groups) + len(of_cells)), np.float32)
    terms[:, : len(of_window)] = of_window
    terms[:, len(of_window) : -len(of_cells)] = np.array(of_groups).T[groups]
    terms[:, -len(of_cells) :] = _squashed(np.array(of_cells)).T
    return terms


def _quantiles(groups: np.ndarray, levels: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """For each group, the level one deviation into its dense half, where there is no clutter; and the median."""
    order, sizes = np.lexsort((levels, groups)), np.bincount(groups, masses)
    wanted = np.cumsum(sizes) - np.outer([0.84, 0.5], sizes)
    return levels[order[np.searchsorted(np.cumsum(masses[order]), wanted)]]


def _squashed(values: np.ndarray) -> np.ndarray:
    return values / (1 + np.abs(values) / 4)
