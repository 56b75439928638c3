"""Which cells are noise.

The thin edge of a cluster belongs to it, unless the space between clusters is as crowded. So the background is measured
for itself, at places chosen with no regard to the tuples.
"""

import math

import numpy as np

from streamfold.grid.auto_density import CLOSE, NEAR, Density, Neighbourhoods
from streamfold.grid.auto_merge import CENTRE, LEAST_MASS, VARIANCE, summarise

_PROBES = 512
#: How many times denser than the background a cluster's edge is, and its middle.
_EDGE, _MIDDLE = 3.5, 2.5


def without_noise(
    density: Density, groups: np.ndarray, points: np.ndarray, before: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's group, or -1; and whether that group only just stands out from the background.

    `points` are a sample of the window, and `before` is each cell's last cluster.
    """
    masses, dimension = density.cells.masses, density.dimension
    dense, usual = _quantiles(groups, density.near, masses, (0.16, 0.5))
    background = _background(density, points)

    # Clutter is not much denser than the background, and far thinner than the cluster that it lies by.
    edges = np.maximum(background - math.log(_EDGE) / dimension, usual + 3.3 * (usual - dense) + 0.25 / dimension)
    kept = (density.near <= edges[groups]) & ~_strays(density, groups, usual)

    # A group must stand out from the background by more than the best of the window's chance clumps would.
    sizes, excess = np.bincount(groups, masses * kept), np.maximum((background - usual) * dimension, 0)
    likelihood = sizes * (excess - 1 + np.exp(-excess)) / math.log(masses.sum())
    known = np.bincount(groups, masses * kept * (before >= 0)) > sizes / 2
    stands_out = (excess > math.log(_MIDDLE)) & (likelihood > np.where(known, 2, 4))
    # Or else empty space must part it from the others, as it does the arms of a spiral that fills its box.
    touches = (density.around.shares(CLOSE - 2) * (groups[density.neighbours] != groups[:, None])).sum(axis=1)
    apart = (np.bincount(groups, touches * masses) < 0.05 * sizes) & (np.count_nonzero(sizes >= LEAST_MASS) > 1)
    kept &= ((stands_out | apart) & (sizes >= LEAST_MASS))[groups]
    return np.where(kept, groups, -1), ((likelihood < 8) & ~apart)[groups]


def _strays(density: Density, groups: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Cells far from the rest: by their neighbours' spacing, or by the spacing and the size of their group's core."""
    far, cores = math.log(2 + 3 / density.dimension), summarise(density, groups)[:, :CENTRE]
    limits = np.maximum(usual + far, 0.5 * np.log(cores[:, VARIANCE]) + math.log(2))
    return (density.close > density.close[density.neighbours[:, 1:7]].mean(axis=1) + far) | (
        density.near > limits[groups]
    )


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


def _quantiles(groups: np.ndarray, values: np.ndarray, masses: np.ndarray, shares: tuple[float, ...]) -> np.ndarray:
    """A row for each share, and a column for each group."""
    order, sizes = np.lexsort((values, groups)), np.bincount(groups, masses)
    wanted = np.cumsum(sizes) - np.outer(1 - np.array(shares), sizes)
    return values[order[np.searchsorted(np.cumsum(masses[order]), wanted)]]
