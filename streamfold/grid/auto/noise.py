"""Which cells are noise.

The thin edge of a cluster belongs to it, unless the space between clusters is as crowded. So the background is measured
for itself, at places chosen with no regard to the tuples. Ratios of density are written as their logarithms; divided
by the dimension, such a ratio is a difference of levels.
"""

import math

import numpy as np

from streamfold.grid.auto.density import CLOSE, NEAR, Density, Neighbourhoods
from streamfold.grid.auto.merge import LEAST_MASS, VARIANCE, summarise

_PROBES = 512
#: The ratio of densities that makes an edge.
_EDGE = math.log(3.5)


def without_noise(
    density: Density, groups: np.ndarray, points: np.ndarray, before: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's group, or -1; and whether that group only just stands out from the background.

    `points` are a sample of the window, and `before` is each cell's last cluster.
    """
    masses, dimension = density.cells.masses, density.dimension
    usual, variation = _usual(groups, density.near, masses)
    background = _background(density, points)

    # Clutter is not much denser than the background, and far thinner than the cluster that it lies by.
    thin = density.near > background - _EDGE / dimension
    kept = ~(thin & (density.near > (usual + 2.8 * variation + 0.25 / dimension)[groups]))
    kept &= ~_strays(density, groups, usual - variation)
    if density.mean(thin) > 0.015 and dimension > 1.5:
        kept &= ~_streaks(density, groups)

    # A group must stand out from the background by more than the best of the window's chance clumps would.
    sizes, excesses = np.bincount(groups, masses * kept), (background - density.near) * dimension
    excess = np.maximum(np.bincount(groups, masses * kept * excesses) / np.maximum(sizes, 1), 0)
    likelihood = sizes * (excess - 1 + np.exp(-excess)) / math.log(max(masses.sum(), 2))
    known = np.bincount(groups, masses * kept * (before >= 0)) > sizes / 2
    stands_out = (excess > 0.8 + 0.05 * dimension) & (likelihood > np.where(known, 2, 4))
    # Or else empty space must part it from the others, as it does the arms of a spiral that fills its box. Chance
    # leaves space round a few clumps of clutter too, but not round a quarter of the window.
    touches = (density.around.shares(CLOSE - 2) * (groups[density.neighbours] != groups[:, None])).sum(axis=1)
    apart = np.bincount(groups, touches * masses) < 0.05 * np.minimum(sizes, 150)
    apart &= np.count_nonzero(sizes >= LEAST_MASS) > 1
    apart &= (likelihood > 2) | (sizes[apart & ~stands_out].sum() > masses.sum() / 4)
    kept &= ((stands_out | apart) & (sizes >= LEAST_MASS))[groups]
    return np.where(kept, groups, -1), ((likelihood < 8) & ~apart)[groups]


def _strays(density: Density, groups: np.ndarray, dense: np.ndarray) -> np.ndarray:
    """Cells far from the rest: by their neighbours' spacing, or by both their group's spacing and its size."""
    far = math.log(2 + 3 / density.dimension)
    diameters = 0.5 * np.log(4 * summarise(density, groups)[:, VARIANCE])
    lonely = density.close > density.close[density.neighbours[:, 1:7]].mean(axis=1) + far
    return lonely | (density.near > np.maximum(dense + 1.25 * far, diameters)[groups])


def _streaks(density: Density, groups: np.ndarray) -> np.ndarray:
    """A cluster of even density has a sharp edge and no tail. What trails from it is clutter, however dense."""
    usual, variation = _usual(groups, density.wide, density.cells.masses)
    return (variation * density.dimension < 0.37)[groups] & (density.wide > usual[groups] + _EDGE / density.dimension)


def _background(density: Density, points: np.ndarray) -> float:
    """The level of the emptier places in the box that holds the tuples."""
    cells, width = density.cells, points.shape[1]
    low, high = np.quantile(points, [0.01, 0.99], axis=0, method="nearest")
    held = np.abs(points - (low + high) / 2) <= 0.8 * (high - low)  # The tails, but not far strays.
    low, high = points.min(axis=0, where=held, initial=np.inf), points.max(axis=0, where=held, initial=-np.inf)
    # A thin box is widened: tuples that fill it evenly are a chain or a sheet, not noise.
    sides = np.maximum(high - low, (high - low).max() / 8)
    probes = (low + high) / 2 + sides * (np.random.default_rng(0).random((_PROBES, width)) - 0.5)
    around = Neighbourhoods(cells, *density.index.nearest(probes, min(CLOSE, len(cells.masses))))
    # Few neighbours, so that a probe between two clusters does not reach them. One probe in ten of a uniform
    # background finds its nearest 3 as far off as the nearest 6 usually are.
    return float(np.quantile(around.levels(3, width), 0.9)) + math.log(NEAR / 6) / width


def _usual(groups: np.ndarray, levels: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's median level, and a deviation that is read from its dense half, where there is no clutter."""
    order, sizes = np.lexsort((levels, groups)), np.bincount(groups, masses)
    wanted = np.cumsum(sizes) - np.outer([0.84, 0.5], sizes)
    dense, median = levels[order[np.searchsorted(np.cumsum(masses[order]), wanted)]]
    return median, median - dense
