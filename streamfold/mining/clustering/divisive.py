"""Piecemeal PDDP (Littau and Boley): PDDP on the factors of all sections side by side, never forming Z·C."""

from __future__ import annotations

from typing import cast

import numpy as np
import scipy.sparse as sp

from streamfold.factors.factored import Factored
from streamfold.factors.matrices import csr, dense, place_columns, repeated_row
from streamfold.factors.pddp.splitting import Tree, pddp
from streamfold.mining.clustering.result import Clustering, Splits
from streamfold.mining.pieces.dataset import Dataset
from streamfold.mining.pieces.piece import Piece
from streamfold.tuples.batch import SameKind

#: The most clusters that the stopping test may choose.
_MOST_CLUSTERS = 256
#: A long table's tree is grown on about so many rows, and so many for each cluster, if it is to be refined.
_CORESET, _CORESET_A_CLUSTER = 16_384, 128
#: How many dense numbers take the time of one sparse one.
_DENSE_GAIN = 4


def divide(data: Dataset, k: int | None, refine: bool) -> Clustering:
    """There are fewer than `k` clusters only if there are fewer distinct tuples.

    A hyperplane that suits a whole node cuts through some of the groups in it, and PDDP never takes that back. To
    `refine` is to move each tuple once to its nearest centroid. That gains far more than exact directions would.
    """
    size = max(_CORESET, _CORESET_A_CLUSTER * (k or _MOST_CLUSTERS))
    sampled = refine and len(data.weights) > 2 * size and any(p.plain and not p.sparse for p in data.pieces)
    some, rows = data.coreset(size) if sampled else (data, slice(None))
    tree = _tree(some, k, refine)
    count = tree.clusters if k else _natural(tree)
    labels = tree.labels(count)
    sums, exact = some.sums(labels, count), data.exact()
    if refine:
        centroids = data.origin + sums / np.bincount(labels, some.weights)[:, None]
        former, labels = labels, _moved(data, centroids, rows, labels)
        sums = sums + data.changes(former, labels, count) if exact is some else sums
    if exact is not some:
        data, sums = exact, exact.sums(labels, count)
    sizes, energies = np.bincount(labels, data.weights), np.bincount(labels, data.weights * data.norms)
    scatters = (energies - np.vecdot(sums, sums) / sizes).clip(0)
    scatters[np.bincount(labels) == 1] = 0  # far from the origin, that difference is all rounding
    means, sizes = sums / sizes[:, None], np.rint(sizes).astype(np.int64)
    splits = Splits.above(tree.parents[: 2 * count - 1], tree.leaves(count), sizes, scatters, means)
    with np.errstate(over="ignore"):
        splits.scatters[:] = splits.scatters * data.space.unit * data.space.unit
    return Clustering.of(data, labels, data.origin + means, scatters, tree=splits)


def _tree(data: Dataset, k: int | None, refine: bool) -> Tree:
    reach = float(np.sqrt(data.norms.max()))
    unit = 1.0 if reach == 0 or 1e-15 < reach < 1e15 else reach / 1e15  # PDDP reads float32
    return pddp(
        _factored(data, unit),
        k or _MOST_CLUSTERS,
        data.weights,
        norms=data.norms / unit**2,
        stop_ratio=0 if k else 1,
        steps=24 if refine else 48,
        accuracy=1e-2 if refine else 1e-4,
    )


def _moved(data: Dataset, centroids: np.ndarray, rows: np.ndarray | slice, labels: np.ndarray) -> np.ndarray:
    """The label of each row's nearest centroid. A cluster that all would leave keeps its own of the `rows`."""
    nearest, _ = data.nearest(centroids)
    while (left := np.bincount(nearest, minlength=len(centroids)) == 0).any():
        nearest[rows] = np.where(left[labels], labels, nearest[rows])
    return nearest


def _natural(tree: Tree) -> int:
    """Boley's test goes on splitting groups that are plainly whole, since it counts tuples against centroids. So cut
    the tree back to the peak of Calinski and Harabasz's variance ratio, if those clusters explain half the scatter."""
    if tree.clusters < 3:
        return tree.clusters
    gains = tree.scatters[tree.parents[1::2]] - tree.scatters[1::2] - tree.scatters[2::2]
    explained, counts = np.cumsum(gains) / tree.scatters[0], np.arange(2, tree.clusters + 1)
    peak = np.argmax(explained / np.maximum(1 - explained, 1e-9) * (tree.weights[0] - counts) / (counts - 1))
    return int(counts[peak]) if explained[peak] >= 0.5 else tree.clusters


def _factored(data: Dataset, unit: float) -> Factored:
    """All pieces about the origin, in float32. The blocks are widened straight into one."""
    block = np.zeros((sum(len(piece.block.steps) for piece in data.pieces), data.width), np.float32)
    block_rows, filled = [], 0
    for piece, span in data.spans():
        values, steps, scales = piece.block
        if len(values):
            own, greatest = block[filled : filled + len(values), : len(scales)], scales.max() or 1.0
            np.multiply(values, (steps * greatest / unit).astype(np.float32 if unit == 1 else float)[:, None], out=own)
            if (scales != greatest).any():
                own *= (scales / greatest).astype(np.float32)
        block_rows.append(span.start + np.arange(len(values)))
        filled += len(values)
    whole = Factored.stacked([_without_block(piece, data, unit) for piece in data.pieces])
    atoms, centroids = whole.centroids.shape[0], whole.centroids
    if sp.issparse(centroids) and not whole.residuals.nnz and 0 < atoms**2 < _DENSE_GAIN * centroids.nnz:
        # The rows lie in the span of a few centroids. Coordinates in that span give the same distances.
        gram = (centroids.astype(np.float64) @ centroids.T).toarray()
        within = np.linalg.cholesky(gram + np.diag(1e-9 * gram.diagonal() + 1e-300)).astype(np.float32)
        nothing = sp.csr_array((whole.shape[0], atoms), dtype=np.float32)
        return Factored(whole.loadings, within, nothing, np.arange(0), within[:0])
    return Factored(whole.loadings, centroids, whole.residuals, np.concatenate(block_rows), block)


def _without_block(piece: Piece, data: Dataset, unit: float) -> Factored:
    """A centre that is not the origin becomes one more centroid."""
    atoms, entries = piece.centroids.shape[0], piece.matrix()
    loadings = _single(entries[:, :atoms], 1.0)
    residuals = place_columns(_single(entries[:, atoms:], unit), piece.columns, data.width)
    centroids = place_columns(piece.centroids, piece.columns[: piece.centroids.shape[1]], data.width)
    if not piece.sparse and (offset := piece.centre - data.origin).any():
        centroids = np.vstack([dense(centroids), offset])
        loadings = sp.hstack([loadings, repeated_row(np.ones(1, np.float32), len(piece))], format="csr")
    return Factored(loadings, _single(centroids, unit), residuals, np.arange(0), np.zeros((0, data.width), np.float32))


def _single(matrix: SameKind, unit: float) -> SameKind:
    if sp.issparse(matrix):
        return cast(SameKind, csr(_single(matrix.data, unit), matrix.indices, np.diff(matrix.indptr), matrix.shape[1]))
    return (matrix if unit == 1 else matrix / np.float64(unit)).astype(np.float32, copy=False)
