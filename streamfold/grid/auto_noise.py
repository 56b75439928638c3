"""Which cells are noise.

The thin edge of a cluster belongs to it, unless the space between clusters is as crowded. So the background is measured
for itself, at places chosen with no regard to the tuples.
"""

import math

import numpy as np

from streamfold.grid.auto_density import CLOSE, NEAR, Density, Neighbourhoods
from streamfold.grid.auto_merge import LEAST_MASS

PROBES = 512
T = dict(cb=4.0, zc=3.0, pq=0.9, lof=1.7, far=0.7, keep=2.5, ld=3.0, pm=3, sq=0.16)


def without_noise(density: Density, groups: np.ndarray) -> np.ndarray:
    """Each cell's cluster, numbered from 0, or -1."""
    masses, levels = density.cells.masses, density.near
    sizes = np.bincount(groups, masses)
    densest, usual = _quantiles(groups, levels, masses, (T["sq"], 0.5))
    background = _background(density)

    # Clutter is not much denser than the background, and far thinner than the cluster that it lies by.
    edge = np.maximum(background - math.log(T["cb"]) / density.dimension, usual + T["zc"] * (usual - densest))
    # A stray is far from the rest, whether measured by its neighbours' spacing or by its cluster's size.
    far = math.log(T["lof"] + T["ld"] / density.dimension)
    edge = np.minimum(edge, np.maximum(usual + far, _radii(density, groups) + math.log(T["far"])))
    strays = density.close > density.close[density.neighbours[:, 1:7]].mean(axis=1) + far
    kept = (levels <= edge[groups]) & ~strays

    # A group as thin as the background is part of it, unless empty space sets it apart from other groups.
    touches = (density.around.shares(CLOSE) * (groups[density.neighbours] != groups[:, None])).sum(axis=1)
    apart = (np.bincount(groups, touches * masses) < 0.1 * sizes) & (np.count_nonzero(sizes >= LEAST_MASS) > 1)
    real = apart | (usual < background - math.log(T["keep"]) / density.dimension)
    kept &= (real & (np.bincount(groups, masses * kept) >= LEAST_MASS))[groups]
    clusters = np.full(len(groups), -1)
    clusters[kept] = np.unique(groups[kept], return_inverse=True)[1]
    return clusters


def _background(density: Density) -> float:
    """The level of the emptier places in the box that holds the tuples."""
    cells, width = density.cells, density.cells.means.shape[1]
    everywhere = np.zeros(len(cells.masses), np.int64)
    low, high = np.hstack([_quantiles(everywhere, axis, cells.masses, (0.005, 0.995)) for axis in cells.means.T])
    # A thin box is widened: tuples that fill it evenly are a chain or a sheet, not noise.
    sides = np.maximum(high - low, (high - low).max() / 8)
    probes = (low + high) / 2 + sides * (np.random.default_rng(0).random((PROBES, width)) - 0.5)
    around = Neighbourhoods(cells, *density.tree.nearest(probes, min(CLOSE, len(cells.masses))))
    # Few neighbours, so that a probe between two clusters does not reach them.
    return float(np.quantile(around.levels(T["pm"], width), T["pq"])) + math.log(NEAR / (T["pm"] + 3)) / width


def _radii(density: Density, groups: np.ndarray) -> np.ndarray:
    """The logarithm of each group's median distance from its centre."""
    means, variances, masses, _ = density.cells
    centres = np.hstack([_quantiles(groups, axis, masses, (0.5,)).T for axis in means.T])
    return 0.5 * np.log(_quantiles(groups, variances + ((means - centres[groups]) ** 2).sum(axis=1), masses, (0.5,))[0])


def _quantiles(groups: np.ndarray, values: np.ndarray, masses: np.ndarray, shares: tuple[float, ...]) -> np.ndarray:
    """A row for each share, and a column for each group."""
    order, sizes = np.lexsort((values, groups)), np.bincount(groups, masses)
    wanted = np.cumsum(sizes) - np.outer(1 - np.array(shares), sizes)
    return values[order[np.searchsorted(np.cumsum(masses[order]), wanted)]]
