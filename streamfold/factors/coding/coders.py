"""The two ways to choose a row's centroids and their loadings. Both work from X·Cᵀ and the Gram matrix C·Cᵀ alone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from streamfold.factors.factored import Factored
from streamfold.factors.matrices import blocks, csr, dense, find, take_columns
from streamfold.kernels import summing_kernel
from streamfold.tuples.batch import Matrix

#: The most values of a sparse dictionary that are held densely while rows are coded.
_MOST_DENSE = 1 << 23


class Demands(NamedTuple):
    """When the greedy coder stops adding loadings to a row. The arrays have an entry for each row."""

    #: At a squared error that is this small,
    goals: np.ndarray
    #: or when the next loading would neither reach it, nor remove this much of it and this share of it,
    floors: np.ndarray
    shares: np.ndarray
    #: or at so many loadings.
    most: int

    def take(self, chosen: np.ndarray) -> Demands:
        return Demands(self.goals[chosen], self.floors[chosen], self.shares[chosen], self.most)


class Code(NamedTuple):
    #: Z, in CSR, with each row's loadings in the order in which they were picked.
    loadings: sp.csr_array
    #: The squared error that each loading removed, and that which is left in each row.
    gains: np.ndarray
    left: np.ndarray


def greedy(rows: Matrix | Factored, norms: np.ndarray, centroids: Matrix, demands: Demands) -> Code:
    """Orthogonal least squares: each next centroid is the one that removes the most error, given those before it."""
    height, count = rows.shape[0], centroids.shape[0]
    most = min(demands.most, count)
    gram = np.ascontiguousarray(dense(centroids @ centroids.T), np.float32)
    picks, counts = np.empty(height * most, np.int32), np.zeros(height, np.int32)
    weights, gains, left = np.empty(height * most, np.float32), np.empty(height * most, np.float32), norms.copy()
    space = np.empty((most + 3, count), np.float32)
    work = gram, gram.diagonal().copy(), space, space[-1].view(np.int32), np.empty((2, most))
    made = 0
    for part, products in _products(rows, centroids) if most else ():
        limits = demands.goals[part], demands.floors[part], demands.shares[part]
        made += _pursue(products, *work, *limits, left[part], counts[part], picks[made:], weights[made:], gains[made:])
    return Code(csr(weights[:made], picks[:made], counts, count), gains[:made], left)


def nearest(rows: Matrix | Factored, centroids: Matrix, most: int) -> sp.csr_array:
    """The paper's coder: least squares on the `most` centroids that are closest to each row. Returns Z."""
    height, count = rows.shape[0], centroids.shape[0]
    most, centroids = min(most, count), centroids.astype(np.float64)
    gram = dense(centroids @ centroids.T)
    picks, weights = np.empty((height, most), np.int32), np.empty((height, most))
    for part, products in _products(rows, centroids):
        chosen = picks[part] = np.argpartition(gram.diagonal() - 2 * products, most - 1, axis=1)[:, :most]
        normal = gram[chosen[:, :, None], chosen[:, None, :]]
        # A trace of ridge stands in for the paper's SVD where the centroids are dependent.
        normal += np.eye(most) * (1e-11 * np.trace(normal, axis1=1, axis2=2)[:, None, None] + 1e-100)
        weights[part] = np.linalg.solve(normal, np.take_along_axis(products, chosen, axis=1)[:, :, None])[:, :, 0]
    return csr(weights.reshape(-1), picks.reshape(-1), np.full(height, most), count)


def _products(rows: Matrix | Factored, centroids: Matrix) -> Iterator[tuple[slice, np.ndarray]]:
    """X·Cᵀ, a block at a time. Where the rows are themselves `Factored`, they are not formed."""
    transposed: Matrix = centroids.T.tocsr() if sp.issparse(centroids) else np.ascontiguousarray(centroids.T)
    parts = blocks(rows.shape[0], min(centroids.shape[0], 512), cells=1 << 17)
    if sp.issparse(rows) and sp.issparse(transposed):
        # Each row meets most centroids, and a product with a dense result is far quicker from a dense operand.
        used = np.flatnonzero(np.diff(transposed.indptr))
        if len(used) * centroids.shape[0] <= _MOST_DENSE:
            rows, transposed = take_columns(rows, used), transposed[used].toarray()
    if not isinstance(rows, Factored):
        yield from ((part, dense(rows[part] @ transposed)) for part in parts)
        return
    through = Factored.without_residuals(rows.loadings, dense(rows.centroids @ transposed))
    for part in parts:
        products = dense(through.product(part, centroids.dtype))
        if rows.residuals.indptr[part.start] < rows.residuals.indptr[part.stop]:
            products += dense(rows.residuals[part] @ transposed)
        found, places = find(np.arange(part.start, part.stop), rows.block_rows)
        if len(found):
            products[found] += rows.block[places] @ transposed
        yield part, products


@summing_kernel
def _pursue(
    products: np.ndarray,
    gram: np.ndarray,
    lengths: np.ndarray,
    space: np.ndarray,
    keys: np.ndarray,
    triangle: np.ndarray,
    goals: np.ndarray,
    floors: np.ndarray,
    shares: np.ndarray,
    left: np.ndarray,
    counts: np.ndarray,
    picks: np.ndarray,
    weights: np.ndarray,
    gains: np.ndarray,
) -> int:
    """Code each row of `products`, appending to `picks`, `weights` and `gains`; return how many were appended.

    `space[t]` is every centroid's component along the t-th pick's new direction, `reach` its product with what is left
    of the row, and `free` the squared length that it has outside the picks. `keys` is `scores` read as integers.
    """
    most, count = triangle.shape[1], len(lengths)
    free, inverse, scores, along, pivots = space[most], space[most + 1], space[most + 2], triangle[0], triangle[1]
    mask, made = np.int32(1), 0
    while mask < count:
        mask = np.int32(2 * mask + 1)
    for other in range(count):
        inverse[other] = 1 / (lengths[other] + np.float32(1e-30))
    for row in range(len(products)):
        reach, error, taken = products[row], left[row], 0
        for other in range(count):
            scores[other] = reach[other] * reach[other] * inverse[other]
        while taken < most and error > goals[row]:
            # Positive floats order as their bits do, so with the index in the low bits an integer maximum, which
            # vectorises, finds the best.
            best = np.int32(0)
            for other in range(count):
                best = max(best, np.int32(np.int32(keys[other] & ~mask) | np.int32(other)))
            pick = best & mask
            gain = np.float64(scores[pick])
            if not gain > floors[row] or (gain < shares[row] * error and error - gain > goals[row]):
                break
            pivot = np.sqrt(free[pick] if taken else lengths[pick])
            picks[made + taken], gains[made + taken] = pick, gain
            pivots[taken], along[taken] = pivot, reach[pick] / pivot
            error -= along[taken] ** 2
            taken += 1
            if taken == most or error <= goals[row]:
                break
            direction, source = space[taken - 1], gram[pick]
            scale, amount = np.float32(1 / pivot), np.float32(along[taken - 1])
            if taken == 1:
                for other in range(count):
                    free[other] = lengths[other]
            for other in range(count):
                direction[other] = source[other] * scale
            for earlier in range(taken - 1):
                before, overlap = space[earlier], space[earlier, pick] * scale
                for other in range(count):
                    direction[other] -= overlap * before[other]
            for other in range(count):
                product = reach[other] = reach[other] - amount * direction[other]
                length = free[other] = free[other] - direction[other] * direction[other]
                independent = length * inverse[other] > np.float32(2e-4)
                scores[other] = product * product / length if independent else np.float32(0)
        for place in range(taken - 1, -1, -1):
            rest = along[place]
            for later in range(place + 1, taken):
                rest -= space[place, picks[made + later]] * weights[made + later]
            weights[made + place] = rest / pivots[place]
        left[row], counts[row] = max(error, 0.0), taken
        made += taken
    return made
