"""Principal Direction Divisive Partitioning (Boley, 1998), on dense, sparse or factored rows.

The leaf with the most scatter is split by the hyperplane through its mean that is normal to its principal direction.
The whole tree grows in one kernel, since a dictionary takes hundreds of splits of a few rows each.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from streamfold.factors.factored import Factored
from streamfold.factors.matrices import csr, take_columns
from streamfold.factors.pddp.directions import combine, find_sides, moments
from streamfold.factors.pddp.products import Rows, contiguous, touch
from streamfold.kernels import kernel
from streamfold.tuples.batch import Matrix


@dataclass(frozen=True)
class Tree:
    """Node 0 is the root. Split number i made nodes 2i + 1 and 2i + 2, so `labels` can stop at any earlier split."""

    #: The rows, ordered so that those of node j are `order[starts[j] : stops[j]]`.
    order: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    #: For each node; the root's parent is -1.
    parents: np.ndarray
    weights: np.ndarray
    scatters: np.ndarray

    @property
    def clusters(self) -> int:
        return (len(self.parents) + 1) // 2

    def leaves(self, clusters: int | None = None) -> np.ndarray:
        """The nodes that were leaves when there were so many `clusters`, or at the end."""
        nodes = 2 * min(clusters or self.clusters, self.clusters) - 1
        return np.setdiff1d(np.arange(nodes), self.parents[:nodes])

    def labels(self, clusters: int | None = None) -> np.ndarray:
        """Each row's place among the `leaves`."""
        leaves = self.leaves(clusters)
        places = np.argsort(self.starts[leaves]).astype(np.int32)
        labels = np.empty(len(self.order), np.int32)
        labels[self.order] = np.repeat(places, (self.stops - self.starts)[leaves[places]])
        return labels


def pddp(
    data: Matrix | Factored,
    clusters: int,
    weights: np.ndarray | None = None,
    *,
    norms: np.ndarray | None = None,
    stop_ratio: float = 0.0,
    least_scatter: float = 0.0,
    steps: int = 24,
    accuracy: float = 3e-3,
) -> Tree:
    """Split the rows of `data` into `clusters`, or fewer if no leaf can be split or one of these tests stops it.

    Boley's test stops when no leaf has more than `stop_ratio` × the scatter of the leaves' centroids; the other, when
    none has more than `least_scatter`. A split takes Lanczos `steps` until its direction's residual is `accuracy` × its
    eigenvalue. `norms` are the rows' squared norms, if those are at hand.

    The rows are read as float32, so centre data that has a large offset.
    """
    data = data if isinstance(data, Factored) else Factored.plain(data)
    height = data.shape[0]
    weights = np.ones(height) if weights is None else contiguous(weights, np.float64)
    norms = contiguous(data.squared_norms() if norms is None else norms, np.float64)
    centroids, residuals = data.centroids, data.residuals
    if sp.issparse(centroids) and not len(data.block) and data.shape[1] > (centroids.nnz + residuals.nnz) // 4:
        used = np.union1d(centroids.indices, residuals.indices)
        centroids, residuals = take_columns(centroids, used), take_columns(residuals, used)
    parts = Rows.of(data.loadings), Rows.of(centroids), Rows.of(residuals, data.block_rows, data.block)
    order, nodes = np.arange(height, dtype=np.uint32), 2 * max(min(clusters, height), 1) - 1
    links, sums = np.zeros((3, nodes), np.int64), np.zeros((3, nodes))
    width, atoms = residuals.shape[1], centroids.shape[0]
    space = (
        *(np.zeros(size, np.uint32) for size in (width, atoms, height)),
        *(np.zeros(size, np.bool_) for size in (width, atoms)),
        *(np.zeros(size) for size in (width, width, atoms, height, steps * width, (3, steps))),
    )
    made = _grow(parts, weights, norms, float(stop_ratio), float(least_scatter), accuracy, order, links, sums, space)
    return Tree(order, *links[:, :made], *sums[:2, :made])


def means(matrix: Matrix, labels: np.ndarray, weights: np.ndarray) -> Matrix:
    """The weighted mean of the rows that have each label. Every label up to the greatest must occur."""
    shares = weights / np.bincount(labels, weights)[labels]
    members = csr(shares.astype(matrix.dtype), labels, np.ones(len(labels), np.int32), int(labels.max()) + 1)
    return members.T.tocsr() @ matrix


@kernel
def _grow(
    parts: tuple[Rows, Rows, Rows],
    weights: np.ndarray,
    norms: np.ndarray,
    stop_ratio: float,
    least_scatter: float,
    accuracy: float,
    order: np.ndarray,
    links: np.ndarray,
    sums: np.ndarray,
    space: tuple[np.ndarray, ...],
) -> int:
    """Fill `links` and `sums` with each node's (start, stop, parent) and (weight, scatter, priority); count nodes."""
    loadings, centroids, residuals = parts
    all_columns, all_atoms, spare, column_seen, atom_seen, vector, centres, loads, sides, basis, tridiagonal = space
    links[1, 0], links[2, 0] = len(order), -1
    node, made, centre_norms, total_norm = -1, 0, 0.0, 0.0
    while True:
        members = order[links[0, max(node, 0)] : links[1, max(node, 0)]]
        atoms = all_atoms[: touch(loadings, members, atom_seen, all_atoms, np.int64(0))]
        count = touch(residuals, members, column_seen, all_columns, np.int64(0))
        columns = all_columns[: touch(centroids, atoms, column_seen, all_columns, count)]
        for atom in atoms:
            atom_seen[atom] = False
        for column in columns:
            column_seen[column] = False
        fresh = 1
        if node >= 0:
            find_sides(
                parts,
                members,
                atoms,
                columns,
                weights,
                sums[0, node],
                accuracy,
                vector,
                loads,
                sides,
                basis,
                tridiagonal,
            )
            middle = links[0, node] + _partition(members, sides, spare)
            fresh, sums[2, node] = 2 if links[0, node] < middle < links[1, node] else 0, 0.0
            if fresh:
                links[0, made], links[1, made], links[2, made] = links[0, node], middle, node
                links[0, made + 1], links[1, made + 1], links[2, made + 1] = middle, links[1, node], node
                centre_norms -= moments(members, weights, norms)[1] / sums[0, node] - sums[1, node] / sums[0, node]
        for child in range(made, made + fresh):
            members = order[links[0, child] : links[1, child]]
            weight, energy = moments(members, weights, norms)
            combine(parts, members, atoms, columns, weights, loads, vector)
            share, norm = 1 / weight - (1 / sums[0, node] if node >= 0 else 0.0), 0.0
            for column in columns:
                norm += vector[column] ** 2
                total_norm += share * vector[column] * (2 * centres[column] + share * vector[column])
                centres[column] += share * vector[column]
            centre_norms += norm / weight**2
            sums[0, child] = weight
            sums[1, child] = sums[2, child] = max(energy - norm / weight, 1e-300) if len(members) > 1 else 0.0
        made += fresh
        node = 0
        for other in range(made):
            if sums[2, other] > sums[2, node]:
                node = other
        enough = stop_ratio * (centre_norms - total_norm / ((made + 1) // 2))
        if made == links.shape[1] or not sums[2, node] > max(least_scatter, enough):
            return made


@kernel
def _partition(members: np.ndarray, sides: np.ndarray, spare: np.ndarray) -> int:
    """Move the members whose side is not positive to the front, keeping their order, and count them."""
    front, back = 0, 0
    for row in members:
        members[front] = spare[back] = row
        back += sides[row] > 0
        front += not sides[row] > 0
    for place in range(back):
        members[front + place] = spare[place]
    return front
