"""Principal Direction Divisive Partitioning (Boley, 1998), on dense, sparse or factored rows.

The leaf with the most scatter is split by the hyperplane through its mean that is normal to its principal direction.
That direction comes from Lanczos steps, which need only products with the rows, so Z·C + R is never formed. A split
touches only the centroids and columns that the leaf's own rows use.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from streamfold.factors.factored import Factored
from streamfold.factors.matrices import csr, take_columns
from streamfold.factors.products import Rows, accumulate, project, touch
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
    weights = np.ones(height) if weights is None else np.require(weights, np.float64, "CW")
    norms = np.require(data.squared_norms() if norms is None else norms, np.float64, "CW")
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
            _find_sides(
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
                centre_norms -= _moments(members, weights, norms)[1] / sums[0, node] - sums[1, node] / sums[0, node]
        for child in range(made, made + fresh):
            members = order[links[0, child] : links[1, child]]
            weight, energy = _moments(members, weights, norms)
            _combine(parts, members, atoms, columns, weights, loads, vector)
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
def _moments(members: np.ndarray, weights: np.ndarray, norms: np.ndarray) -> tuple[float, float]:
    weight, energy = 0.0, 0.0
    for row in members:
        weight += weights[row]
        energy += weights[row] * norms[row]
    return weight, energy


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


@kernel
def _combine(
    parts: tuple[Rows, Rows, Rows],
    members: np.ndarray,
    atoms: np.ndarray,
    columns: np.ndarray,
    factors: np.ndarray,
    loads: np.ndarray,
    vector: np.ndarray,
) -> None:
    """vector = the sum of factors[i] × (Z·C + R)[i] over the members."""
    for column in columns:
        vector[column] = 0.0
    for atom in atoms:
        loads[atom] = 0.0
    if len(atoms):
        accumulate(parts[0], members, factors, loads)
        accumulate(parts[1], atoms, loads, vector)
    accumulate(parts[2], members, factors, vector)


@kernel
def _find_sides(
    parts: tuple[Rows, Rows, Rows],
    members: np.ndarray,
    atoms: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    weight: float,
    accuracy: float,
    vector: np.ndarray,
    loads: np.ndarray,
    sides: np.ndarray,
    basis: np.ndarray,
    tridiagonal: np.ndarray,
) -> None:
    """Leave in `sides` each member's weighted distance from the hyperplane. Each turn of the loop is a Lanczos step."""
    alphas, betas, mix = tridiagonal[0], tridiagonal[1], tridiagonal[2]
    size, last = len(columns), False
    for place in range(len(members)):
        sides[members[place]] = (place + 1) ** 2 * 0.6180339887498949 % 1.0
    for step in range(-1, len(alphas) + 1):
        if step >= 0:
            project(parts[2], members, vector, sides, 0.0)
            if len(atoms):
                project(parts[1], atoms, vector, loads, 0.0)
                project(parts[0], members, loads, sides, 1.0)
        mean, alpha, beta = _moments(members, weights, sides)[1] / weight, 0.0, 0.0
        for row in members:
            alpha += weights[row] * (sides[row] - mean) ** 2
            sides[row] = weights[row] * (sides[row] - mean)
        if last:
            return
        if step + 1 < len(alphas):
            _combine(parts, members, atoms, columns, sides, loads, vector)
            for place in range(size):
                column = columns[place]
                if step >= 0:
                    vector[column] -= alpha * basis[step * size + place]
                if step >= 1:
                    vector[column] -= betas[step - 1] * basis[(step - 1) * size + place]
                beta += vector[column] ** 2
            beta = beta**0.5
        if step >= 0:
            alphas[step], betas[step] = alpha, beta
            last = not _leading_eigenvector(alphas[: step + 1], betas, mix) > accuracy
        for place in range(size):
            if last:
                value = 0.0
                for earlier in range(step + 1):
                    value += mix[earlier] * basis[earlier * size + place]
                vector[columns[place]] = value
            else:
                vector[columns[place]] = basis[(step + 1) * size + place] = vector[columns[place]] / beta


@kernel
def _leading_eigenvector(alphas: np.ndarray, betas: np.ndarray, mix: np.ndarray) -> float:
    """Put that of the Lanczos matrix in `mix`, by bisection on its eigenvalue; return its relative residual."""
    low, high = 0.0, 0.0
    for place in range(len(alphas)):
        low, high = max(low, alphas[place]), high + alphas[place]
    for _ in range(50 if len(alphas) > 1 else 0):
        middle = (low + high) / 2
        pivot = middle - alphas[0]
        for place in range(1, len(alphas)):
            if pivot > 0:
                pivot = middle - alphas[place] - betas[place - 1] ** 2 / pivot
        low, high = (low, middle) if pivot > 0 else (middle, high)
    mix[len(alphas) - 1], norm, pivot = 1.0, 1.0, high - alphas[len(alphas) - 1]
    for place in range(len(alphas) - 2, -1, -1):
        mix[place] = mix[place + 1] * pivot / betas[place]
        norm += mix[place] ** 2
        pivot = high - alphas[place] - betas[place] ** 2 / pivot
    return betas[len(alphas) - 1] / (high * norm**0.5)
