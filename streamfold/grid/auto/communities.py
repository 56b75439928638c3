"""Communities in the graph of neighbouring cells, by the local moves of the Louvain method.

They are the small, pure groups that merging starts from. Unlike the basins of peaks of density, they keep a thin
cluster apart from a dense one that it touches, and they mean something in many dimensions, where valleys are shallow.
"""

import math

import numpy as np

from streamfold.grid.auto.density import CLOSE, Density
from streamfold.kernels import kernel

_SWEEPS = 4
#: A link this long, as a squared distance beside the level, crosses empty space and weighs nothing.
_LONGEST = 100.0


def communities_of(density: Density) -> np.ndarray:
    """Each cell's community, numbered from 0.

    A cell is linked with its nearest few. A link weighs less the longer it is, beside the level of its denser end.
    """
    nearest, count = np.ascontiguousarray(density.neighbours[:, 1:CLOSE]), len(density.close)
    ends = np.cumsum(np.bincount(nearest.ravel(), minlength=count) + nearest.shape[1])
    graph = np.append(ends, ends[-1]), np.empty(ends[-1], np.int64), np.empty(ends[-1])
    degrees, groups = np.zeros(count), np.arange(count)
    _link(nearest, density.gaps, np.sqrt(density.cells.masses), np.exp(2 * density.close), *graph, degrees)
    _move(*graph, degrees, degrees / (degrees.sum() or 1), degrees.copy(), np.zeros(count), groups)
    return (np.cumsum(np.bincount(groups) > 0) - 1)[groups]


@kernel
def _link(
    nearest: np.ndarray,
    gaps: np.ndarray,
    sizes: np.ndarray,
    scales: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
    weights: np.ndarray,
    degrees: np.ndarray,
) -> None:
    """Fill each cell's range of links from its end, so that `starts`, which begin as the ends, become the starts."""
    for a in range(len(nearest)):
        for rank in range(nearest.shape[1]):
            b = nearest[a, rank]
            length = gaps[a, rank + 1] / min(scales[a], scales[b])
            weight = sizes[a] * sizes[b] * math.exp(-length) if length < _LONGEST else 0.0
            for here, there in ((a, b), (b, a)):
                starts[here] -= 1
                others[starts[here]], weights[starts[here]] = there, weight
                degrees[here] += weight


@kernel
def _move(
    starts: np.ndarray,
    others: np.ndarray,
    weights: np.ndarray,
    degrees: np.ndarray,
    shares: np.ndarray,
    totals: np.ndarray,
    contact: np.ndarray,
    groups: np.ndarray,
) -> None:
    """Move each cell in turn to the group where it adds most modularity. `totals` are the groups' degrees."""
    for _ in range(_SWEEPS):
        for cell in range(len(groups)):
            best = groups[cell]
            totals[best] -= degrees[cell]
            for link in range(starts[cell], starts[cell + 1]):
                contact[groups[others[link]]] += weights[link]
            most = contact[best] - shares[cell] * totals[best]
            for link in range(starts[cell], starts[cell + 1]):
                group = groups[others[link]]
                gain, contact[group] = contact[group] - shares[cell] * totals[group], 0.0
                best, most = group if gain > most else best, max(gain, most)
            groups[cell] = best
            totals[best] += degrees[cell]
