"""Topics: the clusters of vectors that fill many dimensions, such as embeddings.

There all distances are much alike, and the valleys between topics are too shallow to be seen in a window of any
practical size. So a cloud of such vectors that is plainly lumpy is divided by another rule: a topic's tuples are
nearer to each other than two tuples of the cloud usually are.
"""

import math

import numpy as np

from streamfold.grid.auto_cells import NARROW, Cells, sample
from streamfold.grid.auto_density import CLOSE, WIDE, Density
from streamfold.grid.auto_lists import Lists

#: The fewest tuples whose lumpiness can be told from chance, and the most that are looked at.
_FEWEST, _MOST = 200, 1024
_PROBES = 256
#: Two groups are one cloud if either holds this share of the other's close neighbours.
_TOUCHING = 0.002
#: Neighbours must be this much nearer than in a smooth cloud.
_LUMPY = 0.965
#: A topic's parts are this much nearer than tuples drawn at random, as the logarithm of a ratio of squared distances.
_LEAST_AFFINITY = 0.04
#: The cells that a tuple touches; and what touching, and having been together, count for beside nearness.
_TOUCHED, _CONTACT, _LOYALTY = 6, 0.035, 0.05


def with_topics(
    density: Density, groups: np.ndarray, points: np.ndarray, cells: np.ndarray, before: np.ndarray, detail: float
) -> np.ndarray:
    """`groups`, with lumpy clouds divided anew. `cells` has each point's cell, `before` each cell's last cluster."""
    if points.shape[1] <= NARROW:
        return groups
    topics, clouds = groups.copy(), _clouds(density, groups)
    members = clouds[cells]
    for cloud in np.flatnonzero(np.bincount(members) >= _FEWEST):
        own, tuples = np.flatnonzero(clouds == cloud), np.flatnonzero(members == cloud)
        if len(own) > 4 * _TOUCHED and _is_lumpy(points[sample(tuples, _MOST)]):
            part, tuples = density.cells.take(own), sample(tuples, 8 * len(own))
            contact = _contact(part, points[tuples], np.searchsorted(own, cells[tuples]))
            linked = _link(part, contact, before[own], _LEAST_AFFINITY * (1 + math.log(detail)))
            topics[own] = topics.max() + 1 + _voted(_voted(linked, contact), contact)
    return np.unique(topics, return_inverse=True)[1]


def _clouds(density: Density, groups: np.ndarray) -> np.ndarray:
    """Number the sets of groups that touch, and give each cell its own."""
    count, masses = groups.max() + 1, density.cells.masses
    pairs = groups[:, None] * count + groups[density.neighbours]
    touches = np.bincount(pairs.ravel(), (density.around.shares(CLOSE) * masses[:, None]).ravel(), count * count)
    touches, sizes = touches.reshape(count, count), np.bincount(groups, masses)
    # In a group too small to fill its own neighbourhoods, every cell has neighbours outside.
    touching, clouds = (touches > _TOUCHING * CLOSE * sizes[:, None]) & (sizes[:, None] > WIDE), np.arange(count)
    for a, b in zip(*np.nonzero(touching), strict=True):
        clouds[clouds == clouds[a]] = clouds[b]
    return clouds[groups]


def _is_lumpy(points: np.ndarray) -> bool:
    """Whether points fill many dimensions, and huddle more than their covariance or their columns' shapes explain."""
    points = points - points.mean(axis=0)
    covariance = np.einsum("ij,ik->jk", points[:_PROBES], points[:_PROBES])
    if np.trace(covariance) ** 2 <= NARROW * (covariance**2).sum():
        return False
    random, mixed, half = np.random.default_rng(0), points, len(points) // 2
    for _ in range(6):  # Sums and differences of random pairs keep the covariance, and smooth all else away.
        mixed = random.permutation(mixed)
        mixed = np.concatenate([mixed[:half] + mixed[-half:], mixed[:half] - mixed[-half:]])
    limit = _spacing(points) / _LUMPY
    return _spacing(mixed) > limit and _spacing(random.permuted(points, axis=0)) > limit


def _spacing(points: np.ndarray) -> float:
    """The usual distance between neighbouring directions. Lengths are left out, so heavy tails are no lump."""
    points = points / np.maximum(np.sqrt((points**2).sum(axis=1, keepdims=True)), 1e-200)
    return float(np.sqrt(Lists(points, exact=True).nearest(sample(points, _PROBES), CLOSE)[1]).mean())


def _contact(cells: Cells, points: np.ndarray, homes: np.ndarray) -> np.ndarray:
    """For each two cells, how often the tuples of one have the other among their nearest. It sums to 1."""
    count = len(cells.masses)
    pairs = homes[:, None] * count + Lists(cells.means, exact=True).nearest(points, _TOUCHED)[0]
    contact = np.bincount(pairs.ravel(), minlength=count * count).reshape(count, count)
    return (contact + contact.T) / (2 * pairs.size)


def _link(cells: Cells, contact: np.ndarray, before: np.ndarray, least_affinity: float) -> np.ndarray:
    """Average linkage of cells, helped by their contact."""
    means, shares = cells.means - cells.means.mean(axis=0), cells.masses / cells.masses.sum()
    lengths, rows = (means**2).sum(axis=1) + cells.variances, np.arange(len(means))
    squares = np.maximum(np.add.outer(lengths, lengths) - 2 * np.einsum("ik,jk->ij", means, means), 1e-200)
    # Both are means over pairs of tuples, and are 1 for a pair drawn at random.
    squares, touches = squares / np.einsum("i,ij,j->", shares, squares, shares), contact / np.outer(shares, shares)
    squares[(before[:, None] == before) & (before >= 0)] *= 1 - _LOYALTY
    squares[rows, rows] = np.inf

    def affinity(row: int | slice) -> np.ndarray:
        return _CONTACT * np.log(touches[row] + 0.02) - np.log(squares[row])

    # No affinity of a joined pair is above both of its halves', or only by a little, so old bests are upper bounds.
    topics, bests = rows.copy(), affinity(slice(None)).max(axis=1)
    while bests[a := int(bests.argmax())] >= least_affinity:
        row = affinity(a)
        if row[b := int(row.argmax())] >= bests[a]:
            for matrix in (squares, touches):
                matrix[a] = matrix[:, a] = (shares[a] * matrix[a] + shares[b] * matrix[b]) / (shares[a] + shares[b])
            squares[:, b], bests[b], topics[topics == b] = np.inf, -np.inf, a
            shares[a] += shares[b]
            row = affinity(a)
        bests[a] = row.max()
    return topics


def _voted(topics: np.ndarray, contact: np.ndarray) -> np.ndarray:
    """Each cell moves to the topic with which it has most contact, which mends the linkage's early choices."""
    topics = np.unique(topics, return_inverse=True)[1]
    votes = np.zeros((topics.max() + 1, len(topics)))
    np.add.at(votes, topics, contact)
    return np.where(votes.any(axis=0), votes.argmax(axis=0), topics)
