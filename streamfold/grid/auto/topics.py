"""Topics: the clusters of vectors that fill many dimensions, such as embeddings.

There all distances are much alike, and the valleys between topics are too shallow to be seen in a window of any
practical size. So a cloud of such vectors that is plainly lumpy is divided by another rule: a topic's tuples are
nearer to each other than two tuples of the cloud usually are.
"""

import math

import numpy as np

from streamfold.grid.auto.centroids import CellMoments, sample
from streamfold.grid.auto.density import CLOSE, WIDE, Density
from streamfold.grid.auto.lists import Lists
from streamfold.kernels import kernel, summing_kernel

#: A cloud must spread over more dimensions than this; and its cells' neighbourhoods must fill more than this. In
#: fewer, as with images of digits, valleys can be seen, and they follow a bent cluster as nearness cannot.
_MANY, _MANY_NEARBY = 8, 10.5
#: The fewest tuples whose lumpiness can be told from chance, and the most that are looked at.
_FEWEST, _MOST = 200, 1024
_PROBES = 256
#: Two groups are one cloud if either holds this share of the other's close neighbours.
_TOUCHING = 0.002
#: Neighbours must be this much nearer than in a smooth cloud.
_LUMPY = 0.965
#: A topic's parts are this much nearer than tuples drawn at random, as the logarithm of a ratio of squared distances.
_LEAST_AFFINITY = 0.02
#: The cells that a tuple touches; and what touching, and having been together, count for beside nearness.
_TOUCHED, _CONTACT, _LOYALTY = 6, 0.035, 0.05


def with_topics(
    density: Density, groups: np.ndarray, points: np.ndarray, cells: np.ndarray, before: np.ndarray, detail: float
) -> np.ndarray:
    """`groups`, with lumpy clouds divided anew. `cells` has each point's cell, `before` each cell's last cluster."""
    if density.width <= _MANY or density.dimension <= _MANY_NEARBY:
        return groups
    topics, clouds = groups.copy(), _clouds(density, groups)
    members = clouds[cells]
    for cloud in np.flatnonzero(np.bincount(members) >= _FEWEST):
        own, tuples = np.flatnonzero(clouds == cloud), np.flatnonzero(members == cloud)
        if len(own) > 4 * _TOUCHED and _is_lumpy(points[sample(tuples, _MOST)]):
            part, tuples = CellMoments(*(each[own] for each in density.cells)), sample(tuples, 8 * len(own))
            contact = _contact(part, points[tuples], np.searchsorted(own, cells[tuples]))
            linked = _link(part, contact, before[own], _LEAST_AFFINITY * (1 + math.log(detail)))
            topics[own] = topics.max() + 1 + _voted(_voted(linked, contact), contact)
    return np.unique(topics, return_inverse=True)[1]


def _clouds(density: Density, groups: np.ndarray) -> np.ndarray:
    """Number the sets of groups that touch, and give each cell its own."""
    count, masses = groups.max() + 1, density.cells.masses
    pairs = groups[:, None] * count + groups[density.neighbours]
    around = masses[density.neighbours]
    close = np.clip(CLOSE - (np.cumsum(around, axis=1) - around), 0, around)
    touches = np.bincount(pairs.ravel(), (close * masses[:, None]).ravel(), count * count)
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
    if np.trace(covariance) ** 2 <= _MANY * (covariance**2).sum():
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
    return float(np.sqrt(Lists(points).nearest(sample(points, _PROBES), CLOSE)[1]).mean())


def _contact(cells: CellMoments, points: np.ndarray, homes: np.ndarray) -> np.ndarray:
    """For each two cells, how often the tuples of one have the other among their nearest. It sums to 1."""
    count = len(cells.masses)
    pairs = homes[:, None] * count + Lists(cells.means).nearest(points, _TOUCHED)[0]
    contact = np.bincount(pairs.ravel(), minlength=count * count).reshape(count, count)
    return (contact + contact.T) / (2 * pairs.size)


def _link(cells: CellMoments, contact: np.ndarray, before: np.ndarray, least_affinity: float) -> np.ndarray:
    """Average linkage of cells, helped by their contact."""
    means, shares = cells.means, cells.masses / cells.masses.sum()
    squares, topics = np.empty_like(contact), np.arange(len(means))
    _squares_between(means, cells.variances, squares)
    # Both are means over pairs of tuples, and are 1 for a pair drawn at random.
    squares /= np.einsum("i,i", shares, np.einsum("ij,j->i", squares, shares))
    touches = contact / shares / shares[:, None]
    squares[(before[:, None] == before) & (before >= 0)] *= 1 - _LOYALTY
    _join(squares, touches, shares, least_affinity, np.empty_like(squares), np.empty(len(means)), topics)
    return topics


@summing_kernel
def _squares_between(means: np.ndarray, variances: np.ndarray, squares: np.ndarray) -> None:
    """The mean squared distance between a tuple of one cell and a tuple of another."""
    for a in range(np.uint64(len(means))):
        for b in range(a + np.uint64(1)):
            square = variances[a] + variances[b]
            for j in range(np.uint64(means.shape[1])):
                square += (means[a, j] - means[b, j]) ** 2
            squares[a, b] = squares[b, a] = max(square, 1e-200)


@kernel
def _affinity(square: float, touch: float) -> float:
    """Most pairs do not touch, and their logarithm is then a constant."""
    return _CONTACT * (math.log(touch + 0.02) if touch else math.log(0.02)) - math.log(square)


@kernel
def _join(
    squares: np.ndarray,
    touches: np.ndarray,
    shares: np.ndarray,
    least: float,
    affinities: np.ndarray,
    bests: np.ndarray,
    topics: np.ndarray,
) -> None:
    """Join the pair with most affinity, again and again. A topic goes by the one cell that is its own `topics`.

    No affinity of a joined pair is above both of its halves', or only by a little, so old `bests` are upper bounds.
    """
    count = len(topics)
    for a in range(count):
        for b in range(a):
            affinities[a, b] = affinities[b, a] = _affinity(squares[a, b], touches[a, b])
        affinities[a, a] = -np.inf
    for a in range(count):
        bests[a] = affinities[a, _greatest(affinities[a], topics)]
    while True:
        a = _greatest(bests, topics)
        if not bests[a] >= least:
            return
        b = _greatest(affinities[a], topics)
        if affinities[a, b] >= bests[a]:
            own, other = shares[a] / (shares[a] + shares[b]), shares[b] / (shares[a] + shares[b])
            shares[a] += shares[b]
            for c in range(count):
                if topics[c] == b:
                    topics[c] = a
                elif topics[c] == c and c != a:
                    squares[a, c] = squares[c, a] = own * squares[a, c] + other * squares[b, c]
                    touches[a, c] = touches[c, a] = own * touches[a, c] + other * touches[b, c]
                    affinities[a, c] = affinities[c, a] = _affinity(squares[a, c], touches[a, c])
        bests[a] = affinities[a, _greatest(affinities[a], topics)]


@kernel
def _greatest(values: np.ndarray, topics: np.ndarray) -> int:
    """The topic that has the greatest of `values`."""
    best = topics[0]
    for cell in range(len(topics)):
        if topics[cell] == cell and values[cell] > values[best]:
            best = cell
    return best


def _voted(topics: np.ndarray, contact: np.ndarray) -> np.ndarray:
    """Each cell moves to the topic with which it has most contact, which mends the linkage's early choices."""
    topics = np.unique(topics, return_inverse=True)[1]
    votes = np.zeros((topics.max() + 1, len(topics)))
    for topic, row in zip(topics.tolist(), contact, strict=True):
        votes[topic] += row
    return np.where(votes.any(axis=0), votes.argmax(axis=0), topics)
