"""Piecemeal PDDP (Littau and Boley): PDDP on the factors of all sections side by side, never forming Z·C."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from streamfold.factors.factored import Factored
from streamfold.factors.matrices import csr, place_columns, repeated_row
from streamfold.factors.pddp import Tree, pddp
from streamfold.mining.clustering import Clustering, Splits
from streamfold.mining.dataset import Dataset
from streamfold.tuples.batch import Matrix, stack

#: The most clusters that the stopping test may choose.
_MOST_CLUSTERS = 256


def divide(data: Dataset, k: int | None) -> Clustering:
    """There are fewer than `k` clusters only if there are fewer distinct tuples."""
    reach = float(np.sqrt(data.norms.max()))
    unit = 1.0 if reach == 0 or 1e-15 < reach < 1e15 else reach / 1e15  # PDDP reads float32
    tree = pddp(
        _factored(data, unit), k or _MOST_CLUSTERS, data.weights, norms=data.norms / unit**2, stop_ratio=0 if k else 1
    )
    count = tree.clusters if k else _natural(tree)
    labels = tree.labels(count)
    sizes, sums = np.bincount(labels, data.weights), data.sums(labels, count)
    scatters = np.bincount(labels, data.weights * data.norms) - np.vecdot(sums, sums) / sizes
    nodes = slice(2 * count - 1)
    counts = np.rint(tree.weights[nodes]).astype(np.int64)
    splits = Splits(tree.parents[nodes], counts, tree.scatters[nodes] * unit**2, tree.leaves(count))
    centroids = data.features(data.origin + sums / sizes[:, None])
    return Clustering(data.for_tuples(labels), centroids, counts[splits.leaves], scatters.clip(0), tree=splits)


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
    """About the origin, in float32. A piece's centre becomes one more of its centroids."""
    parts, height = [], sum(len(piece.block) for piece in data.pieces)
    block, block_rows = np.zeros((height, data.width), np.float32), [np.arange(0)]
    for piece, span in data.spans():
        atoms, entries = piece.centroids.shape[0], piece.matrix()
        loadings, residuals = entries[:, :atoms], _single(entries[:, atoms:], unit)
        if piece.sparse:
            centroids = place_columns(_single(piece.centroids, unit), piece.columns, data.width)
            residuals = place_columns(residuals, piece.columns, data.width)
        else:
            own = place_columns(piece.centroids, np.arange(piece.centroids.shape[1]), data.width)
            centroids = _single(stack([own, (piece.centre - data.origin)[None]]), unit)
            if centroids[-1].any():
                loadings = sp.hstack([loadings, repeated_row(np.ones(1, np.float32), len(piece))], format="csr")
            else:
                centroids = centroids[:-1]
            target = block[sum(map(len, block_rows)) :][: len(piece.block), : len(piece.scales)]
            np.multiply(
                piece.block,
                piece.steps[:, None].astype(np.float32) if unit == 1 else piece.steps[:, None] / unit,
                out=target,
            )
            if (piece.scales != 1).any():
                target *= piece.scales
            block_rows.append(span.start + np.arange(len(piece.block)))
        parts.append(Factored(_single(loadings, 1.0), centroids, residuals, block_rows[0], block[:0]))
    whole = Factored.stacked(parts)
    return Factored(whole.loadings, whole.centroids, whole.residuals, np.concatenate(block_rows), block)


def _single(matrix: Matrix, unit: float) -> Matrix:
    if sp.issparse(matrix):
        return csr(_single(matrix.data, unit), matrix.indices, np.diff(matrix.indptr), matrix.shape[1])
    return (matrix if unit == 1 else matrix / np.float64(unit)).astype(np.float32, copy=False)
