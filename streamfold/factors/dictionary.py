"""A section's centroids: PDDP's, found on a weighted sample and then refitted to the loadings that they attract."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import cho_factor, cho_solve

from streamfold.factors.coders import Code, Demands, greedy
from streamfold.factors.matrices import csr, greatest_in_rows, scaled_rows, squared_norms
from streamfold.factors.packing import Quanta
from streamfold.factors.pddp import means, pddp
from streamfold.tuples.batch import Matrix

#: Sample rows for each centroid.
_SAMPLE = 12
#: A sparse centroid keeps this many terms, or twice as many as a row has.
_TERMS = 200


class Work(NamedTuple):
    """Rows as the factoring sees them: centred, scaled and float32."""

    rows: Matrix
    norms: np.ndarray
    #: How much each row's squared error counts.
    weights: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> Work:
        return Work(self.rows[chosen], self.norms[chosen], self.weights[chosen])


def learn(work: Work, count: int, demands: Demands, least_scatter: float, whole: bool = False) -> tuple[Matrix, Code, Work]:
    """Up to `count` centroids of length 1; and the last code of the sample, with the sample."""
    chosen, chances = _sample(work, len(work.norms) if whole else _SAMPLE * max(count, 128))
    sample, demands = work.take(chosen), demands.take(chosen)
    sample = sample._replace(weights=sample.weights / chances)
    tree = pddp(sample.rows, count, sample.weights, norms=sample.norms, least_scatter=least_scatter, steps=2)
    centroids = means(sample.rows, tree.labels(), sample.weights)
    if sp.issparse(centroids):
        centroids = _normalised(largest_terms(centroids, work.rows))
        return centroids, greedy(sample.rows, sample.norms, centroids, demands), sample
    centroids = _normalised(centroids)
    code = greedy(sample.rows, sample.norms, centroids, demands)
    centroids = refit(sample, code.loadings, centroids)
    return centroids, code, sample


def refit(work: Work, loadings: Matrix, centroids: np.ndarray) -> np.ndarray:
    """The centroids that fit these `loadings` best. A little ridge holds the rarely used ones near where they were."""
    weighted = scaled_rows(loadings, work.weights).T.tocsr()
    normal = (weighted @ loadings).toarray()
    ridge = 1e-3 * normal.diagonal() + 1e-20
    moments = weighted.astype(np.float32) @ work.rows + ridge[:, None] * centroids
    normal[np.diag_indices_from(normal)] += ridge
    fitted = cho_solve(cho_factor(normal.T, overwrite_a=True, check_finite=False), moments, check_finite=False)
    return scaled_rows(fitted, 1 / np.sqrt(squared_norms(fitted) + 1e-300)).astype(np.float32)


def packed(centroids: Matrix, code: Code, sample: Work, typical: float) -> Quanta:
    """Round each centroid as finely as its loadings ask, where rows are left with a squared error of `typical`."""
    Z, count = code.loadings, centroids.shape[0]
    weights = np.repeat(sample.weights, np.diff(Z.indptr))
    users, energies = (np.bincount(Z.indices, terms, count) for terms in (weights, weights * Z.data**2))
    allowed = 0.04 * typical * np.minimum(2 * users, sample.weights.sum() / count)
    terms = np.diff(centroids.indptr) if sp.issparse(centroids) else centroids.shape[1]
    steps = np.sqrt(12 * (allowed + 1e-30) / (terms * energies + 1e-30))
    most = 127 if sp.issparse(centroids) and typical > 0.01 * np.median(sample.norms) else 8191
    return Quanta.rounded(centroids, np.minimum(steps, greatest_in_rows(centroids) / 15), most)


def largest_terms(centroids: Matrix, rows: Matrix) -> Matrix:
    """Cut sparse centroids, which hold every term of their clusters, so that they stay as sparse as the `rows`."""
    most, counts = max(_TERMS, 2 * rows.nnz // rows.shape[0]), np.diff(centroids.indptr)
    order = np.lexsort((-np.abs(centroids.data), np.repeat(np.arange(len(counts)), counts)))
    kept = np.sort(order[np.arange(centroids.nnz) - np.repeat(centroids.indptr[:-1], counts) < most])
    cut = csr(centroids.data[kept], centroids.indices[kept], np.minimum(counts, most), centroids.shape[1])
    cut.sort_indices()
    return cut


def _normalised(centroids: Matrix) -> Matrix:
    lengths = np.sqrt(squared_norms(centroids))
    kept = np.flatnonzero(lengths > 1e-12)
    return scaled_rows(centroids[kept], 1 / lengths[kept]).astype(np.float32)


def _sample(work: Work, size: int) -> tuple[np.ndarray, np.ndarray]:
    """About `size` rows and the chance that each had. Far and heavy rows, which can do most harm, have the most."""
    height = len(work.norms)
    if height <= size or sp.issparse(work.rows):
        return np.arange(height), np.ones(height)
    chances = work.weights * (work.norms + np.average(work.norms, weights=work.weights))
    certain = np.zeros(height, bool)
    for _ in range(4):
        chances = np.minimum(chances * (size - certain.sum()) / (chances[~certain].sum() + 1e-300), 1, where=~certain, out=chances)
        certain = chances >= 1
        chances[certain] = 1
    chosen = np.flatnonzero(np.random.default_rng(0).random(height) < chances)
    return chosen, chances[chosen]
